"""Sample NumPy images bilinearly at pixel coordinates."""

import cv2
import numpy as np

from mostgan.imaging.arrays import to_float32


def sample_array(image: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """Sample `image` (H, W[, C]) bilinearly at `positions` (N, 2) or (M, N, 2), in pixels."""
    x, y = cv2.split(to_float32(positions.reshape(-1, positions.shape[-2], 2) - 0.5))
    values = cv2.remap(image, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    return values.reshape(positions.shape[:-1] + image.shape[2:])


def make_pixel_centers(height: int, width: int, origin: np.ndarray | tuple[float, float] = (0, 0)) -> np.ndarray:
    """Return the (`height`, `width`, 2) x and y of each pixel's center, in an image whose corner is at `origin`."""
    x, y = to_float32(origin[0] + np.arange(0.5, width)), to_float32(origin[1] + np.arange(0.5, height))
    return np.dstack(np.meshgrid(x, y, copy=False))
