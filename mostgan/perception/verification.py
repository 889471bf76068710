"""Combine the evidence of a detector and of the verifier, and find each face's roll."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit

from mostgan.imaging.crop import CropTransform
from mostgan.perception.box_overlap import (
    BOX_BOUNDS,
    BOX_HEIGHT,
    BOX_SCORE,
    BOX_WIDTH,
    FACE_BOX_ASPECT_RATIO,
    list_distinct_indices,
)
from mostgan.perception.verifier import FaceVerifier

_MIN_FACE_HEIGHT_PX = 14  # smaller boxes show no identity, and are mostly not faces
_PASS_COUNT = 3  # the first sees the face at any roll, and only aligns it; the logits of the others are averaged
_MIN_PASS_LOGIT = -5.0  # below this, a box gets no further pass
_DETECTOR_LOGIT_WEIGHT = 1.5
_MAX_DETECTOR_SCORE = 0.99
_CERTAIN_DETECTOR_SCORE, _OVERRULED_SCORE = 0.8, 0.975  # the latter outweighs any landmark fit
_ASPECT_RATIO_RANGE = (FACE_BOX_ASPECT_RATIO - 0.1, FACE_BOX_ASPECT_RATIO + 0.1)


@dataclass(frozen=True, eq=False)
class Detection:
    box: np.ndarray  # (5,) x, y, width and height, before rotation by `angle` about the center, and the score
    angle: float  # clockwise, in radians

    @property
    def score(self) -> float:
        return float(self.box[BOX_SCORE])


def verify_boxes(verifier: FaceVerifier, image: np.ndarray, boxes: np.ndarray, threshold: float) -> list[Detection]:
    """Return the detector's `boxes` (N, 5) in `image` (H, W, 3) whose combined score exceeds `threshold`, aligned."""
    boxes = boxes[boxes[:, BOX_HEIGHT] >= _MIN_FACE_HEIGHT_PX]
    crops = dict(enumerate(map(CropTransform.from_box, boxes)))
    logits = np.zeros((_PASS_COUNT, len(boxes)))
    for pass_logits in logits:
        results = dict(zip(crops, verifier.align_crops(image, list(crops.values())), strict=True))
        pass_logits[list(results)] = [value for _, value in results.values()]
        crops = {index: crop for index, (crop, value) in results.items() if value > _MIN_PASS_LOGIT}
    detector_logits = logit(boxes[:, BOX_SCORE].clip(max=_MAX_DETECTOR_SCORE))
    scores = expit(logits[1:].mean(0) + _DETECTOR_LOGIT_WEIGHT * detector_logits)
    aspect_ratios = (boxes[:, BOX_WIDTH] / boxes[:, BOX_HEIGHT]).clip(*_ASPECT_RATIO_RANGE)
    detections = [
        Detection(np.append(crop.to_box(aspect_ratios[index]), scores[index]), crop.angle)
        for index, crop in crops.items()
        if scores[index] > threshold and crop.side_length > _MIN_FACE_HEIGHT_PX
    ]
    # The verifier can reject a harshly lit profile, so it does not overrule a certain detector.
    scores *= np.isin(np.arange(len(boxes)), list(crops))
    is_overruled = (boxes[:, BOX_SCORE] > _CERTAIN_DETECTOR_SCORE) & (scores < _OVERRULED_SCORE)
    return detections + [Detection(np.append(box[BOX_BOUNDS], _OVERRULED_SCORE), 0.0) for box in boxes[is_overruled]]


def merge_detections(detections: list[Detection], keep_nested: bool = False) -> list[Detection]:
    """Drop each detection that mostly overlaps one with a higher score. Return the rest, largest first."""
    boxes = np.array([detection.box for detection in detections]).reshape(-1, 5)
    return [detections[index] for index in list_distinct_indices(boxes, keep_nested)]
