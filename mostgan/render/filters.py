"""Operations on float32 images (B, C, H, W) or (C, H, W), on any device. OpenCV is the CPU back end of several."""

import functools
import math
from collections.abc import Callable

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from mostgan.imaging.crop import warp_array
from mostgan.imaging.filters import blur_array
from mostgan.imaging.lanczos import LANCZOS_RADIUS_PX, compute_lanczos_weights
from mostgan.imaging.masks import compute_distance_transform, rasterize_polygon
from mostgan.runtime.devices import copy_to_device

_REMAP_ROW_LENGTH = 1024  # OpenCV rejects rows longer than 32,767
_LAPLACIAN_KERNEL = np.array([[0, 1, 0], [1, -4, 1], [0, 1, 0]], np.float32)
_DISTANCE_CHUNK_SIZE = 32  # column offsets evaluated at once, which bounds the memory used


def sample_image(images: Tensor, positions: Tensor, cubic: bool = False) -> Tensor:
    """Sample `images` ([B,] C, H, W) at pixel `positions` ([B,] 2, ...), as ([B,] C, ...). The border is replicated."""
    if images.dim() == 3:
        return sample_image(images[None], positions[None], cubic)[0]
    frame_count, channel_count, height, width = images.shape
    shape, count = (frame_count, channel_count, *positions.shape[2:]), math.prod(positions.shape[2:])
    if not images.is_cpu:
        grid = torch.stack([positions[:, 0] * (2 / width), positions[:, 1] * (2 / height)], -1) - 1
        mode = "bicubic" if cubic else "bilinear"
        return functional.grid_sample(images, grid.reshape(frame_count, 1, -1, 2), mode, "border", False).view(shape)
    row_count, interpolation = count // _REMAP_ROW_LENGTH + 1, cv2.INTER_CUBIC if cubic else cv2.INTER_LINEAR
    grids = torch.empty(frame_count, 2, row_count * _REMAP_ROW_LENGTH)
    torch.sub(positions.flatten(2), 0.5, out=grids[..., :count])
    grids[..., count:] = 0
    grids = grids.unflatten(2, (row_count, -1))
    result = torch.empty(frame_count, channel_count, row_count, _REMAP_ROW_LENGTH)
    for image, (x, y), frame_result in zip(images.numpy(), grids.numpy(), result.numpy(), strict=True):
        for source, destination in zip(image, frame_result, strict=True):
            cv2.remap(source, x, y, interpolation, destination, cv2.BORDER_REPLICATE)
    return result.flatten(2)[..., :count].view(shape)


def invert_affine_transform(matrix: np.ndarray) -> np.ndarray:
    """Return the inverse (2, 3) of `matrix` (2, 3)."""
    return cv2.invertAffineTransform(matrix)


def apply_affine_transform(matrix: np.ndarray, positions: Tensor) -> Tensor:
    """Transform `positions` (..., 2, P) by `matrix` (2, 3)."""
    x_axis, y_axis, translation = copy_to_device(matrix.astype(np.float32), positions.device).split(1, 1)
    return torch.addcmul(translation, x_axis, positions[..., :1, :]).addcmul_(y_axis, positions[..., 1:, :])


def warp_image(images: Tensor, matrix: np.ndarray, shape: tuple[int, int], cubic: bool = False) -> Tensor:
    """Warp `images` ([B,] C, H, W) to `shape`. `matrix` (2, 3) maps the result's pixels to those of `images`."""
    if images.is_cpu and not cubic and min(shape):  # OpenCV rounds the positions of a cubic warp
        warp_plane = functools.partial(warp_array, matrix=matrix, size=shape[::-1], border=cv2.BORDER_REPLICATE)
        return _map_planes(lambda plane, result: warp_plane(plane, destination=result), images, shape)
    y, x = (torch.arange(side, device=images.device) + 0.5 for side in shape)
    x_axis, y_axis, translation = copy_to_device(matrix.T.astype(np.float32), images.device)[..., None, None]
    positions = torch.addcmul(translation, x_axis, x) + y_axis * y[:, None]
    return sample_image(images, positions.expand(*images.shape[:-3], -1, -1, -1), cubic)


