"""Correct the gaps between a driver's eyelids for the errors of the landmarks."""

import numpy as np

from mostgan.imaging.arrays import smoothstep

CLOSED_EYE_GAP_MM, MIN_OPEN_EYE_GAP_MM = 2.0, 4.0  # between the landmarks of the lids
OPEN_EYE_QUANTILE = 0.7
_WINK_DIFFERENCE_RANGE = (0.25, 0.4)  # between the two gaps, over an open eye's gap
_MAX_BLINK_GAP_FRACTION, _BLINK_RADIUS_SECONDS = 0.7, 0.3


def correct_eye_gaps(gaps_mm: np.ndarray, seconds: np.ndarray) -> np.ndarray:
    """Return the gaps (T, 2) of one track at `seconds` (T,), equal except in winks, and closed in a typical blink."""
    open_gap_mm = max(float(np.quantile(gaps_mm, OPEN_EYE_QUANTILE)), MIN_OPEN_EYE_GAP_MM)
    gaps_mm = _remove_asymmetry(gaps_mm, open_gap_mm)
    # On a closed eye, the landmarks lie on both sides of the lashes: 1 to 6 mm apart, depending on the person.
    blink_gaps_mm = _find_blink_gaps(gaps_mm.min(1), seconds, open_gap_mm)
    if not blink_gaps_mm or (closed_gap_mm := float(np.median(blink_gaps_mm))) <= CLOSED_EYE_GAP_MM:
        return gaps_mm
    return gaps_mm + np.interp(gaps_mm, [closed_gap_mm, open_gap_mm], [CLOSED_EYE_GAP_MM - closed_gap_mm, 0])


def _remove_asymmetry(gaps_mm: np.ndarray, open_gap_mm: float) -> np.ndarray:
    """Average the two eyes unless one winks, since a change of light or of yaw biases them in opposite directions."""
    means_mm = gaps_mm.mean(1, keepdims=True)
    wink_weights = smoothstep(np.ptp(gaps_mm, axis=1, keepdims=True) / open_gap_mm, *_WINK_DIFFERENCE_RANGE)
    return means_mm + wink_weights * (gaps_mm - means_mm)


def _find_blink_gaps(gaps_mm: np.ndarray, seconds: np.ndarray, open_gap_mm: float) -> list[float]:
    """Return the minimum of each brief, deep dip of `gaps_mm` (T,). A squint is too long to be one."""
    starts, stops = (np.searchsorted(seconds, seconds + sign * _BLINK_RADIUS_SECONDS) for sign in (-1, 1))
    blink_gaps_mm = []
    for index, (gap_mm, start, stop) in enumerate(zip(gaps_mm, starts, stops, strict=True)):
        surrounding_gap_mm = min(gaps_mm[start : index + 1].max(), gaps_mm[index:stop].max(), open_gap_mm)
        if gap_mm == gaps_mm[start:stop].min() and gap_mm < _MAX_BLINK_GAP_FRACTION * surrounding_gap_mm:
            blink_gaps_mm.append(float(gap_mm))
    return blink_gaps_mm
