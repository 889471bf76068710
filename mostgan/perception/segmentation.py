"""Segment skin, hair and person in the head crop."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from mostgan.imaging.crop import CropTransform
from mostgan.io.weights import SerializableModule
from mostgan.networks.feature_pyramid import FeaturePyramid
from mostgan.perception.preprocessing import preprocess_images

SKIN_MASK_CHANNEL, HAIR_MASK_CHANNEL, PERSON_MASK_CHANNEL = range(3)
_POSITION_GRID_STRIDE_PX = 16


def make_coordinate_grid(size: int) -> Tensor:
    """Return the x and y (2, size / 16, size / 16) of each stride-16 cell, from -1 to 1 across a crop."""
    cell_centers = (torch.arange(size // _POSITION_GRID_STRIDE_PX) + 0.5) * (2 * _POSITION_GRID_STRIDE_PX) / size - 1
    return torch.stack(torch.meshgrid(cell_centers, cell_centers, indexing="xy"))


class SegmentationNetwork(SerializableModule):
    """A network that predicts skin, hair and person masks, given each cell's position in the head crop."""

    name = "masks"

    def __init__(self, blocks: Sequence[int], widths: Sequence[int], size: int) -> None:
        super().__init__(blocks=blocks, widths=widths, size=size)
        self.input_size = size
        self.backbone = FeaturePyramid(blocks, widths)
        self.position_embedding = nn.Sequential(nn.Conv2d(2, 32, 1), nn.SiLU(), nn.Conv2d(32, 256, 1))
        self.head = nn.Sequential(nn.Conv2d(widths[-1], 3 * 4, 3, padding=1), nn.PixelShuffle(2))

    def forward(self, crops: Tensor, coordinates: Tensor) -> Tensor:
        """Map `crops` (B, 3, H, W) and their `coordinates` (B, 2, H / 16, W / 16) to logits (B, 3, H / 2, W / 2)."""
        return self.head(self.backbone(crops, self.position_embedding(coordinates)))

    @torch.inference_mode()
    def predict_masks(self, image: np.ndarray, crop_transform: CropTransform) -> np.ndarray:
        """Return the probabilities (S, S, 3) of skin, hair and person in the head crop `crop_transform` of `image`."""
        crops = preprocess_images([crop_transform.crop_image(image, self.input_size)])
        logits = self(crops, make_coordinate_grid(self.input_size)[None])
        logits = functional.interpolate(logits, scale_factor=2, mode="bilinear")
        return logits[0].sigmoid().permute(1, 2, 0).contiguous().numpy()
