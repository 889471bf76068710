"""Sample new faces: shape and albedo codes from a Gaussian, and lights from a variational autoencoder."""

import torch
from torch import Tensor, nn

from mostgan.io.weights import SerializableModule
from mostgan.networks.model import ALBEDO_CODE_SIZE, EXPRESSION_FEATURE_COUNT, LIGHT_CODE_SIZE, SHAPE_CODE_SIZE

HAIR_CONTEXT_SIZE = 64
_SKIN_TONE_SIZE, _DEGRADATION_COUNT = 3, 2
SAMPLER_CONTEXT_SIZE = HAIR_CONTEXT_SIZE + EXPRESSION_FEATURE_COUNT + _SKIN_TONE_SIZE + _DEGRADATION_COUNT
_SKIN_TONE_ROWS, _SKIN_TONE_COLUMNS = slice(130, 170), slice(70, 186)  # the cheeks and nose in the atlas


def compute_skin_tone(albedos: Tensor) -> Tensor:
    """Return the mean color (B, 3) of the cheeks and nose of `albedos` (B, 3, 256, 256)."""
    return albedos[..., _SKIN_TONE_ROWS, _SKIN_TONE_COLUMNS].mean((2, 3))


def build_sampler_context(
    hair_context: Tensor, expression_features: Tensor, albedos: Tensor, degradations: Tensor
) -> Tensor:
    """Concatenate (B, 124) what stays in the image and a new face must match: hair, expression and skin tone.

    `degradations` (B, 2) are the blur and crop tightness of a training photo; new faces are sampled with neither.
    """
    return torch.cat([hair_context, expression_features, compute_skin_tone(albedos).log(), degradations], 1)


class FaceSampler(SerializableModule):
    """A Gaussian over shape and albedo codes, conditioned on a context, and a variational autoencoder of lights."""

    name = "sampler"
    context_mean: Tensor  # (124,)
    mean: Tensor  # (350,) of the concatenated shape and albedo codes
    regression_weights: Tensor  # (124, 350) from the context to the codes
    cholesky_factor: Tensor  # (350, 350) of the residual covariance

    def __init__(self, latent_size: int, width: int) -> None:
        super().__init__(latent_size=latent_size, width=width)
        self.latent_size = latent_size
        self.encoder = nn.Sequential(nn.Linear(LIGHT_CODE_SIZE, width), nn.SiLU(), nn.Linear(width, 2 * latent_size))
        self.decoder = nn.Sequential(nn.Linear(latent_size, width), nn.SiLU(), nn.Linear(width, LIGHT_CODE_SIZE))
        code_size = SHAPE_CODE_SIZE + ALBEDO_CODE_SIZE
        self.register_buffer("context_mean", torch.zeros(SAMPLER_CONTEXT_SIZE))
        self.register_buffer("mean", torch.zeros(code_size))
        self.register_buffer("regression_weights", torch.zeros(SAMPLER_CONTEXT_SIZE, code_size))
        self.register_buffer("cholesky_factor", torch.zeros(code_size, code_size))

    def forward(self, lights: Tensor, noise: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the reconstruction of `lights` (B, 27), and the latent means and log variances (B, latent_size)."""
        mean, log_variance = self.encoder(lights).float().chunk(2, 1)
        return self.decoder(mean + noise * (log_variance / 2).exp()).float(), mean, log_variance

    def sample_codes(self, context: Tensor, latents: Tensor) -> tuple[Tensor, Tensor]:
        """Map standard normal `latents` (B, 350) to shape codes (B, 150) and albedo codes (B, 200)."""
        conditional_mean = self.mean + (context - self.context_mean) @ self.regression_weights
        codes = conditional_mean + latents @ self.cholesky_factor.T
        shape_codes, albedo_codes = codes.tensor_split([SHAPE_CODE_SIZE], 1)
        return shape_codes, albedo_codes
