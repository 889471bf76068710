"""The CPU rasterizer: a scanline algorithm with a depth buffer, compiled by Numba."""

import math

import numba
import numpy as np


def rasterize_scanline(
    points: np.ndarray, triangles: np.ndarray, triangle_mask: np.ndarray, shape: tuple[int, int]
) -> np.ndarray:
    """Return the triangle indices (B, H, W) for `points` (B, V, 3) and `triangle_mask` (B, T)."""
    index_maps = np.full((len(points), *shape), -1, np.int32)
    for frame_points, frame_mask, index_map in zip(points, triangle_mask, index_maps, strict=True):
        _rasterize_frame(frame_points, triangles, frame_mask, index_map)
    return index_maps


@numba.njit(cache=True, nogil=True, error_model="numpy")
def _rasterize_frame(points: np.ndarray, triangles: np.ndarray, mask: np.ndarray, index_map: np.ndarray) -> None:
    height, width = index_map.shape
    depth_buffer = np.zeros((height, width), np.float32)  # 1 / depth, which is linear in screen space
    for index in np.flatnonzero(mask):
        a, b, c = np.uint32(triangles[index, 0]), np.uint32(triangles[index, 1]), np.uint32(triangles[index, 2])
        # Every edge is traversed downwards, so adjacent triangles find the same crossing and leave no gap.
        a, b = (a, b) if points[a, 1] <= points[b, 1] else (b, a)
        b, c = (b, c) if points[b, 1] <= points[c, 1] else (c, b)
        a, b = (a, b) if points[a, 1] <= points[b, 1] else (b, a)
        ax, ay, az = np.float64(points[a, 0]), np.float64(points[a, 1]), np.float64(points[a, 2])
        bx, by, bz = np.float64(points[b, 0]), np.float64(points[b, 1]), np.float64(points[b, 2])
        cx, cy, cz = np.float64(points[c, 0]), np.float64(points[c, 1]), np.float64(points[c, 2])
        area = (bx - ax) * (cy - ay) - (by - ay) * (cx - ax)
        if not (0 < abs(area) < math.inf and min(az, bz, cz) > 0):
            continue
        b_delta, c_delta = (1 / bz - 1 / az) / area, (1 / cz - 1 / az) / area
        x_gradient, y_gradient = b_delta * (cy - ay) - c_delta * (by - ay), c_delta * (bx - ax) - b_delta * (cx - ax)
        ac_slope, ab_slope, bc_slope = (cx - ax) / (cy - ay), (bx - ax) / (by - ay), (cx - bx) / (cy - by)
        top, bottom = _get_pixel_range(ay, cy, height)
        for row in range(top, bottom):
            y = row + 0.5
            long_edge_x = ax + (y - ay) * ac_slope
            short_edge_x = ax + (y - ay) * ab_slope if y < by or by == cy else bx + (y - by) * bc_slope
            left, right = _get_pixel_range(min(long_edge_x, short_edge_x), max(long_edge_x, short_edge_x), width)
            row_start = 1 / az + (y - ay) * y_gradient + (0.5 - ax) * x_gradient
            for column in range(left, right):
                inverse_depth, pixel = np.float32(row_start + column * x_gradient), (np.uint32(row), np.uint32(column))
                is_nearer = inverse_depth > depth_buffer[pixel]  # small triangles make a branch here unpredictable
                depth_buffer[pixel] = inverse_depth if is_nearer else depth_buffer[pixel]
                index_map[pixel] += (index - index_map[pixel]) * is_nearer


@numba.njit(cache=True, inline="always")
def _get_pixel_range(low: float, high: float, length: int) -> tuple[int, int]:
    """Return the range of the pixels whose centers lie between `low` and `high`."""
    return math.ceil(min(max(low - 0.5, 0.0), length)), math.floor(min(max(high + 0.5, 0.0), length))
