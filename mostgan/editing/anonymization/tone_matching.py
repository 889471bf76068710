"""Give a rendered face the contrast of its photo, and the photo's colors of shadow and highlight."""

import numpy as np

from mostgan.editing.texture.face_projection import SKIN_LOG_COLOR_OFFSET, to_log_skin_color
from mostgan.imaging.arrays import to_float32
from mostgan.imaging.color import to_grayscale

#: The edges of the bins, by rank in brightness. Darker pixels are brows, nostrils or a beard.
_BIN_QUANTILES = np.array([0.06, 0.18, 0.36, 0.65, 0.85, 0.96, 1])
_MAX_LOG_OFFSET = 0.22  # a larger difference is a beard or paint
_FEATURE_LOG_DARKNESS = 0.35  # below the first bin; brows and lashes that are so dark do not change
_MIN_PIXEL_COUNT = 100
_MAX_PIXEL_COUNT = 20_000


def _measure_bin_colors(log_colors: np.ndarray) -> np.ndarray:
    """Return (6, 3): the mean of `log_colors` (N, 3) in each bin."""
    log_colors = log_colors[:: 1 + len(log_colors) // _MAX_PIXEL_COUNT]
    ranked = log_colors[log_colors.mean(1).argsort()]
    bins = np.split(ranked, (_BIN_QUANTILES * len(ranked)).astype(int))[1:-1]
    return np.array([colors.mean(0) for colors in bins])


def match_skin_tones(render: np.ndarray, image: np.ndarray, is_skin: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Return `render` (h, w, 3) after `weight` (h, w) of a tone curve that matches `image` where `is_skin` (h, w).

    The curve depends on six mean colors of `image`, and not on where they are.
    """
    if is_skin.sum() < _MIN_PIXEL_COUNT:
        return render
    log_render = to_log_skin_color(render)
    render_colors = _measure_bin_colors(log_render[is_skin])
    offsets = _measure_bin_colors(to_log_skin_color(image[is_skin])) - render_colors
    offsets /= (abs(offsets).max(1, keepdims=True) / _MAX_LOG_OFFSET).clip(min=1)
    level, bin_levels = to_grayscale(log_render), render_colors.mean(1)
    bin_levels, offsets = np.r_[bin_levels[0] - _FEATURE_LOG_DARKNESS, bin_levels], np.pad(offsets, ((1, 0), (0, 0)))
    log_gain = np.dstack([weight * np.interp(level, bin_levels, channel) for channel in offsets.T])
    return (np.exp(log_render + to_float32(log_gain)) - SKIN_LOG_COLOR_OFFSET).clip(0, 255)
