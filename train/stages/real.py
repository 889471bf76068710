"""Train the face model on photos by equations 8 to 14, and fine-tune it with the geometry frozen."""

from typing import ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from mostgan.head.light import compute_shading, get_default_light
from mostgan.head.pose import decode_pose
from mostgan.head.texture import render_texture
from mostgan.networks.appearance import (
    FACE_CROP_SIZE_PX,
    FaceCropBatch,
    encode_albedo,
    encode_light,
    mask_to_landmark_hull,
)
from mostgan.networks.model import FACE_MODEL_CONFIGS, LIGHT_CODE_SIZE, FaceModel
from mostgan.render.shading import DISPLAY_GAMMA
from train.batch import Batch
from train.datasets.prepared import PreparedDataset
from train.objectives.discriminator import DiscriminatorInputs, select_vgg_features
from train.objectives.identity import (
    ARCFACE_LANDMARK_INDICES,
    RECOGNIZER_FILE_NAME,
    FaceRecognizer,
    estimate_arcface_transform,
)
from train.objectives.perceptual import VggPairFeatures, compute_perceptual_loss
from train.objectives.statistics import compute_kl_divergence, compute_masked_mean
from train.stage import Preset, StageContext, StageOutput
from train.stages.face_model import (
    ALBEDO_CODE_NOISE_STD,
    APPEARANCE_LEARNING_RATE_SCALES,
    GEOMETRY_LEARNING_RATE_SCALES,
    FaceModelStage,
    rasterize_shells,
)
from train.stages.landmarks import EYE_AND_LIP_INDICES
from train.stages.synthetic import PAPER_DISCRIMINATOR_WIDTHS
from train.stages.tiles import concatenate_to_tiles

_PAPER_LOSS_WEIGHTS = {
    "adversarial": 1,
    "image": 1000,
    "identity": 10,
    "landmarks": 100,
    "albedo": 1,
    "light": 1e-5,
    "code": 1,
    "divergence": 0,  # the paper adds it only to the model that it samples from
}
_BASE_LOSS_WEIGHTS = {
    "image": 2,
    "absolute": 1,
    "landmarks": 100,
    "albedo": 2e-4,
    "light": 5e-5,
    "tone": 3e-3,
    "estimate": 0.05,
    "code": 1e-3,
    "divergence": 0.01,
}
_COMPACT_LOSS_WEIGHTS = _BASE_LOSS_WEIGHTS | {"identity": 0.012, "perceptual": 0.25}
_EYE_AND_LIP_LANDMARK_WEIGHT = 3
_IDENTITY_SUBSET_DIVISOR = 3  # a guided model computes this slowest loss on one image in this many

# The albedo must be invariant to exposure and white balance, so both are augmented.
_GAIN_PROBABILITY = 0.4
_LOG_EXPOSURE_MEAN = -0.03
_LOG_EXPOSURE_STD = 0.15
_LOG_WHITE_BALANCE_STD = 0.04

_MIRRORED_KEYPOINT_ORDER = [1, 0, 2, 4, 3]  # of ArcFace's five keypoints
_KEYPOINT_NOISE_STD = 0.008  # in crop sides
_PATCH_SIZE_PX = 64  # VGG-16 on the whole face would cost more than the rest of a step
_PATCH_JITTER_STD = 0.06  # in crop sides
_PATCH_CENTERING = 0.25  # the fraction of the way from a keypoint to the keypoints' mean


class GeometryEstimate(NamedTuple):
    """The photos with the geometry to render on them. The other fields are None if the geometry is frozen."""

    face_crops: FaceCropBatch
    shape_code: Tensor | None = None  # (B, 150)
    landmarks: Tensor | None = None  # (B, 478, 2)


class FaceReconstruction(NamedTuple):
    codes: list[Tensor]  # each (B, N): the shape code if it is trained, then the albedo code
    albedo: Tensor  # (B, 3, 256, 256)
    light: Tensor  # (B, 27)
    light_residual: Tensor  # (B, 27) the light encoder's estimate minus the least-squares light
    rendered_face: Tensor  # (B, 3, S, S)
    masks: Tensor  # (B, 1, S, S) where `rendered_face` is compared with the photo
    landmarks: Tensor | None  # (B, 478, 2)


