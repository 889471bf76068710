"""Choose a pseudonym's exemplar faces: suited to the original's age, masculinity and tone, and otherwise unlike it."""

import functools
from typing import NamedTuple

import numpy as np

from mostgan.editing.anonymization.face_observation import FaceObservation
from mostgan.exemplars.face_bank import (
    FaceBank,
    compute_beard_excess,
    get_region_masks,
    make_thumbnail,
    measure_thumbnail_tone,
)
from mostgan.imaging.arrays import to_float32
from mostgan.perception.traits import AGE_INDEX, MASCULINITY_INDEX

# A difference of one scale costs as much as one unit of the Gumbel noise.
_AGE_SCALE = 0.8
_MASCULINITY_SCALE = 0.35
_LOG_TONE_SCALE = 0.2
_BEARD_SCALE = 0.03
_ATYPICALITY_SCALE = 0.3
_MAX_TYPICAL_CONTRAST = 1.1  # in medians of the bank; face paint and hard shadows have more
_MAX_MASCULINITY = 0.6
_MASCULINITY_SHARPNESS = 4
_EXPRESSION_COST_WEIGHT = 2.5
_SIMILARITY_COST_WEIGHT = 4  # per standard deviation
_COMPONENT_COUNT = 40
#: The broad brightness lies on the other side of the average from the original's in these components. The leading
#: ones are mostly lighting.
_OPPOSED_COMPONENTS, _OPPOSED_OFFSET = slice(8, 32), 3.0  # in standard deviations
_FIRST_BEARD_ROW, _BEARD_OFFSET_FRACTION = 11, 0.25  # a darker lip or chin looks like stubble
_CONTRAST_GAIN = 0.85  # the rest is the bank's mean, since a thumbnail includes some of its photo's light
_STABLE_TOLERANCE = 1.0  # in scales; about as much as the estimates vary between photos of one person
_STABLE_EXPRESSION_QUANTILE = 0.3  # nearly neutral, because creases are easier to add than to remove


class ExemplarChoice(NamedTuple):
    indices: list[int]  # in the bank, for the eyes, the mouth and the other skin
    thumbnail: np.ndarray  # (20, 10, 3) the broad color of the new face, relative to its tone


class _BankStatistics(NamedTuple):
    """A linear model of the bank's N thumbnails, flattened and relative to their tone."""

    regression_weights: np.ndarray  # (6, 600) from `_build_covariates`
    components: np.ndarray  # (K, 600) orthonormal, of the regression's residuals
    deviations: np.ndarray  # (K,)
    scores: np.ndarray  # (N, K) in `deviations`
    atypicality_costs: np.ndarray  # (N,)
    region_weights: np.ndarray  # (3, 600)


def choose_exemplars(
    bank: FaceBank, observation: FaceObservation, traits: np.ndarray, is_stable: bool, rng: np.random.Generator
) -> ExemplarChoice:
    """Return exemplars for `observation`, which has `traits` (2,). `rng` adds Gumbel noise to their costs.

    If `is_stable`, the costs ignore the expression, the likeness and small differences, so that one state of `rng`
    usually gives the same exemplars for other photos of the person.
    """
    statistics, thumbnails, thumbnail = _compute_bank_statistics(bank), bank.thumbnails.numpy(), observation.thumbnail
    costs = statistics.atypicality_costs + _compute_trait_costs(bank, thumbnail, traits, is_stable * _STABLE_TOLERANCE)
    original_scores = _compute_component_scores(statistics, observation)
    if is_stable:
        expression_features = bank.expression_features.quantile(_STABLE_EXPRESSION_QUANTILE, 0)
    else:
        expression_features = observation.appearance.expression_features
        costs = costs + _SIMILARITY_COST_WEIGHT * _compute_similarities(statistics, original_scores)
    costs = costs + _EXPRESSION_COST_WEIGHT * np.array(bank.compute_expression_costs(expression_features.numpy()))

    indices: list[int] = []
    for region_costs in costs - rng.gumbel(size=costs.shape):
        region_costs[indices] = np.inf
        indices.append(int(region_costs.argmin()))
    mixed = (statistics.region_weights * _flatten_contrast(thumbnails[indices])).sum(0)
    mean = _flatten_contrast(thumbnails).mean(0)
    offset_scores = -_OPPOSED_OFFSET * np.sign(original_scores) * statistics.deviations
    offset = (offset_scores[_OPPOSED_COMPONENTS] @ statistics.components[_OPPOSED_COMPONENTS]).reshape(thumbnail.shape)
    offset[_FIRST_BEARD_ROW:] *= _BEARD_OFFSET_FRACTION
    contrast = (mean + _CONTRAST_GAIN * (mixed - mean)).reshape(thumbnail.shape)
    return ExemplarChoice(indices, to_float32(contrast + offset.mean(2, keepdims=True)))


