import numpy as np
import pytest

from mostgan.imaging.background import synthesize_background_detail
from mostgan.imaging.filters import blur_array
from mostgan.imaging.sampling import make_pixel_centers


def test_synthesized_background_matches_surrounding_contrast():
    image = 128 + 60 * blur_array(np.random.default_rng(0).standard_normal((224, 224, 3), np.float32), 1)
    is_occluded = np.linalg.norm(make_pixel_centers(224, 224) - 112, axis=2) < 60
    detail = synthesize_background_detail(np.where(is_occluded[..., None], 0, image), ~is_occluded, is_occluded)
    assert detail[is_occluded].std() == pytest.approx(image.std(), rel=0.2)
