import numpy as np
import pytest

from mostgan import Edit
from mostgan.core.landmark_indices import NOSE_TIP_INDEX

SHADOW_GAIN = 0.5
CHEEK_INDICES = (50, 280)  # the image's left first


@pytest.fixture(scope="module")
def side_lit(editor, portrait):
    """The close-up with its left half in shadow."""
    columns = np.arange(portrait.photo.size[0]) - portrait.faces[0].landmarks[NOSE_TIP_INDEX, 0]
    gains = np.interp(columns, (-15, 15), (SHADOW_GAIN, 1))
    return editor.analyze((portrait.photo.pixels * gains[:, None]).astype(np.uint8))


def measure_cheek_levels(portrait, image):
    positions = portrait.faces[0].landmarks[CHEEK_INDICES, :2].astype(int)
    return np.array([np.asarray(image)[y - 5 : y + 5, x - 5 : x + 5].mean() for x, y in positions])


def test_fill_light_lifts_the_shadow_and_leaves_the_lit_side(editor, side_lit):
    none, half, full = (
        measure_cheek_levels(side_lit, editor.edit(side_lit, Edit(light_fill=fill))) for fill in (0, 0.5, 1)
    )
    assert 1.05 * none[0] < half[0] < full[0] < full[1]
    assert full[0] > 1.15 * none[0]
    assert full[1] == pytest.approx(none[1], rel=0.04)


def test_fill_light_darkens_nothing_and_leaves_the_background(editor, side_lit):
    change = np.asarray(editor.edit(side_lit, Edit(light_fill=1)), int) - side_lit.photo.pixels
    assert np.percentile(change, 0.1) >= -1
    assert not change[:, -20:].any()


def test_fill_light_also_lifts_the_shadow_of_a_preset(editor, portrait):
    split, filled = (editor.edit(portrait, Edit(light_preset="split", light_fill=fill)) for fill in (0, 1))
    assert measure_cheek_levels(portrait, filled)[0] > 1.15 * measure_cheek_levels(portrait, split)[0]
