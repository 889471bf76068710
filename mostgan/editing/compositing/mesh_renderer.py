"""Render the image mesh of a posed face into its frames."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from mostgan.core.options import RasterizerName
from mostgan.editing.compositing.context import RenderContext
from mostgan.editing.compositing.foreground import ForegroundLayer, compute_source_region
from mostgan.editing.compositing.interior import fill_opening
from mostgan.editing.geometry.posed_face import PosedFace
from mostgan.editing.geometry.relighting import apply_exposure_gain
from mostgan.imaging.alpha import store_unpremultiplied
from mostgan.imaging.arrays import smoothstep
from mostgan.imaging.region import ImageRegion
from mostgan.render.cover import RasterCoverage
from mostgan.render.culling import find_adjacent_vertices, find_vertices_in_region
from mostgan.render.filters import blur_binomial, compute_image_laplacian, dilate_image
from mostgan.render.rasterize import rasterize_mesh

_REGION_ALIGNMENT_PX = 64  # so that one cached region serves many positions of a slider
_MIN_MOTION_PX, _MIN_GAIN_CHANGE = 2e-3, 1e-3
#: Transparent boundary vertices are pushed back, so that they cannot occlude opaque ones.
_TRANSPARENT_DEPTH_OFFSET_MM = 150
_DISPLACEMENT_RANGE_MM = (0.3, 3)
_DEPTH_BIAS_MM = 1
_MAX_OVERSAMPLED_PIXELS_PER_MM = 3  # denser photos have little detail near their Nyquist frequency
_EMPTY_POSITION_PX, _OCCLUSION_LAPLACIAN_PX = -1e4, 3


class ScreenMesh(NamedTuple):
    source_positions: Tensor  # (B, N, 2) where each vertex samples its frame
    target_positions: Tensor  # (B, N, 3) pixel x, pixel y and depth
    pixels_per_mm: float


def copy_frames(frames: Tensor, frame_count: int) -> Tensor:
    """Return a copy (B, H, W, C) of `frames` (B or 1, H, W, C)."""
    return frames.expand(frame_count, -1, -1, -1).clone(memory_format=torch.contiguous_format)


def render_image_mesh(frames: Tensor, posed: PosedFace, context: RenderContext) -> Tensor:
    """Return a copy (B, H, W, 3 or 4) of the uint8 `frames` (B or 1, H, W, 3 or 4) that shows `posed`."""
    result, image_shape, triangles = (
        copy_frames(frames, len(posed.points)),
        frames.shape[1:],
        posed.detail.image_mesh.triangles,
    )
    screen = _project_image_mesh(posed, context)
    is_affected = find_adjacent_vertices(_find_changed_vertices(posed, screen), triangles)
    if not is_affected.any():
        return result
    affected = torch.cat([screen.source_positions[is_affected], screen.target_positions[is_affected][:, :2]])
    is_oversampled = posed.is_reshaped and screen.pixels_per_mm < _MAX_OVERSAMPLED_PIXELS_PER_MM
    tiles = list(ImageRegion.from_points(affected, 1, image_shape).iterate_tiles())
    for tile in tiles:
        sampled = screen.source_positions[find_vertices_in_region(screen.target_positions, triangles, tile)]
        source_region = compute_source_region(tile, sampled, image_shape)
        if len(tiles) == 1:  # the cache holds one layer
            source_region = source_region.align_to_grid(_REGION_ALIGNMENT_PX, image_shape)
        layer = context.cache.get_or_compute(
            ForegroundLayer, frames, posed.detail.matte_layers, context.image_scale, source_region, is_oversampled
        )
        store_unpremultiplied(tile.crop_frames(result), _render_tile(posed, screen, layer, tile, context.backend))
    return result


def _project_image_mesh(posed: PosedFace, context: RenderContext) -> ScreenMesh:
    mesh, camera, scale = posed.detail.image_mesh, posed.head.camera, context.projection_scale
    source, target = mesh.pixel_positions * scale[:2], camera.project(posed.points) * scale
    # Only the motion is taken from the projection, so that its rounding error cannot blur a static pixel.
    target[..., :2] += source - (camera.project(mesh.points) * scale)[:, :2]
    return ScreenMesh(source.expand(len(target), -1, -1), target, camera.scale * context.image_scale[0])


def _find_changed_vertices(posed: PosedFace, screen: ScreenMesh) -> Tensor:
    """Return (B, N): whether each vertex moves or is relit."""
    is_changed = (screen.target_positions[..., :2] - screen.source_positions).abs().amax(2) > _MIN_MOTION_PX
    is_changed |= (posed.gain - 1).abs().amax(2) + posed.highlight.amax(2) > _MIN_GAIN_CHANGE
    for indices in posed.detail.image_mesh.seam_vertex_indices.values():
        is_changed[:, indices] |= posed.expression.action_deltas.any(1)[:, None, None]
    return is_changed


def _render_tile(
    posed: PosedFace, screen: ScreenMesh, layer: ForegroundLayer, tile: ImageRegion, backend: RasterizerName
) -> Tensor:
    """Return (B, C, h, w), premultiplied. The opaque and the boundary triangles are rasterized as two layers."""
    (source, target, pixels_per_mm), mesh = screen, posed.detail.image_mesh
    local = target - functional.pad(tile.origin, (0, 1))
    depth_offsets = _TRANSPARENT_DEPTH_OFFSET_MM * smoothstep(mesh.opacity, 0.5, 0)
    opaque, boundary = (
        RasterCoverage(points, triangles, rasterize_mesh(points, triangles, tile.shape, backend, layer.device))
        for points, triangles in (
            (local, mesh.opaque_triangles),
            (local + functional.pad(depth_offsets[:, None], (2, 0)), mesh.boundary_triangles),
        )
    )
    source_and_depth = torch.cat([source, target[..., 2:]], 2)
    positions, depth = opaque.interpolate_attributes(source_and_depth).split(2)
    foreground, relighting_weight = layer.sample_foreground(opaque, positions)
    for seam in mesh.seam_triangle_ranges:
        fill_opening(foreground[:3], posed, seam, opaque, pixels_per_mm)
    composite = opaque.scatter_to_blank(_apply_relighting(posed, opaque, foreground, relighting_weight))
    depth_buffer = opaque.scatter_to_blank(depth, torch.inf)

    displacement_mm = (target[..., :2] - source).norm(dim=2, keepdim=True) / pixels_per_mm
    attributes = torch.cat([source_and_depth, smoothstep(displacement_mm, *_DISPLACEMENT_RANGE_MM)], 2)
    boundary_positions, boundary_depth, displacement = boundary.interpolate_attributes(attributes).split([2, 1, 1])
    over = _apply_relighting(posed, boundary, *layer.sample_foreground(boundary, boundary_positions, displacement))
    under = boundary.gather_values(composite)
    is_in_front = (boundary_depth < boundary.gather_values(depth_buffer) - _DEPTH_BIAS_MM).float()
    boundary.scatter_values(composite, under.addcmul(is_in_front, over.addcmul_(over[-1:].clone(), under, value=-1)))
    color, alpha = opaque.unflatten_pixels(composite).split([len(composite) - 1, 1], 1)
    images = torch.addcmul(color, 1 - alpha, layer.crop_background(tile))

    # Where the mesh occludes itself, the sampled position is discontinuous, and the edge needs antialiasing.
    position_map = opaque.scatter_values(boundary.scatter_to_blank(boundary_positions, _EMPTY_POSITION_PX), positions)
    jump_x, jump_y = compute_image_laplacian(opaque.unflatten_pixels(position_map)).abs_().split(1, 1)
    edge_weight = (jump_x + jump_y).div_(_OCCLUSION_LAPLACIAN_PX).sub_(0.5).clamp_(0, 1)
    return images.lerp_(blur_binomial(images), edge_weight.mul_(dilate_image(alpha.clamp(0, 1))))


def _apply_relighting(posed: PosedFace, coverage: RasterCoverage, foreground: Tensor, weight: Tensor) -> Tensor:
    """Relight `foreground` (C + 1, P) in place, by `weight` (1, P), and return it."""
    color, alpha = foreground[:3], foreground[-1:]
    color.copy_(apply_exposure_gain(color, coverage.interpolate_attributes(posed.gain - 1).mul_(weight)))
    if posed.highlight.any():
        color += coverage.interpolate_attributes(posed.highlight) * (weight * alpha) * (255 - color)
    return foreground
