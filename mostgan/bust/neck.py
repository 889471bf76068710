"""Measure the neck and the jaw, and fit the bust's neck to the photo."""

import numpy as np

from mostgan.bust.grid import NECK_AXIS_Z_MM, NECK_RADIUS_MM, BustGrid, blur_cylindrical
from mostgan.bust.head_masks import HeadMasks
from mostgan.imaging.arrays import smoothstep, to_float32

# The neck's skin is sampled in rows. At a spacing of 2 mm, a row's sum is its half width in mm.
_SAMPLE_OFFSETS_MM = np.arange(-100, 101, 2, dtype=np.float32)
_SAMPLE_HEIGHTS_MM = range(-85, -120, -4)
_REFERENCE_ROWS = slice(2, 5)
_MIN_UNCOVERED_WIDTH_RATIO = 0.75  # over the widest reference row; a narrower row is cut by a collar

_MIN_HALF_WIDTH_MM, _MAX_HALF_WIDTH_MM = (25, 40), (85, 72)  # a measurement is ignored outside these
_MIN_WIDTH_SCALE, _MAX_WIDTH_SCALE = 0.75, 1.08  # over the width that the jaw predicts
_MAX_CENTER_OFFSET_MM = 25

_MOUTH_Y_MM, _MOUTH_HALF_HEIGHT_MM, _JAW_MIN_Z_MM = -40, 6, 10
_JAWLINE_Y_MM, _JAWLINE_Z_MM, _JAWLINE_SLOPE = -52, 12, 0.5  # a point on the jaw's lower edge, and its descent
_JAW_BACK_Z_MM, _JAW_TOP_Y_MM, _JAW_END_Z_MM = 6, -22, -25

# The neck narrows under the jaw.
_NARROWING_SCALE = 0.07
_NARROWING_AXIS_WEIGHTS = to_float32([1, 0, 0.6])
_NARROWING_BELOW_JAW_MM, _NARROWING_BOTTOM_Y_MM, _NARROWING_FRONT_Z_MM = (-2, 14), (-118, -85), (70, 45)
_NARROWING_SIGMA_CELLS = 1.2


def measure_neck_extent(head_masks: HeadMasks) -> tuple[float, float]:
    """Return the half width of the bare neck in the photo, and the offset of its center, in mm."""
    row_centers = to_float32([[0, y, NECK_AXIS_Z_MM] for y in _SAMPLE_HEIGHTS_MM])
    points = row_centers[:, None] + _SAMPLE_OFFSETS_MM[:, None] * _get_horizontal_axis(head_masks)
    skin = head_masks.sample_maps(points, head_masks.skin_mask * head_masks.valid_mask)[0]
    half_widths = skin.sum(1)
    is_uncovered = half_widths > _MIN_UNCOVERED_WIDTH_RATIO * half_widths[_REFERENCE_ROWS].max()
    narrowest_row = skin[np.where(is_uncovered, half_widths, np.inf).argmin()]
    return float(narrowest_row.sum()), float(_SAMPLE_OFFSETS_MM @ narrowest_row / (narrowest_row.sum() + 1e-6))


def compute_distance_below_jaw(y: np.ndarray, z: np.ndarray) -> np.ndarray:
    """Return how many mm the points `y`, `z` in head space lie below the jawline, which ends behind the ear."""
    below_jaw = _JAWLINE_Y_MM - _JAWLINE_SLOPE * (z - _JAWLINE_Z_MM) - y
    behind_jaw = np.minimum(_JAW_BACK_Z_MM - z, _JAW_TOP_Y_MM - y) + 0.5 * (z - _JAW_END_Z_MM).clip(max=0)
    return np.maximum(below_jaw, behind_jaw)


def measure_jaw_half_width(surface: np.ndarray) -> float:
    """Return the half width in mm of the grid map of points `surface`, at the height of the mouth."""
    x, y, z = surface.transpose(2, 0, 1)
    return float(np.ptp(x[(abs(y - _MOUTH_Y_MM) < _MOUTH_HALF_HEIGHT_MM) & (z > _JAW_MIN_Z_MM)]) / 2)


def fit_neck(grid: BustGrid, head_masks: HeadMasks, surface: np.ndarray, width_ratio: float) -> np.ndarray:
    """Translate and scale the neck of `surface` to the photo's. A hidden neck gets `width_ratio` of the jaw's width."""
    measured, center_offset = measure_neck_extent(head_masks)
    predicted = width_ratio * measure_jaw_half_width(surface)
    confidence = smoothstep(to_float32(measured), *_MIN_HALF_WIDTH_MM)
    confidence = confidence * smoothstep(to_float32(measured), *_MAX_HALF_WIDTH_MM)
    clamped = np.clip(measured, _MIN_WIDTH_SCALE * predicted, _MAX_WIDTH_SCALE * predicted)
    half_width = predicted + confidence * (clamped - predicted)

    radial = surface - grid.ray_origins
    center_offset = np.clip(center_offset, -_MAX_CENTER_OFFSET_MM, _MAX_CENTER_OFFSET_MM)
    translation = confidence * center_offset * _get_horizontal_axis(head_masks)
    widening = (half_width / NECK_RADIUS_MM - 1) * radial * to_float32([1, 0, 1])
    # The mesh runs smoothly from the jaw into the neck, where real heads have a step.
    narrowing = _NARROWING_SCALE * _compute_narrowing_mask(grid)[..., None] * radial * _NARROWING_AXIS_WEIGHTS
    return to_float32(surface + (grid.neck_mask[..., None] * (translation + widening) - narrowing))


def _get_horizontal_axis(head_masks: HeadMasks) -> np.ndarray:
    """Return (3,): the image's x axis in head space, without its vertical component."""
    return head_masks.head.rotation[0].numpy() * to_float32([1, 0, 1])


def _compute_narrowing_mask(grid: BustGrid) -> np.ndarray:
    _, y, z = grid.mean_points.transpose(2, 0, 1)
    mask = (
        smoothstep(compute_distance_below_jaw(y, z), *_NARROWING_BELOW_JAW_MM)
        * smoothstep(y, *_NARROWING_BOTTOM_Y_MM)
        * smoothstep(z, *_NARROWING_FRONT_Z_MM)
    )
    return blur_cylindrical(to_float32(mask), _NARROWING_SIGMA_CELLS)
