"""The frame refiner's frozen feature networks, and the distance between their features."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from mostgan.refinement.network import normalize_channels
from train.objectives.perceptual import load_vgg_stages, standardize_images

VGG_WIDTHS = (64, 128, 256, 512)
DINO_WIDTHS = (384,) * 4
_VGG_LAYERS = ((0, 2), (5, 7), (10, 12, 14), (17, 19, 21))  # to relu4_3
_DINO_LAYERS = (3, 6, 9, 12)
_DINO_PATCH_SIZE_PX = 14


class VggFeatures(nn.Module):
    """VGG-16, from images (B, 3, H, W) in [-1, 1] to normalized features with `VGG_WIDTHS` channels."""

    def __init__(self) -> None:
        super().__init__()
        self.stages = load_vgg_stages(_VGG_LAYERS)

    def forward(self, images: Tensor) -> list[Tensor]:
        features = standardize_images(images / 2 + 0.5)
        outputs = []
        for stage in self.stages:
            features = stage(features)
            outputs.append(normalize_channels(features))
        return outputs


class DinoFeatures(nn.Module):
    """DINOv2-small, from images in [-1, 1] to normalized features with `DINO_WIDTHS` channels. 14 divides H and W."""

    def __init__(self) -> None:
        from transformers import AutoModel

        super().__init__()
        self.network = AutoModel.from_pretrained("facebook/dinov2-small", dtype=torch.float32)

    def forward(self, images: Tensor) -> list[Tensor]:
        states = self.network(standardize_images(images / 2 + 0.5), output_hidden_states=True).hidden_states
        patches = (functional.layer_norm(states[layer][:, 1:], DINO_WIDTHS[:1]) for layer in _DINO_LAYERS)
        return [tokens.mT.unflatten(2, (images.shape[2] // _DINO_PATCH_SIZE_PX, -1)) for tokens in patches]


def compute_weighted_mean(values: Tensor, weights: Tensor) -> Tensor:
    """Return the mean of `values` (B, 1, h, w) times `weights` (B, 1, H, W), which are resized to match."""
    return (values * functional.interpolate(weights, values.shape[-2:])).mean()


def compute_feature_distance(first: list[Tensor], second: list[Tensor], weights: Tensor) -> Tensor:
    """Return the sum over layers of the mean squared difference, under `weights` (B, 1, H, W)."""
    errors = ((a - b).float().square().mean(1, keepdim=True) for a, b in zip(first, second, strict=True))
    return torch.stack([compute_weighted_mean(error, weights) for error in errors]).sum()
