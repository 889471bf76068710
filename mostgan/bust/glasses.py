"""Synthesize the arms of glasses, which a frontal photo shows only end-on."""

import cv2
import numpy as np

from mostgan.bust.head_masks import HeadMasks
from mostgan.core.landmark_indices import NOSE_BRIDGE_INDEX
from mostgan.exemplars.side_view import SIDE_VIEW_SHAPE, to_side_pixels
from mostgan.imaging.arrays import to_float32
from mostgan.imaging.color import to_log_color
from mostgan.imaging.filters import blur_array
from mostgan.imaging.sampling import sample_array

_BRIDGE_SAMPLE_OFFSETS_MM = np.stack(np.meshgrid(np.linspace(-4, 4, 9), np.linspace(-14, 14, 29)), 2)
_HINGE_OFFSET_ZY_MM = (6, 4)  # from the outer corner of the eye
_TIP_OFFSETS_ZY_MM = ((8, 25), (-4, 27))  # from the center of the ear
_ARM_HALF_WIDTHS_MM = to_float32([2.2, 1.3, 1.3])  # at the hinge and at the two points of the tip
_SUBPIXEL_BITS = 4
_ARM_SIGMA_PX = 0.5


def estimate_glasses_color(head_masks: HeadMasks, head_crop: np.ndarray) -> np.ndarray:
    """Return (3,): the log color on the bridge of the nose in `head_crop` that differs most from the skin's."""
    positions = head_masks.landmarks[NOSE_BRIDGE_INDEX] + _BRIDGE_SAMPLE_OFFSETS_MM / head_masks.mm_per_pixel
    row_colors = to_log_color(sample_array(head_crop, positions * len(head_crop) / head_masks.size_px)).mean(1)
    differences = row_colors - np.median(row_colors, 0)
    scores = np.linalg.norm(differences, axis=1) - differences.mean(1)  # a highlight scores lower
    return row_colors[scores.argmax()]


def rasterize_glasses_arm(eye_corner_zy: np.ndarray, ear_zy: np.ndarray, scale: int) -> np.ndarray:
    """Return (H, W): the coverage of an arm from the hinge to the top of the ear, at `scale` times the side view."""
    path = np.vstack([eye_corner_zy + _HINGE_OFFSET_ZY_MM, ear_zy + _TIP_OFFSETS_ZY_MM])
    edge_offsets = to_float32([0, 1]) * _ARM_HALF_WIDTHS_MM[:, None]
    outline = scale * to_side_pixels(np.vstack([path + edge_offsets, (path - edge_offsets)[::-1]]))
    fixed_point_outline = np.rint(2**_SUBPIXEL_BITS * (outline - 0.5)).astype(np.int32)
    mask = np.zeros((scale * SIDE_VIEW_SHAPE[0], scale * SIDE_VIEW_SHAPE[1]), np.uint8)
    cv2.fillPoly(mask, [fixed_point_outline], 255, cv2.LINE_AA, _SUBPIXEL_BITS)
    return blur_array(to_float32(mask) / 255, _ARM_SIGMA_PX)
