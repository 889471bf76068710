"""The triplane sampling kernels."""

import pytest
import torch

from cgof.kernels import triplane


@pytest.mark.parametrize("seed", range(3))
def test_kernel_values_and_gradients_match_tensor_operations(seed):
    torch.manual_seed(seed)
    planes = torch.randn(2, 3, 5 + seed, 5 + seed, 16, requires_grad=True)
    points = 2.6 * torch.rand(2, 7, 4, 3) - 1.3
    weights = (0.1 + torch.rand(2, 7, 4)).requires_grad_()

    def append_gradients(weighted_sum, difference):
        loss = weighted_sum.square().sum() + difference.sin().sum()
        return [weighted_sum, difference, *torch.autograd.grad(loss, [planes, weights])]

    features = triplane.sample_features(planes, points)
    expected_results = append_gradients((weights[..., None] * features).sum(2), features[..., 0] - features[..., 1])
    actual_results = append_gradients(
        triplane.sum_weighted_features(planes, points, weights), triplane.sample_feature_difference(planes, points)
    )
    for actual, expected in zip(actual_results, expected_results, strict=True):
        assert torch.allclose(actual, expected, atol=1e-3, rtol=1e-3)
