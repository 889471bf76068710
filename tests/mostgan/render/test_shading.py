import pytest
import torch

from mostgan.render.camera import direction
from mostgan.render.rotation import euler_angles_to_matrix
from mostgan.render.shading import directional_light, evaluate_sh_basis, phong, rotate_light, shade


def test_spherical_harmonics_are_orthonormal_and_rotate_with_light():
    normals = torch.nn.functional.normalize(torch.randn(200_000, 3, generator=torch.Generator().manual_seed(0)), dim=1)
    basis = evaluate_sh_basis(normals)
    assert torch.allclose(basis.T @ basis * 4 * torch.pi / len(basis), torch.eye(9), atol=0.02)
    light_direction = direction(20, 50)
    light = directional_light(light_direction)[:, None]
    assert (shade(normals, light)[:, 0] - (normals @ light_direction).clamp(min=0)).abs().max() < 0.1
    rotated_light = directional_light(euler_angles_to_matrix(torch.tensor([0, 0, 70.0])) @ light_direction)
    assert torch.allclose(rotate_light(light, 70)[:, 0], rotated_light, atol=1e-5)


def test_phong_attenuates_with_distance_and_peaks_at_reflection_angle():
    points = torch.tensor([[0.0, 0, 0], [0, 0, -100], [0, 0, 0], [0, 0, 0]])
    normals = torch.stack([direction(0, 0), direction(0, 0), direction(60, 0), direction(180, 0)])
    diffuse, specular = phong(points, normals, torch.tensor([0.0, 0, 100]), 10)
    assert diffuse.tolist() == pytest.approx([1, 0.25, 0.5, 0], abs=1e-5)
    assert specular.tolist() == pytest.approx([1, 0.25, 0, 0], abs=1e-5)
