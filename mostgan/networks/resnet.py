"""ResNet building blocks, with the parameter names of the published weights."""

from torch import Tensor, nn


def make_conv(in_channels: int, out_channels: int, kernel_size: int, stride: int = 1) -> nn.Conv2d:
    return nn.Conv2d(in_channels, out_channels, kernel_size, stride, kernel_size // 2, bias=False)


def make_conv_batch_norm(in_channels: int, out_channels: int, kernel_size: int, stride: int = 1) -> nn.Sequential:
    return nn.Sequential(make_conv(in_channels, out_channels, kernel_size, stride), nn.BatchNorm2d(out_channels))


class BasicBlock(nn.Module):
    """ResNet's basic residual block."""

    def __init__(self, in_channels: int, out_channels: int, stride: int) -> None:
        super().__init__()
        self.conv1, self.bn1 = make_conv_batch_norm(in_channels, out_channels, 3, stride)
        self.conv2, self.bn2 = make_conv_batch_norm(out_channels, out_channels, 3)
        self.downsample = make_conv_batch_norm(in_channels, out_channels, 1, stride) if stride > 1 else nn.Identity()

    def forward(self, features: Tensor) -> Tensor:
        residual = self.bn2(self.conv2(self.bn1(self.conv1(features)).relu_()))
        return (residual + self.downsample(features)).relu_()


def make_resnet_stage(in_channels: int, out_channels: int, stride: int, block_count: int) -> nn.Sequential:
    first_block = BasicBlock(in_channels, out_channels, stride)
    return nn.Sequential(first_block, *(BasicBlock(out_channels, out_channels, 1) for _ in range(block_count - 1)))
