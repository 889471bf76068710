"""pi-GAN's discriminator, which also estimates the pose, and its adversarial trainer."""

import itertools
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from train.objectives.discriminator import (
    LEAKY_RELU_SLOPE,
    AdversarialTrainer,
    DiscriminatorInputs,
    compute_logistic_loss,
)

FADE_IN_STEPS = 5000  # of the paper's steps, over which the first block is blended in
_POSE_LOSS_WEIGHT = 15.0
_R1_LOSS_WEIGHT = 0.1


class PoseDiscriminatorInputs(DiscriminatorInputs):
    """Images (B, 3, S, S) from 0 to 1, with the poses of the generated ones."""

    angles: Tensor | None  # (B, 2) yaw and pitch in radians; None disables the pose loss of both networks
    step: Tensor  # () the training progress, in the paper's steps


class _CoordConv(nn.Conv2d):
    """A convolution that also takes each pixel's coordinates, followed by a leaky ReLU."""

    def __init__(self, input_width: int, output_width: int, stride: int) -> None:
        super().__init__(input_width + 2, output_width, 3, stride, 1)

    def forward(self, features: Tensor) -> Tensor:
        axis = torch.linspace(-1, 1, features.shape[-1], device=features.device, dtype=features.dtype)
        coordinates = torch.stack(torch.meshgrid(axis, axis, indexing="xy")).expand(len(features), -1, -1, -1)
        return functional.leaky_relu(super().forward(torch.cat([features, coordinates], 1)), LEAKY_RELU_SLOPE)


class PoseDiscriminator(nn.Module):
    """A residual discriminator. Each of `widths` after the first halves the resolution, which must end at 2 px."""

    def __init__(self, widths: Sequence[int]) -> None:
        super().__init__()
        width_pairs = list(itertools.pairwise(widths))
        self.firsts = nn.ModuleList(nn.Conv2d(3, width, 1) for width in widths[:2])
        self.blocks = nn.ModuleList(
            nn.Sequential(_CoordConv(input_width, output_width, 1), _CoordConv(output_width, output_width, 2))
            for input_width, output_width in width_pairs
        )
        self.skips = nn.ModuleList(nn.Conv2d(*pair, 1) for pair in width_pairs)
        self.last = nn.Conv2d(widths[-1], 3, 2)

    def _embed_images(self, images: Tensor, level: int) -> Tensor:
        return functional.leaky_relu(self.firsts[level](2 * images - 1), LEAKY_RELU_SLOPE)

    def forward(self, images: Tensor, fade_in_weight: float) -> tuple[Tensor, Tensor]:
        """Map `images` (B, 3, S, S) from 0 to 1 to logits (B,), and to yaw and pitch (B, 2) in radians."""
        with torch.autocast(images.device.type, enabled=False):  # the R1 penalty needs full precision
            features = self._embed_images(images, 0)
            for index, (block, skip) in enumerate(zip(self.blocks, self.skips, strict=True)):
                features = (block(features) + skip(features[..., ::2, ::2].clone())) / 2**0.5
                if index == 0:
                    features = self._embed_images(functional.avg_pool2d(images, 2), 1).lerp(features, fade_in_weight)
            output = self.last(features).flatten(1)
            return output[:, 0], output[:, 1:]


def compute_gradient_penalty(logits: Tensor, images: Tensor) -> Tensor:
    """Return the unweighted R1 penalty of `logits` (B,) with respect to `images` (B, 3, S, S)."""
    return torch.autograd.grad(logits.sum(), images, create_graph=True)[0].square().sum((1, 2, 3)).mean()


def _compute_fade_in_weight(step: Tensor) -> float:
    return min(1.0, float(step) / FADE_IN_STEPS)


class PoseAdversarialTrainer(AdversarialTrainer[PoseDiscriminatorInputs]):
    """The trainer of a `PoseDiscriminator`, with the logistic, R1 and pose losses."""

    discriminator_class = PoseDiscriminator
    betas = (0.0, 0.9)

    def compute_generator_losses(self, inputs: PoseDiscriminatorInputs) -> dict[str, Tensor]:
        logits, angles = self.run_frozen_discriminator(inputs["fake"], _compute_fade_in_weight(inputs["step"]))
        losses = {"adversarial": functional.softplus(-logits).mean()}
        if inputs["angles"] is not None:
            losses["pose"] = functional.mse_loss(angles, inputs["angles"])
        return losses

    def compute_discriminator_loss(self, inputs: PoseDiscriminatorInputs) -> Tensor:
        real = inputs["real"].detach().requires_grad_(True)
        images = torch.cat([real, inputs["fake"].detach()])
        logits, angles = self.distributed_discriminator(images, _compute_fade_in_weight(inputs["step"]))
        real_logits, fake_logits = logits.chunk(2)
        loss = compute_logistic_loss(real_logits, fake_logits)
        loss = loss + _R1_LOSS_WEIGHT * compute_gradient_penalty(real_logits, real)
        if inputs["angles"] is None:
            return loss
        return loss + _POSE_LOSS_WEIGHT * functional.mse_loss(angles[len(real) :], inputs["angles"])
