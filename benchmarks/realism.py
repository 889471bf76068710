"""Measure the distance of rotations, transfers, anonymized faces and samples from real photos, in ResNet features."""

import functools
import io
import json
import os
import subprocess
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
import torch
from PIL import Image

from benchmarks import realism_renders
from benchmarks.context import BenchmarkContext
from benchmarks.distance import compute_feature_distance
from benchmarks.evaluators import DETECTION_BOX, Evaluators
from benchmarks.metrics import Metric
from mostgan.imaging.crop import CropTransform
from train.objectives.perceptual import standardize_images

_CROP_SIZE_PX = 160
_FACE_SPAN = 1.1  # in heights of the detected box
_HEAD_SPAN = 1.6
_WEBP_QUALITY = 90  # approximately that of the test photos
_BATCH_SIZE = 16
_SHEET_RENDER_COUNT = 20
_SHEET_COLUMN_COUNT = 4
_SHEET_TILE_SIZE_PX = 384
_SHEET_SPAN_FACTOR = 1.4


class Comparison(NamedTuple):
    jobs: list[dict[str, Any]]  # as `realism_renders.render_jobs` takes them, without "output"
    real_photos: list[Path]
    span: float  # the crop's side, in heights of the detected box
    max_ratio: float  # the target, relative to release 0.3.0


def list_comparisons(context: BenchmarkContext) -> dict[str, Comparison]:
    """Return the comparisons by name. Transferred and anonymized photos are not compared with their own sources."""
    comparisons, expressions = {}, ("neutral", "smiling")
    front_paths = context.list_photos(*(f"london/{expression}_front" for expression in expressions))
    for yaw, view in ((45, "3quarter"), (90, "profile")):
        groups = [f"london/{expression}_{side}_{view}" for expression in expressions for side in ("left", "right")]
        rotations = [{"photo": str(path), "yaw": sign * yaw} for path in front_paths for sign in (-1, 1)]
        comparisons[f"turns of {yaw}°"] = Comparison(rotations, context.list_photos(*groups), _HEAD_SPAN, 0.4)
    paths = context.list_photos("ffhq", max_count=300)
    source_paths, held_out_paths = list(map(str, paths[::2])), paths[1::2]
    transfers = [{"photo": path, "donor": source_paths[index - 1]} for index, path in enumerate(source_paths)]
    anonymizations = [{"photo": path, "seed": index} for index, path in enumerate(source_paths)]
    return comparisons | {
        "transfers": Comparison(transfers, held_out_paths, _FACE_SPAN, 0.5),
        "anonymized faces": Comparison(anonymizations, held_out_paths, _FACE_SPAN, 0.4),
        "samples": Comparison([{"seed": seed} for seed in range(len(source_paths))], paths, _FACE_SPAN, 0.4),
    }


@functools.cache
def _load_resnet() -> torch.nn.Module:
    import timm

    return timm.create_model("resnet50.a1_in1k", pretrained=True, features_only=True, out_indices=[3]).eval()


def crop_face(evaluators: Evaluators, image: np.ndarray, span: float, size: int) -> np.ndarray:
    """Return the (`size`, `size`, 3) square around the largest face, or the whole image if there is no face."""
    detection = evaluators.detect_largest_face(image)
    x, y, width, height = (0, 0, len(image), len(image)) if detection is None else detection[DETECTION_BOX].tolist()
    side = round(height * (1 if detection is None else span))
    crop_transform = CropTransform(round(x + width / 2) + side % 2 / 2, round(y + height / 2) + side % 2 / 2, side)
    square = Image.fromarray(crop_transform.crop_image(image, side, border=cv2.BORDER_REPLICATE))
    return np.asarray(square.resize((size, size), Image.Resampling.BICUBIC))


def load_degraded_render(path: Path, width: int) -> np.ndarray:
    """Read a render at the real photos' `width` and with their lossy encoding."""
    with Image.open(path) as image:
        resized = image.resize((width, round(image.height * width / image.width)), Image.Resampling.LANCZOS)
    resized.save(buffer := io.BytesIO(), "webp", quality=_WEBP_QUALITY)
    return np.asarray(Image.open(buffer))


