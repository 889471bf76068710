"""Measure what `sample --labels`, `fit` and `export` write."""

import tempfile
import time
from collections.abc import Callable, Iterator

import numpy as np
import torch

from benchmarks.context import BenchmarkContext
from benchmarks.metrics import Metric
from benchmarks.processes import measure_command
from cgof import ControlRanges
from cgof.labels import SegmentationClass
from mostgan.bust.rig import Rig, RigAdjustments, build_rig
from mostgan.core.actions import ACTIONS
from mostgan.imaging.crop import HEAD_CROP_SPAN_RADII, CropTransform
from mostgan.io.npz import encode_npz
from mostgan.perception.segmentation import HAIR_MASK_CHANNEL
from mostgan.render.rasterize import rasterize_mesh

_LABEL_RANGES = ControlRanges(yaw=(-50, 50), pitch=(-15, 15), roll=(-20, 20), expression={"grin": (0, 1)})
_PIXELS_PER_MM, _FRONT_VIEW_SIDE_MM = 4, 200


def measure_label_accuracy(context: BenchmarkContext) -> Iterator[Metric]:
    """Compare the labels with what MediaPipe and our segmentation network find in the final image."""
    generator, evaluators = context.generator, context.evaluators
    landmark_errors, hair_ious = [], []
    for seed in range(context.limit_count(50)):
        sample = generator.render(generator.person(seed), _LABEL_RANGES.draw_controls(seed)[0])
        labels, image = generator.compute_labels(sample), np.asarray(sample.image)
        if (detection := evaluators.detect_largest_face(image)) is None:
            continue
        detected = evaluators.teachers.predict_landmarks(image, CropTransform.from_box(detection)).landmarks
        projected = np.c_[labels["landmarks_3d"], np.ones(len(detected))] @ labels["extrinsics"][:3].T
        projected = projected @ labels["intrinsics"].T / projected[:, 2:]
        landmark_errors.append(np.linalg.norm((projected - detected)[labels["visibility"], :2], axis=1).mean())
        crop = CropTransform.from_landmarks(detected, HEAD_CROP_SPAN_RADII)
        predicted = context.editor.models.segmentation_network.predict_masks(image, crop)[..., HAIR_MASK_CHANNEL] > 0.5
        predicted &= crop.compute_valid_mask(image.shape, len(predicted))
        hair_mask = (labels["segmentation"] == SegmentationClass.HAIR).astype(np.float32)
        expected = crop.crop_image(hair_mask, len(predicted), fill=0) > 0.5
        hair_ious.append((predicted & expected).sum() / max((predicted | expected).sum(), 1))
    name = f"Labels of {len(landmark_errors)} samples: reprojected visible landmarks against MediaPipe (px of 512)"
    yield Metric(name, float(np.mean(landmark_errors)), "<= 5")
    yield Metric("Labels: hair IoU against the segmentation network", float(np.mean(hair_ious)))


def measure_fit_speed(context: BenchmarkContext) -> Iterator[Metric]:
    """Compare CPU times in one process, and then elapsed times with the command, which needs an idle machine."""
    editor = context.editor

    def run_loop(path: str) -> None:
        portrait = editor.analyze(path)
        for index in range(len(portrait.faces)):
            editor.detail(portrait, index)

    def run_fit(path: str) -> None:
        portrait = editor.analyze(path)
        for index in range(len(portrait.faces)):
            fit = editor.fit(portrait, index)
            encode_npz(fit.arrays)
            fit.to_obj_files("face")

    def measure_cpu_seconds(run_job: Callable[[str], None], path: str) -> float:
        start = time.process_time()
        run_job(path)
        return time.process_time() - start

    for group in ("ffhq", "ffhq_1024"):
        paths = list(map(str, context.list_photos(group, max_count=30)))
        seconds = [
            [measure_cpu_seconds(run_job, path) for run_job in (run_loop, run_fit)] for path in [paths[0], *paths]
        ]
        loop_seconds, fit_seconds = np.sum(seconds[1:], 0)
        name = f"Fit of {len(paths)} photos of {group}: speedup on one core over `analyze` and `detail`"
        yield Metric(name, loop_seconds / fit_seconds)

    paths = list(map(str, context.list_photos("ffhq", max_count=200)))
    start = time.perf_counter()
    for path in paths:
        run_loop(path)
    loop_seconds = (time.perf_counter() - start) / len(paths)
    with tempfile.TemporaryDirectory() as directory:
        startup_seconds, total_seconds = (
            measure_command(context, "fit", *paths[:count], "-o", f"{directory}/{count}").seconds
            for count in (1, len(paths))
        )
    name = f"`mostgan fit` of {len(paths)} photos, with its default workers: speedup per photo over that loop"
    yield Metric(name, loop_seconds * (len(paths) - 1) / (total_seconds - startup_seconds), ">= 2")


