"""Extract the side bank's hair and skin textures from aligned side views. Pixels are at `SIDE_EXEMPLAR_SCALE`."""

from typing import NamedTuple

import cv2
import numpy as np

from mostgan.exemplars.image_bank import encode_log_values
from mostgan.exemplars.side_bank import SIDE_EXEMPLAR_SCALE
from mostgan.exemplars.side_view import (
    EAR_OFFSETS_ZY_MM,
    SIDE_VIEW_SHAPE,
    compute_warp,
    from_side_pixels,
    to_side_pixels,
)
from mostgan.imaging.arrays import smoothstep, to_float32
from mostgan.imaging.color import to_grayscale, to_log_color
from mostgan.imaging.filters import blur_array, blur_weighted
from mostgan.imaging.inpainting import inpaint_pull_push
from mostgan.imaging.masks import compute_distance_transform
from mostgan.imaging.sampling import make_pixel_centers
from train.datasets.side_views import SideView

_MIN_PERSON_PROBABILITY = 0.6
_PERSON_INSET_PX = (1, 4)
_BARE_SKIN_SCORE_RANGE = (0.6, 0.8)  # of the skin mask minus twice the hair mask
_SKIN_INSET_PX, _SKIN_OUTLINE_INSET_PX = (1, 12), (0, 5)
# Eyes, brows, nose and lips are not skin texture. Above the pivot, their boundary slopes backward.
_FEATURE_FADE_Z_MM, _FEATURE_FADE_Y_MM = (44, 68), (-92, -62)
_FEATURE_PIVOT_Y_MM, _FEATURE_SLOPE = -30, 0.25
# Brows and beards are not hair texture. Below the pivot, their boundary slopes backward.
_FACIAL_HAIR_FADE_Z_MM, _FACIAL_HAIR_FADE_Y_MM = (40, 52), (70, 58)
_FACIAL_HAIR_PIVOT_Y_MM, _FACIAL_HAIR_SLOPE = 10, 0.6

_SOLID_HAIR_RANGE, _UNMIXED_SOLID_HAIR_RANGE = (0.55, 0.9), (0.8, 0.98)
_MAX_LOG_CHROMA_DEVIATION = 0.22  # beyond this, a pixel in the hair is a band or a clip
_ACCESSORY_MARGIN_PX = (1, 3)
_ACCESSORY_HAIR_SIGMA_PX, _MIN_ACCESSORY_HAIR_FRACTION = 8, 0.25

_HAIR_COLOR_INSET_PX, _OPAQUE_HAIR_INSET_PX = (8, 18), (10, 22)
_HAIRLINE_SIGMA_PX, _HAIRLINE_RANGE = 5, (0.02, 0.25)
_HAIRLINE_CONTRAST_SIGMA_PX, _HAIRLINE_LOG_CONTRAST_RANGE = 6, (0.25, 0.6)

_MAX_BACKDROP_PERSON_PROBABILITY, _MIN_BACKDROP_DISTANCE_PX = 0.3, 24
_HAIR_LEVEL_SIGMA_PX = 4
_MIN_BACKDROP_CONTRAST = 40  # gray levels
_STRAND_OPACITY_RANGE = (0.05, 0.85)
_OPAQUE_PERSON_INSET_PX = (4, 9)
_BODY_SIGMA_PX, _BODY_RANGE = 3, (0.4, 0.8)
_MAX_STRAND_LENGTH_PX, _STRAND_FADE_PX = 18, (4, 0)

_SELECTED_SKIN_FRACTION = 0.17  # of the views, which supply all skin textures
_MEDIAN_COVERAGE_SIGMA_PX, _MEDIAN_COVERAGE_RANGE = 2, (0.2, 0.6)
_SPARSE_SIGMA_PX, _SPARSE_COVERAGE_RANGE, _MIN_SMOOTHED_Z_MM = 6, (0.7, 0.4), 30
_EAR_FADE_RADII, _FORCED_EAR_FADE_RADII, _MAX_LOBE_Y_RADII = (1.65, 1.35), (1.3, 1.0), -0.6
_SHADING_SIGMA_PX = 22
_SMOOTH_SKIN_SIGMA_PX = 1.5
_BLEMISH_SIGMA_PX, _BLEMISH_MARGIN_PX = 0.8, 3
_MAX_PORE_LOG_CONTRAST = 0.035  # a spot with more is a mole or a blemish
_JEWELRY_PERCENTILE = 99.7
_MIN_SOLID_SKIN_WEIGHT = 0.9


