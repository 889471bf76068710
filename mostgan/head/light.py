"""Encode a light as 27 values, shade with it, and fit it to a photo.

The values are the log of each channel's level, then that channel's eight higher harmonics over its level. So
exposure and white balance change only the first three, and no prior on the rest can darken or lighten skin.
"""

import functools
import math

import torch
from torch import Tensor
from torch.nn import functional

from mostgan.render.camera import direction
from mostgan.render.shading import DISPLAY_GAMMA, directional_light, evaluate_sh_basis, make_ambient_light, rotate_light
from mostgan.runtime.devices import copy_to_device

#: A level is the mean shading over the image of a sphere; these are the harmonics' means over that image.
_SPHERE_MEAN_SH = torch.tensor([1, 0, 2 / math.sqrt(3), 0, 0, 0, math.sqrt(5) / 4, 0, 0]) / math.sqrt(4 * math.pi)
_DEFAULT_AMBIENT_STRENGTH = 0.6
_DEFAULT_KEY_STRENGTH = 0.5
_DEFAULT_KEY_DEGREES = (0, 15)  # azimuth and elevation
_SOFTPLUS_BETA = 12
_MIN_LINEAR_SHADING = 0.004

_PRIOR_WEIGHTS = torch.tensor([0.0] + [0.0003] * 3 + [0.0015] * 5)  # per harmonic, towards the initial light
_CHROMA_PENALTY = 0.02  # on the differences between the three channels' higher harmonics
_REWEIGHTING_ITERATIONS = 2
_MAX_OBSERVED_SHADING = 5
_ROBUST_LOSS_SCALE = 0.6
_SHADOW_WEIGHT_OFFSET = 0.15


def encode_light(coefficients: Tensor) -> Tensor:
    """Convert spherical harmonic `coefficients` (..., 9, 3) to (..., 27) values."""
    level = (_SPHERE_MEAN_SH.to(coefficients) @ coefficients).clamp(min=1e-4)
    return torch.cat([level.log(), (coefficients[..., 1:, :] / level[..., None, :]).flatten(-2)], -1)


def decode_light(light: Tensor) -> Tensor:
    """Convert `light` (..., 27) to (..., 9, 3) coefficients; the inverse of `encode_light`."""
    sphere_mean = copy_to_device(_SPHERE_MEAN_SH, light.device).to(light)
    log_level, harmonics = _split_light(light)
    higher = harmonics.unflatten(-1, (8, 3))
    constant = (1 - sphere_mean[1:] @ higher) / sphere_mean[0]
    return torch.cat([constant[..., None, :], higher], -2) * log_level[..., None, :].exp()


def decode_normalized_light(light: Tensor) -> Tensor:
    """Convert `light` (..., 27) to (..., 9, 3) coefficients of level 1."""
    _, harmonics = _split_light(light)
    return decode_light(functional.pad(harmonics, (3, 0)))


def _split_light(light: Tensor) -> tuple[Tensor, Tensor]:
    """Return the (..., 3) log levels and the (..., 24) higher harmonics of `light` (..., 27)."""
    return light[..., :3], light[..., 3:]


@functools.cache
def get_default_light() -> Tensor:
    """Return a (27,) light that is white, of level 1, and mostly frontal."""
    key_light = directional_light(direction(*_DEFAULT_KEY_DEGREES))
    coefficients = make_ambient_light(_DEFAULT_AMBIENT_STRENGTH) + _DEFAULT_KEY_STRENGTH * key_light
    return encode_light(coefficients[:, None].expand(9, 3)) * (torch.arange(27) >= 3)


def compute_shading(lights: Tensor, normals: Tensor) -> Tensor:
    """Return positive (B, 3, H, W) factors on gamma-encoded colors, for `lights` (B, 27) and `normals` (B, 3, H, W)."""
    log_level, _ = _split_light(lights)
    linear = (decode_normalized_light(lights).mT @ evaluate_sh_basis(normals.flatten(2), 1)).view_as(normals)
    log_shading = (functional.softplus(linear, _SOFTPLUS_BETA) + _MIN_LINEAR_SHADING).log()
    return (log_shading + log_level[..., None, None]).div(DISPLAY_GAMMA).exp()


def solve_light(photos: Tensor, albedos: Tensor, normals: Tensor, masks: Tensor, initial_lights: Tensor) -> Tensor:
    """Fit (B, 27) lights to (B, C, H, W) maps by reweighted least squares, regularized towards `initial_lights`."""
    photos = photos.clamp(min=0.01).flatten(2)
    albedos = albedos.flatten(2)
    basis = evaluate_sh_basis(normals.flatten(2), 1)
    weights = (masks + 1e-6).flatten(2) * albedos.detach().mean(1, keepdim=True).square()
    weights = weights / weights.sum(2, keepdim=True)
    level = ((photos * weights).sum(2, keepdim=True) / (albedos * weights).sum(2, keepdim=True)) ** DISPLAY_GAMMA
    observed = ((photos / albedos) ** DISPLAY_GAMMA / level).clamp(max=_MAX_OBSERVED_SHADING)

    identity = torch.eye(3).to(observed)
    higher_order_mask = (_PRIOR_WEIGHTS > 0).to(observed).diag()
    regularizer = torch.kron(_PRIOR_WEIGHTS.to(observed).diag(), identity)
    regularizer = regularizer + _CHROMA_PENALTY * torch.kron(higher_order_mask, identity - 1 / 3)
    coefficients = prior_mean = decode_normalized_light(initial_lights)
    for _ in range(_REWEIGHTING_ITERATIONS):  # an error is more visible in shadow; highlights and beards are outliers
        shading = (coefficients.mT @ basis).detach().mean(1, keepdim=True)
        residual = (observed.detach().mean(1, keepdim=True) - shading) / _ROBUST_LOSS_SCALE
        weighted_basis = basis * (weights / (_SHADOW_WEIGHT_OFFSET + shading.clamp(min=0)) / (1 + residual.square()))
        hessian = torch.kron((weighted_basis @ basis.mT).contiguous(), identity[None]) + regularizer
        rhs = weighted_basis @ (observed - prior_mean.mT @ basis).mT
        coefficients = prior_mean + torch.linalg.solve(hessian, rhs.flatten(1)).view_as(rhs)
    return encode_light(coefficients * level.mT)


def rotate_light_to_image_axes(light: Tensor, angle: float) -> Tensor:
    """Convert `light` (27,) from the axes of a crop that is rotated clockwise by `angle` radians to the image's."""
    return encode_light(rotate_light(decode_light(light), math.degrees(angle)))
