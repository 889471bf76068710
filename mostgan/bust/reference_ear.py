"""Find an ear in a reference view, by its correlation with the exemplar's."""

import cv2
import numpy as np

from mostgan.bust.reference_view import ReferenceView
from mostgan.bust.sides import SIDE_TEXTURE_SCALE
from mostgan.exemplars.side_bank import SideExemplar
from mostgan.exemplars.side_view import EAR_KEYPOINT_INDICES, to_side_pixels
from mostgan.imaging.arrays import to_float32
from mostgan.imaging.color import to_grayscale, to_log_color
from mostgan.imaging.filters import blur_array
from mostgan.imaging.sampling import make_pixel_centers, sample_array

# Pixels are a millimeter wide.
_TEMPLATE_SHAPE, _SEARCH_RADIUS_PX = (68, 44), 24
_BAND_PASS_SIGMAS_PX, _MAX_LOG_CONTRAST = (1.5, 6), 0.3
_SHIFT_PENALTY_PER_MM2, _MIN_CORRELATION = 2e-4, 0.2


def estimate_ear_shift(view: ReferenceView, exemplar: SideExemplar, ear_x_mm: float) -> np.ndarray:
    """Return (3,) in head space, from the ear of the warped `exemplar` to that in `view`; zero without a match."""
    center_zy = exemplar.keypoints[EAR_KEYPOINT_INDICES].mean(0)
    template_zy, search_zy = (
        center_zy + (make_pixel_centers(*shape) - shape[::-1] / 2) * (1, -1)
        for shape in (np.array(_TEMPLATE_SHAPE), np.add(_TEMPLATE_SHAPE, 2 * _SEARCH_RADIUS_PX))
    )
    template = sample_array(exemplar.log_skin, SIDE_TEXTURE_SCALE * to_side_pixels(template_zy))
    points = np.dstack([np.full(search_zy.shape[:2], view.side * ear_x_mm), search_zy[..., ::-1]])
    image = to_log_color(view.sample_colors(view.project_points(points)))
    scores = cv2.matchTemplate(_apply_band_pass(image), _apply_band_pass(template), cv2.TM_CCOEFF_NORMED)
    shifts = make_pixel_centers(*scores.shape) - 0.5 - _SEARCH_RADIUS_PX
    _, score, _, (column, row) = cv2.minMaxLoc(scores - _SHIFT_PENALTY_PER_MM2 * np.square(shifts).sum(2))
    forward, down = shifts[row, column]
    return to_float32([0, -down, forward]) * (score > _MIN_CORRELATION)


def _apply_band_pass(log_colors: np.ndarray) -> np.ndarray:
    fine, coarse = (blur_array(to_grayscale(log_colors), sigma) for sigma in _BAND_PASS_SIGMAS_PX)
    return (fine - coarse).clip(-_MAX_LOG_CONTRAST, _MAX_LOG_CONTRAST)
