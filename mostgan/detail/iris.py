"""Locate an iris by its edge. The landmark network biases it toward the middle of the eye."""

import cv2
import numpy as np

from mostgan.imaging.arrays import smoothstep
from mostgan.imaging.filters import blur_array
from mostgan.imaging.sampling import sample_array

_SHIFTS_RADII, _PRIOR_SIGMA_RADII = np.outer(np.linspace(-0.8, 0.8, 33), (1, 0)), 0.35  # the height is not searched
_EDGE_DEGREES = np.r_[-50:31:10, 150:231:10]  # counterclockwise; the lids hide the top and the bottom
_INNER_RADII, _OUTER_RADII, _BLUR_SIGMA_RADII = 0.82, 1.18, 0.08
_LOG_OFFSET_LEVELS, _MAX_LOG_CONTRAST, _SCORE_GAIN = 12, 0.6, 45
_VISIBLE_INSET_MM = (0.2, 0.9)


def locate_iris(colors: np.ndarray, inset_mm: np.ndarray, center: np.ndarray, radius: float) -> np.ndarray:
    """Return the posterior mean (2,) of the iris's position near `center`, in the pixels of `colors` (S, S, 3).

    `inset_mm` (S, S) is the distance from the lids. Where no edge is visible, the result is `center`.
    """
    log_levels = np.log(
        blur_array(cv2.cvtColor(colors, cv2.COLOR_RGB2GRAY), _BLUR_SIGMA_RADII * radius) + _LOG_OFFSET_LEVELS
    )
    maps = np.dstack([log_levels, smoothstep(inset_mm, *_VISIBLE_INSET_MM)])
    angles = np.radians(_EDGE_DEGREES)
    directions = np.column_stack([np.cos(angles), -np.sin(angles)])
    inner, outer = (
        sample_array(maps, center + radius * (_SHIFTS_RADII[:, None] + ratio * directions))
        for ratio in (_INNER_RADII, _OUTER_RADII)
    )
    contrasts = np.tanh((outer[..., 0] - inner[..., 0]) / _MAX_LOG_CONTRAST) * inner[..., 1] * outer[..., 1]
    logits = _SCORE_GAIN * contrasts.mean(1) - np.square(_SHIFTS_RADII / _PRIOR_SIGMA_RADII).sum(1) / 2
    weights = np.exp(logits - logits.max())
    return center + radius * (weights @ _SHIFTS_RADII) / weights.sum()
