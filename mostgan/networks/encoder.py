"""The architecture that the encoders have in common: a ResNet and one linear layer."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from mostgan.networks.resnet import make_conv_batch_norm, make_resnet_stage

_FULL_STAGE_COUNT = 4
_MAX_FLATTENED_FEATURE_COUNT = 4096


class ResNetEncoder(nn.Module):
    """An encoder from (B, 3, H, W) to (B, out_features). Width 64 with `block_counts` [2, 2, 2, 2] is ResNet-18.

    ResNet-18 ends in global average pooling. With fewer stages, no cell's receptive field spans the face, so the
    feature map is flattened instead.
    """

    def __init__(self, input_size: int, width: int, block_counts: Sequence[int], out_features: int) -> None:
        super().__init__()
        stage_count = len(block_counts)
        self.input_size = input_size
        self.conv1, self.bn1 = make_conv_batch_norm(3, width, 7, 2)
        widths = [width << index for index in range(stage_count)]
        self.stage_names = [f"layer{index + 1}" for index in range(stage_count)]
        for index, name in enumerate(self.stage_names):
            in_channels, stride = (widths[index - 1], 2) if index else (width, 1)
            self.add_module(name, make_resnet_stage(in_channels, widths[index], stride, block_counts[index]))
        cell_count = 1 if stage_count == _FULL_STAGE_COUNT else (input_size >> (stage_count + 1)) ** 2
        is_pooled = cell_count == 1
        head_channels = widths[-1] if is_pooled else min(width // 2, _MAX_FLATTENED_FEATURE_COUNT // cell_count)
        self.squeeze = nn.AdaptiveAvgPool2d(1) if is_pooled else make_conv_batch_norm(widths[-1], head_channels, 1)
        self.head = nn.Linear(head_channels * cell_count, out_features)

    def forward(self, images: Tensor) -> Tensor:
        if images.shape[-1] != self.input_size:
            images = functional.interpolate(images, (self.input_size, self.input_size), mode="bilinear", antialias=True)
        features = self.bn1(self.conv1(images.contiguous(memory_format=torch.channels_last)))
        features = functional.max_pool2d(features, 3, 2, 1).relu()
        for name in self.stage_names:
            features = self.get_submodule(name)(features)
        return self.head(self.squeeze(features).flatten(1)).float()
