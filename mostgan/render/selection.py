"""Subsets of the pixels of a batch of frames.

A CPU gathers the selected pixels. A GPU processes all pixels and masks the result, because counting the selected ones
would synchronize with the host.
"""

import itertools
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from mostgan.render.filters import sample_image
from mostgan.runtime.devices import copy_to_device


class PixelSelection:
    """The P' of P pixels where `mask` (P,) is true. `frame_sizes` counts the P pixels of each consecutive frame."""

    def __init__(self, mask: Tensor, frame_sizes: Sequence[int]) -> None:
        self.mask, self.frame_sizes = mask, list(frame_sizes)
        self.indices: Tensor | None = None
        if mask.is_cpu:
            indices = np.flatnonzero(mask.numpy())
            self.indices = torch.from_numpy(indices)
            self.frame_sizes = np.diff(indices.searchsorted([0, *itertools.accumulate(frame_sizes)])).tolist()

    def select_subset(self, mask: Tensor) -> "PixelSelection":
        """Return the selected pixels where `mask` (P',) is true."""
        return PixelSelection(mask, self.frame_sizes)

    def gather_values(self, values: Tensor) -> Tensor:
        """Convert `values` (..., P) to (..., P')."""
        if self.indices is None:
            return values
        if len(self.indices) == len(self.mask):
            return values.clone()
        return values.gather(-1, self.indices.expand(*values.shape[:-1], -1))

    def scatter_values(self, destination: Tensor, values: Tensor) -> Tensor:
        """Write `values` (C, P') into `destination` (C, P), and return it."""
        if self.indices is None:
            return destination.copy_(torch.where(self.mask, values, destination))
        if len(self.indices) == len(self.mask):
            return destination.copy_(values)
        return destination.scatter_(1, self.indices.expand(len(destination), -1), values)

    def expand_frame_values(self, values: Tensor) -> Tensor:
        """Convert the host's `values` (B, C) to (C, P'), or to (C, 1) if B is 1."""
        columns = copy_to_device(values, self.mask.device).T
        if len(values) == 1:
            return columns
        if self.indices is None:
            return columns[..., None].expand(-1, -1, self.frame_sizes[0]).flatten(1)
        return columns.repeat_interleave(torch.tensor(self.frame_sizes), 1)

    def sample_frames(self, images: Tensor | list[Tensor], positions: Tensor, cubic: bool = False) -> Tensor:
        """Sample each frame's image (C, H, W) at its `positions` (2, P'), as (C, P'). One image serves every frame."""
        if len(images) == 1:
            return sample_image(images[0], positions, cubic)
        if self.indices is None:
            batch = images if isinstance(images, Tensor) else torch.stack(images)
            values = sample_image(batch, positions.unflatten(1, (len(batch), -1)).transpose(0, 1), cubic)
            return values.transpose(0, 1).flatten(1)
        pairs = zip(images, positions.split(self.frame_sizes, 1), strict=True)
        return torch.cat([sample_image(image, frame_positions, cubic) for image, frame_positions in pairs], 1)
