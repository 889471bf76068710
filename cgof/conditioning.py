"""Render the maps that condition the field on a head mesh."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from cgof.space import FIELD_CENTER_MM, FIELD_IMAGE_SIZE_PX, FIELD_IMAGE_WIDTH_MM, FieldCamera, to_field_space
from mostgan.head.light import compute_shading
from mostgan.head.pose import MEAN_FACE_CROP_SIDE_MM
from mostgan.head.shell import HeadShell, split_shell_attributes
from mostgan.head.texture import render_texture, stack_geometry_buffers
from mostgan.imaging.arrays import smoothstep
from mostgan.render.cover import render_attributes
from mostgan.render.interpolate import fragments, vertex_normals
from mostgan.render.rotation import euler_angles_to_matrix, matrix_to_rotation_vector

RADIUS_MAP_SIZE_PX = 128
_RADIUS_ORIGIN_MM = (0.0, 5.0, 5.0)  # in head space
_MAX_DISK_RADIUS = 0.93
_RADIUS_CAMERA_DISTANCE_MM = 500

# The training photos constrain the albedo only as far as the ears, the hairline and the edge of the jaw.
_ALBEDO_EAR_FADE_Z_MM = (12, 42)
_ALBEDO_HAIRLINE_FADE_Y_MM = (102, 78)
_ALBEDO_JAW_FADE_NORMAL_Y = (-0.97, -0.75)
_JAW_MAX_Y_MM = -68
_ALBEDO_OUTLINE_FADE_COVERAGE = (0.6, 1)
# The region that hair should not cover.
_FACE_MIN_Z_MM = 50
_FACE_MAX_Y_MM = 55

# The channels of `FaceMaps` when packed.
FACE_COLOR_CHANNELS = slice(0, 3)
FACE_WEIGHT_CHANNEL = slice(3, 4)
MESH_NORMAL_CHANNELS = slice(4, 7)
MESH_COVERAGE_CHANNEL = slice(7, 8)
EAR_MASK_CHANNEL = slice(8, 9)
FACE_MAP_CHANNEL_COUNT = EAR_MASK_CHANNEL.stop


class FaceMaps(NamedTuple):
    """The rendered mesh, as (..., C, S, S) maps in their packed order."""

    color: Tensor  # 3: the shaded albedo
    weight: Tensor  # 1: the blend weight of `color` over the field's skin
    normals: Tensor  # 3
    coverage: Tensor  # 1
    ear_mask: Tensor  # 1


def split_face_maps(face: Tensor) -> FaceMaps:
    """Return named views of the packed maps `face` (..., 9, S, S)."""
    return FaceMaps(
        color=face[..., FACE_COLOR_CHANNELS, :, :],
        weight=face[..., FACE_WEIGHT_CHANNEL, :, :],
        normals=face[..., MESH_NORMAL_CHANNELS, :, :],
        coverage=face[..., MESH_COVERAGE_CHANNEL, :, :],
        ear_mask=face[..., EAR_MASK_CHANNEL, :, :],
    )


class MeshConditioning(NamedTuple):
    rotation: Tensor  # (B, 3, 3) from field axes to camera axes
    depth: Tensor  # (B, 1, R, R) of the mesh along each ray, and 0 where the ray misses it
    radii: Tensor  # (B, 1, 128, 128) the mesh's radius in mm in each direction of `project_equal_area`
    face: Tensor  # (B, 9, S, S) packed `FaceMaps`
    light: Tensor  # (B, 27)
    tone: Tensor  # (B, 3) the unshaded skin color


def concatenate_conditioning(batches: Sequence[MeshConditioning]) -> MeshConditioning:
    return MeshConditioning(*map(torch.cat, zip(*batches, strict=True)))


def project_equal_area(points: Tensor) -> tuple[Tensor, Tensor]:
    """Map head-space `points` (..., 3) to positions (..., 2) on an equal-area disk about the nose, and radii (...)."""
    x, y, z = (coordinate - origin for coordinate, origin in zip(points.unbind(-1), _RADIUS_ORIGIN_MM, strict=True))
    radius = (x * x + y * y + z * z).sqrt()
    scale = (2 * radius * (radius + z) + 1e-3).rsqrt()
    return torch.stack([x * scale, y * scale], -1), radius


def rotation_to_pose(rotation: Tensor) -> Tensor:
    """Return the pose (6,) of a mesh centered on `FIELD_CENTER_MM`, with the whole image as its crop."""
    log_scale = math.log(MEAN_FACE_CROP_SIDE_MM / FIELD_IMAGE_WIDTH_MM)
    return torch.cat([matrix_to_rotation_vector(rotation), torch.tensor([0, 0, log_scale])])


def _compute_albedo_weights(shell_vertices: Tensor, triangles: Tensor) -> Tensor:
    """Return the albedo's blend weights (M, 1) at `shell_vertices` (M, 3)."""
    _, y, z = shell_vertices.T
    jaw_normal_y = vertex_normals(shell_vertices, triangles)[:, 1] * (y < _JAW_MAX_Y_MM)
    weights = smoothstep(z, *_ALBEDO_EAR_FADE_Z_MM) * smoothstep(y, *_ALBEDO_HAIRLINE_FADE_Y_MM)
    return (weights * smoothstep(jaw_normal_y, *_ALBEDO_JAW_FADE_NORMAL_Y))[:, None]


