"""The U-Net that refines a guide image, in two sizes."""

import itertools
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from mostgan.io.weights import SerializableModule
from mostgan.refinement.conditioning import RefinerConditioning, resize_like

_INPUT_CHANNEL_COUNT = 8  # guide, blur level, hole mask and sketch
_ATTENTION_HEAD_WIDTH = 64
_ATTENTION_LOGIT_SCALE = 0.25
_INITIAL_NOISE_SCALE = 0.05
_GUIDE_GAIN, _BLUR_LEVEL_GAIN, _SKETCH_GAIN = 2, 0.5, 2
_OUTPUT_GAIN = 0.25


def normalize_channels(features: Tensor) -> Tensor:
    """Scale each pixel of `features` (B, C, H, W) to a root mean square of 1."""
    norm = torch.linalg.vector_norm(features, dim=1, keepdim=True, dtype=torch.float32)
    return features * (norm.square() / features.shape[1] + 1e-4).rsqrt().to(features.dtype)


class ResidualBlock(nn.Module):
    """A pre-activation residual block with optional noise injection."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(width, width, 3, padding=1)
        self.conv2 = nn.Conv2d(width, width, 3, padding=1)
        self.noise_scale = nn.Parameter(_INITIAL_NOISE_SCALE * torch.randn(width, 1, 1))
        nn.init.kaiming_normal_(self.conv1.weight)
        nn.init.zeros_(self.conv2.weight)

    def forward(self, features: Tensor, noise: Tensor | None = None) -> Tensor:
        """Transform `features` (B, C, H, W), adding `noise` (B, 1, H, W) between the convolutions."""
        hidden = self.conv1(functional.silu(normalize_channels(features)))
        if noise is not None:
            hidden = hidden.addcmul(self.noise_scale.to(hidden.dtype), noise.to(hidden.dtype))
        return features + self.conv2(functional.silu(hidden))


class SelfAttention(nn.Module):
    """A residual multi-head self-attention block with normalized queries and keys."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.qkv = nn.Linear(width, 3 * width)
        self.projection = nn.Linear(width, width)
        nn.init.zeros_(self.projection.weight)

    def forward(self, features: Tensor) -> Tensor:
        """Attend over the pixels of `features` (B, C, H, W), where C is a multiple of 64."""
        tokens = normalize_channels(features).flatten(2).mT
        query, key, value = self.qkv(tokens).unflatten(2, (3, -1, _ATTENTION_HEAD_WIDTH)).permute(2, 0, 3, 1, 4)
        query = functional.rms_norm(query, (_ATTENTION_HEAD_WIDTH,), eps=1e-4).to(value.dtype)
        key = functional.rms_norm(key, (_ATTENTION_HEAD_WIDTH,), eps=1e-4).to(value.dtype)
        attended = functional.scaled_dot_product_attention(query, key, value, scale=_ATTENTION_LOGIT_SCALE)
        attended = attended.transpose(1, 2).flatten(2)
        return features + self.projection(attended).mT.unflatten(2, features.shape[2:])


class FrameRefiner(SerializableModule):
    """A U-Net for about one pixel per millimeter. `widths` are the channel counts at strides 1, 2, 4 and so on."""

    name = "frame_refiner"

    def __init__(self, widths: Sequence[int], attention_count: int) -> None:
        super().__init__(widths=widths, attention_count=attention_count)
        self.stride = 2 ** (len(widths) - 1)
        self.full_stem = nn.Conv2d(_INPUT_CHANNEL_COUNT, widths[0], 3, padding=1)
        self.stem = nn.Conv2d(_INPUT_CHANNEL_COUNT, widths[1], 4, 2, 1)
        self.encoder = nn.ModuleList(ResidualBlock(width) for width in widths[1:-1])
        self.down = nn.ModuleList(nn.Conv2d(*pair, 2, 2) for pair in itertools.pairwise(widths[1:]))
        block_types = [ResidualBlock, SelfAttention] * attention_count + [ResidualBlock]
        self.bottleneck = nn.Sequential(*(block_type(widths[-1]) for block_type in block_types))
        self.up = nn.ModuleList(nn.Conv2d(*pair, 1) for pair in itertools.pairwise(widths[::-1]))
        self.decoder = nn.ModuleList(
            nn.ModuleList(ResidualBlock(widths[depth]) for _ in range(2 if depth else 1))
            for depth in reversed(range(len(widths) - 1))
        )
        self.to_rgb = nn.Conv2d(widths[0], 3, 3, padding=1)
        for layer in (self.stem, self.full_stem, *self.down, *self.up):
            nn.init.kaiming_normal_(layer.get_parameter("weight"), nonlinearity="linear")
        for parameter in self.to_rgb.parameters():
            nn.init.zeros_(parameter)

    def forward(self, conditioning: RefinerConditioning) -> Tensor:
        """Return (B, 3, H, W), which equals the guide wherever the blur level and the hole mask are both 0."""
        guide, blur_level, hole_mask, sketch, noise = conditioning
        inputs = torch.cat([_GUIDE_GAIN * guide, _BLUR_LEVEL_GAIN * blur_level, hole_mask, _SKETCH_GAIN * sketch], 1)
        inputs = inputs.contiguous(memory_format=torch.channels_last)
        skips = [self.full_stem(inputs)]
        features = self.stem(inputs)
        for block, down in zip(self.encoder, self.down, strict=True):
            skips.append(block(features))
            features = down(skips[-1])
        features = self.bottleneck(features)
        for up, blocks, skip in zip(self.up, self.decoder, reversed(skips), strict=True):
            features = resize_like(up(features), skip).to(skip.dtype) + skip
            stride = noise.shape[-1] // skip.shape[-1]
            for index, block in enumerate(blocks.children()):
                features = block(features, noise[..., index::stride, stride // 2 :: stride])
        return guide + (blur_level + hole_mask).clamp(max=1) * _OUTPUT_GAIN * self.to_rgb(features).float()


class FrameUpsampler(FrameRefiner):
    """A narrow refiner that adds the next octave of detail, at about two pixels per millimeter."""

    name = "frame_upsampler"
