"""Run the face model on one face of a photo."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from mostgan.exemplars.face_bank import FaceBank
from mostgan.face import Face
from mostgan.head.fit import Head, LandmarkFitter
from mostgan.head.pose import apply_pose, encode_pose
from mostgan.head.prior import HeadPrior
from mostgan.head.shell import GeometryBuffer, HeadShell, compute_expression_features
from mostgan.head.texture import render_texture, stack_geometry_buffers
from mostgan.imaging.crop import CropTransform
from mostgan.networks.albedo import get_fixed_noise
from mostgan.networks.appearance import (
    FACE_CROP_SIZE_PX,
    Appearance,
    FaceCropBatch,
    estimate_albedo_and_light,
    mask_to_landmark_hull,
)
from mostgan.networks.model import FaceModel, compute_fit_features
from mostgan.perception.regions import center_crop_masks, compute_face_mask


def _crop_face(image: np.ndarray, crop_transform: CropTransform) -> Tensor:
    """Return the face crop (1, 3, 192, 192), from 0 to 1, of a uint8 `image` (H, W, 3)."""
    return torch.from_numpy(crop_transform.crop_image(image, FACE_CROP_SIZE_PX)).permute(2, 0, 1)[None] / 255


class _FaceCrop(NamedTuple):
    """One face's input to the albedo and light estimates."""

    image: Tensor  # (1, 3, 192, 192)
    face_mask: np.ndarray  # (192, 192)
    visible_mask: np.ndarray  # `face_mask`, within the photo
    geometry: GeometryBuffer
    crop_transform: CropTransform
    shell_attributes: Tensor
    gaps_mm: Tensor
    expression_features: Tensor

    def create_appearance(
        self, code: Tensor, albedo: Tensor, light: Tensor, symmetric_albedo_light: Tensor
    ) -> Appearance:
        return Appearance(
            code=code,
            expression_features=self.expression_features,
            albedo=albedo,
            light=light,
            symmetric_albedo_light=symmetric_albedo_light,
            crop_transform=self.crop_transform,
            shell_attributes=self.shell_attributes,
            opening_gaps_mm=self.gaps_mm,
            mask=self.face_mask,
        )


def _stack_face_crops(face_crops: Sequence[_FaceCrop]) -> FaceCropBatch:
    return FaceCropBatch(
        torch.cat([face_crop.image for face_crop in face_crops]),
        torch.from_numpy(np.stack([face_crop.visible_mask for face_crop in face_crops]))[:, None],
        stack_geometry_buffers([face_crop.geometry for face_crop in face_crops]),
    )


