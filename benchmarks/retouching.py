"""Measure per-face edits, eye contact, fill light, opened eyes, taken features and side photos."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch

from benchmarks.context import BenchmarkContext
from benchmarks.metrics import Metric, compute_mean_score, compute_percentage
from benchmarks.profiles import crop_head
from mostgan import Edit
from mostgan.core.landmark_indices import EYE_CONTOURS, FACE_OVAL_INDICES, IRIS_INDICES
from mostgan.head.blendshapes import BLINK_ACTION_INDICES
from mostgan.imaging.crop import CropTransform
from mostgan.imaging.masks import rasterize_polygon
from mostgan.io.image import load_photo
from train.datasets.teachers import LandmarkPrediction

_CLOSED_BLINK_SCORE, _OPEN_BLINK_SCORE = 0.5, 0.3
_FFHQ_FACE_CROP = (0.5, 0.57, 0.72)  # x, y and side, over the side of an aligned photo
_SHADOW_PERCENTILES, _HIGHLIGHT_PERCENTILE = (5, 25), 90

Scores = dict[tuple[str, str], list[float]]  # by name and target


def _read_face(context: BenchmarkContext, image: np.ndarray) -> LandmarkPrediction:
    """Return MediaPipe's reading of the largest face."""
    detection = context.evaluators.detect_largest_face(image)
    crop = CropTransform(*(len(image) * value for value in _FFHQ_FACE_CROP))
    return context.evaluators.teachers.predict_landmarks(
        image, crop if detection is None else CropTransform.from_box(detection)
    )


def _get_london_view(front_path: Path, view_name: str) -> Path:
    return front_path.parent.with_name(view_name) / front_path.name


def _average_scores(scores: Scores) -> Iterator[Metric]:
    return (Metric(name, compute_mean_score(values), target) for (name, target), values in scores.items())


def _measure_iris_position(landmarks: np.ndarray) -> float:
    """Return the irises' mean offset to the right of the eyes' middles, in percent of an eye's width."""
    offsets = []
    for eye, iris in zip(EYE_CONTOURS, IRIS_INDICES, strict=True):
        start, end, center = landmarks[[eye.upper[0], eye.upper[-1], iris[0]], :2]
        offsets.append((center - start) @ (end - start) / np.square(end - start).sum() - 0.5)
    return 100 * float(np.mean(offsets))


def measure_per_face_edits(context: BenchmarkContext) -> Iterator[Metric]:
    """Edit two sitters side by side in one call, and each alone."""
    editor, paths, counts = context.editor, context.list_photos("london/neutral_front", max_count=4), []
    for pair in zip(paths[::2], paths[1::2], strict=False):
        portrait = editor.analyze(np.hstack([load_photo(path).to_rgb() for path in pair]))
        edits, pixels = {0: Edit(yaw=10), 1: Edit(expression={"smile": 1})}, portrait.photo.pixels
        first, second = (np.asarray(editor.edit(portrait, edit, index)) for index, edit in edits.items())
        counts.append((np.asarray(editor.edit(portrait, edits)) != np.where(first != pixels, first, second)).sum())
    yield Metric("Two faces in one call: values that differ from separate edits", float(sum(counts)), "0")


def measure_eye_contact(context: BenchmarkContext) -> Iterator[Metric]:
    """London's sitters look into the lens. Their gaze is averted, the result is analyzed anew, and it is aimed back."""
    editor, scores = context.editor, defaultdict(list)
    for path in context.list_photos("london/neutral_front"):
        portrait = editor.analyze(path)
        expected = _measure_iris_position(_read_face(context, portrait.photo.to_rgb()).landmarks)
        cases = [("Gaze in the lens", portrait)]
        cases += [("Gaze 15° off", editor.analyze(editor.edit(portrait, Edit(gaze_yaw=yaw)))) for yaw in (-15, 15)]
        for name, case in cases:
            for state, is_aimed in (("before", False), ("after", True))[case is portrait :]:
                landmarks = _read_face(context, np.asarray(editor.edit(case, Edit(look_at_camera=is_aimed)))).landmarks
                error = abs(_measure_iris_position(landmarks) - expected)
                scores[f"{name}: iris error {state} eye contact (% of eye width)", ""].append(error)
    yield from _average_scores(scores)


