"""Fitting the latent prior."""

import shutil

import numpy as np
import pytest
import torch

from cgof import Generator
from cgof.latent import LatentPart
from mostgan.io.weights import BUNDLED_WEIGHTS_DIRECTORY
from tests.train.smoke_runs import train_smoke_preset
from train import latents
from train.stages.latent_fitting import fit_latent_part


def test_fitted_part_whitens_coefficients_invertibly():
    torch.manual_seed(0)
    coefficients = 3 + torch.randn(500, 5) @ torch.randn(5, 5)
    part = LatentPart(7, 5)
    fit_latent_part(part, coefficients)
    whitened = part.whiten_coefficients(coefficients)
    assert torch.allclose(torch.cov(whitened[:, :5].T, correction=0), torch.eye(5), atol=1e-2)
    assert torch.allclose(part(whitened), coefficients, atol=1e-3)
    assert not whitened[:, 5:].any()


@pytest.mark.slow
def test_smoke_field_is_fitted_and_rendered_with_smoke_hair_generator(data_directory, tmp_path):
    weights_directory = tmp_path / "weights"
    shutil.copytree(BUNDLED_WEIGHTS_DIRECTORY, weights_directory)
    for stage in ("hair", "cgof-redraw"):
        train_smoke_preset(stage, data_directory, tmp_path / stage, "--images", "2", "--batch", "2")
        shutil.copytree(tmp_path / stage / "weights", weights_directory, dirs_exist_ok=True)
    weights_argument = str(weights_directory)
    latents.main(
        [weights_argument, "--data", str(data_directory), "--weights", weights_argument, "--out", weights_argument]
    )
    generator = Generator.load(weights_directory, "cpu")
    assert generator.model.strand_code_projection[:, :4].any()
    assert np.ptp(generator.render(generator.person(0)).image) > 50
