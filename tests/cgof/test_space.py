"""The field's camera, and its alignment with head space."""

import pytest
import torch

from cgof.space import (
    FIELD_CENTER_MM,
    PORTRAIT_CAMERA,
    PORTRAIT_FOV_DEGREES,
    FieldCamera,
    fit_field_alignment,
    make_normalized_pixel_grid,
    to_field_space,
)
from mostgan.render.rotation import euler_angles_to_matrix
from tests.analytic_fields import FRONTAL_ROTATION, PAPER_CAMERA


def test_ray_points_project_to_their_pixels():
    rotation = euler_angles_to_matrix(torch.tensor([[35.0, -12, 5]]))
    pixel_positions = make_normalized_pixel_grid(3, rotation.device)
    origins, directions = PAPER_CAMERA.generate_rays(pixel_positions, rotation)
    expected = torch.cat([pixel_positions, torch.full((9, 1), 0.93)], 1)
    assert torch.allclose(PAPER_CAMERA.project_points(origins + 0.93 * directions, rotation)[0], expected, atol=1e-5)


def test_alignment_is_exact_for_portrait_camera_and_within_one_pixel_for_paper_camera(editor):
    landmarks = editor.prior.interpolate_at_landmarks(editor.prior.mean)
    portrait_alignment = fit_field_alignment(landmarks, FieldCamera(PORTRAIT_FOV_DEGREES, 0, 2))
    assert portrait_alignment.tolist() == pytest.approx([*FIELD_CENTER_MM, 900], abs=0.01)
    field_landmarks = to_field_space(landmarks, fit_field_alignment(landmarks, PAPER_CAMERA))
    positions = PAPER_CAMERA.project_points(field_landmarks, FRONTAL_ROTATION[0])[:, :2]
    expected_positions = PORTRAIT_CAMERA.project(landmarks - torch.tensor(FIELD_CENTER_MM))[:, :2]
    assert 256 * (positions - expected_positions).norm(dim=1).mean() < 1
