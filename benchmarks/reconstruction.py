"""Measure faces that are rendered from their codes, without the photo's detail."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
from skimage.color import deltaE_cie76, rgb2lab
from skimage.metrics import structural_similarity

from benchmarks.context import BenchmarkContext
from benchmarks.evaluators import DLIB_MATCH_DISTANCE
from benchmarks.metrics import (
    Metric,
    compute_color_difference,
    compute_mean_lab_color,
    compute_mean_score,
    compute_psnr,
)
from mostgan import Edit, Editor, Portrait
from mostgan.editing.texture.face_projection import FaceProjection
from mostgan.head.pose import encode_pose
from mostgan.networks.sampler import compute_skin_tone
from mostgan.render.shading import DISPLAY_GAMMA

_NO_DETAIL_EDIT = Edit(detail=0)
_EXPOSURE_FACTORS = {"halved": 0.5, "doubled": 2}


def _crop_face_box(portrait: Portrait, image: np.ndarray) -> np.ndarray:
    x, y, width, height = portrait.faces[0].box
    return image[y : y + height, x : x + width]


def _compute_box_psnr(portrait: Portrait, first: np.ndarray, second: np.ndarray) -> float:
    return compute_psnr(_crop_face_box(portrait, first), _crop_face_box(portrait, second))


def compute_face_mask(editor: Editor, portrait: Portrait) -> np.ndarray:
    """Return (H, W) bool: the first face's mask in the photo."""
    appearance, shape = editor.detail(portrait).appearance, portrait.photo.pixels.shape
    projection = FaceProjection(editor.models.face_encoder.shell, appearance, shape, (1, 1))
    mask = np.zeros(shape[:2], bool)
    mask[projection.region.slices] = projection.resize_to_region(projection.warp_from_crop(appearance.mask)) > 0.5
    return mask


@torch.no_grad()
def _remove_landmark_correction(editor: Editor, portrait: Portrait) -> Portrait:
    """Return `portrait` with the shape generator's raw mesh, which is not snapped to the landmarks."""
    head, detail, encoder = portrait.faces[0].head, editor.detail(portrait), editor.models.face_encoder
    raw_head = replace(head, neutral_vertices=encoder.decode_neutral_mesh(head.shape))
    mesh = raw_head.compute_expressed_vertices(editor.prior)
    shell_attributes, _ = encoder.shell.compute_attributes(mesh, encode_pose(head, detail.appearance.crop_transform))
    detail = replace(detail, appearance=replace(detail.appearance, shell_attributes=shell_attributes))
    return replace(portrait, cache=replace(portrait.cache, details={0: detail}))


def measure_reconstruction(context: BenchmarkContext) -> Iterator[Metric]:
    editor, evaluators, scores = context.editor, context.evaluators, defaultdict(list)
    for path in context.list_photos("ffhq"):
        portrait = editor.analyze(path)
        image, mask = portrait.photo.to_rgb(), compute_face_mask(editor, portrait)
        render = np.asarray(editor.edit(portrait, _NO_DETAIL_EDIT))
        uncorrected_render = np.asarray(editor.edit(_remove_landmark_correction(editor, portrait), _NO_DETAIL_EDIT))
        detection = evaluators.detect_largest_face(image)
        embedding = evaluators.embed_face(image, detection)

        scores["identity, trained against", ">= 0.50"].append(evaluators.embed_largest_face(render) @ embedding)
        scores["PSNR in the face box", ">= 25"].append(_compute_box_psnr(portrait, image, render))
        ssim = structural_similarity(_crop_face_box(portrait, image), _crop_face_box(portrait, render), channel_axis=2)
        scores["SSIM in the face box", ""].append(ssim)
        masked_embedding = evaluators.embed_face(image * mask[..., None], detection)
        masked_cosine = masked_embedding @ evaluators.embed_face(render * mask[..., None], detection)
        scores["identity with all but the face blacked out", ""].append(masked_cosine)
        scores["PSNR on the face's pixels alone", ""].append(compute_psnr(image[mask], render[mask]))
        is_dlib_match = evaluators.compute_dlib_distance(image, render) < DLIB_MATCH_DISTANCE
        scores["matched by dlib (%)", ""].append(100 * is_dlib_match)
        uncorrected_cosine = evaluators.embed_largest_face(uncorrected_render) @ embedding
        scores["identity without the landmark correction", ""].append(uncorrected_cosine)
        uncorrected_psnr = _compute_box_psnr(portrait, image, uncorrected_render)
        scores["PSNR without the landmark correction", ""].append(uncorrected_psnr)
    for (name, target), values in scores.items():
        yield Metric(f"Reconstruction: {name}", compute_mean_score(values), target)


def _estimate_skin_tone(editor: Editor, portrait: Portrait) -> np.ndarray:
    """Return (3,): the albedo's color on the cheeks, in CIELAB."""
    albedo = editor.detail(portrait).appearance.albedo
    return rgb2lab(compute_skin_tone(albedo[None])[0].numpy())


def measure_skin_tone(context: BenchmarkContext) -> Iterator[Metric]:
    yield from _measure_exposure_invariance(context)
    yield from _measure_tone_by_race(context)


def _measure_exposure_invariance(context: BenchmarkContext) -> Iterator[Metric]:
    editor = context.editor
    albedo_changes, photo_changes = defaultdict(list), defaultdict(list)
    for path in context.list_photos("london/neutral_front", "ffhq", max_count=30):
        portrait = editor.analyze(path)
        image, mask = portrait.photo.to_rgb(), compute_face_mask(editor, portrait)
        tone = _estimate_skin_tone(editor, portrait)
        for name, factor in _EXPOSURE_FACTORS.items():
            exposed = (image * factor ** (1 / DISPLAY_GAMMA)).round().clip(max=255).astype(np.uint8)
            albedo_changes[name].append(deltaE_cie76(tone, _estimate_skin_tone(editor, editor.analyze(exposed))))
            photo_changes[name].append(compute_color_difference(image[mask], exposed[mask]))
    for name in albedo_changes:
        yield Metric(f"Light {name}: change in the albedo (ΔE)", float(np.mean(albedo_changes[name])))
        yield Metric(f"Light {name}: change in the photo's face (ΔE)", float(np.mean(photo_changes[name])))


def _measure_tone_by_race(context: BenchmarkContext) -> Iterator[Metric]:
    editor, race_labels, rows_by_race = context.editor, context.load_fairface_labels("race"), defaultdict(list)
    for path in context.list_photos("fairface"):
        portrait = editor.analyze(path)
        if not portrait.faces:
            continue
        image, mask = portrait.photo.to_rgb(), compute_face_mask(editor, portrait)
        psnr = _compute_box_psnr(portrait, image, np.asarray(editor.edit(portrait, _NO_DETAIL_EDIT)))
        albedo_lightness = _estimate_skin_tone(editor, portrait)[0]
        photo_lightness = compute_mean_lab_color(image[mask])[0] if mask.any() else np.nan
        rows_by_race[race_labels[path]].append((psnr, albedo_lightness, photo_lightness))
    for race, rows in sorted(rows_by_race.items()):
        for name, value in zip(("PSNR", "albedo's L*", "photo's L*"), np.nanmean(rows, 0), strict=True):
            yield Metric(f"FairFace, {race}: {name}", value)
