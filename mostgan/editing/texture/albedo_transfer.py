"""Compute the change in log color that gives a target face a donor's albedo.

A photo is the rendering of its codes plus detail. The donor's albedo changes the first term, and the donor's detail
replaces the second. Both contain part of the donor's lighting, which is then removed. Every step operates on the
difference between the two faces, so a transfer from a face to itself changes nothing.
"""

import math
from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor

from mostgan.analysis.models import Models
from mostgan.detail.layer import Detail
from mostgan.detail.matting import MATTE_RELIGHT_CHANNEL, MATTE_SIZE_PX
from mostgan.editing.texture.accessories import (
    FRAME_MASK_CHANNEL,
    OPAQUE_MASK_CHANNEL,
    inpaint_frames,
    segment_accessories_and_occluders,
)
from mostgan.editing.texture.correspondence import CorrespondenceMaps, pack_correspondence, unpack_correspondence
from mostgan.editing.texture.delighting import Delighter, compute_minmod
from mostgan.editing.texture.detail_transfer import compute_detail_transfer
from mostgan.editing.texture.face_projection import (
    FACE_MASK_THRESHOLD,
    SKIN_LOG_COLOR_OFFSET,
    FaceProjection,
    to_log_skin_color,
)
from mostgan.editing.texture.harmonization import compute_contrast_gain, compute_kept_opening_mask
from mostgan.imaging.arrays import repeat_channels, smoothstep, to_float32
from mostgan.imaging.color import to_grayscale
from mostgan.imaging.crop import warp_array
from mostgan.imaging.filters import blur_array, blur_downsampled
from mostgan.imaging.inpainting import inpaint_pull_push
from mostgan.imaging.masks import compute_distance_transform
from mostgan.imaging.region import ImageRegion
from mostgan.imaging.sampling import sample_array
from mostgan.perception.segmentation import PERSON_MASK_CHANNEL, SKIN_MASK_CHANNEL
from mostgan.portrait import Portrait

TRANSFER_EDGE_FADE_MM = (0, 7)
_OCCLUSION_SIGMA_MM = 4
_OCCLUSION_RANGE = (0.6, 0.15)
_FOREHEAD_FADE_MM = (36, 48)
#: Of the accessories' opaque mask. Its margin is skin, which takes the new tone but not the donor's features.
_HIDDEN_MASK_RANGE, _UNTONED_MASK_RANGE = (0.5, 0), (1, 0.95)
_MOUTH_SIGMA_MM = 0.3
_MOUTH_TONE_ATTENUATION = 0.6

# Skin tone. Levels are log colors, and warmth is the level of red minus that of blue.
_UNCONFIRMED_LEVEL_WEIGHT = 0.15
_CONFIRMED_LEVEL_WEIGHT = 0.7
_LIT_SKIN_PERCENTILE = 80
_MAX_LIT_SKIN_VALUE = 228  # of 255
_MIN_HEADROOM_LEVEL = 0.06
_MIN_SKIN_WARMTH = 0.32
_WARMTH_SHIFT_WEIGHT = 0.8
_MAX_WARMTH_SHIFT = 0.08
_WARMTH_PER_DARKNESS = 0.3
_MAX_GREEN_SHIFT = 0.01
_WARM_DIRECTION = to_float32([0.5, 0, -0.5])
_GREEN_DIRECTION = to_float32([-0.5, 1, -0.5])

# Extended skin mask
_SKIN_PROBABILITY_RANGE = (0.15, 0.75)
_CERTAIN_SKIN_THRESHOLD = 0.95
_SKIN_COLOR_DISTANCE_RANGE = (0.48, 0.13)
_SKIN_EXTENSION_FADE_PX = (12, 3)
_RELIGHT_MASK_SIGMA_PX = 3


class AlbedoTransfer(NamedTuple):
    region: ImageRegion
    log_gain: Tensor  # (3, H, W)
    tone_shift: np.ndarray  # (3,) the part of `log_gain` that applies to all skin
    residual_tone_shift: np.ndarray  # (3,) the tone shift of the donor's albedo, minus `tone_shift`


