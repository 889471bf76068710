"""Gaussian blur, normalized convolution and the guided filter, for channels-last float32 NumPy images."""

import math

import cv2
import numpy as np

_MIN_DOWNSAMPLED_SIGMA_PX = 3
_PYRAMID_MARGIN_PX = 4


def blur_array(image: np.ndarray, sigma: float) -> np.ndarray:
    """Blur `image` (H, W[, C]) with a Gaussian of `sigma` pixels, replicating the border."""
    return cv2.GaussianBlur(image, (0, 0), sigma, borderType=cv2.BORDER_REPLICATE).reshape(image.shape)


def blur_downsampled(image: np.ndarray, sigma: float) -> np.ndarray:
    """Approximate `blur_array` on a Gaussian pyramid, in a time that does not grow with `sigma`."""
    if sigma < _MIN_DOWNSAMPLED_SIGMA_PX:
        return blur_array(image, sigma)
    # The pyramid reflects the border, so it is replicated first. Each of its two filters has a variance of 1.
    margin = _PYRAMID_MARGIN_PX
    padded = cv2.copyMakeBorder(image, *[margin] * 4, cv2.BORDER_REPLICATE)
    coarse = blur_downsampled(cv2.pyrDown(padded), math.sqrt(sigma**2 - 2) / 2)
    return cv2.pyrUp(coarse, dstsize=padded.shape[1::-1])[margin:-margin, margin:-margin].reshape(image.shape)


def blur_weighted(
    image: np.ndarray, weight: np.ndarray, sigma: float, stride: int | None = None, default: np.ndarray | float = 0.0,
    default_weight: float = 0.01,
) -> np.ndarray:  # fmt: skip
    """Blur `image` (H, W, C) by normalized convolution with `weight` (H, W), at 1 / `stride` of its resolution.

    The result tends to `default` (C,) far from the pixels that have weight. By default, `sigma` decides the stride.
    """
    stride = stride or max(1, int(sigma / _MIN_DOWNSAMPLED_SIGMA_PX))
    size = max(1, weight.shape[1] // stride), max(1, len(weight) // stride)
    premultiplied = np.dstack([image * weight[..., None], weight]).astype(np.float32)
    blurred = blur_array(cv2.resize(premultiplied, size, interpolation=cv2.INTER_AREA), sigma / stride)
    mean = (blurred[..., :-1] + default_weight * default) / (blurred[..., -1:] + default_weight)
    return cv2.resize(mean, weight.shape[::-1]).reshape(image.shape)


def apply_guided_filter(guide: np.ndarray, masks: np.ndarray, radius: int, regularization: float) -> np.ndarray:
    """Make `masks` (H, W, M) locally linear in `guide` (H, W, 3), by the guided filter (He et al., 2010).

    The coefficients vary slowly, so they are computed at half size, at which `radius` is in pixels.
    """

    def blur_box(values: np.ndarray) -> np.ndarray:
        return cv2.blur(values, (2 * radius + 1,) * 2)

    def compute_covariance(i: int, j: int) -> np.ndarray:
        return blur_box(channels[i] * channels[j]) - means[i] * means[j] + regularization * (i == j)

    size = guide.shape[1::-1]
    half_size = (size[0] // 2, size[1] // 2)
    channels = cv2.split(cv2.resize(guide, half_size, interpolation=cv2.INTER_AREA))
    means = [blur_box(channel) for channel in channels]
    rr, rg, rb, gg, gb, bb = (compute_covariance(i, j) for i in range(3) for j in range(i, 3))
    red_row = [gg * bb - gb * gb, rb * gb - rg * bb, rg * gb - rb * gg]
    green_row = [red_row[1], rr * bb - rb * rb, rg * rb - rr * gb]
    adjugate = [red_row, green_row, [red_row[2], green_row[2], rr * gg - rg * rg]]
    determinant = rr * red_row[0] + rg * red_row[1] + rb * red_row[2]

    filtered = []
    for mask in cv2.split(cv2.resize(masks, half_size, interpolation=cv2.INTER_LINEAR)):
        mask_mean = blur_box(mask)
        covariances = [
            blur_box(channel * mask) - mean * mask_mean for channel, mean in zip(channels, means, strict=True)
        ]
        slopes = [sum(x * y for x, y in zip(row, covariances, strict=True)) / determinant for row in adjugate]
        offset = mask_mean - sum(x * y for x, y in zip(slopes, means, strict=True))
        coefficients = cv2.resize(blur_box(cv2.merge([*slopes, offset])), size)
        pixel_slopes, pixel_offset = coefficients[..., :-1], coefficients[..., -1]
        filtered.append(np.einsum("hwc,hwc->hw", pixel_slopes, guide) + pixel_offset)
    return cv2.merge(filtered).clip(0, 1)


def compute_cell_means(image: np.ndarray, grid_size: int) -> np.ndarray:
    """Return (`grid_size`, `grid_size`[, C]): the mean of `image` (H, W[, C]) in each cell, in its dtype."""
    return cv2.resize(image, (grid_size, grid_size), interpolation=cv2.INTER_AREA)
