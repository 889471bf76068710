"""Pretrain the face model on faces rendered from the linear models, by equations 2 to 7, in three phases."""

from abc import abstractmethod
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from mostgan.core import landmark_indices
from mostgan.head.fit import Head
from mostgan.head.light import compute_shading, get_default_light
from mostgan.head.pose import encode_pose
from mostgan.head.shell import GeometryBuffer, compute_expression_features
from mostgan.head.texture import render_texture, stack_geometry_buffers
from mostgan.imaging.crop import CropTransform
from mostgan.networks.appearance import FACE_CROP_SIZE_PX, FaceCropBatch, encode_albedo, mask_to_landmark_hull
from mostgan.networks.model import FACE_MODEL_CONFIGS, LIGHT_CODE_SIZE, POSE_CODE_SIZE, SHAPE_CODE_SIZE, FaceModel
from mostgan.render.camera import Camera
from mostgan.render.rotation import euler_angles_to_matrix
from train.batch import Batch
from train.datasets.prepared import PreparedDataset
from train.objectives.discriminator import DiscriminatorInputs
from train.objectives.statistics import compute_masked_mean
from train.stage import Preset, StageContext, StageOutput
from train.stages.face_model import (
    ALBEDO_CODE_NOISE_STD,
    APPEARANCE_LEARNING_RATE_SCALES,
    GEOMETRY_LEARNING_RATE_SCALES,
    FaceModelStage,
    rasterize_shells,
)
from train.stages.tiles import concatenate_to_tiles

PAPER_DISCRIMINATOR_WIDTHS = [3, 128, 256, 512, 512, 512, 512, 512]
_SHAPE_ENCODER_INDEX, _LIGHT_ENCODER_INDEX = 0, 2  # in the face model's "input_sizes"
_BLENDED_SHAPE_COUNT = 4  # the fitted heads that are blended into a synthetic one
_ANGLE_STD_DEGREES = (20, 10, 3)  # of yaw, pitch and roll; every other head has a uniform yaw instead
_MAX_ANGLE_DEGREES = 90
_ALBEDO_STD = 0.8  # this and the next two are relative to the priors' standard deviations
_LIGHT_LEVEL_STD = 0.4
_LIGHT_PATTERN_STD = 0.9
# The simulated errors of a landmark fit.
_SHAPE_FIT_ERROR_STD = 0.1
_POSE_FIT_ERROR_STD = 0.004
_SHAPE_LOSS_UNIT_MM = 100.0  # in decimeters, the paper's loss weights are balanced
_MIN_VERTEX_WEIGHT = 0.2
_VERTEX_WEIGHT_FALLOFF_MM = 40  # with the distance from the eyes and the mouth
_OPENING_INDICES = [index for contour in landmark_indices.OPENING_CONTOURS for index in contour.loop]


def _make_presets(
    paper_weights: dict[str, float], compact_weights: dict[str, float], image_count: int, learning_rate: float
) -> dict[str, Preset]:
    """Return the presets of a phase. `image_count` and `learning_rate` are those of the compact one."""
    return {
        "paper": Preset(
            FACE_MODEL_CONFIGS["paper"],
            images=80_000,
            batch=16,
            rate=1e-4,
            terms=paper_weights,
            critic=PAPER_DISCRIMINATOR_WIDTHS if "adversarial" in paper_weights else [],
            critic_rate=2e-3,
            follows_paper=True,
        ),
        "compact": Preset(
            FACE_MODEL_CONFIGS["compact"], images=image_count, batch=8, rate=learning_rate, terms=compact_weights
        ),
        "smoke": Preset(
            FACE_MODEL_CONFIGS["smoke"], images=24, batch=2, rate=learning_rate, pretrained=False, terms=compact_weights
        ),
    }


def _sample_normal(rng: np.random.Generator, *shape: int) -> Tensor:
    return torch.from_numpy(rng.standard_normal(shape, np.float32))


def _sample_rotations(rng: np.random.Generator, batch_size: int) -> Tensor:
    angles = _sample_normal(rng, batch_size, 3) * torch.tensor(_ANGLE_STD_DEGREES)
    angles[::2, 0] = torch.from_numpy(rng.uniform(-_MAX_ANGLE_DEGREES, _MAX_ANGLE_DEGREES, batch_size)[::2])
    return euler_angles_to_matrix(angles.clamp(-_MAX_ANGLE_DEGREES, _MAX_ANGLE_DEGREES))


def _render_shaded_faces(albedo: Tensor, light: Tensor, geometry_buffer: GeometryBuffer) -> Tensor:
    unlit = render_texture(albedo, geometry_buffer)
    return unlit * compute_shading(light, geometry_buffer.normals) * geometry_buffer.coverage


