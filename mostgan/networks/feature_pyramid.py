"""The backbone of the detector, landmark and segmentation networks: a truncated ResNet with a top-down path."""

import itertools
from collections.abc import Sequence

from torch import Tensor, nn
from torch.nn import functional

from mostgan.networks.resnet import BasicBlock, make_conv, make_conv_batch_norm, make_resnet_stage

PYRAMID_SIZE_MULTIPLE_PX = 32  # the stride of the context blocks
_CONTEXT_WIDTH = 96


class FeaturePyramid(nn.Module):
    """A backbone from (B, 3, H, W) to (B, widths[-1], H / stride, W / stride), where H and W are multiples of 32.

    `block_counts` are the blocks kept from ResNet-18's first three stages. `widths` are the top-down path's
    channel counts from stride 16 downward, so two widths end at stride 8 and three at stride 4.
    """

    def __init__(self, block_counts: Sequence[int], widths: Sequence[int]) -> None:
        super().__init__()
        fine_count, middle_count, coarse_count = block_counts
        self.conv1, self.bn1 = make_conv_batch_norm(3, 64, 7, 2)
        self.layer1 = make_resnet_stage(64, 64, 1, fine_count)
        self.layer2 = make_resnet_stage(64, 128, 2, middle_count)
        self.layer3 = make_resnet_stage(128, 256, 2, coarse_count)
        self.context = nn.Sequential(
            make_conv_batch_norm(256, _CONTEXT_WIDTH, 1),
            nn.ReLU(),
            BasicBlock(_CONTEXT_WIDTH, _CONTEXT_WIDTH, 2),
            BasicBlock(_CONTEXT_WIDTH, _CONTEXT_WIDTH, 1),
        )
        top_down_pairs = itertools.pairwise((_CONTEXT_WIDTH, *widths))
        lateral_pairs = zip((256, 128, 64), widths, strict=False)
        self.top_down_convs = nn.ModuleList(make_conv(*pair, 1) for pair in top_down_pairs)
        self.lateral_convs = nn.ModuleList(make_conv_batch_norm(*pair, 1) for pair in lateral_pairs)
        self.output_convs = nn.ModuleList(make_conv_batch_norm(width, width, 3) for width in widths)

    def forward(self, images: Tensor, position_embedding: Tensor | None = None) -> Tensor:
        """Compute the features. `position_embedding` (B, 256, H / 16, W / 16) is added to the last ResNet stage."""
        fine = self.layer1(functional.max_pool2d(self.bn1(self.conv1(images)), 3, 2, 1).relu())
        middle = self.layer2(fine)
        coarse = self.layer3(middle)
        if position_embedding is not None:
            coarse = coarse + position_embedding
        features = self.context(coarse)
        levels = zip((coarse, middle, fine), self.top_down_convs, self.lateral_convs, self.output_convs, strict=False)
        for lateral, top_down_conv, lateral_conv, output_conv in levels:
            features = functional.interpolate(top_down_conv(features), scale_factor=2) + lateral_conv(lateral)
            features = output_conv(features.relu_()).relu_()
        return features
