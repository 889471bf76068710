"""Compute masked means and KL divergences of batches."""

from torch import Tensor


def compute_masked_mean(values: Tensor, masks: Tensor) -> Tensor:
    """Return the mean of `values` (B, C, H, W), weighted by `masks` (B, 1, H, W)."""
    return (values * masks).mean() / masks.mean().clamp(min=1e-6)


def compute_kl_divergence(codes: Tensor) -> Tensor:
    """Return the KL divergence per dimension from the standard normal of a diagonal Gaussian fit to `codes` (B, N)."""
    variance = codes.var(0) + 1e-3
    return (codes.mean(0).square() + variance - 1 - variance.log()).mean() / 2
