"""Propagate the hair mask to each profile in 5° steps, as in the paper's Figure 3.

At each step the head's geometry warps the mask to the new view, and the prior of hair masks regularizes it. Points that
the step reveals take the regularized value, and count as known in the next.
"""

import math

import torch
from torch import Tensor

from mostgan.hair.generator import HAIR_PRIOR_SIZE_PX
from mostgan.imaging.arrays import smoothstep
from mostgan.render.filters import sample_image
from mostgan.render.interpolate import fragments
from mostgan.render.rotation import euler_angles_to_matrix

PROPAGATION_STEP_DEGREES = 5
_LANDMARK_CENTROID_MM = torch.tensor([0.0, -5, 72])  # the center of the prior's crops
_CAMERA_DISTANCE_MM = 500
_UNKNOWN_PIXEL_WEIGHT = 0.15
_RIDGE_PENALTY = 0.3
_CROWN_FADE_MM = (90, 60)
_REVEAL_COSINE_RANGE = (0.55, 0.7)
_PRIOR_MASK_RANGE = (0.15, 0.75)
_PRIOR_BLEND_WEIGHT = 0.4  # the prior's pixels are 8 mm wide, too coarse to define a hairline alone


def propagate_hair_mask(
    prior: Tensor, points: Tensor, triangles: Tensor, hair_mask: Tensor, confidence: Tensor, crop_side_mm: float
) -> Tensor:
    """Return the (N,) hair mask on `points` (N, 3), from an initial `hair_mask` and the photo's `confidence` in it.

    `prior` is `HairGenerator.mask_prior`, and `crop_side_mm` is the width of a head crop.
    """
    size = HAIR_PRIOR_SIZE_PX
    pixel_scale = torch.tensor([size / crop_side_mm, -size / crop_side_mm, -1])
    pixel_offset = torch.tensor([size / 2, size / 2, _CAMERA_DISTANCE_MM])
    longitude = torch.atan2(points[:, 0], points[:, 2])
    below_crown = smoothstep(points[:, 1], *_CROWN_FADE_MM)
    for sign in (-1, 1):
        for yaw in range(PROPAGATION_STEP_DEGREES, 91, PROPAGATION_STEP_DEGREES):
            rotation = euler_angles_to_matrix(torch.tensor([sign * yaw, 0.0, 0]))
            projected = (points - _LANDMARK_CENTROID_MM) @ rotation.T * pixel_scale + pixel_offset
            visible = fragments(projected, triangles, (size, size), perspective=False)
            values = visible.interpolate(torch.stack([hair_mask, 1 - confidence], 1))
            mask_pixels, uncertainty = visible.image(values).flatten(0, 1).T
            regularized = _project_onto_prior(prior, mask_pixels, uncertainty)
            prior_mask = sample_image(regularized.view(1, size, size), projected[:, :2].T)[0]
            # Near the outline a pixel is part background, so a point is revealed only once it faces the camera.
            facing = (longitude + math.radians(sign * yaw)).cos() * below_crown
            revealed = (1 - confidence) * smoothstep(facing, *_REVEAL_COSINE_RANGE)
            hair_mask = hair_mask.lerp(smoothstep(prior_mask, *_PRIOR_MASK_RANGE), _PRIOR_BLEND_WEIGHT * revealed)
            confidence = confidence + revealed
    return hair_mask


def _project_onto_prior(prior: Tensor, mask: Tensor, uncertainty: Tensor) -> Tensor:
    """Fit `prior` to the flattened `mask` by ridge regression, with less weight where `uncertainty` is 1."""
    mean, basis = prior[0].flatten(), prior[1:].flatten(1)
    weighted_basis = basis * (1 - (1 - _UNKNOWN_PIXEL_WEIGHT) * uncertainty)
    hessian = weighted_basis @ basis.T + _RIDGE_PENALTY * torch.eye(len(basis))
    return mean + torch.linalg.solve(hessian, weighted_basis @ (mask - mean)) @ basis
