"""The mesh-guided sampler and the volume renderer, which both presets share. Lengths are in field units."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from cgof.space import FieldCamera, make_normalized_pixel_grid

RAY_SAMPLE_COUNT = 12  # per ray in each set: coarse, volume and surface
SURFACE_BAND_THICKNESS = 0.0012  # the depth range of the surface samples
_MAX_OPTICAL_DEPTH = 30
_MIN_INTERVAL_WEIGHT = 0.004

#: Maps None to each point's features (B, N, K, C), and weights (B, N, K) to their weighted sums (B, N, C).
FeatureQuery = Callable[[Tensor | None], Tensor]
#: Maps points (B, N, K, 3) to their raw densities (B, N, K) and their features.
RadianceField = Callable[[Tensor], tuple[Tensor, FeatureQuery]]


class RaySamples(NamedTuple):
    """One set of 12 samples on each of N rays."""

    depths: Tensor  # (B, N, 12)
    points: Tensor  # (B, N, 12, 3)
    density: Tensor  # (B, N, 12) raw, so possibly negative
    query_features: FeatureQuery


class VolumeRendering(NamedTuple):
    sample_sets: tuple[RaySamples, RaySamples]  # the volume samples, then the surface samples
    weights: Tensor  # (B, N, 24) in that order; they sum to 1
    background_mask: Tensor  # (B, N, 24) 1 at the farthest sample, which is the background

    @property
    def depths(self) -> Tensor:
        return torch.cat([samples.depths for samples in self.sample_sets], 2)

    @property
    def expected_depth(self) -> Tensor:
        """The weighted mean (B, N) of `depths`."""
        return (self.weights * self.depths).sum(2)

    @property
    def foreground_weights(self) -> Tensor:
        """`weights` (B, N, 24) with the background sample's set to 0."""
        return self.weights * (1 - self.background_mask)

    def integrate_features(self, weights: Tensor) -> Tensor:
        """Return the sums (B, N, C) of the samples' features, weighted by `weights` (B, N, 24)."""
        volume_samples, surface_samples = self.sample_sets
        volume_weights, surface_weights = weights.chunk(2, 2)
        return volume_samples.query_features(volume_weights) + surface_samples.query_features(surface_weights)


def rays_to_image(values: Tensor) -> Tensor:
    """Reshape `values` (B, R², C) to (B, C, R, R)."""
    return values.unflatten(1, (round(values.shape[1] ** 0.5), -1)).permute(0, 3, 1, 2)


def compute_compositing_weights(depths: Tensor, density: Tensor, max_interval: float) -> Tensor:
    """Return the weights of sorted samples (..., K), with intervals clamped to `max_interval`. The last is opaque."""
    optical_depth = (density[..., :-1].relu() * depths.diff().clamp(max=max_interval)).cumsum(-1)
    transmittance = functional.pad((-optical_depth.clamp(max=_MAX_OPTICAL_DEPTH)).exp(), (1, 0), value=1)
    return transmittance - functional.pad(transmittance[..., 1:], (0, 1))


def sample_inverse_cdf(depths: Tensor, weights: Tensor, quantiles: Tensor) -> Tensor:
    """Return the depths at `quantiles` (..., 12) of `weights`, each of which applies to both adjacent intervals."""
    weights = functional.pad(weights[..., :-1], (0, 1))
    cdf = (weights[..., 1:] + weights[..., :-1] + _MIN_INTERVAL_WEIGHT).cumsum(-1)
    cdf = functional.pad(cdf / cdf[..., -1:], (1, 0))
    upper_index = torch.searchsorted(cdf, quantiles.contiguous(), right=True).clamp(1, RAY_SAMPLE_COUNT - 1)
    lower_index = upper_index - 1
    lower_cdf, upper_cdf = cdf.gather(-1, lower_index), cdf.gather(-1, upper_index)
    fraction = (quantiles - lower_cdf) / (upper_cdf - lower_cdf)
    return depths.gather(-1, lower_index).lerp(depths.gather(-1, upper_index), fraction)


def composite_ray_samples(sample_sets: tuple[RaySamples, RaySamples], camera: FieldCamera) -> VolumeRendering:
    depths, order = torch.cat([samples.depths for samples in sample_sets], 2).sort(stable=True)
    density = torch.cat([samples.density for samples in sample_sets], 2).gather(2, order)
    weights = compute_compositing_weights(depths, density, (camera.far - camera.near) / RAY_SAMPLE_COUNT)
    zeros = torch.zeros_like(weights)
    return VolumeRendering(sample_sets, zeros.scatter(2, order, weights), zeros.scatter(2, order[..., -1:], 1))


def render_volume(
    field: RadianceField,
    camera: FieldCamera,
    rotation: Tensor,
    mesh_depth: Tensor,
    guidance_weight: float = 1.0,
    noise_std: float = 0.0,
    rng: torch.Generator | None = None,
) -> VolumeRendering:
    """Render one ray per pixel of `mesh_depth` (B, 1, R, R), which is 0 where the ray misses the mesh.

    The surface samples are interpolated by `guidance_weight` toward a thin band about the mesh. With `rng`, the
    samples are jittered, and Gaussian noise of `noise_std` is added to the density.
    """
    device = rotation.device
    origins, directions = camera.generate_rays(make_normalized_pixel_grid(mesh_depth.shape[-1], device), rotation)
    surface_depth = mesh_depth.flatten(1)[..., None]
    max_interval = (camera.far - camera.near) / RAY_SAMPLE_COUNT
    sample_indices = torch.arange(RAY_SAMPLE_COUNT, device=device)

    def make_stratified_quantiles() -> Tensor:
        offsets = 0.5 if rng is None else torch.rand(surface_depth.shape, generator=rng, device=device)
        return ((sample_indices + offsets) / RAY_SAMPLE_COUNT).expand(*surface_depth.shape[:2], -1)

    def sample_field(depths: Tensor) -> RaySamples:
        # With each coordinate contiguous in memory, arithmetic on the points is several times faster.
        xyz = [torch.addcmul(origins[..., axis, None], depths, directions[..., axis, None]) for axis in range(3)]
        points = torch.stack(xyz, 1).movedim(1, 3)
        density, query_features = field(points)
        if noise_std and rng is not None:
            density = density + noise_std * torch.randn(density.shape, generator=rng, device=device)
        return RaySamples(depths, points, density, query_features)

    def resample_depths(samples: RaySamples) -> Tensor:
        weights = compute_compositing_weights(samples.depths, samples.density.detach(), max_interval)
        return sample_inverse_cdf(samples.depths, weights, make_stratified_quantiles())

    with torch.no_grad():
        coarse_samples = sample_field(camera.near + (camera.far - camera.near) * make_stratified_quantiles())
    volume_samples = sample_field(resample_depths(coarse_samples))
    band_depths = surface_depth + SURFACE_BAND_THICKNESS * (sample_indices / (RAY_SAMPLE_COUNT - 1) - 0.5)
    guided_depths = resample_depths(volume_samples).lerp(band_depths, guidance_weight * (surface_depth > 0).float())
    return composite_ray_samples((volume_samples, sample_field(guided_depths)), camera)
