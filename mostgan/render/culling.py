"""Select the triangles and vertices of the host's meshes that need to be rendered."""

import numba
import numpy as np
import torch
from torch import Tensor

from mostgan.imaging.region import ImageRegion


def find_front_faces(points: Tensor, triangles: Tensor) -> Tensor:
    """Return (B, T): whether each of `triangles` (T, 3) faces the camera, for projected `points` (B, V, 3)."""
    return torch.from_numpy(_test_winding(points.contiguous().numpy(), triangles.contiguous().numpy()))


def find_adjacent_vertices(vertex_mask: Tensor, triangles: Tensor) -> Tensor:
    """Return (B, V): the corners of the `triangles` (T, 3) that have any corner in `vertex_mask` (B, V)."""
    return torch.from_numpy(_mark_corners(vertex_mask.byte().numpy(), triangles.contiguous().numpy(), False))


def find_vertices_in_region(points: Tensor, triangles: Tensor, region: ImageRegion) -> Tensor:
    """Return (B, V): the corners of the `triangles` that may overlap `region`, for projected `points` (B, V, 3)."""
    x, y = points[..., 0].numpy(), points[..., 1].numpy()
    outcodes = np.packbits([x < region.left, y < region.top, x > region.right, y > region.bottom], 0)[0]
    return torch.from_numpy(_mark_corners(outcodes, triangles.contiguous().numpy(), True))


@numba.njit(cache=True, nogil=True)
def _test_winding(points: np.ndarray, triangles: np.ndarray) -> np.ndarray:
    result = np.empty((len(points), len(triangles)), np.bool_)
    for frame_index, frame in enumerate(points):
        for index in range(len(triangles)):
            a, b, c = triangles[index, 0], triangles[index, 1], triangles[index, 2]
            ax, ay = frame[a, 0], frame[a, 1]
            bx, by, cx, cy = frame[b, 0] - ax, frame[b, 1] - ay, frame[c, 0] - ax, frame[c, 1] - ay
            result[frame_index, index] = bx * cy < by * cx
    return result


@numba.njit(cache=True, nogil=True)
def _mark_corners(flags: np.ndarray, triangles: np.ndarray, are_outcodes: bool) -> np.ndarray:
    """Mark the corners of triangles that have a flag (B, V); or, for Cohen-Sutherland outcodes, no common one."""
    result = np.zeros(flags.shape, np.bool_)
    for frame_index, frame in enumerate(flags):
        for index in range(len(triangles)):
            a, b, c = triangles[index, 0], triangles[index, 1], triangles[index, 2]
            if (frame[a] & frame[b] & frame[c]) == 0 if are_outcodes else (frame[a] | frame[b] | frame[c]) != 0:
                result[frame_index, a] = result[frame_index, b] = result[frame_index, c] = True
    return result
