"""Fill the invalid pixels of an image by pull-push interpolation."""

import cv2
import numpy as np

from mostgan.imaging.arrays import repeat_channels

_WEIGHT_GAIN_PER_LEVEL = 3


def inpaint_pull_push(image: np.ndarray, valid_mask: np.ndarray) -> np.ndarray:
    """Fill `image` (H, W, C) by pull-push interpolation where `valid_mask` (H, W) is below 1."""
    weight = valid_mask.astype(np.float32)
    height, width = weight.shape
    if weight.min() >= 1 or max(height, width) == 1:
        return image
    coarse_weight, channel_weight = cv2.pyrDown(weight), repeat_channels(weight, image.shape[2])
    coarse_sum = cv2.pyrDown(image * channel_weight).reshape(*coarse_weight.shape, -1)
    coarse_mean = coarse_sum / repeat_channels(coarse_weight + 1e-12, image.shape[2])
    coarse_filled = inpaint_pull_push(coarse_mean, (coarse_weight * _WEIGHT_GAIN_PER_LEVEL).clip(max=1))
    upsampled = cv2.pyrUp(coarse_filled, dstsize=(width, height)).reshape(image.shape)
    return upsampled + (image - upsampled) * channel_weight
