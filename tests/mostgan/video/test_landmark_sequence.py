import numpy as np
import pytest

from mostgan.core.landmark_indices import EYE_CONTOURS
from mostgan.imaging.flow import Similarity
from mostgan.video.landmark_sequence import LandmarkSample, LandmarkSequence


@pytest.fixture
def landmarks(editor):
    """The mean face at one pixel per millimeter."""
    return editor.prior.interpolate_at_landmarks(editor.prior.mean).numpy() * np.float32([1, -1, -1]) + (200, 200, 0)


def build_sequence(frames, shifts=None):
    sequence = LandmarkSequence(0)
    for index, points in enumerate(frames):
        sample = None if points is None else LandmarkSample.from_landmarks(points, np.zeros(52))
        sequence.append_frame(index / 30, Similarity(1, 0 if shifts is None else shifts[index]), sample)
    return sequence


def test_jitter_is_reduced_and_shaking_is_kept(landmarks):
    rng = np.random.default_rng(0)
    shifts = rng.normal(0, 6, 30)
    expected = landmarks + shifts.cumsum()[:, None, None] * (1, 0, 0)
    noisy = expected + rng.normal(0, 0.25, (30, 1, 3))
    sequence = build_sequence(noisy, shifts)
    smoothed = np.array([sequence.get_smoothed(index)[0] for index in range(30)])
    assert np.diff(smoothed - expected, axis=0).std() < 0.35 * np.diff(noisy - expected, axis=0).std()
    assert abs(smoothed - expected).max() < 0.6


def test_blink_of_three_frames_is_kept(landmarks):
    upper, lower = EYE_CONTOURS[0]
    closed = landmarks.copy()
    closed[upper] = closed[lower]
    smoothed, _ = build_sequence([landmarks] * 8 + [closed] * 3 + [landmarks] * 8).get_smoothed(9)
    assert abs(smoothed[upper] - smoothed[lower])[:, 1].max() < 0.3


def test_short_gaps_are_interpolated_and_long_ones_split_runs(landmarks):
    frames = [landmarks] * 12 + [None] * 2 + [landmarks] * 3 + [None] * 10 + [landmarks] * 3
    sequence = build_sequence(frames)
    assert sequence.find_runs(0.1, 0.3, 60) == [range(17)]
    assert sequence.find_runs(0.5, 0.3, 60) == [range(30)]
    assert abs(sequence.get_smoothed(22)[0] - landmarks).max() < 0.1


@pytest.mark.parametrize("yaw_degrees", [0, 30, 70])
def test_rotation_is_measured_from_the_landmarks(landmarks, yaw_degrees):
    cos, sin = np.cos(np.radians(yaw_degrees)), np.sin(np.radians(yaw_degrees))
    rotated = landmarks @ np.array([[cos, 0, sin], [0, 1, 0], [-sin, 0, cos]])
    assert LandmarkSample.from_landmarks(rotated, np.zeros(52)).rotation_degrees == pytest.approx(yaw_degrees, abs=8)