class FaceEncoder:
    """The face model, with the landmark fitter and the shell that it needs to encode one face."""

    def __init__(self, prior: HeadPrior, model: FaceModel, face_bank: FaceBank) -> None:
        self.face_bank = face_bank
        self.prior = prior
        self.model = model
        self.fitter = LandmarkFitter(prior)
        self.shell = HeadShell(prior)

    def encode_head(self, image: np.ndarray, landmarks: np.ndarray, actions: np.ndarray) -> Head:
        """Return the shape generator's mesh in the pose encoder's pose, snapped to `landmarks` (478, 3)."""
        fitted_head = self.fitter(landmarks, actions)
        crop_transform = CropTransform.from_landmarks(landmarks)
        fitted_pose = encode_pose(fitted_head, crop_transform)
        fit_features = compute_fit_features(self.prior, fitted_head, fitted_pose)
        fitted_codes = self.model.estimate_shape_code(fitted_head.shape[None], fit_features[None])
        crop_landmarks = torch.from_numpy(crop_transform.map_to_crop(landmarks[:, :2], 1))
        crop = mask_to_landmark_hull(_crop_face(image, crop_transform), crop_landmarks[None])
        (code,), (pose,) = self.model.encode_geometry(crop, fitted_codes, fitted_pose[None])
        head = apply_pose(fitted_head, pose, crop_transform)
        head = replace(head, shape=code, neutral_vertices=self.decode_neutral_mesh(code))
        return self.fitter.snap_to_landmarks(*self.fitter.correct_yaw_bias(head, landmarks))

    def encode_appearance(self, image: np.ndarray, head: Head, landmarks: np.ndarray, masks: np.ndarray) -> Appearance:
        """Estimate the albedo and light of `head`. `masks` (S, S, 3) are the segmentation of its head crop."""
        face_crop = self._prepare_face_crop(image, head, landmarks, masks)
        crops = _stack_face_crops([face_crop])
        (code,), (albedo,), (light,) = estimate_albedo_and_light(self.model, crops, face_crop.expression_features[None])
        symmetric_albedo = (albedo * albedo.flip(2)).sqrt()
        symmetric_images = render_texture(symmetric_albedo[None], crops.geometry_buffer)
        (symmetric_albedo_light,) = crops.estimate_light(symmetric_images, light[None])
        return face_crop.create_appearance(code, albedo, light, symmetric_albedo_light)

    def approximate_appearances(
        self, image: np.ndarray, faces: Sequence[Face], masks: Sequence[np.ndarray]
    ) -> list[Appearance]:
        """Return what `encode_appearance` does for each of `faces` and its `masks`, in one batch and less exactly.

        A guided model runs none of its networks: the albedo is the linear model's, made symmetric.
        """
        face_crops = [
            self._prepare_face_crop(image, face.head, face.landmarks, face_masks)
            for face, face_masks in zip(faces, masks, strict=True)
        ]
        model, crops = self.model, _stack_face_crops(face_crops)
        if model.guided:
            residuals, visibility, lights = crops.unwrap_albedo_residual(model.mean)
            # The mirror image completes the far side of a rotated face.
            residuals, visibility = (functional.avg_pool2d(maps + maps.flip(3), 2) for maps in (residuals, visibility))
            codes = model.project_onto_basis(residuals / visibility.clamp(min=1), visibility.clamp(max=1))
            offsets = torch.tensordot(codes, model.basis, 1) + model.tone_head(codes)[..., None, None]
            offsets = functional.interpolate((offsets + offsets.flip(3)) / 2, model.mean.shape[1:], mode="bilinear")
            albedos = (model.mean + offsets).exp()
            lights = crops.estimate_light(render_texture(albedos, crops.geometry_buffer), lights)
        else:
            expression_features = torch.stack([face_crop.expression_features for face_crop in face_crops])
            codes, albedos, lights = estimate_albedo_and_light(model, crops, expression_features)
        return [
            face_crop.create_appearance(code, albedo, light, light)
            for face_crop, code, albedo, light in zip(face_crops, codes, albedos, lights, strict=True)
        ]

    def _prepare_face_crop(self, image: np.ndarray, head: Head, landmarks: np.ndarray, masks: np.ndarray) -> _FaceCrop:
        crop_transform = CropTransform.from_landmarks(landmarks)
        crop_landmarks = crop_transform.map_to_crop(landmarks[:, :2], 1)
        vertices = head.compute_expressed_vertices(self.prior)
        pose = encode_pose(head, crop_transform)
        shell_attributes, gaps_mm = self.shell.compute_attributes(vertices, pose, torch.from_numpy(crop_landmarks))
        geometry = self.shell.render_geometry_buffer(shell_attributes, FACE_CROP_SIZE_PX)
        face_mask = compute_face_mask(crop_landmarks, center_crop_masks(masks, FACE_CROP_SIZE_PX))
        face_mask = face_mask * geometry.coverage[0].numpy()
        return _FaceCrop(
            image=_crop_face(image, crop_transform),
            face_mask=face_mask,
            visible_mask=face_mask * crop_transform.compute_valid_mask(image.shape, FACE_CROP_SIZE_PX),
            geometry=geometry,
            crop_transform=crop_transform,
            shell_attributes=shell_attributes,
            gaps_mm=gaps_mm,
            expression_features=compute_expression_features(head.expression, gaps_mm),
        )

    def decode_neutral_mesh(self, code: Tensor) -> Tensor:
        """Decode a shape `code` (150,) to vertices (V, 3)."""
        return self.model.generate_neutral_mesh(self.prior, code[None])[0]

    def replace_albedo_code(self, appearance: Appearance, code: Tensor) -> Appearance:
        """Return `appearance` with the albedo of `code` (200,), in the same expression and light."""
        albedo = self.model.generate_albedo(code[None], appearance.expression_features[None], get_fixed_noise())[0]
        return replace(appearance, code=code, albedo=albedo)
