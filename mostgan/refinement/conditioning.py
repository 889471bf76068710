"""The refiner's inputs: a guide image that is low-pass filtered per pixel, and a sketch of the landmarks."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

MAX_BLUR_LEVEL = 4
_INPAINTING_DEPTH = 5  # pyramid levels


class RefinerConditioning(NamedTuple):
    """All that the network receives. H and W are multiples of the network's `stride`."""

    guide: Tensor  # (B, 3, H, W) sRGB from -1 to 1, as `make_guide` returns it
    blur_level: Tensor  # (B, 1, H, W) 0 keeps a pixel; N keeps 1 / 2**N of the resolution
    hole_mask: Tensor  # (B, 1, H, W) 1 where the image holds no information
    sketch: Tensor  # (B, 3, H, W) from 0 to 1, or zeros without landmarks
    noise: Tensor  # (B, 1, H, W) standard normal


def downsample_binomial(images: Tensor) -> Tensor:
    """Halve the resolution of `images` (B, C, H, W) with a [1, 3, 3, 1] filter."""
    padded = functional.pad(images, (1, 1, 1, 1), mode="replicate")
    return functional.avg_pool2d(functional.avg_pool2d(functional.avg_pool2d(padded, 2, 1), 2, 1), 2)


def resize_like(images: Tensor, reference: Tensor) -> Tensor:
    """Resize `images` (B, C, h, w) bilinearly to the height and width of `reference`."""
    return functional.interpolate(images, reference.shape[-2:], mode="bilinear")


def inpaint_holes(images: Tensor, hole_mask: Tensor) -> Tensor:
    """Fill `images` (B, C, H, W) by pull-push interpolation where `hole_mask` (B, 1, H, W) is 1."""
    pyramid = [torch.cat([images, torch.ones_like(hole_mask)], 1) * (1 - hole_mask)]
    for _ in range(_INPAINTING_DEPTH):
        pyramid.append(downsample_binomial(pyramid[-1]))
    mean = pyramid[-1].mean((2, 3), keepdim=True)
    filled = mean[:, :-1] / mean[:, -1:].clamp(min=1e-4)
    for layer in reversed(pyramid):
        color, weight = layer[:, :-1], layer[:, -1:]
        filled = resize_like(filled, layer).lerp(color / weight.clamp(min=1e-4), (2 * weight).clamp(max=1))
    return filled


def blur_by_level(images: Tensor, blur_level: Tensor) -> Tensor:
    """Keep 1 / 2**`blur_level` (B, 1, H, W) of the resolution at each pixel of `images` (B, C, H, W)."""
    pyramid, result = [images], images
    for level in range(MAX_BLUR_LEVEL):
        layer = downsample_binomial(pyramid[-1])
        pyramid.append(layer)
        for finer in reversed(pyramid[:-1]):
            layer = resize_like(layer, finer)
        result = result.lerp(layer, (blur_level - level).clamp(0, 1))
    return result


def make_guide(images: Tensor, blur_level: Tensor, hole_mask: Tensor) -> Tensor:
    """Return `RefinerConditioning.guide` for `images` (B, 3, H, W)."""
    return blur_by_level(inpaint_holes(images, hole_mask), blur_level)
