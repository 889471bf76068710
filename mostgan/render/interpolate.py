"""Differentiable interpolation over the triangles that the rasterizer found."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from mostgan.core.options import RasterizerName
from mostgan.render.rasterize import rasterize_mesh


def apply_vertex_operator(operator: Callable[[Tensor], Tensor], values: Tensor) -> Tensor:
    """Apply a linear `operator` from (V, K) to (N, K) to all of `values` ([B,] V, C) at once, as ([B,] N, C)."""
    vertex_major = values.movedim(-2, 0)
    return operator(vertex_major.flatten(1).contiguous()).unflatten(1, vertex_major.shape[1:]).movedim(0, -2)


def interpolate_barycentric(values: Tensor, vertex_indices: Tensor, weights: Tensor) -> Tensor:
    """Return ([B,] P, C): the sums of `values` ([B,] V, C) at `vertex_indices` (P, 3), times `weights` (P, 3)."""
    return apply_vertex_operator(
        lambda table: functional.embedding_bag(vertex_indices, table, per_sample_weights=weights, mode="sum"), values
    )


@dataclass(frozen=True)
class Fragments:
    """The P covered pixels of an image of `shape`; P is 0 when the mesh is out of view."""

    shape: tuple[int, int]
    pixel_indices: Tensor  # (P,) row * width + column
    triangle_indices: Tensor  # (P,) of the visible triangle
    vertex_indices: Tensor  # (P, 3) of its corners
    barycentric_weights: Tensor  # (P, 3)

    def interpolate(self, values: Tensor) -> Tensor:
        """Convert per-vertex `values` (V, C) to (P, C)."""
        return interpolate_barycentric(values, self.vertex_indices, self.barycentric_weights)

    def image(self, values: Tensor, background: float = 0.0) -> Tensor:
        """Convert per-pixel `values` (P, C) to (H, W, C)."""
        blank = values.new_full((self.shape[0] * self.shape[1], values.shape[1]), background)
        return blank.index_copy(0, self.pixel_indices, values).unflatten(0, self.shape)


def fragments(
    points: Tensor,
    triangles: Tensor,
    shape: tuple[int, int],
    backend: RasterizerName = "numba",
    perspective: bool = True,
) -> Fragments:
    """Rasterize projected `points` (V, 3). Gradients reach them through the barycentric weights.

    Without `perspective` the weights are linear in screen space, and depth decides only visibility.
    """
    index_map = rasterize_mesh(points, triangles, shape, backend)
    rows, columns = (index_map >= 0).nonzero(as_tuple=True)
    triangle_indices = index_map.flatten().index_select(0, rows * shape[1] + columns)
    return compute_fragments_at(points, triangles, triangle_indices, rows, columns, shape, perspective)


def compute_fragments_at(
    points: Tensor, triangles: Tensor, triangle_indices: Tensor, rows: Tensor, columns: Tensor, shape: tuple[int, int],
    perspective: bool,
) -> Fragments:  # fmt: skip
    """Return the fragments of the pixels at `rows` and `columns` (P,), where `triangle_indices` (P,) are visible."""
    a, b, c = points[triangles].permute(1, 2, 0)  # each (3, T)
    ab, ac = b - a, c - a
    area = ab[0] * ac[1] - ab[1] * ac[0]
    area = torch.where(area == 0, 1, area)  # a degenerate triangle is never visible, but its gradient must be finite
    coefficients = (a[0] - 0.5, a[1] - 0.5, ac[1] / area, -ac[0] / area, -ab[1] / area, ab[0] / area)
    x, y, bx, by, cx, cy = (coefficient.index_select(0, triangle_indices) for coefficient in coefficients)
    dx, dy = columns - x, rows - y
    b_weight, c_weight = torch.addcmul(dx * bx, dy, by), torch.addcmul(dx * cx, dy, cy)
    weights = torch.stack([1 - b_weight - c_weight, b_weight, c_weight], 1)
    vertex_indices = triangles.index_select(0, triangle_indices)
    if perspective:
        weights = weights / points[:, 2][vertex_indices]
        weights = weights / weights.sum(1, keepdim=True)
    return Fragments(shape, rows * shape[1] + columns, triangle_indices, vertex_indices, weights)


def vertex_normals(vertices: Tensor, triangles: Tensor) -> Tensor:
    """Return area-weighted unit normals ([B,] V, 3), on the side from which `triangles` are counterclockwise."""
    vertex_major = vertices.movedim(-2, 0)
    a, b, c = vertex_major[triangles].unbind(1)
    normals = torch.linalg.cross(b - a, c - a).repeat_interleave(3, 0)
    sums = vertex_major.new_zeros(vertex_major.shape).index_add(0, triangles.flatten(), normals)
    return functional.normalize(sums, dim=-1).movedim(0, -2)
