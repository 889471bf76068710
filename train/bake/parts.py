"""Build the meshes that `anny` lacks: separate teeth in their gums, and round eyes with an iris."""

from dataclasses import dataclass

import numpy as np

# Width and height, from the central incisor backward.
_UPPER_CROWN_SIZES_MM = [(8.8, 10.5), (6.8, 9.2), (7.6, 10.2), (7.0, 8.4), (6.8, 7.6), (10.0, 7.0), (9.0, 6.5)]
_LOWER_CROWN_SIZES_MM = [(5.4, 9.0), (5.9, 9.0), (6.8, 10.0), (7.0, 8.2), (7.1, 7.8), (11.0, 7.0), (10.0, 6.5)]
_UPPER_ARCH_HALF_WIDTH_MM, _LOWER_ARCH_HALF_WIDTH_MM = 29, 27
_ARCH_CURVATURE_PER_MM = 0.018
_ARCH_MOLAR_DEPTH_MM = 30
_BITE_CURVATURE_PER_MM = 0.0012  # the occlusal plane curves up toward the back
_INCISOR_COUNT = 2
_INCISOR_CUSP_MM, _CUSP_MM, _CORNER_ROUNDING_MM = 0.25, 1.1, 0.6
_UPPER_LATERAL_INCISOR_LIFT_MM = 0.6
_CROWN_BULGE_MM = 0.9
_CROWN_EDGE_DARKENING = 0.3
# A crown is a grid: its columns run from side to side, and its rows from the biting edge to the gum.
_CROWN_COLUMN_POSITIONS = np.array([-1, -0.8, 0, 0.8, 1])
_CROWN_ROW_POSITIONS = np.array([0, 0.14, 0.6, 1])[:, None]
_CROWN_ROW_RELATIVE_WIDTHS = np.array([0.9, 1, 1, 0.8])[:, None]
_CROWN_ROW_OFFSETS_MM = np.array([-0.6, 0, 0.3, -0.9])[:, None]
_GUM_ROW_HEIGHTS_MM = np.array([4.0, 9.0, 22.0])[:, None]
_GUM_ROW_OFFSETS_MM = np.array([-0.8, 0.1, 0.1])[:, None]
_GUM_COLUMN_COUNT = 12
_ENAMEL_COLOR = np.array([0.93, 0.9, 0.83])
_TOOTH_NECK_COLOR = np.array([0.88, 0.8, 0.68])
_GUM_COLOR = np.array([0.72, 0.38, 0.38])

_EYE_RING_ARC_LENGTHS_MM = np.array([0, 1.8, 2.2, 5.2, 6.1, 9, 13, 18, 24, 32])  # from the center of the pupil
_EYE_RING_COLORS = np.array([(0.03, 0.03, 0.03)] * 2 + [(0.33, 0.2, 0.12), (0.2, 0.13, 0.09)] + [(0.86, 0.83, 0.8)] * 6)
_EYE_SEGMENT_COUNT = 16


@dataclass(frozen=True)
class Submesh:
    vertices: np.ndarray  # (V, 3)
    triangles: np.ndarray  # (T, 3)
    colors: np.ndarray  # (V, 3)


def merge_submeshes(submeshes: list[Submesh]) -> Submesh:
    offsets = np.cumsum([0] + [len(submesh.vertices) for submesh in submeshes[:-1]])
    return Submesh(
        np.concatenate([submesh.vertices for submesh in submeshes]),
        np.concatenate([submesh.triangles + offset for submesh, offset in zip(submeshes, offsets, strict=True)]),
        np.concatenate([submesh.colors for submesh in submeshes]),
    )


def _triangulate_grid(points: np.ndarray, colors: np.ndarray) -> Submesh:
    """Triangulate `points` (rows, columns, 3). The mesh faces the viewer if rows run upward and columns rightward."""
    grid = np.arange(points[..., 0].size).reshape(points.shape[:2])
    a, b, c, d = (corner.ravel() for corner in (grid[:-1, :-1], grid[:-1, 1:], grid[1:, 1:], grid[1:, :-1]))
    triangles = np.concatenate([np.stack([a, b, c], 1), np.stack([a, c, d], 1)])
    return Submesh(points.reshape(-1, 3), triangles, np.broadcast_to(colors, points.shape).reshape(-1, 3))


