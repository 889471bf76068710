"""Samples that are textured from exemplars, across sizes and poses."""

import numpy as np
import pytest
from PIL import Image

from cgof import Control
from mostgan import EditError


def test_both_sample_sizes_have_same_appearance_and_landmarks(generator):
    large, small = (generator.render(generator.person(3), Control(yaw=20), size) for size in (512, 256))
    assert large.depth.shape == (512, 512) and large.view("mesh").size == large.view("depth").size == (512, 512)
    assert np.allclose(large.landmarks, small.landmarks * (2, 2, 1), atol=1e-3)
    assert abs(np.asarray(large.image.resize((256, 256), Image.Resampling.BOX), int) - small.image).mean() < 4
    with pytest.raises(EditError, match="size must be 512 or 256 pixels, got 300"):
        generator.render(generator.person(3), size=300)


def test_yaw_sweep_is_continuous(generator):
    person = generator.person(5)
    frames = [np.asarray(generator.render(person, Control(yaw=yaw), 256).image, float) for yaw in range(0, 57, 2)]
    differences = abs(np.diff(frames, axis=0)).mean((1, 2, 3))
    assert (2 * differences[1:-1] / (differences[:-2] + differences[2:])).max() < 1.5
