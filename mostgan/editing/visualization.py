"""Visualize a face's decomposition. The mesh and the shading follow the edit; the albedo and the masks do not."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from mostgan.core.edit import Edit
from mostgan.core.errors import EditError
from mostgan.core.options import VIEW_NAMES, ViewName
from mostgan.detail.layer import Detail
from mostgan.editing.compositing.context import RenderContext
from mostgan.editing.compositing.mesh_renderer import render_image_mesh
from mostgan.editing.geometry.posed_face import PosedFace, pose_face
from mostgan.face import Face
from mostgan.head.light import decode_normalized_light
from mostgan.head.prior import HeadPart
from mostgan.imaging.crop import warp_array
from mostgan.portrait import NO_OVERRIDES
from mostgan.render.camera import direction
from mostgan.render.filters import invert_affine_transform
from mostgan.render.interpolate import fragments, vertex_normals
from mostgan.render.shading import DISPLAY_GAMMA, compute_floored_shading
from mostgan.runtime.cache import LastResultCache

_MASK_COLORS = np.array([[255, 120, 90], [255, 215, 60], [70, 140, 255]], np.float32)  # skin, hair, rest of the person
_MASK_GAIN, _MASK_BACKDROP_GAIN = 0.55, 0.45
_BACKDROP_GAIN, _SHADING_GRAY_LEVEL = 0.6, 175
_CLAY_COLOR, _CLAY_LIGHT_DIRECTION = torch.tensor([0.78, 0.8, 0.85]), direction(-20, 25)
_CLAY_AMBIENT, _CLAY_DIFFUSE = 0.3, 0.75


def render_view(view: ViewName, image: np.ndarray, face: Face, posed: PosedFace, context: RenderContext) -> np.ndarray:
    """Return `image` (H, W, 3) with the `view` of `posed`, which has one frame, drawn over it."""
    if view not in VIEW_NAMES:
        raise EditError(f"unknown view {view!r}: choose from {', '.join(VIEW_NAMES)}")
    if view == "albedo":
        return _render_albedo(image, face, posed.detail, context)
    if view == "masks":
        return _render_masks(image, posed.detail, context)
    points, triangles, rgba = _build_shading_mesh(posed) if view == "shading" else _build_clay_mesh(posed)
    projected = posed.head.camera.project(points) * context.projection_scale
    visible = fragments(projected, triangles, image.shape[:2], context.backend)
    color, alpha = visible.image(visible.interpolate(rgba)).split(3, 2)
    return (_BACKDROP_GAIN * torch.tensor(image)).lerp(color, alpha).clamp(0, 255).byte().numpy()


def _compute_photo_shading(detail: Detail) -> Tensor:
    """Return the factors (N, 3) by which the photo's light scales its values."""
    shading = compute_floored_shading(detail.image_mesh.normals, decode_normalized_light(detail.light))
    return shading ** (1 / DISPLAY_GAMMA)


def _render_albedo(image: np.ndarray, face: Face, detail: Detail, context: RenderContext) -> np.ndarray:
    layers = detail.matte_layers
    layers = replace(layers, background=layers.background[..., :3].copy(), foreground=layers.foreground[..., :3].copy())
    posed = pose_face(context.prior, face, NO_OVERRIDES, replace(detail, matte_layers=layers), [Edit()])
    posed = replace(posed, gain=1 / _compute_photo_shading(detail)[None])
    return render_image_mesh(torch.tensor(image)[None], posed, context._replace(cache=LastResultCache()))[0].numpy()


def _render_masks(image: np.ndarray, detail: Detail, context: RenderContext) -> np.ndarray:
    matrix = invert_affine_transform(detail.matte_layers.crop_transform.get_matrix(len(detail.masks)))
    matrix[:, :2] /= context.image_scale
    skin, hair, person = np.moveaxis(warp_array(detail.masks, matrix, image.shape[1::-1]), 2, 0)
    masks = np.dstack([skin, hair, (person - skin - hair).clip(min=0)])
    return (_MASK_BACKDROP_GAIN * image + _MASK_GAIN * masks @ _MASK_COLORS).clip(0, 255).astype(np.uint8)


def _build_shading_mesh(posed: PosedFace) -> tuple[Tensor, Tensor, Tensor]:
    """Return the points (N, 3), the triangles (T, 3) and the colors with alpha (N, 4) of the lit image mesh."""
    mesh = posed.detail.image_mesh
    colors = _SHADING_GRAY_LEVEL * _compute_photo_shading(posed.detail) * posed.gain[0] + 255 * posed.highlight[0]
    return posed.points[0], mesh.triangles, torch.column_stack([colors, mesh.opacity])


def _build_clay_mesh(posed: PosedFace) -> tuple[Tensor, Tensor, Tensor]:
    """Return the same for the head's mesh, which fades out down the neck."""
    prior, triangles = posed.prior, posed.prior.triangles.long()
    points = posed.compute_head_vertices() @ posed.head.rotation.T
    points = points.lerp(posed.rotation.transform_points(points), prior.skinning_weights[:, None])[0]
    albedo = torch.where((prior.part_labels <= HeadPart.EAR)[:, None], _CLAY_COLOR, prior.vertex_colors)
    diffuse = (vertex_normals(points, triangles) @ _CLAY_LIGHT_DIRECTION).clamp(min=0)
    colors = 255 * albedo * (_CLAY_AMBIENT + _CLAY_DIFFUSE * diffuse[:, None])
    return points, triangles, torch.column_stack([colors, (4 * prior.skinning_weights - 0.3).clamp(0, 1)])
