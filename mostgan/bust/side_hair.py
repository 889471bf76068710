"""Synthesize the hair and headwear of a side texture.

Hair comes from the exemplar where that has any, curls from the photo's patches, and the rest from the hair generator.
"""

from typing import NamedTuple

import numpy as np

from mostgan.bust.appearance import HeadAppearance
from mostgan.bust.side_maps import SideViewInputs, downscale_texture, extrapolate_colors, scale_chroma
from mostgan.exemplars.side_view import SIDE_VIEW_SHAPE
from mostgan.hair.generator import HairGenerator, to_channels_first
from mostgan.hair.orientation import estimate_orientation, generate_strand_noise, to_double_angle
from mostgan.hair.synthesis import synthesize_texture
from mostgan.imaging.arrays import smoothstep, to_float32
from mostgan.imaging.color import LOG_COLOR_OFFSET, to_log_color
from mostgan.imaging.filters import blur_array
from mostgan.imaging.masks import compute_distance_transform

# The default strand direction has a backward and a downward component. Loose hair falls from a parting instead.
_BACKWARD_GAIN, _LOOSE_BACKWARD_REDUCTION, _BACKWARD_Y_MM = 1.3, 0.95, (-40, 110)
_OCCIPUT_BACKWARD_GAIN, _OCCIPUT_Z_MM = 0.35, (0, -90)
_PARTING_GAIN, _PARTING_FORWARD_GAIN = 0.9, 0.25
_PARTING_Y_MM, _PARTING_Z_MM, _PARTING_WIDTH_MM = (20, 140), 25, 60
_CROWN_DOWNWARD_REDUCTION, _CROWN_Y_MM = 0.55, (30, 130)
_COARSE_JITTER_RADIANS, _COARSE_JITTER_SIGMA_PX = 0.12, 9
_FINE_JITTER_RADIANS, _FINE_JITTER_SIGMA_PX, _LOOSE_JITTER_REDUCTION = 0.07, 4, 0.7
_NOISE_GAIN_PER_SIGMA = 3.5  # restores unit variance after a Gaussian blur

# The photo's strand direction.
_VISIBLE_HAIR_RANGE = (0.6, 0.95)
_ORIENTATION_SIGMA_PX, _ORIENTATION_WEIGHT_SIGMA_PX, _ORIENTATION_SPREAD_SIGMA_PX = 6, 8, 5
_PHOTO_ORIENTATION_WEIGHT = 3

# Strand noise. Its first channels are long strands of increasing width.
_STRAND_LENGTH_SCALE, _LOOSE_EXTRA_LENGTH_SCALE = 1.2, 2
_EDGE_NOISE_WEIGHTS = (0.5, 0.6, 0.5)  # of the first channels

# The exemplar's hair.
_EXEMPLAR_GAIN_LIMITS, _EXEMPLAR_LOG_LEVEL_LIMITS, _COLOR_SLOPE_LIMITS = (1.05, 1.4), (-0.3, 0.1), (0.7, 1.3)
_HIGHLIGHT_DEVIATIONS, _MIN_LIGHT_HAIR_GAIN = 1.5, 0.4  # on light hair, highlights of this size must not clip
_HIGHLIGHT_HEADROOM_FRACTION, _MIN_HIGHLIGHT_SLOPE = 0.9, 0.6
_EXEMPLAR_MASK_SIGMA_PX, _EXEMPLAR_MASK_RANGE, _EXEMPLAR_OUTLINE_MARGIN_PX = 3, (0.05, 0.4), (2, 8)
_EXEMPLAR_CURL_REDUCTION = 0.85  # of the curls' variance
_HAIR_THRESHOLD, _HAIRLINE_OUTER_MARGIN_PX = 0.4, 14
_SKIN_THRESHOLD, _HAIRLINE_INNER_MARGIN_PX = 0.6, 12
_HAIRLINE_SIGMA_PX = 2.5
_HAIRLINE_CONFIDENCE_SIGMA_PX, _HAIRLINE_CONFIDENCE_RANGE = 3, (0.7, 0.15)

# Shading, in log color.
_TOP_LIGHT_GAIN, _TOP_LIGHT_SIGMA_PX, _NEUTRAL_NORMAL_Y = 0.25, 4, 0.2
_OCCLUSION_GAIN = 0.5
_HEADWEAR_SHADING_GAIN = 0.7

_SOLID_HAIR_MASK_RANGE = (0.6, 0.95)
_COLOR_SIGMA_PX, _HAIR_COLOR_RADIUS_MM, _HEADWEAR_COLOR_RADIUS_MM = 7, 110, 50


class HairLayers(NamedTuple):
    """The fields of `SideLayers` that describe hair."""

    log_hair_color: np.ndarray
    hair_mask: np.ndarray
    strand_noise: np.ndarray
    strand_weight: np.ndarray
    exemplar_hair_weight: np.ndarray
    exemplar_hairline_weight: np.ndarray


class _ExemplarHair(NamedTuple):
    """The exemplar's hair at the side view's size."""

    log_level: np.ndarray  # with the photo's contrast
    mask: np.ndarray
    weight: np.ndarray  # 0 to 1: where it is used
    contrast_gain: np.ndarray  # on its finer detail


