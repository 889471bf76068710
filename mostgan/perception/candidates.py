"""Fit landmarks to a detected box, in the orientation that the evidence supports."""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit, logit

from mostgan.imaging.crop import CropTransform
from mostgan.perception.box_overlap import (
    BOX_BOUNDS,
    BOX_HEIGHT,
    BOX_SCORE,
    BOX_SIZE,
    compute_box_centers,
    compute_iou,
    list_distinct_indices,
)
from mostgan.perception.landmarks import LandmarkNetwork
from mostgan.perception.verification import merge_detections, verify_boxes
from mostgan.perception.verifier import FaceVerifier

#: Of `LandmarkPrediction.mirror_error`. On 163 training photos, 95% of upright fits are below 0.011, and 95% of
#: upside-down ones above 0.02.
_MAX_CERTAIN_MIRROR_ERROR, _MAX_PLAUSIBLE_MIRROR_ERROR = 0.008, 0.02
_MIN_REORIENTED_HEIGHT_PX, _MIN_REORIENTED_SCORE = 20, 0.3
_MIN_LANDMARK_BOX_IOU = 0.3
_CONFIDENT_PRESENCE = 0.9
_PRESENCE_LOGIT_WEIGHT, _PRESENCE_LOGIT_RANGE = 0.5, (-5, 7)  # the landmark network misses small profiles
_MAX_FIT_EVIDENCE = _PRESENCE_LOGIT_WEIGHT * _PRESENCE_LOGIT_RANGE[1]


@dataclass(frozen=True, eq=False)
class FaceCandidate:
    """A region that may contain a face."""

    box: np.ndarray  # (4,) x, y, width and height, before rotation by `angle` about its center
    angle: float  # clockwise, in radians
    score: float  # the probability of a face, from all the networks that examined it
    landmarks: np.ndarray  # (478, 3)
    actions: np.ndarray  # (52,)
    presence: float  # the landmark network's probability of a face
    mirror_error: float = 0.0  # as in `LandmarkPrediction`

    @property
    def is_consistent(self) -> bool:
        """Whether the landmarks agree with those of the mirror image, which a misplaced fit's do not."""
        return self.mirror_error < _MAX_PLAUSIBLE_MIRROR_ERROR

    @property
    def is_confident(self) -> bool:
        """Whether the landmarks lie on a face, in its true orientation."""
        return self.presence > _CONFIDENT_PRESENCE and self.is_consistent

    @property
    def landmark_box(self) -> np.ndarray:
        top_left, bottom_right = self.landmarks[:, :2].min(0), self.landmarks[:, :2].max(0)
        return np.concatenate([top_left, bottom_right - top_left])

    @property
    def quarter_turns(self) -> int:
        """The clockwise quarter turns, from 0 to 3, that are nearest to the roll of the landmarks."""
        return round(CropTransform.from_landmarks(self.landmarks).angle / (math.pi / 2)) % 4


def evaluate_candidate(
    landmark_network: LandmarkNetwork, image: np.ndarray, box: np.ndarray, angle: float = 0.0
) -> FaceCandidate:
    """Run `landmark_network` on `box` (5,), which is x, y, width, height and score."""
    prediction = landmark_network.predict_landmarks(image, box, angle)
    return FaceCandidate(box[BOX_BOUNDS], angle, float(box[BOX_SCORE]), *prediction)


def find_faces_in_boxes(
    verifier: FaceVerifier, landmark_network: LandmarkNetwork, image: np.ndarray, boxes: np.ndarray, threshold: float
) -> list[FaceCandidate]:
    """Return the distinct faces among a detector's `boxes` (N, 5) whose score exceeds `threshold`, largest first.

    The score combines the detector's, the verifier's and the landmark network's evidence.
    """
    detections = verify_boxes(verifier, image, boxes, float(expit(logit(threshold) - _MAX_FIT_EVIDENCE)))
    detections = merge_detections(detections, keep_nested=True)  # the fits decide between a box and one inside it
    estimates = [CropTransform.from_box(detection.box, detection.angle) for detection in detections]
    candidates = [
        FaceCandidate(detection.box[BOX_BOUNDS], detection.angle, detection.score, *prediction)
        for detection, prediction in zip(
            detections, landmark_network.predict_from_estimates(image, estimates), strict=True
        )
    ]
    candidates = [
        _add_fit_evidence(correct_orientation(landmark_network, image, candidate)) for candidate in candidates
    ]
    return merge_candidates([candidate for candidate in candidates if candidate.score > threshold])


def merge_candidates(candidates: list[FaceCandidate]) -> list[FaceCandidate]:
    """Drop each candidate that mostly overlaps a better one, where a confident fit is best. The largest is first."""
    boxes = np.array([[*other.box, other.score + other.is_confident] for other in candidates]).reshape(-1, 5)
    return [candidates[index] for index in list_distinct_indices(boxes)]


def _add_fit_evidence(candidate: FaceCandidate) -> FaceCandidate:
    presence_logit = np.clip(logit(candidate.presence), *_PRESENCE_LOGIT_RANGE)
    return replace(candidate, score=float(expit(logit(candidate.score) + _PRESENCE_LOGIT_WEIGHT * presence_logit)))


def correct_orientation(
    landmark_network: LandmarkNetwork, image: np.ndarray, candidate: FaceCandidate
) -> FaceCandidate:
    """Return `candidate` if it is confident, or else the best certain fit of its box at a quarter turn of `image`.

    This corrects the verifier's errors. `presence` does not tell an upside-down face from an upright one.
    """
    is_unlikely = candidate.score < _MIN_REORIENTED_SCORE or candidate.box[BOX_HEIGHT] < _MIN_REORIENTED_HEIGHT_PX
    if candidate.is_confident or is_unlikely:
        return candidate
    estimates = [CropTransform.from_box(candidate.box, quarter_turns * math.pi / 2) for quarter_turns in range(4)]
    predictions = landmark_network.predict_from_estimates(image, estimates)
    for prediction in sorted(predictions, key=lambda prediction: prediction.mirror_error):
        fit = FaceCandidate(candidate.box, candidate.angle, candidate.score, *prediction)
        is_same_face = compute_iou(candidate.box[None], fit.landmark_box[None]).item() > _MIN_LANDMARK_BOX_IOU
        if is_same_face and fit.is_confident and fit.mirror_error < _MAX_CERTAIN_MIRROR_ERROR:
            return _fit_box_to_landmarks(fit)
    return candidate


def _fit_box_to_landmarks(candidate: FaceCandidate) -> FaceCandidate:
    """Replace the box and the angle, which the detector gave for another orientation, by those of the landmarks."""
    crop = CropTransform.from_landmarks(candidate.landmarks)
    upright = replace(candidate, landmarks=crop.map_to_crop(candidate.landmarks, crop.side_length)).landmark_box
    center = crop.map_to_image(compute_box_centers(upright[None]), crop.side_length)[0]
    box = np.concatenate([center - upright[BOX_SIZE] / 2, upright[BOX_SIZE]])
    return replace(candidate, box=box, angle=crop.angle)
