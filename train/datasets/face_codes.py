"""Encode prepared face crops into shape codes, albedo codes, contexts and lights."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from mostgan.networks.appearance import estimate_albedo_and_light, mask_to_landmark_hull
from mostgan.networks.model import SHAPE_CODE_SIZE, FaceModel
from mostgan.networks.sampler import build_sampler_context
from train.datasets.face_crops import FaceCropTable

_BATCH_SIZE = 16
_SKIN_TONE_GROUP_COUNT = 8
_TYPICAL_FRACTION = 0.7  # of the albedo codes; the rest are mostly shadows, hands and face paint
_UNRANKED_COMPONENT_COUNT = 8  # the first albedo components are hue and beard, which must stay varied
_RETAINED_ASYMMETRY_FRACTION = 0.4  # most of an albedo's asymmetry is light that the spherical harmonics missed
_SHARP_BLUR_QUANTILE = 0.2  # the blur that is shifted to 0, at which new faces are sampled
# Columns of `build_sampler_context`.
_CONTEXT_LOG_TONE_COLUMNS = slice(-5, -2)
_CONTEXT_BLUR_COLUMN = -2


def rank_within_skin_tone(compute_scores: Callable[[Tensor], Tensor], values: Tensor, tones: Tensor) -> Tensor:
    """Return (N,) from 0 to 1: the rank of the score of each of `values` (N, ...) among those of similar `tones`."""
    ranks = torch.empty_like(tones)
    for indices in tones.argsort().chunk(_SKIN_TONE_GROUP_COUNT):
        ranks[indices] = compute_scores(values[indices]).argsort().argsort() / len(indices)
    return ranks


def _encode_batch(model: FaceModel, face_crops: FaceCropTable, indices: np.ndarray) -> tuple[Tensor, Tensor, Tensor]:
    """Return the codes (B, 350), contexts (B, 124) and lights (B, 27) of the rows `indices` (B,)."""
    batch, expression_features = face_crops.read_batch(indices)
    landmarks, linear_shapes, fit_features, poses, hair_contexts, sharpness, is_whole = (
        face_crops.read_column(name, indices)
        for name in ("landmarks", "linear", "evidence", "pose", "surroundings", "sharpness", "whole")
    )
    masked_images = mask_to_landmark_hull(batch.images, landmarks)
    shape_codes = model.encode_geometry(masked_images, model.estimate_shape_code(linear_shapes, fit_features), poses)[0]
    albedo_codes, albedos, lights = estimate_albedo_and_light(model, batch, expression_features)
    degradations = torch.stack([-sharpness, 1 - is_whole], 1)
    contexts = build_sampler_context(hair_contexts, expression_features, albedos, degradations)
    return torch.cat([shape_codes, albedo_codes], 1), contexts, lights


def encode_face_crops(
    model: FaceModel, face_crops: FaceCropTable, indices: np.ndarray
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Return the shape and albedo codes (N, 350), contexts (N, 124), lights (N, 27), and which are typical (N,)."""
    index_batches = tqdm(np.array_split(indices, -(-len(indices) // _BATCH_SIZE)), "encoding", mininterval=5)
    results = [_encode_batch(model, face_crops, batch_indices) for batch_indices in index_batches]
    codes, contexts, lights = map(torch.cat, zip(*results, strict=True))
    contexts[:, _CONTEXT_BLUR_COLUMN] -= contexts[:, _CONTEXT_BLUR_COLUMN].quantile(_SHARP_BLUR_QUANTILE)
    albedo_codes = codes[:, SHAPE_CODE_SIZE:]
    # Ranking within a skin tone keeps any tone from counting as an outlier.
    outlier_ranks = rank_within_skin_tone(
        lambda group_codes: (group_codes - group_codes.mean(0)).norm(dim=1),
        albedo_codes[:, _UNRANKED_COMPONENT_COUNT:],
        contexts[:, _CONTEXT_LOG_TONE_COLUMNS].mean(1),
    )
    if model.guided:
        mirrored_codes = albedo_codes @ model.project_onto_basis(model.basis.flip(3), torch.ones(1))
        albedo_codes.lerp_(mirrored_codes, (1 - _RETAINED_ASYMMETRY_FRACTION) / 2)
    return codes, contexts, lights, outlier_ranks < _TYPICAL_FRACTION
