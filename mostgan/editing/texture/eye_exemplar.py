"""Render the open eyes of a generated face in the pose of a face whose own are closed."""

import numpy as np
import torch
from torch import Tensor

from mostgan.analysis.face_encoder import FaceEncoder
from mostgan.core.actions import ACTIONS, IS_GAZE_ACTION
from mostgan.core.landmark_indices import EYE_CONTOURS, IRIS_INDICES
from mostgan.detail.layer import Detail
from mostgan.editing.texture.feature_graft import FeatureSource
from mostgan.exemplars.face_bank import (
    ALBEDO_LOG_OFFSET,
    ISLAND_ROW_COUNT,
    FaceBank,
    expand_thumbnail,
    make_thumbnail,
    measure_thumbnail_tone,
    to_log_atlas,
)
from mostgan.exemplars.image_bank import decode_log_values
from mostgan.face import Face
from mostgan.head.pose import encode_pose
from mostgan.head.shell import GAP_FEATURE_UNIT_MM
from mostgan.head.texture import render_texture, stack_geometry_buffers

_RENDER_SIZE_PX = 576  # of the face crop; about the atlas's resolution
_EYE_GAP_FEATURES, _EYE_GAP_FEATURE_OFFSET = slice(len(ACTIONS), len(ACTIONS) + 2), 3
_OPEN_GAP_MM, _SMILE_NARROWING_MM = 10.0, 2.0
_IS_SMILE_ACTION = torch.tensor([name.startswith("mouth_smile") for name in ACTIONS])
_IS_GAZE_ACTION = np.array(IS_GAZE_ACTION)
_CONTRAST_CELLS = np.s_[:, 2:10]  # of a thumbnail: the brows, the eyes and the cheekbones
_GAP_COST_WEIGHT, _TONE_COST_WEIGHT, _CONTRAST_COST_WEIGHT, _GAZE_COST_WEIGHT = 0.02, 3.0, 12.0, 0.02
_CANDIDATE_COUNT = 12
_PUPIL_TEXELS, _SCLERA_TEXELS = np.s_[30:42, 40:56], np.s_[32:40, 24:72]


def render_exemplar_eyes(encoder: FaceEncoder, face: Face, detail: Detail) -> FeatureSource:
    """Return the exemplar's face, on the mean head in the pose of `face`."""
    prior, head, appearance = encoder.prior, face.head, detail.appearance
    gap_mm = _OPEN_GAP_MM - _SMILE_NARROWING_MM * float(head.expression[_IS_SMILE_ACTION].mean().clamp(0, 1))
    index = _choose_exemplar(encoder.face_bank, make_thumbnail(to_log_atlas(appearance.albedo)), gap_mm)
    vertices = prior.mean + prior.compute_expression_offsets(head.expression * _IS_SMILE_ACTION)
    landmarks = _set_eye_gaps(prior.interpolate_at_landmarks(vertices), gap_mm)
    projected = head.camera.project(landmarks @ head.rotation.T)[:, :2].numpy()
    crop_landmarks = appearance.crop_transform.map_to_crop(projected, 1)
    pose = encode_pose(head, appearance.crop_transform)
    attributes, _ = encoder.shell.compute_attributes(vertices, pose, torch.from_numpy(crop_landmarks))
    buffer = stack_geometry_buffers([encoder.shell.render_geometry_buffer(attributes, _RENDER_SIZE_PX)])
    image = render_texture(_decode_atlas(encoder.face_bank, index)[None], buffer, "bicubic")[0]
    image = image.mean(0).lerp(image, detail.colorfulness).permute(1, 2, 0).contiguous()
    return FeatureSource(255 * image.numpy(), _RENDER_SIZE_PX * crop_landmarks, projected)


def _set_eye_gaps(landmarks: Tensor, gap_mm: float) -> Tensor:
    """Return `landmarks` (478, 3) in head space, with each eye's lids scaled about its iris to `gap_mm`."""
    landmarks = landmarks.clone()
    for eye, iris in zip(EYE_CONTOURS, IRIS_INDICES, strict=True):
        heights, center = landmarks[eye.loop, 1], landmarks[iris[0], 1]
        landmarks[eye.loop, 1] = center + (heights - center) * gap_mm / (heights.max() - heights.min())
    return landmarks


def _choose_exemplar(bank: FaceBank, thumbnail: np.ndarray, gap_mm: float) -> int:
    """Return the index of the clearest eyes among the faces that resemble `thumbnail` and are `gap_mm` open."""
    features, differences = bank.expression_features.numpy(), bank.thumbnails.numpy() - thumbnail
    tone_differences = measure_thumbnail_tone(differences)
    gaps_mm = GAP_FEATURE_UNIT_MM * (features[:, _EYE_GAP_FEATURES] + _EYE_GAP_FEATURE_OFFSET)
    costs = _GAP_COST_WEIGHT * np.square(gaps_mm - gap_mm).mean(1)
    costs += _TONE_COST_WEIGHT * np.square(tone_differences).mean((1, 2, 3))
    costs += _CONTRAST_COST_WEIGHT * np.square(differences - tone_differences)[_CONTRAST_CELLS].mean((1, 2, 3))
    costs += _GAZE_COST_WEIGHT * np.square(features[:, : len(ACTIONS)][:, _IS_GAZE_ACTION]).sum(1)
    return max(costs.argsort()[:_CANDIDATE_COUNT].tolist(), key=lambda index: _measure_clarity(bank, index))


def _measure_clarity(bank: FaceBank, index: int) -> float:
    """Return the log contrast of sclera and iris in the duller eye. A dark iris also suits the most people."""
    islands = bank.decode_image(index)[:ISLAND_ROW_COUNT].mean(2)
    return min(
        np.percentile(eye[_SCLERA_TEXELS], 90) - eye[_PUPIL_TEXELS].mean() for eye in (islands, islands[:, ::-1])
    )


def _decode_atlas(bank: FaceBank, index: int) -> Tensor:
    """Return the exemplar's albedo (3, 384, 384)."""
    log_atlas, thumbnail = decode_log_values(bank.decode_image(index)), bank.thumbnails[index].numpy()
    log_atlas[ISLAND_ROW_COUNT:] += expand_thumbnail(thumbnail)
    log_atlas[:ISLAND_ROW_COUNT] += measure_thumbnail_tone(thumbnail[None])[0]
    return torch.from_numpy(np.exp(log_atlas) - ALBEDO_LOG_OFFSET).permute(2, 0, 1)
