"""Resize batches of square (B, C, S, S) maps."""

from torch import Tensor
from torch.nn import functional


def resize_maps(maps: Tensor, size: int) -> Tensor:
    """Resize `maps` to `size` per side: down by area averaging, up by bilinear interpolation."""
    if maps.shape[-1] >= size:
        return functional.adaptive_avg_pool2d(maps, size) if maps.shape[-1] > size else maps
    return functional.interpolate(maps, (size, size), mode="bilinear")
