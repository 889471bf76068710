"""The hair generator, which replaces MichiGAN: from orientation, color and an appearance code to strands.

It works in log color, at the scale of a 416 px head crop, which is about 1.2 mm per pixel.
"""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from mostgan.hair.orientation import STRAND_NOISE_CHANNEL_COUNT
from mostgan.imaging.filters import blur_weighted
from mostgan.io.weights import SerializableModule

HAIR_CROP_SIZE_PX = 416
HAIR_PRIOR_SIZE_PX = 64  # of the mask prior
_BASE_COLOR_SIGMA_PX = 7
_MEAN_LOG_COLOR = 4.2  # subtracted from the network's inputs
_DETAIL_INPUT_GAIN = 6
_ENCODER_STRIDE = 4
_OUTPUT_GAIN = 0.15
_NOISE_SKIP_GAIN = 0.06


def compute_base_color(log_color: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Low-pass filter `log_color` (H, W, 3) under `mask` (H, W). The generator adds the higher frequencies."""
    mean_color = log_color.mean((0, 1))
    return blur_weighted(log_color, mask, _BASE_COLOR_SIGMA_PX, stride=1, default=mean_color, default_weight=1e-4)


def to_channels_first(maps: np.ndarray) -> Tensor:
    """Convert `maps` (H, W, C) to a (1, C, H, W) float32 tensor."""
    return torch.from_numpy(np.ascontiguousarray(maps, np.float32)).permute(2, 0, 1)[None]


class HairGenerator(SerializableModule):
    name = "hair"
    mask_prior: Tensor  # (1 + components, 64, 64) the mean hair mask, then components for standard normal coefficients

    def __init__(self, width: int, code_size: int, dilations: list[int], component_count: int) -> None:
        super().__init__(width=width, code_size=code_size, dilations=dilations, component_count=component_count)
        self.style_encoder = nn.Sequential(
            nn.Conv2d(3, 16, 3, 1, 1), nn.LeakyReLU(0.2), nn.Conv2d(16, 32, 4, 2, 1), nn.LeakyReLU(0.2),
            nn.Conv2d(32, 48, 4, 2, 1), nn.LeakyReLU(0.2),
        )  # fmt: skip
        self.to_code = nn.Sequential(nn.Linear(48 + 3, 96), nn.SiLU(), nn.Linear(96, code_size))
        self.modulation = nn.Linear(code_size, STRAND_NOISE_CHANNEL_COUNT + 2 * width * len(dilations))
        self.stem = nn.Conv2d(STRAND_NOISE_CHANNEL_COUNT + 2 + 3, width, 3, padding=1)
        self.convs = nn.ModuleList(nn.Conv2d(width, width, 3, padding=rate, dilation=rate) for rate in dilations)
        self.to_rgb = nn.Conv2d(width, 3, 1)
        self.register_buffer("mask_prior", torch.zeros(1 + component_count, HAIR_PRIOR_SIZE_PX, HAIR_PRIOR_SIZE_PX))

    def encode_style(self, log_color: Tensor, base_color: Tensor, masks: Tensor) -> Tensor:
        """Return (B, code_size) codes of `log_color` (B, 3, H, W) under `masks` (B, 1, H, W).

        `base_color` is from `compute_base_color`. H and W are multiples of 4.
        """
        detail_features = self.style_encoder(_DETAIL_INPUT_GAIN * (log_color - base_color) * masks)
        color_features = functional.avg_pool2d(base_color - _MEAN_LOG_COLOR, _ENCODER_STRIDE)
        features = torch.cat([detail_features, color_features], 1)
        weights = functional.avg_pool2d(masks, _ENCODER_STRIDE).square() + 1e-6
        return self.to_code((features * weights).sum((2, 3)) / weights.sum((2, 3)))

    def forward(self, codes: Tensor, noise: Tensor, field: Tensor, base_color: Tensor) -> Tensor:
        """Return (B, 3, H, W) to add to `base_color`, from strand `noise` (B, 6, H, W) and `field` (B, 2, H, W).

        `field` holds unit orientations.
        """
        noise_gains, styles = self.modulation(codes)[..., None, None].tensor_split([STRAND_NOISE_CHANNEL_COUNT], 1)
        inputs = torch.cat([noise, field, base_color - _MEAN_LOG_COLOR], 1)
        features = self.stem(inputs.contiguous(memory_format=torch.channels_last))
        for conv, style in zip(self.convs, styles.chunk(len(self.convs), 1), strict=True):
            scale, shift = style.chunk(2, 1)
            features = features + conv(functional.leaky_relu(torch.addcmul(shift, features, 1 + scale), 0.2))
        color = _OUTPUT_GAIN * self.to_rgb(features).float()
        return color + _NOISE_SKIP_GAIN * (noise * (1 + 2 * noise_gains)).sum(1, keepdim=True)
