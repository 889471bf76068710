"""Relight by a ratio image: each vertex's pixels are scaled by its new shading over its old."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from mostgan.detail.layer import Detail
from mostgan.editing.geometry.lights import Lights
from mostgan.head.light import decode_normalized_light
from mostgan.imaging.arrays import smoothstep
from mostgan.render.camera import CAMERA_DISTANCE_MM, Camera
from mostgan.render.cover import render_attributes
from mostgan.render.filters import sample_image
from mostgan.render.rotation import euler_angles_to_matrix
from mostgan.render.shading import DISPLAY_GAMMA, compute_floored_shading, directional_light, phong, shade

_MAX_SHADING_RATIO = 2.5  # a shadow raised further shows its noise
_HIGHLIGHT_ROLLOFF_OFFSET, _HIGHLIGHT_ROLLOFF_LEVELS = 1.15, 220
_SUBSURFACE_EXPONENTS = torch.tensor([-0.12, 0.04, 0.14])  # red scatters furthest, so a shadow on skin is warm
#: The slope of the filled shading stays positive, so the order of tones is kept. The floor limits the gain on noise.
_MAX_FILL_SHADING, _FILL_FALLOFF_EXPONENT, _FILL_SHADING_FLOOR = 0.5, 1.3, 0.06
_SHININESS, _SPECULAR_STRENGTH = 10, 0.55
_SHADOW_LIGHT_FRACTION, _FRONTAL_AMBIENT_FRACTION = 0.25, 0.2
#: The exposure is a geometric mean of the face's average level, with this weight, and of its brightest.
_AVERAGE_METERING_WEIGHT, _KEY_EXPOSURE = 0.7, 1.33
_SHADOW_MAP_SIZE_PX, _SHADOW_MAP_SPAN_MM = 128, 340
_SHADOW_CAMERA = Camera(_SHADOW_MAP_SIZE_PX / 2, _SHADOW_MAP_SIZE_PX / 2, _SHADOW_MAP_SIZE_PX / _SHADOW_MAP_SPAN_MM)
_EMPTY_DEPTH_MM = CAMERA_DISTANCE_MM + 200
_SHADOW_TAPS_PX = torch.cartesian_prod(*[torch.linspace(-2, 2, 4)] * 2)
_SHADOW_BIAS_MM_PER_PX, _SHADOW_FADE_MM = 2.5, (16, 3)


class LitSurface(NamedTuple):
    points: Tensor  # (B, N, 3) in camera space
    triangles: Tensor  # (T, 3) that cast shadows
    source_normals: Tensor  # (N or 1, 3) under the photo's light
    normals: Tensor  # (B, N, 3)
    skin_weight: Tensor  # (N,)
    metering_weight: Tensor  # ([B,] N) of the part of the face for which the exposure is set
    get_relative_shading: Callable[[], Tensor]  # (N, 3) of the photo, as in `SkinShadows`


def apply_exposure_gain(colors: Tensor, gain_offset: Tensor) -> Tensor:
    """Multiply `colors`, from 0 to 255, by 1 + `gain_offset`. Brightening rolls off where the product would clip."""
    rolloff = torch.rsub(colors, _HIGHLIGHT_ROLLOFF_OFFSET, alpha=1 / _HIGHLIGHT_ROLLOFF_LEVELS).clamp_(0, 1)
    return rolloff.mul_(gain_offset).clamp_(max=gain_offset).mul_(colors).add_(colors)


def apply_subsurface_tint(gain: Tensor, skin_weight: Tensor) -> Tensor:
    """Convert `gain` (B, N, 1 or 3) to (B, N, 3), with warm shadows where `skin_weight` (N,) is positive."""
    return gain ** (1 + skin_weight[:, None] * (gain < 1) * _SUBSURFACE_EXPONENTS)


def compute_relighting(detail: Detail, surface: LitSurface, lights: Lights) -> tuple[Tensor, Tensor]:
    """Return the gain and the highlight, each (B, N, 3), on photo values from 0 to 1."""
    shading, highlight = compute_floored_shading(surface.normals, lights.coefficients), torch.zeros_like(surface.points)
    tint = lights.tint[:, None]
    if lights.key_weight.any() or lights.specular.any():
        key_shading, highlight = _shade_with_key_light(surface, lights)
        shading = shading.lerp(key_shading, lights.key_weight[:, None, None])
        highlight = highlight * tint ** (1 / DISPLAY_GAMMA)
    source_shading = compute_floored_shading(surface.source_normals, decode_normalized_light(detail.light))
    ratio = (shading / source_shading).clamp(max=_MAX_SHADING_RATIO)
    ratio = apply_subsurface_tint(ratio, detail.colorfulness * surface.skin_weight)
    if lights.fill.any():
        ratio = ratio * _compute_fill_gain(surface.get_relative_shading() * ratio, lights.fill[:, None, None])
    return (tint * ratio) ** (1 / DISPLAY_GAMMA), highlight


def _compute_fill_gain(shading: Tensor, strength: Tensor) -> Tensor:
    """Return the linear gain (B, N, 3) that adds light where `shading` (B, N, 3) is below that of the lit side, 1."""
    deficit = (1 - shading).clamp(min=0) ** _FILL_FALLOFF_EXPONENT
    return 1 + strength * _MAX_FILL_SHADING * deficit / (shading + _FILL_SHADING_FLOOR)


def _shade_with_key_light(surface: LitSurface, lights: Lights) -> tuple[Tensor, Tensor]:
    """Return the linear shading and the highlight, each (B, N, 3)."""
    metering_weight = surface.metering_weight[..., None, :] + 1e-6
    metering_weight = metering_weight / metering_weight.sum(-1, keepdim=True)
    points, normals = surface.points - metering_weight @ surface.points, surface.normals
    light_axes = euler_angles_to_matrix(lights.key_angles)
    light_direction = light_axes[..., 2]
    light_position = (light_direction * lights.key_distance_mm[:, None])[:, None]
    diffuse, specular = phong(points, normals, light_position, _SHININESS)
    wrapped = shade(normals, directional_light(light_direction)[..., None])[..., 0].clamp(min=0)
    visibility = _compute_light_visibility(points @ light_axes, surface.triangles)
    diffuse = diffuse.lerp(wrapped, lights.wrap_weight[:, None])
    diffuse = diffuse * (_SHADOW_LIGHT_FRACTION + (1 - _SHADOW_LIGHT_FRACTION) * visibility)

    ambient, color = lights.ambient[:, None, None], lights.key_color[:, None]
    ambient_shading = ambient * (1 - _FRONTAL_AMBIENT_FRACTION + _FRONTAL_AMBIENT_FRACTION * normals[..., 2:])
    shading = ambient_shading + diffuse[..., None] * color
    average_level = metering_weight @ shading.mean(2, keepdim=True)
    level = average_level**_AVERAGE_METERING_WEIGHT * (ambient + 1) ** (1 - _AVERAGE_METERING_WEIGHT)
    highlight = _SPECULAR_STRENGTH * lights.specular[:, None] * specular * visibility * surface.skin_weight
    return shading * (_KEY_EXPOSURE * lights.brightness[:, None, None] / level), highlight[..., None] * color


def _compute_light_visibility(points: Tensor, triangles: Tensor) -> Tensor:
    """Return (B, N), 0 in shadow, for `points` (B, N, 3) in the light's axes: percentage-closer filtering."""
    projected = _SHADOW_CAMERA.project(points)
    depths = projected[..., 2:] - _EMPTY_DEPTH_MM
    shadow_map = render_attributes(projected, triangles, (_SHADOW_MAP_SIZE_PX, _SHADOW_MAP_SIZE_PX), depths)
    blocker_depths = sample_image(shadow_map, projected.mT[:, :2, None] + _SHADOW_TAPS_PX.T[..., None])[:, 0]
    bias = _SHADOW_BIAS_MM_PER_PX * _SHADOW_TAPS_PX.norm(dim=1, keepdim=True)
    return smoothstep(depths.mT - blocker_depths - bias, *_SHADOW_FADE_MM).mean(1)
