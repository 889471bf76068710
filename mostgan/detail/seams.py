"""The three seams along which the image mesh can open: the eyes and the mouth."""

from dataclasses import dataclass

import cv2
import numpy as np

from mostgan.core import landmark_indices
from mostgan.head.contours import get_spline_matrix
from mostgan.imaging.crop import CropTransform
from mostgan.imaging.filters import blur_array
from mostgan.imaging.sampling import sample_array

UPPER_RIM_ROW, UPPER_EDGE_ROW, LOWER_EDGE_ROW, LOWER_RIM_ROW = range(4)
EDGE_ROWS = slice(UPPER_EDGE_ROW, LOWER_EDGE_ROW + 1)
RIM_ROWS = [UPPER_RIM_ROW, LOWER_RIM_ROW]

_RIM_WIDTH_MM = 1.7  # of the lash line or lip that moves rigidly with an edge
_UPPER_EYELID_MARGIN_MM, _LOWER_EYELID_MARGIN_MM = 0.3, 0.5
_MAX_CLOSED_MOUTH_GAP_MM = 2
_MIN_SEAM_WIDTH_MM = 14
_MIN_SEAM_SEPARATION_MM = 6

# The search for the shadow between closed lips.
_LIP_CROP_SPAN_WIDTHS = 1.3
_LIP_CROP_SIZE_PX = 192
_MAX_LIP_SHIFT_MM = 2.5
_LIP_SHIFT_COUNT = 21
_MIN_LIP_CONTRAST_LEVELS = 4
_LIP_DARKNESS_GAIN = 12
_LIP_SHIFT_PRIOR_MM2 = 6  # twice the variance of a Gaussian
_LIP_SMOOTHING_SIGMA_SAMPLES = 1.2


@dataclass(frozen=True, eq=False)
class Seam:
    """The contours of one eye or of the mouth."""

    opening: landmark_indices.OpeningContour
    rows: np.ndarray  # (4, K, 2) in photo pixels: the upper rim, upper edge, lower edge and lower rim

    @property
    def outline(self) -> np.ndarray:
        upper, lower = self.rows[EDGE_ROWS]
        return np.vstack([upper, lower[::-1]])

    def compute_crop_transform(self, span_widths: float) -> CropTransform:
        """Return a square crop aligned with the seam, and `span_widths` times as wide."""
        upper, lower = self.rows[EDGE_ROWS]
        axis = upper[-1] - upper[0]
        side_length = span_widths * max(np.hypot(*axis), np.linalg.norm(lower - upper, axis=1).max())
        x, y = self.rows[EDGE_ROWS].mean((0, 1)).tolist()
        return CropTransform(x, y, float(side_length), float(np.arctan2(axis[1], axis[0])))


def find_seams(image: np.ndarray, landmarks: np.ndarray, angle: float, pixels_per_mm: float) -> list[Seam]:
    """Return the seams of a head tilted by `angle`, nearest first. One seen edge-on stays closed, and is omitted."""
    right = np.array([np.cos(angle), np.sin(angle)], np.float32)
    down = np.array([-right[1], right[0]])
    seams: list[Seam] = []
    for opening in sorted(landmark_indices.OPENING_CONTOURS, key=lambda opening: landmarks[opening.loop, 2].mean()):
        upper, lower = _trace_edges(image, landmarks, opening, down, pixels_per_mm)
        lateral_position = np.linspace(-1, 1, len(upper), dtype=np.float32)[:, None] ** 3
        lateral_offset = lateral_position * right * _RIM_WIDTH_MM * pixels_per_mm
        vertical_offset = np.sqrt(1 - lateral_position**2) * down * _RIM_WIDTH_MM * pixels_per_mm
        upper_rim, lower_rim = upper + lateral_offset - vertical_offset, lower + lateral_offset + vertical_offset
        rows = np.stack([upper_rim, upper, lower, lower_rim])

        rim_steps = np.diff(rows[RIM_ROWS] @ right)
        is_wide = rim_steps.sum(1).min() > _MIN_SEAM_WIDTH_MM * pixels_per_mm
        is_monotonic = rim_steps.clip(max=0).sum(1).min() > -pixels_per_mm
        distances = (np.linalg.norm(rows.reshape(-1, 1, 2) - seam.rows[UPPER_RIM_ROW], axis=2).min() for seam in seams)
        is_separate = all(distance > _MIN_SEAM_SEPARATION_MM * pixels_per_mm for distance in distances)
        if is_wide and is_monotonic and is_separate:
            seams.append(Seam(opening, rows))
    return seams


def _trace_edges(
    image: np.ndarray,
    landmarks: np.ndarray,
    opening: landmark_indices.OpeningContour,
    down: np.ndarray,
    pixels_per_mm: float,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the upper and lower edges (K, 2) of `opening`, which do not cross. `down` is a unit vector."""
    upper, lower = (get_spline_matrix(len(edge)) @ landmarks[edge, :2] for edge in opening)
    gap = (lower - upper) @ down
    lower -= gap.clip(max=0)[:, None] * down
    if opening is not landmark_indices.INNER_LIP_CONTOUR:
        # The landmarks lie just inside the eyelids, on which no sclera may remain.
        margin = np.sin(np.linspace(0, np.pi, len(upper), dtype=np.float32))[:, None] ** 2 * down * pixels_per_mm
        return upper - _UPPER_EYELID_MARGIN_MM * margin, lower + _LOWER_EYELID_MARGIN_MM * margin
    if gap.max() < _MAX_CLOSED_MOUTH_GAP_MM * pixels_per_mm:
        upper = lower = _snap_to_lip_line(image, (upper + lower) / 2, down * pixels_per_mm)
    return upper, lower


def _snap_to_lip_line(image: np.ndarray, points: np.ndarray, down: np.ndarray) -> np.ndarray:
    """Move `points` (K, 2) onto the shadow between closed lips. The vector `down` is one millimeter long."""
    closed_seam = Seam(landmark_indices.INNER_LIP_CONTOUR, np.stack([points] * 4))
    crop_transform = closed_seam.compute_crop_transform(_LIP_CROP_SPAN_WIDTHS)
    crop = crop_transform.crop_image(image, _LIP_CROP_SIZE_PX)
    gray = blur_array(cv2.cvtColor(crop, cv2.COLOR_RGB2GRAY).astype(np.float32), 1)
    shifts_mm = np.linspace(-_MAX_LIP_SHIFT_MM, _MAX_LIP_SHIFT_MM, _LIP_SHIFT_COUNT, dtype=np.float32)
    positions = (points + shifts_mm[:, None, None] * down).reshape(-1, 2)
    levels = sample_array(gray, crop_transform.map_to_crop(positions, _LIP_CROP_SIZE_PX)).reshape(_LIP_SHIFT_COUNT, -1)
    levels = (levels - levels.min(0)) / (np.ptp(levels, axis=0) + _MIN_LIP_CONTRAST_LEVELS)
    weights = np.exp(-_LIP_DARKNESS_GAIN * levels - shifts_mm[:, None] ** 2 / _LIP_SHIFT_PRIOR_MM2)
    mean_shifts_mm = shifts_mm @ weights / weights.sum(0)
    return points + blur_array(mean_shifts_mm[:, None], _LIP_SMOOTHING_SIGMA_SAMPLES) * down
