import numpy as np
import pytest

from mostgan.editing.anonymization.tone_matching import match_skin_tones

SHAPE = (40, 50)
IS_SKIN, WEIGHT = np.ones(SHAPE, bool), np.ones(SHAPE, np.float32)


def make_ramp(shadow_color, highlight_color):
    return np.linspace(shadow_color, highlight_color, np.prod(SHAPE), dtype=np.float32).reshape(*SHAPE, 3)


RENDER, PHOTO = make_ramp((140, 110, 95), (180, 145, 125)), make_ramp((130, 90, 75), (200, 170, 155))


def test_render_takes_the_colors_of_shadow_and_highlight():
    result = match_skin_tones(RENDER, PHOTO[::-1], IS_SKIN, WEIGHT)
    assert result[6:] == pytest.approx(PHOTO[6:], abs=2)


def test_result_does_not_depend_on_where_the_colors_of_the_photo_are():
    shuffled = np.random.default_rng(0).permutation(PHOTO.reshape(-1, 3)).reshape(PHOTO.shape)
    first, second = (match_skin_tones(RENDER, photo, IS_SKIN, WEIGHT) for photo in (PHOTO, shuffled))
    assert first == pytest.approx(second, abs=1e-3)


def test_render_is_unchanged_without_visible_skin():
    assert np.array_equal(match_skin_tones(RENDER, PHOTO, ~IS_SKIN, WEIGHT), RENDER)
