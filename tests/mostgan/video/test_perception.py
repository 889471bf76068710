"""The search of one video frame."""

import copy

import cv2
import numpy as np
import pytest

from mostgan.perception.detector_network import FACE_HEIGHT_RANGE_PX
from mostgan.perception.exhaustive_search import detect_at_every_scale
from mostgan.video.boxes import FaceBox
from mostgan.video.perception import (
    CERTAIN_SCORE,
    MIN_INITIAL_SCORE,
    SMALL_FACE_CONFIDENT_SCORE,
    Detection,
    VideoPerception,
)


def detect_white_squares(image, threshold):
    """An ideal detector of the heights for which the network is trained."""
    boxes = cv2.connectedComponentsWithStats((image[..., 0] > 200).view(np.uint8))[2][1:].astype(np.float32)
    boxes[:, 4] = 0.7
    return boxes[(boxes[:, 3] >= FACE_HEIGHT_RANGE_PX[0]) & (boxes[:, 3] <= FACE_HEIGHT_RANGE_PX[1])]


class RejectingVerifier:
    def __init__(self):
        self.crop_count = 0

    def align_crops(self, image, crops):
        self.crop_count += len(crops)
        return [(crop, -10.0) for crop in crops]


@pytest.fixture
def square_detector(editor):
    detector = copy.copy(editor.detector)
    detector.detect_boxes = detect_white_squares
    return detector


def draw_squares(frame_shape, sides_px):
    image, left = np.full((*frame_shape, 3), 150, np.uint8), 10
    for side_px in sides_px:
        image[100 : 100 + side_px, left : left + side_px] = 255
        left += side_px + 20
    return image


@pytest.mark.parametrize("frame_shape", [(480, 640), (1080, 1920), (2160, 3840)])
def test_pyramid_and_tiles_leave_no_gap_in_face_heights(square_detector, frame_shape):
    sides_px = [20, 50, 76, 82, 120]
    boxes = detect_at_every_scale(square_detector, draw_squares(frame_shape, sides_px), is_video_frame=True)
    for left in 10 + np.cumsum([0, *np.add(sides_px[:-1], 20)]):
        assert abs(boxes[:, :2] - (left, 100)).max(1).min() < 10


def test_rejected_box_is_a_weak_detection_and_a_known_box_skips_the_verifier(square_detector):
    verifier, image = RejectingVerifier(), draw_squares((240, 320), [40])
    perception = VideoPerception([square_detector], verifier, None)
    (weak,) = perception.detect_faces(image, True)
    assert MIN_INITIAL_SCORE <= weak.score < SMALL_FACE_CONFIDENT_SCORE
    verifier.crop_count = 0
    (known,) = perception.detect_faces(image, True, [weak.box._replace(angle=0.3)])
    assert (known.score, known.box.angle, verifier.crop_count) == (pytest.approx(CERTAIN_SCORE), 0.3, 0)


def test_false_box_with_a_higher_score_does_not_suppress_a_clear_face_inside_it(square_detector, monkeypatch):
    class AcceptingVerifier:
        def align_crops(self, image, crops):
            return [(crop, 10.0) for crop in crops]

    face, jacket = [60, 20, 40, 50, 0.9], [40, 30, 90, 110, 0.4]
    monkeypatch.setattr("mostgan.video.perception.detect_at_every_scale", lambda *_, **__: np.array([face, jacket]))
    perception, known = VideoPerception([square_detector], AcceptingVerifier(), None), FaceBox(80 + 45j, 40, 50)
    detections = perception.detect_faces(draw_squares((240, 320), []), True, [known])
    assert Detection(known, pytest.approx(CERTAIN_SCORE), True) in detections
