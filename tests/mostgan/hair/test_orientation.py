import numpy as np
import pytest

from mostgan.hair.orientation import estimate_orientation, generate_strand_noise


def test_strand_noise_aligns_with_orientation_field():
    angle = np.radians(30)
    field = np.broadcast_to(np.float32([np.cos(2 * angle), np.sin(2 * angle)]), (96, 96, 2))
    image = 128 + 20 * generate_strand_noise(field, np.random.default_rng(0))[..., [1, 1, 1]]
    x, y = estimate_orientation(image, np.ones((96, 96), np.float32), 8).mean((0, 1))
    assert np.degrees(np.arctan2(y, x) / 2) == pytest.approx(30, abs=3)