def _mirror_submesh(submesh: Submesh, axis: int) -> Submesh:
    return Submesh(submesh.vertices * np.where(np.arange(3) == axis, -1, 1), submesh.triangles[:, ::-1], submesh.colors)


def _map_to_dental_arch(
    arc_length: np.ndarray, height: np.ndarray, outward_offset: np.ndarray, is_upper: bool
) -> np.ndarray:
    """Return (..., 3) points from broadcastable coordinates in mm, relative to one half of the dental arch."""
    arch_x = np.linspace(0, 1, 200) * (_UPPER_ARCH_HALF_WIDTH_MM if is_upper else _LOWER_ARCH_HALF_WIDTH_MM)
    arch_z = -_ARCH_CURVATURE_PER_MM * arch_x**2 - _ARCH_MOLAR_DEPTH_MM * (arch_x / arch_x[-1]) ** 8
    arch_lengths = np.concatenate([[0], np.hypot(np.diff(arch_x), np.diff(arch_z)).cumsum()])
    heading = np.interp(arc_length, arch_lengths, np.arctan2(-np.gradient(arch_z), np.gradient(arch_x)))
    x = np.interp(arc_length, arch_lengths, arch_x) + outward_offset * np.sin(heading)
    y = height + _BITE_CURVATURE_PER_MM * arc_length**2 * (1 if is_upper else -1)
    z = np.interp(arc_length, arch_lengths, arch_z) + outward_offset * np.cos(heading)
    return np.stack(np.broadcast_arrays(x, y, z), -1)


def build_teeth(is_upper: bool) -> Submesh:
    """Return one jaw's teeth and gum, with the biting edge of the incisors at the origin."""
    u, v = _CROWN_COLUMN_POSITIONS, _CROWN_ROW_POSITIONS
    outward_offsets = _CROWN_BULGE_MM * (1 - u**4) + _CROWN_ROW_OFFSETS_MM
    row_colors = _ENAMEL_COLOR + (_TOOTH_NECK_COLOR - _ENAMEL_COLOR) * v[..., None] ** 2
    colors = row_colors * (1 - _CROWN_EDGE_DARKENING * u**8)[:, None]
    crowns, start_mm = [], 0.0
    for index, (width, height) in enumerate(_UPPER_CROWN_SIZES_MM if is_upper else _LOWER_CROWN_SIZES_MM):
        cusp_mm = _INCISOR_CUSP_MM if index < _INCISOR_COUNT else _CUSP_MM
        base_lift = _UPPER_LATERAL_INCISOR_LIFT_MM if index == 1 and is_upper else 0
        lift = base_lift + (cusp_mm * abs(u) + _CORNER_ROUNDING_MM * u**8) * (1 - v)
        arc_lengths = start_mm + width / 2 * (1 + u * _CROWN_ROW_RELATIVE_WIDTHS)
        points = _map_to_dental_arch(arc_lengths, v * height + lift, outward_offsets, is_upper)
        crowns.append(_triangulate_grid(points, colors))
        start_mm += width
    gum_arc_lengths = np.linspace(0, start_mm, _GUM_COLUMN_COUNT)
    gum_points = _map_to_dental_arch(gum_arc_lengths, _GUM_ROW_HEIGHTS_MM, _GUM_ROW_OFFSETS_MM, is_upper)
    half_arch = merge_submeshes([*crowns, _triangulate_grid(gum_points, _GUM_COLOR)])
    arch = merge_submeshes([half_arch, _mirror_submesh(half_arch, 0)])
    return arch if is_upper else _mirror_submesh(arch, 1)


def build_eyeball(radius_mm: float) -> Submesh:
    """Return a sphere at the origin that looks along +z, with rings at the edges of a 4 mm pupil and a 12 mm iris."""
    polar = _EYE_RING_ARC_LENGTHS_MM[:, None] / radius_mm
    azimuth = -np.linspace(0, 2 * np.pi, _EYE_SEGMENT_COUNT + 1) - np.pi / 2
    directions = np.broadcast_arrays(np.sin(polar) * np.cos(azimuth), np.sin(polar) * np.sin(azimuth), np.cos(polar))
    return _triangulate_grid(np.stack(directions, -1) * radius_mm, _EYE_RING_COLORS[:, None])