def _sample_log_gain(rng: np.random.Generator, batch_size: int) -> Tensor:
    """Return random logarithmic RGB gains (B, 3)."""
    exposure = rng.normal(_LOG_EXPOSURE_MEAN, _LOG_EXPOSURE_STD, (batch_size, 1))
    white_balance = rng.normal(0, _LOG_WHITE_BALANCE_STD, (batch_size, 3))
    return torch.from_numpy((exposure + white_balance) * (rng.random((batch_size, 1)) < _GAIN_PROBABILITY)).float()


def _sample_patch_corners(rng: np.random.Generator, keypoints: np.ndarray) -> Tensor:
    """Return the pixel corners (B, 2) of patches, each near one of a face's normalized `keypoints` (B, 5, 2)."""
    batch_size, keypoint_count, _ = keypoints.shape
    centers = keypoints[np.arange(batch_size), rng.integers(keypoint_count, size=batch_size)]
    centers = centers + rng.normal(0, _PATCH_JITTER_STD, (batch_size, 2))
    centers = (1 - _PATCH_CENTERING) * centers + _PATCH_CENTERING * keypoints.mean(1)
    corners = torch.from_numpy(centers * FACE_CROP_SIZE_PX - _PATCH_SIZE_PX / 2).long()
    return corners.clamp(0, FACE_CROP_SIZE_PX - _PATCH_SIZE_PX)


def _crop_patches(images: Tensor, corners: Tensor) -> Tensor:
    patches = [
        image[:, y : y + _PATCH_SIZE_PX, x : x + _PATCH_SIZE_PX]
        for image, (x, y) in zip(images, corners.tolist(), strict=True)
    ]
    return torch.stack(patches)


def _compute_landmark_loss(landmarks: Tensor, targets: Tensor) -> Tensor:
    weights = torch.ones_like(landmarks[0])
    weights[EYE_AND_LIP_INDICES] = _EYE_AND_LIP_LANDMARK_WEIGHT
    return (weights * (landmarks - targets).square()).mean()


