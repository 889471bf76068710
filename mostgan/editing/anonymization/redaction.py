"""Overwrite a face with a feathered fill that has no facial detail."""

import math
from collections.abc import Callable

import cv2
import numpy as np

from mostgan.core.anonymization_modes import RedactionMode
from mostgan.imaging.arrays import smoothstep
from mostgan.perception.box_overlap import BOX_SIZE, compute_box_centers

_SUPERELLIPSE_EXPONENT = 3
_OPAQUE_RADIUS_FRACTION = 0.55  # of the box's width and height, so that the feather starts outside the face
_OPAQUE_MARGIN_PX = 1
_FEATHER_END_RADIUS = 1.2  # in multiples of the opaque radius
_COLOR_SAMPLE_RADIUS = 0.7  # likewise; it excludes most hair and background
_BLUR_GRID_SIZE = 4
_COLOR_QUANTIZATION_STEP = 8


def redact_box(
    pixels: np.ndarray,
    box: np.ndarray,
    angle: float,
    mode: RedactionMode,
    filter_colors: Callable[[np.ndarray], np.ndarray] = np.asarray,
) -> None:
    """Fill a superellipse of `pixels` (H, W, 3 or 4) around `box` (4,), rotated by `angle` radians about its center.

    Inside it, the result depends only on one quantized color for "cover", and on a 4x4 grid of them for "blur".
    Unlike a convolution, neither can be inverted. A video smooths those colors over time with `filter_colors`.
    """
    center, radii = compute_box_centers(box), _OPAQUE_RADIUS_FRACTION * box[BOX_SIZE] + _OPAQUE_MARGIN_PX
    cos, sin = math.cos(angle), math.sin(angle)
    extent = _FEATHER_END_RADIUS * np.abs([[cos, sin], [sin, cos]]) @ radii
    left, top = np.floor(center - extent).clip(min=0).astype(int)
    right, bottom = np.ceil(center + extent).clip(min=0).astype(int)
    region = pixels[top:bottom, left:right]
    if not region.size:
        return
    x = np.arange(region.shape[1], dtype=np.float32) + float(left + 0.5 - center[0])
    y = np.arange(region.shape[0], dtype=np.float32)[:, None] + float(top + 0.5 - center[1])
    u, v = abs(cos * x + sin * y) / float(radii[0]), abs(cos * y - sin * x) / float(radii[1])
    radius = (u**_SUPERELLIPSE_EXPONENT + v**_SUPERELLIPSE_EXPONENT) ** (1 / _SUPERELLIPSE_EXPONENT)

    colors = region[..., :3]
    if mode == "blur":
        grid = filter_colors(_quantize_colors(cv2.resize(colors, (_BLUR_GRID_SIZE,) * 2, interpolation=cv2.INTER_AREA)))
        fill = cv2.resize(grid, colors.shape[1::-1], interpolation=cv2.INTER_CUBIC).clip(0, 255)
    else:
        fill = filter_colors(_compute_cover_color(colors, radius))
    weight = smoothstep(radius, _FEATHER_END_RADIUS, 1)
    colors[:] = np.rint(colors + weight[..., None] * (fill - colors))
    if region.shape[2] == 4:  # the alpha channel could also hold an image of the face
        alpha = region[..., 3]
        alpha[:] = np.rint(alpha + weight * (255 - alpha))


def _compute_cover_color(colors: np.ndarray, radius: np.ndarray) -> np.ndarray:
    """Return (3,): the median of `colors` (h, w, 3) where `radius` (h, w) is small."""
    return _quantize_colors(np.median(colors[radius <= max(_COLOR_SAMPLE_RADIUS, radius.min())], axis=0))


def _quantize_colors(colors: np.ndarray) -> np.ndarray:
    return (np.rint(colors / _COLOR_QUANTIZATION_STEP) * _COLOR_QUANTIZATION_STEP).clip(max=255).astype(np.float32)
