"""The latent's layout and prior."""

import numpy as np
import pytest

from cgof.latent import LATENT_PART_INDICES, LATENT_SIZE, LatentPrior


def test_latent_layout_matches_paper():
    assert sorted(np.concatenate(list(LATENT_PART_INDICES.values()))) == list(range(411))
    sizes = {name: len(indices) for name, indices in LATENT_PART_INDICES.items()}
    assert sizes == {"identity": 80, "expression": 64, "hair": 128, "texture": 80, "lighting": 27, "background": 32}


def test_resampled_parts_are_conditioned_on_fixed_parts():
    prior = LatentPrior(2)
    prior.cluster_means[1] = 5
    prior.cholesky_factor[144, 0] = 0.8
    prior.cholesky_factor[144, 144] = 0.6
    fixed_latent = np.zeros(LATENT_SIZE, np.float32)
    fixed_latent[:80] = 5
    fixed_latent[0] = 7
    latents = np.array(
        [prior.sample_latent(np.random.default_rng(seed), 1, fixed_latent, ["identity"]) for seed in range(200)]
    )
    assert (latents[:, :80] == fixed_latent[:80]).all()
    assert (latents[:, 144].mean(), latents[:, 144].std()) == pytest.approx((5 + 0.8 * 2, 0.6), abs=0.12)