def compute_orientation_field(inputs: SideViewInputs, rng: np.random.Generator) -> np.ndarray:
    """Return (H, W, 2) unit double-angle orientations: the photo's where visible, else away from the brow and down."""
    angle = _generate_default_angles(inputs.surface.points, inputs.bust_surface.loose_hair_weight, rng)
    default = to_double_angle(np.dstack([-np.sin(angle), np.cos(angle)]))
    weight = smoothstep(inputs.confidence * inputs.surface.hair_mask, *_VISIBLE_HAIR_RANGE)
    observed = estimate_orientation(inputs.photo_colors, weight, _ORIENTATION_SIGMA_PX)
    observed = observed * blur_array(weight, _ORIENTATION_WEIGHT_SIGMA_PX)[..., None]
    field = default + _PHOTO_ORIENTATION_WEIGHT * blur_array(observed, _ORIENTATION_SPREAD_SIGMA_PX)
    return to_float32(field / (np.linalg.norm(field, axis=2, keepdims=True) + 1e-6))


def generate_hair_noise(orientation: np.ndarray, loose_weight: float, rng: np.random.Generator) -> np.ndarray:
    """Return (H, W, C) noise along `orientation`, whose strands lengthen with `loose_weight`."""
    length_scale = _STRAND_LENGTH_SCALE + _LOOSE_EXTRA_LENGTH_SCALE * loose_weight
    return generate_strand_noise(orientation, rng, length_scale=length_scale)


def synthesize_hair(
    inputs: SideViewInputs,
    appearance: HeadAppearance,
    hair_generator: HairGenerator | None,
    orientation: np.ndarray,
    noise: np.ndarray,
    occlusion: np.ndarray,
    rng: np.random.Generator,
) -> HairLayers:
    """Synthesize hair from `noise` along `orientation`. Without a `hair_generator`, it gets no generated strands."""
    surface, style, curliness = inputs.surface, appearance.hair_style, appearance.hair_patches.curliness
    hair_fraction = 1 - surface.headwear_fraction
    exemplar = _prepare_exemplar_hair(inputs, style.contrast, float(style.mean_log_color.max()))
    top_light = _TOP_LIGHT_GAIN * (blur_array(surface.normals[..., 1], _TOP_LIGHT_SIGMA_PX) - _NEUTRAL_NORMAL_Y)
    shading = (1 - exemplar.weight) * (top_light - _OCCLUSION_GAIN * occlusion)
    color_slope = style.color_slope.clip(*_COLOR_SLOPE_LIMITS)
    log_hair = shading[..., None] + (exemplar.weight * exemplar.log_level)[..., None] * color_slope

    base_color = to_log_color(inputs.photo_colors) - log_hair
    weight = inputs.confidence * smoothstep(surface.hair_mask, *_SOLID_HAIR_MASK_RANGE) * hair_fraction
    log_hair += extrapolate_colors(base_color, weight, style.mean_log_color, _COLOR_SIGMA_PX, _HAIR_COLOR_RADIUS_MM)
    if curliness:
        curl_weight = curliness * hair_fraction * np.sqrt(1 - _EXEMPLAR_CURL_REDUCTION * exemplar.weight)
        curls = synthesize_texture(appearance.hair_patches, orientation, surface.hair_mask * inputs.coverage, rng)
        log_hair += curl_weight[..., None] * curls
    strand_weight = (1 - curliness) * hair_fraction * (1 - exemplar.weight)
    if hair_generator is not None:
        strands = hair_generator(style.code[None], *map(to_channels_first, (noise, orientation, log_hair)))
        log_hair += strand_weight[..., None] * scale_chroma(
            strands[0].permute(1, 2, 0).numpy(), appearance.colorfulness
        )
    if surface.headwear_fraction.any():
        log_headwear = _synthesize_headwear(inputs, appearance, orientation, shading, rng)
        log_hair += surface.headwear_fraction[..., None] * (log_headwear - log_hair)

    hairline_weight = _compute_exemplar_hairline_weight(inputs)
    edge_noise = sum(gain * noise[..., channel] for channel, gain in enumerate(_EDGE_NOISE_WEIGHTS))
    return HairLayers(
        log_hair_color=log_hair,
        hair_mask=(surface.hair_mask + hairline_weight * (exemplar.mask - surface.hair_mask)) * (1 - surface.ear_mask),
        strand_noise=hair_fraction * edge_noise,
        strand_weight=strand_weight,
        exemplar_hair_weight=exemplar.contrast_gain * exemplar.weight,
        exemplar_hairline_weight=hairline_weight * (1 - surface.ear_mask),
    )


def _generate_smooth_noise(rng: np.random.Generator, sigma: float) -> np.ndarray:
    return blur_array(rng.standard_normal(SIDE_VIEW_SHAPE, np.float32), sigma) * (_NOISE_GAIN_PER_SIGMA * sigma)


