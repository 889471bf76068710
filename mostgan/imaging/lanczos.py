"""Lanczos interpolation with eight taps, which preserves a photo's grain."""

import cv2
import numba
import numpy as np

LANCZOS_RADIUS_PX = 4
_TAP_COUNT = 2 * LANCZOS_RADIUS_PX
_PHASE_COUNT = 32  # positions are rounded to this fraction of a pixel, as in OpenCV


def compute_lanczos_weights(fractions: np.ndarray | float) -> np.ndarray:
    """Return the weights (..., 8) of the pixels around positions that are `fractions` (...) past the fourth."""
    offsets = np.arange(1 - LANCZOS_RADIUS_PX, 1 + LANCZOS_RADIUS_PX) - np.asarray(fractions)[..., None]
    weights = np.sinc(offsets) * np.sinc(offsets / LANCZOS_RADIUS_PX)
    return (weights / weights.sum(-1, keepdims=True)).astype(np.float32)


_PHASE_WEIGHTS = compute_lanczos_weights(np.arange(_PHASE_COUNT) / _PHASE_COUNT)


class LanczosSampler:
    """Samples a float32 `image` (H, W, 3) as `cv2.remap` does with a replicated border, but skips masked pixels."""

    def __init__(self, image: np.ndarray) -> None:
        self._padded = cv2.copyMakeBorder(image, *[_TAP_COUNT] * 4, cv2.BORDER_REPLICATE)

    def sample_pixels(self, positions: np.ndarray, mask: np.ndarray) -> np.ndarray:
        """Return the colors (M, N, 3) at pixel `positions` (M, N, 2), and 0 where `mask` (M, N) is false."""
        result = np.zeros((*mask.shape, 3), np.float32)
        _sample_pixels(self._padded, positions, mask, _PHASE_WEIGHTS, result)
        return result


@numba.njit(cache=True, nogil=True, fastmath={"reassoc", "contract"})
def _sample_pixels(
    padded: np.ndarray, positions: np.ndarray, mask: np.ndarray, phase_weights: np.ndarray, result: np.ndarray
) -> None:
    """Filter vertically first: the 24 values of a row of taps are adjacent, so that loop is vectorized."""
    height, width, _ = padded.shape
    values, column_sums = padded.reshape(-1), np.empty(3 * _TAP_COUNT, np.float32)
    for row in range(mask.shape[0]):
        for column in range(mask.shape[1]):
            if not mask[row, column]:
                continue
            left, x_phase = _locate_taps(positions[row, column, 0], width)
            top, y_phase = _locate_taps(positions[row, column, 1], height)
            for offset in range(len(column_sums)):
                total = np.float32(0)
                for tap in range(_TAP_COUNT):
                    total += phase_weights[y_phase, tap] * values[np.uint64(3 * ((top + tap) * width + left) + offset)]
                column_sums[offset] = total
            for channel in range(3):
                total = np.float32(0)
                for tap in range(_TAP_COUNT):
                    total += phase_weights[x_phase, tap] * column_sums[3 * tap + channel]
                result[row, column, channel] = total


@numba.njit(cache=True, inline="always")
def _locate_taps(position: float, padded_length: int) -> tuple[int, np.uint32]:
    """Return the index of the first tap in the padded image, and the row of its weights."""
    index, phase = divmod(int(np.rint((position - 0.5) * _PHASE_COUNT)), _PHASE_COUNT)
    return min(max(index + 1 + LANCZOS_RADIUS_PX, 0), padded_length - _TAP_COUNT), np.uint32(phase)