class ConditioningRenderer:
    """A CPU renderer of one head at a time. Each `mesh` is (V, 3) in head space, and each `rotation` is (3, 3)."""

    def __init__(self, shell: HeadShell, camera: FieldCamera, alignment: Tensor) -> None:
        self.shell = shell
        self.camera = camera
        self.alignment = alignment.cpu()
        mean_vertices = shell.compute_vertices(shell.prior.mean)
        self.ear_triangles = shell.prior.get_ear_triangles().long()
        self.triangles = torch.cat([shell.triangles, self.ear_triangles + len(mean_vertices)])
        self.albedo_weights = _compute_albedo_weights(mean_vertices, shell.triangles)
        _, y, z = mean_vertices.T
        is_face = (z > _FACE_MIN_Z_MM) & (y < _FACE_MAX_Y_MM)
        self.face_triangles = shell.triangles[is_face[shell.triangles].all(1)]

    def compute_shell_points(self, mesh: Tensor) -> Tensor:
        """Return the shell vertices (M, 3) of `mesh` in field space."""
        return to_field_space(self.shell.compute_vertices(mesh), self.alignment)

    def render_shell_attributes(
        self, mesh: Tensor, rotation: Tensor, size: int, attributes: Tensor, whole_head: bool
    ) -> Tensor:
        """Render `attributes` (M, C) to (C, `size`, `size`), on the `whole_head` or only the face, and 0 elsewhere."""
        screen_points = self._project_to_pixels(self.compute_shell_points(mesh), rotation, size)
        visible = fragments(screen_points, self.shell.triangles if whole_head else self.face_triangles, (size, size))
        return visible.image(visible.interpolate(attributes)).permute(2, 0, 1)

    def render_depth(self, mesh: Tensor, rotation: Tensor, size: int, whole_head: bool = True) -> Tensor:
        """Render the depth (1, `size`, `size`). The shell is capped, so the mouth leaves no hole to fill."""
        vertex_depths = 1 - self.compute_shell_points(mesh) @ rotation[2:].T
        return self.render_shell_attributes(mesh, rotation, size, vertex_depths, whole_head)

    def render_radius_map(self, mesh: Tensor) -> Tensor:
        """Render the radii (1, 128, 128), which are 0 along the neck.

        The back of the head, where the projection is singular, is left to the field.
        """
        disk_positions, radii = project_equal_area(self.shell.compute_vertices(mesh))
        is_inside = disk_positions.norm(dim=1) < _MAX_DISK_RADIUS
        triangles = self.shell.triangles[is_inside[self.shell.triangles].all(1)]
        pixel_positions = (disk_positions + 1) * RADIUS_MAP_SIZE_PX / 2
        screen_points = torch.cat([pixel_positions, _RADIUS_CAMERA_DISTANCE_MM - radii[:, None]], 1)
        return render_attributes(screen_points, triangles, (RADIUS_MAP_SIZE_PX, RADIUS_MAP_SIZE_PX), radii[:, None])

    def project_surface(self, mesh: Tensor, rotation: Tensor, landmarks: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Return `HeadShell.compute_attributes` of `mesh`, with the whole image as the crop."""
        centered_mesh = mesh - torch.tensor(FIELD_CENTER_MM)
        return self.shell.compute_attributes(centered_mesh, rotation_to_pose(rotation), landmarks)

    def project_rolled_surface(self, mesh: Tensor, rotation: Tensor, roll_degrees: float) -> Tensor:
        """Return the attributes of `project_surface`, with eyes and teeth that take the roll of `rotation` too."""
        roll = euler_angles_to_matrix(torch.tensor([0.0, 0.0, roll_degrees]))
        surface = split_shell_attributes(self.project_surface(mesh, roll.T @ rotation)[0])
        xy = (surface.xy - 0.5) @ roll[:2, :2] + 0.5  # the image's y points down
        return surface._replace(xy=xy, normals=surface.normals @ roll.T).pack_channels()

    def render_face_maps(
        self,
        mesh: Tensor,
        rotation: Tensor,
        surface: Tensor,
        albedo: Tensor,
        light: Tensor,
        size: int = FIELD_IMAGE_SIZE_PX,
    ) -> Tensor:
        """Render packed `FaceMaps` (9, `size`, `size`) from the projected `surface`, `albedo` and `light` (27,)."""
        geometry = stack_geometry_buffers([self.shell.render_geometry_buffer(surface, size, self.albedo_weights)])
        color = render_texture(albedo[None], geometry, "bicubic") * compute_shading(light[None], geometry.normals)
        # The weight reaches 0 just inside the outline, so that the field renders the antialiased edge.
        mean_coverage = functional.avg_pool2d(geometry.coverage, 3, 1, 1, count_include_pad=False)
        interior_mask = smoothstep(mean_coverage, *_ALBEDO_OUTLINE_FADE_COVERAGE)[0]
        ear_mask, ear_normals = self._render_ears(mesh, rotation, size)
        weight = (geometry.extra_attributes[0] * interior_mask * (1 - ear_mask)).clamp(0, 1)
        face_maps = FaceMaps(
            color=color[0].clamp(0, 1) * (weight > 0),
            weight=weight,
            normals=geometry.normals[0] * (1 - ear_mask) + ear_normals,
            coverage=torch.maximum(geometry.coverage[0], ear_mask),
            ear_mask=ear_mask,
        )
        return torch.cat(face_maps)

    def _render_ears(self, mesh: Tensor, rotation: Tensor, size: int) -> tuple[Tensor, Tensor]:
        """Render the mask (1, `size`, `size`) and the normals (3, `size`, `size`) of the visible ears."""
        shell_vertices = self.shell.compute_vertices(mesh)
        field_points = to_field_space(torch.cat([shell_vertices, mesh]), self.alignment)
        ear_attributes = functional.pad(vertex_normals(mesh, self.ear_triangles) @ rotation.T, (1, 0), value=1)
        attributes = functional.pad(ear_attributes, (0, 0, len(shell_vertices), 0))
        screen_points = self._project_to_pixels(field_points, rotation, size)
        mask, normals = render_attributes(screen_points, self.triangles, (size, size), attributes).split([1, 3])
        return mask, normals

    def _project_to_pixels(self, field_points: Tensor, rotation: Tensor, size: int) -> Tensor:
        return self.camera.project_points(field_points, rotation) * torch.tensor([size, size, 1])
