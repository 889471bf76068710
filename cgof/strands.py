"""Upsample the compact field's layers to 256 px, and add hair strands that stay on the head as it rotates."""

import functools

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from cgof.conditioning import project_equal_area
from cgof.space import FIELD_IMAGE_SIZE_PX
from cgof.upsampler import PortraitLayers, split_class_maps
from mostgan.hair.generator import HairGenerator
from mostgan.hair.orientation import convolve_along_field, generate_isotropic_noise
from mostgan.imaging.arrays import smoothstep
from mostgan.render.filters import blur_binomial, blur_gaussian, sample_image
from mostgan.render.normalized_convolution import convolve_normalized
from mostgan.runtime.devices import get_device_copy, make_constant_like

_DEFOCUS_SIGMA_PX = 2.5
_BOTTOM_DEFOCUS_RANGE = (0.88, 0.96)  # in image heights
_CLOTHES_DEFOCUS_WEIGHT = 0.8
_MIN_SKIN_SMOOTHING_WEIGHT = 0.6

_ORIENTATION_SIGMA_PX = 2.5
_ORIENTATION_BIAS = (-0.01, 0)
_NOISE_TEXTURE_SIZE = 448  # wrapped around the head, where a texel is about a pixel
_NOISE_STREAMLINE_STRETCH = 1.5
_NOISE_CHANNEL_GAINS = (1.0, 1.0, 1.0, 1.0, 0.55, 0.4)  # the two short noises would mottle straight hair
_MAX_HAIR_LOG_COLOR = 5.5
_HIGHLIGHT_SOFTPLUS_BETA = 6

_EDGE_NOISE_WEIGHTS = (0.7, 0.6, 0.3)  # of the first noise channels
_EDGE_NOISE_HAIR_RANGE = (0.05, 0.4)
_MATTE_NOISE_GAIN = 1.1
_HAIR_MATTE_SHARPNESS = 1.5
_CLASS_SHARPNESS = 1.6

_OCCLUSION_SIGMAS_RAYS = (2, 6)
_OCCLUSION_SMOOTHING_SIGMA_RAYS = 1
_MAX_OCCLUSION_DEPTH_MM = 60
_LOG_OCCLUSION_PER_MM = -0.009
_BODY_OCCLUSION_WEIGHT = 0.3


@functools.cache
def _get_noise_texture() -> np.ndarray:
    return generate_isotropic_noise((_NOISE_TEXTURE_SIZE, _NOISE_TEXTURE_SIZE), np.random.default_rng(0))


def _smooth_layers(layers: PortraitLayers) -> PortraitLayers:
    """Defocus the clothes, and the bottom rows, which few photos cover. The network predicts only noise there."""
    inputs = [layers.matte_logits, layers.class_logits, layers.log_colors]
    channel_counts = [maps.shape[1] for maps in inputs]
    smoothed = blur_binomial(torch.cat(inputs, 1))
    defocused = blur_gaussian(smoothed[0], _DEFOCUS_SIGMA_PX)[None]
    _, defocused_class_logits, defocused_colors = defocused.split(channel_counts, 1)
    rows = torch.linspace(0, 1, smoothed.shape[2], device=smoothed.device)[:, None]
    bottom_weight = smoothstep(rows, *_BOTTOM_DEFOCUS_RANGE)
    clothes_weight = _CLOTHES_DEFOCUS_WEIGHT * split_class_maps(defocused_class_logits.softmax(1)).clothes
    blended = smoothed.lerp(defocused, torch.maximum(bottom_weight, clothes_weight))
    matte_logits, class_logits, blended_colors = blended.split(channel_counts, 1)
    hair, blended_skin, _ = split_class_maps(blended_colors)
    skin_weight = bottom_weight.clamp(min=_MIN_SKIN_SMOOTHING_WEIGHT)
    skin = split_class_maps(layers.log_colors).skin.lerp(blended_skin, skin_weight)
    log_colors = torch.cat([hair, skin, split_class_maps(defocused_colors).clothes], 1)
    return layers._replace(matte_logits=matte_logits, class_logits=class_logits, log_colors=log_colors)