class SideViewTextures(NamedTuple):
    """One view, warped onto the bank's keypoints."""

    log_skin: np.ndarray  # (H, W, 3) relative to the front photo's skin color
    skin_mask: np.ndarray  # (H, W)
    hair_planes: np.ndarray  # (3, H, W) as `SideBank` stores them


def _compute_texture_positions() -> np.ndarray:
    """Return (H, W, 2): the z and y of each texture pixel, in mm."""
    height, width = (round(SIDE_EXEMPLAR_SCALE * side) for side in SIDE_VIEW_SHAPE)
    return from_side_pixels(make_pixel_centers(height, width) / SIDE_EXEMPLAR_SCALE)


def _inpaint_gray(values: np.ndarray, valid_mask: np.ndarray) -> np.ndarray:
    return inpaint_pull_push(values[..., None], valid_mask)[..., 0]


def _compute_facial_masks() -> tuple[np.ndarray, np.ndarray]:
    """Return the (H, W) regions of the facial features and of facial hair."""
    z, y = cv2.split(_compute_texture_positions())
    feature_z = z + _FEATURE_SLOPE * (y - _FEATURE_PIVOT_Y_MM).clip(min=0)
    facial_hair_z = z + _FACIAL_HAIR_SLOPE * (_FACIAL_HAIR_PIVOT_Y_MM - y).clip(min=0)
    feature_mask = smoothstep(feature_z, *_FEATURE_FADE_Z_MM) * smoothstep(y, *_FEATURE_FADE_Y_MM)
    facial_hair_mask = smoothstep(facial_hair_z, *_FACIAL_HAIR_FADE_Z_MM) * smoothstep(y, *_FACIAL_HAIR_FADE_Y_MM)
    return feature_mask, facial_hair_mask


def _unmix_hairline(
    log_gray: np.ndarray, hair_mask: np.ndarray, solid_mask: np.ndarray, skin_mask: np.ndarray
) -> np.ndarray:
    """Return `hair_mask` (H, W) with its edge replaced by the hair's fraction in a linear unmixing of `log_gray`."""
    inset_px = compute_distance_transform(hair_mask < 0.5)
    log_hair = _inpaint_gray(log_gray, solid_mask * smoothstep(inset_px, *_HAIR_COLOR_INSET_PX) + 1e-9)
    log_skin = _inpaint_gray(log_gray, skin_mask)
    fraction = ((np.exp(log_skin) - np.exp(log_gray)) / (np.exp(log_skin) - np.exp(log_hair)).clip(min=1)).clip(0, 1)
    is_near_hair = smoothstep(blur_array(hair_mask, _HAIRLINE_SIGMA_PX), *_HAIRLINE_RANGE)
    fraction = np.maximum(fraction * is_near_hair, smoothstep(inset_px, *_OPAQUE_HAIR_INSET_PX))
    log_contrast = blur_array(log_skin - log_hair, _HAIRLINE_CONTRAST_SIGMA_PX)
    return hair_mask + smoothstep(log_contrast, *_HAIRLINE_LOG_CONTRAST_RANGE) * (fraction - hair_mask)


