"""The networks of the paper's Figure 2, stored in one weights file."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from mostgan.core import landmark_indices
from mostgan.core.actions import ACTIONS
from mostgan.head.fit import Head
from mostgan.head.prior import HeadPrior
from mostgan.io.weights import SerializableModule
from mostgan.networks.albedo import ALBEDO_SIZE_PX, LINEAR_ALBEDO_SIZE_PX, AlbedoGenerator, EqualizedLinear
from mostgan.networks.encoder import ResNetEncoder
from mostgan.networks.shape import ShapeGenerator
from mostgan.runtime.devices import offload_network

SHAPE_CODE_SIZE = 150
ALBEDO_CODE_SIZE = 200
LIGHT_CODE_SIZE = 27
POSE_CODE_SIZE = 6
EXPRESSION_FEATURE_COUNT = len(ACTIONS) + len(landmark_indices.OPENING_CONTOURS)
_FIT_FEATURE_COUNT = 3 * landmark_indices.LANDMARK_COUNT + len(ACTIONS) + 4  # see `compute_fit_features`

_CROP_GAIN, _CROP_OFFSET = 4, 1.8  # normalize crops to about zero mean and unit variance
_ALBEDO_RESIDUAL_GAIN = 4
_INITIAL_MEAN_LOG_ALBEDO = -0.6
_IMPUTATION_ITERATION_COUNT = 2

# The scales of a guided model's corrections to the linear fits.
_SHAPE_CORRECTION_SCALE = 0.1
_POSE_CORRECTION_SCALE = 0.01
_ALBEDO_CORRECTION_SCALE = 0.5
_VERTEX_CORRECTION_SCALE = 0.35

#: Constructor arguments. Lists of four are for the shape, albedo, light and pose encoders.
FACE_MODEL_CONFIGS: dict[str, dict[str, Any]] = {
    "paper": {
        "guided": False,
        "input_sizes": [256] * 4,
        "widths": [64] * 4,
        "blocks": [2, 2, 2, 2],
        "shape_widths": [32, 64, 64, 64, 64],
        "albedo_widths": [512, 512, 512, 512, 512, 256, 128],
        "style_size": 512,
        "mapping_depth": 8,
    },
    "compact": {
        "guided": True,
        "input_sizes": [64, 128, 48, 48],
        "widths": [16, 64, 16, 16],
        "blocks": [1, 1, 1],
        "shape_widths": [48, 48, 24],
        "albedo_widths": [192, 160, 112, 64, 32],
        "style_size": 192,
        "mapping_depth": 1,
    },
    "smoke": {
        "guided": True,
        "input_sizes": [32] * 4,
        "widths": [8] * 4,
        "blocks": [1, 1],
        "shape_widths": [8],
        "albedo_widths": [16, 8, 8],
        "style_size": 16,
        "mapping_depth": 1,
    },
}


class FaceModel(SerializableModule):
    """The four encoders and two generators. The paper's model receives only the masked photo.

    A `guided` model builds on the linear models of head and albedo, and so trains in hours on a CPU. Its encoders
    correct those models' fits, its generators add residuals to their output, and its albedo encoder receives the
    face unwrapped and unshaded.
    """

    name = "face"
    mean: Tensor  # (3, 256, 256) the log of the mean albedo, in display values
    basis: Tensor  # (200, 3, 64, 64) the linear model's components, orthogonal under `texel_weights`
    texel_weights: Tensor  # (64, 64)
    residual_projection: Tensor  # (150 - S, 1490) from fit features to the shape code's values after the S linear ones

    def __init__(
        self,
        guided: bool,
        input_sizes: Sequence[int],
        widths: Sequence[int],
        blocks: Sequence[int],
        shape_widths: Sequence[int],
        albedo_widths: Sequence[int],
        style_size: int,
        mapping_depth: int,
        linear_shape_count: int = 64,
    ) -> None:
        super().__init__(
            guided=guided,
            input_sizes=input_sizes,
            widths=widths,
            blocks=blocks,
            shape_widths=shape_widths,
            albedo_widths=albedo_widths,
            style_size=style_size,
            mapping_depth=mapping_depth,
            linear_shape_count=linear_shape_count,
        )
        self.guided = guided
        code_sizes = (SHAPE_CODE_SIZE, ALBEDO_CODE_SIZE, LIGHT_CODE_SIZE, POSE_CODE_SIZE)
        self.shape_encoder, self.albedo_encoder, self.light_encoder, self.pose_encoder = (
            ResNetEncoder(input_size, width, blocks, code_size)
            for input_size, width, code_size in zip(input_sizes, widths, code_sizes, strict=True)
        )
        self.shape_generator = ShapeGenerator(SHAPE_CODE_SIZE, shape_widths)
        self.albedo_generator = AlbedoGenerator(
            ALBEDO_CODE_SIZE + EXPRESSION_FEATURE_COUNT, style_size, mapping_depth, albedo_widths, guided
        )
        # Predicts an albedo's log brightness, which the linear model attributes to the light.
        self.tone_head = EqualizedLinear(ALBEDO_CODE_SIZE, 1)
        self._register_linear_model_buffers(linear_shape_count)
        self._zero_output_layers()

    def _register_linear_model_buffers(self, linear_shape_count: int) -> None:
        component_count = ALBEDO_CODE_SIZE if self.guided else 0
        self.register_buffer("mean", torch.full((3, ALBEDO_SIZE_PX, ALBEDO_SIZE_PX), _INITIAL_MEAN_LOG_ALBEDO))
        self.register_buffer("basis", torch.zeros(component_count, 3, LINEAR_ALBEDO_SIZE_PX, LINEAR_ALBEDO_SIZE_PX))
        self.register_buffer("texel_weights", torch.ones(LINEAR_ALBEDO_SIZE_PX, LINEAR_ALBEDO_SIZE_PX))
        residual_count = SHAPE_CODE_SIZE - linear_shape_count
        self.register_buffer("residual_projection", torch.zeros(residual_count, _FIT_FEATURE_COUNT))

    def _zero_output_layers(self) -> None:
        nn.init.zeros_(self.tone_head.weight)
        encoders = [self.shape_encoder, self.light_encoder, self.pose_encoder]
        if self.guided:
            encoders.append(self.albedo_encoder)
        for encoder in encoders:
            nn.init.zeros_(encoder.head.weight)
            nn.init.zeros_(encoder.head.bias)

    def offload_networks(self, device: torch.device) -> "FaceModel":
        """Apply `offload_network` to the two expensive networks, and return this model."""
        for network in (self.albedo_encoder, self.albedo_generator):
            offload_network(network, device)
        return self

    def estimate_shape_code(self, linear_coefficients: Tensor, fit_features: Tensor) -> Tensor:
        """Return the landmark fit's shape codes (B, 150), from its coefficients (B, S) and features (B, 1490)."""
        return torch.cat([linear_coefficients, fit_features @ self.residual_projection.T], 1)

    def encode_geometry(self, crops: Tensor, fitted_codes: Tensor, fitted_poses: Tensor) -> tuple[Tensor, Tensor]:
        """Return shape codes (B, 150) and poses (B, 6) for masked `crops` (B, 3, S, S), given the landmark fit's."""
        codes = self.shape_encoder(_normalize_crops(crops))
        poses = self.pose_encoder(_normalize_crops(crops))
        if not self.guided:
            return codes, poses
        return fitted_codes + _SHAPE_CORRECTION_SCALE * codes, fitted_poses + _POSE_CORRECTION_SCALE * poses

    def generate_neutral_mesh(self, prior: HeadPrior, codes: Tensor) -> Tensor:
        """Decode shape `codes` (B, 150) to vertices (B, V, 3) in head space, without expression."""
        base_vertices = prior(codes[:, : len(prior.shape_basis)]) if self.guided else prior.mean
        offset_scale = _VERTEX_CORRECTION_SCALE if self.guided else 1
        return base_vertices + self.shape_generator(codes, prior.uv) * offset_scale

    def encode_albedo(self, images: Tensor, visibility: Tensor | None = None) -> Tensor:
        """Return codes (B, 200) for masked crops or, if `guided`, for `FaceCropBatch.unwrap_albedo_residual` output."""
        if visibility is None:
            return self.albedo_encoder(_normalize_crops(images))
        codes = self.project_onto_basis(functional.avg_pool2d(images, 2), functional.avg_pool2d(visibility, 2))
        return codes + _ALBEDO_CORRECTION_SCALE * self.albedo_encoder(_ALBEDO_RESIDUAL_GAIN * images)

    def project_onto_basis(self, residuals: Tensor, visibility: Tensor) -> Tensor:
        """Return the linear model's coefficients (B, 200) for `residuals` (B, 3, 64, 64).

        Where `visibility` is below 1, each iteration imputes the texels from the previous estimate.
        """
        basis = self.basis.flatten(1)
        weights = self.texel_weights.expand(3, -1, -1).flatten()
        squared_norms = basis.square() @ weights + 1e-6
        codes = (residuals.flatten(1) * weights) @ basis.T / squared_norms
        for _ in range(_IMPUTATION_ITERATION_COUNT):
            imputed = residuals + (1 - visibility) * (codes @ basis).view_as(residuals)
            codes = (imputed.flatten(1) * weights) @ basis.T / squared_norms
        return codes

    def encode_light(self, crops: Tensor) -> Tensor:
        """Return light codes (B, 27) for masked `crops` (B, 3, S, S)."""
        return self.light_encoder(_normalize_crops(crops))

    def generate_albedo(self, codes: Tensor, expression_features: Tensor, noise: Tensor) -> Tensor:
        """Decode albedo `codes` (B, 200) to albedos (B, 3, 256, 256).

        Wrinkles and teeth depend on `expression_features` (B, 55), so the codes need not encode the expression.
        """
        linear_albedo = torch.tensordot(codes, self.basis, 1) if self.guided else None
        residual = self.albedo_generator(torch.cat([codes, expression_features], 1), noise, self.mean, linear_albedo)
        return (self.mean + residual + self.tone_head(codes)[..., None, None]).clamp(max=1).exp()


def compute_fit_features(prior: HeadPrior, head: Head, pose: Tensor) -> Tensor:
    """Return (1490,): the linear fit's residuals at the landmarks, the expression, the rotation vector and a 1."""
    residuals = prior.interpolate_at_landmarks(head.neutral_vertices - prior(head.shape))
    rotation_vector = pose[:3]
    return torch.cat([residuals.flatten(), head.expression, rotation_vector, torch.ones(1)])


def _normalize_crops(crops: Tensor) -> Tensor:
    return _CROP_GAIN * crops - _CROP_OFFSET
