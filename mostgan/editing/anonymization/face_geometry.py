"""Pose a new shape in the place of an original face."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from mostgan.analysis.face_encoder import FaceEncoder
from mostgan.core.landmark_indices import (
    EYE_CONTOURS,
    INNER_LIP_CONTOUR,
    IRIS_CENTER_INDICES,
    IRIS_INDICES,
    OpeningContour,
)
from mostgan.editing.transfer import compute_shape_offsets
from mostgan.face import Face
from mostgan.head.pose import encode_pose
from mostgan.imaging.arrays import smoothstep
from mostgan.imaging.crop import CropTransform

_EYE_OPENING_RANGE_MM = (2.0, 5.5)  # from a closed eye, which stays closed, to an open one
_NEW_EYE_HEIGHT_FRACTION = 0.8  # the rest of an open eye's height is expression that the fit misses
_UPPER_LID_MOTION_FRACTION = 0.8
_UPPER_LIP_MOTION_FRACTION = 0.3


def reshape_face(
    encoder: FaceEncoder, face: Face, crop_transform: CropTransform, shape_code: Tensor
) -> tuple[Face, Tensor]:
    """Return `face` with `shape_code` (150,), and its shell's attributes (M, 8) in `crop_transform`.

    The landmarks are projected from the new mesh. Those of `face` give only the gaze and the openings' heights.
    """
    prior = encoder.prior
    offsets = compute_shape_offsets(prior, face.head, encoder.decode_neutral_mesh(shape_code))
    head = replace(face.head, shape=shape_code, neutral_vertices=face.head.neutral_vertices + offsets)
    vertices = head.compute_expressed_vertices(prior)
    projected = head.camera.project(prior.interpolate_at_landmarks(vertices) @ head.rotation.T).numpy()
    original, landmarks = (crop_transform.map_to_crop(points[:, :2], 1) for points in (face.landmarks, projected))

    mm_per_crop_side = crop_transform.side_length / head.camera.scale
    for eye in EYE_CONTOURS:
        gaps, original_gaps = _measure_gaps(landmarks, eye), _measure_gaps(original, eye)
        openness = smoothstep(original_gaps.max(keepdims=True) * mm_per_crop_side, *_EYE_OPENING_RANGE_MM)
        gaps = original_gaps + _NEW_EYE_HEIGHT_FRACTION * openness * (gaps - original_gaps)
        _set_gaps(landmarks, eye, gaps, _UPPER_LID_MOTION_FRACTION)
    _set_gaps(landmarks, INNER_LIP_CONTOUR, _measure_gaps(original, INNER_LIP_CONTOUR), _UPPER_LIP_MOTION_FRACTION)
    landmarks[np.ravel(IRIS_INDICES)] += _measure_gaze(original) - _measure_gaze(landmarks)

    pose = encode_pose(head, crop_transform)
    shell_attributes, _ = encoder.shell.compute_attributes(vertices, pose, torch.from_numpy(landmarks))
    image_landmarks = np.c_[crop_transform.map_to_image(landmarks, 1), face.landmarks[:, 2]].astype(np.float32)
    return replace(face, landmarks=image_landmarks, head=head), shell_attributes


def _measure_gaps(landmarks: np.ndarray, opening: OpeningContour) -> np.ndarray:
    """Return (K,): the height of `opening` at each pair of the upright `landmarks` (478, 2)."""
    return (landmarks[opening.lower, 1] - landmarks[opening.upper, 1]).clip(min=0)


def _set_gaps(landmarks: np.ndarray, opening: OpeningContour, gaps: np.ndarray, upper_motion_fraction: float) -> None:
    """Move the edges of `opening` in `landmarks` (478, 2) vertically, until they are `gaps` (K,) apart."""
    change = gaps - (landmarks[opening.lower, 1] - landmarks[opening.upper, 1])
    landmarks[opening.upper, 1] -= upper_motion_fraction * change
    landmarks[opening.lower, 1] += (1 - upper_motion_fraction) * change


def _measure_gaze(landmarks: np.ndarray) -> np.ndarray:
    """Return (2,): the mean offset of the irises from the centers of their eyes."""
    iris_center = landmarks[IRIS_CENTER_INDICES].mean(0)
    return iris_center - landmarks[[index for eye in EYE_CONTOURS for index in eye.loop]].mean(0)
