"""Train cGOF on its own samples, with the losses of the supplement's Table 1."""

import math
from typing import ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor

from cgof.compact import RAY_GRID_SIZE
from cgof.conditioning import MeshConditioning, concatenate_conditioning
from cgof.filters import resize_maps
from cgof.latent import LATENT_PART_INDICES
from cgof.model import FIELD_MODEL_CONFIGS, FieldModel
from cgof.scene import Scene, SceneBuilder
from cgof.space import make_normalized_pixel_grid
from cgof.volume import rays_to_image, render_volume
from mostgan.core import landmark_indices
from mostgan.head.shell import HeadShell
from mostgan.io.weights import load_network
from mostgan.networks.model import FaceModel
from mostgan.render.rotation import euler_angles_to_matrix, matrix_to_euler_angles
from train.batch import Batch, sample_seed
from train.datasets.portrait_table import PortraitMasks
from train.datasets.prepared import PreparedDataset
from train.objectives import field_losses
from train.objectives.pose_discriminator import FADE_IN_STEPS, PoseAdversarialTrainer, PoseDiscriminatorInputs
from train.objectives.reconstructor import Reconstructor, build_reconstructor_inputs
from train.stage import OptimizerConfig, Preset, StageContext, StageOutput
from train.stages.cgof_redraw import REDRAW_LOSS_WEIGHTS, CgofRedrawStage, make_seeded_rng
from train.stages.latent_fitting import fit_latents
from train.stages.tiles import concatenate_to_tiles

_IMAGES_PER_PAPER_STEP = 64
_MESH_GUIDANCE_RAMP_STEPS = 200  # of the paper's steps
_DENSITY_NOISE_DECAY_STEPS = 5000  # of the paper's steps
_ANGLE_STD_DEGREES = (17.19, 8.88, 0)  # of yaw, pitch and roll
_PAPER_OPTIMIZER_CONFIG = OptimizerConfig(
    betas=(0.0, 0.9), weight_decay=0.0, max_gradient_norm=10.0, constant_learning_rate=True
)
CGOF_PAPER_LOSS_WEIGHTS = {
    "adversarial": 1.0,
    "reconstruction": 4.0,
    "distance": 10_000.0,
    "landmarks": 10.0,
    "warp": 10.0,
    "normals": 1000.0,
    "depth": 500.0,
}
#: The losses of cGOF's released code that Table 1 lacks.
_RELEASED_CODE_LOSS_WEIGHTS = {"pose": 15.0, "background": 10_000.0}
#: Small relative to the redraw losses, which preserve the meaning of the hair codes.
_COMPACT_LOSS_WEIGHTS = {
    **{name: 0.001 * weight for name, weight in (CGOF_PAPER_LOSS_WEIGHTS | _RELEASED_CODE_LOSS_WEIGHTS).items()},
    "adversarial": 0.02,
    "normals": 0.05,
}
_INNER_LANDMARK_INDICES = torch.tensor(
    [index for index in range(landmark_indices.LANDMARK_COUNT) if index not in landmark_indices.FACE_OVAL_INDICES]
)


class GeneratedSamples(NamedTuple):
    """The inputs and the mesh-derived targets of B generated portraits."""

    latents: Tensor  # (B, 411)
    conditioning: MeshConditioning
    reconstructor_inputs: dict[str, Tensor]
    landmarks: Tensor  # (B, 478, 3) in the field
    face_depth: Tensor  # (B, 1, R, R) of the face without the skull


class WarpTarget(NamedTuple):
    """The first generated portrait with another expression, for the warp loss."""

    latent: Tensor  # (1, 411)
    conditioning: MeshConditioning
    flow: Tensor  # (1, 3, R, R) from the first portrait's mesh to this one