def _measure_visible_areas(rig: Rig, *actions: str) -> dict[str, float]:
    """Return the area in mm² that each part of `rig` covers from the front, with `actions` at full strength."""
    states = [1 + ACTIONS.index(name) for name in actions]
    points, triangles, labels = np.zeros((0, 3)), [], []
    for index, part in enumerate(rig.parts.values()):
        triangles.append(part.triangles + len(points))
        labels += [index] * len(part.triangles)
        points = np.vstack([points, part.points[0] + (part.points[states] - part.points[0]).sum(0)])
    screen_points = _PIXELS_PER_MM * (points * (1, -1, -1) + _FRONT_VIEW_SIDE_MM * np.array([0.5, 0.5, 5]))
    shape = (_PIXELS_PER_MM * _FRONT_VIEW_SIDE_MM,) * 2
    visible = rasterize_mesh(torch.tensor(screen_points), torch.tensor(np.vstack(triangles)), shape).numpy()
    counts = np.bincount(np.array(labels)[visible[visible >= 0]], minlength=len(rig.parts))
    return dict(zip(rig.parts, counts / _PIXELS_PER_MM**2, strict=True))


@torch.no_grad()
def measure_exported_heads(context: BenchmarkContext) -> Iterator[Metric]:
    editor, rows = context.editor, []
    context.output_directory.mkdir(parents=True, exist_ok=True)
    for path in context.list_photos("ffhq_1024", max_count=20):
        portrait = editor.analyze(path)
        face, bust = portrait.get_face(0), editor.bust(portrait)
        rig = build_rig(bust, editor.prior, face.head, portrait.photo.to_rgb(), face.landmarks, RigAdjustments())
        rest, moved = (
            _measure_visible_areas(rig),
            _measure_visible_areas(rig, "eye_blink_left", "eye_blink_right", "jaw_open"),
        )
        content = editor.export(portrait)
        (context.output_directory / f"head-{path.stem}.glb").write_bytes(content)
        rows.append([rest["Eyes"], moved["Eyes"], moved["Teeth"], moved["Tongue"], len(content) / 1e6])
    open_eyes, shut_eyes, teeth, tongue, megabytes = np.array(rows).T
    yield Metric(f"Exported heads, of {len(rows)}: eyeballs visible at rest, mean (mm²)", open_eyes.mean())
    yield Metric("The same in a blink, at worst (mm²)", shut_eyes.max(), "<= 1")
    yield Metric("Teeth visible with the jaw open, at least (mm²)", teeth.min(), "> 0")
    yield Metric("Tongue visible with the jaw open, at least (mm²)", tongue.min(), "> 0")
    yield Metric("File size, mean (MB)", megabytes.mean())


ASSET_SECTIONS: dict[str, Callable[[BenchmarkContext], Iterator[Metric]]] = {
    "labels": measure_label_accuracy,
    "fit": measure_fit_speed,
    "export": measure_exported_heads,
}
