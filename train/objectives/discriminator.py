"""The patch discriminator, the base class of adversarial trainers, and the non-saturating logistic loss."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, Generic, TypedDict, TypeVar

import torch
from accelerate import Accelerator
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.parametrizations import spectral_norm

LEAKY_RELU_SLOPE = 0.2
_MAX_GRADIENT_NORM = 10.0

InputsT = TypeVar("InputsT")


class DiscriminatorInputs(TypedDict):
    """Real and generated images, or their feature maps, each (B, C, H, W)."""

    real: Tensor
    fake: Tensor


def select_vgg_features(pairs: Sequence[tuple[Tensor, Tensor]]) -> DiscriminatorInputs:
    """Return the 128-channel pair among the `pairs` of `VggPairFeatures`."""
    real, fake = pairs[1]
    return DiscriminatorInputs(real=real, fake=fake)


def _build_spectral_conv(input_width: int, output_width: int, kernel_size: int, stride: int = 1) -> nn.Module:
    return spectral_norm(nn.Conv2d(input_width, output_width, kernel_size, stride, kernel_size // 2))


def _build_downsampling_block(input_width: int, output_width: int) -> nn.Module:
    return nn.Sequential(
        _build_spectral_conv(input_width, input_width, 3),
        nn.LeakyReLU(LEAKY_RELU_SLOPE),
        _build_spectral_conv(input_width, output_width, 3, 2),
        nn.LeakyReLU(LEAKY_RELU_SLOPE),
    )


class Discriminator(nn.Module):
    """StyleGAN2's residual discriminator with spectral normalization, which outputs one logit per patch.

    `widths` starts with the input's channel count. Each width after the second halves the resolution.
    """

    def __init__(self, widths: Sequence[int]) -> None:
        super().__init__()
        self.first = _build_spectral_conv(widths[0], widths[1], 1)
        self.last = _build_spectral_conv(widths[-1], 1, 3)
        width_pairs = list(itertools.pairwise(widths[1:]))
        self.skips = nn.ModuleList(
            nn.Sequential(nn.AvgPool2d(2), _build_spectral_conv(*pair, 1)) for pair in width_pairs
        )
        self.blocks = nn.ModuleList(_build_downsampling_block(*pair) for pair in width_pairs)

    def forward(self, inputs: Tensor) -> Tensor:
        features = functional.leaky_relu(self.first(inputs), LEAKY_RELU_SLOPE)
        for block, skip in zip(self.blocks, self.skips, strict=True):
            features = block(features) + skip(features)
        return self.last(features).float()


class AdversarialTrainer(ABC, Generic[InputsT]):
    """A discriminator with its optimizer and losses. `InputsT` is the record that a stage returns for it."""

    discriminator_class: Callable[[Sequence[int]], nn.Module]
    betas = (0.0, 0.99)

    def __init__(self, accelerator: Accelerator, widths: Sequence[int], learning_rate: float) -> None:
        self.accelerator = accelerator
        self.discriminator = self.discriminator_class(widths)
        self.discriminator.to(accelerator.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        optimizer = torch.optim.Adam(self.discriminator.parameters(), learning_rate, betas=self.betas, fused=True)
        self.distributed_discriminator, self.optimizer = accelerator.prepare(self.discriminator, optimizer)

    @abstractmethod
    def compute_generator_losses(self, inputs: InputsT) -> dict[str, Tensor]:
        """Return the named losses whose gradients train the generator."""

    @abstractmethod
    def compute_discriminator_loss(self, inputs: InputsT) -> Tensor:
        """Return the loss whose gradient trains the discriminator."""

    def run_frozen_discriminator(self, *arguments: Any) -> Any:
        """Call the discriminator so that gradients reach its inputs but not its parameters."""
        output = self.discriminator.requires_grad_(False)(*arguments)
        self.discriminator.requires_grad_(True)
        return output

    def update_discriminator(self, inputs: InputsT) -> Tensor:
        """Run one optimizer step of the discriminator, and return its loss."""
        loss = self.compute_discriminator_loss(inputs)
        self.accelerator.backward(loss)
        self.accelerator.clip_grad_norm_(self.discriminator.parameters(), _MAX_GRADIENT_NORM)
        self.optimizer.step()
        self.optimizer.zero_grad()
        return loss.detach()


def compute_logistic_loss(real_logits: Tensor, fake_logits: Tensor) -> Tensor:
    """Return the discriminator's side of the non-saturating logistic loss."""
    return functional.softplus(-real_logits).mean() + functional.softplus(fake_logits).mean()


class LogisticAdversarialTrainer(AdversarialTrainer[DiscriminatorInputs]):
    """The trainer of a `Discriminator`, with the non-saturating logistic loss."""

    discriminator_class = Discriminator

    def compute_generator_losses(self, inputs: DiscriminatorInputs) -> dict[str, Tensor]:
        return {"adversarial": functional.softplus(-self.run_frozen_discriminator(inputs["fake"])).mean()}

    def compute_discriminator_loss(self, inputs: DiscriminatorInputs) -> Tensor:
        logits = self.distributed_discriminator(torch.cat([inputs["real"], inputs["fake"]]).detach())
        return compute_logistic_loss(*logits.chunk(2))
