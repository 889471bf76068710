import numpy as np
import pytest
from PIL import ImageDraw

from mostgan import Edit
from mostgan.core.landmark_indices import NOSE_TIP_INDEX
from tests.mostgan.helpers import compute_abs_difference, detect_edited_landmarks


@pytest.mark.parametrize(("axis", "angle"), [("yaw", 30), ("yaw", -30), ("pitch", 15), ("pitch", -15), ("roll", 20)])
def test_head_rotates_by_requested_angle(editor, portrait, axis, angle):
    (face,) = editor.analyze(editor.edit(portrait, Edit(**{axis: angle}))).faces
    assert getattr(face, axis) - getattr(portrait.faces[0], axis) == pytest.approx(angle, abs=6)


def test_positive_yaw_moves_nose_right(editor, portrait):
    before, after = (detect_edited_landmarks(editor, portrait, Edit(yaw=yaw))[NOSE_TIP_INDEX] for yaw in (0, 20))
    assert after[0] - before[0] > 25


def test_frontal_equals_absolute_zero_pose(editor, closeup):
    portrait = editor.analyze(closeup.rotate(15))
    result = editor.edit(portrait, Edit(frontal=1))
    expected = editor.edit(portrait, Edit(yaw=0, pitch=0, roll=0, absolute=True))
    assert compute_abs_difference(result, expected).max() == 0
    assert editor.analyze(result).faces[0].head.angles == pytest.approx((0, 0, 0), abs=4)


def test_frontalization_mirrors_visible_side_onto_occluded_side(editor, portrait):
    """A green marker on the visible cheek must appear on both cheeks of the frontal view."""
    rotated = editor.edit(portrait, Edit(yaw=35))
    x, y = editor.analyze(rotated).faces[0].landmarks[147, :2]
    ImageDraw.Draw(rotated).circle((x, y), 5, (0, 255, 0))
    frontal = np.asarray(editor.edit(editor.analyze(rotated), Edit(frontal=1))).astype(int)
    marker_columns = np.nonzero(frontal[..., 1] > frontal[..., 0] + 20)[1]
    nose_x = portrait.faces[0].landmarks[NOSE_TIP_INDEX, 0]
    assert marker_columns.min() < nose_x - 40 and marker_columns.max() > nose_x + 40


def test_absolute_edit_preserves_unspecified_angles(editor, portrait, closeup):
    result = editor.edit(portrait, Edit(yaw=portrait.faces[0].yaw, absolute=True))
    assert compute_abs_difference(result, closeup).max() <= 1