@torch.no_grad()
def compute_features(evaluators: Evaluators, images: Sequence[np.ndarray], span: float) -> np.ndarray:
    """Return (N, 1024): the third stage of ResNet-50, averaged over each face crop."""
    crops = torch.from_numpy(np.stack([crop_face(evaluators, image, span, _CROP_SIZE_PX) for image in images]))
    batches = standardize_images(crops.permute(0, 3, 1, 2) / 255).split(_BATCH_SIZE)
    return torch.cat([_load_resnet()(batch)[0].mean((2, 3)) for batch in batches]).double().numpy()


def render_comparison(
    context: BenchmarkContext, name: str, comparison: Comparison, checkout: Path | None
) -> list[Path]:
    """Render with this release, or in a subprocess with the one in `checkout`, whose images are reused if present."""
    directory = context.output_directory.resolve() / "realism" / ("baseline" if checkout else "current") / name
    paths = [directory / f"{index:03d}.png" for index in range(len(comparison.jobs))]
    jobs = [job | {"output": str(path)} for job, path in zip(comparison.jobs, paths, strict=True)]
    if checkout is None:
        realism_renders.render_jobs(jobs, context.editor, context.generator)
        return paths
    directory.mkdir(parents=True, exist_ok=True)
    manifest_path, manifest = directory / f"{checkout.resolve().name}.json", json.dumps(jobs)
    if not (manifest_path.exists() and manifest_path.read_text() == manifest and all(map(Path.exists, paths))):
        manifest_path.write_text(manifest)
        command = [sys.executable, realism_renders.__file__, str(manifest_path)]
        subprocess.run(command, env=os.environ | {"PYTHONPATH": str(checkout)}, check=True)
    return paths


def _write_comparison_sheets(context: BenchmarkContext, name: str, span: float, path_rows: list[list[Path]]) -> None:
    """Write contact sheets of 20 evenly spaced renders, with one row for each list in `path_rows`."""
    rows = []
    for paths in path_rows:
        images = (np.asarray(Image.open(path)) for path in paths[:: max(1, len(paths) // _SHEET_RENDER_COUNT)])
        tile_span = _SHEET_SPAN_FACTOR * span
        rows.append([crop_face(context.evaluators, image, tile_span, _SHEET_TILE_SIZE_PX) for image in images])
    for page, start in enumerate(range(0, min(len(rows[0]), _SHEET_RENDER_COUNT), _SHEET_COLUMN_COUNT)):
        tiles = [tile for row in rows for tile in row[start : start + _SHEET_COLUMN_COUNT]]
        context.save_contact_sheet(f"{name} {page}.jpg", tiles, len(tiles) // len(rows), quality=92)


def measure_realism(context: BenchmarkContext) -> Iterator[Metric]:
    """Score each comparison, and write contact sheets with the baseline's renders above this release's."""
    checkouts = [context.baseline_checkout, None] if context.baseline_checkout else [None]
    for name, comparison in list_comparisons(context).items():
        real_images = [np.asarray(Image.open(path).convert("RGB")) for path in comparison.real_photos]
        real_features = compute_features(context.evaluators, real_images, comparison.span)
        distances, path_rows = [], []
        for checkout in checkouts:
            paths = render_comparison(context, name, comparison, checkout)
            images = [load_degraded_render(path, real_images[0].shape[1]) for path in paths]
            features = compute_features(context.evaluators, images, comparison.span)
            distances.append(compute_feature_distance(features, real_features))
            path_rows.append(paths)
            yield Metric(f"Distance from real photos: {name}{', in the baseline' if checkout else ''}", distances[-1])
        if context.baseline_checkout:
            baseline_distance, distance = distances
            target = f"<= {comparison.max_ratio}"
            yield Metric(f"That over the baseline's: {name}", distance / baseline_distance, target)
        _write_comparison_sheets(context, name, comparison.span, path_rows)
