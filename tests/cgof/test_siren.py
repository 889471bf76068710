"""The paper's SIREN field."""

import torch

from cgof.latent import LATENT_SIZE
from cgof.model import FIELD_MODEL_CONFIGS, FieldModel
from mostgan.render.rotation import euler_angles_to_matrix
from tests.analytic_fields import PAPER_CAMERA


def test_color_is_independent_of_view_direction():
    siren = FieldModel(**FIELD_MODEL_CONFIGS["paper"]).siren
    point = torch.tensor([[[[0.01, 0.02, 0.03]]]])
    latent = torch.randn(1, LATENT_SIZE)
    expected_color = siren(latent, point)[1]
    for yaw in (-60.0, 40.0):
        origins, _ = PAPER_CAMERA.generate_rays(torch.zeros(1, 2), euler_angles_to_matrix(torch.tensor([[yaw, 0, 0]])))
        ray_points = torch.cat([point.lerp(origins[None], fraction) for fraction in (0.1, 0.0)], 2)
        assert torch.allclose(siren(latent, ray_points)[1][:, :, 1:], expected_color, atol=1e-5)
    mapping_parameter_count = sum(parameter.numel() for parameter in siren.mapping.parameters())
    assert mapping_parameter_count == 412 * 256 + 2 * 257 * 256 + 257 * 4608
