"""Regress the skin's brightness on each action, which captures wrinkles such as nasolabial folds and frown lines."""

import cv2
import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from mostgan.core import landmark_indices
from mostgan.core.actions import MIRRORED_ACTION_INDICES
from mostgan.head.fit import Head, LandmarkFitter
from mostgan.head.prior import HeadPart, HeadPrior
from mostgan.imaging.filters import blur_array
from mostgan.imaging.sampling import sample_array
from train.datasets.prepared import FaceRecord, read_image

_RIDGE_PENALTY = 0.004  # an action whose variance over the photos is far below this gets no gain
_SHAPE_COVARIATE_COUNT = 12  # regressed out, so that the shape of faces that smile more does not bias the gains
_MAX_YAW_AND_PITCH_DEGREES = 20
_LOG_GRAY_OFFSET = np.float32(15)
_BAND_PASS_SIGMAS_PX = (0.8, 14)  # the coarse blur removes the scene's illumination
_MAX_LOG_CONTRAST = 0.6
_LANDMARK_FALLOFF_MM = 10
_MOTION_FALLOFF_MM = 16
_FULL_GAIN_MOTION_MM = 0.7


def _sample_log_contrast(prior: HeadPrior, head: Head, image: np.ndarray) -> Tensor:
    """Return (V,): the band-passed log brightness of `image` (H, W, 3) at each vertex of `head`."""
    points = head.camera.project(head.compute_posed_vertices(prior))
    log_gray = np.log(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY) + _LOG_GRAY_OFFSET)
    fine, coarse = (blur_array(log_gray, sigma) for sigma in _BAND_PASS_SIGMAS_PX)
    contrast = sample_array(fine - coarse, points[:, :2].numpy())
    return torch.from_numpy(contrast).clamp(-_MAX_LOG_CONTRAST, _MAX_LOG_CONTRAST)


def _mask_unreliable_gains(prior: HeadPrior, log_gains: Tensor) -> Tensor:
    """Keep `log_gains` (52, V) only on skin that is near the landmarks, and near where the action moves the mesh."""
    landmarks = prior.interpolate_at_landmarks(prior.mean)
    inner_indices = [
        index for index in range(landmark_indices.LANDMARK_COUNT) if index not in landmark_indices.FACE_OVAL_INDICES
    ]
    landmark_distances = torch.cdist(prior.mean, landmarks[inner_indices]).amin(1)
    face_weights = torch.exp(-((landmark_distances / _LANDMARK_FALLOFF_MM) ** 4)) * (prior.part_labels == HeadPart.SKIN)
    proximity = torch.exp(-((torch.cdist(landmarks, prior.mean) / _MOTION_FALLOFF_MM) ** 2).clamp(max=60))
    motion_mm = prior.interpolate_at_landmarks(prior.blendshapes).norm(dim=-1) @ proximity / (proximity.sum(0) + 1e-3)
    return log_gains * face_weights * (motion_mm / _FULL_GAIN_MOTION_MM).clamp(max=1)


def fit_wrinkle_log_gains(prior: HeadPrior, faces: list[FaceRecord], max_face_count: int) -> Tensor:
    """Return (52, V): the change in log brightness per unit of each action, by ridge regression on frontal `faces`."""
    fitter = LandmarkFitter(prior)
    predictors, responses = [], []
    for face in tqdm([face for face in faces if face.has_masks][:max_face_count], "wrinkles", mininterval=2):
        head = fitter(face.landmarks, face.actions)
        yaw, pitch, _ = head.angles
        if max(abs(yaw), abs(pitch)) > _MAX_YAW_AND_PITCH_DEGREES:
            continue
        contrast = _sample_log_contrast(prior, head, read_image(face.path))
        shape = head.shape[:_SHAPE_COVARIATE_COUNT]
        predictors += [
            torch.cat([head.expression, shape]),
            torch.cat([head.expression[MIRRORED_ACTION_INDICES], shape]),
        ]
        responses += [contrast, contrast[prior.mirror_indices]]
    x, y = (rows - rows.mean(0) for rows in (torch.stack(predictors), torch.stack(responses)))
    coefficients = torch.linalg.solve(x.T @ x / len(x) + _RIDGE_PENALTY * torch.eye(x.shape[1]), x.T @ y / len(x))
    return _mask_unreliable_gains(prior, coefficients[:-_SHAPE_COVARIATE_COUNT])
