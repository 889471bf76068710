import numpy as np
import pytest

from mostgan import EXPRESSIONS, Edit
from tests.mostgan.helpers import compute_abs_difference, detect_edited_landmarks

# Pairs of landmark indices.
INNER_LIPS = (13, 14)
MOUTH_CORNERS = (61, 291)
LEFT_EYELIDS = (386, 374)
RIGHT_EYELIDS = (159, 145)
IRIS_CENTERS = [468, 473]


def measure_distance(landmarks, index_pair):
    return np.linalg.norm(landmarks[index_pair[0]] - landmarks[index_pair[1]])


def test_expressions_move_corresponding_landmarks(editor, portrait):
    original, jaw_open, neutral, wink = (
        detect_edited_landmarks(editor, portrait, Edit(expression=expression))
        for expression in ({}, {"jaw_open": 0.5}, {"neutral": 1}, {"eye_blink_left": 1})
    )
    assert measure_distance(jaw_open, INNER_LIPS) > measure_distance(original, INNER_LIPS) + 10
    assert measure_distance(neutral, INNER_LIPS) < 2.5
    assert measure_distance(neutral, MOUTH_CORNERS) < measure_distance(original, MOUTH_CORNERS) - 4
    assert measure_distance(wink, LEFT_EYELIDS) < 0.6 * measure_distance(original, LEFT_EYELIDS)
    assert measure_distance(wink, RIGHT_EYELIDS) > 0.75 * measure_distance(original, RIGHT_EYELIDS)


def test_gaze_moves_only_irises(editor, portrait, closeup):
    left, right = (detect_edited_landmarks(editor, portrait, Edit(gaze_yaw=angle)) for angle in (-25, 25))
    assert (right - left)[IRIS_CENTERS, 0].min() > 4
    assert compute_abs_difference(editor.edit(portrait, Edit(gaze_yaw=25)), closeup)[260:].max() <= 1


@pytest.mark.parametrize("name", EXPRESSIONS)
def test_expression_at_maximum_is_visible_and_local(editor, portrait, closeup, name):
    result = editor.edit(portrait, Edit(expression={name: 1 if name == "neutral" else 3}))
    difference = compute_abs_difference(result, closeup)
    assert difference.max() > 30 and difference.mean() < 8
