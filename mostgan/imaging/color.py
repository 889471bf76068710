"""Convert images between color representations."""

import cv2
import numpy as np
from torch import Tensor

from mostgan.imaging.arrays import smoothstep

LOG_COLOR_OFFSET = 12.0  # in 8-bit levels
_COLORFUL_SATURATION_RANGE = (0.03, 0.2)


def to_grayscale(image: np.ndarray) -> np.ndarray:
    """Return the (H, W) channel mean of `image` (H, W, 3). `np.mean` takes ten times as long."""
    return cv2.transform(image, np.full((1, 3), 1 / 3))


def compute_channel_norm(image: np.ndarray) -> np.ndarray:
    """Return the (H, W) Euclidean norm of `image` (H, W, 2 to 4), several times as fast as `np.linalg.norm`."""
    return np.sqrt(cv2.transform(np.square(image), np.ones((1, image.shape[2]))))


def compute_colorfulness(skin_color: Tensor) -> Tensor:
    """Return 0 if `skin_color` (3,) is of a monochrome photo, to which an edit must add no color, and else up to 1."""
    return smoothstep((skin_color.max() - skin_color.min()) / (skin_color.mean() + 1), *_COLORFUL_SATURATION_RANGE)


def to_log_color(colors: np.ndarray, offset: float = LOG_COLOR_OFFSET) -> np.ndarray:
    """Return the float32 logarithm of `colors` (0 to 255) plus `offset`."""
    values = np.add(colors, offset, dtype=np.float32, order="C")
    return cv2.log(values, values).reshape(values.shape) if values.ndim == 3 and values.size else np.log(values)
