"""Build the albedo of a pseudonym from exemplar faces, and adapt it to an expression without running a network."""

import functools
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from mostgan.analysis.face_encoder import FaceEncoder
from mostgan.editing.anonymization.exemplar_selection import ExemplarChoice
from mostgan.editing.anonymization.face_observation import FaceObservation
from mostgan.exemplars.face_bank import (
    ALBEDO_LOG_OFFSET,
    ISLAND_ROW_COUNT,
    MOUTH_GAP_INDEX,
    SMILE_FEATURE_INDICES,
    add_skin_change,
    expand_thumbnail,
    get_region_masks,
    match_island_whites,
    measure_island_whites,
    measure_tone,
    spread_over_islands,
    to_log_atlas,
)
from mostgan.imaging.arrays import to_float32
from mostgan.imaging.filters import blur_array
from mostgan.networks.albedo import get_fixed_noise
from mostgan.networks.model import ALBEDO_CODE_SIZE
from mostgan.render.shading import DISPLAY_GAMMA

_SMILE_QUANTILE, _OPEN_MOUTH_QUANTILE = 0.75, 0.98  # of the bank's faces
_WHITE_TONE_FRACTION = 0.4  # of the skin's log color that teeth and scleras share, as it is partly the light's
#: For a sclera, the teeth and the other sclera, where they are brighter in the photo, as they are beside dark skin.
_MAX_WHITE_LOG_GAINS = to_float32([[0.15], [0.4], [0.15]])
#: Dark pixels vary more in logs than bright ones, so the contrast is interpolated by the skin's log level in the photo.
_SKIN_LOG_LEVELS, _CONTRAST_GAINS = (-1.3, -0.6, -0.2), (1.45, 1.0, 0.8)
_SHARPENING_SIGMA_TEXELS, _SHARPENING_GAIN = 1.5, 0.55  # the exemplars lose sharpness in two resamplings


class PseudonymAlbedo(NamedTuple):
    """Maps of log color in the bank's atlas."""

    neutral_skin: np.ndarray  # (312, 384, 3) without a smile
    islands: np.ndarray  # (72, 384, 3) the eyeballs and the teeth
    island_mask: np.ndarray  # (72, 384, 1) 0 where the exemplar showed no mouth interior
    white_offset: np.ndarray  # (384, 3) from the mean face's islands


class _MeanFace(NamedTuple):
    """The albedo generator's mean face, as log color: neutral, smiling, and with an open mouth."""

    tone: np.ndarray  # (3,)
    smiling_atlas: np.ndarray  # (384, 384, 3)
    creases: np.ndarray  # (312, 384, 3) the change of the skin per unit of smile
    gap_features: np.ndarray  # (3,) the mouth's in each expression
    islands: np.ndarray  # (3, 72, 384, 3)


def mix_albedo(encoder: FaceEncoder, choice: ExemplarChoice, observation: FaceObservation) -> PseudonymAlbedo:
    """Return the albedo that has the exemplars of `choice`, and the skin tone of `observation`."""
    tone = observation.tone
    bank, mean_face, (_, mouth_index, _) = encoder.face_bank, _generate_mean_face(encoder), choice.indices
    features = bank.expression_features.numpy()
    detail = bank.blend_exemplars(choice.indices, bank.choose_brightest_teeth(bank.thumbnails[mouth_index].numpy()))
    smile_map = np.tensordot(_measure_smile(features[choice.indices]), get_region_masks()[:, ISLAND_ROW_COUNT:], 1)
    log_level = observation.appearance.light[:3].mean().item() / DISPLAY_GAMMA + tone.mean()
    contrast = float(np.interp(log_level, _SKIN_LOG_LEVELS, _CONTRAST_GAINS))
    skin = expand_thumbnail(contrast * choice.thumbnail + tone)
    add_skin_change(
        skin, contrast * _sharpen_detail(detail.skin_change) - smile_map[..., None] * mean_face.creases, tone
    )
    white_offset = _WHITE_TONE_FRACTION * (tone - mean_face.tone)
    whites = measure_island_whites(to_log_atlas(observation.appearance.albedo))
    gains = (whites - measure_island_whites(mean_face.smiling_atlas) - white_offset).mean(1, keepdims=True)
    white_offset = white_offset + spread_over_islands(gains.clip(0, _MAX_WHITE_LOG_GAINS))
    islands = match_island_whites(_sharpen_detail(detail.islands), mean_face.smiling_atlas) + white_offset
    return PseudonymAlbedo(skin, to_float32(islands), detail.island_mask, white_offset)


def apply_expression(encoder: FaceEncoder, albedo: PseudonymAlbedo, expression_features: Tensor) -> Tensor:
    """Return `albedo` as (3, 384, 384), with the creases and the mouth interior of `expression_features` (55,)."""
    mean_face, features = _generate_mean_face(encoder), expression_features.numpy()
    weights = [np.interp(features[MOUTH_GAP_INDEX], mean_face.gap_features, row) for row in np.eye(3)]
    islands = np.tensordot(to_float32(weights), mean_face.islands, 1) + albedo.white_offset
    islands += albedo.island_mask * (albedo.islands - islands)
    log_atlas = np.vstack([islands, albedo.neutral_skin + _measure_smile(features) * mean_face.creases])
    return torch.from_numpy(log_atlas).exp_().sub_(ALBEDO_LOG_OFFSET).clamp_(min=0).permute(2, 0, 1)


def _sharpen_detail(log_map: np.ndarray) -> np.ndarray:
    return log_map + _SHARPENING_GAIN * (log_map - blur_array(log_map, _SHARPENING_SIGMA_TEXELS))


def _measure_smile(expression_features: np.ndarray) -> np.ndarray:
    return expression_features[..., SMILE_FEATURE_INDICES].mean(-1)


@functools.lru_cache(1)
def _generate_mean_face(encoder: FaceEncoder) -> _MeanFace:
    features = encoder.face_bank.expression_features.numpy()
    smiles, gaps = _measure_smile(features), features[:, MOUTH_GAP_INDEX]
    groups = [
        smiles <= np.quantile(smiles, 1 - _SMILE_QUANTILE),
        smiles >= np.quantile(smiles, _SMILE_QUANTILE),
        gaps >= np.quantile(gaps, _OPEN_MOUTH_QUANTILE),
    ]
    expressions = np.stack([features[group].mean(0) for group in groups])
    codes = torch.zeros(len(groups), ALBEDO_CODE_SIZE)
    albedos = encoder.model.generate_albedo(codes, torch.from_numpy(expressions), get_fixed_noise())
    neutral, smiling, _ = atlases = np.stack([to_log_atlas(albedo) for albedo in albedos])
    neutral_smile, full_smile, _ = _measure_smile(expressions).tolist()
    change = smiling - measure_tone(smiling) - neutral + measure_tone(neutral)
    creases = change[ISLAND_ROW_COUNT:] / max(full_smile - neutral_smile, 1)
    return _MeanFace(
        measure_tone(smiling), smiling, creases, expressions[:, MOUTH_GAP_INDEX], atlases[:, :ISLAND_ROW_COUNT]
    )
