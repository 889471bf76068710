"""The albedo generator: a StyleGAN2 (Karras et al., 2020) that generates in the face's atlas."""

import functools
import itertools
import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

ALBEDO_SIZE_PX = 256
LINEAR_ALBEDO_SIZE_PX = 64  # of the linear model's estimate of an albedo
_PUBLISHED_RESOLUTION_COUNT = 7
_LEAKY_RELU_SLOPE = 0.2
_MIN_WEIGHT_MODULATION_SIZE_PX = 64  # from this size, the weights are smaller than the features and cheaper to scale
_GUIDE_GAIN = 4
_TO_RGB_GAIN = 0.3


@functools.cache
def get_fixed_noise() -> Tensor:
    """Return (1, 1, 256, 256) noise that is the same on every run, so that the codes alone determine a face."""
    noise = np.random.default_rng(0).standard_normal((1, 1, ALBEDO_SIZE_PX, ALBEDO_SIZE_PX), np.float32)
    return torch.from_numpy(noise)


class EqualizedLinear(nn.Module):
    """A linear layer with an equalized learning rate."""

    def __init__(self, in_features: int, out_features: int, initial_bias: float = 0.0) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(out_features, in_features))
        self.bias = nn.Parameter(torch.full((out_features,), initial_bias))

    def forward(self, features: Tensor) -> Tensor:
        return functional.linear(features, self.weight / math.sqrt(features.shape[-1]), self.bias)


class StyledConv(nn.Module):
    """A modulated convolution, followed by noise, bias and a leaky ReLU. `upsample` doubles the size."""

    def __init__(self, style_size: int, in_channels: int, out_channels: int, upsample: bool) -> None:
        super().__init__()
        self.upsample = upsample
        self.modulation = EqualizedLinear(style_size, in_channels, 1.0)
        self.weight = nn.Parameter(torch.randn(out_channels, in_channels, 3, 3))
        self.bias_and_noise_scale = nn.Parameter(torch.zeros(2, out_channels))

    def forward(self, features: Tensor, style: Tensor, noise: Tensor) -> Tensor:
        features = self._convolve_modulated(features, style)
        if self.upsample:
            features = functional.interpolate(features, scale_factor=2, mode="bilinear")
        channels_last, size = features.permute(0, 2, 3, 1), features.shape[-1]
        noise = noise[..., -size:, -size:].expand(len(features), -1, -1, -1).reshape(-1, 1)
        ones_and_noise = functional.pad(noise, (1, 0), value=1)
        features = torch.addmm(channels_last.flatten(0, 2), ones_and_noise, self.bias_and_noise_scale)
        return functional.leaky_relu(features, _LEAKY_RELU_SLOPE).view_as(channels_last).permute(0, 3, 1, 2)

    def _convolve_modulated(self, features: Tensor, style: Tensor) -> Tensor:
        """Modulate `features` (B, C, S, S) by `style` (B, style_size), convolve and demodulate."""
        scale = self.modulation(style).float()
        demodulation = (scale.square() @ self.weight.square().sum((2, 3)).T / 2 + 1e-8).rsqrt()
        if features.shape[-1] >= _MIN_WEIGHT_MODULATION_SIZE_PX and features.is_cpu:
            weights = self.weight * (demodulation[:, :, None] * scale[:, None])[..., None, None]
            samples = zip(features.split(1), weights, strict=True)
            return torch.cat([functional.conv2d(sample, weight, padding=1) for sample, weight in samples])
        features = functional.conv2d(features * scale.to(features.dtype)[..., None, None], self.weight, padding=1)
        return features * demodulation.to(features.dtype)[..., None, None]


