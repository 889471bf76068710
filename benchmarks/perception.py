"""Compare the bundled detector, landmarks and masks with their teacher networks."""

import itertools
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.context import BenchmarkContext
from benchmarks.evaluators import DETECTION_SCORE, select_reference_faces
from benchmarks.metrics import Metric, compute_percentage
from mostgan import Editor
from mostgan.core import landmark_indices
from mostgan.imaging.crop import HEAD_CROP_SPAN_RADII, CropTransform
from mostgan.io.image import load_photo
from mostgan.perception.box_overlap import compute_iou
from train.datasets.labeling import compute_mask_labels

_PORTRAIT_GROUPS = ("ffhq", "casual", "london")
_MIN_MATCH_IOU = 0.3
_MIN_FACE_SIZE_PX = 32
_MIN_ADULT_YEARS = 18
_MASK_IOU_TARGETS = {"Skin": ">= 0.93", "Hair": ">= 0.80", "Person": ""}  # in the order of the mask channels


def _detect_boxes(editor: Editor, image: np.ndarray) -> np.ndarray:
    return np.array([face.box for face in editor.analyze(image).faces]).reshape(-1, 4)


def _has_face(editor: Editor, path: Path) -> bool:
    return bool(editor.analyze(load_photo(path).to_rgb()).faces)


def measure_traits(context: BenchmarkContext) -> Iterator[Metric]:
    """Compare the masculinity of faces that look adult with FairFace's own labels."""
    editor, genders, is_match_by_race = context.editor, context.load_fairface_labels("gender"), defaultdict(list)
    race_labels = context.load_fairface_labels("race")
    for path in context.list_photos("fairface"):
        image = load_photo(path).to_rgb()
        for face in editor.analyze(image).faces[:1]:
            age, masculinity, _ = editor.models.trait_network.estimate_traits(image, face.landmarks)
            if age**2 >= _MIN_ADULT_YEARS:
                is_match_by_race[race_labels[path]].append((masculinity > 0) == (genders[path] == "Male"))
    groups = {"all": list(itertools.chain(*is_match_by_race.values())), **is_match_by_race}
    for group, is_match in groups.items():
        yield Metric(
            f"Masculinity agrees with the label, {group}, of {len(is_match)} (%)", compute_percentage(is_match)
        )


def measure_detection(context: BenchmarkContext) -> Iterator[Metric]:
    editor = context.editor
    for group in _PORTRAIT_GROUPS:
        is_detected = [_has_face(editor, path) for path in context.list_photos(group)]
        yield Metric(f"Photos with a face found, {group} (%)", compute_percentage(is_detected), ">= 99")

    is_recalled, false_positive_counts = [], []
    for path in context.list_photos("scenes"):
        image = load_photo(path).to_rgb()
        detections = context.evaluators.teachers.detect_faces_at_size(image, max(image.shape))
        matches = compute_iou(detections, _detect_boxes(editor, image)) > _MIN_MATCH_IOU
        is_recalled += matches[select_reference_faces(detections, _MIN_FACE_SIZE_PX)].any(1).tolist()
        false_positive_counts.append((~matches[detections[:, DETECTION_SCORE] > 0.5].any(0)).sum())
    name = f"Scenes: recall of {len(is_recalled)} faces of {_MIN_FACE_SIZE_PX} px or more (%)"
    yield Metric(name, compute_percentage(is_recalled), ">= 90")
    yield Metric("Scenes: false faces per photo", float(np.mean(false_positive_counts)), "<= 0.05")

    race_labels, is_detected_by_race = context.load_fairface_labels("race"), defaultdict(list)
    for path in context.list_photos("fairface"):
        is_detected_by_race[race_labels[path]].append(_has_face(editor, path))
    percentages = [compute_percentage(flags) for flags in is_detected_by_race.values()]
    yield Metric("FairFace: lowest group (%)", min(percentages))
    yield Metric("FairFace: best group less the lowest (points)", max(percentages) - min(percentages), "<= 3")


def measure_landmarks_and_masks(context: BenchmarkContext) -> Iterator[Metric]:
    editor, teachers = context.editor, context.evaluators.teachers
    network = editor.models.segmentation_network
    for group in _PORTRAIT_GROUPS:
        errors, intersections, unions = [], [], []
        for path in context.list_photos(group):
            image = load_photo(path).to_rgb()
            detections, faces = teachers.detect_faces(image), editor.analyze(image).faces
            prediction = teachers.predict_landmarks(image, CropTransform.from_box(detections[0]))
            if prediction.score < 0.5 or not faces:  # the teacher fails on profiles
                continue
            expected_landmarks = prediction.landmarks
            matched_face = faces[int(compute_iou(detections[:1], np.array([face.box for face in faces])).argmax())]
            eye_distance = np.linalg.norm(np.subtract(*expected_landmarks[landmark_indices.EYE_CORNER_INDICES, :2]))
            mean_error = np.linalg.norm((matched_face.landmarks - expected_landmarks)[:, :2], axis=1).mean()
            errors.append(mean_error / eye_distance)

            labels = compute_mask_labels(teachers, image, expected_landmarks, network.input_size) > 0.5
            expected_masks, is_labeled = labels[..., :-1], labels[..., -1]
            head_crop = CropTransform.from_landmarks(expected_landmarks, HEAD_CROP_SPAN_RADII)
            masks = network.predict_masks(image, head_crop) > 0.5
            intersections.append((masks & expected_masks)[is_labeled].sum(0))
            unions.append((masks | expected_masks)[is_labeled].sum(0))
        yield Metric(f"Landmark error, {group} (% of eye-corner distance)", 100 * float(np.mean(errors)), "<= 1.5")
        ious = np.sum(intersections, 0) / np.sum(unions, 0)
        for (name, target), iou in zip(_MASK_IOU_TARGETS.items(), ious, strict=True):
            yield Metric(f"{name} IoU, {group}", iou, target)
