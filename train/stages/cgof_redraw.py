"""The compact cGOF's first stage: reconstruct portraits from their hair codes and meshes."""

from typing import ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from cgof.compact import COLOR_CODE_SIZE, HAIR_CODE_SIZE, build_triplane_field
from cgof.conditioning import MESH_COVERAGE_CHANNEL, MeshConditioning
from cgof.filters import resize_maps
from cgof.model import FIELD_MODEL_CONFIGS, FieldModel
from cgof.space import fit_field_alignment
from cgof.upsampler import PortraitLayers
from cgof.volume import VolumeRendering, rays_to_image, render_volume
from mostgan.head.prior import HeadPrior
from mostgan.io.weights import load_network
from mostgan.render.filters import blur_binomial
from train.batch import Batch, sample_seed
from train.datasets.portrait_table import STORED_PORTRAIT_SIZE_PX, PortraitMasks, PortraitTable
from train.datasets.prepared import PreparedDataset
from train.objectives.discriminator import select_vgg_features
from train.objectives.perceptual import VggPairFeatures, compute_perceptual_loss
from train.objectives.statistics import compute_masked_mean
from train.stage import Preset, Stage, StageContext, StageOutput
from train.stages.tiles import concatenate_to_tiles

ENCODER_CHUNK_SIZE = 32  # portraits whose encoder inputs are in memory at once
_CODE_NOISE_STD = 0.35  # keeps the planes smooth between the hair codes
_PATCH_SIZE_PX = 64
_PATCH_OVERSHOOT_PX = 12  # corners are sampled this far outside and clamped, so that the borders are covered
_FULL_IMAGE_INTERVAL = 4  # one image in this many is given to VGG-16 whole
_THICKNESS_LOSS_SCALE = 100
_GEOMETRY_PLANE_CHANNELS = slice(0, 2)
_MAX_PCA_PORTRAIT_COUNT = 2000
_ENCODER_CHANNEL_COUNT = 12
_ENCODER_COVARIATE_CHANNELS = (3, 9, 10, 11)  # the valid mask and the mesh's normals, which give the crop and the pose
_COVARIATE_RIDGE = 0.3
_PCA_WHITENING_EXPONENT = 0.6  # 1 would give every component unit variance
_PCA_VARIANCE_EXPONENT = 0.8  # of the variances that remain: 2 * (1 - _PCA_WHITENING_EXPONENT)
REDRAW_LOSS_WEIGHTS = {
    "absolute": 4,
    "matte": 1,
    "kinds": 1,  # the cross-entropy of hair, skin and clothes
    "volume": 1,
    "grain": 0.5,  # the hair's orientation
    "thin": 0.03,  # the thickness of the surface
    "roughness": 0.2,
}


class PortraitReconstruction(NamedTuple):
    planes: Tensor  # (B, 3, S, S, 16)
    rendering: VolumeRendering
    layers: PortraitLayers


def make_seeded_rng(seed: Tensor) -> torch.Generator:
    return torch.Generator(seed.device).manual_seed(int(seed))