class AlbedoGenerator(nn.Module):
    """A generator of residuals to the mean log albedo. `widths` has one channel count per resolution.

    Seven widths give the published network: a constant at 4 px, upsampled to 256. With fewer, it starts at 8 px and
    ends in a pixel shuffle. If `guided`, its layers also receive the mean albedo and the linear model's estimate,
    which they only have to sharpen and correct.
    """

    def __init__(
        self, code_size: int, style_size: int, mapping_depth: int, widths: Sequence[int], guided: bool
    ) -> None:
        super().__init__()
        mapping_widths = [code_size] + [style_size] * mapping_depth
        self.mapping = nn.ModuleList(EqualizedLinear(*pair) for pair in itertools.pairwise(mapping_widths))
        first_size = 4 if len(widths) == _PUBLISHED_RESOLUTION_COUNT else 8
        sizes = [first_size << level for level in range(len(widths))]
        self.pixel_shuffle_factor = ALBEDO_SIZE_PX // sizes[-1]
        self.constant = nn.Parameter(torch.randn(widths[0], first_size, first_size))
        self.upsample_convs = nn.ModuleList(
            StyledConv(style_size, *pair, upsample=True) for pair in itertools.pairwise(widths)
        )
        self.convs = nn.ModuleList(StyledConv(style_size, width, width, upsample=False) for width in widths)
        rgb_channels = [3] * (len(widths) - 1) + [3 * self.pixel_shuffle_factor**2]
        self.to_rgb = nn.ParameterList(torch.zeros(*pair, 1, 1) for pair in zip(rgb_channels, widths, strict=True))
        guided_widths = dict(zip(sizes, widths, strict=True)) if guided else {}
        self.from_linear_albedo = _make_guide_projections(guided_widths, 0, LINEAR_ALBEDO_SIZE_PX)
        self.from_mean = _make_guide_projections(guided_widths, LINEAR_ALBEDO_SIZE_PX, ALBEDO_SIZE_PX)

    def forward(self, codes: Tensor, noise: Tensor, mean: Tensor, linear_albedo: Tensor | None) -> Tensor:
        """Generate residuals (B, 3, 256, 256) from `codes` (B, code_size) and standard normal `noise` (B, 1, S, S).

        `mean` (3, 256, 256) and `linear_albedo` (B, 3, 64, 64) are logarithms. The result includes `linear_albedo`.
        """
        style = codes
        for layer in self.mapping:
            style = functional.leaky_relu(layer(style), _LEAKY_RELU_SLOPE)
        features = self.constant.expand(len(codes), -1, -1, -1).contiguous(memory_format=torch.channels_last)
        centered_mean = (mean - mean.mean())[None]
        residual = None
        for level, conv in enumerate(self.convs):
            if level:
                features = self.upsample_convs[level - 1](features, style, noise.flip(-1))
            features = _add_guide(features, self.from_linear_albedo, linear_albedo)
            features = _add_guide(features, self.from_mean, centered_mean)
            features = conv(features, style, noise)
            rgb = self._project_to_rgb(features, level)
            if linear_albedo is not None and level == len(self.convs) - 1:
                residual = _add_upsampled(linear_albedo, residual)
            residual = _add_upsampled(rgb, residual)
        assert residual is not None
        return residual

    def _project_to_rgb(self, features: Tensor, level: int) -> Tensor:
        weight = self.to_rgb[level] * (_TO_RGB_GAIN / math.sqrt(features.shape[1]))
        rgb = functional.conv2d(features, weight).float().contiguous()
        return functional.pixel_shuffle(rgb, self.pixel_shuffle_factor) if level == len(self.convs) - 1 else rgb


def _make_guide_projections(widths_by_size: dict[int, int], min_size: int, guide_size: int) -> nn.ModuleDict:
    """Create a projection from a guide's RGB patches for each feature size from `min_size` to `guide_size`."""
    return nn.ModuleDict(
        {
            str(size): EqualizedLinear(3 * (guide_size // size) ** 2, width)
            for size, width in widths_by_size.items()
            if min_size <= size <= guide_size
        }
    )


def _add_guide(features: Tensor, projections: nn.ModuleDict, guide: Tensor | None) -> Tensor:
    """Add the projection of `guide` to `features`, if `projections` has one for their size."""
    size = features.shape[-1]
    if guide is None or str(size) not in projections:
        return features
    patches = functional.pixel_unshuffle(_GUIDE_GAIN * guide, guide.shape[-1] // size).permute(0, 2, 3, 1)
    return features + projections[str(size)](patches).permute(0, 3, 1, 2)


def _add_upsampled(fine: Tensor, coarse: Tensor | None) -> Tensor:
    return fine if coarse is None else fine + functional.interpolate(coarse, fine.shape[-2:], mode="bilinear")