def _apply_separable_filter(
    images: Tensor, combine: Callable[[Tensor, Tensor, Tensor], Tensor], stride: int = 1
) -> Tensor:
    images = functional.pad(images, (1, 1, 1, 1), "replicate")
    images = combine(images[..., :-2:stride, :], images[..., 1:-1:stride, :], images[..., 2::stride, :])
    return combine(images[..., :-2:stride], images[..., 1:-1:stride], images[..., 2::stride])


def blur_binomial(images: Tensor, neighbor_weight: float = 0.5, stride: int = 1) -> Tensor:
    """Filter each axis with three taps, of which the outer two share `neighbor_weight`, and subsample by `stride`."""
    if stride == 1 and _can_use_opencv(images):
        taps = np.array([neighbor_weight / 2, 1 - neighbor_weight, neighbor_weight / 2], np.float32)
        return _map_planes(functools.partial(_correlate_plane, np.outer(taps, taps)), images)

    def combine_taps(previous: Tensor, center: Tensor, following: Tensor) -> Tensor:
        return previous.lerp(following, 0.5).lerp_(center, 1 - neighbor_weight)

    return _apply_separable_filter(images, combine_taps, stride)


def _map_planes(
    write_plane: Callable[[np.ndarray, np.ndarray], object], images: Tensor, shape: tuple[int, int] | None = None
) -> Tensor:
    """Call `write_plane` on each plane of the host's `images` (..., H, W) and of the result, which may have `shape`."""
    result = torch.empty(*images.shape[:-2], *(shape or images.shape[-2:]))
    planes, result_planes = images.reshape(-1, *images.shape[-2:]).contiguous(), result.view(-1, *result.shape[-2:])
    for plane, result_plane in zip(planes.numpy(), result_planes.numpy(), strict=True):
        write_plane(plane, result_plane)
    return result


def _can_use_opencv(images: Tensor) -> bool:
    return images.is_cpu and images.dtype == torch.float32 and not images.requires_grad