def _estimate_hair_matte(
    log_gray: np.ndarray, log_hair: np.ndarray, hair_mask: np.ndarray, person_mask: np.ndarray, is_accessory: np.ndarray
) -> np.ndarray:
    """Return the hair's matte (H, W). The backdrop is plain, so its level and `log_hair` give each strand's opacity."""
    person_distance_px = compute_distance_transform(person_mask > _MAX_BACKDROP_PERSON_PROBABILITY)
    backdrop = np.exp(_inpaint_gray(log_gray, person_distance_px > _MIN_BACKDROP_DISTANCE_PX))
    opacity = (backdrop - np.exp(log_gray)) / (backdrop - np.exp(log_hair)).clip(min=_MIN_BACKDROP_CONTRAST)
    inset_px = compute_distance_transform(person_mask < _MIN_PERSON_PROBABILITY)
    matte = np.maximum(smoothstep(opacity, *_STRAND_OPACITY_RANGE), smoothstep(inset_px, *_OPAQUE_PERSON_INSET_PX))
    is_in_hair = blur_array(hair_mask, _ACCESSORY_HAIR_SIGMA_PX) > _MIN_ACCESSORY_HAIR_FRACTION
    hair_distance_px = compute_distance_transform((hair_mask > 0.5) | (is_accessory & is_in_hair))
    body_mask = smoothstep(blur_array(person_mask - hair_mask, _BODY_SIGMA_PX), *_BODY_RANGE)
    return matte * smoothstep(hair_distance_px - _MAX_STRAND_LENGTH_PX * (1 - body_mask), *_STRAND_FADE_PX)


def extract_textures(view: SideView, keypoints: np.ndarray, mean_keypoints: np.ndarray) -> SideViewTextures:
    """Warp `view` from its `keypoints` (K, 2) onto `mean_keypoints` (K, 2), and separate its skin and hair."""
    grid = SIDE_EXEMPLAR_SCALE * to_side_pixels(compute_warp(mean_keypoints, keypoints, SIDE_EXEMPLAR_SCALE)) - 0.5
    image, masks = (
        cv2.remap(maps, grid, None, cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE).clip(min=0)
        for maps in (view.image, view.masks)
    )
    skin_probability, hair_mask, person_mask = cv2.split(masks)
    log_image = to_log_color(image)
    log_gray = to_grayscale(log_image)
    feature_mask, facial_hair_mask = _compute_facial_masks()
    interior_mask = smoothstep(compute_distance_transform(person_mask < _MIN_PERSON_PROBABILITY), *_PERSON_INSET_PX)

    is_bare = smoothstep(skin_probability - 2 * hair_mask, *_BARE_SKIN_SCORE_RANGE) > 0.5
    skin_mask = smoothstep(compute_distance_transform(~is_bare), *_SKIN_INSET_PX)
    skin_mask *= smoothstep(compute_distance_transform(interior_mask < 0.5), *_SKIN_OUTLINE_INSET_PX)
    skin_mask *= 1 - feature_mask

    hair_mask *= 1 - facial_hair_mask
    solid_mask = smoothstep(hair_mask, *_SOLID_HAIR_RANGE) * interior_mask + 1e-6
    log_chroma = log_image - log_gray[..., None]
    chroma_deviation = abs(log_chroma - np.average(log_chroma, (0, 1), solid_mask)).max(2)
    is_accessory = blur_array(chroma_deviation, 1) > _MAX_LOG_CHROMA_DEVIATION
    solid_mask *= smoothstep(compute_distance_transform(is_accessory), *_ACCESSORY_MARGIN_PX) + 1e-6
    hair_mask = to_float32(_unmix_hairline(log_gray, hair_mask, solid_mask, skin_mask))
    # Skin that shows through the hair belongs in the mask, not in the color.
    solid_mask *= smoothstep(hair_mask, *_UNMIXED_SOLID_HAIR_RANGE) + 1e-6
    log_hair_level = view.log_hair_color.mean()
    relative_log_hair = _inpaint_gray(log_gray - log_hair_level, solid_mask)
    smooth_log_hair = blur_array(relative_log_hair, _HAIR_LEVEL_SIGMA_PX) + log_hair_level
    matte = _estimate_hair_matte(log_gray, smooth_log_hair, hair_mask, person_mask, is_accessory)
    hair_planes = np.stack([encode_log_values(relative_log_hair), hair_mask, matte])
    return SideViewTextures(log_image - view.log_skin_color, skin_mask, hair_planes)


