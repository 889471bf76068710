"""Overwrite the pixels of a face with a rendered face."""

import numpy as np
import torch

from mostgan.editing.anonymization.face_observation import FaceObservation
from mostgan.editing.anonymization.outline_warp import OutlineWarp
from mostgan.editing.anonymization.replacement_masks import ReplacementMasks, compute_replacement_masks
from mostgan.editing.anonymization.tone_matching import match_skin_tones
from mostgan.editing.texture.face_projection import FACE_CROP_SIDE_MM, FaceProjection
from mostgan.head.shell import HeadShell
from mostgan.imaging.arrays import smoothstep
from mostgan.imaging.color import to_grayscale
from mostgan.imaging.filters import blur_array, blur_weighted
from mostgan.imaging.inpainting import inpaint_pull_push
from mostgan.imaging.sampling import sample_array
from mostgan.networks.appearance import Appearance
from mostgan.perception.segmentation import SKIN_MASK_CHANNEL

_SHELL_EDGE_SIGMA_MM = 0.5
_MIN_SHELL_EDGE_SIGMA_PX = 0.6
_SHELL_COVERAGE_RANGE = (0.3, 0.9)

# Tone matching
_TONE_SAMPLE_INSET_MM = 9  # the seam correction adds the shade along the edge
_OPENING_TONE_ATTENUATION = 0.6

# Seam correction
_SEAM_BAND_FADE_MM = (9, 5)
_SEAM_BAND_THRESHOLD = 0.3
_SEAM_LOG_COLOR_OFFSET = 10
_SEAM_LOG_GAIN_RANGE = (-0.8, 0.5)
_MAX_SEAM_LOG_CHROMA = 0.12  # a larger difference is a collar, not skin
_SEAM_FINE_SIGMA_MM = 2.5
_SEAM_COARSE_SIGMA_MM = 9
_SEAM_FINE_SUPPORT_RANGE = (0.05, 0.4)
_SEAM_CORRECTION_FADE_MM = (22, 0)

# Pores
_PORE_INNER_SIGMA_MM = 0.17
_PORE_OUTER_SIGMA_MM = 0.45
_PORE_CONTRAST = 0.014
_PORE_PIXELS_PER_MM_RANGE = (0.6, 3)


def replace_face_pixels(
    pixels: np.ndarray,
    shell: HeadShell,
    observation: FaceObservation,
    replacement: Appearance,
    warp: OutlineWarp,
    rng: np.random.Generator,
) -> None:
    """Apply `warp` to `pixels` (H, W, 3 or 4), and render `replacement` over the observed face.

    The masks are computed on the original face and warped with its pixels, so they cover it whatever the new shape.
    """
    original, colorfulness = observation.appearance, observation.colorfulness
    source, projection = (FaceProjection(shell, face, pixels.shape, (1, 1)) for face in (original, replacement))
    if not min(*source.region.shape, *projection.region.shape, *warp.region.shape):
        return
    source_image = source.resize_to_working_size(pixels[source.region.slices][..., :3].astype(np.float32))
    segmentation = source.warp_from_head_crop(observation.head_masks)
    crop_landmarks = original.crop_transform.map_to_crop(observation.face.landmarks[:, :2], 1)
    masks = compute_replacement_masks(source, crop_landmarks, source_image, segmentation, observation.glasses_score)
    skin_weights = (source.coverage * masks.weight * (1 - source.opening_mask)).ravel()
    original_render = source.render_albedo(original.albedo, original.light, colorfulness)
    skin_color = skin_weights @ original_render.reshape(-1, 3) / (skin_weights.sum() + 1e-3)

    warp.warp_pixels(pixels)
    positions = (warp.map_to_source(projection.compute_pixel_positions()) - source.region[:2]) / source.pixel_stride
    masks = ReplacementMasks(*(sample_array(mask, positions) for mask in masks))
    skin_probability = sample_array(segmentation, positions)[..., SKIN_MASK_CHANNEL]
    coverage = sample_array(source.coverage, positions)
    region_pixels = pixels[projection.region.slices]
    image = projection.resize_to_working_size(region_pixels[..., :3].astype(np.float32))

    render = projection.render_albedo(replacement.albedo, replacement.light, colorfulness)
    skin_weights = (projection.coverage * masks.weight * (1 - projection.opening_mask)).ravel()
    render *= skin_color * skin_weights.sum() / (skin_weights @ render.reshape(-1, 3) + 1)
    is_outside = projection.coverage * masks.weight * skin_probability < 0.5
    is_skin = projection.compute_distance_mm(is_outside) > _TONE_SAMPLE_INSET_MM
    is_skin &= projection.opening_mask + masks.glasses_mask < 0.5
    if layer := observation.occluders:  # `pixels` are inpainted there
        span = layer.crop_transform.side_length / original.crop_transform.side_length
        is_skin &= sample_array(source.warp_from_crop(layer.fill_weight, span), positions) == 0
    render = match_skin_tones(render, image, is_skin, 1 - _OPENING_TONE_ATTENUATION * projection.opening_mask)
    render *= _compute_seam_gain(projection, image, render, skin_probability, masks)

    # Nothing is rendered outside the shell, so replaced pixels there, such as the corner of glasses, are inpainted.
    edge_sigma_px = max(_MIN_SHELL_EDGE_SIGMA_PX, _SHELL_EDGE_SIGMA_MM * projection.pixels_per_mm)
    shell_mask = smoothstep(blur_array(coverage, edge_sigma_px), *_SHELL_COVERAGE_RANGE)[..., None]
    background = inpaint_pull_push(image, (masks.weight < 0.5) & (coverage == 0))
    new_pixels = projection.resize_to_region(background + shell_mask * (render - background))

    pore_mask = shell_mask * (1 - projection.opening_mask[..., None])
    pixels_per_mm = original.crop_transform.side_length / FACE_CROP_SIDE_MM
    pore_noise = _generate_pore_noise(projection.region.shape, pixels_per_mm, rng)
    new_pixels *= 1 + projection.resize_to_region(pore_mask) * pore_noise
    del pore_noise  # region-sized, so it would add to the peak memory of a large photo
    if region_pixels.shape[2] == 4:  # the alpha channel could also hold an image of the face
        alpha = np.maximum(region_pixels[..., 3], 255 * projection.resize_to_region(coverage))
        new_pixels = np.dstack([new_pixels, alpha])
    weight = projection.resize_to_region(masks.weight)[..., None]
    region_pixels[:] = (region_pixels + weight * (new_pixels - region_pixels) + 0.5).clip(0, 255)


