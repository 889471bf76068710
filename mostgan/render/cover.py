"""Interpolate vertex attributes over rasterized meshes, on any device and without gradients.

Meshes are on the host, as (B, V, 3) or as one (V, 3). Per-pixel values are channels-first, which suits a CPU's vector
units.
"""

import math
from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor

from mostgan.render.interpolate import compute_fragments_at, fragments
from mostgan.render.rasterize import rasterize_mesh
from mostgan.render.selection import PixelSelection
from mostgan.runtime.devices import copy_to_device


class RasterCoverage(PixelSelection):
    """The P covered pixels of `triangle_index_map` ([B,] H, W), which `rasterize_mesh` made of `points` ([B,] V, 3).

    If `points` duplicate vertices, `vertex_indices` (V,) gives the row of the attributes that each one takes.
    """

    def __init__(
        self, points: Tensor, triangles: Tensor, triangle_index_map: Tensor, vertex_indices: Tensor | None = None
    ) -> None:
        self.points = points.reshape(-1, *points.shape[-2:])
        self.triangles, self.vertex_indices, self.shape = triangles, vertex_indices, triangle_index_map.shape
        super().__init__((triangle_index_map >= 0).flatten(), [math.prod(self.shape[-2:])] * len(self.points))
        self.triangle_indices = self.gather_values(triangle_index_map.flatten())  # (P,)
        if self.indices is None and len(triangles):
            self._compute_dense_fragments()

    def _compute_dense_fragments(self) -> None:
        """Compute the barycentric weights of every pixel, treating the batch as one mesh of B * T triangles."""
        device, (frame_count, vertex_count, _), (height, width) = self.mask.device, self.points.shape, self.shape[-2:]
        pixels = torch.arange(len(self.mask), device=device)
        vertex_offsets = vertex_count * torch.arange(frame_count, device=device)[:, None, None]
        triangles = (copy_to_device(self.triangles, device) + vertex_offsets).flatten(0, 1)
        indices = self.triangle_indices.clamp(min=0) + pixels // (height * width) * len(self.triangles)
        points = copy_to_device(self.points, device).flatten(0, 1)
        rows, columns = pixels // width % height, pixels % width
        self._dense_fragments = compute_fragments_at(points, triangles, indices, rows, columns, (height, width), False)

    def interpolate_attributes(self, attributes: Tensor, subset: PixelSelection | None = None) -> Tensor:
        """Interpolate the host's `attributes` ([B or 1,] V, C) in screen space, as (C, P) or only at a `subset`."""
        return self._interpolate_pixels(attributes, subset, is_dense=False)

    def render_attributes(self, attributes: Tensor) -> Tensor:
        """Interpolate the host's `attributes` ([B or 1,] V, C) as ([B,] C, H, W), with 0 at the uncovered pixels."""
        return self.unflatten_pixels(self._interpolate_pixels(attributes, None, is_dense=True))

    def _interpolate_pixels(self, attributes: Tensor, subset: PixelSelection | None, is_dense: bool) -> Tensor:
        if self.vertex_indices is not None:
            attributes = attributes[..., self.vertex_indices, :]
        attributes = attributes.expand(len(self.points), -1, -1)
        if self.indices is not None:
            pixels, triangle_indices = self.indices, self.triangle_indices
            if subset is not None:
                pixels, triangle_indices = subset.gather_values(pixels), subset.gather_values(triangle_indices)
            channel_count = attributes.shape[2]
            result = torch.zeros(channel_count, len(self.mask)) if is_dense else torch.empty(channel_count, len(pixels))
            tensors = self.points, self.triangles, attributes, pixels, triangle_indices, result
            arguments: list[Any] = [*(tensor.contiguous().numpy() for tensor in tensors), *self.shape[-2:], is_dense]
            _interpolate_spans(*arguments)
            return result
        if not len(self.triangles):
            return torch.zeros(attributes.shape[2], len(self.mask), device=self.mask.device)
        values = self._dense_fragments.interpolate(copy_to_device(attributes.flatten(0, 1), self.mask.device))
        return torch.where(self.mask, values.T, 0).contiguous()

    def scatter_to_blank(self, values: Tensor, background: float = 0.0) -> Tensor:
        """Convert `values` (C, P) to (C, B * H * W), with `background` at the uncovered pixels."""
        return self.scatter_values(values.new_full((len(values), len(self.mask)), background), values)

    def unflatten_pixels(self, values: Tensor) -> Tensor:
        """View `values` (C, B * H * W) as ([B,] C, H, W)."""
        return values.unflatten(1, self.shape).movedim(0, -3)

    def to_image(self, values: Tensor, background: float = 0.0) -> Tensor:
        """Convert `values` (C, P) to ([B,] C, H, W)."""
        return self.unflatten_pixels(self.scatter_to_blank(values, background))


