"""Fit the linear models that replace FLAME's albedo space and the paper's lighting prior to photos."""

from dataclasses import asdict, dataclass, fields
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
from torch import Tensor
from torch.nn import functional
from tqdm import tqdm

from mostgan.core import landmark_indices
from mostgan.core.files import write_atomically
from mostgan.head.texture import unwrap_to_atlas
from mostgan.imaging.arrays import smoothstep
from mostgan.imaging.inpainting import inpaint_pull_push
from mostgan.networks.albedo import ALBEDO_SIZE_PX, LINEAR_ALBEDO_SIZE_PX
from mostgan.networks.model import ALBEDO_CODE_SIZE, SHAPE_CODE_SIZE
from mostgan.render.shading import DISPLAY_GAMMA
from train.datasets.face_crops import FaceCropTable

_FILE_NAME = "priors.safetensors"
_BATCH_SIZE = 16
_PCA_OVERSAMPLING_COUNT = 10
_REGULARIZED_COMPONENT_COUNT = 50  # in equation 11, as many as FLAME has

_MEAN_ALBEDO_FACE_COUNT = 1500
_INITIAL_ALBEDO = 0.55
_MIN_ALBEDO, _MAX_ALBEDO = 0.02, 1.2
_OBSERVED_WEIGHT_RANGE = (0.02, 0.15)  # relative to the mean weight of a texel

_IMPUTATION_ITERATION_COUNT = 3
_VISIBILITY_EXPONENT = 1.5
# In atlas coordinates: an ellipse around the facial features, and the rows of the eye and mouth islands.
_FEATURE_CENTER_UV, _FEATURE_RADII_UV, _FEATURE_FADE_RADII = (0.5, 0.6), (0.3, 0.34), (1.35, 0.85)
_MAX_ISLAND_V = 0.19
_ISLAND_TEXEL_WEIGHT, _BASE_TEXEL_WEIGHT = 0.8, 0.15

# One photo cannot separate exposure or white balance from skin color, so these are fixed, in logs of linear light.
_LOG_EXPOSURE_STD, _LOG_WHITE_BALANCE_STD = 0.45, 0.15
_LIGHT_LEVEL_COLUMNS = slice(0, 3)
_COVARIATE_RIDGE_PENALTY = 0.1


@dataclass(frozen=True)
class LinearPriors:
    """The linear albedo, light and shape residual models. The field names are the keys of the stored file."""

    mean: Tensor  # (3, 256, 256) the log of the mean albedo
    albedos: Tensor  # (200, 3, 64, 64) its components, for standard normal coefficients
    salience: Tensor  # (64, 64) the texel weights under which they are orthogonal
    light: Tensor  # (27,) the mean light
    light_root: Tensor  # (27, 27) the Cholesky factor of the lights' covariance
    principal: Tensor  # (86, 1490) as `FaceModel.residual_projection`
    corrections: Tensor  # (87, V, 3) the residuals of the linear head: their mean, then their components

    def save_to_directory(self, directory: Path) -> None:
        tensors = {key: value.contiguous() for key, value in asdict(self).items()}
        write_atomically(directory / _FILE_NAME, safetensors.torch.save(tensors))

    @staticmethod
    def load_from_directory(directory: Path) -> "LinearPriors":
        return LinearPriors(**safetensors.torch.load_file(directory / _FILE_NAME))

    def to(self, device: torch.device) -> "LinearPriors":
        return LinearPriors(*(getattr(self, field.name).to(device) for field in fields(self)))

    def decode_albedo(self, coefficients: Tensor) -> Tensor:
        """Return the (B, 3, 256, 256) albedos for `coefficients` (B, 200)."""
        log_residuals = torch.tensordot(coefficients, self.albedos, 1)
        return (self.mean + functional.interpolate(log_residuals, ALBEDO_SIZE_PX, mode="bilinear")).exp()

    def compute_albedo_distance(self, albedos: Tensor) -> Tensor:
        """Return equation 11: the mean squared coefficient of `albedos` (B, 3, 256, 256), regardless of their level."""
        log_residuals = functional.adaptive_avg_pool2d(albedos.log() - self.mean, LINEAR_ALBEDO_SIZE_PX)
        log_levels = (log_residuals.mean(1) * self.salience).sum((1, 2)) / self.salience.sum()
        log_residuals = log_residuals.flatten(1) - log_levels[:, None]
        basis = self.albedos[:_REGULARIZED_COMPONENT_COUNT].flatten(1)
        return (log_residuals @ basis.T / (basis.square().sum(1) + 1e-3)).square().mean()

    def compute_light_distance(self, lights: Tensor) -> Tensor:
        """Return equation 12 as the (B, 27) terms of the squared Mahalanobis distance; the level's three are first."""
        return torch.linalg.solve_triangular(self.light_root, (lights - self.light).T, upper=False).T.square()


