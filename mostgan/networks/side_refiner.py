"""The side-view refiner: the U-Net of the paper's Table 3."""

import itertools
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from mostgan.io.weights import SerializableModule

_INPUT_CHANNEL_COUNT = 6
_EDITABLE_MASK_CHANNEL = 5
_INPUT_GAIN, _OUTPUT_GAIN = 2, 0.5
_LEAKY_RELU_SLOPE = 0.2


class SideRefiner(SerializableModule):
    """A U-Net that predicts a log-color residual, which is zero outside the input's editable mask."""

    name = "refiner"

    def __init__(self, widths: Sequence[int]) -> None:
        super().__init__(widths=widths)
        down_pairs = itertools.pairwise([_INPUT_CHANNEL_COUNT, *widths])
        self.down_convs = nn.ModuleList(nn.Conv2d(*pair, 4, 2, 1) for pair in down_pairs)
        up_in_channels = [2 * width for width in widths[:-1]] + [widths[-1]]
        up_pairs = zip(up_in_channels, [3, *widths], strict=False)
        self.up_convs = nn.ModuleList(nn.ConvTranspose2d(*pair, 4, 2, 1) for pair in up_pairs)
        for parameter in self.up_convs[0].parameters():
            nn.init.zeros_(parameter)

    def forward(self, guides: Tensor) -> Tensor:
        """Predict (B, 3, H, W) from `guides` (B, 6, H, W): log RGB relative to skin; hair, ear and editable masks."""
        height, width = guides.shape[2:]
        stride = 1 << len(self.down_convs)
        features = functional.pad(_INPUT_GAIN * guides, (0, -width % stride, 0, -height % stride), "replicate")
        skips = []
        for down_conv in self.down_convs:
            features = functional.leaky_relu(down_conv(features), _LEAKY_RELU_SLOPE)
            skips.append(features)
        features = skips.pop()
        for up_conv in self.up_convs[:0:-1]:
            features = torch.cat([up_conv(features).relu(), skips.pop()], 1)
        residual = _OUTPUT_GAIN * self.up_convs[0](features)[..., :height, :width].float()
        return residual * guides[:, _EDITABLE_MASK_CHANNEL, None]
