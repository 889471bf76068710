"""Patch-based texture synthesis: rotated patches of an image's high-pass detail, blended without losing contrast."""

import cv2
import numpy as np

from mostgan.imaging.arrays import to_float32

PATCH_RADIUS_PX = 14
_PATCH_STRIDE_PX = 12
_JITTER_PX = 2


def sample_patch_centers(mask: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return (N, 2): the x and y of a jittered grid of patches that covers the positive part of `mask` (H, W)."""
    dilated = cv2.dilate(to_float32(mask), np.ones((_PATCH_STRIDE_PX + 1,) * 2))
    nodes = _PATCH_STRIDE_PX * np.argwhere(dilated[::_PATCH_STRIDE_PX, ::_PATCH_STRIDE_PX] > 0)[:, ::-1]
    jitter = rng.integers(-_JITTER_PX, _JITTER_PX + 1, nodes.shape)
    return (nodes + jitter).clip(0, np.array(mask.shape[::-1]) - 1)


def quilt_patches(
    detail: np.ndarray,
    mask: np.ndarray,
    sources: np.ndarray,
    targets: np.ndarray,
    angles: np.ndarray,
    shape: tuple[int, ...],
) -> np.ndarray:
    """Return (*`shape`, C): patches of `detail` (H, W, C) under `mask` (H, W), from `sources` to `targets` (N, 2).

    Each is rotated clockwise by its entry of `angles` (N,), in radians.
    """
    size = 2 * PATCH_RADIUS_PX + 1
    weighted = to_float32(np.dstack([detail * mask[..., None], mask]))
    window = to_float32(np.outer(np.hanning(size), np.hanning(size)))[..., None] ** 2
    sums = np.zeros((shape[0] + size, shape[1] + size, weighted.shape[2]), np.float32)
    for source, (column, row), angle in zip(sources, targets, angles, strict=True):
        matrix = cv2.getRotationMatrix2D((0, 0), float(np.degrees(angle)), 1)
        matrix[:, 2] = source - matrix[:, :2].sum(1) * PATCH_RADIUS_PX
        patch = window * cv2.warpAffine(weighted, matrix, (size, size), None, cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP)
        patch[..., -1] **= 2  # dividing by the root of the squared weights preserves the variance
        sums[row : row + size, column : column + size] += patch
    sums = sums[PATCH_RADIUS_PX:, PATCH_RADIUS_PX:][: shape[0], : shape[1]]
    detail_sum, squared_weight_sum = np.split(sums, [-1], 2)
    return detail_sum / np.sqrt(squared_weight_sum + 0.01)
