"""Fuse batch normalization layers into the preceding convolutions for inference."""

import itertools

import torch
from torch import nn
from torch.nn.utils import fuse_conv_bn_weights

from mostgan.runtime.devices import ModuleT


def fuse_batch_norms(network: ModuleT) -> ModuleT:
    """Fold each batch norm into the convolution before it. The network can no longer train or be saved."""
    for module in list(network.modules()):
        for (_, conv), (norm_name, norm) in itertools.pairwise(list(module.named_children())):
            if isinstance(conv, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d):
                assert norm.running_mean is not None and norm.running_var is not None
                conv.weight, conv.bias = fuse_conv_bn_weights(
                    conv.weight, conv.bias, norm.running_mean, norm.running_var, norm.eps, norm.weight, norm.bias
                )
                conv.to(memory_format=torch.channels_last)
                setattr(module, norm_name, nn.Identity())
    return network
