"""The frame refiner's training examples and loss balancing."""

import numpy as np
import pytest
import torch
from PIL import Image

from train.datasets.frame_examples import ExampleGroup, ExampleTable
from train.datasets.frame_photos import write_photo_examples
from train.objectives.gradient_balancer import GradientBalancer


def test_balancer_normalizes_gradients_and_preserves_loss_values():
    class FakeAccelerator:
        register_for_checkpointing = staticmethod(lambda state: None)

    image = torch.rand(2, 3, 8, 8, requires_grad=True)
    losses = {"small": 1e-3 * image.mean(), "large": 1e3 * image.square().sum()}
    for name, loss in GradientBalancer(FakeAccelerator)(losses, image).items():
        assert loss.item() == pytest.approx(losses[name].item())
        assert torch.autograd.grad(loss, image, retain_graph=True)[0].norm() == pytest.approx(1, abs=0.01)


def test_random_crops_preserve_arcface_alignment(editor, closeup, tmp_path):
    write_photo_examples(editor, np.asarray(closeup.resize((300, 300), Image.Resampling.LANCZOS)), "0", tmp_path)
    table = ExampleTable(tmp_path, [ExampleGroup.PHOTOS], torch.device("cpu"))
    crops = table.sample_crops(torch.zeros(8, dtype=torch.long), 224, torch.Generator().manual_seed(0))
    grid = torch.nn.functional.affine_grid(crops.arcface_transform, [8, 3, 112, 112], False)
    aligned = torch.nn.functional.grid_sample(crops.target, grid, align_corners=False)[..., 30:90, 30:90]
    assert (crops.target - crops.target[0]).abs().mean() > 0.05 and (aligned - aligned[0]).abs().max() < 1e-3
