"""The losses of cGOF's Table 1 that act on the radiance field. Lengths are in field units."""

import torch
from torch import Tensor
from torch.nn import functional

from cgof.space import FIELD_IMAGE_SIZE_PX, FieldCamera
from cgof.volume import RadianceField, RaySamples, VolumeRendering, composite_ray_samples, rays_to_image
from mostgan.render.filters import blur_gaussian
from train.objectives.statistics import compute_masked_mean

_FINITE_DIFFERENCE_STEP = 0.001  # to the neighboring normal, and across a central difference of densities
_MAX_MARGIN_REDUCTION = 0.995  # the fraction of the depth range that the distance regularizer finally penalizes
_DISTANCE_PENALTY_RATE = 20  # the exponent's slope, per field unit
_FOREGROUND_DEPTH_FRACTION = 0.9  # of the way from the near plane to the face; nearer density is penalized
_WARP_BLUR_RADIUS_PX = 2
_WARP_BLUR_SIGMA_PX = 2


def compute_distance_regularizer(
    rendering: VolumeRendering, mesh_depth: Tensor, camera: FieldCamera, mesh_guidance: float
) -> Tensor:
    """Penalize compositing weight far from `mesh_depth` (B, 1, R, R), on the rays that hit the mesh.

    As `mesh_guidance` goes from 0 to 1, the unpenalized margin shrinks from the depth range to the surface band.
    """
    surface_depth = mesh_depth.flatten(1)[..., None]
    hits_mesh = surface_depth > 0
    margin = (camera.far - camera.near) * (1 - _MAX_MARGIN_REDUCTION * mesh_guidance)
    excess = ((rendering.depths.detach() - surface_depth).abs() - margin / 2).clamp(min=0) * hits_mesh
    return compute_masked_mean(rendering.weights * (_DISTANCE_PENALTY_RATE * excess).expm1(), hits_mesh.float())


def compute_background_regularizer(rendering: VolumeRendering, mesh_depth: Tensor, camera: FieldCamera) -> Tensor:
    """Penalize weight nearer to the camera than the face, or in front of it, on the rays that miss the mesh."""
    surface_depth = mesh_depth.flatten(1)[..., None]
    hits_mesh = surface_depth > 0
    sample_z = torch.cat([samples.points[..., 2] for samples in rendering.sample_sets], 2).detach()
    min_surface_depth = surface_depth.where(hits_mesh, camera.far).amin((1, 2), True)
    min_depth = camera.near + _FOREGROUND_DEPTH_FRACTION * (min_surface_depth - camera.near)
    max_z = sample_z.where(hits_mesh, -1).amax((1, 2), True)
    penalties = []
    for signed_excess in (min_depth - rendering.depths.detach(), sample_z - max_z):
        excess = signed_excess.clamp(min=0) * ~hits_mesh
        penalties.append((rendering.weights * excess).sum() / (excess > 0).sum().clamp(min=1))
    return torch.stack(penalties).sum()


def unproject_points(depth: Tensor, positions: Tensor, camera: FieldCamera, rotation: Tensor) -> Tensor:
    """Return the field points (B, L, 3) at the normalized `positions` (B, L, 2) of `depth` (B, 1, R, R)."""
    sampled_depth = functional.grid_sample(depth, 2 * positions[:, None] - 1, "bilinear", "border", False)
    origins, directions = camera.generate_rays(positions, rotation)
    return origins + sampled_depth.flatten(1)[..., None] * directions


def compute_landmark_loss(
    detected_positions: Tensor,
    mesh_landmarks: Tensor,
    depth: Tensor,
    inner_indices: Tensor,
    camera: FieldCamera,
    rotation: Tensor,
) -> Tensor:
    """Compare `detected_positions` (B, L, 2) with `mesh_landmarks` (B, L, 3) in pixels, and `inner_indices` in 3D."""
    projected_positions = camera.project_points(mesh_landmarks, rotation)[..., :2]
    pixel_error = FIELD_IMAGE_SIZE_PX * (detected_positions - projected_positions).abs().mean()
    inner_points = unproject_points(depth, detected_positions[:, inner_indices].detach(), camera, rotation)
    return pixel_error + (inner_points - mesh_landmarks[:, inner_indices]).abs().mean()


def _compute_charbonnier_penalty(error: Tensor) -> Tensor:
    return (error.square() + 1e-8).sqrt()


def compute_warp_loss(
    rendering: VolumeRendering,
    target_field: RadianceField,
    flow: Tensor,
    valid_mask: Tensor,
    camera: FieldCamera,
    density_scale: float | Tensor = 1.0,
) -> Tensor:
    """Compare `rendering` with `target_field`, of another expression, at points offset by `flow` (B, 3, R, R).

    `valid_mask` (B, 1, R, R) is 0 where only the target's mesh is visible. `density_scale` multiplies the densities.
    """
    offsets = flow.flatten(2).mT[:, :, None]
    ray_weights = valid_mask.flatten(1)[..., None]
    warped_volume_samples, warped_surface_samples = (
        RaySamples(samples.depths, samples.points + offsets, *target_field(samples.points + offsets))
        for samples in rendering.sample_sets
    )
    warped_sets = (warped_volume_samples, warped_surface_samples)
    sample_loss = torch.zeros((), device=flow.device)
    for samples, warped in zip(rendering.sample_sets, warped_sets, strict=True):
        feature_error = _compute_charbonnier_penalty(samples.query_features(None) - warped.query_features(None)).sum(3)
        density_error = _compute_charbonnier_penalty(density_scale * (samples.density - warped.density))
        sample_loss = sample_loss + compute_masked_mean(feature_error + density_error, ray_weights)
    image, warped_image = (
        blur_gaussian(rays_to_image(rays.integrate_features(rays.weights)), _WARP_BLUR_SIGMA_PX, _WARP_BLUR_RADIUS_PX)
        for rays in (rendering, composite_ray_samples(warped_sets, camera))
    )
    return sample_loss + compute_masked_mean(_compute_charbonnier_penalty(image - warped_image), valid_mask)


def compute_normal_smoothness_loss(field: RadianceField, points: Tensor, rng: torch.Generator) -> Tensor:
    """Compare the normals of `field` at `points` (B, N, 3) with those at random neighbors.

    Central differences approximate the gradient, so no second derivative is needed.
    """
    directions = functional.normalize(torch.randn(points.shape, generator=rng, device=points.device), dim=2)
    neighbors = points + _FINITE_DIFFERENCE_STEP * directions
    half_steps = _FINITE_DIFFERENCE_STEP / 2 * torch.eye(3).to(points)
    stencil = torch.stack([points, neighbors], 2)[..., None, :] + torch.cat([half_steps, -half_steps])
    differences = field(stencil.flatten(2, 3))[0].unflatten(2, (2, 2, 3)).diff(dim=3)[..., 0, :]
    normals = differences / (differences.square().sum(3, keepdim=True) + 1e-6).sqrt()
    return normals.diff(dim=2).square().mean()


def compute_depth_smoothness_loss(depth: Tensor, mesh_depth: Tensor) -> Tensor:
    """Penalize the gradient of `depth` (B, 1, R, R) everywhere, and a second time where `mesh_depth` is 0."""
    squared_gradient = depth.diff(dim=3)[..., :-1, :].square() + depth.diff(dim=2)[..., :-1].square()
    background_mask = (mesh_depth[..., :-1, :-1] == 0).float()
    return squared_gradient.mean() + compute_masked_mean(squared_gradient, background_mask)