class RealImageStage(FaceModelStage):
    name = "real"
    learning_rate_multipliers = GEOMETRY_LEARNING_RATE_SCALES | APPEARANCE_LEARNING_RATE_SCALES | {"light_encoder": 1.0}
    presets: ClassVar = {
        "paper": Preset(
            FACE_MODEL_CONFIGS["paper"],
            images=800_000,
            batch=16,
            rate=1e-5,
            terms=_PAPER_LOSS_WEIGHTS,
            critic=PAPER_DISCRIMINATOR_WIDTHS,
            critic_rate=1e-5,
            follows_paper=True,
        ),
        "compact": Preset(FACE_MODEL_CONFIGS["compact"], images=3_000, batch=6, rate=3e-4, terms=_COMPACT_LOSS_WEIGHTS),
        "smoke": Preset(
            FACE_MODEL_CONFIGS["smoke"],
            images=24,
            batch=2,
            rate=4e-4,
            pretrained=False,
            terms=_BASE_LOSS_WEIGHTS | {"adversarial": 0.01},
            critic=[3, 8, 8],
        ),
    }

    def __init__(self, dataset: PreparedDataset, network: FaceModel, context: StageContext) -> None:
        super().__init__(dataset, network, context)
        self.recognizer = None
        if "identity" in context.preset.terms:
            if context.models_directory is None or not (context.models_directory / RECOGNIZER_FILE_NAME).is_file():
                raise SystemExit(f"the identity loss needs --models with {RECOGNIZER_FILE_NAME}, or --term identity=0")
            self.recognizer = context.prepare_frozen_network(FaceRecognizer(context.models_directory))
        self.vgg_features = None
        if "perceptual" in context.preset.terms:
            self.vgg_features = context.prepare_frozen_network(VggPairFeatures())

    @property
    def uses_mirroring(self) -> bool:
        return False

    def sample_batch(self, rng: np.random.Generator, batch_size: int) -> Batch:
        table = self.face_crops
        indices = rng.choice(len(table.sampling_probabilities), batch_size, p=table.sampling_probabilities)
        is_mirrored = rng.random(batch_size) < 0.5 * self.uses_mirroring
        crops, expression_features = table.read_batch(indices, is_mirrored)
        log_gain = _sample_log_gain(rng, batch_size)
        landmarks = table.read_column("landmarks", indices)
        keypoints = landmarks[:, ARCFACE_LANDMARK_INDICES].numpy()
        keypoints[is_mirrored] = (keypoints[is_mirrored] * (-1, 1) + (1, 0))[:, _MIRRORED_KEYPOINT_ORDER]
        patch_corners = _sample_patch_corners(rng, keypoints)
        noise = self.sample_noise(rng, batch_size)
        noisy_keypoints = keypoints + rng.normal(0, _KEYPOINT_NOISE_STD, keypoints.shape)
        arcface_transforms = np.stack([estimate_arcface_transform(points) for points in noisy_keypoints])
        return noise | {
            "face_crops": crops._replace(images=(crops.images * log_gain.exp()[..., None, None]).clamp(max=1)),
            "landmarks": landmarks,
            "linear_shape_code": table.read_column("linear", indices),
            "fit_features": table.read_column("evidence", indices),
            "pose": table.read_column("pose", indices),
            "expression": table.read_column("expression", indices),
            "expression_features": expression_features,
            "light_offset": functional.pad(DISPLAY_GAMMA * log_gain, (0, LIGHT_CODE_SIZE - 3)),
            "arcface_transforms": torch.from_numpy(arcface_transforms),
            "patch_corners": patch_corners,
        }

    def estimate_geometry(self, network: FaceModel, batch: Batch) -> GeometryEstimate:
        """Encode the shapes and poses of `batch`, and rasterize their shells."""
        crops: FaceCropBatch = batch["face_crops"]
        prior = self.device_head_prior
        initial_code = network.estimate_shape_code(batch["linear_shape_code"], batch["fit_features"])
        masked_images = mask_to_landmark_hull(crops.images, batch["landmarks"])
        shape_code, poses = network.encode_geometry(masked_images, initial_code, batch["pose"])
        neutral_vertices = network.generate_neutral_mesh(prior, shape_code)
        vertices = neutral_vertices + prior.compute_expression_offsets(batch["expression"])
        landmarks = []
        for points, pose in zip(prior.interpolate_at_landmarks(vertices), poses, strict=True):
            rotation, camera = decode_pose(pose)
            landmarks.append(camera.project(points @ rotation.T)[:, :2])
        geometry_buffer = rasterize_shells(self.shell, neutral_vertices, batch["expression"], poses, FACE_CROP_SIZE_PX)
        masks = crops.masks * geometry_buffer.coverage.detach()
        return GeometryEstimate(FaceCropBatch(crops.images, masks, geometry_buffer), shape_code, torch.stack(landmarks))

    def reconstruct_faces(self, network: FaceModel, batch: Batch, code_noise_std: float) -> FaceReconstruction:
        """Encode and render `batch`, with noise of `code_noise_std` on the albedo code."""
        crops, shape_code, landmarks = self.estimate_geometry(network, batch)
        albedo_code = encode_albedo(network, batch["face_crops"])
        noisy_code = albedo_code + code_noise_std * batch["code_noise"]
        albedo = network.generate_albedo(noisy_code, batch["expression_features"], batch["albedo_noise"])
        unlit = render_texture(albedo, crops.geometry_buffer)
        light, encoded_light = encode_light(network, crops, unlit)
        with torch.no_grad():  # `light` depends on `encoded_light`, so as its target it would cause drift
            target_light = crops.estimate_light(unlit, get_default_light().to(unlit)[None])
        rendered_face = unlit * compute_shading(light, crops.geometry_buffer.normals)
        codes = [albedo_code] if shape_code is None else [shape_code, albedo_code]
        light_residual = encoded_light - target_light
        return FaceReconstruction(codes, albedo, light, light_residual, rendered_face, crops.masks, landmarks)

    def compute_losses(self, network: FaceModel, batch: Batch) -> StageOutput:
        result = self.reconstruct_faces(network, batch, ALBEDO_CODE_NOISE_STD)
        crops: FaceCropBatch = batch["face_crops"]
        photos = crops.images
        error = torch.where(photos < 1, result.rendered_face, result.rendered_face.clamp(max=1)) - photos
        composites = photos + result.masks * error
        light_distances = self.device_priors.compute_light_distance(result.light - batch["light_offset"])
        losses = {
            "image": compute_masked_mean(error.square(), result.masks),
            "absolute": compute_masked_mean(error.abs(), result.masks),
            "albedo": self.device_priors.compute_albedo_distance(result.albedo),
            "light": light_distances.sum(1).mean(),
            # A pseudo-Huber loss on the light's color, which tolerates the rare photo in blue light.
            "tone": light_distances[:, :3].add(1).sqrt().sum(1).mean() - 3,
            "estimate": result.light_residual.square().mean(),
            "code": torch.cat(result.codes, 1).square().mean(),
            "divergence": compute_kl_divergence(result.codes[-1] if network.guided else torch.cat(result.codes, 1)),
        }
        if result.landmarks is not None:
            losses["landmarks"] = _compute_landmark_loss(result.landmarks, batch["landmarks"])
        if self.recognizer is not None:
            count = max(1, len(photos) // _IDENTITY_SUBSET_DIVISOR) if network.guided else len(photos)
            transforms = batch["arcface_transforms"][:count]
            real, fake = (self.recognizer(images[:count], transforms) for images in (photos, composites))
            losses["identity"] = 1 - (real * fake).sum(1).mean()
        if self.vgg_features is None:
            real, fake = (
                functional.interpolate(images * result.masks, network.config["input_sizes"][0], mode="bilinear")
                for images in (photos, composites)
            )
            return StageOutput(losses, DiscriminatorInputs(real=real, fake=fake))
        pairs = self.vgg_features(*(_crop_patches(images, batch["patch_corners"]) for images in (photos, composites)))
        losses["perceptual"] = compute_perceptual_loss(pairs)
        return StageOutput(losses, select_vgg_features(pairs))

    def render_preview_images(self, network: FaceModel, batch: Batch) -> list[np.ndarray]:
        result = self.reconstruct_faces(network, batch, 0)
        crops: FaceCropBatch = batch["face_crops"]
        return concatenate_to_tiles(crops.images, crops.images.lerp(result.rendered_face, result.masks))


class FineTuneStage(RealImageStage):
    """Training with frozen geometry. A guided model uses the shells of analysis, which are snapped to the landmarks."""

    name = "finetune"
    learning_rate_multipliers = APPEARANCE_LEARNING_RATE_SCALES | {"light_encoder": 1.0}
    presets: ClassVar = {
        "paper": RealImageStage.presets["paper"],
        "compact": Preset(
            FACE_MODEL_CONFIGS["compact"],
            images=120_000,
            batch=6,
            rate=3e-4,
            terms=_COMPACT_LOSS_WEIGHTS | {"adversarial": 0.015, "light": 1e-4},
            critic=[128, 64, 96],
            critic_rate=5e-4,
        ),
        "smoke": RealImageStage.presets["smoke"],
    }

    @property
    def uses_mirroring(self) -> bool:
        return self.network.guided

    def estimate_geometry(self, network: FaceModel, batch: Batch) -> GeometryEstimate:
        if network.guided:
            return GeometryEstimate(batch["face_crops"])
        with torch.no_grad():
            return GeometryEstimate(super().estimate_geometry(network, batch).face_crops)
