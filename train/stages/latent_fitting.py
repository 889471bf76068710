"""Fit the principal components and the Gaussian mixture of cGOF's latent to the training portraits."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from scipy.cluster.vq import kmeans2
from torch import Tensor
from torch.nn import functional

from cgof.compact import COLOR_CODE_SIZE, HAIR_CODE_SIZE
from cgof.latent import LATENT_PART_INDICES, LATENT_SIZE, LatentPart, LatentPrior
from cgof.model import FieldModel
from mostgan.head.prior import HeadPrior
from mostgan.head.shell import HeadShell
from mostgan.networks.albedo import LINEAR_ALBEDO_SIZE_PX, get_fixed_noise
from mostgan.networks.model import EXPRESSION_FEATURE_COUNT, SHAPE_CODE_SIZE, FaceModel
from mostgan.render.shading import DISPLAY_GAMMA
from train.datasets.face_codes import encode_face_crops, rank_within_skin_tone
from train.datasets.face_crops import FaceCropTable
from train.datasets.portrait_table import STORED_PORTRAIT_SIZE_PX, PortraitMasks, PortraitTable, split_portrait_maps
from train.stages.cgof_redraw import ENCODER_CHUNK_SIZE
from train.stages.sampler import SamplerContext

#: The number of leading components of each part by which people are clustered.
_CLUSTERING_COMPONENT_COUNTS = {"hair": 10, "texture": 8, "identity": 4}
_CLUSTERING_TONE_WEIGHT = 2.5
_KMEANS_ITERATION_COUNT = 40
# The center of a small cluster would be one person's face.
_MIN_MEAN_CLUSTER_SIZE = 20
_MIN_CLUSTER_SIZE = 12
_TONE_KERNEL_STD = 0.5  # of the density estimate, in standard deviations of the skin tones
_MIN_TONE_DENSITY = 0.03
_TONE_BALANCING_EXPONENT = 0.6  # 1 would make all skin tones equally likely
_COVARIANCE_WEIGHTS = (0.9, 0.1)  # of the sample covariance and of its diagonal

_HUE_AXES = functional.normalize(torch.tensor([[-1.0, 2, -1], [1, 0, -1]]).double())  # green, then orange
_GREEN_AXIS = _HUE_AXES[:1]
_LIGHT_CAST_CORRECTION = 0.6  # the fraction of the color cast that is removed
_HAIR_CAST_CORRECTION = 0.75
_TARGET_EXPOSURE_QUANTILE = 0.8
_EXPOSURE_CORRECTION = 0.5  # the fraction of the distance to that quantile
_MAX_HAZE_QUANTILE = 0.8
_MAX_CROPPED_HAIR_QUANTILE = 0.7

#: Added to the data's standard deviation, so that any control has a finite latent.
_EXTRA_STDS = {"expression": 0.05, "lighting": 0.02}
_JACOBIAN_STEP = 0.5
_JACOBIAN_CHUNK_SIZE = 16
#: The importance of a hair code's learned values, hair color and clothes color.
_HAIR_CODE_WEIGHTS = [1.0] * (HAIR_CODE_SIZE - COLOR_CODE_SIZE) + [2.5] * 3 + [0.3] * 3
_HAIR_COLOR_COLUMNS = slice(-COLOR_CODE_SIZE, 3 - COLOR_CODE_SIZE)  # of a hair code
_LOG_LEVEL_COLUMNS = slice(0, 3)  # of a light code


def fit_latent_part(
    part: LatentPart, coefficients: Tensor, jacobian: Tensor | None = None, extra_std: float = 0.0
) -> None:
    """Fit `part` to the principal components of `coefficients` (N, D), ordered by their effect under `jacobian`.

    `jacobian` (D, E) maps coefficients to a visible quantity. `extra_std` widens the distribution along every axis.
    """
    mean = coefficients.double().mean(0)
    covariance = torch.cov(coefficients.double().T, correction=0) + (extra_std**2 + 1e-6) * torch.eye(len(mean))
    cholesky_factor = torch.linalg.cholesky(covariance)
    effects = cholesky_factor.T if jacobian is None else cholesky_factor.T @ jacobian.double()
    axes = torch.linalg.eigh(effects @ effects.T).eigenvectors.flip(1)[:, : len(part.basis)]
    axes = axes * axes.gather(0, axes.abs().argmax(0, keepdim=True)).sign()  # the same signs on every machine
    part.mean.copy_(mean)
    part.basis.zero_()[: axes.shape[1]] = (cholesky_factor @ axes).T
    part.inverse_basis.zero_()[:, : axes.shape[1]] = torch.linalg.solve_triangular(cholesky_factor.T, axes, upper=True)


def fit_gaussian_mixture(prior: LatentPrior, latents: Tensor, skin_tones: Tensor) -> None:
    """Fit `prior` to the whitened `latents` (N, 411), with weights that favor rare `skin_tones` (N,).

    The clusters share one covariance, because each has too few members to estimate its own.
    """
    tones = (skin_tones - skin_tones.mean()) / (skin_tones.std(correction=0) + 1e-6)
    tone_density = (-(tones[:, None] - tones).square() / (2 * _TONE_KERNEL_STD**2)).exp().mean(1)
    sample_weights = tone_density.clamp(min=_MIN_TONE_DENSITY) ** -_TONE_BALANCING_EXPONENT
    columns = [LATENT_PART_INDICES[name][:count] for name, count in _CLUSTERING_COMPONENT_COUNTS.items()]
    features = torch.cat([latents[:, np.concatenate(columns)], _CLUSTERING_TONE_WEIGHT * tones[:, None]], 1)
    cluster_count = min(len(prior.cluster_weights), len(latents) // _MIN_MEAN_CLUSTER_SIZE + 1)
    _, assignments = kmeans2(features.double().numpy(), cluster_count, _KMEANS_ITERATION_COUNT, minit="++", seed=0)
    labels = torch.from_numpy(assignments).long()
    membership = functional.one_hot(labels, len(prior.cluster_weights)).float()
    cluster_sizes = membership.sum(0)
    is_large_enough = cluster_sizes >= min(_MIN_CLUSTER_SIZE, len(latents) // cluster_count)
    prior.cluster_weights.copy_(sample_weights @ membership * is_large_enough / sample_weights.sum() + 1e-7)
    prior.cluster_means.copy_(membership.T @ latents / cluster_sizes.clamp(min=1)[:, None])
    covariance = torch.cov((latents - prior.cluster_means[labels]).double().T, correction=0)
    full_weight, diagonal_weight = _COVARIANCE_WEIGHTS
    shrunk_covariance = full_weight * covariance + (diagonal_weight * covariance.diagonal() + 1e-3).diag()
    prior.cholesky_factor.copy_(torch.linalg.cholesky(shrunk_covariance))


def _estimate_color_cast(log_colors: Tensor, axes: Tensor) -> Tensor:
    """Return the part (N, 3) of `log_colors` (N, 3) along `axes` (K, 3) that the other components do not predict.

    A Gaussian would spread the few photos in colored light over every sample, as green hair and violet skin.
    """
    centered = (log_colors - log_colors.mean(0)).double()
    parallel = centered @ axes.T @ axes
    orthogonal = centered - parallel
    regression_weights = torch.linalg.solve(orthogonal.T @ orthogonal + 1e-3 * torch.eye(3), orthogonal.T @ parallel)
    return (parallel - orthogonal @ regression_weights).float()


def _correct_lights(lights: Tensor, log_skin_tones: Tensor) -> None:
    """Reduce the color casts of `lights` (N, 27) in place, and brighten the dim ones, which would give dull faces."""
    log_levels = lights[:, _LOG_LEVEL_COLUMNS]
    color_cast = _estimate_color_cast(log_skin_tones + log_levels / DISPLAY_GAMMA, _HUE_AXES)
    log_levels -= DISPLAY_GAMMA * _LIGHT_CAST_CORRECTION * color_cast
    exposure = log_levels.mean(1, keepdim=True)
    log_levels += _EXPOSURE_CORRECTION * (exposure.quantile(_TARGET_EXPOSURE_QUANTILE) - exposure)


def _measure_haze(face_crops: FaceCropTable, face_indices: np.ndarray) -> Tensor:
    """Return the ratio (N,) of each face's darkest gray level to its median one."""
    ratios = []
    for index in face_indices:
        colors, mask = np.dsplit(face_crops.rows[index]["image"][::2, ::2], [3])
        gray_levels = colors.mean(2)[mask[..., 0] > 127]
        darkest, median = np.percentile(gray_levels + 1, (1, 50))
        ratios.append(darkest / median)
    return torch.tensor(ratios)


