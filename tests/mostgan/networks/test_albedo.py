import torch

from mostgan.networks.albedo import StyledConv, get_fixed_noise


def test_both_modulation_paths_match_reference():
    torch.manual_seed(0)
    layer = StyledConv(5, 4, 6, False)
    style = torch.randn(2, 5)
    for size in (8, 64):
        features = torch.randn(2, 4, size, size)
        weights = layer.weight * layer.modulation(style)[:, None, :, None, None]
        weights = weights * (2 / weights.square().sum((2, 3, 4), keepdim=True)).sqrt()
        outputs = [torch.conv2d(features[index : index + 1], weights[index], padding=1) for index in range(2)]
        expected = torch.nn.functional.leaky_relu(torch.cat(outputs), 0.2)
        assert torch.allclose(layer(features, style, get_fixed_noise()), expected, atol=1e-4)
