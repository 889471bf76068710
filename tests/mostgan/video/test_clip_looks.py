"""Per-face edits and eye contact in clips."""

import numpy as np
import pytest

from mostgan import Edit, load_clip
from mostgan.core.landmark_indices import IRIS_INDICES
from mostgan.core.look import Look

pytestmark = pytest.mark.slow


def test_each_face_of_a_clip_takes_its_own_edit(editor, pair):
    look = Look({0: Edit(light_strength=0.5), 1: Edit(light_strength=1.5)})
    frame = list(editor.edit_clip(load_clip([pair] * 4, fps=4), look))[2]
    change = np.asarray(frame, int) - np.asarray(pair)
    boxes = (face.box for face in editor.analyze(pair).faces)
    first, second = (change[y : y + height, x : x + width].mean() for x, y, width, height in boxes)
    assert first < -15
    assert second > 5


def test_averted_gaze_in_a_clip_returns_to_the_lens(editor, portrait):
    averted = editor.edit(portrait, Edit(gaze_yaw=18))
    aimed = list(editor.edit_clip(load_clip([averted] * 4, fps=4), Edit(look_at_camera=True)))[2]
    expected = editor.edit(portrait, Edit(look_at_camera=True))
    averted_x, aimed_x, expected_x = (
        editor.analyze(image).faces[0].landmarks[[iris[0] for iris in IRIS_INDICES], 0].mean()
        for image in (averted, aimed, expected)
    )
    assert abs(aimed_x - expected_x) < 0.5 * abs(averted_x - expected_x)
