"""The 411-value latent of a portrait: its layout, its decoding and its prior."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from cgof.compact import HAIR_CODE_SIZE
from mostgan.core.actions import ACTIONS
from mostgan.networks.model import ALBEDO_CODE_SIZE, LIGHT_CODE_SIZE, SHAPE_CODE_SIZE

LATENT_SIZE = 411
BACKDROP_SIZE_PX = 16
#: The indices of each part. "hair" is the paper's background geometry and the start of its background texture.
LATENT_PART_INDICES = {
    "identity": np.r_[0:80],
    "expression": np.r_[80:144],
    "hair": np.r_[144:224, 331:379],
    "texture": np.r_[224:304],
    "lighting": np.r_[304:331],
    "background": np.r_[379:LATENT_SIZE],
}
#: The number of coefficients that each part decodes to.
PART_COEFFICIENT_COUNTS = {
    "identity": SHAPE_CODE_SIZE,
    "expression": len(ACTIONS),
    "hair": HAIR_CODE_SIZE,
    "texture": ALBEDO_CODE_SIZE,
    "lighting": LIGHT_CODE_SIZE,
    "background": 3 * BACKDROP_SIZE_PX**2,
}


class DecodedLatent(NamedTuple):
    """The coefficients of each part, which are the networks' inputs."""

    identity: Tensor  # (B, 150) the shape generator's code
    expression: Tensor  # (B, 52) actions
    hair: Tensor  # (B, 128)
    texture: Tensor  # (B, 200) the albedo generator's code
    lighting: Tensor  # (B, 27)
    background: Tensor  # (B, 768) a flattened 16 px image

    @property
    def backdrop(self) -> Tensor:
        return self.background.view(-1, 3, BACKDROP_SIZE_PX, BACKDROP_SIZE_PX).clamp(0, 1)


class LatentPart(nn.Module):
    """An affine map to coefficients from latent values that are standard normal over the training photos."""

    mean: Tensor
    basis: Tensor  # (value_count, coefficient_count)
    inverse_basis: Tensor

    def __init__(self, value_count: int, coefficient_count: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(coefficient_count))
        self.register_buffer("basis", torch.zeros(value_count, coefficient_count))
        self.register_buffer("inverse_basis", torch.zeros(coefficient_count, value_count))

    def forward(self, values: Tensor) -> Tensor:
        return self.mean + values @ self.basis

    def whiten_coefficients(self, coefficients: Tensor) -> Tensor:
        return (coefficients - self.mean) @ self.inverse_basis


class LatentPrior(nn.Module):
    """A Gaussian mixture over latents, which keeps the photos' correlations, such as a beard with short hair."""

    cluster_weights: Tensor  # (K,)
    cluster_means: Tensor  # (K, 411)
    cholesky_factor: Tensor  # (411, 411) of the covariance, which all clusters share

    def __init__(self, cluster_count: int) -> None:
        super().__init__()
        self.parts = nn.ModuleDict(
            {name: LatentPart(len(LATENT_PART_INDICES[name]), count) for name, count in PART_COEFFICIENT_COUNTS.items()}
        )
        self.register_buffer("cluster_weights", torch.ones(cluster_count))
        self.register_buffer("cluster_means", torch.zeros(cluster_count, LATENT_SIZE))
        self.register_buffer("cholesky_factor", torch.eye(LATENT_SIZE))

    def forward(self, latents: Tensor) -> DecodedLatent:
        return DecodedLatent(*(self.parts[name](latents[:, indices]) for name, indices in LATENT_PART_INDICES.items()))

    def whiten_coefficients(self, part_name: str, coefficients: Tensor) -> Tensor:
        part = self.parts[part_name]
        assert isinstance(part, LatentPart)
        return part.whiten_coefficients(coefficients)

    def sample_latent(
        self,
        rng: np.random.Generator,
        truncation: float = 1.0,
        base_latent: np.ndarray | None = None,
        fixed_parts: Collection[str] = (),
    ) -> np.ndarray:
        """Sample a latent (411,), conditional on its `fixed_parts` being those of `base_latent`."""
        buffers = self.cluster_weights, self.cluster_means, self.cholesky_factor
        weights, means, cholesky_factor = (buffer.cpu().double().numpy() for buffer in buffers)
        cluster_scores = np.log(weights) + rng.gumbel(size=len(weights))  # the Gumbel-max trick
        deviation = truncation * cholesky_factor @ rng.standard_normal(LATENT_SIZE)
        if base_latent is None or not fixed_parts:
            return (means[cluster_scores.argmax()] + deviation).astype(np.float32)

        fixed_indices = np.concatenate([LATENT_PART_INDICES[name] for name in self.parts if name in fixed_parts])
        cross_covariance = cholesky_factor @ cholesky_factor[fixed_indices].T
        fixed_covariance = cross_covariance[fixed_indices]
        residuals = (base_latent - means)[:, fixed_indices]
        squared_mahalanobis = (np.linalg.solve(fixed_covariance, residuals.T).T * residuals).sum(1)
        unconditional = means[(cluster_scores - 0.5 * squared_mahalanobis).argmax()] + deviation
        correction = cross_covariance @ np.linalg.solve(fixed_covariance, (base_latent - unconditional)[fixed_indices])
        latent = unconditional + correction
        latent[fixed_indices] = base_latent[fixed_indices]
        return latent.astype(np.float32)