def _correlate_plane(kernel: np.ndarray, plane: np.ndarray, result: np.ndarray | None = None) -> np.ndarray:
    """Filter `plane` with `kernel` (h, w), anchored at or before its center. The border is replicated."""
    anchor = [(length - 1) // 2 for length in kernel.shape[::-1]]
    return cv2.filter2D(plane, -1, kernel, result, anchor, 0, cv2.BORDER_REPLICATE)


def upsample_lanczos(images: Tensor) -> Tensor:
    """Return (B, C, 2H, 2W): the pixels of `images` (B, C, H, W) at even indices, and their midpoints at odd ones."""
    weights, (height, width) = compute_lanczos_weights(0.5), images.shape[2:]

    def upsample_plane(plane: np.ndarray, result: np.ndarray) -> None:
        wide = cv2.merge([plane, _correlate_plane(weights[None], plane)]).reshape(height, -1)
        result[::2], result[1::2] = wide, _correlate_plane(weights[:, None], wide)

    if _can_use_opencv(images):
        return _map_planes(upsample_plane, images, (2 * height, 2 * width))
    padding = LANCZOS_RADIUS_PX - 1, LANCZOS_RADIUS_PX
    for dim, paddings in ((3, (*padding, 0, 0)), (2, (0, 0, *padding))):
        padded, midpoints = functional.pad(images, paddings, "replicate"), torch.zeros_like(images)
        for start, weight in enumerate(weights):
            midpoints.add_(padded.narrow(dim, start, images.shape[dim]), alpha=float(weight))
        images = torch.stack([images, midpoints], dim + 1).flatten(dim, dim + 1)
    return images


def blur_gaussian(images: Tensor, sigma: float, radius: int | None = None) -> Tensor:
    """Blur `images` ([B,] C, H, W) with a Gaussian of `sigma` pixels, truncated at `radius`. It keeps gradients."""
    if radius is None and _can_use_opencv(images):
        return _map_planes(lambda plane, result: np.copyto(result, blur_array(plane, sigma)), images)
    radius = radius or round(4 * sigma)
    kernel = copy_to_device(cv2.getGaussianKernel(2 * radius + 1, sigma, cv2.CV_32F), images.device)[None, None]
    padded = functional.pad(images.reshape(-1, 1, *images.shape[-2:]), [radius] * 4, "replicate")
    return functional.conv2d(functional.conv2d(padded, kernel), kernel.mT).view(images.shape)


def dilate_image(images: Tensor, radius: int = 1) -> Tensor:
    """Return the maximum of `images` over a square of 2 * `radius` + 1 pixels."""
    if _can_use_opencv(images):
        kernel = np.ones((2 * radius + 1,) * 2, np.uint8)
        return _map_planes(lambda plane, result: cv2.dilate(plane, kernel, result), images)
    for _ in range(radius):
        images = _apply_separable_filter(images, lambda first, second, third: first.maximum(second).maximum(third))
    return images


def compute_image_laplacian(images: Tensor) -> Tensor:
    """Return the five-point Laplacian of `images`, which is 0 along the border."""
    if _can_use_opencv(images):
        result = _map_planes(functools.partial(_correlate_plane, _LAPLACIAN_KERNEL), images)
        result[..., [0, -1], :] = result[..., [0, -1]] = 0
        return result
    neighbors = images[..., :-2, 1:-1] + images[..., 2:, 1:-1]
    neighbors.add_(images[..., 1:-1, :-2]).add_(images[..., 1:-1, 2:])
    result = torch.zeros_like(images)
    result[..., 1:-1, 1:-1] = neighbors.sub_(images[..., 1:-1, 1:-1], alpha=4)
    return result


def compute_truncated_distances(masks: Tensor, max_distance: float) -> Tensor:
    """Return the distance in pixels to the nearest true value of `masks` (..., H, W), up to `max_distance`."""
    if masks.is_cpu:
        return _map_planes(lambda mask, result: compute_distance_transform(mask).clip(0, max_distance, result), masks)
    radius = math.ceil(max_distance)
    rows = torch.arange(masks.shape[-2], dtype=torch.float32, device=masks.device)[:, None]
    above = rows - torch.where(masks, rows, -math.inf).cummax(-2).values
    below = torch.where(masks, rows, math.inf).flip(-2).cummin(-2).values.flip(-2) - rows
    vertical = functional.pad(above.minimum(below).square(), (radius, radius), value=math.inf)
    horizontal = torch.arange(-radius, radius + 1, device=masks.device).square()
    windows = vertical.unfold(-1, len(horizontal), 1)
    chunks = zip(windows.split(_DISTANCE_CHUNK_SIZE, -1), horizontal.split(_DISTANCE_CHUNK_SIZE), strict=True)
    return torch.stack([(dy + dx).amin(-1) for dy, dx in chunks]).amin(0).sqrt().clamp(max=max_distance)


def fill_polygons(outlines: Tensor, shape: tuple[int, int]) -> Tensor:
    """Return the masks (B, 1, H, W) of the host's `outlines` (B, K, 2)."""
    return torch.from_numpy(np.stack([rasterize_polygon(outline, shape) for outline in outlines.numpy()]))[:, None]


def downscale_texture(texture: Tensor, scale: float) -> Tensor:
    """Resize the host's `texture` (H, W, C) by `scale`, with an area filter."""
    planes = cv2.split(texture.contiguous().numpy())
    return torch.from_numpy(
        cv2.merge([cv2.resize(plane, None, None, scale, scale, cv2.INTER_AREA) for plane in planes])
    )
