"""Compute how far the irises must move for a face to look into the lens."""

from collections.abc import Collection

import torch
from torch import Tensor
from torch.nn import functional

from mostgan.core.landmark_indices import EYE_CONTOURS, IRIS_CENTER_INDICES
from mostgan.detail.sprites import Sprite
from mostgan.head.fit import Head
from mostgan.head.prior import HeadPrior
from mostgan.imaging.arrays import smoothstep

_CORNER_INDICES = [eye.upper[end] for eye in EYE_CONTOURS for end in (0, -1)]
#: For eyes that look into the lens, the irises' offset from the corners, to the right and up, is linear in its
#: direction. The values follow the training portraits, most of whose subjects do.
_FRONTAL_OFFSET_MM, _OFFSET_SLOPE_MM = torch.tensor([0.0, 2.05]), torch.tensor([9.0, 2.0])
#: Such people differ by this much, so a smaller deviation is only partly corrected.
_OFFSET_TOLERANCE_MM = torch.tensor([0.6, 0.35])
_DEVIATION_GAINS = torch.tensor([1.45, 1.0])  # a known sideways shift of the irises is measured smaller by this factor
_IRIS_RADIUS_OF_ROTATION_MM = 12.0
_MAX_DIRECTION_SINES = torch.tensor([0.6, 0.4])  # of the eyes' rotation in the head
_TARGET_FADE_COSINES = (0.1, 0.45)  # the eyes relax as the lens leaves their field of view
_PHOTO_FADE_COSINES = (0.55, 0.75)  # a photo from further to the side shows too little of them


def measure_iris_offset(prior: HeadPrior, head: Head, eyeballs: Collection[Sprite]) -> tuple[Tensor, Tensor]:
    """Return the center (3,) of the eyes' corners, and the irises' mean offset (2,) from it, in head space."""
    landmarks = prior.interpolate_at_landmarks(head.compute_expressed_vertices(prior))
    center = landmarks[_CORNER_INDICES].mean(0)
    shift = torch.tensor([(eyeball.iris_shift_mm, 0) for eyeball in eyeballs] or [(0, 0)], dtype=torch.float32).mean(0)
    return center, (landmarks[IRIS_CENTER_INDICES].mean(0) - center)[:2] + shift


def compute_lens_direction(head: Head, eye_center: Tensor, rotation: Tensor) -> Tensor:
    """Return the unit vector (3,) in head space from `eye_center` (3,) to the lens, under `rotation` (3, 3)."""
    return functional.normalize(head.camera.distance * rotation[2] - eye_center, dim=0)


def measure_gaze_deviation(prior: HeadPrior, head: Head, eyeballs: Collection[Sprite]) -> Tensor:
    """Return (2,) mm: how far right and up the photo's irises are from where they would look into the lens."""
    center, offset = measure_iris_offset(prior, head, eyeballs)
    return _compute_deviation(offset, compute_lens_direction(head, center, head.rotation))


def _compute_deviation(iris_offset: Tensor, lens_direction: Tensor) -> Tensor:
    return iris_offset - _FRONTAL_OFFSET_MM - _OFFSET_SLOPE_MM * _limit_direction(lens_direction)


def compute_eye_contact_shift(prior: HeadPrior, head: Head, eyeballs: Collection[Sprite], rotation: Tensor) -> Tensor:
    """Return (2,) mm to the right and up in head space. The edited `rotation` (3, 3) maps that to camera space."""
    center, offset = measure_iris_offset(prior, head, eyeballs)
    source, target = (compute_lens_direction(head, center, matrix) for matrix in (head.rotation, rotation))
    deviation = _compute_deviation(offset, source)
    deviation *= _DEVIATION_GAINS * (1 - torch.exp(-(deviation / _OFFSET_TOLERANCE_MM).square() / 2))
    shift = _IRIS_RADIUS_OF_ROTATION_MM * (_limit_direction(target) - _limit_direction(source)) - deviation
    return shift * smoothstep(source[2], *_PHOTO_FADE_COSINES) * smoothstep(target[2], *_TARGET_FADE_COSINES)


def _limit_direction(direction: Tensor) -> Tensor:
    return direction[:2].clamp(-_MAX_DIRECTION_SINES, _MAX_DIRECTION_SINES)