def compute_albedo_transfer(
    pixels: np.ndarray,
    models: Models,
    landmarks: np.ndarray,
    detail: Detail,
    donor: Portrait,
    donor_index: int,
    scale: tuple[float, float],
) -> AlbedoTransfer | None:
    """Return the transfer for `pixels`, the photo resized by `scale`, or None if the face is outside the image."""
    encoder, appearance, colorfulness = models.face_encoder, detail.appearance, detail.colorfulness.item()
    donor_detail = donor.cache.details[donor_index]
    vertex_attributes = pack_correspondence(encoder.shell, appearance, donor_detail.appearance)
    projection = FaceProjection(encoder.shell, appearance, pixels.shape, scale, vertex_attributes)
    if not min(projection.region.shape):
        return None
    correspondence = unpack_correspondence(projection.extra_attributes)
    face_mask = projection.warp_face_mask(appearance)
    skin_mask = face_mask * (1 - projection.opening_mask)
    log_photo = to_log_skin_color(pixels[projection.region.slices][..., :3])

    donor_albedo = encoder.replace_albedo_code(appearance, donor_detail.appearance.code).albedo
    log_render = to_log_skin_color(projection.render_albedo(appearance.albedo, appearance.light, colorfulness))
    albedo_gain = to_log_skin_color(projection.render_albedo(donor_albedo, appearance.light, colorfulness)) - log_render
    albedo_shift = _compute_weighted_mean(albedo_gain, skin_mask)
    tone_shift = np.zeros(3, np.float32)
    if (is_skin := skin_mask > 0.5).any():
        photo_shift = to_log_skin_color(donor_detail.skin_color.numpy()) - to_log_skin_color(detail.skin_color.numpy())
        log_skin = projection.resize_to_working_size(log_photo)[is_skin]
        tone_shift = _constrain_tone_shift(albedo_shift, photo_shift, log_skin, colorfulness)

    # A region-sized map of a 12 MP close-up takes 150 MB, so these steps work in place and release their inputs.
    crop_landmarks = appearance.crop_transform.map_to_crop(landmarks[:, :2], 1)
    log_residual = log_photo - projection.resize_to_region(log_render)
    log_gain, occlusion_mask, mirrored_weight = compute_detail_transfer(
        projection, encoder.shell, crop_landmarks, detail, donor, donor_index, log_residual
    )
    del log_residual
    target_masks = projection.warp_from_crop(
        np.dstack(segment_accessories_and_occluders(models, pixels, scale[0], landmarks, detail))
    )
    donor_masks = _project_donor_accessories(models, donor, donor_index, correspondence, mirrored_weight)
    accessory_masks = np.maximum(target_masks, donor_masks * repeat_channels(projection.coverage, 2))
    log_gain += projection.resize_to_region(cv2.subtract(albedo_gain, (*albedo_shift.tolist(), 0)))
    confidence = _estimate_albedo_confidence(occlusion_mask, correspondence.mean_head_y_mm, projection.pixels_per_mm)
    confidence *= smoothstep(accessory_masks[..., OPAQUE_MASK_CHANNEL], *_HIDDEN_MASK_RANGE)
    log_gain *= repeat_channels(projection.resize_to_region(confidence))
    if accessory_masks[..., FRAME_MASK_CHANNEL].any():
        inpaint_frames(projection, log_gain, accessory_masks[..., FRAME_MASK_CHANNEL], skin_mask)
    Delighter(projection, correspondence, skin_mask).remove_lighting(log_gain, log_photo)
    log_photo = projection.resize_to_working_size(log_photo)
    log_face = log_photo + projection.resize_to_working_size(log_gain)
    contrast_gain = compute_contrast_gain(projection, log_face, log_photo, skin_mask)
    log_gain += repeat_channels(projection.resize_to_region(contrast_gain))
    kept_mask = compute_kept_opening_mask(projection, appearance, donor_detail.appearance)
    log_gain *= repeat_channels(projection.resize_to_region(1 - kept_mask))
    if colorfulness < 1:
        log_gain += (1 - colorfulness) * (to_grayscale(log_gain)[..., None] - log_gain)
    region, total_log_gain = _blend_with_tone_shift(pixels, detail, scale, projection, face_mask, log_gain, tone_shift)
    visible_mask = projection.resize_to_region(smoothstep(target_masks[..., OPAQUE_MASK_CHANNEL], *_UNTONED_MASK_RANGE))
    projection.region.relative_to(region).crop_maps(total_log_gain).mul_(torch.from_numpy(visible_mask))
    return AlbedoTransfer(region, total_log_gain, tone_shift, albedo_shift - tone_shift)


