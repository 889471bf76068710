"""Convert named expressions to changes of blendshape weights."""

from collections.abc import Mapping

import torch
from torch import Tensor

from mostgan.core.actions import ACTIONS, EXPRESSION_PRESETS

BLINK_ACTION_INDICES = [ACTIONS.index(f"eye_blink_{side}") for side in ("right", "left")]
_PRESET_ATTENUATION = 0.65  # for an action that the face already has at the preset's weight
_MIN_PRESET_GAIN = 0.4
_JAW_OPEN_PER_TONGUE_OUT = 0.3  # the tongue cannot pass closed teeth


def compute_action_deltas(expression: Mapping[str, float], current_actions: Tensor) -> Tensor:
    """Return the (52,) changes to `current_actions` for `expression`, which maps names to amounts.

    A preset adds less of an action that the face already has, since a smile added to a smile would be exaggerated.
    """
    deltas = torch.zeros(len(ACTIONS))
    for name, amount in expression.items():
        if name in ACTIONS:
            deltas[ACTIONS.index(name)] += amount
        for action, weight in EXPRESSION_PRESETS.get(name, {}).items():
            index = ACTIONS.index(action)
            if amount < 0 or index in BLINK_ACTION_INDICES:
                gain = 1.0
            else:
                gain = max(_MIN_PRESET_GAIN, 1 - _PRESET_ATTENUATION * current_actions[index].item() / weight)
            deltas[index] += amount * weight * gain
    deltas[ACTIONS.index("jaw_open")] += _JAW_OPEN_PER_TONGUE_OUT * deltas[ACTIONS.index("tongue_out")].clamp(0, 1)
    return deltas
