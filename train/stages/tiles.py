"""Convert image batches to the tiles of a contact sheet."""

import numpy as np
import torch
from torch import Tensor


def concatenate_to_tiles(*images: Tensor) -> list[np.ndarray]:
    """Join the N batches `images`, each (B, 3, S, S) from 0 to 1, into B uint8 tiles (S, N * S, 3)."""
    return list((torch.cat(images, 3).cpu().clamp(0, 1) * 255).byte().permute(0, 2, 3, 1).contiguous().numpy())
