"""The GPU rasterizer, in tensor operations: a depth test by `scatter_reduce` over each triangle's bounding box."""

import itertools

import numpy as np
import torch
from torch import Tensor

from mostgan.runtime.devices import copy_to_device

_CHUNK_FRAGMENT_COUNT = 1 << 22  # bounds the memory used


def rasterize_scatter(
    points: np.ndarray, triangles: np.ndarray, triangle_mask: np.ndarray, shape: tuple[int, int], device: torch.device
) -> Tensor:
    """Return the triangle indices (B, H, W) for `points` (B, V, 3) and `triangle_mask` (B, T).

    The bounding boxes are measured on the host, which therefore needs no synchronization to count the fragments.
    """
    x, y, z = corners = points[:, triangles].reshape(-1, 3, 3).T  # each (3, B * T)
    with np.errstate(invalid="ignore", over="ignore"):
        area = (x[1] - x[0]) * (y[2] - y[0]) - (y[1] - y[0]) * (x[2] - x[0])
    limits = np.array(shape[::-1])[:, None]
    origins = np.ceil((corners[:2].min(1) - 0.5).clip(0, limits))
    sizes = np.floor((corners[:2].max(1) + 0.5).clip(0, limits)) - origins
    (kept,) = (triangle_mask.ravel() & np.isfinite(area) & (area != 0) & (z.min(0) > 0) & (sizes.min(0) > 0)).nonzero()
    counts = sizes[:, kept].prod(0).astype(np.int64)
    starts = counts.cumsum() - counts
    box_table = np.vstack([counts, *np.divmod(kept, max(len(triangles), 1)), starts, origins[:, kept], sizes[0, kept]])
    boxes = copy_to_device(box_table.astype(np.int64), device)
    vertices = copy_to_device(np.vstack([*corners[..., kept], np.sign(area[kept])]), device)

    depth_buffer = torch.zeros(len(points) * shape[0] * shape[1], device=device)  # 1 / depth
    index_map = torch.full_like(depth_buffer, -1, dtype=torch.int32)
    chunk_starts = np.unique(starts // _CHUNK_FRAGMENT_COUNT, return_index=True)[1].tolist()
    for first, last in itertools.pairwise([*chunk_starts, len(kept)]):
        fragment_count = int(counts[first:last].sum())
        box_indices = torch.repeat_interleave(boxes[0, first:last], output_size=fragment_count) + first
        frame_index, triangle_index, start, left, top, width = boxes[1:, box_indices]
        offset = torch.arange(int(starts[first]), int(starts[first]) + fragment_count, device=device) - start
        column, row = left + offset % width, top + offset // width
        xs, ys, zs, sign = vertices[:, box_indices].split(3)
        xs, ys = xs - (column + 0.5), sign * (ys - (row + 0.5))
        # Adjacent triangles round the two products of their shared edge equally, so they leave no gap.
        weights = xs.roll(-1, 0) * ys.roll(1, 0) - xs.roll(1, 0) * ys.roll(-1, 0)
        inverse_depth = ((weights / zs).sum(0) / weights.sum(0)).nan_to_num(0) * (weights.amin(0) >= 0)
        pixel = (frame_index * shape[0] + row) * shape[1] + column
        nearest = depth_buffer.scatter_reduce(0, pixel, inverse_depth, "amax")
        candidates = torch.where(inverse_depth == nearest[pixel], triangle_index.int(), len(triangles))
        lowest_candidate = torch.full_like(index_map, len(triangles)).scatter_reduce_(0, pixel, candidates, "amin")
        depth_buffer, index_map = nearest, torch.where(nearest > depth_buffer, lowest_candidate, index_map)
    return index_map.view(len(points), *shape)