def _project_donor_accessories(
    models: Models,
    donor: Portrait,
    donor_index: int,
    correspondence: CorrespondenceMaps,
    mirrored_weight: np.ndarray,
) -> np.ndarray:
    """Return (h, w, 2): the donor's `AccessoryMasks` on the target, mirrored by `mirrored_weight` (h, w)."""
    landmarks, detail = donor.faces[donor_index].landmarks, donor.cache.details[donor_index]
    masks = np.dstack(segment_accessories_and_occluders(models, donor.photo.pixels, 1, landmarks, detail))
    direct, mirrored = (
        sample_array(masks, len(masks) * observation.crop_position)
        for observation in (correspondence.donor, correspondence.mirrored_donor)
    )
    projected = direct + repeat_channels(mirrored_weight, 2) * (mirrored - direct)
    # A brim also darkens the generated albedo, on both sides, whichever image supplies the detail.
    projected[..., OPAQUE_MASK_CHANNEL] = np.maximum(direct, mirrored)[..., OPAQUE_MASK_CHANNEL]
    return projected


def _compute_weighted_mean(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return (C,): the mean of `values` (h, w, C) under `weights` (h, w)."""
    return weights.ravel() @ values.reshape(weights.size, -1) / (weights.sum() + 1e-6)


def _estimate_albedo_confidence(occlusion_mask: np.ndarray, y_mm: np.ndarray, pixels_per_mm: float) -> np.ndarray:
    """Return (h, w): 0 where bangs or a cap occluded the donor, whose albedo there often depicts the occluder."""
    occlusion = blur_downsampled(occlusion_mask, _OCCLUSION_SIGMA_MM * pixels_per_mm)
    return smoothstep(occlusion * smoothstep(y_mm, *_FOREHEAD_FADE_MM), *_OCCLUSION_RANGE)


def _constrain_tone_shift(
    albedo_shift: np.ndarray, photo_shift: np.ndarray, log_skin: np.ndarray, colorfulness: float
) -> np.ndarray:
    """Return the part of `albedo_shift` (3,) that keeps `log_skin` (N, 3) plausible in the target's scene.

    An albedo contains part of its photo's exposure and white balance, so the full shift can turn skin white or orange.
    It is accepted as far as `photo_shift` (3,), the difference between the two photos, confirms it.
    """
    confirmed_level = compute_minmod(albedo_shift.mean(keepdims=True), photo_shift.mean())[0]
    level = _UNCONFIRMED_LEVEL_WEIGHT * albedo_shift.mean() + _CONFIRMED_LEVEL_WEIGHT * confirmed_level

    skin_red, _, skin_blue = log_skin.mean(0)
    red_shift, green_shift, blue_shift = albedo_shift
    min_warmth = max(min(0, colorfulness * _MIN_SKIN_WARMTH - (skin_red - skin_blue)), -_MAX_WARMTH_SHIFT)
    warmth = np.clip(_WARMTH_SHIFT_WEIGHT * (red_shift - blue_shift), min_warmth, _MAX_WARMTH_SHIFT)
    warmth = warmth - _WARMTH_PER_DARKNESS * colorfulness * min(level, 0)
    green = np.clip(0.5 * (green_shift - albedo_shift.mean()), -_MAX_GREEN_SHIFT, _MAX_GREEN_SHIFT)

    lit_level = np.percentile(np.maximum.reduce(log_skin.T.copy()), _LIT_SKIN_PERCENTILE)
    headroom = max(math.log(_MAX_LIT_SKIN_VALUE + SKIN_LOG_COLOR_OFFSET) - lit_level, _MIN_HEADROOM_LEVEL)
    level = min(level, headroom * np.tanh(max(level, 0) / headroom))
    return to_float32(level + warmth * _WARM_DIRECTION + green * _GREEN_DIRECTION)


def _blend_with_tone_shift(
    pixels: np.ndarray,
    detail: Detail,
    scale: tuple[float, float],
    projection: FaceProjection,
    face_mask: np.ndarray,
    log_gain: np.ndarray,
    tone_shift: np.ndarray,
) -> tuple[ImageRegion, Tensor]:
    """Return the head's region and its (3, H, W) log gain: `tone_shift` on all skin, plus `log_gain` on the face.

    The neck and ears need the new tone to match the face. The mouth's interior belongs to the expression.
    `log_gain` is overwritten.
    """
    crop_to_image = detail.matte_layers.crop_transform.get_matrix(MATTE_SIZE_PX) * np.array(scale)[:, None]
    region = ImageRegion.from_crop(crop_to_image, MATTE_SIZE_PX, pixels.shape).union_with(projection.region)
    skin_mask = _compute_extended_skin_mask(pixels, detail, crop_to_image)
    tone_weight = warp_array(skin_mask, region.get_matrix_to_crop(crop_to_image), region.shape[::-1])

    face_weight = smoothstep(projection.compute_distance_mm(face_mask < FACE_MASK_THRESHOLD), *TRANSFER_EDGE_FADE_MM)
    mouth_mask = blur_array(projection.mouth_mask, _MOUTH_SIGMA_MM * projection.pixels_per_mm)
    face_region = projection.region.relative_to(region)
    tone_weight[face_region.slices] += projection.resize_to_region(face_weight) * (
        projection.resize_to_region(1 - _MOUTH_TONE_ATTENUATION * mouth_mask) - tone_weight[face_region.slices]
    )
    log_gain *= repeat_channels(projection.resize_to_region(face_weight * (1 - mouth_mask)))
    total_log_gain = torch.from_numpy(tone_weight * tone_shift[:, None, None])
    face_region.crop_maps(total_log_gain).add_(torch.from_numpy(log_gain).permute(2, 0, 1))
    return region, total_log_gain


def _compute_extended_skin_mask(pixels: np.ndarray, detail: Detail, crop_to_image: np.ndarray) -> np.ndarray:
    """Return (S, S) in the matte's crop: the skin mask, which ends before a hairline, extended over similar colors."""
    size = MATTE_SIZE_PX, MATTE_SIZE_PX
    masks = cv2.resize(detail.masks, size)
    log_color = to_log_skin_color(warp_array(pixels, crop_to_image, size)[..., :3])
    skin_mask = smoothstep(masks[..., SKIN_MASK_CHANNEL], *_SKIN_PROBABILITY_RANGE)
    log_skin_color = inpaint_pull_push(log_color, skin_mask > _CERTAIN_SKIN_THRESHOLD)
    similarity = smoothstep(to_grayscale(abs(log_color - log_skin_color)), *_SKIN_COLOR_DISTANCE_RANGE)
    proximity = smoothstep(compute_distance_transform(skin_mask > 0.5), *_SKIN_EXTENSION_FADE_PX)
    relight_mask = detail.matte_layers.masks[..., MATTE_RELIGHT_CHANNEL].copy()
    dilated_relight_mask = smoothstep(blur_array(relight_mask, _RELIGHT_MASK_SIGMA_PX), 0, 0.5)
    extension = proximity * masks[..., PERSON_MASK_CHANNEL] * similarity * dilated_relight_mask
    return np.maximum(skin_mask * relight_mask, extension)
