"""Fit the Gaussian over a trained face model's codes, and train the lighting VAE on its lights."""

from typing import ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor

from mostgan.head.light import compute_shading
from mostgan.head.prior import HeadPrior
from mostgan.head.shell import HeadShell
from mostgan.head.texture import render_texture
from mostgan.io.weights import load_network
from mostgan.networks.albedo import get_fixed_noise
from mostgan.networks.appearance import FACE_CROP_SIZE_PX
from mostgan.networks.model import ALBEDO_CODE_SIZE, EXPRESSION_FEATURE_COUNT, SHAPE_CODE_SIZE, FaceModel
from mostgan.networks.sampler import HAIR_CONTEXT_SIZE, SAMPLER_CONTEXT_SIZE, FaceSampler
from train.batch import Batch
from train.datasets.face_codes import encode_face_crops
from train.datasets.face_crops import FaceCropTable
from train.datasets.prepared import PreparedDataset
from train.stage import Preset, Stage, StageContext, StageOutput
from train.stages.face_model import rasterize_shells
from train.stages.tiles import concatenate_to_tiles

_MAX_FACE_COUNT = 3200
_CODE_SIZE = SHAPE_CODE_SIZE + ALBEDO_CODE_SIZE
_RIDGE = 0.02  # keeps only the context's strong effects; otherwise the context would start to encode the identity
_EXPRESSION_RIDGE_SCALE = 20.0
_TONE_AND_DEGRADATION_RIDGE_SCALE = 0.01
_LIGHT_NOISE_STD = 0.15  # the variation of the lights that the VAE need not reconstruct


class SamplerContext(NamedTuple):
    """Views of the parts of a `build_sampler_context` result (..., 124)."""

    hair: Tensor
    expression_features: Tensor
    log_skin_tone: Tensor
    degradations: Tensor  # the photo's blur and cropping

    @classmethod
    def from_packed(cls, contexts: Tensor) -> "SamplerContext":
        return cls(*contexts.split([HAIR_CONTEXT_SIZE, EXPRESSION_FEATURE_COUNT, 3, 2], -1))


def _fit_conditional_gaussian(network: FaceSampler, codes: Tensor, contexts: Tensor) -> None:
    """Set the buffers of `network` by ridge regression of `codes` (N, 350) on `contexts` (N, 124)."""
    context_mean, code_mean = contexts.mean(0), codes.mean(0)
    inputs = (contexts - context_mean).double()
    targets = (codes - code_mean).double()
    ridge_scales = torch.ones(SAMPLER_CONTEXT_SIZE)
    parts = SamplerContext.from_packed(ridge_scales)
    parts.expression_features.fill_(_EXPRESSION_RIDGE_SCALE)
    parts.log_skin_tone.fill_(_TONE_AND_DEGRADATION_RIDGE_SCALE)
    parts.degradations.fill_(_TONE_AND_DEGRADATION_RIDGE_SCALE)
    normal_matrix = inputs.T @ inputs / len(inputs) + (_RIDGE * ridge_scales).diag()
    regression_weights = torch.linalg.solve(normal_matrix, inputs.T @ targets / len(inputs))
    covariance = torch.cov((targets - inputs @ regression_weights).T, correction=0)
    network.context_mean.copy_(context_mean)
    network.mean.copy_(code_mean)
    network.regression_weights.copy_(regression_weights)
    network.cholesky_factor.copy_(torch.linalg.cholesky(covariance + 1e-5 * torch.eye(_CODE_SIZE)))


class SamplerStage(Stage[FaceSampler]):
    name = "sampler"
    network_class = FaceSampler
    presets: ClassVar = {
        "compact": Preset({"latent_size": 8, "width": 64}, images=512_000, batch=256, rate=3e-3, pretrained=False),
        "smoke": Preset({"latent_size": 2, "width": 8}, images=48, batch=4, rate=3e-3, pretrained=False),
    }
    presets["paper"] = presets["compact"]

    @torch.no_grad()
    def __init__(self, dataset: PreparedDataset, network: FaceSampler, context: StageContext) -> None:
        super().__init__(dataset, network, context)
        self.face_model = load_network(FaceModel, self.weights_directory)
        self.shell = HeadShell(load_network(HeadPrior, self.weights_directory))
        self.face_crops = FaceCropTable(dataset.directory, self.shell)
        probabilities = self.face_crops.sampling_probabilities
        face_count = min(_MAX_FACE_COUNT, len(self.face_crops.usable_indices))
        rng = np.random.default_rng(0)
        self.face_indices = rng.choice(len(probabilities), face_count, replace=False, p=probabilities)
        codes, self.contexts, self.lights, is_typical = encode_face_crops(
            self.face_model, self.face_crops, self.face_indices
        )
        _fit_conditional_gaussian(network, codes[is_typical], self.contexts[is_typical])

    def initialize_network(self) -> None:
        """Do nothing: the Gaussian depends on the face model, so the constructor fits it on every run."""

    def sample_batch(self, rng: np.random.Generator, batch_size: int) -> Batch:
        indices = rng.integers(len(self.lights), size=batch_size)
        noise = torch.from_numpy(rng.standard_normal((batch_size, self.network.latent_size), np.float32))
        return {"indices": torch.from_numpy(indices), "lights": self.lights[indices], "noise": noise}

    def compute_losses(self, network: FaceSampler, batch: Batch) -> StageOutput:
        reconstruction, mean, log_variance = network(batch["lights"], batch["noise"])
        losses = {
            "light": ((reconstruction - batch["lights"]) / _LIGHT_NOISE_STD).square().sum(1).mean() / 2,
            "divergence": (mean.square() + log_variance.exp() - 1 - log_variance).sum(1).mean() / 2,
        }
        return StageOutput(losses)

    def render_preview_images(self, network: FaceSampler, batch: Batch) -> list[np.ndarray]:
        """Render sampled faces under sampled lights."""
        indices = batch["indices"].cpu()
        contexts = self.contexts[indices]
        parts = SamplerContext.from_packed(contexts)
        parts.degradations.zero_()
        latents = torch.randn(len(indices), _CODE_SIZE, generator=torch.Generator().manual_seed(0))
        shape_codes, albedo_codes = network.sample_codes(contexts.to(network.mean), latents.to(network.mean))
        face_indices = self.face_indices[indices.numpy()]
        expression = self.face_crops.read_column("expression", face_indices)
        poses = self.face_crops.read_column("pose", face_indices)
        neutral_vertices = self.face_model.generate_neutral_mesh(self.shell.prior, shape_codes.cpu())
        geometry_buffer = rasterize_shells(self.shell, neutral_vertices, expression, poses, FACE_CROP_SIZE_PX)
        albedo = self.face_model.generate_albedo(albedo_codes.cpu(), parts.expression_features, get_fixed_noise())
        shading = compute_shading(network.decoder(batch["noise"]).cpu(), geometry_buffer.normals)
        return concatenate_to_tiles(render_texture(albedo, geometry_buffer) * shading * geometry_buffer.coverage)
