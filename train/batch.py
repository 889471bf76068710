"""The type of a training batch, its random seed, and the conversion of its images to uint8 arrays."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

#: Values are tensors, or dictionaries and named tuples of tensors. The loop moves all of them to the device.
Batch = dict[str, Any]


def sample_seed(rng: np.random.Generator) -> Tensor:
    """Return a batch's "seed", for the random values that are generated on the device."""
    return torch.tensor(rng.integers(2**62))


def denormalize_images(images: Tensor) -> list[np.ndarray]:
    """Invert `preprocess_images`: convert `images` (B, 3, H, W) to B uint8 arrays (H, W, 3)."""
    return list((images.cpu() * 58 + 114).round().byte().permute(0, 2, 3, 1).contiguous().numpy())
