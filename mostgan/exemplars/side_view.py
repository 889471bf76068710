"""The orthographic side view of a head, in which its face points right: pixels, outlines and keypoints."""

import cv2
import numpy as np
import scipy
import torch
from torch import Tensor

from mostgan.core import landmark_indices
from mostgan.imaging.arrays import to_float32
from mostgan.imaging.sampling import make_pixel_centers, sample_array
from mostgan.render.interpolate import fragments

SIDE_VIEW_MM_PER_PIXEL = 1.2  # the hair generator's scale
SIDE_VIEW_SHAPE = (336, 288)
_CORNER_ZY_MM = to_float32([-205, 235])  # of the top left, in head space
#: The y of each row.
ROW_HEIGHTS_MM = _CORNER_ZY_MM[1] - SIDE_VIEW_MM_PER_PIXEL * (np.arange(SIDE_VIEW_SHAPE[0], dtype=np.float32) + 0.5)
_CAMERA_DISTANCE_MM = 500

# The keypoints, in order: ray hits on the outline, throat, nape, ear, face landmarks and fixed points.
_RAY_ORIGIN_ZY_MM = to_float32([0, 10])
_RAY_DEGREES = np.array([-50, 40, 62, 86, 110, 135, 160, 185])  # counterclockwise from the direction of the face
_MIN_RAY_LENGTH_MM = 40
_MAX_RAY_LENGTH_MM = 250
_THROAT_DROPS_MM = (24, 50)  # below the chin
_NECK_DEPTH_MM = 95  # from the throat to the nape
EAR_OFFSETS_ZY_MM = to_float32([(0, 26), (0, -26), (15, 0), (-15, 0)])
_FACE_LANDMARK_INDICES = [
    landmark_indices.EYE_CORNER_INDICES[0],
    landmark_indices.OUTER_LIP_CONTOUR.upper[0],
    landmark_indices.CHIN_INDEX,
]
_FIXED_ZY_MM = to_float32([(-200, 40), (-200, -160)])
_FIRST_EAR_INDEX = len(_RAY_DEGREES) + 2 * len(_THROAT_DROPS_MM)
EAR_KEYPOINT_INDICES = _FIRST_EAR_INDEX + np.arange(len(EAR_OFFSETS_ZY_MM))
SIDE_KEYPOINT_COUNT = _FIRST_EAR_INDEX + len(EAR_OFFSETS_ZY_MM) + len(_FACE_LANDMARK_INDICES) + len(_FIXED_ZY_MM)

_WARP_STRIDE_PX = 8
_WARP_SMOOTHING = 30


def to_side_pixels(positions_zy: np.ndarray) -> np.ndarray:
    """Convert `positions_zy` (..., 2) in head space to pixels."""
    return to_float32((positions_zy - _CORNER_ZY_MM) * (1, -1) / SIDE_VIEW_MM_PER_PIXEL)


def from_side_pixels(pixels: np.ndarray) -> np.ndarray:
    """Convert `pixels` (..., 2) to z and y in head space; the inverse of `to_side_pixels`."""
    return to_float32(pixels * (1, -1) * SIDE_VIEW_MM_PER_PIXEL + _CORNER_ZY_MM)


def project_side(points: Tensor) -> Tensor:
    """Convert `points` (N, 3) in head space to (N, 2) pixels."""
    return torch.from_numpy(to_side_pixels(points[:, [2, 1]].numpy()))


def render_side(points: Tensor, triangles: Tensor, side: int, values: Tensor) -> tuple[np.ndarray, np.ndarray]:
    """Return vertex `values` (N, C) as (H, W, C), and the coverage (H, W). `side` is the sign of the viewer's x."""
    projected = torch.cat([project_side(points), _CAMERA_DISTANCE_MM - side * points[:, :1]], 1)
    near_triangles = triangles[(side * points[triangles, 0]).amax(1) > 0]
    visible = fragments(projected, near_triangles, SIDE_VIEW_SHAPE, perspective=False)
    coverage = visible.image(torch.ones(len(visible.pixel_indices), 1))[..., 0]
    return visible.image(visible.interpolate(values)).numpy(), coverage.numpy()


def measure_outline(silhouette: np.ndarray) -> np.ndarray:
    """Return (H, 2): the z of the back and of the front of `silhouette` (H, W) in each row, or NaN in an empty one."""
    columns = np.column_stack([silhouette.argmax(1), SIDE_VIEW_SHAPE[1] - silhouette[:, ::-1].argmax(1)])
    z = _CORNER_ZY_MM[0] + SIDE_VIEW_MM_PER_PIXEL * columns
    return to_float32(np.where(silhouette.any(1, keepdims=True), z, np.nan))


def interpolate_rows(values: np.ndarray, heights: np.ndarray) -> np.ndarray:
    """Sample `values` (H,), one per row, at the y in `heights`. Rows that are NaN are skipped."""
    is_valid = np.isfinite(values)
    return to_float32(np.interp(-heights, -ROW_HEIGHTS_MM[is_valid], values[is_valid]))


def locate_keypoints(silhouette: np.ndarray, landmarks: np.ndarray, ear_keypoints: np.ndarray) -> np.ndarray:
    """Return (SIDE_KEYPOINT_COUNT, 2) z and y, by which one side view is warped onto another.

    `landmarks` (478, 3) are in head space; `ear_keypoints` (4, 2) correspond to `EAR_OFFSETS_ZY_MM`.
    """
    angles = np.radians(_RAY_DEGREES)
    directions = np.column_stack([np.cos(angles), np.sin(angles)])
    samples = _RAY_ORIGIN_ZY_MM + np.arange(_MAX_RAY_LENGTH_MM)[:, None, None] * directions
    coverage = sample_array(to_float32(silhouette), to_side_pixels(samples))
    radii = np.minimum.accumulate(coverage).sum(0).clip(min=_MIN_RAY_LENGTH_MM)
    heights = landmarks[landmark_indices.CHIN_INDEX, 1] - to_float32(_THROAT_DROPS_MM)
    throat = np.column_stack([interpolate_rows(measure_outline(silhouette)[:, 1], heights), heights])
    nape = throat - (_NECK_DEPTH_MM, 0)
    outline = _RAY_ORIGIN_ZY_MM + radii[:, None] * directions
    face = landmarks[_FACE_LANDMARK_INDICES][:, [2, 1]]
    return to_float32(np.vstack([outline, throat, nape, ear_keypoints, face, _FIXED_ZY_MM]))


def compute_warp(target_keypoints: np.ndarray, source_keypoints: np.ndarray, scale: float) -> np.ndarray:
    """Return the source's z and y at each target pixel, by a thin-plate spline, at `scale` times `SIDE_VIEW_SHAPE`."""
    spline = scipy.interpolate.RBFInterpolator(  # SciPy imports this slow subpackage on first access
        target_keypoints, source_keypoints - target_keypoints, smoothing=_WARP_SMOOTHING
    )
    row_count, column_count = (length // _WARP_STRIDE_PX for length in SIDE_VIEW_SHAPE)
    nodes = from_side_pixels(_WARP_STRIDE_PX * make_pixel_centers(row_count, column_count))
    offsets = to_float32(spline(nodes.reshape(-1, 2))).reshape(nodes.shape)
    height, width = (round(scale * length) for length in SIDE_VIEW_SHAPE)
    return from_side_pixels(make_pixel_centers(height, width) / scale) + cv2.resize(offsets, (width, height))
