"""The shell: the head's outer skin with its eyes and mouth capped, and its layout in the albedo atlas.

The atlas has three islands along its top, for an eyeball, the mouth interior and the other eyeball. A cap shows part
of its island, which is anchored to the iris or the upper lip, so that moving lids and lips occlude it.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from scipy.spatial import Delaunay, KDTree
from torch import Tensor

from mostgan.core import landmark_indices
from mostgan.core.actions import ACTIONS
from mostgan.head.contours import get_spline_matrix, triangulate_strip
from mostgan.head.pose import decode_pose
from mostgan.head.prior import HeadPart, HeadPrior
from mostgan.imaging.arrays import smoothstep
from mostgan.imaging.masks import rasterize_polygon
from mostgan.imaging.sampling import sample_array
from mostgan.render.cover import render_attributes
from mostgan.render.interpolate import fragments, vertex_normals

ISLAND_HEIGHT_UV = 48 / 256
ISLAND_UV_PER_MM = 1.6 / 256
MOUTH_ISLAND_HALF_WIDTH_UV = 0.25  # around the middle of the atlas
MOUTH_ANCHOR_FRACTION = 0.15  # of the islands' height, at which the upper lip lies
_ANCHOR_LANDMARK_INDICES = [
    *landmark_indices.IRIS_CENTER_INDICES,
    landmark_indices.INNER_LIP_CONTOUR.upper[5],
]
_ANCHOR_UVS = [
    (1 / 8, ISLAND_HEIGHT_UV / 2),
    (7 / 8, ISLAND_HEIGHT_UV / 2),
    (1 / 2, MOUTH_ANCHOR_FRACTION * ISLAND_HEIGHT_UV),
]
_MIN_ISLAND_FORESHORTENING = 0.7
_MAX_ISLAND_GAP_MM = 23  # a taller opening stretches its island
_UPPER_EDGE_FADE_MM = 1.5  # of an island, inside an opening; at the lower edge it is 1 mm

_PROJECTION_CENTER_MM = torch.tensor([0.0, 10, 10])  # of the atlas's spherical projection
_LONGITUDE_MAGNIFICATION = 4
_LATITUDE_MAGNIFICATION = 1.4
_LATITUDE_OFFSET_RADIANS = 0.26

_SKIN_LANDMARKS = slice(0, landmark_indices.IRIS_INDICES[0][0])  # all but the irises
_REST_EXPRESSION = {"jaw_open": 0.1, "eye_wide_left": 0.3, "eye_wide_right": 0.3}  # in which the shell is built
_RBF_RADIUS_MM = 7
_RBF_REGULARIZATION = 0.01
_NORMAL_SMOOTHING_ITERATIONS = 2

_VISIBILITY_ATLAS_SIZE_PX = 512
_VISIBILITY_CAMERA_DISTANCE_MM = 500
_VISIBILITY_TOLERANCE_MM = 1
_MIN_SKINNING_WEIGHT = 0.8
_MIN_CONTOUR_CLEARANCE_PX = 4
_MAX_EDGE_LENGTH_MM = 70
_MAX_TRIANGLE_WIDTH_UV = 0.25  # a wider triangle wraps around the atlas's seam

_ACTION_FEATURE_SCALE = 4
GAP_FEATURE_UNIT_MM = 3
_GAP_FEATURE_OFFSETS = [3, 3, 1]  # the two eyes and the mouth


class ShellAttributes(NamedTuple):
    """The named channels of the packed (M, 8) vertex attributes of a posed shell."""

    xy: Tensor  # (M, 2) in crop sides
    depth: Tensor  # (M, 1)
    normals: Tensor  # (M, 3)
    island_uv: Tensor  # (M, 2) atlas coordinates on an island; 0 for skin vertices

    def pack_channels(self) -> Tensor:
        """Return the (M, 8) tensor; the inverse of `split_shell_attributes`."""
        return torch.cat(self, -1)


def split_shell_attributes(attributes: Tensor) -> ShellAttributes:
    """Return views of the channels of `attributes` (M, 8)."""
    return ShellAttributes(*attributes.tensor_split([2, 3, 6], -1))


class GeometryBuffer(NamedTuple):
    """A rasterized shell, as (..., C, S, S) maps that are 0 outside it."""

    uv: Tensor  # 2 channels: atlas coordinates on the skin
    island_uv: Tensor  # 2: atlas coordinates on the island behind it
    opening_mask: Tensor  # 1: the blend weight of the island
    normals: Tensor  # 3: in the crop's axes
    coverage: Tensor  # 1
    extra_attributes: Tensor  # the caller's additional channels


class HeadShell:
    """A mesh of M vertices: the prior's outer skin, then the samples of the eye and mouth contours."""

    def __init__(self, prior: HeadPrior) -> None:
        self.prior = prior
        rest_expression = torch.tensor([_REST_EXPRESSION.get(name, 0.0) for name in ACTIONS])
        rest_vertices = prior.mean + prior.compute_expression_offsets(rest_expression)
        self.rest_landmarks = rest_landmarks = prior.interpolate_at_landmarks(rest_vertices)

        edges = [edge for opening in landmark_indices.OPENING_CONTOURS for edge in opening]
        splines = [torch.from_numpy(get_spline_matrix(len(edge))) for edge in edges]
        sample_counts = [len(spline) for spline in splines]
        self.contour_spline_matrix = torch.block_diag(*splines)
        self.contour_landmark_indices = torch.tensor([index for edge in edges for index in edge])
        contours = self._interpolate_contours(rest_landmarks).split(sample_counts)

        self.skin_vertex_indices = _select_outer_skin_vertices(prior, rest_vertices, contours)
        points = torch.cat([rest_vertices[self.skin_vertex_indices], *contours])
        self.uv = compute_atlas_uv(points)
        self.mirror_indices = torch.cdist(self.uv, abs(self.uv - torch.tensor([1, 0]))).argmin(1)
        edge_indices = torch.arange(len(self.skin_vertex_indices), len(points)).split(sample_counts)
        self.cap_vertex_indices = list(zip(edge_indices[::2], edge_indices[1::2], strict=True))
        self.triangles = _triangulate_shell(points, self.uv, self.cap_vertex_indices)
        self.rbf_weights = _compute_rbf_weights(points, rest_landmarks[_SKIN_LANDMARKS])

    def compute_vertices(self, vertices: Tensor) -> Tensor:
        """Return the shell's (M, 3) vertices for the prior's `vertices` (V, 3)."""
        contours = self._interpolate_contours(self.prior.interpolate_at_landmarks(vertices))
        return torch.cat([vertices[self.skin_vertex_indices], contours])

    def compute_attributes(
        self, vertices: Tensor, pose: Tensor, landmarks: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """Project `vertices` (V, 3), in head space, with `pose` (6,).

        Return the packed (M, 8) `ShellAttributes`, and the (3,) heights of the openings in mm. With `landmarks`
        (478, 2) in crop sides, lids, lips and irises are snapped to them.
        """
        rotation, camera = decode_pose(pose)
        mesh_landmarks = self.prior.interpolate_at_landmarks(vertices)
        points = self.compute_vertices(vertices) @ rotation.T
        normals = self._compute_smooth_normals(points)
        xy, depth = camera.project(points).tensor_split([2], 1)
        projected_landmarks = camera.project(mesh_landmarks @ rotation.T)[:, :2]
        skin_count = len(self.skin_vertex_indices)
        if landmarks is None:
            landmarks = projected_landmarks
        else:
            residuals = (landmarks - projected_landmarks)[_SKIN_LANDMARKS]
            xy = torch.cat([(xy + self.rbf_weights @ residuals)[:skin_count], self._interpolate_contours(landmarks)])

        island_uvs = [torch.zeros_like(xy[:skin_count])]
        gaps_mm = []
        caps = zip(self.cap_vertex_indices, _ANCHOR_LANDMARK_INDICES, _ANCHOR_UVS, strict=True)
        for (upper, lower), anchor_index, anchor_uv in caps:
            gap_mm = (xy[lower, 1] - xy[upper, 1]).max().clamp(min=0) / camera.scale
            u_scale = 1 / rotation[0, 0].abs().clamp(min=_MIN_ISLAND_FORESHORTENING)
            v_scale = 1 / (gap_mm / _MAX_ISLAND_GAP_MM).clamp(min=1)
            offsets = (xy[torch.cat([upper, lower])] - landmarks[anchor_index]) * (ISLAND_UV_PER_MM / camera.scale)
            island_uvs.append(offsets * torch.stack([u_scale, v_scale]) + xy.new_tensor(anchor_uv))
            gaps_mm.append(gap_mm)
        return ShellAttributes(xy, depth, normals, torch.cat(island_uvs)).pack_channels(), torch.stack(gaps_mm)

    def render_geometry_buffer(
        self, attributes: Tensor, size: int | tuple[int, int], extra_attributes: Tensor | None = None
    ) -> GeometryBuffer:
        """Rasterize the packed `attributes` (M, 8), and any `extra_attributes` (M, C).

        `size` is the side of a crop in pixels; or the shape of an image, in which case x and y are in its pixels.
        """
        xy, depth, normals, island_uv = split_shell_attributes(attributes)
        normals = normals.clone()
        island_v = island_uv[:, 1]
        edge_distances_mm = attributes.new_zeros(len(attributes), 2)  # to an opening's upper and lower edge
        for upper, lower in self.cap_vertex_indices:
            gap_mm = (island_v[lower] - island_v[upper]).clamp(min=0) / ISLAND_UV_PER_MM
            edge_distances_mm[lower, 0] = edge_distances_mm[upper, 1] = gap_mm
            normals[upper] = normals[lower] = normals[torch.cat([upper, lower])].mean(0)  # the edges curl inwards
        if isinstance(size, int):
            xy = xy * size
            size = (size, size)

        values = [self.uv, island_uv, edge_distances_mm, normals, torch.ones_like(depth)]
        values.append(depth[:, :0] if extra_attributes is None else extra_attributes)
        maps = render_attributes(torch.cat([xy, depth], 1), self.triangles, size, torch.cat(values, 1))
        channel_ends = np.cumsum([value.shape[1] for value in values[:-1]]).tolist()
        uv_map, island_uv_map, distance_maps, normal_map, coverage, extra_maps = maps.tensor_split(channel_ends)
        upper_distance, lower_distance = distance_maps.tensor_split(2)
        opening_mask = smoothstep(torch.minimum(upper_distance / _UPPER_EDGE_FADE_MM, lower_distance), 0, 1)
        normal_map = normal_map * (normal_map.square().sum(0) + 1e-8).rsqrt()
        return GeometryBuffer(uv_map, island_uv_map, opening_mask, normal_map, coverage, extra_maps)

    def _interpolate_contours(self, landmarks: Tensor) -> Tensor:
        """Return the spline samples of all contour edges, from `landmarks` (478, C)."""
        return self.contour_spline_matrix @ landmarks[self.contour_landmark_indices]

    def _compute_smooth_normals(self, points: Tensor) -> Tensor:
        """Return (M, 3) unit normals, smoothed because sliver triangles along lids and lips would streak shading."""
        normals = vertex_normals(points, self.triangles)
        for _ in range(_NORMAL_SMOOTHING_ITERATIONS):
            triangle_sums = normals[self.triangles].sum(1).repeat_interleave(3, 0)
            normals = normals.index_add(0, self.triangles.flatten(), triangle_sums / 6)
        return normals / (normals.norm(dim=1, keepdim=True) + 1e-6)


def compute_atlas_uv(points: Tensor) -> Tensor:
    """Map `points` (N, 3) in head space to (N, 2) longitude and latitude, with the face magnified."""
    x, y, z = (points - _PROJECTION_CENTER_MM).T
    longitude = torch.atan2(x, z)
    latitude = torch.atan2(y, torch.hypot(x, z))
    horizontal = torch.atan(_LONGITUDE_MAGNIFICATION * longitude / math.pi) / math.atan(_LONGITUDE_MAGNIFICATION)
    top = math.atan(_LATITUDE_MAGNIFICATION * (math.pi / 2 + _LATITUDE_OFFSET_RADIANS))
    bottom = math.atan(_LATITUDE_MAGNIFICATION * (_LATITUDE_OFFSET_RADIANS - math.pi / 2))
    vertical = (top - torch.atan(_LATITUDE_MAGNIFICATION * (latitude + _LATITUDE_OFFSET_RADIANS))) / (top - bottom)
    return torch.stack([0.5 + horizontal / 2, ISLAND_HEIGHT_UV + (1 - ISLAND_HEIGHT_UV) * vertical], 1)


def compute_expression_features(expression: Tensor, gaps_mm: Tensor) -> Tensor:
    """Return the albedo generator's (..., 55) input for `expression` (..., 52) and its openings `gaps_mm` (..., 3)."""
    gap_features = gaps_mm / GAP_FEATURE_UNIT_MM - gaps_mm.new_tensor(_GAP_FEATURE_OFFSETS)
    return torch.cat([_ACTION_FEATURE_SCALE * expression, gap_features], -1)


def _select_outer_skin_vertices(prior: HeadPrior, vertices: Tensor, contours: tuple[Tensor, ...]) -> Tensor:
    """Return the indices of the skull's skin `vertices` that are unoccluded in the atlas and clear of `contours`."""
    size = _VISIBILITY_ATLAS_SIZE_PX
    is_skull_skin = (prior.part_labels == HeadPart.SKIN) & (prior.skinning_weights > _MIN_SKINNING_WEIGHT)
    pixels = compute_atlas_uv(vertices) * size
    depth = _VISIBILITY_CAMERA_DISTANCE_MM - (vertices - _PROJECTION_CENTER_MM).norm(dim=1, keepdim=True)
    triangles = prior.get_part_triangles(HeadPart.SKIN)
    widths = pixels[triangles, 0].amax(1) - pixels[triangles, 0].amin(1)
    triangles = triangles[is_skull_skin[triangles].all(1) & (widths < _MAX_TRIANGLE_WIDTH_UV * size)]
    visible = fragments(torch.cat([pixels, depth], 1), triangles, (size, size), perspective=False)
    depth_map = visible.image(visible.interpolate(depth), 1e3).numpy()
    positions = pixels.numpy()
    is_visible = depth.numpy() < sample_array(depth_map, positions) + _VISIBILITY_TOLERANCE_MM

    outlines = [(compute_atlas_uv(contour) * size).numpy() for contour in contours]
    opening_mask = sum(
        rasterize_polygon(np.vstack([upper, lower[::-1]]), (size, size))
        for upper, lower in zip(outlines[::2], outlines[1::2], strict=True)
    )
    is_clear = KDTree(np.vstack(outlines)).query(positions)[0] > _MIN_CONTOUR_CLEARANCE_PX
    is_clear &= sample_array(np.asarray(opening_mask, np.float32), positions) == 0
    return (is_skull_skin & torch.from_numpy(is_clear & is_visible[:, 0])).nonzero()[:, 0]


def _triangulate_shell(points: Tensor, uv: Tensor, caps: list[tuple[Tensor, Tensor]]) -> Tensor:
    """Return (T, 3) triangles, counterclockwise from outside: those of the skin, then a strip for each of `caps`."""
    triangles = torch.from_numpy(Delaunay(uv.numpy()).simplices).long().flip(1)
    corners = points[triangles]
    is_skin = (corners - corners.roll(1, 1)).norm(dim=2).amax(1) < _MAX_EDGE_LENGTH_MM
    is_skin &= uv[triangles, 0].amax(1) - uv[triangles, 0].amin(1) < _MAX_TRIANGLE_WIDTH_UV
    for upper, lower in caps:
        is_skin &= ~(torch.isin(triangles, upper[1:-1]).any(1) & torch.isin(triangles, lower[1:-1]).any(1))
    strips = [torch.from_numpy(triangulate_strip(upper.numpy(), lower.numpy())) for upper, lower in caps]
    return torch.cat([triangles[is_skin], *strips])


def _compute_rbf_weights(points: Tensor, centers: Tensor) -> Tensor:
    """Return the (M, L) matrix that interpolates values at `centers` (L, 3) to `points` (M, 3)."""
    point_kernel = torch.exp(-torch.cdist(points, centers) / _RBF_RADIUS_MM)
    center_kernel = torch.exp(-torch.cdist(centers, centers) / _RBF_RADIUS_MM)
    system = center_kernel + _RBF_REGULARIZATION * torch.eye(len(centers))
    return torch.linalg.solve(system, point_kernel.T).T.contiguous()