def _compute_whitened_pca_scores(samples: Tensor, component_count: int) -> Tensor:
    """Return the (N, `component_count`) whitened PCA scores of centered `samples` (N, D); zero beyond their rank."""
    rank = min(component_count + _PCA_OVERSAMPLING_COUNT, *samples.shape)
    left_vectors, singular_values, _ = torch.pca_lowrank(samples, rank, center=False, niter=3)
    scores = left_vectors * (singular_values > 1e-3 * singular_values[0] + 1e-6) * len(samples) ** 0.5
    return functional.pad(scores, (0, component_count - scores.shape[1]))


def _estimate_mean_albedo(face_crops: FaceCropTable, index_batches: list[np.ndarray]) -> Tensor:
    """Return the symmetric log mean albedo (3, 256, 256), inpainted where no photo shows it."""
    albedo_sum = torch.zeros(3, ALBEDO_SIZE_PX, ALBEDO_SIZE_PX)
    weight_sum = torch.zeros(1, ALBEDO_SIZE_PX, ALBEDO_SIZE_PX)
    light_levels = []
    for indices in tqdm(index_batches, "mean albedo", mininterval=2):
        batch, _ = face_crops.read_batch(indices)
        unlit_images, lights = batch.remove_shading(torch.full((3, 2, 2), _INITIAL_ALBEDO))
        light_levels.append(lights[:, _LIGHT_LEVEL_COLUMNS])
        unlit_images = unlit_images.clamp(max=_MAX_ALBEDO)
        atlases, weights = unwrap_to_atlas(unlit_images, batch.masks, batch.geometry_buffer, ALBEDO_SIZE_PX)
        albedo_sum = albedo_sum + (atlases * weights).sum(0)
        weight_sum = weight_sum + weights.sum(0)
    albedo_sum = albedo_sum + albedo_sum.flip(2)
    weight_sum = weight_sum + weight_sum.flip(2)
    eroded_weights = -functional.max_pool2d(-weight_sum, 3, 1, 1)[0] / weight_sum.mean()
    valid_mask = smoothstep(eroded_weights, *_OBSERVED_WEIGHT_RANGE)
    albedo = (albedo_sum / (weight_sum + 1e-6)).permute(1, 2, 0).contiguous().numpy()
    albedo = inpaint_pull_push(albedo, valid_mask.numpy())
    log_albedo = torch.from_numpy(albedo).permute(2, 0, 1).clamp(min=_MIN_ALBEDO).log()
    return log_albedo + torch.cat(light_levels).mean(0)[:, None, None] / DISPLAY_GAMMA


def _fit_albedo_components(residuals: Tensor, visibility: Tensor) -> tuple[Tensor, Tensor]:
    """Return the components (200, 3, 64, 64) of log albedo `residuals` (N, 3, 64, 64), and the texel weights (64, 64).

    A texel's weight grows with its mean `visibility` (N, 1, 64, 64), and is highest at the facial features.
    """
    v, u = torch.meshgrid(*[torch.linspace(0, 1, LINEAR_ALBEDO_SIZE_PX)] * 2, indexing="ij")
    (center_u, center_v), (radius_u, radius_v) = _FEATURE_CENTER_UV, _FEATURE_RADII_UV
    feature_mask = smoothstep(torch.hypot((u - center_u) / radius_u, (v - center_v) / radius_v), *_FEATURE_FADE_RADII)
    region_weights = torch.where(v < _MAX_ISLAND_V, _ISLAND_TEXEL_WEIGHT, _BASE_TEXEL_WEIGHT + feature_mask)
    texel_weights = visibility.mean((0, 1)) ** _VISIBILITY_EXPONENT * region_weights
    imputed = residuals
    for _ in range(_IMPUTATION_ITERATION_COUNT):  # hidden texels are imputed from the previous fit
        scores = _compute_whitened_pca_scores((imputed * texel_weights.sqrt()).flatten(1), ALBEDO_CODE_SIZE)
        components = scores.T @ imputed.flatten(1) / len(scores)
        imputed = residuals + (1 - visibility) * (scores @ components).view_as(residuals)
    return components.view(-1, 3, LINEAR_ALBEDO_SIZE_PX, LINEAR_ALBEDO_SIZE_PX), texel_weights


