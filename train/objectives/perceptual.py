"""Perceptual and texture losses on VGG-16 features."""

from collections.abc import Sequence

import safetensors.torch
import torch
from huggingface_hub import hf_hub_download
from torch import Tensor, nn

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)
_VGG_LAYERS = ((0, 2), (5, 7), (10,))  # to relu3_1
_FEATURE_MAGNITUDES = (0.6, 1.3, 1.8)  # typical of each stage

FeaturePair = tuple[Tensor, Tensor]  # of the real and the generated images


def standardize_images(images: Tensor) -> Tensor:
    """Convert `images` (B, 3, H, W) from 0 to 1 into the input of an ImageNet network."""
    channels = zip(images.unbind(1), IMAGENET_MEAN, IMAGENET_STD, strict=True)
    return torch.stack([(values - mean) / deviation for values, mean, deviation in channels], 3).permute(0, 3, 1, 2)


def _compute_l1_distance(first: Tensor, second: Tensor) -> Tensor:
    """Return the mean absolute difference. Reducing in memory order makes the gradient several times faster."""
    return (first - second).permute(0, 2, 3, 1).abs().mean().float()


def _compute_gram_distance(first: Tensor, second: Tensor) -> Tensor:
    """Return the distance between Gram matrices (Gatys et al., 2015), in the units of the features."""
    first_gram, second_gram = (
        maps.flatten(2).float() @ maps.flatten(2).float().mT / maps[0, 0].numel() for maps in (first, second)
    )
    return ((first_gram - second_gram).abs().mean((1, 2)) / (first_gram.mean((1, 2)) + 0.1).sqrt()).mean()


def load_vgg_stages(layer_indices: Sequence[Sequence[int]]) -> nn.ModuleList:
    """Return one module of ImageNet VGG-16 for each resolution, with the convolutions that `layer_indices` lists."""
    weights = safetensors.torch.load_file(hf_hub_download("timm/vgg16.tv_in1k", "model.safetensors"))
    stages = nn.ModuleList()
    for indices in layer_indices:
        layers: list[nn.Module] = [nn.MaxPool2d(2)] if indices[0] else []
        for index in indices:
            state = {key: weights[f"features.{index}.{key}"] for key in ("weight", "bias")}
            layers += [nn.Conv2d(state["weight"].shape[1], len(state["bias"]), 3, padding=1), nn.ReLU(True)]
            layers[-2].load_state_dict(state)
        stages.append(nn.Sequential(*layers))
    return stages


class VggPairFeatures(nn.Module):
    """The first layers of VGG-16, applied to a real and a generated batch."""

    def __init__(self) -> None:
        super().__init__()
        self.stages = load_vgg_stages(_VGG_LAYERS)

    def forward(self, real: Tensor, fake: Tensor) -> list[FeaturePair]:
        """Return each stage's features of `real` and `fake` (B, 3, S, S). The second's are (B, 128, S / 2, S / 2)."""
        pairs = [(standardize_images(real), standardize_images(fake))]
        for stage in self.stages:
            real_features, fake_features = pairs[-1]
            pairs.append((stage(real_features), stage(fake_features)))
        return pairs[1:]


def compute_perceptual_loss(pairs: list[FeaturePair]) -> Tensor:
    """Return the mean L1 distance within the `pairs` of `VggPairFeatures`."""
    distances = [_compute_l1_distance(*pair) / scale for pair, scale in zip(pairs, _FEATURE_MAGNITUDES, strict=True)]
    return torch.stack(distances).mean()


def compute_squared_perceptual_loss(pairs: list[FeaturePair]) -> Tensor:
    """Return the mean squared distance within `pairs`, as in equation 15."""
    return torch.stack([(real - fake).float().square().mean() for real, fake in pairs]).mean()


def compute_texture_loss(pairs: list[FeaturePair]) -> Tensor:
    """Return the mean Gram distance within `pairs`, which compares features' correlations and not their positions."""
    distances = [_compute_gram_distance(*pair) / scale for pair, scale in zip(pairs, _FEATURE_MAGNITUDES, strict=True)]
    return torch.stack(distances).mean()
