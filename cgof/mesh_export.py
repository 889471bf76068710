"""Extract the field's isosurface, and export it as a colored mesh."""

from collections.abc import Iterable

import numpy as np
import torch
from scipy import ndimage
from skimage.measure import marching_cubes
from torch import Tensor

from cgof.space import FIELD_CENTER_MM, FIELD_IMAGE_SIZE_PX, FIELD_IMAGE_WIDTH_MM, FieldCamera, to_field_space
from cgof.volume import RadianceField
from mostgan.core.errors import MostGanError
from mostgan.io.gltf import GlbBuilder
from mostgan.render.filters import sample_image
from mostgan.render.interpolate import fragments, vertex_normals
from mostgan.render.shading import DISPLAY_GAMMA

ISOSURFACE_DENSITY = 20.0  # the paper's value
_MAX_DENSITY_RATIO = 20  # to `ISOSURFACE_DENSITY`, in either direction
_EXTERIOR_LOG_DENSITY_RATIO = -3

_BACKGROUND_DEPTH = 2  # in field units
_VISIBILITY_TOLERANCE_MM = 6
_OCCLUDED_WEIGHT = 0.001
_FACING_EXPONENT = 8
_FRONT_VIEW_GAIN = 8
_FRONT_VIEW_EXPONENT = 4


def _sample_density_grid(field: RadianceField, alignment: Tensor, cell_count: int) -> np.ndarray:
    """Return the density of `field` on a cubic grid as wide as the image, evaluated one slice at a time."""
    coordinates = torch.linspace(-FIELD_IMAGE_WIDTH_MM / 2, FIELD_IMAGE_WIDTH_MM / 2, cell_count)
    yz = torch.cartesian_prod(coordinates, coordinates)
    slices = []
    for x in coordinates:
        offsets = torch.cat([x.expand(len(yz), 1), yz], 1).view(1, cell_count, cell_count, 3)
        head_points = (offsets + torch.tensor(FIELD_CENTER_MM)).to(alignment)
        slices.append(field(to_field_space(head_points, alignment))[0].cpu())
    return torch.cat(slices).numpy()


def extract_isosurface(field: RadianceField, alignment: Tensor, cell_count: int) -> tuple[Tensor, Tensor]:
    """Return head-space vertices (V, 3) and triangles (T, 3), by marching cubes and without space carving."""
    density = _sample_density_grid(field, alignment, cell_count)
    if not (max_density := density.max()) > ISOSURFACE_DENSITY:
        raise MostGanError(f"field has no surface: its density must exceed {ISOSURFACE_DENSITY}, got {max_density:.3g}")
    # The density rises steeply, so its log locates the surface more accurately.
    density = density.clip(ISOSURFACE_DENSITY / _MAX_DENSITY_RATIO, ISOSURFACE_DENSITY * _MAX_DENSITY_RATIO)
    log_ratio = np.pad(np.log(density / ISOSURFACE_DENSITY), 1, constant_values=_EXTERIOR_LOG_DENSITY_RATIO)
    log_ratio[ndimage.binary_fill_holes(log_ratio > 0) & (log_ratio <= 0)] = 1  # enclosed cavities are never visible
    grid_vertices, triangles, *_ = marching_cubes(log_ratio, 0, gradient_direction="ascent")
    mm_per_cell = FIELD_IMAGE_WIDTH_MM / (cell_count - 1)
    offsets = (torch.from_numpy(grid_vertices.copy()) - 1) * mm_per_cell - FIELD_IMAGE_WIDTH_MM / 2
    return offsets + torch.tensor(FIELD_CENTER_MM), torch.from_numpy(triangles.copy()).long()


def encode_colored_glb(
    vertices: Tensor, triangles: Tensor, camera: FieldCamera, alignment: Tensor, views: Iterable[tuple[Tensor, Tensor]]
) -> bytes:
    """Encode a mesh whose vertex colors blend the `views` that face them: rotations (3, 3) and images (256, 256, 3)."""
    field_points, normals = to_field_space(vertices, alignment), vertex_normals(vertices, triangles)
    size = FIELD_IMAGE_SIZE_PX
    color_sum, weight_sum = torch.zeros(1, 3), torch.zeros(1, 1)
    for rotation, image in views:
        screen_points = camera.project_points(field_points, rotation) * torch.tensor([size, size, 1])
        positions, depths = screen_points.split([2, 1], 1)
        visible = fragments(screen_points, triangles, (size, size))
        depth_map = visible.image(visible.interpolate(depths), _BACKGROUND_DEPTH)
        nearest_depths = sample_image(depth_map.permute(2, 0, 1).contiguous(), positions.T).T
        visibility = _OCCLUDED_WEIGHT + (depths - nearest_depths < _VISIBILITY_TOLERANCE_MM / alignment[3])
        facing_weight = (0.5 + normals @ rotation[2:].T / 2) ** _FACING_EXPONENT
        view_weight = 1 + _FRONT_VIEW_GAIN * rotation[2, 2].clamp(min=0) ** _FRONT_VIEW_EXPONENT
        weight = visibility * facing_weight * view_weight + 1e-12
        color_sum = color_sum + weight * sample_image(image.permute(2, 0, 1).contiguous(), positions.T).T
        weight_sum = weight_sum + weight
    colors = (color_sum / weight_sum).clamp(0, 1) ** DISPLAY_GAMMA
    attributes = {"POSITION": (vertices / 1000).numpy(), "NORMAL": normals.numpy(), "COLOR_0": colors.numpy()}
    builder = GlbBuilder()
    builder.add_node("head", mesh=builder.add_mesh("head", attributes, triangles.numpy(), builder.add_material("head")))
    return builder.to_bytes()
