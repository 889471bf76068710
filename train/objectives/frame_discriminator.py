"""The frame refiner's projected discriminator and its adversarial trainer."""

from collections.abc import Sequence
from typing import TypedDict

import torch
from accelerate import Accelerator
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.parametrizations import spectral_norm

from train.objectives.discriminator import LEAKY_RELU_SLOPE, AdversarialTrainer
from train.objectives.frame_losses import DINO_WIDTHS, compute_weighted_mean
from train.objectives.gradient_balancer import GradientBalancer

#: For each input width, the output width, kernel size and stride of the layers of its discriminator head.
_HEAD_LAYERS = {
    3: ((48, 4, 2), (96, 4, 2), (192, 4, 2), (192, 3, 1)),
    128: ((96, 2, 2), (128, 4, 2)),
    256: ((192, 2, 2), (192, 3, 1)),
    512: ((256, 1, 1), (256, 4, 2), (256, 3, 1)),
    384: ((384, 1, 1), (256, 3, 1), (256, 3, 1)),
}


class FrameDiscriminatorInputs(TypedDict):
    """The inputs of each discriminator head, with the weights (B, 1, h, w) of their patches."""

    real: list[Tensor]  # the pixels, then the feature maps
    fake: list[Tensor]
    real_weights: Tensor
    fake_weights: Tensor
    output: Tensor  # (B, 3, H, W) the refiner's image, on which gradients are balanced


def _build_head(width: int) -> nn.Sequential:
    layers: list[nn.Module] = []
    for output_width, kernel_size, stride in _HEAD_LAYERS[width]:
        convolution = nn.Conv2d(width, output_width, kernel_size, stride, (kernel_size - 1) // 2)
        layers += [spectral_norm(convolution), nn.LeakyReLU(LEAKY_RELU_SLOPE)]
        width = output_width
    return nn.Sequential(*layers, spectral_norm(nn.Conv2d(width, 1, 1)))


class ProjectedDiscriminator(nn.Module):
    """One patch discriminator for the pixels and for each frozen feature map (Sauer et al., 2021)."""

    def __init__(self, widths: Sequence[int]) -> None:
        super().__init__()
        self.heads = nn.ModuleList(map(_build_head, widths))

    def forward(self, inputs: list[Tensor]) -> list[Tensor]:
        """Map each (B, width, H, W) of `inputs` to logits (B, 1, h, w)."""
        return [head(features).float() for head, features in zip(self.heads, inputs, strict=True)]


class FrameAdversarialTrainer(AdversarialTrainer[FrameDiscriminatorInputs]):
    """The trainer of a `ProjectedDiscriminator`, with a spatially weighted hinge loss."""

    discriminator_class = ProjectedDiscriminator

    def __init__(self, accelerator: Accelerator, widths: Sequence[int], learning_rate: float) -> None:
        super().__init__(accelerator, widths, learning_rate)
        names_by_width = {3: "adversarial", DINO_WIDTHS[0]: "adversarial_dino"}
        self.loss_names = [names_by_width.get(width, "adversarial_vgg") for width in widths]
        self.gradient_balancer = GradientBalancer(accelerator)

    def compute_generator_losses(self, inputs: FrameDiscriminatorInputs) -> dict[str, Tensor]:
        losses: dict[str, Tensor] = {}
        for name, logits in zip(self.loss_names, self.run_frozen_discriminator(inputs["fake"]), strict=True):
            loss = compute_weighted_mean(functional.softplus(-logits), inputs["fake_weights"])
            losses[name] = losses.get(name, 0) + loss
        return self.gradient_balancer(losses, inputs["output"])

    def compute_discriminator_loss(self, inputs: FrameDiscriminatorInputs) -> Tensor:
        features = [torch.cat([real, fake.detach()]) for real, fake in zip(inputs["real"], inputs["fake"], strict=True)]
        weight_maps = (inputs["real_weights"], inputs["fake_weights"])
        weights = torch.cat([maps / maps.mean().clamp(min=1e-3) for maps in weight_maps])
        signs = torch.ones_like(weights[:, :, :1, :1])
        signs[: len(signs) // 2] = -1
        hinge_losses = ((1 + signs * logits).relu() for logits in self.distributed_discriminator(features))
        return torch.stack([compute_weighted_mean(loss, weights) for loss in hinge_losses]).mean()
