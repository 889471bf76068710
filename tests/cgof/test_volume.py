"""The volume renderer, on analytic fields."""

import math

import pytest
import torch

from cgof.volume import SURFACE_BAND_THICKNESS, compute_compositing_weights, rays_to_image, render_volume
from tests.analytic_fields import FRONTAL_ROTATION, PAPER_CAMERA, make_depth_map, make_half_space_field


def test_weights_follow_rendering_equation_and_last_sample_is_opaque():
    depths = torch.tensor([0.0, 1, 3, 4])
    density = torch.tensor([math.log(2), math.log(2), -5, 0])
    assert compute_compositing_weights(depths, density, 10).tolist() == pytest.approx([1 / 2, 3 / 8, 0, 1 / 8])


def test_surface_samples_follow_mesh_and_volume_samples_follow_density():
    mesh_depth = make_depth_map(0.95)
    mesh_depth[..., 2:] = 0
    rendering = render_volume(make_half_space_field(-0.045), PAPER_CAMERA, FRONTAL_ROTATION, mesh_depth)
    volume_depths, surface_depths = (rays_to_image(samples.depths) for samples in rendering.sample_sets)
    band_depths = torch.linspace(0.95 - SURFACE_BAND_THICKNESS / 2, 0.95 + SURFACE_BAND_THICKNESS / 2, 12)
    assert torch.allclose(surface_depths[0, :, 0, 0], band_depths)
    assert ((volume_depths - 1.045).abs() < 0.03).all()
    assert ((surface_depths[..., 2:] - 1.045).abs() < 0.01).all()
    assert rendering.weights.sum(2) == pytest.approx(torch.ones(1, 16))
    assert (rendering.expected_depth - 1.045).abs().max() < 0.004


def test_empty_ray_returns_farthest_sample():
    rendering = render_volume(make_half_space_field(-9), PAPER_CAMERA, FRONTAL_ROTATION, make_depth_map(0.0))
    assert not rendering.foreground_weights.any()
    assert torch.equal(rendering.expected_depth, rendering.depths.amax(2))