def _compute_median_skin(textures: list[SideViewTextures]) -> np.ndarray:
    """Return the (H, W, 3) median log skin of `textures`, inpainted and smoothed where few of them show skin."""
    skin_masks = np.stack([texture.skin_mask for texture in textures])
    log_skins = np.stack([texture.log_skin for texture in textures])
    is_hidden = np.broadcast_to(skin_masks[..., None] < 0.5, log_skins.shape)
    median = to_float32(np.ma.median(np.ma.array(log_skins, mask=is_hidden), 0).filled(0))
    coverage = skin_masks.mean(0)
    valid_mask = smoothstep(blur_array(coverage, _MEDIAN_COVERAGE_SIGMA_PX), *_MEDIAN_COVERAGE_RANGE)
    median = inpaint_pull_push(median, valid_mask)
    is_sparse = smoothstep(blur_array(coverage, _SPARSE_SIGMA_PX), *_SPARSE_COVERAGE_RANGE)
    smoothing_weight = is_sparse * (_compute_texture_positions()[..., 0] > _MIN_SMOOTHED_Z_MM)
    return median + smoothing_weight[..., None] * (blur_array(median, _SPARSE_SIGMA_PX) - median)


def _remove_blemishes(residual: np.ndarray, median_filtered: np.ndarray) -> np.ndarray:
    """Return the log `residual` (H, W, 3), with spots of more contrast than pores taken from `median_filtered`."""
    smooth = blur_array(median_filtered, _SMOOTH_SKIN_SIGMA_PX)
    is_spot = blur_array(abs(to_grayscale(residual - smooth)), _BLEMISH_SIGMA_PX) > _MAX_PORE_LOG_CONTRAST
    is_blemish = compute_distance_transform(is_spot) < _BLEMISH_MARGIN_PX
    detail_weight = smoothstep(compute_distance_transform(is_blemish), 0, _BLEMISH_MARGIN_PX)
    return smooth + (residual - smooth) * detail_weight[..., None]


def select_skin_planes(textures: list[SideViewTextures], views: list[SideView]) -> dict[int, np.ndarray]:
    """Return (3, H, W) skin planes for the `views` that deviate least from the median, by their indices.

    That excludes beards, tattoos and earrings. Outside the ear, a median filter also removes moles.
    """
    median = _compute_median_skin(textures)
    ear_center = np.mean([view.ear_keypoints for view in views], (0, 1))
    ear_offsets = (_compute_texture_positions() - ear_center) / EAR_OFFSETS_ZY_MM.max(0)
    ear_radii = np.linalg.norm(ear_offsets, axis=2)
    ear_mask = smoothstep(ear_radii, *_EAR_FADE_RADII)
    is_lobe = (ear_mask > 0.5) & (ear_offsets[..., 1] < _MAX_LOBE_Y_RADII)
    log_skins, costs = [], []
    for view, texture in zip(views, textures, strict=True):
        residual = texture.log_skin - median
        residual -= blur_weighted(residual, texture.skin_mask, _SHADING_SIGMA_PX)
        median_filtered = cv2.medianBlur(cv2.medianBlur(residual, 5), 5)
        cleaned = _remove_blemishes(residual, median_filtered)
        mask = np.maximum(texture.skin_mask, smoothstep(ear_radii, *_FORCED_EAR_FADE_RADII))
        log_skins.append(median + mask[..., None] * (cleaned + ear_mask[..., None] * (residual - cleaned)))

        detail = residual - median_filtered
        ear_coverage = (texture.skin_mask * ear_mask).sum()
        blemish_score = (abs(to_grayscale(detail)) * mask * (1 - ear_mask)).sum() / mask.sum()
        jewelry_score = np.percentile(abs(detail).max(2)[is_lobe], _JEWELRY_PERCENTILE)
        residual_std = residual[mask > _MIN_SOLID_SKIN_WEIGHT].std()
        costs.append([-view.ear_score, -ear_coverage, blemish_score, jewelry_score, residual_std])
    worst_ranks = np.argsort(np.argsort(costs, 0), 0).max(1)
    indices = np.argsort(worst_ranks, kind="stable")[: max(1, round(_SELECTED_SKIN_FRACTION * len(views)))]
    return {index: encode_log_values(log_skins[index].transpose(2, 0, 1)) for index in indices.tolist()}
