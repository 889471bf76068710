from mostgan import ACTIONS
from mostgan.core.actions import EXPRESSION_PRESETS, MIRRORED_ACTION_INDICES


def test_action_tables_are_consistent():
    assert len(set(ACTIONS)) == 52
    assert ACTIONS[MIRRORED_ACTION_INDICES[ACTIONS.index("eye_blink_left")]] == "eye_blink_right"
    assert all(set(preset) <= set(ACTIONS) for preset in EXPRESSION_PRESETS.values())
