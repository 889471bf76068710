import numpy as np
import pytest

from mostgan.video.eye_gaps import CLOSED_EYE_GAP_MM, correct_eye_gaps

SECONDS = np.arange(90) / 30


def make_gaps(start, stop, gaps_mm):
    gaps = np.full((len(SECONDS), 2), 10.0)
    gaps[start:stop] = gaps_mm
    return gaps


@pytest.mark.parametrize("blink_gaps_mm", [(5, 5), (5, 10)], ids=["blink", "wink"])
def test_lids_whose_landmarks_stay_apart_in_a_blink_are_closed(blink_gaps_mm):
    gaps = make_gaps(20, 23, blink_gaps_mm)
    assert correct_eye_gaps(gaps, SECONDS) == pytest.approx(np.where(gaps == 5, CLOSED_EYE_GAP_MM, 10))


@pytest.mark.parametrize(("stop", "gap_mm"), [(45, 5), (23, 8)], ids=["squint", "shallow"])
def test_other_dips_are_unchanged(stop, gap_mm):
    gaps = make_gaps(20, stop, gap_mm)
    assert correct_eye_gaps(gaps, SECONDS) == pytest.approx(gaps)


def test_opposite_drift_of_the_two_eyes_is_removed():
    assert correct_eye_gaps(10 + np.linspace((-1, 1), (1, -1), len(SECONDS)), SECONDS) == pytest.approx(10)


def test_single_frame_is_unchanged():
    assert correct_eye_gaps(np.array([[9.0, 9.0]]), np.zeros(1)) == pytest.approx(9)
