"""Tri-plane sampling. A point's features are the product of the samples at its three projections.

`planes` are (B, 3, S, S, 16), and `points` are (B, N, K, 3) from -1 to 1. The CPU kernels never store per-point
features, and compute no gradient for `points`.
"""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from cgof.kernels.simd import (
    SIMD_LANE_COUNT,
    add_scaled_vector,
    compute_dot_product,
    load_vector,
    multiply_vectors,
    store_vector,
)

TRIPLANE_CHANNEL_COUNT = SIMD_LANE_COUNT
_PLANE_AXES = ((0, 1), (2, 1), (0, 2))  # the horizontal and vertical axis of each plane
_DIFFERENCE_SIGNS = np.array([1, -1] + [0] * (TRIPLANE_CHANNEL_COUNT - 2), np.float32)
_MIN_SAMPLE_WEIGHT = 1e-4  # the kernels skip samples of lower weight

#: The flat offsets of a cell's top-left and bottom-left texels, and a point's x and y fractions in that cell.
_Cell = tuple[int, int, Any, Any]


def sample_features(planes: Tensor, points: Tensor) -> Tensor:
    """Return the features (B, N, K, 16) at `points`."""
    grids = torch.stack([torch.stack([points[..., x], points[..., y]], -1) for x, y in _PLANE_AXES], 1).flatten(0, 1)
    samples = functional.grid_sample(planes.flatten(0, 1).permute(0, 3, 1, 2), grids, "bilinear", "border", True)
    xy, zy, xz = samples.unflatten(0, (-1, 3)).unbind(1)
    return (xy * zy * xz).permute(0, 2, 3, 1)


def sample_feature_difference(planes: Tensor, points: Tensor) -> Tensor:
    """Return the first feature minus the second at `points`, as (B, N, K)."""
    if planes.is_cpu:
        return _FeatureDifference.apply(planes, points)
    return -sample_features(planes[..., :2], points).diff()[..., 0]


def sum_weighted_features(planes: Tensor, points: Tensor, weights: Tensor) -> Tensor:
    """Return the sums (B, N, 16) of the features at `points`, weighted by `weights` (B, N, K)."""
    if planes.is_cpu:
        return _WeightedFeatureSum.apply(planes, points, weights)
    return (weights[..., None] * sample_features(planes, points)).sum(2)


def _run_kernel_per_item(kernel: Callable[..., None], planes: Tensor, points: Tensor, *arguments: Tensor) -> None:
    for item in zip(planes, points.movedim(3, 1), *arguments, strict=True):
        kernel(planes.shape[2], *(tensor.detach().contiguous().numpy().reshape(-1) for tensor in item))


class _FeatureDifference(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, planes: Tensor, points: Tensor) -> Tensor:
        context.save_for_backward(planes, points)
        output = planes.new_empty(points.shape[:3])
        _run_kernel_per_item(_compute_difference_forward, planes, points, output)
        return output

    @staticmethod
    def backward(context: Any, grad_output: Tensor) -> tuple[Tensor, None]:
        planes, points = context.saved_tensors
        grad_planes = planes.new_zeros(planes.shape)
        _run_kernel_per_item(_compute_difference_backward, planes, points, grad_output, grad_planes)
        return grad_planes, None


class _WeightedFeatureSum(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, planes: Tensor, points: Tensor, weights: Tensor) -> Tensor:
        context.save_for_backward(planes, points, weights)
        output = planes.new_zeros(*points.shape[:2], TRIPLANE_CHANNEL_COUNT)
        _run_kernel_per_item(_compute_weighted_sum_forward, planes, points, weights, output)
        return output

    @staticmethod
    def backward(context: Any, grad_output: Tensor) -> tuple[Tensor, None, Tensor]:
        planes, points, weights = context.saved_tensors
        grad_planes, grad_weights = planes.new_zeros(planes.shape), weights.new_zeros(weights.shape)
        _run_kernel_per_item(
            _compute_weighted_sum_backward, planes, points, weights, grad_output, grad_planes, grad_weights
        )
        return grad_planes, None, grad_weights


@numba.njit(cache=True, inline="always")
def _locate_cell(u: float, v: float, plane_index: int, size: int) -> _Cell:
    """Return the cell of a plane that contains (`u`, `v`), which are clamped to the range from -1 to 1."""
    half_extent = np.float32((size - 1) / 2)
    x = min(max(u * half_extent + half_extent, np.float32(0)), half_extent + half_extent)
    y = min(max(v * half_extent + half_extent, np.float32(0)), half_extent + half_extent)
    column, row = min(max(int(x), 0), size - 2), min(max(int(y), 0), size - 2)
    top_offset = ((plane_index * size + row) * size + column) * TRIPLANE_CHANNEL_COUNT
    return top_offset, top_offset + size * TRIPLANE_CHANNEL_COUNT, x - np.float32(column), y - np.float32(row)


@numba.njit(cache=True, inline="always")
def _locate_triplane_cells(points: np.ndarray, index: int, size: int) -> tuple[_Cell, _Cell, _Cell]:
    point_count = len(points) // 3
    x, y, z = points[index], points[index + point_count], points[index + 2 * point_count]
    return _locate_cell(x, y, 0, size), _locate_cell(z, y, 1, size), _locate_cell(x, z, 2, size)


