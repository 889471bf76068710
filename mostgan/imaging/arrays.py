"""Elementwise array operations: float32 conversion, broadcasting and smoothstep."""

from typing import TypeVar

import cv2
import numpy as np
from numpy.typing import ArrayLike
from torch import Tensor

ArrayT = TypeVar("ArrayT", np.ndarray, Tensor)


def to_float32(values: ArrayLike) -> np.ndarray:
    return np.asarray(values, np.float32)


def repeat_channels(mask: np.ndarray, channel_count: int = 3) -> np.ndarray:
    """Convert the float `mask` (H, W) to (H, W, `channel_count`). Broadcasting a last axis is five times as slow."""
    return cv2.merge([mask] * channel_count).reshape(*mask.shape, channel_count)


def smoothstep(values: ArrayT, start: float, end: float) -> ArrayT:
    """Map `values` smoothly from 0 at `start` to 1 at `end`. `end` may be below `start`."""
    t = ((values - start) / (end - start)).clip(0, 1)
    return t * t * (3 - 2 * t)
