from fractions import Fraction

import pytest
import torch

from mostgan import ACTIONS, Driving, Edit, EditError, Motion
from mostgan.io.clip import FrameOrigin
from mostgan.video.face_state import ANGLES, FEATURES, compute_mean_face_state, measure_features

NEUTRAL, TURNED, BLINKING, SPEAKING, GLANCING = range(5)


@pytest.fixture
def motion(editor):
    """A driver whose neutral yaw is 10 degrees."""
    states = compute_mean_face_state(editor.prior).repeat(5, 1)
    states[:, 0] = 10
    states[TURNED, ANGLES] = torch.tensor([25.0, -5, 4])
    states[BLINKING, FEATURES][:2] = 1.5
    states[SPEAKING, FEATURES][2] += 9
    states[GLANCING, FEATURES][3] += 3
    origins = [FrameOrigin(None, index, Fraction(index), Fraction(1)) for index in range(5)]
    return Motion(editor.prior, origins, states, [list(range(5))])


def list_edits(motion, edit=None, **options):
    return [frame_edit for frame_edit, _ in motion.retarget(Driving(**options), edit)]


def measure_feature_changes(prior, edit):
    actions = torch.tensor([edit.expression.get(name, 0.0) for name in ACTIONS])
    return measure_features(prior.interpolate_at_landmarks(prior.compute_expression_offsets(actions)))


def test_motion_is_relative_to_the_neutral_frame(motion):
    edits = list_edits(motion)
    assert edits[NEUTRAL] == Edit(yaw=0, pitch=0, roll=0)
    assert edits[TURNED] == Edit(yaw=15, pitch=-5, roll=4)
    assert list_edits(motion, neutral_frame=TURNED)[NEUTRAL].yaw == -15
    assert list_edits(motion, absolute=True)[TURNED].yaw == 25
    assert list_edits(motion, Edit(yaw=3, light_preset="soft"), strength=0.5, take="pose")[TURNED] == Edit(
        yaw=10.5, pitch=-2.5, roll=2, light_preset="soft"
    )


def test_lids_lips_and_irises_follow_the_driver(editor, motion):
    edits = list_edits(motion, take="expression")
    assert edits[TURNED] == Edit()
    assert edits[BLINKING].expression == pytest.approx({"eye_blink_left": 1, "eye_blink_right": 1}, abs=0.02)
    assert measure_feature_changes(editor.prior, edits[SPEAKING])[2] == pytest.approx(9, abs=0.05)
    assert measure_feature_changes(editor.prior, edits[GLANCING])[3] == pytest.approx(3, abs=0.2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"strength": 3}, "strength must be a number from 0 to 2"),
        ({"take": ()}, "take is empty"),
        ({"take": "poze"}, "did you mean 'pose'"),
        ({"neutral_frame": 5}, "neutral_frame 5 has no face"),
        ({"neutral_frame": 1, "absolute": True}, "only one of them"),
    ],
)
def test_invalid_options_are_refused(motion, options, message):
    with pytest.raises(EditError, match=message):
        list_edits(motion, **options)
