import torch

from mostgan.head.light import compute_shading, decode_light, encode_light, get_default_light, solve_light
from mostgan.render.camera import direction
from mostgan.render.shading import directional_light, make_ambient_light


def test_solver_recovers_light_for_any_skin_tone():
    directions = [direction(azimuth, elevation) for azimuth in range(-70, 71, 10) for elevation in range(-50, 51, 10)]
    normals = torch.stack(directions).T[None, :, None]
    coefficients = make_ambient_light(0.5) + directional_light(direction(50, 10))
    expected = encode_light(coefficients[:, None] * torch.tensor([1, 0.9, 0.7]))
    assert torch.allclose(encode_light(decode_light(expected)), expected, atol=1e-5)
    for skin_tone in ([0.7, 0.6, 0.5], [0.3, 0.2, 0.15]):
        albedo = torch.tensor(skin_tone)[None, :, None, None].expand_as(normals)
        image = albedo * compute_shading(expected[None], normals)
        actual = solve_light(image, albedo, normals, torch.ones_like(image[:, :1]), get_default_light()[None])
        assert (albedo * compute_shading(actual, normals) / image - 1).abs().mean() < 0.015
        assert torch.allclose(actual[0, :3], expected[:3], atol=0.03)
