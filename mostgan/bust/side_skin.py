"""Synthesize the skin of a side texture: the exemplar's ear, jaw and neck, with the photo's color and texture."""

import numpy as np

from mostgan.bust.appearance import HeadAppearance, compute_beard_mask
from mostgan.bust.neck import compute_distance_below_jaw
from mostgan.bust.side_maps import SideViewInputs, downscale_texture, extrapolate_colors, scale_chroma
from mostgan.hair.synthesis import TexturePatches, synthesize_texture
from mostgan.imaging.arrays import smoothstep, to_float32
from mostgan.imaging.color import to_log_color
from mostgan.imaging.filters import blur_array

_CONTRAST_GAIN, _CONTRAST_SIGMA_PX = 0.7, 15  # compensates for the filtering and resampling of the exemplar
_BARE_SKIN_HAIR_MASK_RANGE = (0.3, 0.05)
_COLOR_SIGMA_PX, _COLOR_RADIUS_MM = 9, 50

_TEXTURE_SIGMA_PX = 3
_MAX_CHEEK_LOG_TEXTURE, _MAX_JAW_LOG_TEXTURE = 0.06, 0.25
_EAR_TEXTURE_ATTENUATION = 0.6

# Shadows, in log color.
_HAIR_SHADOW, _HAIR_SHADOW_SIGMA_PX = 0.1, 2
_JAW_SHADOW = 0.14
_JAW_SHADOW_START_MM, _JAW_SHADOW_END_MM = (-4, 7), (60, 12)  # below the jaw
_JAW_SHADOW_BACK_Z_MM = (-25, 15)
_SHADOW_CONFIDENCE_SIGMA_PX, _SHADOW_CONFIDENCE_RANGE = 3, (0.8, 0.05)
_SHADOW_TINT = to_float32([-0.1, 0.04, 0.06])  # shadows on skin are reddish


def synthesize_skin(
    inputs: SideViewInputs,
    appearance: HeadAppearance,
    orientation: np.ndarray,
    occlusion: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """Return the skin's log color (H, W, 3), given the strands' `orientation` (H, W, 2) and `occlusion` (H, W)."""
    surface = inputs.surface
    ear_mask = surface.ear_mask[..., None]
    beard_mask = compute_beard_mask(surface.points[..., 1], surface.points[..., 2])[..., None] * (1 - ear_mask)
    log_skin = scale_chroma(downscale_texture(inputs.exemplar.log_skin), appearance.colorfulness)
    log_skin += _CONTRAST_GAIN * (log_skin - blur_array(log_skin, _CONTRAST_SIGMA_PX))
    base_color = to_log_color(inputs.photo_colors) - log_skin - beard_mask * appearance.log_beard_offset
    weight = inputs.confidence * smoothstep(surface.hair_mask, *_BARE_SKIN_HAIR_MASK_RANGE)
    base_color = extrapolate_colors(base_color, weight, appearance.log_skin_color, _COLOR_SIGMA_PX, _COLOR_RADIUS_MM)
    log_skin = log_skin + base_color

    def synthesize_detail(patches: TexturePatches, limit: float) -> np.ndarray:
        texture = synthesize_texture(patches, orientation, (1 - surface.hair_mask) * inputs.coverage, rng)
        return (texture - blur_array(texture, _TEXTURE_SIGMA_PX)).clip(-limit, limit)

    # The person's pores, freckles and stubble are continued over the exemplar, which has none.
    cheek_patches, jaw_patches = appearance.skin_patches
    cheek_detail = synthesize_detail(cheek_patches, _MAX_CHEEK_LOG_TEXTURE)
    jaw_detail = synthesize_detail(jaw_patches, _MAX_JAW_LOG_TEXTURE)
    beard = beard_mask * (appearance.log_beard_offset + appearance.beard_weight * jaw_detail)
    log_skin += beard + (1 - _EAR_TEXTURE_ATTENUATION * ear_mask) * cheek_detail
    log_skin -= _compute_shadow(inputs, occlusion)[..., None] * (1 + appearance.colorfulness * _SHADOW_TINT)
    return log_skin


def _compute_shadow(inputs: SideViewInputs, occlusion: np.ndarray) -> np.ndarray:
    """Return (H, W): the log attenuation by `occlusion`, the hair and the jaw, where the photo gives no color."""
    surface = inputs.surface
    _, y, z = surface.points.transpose(2, 0, 1)
    # The exemplars were lit from the side, so they lack the jaw's shadow under a frontal light.
    below_jaw = compute_distance_below_jaw(y, z)
    jaw_shadow = (
        _JAW_SHADOW
        * smoothstep(below_jaw, *_JAW_SHADOW_START_MM)
        * smoothstep(below_jaw, *_JAW_SHADOW_END_MM)
        * smoothstep(z, *_JAW_SHADOW_BACK_Z_MM)
    )
    shadow = occlusion + _HAIR_SHADOW * blur_array(surface.hair_mask, _HAIR_SHADOW_SIGMA_PX) + jaw_shadow
    confidence = blur_array(inputs.confidence, _SHADOW_CONFIDENCE_SIGMA_PX)
    return shadow * (1 - surface.ear_mask) * smoothstep(confidence, *_SHADOW_CONFIDENCE_RANGE)
