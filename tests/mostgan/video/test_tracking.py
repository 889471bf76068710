"""The tracker on textured squares, with a detector that knows where they are."""

import itertools

import cv2
import numpy as np
import pytest

from mostgan import NoFaceError, load_clip
from mostgan.video.boxes import FaceBox
from mostgan.video.perception import Detection
from mostgan.video.tracking import EXHAUSTIVE_SEARCH, track_faces

WIDTH_PX, HEIGHT_PX, SIDE_PX = 256, 128, 32


def make_texture(seed, height, width, mean):
    noise = cv2.GaussianBlur(np.random.default_rng(seed).standard_normal((height, width)), None, 1.5)
    return (mean + 25 * noise / noise.std()).clip(0, 255).astype(np.uint8)[..., None].repeat(3, 2)


class FakePerception:
    """Reads the frame's index from its first pixel."""

    detectors = ()

    def __init__(self, scenes, is_detectable, get_score):
        self.scenes, self.is_detectable, self.searched_indices = scenes, is_detectable, []
        self.get_score = get_score

    def detect_faces(self, image, finds_small_faces, known_boxes):
        self.searched_indices.append(index := int(image[0, 0, 0]))
        centers = list(self.scenes[index].values())
        return [
            Detection(FaceBox(center, SIDE_PX, SIDE_PX), self.get_score(index))
            for position, center in enumerate(centers)
            if self.is_detectable(index)
            and all(abs(center - other) > 0.7 * SIDE_PX for other in centers[position + 1 :])
        ]

    def verify_face(self, image, box):
        return None

    def rejects_face(self, image, box):
        return True


def track_scenes(
    scenes, is_detectable=lambda index: True, get_background_seed=lambda index: 0, get_score=lambda index: 0.95
):
    """Each scene maps a face's texture seed to its center. Later faces are in front."""
    frames = []
    for index, scene in enumerate(scenes):
        seed = get_background_seed(index)
        frame = np.pad(make_texture(seed, HEIGHT_PX, WIDTH_PX, 70 + 50 * seed), [(SIDE_PX, SIDE_PX)] * 2 + [(0, 0)])
        for face_seed, center in scene.items():
            left, top = round(center.real) + SIDE_PX // 2, round(center.imag) + SIDE_PX // 2
            frame[top : top + SIDE_PX, left : left + SIDE_PX] = make_texture(face_seed, SIDE_PX, SIDE_PX, 180)
        frame[SIDE_PX, SIDE_PX] = index
        frames.append(frame[SIDE_PX:-SIDE_PX, SIDE_PX:-SIDE_PX])
    perception = FakePerception(scenes, is_detectable, get_score)
    return track_faces(load_clip(frames, fps=30), perception, EXHAUSTIVE_SEARCH), perception


def measure_max_error_px(track, scenes, seed):
    return max(abs(track.get_box(index).center - scene[seed]) for index, scene in enumerate(scenes) if seed in scene)


def test_track_extends_both_ways_through_frames_without_detections():
    scenes = [{11: complex(40 + 3 * index, 64 + round(20 * np.sin(index / 6)))} for index in range(60)]
    tracked, perception = track_scenes(scenes, lambda index: 24 <= index < 30)
    (track,) = tracked.tracks
    assert (track.frames, len(track.detected_frames)) == (range(60), 1)
    assert measure_max_error_px(track, scenes, 11) < 2
    assert len(perception.searched_indices) <= 12


@pytest.mark.parametrize(("best_score", "track_count"), [(0.45, 1), (0.25, 0)])
def test_weak_detections_confirm_a_track_if_one_is_plausible(best_score, track_count):
    scenes = [{11: 100 + 64j}] * 30
    tracked, _ = track_scenes(scenes, get_score=lambda index: best_score if index == 12 else 0.22)
    assert [track.frames for track in tracked.tracks] == [range(30)] * track_count


