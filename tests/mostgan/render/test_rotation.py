import pytest
import torch

from mostgan.render.rotation import euler_angles_to_matrix, matrix_to_euler_angles


def test_euler_angles_follow_sign_convention_and_round_trip():
    forward, up = torch.tensor([0.0, 0, 1]), torch.tensor([0.0, 1, 0])
    yaw, pitch, roll = euler_angles_to_matrix(30 * torch.eye(3))
    assert (yaw @ forward)[0] == (pitch @ forward)[1] == (roll @ up)[0] == pytest.approx(0.5)
    angles = torch.tensor([[20.0, -15, 40], [-110, 10, -5]])
    assert torch.allclose(matrix_to_euler_angles(euler_angles_to_matrix(angles)), angles, atol=1e-3)
