"""Draw random scalars, noise fields and regions, independently for each image of a batch."""

import torch
from torch import Tensor
from torch.nn import functional

_FEATHER_WIDTH_RANGE_PX = (2, 8)


class PerImageSampler:
    """A source of random values that broadcast against the square `images` (B, C, S, S)."""

    def __init__(self, images: Tensor, generator: torch.Generator) -> None:
        self.batch_size = len(images)
        self.image_size = images.shape[-1]
        self.generator = generator

    def draw_uniform(self, low: float = 0.0, high: float = 1.0, channel_count: int = 1) -> Tensor:
        """Return (B, `channel_count`, 1, 1) values from `low` to `high`."""
        values = torch.empty(self.batch_size, channel_count, 1, 1, device=self.generator.device)
        return values.uniform_(low, high, generator=self.generator)

    def draw_flag(self, probability: float) -> Tensor:
        """Return (B, 1, 1, 1) floats that are 1 with `probability`, and otherwise 0."""
        return (self.draw_uniform() < probability).float()

    def draw_category(self, *probabilities: float) -> Tensor:
        """Return (B, 1, 1, 1) indices into `probabilities`, as floats."""
        value = self.draw_uniform()
        return torch.stack([value > sum(probabilities[:end]) for end in range(1, len(probabilities))]).sum(0).float()

    def draw_noise(self, cell_count: int, channel_count: int = 1) -> Tensor:
        """Return (B, `channel_count`, S, S) Gaussian noise with `cell_count` independent values along a side."""
        shape = self.batch_size, channel_count, cell_count, cell_count
        noise = torch.randn(shape, generator=self.generator, device=self.generator.device)
        if cell_count == self.image_size:
            return noise
        return functional.interpolate(noise, self.image_size, mode="bicubic")

    def draw_region(self, distance: Tensor, min_radius: float, max_radius: float) -> Tensor:
        """Return a feathered mask of the pixels whose `distance` (B, 1, S, S) is below a random radius."""
        radius = self.draw_uniform(min_radius, max_radius)
        return ((radius - distance) / self.draw_uniform(*_FEATHER_WIDTH_RANGE_PX) + 0.5).clamp(0, 1)
