"""The losses of the cGOF paper's Table 1, on analytic fields."""

import math

import pytest
import torch

from cgof.volume import render_volume
from tests.analytic_fields import FRONTAL_ROTATION, PAPER_CAMERA, make_depth_map, make_field, make_half_space_field
from train.objectives.field_losses import (
    compute_background_regularizer,
    compute_depth_smoothness_loss,
    compute_distance_regularizer,
    compute_landmark_loss,
    compute_normal_smoothness_loss,
    compute_warp_loss,
)


def render_frontal_view(field, mesh_depth):
    return render_volume(field, PAPER_CAMERA, FRONTAL_ROTATION, mesh_depth)


def test_distance_regularizer_penalizes_weight_far_from_mesh():
    mesh_depth = make_depth_map(1.0)
    aligned = render_frontal_view(make_half_space_field(0), mesh_depth)
    displaced = render_frontal_view(make_half_space_field(0.05), mesh_depth)
    assert compute_distance_regularizer(aligned, mesh_depth, PAPER_CAMERA, 1) < 1e-6
    expected = math.expm1(20 * (1 - displaced.expected_depth[0, 0].item() - 0.0006)) / 24
    assert compute_distance_regularizer(displaced, mesh_depth, PAPER_CAMERA, 1) == pytest.approx(expected, rel=1e-3)
    assert compute_distance_regularizer(displaced, mesh_depth, PAPER_CAMERA, 0) == 0
    assert compute_distance_regularizer(displaced, make_depth_map(0.0), PAPER_CAMERA, 1) == 0


def test_background_regularizer_penalizes_only_density_in_front_of_face():
    mesh_depth = make_depth_map(1.0, 2)
    mesh_depth[..., 1] = 0

    def render_with_background(background_z):
        field = make_field(lambda points: 1e6 * (points[..., 2] < torch.where(points[..., 0] > 0, background_z, 0)))
        return render_frontal_view(field, mesh_depth)

    assert compute_background_regularizer(render_with_background(-0.05), mesh_depth, PAPER_CAMERA) == 0
    rendering = render_with_background(0.065)
    background_depth = rendering.expected_depth[0, 1]
    max_face_z = 1 - rendering.depths[0, ::2].min()
    near_sample_count = (rendering.depths[0, 1] < 0.988).sum()
    front_sample_count = (1 - rendering.depths[0, 1] > max_face_z).sum()
    expected = (0.988 - background_depth) / near_sample_count + (1 - background_depth - max_face_z) / front_sample_count
    loss = compute_background_regularizer(rendering, mesh_depth, PAPER_CAMERA)
    assert loss == pytest.approx(expected.item(), rel=1e-3)


def test_landmark_loss_includes_pixel_and_depth_errors():
    landmarks = torch.tensor([[[0.0, 0, 0.02], [0, 0, 0.02]]])
    inner_indices = torch.tensor([1])
    positions = PAPER_CAMERA.project_points(landmarks, FRONTAL_ROTATION)[..., :2]

    def compute_loss(detected_positions, depth):
        depth_map = make_depth_map(depth)
        return compute_landmark_loss(
            detected_positions, landmarks, depth_map, inner_indices, PAPER_CAMERA, FRONTAL_ROTATION
        )

    assert compute_loss(positions, 0.98) < 1e-5
    assert compute_loss(positions, 1.01) == pytest.approx(0.01, abs=1e-5)
    positions[0, 0] += 4 / 256
    assert compute_loss(positions, 0.98) == pytest.approx(2, abs=1e-4)


def test_warp_loss_is_minimal_when_field_follows_flow():
    def make_translated_field(z_offset, color_offset=0.0):
        return make_field(
            lambda points: 100 * (z_offset - points[..., 2]),
            lambda points: points - torch.tensor([0, 0, z_offset]) + color_offset,
        )

    rendering = render_frontal_view(make_translated_field(0), make_depth_map(1.0))
    flow = torch.tensor([0, 0, 0.01]).view(1, 3, 1, 1).expand(1, 3, 4, 4)
    valid_mask = torch.ones(1, 1, 4, 4)

    def compute_loss(target_field, mask):
        return compute_warp_loss(rendering, target_field, flow, mask, PAPER_CAMERA)

    assert compute_loss(make_translated_field(0.01), valid_mask) == pytest.approx(9e-4, abs=1e-5)
    assert compute_loss(make_translated_field(0.01, 0.1), valid_mask) == pytest.approx(0.7, abs=1e-3)
    assert compute_loss(make_translated_field(0), valid_mask) > 2
    assert compute_loss(make_translated_field(0), 0 * valid_mask) == 0


def test_normal_smoothness_is_zero_on_plane_and_matches_sphere_curvature():
    surface_points = 0.02 * torch.nn.functional.normalize(torch.randn(1, 4000, 3), dim=2)
    rng = torch.Generator().manual_seed(0)
    plane_field = make_field(lambda points: -1e3 * points[..., 2])
    assert compute_normal_smoothness_loss(plane_field, surface_points, rng) < 1e-8
    sphere_field = make_field(lambda points: -1e3 * points.norm(dim=3))
    expected = (0.001 / 0.02) ** 2 * 2 / 9
    assert compute_normal_smoothness_loss(sphere_field, surface_points, rng) == pytest.approx(expected, rel=0.05)


def test_depth_smoothness_weights_background_twice():
    depth_ramp = 0.01 * torch.arange(4.0).expand(1, 1, 4, 4)
    assert compute_depth_smoothness_loss(depth_ramp, make_depth_map(1.0)) == pytest.approx(1e-4)
    assert compute_depth_smoothness_loss(depth_ramp, make_depth_map(0.0)) == pytest.approx(2e-4)
