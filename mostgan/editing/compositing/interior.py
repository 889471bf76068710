"""Render what is visible between the lids and between the lips."""

from typing import NamedTuple

import torch
from torch import Tensor

from mostgan.core import landmark_indices
from mostgan.detail.seams import Seam
from mostgan.editing.compositing.mouth_model import MOUTH_PIXELS_PER_MM, compute_teeth_tint, render_mouth_model
from mostgan.editing.geometry.posed_face import PosedFace
from mostgan.head.prior import HeadPart
from mostgan.imaging.arrays import smoothstep
from mostgan.imaging.region import ImageRegion
from mostgan.render.camera import Camera
from mostgan.render.cover import RasterCoverage
from mostgan.render.selection import PixelSelection
from mostgan.runtime.devices import copy_to_device

_FULL_REDRAW_MOTION_MM = 0.8
_MIN_EDGE_FADE_MM, _MIN_EDGE_FADE_PX = 0.7, 1.3
_IRIS_MOTION_FADE = (1.05, 0.55)  # in `_Opening.lateral_position`, so that the corners of the eye stay
_LID_SHADOW_STRENGTH, _LID_SHADOW_FADE_MM, _FULL_SHADOW_LID_DROP_MM = 0.45, (2.5, 0), 3
_FULL_SHADOW_LID_LIFT_MM = 1.2  # the eyeball that a lid reveals is in its shadow too
#: The sclera that an iris vacates is continued from the lit part, but lies deeper in the corner.
_EYE_CORNER_SHADOW_STRENGTH, _EYE_CORNER_FADE, _FULL_SHADOW_IRIS_SHIFT_MM = 0.35, (0.15, 0.85), 2.0
_LIP_SHADOW_GAIN, _LIP_SHADOW_FADE_MM = 0.6, (-0.5, 2.5)
_CORNER_SHADOW_GAIN, _CORNER_SHADOW_FADE = 0.4, (1.1, 0.45)


class _Opening(NamedTuple):
    """The P pixels across a seam."""

    pixels: PixelSelection
    unrotated_positions: Tensor  # (2, P) in the analyzed photo, with the expression but without the rotation
    rotated_positions: Tensor  # (2, P) with both
    below_upper_mm: Tensor  # (1, P)
    above_lower_mm: Tensor  # (1, P)
    lateral_position: Tensor  # (1, P) from -1 at one corner to 1 at the other


def fill_opening(colors: Tensor, posed: PosedFace, seam: Seam, coverage: RasterCoverage, pixels_per_mm: float) -> None:
    """Redraw in place those `colors` (3, P) of `coverage` that lie across `seam`.

    They hold the photo's opening, warped to the new shape. That is kept along the edges, which it antialiases, and
    everywhere in a frame where nothing has moved.
    """
    mesh = posed.detail.image_mesh
    edge_indices, is_mouth = mesh.get_edge_indices(seam), seam.opening == landmark_indices.INNER_LIP_CONTOUR
    if not min(ImageRegion.from_points(coverage.points[:, edge_indices, :2], 1, coverage.shape[-2:]).shape):
        return
    edge_offsets = posed.expression.point_offsets[:, edge_indices]  # (B, 2, K, 3)
    iris_offset = torch.zeros(len(edge_offsets), 3) if is_mouth else _compute_iris_offset(posed, seam)
    motion_mm = torch.maximum(edge_offsets.norm(dim=-1).amax((1, 2)), iris_offset.norm(dim=1))
    if not motion_mm.any():
        return

    edges = mesh.points[edge_indices] + edge_offsets
    opening = _interpolate_opening(posed, seam, edges, coverage)
    pixels = opening.pixels
    if is_mouth:
        interior = _compute_mouth_colors(posed, opening, edges.mean((1, 2)))
    else:
        shift = pixels.expand_frame_values(_to_pixel_offset(iris_offset, posed.head.camera))
        shift = shift * smoothstep(opening.lateral_position.abs(), *_IRIS_MOTION_FADE)
        lid_drop = smoothstep(-edge_offsets[:, 0, :, 1].amin(1, keepdim=True), 0, _FULL_SHADOW_LID_DROP_MM)
        lid_lift = smoothstep(edge_offsets[:, 0, :, 1].amax(1, keepdim=True), 0, _FULL_SHADOW_LID_LIFT_MM)
        shadow = pixels.expand_frame_values(_LID_SHADOW_STRENGTH * lid_drop.maximum(lid_lift))
        shadow = shadow * smoothstep(opening.below_upper_mm, *_LID_SHADOW_FADE_MM)
        vacated_side = pixels.expand_frame_values((-iris_offset[:, :1] / _FULL_SHADOW_IRIS_SHIFT_MM).clamp(-1, 1))
        corner_shadow = _EYE_CORNER_SHADOW_STRENGTH * smoothstep(
            vacated_side * opening.lateral_position, *_EYE_CORNER_FADE
        )
        shadow = 1 - (1 - shadow) * (1 - corner_shadow)
        interior = posed.detail.eyeballs[seam].sample_rgba(opening.unrotated_positions - shift)[:3] * (1 - shadow)
    fade_mm = max(_MIN_EDGE_FADE_MM, _MIN_EDGE_FADE_PX / pixels_per_mm)
    weight = smoothstep(torch.minimum(opening.below_upper_mm, opening.above_lower_mm), 0, fade_mm)
    weight *= pixels.expand_frame_values(smoothstep(motion_mm, 0, _FULL_REDRAW_MOTION_MM)[:, None])
    pixels.scatter_values(colors, pixels.gather_values(colors).lerp(interior, weight))


