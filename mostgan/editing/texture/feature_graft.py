"""Replace an eye or the mouth with that of another image: morph the geometry, then blend in the gradient domain."""

from typing import NamedTuple

import cv2
import numpy as np
import scipy
import skimage
import torch

from mostgan.core.landmark_indices import CHIN_INDEX, EYE_CONTOURS, FOREHEAD_INDEX, OUTER_LIP_CONTOUR, OpeningContour
from mostgan.face import Face
from mostgan.head.prior import HeadPrior
from mostgan.imaging.arrays import smoothstep, to_float32
from mostgan.imaging.color import LOG_COLOR_OFFSET, to_log_color
from mostgan.imaging.crop import CropTransform
from mostgan.imaging.filters import blur_weighted
from mostgan.imaging.inpainting import inpaint_pull_push
from mostgan.imaging.masks import compute_distance_transform, rasterize_polygon
from mostgan.imaging.region import ImageRegion
from mostgan.imaging.sampling import make_pixel_centers, sample_array

_MAP_PIXELS_PER_MM = 1.5  # at which warps, masks and color offsets are computed
#: These landmarks do not move with an expression: the eyes' corners, the nose's ridge, the forehead and the temples.
_RIGID_INDICES = [33, 133, 362, 263, 168, 6, 197, 195, 5, 4, 10, 151, 67, 297, 127, 356]
_COLOR_RING_OPACITY_RANGE, _COLOR_SIGMA_MM, _COLOR_OUTLIER_LOG_SCALE = (0.01, 0.6), 2.5, 0.25
_OUTLINE_INSET_MM, _CORE_FADE_MM = (2, 9), (4, 1.5)  # nothing is blended near the face's outline but the feature itself
_FRAME_MARGIN_MM = 8
_LASH_LENGTH_MM = 5.5  # by which lashes hang below a closed lid, beyond the margin of the blend
_MIN_PREFILTERED_SCALE = 1.25  # of a source over the target


class FacialFeature(NamedTuple):
    contour: OpeningContour
    anchor_indices: list[int]  # landmarks whose mean position stays
    motion_fade_mm: tuple[float, float]  # from the contour, over which the landmarks stop following the donor's
    blend_fade_mm: tuple[float, float]  # likewise for the donor's pixels


EYE_FEATURES = tuple(FacialFeature(eye, [eye.upper[0], eye.upper[-1]], (15, 5), (9.5, 5)) for eye in EYE_CONTOURS)
MOUTH_FEATURE = FacialFeature(OUTER_LIP_CONTOUR, [1, 2, 4], (65, 25), (32, 17))


class FeatureSource(NamedTuple):
    image: np.ndarray  # (H, W, 3) from 0 to 255
    landmarks: np.ndarray  # (478, 2) in `image`
    posed_landmarks: np.ndarray  # (478, 2) in the target's pose, up to a similarity transform


class KeptMask(NamedTuple):
    """What lies in front of the eyes and stays, such as a frame of glasses."""

    crop_transform: CropTransform
    mask: np.ndarray  # (S, S)


def project_to_pose(prior: HeadPrior, face: Face, rotation: torch.Tensor) -> np.ndarray:
    """Return the landmarks (478, 2) that `face` would have if its head had `rotation` (3, 3)."""
    head = face.head
    depths = prior.interpolate_at_landmarks(head.compute_posed_vertices(prior))[:, 2]
    points = head.camera.unproject_pixels(torch.from_numpy(face.landmarks[:, :2]), depths)
    return head.camera.project(points @ head.rotation @ rotation.T)[:, :2].numpy()