@pytest.mark.parametrize(("score", "track_count"), [(0.99, 1), (0.92, 0)])
def test_landmarks_refute_a_large_box_unless_its_score_is_near_1(score, track_count, monkeypatch):
    monkeypatch.setattr("mostgan.video.tracking._LARGE_FACE_HEIGHT_PX", SIDE_PX // 2)
    assert len(track_scenes([{11: 100 + 64j}] * 14, get_score=lambda index: score)[0].tracks) == track_count


@pytest.mark.parametrize(
    ("box", "is_clear", "has_landmarks", "track_count"),
    [
        (FaceBox(100 + 80j, 40, 50, 1.5), False, False, 1),
        (FaceBox(100 + 80j, 40, 50, 1.5), True, False, 2),
        (FaceBox(100 + 80j, 40, 50, 1.5), False, True, 2),
        (FaceBox(100 + 80j, 40, 50), False, False, 2),
        (FaceBox(100 + 80j, 18, 22, 1.5), False, False, 2),
        (FaceBox(200 + 80j, 40, 50, 1.5), False, False, 2),
    ],
    ids=["jacket", "clear", "landmarks", "upright", "child", "beside"],
)
def test_only_a_doubtful_sideways_box_on_a_torso_is_dropped(box, is_clear, has_landmarks, track_count, monkeypatch):
    detections = [Detection(FaceBox(100 + 30j, SIDE_PX, SIDE_PX), 1, True), Detection(box, 0.99, is_clear)]
    monkeypatch.setattr("mostgan.video.tracking._LARGE_FACE_HEIGHT_PX", SIDE_PX // 2)
    monkeypatch.setattr(FakePerception, "detect_faces", lambda *_: detections)
    monkeypatch.setattr(FakePerception, "proves_face", lambda *_: has_landmarks, raising=False)
    tracks = track_scenes([{11: 100 + 30j}] * 14)[0].tracks
    assert len(tracks) == track_count
    assert 100 + 30j in [track.get_box(0).center for track in tracks]


def test_entering_face_is_tracked_from_the_edge():
    scenes = [{11: complex(-14 + 4 * index, 64)} for index in range(20)]
    (track,) = track_scenes(scenes, lambda index: index >= 9)[0].tracks
    assert track.frames == range(20)
    assert measure_max_error_px(track, scenes, 11) < 5


@pytest.mark.parametrize(("x", "frame_count"), [(-12, 8), (12, 45)])
def test_undetected_box_ends_early_only_if_it_is_mostly_outside_the_frame(x, frame_count):
    (track,) = track_scenes([{11: complex(x, 64)}] * 45, lambda index: index == 0)[0].tracks
    assert len(track.frames) == pytest.approx(frame_count, abs=1)


def test_cut_separates_faces_at_one_position():
    scenes = [{11 if index < 9 else 12: 100 + 64j} for index in range(20)]
    tracked, _ = track_scenes(scenes, get_background_seed=lambda index: int(index >= 9))
    assert [track.frames for track in tracked.tracks] == [range(9, 20), range(9)]
    assert all(track.starts_at_cut and track.ends_at_cut for track in tracked.tracks)
    assert tracked.select_tracks(0) == [0, 1]
    with pytest.raises(NoFaceError, match="no face 1: the clip shows up to 1 at once"):
        tracked.select_tracks(1)


@pytest.mark.parametrize("has_other_background", [False, True])
def test_face_in_a_single_frame_between_searches_is_found(has_other_background):
    scenes = [{11: 100 + 64j} if index == 8 else {} for index in range(14)]
    (track,) = track_scenes(scenes, get_background_seed=lambda index: int(has_other_background and index == 8))[
        0
    ].tracks
    assert track.detected_frames == range(8, 9)
    assert track.get_box(8).center == 100 + 64j


def test_jump_between_searches_stays_inside_the_expanded_boxes():
    scenes = [{11: complex(100 + 14 * (index >= 9), 64)} for index in range(20)]
    (track,) = track_scenes(scenes)[0].tracks
    for index, scene in enumerate(scenes):
        box = track.get_expanded_box(index)
        assert abs(box.center - scene[11]) + SIDE_PX / 2 < 0.55 * box.width


def test_crossing_faces_keep_their_tracks():
    scenes = [{11: complex(40 + 3 * index, 60), 12: complex(216 - 3 * index, 66)} for index in range(58)]
    tracks = sorted(track_scenes(scenes)[0].tracks, key=lambda track: track.get_box(0).center.real)
    assert [track.detected_frames for track in tracks] == [range(58)] * 2
    assert all(measure_max_error_px(track, scenes, seed) < 6 for track, seed in zip(tracks, itertools.count(11)))


def test_brief_occlusion_does_not_split_a_track():
    scenes = [{} if 14 <= index < 22 else {11: complex(60 + 2 * index, 64)} for index in range(36)]
    (track,) = track_scenes(scenes)[0].tracks
    assert track.detected_frames == range(36)
    assert measure_max_error_px(track, scenes, 11) < 3
