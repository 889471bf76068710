"""The convolution initialization and the activation that the field's networks share."""

from torch import Tensor, nn
from torch.nn import functional

LEAKY_RELU_SLOPE = 0.2


def make_scaled_conv(
    in_channels: int, out_channels: int, kernel_size: int = 3, stride: int = 1, gain: float = 1.0
) -> nn.Conv2d:
    """Return a padded convolution with He-normal weights scaled by `gain`, and zero bias."""
    conv = nn.Conv2d(in_channels, out_channels, kernel_size, stride, (kernel_size - 1) // 2)
    nn.init.normal_(conv.weight, 0, gain * (2 / (in_channels * kernel_size**2)) ** 0.5)
    assert conv.bias is not None
    nn.init.zeros_(conv.bias)
    return conv


def apply_leaky_relu(x: Tensor) -> Tensor:
    return functional.leaky_relu(x, LEAKY_RELU_SLOPE)