class CgofRedrawStage(Stage[FieldModel]):
    name = "cgof-redraw"
    network_class = FieldModel
    learning_rate_multipliers = {"encoder": 0.3, "triplane_generator": 1.0, "upsampler": 1.0}
    presets: ClassVar = {
        "compact": Preset(
            FIELD_MODEL_CONFIGS["compact"],
            images=58_000,
            batch=4,
            rate=1e-3,
            pretrained=False,
            terms=REDRAW_LOSS_WEIGHTS | {"perceptual": 0.8, "adversarial": 0.03},
            critic=[128, 64, 96],
            critic_rate=5e-4,
            critic_from=0.3,
        ),
        "smoke": Preset(
            FIELD_MODEL_CONFIGS["smoke"], images=24, batch=2, rate=1e-3, pretrained=False, terms=REDRAW_LOSS_WEIGHTS
        ),
    }

    def __init__(self, dataset: PreparedDataset, network: FieldModel, context: StageContext) -> None:
        super().__init__(dataset, network, context)
        self.portraits = PortraitTable(dataset.directory)
        self.head_prior = load_network(HeadPrior, self.weights_directory)
        self.vgg_features = None
        if "perceptual" in context.preset.terms:
            self.vgg_features = context.prepare_frozen_network(VggPairFeatures())

    def initialize_network(self) -> None:
        mean_landmarks = self.head_prior.interpolate_at_landmarks(self.head_prior.mean)
        self.network.alignment.copy_(fit_field_alignment(mean_landmarks, self.network.camera))
        if self.network.is_compact:
            self._fit_encoder()

    def _fit_encoder(self) -> None:
        """Fit the principal components of the masks and hair maps, after regressing out the pose and the crop."""
        encoder = self.network.encoder
        indices = self.portraits.frontal_indices[:_MAX_PCA_PORTRAIT_COUNT]
        chunks = np.array_split(indices, len(indices) // ENCODER_CHUNK_SIZE + 1)
        chunk_maps = (self.portraits.read_encoder_inputs(chunk, chunk % 2 > 0)[0] for chunk in chunks)
        features = torch.cat([encoder.pool_maps(maps) for maps in chunk_maps]).double()
        centered = features - features.mean(0)
        channels = torch.arange(_ENCODER_CHANNEL_COUNT).repeat_interleave(features.shape[1] // _ENCODER_CHANNEL_COUNT)
        is_covariate = torch.isin(channels, torch.tensor(_ENCODER_COVARIATE_CHANNELS))
        covariates, responses = centered[:, is_covariate], centered[:, ~is_covariate]
        ridge = _COVARIATE_RIDGE * len(features) * torch.eye(covariates.shape[1])
        regression_weights = torch.linalg.solve(covariates.T @ covariates + ridge, covariates.T @ responses)
        _, singular_values, components = torch.linalg.svd(
            responses - covariates @ regression_weights, full_matrices=False
        )
        deviations = singular_values[: encoder.pca_projection.shape[1]] / len(features) ** 0.5 + 1e-3
        component_count = len(deviations)
        code_rms = (deviations**_PCA_VARIANCE_EXPONENT).mean().sqrt()
        projection = components[:component_count].T * deviations**-_PCA_WHITENING_EXPONENT / code_rms
        encoder.pca_projection[~is_covariate, :component_count] = projection.float()
        encoder.pca_projection[is_covariate, :component_count] = -(regression_weights @ projection).float()
        encoder.code_mean.copy_(features.mean(0).float() @ encoder.pca_projection)

    def sample_batch(self, rng: np.random.Generator, batch_size: int) -> Batch:
        probabilities = self.portraits.sampling_probabilities
        indices = rng.choice(len(probabilities), batch_size, p=probabilities)
        is_mirrored = rng.random(batch_size) < 0.5
        encoder_maps, color_codes = self.portraits.read_encoder_inputs(indices, is_mirrored)
        code_noise = rng.standard_normal((batch_size, HAIR_CODE_SIZE - COLOR_CODE_SIZE), np.float32)
        max_corner = STORED_PORTRAIT_SIZE_PX - _PATCH_SIZE_PX
        corners = rng.integers(-_PATCH_OVERSHOOT_PX, max_corner + _PATCH_OVERSHOOT_PX + 1, (batch_size, 2))
        return self.portraits.read_targets(indices, is_mirrored) | {
            "encoder_maps": encoder_maps,
            "color_codes": color_codes,
            "code_noise": torch.from_numpy(code_noise),
            "patch_corners": torch.from_numpy(corners).clamp(0, max_corner),
            "seed": sample_seed(rng),
        }

    def reconstruct_portraits(self, network: FieldModel, batch: Batch, add_noise: bool) -> PortraitReconstruction:
        """Encode and render `batch`. `add_noise` perturbs the hair codes and jitters the ray samples."""
        conditioning = MeshConditioning(*(batch[key] for key in MeshConditioning._fields))
        learned_codes = network.encoder(batch["encoder_maps"]) + add_noise * _CODE_NOISE_STD * batch["code_noise"]
        codes = torch.cat([learned_codes, batch["color_codes"]], 1)
        planes = network.triplane_generator(codes)
        field = build_triplane_field(planes, conditioning.radii, network.alignment)
        rng = make_seeded_rng(batch["seed"]) if add_noise else None
        rendering = render_volume(field, network.camera, conditioning.rotation, conditioning.depth, rng=rng)
        return PortraitReconstruction(planes, rendering, network.predict_layers(rendering, conditioning, codes))

    def compute_losses(self, network: FieldModel, batch: Batch) -> StageOutput:
        planes, rendering, layers = self.reconstruct_portraits(network, batch, add_noise=True)
        masks = PortraitMasks(*batch["masks"].split(1, 1))
        photos, face_maps = batch["image"], batch["face"]
        fake = layers.composite_image(face_maps, batch["backdrop"])
        matte, class_probabilities = layers.compute_masks(face_maps)
        smoothed_photos = photos.lerp(blur_binomial(photos), blur_binomial(masks.hair) ** 3)
        # Outside the photo, the target is the output itself, so that the photo's border is not learned.
        real = fake.detach().lerp(smoothed_photos, masks.valid)
        class_targets = torch.cat([masks.hair, masks.skin, (masks.person - masks.hair - masks.skin).clamp(min=0)], 1)

        weights = rendering.foreground_weights
        opacity = rays_to_image(weights.sum(2, keepdim=True))
        silhouette = torch.maximum(masks.person, face_maps[:, MESH_COVERAGE_CHANNEL])
        target_opacity = resize_maps(silhouette, opacity.shape[-1])
        valid_rays = resize_maps(masks.valid, opacity.shape[-1])
        depth = (weights * rendering.depths).sum(2, keepdim=True) / (weights.sum(2, keepdim=True) + 1e-3)
        geometry_planes = planes[..., _GEOMETRY_PLANE_CHANNELS]
        losses = {
            "absolute": (fake - real).abs().mean(),
            "matte": compute_masked_mean(_compute_binary_cross_entropy(matte, masks.person), masks.valid),
            "kinds": -3 * compute_masked_mean(class_targets * (class_probabilities + 1e-4).log(), masks.valid),
            "volume": compute_masked_mean((opacity - target_opacity).square(), valid_rays),
            "grain": compute_masked_mean((layers.orientation - batch["grain"]).square(), masks.hair * masks.valid),
            "thin": _THICKNESS_LOSS_SCALE * (weights * (rendering.depths - depth.detach()).abs()).sum(2).mean(),
            "roughness": geometry_planes.diff(dim=2).square().mean() + geometry_planes.diff(dim=3).square().mean(),
        }
        if self.vgg_features is None:
            return StageOutput(losses)
        pairs = self.vgg_features(*(_crop_perceptual_inputs(images, batch["patch_corners"]) for images in (real, fake)))
        losses["perceptual"] = compute_perceptual_loss(pairs)
        return StageOutput(losses, select_vgg_features(pairs))

    def render_preview_images(self, network: FieldModel, batch: Batch) -> list[np.ndarray]:
        layers = self.reconstruct_portraits(network, batch, add_noise=False).layers
        return concatenate_to_tiles(batch["image"], layers.composite_image(batch["face"], batch["backdrop"]))


def _compute_binary_cross_entropy(probabilities: Tensor, targets: Tensor) -> Tensor:
    return -(targets * (probabilities + 1e-3).log() + (1 - targets) * (1.001 - probabilities).log())


def _crop_perceptual_inputs(images: Tensor, corners: Tensor) -> Tensor:
    """Return VGG-16's inputs (B, 3, 64, 64): the patches of `images` at `corners` (B, 2), or images at half size."""
    crops = []
    for index, (image, (x, y)) in enumerate(zip(images, corners.tolist(), strict=True)):
        if index % _FULL_IMAGE_INTERVAL:
            crops.append(image[:, y : y + _PATCH_SIZE_PX, x : x + _PATCH_SIZE_PX])
        else:
            crops.append(functional.avg_pool2d(image, 2))
    return torch.stack(crops)
