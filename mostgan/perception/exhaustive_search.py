"""The high-recall search before anonymization, in which a missed face is a leak."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

import cv2
import numpy as np

from mostgan.perception.box_overlap import BOX_HEIGHT, BOX_ORIGIN, BOX_SIZE, compute_box_centers, compute_iou
from mostgan.perception.candidates import FaceCandidate, evaluate_candidate, find_faces_in_boxes, merge_candidates
from mostgan.perception.detector import FaceDetector
from mostgan.perception.detector_network import FACE_HEIGHT_RANGE_PX
from mostgan.perception.landmarks import LandmarkNetwork
from mostgan.perception.verifier import FaceVerifier

DETECTOR_SCORE_THRESHOLD = 0.15
VERIFIED_SCORE_THRESHOLD = 0.75  # on held-out training scenes, 0.5 finds no more faces and twice as many false ones
_MIN_ENHANCED_PROBABILITY = 0.8  # for the versions after the first, whose amplified noise resembles faces
_MIN_SUSPECT_SCORE = 0.9
_TINY_HEIGHT_PX = 20  # a smaller box shows little identity, and is often false
_MAX_EAR_HEIGHT_FRACTION, _MAX_EAR_DISTANCE = 0.4, 0.6  # in heights of the face's box; the distance is from its center
_MIN_KNOWN_FACE_IOU = 0.5  # with a face that an earlier version has fitted, which is not verified again
_TILE_SIZE_PX = 1088  # one row of tiles covers 1080p
_TILE_OVERLAP_PX = FACE_HEIGHT_RANGE_PX[1] + 16
_MAX_TILED_FACE_HEIGHT_PX = 0.7 * FACE_HEIGHT_RANGE_PX[1]
_MAX_UPSCALED_AREA_PX, _UPSCALE_FACTOR = 640 * 640, 1.5  # a photo up to this area is enlarged before tiling
_MIN_DOWNSCALED_AREA_PX = 16e6  # above this area, the detector's pyramid starts coarser than the downscaled tiles
_MAX_PYRAMID_AREA_PX = 640 * 480  # the detector's pyramid starts at the full size up to this area
_TILE_DOWNSCALE_FACTOR = 3

# The search around one pixel.
_POINT_MIN_BOX_SIZE_PX = 24
_POINT_SCALE_COUNT = 10
_POINT_MIN_PRESENCE = 0.3
_FALLBACK_BOX_DIVISOR = 10  # of the photo's longer side
_FALLBACK_MIN_BOX_SIZE_PX = 16


def find_face_candidates(
    detectors: Sequence[FaceDetector], verifier: FaceVerifier, landmark_network: LandmarkNetwork,
    images: Sequence[np.ndarray],
) -> list[FaceCandidate]:  # fmt: skip
    """Return the faces that any of `detectors` finds in any of `images`, the versions of one photo, largest first."""
    candidates: list[FaceCandidate] = []
    for index, image in enumerate(images):
        boxes = np.vstack([detect_at_every_scale(detector, image) for detector in detectors])
        known_boxes = np.array([known.box for known in candidates if known.is_confident]).reshape(-1, 4)
        boxes = boxes[(compute_iou(known_boxes, boxes) < _MIN_KNOWN_FACE_IOU).all(0)]
        faces = find_faces_in_boxes(verifier, landmark_network, image, boxes, VERIFIED_SCORE_THRESHOLD)
        candidates += [
            face for face in faces if not index or min(face.score, face.presence) > _MIN_ENHANCED_PROBABILITY
        ]
    return merge_candidates(
        [face for face in candidates if face.score > _MIN_SUSPECT_SCORE or not is_suspect_box(face, candidates)]
    )


def is_suspect_box(face: FaceCandidate, candidates: Sequence[FaceCandidate]) -> bool:
    """Return whether `face` is tiny, or is where the ear of a much larger one of `candidates` would be."""
    height, center = face.box[BOX_HEIGHT], compute_box_centers(face.box)
    return bool(height < _TINY_HEIGHT_PX) or any(
        other.is_confident
        and height < _MAX_EAR_HEIGHT_FRACTION * other.box[BOX_HEIGHT]
        and np.linalg.norm(center - compute_box_centers(other.box)) < _MAX_EAR_DISTANCE * other.box[BOX_HEIGHT]
        for other in candidates
    )


def find_candidate_at(landmark_network: LandmarkNetwork, image: np.ndarray, x: float, y: float) -> FaceCandidate:
    """Return the likeliest face of any size around pixel (`x`, `y`), or else a box a tenth of the photo wide."""
    max_size = max(min(image.shape[:2]), _POINT_MIN_BOX_SIZE_PX)
    candidates = [
        evaluate_candidate(landmark_network, image, np.array([x - size / 2, y - size / 2, size, size, 1.0]))
        for size in np.geomspace(_POINT_MIN_BOX_SIZE_PX, max_size, _POINT_SCALE_COUNT)
    ]
    for candidate in sorted(candidates, key=lambda candidate: -candidate.presence):
        box = candidate.landmark_box
        top_left, bottom_right = box[BOX_ORIGIN], box[BOX_ORIGIN] + box[BOX_SIZE]
        if candidate.presence > _POINT_MIN_PRESENCE and (top_left < (x, y)).all() and (bottom_right > (x, y)).all():
            return replace(candidate, box=box)
    size = max(max(image.shape[:2]) / _FALLBACK_BOX_DIVISOR, _FALLBACK_MIN_BOX_SIZE_PX)
    return replace(candidates[0], box=np.array([x - size / 2, y - size / 2, size, size]), presence=0.0)


def detect_at_every_scale(detector: FaceDetector, image: np.ndarray, is_video_frame: bool = False) -> np.ndarray:
    """Return the boxes (N, 5) of the detector's image pyramid, and then those of tiles at a finer scale.

    A video frame is searched at no scale twice, since the frames around it give each face further chances.
    """
    area, pyramid_scale, tile_scale = image.shape[0] * image.shape[1], 1.0, 1.0
    if not is_video_frame:
        tile_scale = _UPSCALE_FACTOR if area <= _MAX_UPSCALED_AREA_PX else 1
    elif area <= _MAX_PYRAMID_AREA_PX:
        return detect_from_scale(detector, image, 1)
    elif area <= _MAX_PYRAMID_AREA_PX * _TILE_DOWNSCALE_FACTOR**2:
        pyramid_scale = 1 / _TILE_DOWNSCALE_FACTOR
    return np.vstack(
        [detect_from_scale(detector, image, pyramid_scale), *_detect_in_tiles(detector, image, tile_scale)]
    )


def detect_from_scale(detector: FaceDetector, image: np.ndarray, scale: float) -> np.ndarray:
    """Return the boxes (N, 5) of a pyramid whose finest level is at most `scale` times the size of `image`."""
    return _unscale_boxes(detector.detect_on_pyramid(_scale_image(image, scale), DETECTOR_SCORE_THRESHOLD), scale)


def _detect_in_tiles(detector: FaceDetector, image: np.ndarray, scale: float) -> Iterator[np.ndarray]:
    """Yield the boxes (N, 5) of small faces in `image` at `scale` and, if that is very large, at a third of it."""
    scaled, stride = _scale_image(image, scale), _TILE_SIZE_PX - _TILE_OVERLAP_PX
    tops, lefts = (range(0, max(length - _TILE_OVERLAP_PX, 1), stride) for length in scaled.shape[:2])
    for top, left in itertools.product(tops, lefts):
        tile = scaled[top : top + _TILE_SIZE_PX, left : left + _TILE_SIZE_PX]
        boxes = detector.detect_single_scale(tile, DETECTOR_SCORE_THRESHOLD)
        yield _unscale_boxes(boxes[boxes[:, BOX_HEIGHT] < _MAX_TILED_FACE_HEIGHT_PX] + (left, top, 0, 0, 0), scale)
    if scaled.shape[0] * scaled.shape[1] > _MIN_DOWNSCALED_AREA_PX:
        yield from _detect_in_tiles(detector, image, scale / _TILE_DOWNSCALE_FACTOR)


def _scale_image(image: np.ndarray, scale: float) -> np.ndarray:
    interpolation = cv2.INTER_AREA if scale < 1 else cv2.INTER_LINEAR
    return image if scale == 1 else cv2.resize(image, None, fx=scale, fy=scale, interpolation=interpolation)


def _unscale_boxes(boxes: np.ndarray, scale: float) -> np.ndarray:
    return boxes / (scale, scale, scale, scale, 1)