def _unwrap_albedo_residuals(
    face_crops: FaceCropTable, index_batches: list[np.ndarray], log_mean_albedo: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Return residuals (2N, 3, 64, 64) and visibility (2N, 1, 64, 64), with mirrored copies, and lights (N, 27)."""
    map_batches, light_batches = [], []
    for indices in tqdm(index_batches, "albedo and light", mininterval=2):
        batch, _ = face_crops.read_batch(indices)
        residuals, visibility, lights = batch.unwrap_albedo_residual(log_mean_albedo)
        map_batches.append(functional.avg_pool2d(torch.cat([residuals, visibility], 1), 2))
        light_batches.append(lights)
    maps = torch.cat(map_batches)
    residuals, visibility = torch.cat([maps, maps.flip(3)]).split([3, 1], 1)
    return residuals, visibility, torch.cat(light_batches)


def _fit_light_distribution(lights: Tensor) -> tuple[Tensor, Tensor]:
    """Return the mean (27,) of `lights` (N, 27), and the Cholesky factor (27, 27) of their covariance."""
    lights = lights.clone()
    lights[:, _LIGHT_LEVEL_COLUMNS] = 0  # the linear albedo absorbs the level
    covariance = torch.cov(lights.T, correction=0) + 1e-4 * torch.eye(lights.shape[1])
    level_covariance = _LOG_EXPOSURE_STD**2 + _LOG_WHITE_BALANCE_STD**2 * torch.eye(3)
    covariance[_LIGHT_LEVEL_COLUMNS, _LIGHT_LEVEL_COLUMNS] = level_covariance
    return lights.mean(0), torch.linalg.cholesky(covariance)


def _fit_shape_residuals(face_crops: FaceCropTable, indices: np.ndarray) -> tuple[Tensor, Tensor]:
    """Return `LinearPriors.principal` and `LinearPriors.corrections` for the rows `indices` (N,)."""
    fit_features = face_crops.read_column("evidence", indices).flatten(1)
    vertex_residuals = face_crops.read_column("correction", indices).flatten(1)
    # What expression and rotation explain is not part of a person's shape, so they are regressed out.
    landmark_residuals, covariates = fit_features.tensor_split([3 * landmark_indices.LANDMARK_COUNT], 1)
    gram = covariates.T @ covariates + _COVARIATE_RIDGE_PENALTY * torch.eye(covariates.shape[1])
    pseudoinverse = torch.linalg.solve(gram, covariates.T)
    coefficients = pseudoinverse @ landmark_residuals
    unexplained = landmark_residuals - covariates @ coefficients
    scores = _compute_whitened_pca_scores(unexplained, SHAPE_CODE_SIZE - face_crops.rows["linear"].shape[1])
    basis = scores.T @ unexplained / len(indices)
    basis /= basis.square().sum(1, keepdim=True) + 1e-6
    projection = torch.cat([basis, -basis @ coefficients.T], 1)
    mean_correction = pseudoinverse[-1:] @ vertex_residuals  # the last covariate is the constant 1
    corrections = torch.cat([mean_correction, scores.T @ vertex_residuals / len(indices)])
    return projection, corrections.unflatten(1, (-1, 3))


@torch.no_grad()
def fit_priors(face_crops: FaceCropTable, max_face_count: int) -> LinearPriors:
    """Fit the priors to a fixed random sample of at most `max_face_count` rows of `face_crops`."""
    torch.manual_seed(0)
    face_count = min(max_face_count, len(face_crops.usable_indices))
    probabilities = face_crops.sampling_probabilities
    indices = np.random.default_rng(0).choice(len(probabilities), face_count, replace=False, p=probabilities)
    index_batches = np.array_split(indices, -(-face_count // _BATCH_SIZE))
    log_mean_albedo = _estimate_mean_albedo(face_crops, index_batches[: _MEAN_ALBEDO_FACE_COUNT // _BATCH_SIZE])
    residuals, visibility, lights = _unwrap_albedo_residuals(face_crops, index_batches, log_mean_albedo)
    return LinearPriors(
        log_mean_albedo,
        *_fit_albedo_components(residuals, visibility),
        *_fit_light_distribution(lights),
        *_fit_shape_residuals(face_crops, indices),
    )
