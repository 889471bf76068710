import math

import numpy as np
import pytest
from PIL import Image

from mostgan import Edit
from mostgan.perception.candidates import FaceCandidate, correct_orientation, evaluate_candidate
from mostgan.perception.exhaustive_search import is_suspect_box


def rotate_clockwise(image, degrees):
    return image.rotate(-degrees, Image.Resampling.BICUBIC, fillcolor=(190, 185, 175))


def measure_roll_error(face, expected_degrees):
    return abs(math.remainder(face.roll - expected_degrees, 360))


@pytest.mark.parametrize("quarter_turns", [1, 2, 3])
def test_fit_in_wrong_orientation_is_corrected(editor, portrait, quarter_turns):
    (face,), image, network = portrait.faces, portrait.photo.pixels, editor.models.landmark_network
    candidate = evaluate_candidate(network, image, np.array([*face.box, 1.0]), quarter_turns * math.pi / 2)
    corrected = correct_orientation(network, image, candidate)
    assert corrected.is_confident and corrected.quarter_turns == 0
    assert np.abs(corrected.landmarks - face.landmarks)[:, :2].mean() < 2


@pytest.mark.parametrize("degrees", [90, 135, 180, 270])
def test_analysis_and_search_recover_any_roll(editor, portrait, closeup, degrees):
    photo, expected_roll = rotate_clockwise(closeup, degrees), portrait.faces[0].roll + degrees
    (face,) = editor.analyze(photo).faces
    assert measure_roll_error(face, expected_roll) < 5
    assert measure_roll_error(editor.search(photo).faces[0].face, expected_roll) < 5


@pytest.mark.parametrize("degrees", [90, 180])
def test_edit_commutes_with_rotating_the_photo(editor, portrait, closeup, degrees):
    edit = Edit(yaw=15, expression={"jaw_open": 0.4})
    expected = np.asarray(editor.edit(portrait, edit), float)
    result = rotate_clockwise(editor.edit(editor.analyze(rotate_clockwise(closeup, degrees)), edit), -degrees)
    assert np.abs(result - expected).mean() < 0.4 * np.abs(closeup - expected).mean()


@pytest.mark.parametrize(
    ("box", "expected"),
    [((84, 151, 16, 22), True), ((20, 151, 16, 22), False), ((20, 151, 14, 18), True), ((60, 120, 60, 75), False)],
    ids=["ear", "distant face", "tiny box", "neighbor"],
)
def test_small_boxes_on_an_ear_are_suspect(box, expected):
    large, other = (FaceCandidate(np.array(values, float), 0, 1, None, None, 1) for values in ((104, 84, 96, 125), box))
    assert is_suspect_box(other, [large, other]) == expected
