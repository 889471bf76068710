"""Decompose face crops into albedo codes and lights, for both training and analysis."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from mostgan.head.light import compute_shading, get_default_light, solve_light
from mostgan.head.shell import GeometryBuffer
from mostgan.head.texture import render_texture, subsample_geometry_buffer, unwrap_to_atlas
from mostgan.imaging.crop import CropTransform, rasterize_convex_hull
from mostgan.networks.albedo import get_fixed_noise
from mostgan.networks.model import FaceModel
from mostgan.render.shading import DISPLAY_GAMMA

FACE_CROP_SIZE_PX = 192  # of the encoders' input
_LIGHT_DOWNSAMPLING_FACTOR = 4  # light is smooth, so it is solved on fewer pixels
_MIN_ALBEDO = 0.02
_MIN_SHADING = 0.02
_RESIDUAL_SIZE_PX = 128
_LOG_ALBEDO_OFFSET = 0.01
_LOG_RESIDUAL_RANGE = (-1.1, 0.8)
_LOG_LIGHT_TINT_RANGE = (-0.3, 0.3)
_VISIBILITY_PER_PIXEL = 4  # a quarter of a crop pixel makes a texel fully visible


class FaceCropBatch(NamedTuple):
    """Face crops, and the shells rasterized in them."""

    images: Tensor  # (B, 3, S, S) from 0 to 1
    masks: Tensor  # (B, 1, S, S) the face, within the shell
    geometry_buffer: GeometryBuffer

    @property
    def masked_images(self) -> Tensor:
        return self.images * self.masks

    def estimate_light(self, albedo_images: Tensor, initial_light: Tensor) -> Tensor:
        """Solve for the lights (B, 27) under which `albedo_images` (B, 3, S, S) best match `images`."""
        weight = functional.avg_pool2d(self.masks, _LIGHT_DOWNSAMPLING_FACTOR)
        images, albedos, normals = (
            functional.avg_pool2d(maps * self.masks, _LIGHT_DOWNSAMPLING_FACTOR) / (weight + 1e-4)
            for maps in (self.images, albedo_images, self.geometry_buffer.normals)
        )
        return solve_light(images, albedos.clamp(min=_MIN_ALBEDO), normals, weight.square(), initial_light)

    def remove_shading(self, mean_albedo: Tensor) -> tuple[Tensor, Tensor]:
        """Return the unshaded `images` and their lights (B, 27), assuming that each has `mean_albedo` (3, H, W)."""
        albedos = mean_albedo.expand(len(self.images), -1, -1, -1)
        half_size_images = render_texture(albedos, subsample_geometry_buffer(self.geometry_buffer, 2))
        albedo_images = functional.interpolate(half_size_images, scale_factor=2)
        light = self.estimate_light(albedo_images, get_default_light().to(mean_albedo)[None])
        return self.images / compute_shading(light, self.geometry_buffer.normals).clamp(min=_MIN_SHADING), light

    def unwrap_albedo_residual(self, mean_log_albedo: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Unwrap the faces to the atlas, without shading or exposure, and subtract `mean_log_albedo` (3, 256, 256).

        Returns the residual (B, 3, 128, 128) times its visibility, the visibility (B, 1, 128, 128) and the lights.
        """
        unshaded, light = self.remove_shading(mean_log_albedo.exp())
        texture, weight = unwrap_to_atlas(unshaded, self.masks, self.geometry_buffer, _RESIDUAL_SIZE_PX)
        ambient_rgb = light[:, :3]
        tint = (ambient_rgb - ambient_rgb.mean(1, keepdim=True))[..., None, None] / DISPLAY_GAMMA
        residual = (texture + _LOG_ALBEDO_OFFSET).log() - functional.avg_pool2d(mean_log_albedo, 2)
        visibility = (_VISIBILITY_PER_PIXEL * weight).clamp(max=1)
        residual = residual.clamp(*_LOG_RESIDUAL_RANGE) + tint.clamp(*_LOG_LIGHT_TINT_RANGE)
        return residual * visibility, visibility, light


def mask_to_landmark_hull(crops: Tensor, landmarks: Tensor) -> Tensor:
    """Zero `crops` (B, 3, S, S) outside the hull of `landmarks` (B, 478, 2).

    Shape and pose are encoded before any segmentation mask exists.
    """
    masks = np.stack([rasterize_convex_hull(points, crops.shape[-1]) for points in landmarks.cpu().numpy()])
    return crops * torch.from_numpy(masks)[:, None].to(crops)


def encode_albedo(model: FaceModel, crops: FaceCropBatch) -> Tensor:
    """Return albedo codes (B, 200). A guided encoder receives no exposure, so it infers skin tone from the face."""
    if not model.guided:
        return model.encode_albedo(crops.masked_images)
    residual, visibility, _ = crops.unwrap_albedo_residual(model.mean)
    return model.encode_albedo(residual, visibility)


def encode_light(model: FaceModel, crops: FaceCropBatch, albedo_images: Tensor) -> tuple[Tensor, Tensor]:
    """Return the lights (B, 27), and the encoder's estimate, which a guided model refines against `albedo_images`."""
    encoded_light = get_default_light().to(albedo_images) + model.encode_light(crops.masked_images)
    light = crops.estimate_light(albedo_images, encoded_light.detach()) if model.guided else encoded_light
    return light, encoded_light


def estimate_albedo_and_light(
    model: FaceModel, crops: FaceCropBatch, expression_features: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Return albedo codes (B, 200), their albedos (B, 3, 256, 256) and lights (B, 27)."""
    codes = encode_albedo(model, crops)
    albedos = model.generate_albedo(codes, expression_features, get_fixed_noise())
    lights, _ = encode_light(model, crops, render_texture(albedos, crops.geometry_buffer))
    return codes, albedos, lights


@dataclass(frozen=True, eq=False)
class Appearance:
    """The networks' representation of a face, from which it can be rendered without its photo."""

    code: Tensor  # (200,) of the albedo
    expression_features: Tensor  # (55,) the expression, as the albedo generator takes it
    albedo: Tensor  # (3, S, S) in the atlas; S is 256 as generated
    light: Tensor  # (27,) in the axes of `crop_transform`
    symmetric_albedo_light: Tensor  # (27,) solved for a symmetrized albedo, since `albedo` absorbs part of a side light
    crop_transform: CropTransform  # the face crop
    shell_attributes: Tensor  # (M, 8) the shell in that crop
    opening_gaps_mm: Tensor  # (3,) the heights of the eye and mouth openings
    mask: np.ndarray  # (192, 192) the face in that crop