def _measure_cropped_hair(portraits: PortraitTable, index: int) -> Tensor:
    """Return the number of hair pixels above the brows that touch the border of the photo."""
    maps = portraits.read_maps(np.array([index]), np.array([False]))[..., : STORED_PORTRAIT_SIZE_PX // 3, :]
    masks = PortraitMasks(*split_portrait_maps(maps).masks.split(1, 1))
    is_outside = functional.pad(1 - masks.valid, (1, 1, 1, 1), value=1)
    return (masks.hair * functional.max_pool2d(is_outside, 3, 1)).sum()


def _estimate_jacobian(function: Callable[[Tensor], Tensor], point: Tensor) -> Tensor:
    """Return the forward differences (D, E) of the batched `function` at `point` (D,)."""
    inputs = point + _JACOBIAN_STEP * torch.eye(len(point))
    outputs = torch.cat([function(chunk).flatten(1) for chunk in inputs.split(_JACOBIAN_CHUNK_SIZE)])
    return outputs - function(point[None]).flatten()


def _estimate_face_jacobians(
    face_model: FaceModel, prior: HeadPrior, shape_code: Tensor, albedo_code: Tensor
) -> dict[str, Tensor]:
    """Return the Jacobians of the landmarks at `shape_code` (150,), and of the albedo at `albedo_code` (200,)."""

    def generate_landmarks(codes: Tensor) -> Tensor:
        return prior.interpolate_at_landmarks(face_model.generate_neutral_mesh(prior, codes))

    def generate_weighted_albedo(codes: Tensor) -> Tensor:
        albedo = face_model.generate_albedo(codes, torch.zeros(len(codes), EXPRESSION_FEATURE_COUNT), get_fixed_noise())
        return functional.adaptive_avg_pool2d(albedo, LINEAR_ALBEDO_SIZE_PX) * face_model.texel_weights.sqrt()

    return {
        "identity": _estimate_jacobian(generate_landmarks, shape_code),
        "texture": _estimate_jacobian(generate_weighted_albedo, albedo_code),
    }


def _encode_hair(model: FieldModel, portraits: PortraitTable, indices: np.ndarray, lights: Tensor) -> Tensor:
    """Return the hair codes (N, 128) of the portraits `indices`, with less green cast. `lights` is (N, 27)."""
    chunk_codes = []
    for chunk in np.array_split(indices, len(indices) // ENCODER_CHUNK_SIZE + 1):
        maps, color_codes = portraits.read_encoder_inputs(chunk, np.zeros(len(chunk), bool))
        chunk_codes.append(torch.cat([model.encoder(maps), color_codes], 1))
    codes = torch.cat(chunk_codes)
    lit_colors = codes[:, _HAIR_COLOR_COLUMNS] + 2 * lights[:, _LOG_LEVEL_COLUMNS] / DISPLAY_GAMMA
    codes[:, _HAIR_COLOR_COLUMNS] -= _HAIR_CAST_CORRECTION * _estimate_color_cast(lit_colors, _GREEN_AXIS)
    return codes


def _fit_strand_code_projection(model: FieldModel, hair_codes: Tensor, strand_codes: Tensor) -> None:
    """Fit the affine map from `hair_codes` (N, 128) to `strand_codes` (N, C) by ridge regression."""
    inputs = functional.pad(hair_codes, (0, 1), value=1).double()
    projection = torch.linalg.solve(inputs.T @ inputs + torch.eye(HAIR_CODE_SIZE + 1), inputs.T @ strand_codes.double())
    model.strand_code_projection[:, : projection.shape[1]].copy_(projection)


@torch.no_grad()
def fit_latents(model: FieldModel, face_model: FaceModel, shell: HeadShell, data_directory: Path) -> None:
    """Fit the latent prior of `model`. The paper's network has no hair code, and its latents stay standard normal."""
    portraits = PortraitTable(data_directory)
    face_crops = FaceCropTable(data_directory, shell)
    face_indices = portraits.rows["number"][portraits.frontal_indices] - 1
    codes, contexts, lights, is_kept = encode_face_crops(face_model, face_crops, face_indices)
    log_skin_tones = SamplerContext.from_packed(contexts).log_skin_tone
    _correct_lights(lights, log_skin_tones)
    # Hazy photos would give gray eyes and brows.
    haze_ranks = rank_within_skin_tone(
        lambda haze: haze, _measure_haze(face_crops, face_indices), log_skin_tones.mean(1)
    )
    is_kept &= haze_ranks < _MAX_HAZE_QUANTILE
    # Hair that the photo cuts off would be generated with a flat top.
    cropped_hair = torch.stack(
        [_measure_cropped_hair(portraits, index) for index in portraits.frontal_indices.tolist()]
    )
    is_kept &= cropped_hair <= cropped_hair[is_kept].quantile(_MAX_CROPPED_HAIR_QUANTILE)

    indices = portraits.frontal_indices[is_kept.numpy()]
    shape_codes, albedo_codes = codes[is_kept].tensor_split([SHAPE_CODE_SIZE], 1)
    coefficients = {
        "identity": shape_codes,
        "texture": albedo_codes,
        "expression": face_crops.read_column("expression", face_indices)[is_kept],
        "lighting": lights[is_kept],
    }
    jacobians = _estimate_face_jacobians(face_model, shell.prior, shape_codes.mean(0), albedo_codes.mean(0))
    if model.is_compact:
        coefficients["hair"] = _encode_hair(model, portraits, indices, lights[is_kept])
        coefficients["background"] = portraits.read_column("backdrop", indices).flatten(1)
        jacobians["hair"] = torch.tensor(_HAIR_CODE_WEIGHTS).diag()
        _fit_strand_code_projection(model, coefficients["hair"], portraits.read_column("strands", indices))
    latents = torch.zeros(len(indices), LATENT_SIZE)
    for name, values in coefficients.items():
        part = model.latent_prior.parts[name]
        assert isinstance(part, LatentPart)
        fit_latent_part(part, values, jacobians.get(name), _EXTRA_STDS.get(name, 0))
        latents[:, LATENT_PART_INDICES[name]] = part.whiten_coefficients(values)
    if model.is_compact:
        fit_gaussian_mixture(model.latent_prior, latents, log_skin_tones[is_kept].mean(1))