def _compute_seam_gain(
    projection: FaceProjection,
    image: np.ndarray,
    render: np.ndarray,
    skin_probability: np.ndarray,
    masks: ReplacementMasks,
) -> np.ndarray:
    """Return (h, w, 3): the gain that matches the edge of `render` to the adjacent skin in `image`."""
    band_mask = smoothstep(projection.compute_distance_mm(masks.weight < 0.5), *_SEAM_BAND_FADE_MM)
    band_mask = skin_probability * projection.coverage * band_mask * (1 - masks.feature_mask)
    log_gain = np.log(image + _SEAM_LOG_COLOR_OFFSET) - np.log(render + _SEAM_LOG_COLOR_OFFSET)
    log_gain = log_gain.clip(*_SEAM_LOG_GAIN_RANGE)
    level = to_grayscale(log_gain)[..., None]
    log_gain = level + (log_gain - level).clip(-_MAX_SEAM_LOG_CHROMA, _MAX_SEAM_LOG_CHROMA)

    fine_sigma_px = _SEAM_FINE_SIGMA_MM * projection.pixels_per_mm
    fine_gain = blur_weighted(log_gain, band_mask, fine_sigma_px)
    coarse_gain = blur_weighted(log_gain, band_mask, _SEAM_COARSE_SIGMA_MM * projection.pixels_per_mm)
    fine_weight = smoothstep(blur_array(band_mask, fine_sigma_px), *_SEAM_FINE_SUPPORT_RANGE)[..., None]
    band_distance_mm = projection.compute_distance_mm(band_mask > _SEAM_BAND_THRESHOLD)
    falloff = smoothstep(band_distance_mm, *_SEAM_CORRECTION_FADE_MM)[..., None]
    return np.exp(falloff * (coarse_gain + (fine_gain - coarse_gain) * fine_weight))


def _generate_pore_noise(shape: tuple[int, int], pixels_per_mm: float, rng: np.random.Generator) -> np.ndarray:
    """Return (*`shape`, 1) band-pass noise, for a photo whose resolution exceeds that of the albedo."""
    noise = rng.standard_normal(shape, np.float32)
    inner_sigma_px = max(0.5, _PORE_INNER_SIGMA_MM * pixels_per_mm)
    outer_sigma_px = max(1, _PORE_OUTER_SIGMA_MM * pixels_per_mm)
    pores = blur_array(noise, inner_sigma_px) - blur_array(noise, outer_sigma_px)
    contrast = _PORE_CONTRAST * smoothstep(torch.tensor(pixels_per_mm), *_PORE_PIXELS_PER_MM_RANGE).item()
    return (contrast * pores / (pores.std() + 1e-6))[..., None]
