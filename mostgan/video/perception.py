"""The only module through which video reaches the face detectors and the landmark network."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mostgan.face import Face
from mostgan.imaging.crop import CropTransform
from mostgan.perception.box_overlap import BOX_BOUNDS, BOX_SCORE, compute_iou, list_distinct_indices
from mostgan.perception.candidates import FaceCandidate, evaluate_candidate
from mostgan.perception.detector import FaceDetector
from mostgan.perception.enhancement import brighten_if_dark
from mostgan.perception.exhaustive_search import detect_at_every_scale, detect_from_scale
from mostgan.perception.landmarks import LandmarkNetwork, LandmarkPrediction
from mostgan.perception.verification import Detection as ScoredBox
from mostgan.perception.verification import verify_boxes
from mostgan.perception.verifier import FaceVerifier
from mostgan.video.boxes import FaceBox, compute_box_ious

#: Verified scores: that continues a track, starts one, confirms one, and that needs no landmarks.
MIN_SCORE, MIN_INITIAL_SCORE, CONFIDENT_SCORE, CERTAIN_SCORE = 0.05, 0.2, 0.75, 0.9
SMALL_FACE_HEIGHT_PX, SMALL_FACE_CONFIDENT_SCORE = 40, 0.55
MIN_LANDMARK_HEIGHT_PX = 28
_MIN_PRESENCE, _MAX_REJECTED_PRESENCE, _MAX_MIRROR_ERROR = 0.5, 0.05, 0.02
_MAX_PROVEN_MIRROR_ERROR = 0.015  # knitwear reaches 0.017, and a face behind a hand 0.014
_MAIN_FACE_SEARCH_SCALE = 2 / 3  # at which the detector still finds a face of `MIN_LANDMARK_HEIGHT_PX`
_MIN_CLEAR_IOU, _MIN_CLEAR_DETECTOR_SCORE = 0.5, 0.75
_MIN_KNOWN_IOU, _MIN_KNOWN_DETECTOR_SCORE = 0.7, 0.5
_MIN_UNVERIFIED_DETECTOR_SCORE, _UNVERIFIED_SCORE_FRACTION = 0.3, 0.45


class Detection(NamedTuple):
    box: FaceBox
    score: float
    is_clear: bool = False  # the detector alone is nearly certain


class VideoPerception(NamedTuple):
    detectors: Sequence[FaceDetector]
    verifier: FaceVerifier
    landmark_network: LandmarkNetwork

    def detect_faces(
        self, image: np.ndarray, finds_small_faces: bool, known_boxes: Sequence[FaceBox] = ()
    ) -> list[Detection]:
        """Search `image` (H, W, 3). Without `finds_small_faces`, only for faces that are large enough for landmarks.

        A clear detection at one of `known_boxes`, which are certainly faces, confirms that box without the verifier.
        """
        image = brighten_if_dark(image)
        boxes = np.vstack(
            [
                detect_at_every_scale(detector, image, is_video_frame=True)
                if finds_small_faces
                else detect_from_scale(detector, image, _MAIN_FACE_SEARCH_SCALE)
                for detector in self.detectors
            ]
        )
        ious = compute_box_ious([FaceBox.from_bounds(box) for box in boxes], known_boxes)
        is_known = (ious > _MIN_KNOWN_IOU).any(1) & (boxes[:, BOX_SCORE] > _MIN_KNOWN_DETECTOR_SCORE)
        faces = verify_boxes(self.verifier, image, boxes[~is_known], MIN_SCORE)
        for known in (known_boxes[box_ious.argmax()] for box_ious in ious[is_known]):
            faces.append(ScoredBox(np.append(known.bounds, CERTAIN_SCORE), known.angle))
        # The verifier rejects a mostly occluded face in many frames in a row, so its veto only weakens a detection.
        for box in boxes[boxes[:, BOX_SCORE] > _MIN_UNVERIFIED_DETECTOR_SCORE]:
            faces.append(ScoredBox(np.append(box[BOX_BOUNDS], _UNVERIFIED_SCORE_FRACTION * box[BOX_SCORE]), 0.0))
        return _merge_detections(faces, boxes[boxes[:, BOX_SCORE] > _MIN_CLEAR_DETECTOR_SCORE])

    def verify_face(self, image: np.ndarray, box: FaceBox) -> FaceBox | None:
        """Return the box of the landmarks if they show a face in `box`, or else None."""
        landmarks = self.locate_landmarks(image, box)
        return None if landmarks is None else FaceBox.from_landmarks(landmarks)

    def proves_face(self, image: np.ndarray, box: FaceBox) -> bool:
        """Return whether the landmarks show a face in `box`, by a stricter test than that of `verify_face`."""
        prediction = self.landmark_network.predict_landmarks(image, box.bounds, box.angle)
        return prediction.presence > _MIN_PRESENCE and prediction.mirror_error < _MAX_PROVEN_MIRROR_ERROR

    def rejects_face(self, image: np.ndarray, box: FaceBox) -> bool:
        """Return whether the landmark network is nearly certain that `box` has no face."""
        return self.landmark_network.predict_landmarks(image, box.bounds, box.angle).presence < _MAX_REJECTED_PRESENCE

    def locate_landmarks(self, image: np.ndarray, box: FaceBox) -> np.ndarray | None:
        """Return the landmarks (478, 3) of the face in `box`, or None unless they are confident."""
        if box.height < MIN_LANDMARK_HEIGHT_PX:
            return None
        candidate = evaluate_candidate(self.landmark_network, image, np.append(box.bounds, 1), box.angle)
        return candidate.landmarks if candidate.is_confident else None

    def predict_landmarks(
        self, images: Sequence[np.ndarray], crops: Sequence[CropTransform]
    ) -> list[LandmarkPrediction]:
        """Return a prediction for the face crop `crops[i]` of each of `images` (H, W, 3), in one batch."""
        return self.landmark_network.predict_in_crops(images, crops) if crops else []


def _merge_detections(faces: Sequence[ScoredBox], clear_boxes: np.ndarray) -> list[Detection]:
    """Drop overlapping `faces`. One at any of `clear_boxes` (N, 5) is not dropped for a false box that contains it."""
    boxes = np.array([face.box for face in faces]).reshape(-1, 5)
    is_clear = compute_iou(boxes, clear_boxes).max(1, initial=0) > _MIN_CLEAR_IOU
    boxes[:, BOX_SCORE] += is_clear
    return [
        Detection(FaceBox.from_bounds(boxes[index], faces[index].angle), faces[index].score, bool(is_clear[index]))
        for index in list_distinct_indices(boxes)
    ]


def create_candidate(face: Face) -> FaceCandidate:
    """Return a tracked `face` as the search of a photo would report it."""
    box = FaceBox.from_landmarks(face.landmarks)
    return FaceCandidate(box.bounds, box.angle, face.score, face.landmarks, np.asarray(face.head.expression), 1.0)


def is_reliable(prediction: LandmarkPrediction) -> bool:
    return prediction.presence > _MIN_PRESENCE and prediction.mirror_error < _MAX_MIRROR_ERROR
