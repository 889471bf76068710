"""Normalized convolution (Knutsson and Westin, 1993): a local mean under per-pixel weights."""

from collections.abc import Callable

import torch
from torch import Tensor


def convolve_normalized(
    maps: Tensor, weights: Tensor, linear_filter: Callable[[Tensor], Tensor], epsilon: float = 0.0
) -> Tensor:
    """Return the local mean of `maps` (G × C, H, W), each group of C channels under its channel of `weights` (G, H, W).

    `linear_filter` acts on each channel separately, and may resize. `epsilon` is added to the filtered weights.
    """
    group_size = len(maps) // len(weights)
    weighted_maps = maps * weights.repeat_interleave(group_size, 0)
    sums, weight_sums = linear_filter(torch.cat([weighted_maps, weights])).split([len(maps), len(weights)])
    return sums / (weight_sums + epsilon).repeat_interleave(group_size, 0)