def _compute_trait_costs(bank: FaceBank, thumbnail: np.ndarray, traits: np.ndarray, tolerance: float) -> np.ndarray:
    """Return (N,): how badly each exemplar suits `traits` (2,), and the tone and beard of `thumbnail`."""
    bank_traits, thumbnails = bank.traits.numpy(), bank.thumbnails.numpy()
    masculinity = _MAX_MASCULINITY * np.tanh(_MASCULINITY_SHARPNESS * traits[MASCULINITY_INDEX])
    exemplar_masculinity = bank_traits[:, MASCULINITY_INDEX].clip(-_MAX_MASCULINITY, _MAX_MASCULINITY)
    differences = [
        (bank_traits[:, AGE_INDEX] - traits[AGE_INDEX]) / _AGE_SCALE,
        (exemplar_masculinity - masculinity) / _MASCULINITY_SCALE,
        measure_thumbnail_tone(thumbnails - thumbnail).mean((1, 2, 3)) / _LOG_TONE_SCALE,
    ]
    beard_costs = np.square(compute_beard_excess(thumbnails, thumbnail) / _BEARD_SCALE)
    return np.square((np.abs(differences) - tolerance).clip(min=0)).sum(0) + beard_costs


def _compute_component_scores(statistics: _BankStatistics, observation: FaceObservation) -> np.ndarray:
    """Return (K,): how the thumbnail of `observation` differs from that expected of its traits and tone."""
    thumbnails, (age, masculinity, _) = observation.thumbnail[None], observation.traits
    expected = _build_covariates(thumbnails, np.array([[age, masculinity]])) @ statistics.regression_weights
    return (_flatten_contrast(thumbnails) - expected)[0] @ statistics.components.T / statistics.deviations


def _compute_similarities(statistics: _BankStatistics, scores: np.ndarray) -> np.ndarray:
    """Return (3, N): standard scores of each exemplar's likeness, in each region, to a face with `scores` (K,)."""
    weights = statistics.region_weights
    exemplar_patterns, pattern = statistics.scores @ statistics.components, scores @ statistics.components
    similarities = (weights * pattern) @ exemplar_patterns.T / np.sqrt(weights @ np.square(exemplar_patterns).T + 1e-12)
    return similarities / (similarities.std(1, keepdims=True) + 1e-12)


@functools.lru_cache(1)
def _compute_bank_statistics(bank: FaceBank) -> _BankStatistics:
    thumbnails = bank.thumbnails.numpy()
    covariates, contrast = _build_covariates(thumbnails, bank.traits.numpy()), _flatten_contrast(thumbnails)
    regression_weights = np.linalg.lstsq(covariates, contrast, rcond=None)[0]
    scores, singular_values, components = np.linalg.svd(contrast - covariates @ regression_weights, full_matrices=False)
    scale = len(thumbnails) ** 0.5

    differences = (contrast - contrast.mean(0)).reshape(len(contrast), -1, 3)
    brightness = differences.mean(2, keepdims=True)
    spreads = np.stack([brightness.std((1, 2)), (differences - brightness).std((1, 2))])
    excess = (spreads / (np.median(spreads, 1, keepdims=True) + 1e-6) - _MAX_TYPICAL_CONTRAST).clip(min=0)
    return _BankStatistics(
        regression_weights=regression_weights,
        components=components[:_COMPONENT_COUNT],
        deviations=singular_values[:_COMPONENT_COUNT] / scale + 1e-6,
        scores=scores[:, :_COMPONENT_COUNT] * scale,
        atypicality_costs=np.square(excess / _ATYPICALITY_SCALE).sum(0),
        region_weights=np.stack([make_thumbnail(mask).repeat(3) for mask in get_region_masks()]),
    )


def _build_covariates(thumbnails: np.ndarray, traits: np.ndarray) -> np.ndarray:
    """Return (N, 6): what a pseudonym keeps, which is `traits` (N, 2) and the tone of `thumbnails`, and 1."""
    tones = measure_thumbnail_tone(thumbnails).reshape(-1, 3)
    return np.c_[traits, tones, np.ones(len(tones))]


def _flatten_contrast(thumbnails: np.ndarray) -> np.ndarray:
    """Return (N, 600): `thumbnails` (N, 20, 10, 3) relative to their tone."""
    return (thumbnails - measure_thumbnail_tone(thumbnails)).reshape(len(thumbnails), -1)
