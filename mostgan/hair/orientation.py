"""Estimate the orientation of strands, and convolve noise along it.

An orientation has no sign, so it is stored as (cos 2θ, sin 2θ), with θ clockwise from the x axis.
"""

import math

import cv2
import numba
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from mostgan.imaging.arrays import to_float32
from mostgan.imaging.color import to_log_color
from mostgan.imaging.filters import blur_array
from mostgan.runtime.devices import copy_to_device

#: For each channel of strand noise, the width of its strands and their length in each direction.
_STRAND_WIDTHS_PX = (0.3, 0.7, 1.5, 3.2, 0.5, 1.3)
_STRAND_LENGTHS_PX = (9, 18, 18, 24, 1, 3)
STRAND_NOISE_CHANNEL_COUNT = len(_STRAND_WIDTHS_PX)


def estimate_orientation(image: np.ndarray, mask: np.ndarray, sigma: float) -> np.ndarray:
    """Return (H, W, 2) orientations by the structure tensor of `image` (H, W, 3). Their norm is the coherence."""
    log_gray = to_log_color(image.mean(2, dtype=np.float32))
    x, y = (cv2.Scharr(log_gray, cv2.CV_32F, axis, 1 - axis) * mask for axis in (1, 0))
    structure = blur_array(np.dstack([y * y - x * x, -2 * x * y, x * x + y * y]), sigma)
    orientation, energy = np.split(structure, [2], 2)
    return orientation / (energy + 1e-3)


def to_double_angle(directions: np.ndarray) -> np.ndarray:
    """Convert the vectors `directions` (..., 2) to unit orientations."""
    x, y = np.moveaxis(directions, -1, 0)
    return np.stack([x * x - y * y, 2 * x * y], -1) / (x * x + y * y + 1e-9)[..., None]


def generate_strand_noise(
    field: np.ndarray,
    rng: np.random.Generator,
    channel_count: int = STRAND_NOISE_CHANNEL_COUNT,
    length_scale: float = 1.0,
) -> np.ndarray:
    """Return (H, W, `channel_count`) noise, convolved along the orientation `field` (H, W, 2)."""
    noise = torch.tensor(generate_isotropic_noise(field.shape[:2], rng, channel_count)).permute(2, 0, 1)
    strands = convolve_along_field(torch.tensor(field).permute(2, 0, 1), noise, length_scale)
    return strands.permute(1, 2, 0).contiguous().numpy()


def generate_isotropic_noise(
    shape: tuple[int, ...], rng: np.random.Generator, channel_count: int = STRAND_NOISE_CHANNEL_COUNT
) -> np.ndarray:
    """Return (*`shape`, `channel_count`) Gaussian noise, blurred to each channel's strand width."""
    widths = _STRAND_WIDTHS_PX[:channel_count]
    return np.dstack([blur_array(rng.standard_normal(shape, np.float32), width) for width in widths])


def convolve_along_field(field: Tensor, noise: Tensor, length_scale: float = 1.0) -> Tensor:
    """Convolve `noise` (C, H, W) along the orientation `field` (2, H, W), and normalize it to unit variance."""
    angles = torch.atan2(field[1], field[0]).float() / 2
    directions = torch.stack([angles.cos(), angles.sin()])
    noise = noise.contiguous()
    lengths = np.array([round(length_scale * length) for length in _STRAND_LENGTHS_PX[: len(noise)]])
    weights = to_float32(1 - np.arange(lengths.max())[:, None] / lengths).clip(min=0)
    if noise.is_cpu:
        strands = torch.from_numpy(_integrate_streamlines_numba(noise.numpy(), directions.numpy(), weights))
    else:
        strands = _integrate_streamlines_torch(noise, directions, copy_to_device(weights, noise.device))
    return strands / strands.std((1, 2), correction=0, keepdim=True)


def _integrate_streamlines_torch(noise: Tensor, directions: Tensor, weights: Tensor) -> Tensor:
    """Compute `_integrate_streamlines_numba` for all pixels at once. Streamlines end on a border of zeros."""
    _, height, width = noise.shape
    flat_noise, flat_directions = (functional.pad(maps, (1, 1, 1, 1)).flatten(1).T for maps in (noise, directions))
    centers = (torch.arange(length, device=noise.device) + 1.5 for length in (height, width))
    positions = torch.cartesian_prod(*centers).flip(1)
    steps = torch.stack([directions, -directions]).flatten(2).mT
    path_indices = []
    for _ in weights:
        positions = positions + steps
        column, row = positions.long().unbind(2)
        path_indices.append(column.add(row, alpha=width + 2))
        tangents = flat_directions[path_indices[-1]]
        steps = tangents.where((tangents * steps).sum(2, keepdim=True) >= 0, -tangents)
    return noise + (flat_noise[torch.stack(path_indices)] * weights[:, None, None]).sum((0, 1)).T.reshape_as(noise)


@numba.njit(cache=True, nogil=True, fastmath=True)
def _integrate_streamlines_numba(noise: np.ndarray, directions: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Compute the line integral convolution (Cabral and Leedom, 1993) of `noise`, with `weights` (steps, C)."""
    channel_count, height, width = noise.shape
    flat_noise = noise.reshape(channel_count, -1)
    directions_x, directions_y = directions.reshape(2, -1)
    result = noise.copy()
    indices = np.empty(width, np.uint32)
    for row in range(height):
        for sign in (np.float32(-1), np.float32(1)):
            # A row's streamlines advance together, in loops simple enough to vectorize.
            x = np.arange(width).astype(np.float32) + np.float32(0.5)
            y = np.full(width, row + 0.5, np.float32)
            dx, dy = sign * directions[0, row], sign * directions[1, row]
            is_active = np.ones(width, np.float32)
            for step_weights in weights:
                for i in range(width):
                    x[i], y[i] = x[i] + dx[i], y[i] + dy[i]
                    is_inside = (y[i] >= 0) & (y[i] < height) & (x[i] >= 0) & (x[i] < width)
                    is_active[i] *= np.float32(is_inside)
                    indices[i] = (np.int32(y[i]) * width + np.int32(x[i])) * is_inside
                for i in range(width):
                    tangent_x, tangent_y = directions_x[indices[i]], directions_y[indices[i]]
                    tangent_sign = np.float32(math.copysign(1, dx[i] * tangent_x + dy[i] * tangent_y))
                    dx[i], dy[i] = tangent_sign * tangent_x, tangent_sign * tangent_y
                for channel in np.flatnonzero(step_weights):
                    sums, values, weight = result[channel, row], flat_noise[channel], step_weights[channel]
                    for i in range(width):
                        sums[i] += values[indices[i]] * weight * is_active[i]
    return result