def _generate_default_angles(points: np.ndarray, loose_weight: float, rng: np.random.Generator) -> np.ndarray:
    """Return (H, W): the strands' angle at `points` (H, W, 3), in radians backward from straight down."""
    _, y, z = points.transpose(2, 0, 1)
    backward = (_BACKWARD_GAIN - _LOOSE_BACKWARD_REDUCTION * loose_weight) * smoothstep(y, *_BACKWARD_Y_MM)
    backward += _OCCIPUT_BACKWARD_GAIN * smoothstep(z, *_OCCIPUT_Z_MM) * (1 - loose_weight)
    parting_mask = smoothstep(y, *_PARTING_Y_MM)
    from_parting = _PARTING_GAIN * parting_mask * np.tanh((_PARTING_Z_MM - z) / _PARTING_WIDTH_MM)
    backward += loose_weight * (from_parting - _PARTING_FORWARD_GAIN * parting_mask)
    downward = 1 - _CROWN_DOWNWARD_REDUCTION * (1 - loose_weight) * smoothstep(y, *_CROWN_Y_MM)
    coarse_jitter = _COARSE_JITTER_RADIANS * _generate_smooth_noise(rng, _COARSE_JITTER_SIGMA_PX)
    fine_jitter = _FINE_JITTER_RADIANS * _generate_smooth_noise(rng, _FINE_JITTER_SIGMA_PX)
    return np.arctan2(backward, downward) + (coarse_jitter + fine_jitter * (1 - _LOOSE_JITTER_REDUCTION * loose_weight))


def _prepare_exemplar_hair(inputs: SideViewInputs, target_contrast: float, target_log_level: float) -> _ExemplarHair:
    log_level = downscale_texture(inputs.exemplar.log_hair)
    mask = downscale_texture(inputs.exemplar.hair_mask)
    mean = np.average(log_level, None, mask + 1e-6)
    contrast = np.sqrt(np.average((log_level - mean) ** 2, None, mask + 1e-6))
    contrast_gain = np.clip(target_contrast / (contrast + 1e-3), *_EXEMPLAR_GAIN_LIMITS)
    headroom = np.log(255 + LOG_COLOR_OFFSET) - target_log_level
    contrast_gain = min(contrast_gain, max(headroom / (_HIGHLIGHT_DEVIATIONS * contrast + 1e-3), _MIN_LIGHT_HAIR_GAIN))
    # The gloss of dark hair is many times its level, which would be white on the photo's lighter hair.
    deviation, max_highlight = contrast_gain * (log_level - mean), max(_HIGHLIGHT_HEADROOM_FRACTION * headroom, 0.05)
    saturation = np.tanh(deviation.clip(min=0) / max_highlight)
    log_level = deviation.clip(max=0) + max_highlight * saturation + np.clip(mean, *_EXEMPLAR_LOG_LEVEL_LIMITS)
    slope = contrast_gain * np.maximum(1 - saturation**2, _MIN_HIGHLIGHT_SLOPE)
    near_hair = smoothstep(blur_array(mask, _EXEMPLAR_MASK_SIGMA_PX), *_EXEMPLAR_MASK_RANGE)
    near_outline = 1 - smoothstep(compute_distance_transform(inputs.coverage < 0.5), *_EXEMPLAR_OUTLINE_MARGIN_PX)
    weight = inputs.bust_surface.exemplar_weight * np.maximum(near_hair, near_outline)
    return _ExemplarHair(log_level, mask, weight * (1 - inputs.surface.headwear_fraction), slope)


def _compute_exemplar_hairline_weight(inputs: SideViewInputs) -> np.ndarray:
    """Return (H, W): the weight of the exemplar's hairline, which is used near the bust's where the photo has none."""
    surface = inputs.surface
    is_near_hair = compute_distance_transform(surface.hair_mask > _HAIR_THRESHOLD) < _HAIRLINE_OUTER_MARGIN_PX
    is_near_skin = compute_distance_transform(surface.hair_mask < _SKIN_THRESHOLD) < _HAIRLINE_INNER_MARGIN_PX
    hidden = smoothstep(blur_array(inputs.confidence, _HAIRLINE_CONFIDENCE_SIGMA_PX), *_HAIRLINE_CONFIDENCE_RANGE)
    weight = blur_array(to_float32(is_near_hair & is_near_skin), _HAIRLINE_SIGMA_PX)
    weight *= inputs.bust_surface.exemplar_weight * (1 - surface.headwear_fraction) * hidden
    return weight


def _synthesize_headwear(
    inputs: SideViewInputs,
    appearance: HeadAppearance,
    orientation: np.ndarray,
    shading: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """Return the log color (H, W, 3) of the headwear, continued with its pattern in the photo."""
    fraction = inputs.surface.headwear_fraction
    pattern = synthesize_texture(appearance.headwear_patches, orientation, fraction * inputs.coverage, rng)
    base_color = extrapolate_colors(
        to_log_color(inputs.photo_colors),
        inputs.confidence * inputs.surface.hair_mask * fraction,
        appearance.log_headwear_color,
        _COLOR_SIGMA_PX,
        _HEADWEAR_COLOR_RADIUS_MM,
    )
    return base_color + pattern + _HEADWEAR_SHADING_GAIN * shading[..., None]
