"""The priors, the reconstructor, the identity loss and the pose discriminator's losses."""

import math

import numpy as np
import pytest
import torch

from cgof.latent import LATENT_PART_INDICES
from mostgan.io.weights import BUNDLED_WEIGHTS_DIRECTORY
from train.datasets.priors import LinearPriors
from train.objectives.identity import (
    ARCFACE_TEMPLATE_PX,
    RECOGNIZER_FILE_NAME,
    FaceRecognizer,
    estimate_arcface_transform,
)
from train.objectives.pose_discriminator import PoseAdversarialTrainer, compute_gradient_penalty
from train.objectives.reconstructor import Reconstructor, build_reconstructor_inputs
from train.objectives.statistics import compute_kl_divergence


class LinearDiscriminator(torch.nn.Module):
    def forward(self, images, fade_in_weight):
        return 0.5 * images.sum((1, 2, 3)), torch.zeros(len(images), 2)


def to_image_batch(image):
    """Convert a uint8 `image` (H, W, 3) to a tensor (1, 3, H, W) from 0 to 1."""
    return torch.from_numpy(np.array(image)).permute(2, 0, 1)[None] / 255


def test_adversarial_pose_and_r1_losses_match_closed_form_for_linear_discriminator():
    trainer = object.__new__(PoseAdversarialTrainer)
    trainer.discriminator = trainer.distributed_discriminator = LinearDiscriminator()
    zero_images = torch.zeros(2, 3, 2, 2)
    inputs = {"real": zero_images, "fake": zero_images, "angles": torch.full((2, 2), 0.2), "step": torch.tensor(0)}
    losses = trainer.compute_generator_losses(inputs)
    assert (losses["adversarial"], losses["pose"]) == pytest.approx((math.log(2), 0.04))
    images = zero_images.clone().requires_grad_()
    assert compute_gradient_penalty(LinearDiscriminator()(images, 1)[0], images).item() == pytest.approx(3)
    assert trainer.compute_discriminator_loss(inputs).item() == pytest.approx(2 * math.log(2) + 0.1 * 3 + 15 * 0.04)


def test_reconstructed_parts_are_nearer_to_sample_latent_than_to_another_seed(generator):
    sample = generator.render(generator.person(3, 1))
    other_latent = generator.person(4, 1).latent
    latent_prior = generator.model.latent_prior
    inputs = build_reconstructor_inputs(generator.scene_builder, sample.scene)
    batch = {key: value[None] for key, value in inputs.items()} | {"rotation": sample.scene.conditioning.rotation}
    images = to_image_batch(sample.image).requires_grad_()
    reconstructor = Reconstructor(BUNDLED_WEIGHTS_DIRECTORY)
    landmarks, coefficients_by_part = reconstructor(images, batch, latent_prior.parts["identity"].basis)
    assert 256 * (landmarks - batch["landmarks"]).norm(dim=2).mean() < 3
    for part, coefficients in coefficients_by_part.items():
        estimate = latent_prior.whiten_coefficients(part, coefficients)[0]
        sample_error, other_error = (
            (estimate - torch.tensor(latent[LATENT_PART_INDICES[part]])).abs().mean()
            for latent in (sample.person.latent, other_latent)
        )
        assert sample_error < 0.8 * other_error, part
        assert torch.autograd.grad(sample_error, images, retain_graph=True)[0].any(), part


def test_prior_distances_match_closed_form(data_directory):
    priors = LinearPriors.load_from_directory(data_directory)
    mean_albedo = priors.decode_albedo(torch.zeros(1, 200))
    assert all(priors.compute_albedo_distance(gain * mean_albedo) < 1e-6 for gain in (1, 0.5))
    whitened_offsets = torch.eye(27)[[0, 5]] * torch.tensor([[1.0], [3.0]])
    lights = priors.light + whitened_offsets @ priors.light_root.T
    assert priors.compute_light_distance(lights).sum(1) == pytest.approx([1, 9], rel=1e-2)


def test_kl_divergence_matches_closed_form():
    standardized_codes = torch.tensor([[-1.0], [1.0]]) * 0.5**0.5
    assert compute_kl_divergence(standardized_codes) < 1e-5
    assert compute_kl_divergence(standardized_codes + 2) == pytest.approx(2, abs=1e-3)


def test_face_recognizer_matches_onnx_model(models, closeup):
    pytest.importorskip("onnx2torch")
    from train.datasets.teachers import create_onnx_session, to_imagenet_input

    crop = np.asarray(closeup.crop((130, 110, 370, 350)).resize((112, 112)))
    session = create_onnx_session(models / RECOGNIZER_FILE_NAME)
    expected_embedding = session.run(None, {session.get_inputs()[0].name: to_imagenet_input(crop)})[0][0]
    transform = torch.from_numpy(estimate_arcface_transform(ARCFACE_TEMPLATE_PX / 112))[None]
    embedding = FaceRecognizer(models).eval()(to_image_batch(crop), transform)[0].detach().numpy()
    assert embedding @ expected_embedding / np.linalg.norm(expected_embedding) > 0.9999