def _interpolate_opening(posed: PosedFace, seam: Seam, edges: Tensor, coverage: RasterCoverage) -> _Opening:
    """`edges` (B, 2, K, 3) are those of `seam`, with the expression but without the rotation."""
    mesh, camera = posed.detail.image_mesh, posed.head.camera
    edge_indices, triangle_range = mesh.get_edge_indices(seam), mesh.seam_triangle_ranges[seam]
    gap_mm = (edges[:, :1] - edges[:, 1:])[..., :2].norm(dim=-1, keepdim=True)
    fields = [
        camera.project(edges)[..., :2],
        camera.project(posed.points[:, edge_indices])[..., :2],
        torch.cat([torch.zeros_like(gap_mm), gap_mm], 1),
        torch.cat([gap_mm, torch.zeros_like(gap_mm)], 1),
        torch.linspace(-1, 1, edges.shape[2])[:, None].expand(len(edges), 2, -1, -1),
    ]
    channel_counts = [field.shape[-1] for field in fields]
    attributes = torch.zeros(*posed.points.shape[:2], sum(channel_counts))
    attributes[:, edge_indices] = torch.cat(fields, -1)
    indices = coverage.triangle_indices
    pixels = coverage.select_subset((indices >= triangle_range.start) & (indices < triangle_range.stop))
    return _Opening(pixels, *coverage.interpolate_attributes(attributes, pixels).split(channel_counts))


def _to_pixel_offset(offset_mm: Tensor, camera: Camera) -> Tensor:
    """Convert `offset_mm` (B, 3) in camera space to (B, 2) in the analyzed photo."""
    return offset_mm[:, :2] * torch.tensor([1, -1]) * camera.scale


def _compute_iris_offset(posed: PosedFace, seam: Seam) -> Tensor:
    """Return (B, 3) millimeters in camera space."""
    center_index = landmark_indices.IRIS_CENTER_INDICES[landmark_indices.EYE_CONTOURS.index(seam.opening)]
    return posed.prior.interpolate_at_landmarks(posed.expression.head_offsets)[:, center_index] @ posed.head.rotation.T


def _compute_mouth_colors(posed: PosedFace, opening: _Opening, center: Tensor) -> Tensor:
    """Return (3, P): the mouth model, behind the photo's teeth or an exemplar's upper row. `center` is (B, 3)."""
    prior, camera, pixels = posed.prior, posed.head.camera, opening.pixels
    upper_teeth, lower_teeth = posed.detail.teeth
    images, origin_positions = render_mouth_model(posed, center, include_lower_teeth=lower_teeth is None)
    scale = MOUTH_PIXELS_PER_MM / camera.scale
    translation = pixels.expand_frame_values(origin_positions - scale * torch.tensor([camera.x, camera.y]))
    positions = translation + scale * opening.rotated_positions
    colors = pixels.sample_frames(copy_to_device(images, positions.device), positions)
    if upper_teeth is None:
        teeth, alpha = posed.detail.exemplar_teeth.sample_rgba(opening.unrotated_positions).split(3)
        teeth = teeth.mean(0).lerp(teeth, copy_to_device(posed.detail.colorfulness, teeth.device))
        colors = colors.lerp(teeth * pixels.expand_frame_values(compute_teeth_tint(posed.detail)[None] / 255), alpha)
    lip_light = smoothstep(opening.below_upper_mm, *_LIP_SHADOW_FADE_MM)
    corner_light = smoothstep(opening.lateral_position.abs(), *_CORNER_SHADOW_FADE)
    colors *= _LIP_SHADOW_GAIN + (1 - _LIP_SHADOW_GAIN) * lip_light
    colors *= _CORNER_SHADOW_GAIN + (1 - _CORNER_SHADOW_GAIN) * corner_light

    incisor_index = prior.mean[:, 2].where(prior.part_labels == HeadPart.LOWER_TEETH, -torch.inf).argmax()
    jaw_offset = _to_pixel_offset(posed.expression.head_offsets[:, incisor_index] @ posed.head.rotation.T, camera)
    for sprite, shift in ((lower_teeth, pixels.expand_frame_values(jaw_offset)), (upper_teeth, 0)):
        if sprite is not None:
            colors = colors.lerp(*sprite.sample_rgba(opening.unrotated_positions - shift).split(3))
    return colors
