"""Convert the lighting fields of edits to batched light parameters."""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from PIL import ImageColor
from torch import Tensor

from mostgan.core.edit import LIGHT_PRESETS, Edit, LightPreset
from mostgan.detail.layer import Detail
from mostgan.head.light import decode_normalized_light
from mostgan.render.shading import DISPLAY_GAMMA, rotate_light

_FULL_REPLACEMENT_DEGREES = 45  # that the light must move before the key light has fully replaced the photo's
_DISTANT_LIGHT_MM, _MM_PER_CM = 50_000.0, 10
#: Only the head is relit, so a transferred light is limited relative to the exposure of the rest.
_MAX_LOG_EXPOSURE, _MAX_LOG_TINT = 0.6, 0.2


class Lights(NamedTuple):
    """The light of each of B frames: spherical harmonics, blended with a key light that casts shadows."""

    coefficients: Tensor  # (B, 9, 3)
    tint: Tensor  # (B, 3) linear, on all light
    key_angles: Tensor  # (B, 3) azimuth, elevation and 0, in degrees
    key_color: Tensor  # (B, 3) linear
    key_weight: Tensor  # (B,)
    key_distance_mm: Tensor  # (B,)
    wrap_weight: Tensor  # (B,) a distant light is a broad one, which wraps around the surface
    ambient: Tensor  # (B,)
    brightness: Tensor  # (B,)
    specular: Tensor  # (B,)
    fill: Tensor  # (B,)


def resolve_lights(detail: Detail, edits: Sequence[Edit], light_offset: Tensor | None) -> Lights:
    """`light_offset` (27,) is a transferred change to the photo's light."""
    base = decode_normalized_light(detail.light if light_offset is None else detail.light + light_offset)
    exposure = 1.0 if light_offset is None else _compute_exposure_gain(light_offset[:3], detail.colorfulness)
    coefficients = torch.stack([rotate_light(base, edit.light_rotation) for edit in edits])
    tints, key_angles, key_colors, scalars = [], [], [], []
    for edit, estimated_angles in zip(edits, estimate_light_angles(coefficients), strict=True):
        preset = LIGHT_PRESETS[edit.light_preset] if edit.light_preset else LightPreset(0, 0)
        angles = torch.tensor([preset.azimuth, preset.elevation, 0.0]) if edit.light_preset else estimated_angles
        requested = (edit.light_azimuth, edit.light_elevation)
        for axis, degrees in enumerate(requested):
            if degrees is not None:
                angles[axis] = degrees if edit.absolute else angles[axis] + degrees
        is_replaced = edit.light_preset or edit.light_distance or (edit.absolute and requested != (None, None))
        movement = math.hypot(*(degrees or 0 for degrees in requested)) / _FULL_REPLACEMENT_DEGREES
        key_weight = 1.0 if is_replaced else min(1.0, movement)
        distance_mm = _DISTANT_LIGHT_MM if edit.light_distance is None else _MM_PER_CM * edit.light_distance
        wrap_weight = 0.5 * (edit.light_distance is None)
        tints.append(exposure * edit.light_strength * _parse_linear_color(edit.light_color))
        key_angles.append(angles)
        key_colors.append(_parse_linear_color(preset.color))
        strengths = preset.ambient, preset.brightness, edit.light_specular, edit.light_fill
        scalars.append([key_weight, distance_mm, wrap_weight, *strengths])
    return Lights(coefficients, *map(torch.stack, (tints, key_angles, key_colors)), *torch.tensor(scalars).T)


def estimate_light_angles(coefficients: Tensor) -> Tensor:
    """Return the azimuth, elevation and 0 (B, 3) of `coefficients` (B, 9, 3). Soft light tends towards the camera."""
    constant, y, z, x = coefficients[:, :4].mean(2).unbind(1)
    z = z.clamp(min=0) + constant
    return torch.stack([torch.atan2(x, z), torch.atan2(y, torch.hypot(x, z)), torch.zeros_like(x)], 1).rad2deg()


def _compute_exposure_gain(log_offset: Tensor, colorfulness: Tensor) -> Tensor:
    """Return the limited gain (3,) for `log_offset` (3,)."""
    exposure = log_offset.mean()
    tint = _MAX_LOG_TINT * colorfulness * torch.tanh((log_offset - exposure) / _MAX_LOG_TINT)
    return (_MAX_LOG_EXPOSURE * torch.tanh(exposure / _MAX_LOG_EXPOSURE) + tint).exp()


@functools.lru_cache(32)
def _parse_linear_color(color: str) -> Tensor:
    return (torch.tensor(ImageColor.getrgb(color)) / 255) ** DISPLAY_GAMMA
