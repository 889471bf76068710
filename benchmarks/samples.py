"""Measure the diversity, novelty, realism, control accuracy and speed of cGOF's samples."""

import itertools
import time
from collections.abc import Iterator

import numpy as np
import torch
from PIL import Image
from scipy.linalg import svdvals
from skimage.color import rgb2lab

from benchmarks.anonymity import measure_training_similarity
from benchmarks.context import BenchmarkContext
from benchmarks.evaluators import DETECTION_BOX, Evaluators
from benchmarks.metrics import Metric, compute_mean_pairwise_cosine, compute_percentage
from benchmarks.timing import measure_warm_median_ms
from cgof import Control, Generator, Person, Sample
from cgof.conditioning import split_face_maps
from cgof.model import FIELD_MODEL_CONFIGS, FieldModel
from cgof.scene import SceneBuilder
from cgof.space import FIELD_IMAGE_SIZE_PX, fit_field_alignment
from cgof.volume import render_volume
from mostgan.imaging.crop import CropTransform
from mostgan.imaging.masks import compute_distance_transform
from mostgan.io.image import load_photo
from train.objectives.perceptual import IMAGENET_MEAN, IMAGENET_STD

_DINO_INPUT_SIZE_PX = 224
_DINO_BATCH_SIZE = 8
#: Each patch's center below the detected box's top, in box heights, and its side, in box widths.
_LIGHTNESS_PATCHES = {"skin": (0.6, 0.4), "hair": (-0.12, 0.12)}
_MIN_PATCH_Y_PX = 12
_PATCH_SIZE_PX = 8
_CONTROL_YAWS_DEGREES = (-75, -45, -30, -15, 0, 15, 30, 45, 75)
_STRONG_EXPRESSION = Control(expression={"grin": 1, "surprise": 1})
_HEAD_MARGIN_PX = 8
_TURNTABLE_FRAME_COUNT = 16


def _compute_frechet_distance(first: np.ndarray, second: np.ndarray) -> float:
    """Return the Fréchet distance between Gaussians fitted to two sets of (N, D) features.

    The trace of the matrix square root is computed as a sum of singular values, which is valid even if N < D.
    """
    first_factor, second_factor = ((rows - rows.mean(0)) / (len(rows) - 1) ** 0.5 for rows in (first, second))
    mean_term = np.square(first.mean(0) - second.mean(0)).sum()
    root_trace = svdvals(first_factor @ second_factor.T).sum()
    return float(mean_term + (first_factor**2).sum() + (second_factor**2).sum() - 2 * root_trace)


@torch.no_grad()
def _compute_dino_features(images: list[np.ndarray]) -> np.ndarray:
    from transformers import AutoModel

    network = AutoModel.from_pretrained("facebook/dinov2-small")
    size = _DINO_INPUT_SIZE_PX, _DINO_INPUT_SIZE_PX
    resized = np.stack([np.asarray(Image.fromarray(image).resize(size)) for image in images])
    inputs = torch.from_numpy((resized / 255 - IMAGENET_MEAN) / IMAGENET_STD).float().permute(0, 3, 1, 2)
    return torch.cat([network(batch).pooler_output for batch in inputs.split(_DINO_BATCH_SIZE)]).double().numpy()


def _measure_lightness(evaluators: Evaluators, image: np.ndarray) -> np.ndarray:
    """Return (2,): the L* of the face's center, and of the hair or scalp above the forehead. NaN without a face."""
    if (detection := evaluators.detect_largest_face(image)) is None:
        return np.full(len(_LIGHTNESS_PATCHES), np.nan)
    x, y, width, height = detection[DETECTION_BOX].tolist()
    lightnesses = []
    for y_fraction, side_fraction in _LIGHTNESS_PATCHES.values():
        patch = CropTransform(x + width / 2, max(y + y_fraction * height, _MIN_PATCH_Y_PX), width * side_fraction)
        lightnesses.append(np.median(rgb2lab(patch.crop_image(image, _PATCH_SIZE_PX))[..., 0]))
    return np.array(lightnesses)


