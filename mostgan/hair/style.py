"""Estimate the appearance of hair, independent of its shape."""

from dataclasses import dataclass

import cv2
import numpy as np
from torch import Tensor

from mostgan.hair.generator import HairGenerator, compute_base_color, to_channels_first
from mostgan.imaging.arrays import smoothstep
from mostgan.imaging.color import to_log_color

_INTERIOR_MASK_RANGE = (0.6, 0.95)
_EDGE_WEIGHT = 0.01  # for a mask with no interior


@dataclass(frozen=True, eq=False)
class HairStyle:
    code: Tensor  # the generator's appearance code
    mean_log_color: np.ndarray  # (3,)
    color_slope: np.ndarray  # (3,) the regression slope of each log channel on the log brightness
    contrast: float  # the standard deviation of the log brightness
    area_px: float  # in pixels of the crop


def estimate_hair_style(network: HairGenerator, crop: np.ndarray, mask: np.ndarray) -> HairStyle:
    """Estimate the style from the head `crop` (416, 416, 3) and a hair `mask` of any size."""
    mask = cv2.resize(mask.astype(np.float32), crop.shape[:2])
    eroded = cv2.erode(mask, np.ones((3, 3), np.uint8))
    interior = smoothstep(eroded, *_INTERIOR_MASK_RANGE) + _EDGE_WEIGHT * mask + 1e-9
    weights = interior[..., None] / interior.sum()
    log_color = to_log_color(crop)
    mean_log_color = (log_color * weights).sum((0, 1))
    deviation = log_color - mean_log_color
    brightness = deviation.mean(2, keepdims=True)
    variance = float((brightness**2 * weights).sum()) + 1e-4
    color_slope = (deviation * brightness * weights).sum((0, 1)) / variance
    inputs = log_color, compute_base_color(log_color, interior), interior[..., None]
    code = network.encode_style(*map(to_channels_first, inputs))[0]
    return HairStyle(code, mean_log_color, color_slope, variance**0.5, float(interior.sum()))
