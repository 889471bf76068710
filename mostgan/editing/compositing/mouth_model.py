"""Render the head model's tongue and lower teeth, exposed and blurred like the photo."""

import torch
from torch import Tensor

from mostgan.core import landmark_indices
from mostgan.detail.layer import Detail
from mostgan.editing.geometry.posed_face import PosedFace
from mostgan.head.prior import HeadPart, HeadPrior
from mostgan.imaging.arrays import smoothstep
from mostgan.render.camera import Camera, direction
from mostgan.render.cover import render_attributes
from mostgan.render.filters import blur_gaussian
from mostgan.render.interpolate import vertex_normals

MOUTH_PIXELS_PER_MM = 2.0
_IMAGE_SIZE_PX, _BLUR_SIGMA_PX = 208, 0.6
_CAMERA = Camera(0, 0, MOUTH_PIXELS_PER_MM)
_THROAT_COLOR = torch.tensor([0.16, 0.055, 0.055])
_MID_LIP_INDEX = 5  # in a lip's contour
_LIGHT_DIRECTION, _AMBIENT_FRACTION = direction(0, 15), 0.7
_DEPTH_SHADOW_GAIN, _DEPTH_SHADOW_FADE_MM = 0.25, (62, 10)
#: Light enters over the lower lip, so the tongue darkens towards the palate and along its groove, but not at its tip.
_TONGUE_GAIN, _PALATE_DARKENING, _PALATE_FADE_MM = 1.15, 0.85, (0, 20)
_GROOVE_DARKENING, _GROOVE_FADE_MM, _TONGUE_TIP_FADE_MM = 0.2, (5, 0), (12, 0)
_WHITE_LIT_SKIN_RATIOS = torch.tensor([1.25, 0.95, 0.8])
_TINT_EXPONENT, _LEVEL_EXPONENT, _LEVEL_SCALE, _MAX_TEETH_LEVEL = 0.45, 0.31, 50, 250


def compute_teeth_tint(detail: Detail) -> Tensor:
    """Return white in the mouth (3,). Teeth are about as bright on anyone, so it follows the skin only in part."""
    skin_level = detail.skin_color.mean() + 1
    tint = (detail.skin_color / skin_level / _WHITE_LIT_SKIN_RATIOS) ** (_TINT_EXPONENT * detail.colorfulness)
    return tint * (_LEVEL_SCALE * skin_level**_LEVEL_EXPONENT).clamp(max=_MAX_TEETH_LEVEL)


def render_mouth_model(posed: PosedFace, center: Tensor, include_lower_teeth: bool) -> tuple[Tensor, Tensor]:
    """Return images (B, 3, S, S) around the unrotated `center` (B, 3), and where the origin is in them (B, 2)."""
    prior, head, head_vertices = posed.prior, posed.head, posed.compute_head_vertices()
    vertices = posed.rotation.transform_points(head_vertices @ head.rotation.T)
    origin_positions = _IMAGE_SIZE_PX / 2 - _CAMERA.project(posed.rotation.transform_points(center[:, None]))[..., :2]
    points = _CAMERA.project(vertices)
    points[..., :2] += origin_positions
    triangles = prior.get_part_triangles(HeadPart.TONGUE, *[HeadPart.LOWER_TEETH] * include_lower_teeth)
    diffuse = (vertex_normals(vertices, triangles) @ _LIGHT_DIRECTION).clamp(min=0)
    shading = (_AMBIENT_FRACTION + (1 - _AMBIENT_FRACTION) * diffuse) * _compute_occlusion(prior, head_vertices)
    colors = prior.vertex_colors * shading[..., None] - _THROAT_COLOR
    images = render_attributes(points, triangles, (_IMAGE_SIZE_PX,) * 2, colors) + _THROAT_COLOR[:, None, None]
    images = images.mean(1, keepdim=True).lerp(images, posed.detail.colorfulness)
    images *= compute_teeth_tint(posed.detail)[:, None, None]
    sigma = _BLUR_SIGMA_PX * max(1, MOUTH_PIXELS_PER_MM / head.camera.scale)
    return blur_gaussian(images, sigma), origin_positions[:, 0]


def _compute_occlusion(prior: HeadPrior, head_vertices: Tensor) -> Tensor:
    """Return the fraction of light (B, V) that reaches `head_vertices` (B, V, 3), in head space."""
    lip_indices = [contour[_MID_LIP_INDEX] for contour in landmark_indices.INNER_LIP_CONTOUR]
    upper_lip, lower_lip = prior.interpolate_at_landmarks(head_vertices)[:, lip_indices].split(1, 1)
    depth_mm, height_mm = upper_lip[..., 2] - head_vertices[..., 2], head_vertices[..., 1] - lower_lip[..., 1]
    tongue_light = _TONGUE_GAIN - _PALATE_DARKENING * smoothstep(height_mm, *_PALATE_FADE_MM)
    tongue_light *= 1 - _GROOVE_DARKENING * smoothstep(prior.mean[:, 0].abs(), *_GROOVE_FADE_MM)
    tongue_light = tongue_light.maximum(smoothstep(depth_mm, *_TONGUE_TIP_FADE_MM))
    light = _DEPTH_SHADOW_GAIN + (1 - _DEPTH_SHADOW_GAIN) * smoothstep(depth_mm, *_DEPTH_SHADOW_FADE_MM)
    return light * tongue_light.where(prior.part_labels == HeadPart.TONGUE, 1)
