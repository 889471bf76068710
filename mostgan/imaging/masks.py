"""Create polygon and border masks, and compute distance transforms."""

import cv2
import numpy as np

from mostgan.imaging.arrays import smoothstep, to_float32

_SUBPIXEL_BITS = 4


def make_border_mask(size: int, start: float, end: float) -> np.ndarray:
    """Return a (`size`, `size`) mask that rises from 0 to 1 between `start` and `end` pixels from the border."""
    inset = to_float32(np.minimum(np.arange(size), np.arange(size)[::-1]))
    return smoothstep(np.minimum(inset, inset[:, None]), start, end)


def compute_distance_transform(mask: np.ndarray) -> np.ndarray:
    """Return the (H, W) distance in pixels to the nearest true pixel of `mask`."""
    return cv2.distanceTransform((~mask).astype(np.uint8), cv2.DIST_L2, 5).clip(max=1e4)


def rasterize_polygon(points: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Return an (H, W) bool mask of the polygon `points` (N, 2)."""
    fixed_point = np.rint((points[:, :2] - 0.5) * 2**_SUBPIXEL_BITS).astype(np.int32)
    return cv2.fillPoly(np.zeros(shape[:2], np.uint8), [fixed_point], 1, shift=_SUBPIXEL_BITS).astype(bool)


def rasterize_pixel_hull(points: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Return an (H, W) bool mask of the convex hull of `points` (N, 2), which are in pixels."""
    return rasterize_polygon(cv2.convexHull(np.float32(points))[:, 0], shape)