def measure_sample_quality(context: BenchmarkContext) -> Iterator[Metric]:
    generator, evaluators = context.generator, context.evaluators
    people = map(generator.person, range(context.limit_count(200)))
    images = [np.asarray(generator.render(person, size=FIELD_IMAGE_SIZE_PX).image) for person in people]
    context.save_contact_sheet("samples.jpg", images[:32], column_count=8, quality=90)
    embeddings = np.array([evaluators.embed_largest_face(image) for image in images])
    embeddings = embeddings[~np.isnan(embeddings[:, 0])]
    yield Metric(f"Samples, of {len(images)}: detected as faces (%)", 100 * len(embeddings) / len(images), ">= 99")
    yield Metric("Samples: mean cosine between seeds", compute_mean_pairwise_cosine(embeddings), "<= 0.30")
    yield from measure_training_similarity(context, {"samples": embeddings})

    real_images = [load_photo(path).to_rgb() for path in context.list_photos("ffhq")]
    for name, group in (("samples", images), ("real photos", real_images)):
        percentiles = np.nanpercentile([_measure_lightness(evaluators, image) for image in group], (5, 95), axis=0)
        for patch_name, (low, high) in zip(_LIGHTNESS_PATCHES, percentiles.T, strict=True):
            yield Metric(f"Lightness of {patch_name} in {name}: 5th percentile (L*)", low)
            yield Metric(f"Lightness of {patch_name} in {name}: 95th percentile (L*)", high)

    count = min(len(real_images) // 2, len(images))
    features = _compute_dino_features(real_images[::2][:count] + real_images[1::2][:count] + images[:count])
    real_features, other_real_features, sample_features = np.split(features, 3)
    name = f"Fréchet distance on DINOv2-small, {count} samples against {count} photos"
    yield Metric(name, _compute_frechet_distance(sample_features, real_features))
    yield Metric("The same between two sets of photos", _compute_frechet_distance(other_real_features, real_features))


def _compute_background_change(first: Sample, second: Sample) -> float:
    """Return the mean absolute difference between two samples' images, away from both of their head meshes."""
    coverage = split_face_maps(first.scene.conditioning.face + second.scene.conditioning.face).coverage[0, 0]
    is_background = compute_distance_transform(coverage.numpy() > 0) > _HEAD_MARGIN_PX
    return abs(np.asarray(first.image, float) - np.asarray(second.image))[is_background].mean()


def measure_control_accuracy(context: BenchmarkContext) -> Iterator[Metric]:
    generator, evaluators = context.generator, context.evaluators
    yaw_errors, cosines, background_changes, is_detected, tiles = [], [], [], [], []
    for person in map(generator.person, range(context.limit_count(30))):
        views = {yaw: generator.render(person, Control(yaw=yaw), FIELD_IMAGE_SIZE_PX) for yaw in _CONTROL_YAWS_DEGREES}
        images = {yaw: np.asarray(view.image) for yaw, view in views.items()}
        estimates = {yaw: evaluators.estimate_identity_and_pose(image) for yaw, image in images.items()}
        yaw_errors.append([abs(estimate.yaw - yaw) for yaw, estimate in estimates.items() if abs(yaw) <= 45])
        cosines += [estimates[0].embedding @ estimates[yaw].embedding for yaw in (-30, 30)]
        is_detected += [not np.isnan(estimates[yaw].yaw) for yaw in (-75, 75)]
        expressive_view = generator.render(person, _STRONG_EXPRESSION, FIELD_IMAGE_SIZE_PX)
        background_changes.append(_compute_background_change(expressive_view, views[0]))
        tiles += [*images.values(), np.asarray(expressive_view.image)]
    context.save_contact_sheet("sample-turns.jpg", tiles[:80], column_count=10, quality=90)
    yield Metric(f"Yaw error to ±45°, of {len(yaw_errors)} people (degrees)", float(np.nanmean(yaw_errors)), "<= 5")
    yield Metric("The same at the worst angle (degrees)", np.nanmean(yaw_errors, 0).max())
    yield Metric("Identity after a 30° turn", np.nanmean(cosines), ">= 0.70")
    yield Metric("Detected at ±75° (%)", compute_percentage(is_detected))
    name = f"Change {_HEAD_MARGIN_PX} px or more from the head, under a new expression (of 255)"
    yield Metric(name, float(np.mean(background_changes)), "still")


def _time_paper_render_seconds(generator: Generator, person: Person) -> float:
    """Time one render of `person` by the paper preset, with random weights."""
    model, builder = FieldModel(**FIELD_MODEL_CONFIGS["paper"]), generator.scene_builder
    prior = builder.shell.prior
    model.latent_prior.parts = builder.latent_prior.parts
    model.alignment.copy_(fit_field_alignment(prior.interpolate_at_landmarks(prior.mean), model.camera))
    paper_builder = SceneBuilder(model, builder.face_model, builder.shell)
    scene = paper_builder(torch.tensor(person.latent), torch.eye(3), FIELD_IMAGE_SIZE_PX)
    conditioning, latent = scene.conditioning, scene.decoded_person.latent
    start = time.perf_counter()
    field = model.build_field(latent, conditioning.radii)
    volume_render = render_volume(field, model.camera, conditioning.rotation, conditioning.depth)
    model.render_training_image(volume_render, conditioning, latent)
    return time.perf_counter() - start


@torch.no_grad()
def measure_sample_speed(context: BenchmarkContext) -> Iterator[Metric]:
    generator = context.generator
    person, seeds = generator.person(0), itertools.count()

    def render_preview() -> Sample:
        return generator.render(generator.person(next(seeds)), size=FIELD_IMAGE_SIZE_PX, refine=False)

    def render_finished() -> Sample:
        return generator.render(generator.person(next(seeds)))

    preview_ms = measure_warm_median_ms([render_preview] * 20)
    yield Metric("A sample's preview at 256 px (ms)", preview_ms)
    yield Metric("A finished sample at 512 px (ms)", measure_warm_median_ms([render_finished] * 5), "<= 1500")
    turntable_ms = measure_warm_median_ms([lambda: list(generator.turntable(person, frames=_TURNTABLE_FRAME_COUNT))])
    target = "" if context.editor.device.type == "cpu" else "<= 5"
    yield Metric("A frame of its turntable (ms)", turntable_ms / _TURNTABLE_FRAME_COUNT, target)
    paper_seconds = _time_paper_render_seconds(generator, person)
    yield Metric("The paper preset at 256 px (s)", paper_seconds)
    yield Metric("That over ours", 1000 * paper_seconds / preview_ms, ">= 50")