def render_attributes(
    points: Tensor, triangles: Tensor, shape: tuple[int, int], values: Tensor, triangle_mask: Tensor | None = None
) -> Tensor:
    """Render `values` ([B,] V, C) on projected `points` ([B,] V, 3) as ([B,] C, H, W), with 0 at uncovered pixels.

    A single mesh without a `triangle_mask` ([B,] T) keeps its gradients.
    """
    if points.requires_grad or values.requires_grad:
        visible = fragments(points, triangles, shape, perspective=False)
        return visible.image(visible.interpolate(values)).permute(2, 0, 1).contiguous()
    coverage = RasterCoverage(points, triangles, rasterize_mesh(points, triangles, shape, triangle_mask=triangle_mask))
    return coverage.render_attributes(values)


@numba.njit(cache=True, nogil=True, error_model="numpy")
def _interpolate_spans(
    points: np.ndarray, triangles: np.ndarray, attributes: np.ndarray, pixels: np.ndarray,
    triangle_indices: np.ndarray, result: np.ndarray, height: int, width: int, is_dense: bool,
) -> None:  # fmt: skip
    """Fill `result`, which has a column for each of `pixels` or, if `is_dense`, for every pixel of the frames.

    Along a horizontal span of pixels in one triangle, each attribute changes by a constant step.
    """
    start, frame_index, frame_start = 0, np.uint32(0), 0
    while start < len(pixels):
        while pixels[start] >= frame_start + height * width:
            frame_index, frame_start = np.uint32(frame_index + 1), frame_start + height * width
        row, column = divmod(pixels[start] - frame_start, width)
        index, end, limit = triangle_indices[start], start + 1, min(len(pixels), start + width - column)
        while end < limit and triangle_indices[end] == index and pixels[end] == pixels[end - 1] + 1:
            end += 1
        a, b, c = np.uint32(triangles[index, 0]), np.uint32(triangles[index, 1]), np.uint32(triangles[index, 2])
        ax, ay = np.float64(points[frame_index, a, 0]), np.float64(points[frame_index, a, 1])
        bx, by = points[frame_index, b, 0] - ax, points[frame_index, b, 1] - ay
        cx, cy = points[frame_index, c, 0] - ax, points[frame_index, c, 1] - ay
        x, y, inverse_area = column + 0.5 - ax, row + 0.5 - ay, 1 / (bx * cy - by * cx)
        b_weight = np.float32((x * cy - y * cx) * inverse_area)
        c_weight = np.float32((y * bx - x * by) * inverse_area)
        b_step, c_step = np.float32(cy * inverse_area), np.float32(-by * inverse_area)
        first_position = pixels[start] if is_dense else start
        for channel in range(attributes.shape[2]):
            base = attributes[frame_index, a, channel]
            b_delta, c_delta = attributes[frame_index, b, channel] - base, attributes[frame_index, c, channel] - base
            offset, step = b_weight * b_delta + c_weight * c_delta, b_step * b_delta + c_step * c_delta
            for position in range(first_position, first_position + end - start):
                result[channel, np.uint32(position)] = base + offset
                offset += step
        start = end
