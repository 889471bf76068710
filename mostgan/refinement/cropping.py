"""Resample frames and blur levels to the upright crop on which the refiner runs."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from mostgan.imaging.crop import transform_points
from mostgan.imaging.region import ImageRegion
from mostgan.io.image import BACKGROUND_GRAY_LEVEL
from mostgan.refinement.output import RenderOutput
from mostgan.render.filters import apply_affine_transform, invert_affine_transform, warp_image
from mostgan.runtime.devices import copy_to_device

#: Frames within these densities, in pixels per mm, are refined without resampling: in one pass, and in two.
ONE_PASS_DENSITIES, TWO_PASS_DENSITIES = (0.75, 1.25), (1.5, 2.2)
MIN_BLUR_LEVEL = 0.01
UNIT_SQUARE = np.array([(0, 0), (1, 0), (0, 1), (1, 1)])
_MAX_UNCORRECTED_ROLL_RADIANS = math.radians(25)
_CONTEXT_PX, _SAMPLING_MARGIN_PX = 24, 4
_NETWORK_STRIDE_PX, _MIN_STRIDE_COUNT = 16, 4
_MAX_UNFILTERED_STEP_PX = 1.1


class WorkingCrop(NamedTuple):
    """An upright rectangle of the frames, in the refiner's pixels."""

    matrix: np.ndarray  # (2, 3) from those pixels to the frames'
    region: ImageRegion  # relative to the head, so that the noise does not move when the rectangle changes
    upscale_factor: int  # 2 if the upsampler follows, and else 1


def compose_affine_transforms(outer: np.ndarray, inner: np.ndarray) -> np.ndarray:
    return outer @ np.vstack([inner, (0, 0, 1)])


def choose_crop(render: RenderOutput, levels: Tensor) -> WorkingCrop | None:
    """Return the crop around the pixels with positive `levels` (B, 1, S, S), or None if the frames show none."""
    upscale_factor = 1 if render.pixels_per_mm <= ONE_PASS_DENSITIES[1] else 2
    densities = ONE_PASS_DENSITIES if upscale_factor == 1 else TWO_PASS_DENSITIES
    scale = render.pixels_per_mm / (np.clip(render.pixels_per_mm, *densities) / upscale_factor)
    roll = math.atan2(render.crop_transform[1, 0], render.crop_transform[0, 0])
    if abs(residual := math.remainder(roll, math.pi / 2)) < _MAX_UNCORRECTED_ROLL_RADIANS:
        roll -= residual  # a multiple of 90° needs no interpolation
    cos, sin = scale * math.cos(roll), scale * math.sin(roll)
    matrix = np.column_stack([(cos, sin), (-sin, cos), render.crop_transform[:, 2].round()])

    centers = (levels.amax((0, 1)) > MIN_BLUR_LEVEL).nonzero().flip(1).T + 0.5
    positions, frame_size = apply_affine_transform(render.crop_transform, centers), render.frames.shape[2:0:-1]
    positions = positions[:, ((positions >= 0) & (positions <= torch.tensor(frame_size)[:, None])).all(0)]
    if not positions.numel():
        return None
    to_crop = invert_affine_transform(matrix)
    corners = transform_points(to_crop, UNIT_SQUARE * frame_size).round().astype(int)
    origin, (width, height) = corners.min(0), np.ptp(corners, 0)
    positions = apply_affine_transform(to_crop, positions).T - torch.from_numpy(origin)
    bounds = ImageRegion.from_points(positions, _CONTEXT_PX, (height, width))
    left, top = (edge - edge % _NETWORK_STRIDE_PX for edge in (bounds.left, bounds.top))
    width, height = (
        _NETWORK_STRIDE_PX * max(math.ceil(length / _NETWORK_STRIDE_PX), _MIN_STRIDE_COUNT)
        for length in (bounds.right - left, bounds.bottom - top)
    )
    region = ImageRegion(left, top, left + width, top + height).translate_by(*map(int, origin))
    matrix[:, 2] = matrix @ (region.left, region.top, 1)
    return WorkingCrop(matrix, region, upscale_factor)


def resample_bicubic(images: Tensor, matrix: np.ndarray, shape: tuple[int, int]) -> Tensor:
    """Warp `images` (B, C, H, W) to `shape` without aliasing. `matrix` maps the result to `images`."""
    if (step := math.hypot(*matrix[:, 0])) > _MAX_UNFILTERED_STEP_PX:
        size = [max(1, round(side / step)) for side in images.shape[2:]]
        matrix = matrix * np.divide(size, images.shape[2:])[::-1, None]
        images = functional.interpolate(images, size, mode="bicubic", antialias=True)
    return warp_image(images, matrix, shape, cubic=True)


def crop_frames(frames: Tensor, matrix: np.ndarray, shape: tuple[int, int]) -> Tensor:
    """Return (B, 3, h, w) from 0 to 255 of `frames` (B, H, W, 3 or 4), with any transparent pixels over gray."""
    corners = torch.from_numpy(transform_points(matrix, UNIT_SQUARE * shape[::-1]))
    region = ImageRegion.from_points(corners, _SAMPLING_MARGIN_PX, frames.shape[1:])
    images = region.crop_frames(frames).movedim(3, 1).to(torch.float32, memory_format=torch.contiguous_format)
    if images.shape[1] == 4:
        images = images[:, :3].sub_(BACKGROUND_GRAY_LEVEL).mul_(images[:, 3:] / 255).add_(BACKGROUND_GRAY_LEVEL)
    return resample_bicubic(images, matrix - np.c_[np.zeros((2, 2)), region[:2]], shape)


def crop_levels(render: RenderOutput, levels: Tensor, matrix: np.ndarray, shape: tuple[int, int]) -> Tensor:
    """Resample `levels` (B, 1, S, S) of `render` to (B, 1, h, w). `matrix` maps those pixels to the frames'."""
    padded = functional.pad(copy_to_device(levels, render.frames.device), (1, 1, 1, 1))
    to_levels = compose_affine_transforms(invert_affine_transform(render.crop_transform), matrix)
    return warp_image(padded, to_levels + [(0, 0, 1)], shape)