class SyntheticStage(FaceModelStage):
    #: The encoder whose input size the images need, or None for the size of a face crop.
    encoder_index: ClassVar[int | None]

    def __init__(self, dataset: PreparedDataset, network: FaceModel, context: StageContext) -> None:
        super().__init__(dataset, network, context)
        encoder_index = self.encoder_index if network.guided else _SHAPE_ENCODER_INDEX
        self.image_size = FACE_CROP_SIZE_PX if encoder_index is None else network.config["input_sizes"][encoder_index]
        self.linear_shape_codes = self.face_crops.read_column("linear", self.face_crops.usable_indices)
        self.mean_linear_code = self.linear_shape_codes.mean(0)

    def _sample_shapes(self, rng: np.random.Generator, batch_size: int) -> tuple[Tensor, Tensor]:
        """Return shape codes (B, 150) and their neutral vertices (B, V, 3)."""
        mean = self.mean_linear_code
        indices = rng.integers(len(self.linear_shape_codes), size=(_BLENDED_SHAPE_COUNT, batch_size))
        linear_codes = mean + (self.linear_shape_codes[indices] - mean).sum(0) / _BLENDED_SHAPE_COUNT**0.5
        correction_codes = _sample_normal(rng, batch_size, SHAPE_CODE_SIZE - len(mean))
        mean_correction, correction_basis = self.cpu_priors.corrections[0], self.cpu_priors.corrections[1:]
        corrections = torch.tensordot(correction_codes, correction_basis, 1)
        vertices = self.cpu_head_prior(linear_codes) + mean_correction + corrections
        return torch.cat([linear_codes, correction_codes], 1), vertices

    def _fit_face_crop(self, vertices: Tensor, expression: Tensor, rotation: Tensor) -> tuple[Tensor, Tensor]:
        """Return the pose (6,) and the normalized landmarks (478, 2) of `vertices` (V, 3) in their face crop."""
        head = Head(self.mean_linear_code, expression, rotation, Camera(0, 0, 1), vertices)
        landmarks = head.camera.project(self.cpu_head_prior.interpolate_at_landmarks(vertices) @ rotation.T).numpy()
        crop = CropTransform.from_landmarks(landmarks)
        return encode_pose(head, crop), torch.from_numpy(crop.map_to_crop(landmarks[:, :2], 1))

    def sample_batch(self, rng: np.random.Generator, batch_size: int) -> Batch:
        priors = self.cpu_priors
        shape_codes, neutral_vertices = self._sample_shapes(rng, batch_size)
        expression = self.face_crops.read_column("expression", rng.choice(self.face_crops.usable_indices, batch_size))
        meshes = neutral_vertices + self.cpu_head_prior.compute_expression_offsets(expression)
        fits = map(self._fit_face_crop, meshes, expression, _sample_rotations(rng, batch_size))
        poses, landmarks = map(torch.stack, zip(*fits, strict=True))
        surfaces, opening_gaps = zip(*map(self.shell.compute_attributes, meshes, poses), strict=True)
        geometry_buffer = stack_geometry_buffers(
            [self.shell.render_geometry_buffer(surface, self.image_size) for surface in surfaces]
        )
        albedo = priors.decode_albedo(_ALBEDO_STD * _sample_normal(rng, batch_size, len(priors.albedos)))
        light_stds = torch.where(torch.arange(LIGHT_CODE_SIZE) < 3, _LIGHT_LEVEL_STD, _LIGHT_PATTERN_STD)
        light = priors.light + _sample_normal(rng, batch_size, LIGHT_CODE_SIZE) @ priors.light_root.T * light_stds
        images = _render_shaded_faces(albedo, light, geometry_buffer).clamp(max=1)
        return self.sample_noise(rng, batch_size) | {
            "face_crops": FaceCropBatch(images, geometry_buffer.coverage, geometry_buffer),
            "neutral_vertices": neutral_vertices,
            "expression": expression,
            "pose": poses,
            "albedo": albedo,
            "light": light,
            "landmarks": landmarks,
            "expression_features": compute_expression_features(expression, torch.stack(opening_gaps)),
            "fitted_shape_code": shape_codes + _SHAPE_FIT_ERROR_STD * _sample_normal(rng, batch_size, SHAPE_CODE_SIZE),
            "fitted_pose": poses + _POSE_FIT_ERROR_STD * _sample_normal(rng, batch_size, POSE_CODE_SIZE),
        }

    @abstractmethod
    def reconstruct_faces(self, network: FaceModel, batch: Batch) -> tuple[Tensor, dict[str, Tensor]]:
        """Render `batch` from this phase's predictions and the other true values. Return the images and the losses."""

    def compute_losses(self, network: FaceModel, batch: Batch) -> StageOutput:
        crops: FaceCropBatch = batch["face_crops"]
        images, phase_losses = self.reconstruct_faces(network, batch)
        discriminator_inputs = DiscriminatorInputs(real=crops.images * crops.masks, fake=images * crops.masks)
        image_loss = compute_masked_mean((images - crops.images).square(), crops.masks)
        return StageOutput({"image": image_loss, **phase_losses}, discriminator_inputs)

    def render_preview_images(self, network: FaceModel, batch: Batch) -> list[np.ndarray]:
        crops: FaceCropBatch = batch["face_crops"]
        return concatenate_to_tiles(crops.images, self.reconstruct_faces(network, batch)[0])