@numba.njit(cache=True, inline="always")
def _interpolate_linear(start: Any, end: Any, fraction: float) -> Any:
    return add_scaled_vector(start, add_scaled_vector(end, start, -1), fraction)


@numba.njit(cache=True, inline="always")
def _sample_row(planes: np.ndarray, offset: int, x: float) -> Any:
    return _interpolate_linear(load_vector(planes, offset), load_vector(planes, offset + TRIPLANE_CHANNEL_COUNT), x)


@numba.njit(cache=True, inline="always")
def _sample_bilinear(planes: np.ndarray, cell: _Cell) -> Any:
    top_offset, bottom_offset, x, y = cell
    return _interpolate_linear(_sample_row(planes, top_offset, x), _sample_row(planes, bottom_offset, x), y)


@numba.njit(cache=True, inline="always")
def _accumulate_vector(array: np.ndarray, offset: int, vector: Any, scale: float) -> None:
    store_vector(array, offset, add_scaled_vector(load_vector(array, offset), vector, scale))


@numba.njit(cache=True, inline="always")
def _scatter_add_bilinear(grad_planes: np.ndarray, cell: _Cell, vector: Any, scale: float) -> None:
    top_offset, bottom_offset, x, y = cell
    for offset, row_weight in ((top_offset, scale - scale * y), (bottom_offset, scale * y)):
        _accumulate_vector(grad_planes, offset, vector, row_weight - row_weight * x)
        _accumulate_vector(grad_planes, offset + TRIPLANE_CHANNEL_COUNT, vector, row_weight * x)


@numba.njit(cache=True, inline="always")
def _sample_point_features(planes: np.ndarray, points: np.ndarray, index: int, size: int) -> Any:
    xy_cell, zy_cell, xz_cell = _locate_triplane_cells(points, index, size)
    product = multiply_vectors(_sample_bilinear(planes, xy_cell), _sample_bilinear(planes, zy_cell))
    return multiply_vectors(product, _sample_bilinear(planes, xz_cell))


@numba.njit(cache=True, inline="always")
def _accumulate_point_gradient(
    planes: np.ndarray, points: np.ndarray, index: int, size: int, gradient: Any, scale: float, grad_planes: np.ndarray
) -> float:
    """Backpropagate `scale` × `gradient` from one point's features, and return their dot product with `gradient`."""
    xy_cell, zy_cell, xz_cell = _locate_triplane_cells(points, index, size)
    xy, zy, xz = _sample_bilinear(planes, xy_cell), _sample_bilinear(planes, zy_cell), _sample_bilinear(planes, xz_cell)
    _scatter_add_bilinear(grad_planes, xy_cell, multiply_vectors(gradient, multiply_vectors(zy, xz)), scale)
    _scatter_add_bilinear(grad_planes, zy_cell, multiply_vectors(gradient, multiply_vectors(xy, xz)), scale)
    _scatter_add_bilinear(grad_planes, xz_cell, multiply_vectors(gradient, multiply_vectors(xy, zy)), scale)
    return compute_dot_product(multiply_vectors(gradient, xz), multiply_vectors(xy, zy))


@numba.njit(cache=True, nogil=True)
def _compute_difference_forward(size: int, planes: np.ndarray, points: np.ndarray, output: np.ndarray) -> None:
    for index in range(len(output)):
        features = _sample_point_features(planes, points, index, size)
        output[index] = compute_dot_product(features, load_vector(_DIFFERENCE_SIGNS, 0))


@numba.njit(cache=True, nogil=True)
def _compute_difference_backward(
    size: int, planes: np.ndarray, points: np.ndarray, grad_output: np.ndarray, grad_planes: np.ndarray
) -> None:
    for index in range(len(grad_output)):
        if abs(grad_output[index]) > 1e-12:
            signs = load_vector(_DIFFERENCE_SIGNS, 0)
            _accumulate_point_gradient(planes, points, index, size, signs, grad_output[index], grad_planes)


@numba.njit(cache=True, nogil=True)
def _compute_weighted_sum_forward(
    size: int, planes: np.ndarray, points: np.ndarray, weights: np.ndarray, output: np.ndarray
) -> None:
    samples_per_ray = len(weights) * TRIPLANE_CHANNEL_COUNT // len(output)
    for index in range(len(weights)):
        if weights[index] > _MIN_SAMPLE_WEIGHT:
            ray_offset = index // samples_per_ray * TRIPLANE_CHANNEL_COUNT
            _accumulate_vector(output, ray_offset, _sample_point_features(planes, points, index, size), weights[index])


@numba.njit(cache=True, nogil=True)
def _compute_weighted_sum_backward(
    size: int,
    planes: np.ndarray,
    points: np.ndarray,
    weights: np.ndarray,
    grad_output: np.ndarray,
    grad_planes: np.ndarray,
    grad_weights: np.ndarray,
) -> None:
    samples_per_ray = len(weights) * TRIPLANE_CHANNEL_COUNT // len(grad_output)
    for index in range(len(weights)):
        weight = weights[index]
        if weight > _MIN_SAMPLE_WEIGHT:
            gradient = load_vector(grad_output, index // samples_per_ray * TRIPLANE_CHANNEL_COUNT)
            grad_weights[index] = _accumulate_point_gradient(planes, points, index, size, gradient, weight, grad_planes)
