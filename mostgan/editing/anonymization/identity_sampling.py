"""Sample a shape of a given age, masculinity and skin tone, on the other side of the average from the original's."""

import functools
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from mostgan.analysis.face_encoder import FaceEncoder
from mostgan.analysis.models import Models
from mostgan.exemplars.face_bank import SMILE_FEATURE_INDICES
from mostgan.head.prior import HeadPrior
from mostgan.imaging.arrays import to_float32
from mostgan.networks.model import EXPRESSION_FEATURE_COUNT, SHAPE_CODE_SIZE
from mostgan.networks.sampler import HAIR_CONTEXT_SIZE, FaceSampler
from mostgan.perception.traits import MEAN_TRAITS

#: A new shape depends on the original's only through this many signs, so it cannot be inverted.
OPPOSED_COMPONENT_COUNT = 12
_OPPOSED_OFFSET = 2.1  # in standard deviations of a component; 0 makes the new shape independent of the original's
_LEADING_NOISE_FRACTION = 0.4  # of the random variation, kept in those components and along the traits
_TRAIT_GAIN = 1.15  # the fit biases every shape toward the mean
_EXPRESSION_ROWS = slice(HAIR_CONTEXT_SIZE, HAIR_CONTEXT_SIZE + EXPRESSION_FEATURE_COUNT)  # of the sampler's context
_TONE_ROWS = slice(_EXPRESSION_ROWS.stop, _EXPRESSION_ROWS.stop + 3)
_TONE_AXIS = torch.tensor([0.7, 1.0, 1.3])  # the change of the skin's log color per unit of its mean
_MEAN_LOG_TONE = -0.52  # of the training photos' thumbnails


class _ShapeModel(NamedTuple):
    """Linear maps of shape codes. The K components are those of the landmarks, without traits, tone and smile."""

    trait_directions: Tensor  # (150, 3) the expected change of a code per unit of each trait and of log tone
    noise_factor: Tensor  # (150, 150) from standard normal latents to the random part of a code
    to_scores: Tensor  # (K, 150) from a code to the components' standard scores
    from_scores: Tensor  # (150, K)


def sample_shape_code(
    models: Models, traits: np.ndarray, log_tone: float, latents: Tensor, original_code: Tensor
) -> Tensor:
    """Return a shape code (150,) for `traits` (2,), `log_tone` and normal `latents` (150,), at the mean expression.

    Hair, ears and skin tone stay in the photo, and draw a recognizer towards the original. To counter that, each
    leading component gets an offset whose sign is opposite to that of `original_code` (150,).
    """
    mean = models.sampler.mean[:SHAPE_CODE_SIZE]
    model = _build_shape_model(models.face_encoder, models.sampler)
    differences = to_float32([*(traits - MEAN_TRAITS), log_tone - _MEAN_LOG_TONE])
    trait_offset = _TRAIT_GAIN * model.trait_directions @ torch.from_numpy(differences)
    original_signs = (model.to_scores @ (original_code - mean)).sign()
    return mean + trait_offset + model.noise_factor @ latents - _OPPOSED_OFFSET * model.from_scores @ original_signs


def compute_expression_shape_offset(sampler: FaceSampler, expression_features: Tensor) -> Tensor:
    """Return (150,): the part of `expression_features` (55,) that the fit attributes to the shape code."""
    weights = sampler.regression_weights[_EXPRESSION_ROWS, :SHAPE_CODE_SIZE]
    return (expression_features - sampler.context_mean[_EXPRESSION_ROWS]) @ weights


@functools.lru_cache(1)
def _build_shape_model(encoder: FaceEncoder, sampler: FaceSampler) -> _ShapeModel:
    factor = sampler.cholesky_factor[:SHAPE_CODE_SIZE, :SHAPE_CODE_SIZE]
    landmark_basis = _compute_landmark_basis(encoder.prior)
    tone_direction = _TONE_AXIS @ sampler.regression_weights[_TONE_ROWS, :SHAPE_CODE_SIZE]
    # The bank's directions are in the codes of a guided model.
    trait_directions = torch.column_stack([encoder.face_bank.trait_directions * encoder.model.guided, tone_direction])
    smile_direction = sampler.regression_weights[_EXPRESSION_ROWS][SMILE_FEATURE_INDICES, :SHAPE_CODE_SIZE].sum(0)
    kept_directions = torch.column_stack([trait_directions, smile_direction])
    to_kept = kept_directions @ torch.linalg.pinv(landmark_basis @ kept_directions) @ landmark_basis

    residual_factor, leading = factor - to_kept @ factor, slice(0, OPPOSED_COMPONENT_COUNT)
    directions, deviations, latent_directions = torch.linalg.svd(landmark_basis @ residual_factor, full_matrices=False)
    to_scores = (directions[:, leading] / (deviations[leading] + 1e-6)).T @ landmark_basis
    from_scores = residual_factor @ latent_directions[leading].T
    noise_factor = factor - (1 - _LEADING_NOISE_FRACTION) * (to_kept + from_scores @ to_scores) @ factor
    return _ShapeModel(trait_directions, noise_factor, to_scores, from_scores)


def _compute_landmark_basis(prior: HeadPrior) -> Tensor:
    """Return (956, 150): the linear map from a shape code to the landmarks' x and y, without position and size."""
    mean, basis = (prior.interpolate_at_landmarks(vertices)[..., :2] for vertices in (prior.mean, prior.shape_basis))
    size_direction = functional.normalize((mean - mean.mean(0)).flatten(), dim=0)
    basis = (basis - basis.mean(1, keepdim=True)).flatten(1).T
    basis = basis - torch.outer(size_direction, size_direction @ basis)
    return functional.pad(basis, (0, SHAPE_CODE_SIZE - len(prior.shape_basis)))
