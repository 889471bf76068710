"""Synthesize the middle of a face that was photographed in profile, with the albedo generator."""

import numpy as np
import torch
from torch import Tensor

from mostgan.analysis.face_encoder import FaceEncoder
from mostgan.core.landmark_indices import BROW_INDICES, OUTER_LIP_CONTOUR
from mostgan.detail.layer import Detail
from mostgan.head.light import compute_shading, get_default_light
from mostgan.head.shell import compute_expression_features
from mostgan.head.texture import render_texture, stack_geometry_buffers
from mostgan.imaging.arrays import smoothstep
from mostgan.imaging.crop import rasterize_convex_hull
from mostgan.imaging.masks import compute_distance_transform
from mostgan.networks.albedo import get_fixed_noise
from mostgan.render.camera import Camera

FRONT_TEXTURE_SIZE_PX = 320
_TEXTURE_SIZE_MM = 230
FRONT_TEXTURE_CAMERA = Camera(
    FRONT_TEXTURE_SIZE_PX / 2, FRONT_TEXTURE_SIZE_PX / 2, FRONT_TEXTURE_SIZE_PX / _TEXTURE_SIZE_MM
)
FRONT_OCCLUSION_YAW_RANGE_DEGREES = (55, 70)  # over which a photo stops showing the front of the eyes and lips
_ALBEDO_CODE_SCALE = 0.3  # a code that is encoded from a profile mostly describes stretching artifacts
_FEATURE_LANDMARKS = [*BROW_INDICES[0], *BROW_INDICES[1], *OUTER_LIP_CONTOUR.loop]
_FEATURE_MARGIN_MM = (20, 3)


def synthesize_front_texture(
    face_encoder: FaceEncoder, vertices: Tensor, expression: Tensor, detail: Detail, yaw: float
) -> Tensor | None:
    """Return (S, S, 4): the color and opacity of the mesh `vertices` (V, 3) through `FRONT_TEXTURE_CAMERA`.

    Return None if a photo at `yaw` degrees shows the front of the face.
    """
    if abs(yaw) <= FRONT_OCCLUSION_YAW_RANGE_DEGREES[0]:
        return None
    image, coverage = _render_generated_face(face_encoder, vertices, expression, detail.appearance.code)
    landmarks = FRONT_TEXTURE_CAMERA.project(face_encoder.prior.interpolate_at_landmarks(vertices))[:, :2].numpy()
    is_feature = rasterize_convex_hull(landmarks[_FEATURE_LANDMARKS] / FRONT_TEXTURE_SIZE_PX, FRONT_TEXTURE_SIZE_PX)
    feature_distance_mm = compute_distance_transform(is_feature) / FRONT_TEXTURE_CAMERA.scale
    occlusion = smoothstep(np.abs(yaw), *FRONT_OCCLUSION_YAW_RANGE_DEGREES)
    opacity = smoothstep(feature_distance_mm, *_FEATURE_MARGIN_MM) * occlusion * coverage.numpy()
    image = image.mean(2, keepdim=True).lerp(image, detail.colorfulness)
    image *= detail.skin_color / image[is_feature].median(0).values
    return torch.cat([image.clamp(max=255), torch.from_numpy(opacity).float()[..., None]], 2)


def _render_generated_face(
    face_encoder: FaceEncoder, vertices: Tensor, expression: Tensor, albedo_code: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the image (S, S, 3) and coverage (S, S) of `vertices` with a symmetric albedo, in the default light."""
    attributes, gaps = face_encoder.shell.compute_attributes(vertices, torch.zeros(6))
    buffer = stack_geometry_buffers([face_encoder.shell.render_geometry_buffer(attributes, FRONT_TEXTURE_SIZE_PX)])
    features = compute_expression_features(expression, gaps)
    code = _ALBEDO_CODE_SCALE * albedo_code
    albedo = face_encoder.model.generate_albedo(code[None], features[None], get_fixed_noise())
    shading = compute_shading(get_default_light()[None], buffer.normals)
    image = render_texture((albedo + albedo.flip(3)) / 2, buffer) * shading
    return image[0].permute(1, 2, 0), buffer.coverage[0, 0]