class SyntheticShapeStage(SyntheticStage):
    name = "synthetic-shape"
    encoder_index = _SHAPE_ENCODER_INDEX
    learning_rate_multipliers = GEOMETRY_LEARNING_RATE_SCALES
    presets: ClassVar = _make_presets(
        paper_weights={"image": 0.1, "shape": 1000, "pose": 100, "code": 1},
        compact_weights={"image": 0.1, "shape": 1000, "pose": 100, "code": 0.01},
        image_count=6_000,
        learning_rate=2e-3,
    )

    def reconstruct_faces(self, network: FaceModel, batch: Batch) -> tuple[Tensor, dict[str, Tensor]]:
        crops: FaceCropBatch = batch["face_crops"]
        masked_images = mask_to_landmark_hull(crops.images, batch["landmarks"])
        code, pose = network.encode_geometry(masked_images, batch["fitted_shape_code"], batch["fitted_pose"])
        vertices = network.generate_neutral_mesh(self.device_head_prior, code)
        prior = self.cpu_head_prior
        opening_landmarks = prior.interpolate_at_landmarks(prior.mean)[_OPENING_INDICES]
        distances_mm = torch.cdist(prior.mean, opening_landmarks).amin(1, keepdim=True)
        vertex_weights = _MIN_VERTEX_WEIGHT + torch.exp(-distances_mm / _VERTEX_WEIGHT_FALLOFF_MM).to(code)
        geometry_buffer = rasterize_shells(self.shell, vertices, batch["expression"], pose, self.image_size)
        images = _render_shaded_faces(batch["albedo"], batch["light"], geometry_buffer)
        return images, {
            "shape": (vertex_weights * (vertices - batch["neutral_vertices"]) / _SHAPE_LOSS_UNIT_MM).square().mean(),
            "pose": (pose - batch["pose"]).square().mean(),
            "code": code.square().mean(),
        }


class SyntheticAlbedoStage(SyntheticStage):
    name = "synthetic-albedo"
    encoder_index = None
    learning_rate_multipliers = APPEARANCE_LEARNING_RATE_SCALES
    paper_learning_rate_multipliers: ClassVar = {"albedo_generator": 20.0, "tone_head": 20.0}
    presets: ClassVar = _make_presets(
        paper_weights={"image": 10, "albedo": 100, "code": 1, "adversarial": 1},
        compact_weights={"image": 10, "albedo": 100, "code": 0.01},
        image_count=400,
        learning_rate=2e-4,
    )

    def reconstruct_faces(self, network: FaceModel, batch: Batch) -> tuple[Tensor, dict[str, Tensor]]:
        crops: FaceCropBatch = batch["face_crops"]
        code = encode_albedo(network, crops)
        noisy_code = code + ALBEDO_CODE_NOISE_STD * batch["code_noise"]
        albedo = network.generate_albedo(noisy_code, batch["expression_features"], batch["albedo_noise"])
        losses = {"albedo": (albedo - batch["albedo"]).square().mean(), "code": code.square().mean()}
        return _render_shaded_faces(albedo, batch["light"], crops.geometry_buffer), losses


class SyntheticLightStage(SyntheticStage):
    name = "synthetic-light"
    encoder_index = _LIGHT_ENCODER_INDEX
    learning_rate_multipliers = {"light_encoder": 1.0}
    presets: ClassVar = _make_presets(
        paper_weights={"image": 10, "light": 100},
        compact_weights={"image": 10, "light": 100},
        image_count=2_400,
        learning_rate=2e-3,
    )

    def reconstruct_faces(self, network: FaceModel, batch: Batch) -> tuple[Tensor, dict[str, Tensor]]:
        crops: FaceCropBatch = batch["face_crops"]
        light = get_default_light().to(crops.images) + network.encode_light(crops.masked_images)
        images = _render_shaded_faces(batch["albedo"], light, crops.geometry_buffer)
        return images, {"light": (light - batch["light"]).square().mean()}
