"""Align a reference photo with the bust of the main photo, by its landmarks and then by its outline."""

from typing import NamedTuple

import cv2
import numpy as np
import torch
from skimage.transform import estimate_transform

from mostgan.bust.lens import get_lens, to_lens_space
from mostgan.bust.reference_photo import REFERENCE_IMAGE_SCALE, ReferencePhoto
from mostgan.head.fit import Head
from mostgan.imaging.arrays import smoothstep, to_float32
from mostgan.imaging.filters import blur_array
from mostgan.imaging.masks import compute_distance_transform
from mostgan.imaging.sampling import sample_array

_VISIBLE_X_RANGE_MM = (-3, 52)  # of the landmarks that align a view, toward its side

# The outline.
_BIN_SIZE_PX, _MIN_OUTLINE_Y_MM, _PROBE_DISTANCE_PX = 4, -105, 4
_FACE_MIN_Z_MM, _FACE_MAX_Y_MM = 50, 70
_TIED_HAIR_RADIUS_MM = 35  # what is thinner than twice this, such as a ponytail, goes on the hair card
_HAIR_MARGIN_MM = 3  # by which the surface exceeds the hair, whose outline the renderer frays
_GRADIENT_SIGMA_PX = 2

# The alignment. Errors along an outline and among landmarks are correlated, so their deviations are large.
_ALIGNMENT_ITERATION_COUNT = 6
_LANDMARK_SIGMA_MM, _OUTLINE_SIGMA_MM = 12.0, 4.0
_FACE_DEPTH_SIGMA_MM, _HAIR_DEPTH_SIGMA_MM = 5.0, 30.0


class OutlineSamples(NamedTuple):
    """K points on the bust's outline in one view, compared with the photo's outline."""

    indices: np.ndarray
    distances_px: np.ndarray  # positive outside the photo's
    gradients: np.ndarray  # (K, 2) of the distances
    is_face: np.ndarray


