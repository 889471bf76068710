"""Lighting models. Colors are linear, and shading is the factor on an albedo."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from mostgan.render.camera import CAMERA_DISTANCE_MM

DISPLAY_GAMMA = 2.2  # photo values are treated as linear light to the power 1 / DISPLAY_GAMMA
_FLOOR_SOFTNESS, _MIN_SHADING = 0.12, 0.08


def evaluate_sh_basis(normals: Tensor, dim: int = -1) -> Tensor:
    """Return the 9 orthonormal real spherical harmonics of three bands, for unit `normals` of length 3 in `dim`."""
    x, y, z = normals.unbind(dim)
    k0, k1, k2 = (math.sqrt(n / (4 * math.pi)) for n in (1, 3, 15))
    band2 = (x * y, y * z, (3 * z * z - 1) / math.sqrt(12), x * z, (x * x - y * y) / 2)
    return torch.stack([torch.full_like(x, k0), k1 * y, k1 * z, k1 * x, *(k2 * term for term in band2)], dim)


def shade(normals: Tensor, light: Tensor) -> Tensor:
    """Return the shading (..., N, C) of `normals` (..., N, 3) under the coefficients `light` (..., 9, C)."""
    return evaluate_sh_basis(normals) @ light


def compute_floored_shading(normals: Tensor, light: Tensor) -> Tensor:
    """Return `shade` with a smooth lower bound, since dividing by a poorly estimated shadow amplifies noise."""
    shading = shade(normals, light)
    return (shading + (shading.square() + _FLOOR_SOFTNESS).sqrt()) / 2 + _MIN_SHADING


def make_ambient_light(strength: float) -> Tensor:
    """Return the coefficients (9,) whose shading is `strength` for every normal."""
    return torch.tensor([strength * math.sqrt(4 * math.pi)] + [0.0] * 8)


def directional_light(towards: Tensor) -> Tensor:
    """Return coefficients (..., 9) whose shading approximates max(n · `towards`, 0) (Ramamoorthi and Hanrahan 2001)."""
    return evaluate_sh_basis(towards) * math.pi * towards.new_tensor([1] + [2 / 3] * 3 + [1 / 4] * 5)


def rotate_light(light: Tensor, degrees: float) -> Tensor:
    """Rotate the coefficients `light` (9, C) clockwise about the camera's axis."""
    rotated = light.clone()
    for sine_index, cosine_index, order in ((1, 3, 1), (5, 7, 1), (4, 8, 2)):
        cos, sin = math.cos(order * math.radians(degrees)), math.sin(order * math.radians(degrees))
        rotated[cosine_index] = cos * light[cosine_index] + sin * light[sine_index]
        rotated[sine_index] = cos * light[sine_index] - sin * light[cosine_index]
    return rotated


def phong(points: Tensor, normals: Tensor, lamp: Tensor, shininess: float) -> tuple[Tensor, Tensor]:
    """Return the diffuse and specular terms (..., N) at `points` (..., N, 3) of a point light at `lamp`.

    `lamp` is (3,) or (..., 1, 3). Its intensity follows the inverse-square law, and is 1 at the origin.
    """
    offsets = lamp - points
    intensity = lamp.square().sum(-1) / offsets.square().sum(-1)
    light_direction = functional.normalize(offsets, dim=-1)
    view_direction = functional.normalize(points.new_tensor([0, 0, CAMERA_DISTANCE_MM]) - points, dim=-1)
    cosine = (normals * light_direction).sum(-1)
    reflection = 2 * cosine[..., None] * normals - light_direction
    specular = (reflection * view_direction).sum(-1).clamp(min=0) ** shininess
    return intensity * cosine.clamp(min=0), intensity * specular * (cosine > 0)
