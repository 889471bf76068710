"""Search an anonymized photo again, for faces whose eyes, nose or mouth still have their original pixels."""

from collections.abc import Collection

import cv2
import numpy as np

from mostgan.analysis.models import Models
from mostgan.core import landmark_indices
from mostgan.editing.anonymization.redaction import redact_box
from mostgan.editing.anonymization.targets import Crowd
from mostgan.imaging.crop import CropTransform
from mostgan.perception.box_overlap import BOX_BOUNDS, BOX_ORIGIN, BOX_SIZE, compute_box_centers, compute_iou
from mostgan.perception.candidates import FaceCandidate, find_faces_in_boxes
from mostgan.perception.detector import FaceDetector
from mostgan.perception.exhaustive_search import DETECTOR_SCORE_THRESHOLD, VERIFIED_SCORE_THRESHOLD
from mostgan.perception.occlusion import OCCLUSION_CROP_SPAN_RADII

_WINDOW_SIZE_PX, _WINDOW_SPAN_BOXES = 96, 2.2
_MIN_SAME_FACE_IOU = 0.4
_FEATURE_INDICES = (
    *(eye.loop for eye in landmark_indices.EYE_CONTOURS),
    [landmark_indices.NOSE_TIP_INDEX],
    landmark_indices.OUTER_LIP_CONTOUR.loop,
)
_PATCH_SPAN_CROP_SIDES = 0.16
_PATCH_SIZE_PX, _MAX_SHIFT_PX = 24, 4  # reshaping a face moves the pixels around it
_MIN_PATCH_STD = 3  # levels; a flatter patch shows no feature
_MAX_COPY_ERROR = 0.15  # the RMS difference over the original patch's standard deviation
_MIN_OCCLUDER_PROBABILITY = 0.3


def cover_exposed_faces(
    pixels: np.ndarray, crowd: Crowd, spared_indices: Collection[int], detector: FaceDetector, models: Models
) -> set[int]:
    """Cover in place each face of `pixels` (H, W, C) that keeps a feature of `crowd.photo`, unless it is spared.

    Return the indices of the faces in `crowd` that were covered. Only their surroundings are searched, since the rest
    is what the first search saw.
    """
    image, original = pixels[..., :3], crowd.photo.pixels[..., :3]
    boxes = np.array([target.candidate.box for target in crowd.faces])
    is_spared = np.isin(np.arange(len(boxes)), list(spared_indices))
    window_boxes = [_detect_around_box(detector, image, box) for box in boxes[~is_spared]]
    new_boxes = np.vstack([np.zeros((0, 5)), *window_boxes])
    networks, covered_indices = (models.verifier, models.landmark_network), set[int]()
    for candidate in find_faces_in_boxes(*networks, image, new_boxes, VERIFIED_SCORE_THRESHOLD):
        is_same_face = compute_iou(boxes, candidate.box[None])[:, 0] > _MIN_SAME_FACE_IOU
        if not is_same_face[is_spared].any() and _has_original_feature(original, image, candidate, models):
            redact_box(pixels, candidate.box, candidate.angle, "cover")
            covered_indices.update(np.flatnonzero(is_same_face).tolist())
    return covered_indices


def _detect_around_box(detector: FaceDetector, image: np.ndarray, box: np.ndarray) -> np.ndarray:
    """Return the detector's boxes (N, 5) in a window around `box` (4,)."""
    x, y = compute_box_centers(box).tolist()
    window = CropTransform(x, y, _WINDOW_SPAN_BOXES * float(box[BOX_SIZE].max()))
    boxes = detector.detect_single_scale(window.crop_image(image, _WINDOW_SIZE_PX), DETECTOR_SCORE_THRESHOLD)
    boxes[:, BOX_BOUNDS] *= window.side_length / _WINDOW_SIZE_PX
    boxes[:, BOX_ORIGIN] += np.array([x, y]) - window.side_length / 2
    return boxes


def _has_original_feature(original: np.ndarray, image: np.ndarray, candidate: FaceCandidate, models: Models) -> bool:
    """Return whether `image` (H, W, 3) equals `original` at a feature of `candidate` that nothing occludes."""
    side_length = _PATCH_SPAN_CROP_SIDES * CropTransform.from_landmarks(candidate.landmarks).side_length
    centers = np.array([candidate.landmarks[indices, :2].mean(0) for indices in _FEATURE_INDICES])
    centers = centers[((centers >= 0) & (centers < image.shape[1::-1])).all(1)]
    centers = centers[[_is_copied(original, image, CropTransform(x, y, side_length)) for x, y in centers.tolist()]]
    if not len(centers):
        return False
    crop = CropTransform.from_landmarks(candidate.landmarks, OCCLUSION_CROP_SPAN_RADII)
    occlusion = models.occlusion_network.predict_occlusion(original, crop)
    x, y = crop.map_to_crop(centers, len(occlusion)).astype(int).clip(0, len(occlusion) - 1).T
    return bool((occlusion[y, x] < _MIN_OCCLUDER_PROBABILITY).any())


def _is_copied(original: np.ndarray, image: np.ndarray, patch: CropTransform) -> bool:
    """Return whether the `patch` of `original` appears in `image`, at or near its position."""
    size = _PATCH_SIZE_PX + 2 * _MAX_SHIFT_PX
    window = patch.scale_side_length(size / _PATCH_SIZE_PX)
    before, after = (
        window.crop_image(source, size, border=cv2.BORDER_REPLICATE).astype(np.float32) for source in (original, image)
    )
    template = before[_MAX_SHIFT_PX:-_MAX_SHIFT_PX, _MAX_SHIFT_PX:-_MAX_SHIFT_PX]
    variance = template.var((0, 1)).mean()
    squared_error = cv2.matchTemplate(after, template, cv2.TM_SQDIFF).min() / template.size
    return bool(variance > _MIN_PATCH_STD**2 and squared_error < _MAX_COPY_ERROR**2 * variance)