def graft_feature(
    pixels: np.ndarray, landmarks: np.ndarray, pixels_per_mm: float, feature: FacialFeature, source: FeatureSource,
    amount: float, kept: KeptMask,
) -> np.ndarray:  # fmt: skip
    """Morph `feature` in the uint8 `pixels` (H, W, C) in place, and return the moved `landmarks` (478, 2)."""
    rigid_points = source.posed_landmarks[_RIGID_INDICES], landmarks[_RIGID_INDICES]
    similarity = skimage.transform.estimate_transform("similarity", *rigid_points)
    offsets = to_float32(similarity(source.posed_landmarks)) - landmarks
    offsets -= offsets[feature.anchor_indices].mean(0)
    loop = feature.contour.loop
    distances_mm = np.linalg.norm(landmarks[:, None] - landmarks[loop], axis=2).min(1) / pixels_per_mm
    weights = smoothstep(distances_mm, *feature.motion_fade_mm)
    moved = landmarks + amount * weights[:, None] * offsets

    affected = torch.from_numpy(np.vstack([landmarks[weights > 0], moved[weights > 0]]))
    region = ImageRegion.from_points(affected, round(_FRAME_MARGIN_MM * pixels_per_mm), pixels.shape)
    if min(region.shape) < 2:
        return moved
    height, width = region.shape
    map_shape = tuple(max(2, round(side * min(1, _MAP_PIXELS_PER_MM / pixels_per_mm))) for side in region.shape)
    map_scale = to_float32([map_shape[1] / width, map_shape[0] / height])
    mm_per_cell, origin = 1 / (map_scale[0] * pixels_per_mm), region.origin.numpy()
    cells = origin + make_pixel_centers(map_shape[0], map_shape[1]) / map_scale

    def enlarge_map(values: np.ndarray) -> np.ndarray:
        return cv2.resize(values, (width, height))

    # The source's positions are interpolated as residuals of an affine map, which continues beyond the landmarks.
    positions = origin + make_pixel_centers(height, width)
    to_source = np.linalg.lstsq(np.c_[moved, np.ones(len(moved))], source.landmarks, rcond=None)[0].T
    residuals = np.hstack([landmarks - moved, source.landmarks - cv2.transform(moved[None], to_source)[0]])
    warps = enlarge_map(_interpolate_linearly(moved, residuals, cells, _FRAME_MARGIN_MM * pixels_per_mm))
    is_feature = rasterize_polygon((moved[loop] - origin) * map_scale, map_shape)
    is_eye = feature.contour in EYE_CONTOURS
    if is_eye:
        down = landmarks[CHIN_INDEX] - landmarks[FOREHEAD_INDEX]
        lash_tips = landmarks[feature.contour.upper] + down * (_LASH_LENGTH_MM * pixels_per_mm / np.linalg.norm(down))
        lashes = np.vstack([landmarks[feature.contour.upper], lash_tips[::-1]])
        is_feature |= rasterize_polygon((lashes - origin) * map_scale, map_shape)
    opacity, core = _compute_opacity(is_feature, (moved - origin) * map_scale, feature.blend_fade_mm, mm_per_cell)
    kept_positions = kept.crop_transform.map_to_crop(cells.reshape(-1, 2), len(kept.mask)).reshape(cells.shape)
    blend_weight = enlarge_map(opacity * (1 - is_eye * (1 - core) * sample_array(kept.mask, kept_positions)))[..., None]
    target = _sample_cubic(
        pixels, positions + warps[..., :2] * (blend_weight if is_eye else 1)
    )  # a mouth moves the jaw
    source_scale = np.sqrt(abs(np.linalg.det(to_source[:, :2])))
    donor = _sample_antialiased(source.image, cv2.transform(positions, to_source) + warps[..., 2:], source_scale)

    log_target, log_donor = to_log_color(target[..., :3]), to_log_color(donor.clip(min=0))
    difference = cv2.resize(log_target - log_donor, map_shape[::-1], interpolation=cv2.INTER_AREA)
    log_donor += enlarge_map(_interpolate_color_offsets(difference, opacity, mm_per_cell))
    colors = np.exp(log_target + amount * blend_weight * (log_donor - log_target)) - LOG_COLOR_OFFSET
    target[..., :3] = np.rint(colors).clip(0, 255)
    pixels[region.slices] = target
    return moved


def _compute_opacity(
    is_feature: np.ndarray, landmarks: np.ndarray, fade_mm: tuple[float, float], mm_per_cell: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the weight (H, W) of the source around `is_feature`, and its core. `landmarks` (478, 2) are in cells."""
    is_face = rasterize_polygon(cv2.convexHull(landmarks)[:, 0], is_feature.shape)
    distance_mm, inset_mm = (compute_distance_transform(mask) * mm_per_cell for mask in (is_feature, ~is_face))
    opacity = smoothstep(distance_mm, *fade_mm) * smoothstep(inset_mm, *_OUTLINE_INSET_MM)
    core = smoothstep(distance_mm, *_CORE_FADE_MM) * is_face
    return np.maximum(opacity, core), core


def _interpolate_linearly(points: np.ndarray, values: np.ndarray, positions: np.ndarray, margin: float) -> np.ndarray:
    """Interpolate `values` (N, C) at `points` (N, 2) to `positions` (H, W, 2). They fall to 0 within `margin`."""
    hull = cv2.convexHull(points)[:, 0]
    directions = hull - points.mean(0)
    frame = hull + margin * directions / np.linalg.norm(directions, axis=1, keepdims=True)
    padded_values = np.pad(values, ((0, len(frame)), (0, 0)))
    interpolator = scipy.interpolate.LinearNDInterpolator(np.vstack([points, frame]), padded_values, fill_value=0)
    return to_float32(interpolator(positions))


def _sample_cubic(image: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """Sample `image` (H, W, C) at `positions` (h, w, 2). Only their bounding box is passed to OpenCV."""
    region = ImageRegion.from_points(
        torch.from_numpy(positions.clip(1, np.subtract(image.shape[1::-1], 1))), 3, image.shape
    )
    grid = to_float32(positions - region.origin.numpy() - 0.5)
    return cv2.remap(image[region.slices], grid, None, cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE)


def _sample_antialiased(image: np.ndarray, positions: np.ndarray, pixels_per_sample: float) -> np.ndarray:
    if pixels_per_sample > _MIN_PREFILTERED_SCALE:
        size = [max(1, round(side / pixels_per_sample)) for side in image.shape[1::-1]]
        positions = positions * np.divide(size, image.shape[1::-1])
        image = cv2.resize(image, size, interpolation=cv2.INTER_AREA)
    return _sample_cubic(image, positions)


def _interpolate_color_offsets(difference: np.ndarray, opacity: np.ndarray, mm_per_cell: float) -> np.ndarray:
    """Continue `difference` (H, W, 3) inward from a ring around the feature. Brows, hair and frames are outliers."""
    ring = (opacity > min(_COLOR_RING_OPACITY_RANGE)) & (opacity < max(_COLOR_RING_OPACITY_RANGE))
    if not ring.any():
        return np.zeros_like(difference)
    deviation = (difference - np.median(difference[ring], axis=0)).mean(2) / _COLOR_OUTLIER_LOG_SCALE
    offsets = blur_weighted(difference, ring / (1 + deviation**2), _COLOR_SIGMA_MM / mm_per_cell, default_weight=1e-6)
    return inpaint_pull_push(offsets, ring)