class ReferenceView:
    """A scaled orthographic camera for `photo`. `head_landmarks` (478, 3) and `surface` (N, 3) are in head space."""

    def __init__(self, photo: ReferencePhoto, head: Head, head_landmarks: np.ndarray, surface: np.ndarray) -> None:
        self.photo, self.head = photo, head
        self.direction = photo.rotation[2]  # toward this camera, in head space
        self.side = 1 if self.direction[0] > 0 else -1
        self._rotation = photo.rotation @ head.rotation.numpy().T * to_float32([[1], [-1], [1]])

        lateral_mm = self.side * head_landmarks[:, 0]
        self._is_landmark_visible = (lateral_mm > min(_VISIBLE_X_RANGE_MM)) & (lateral_mm < max(_VISIBLE_X_RANGE_MM))
        positions = self._rotate_to_view(head_landmarks[self._is_landmark_visible])
        similarity = estimate_transform("similarity", positions, photo.landmarks[self._is_landmark_visible])
        self._matrix = to_float32(similarity.params[:2])
        self._outline_distances = _compute_outline_distances(photo, self.pixels_per_mm)
        for _ in range(_ALIGNMENT_ITERATION_COUNT):
            self._refine_alignment(head_landmarks[self._is_landmark_visible], surface)

    @property
    def pixels_per_mm(self) -> float:
        return float(np.hypot(*self._matrix[:, 0]))

    @property
    def depth_motion(self) -> np.ndarray:
        """(2,): the pixels that a point moves for a millimeter toward the main camera."""
        return self._matrix[:, :2] @ self._rotation[:2, 2]

    def project_points(self, points: np.ndarray) -> np.ndarray:
        """Project `points` (..., 3) in head space to (..., 2) pixels of the masks."""
        return self._rotate_to_view(points) @ self._matrix[:, :2].T + self._matrix[:, 2]

    def sample_colors(self, positions: np.ndarray) -> np.ndarray:
        """Return the person's colors (H, W, 3) at `positions` (H, W, 2)."""
        return sample_array(self.photo.image, REFERENCE_IMAGE_SCALE * positions)

    def sample_outline(self, surface: np.ndarray) -> OutlineSamples:
        """Compare the outermost of `surface` (N, 3) in each row and column with the photo's outline."""
        photo, positions = self.photo, self.project_points(surface)
        indices = np.unique([index for axes in (positions, positions[:, ::-1]) for index in _find_row_extremes(axes)])
        positions, (_, y, z) = positions[indices], surface[indices].T
        samples = sample_array(self._outline_distances, positions)
        distances, gradients = samples[:, 0], samples[:, 1:]
        inside, outside = (
            positions - (distances[:, None] + probe) * gradients for probe in (_PROBE_DISTANCE_PX, -_PROBE_DISTANCE_PX)
        )
        hair_mask, is_face = sample_array(photo.hair_mask, inside), (z > _FACE_MIN_Z_MM) & (y < _FACE_MAX_Y_MM)
        # An outline that the photo's border, a collar or a fringe makes says nothing about the surface.
        is_valid = (sample_array(photo.valid_mask, outside) > 0.99) & (y > _MIN_OUTLINE_Y_MM)
        is_valid &= (hair_mask + sample_array(photo.skin_mask, inside) > 0.5) | (y > 0)
        is_valid &= ~is_face | (hair_mask < 0.5)
        distances = distances - _HAIR_MARGIN_MM * self.pixels_per_mm * smoothstep(hair_mask, 0.2, 0.6)
        return OutlineSamples(indices[is_valid], distances[is_valid], gradients[is_valid], is_face[is_valid])

    def _rotate_to_view(self, points: np.ndarray) -> np.ndarray:
        rotated = to_lens_space(self.head, torch.from_numpy(to_float32(points))).numpy() @ self._rotation.T
        return rotated[..., :2] / (1 - rotated[..., 2:] / get_lens(self.head).distance)

    def _refine_alignment(self, landmarks: np.ndarray, surface: np.ndarray) -> None:
        """Take a robust Gauss-Newton step on the similarity. The outline counts most where depth matters least."""
        outline, scale = self.sample_outline(surface), self.pixels_per_mm
        depth_sigmas = np.where(outline.is_face, _FACE_DEPTH_SIGMA_MM, _HAIR_DEPTH_SIGMA_MM)
        outline_sigmas = np.hypot(_OUTLINE_SIGMA_MM * scale, depth_sigmas * (outline.gradients @ self.depth_motion))
        outline_sigmas *= np.hypot(1, outline.distances_px / (2 * outline_sigmas))
        landmark_errors = self.project_points(landmarks) - self.photo.landmarks[self._is_landmark_visible]
        jacobian = _compute_similarity_jacobian(self._rotate_to_view(surface[outline.indices]))
        outline_rows = np.einsum("ki,kij->kj", outline.gradients, jacobian)
        rows = np.vstack([outline_rows, _compute_similarity_jacobian(self._rotate_to_view(landmarks)).reshape(-1, 4)])
        sigmas = np.append(outline_sigmas, np.full(landmark_errors.size, _LANDMARK_SIGMA_MM * scale))
        errors = np.append(outline.distances_px, landmark_errors)
        cosine, sine, x, y = np.linalg.lstsq(rows / sigmas[:, None], -errors / sigmas, rcond=None)[0]
        self._matrix = self._matrix + to_float32([[cosine, -sine, x], [sine, cosine, y]])


def _compute_similarity_jacobian(positions: np.ndarray) -> np.ndarray:
    """Return (K, 2, 4): the motion of `positions` (K, 2) for the scaled cosine and sine, and the translation."""
    (x, y), ones, zeros = positions.T, np.ones(len(positions)), np.zeros(len(positions))
    return np.array([[x, -y, ones, zeros], [y, x, zeros, ones]]).transpose(2, 0, 1)


def _find_row_extremes(positions: np.ndarray) -> np.ndarray:
    """Return the indices of the leftmost and the rightmost of `positions` (N, 2) in each bin of rows."""
    rows = (positions[:, 1] // _BIN_SIZE_PX).astype(int)
    order = np.lexsort((positions[:, 0], rows))
    starts = np.flatnonzero(np.diff(rows[order], prepend=rows.min() - 1))
    return order[np.concatenate([starts, np.append(starts[1:], len(order)) - 1])]


def _compute_outline_distances(photo: ReferencePhoto, pixels_per_mm: float) -> np.ndarray:
    """Return (S, S, 3): the signed distance in pixels from the head's outline, positive outside, and its gradient."""
    is_person, radius_px = photo.alpha > 0.5, _TIED_HAIR_RADIUS_MM * pixels_per_mm
    is_thick = compute_distance_transform(compute_distance_transform(~is_person) > radius_px) <= radius_px + 1
    is_head = is_person & (is_thick | (photo.hair_mask < photo.skin_mask))
    distances = compute_distance_transform(is_head) - compute_distance_transform(~is_head)
    smooth = blur_array(distances, _GRADIENT_SIGMA_PX)
    return np.dstack([distances, *(cv2.Sobel(smooth, -1, dx, 1 - dx, scale=1 / 8) for dx in (1, 0))])
