"""Correct a bust's depths, which one photo barely constrains, with the head prior and with real profiles."""

import numpy as np
import torch
from torch import Tensor

from mostgan.bust.grid import NECK_AXIS_Z_MM, BustGrid, blur_cylindrical, rasterize_side_silhouette
from mostgan.exemplars.side_bank import PROFILE_HEIGHTS_MM
from mostgan.exemplars.side_view import ROW_HEIGHTS_MM, interpolate_rows, measure_outline
from mostgan.head.fit import Head
from mostgan.head.prior import HeadPrior
from mostgan.imaging.arrays import smoothstep, to_float32
from mostgan.imaging.filters import blur_array

_FITTED_DEPTH_WEIGHT = 0.4  # the fraction that is kept of the difference between fitted and mean depths
_RECENTERING_Z_MM = (-60, 20)  # the landmarks' mean offset is removed from the front of the head only
_DEPTH_PRIOR_DEGREES = (15, 50)  # of the photo's pose, over which the offsets fade out

#: Heights, and the x at each where the offsets end: the side views are aligned on the corners of mouth, nose and eye.
_FACE_HALF_WIDTHS_MM = (-80, -45, -12, 8, 33, 75), (50, 40, 34, 38, 52, 68)
_FACE_TOP_Y_MM, _FACE_BACK_Z_MM = (150, 90), (10, 60)
_NECK_SIGMA_CELLS = 3

_MAX_HAIR_OFFSET_MM = 16
_NOSE_CLEARANCE_MM = 10  # by which a quiff stays behind the tip of the nose
_NOSE_HALF_HEIGHT_MM = 30
_MIN_OUTLINE_DEPTH_MM = 40
_OUTLINE_SIGMA_PX, _HAIR_SIGMA_CELLS = 12, 2
_CROWN_Y_MM, _NAPE_Y_MM = (50, 110), (-70, -30)
_BACK_DEPTH_FRACTION_RANGE = (0.4, -0.15)


def regularize_depth(prior: HeadPrior, head: Head) -> Tensor:
    """Return the mesh (V, 3) of `head` in head space, moved along the camera's rays toward the mean head's depths."""
    offsets = (prior.mean - head.neutral_vertices) @ head.rotation[2]
    landmark_offset = prior.interpolate_at_landmarks(offsets[:, None]).mean()
    offsets = offsets - landmark_offset * smoothstep(prior.mean[:, 2], *_RECENTERING_Z_MM)
    return move_along_rays(head, head.compute_expressed_vertices(prior), (1 - _FITTED_DEPTH_WEIGHT) * offsets)


def apply_depth_offsets(head: Head, points: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Add `offsets` (...,) to the z of `points` (..., 3), except as far as the pose of `head` reveals their depth."""
    weight = smoothstep(head.rotation[2, 2], *np.cos(np.radians(_DEPTH_PRIOR_DEGREES[::-1])))
    weighted_offsets = weight * torch.from_numpy(to_float32(offsets))
    return move_along_rays(head, torch.from_numpy(to_float32(points)), weighted_offsets).numpy()


def move_along_rays(head: Head, points: Tensor, offsets: Tensor) -> Tensor:
    """Move `points` (..., 3) in head space by `offsets` (...,) toward the camera, along its rays."""
    points = points @ head.rotation.T
    return head.camera.unproject_pixels(head.camera.project(points)[..., :2], points[..., 2] + offsets) @ head.rotation


def compute_face_offsets(points: np.ndarray, profile: np.ndarray) -> np.ndarray:
    """Return z offsets at `points` (..., 3): `profile`, from `SideBank.predict_profile`, fading out to the sides."""
    x, y, z = np.moveaxis(points, -1, 0)
    return (
        to_float32(np.interp(y, PROFILE_HEIGHTS_MM, profile))
        * smoothstep(y, *_FACE_TOP_Y_MM)
        * smoothstep(abs(x) / to_float32(np.interp(y, *_FACE_HALF_WIDTHS_MM)), 1, 0)
        * smoothstep(z, *_FACE_BACK_Z_MM)
    )


def compute_neck_offsets(grid: BustGrid, surface: np.ndarray, axis_z: float, aspect_ratio: float) -> np.ndarray:
    """Return a grid map of z offsets that move the neck of `surface` to `axis_z`, and give it `aspect_ratio`."""
    offsets = axis_z - NECK_AXIS_Z_MM + (aspect_ratio - 1) * (surface[..., 2] - NECK_AXIS_Z_MM)
    return blur_cylindrical(to_float32(grid.neck_mask), _NECK_SIGMA_CELLS) * (1 - grid.face_mask) * offsets


def compute_hair_offsets(surface: np.ndarray, target_outline: np.ndarray) -> np.ndarray:
    """Return a grid map of z offsets that give `surface` the side `target_outline` (H, 2), scaled to its height."""
    _, y, z = surface.transpose(2, 0, 1)
    outline = measure_outline(rasterize_side_silhouette(surface))
    scaled_heights = ROW_HEIGHTS_MM * _get_top_height(target_outline) / _get_top_height(outline)
    target_heights = np.where(ROW_HEIGHTS_MM > 0, scaled_heights, ROW_HEIGHTS_MM)
    back, front = (interpolate_rows(edge, ROW_HEIGHTS_MM) for edge in outline.T)
    target_back, target_front = (interpolate_rows(edge, target_heights) for edge in target_outline.T)
    nose_z = front[abs(ROW_HEIGHTS_MM) < _NOSE_HALF_HEIGHT_MM].max()
    back_offsets = _sample_edge_offsets(target_back - back, y)
    front_offsets = _sample_edge_offsets(target_front.clip(max=nose_z - _NOSE_CLEARANCE_MM) - front, y)

    back_z, front_z = interpolate_rows(back, y), interpolate_rows(front, y)
    depth_fraction = ((z - back_z) / (front_z - back_z).clip(min=_MIN_OUTLINE_DEPTH_MM)).clip(0, 1)
    crown_offsets = back_offsets + depth_fraction * (front_offsets - back_offsets)
    # Below the crown only the back moves, so that the ears and the face stay fixed.
    lower_offsets = back_offsets * smoothstep(depth_fraction, *_BACK_DEPTH_FRACTION_RANGE) * smoothstep(y, *_NAPE_Y_MM)
    offsets = lower_offsets + smoothstep(y, *_CROWN_Y_MM) * (crown_offsets - lower_offsets)
    return blur_cylindrical(to_float32(offsets), _HAIR_SIGMA_CELLS)


def _get_top_height(outline: np.ndarray) -> float:
    return ROW_HEIGHTS_MM[np.isfinite(outline[:, 0])][0]


def _sample_edge_offsets(row_offsets: np.ndarray, heights: np.ndarray) -> np.ndarray:
    """Clamp and smooth `row_offsets` (H,), one per row of the side view, and sample them at `heights`."""
    clamped = row_offsets.clip(-_MAX_HAIR_OFFSET_MM, _MAX_HAIR_OFFSET_MM)
    return interpolate_rows(blur_array(clamped[:, None], _OUTLINE_SIGMA_PX)[:, 0], heights)
