"""Draw landmarks as the line sketch that conditions the frame refiner. OpenCV is the back end."""

import cv2
import numpy as np
import torch
from torch import Tensor

from mostgan.core import landmark_indices

_CONTOUR_CHANNEL, _FILL_CHANNEL, _BROW_NOSE_CHANNEL = range(3)
_NOSE_BASE = [48, 64, 98, 97, 2, 326, 327, 294, 278]
_NOSE_RIDGE = [168, 6, 197, 195, 5, 4, 1]
_MIN_EYE_WIDTH_RATIO = 0.3  # an eye that is narrower than this fraction of the other is occluded by the nose
_FRACTION_BITS = 4  # of OpenCV's fixed-point coordinates


def draw_landmark_sketches(landmarks: Tensor, shape: tuple[int, int]) -> Tensor:
    """Apply `draw_landmark_sketch` to the host's `landmarks` (B, 478, 2), as (B, 3, H, W)."""
    return torch.from_numpy(np.stack([draw_landmark_sketch(points, *shape) for points in landmarks.numpy()]))


def draw_landmark_sketch(landmarks: np.ndarray, height: int, width: int) -> np.ndarray:
    """Draw `landmarks` (478, 2+) as (3, height, width) uint8: lids and lips; irises and mouth; brows and nose."""
    planes = np.zeros((3, height, width), np.uint8)
    points = np.rint((landmarks[:, :2] - 0.5) * 2**_FRACTION_BITS).astype(np.int32)

    def draw_polyline(channel: int, indices: list[int], is_closed: bool) -> None:
        cv2.polylines(planes[channel], [points[indices]], is_closed, 255, 1, cv2.LINE_AA, _FRACTION_BITS)

    def fill_polygon(indices: list[int]) -> np.ndarray:
        return cv2.fillPoly(np.zeros_like(planes[0]), [points[indices]], 255, cv2.LINE_AA, _FRACTION_BITS)

    eye_widths = [np.linalg.norm(points[eye.upper[0]] - points[eye.upper[-1]]) for eye in landmark_indices.EYE_CONTOURS]
    features = landmark_indices.EYE_CONTOURS, landmark_indices.IRIS_INDICES, landmark_indices.BROW_INDICES
    for eye, iris, brow, eye_width in zip(*features, eye_widths, strict=True):
        if eye_width < _MIN_EYE_WIDTH_RATIO * max(eye_widths):
            continue
        draw_polyline(_CONTOUR_CHANNEL, eye.loop, True)
        draw_polyline(_BROW_NOSE_CHANNEL, brow, True)
        center, radius = points[iris[0]].tolist(), round(np.linalg.norm(points[iris[2]] - points[iris[4]]) / 2)
        disc = cv2.circle(np.zeros_like(planes[0]), center, radius, 255, -1, cv2.LINE_AA, _FRACTION_BITS)
        planes[_FILL_CHANNEL] |= np.minimum(disc, fill_polygon(eye.loop))
    draw_polyline(_CONTOUR_CHANNEL, landmark_indices.OUTER_LIP_CONTOUR.loop, True)
    planes[_FILL_CHANNEL] |= fill_polygon(landmark_indices.INNER_LIP_CONTOUR.loop)
    draw_polyline(_BROW_NOSE_CHANNEL, _NOSE_BASE, False)
    draw_polyline(_BROW_NOSE_CHANNEL, _NOSE_RIDGE, False)
    return planes
