"""The base class and the helpers of the face model's stages."""

import numpy as np
import torch
from torch import Tensor

from mostgan.head.prior import HeadPrior
from mostgan.head.shell import GeometryBuffer, HeadShell
from mostgan.head.texture import stack_geometry_buffers
from mostgan.io.weights import load_network
from mostgan.networks.albedo import ALBEDO_SIZE_PX
from mostgan.networks.model import ALBEDO_CODE_SIZE, FaceModel
from train.batch import Batch
from train.datasets.face_crops import FaceCropTable
from train.datasets.prepared import PreparedDataset
from train.datasets.priors import LinearPriors
from train.stage import Stage, StageContext

ALBEDO_CODE_NOISE_STD = 0.12  # keeps the generator smooth between codes, so that sampled codes are plausible
GEOMETRY_LEARNING_RATE_SCALES = {"shape_encoder": 1.0, "pose_encoder": 1.0, "shape_generator": 1.0}
#: The albedo generator uses an equalized learning rate, so it needs a much larger one.
APPEARANCE_LEARNING_RATE_SCALES = {"albedo_encoder": 1.0, "albedo_generator": 30.0, "tone_head": 20.0}


class FaceModelStage(Stage[FaceModel]):
    network_class = FaceModel

    def __init__(self, dataset: PreparedDataset, network: FaceModel, context: StageContext) -> None:
        super().__init__(dataset, network, context)
        self.cpu_head_prior = load_network(HeadPrior, self.weights_directory)
        self.shell = HeadShell(self.cpu_head_prior)
        self.face_crops = FaceCropTable(dataset.directory, self.shell)
        self.cpu_priors = LinearPriors.load_from_directory(dataset.directory)
        # Batches are sampled on the CPU; these copies are for the losses.
        device = context.accelerator.device
        self.device_priors = self.cpu_priors.to(device)
        self.device_head_prior = load_network(HeadPrior, self.weights_directory).to(device)

    def initialize_network(self) -> None:
        self.network.mean.copy_(self.device_priors.mean)
        self.network.basis.copy_(self.device_priors.albedos[: len(self.network.basis)])
        self.network.texel_weights.copy_(self.device_priors.salience)
        self.network.residual_projection.copy_(self.device_priors.principal)

    def sample_noise(self, rng: np.random.Generator, batch_size: int) -> Batch:
        """Return standard normal noise for the albedo generator's noise input and for its code."""
        size = ALBEDO_SIZE_PX // self.network.albedo_generator.pixel_shuffle_factor
        shapes = {"albedo_noise": (batch_size, 1, size, size), "code_noise": (batch_size, ALBEDO_CODE_SIZE)}
        return {key: torch.from_numpy(rng.standard_normal(shape, np.float32)) for key, shape in shapes.items()}


def rasterize_shells(
    shell: HeadShell, neutral_vertices: Tensor, expression: Tensor, poses: Tensor, size: int
) -> GeometryBuffer:
    """Rasterize `neutral_vertices` (B, V, 3) with `expression` (B, 52) and `poses` (B, 6), on the CPU.

    The result is on the device of `poses`.
    """
    meshes = neutral_vertices.cpu() + shell.prior.compute_expression_offsets(expression.cpu())
    surfaces = (shell.compute_attributes(mesh, pose)[0] for mesh, pose in zip(meshes, poses.cpu(), strict=True))
    geometry_buffer = stack_geometry_buffers([shell.render_geometry_buffer(surface, size) for surface in surfaces])
    return GeometryBuffer(*(maps.to(poses.device) for maps in geometry_buffer))