def _normalize_orientation(orientation: Tensor) -> Tensor:
    """Return `orientation` (1, 2, S, S) smoothed and at unit length."""
    bias = make_constant_like(_ORIENTATION_BIAS, orientation)[:, None, None]
    smoothed = blur_gaussian(orientation[0], _ORIENTATION_SIGMA_PX) + bias
    return (smoothed / (smoothed[0].hypot(smoothed[1]) + 1e-6))[None]


def _render_strand_noise(points: Tensor, orientation: Tensor) -> Tensor:
    """Return noise (1, 6, S, S) that is fixed to head-space `points` (1, 3, S, S) and convolved along `orientation`."""
    disk_positions, _ = project_equal_area(points[0].permute(1, 2, 0))
    texel_positions = (disk_positions.permute(2, 0, 1) + 1) * (_NOISE_TEXTURE_SIZE / 2)
    isotropic_noise = sample_image(get_device_copy(_get_noise_texture(), points.device), texel_positions)
    noise = convolve_along_field(orientation[0], isotropic_noise, _NOISE_STREAMLINE_STRETCH)[None]
    noise *= make_constant_like(_NOISE_CHANNEL_GAINS, noise)[:, None, None]
    return noise


def _upsample_bicubic(maps: Tensor) -> Tensor:
    return functional.interpolate(maps, (FIELD_IMAGE_SIZE_PX, FIELD_IMAGE_SIZE_PX), mode="bicubic")


def add_hair_strands(
    layers: PortraitLayers, points: Tensor, log_occlusion: Tensor, hair_network: HairGenerator, strand_code: Tensor
) -> PortraitLayers:
    """Return one portrait's `layers` at 256 px, with the strands of `strand_code` (1, 32).

    `points` (1, 3, R, R) are in head space, and `log_occlusion` is (1, 1, R, R).
    """
    layers = PortraitLayers(*map(_upsample_bicubic, _smooth_layers(layers)))
    log_occlusion = _upsample_bicubic(log_occlusion)
    orientation = _normalize_orientation(layers.orientation)
    noise = _render_strand_noise(_upsample_bicubic(points), orientation)

    hair_weight = split_class_maps(layers.class_logits.softmax(1)).hair
    first, second, third = (weight * noise[:, index, None] for index, weight in enumerate(_EDGE_NOISE_WEIGHTS))
    edge_noise = smoothstep(hair_weight, *_EDGE_NOISE_HAIR_RANGE) * (first + second + third)
    matte_sharpness = _HAIR_MATTE_SHARPNESS + (1 - hair_weight)

    hair, skin, clothes = split_class_maps(layers.log_colors)
    hair = hair + hair_network(strand_code, noise, orientation, hair) + log_occlusion
    # The highlights of light hair would otherwise clip.
    hair = hair - functional.softplus(hair.amax(1, keepdim=True) - _MAX_HAIR_LOG_COLOR, _HIGHLIGHT_SOFTPLUS_BETA)
    body_occlusion = _BODY_OCCLUSION_WEIGHT * log_occlusion
    return layers._replace(
        matte_logits=layers.matte_logits * matte_sharpness + _MATTE_NOISE_GAIN * hair_weight * edge_noise,
        class_logits=_CLASS_SHARPNESS * layers.class_logits + functional.pad(edge_noise, (0, 0, 0, 0, 0, 2)),
        log_colors=torch.cat([hair, skin + body_occlusion, clothes + body_occlusion], 1),
        orientation=orientation,
    )


def compute_log_ambient_occlusion(matte: Tensor, z_mm: Tensor) -> Tensor:
    """Return the log attenuation (1, 1, R, R) where the camera-space `z_mm` lies behind its local mean in `matte`."""
    blur_filters = (functools.partial(blur_gaussian, sigma=sigma) for sigma in _OCCLUSION_SIGMAS_RAYS)
    mean_z_mm = torch.stack([convolve_normalized(z_mm[0], matte[0], blur, epsilon=1e-3) for blur in blur_filters])
    occlusion_depth_mm = (mean_z_mm - z_mm).clamp(0, _MAX_OCCLUSION_DEPTH_MM).sum(0)
    return _LOG_OCCLUSION_PER_MM * blur_gaussian(occlusion_depth_mm * matte[0], _OCCLUSION_SMOOTHING_SIGMA_RAYS)[None]