class CgofStage(CgofRedrawStage):
    """Adversarial training of the field. The compact field also keeps the losses of `CgofRedrawStage`."""

    name = "cgof"
    adversarial_trainer_class = PoseAdversarialTrainer
    presets: ClassVar = {
        "paper": Preset(
            FIELD_MODEL_CONFIGS["paper"],
            images=80_000 * _IMAGES_PER_PAPER_STEP,
            batch=_IMAGES_PER_PAPER_STEP,
            rate=6e-5,
            pretrained=False,
            terms=CGOF_PAPER_LOSS_WEIGHTS | dict.fromkeys(_RELEASED_CODE_LOSS_WEIGHTS, 0.0),
            critic=[128, 256, 400, 400, 400, 400],
            critic_rate=2e-4,
            follows_paper=True,
        ),
        "compact": Preset(
            FIELD_MODEL_CONFIGS["compact"],
            images=1_000,
            batch=2,
            rate=1e-4,
            pretrained=False,
            terms=REDRAW_LOSS_WEIGHTS | {"perceptual": 0.8} | _COMPACT_LOSS_WEIGHTS,
            critic=[16, 32, 48, 64, 96, 96, 96],
            critic_rate=1e-3,
        ),
        "smoke": Preset(
            FIELD_MODEL_CONFIGS["smoke"],
            images=12,
            batch=1,
            rate=1e-3,
            pretrained=False,
            terms=REDRAW_LOSS_WEIGHTS | _COMPACT_LOSS_WEIGHTS,
            critic=[4] * 7,
        ),
    }

    def __init__(self, dataset: PreparedDataset, network: FieldModel, context: StageContext) -> None:
        super().__init__(dataset, network, context)
        if network.is_compact:
            self.learning_rate_multipliers = {"triplane_generator": 1.0, "upsampler": 1.0}
        else:
            self.learning_rate_multipliers = {"siren": 1.0}
            self.optimizer_config = _PAPER_OPTIMIZER_CONFIG
        self.has_pose_loss = "pose" in context.preset.terms
        self.face_model = load_network(FaceModel, self.weights_directory)
        self.shell = HeadShell(self.head_prior)
        self.scene_builder = SceneBuilder(network, self.face_model, self.shell)
        self.reconstructor = context.prepare_frozen_network(Reconstructor(self.weights_directory))

    def initialize_network(self) -> None:
        super().initialize_network()
        fit_latents(self.network, self.face_model, self.shell, self.dataset.directory)
        self.scene_builder = SceneBuilder(self.network, self.face_model, self.shell)

    def _build_generated_samples(self, scenes: list[Scene]) -> GeneratedSamples:
        renderer = self.scene_builder.conditioning_renderer
        inputs = [build_reconstructor_inputs(self.scene_builder, scene) for scene in scenes]
        face_depths = [
            renderer.render_depth(scene.decoded_person.mesh, scene.conditioning.rotation[0], RAY_GRID_SIZE, False)
            for scene in scenes
        ]
        return GeneratedSamples(
            latents=torch.cat([scene.decoded_person.latent for scene in scenes]),
            conditioning=concatenate_conditioning([scene.conditioning for scene in scenes]),
            reconstructor_inputs={key: torch.stack([values[key] for values in inputs]) for key in inputs[0]},
            landmarks=torch.stack([scene.decoded_person.landmarks for scene in scenes]),
            face_depth=torch.stack(face_depths),
        )

    def _sample_warp_target(self, rng: np.random.Generator, source: Scene) -> WarpTarget:
        """Resample the expression of `source`."""
        builder = self.scene_builder
        renderer = builder.conditioning_renderer
        source_mesh = source.decoded_person.mesh
        rotation = source.conditioning.rotation[0]
        kept_parts = set(LATENT_PART_INDICES) - {"expression"}
        latent = builder.latent_prior.sample_latent(rng, 1, source.decoded_person.latent[0].numpy(), kept_parts)
        target = builder(torch.from_numpy(latent), rotation, RAY_GRID_SIZE)
        motion = renderer.compute_shell_points(target.decoded_person.mesh) - renderer.compute_shell_points(source_mesh)
        flow = renderer.render_shell_attributes(source_mesh, rotation, RAY_GRID_SIZE, motion, builder.is_compact)
        return WarpTarget(target.decoded_person.latent, target.conditioning, flow[None])

    def sample_batch(self, rng: np.random.Generator, batch_size: int) -> Batch:
        builder = self.scene_builder
        probabilities = self.portraits.photo_sampling_probabilities
        indices = rng.choice(len(probabilities), batch_size, p=probabilities)
        photos = self.portraits.read_targets(indices, rng.random(batch_size) < 0.5)
        if builder.is_compact:  # the photos' rotations include profiles
            rotations = photos["rotation"]
        else:
            angles = rng.normal(0, _ANGLE_STD_DEGREES, (batch_size, 3))
            rotations = euler_angles_to_matrix(torch.from_numpy(angles).float())
        scenes = [
            builder(torch.from_numpy(builder.latent_prior.sample_latent(rng)), rotation, RAY_GRID_SIZE)
            for rotation in rotations
        ]
        warp_target = self._sample_warp_target(rng, scenes[0])
        redraw_batch = super().sample_batch(rng, batch_size) if builder.is_compact else None
        return {
            "generated": self._build_generated_samples(scenes),
            "warp_target": warp_target,
            "photos": photos["image"],
            "valid_masks": PortraitMasks(*photos["masks"].split(1, 1)).valid,
            "redraw": redraw_batch,
            "seed": redraw_batch["seed"] if redraw_batch else sample_seed(rng),
        }

    def compute_losses(self, network: FieldModel, batch: Batch) -> StageOutput:
        losses = super().compute_losses(network, batch["redraw"]).losses if network.is_compact else {}
        samples: GeneratedSamples = batch["generated"]
        conditioning, camera = samples.conditioning, network.camera
        rotation = conditioning.rotation
        rng = make_seeded_rng(batch["seed"])
        step = self.progress.images / _IMAGES_PER_PAPER_STEP
        mesh_guidance = 1.0 if network.is_compact else min(step / _MESH_GUIDANCE_RAMP_STEPS, 1)
        density_noise = 0.0 if network.is_compact else max(0, 1 - step / _DENSITY_NOISE_DECAY_STEPS)

        field = network.build_field(samples.latents, conditioning.radii)
        rendering = render_volume(field, camera, rotation, conditioning.depth, mesh_guidance, density_noise, rng)
        images = network.render_training_image(rendering, conditioning, samples.latents)
        depth = rays_to_image(rendering.expected_depth[..., None])
        detected_landmarks, latent_error = self._reconstruct_latents(network, images, samples)
        pixel_grid = make_normalized_pixel_grid(RAY_GRID_SIZE, depth.device).expand(len(depth), -1, -1)
        surface_points = field_losses.unproject_points(depth.detach(), pixel_grid, camera, rotation)
        distance_loss = field_losses.compute_distance_regularizer(rendering, samples.face_depth, camera, mesh_guidance)
        losses |= {
            "reconstruction": latent_error.abs().mean(),
            "distance": mesh_guidance * distance_loss,
            "background": field_losses.compute_background_regularizer(rendering, conditioning.depth, camera),
            "landmarks": field_losses.compute_landmark_loss(
                detected_landmarks, samples.landmarks, depth, _INNER_LANDMARK_INDICES, camera, rotation
            ),
            "warp": _compute_expression_warp_loss(network, samples, batch["warp_target"], mesh_guidance, rng),
            "normals": field_losses.compute_normal_smoothness_loss(field, surface_points, rng),
            "depth": field_losses.compute_depth_smoothness_loss(depth, conditioning.depth),
        }

        valid_masks = resize_maps(batch["valid_masks"], images.shape[-1])
        discriminator_inputs = PoseDiscriminatorInputs(
            real=resize_maps(batch["photos"], images.shape[-1]) * valid_masks,
            fake=images * valid_masks,
            angles=matrix_to_euler_angles(rotation)[:, :2] * (math.pi / 180) if self.has_pose_loss else None,
            step=torch.tensor(step + FADE_IN_STEPS * network.is_compact),  # the compact preset skips the fade-in
        )
        return StageOutput(losses, discriminator_inputs)

    def _reconstruct_latents(
        self, network: FieldModel, images: Tensor, samples: GeneratedSamples
    ) -> tuple[Tensor, Tensor]:
        """Return the landmarks (B, 478, 2) of `images`, and the error (B, N) of the latents estimated from them."""
        latent_prior = network.latent_prior
        inputs = samples.reconstructor_inputs | {"rotation": samples.conditioning.rotation}
        landmarks, coefficients = self.reconstructor(images, inputs, latent_prior.parts["identity"].basis)
        errors = [
            latent_prior.whiten_coefficients(name, values) - samples.latents[:, LATENT_PART_INDICES[name]]
            for name, values in coefficients.items()
        ]
        return landmarks, torch.cat(errors, 1)

    def render_preview_images(self, network: FieldModel, batch: Batch) -> list[np.ndarray]:
        samples: GeneratedSamples = batch["generated"]
        conditioning = samples.conditioning
        field = network.build_field(samples.latents, conditioning.radii)
        rendering = render_volume(field, network.camera, conditioning.rotation, conditioning.depth)
        return concatenate_to_tiles(network.render_training_image(rendering, conditioning, samples.latents))


def _compute_expression_warp_loss(
    network: FieldModel, samples: GeneratedSamples, target: WarpTarget, mesh_guidance: float, rng: torch.Generator
) -> Tensor:
    """Return the warp loss from the first of `samples`, rendered without density noise, to `target`."""
    source = MeshConditioning(*(values[:1] for values in samples.conditioning))
    source_field = network.build_field(samples.latents[:1], source.radii)
    rendering = render_volume(source_field, network.camera, source.rotation, source.depth, mesh_guidance, 0, rng)
    target_field = network.build_field(target.latent, target.conditioning.radii)
    valid_mask = ((source.depth > 0) | (target.conditioning.depth == 0)).float()
    density_scale = 1 / network.alignment[3] if network.is_compact else 1
    return field_losses.compute_warp_loss(
        rendering, target_field, target.flow, valid_mask, network.camera, density_scale
    )