def measure_fill_light(context: BenchmarkContext) -> Iterator[Metric]:
    editor, scores = context.editor, defaultdict(list)
    for path in context.list_photos("ffhq", max_count=20):
        portrait = editor.analyze(path)
        images = portrait.photo.to_rgb(), np.asarray(editor.edit(portrait, Edit(light_fill=1)))
        is_face = rasterize_polygon(portrait.faces[0].landmarks[FACE_OVAL_INDICES], images[0].shape)
        before, after = (image[is_face].mean(1) for image in images)
        low, high, top = np.percentile(before, (*_SHADOW_PERCENTILES, _HIGHLIGHT_PERCENTILE))
        for name, selection in (("shadows", (before >= low) & (before <= high)), ("highlights", before >= top)):
            scores[f"Fill light 1: change of the face's {name} (levels)", ""].append((after - before)[selection].mean())
        first, second = map(context.evaluators.embed_largest_face, images)
        scores["Fill light 1: identity", ">= 0.85"].append(first @ second)
    yield from _average_scores(scores)


def measure_opened_eyes(context: BenchmarkContext) -> Iterator[Metric]:
    """Open the eyes of the real photos that MediaPipe reads as closed."""
    editor, blinks = context.editor, []
    for path in context.list_photos("ffhq", "ffhq_1024"):
        image = load_photo(path).to_rgb()
        before = _read_face(context, image).actions[BLINK_ACTION_INDICES]
        if before.min() > _CLOSED_BLINK_SCORE and (portrait := editor.analyze(image)).faces:
            opened = np.asarray(editor.edit(portrait, Edit(expression={"blink": -1})))
            blinks.append(_read_face(context, opened).actions[BLINK_ACTION_INDICES].max())
    yield Metric("Photos with closed eyes", len(blinks))
    if blinks:
        yield Metric(
            "Of those, read as open after blink=-1 (%)", compute_percentage(np.less(blinks, _OPEN_BLINK_SCORE))
        )


def measure_taken_features(context: BenchmarkContext) -> Iterator[Metric]:
    """Close a sitter's eyes, and restore them with generated ones or from the smiling photo; take its mouth too."""
    editor, embed, scores = context.editor, context.evaluators.embed_largest_face, defaultdict(list)
    for path in context.list_photos("london/neutral_front"):
        portrait, smiling = editor.analyze(path), editor.analyze(_get_london_view(path, "smiling_front"))
        blinking = editor.analyze(editor.edit(portrait, Edit(expression={"blink": 1})))
        neutral_embedding, smiling_embedding = (embed(each.photo.to_rgb()) for each in (portrait, smiling))
        for name, case, edit, expected in (
            ("Closed eyes: identity", blinking, Edit(), neutral_embedding),
            ("Generated eyes: identity", blinking, Edit(expression={"blink": -1}), neutral_embedding),
            ("Taken eyes: identity", editor.transfer(blinking, smiling, "eyes"), Edit(), neutral_embedding),
            ("Neutral photo: identity against the smile", portrait, Edit(), smiling_embedding),
            (
                "Taken mouth: identity against the smile",
                editor.transfer(portrait, smiling, "mouth"),
                Edit(),
                smiling_embedding,
            ),
        ):
            scores[name, ""].append(embed(np.asarray(editor.edit(case, edit))) @ expected)
    yield from _average_scores(scores)


@torch.no_grad()
def measure_references(context: BenchmarkContext) -> Iterator[Metric]:
    """Turn each front photo to ±45°, without and with both profiles, and compare it with the real view."""
    editor, evaluators, scores = context.editor, context.evaluators, defaultdict(list)
    for path in context.list_photos("london/neutral_front"):
        portrait = referenced = editor.analyze(path)
        for side in ("left", "right"):
            referenced = editor.add_reference(
                referenced, editor.analyze(_get_london_view(path, f"neutral_{side}_profile"))
            )
        for side, yaw in (("left", -45), ("right", 45)):
            real = load_photo(_get_london_view(path, f"neutral_{side}_3quarter")).to_rgb()
            real_embedding, (_, real_hair_mask) = evaluators.embed_largest_face(real), crop_head(evaluators, real)
            for name, case, targets in (
                ("one photo", portrait, ("", "")),
                ("both profiles", referenced, (">= 0.72", ">= 0.70")),
            ):
                turned = np.asarray(editor.edit(case, Edit(yaw=yaw, absolute=True)))
                _, hair_mask = crop_head(evaluators, turned)
                hair_iou = (real_hair_mask & hair_mask).sum() / max((real_hair_mask | hair_mask).sum(), 1)
                scores[f"±45° from {name}: identity", targets[0]].append(
                    evaluators.embed_largest_face(turned) @ real_embedding
                )
                scores[f"±45° from {name}: hair IoU", targets[1]].append(hair_iou)
    yield from _average_scores(scores)


RETOUCHING_SECTIONS = {
    "per_face": measure_per_face_edits,
    "eye_contact": measure_eye_contact,
    "fill_light": measure_fill_light,
    "opened_eyes": measure_opened_eyes,
    "taken_features": measure_taken_features,
    "references": measure_references,
}
