"""Fit a bust's depths to the outlines of reference views, by Gaussian process regression.

Points move along the main camera's rays, so the main photo does not change. The landmarks of a profile are too inexact
to add anything.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from mostgan.bust.depth import move_along_rays
from mostgan.bust.lens import LENS_DEPTH_SCALE
from mostgan.bust.reference_view import ReferenceView
from mostgan.head.fit import Head
from mostgan.imaging.arrays import to_float32

#: The kernel's terms: the standard deviation of the offsets, and the length scales along x, y and z, in mm.
_KERNEL_TERMS = ((10.0, (70, 45, 70)), (3.0, (16, 9, 25)))
_FACE_NOISE_MM, _HAIR_NOISE_MM = 2.0, 5.0  # of an outline
_ITERATION_COUNT = 2
_MAX_HAIR_EXCESS_MM, _MAX_FACE_RESIDUAL_MM = 22, 12  # more is a ponytail or an occluder
_MAX_RESIDUAL_MM = 45
#: The ear stays, so that the back of the head does not drag it. Above it, a skull is widest behind the model's.
_ANCHOR_NOISE_MM, _PARIETAL_Y_RANGE_MM, _PARIETAL_OFFSET_MM = 3.0, (65, 85), -20.0
_MIN_SENSITIVITY = 0.35  # of the outline's distance to the depth


class DepthField(NamedTuple):
    """Offsets toward the main camera, which are symmetric about the head's midplane."""

    head: Head
    centers: np.ndarray  # (K, 3) in head space
    coefficients: np.ndarray  # (K,)

    def move_points(self, points: np.ndarray) -> np.ndarray:
        """Return `points` (..., 3) in head space, at their corrected depths."""
        offsets = self.evaluate_offsets(points.reshape(-1, 3)).reshape(points.shape[:-1])
        return move_along_rays(self.head, torch.from_numpy(to_float32(points)), torch.from_numpy(offsets)).numpy()

    def evaluate_offsets(self, points: np.ndarray) -> np.ndarray:
        return _evaluate_kernel(points, self.centers) @ self.coefficients


class _Observations(NamedTuple):
    indices: np.ndarray  # (K,) of points
    residuals_mm: np.ndarray  # (K,) toward the main camera
    noise_mm: np.ndarray  # (K,)


def fit_depth_field(
    head: Head, views: Sequence[ReferenceView], surface: np.ndarray, ear_center: np.ndarray
) -> DepthField:
    """`surface` (N, 3) holds points of the bust in head space, and `ear_center` (3,) is that of either ear."""
    x, y, _ = surface.T
    parietal_index = np.argmax(abs(x) * (y > min(_PARIETAL_Y_RANGE_MM)) * (y < max(_PARIETAL_Y_RANGE_MM)))
    points, anchor_indices = to_float32(np.vstack([surface, ear_center])), np.array([-1, parietal_index])
    field = DepthField(head, points[:1], np.zeros(1, np.float32))
    for _ in range(_ITERATION_COUNT):
        anchor_residuals = (0, _PARIETAL_OFFSET_MM) - field.evaluate_offsets(points[anchor_indices])
        anchors = _Observations(anchor_indices, anchor_residuals, np.full(len(anchor_indices), _ANCHOR_NOISE_MM))
        moved = field.move_points(surface)
        observations = [anchors, *(_observe_outline(view, moved) for view in views)]
        indices, residuals, noise = map(np.concatenate, zip(*observations, strict=True))
        centers = points[indices]
        covariance = _evaluate_kernel(centers, centers) + np.diag(np.square(noise, dtype=float))
        coefficients = np.linalg.solve(covariance, field.evaluate_offsets(centers) + residuals / LENS_DEPTH_SCALE)
        field = DepthField(head, centers, to_float32(coefficients))
    return field


def _evaluate_kernel(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return (N, K) for the points `first` (N, 3) and `second` (K, 3)."""
    folded = [torch.from_numpy(to_float32(np.c_[abs(points[:, :1]), points[:, 1:]])) for points in (first, second)]
    kernel = torch.zeros(len(first), len(second))
    for deviation, lengths in _KERNEL_TERMS:
        distances = torch.cdist(folded[0] / torch.tensor(lengths), folded[1] / torch.tensor(lengths))
        kernel.add_(distances.square_().mul_(-0.5).clamp_(min=-30).exp_(), alpha=deviation**2)
    return kernel.numpy()


def _observe_outline(view: ReferenceView, surface: np.ndarray) -> _Observations:
    outline = view.sample_outline(surface)
    sensitivities = outline.gradients @ view.depth_motion
    residuals = -outline.distances_px / np.where(sensitivities == 0, np.inf, sensitivities)
    is_valid = abs(sensitivities) > _MIN_SENSITIVITY * view.pixels_per_mm
    is_valid &= abs(residuals) < np.where(outline.is_face, _MAX_FACE_RESIDUAL_MM, _MAX_RESIDUAL_MM)
    is_valid &= outline.distances_px > -_MAX_HAIR_EXCESS_MM * view.pixels_per_mm
    noise = np.where(outline.is_face, _FACE_NOISE_MM, _HAIR_NOISE_MM)[is_valid] / np.square(sensitivities[is_valid])
    return _Observations(outline.indices[is_valid], residuals[is_valid], noise)
