"""Measures of clips that use only the evaluators."""

import itertools
from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np

from benchmarks.evaluators import DETECTION_BOX, Evaluators, select_reference_faces
from mostgan.core.landmark_indices import EYE_CORNER_INDICES, OPENING_CONTOURS
from mostgan.imaging.crop import CropTransform
from mostgan.imaging.sampling import make_pixel_centers, sample_array

_MIN_FACE_SIDE_PX = 20
_UPRIGHT_CROP_SIZE_PX, _UPRIGHT_SPAN = 320, 2.5
_CROP_SIZE_PX, _CROP_BORDER_PX, _HEAD_SPAN, _FEATURE_SPAN = 128, 8, 1.5, 0.6  # the spans are in sides of the box
_DETAIL_CROP_SIZE_PX, _DETAIL_SIGMA_PX, _MAX_REMAINING_DETAIL = 24, 2, 0.25


def detect_reference_faces(evaluators: Evaluators, image: np.ndarray) -> np.ndarray:
    """Return YuNet's confident detections (N, 15) from 20 px, at the image's full size."""
    detections = evaluators.teachers.detect_faces_at_size(image, max(image.shape))
    return detections[select_reference_faces(detections, _MIN_FACE_SIDE_PX)]


def get_face_crop(detection: np.ndarray, span: float = _HEAD_SPAN) -> CropTransform:
    x, y, width, height = detection[DETECTION_BOX].tolist()
    return CropTransform(x + width / 2, y + height / 2, span * max(width, height))


def embed_upright_faces(evaluators: Evaluators, images: Sequence[np.ndarray], detection: np.ndarray) -> np.ndarray:
    """Return the embeddings (N, 128) of versions of one frame, all aligned by the face at `detection` in the first.

    YuNet's five points stay level on a rolled head, and the recognizer takes any two faces that are so misaligned for
    one person. YuNet therefore runs again, on a crop without the roll that MediaPipe finds. NaN if it finds no face.
    """
    landmarks = evaluators.teachers.predict_landmarks(images[0], CropTransform.from_box(detection)).landmarks
    crop = replace(get_face_crop(detection, _UPRIGHT_SPAN), angle=CropTransform.from_landmarks(landmarks).angle)
    crops = [crop.crop_image(image, _UPRIGHT_CROP_SIZE_PX) for image in images]
    upright_detection = evaluators.detect_largest_face(crops[0])
    return np.array([evaluators.embed_face(pixels, upright_detection) for pixels in crops])


def is_face_hidden(source: np.ndarray, result: np.ndarray, detection: np.ndarray) -> bool:
    """Return whether `result` keeps less than a quarter of the detail of the eyes, nose and mouth in `source`."""
    crop, details = get_face_crop(detection, _FEATURE_SPAN), []
    for image in (source, result):
        gray = crop.crop_image(image, _DETAIL_CROP_SIZE_PX, border=cv2.BORDER_REPLICATE).mean(2)
        details.append((gray - cv2.GaussianBlur(gray, None, _DETAIL_SIGMA_PX)).ravel())
    return bool(details[0] @ details[1] < _MAX_REMAINING_DETAIL * details[0] @ details[0])


def compute_warping_error(frames: Sequence[np.ndarray], crops: Sequence[CropTransform | None]) -> float:
    """Return the mean difference, in levels, between each frame and the previous one warped by flow, in `crops`."""
    solver, errors = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM), []
    for pair, crop in zip(itertools.pairwise(frames), crops[1:], strict=True):
        if crop:
            previous, current = (crop.crop_image(frame, _CROP_SIZE_PX) for frame in pair)
            flow = solver.calc(*(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY) for image in (current, previous)), None)
            warped = sample_array(previous, make_pixel_centers(_CROP_SIZE_PX, _CROP_SIZE_PX) + flow)
            errors.append(cv2.absdiff(warped, current)[(slice(_CROP_BORDER_PX, -_CROP_BORDER_PX),) * 2].mean())
    return float(np.mean(errors))


def measure_openings(evaluators: Evaluators, image: np.ndarray) -> np.ndarray:
    """Return MediaPipe's opening (2,) of the eyes and of the mouth, over the distance between the eyes' corners."""
    if (detection := evaluators.detect_largest_face(image)) is None:
        return np.full(2, np.nan)
    landmarks = evaluators.teachers.predict_landmarks(image, CropTransform.from_box(detection)).landmarks
    *eyes, mouth = (
        np.linalg.norm(landmarks[upper[len(upper) // 2]] - landmarks[lower[len(lower) // 2]])
        for upper, lower in OPENING_CONTOURS
    )
    return np.array([np.mean(eyes), mouth]) / np.linalg.norm(np.subtract(*landmarks[EYE_CORNER_INDICES]))
