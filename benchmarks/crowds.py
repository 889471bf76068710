"""Measure which faces of everyday scenes anonymization hides, and what else it marks."""

import copy
import functools
from collections.abc import Iterator

import numpy as np

from benchmarks.context import BenchmarkContext
from benchmarks.evaluators import DETECTION_BOX, select_reference_faces
from benchmarks.metrics import Metric, compute_percentage
from mostgan import Editor
from mostgan.imaging.crop import CropTransform
from mostgan.io.image import load_photo
from mostgan.perception.box_overlap import BOX_SIZE, compute_box_centers, compute_iou
from mostgan.perception.detector import FaceDetector

_MIN_FACE_SIZE_PX = 20
_MIN_CHANGED_FRACTION = 0.9
_MAX_FALSE_POSITIVE_IOU = 0.2


def measure_crowd_coverage(context: BenchmarkContext) -> Iterator[Metric]:
    """Count a face as anonymized if over 90% of the pixels in the central half of its box have changed.

    The reference faces are YuNet's in the upright photo, whichever way the photo is turned.
    """
    bundled_detectors = context.editor.get_detectors()[:1]
    yunet = FaceDetector("yunet", context.evaluators.models_directory)
    configurations = [(f"the bundled finder at {90 * turns}°", bundled_detectors, turns) for turns in range(4)]
    for name, detectors, quarter_turns in [*configurations, ("YuNet too", [*bundled_detectors, yunet], 0)]:
        editor = _copy_with_detectors(context.editor, detectors)
        is_anonymized, false_positive_counts = [], []
        for path in context.list_photos("scenes"):
            image = load_photo(path).to_rgb()
            detections = context.evaluators.teachers.detect_faces_at_size(image, max(image.shape))
            is_changed, boxes = _anonymize_rotated(editor, image, quarter_turns)
            for x, y, width, height in detections[select_reference_faces(detections, _MIN_FACE_SIZE_PX), DETECTION_BOX]:
                center = is_changed[_get_central_slice(y, height), _get_central_slice(x, width)]
                is_anonymized.append(center.mean() > _MIN_CHANGED_FRACTION)
            false_positive_counts.append((compute_iou(detections, boxes) < _MAX_FALSE_POSITIVE_IOU).all(0).sum())
        label = f"Scenes with {name}: hidden, of {len(is_anonymized)} faces of {_MIN_FACE_SIZE_PX} px or more (%)"
        yield Metric(label, compute_percentage(is_anonymized), ">= 99")
        label = f"Scenes with {name}: marks per photo where YuNet sees nothing"
        yield Metric(label, float(np.mean(false_positive_counts)), "<= 0.1")


def _anonymize_rotated(editor: Editor, image: np.ndarray, quarter_turns: int) -> tuple[np.ndarray, np.ndarray]:
    """Anonymize `image` turned counterclockwise. Return the changed pixels (H, W) and the boxes (N, 4), turned back."""
    rotated = np.ascontiguousarray(np.rot90(image, quarter_turns))
    crowd = editor.search(rotated)
    result = np.asarray(editor.anonymize(crowd, 0)) if crowd.faces else rotated
    boxes = np.array([face.box for face in crowd.faces], float).reshape(-1, 4)
    rotation = CropTransform(image.shape[1] / 2, image.shape[0] / 2, 1, quarter_turns * np.pi / 2)
    centers = rotation.map_to_image(compute_box_centers(boxes) - np.divide(rotated.shape[1::-1], 2) + 0.5, 1)
    boxes = np.hstack([centers - boxes[:, BOX_SIZE] / 2, boxes[:, BOX_SIZE]])
    return np.rot90((result != rotated).any(2), -quarter_turns), boxes


def _get_central_slice(start: float, length: float) -> slice:
    return slice(max(round(start + length / 4), 0), round(start + 3 * length / 4))


def _copy_with_detectors(editor: Editor, detectors: list[FaceDetector]) -> Editor:
    editor_copy = copy.copy(editor)
    editor_copy.get_detectors = functools.cache(lambda: detectors)
    return editor_copy
