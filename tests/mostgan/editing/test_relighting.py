import numpy as np
import pytest

from mostgan import LIGHT_PRESETS, Edit
from mostgan.core.landmark_indices import NOSE_TIP_INDEX
from tests.mostgan.helpers import compute_abs_difference


def test_relighting_preserves_adjacent_face(editor, closeup):
    image = closeup.copy()
    image.paste(closeup.crop((140, 20, 360, 380)), (0, 40))
    image.paste(closeup.crop((140, 20, 360, 380)), (220, 20))
    portrait = editor.analyze(image)
    difference = compute_abs_difference(editor.edit(portrait, Edit(yaw=10, light_strength=0.3)), image).max(2)
    (x, y), (adjacent_x, adjacent_y) = (face.landmarks[NOSE_TIP_INDEX, :2].astype(int) for face in portrait.faces)
    assert difference[y, x] > 30
    assert difference[adjacent_y - 40 : adjacent_y + 40, adjacent_x - 40 : adjacent_x + 40].max() <= 1


@pytest.mark.parametrize("distance", [None, 60])
def test_side_light_brightens_near_cheek_and_preserves_clothing(editor, portrait, closeup, distance):
    left, right = (
        np.asarray(editor.edit(portrait, Edit(light_azimuth=azimuth, light_distance=distance)), float)
        for azimuth in (-60, 60)
    )
    for cheek_index, sign in ((50, -1), (280, 1)):
        x, y = portrait.faces[0].landmarks[cheek_index, :2].astype(int)
        assert sign * (right - left)[y, x].mean() > 30
    assert compute_abs_difference(right, closeup)[450:].mean() < 1


def test_light_strength_color_specular_and_preset_change_face_color(editor, portrait):
    def measure_face_color(**settings):
        return np.asarray(editor.edit(portrait, Edit(**settings)))[200:300, 200:300].mean((0, 1))

    original_color = measure_face_color()
    assert measure_face_color(light_strength=0.5) / original_color == pytest.approx([0.5 ** (1 / 2.2)] * 3, abs=0.03)
    assert measure_face_color(light_color="#ff80ff") / original_color == pytest.approx([1, 0.5, 1], abs=0.03)
    assert (measure_face_color(light_specular=1) > original_color + 1).all()
    preset_colors = {measure_face_color(light_preset=name).round().tobytes() for name in LIGHT_PRESETS}
    assert len(preset_colors) == len(LIGHT_PRESETS)
