import pytest
import torch

from mostgan import ACTIONS
from mostgan.render.camera import Camera
from mostgan.render.rotation import euler_angles_to_matrix


@pytest.mark.parametrize("angles", [(0.0, 0.0, 0.0), (35.0, -12.0, 20.0), (-60.0, 15.0, -8.0)])
def test_fit_recovers_known_pose_and_expression(editor, angles):
    prior = editor.prior
    jaw_index = ACTIONS.index("jaw_open")
    expression = torch.zeros(52).index_fill(0, torch.tensor(jaw_index), 0.5)
    shape = 0.6 * torch.randn(len(prior.shape_basis), generator=torch.Generator().manual_seed(1))
    landmarks = prior.interpolate_at_landmarks(prior(shape, expression))
    points = Camera(300, 200, 1.7).project(landmarks @ euler_angles_to_matrix(torch.tensor(angles)).T)
    head = editor.models.face_encoder.fitter((points * torch.tensor([1, 1, 1.7])).numpy(), expression.numpy())
    assert head.angles == pytest.approx(angles, abs=2.5)
    assert head.expression[jaw_index] == pytest.approx(0.5, abs=0.12)
    assert head.landmark_error_mm < 0.6
