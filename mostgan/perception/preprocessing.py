"""Convert uint8 images to the normalized input of the perception networks."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

_PIXEL_MEAN, _PIXEL_STD = 114, 58  # approximately those of ImageNet


def preprocess_images(images: Sequence[np.ndarray]) -> Tensor:
    """Stack and normalize B uint8 `images` (H, W, 3) to (B, 3, H, W), in the channels-last memory format."""
    return (torch.from_numpy(np.stack(images)).permute(0, 3, 1, 2).float() - _PIXEL_MEAN) / _PIXEL_STD
