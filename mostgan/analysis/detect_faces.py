"""Detect the faces in an image, and fit a head to each."""

import numpy as np

from mostgan.analysis.models import Models
from mostgan.face import Face
from mostgan.perception.box_overlap import BOX_ORIGIN, BOX_SIZE
from mostgan.perception.candidates import FaceCandidate, find_faces_in_boxes
from mostgan.perception.detector import FaceDetector

_SCORE_THRESHOLD = 0.9


def detect_faces(image: np.ndarray, detector: FaceDetector, models: Models) -> tuple[Face, ...]:
    """Return the faces that `detector` finds in `image` (H, W, 3) and the verifier confirms, largest first."""
    boxes = detector.detect_on_pyramid(image)
    candidates = find_faces_in_boxes(models.verifier, models.landmark_network, image, boxes, _SCORE_THRESHOLD)
    faces = [face for candidate in candidates if (face := _fit_face(image, candidate, models))]
    return tuple(sorted(faces, key=lambda face: -face.box[2] * face.box[3]))


def _fit_face(image: np.ndarray, candidate: FaceCandidate, models: Models) -> Face | None:
    """Return None if the candidate's box lies outside `image`."""
    box = candidate.landmark_box if candidate.quarter_turns else candidate.box
    corners = np.stack([box[BOX_ORIGIN], box[BOX_ORIGIN] + box[BOX_SIZE]]).round().clip(0, image.shape[1::-1])
    (left, top), (right, bottom) = corners.astype(int).tolist()
    if right == left or bottom == top:
        return None
    head = models.face_encoder.encode_head(image, candidate.landmarks, candidate.actions)
    return Face((left, top, right - left, bottom - top), candidate.score, candidate.landmarks, head)
