"""Convert between uint8 pixels with straight alpha and float32 images with premultiplied alpha."""

import cv2
import numpy as np
import torch
from torch import Tensor

from mostgan.imaging.arrays import ArrayT

_UNCHANGED_TOLERANCE = 0.4  # of 255


def _multiply_by_alpha(values: ArrayT) -> ArrayT:
    if values.shape[-1] == 4:
        values[..., :3] *= values[..., 3:] / 255  # type: ignore[assignment]
    return values


def premultiply_alpha(pixels: np.ndarray) -> np.ndarray:
    """Convert `pixels` (H, W, 3 or 4) to float32 of the same shape."""
    return _multiply_by_alpha(pixels.astype(np.float32))


def load_premultiplied(pixels: Tensor) -> Tensor:
    """Convert `pixels` ([B,] H, W, 3 or 4) to float32 ([B,] 3 or 4, H, W)."""
    images = pixels.movedim(-1, -3).to(torch.float32, memory_format=torch.contiguous_format)
    _multiply_by_alpha(images.movedim(-3, -1))
    return images


def store_unpremultiplied(pixels: Tensor, images: Tensor) -> None:
    """Write `images` ([B,] C, H, W) into `pixels` ([B,] H, W, C). An unchanged transparent pixel keeps its color."""
    if images.shape[-3] == 4:
        is_unchanged = (images - load_premultiplied(pixels)).abs().amax(-3, keepdim=True) < _UNCHANGED_TOLERANCE
        color, alpha = images.split(3, -3)
        straight = torch.cat([color * 255 / alpha.clamp(min=0.5), alpha], -3)
        images = torch.where(is_unchanged, pixels.movedim(-1, -3), straight)
    if not images.is_cpu:
        pixels.copy_(images.round().clamp_(0, 255).movedim(-3, -1))
        return
    planes = images.clamp(min=0).numpy()
    for index in np.ndindex(planes.shape[:-3]):  # OpenCV rounds, saturates and interleaves three times as fast
        pixels[index] = torch.from_numpy(cv2.merge([cv2.convertScaleAbs(plane) for plane in planes[index]]))
