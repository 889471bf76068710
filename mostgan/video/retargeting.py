"""Convert the motion of a driving clip to edits of another face."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from mostgan.core.actions import ACTIONS, IS_GAZE_ACTION, NEUTRAL_EXPRESSION
from mostgan.core.edit import EDIT_RANGES, EXPRESSION_RANGE, Edit
from mostgan.core.video_options import Driving
from mostgan.head.blendshapes import BLINK_ACTION_INDICES, compute_action_deltas
from mostgan.head.prior import HeadPrior
from mostgan.video.eye_gaps import CLOSED_EYE_GAP_MM, MIN_OPEN_EYE_GAP_MM
from mostgan.video.face_state import (
    ACTION_WEIGHTS,
    ANGLES,
    EYE_GAPS,
    FEATURES,
    GAZE_OFFSETS,
    MOUTH_GAP,
    measure_features,
)

#: These actions are solved from the features. The landmarks say nothing about the tongue.
_IS_COPIED_ACTION = torch.tensor(
    [not name.startswith(("eye_look", "eye_blink", "eye_wide", "tongue")) for name in ACTIONS]
)
_IS_GAZE_ACTION = torch.tensor(IS_GAZE_ACTION)
_WIDE_ACTION_INDICES = [ACTIONS.index(f"eye_wide_{side}") for side in ("right", "left")]
_JAW_ACTION_INDEX = ACTIONS.index("jaw_open")
_MAX_EYE_WIDENING, _MAX_GAZE_OFFSET_MM, _MIN_GAZE_EFFECT_MM = 0.7, 5.0, 1.0
_MIN_ACTION_CHANGE = 1e-3


def retarget_states(
    prior: HeadPrior, states: Tensor, neutral_states: Tensor, rest_state: Tensor, driving: Driving, base: Edit
) -> Iterator[Edit]:
    """Yield `base` plus the motion from `neutral_states` to `states` (T, 60), for a face in `rest_state` (60,)."""
    jacobian = measure_features(prior.interpolate_at_landmarks(prior.blendshapes))  # (52, 5)
    base_deltas = compute_action_deltas(base.expression, rest_state[ACTION_WEIGHTS])
    for state, neutral_state in zip(states, neutral_states, strict=True):
        changes = driving.strength * (state - (rest_state if driving.absolute else neutral_state))
        edit = base
        if "pose" in driving.take:
            angles: dict[str, Any] = {}
            for name, change, rest in zip(("yaw", "pitch", "roll"), changes[ANGLES], rest_state[ANGLES], strict=True):
                start = getattr(base, name)
                if start is None:
                    start = float(rest) * (1 - base.frontal) * base.absolute
                angles[name] = min(max(start + float(change), EDIT_RANGES[name][0]), EDIT_RANGES[name][1])
            edit = replace(edit, **angles)
        if "expression" in driving.take:
            deltas = _solve_action_deltas(jacobian, changes, state, neutral_state, rest_state, driving) + base_deltas
            amounts = zip(ACTIONS, map(float, deltas.clamp(*EXPRESSION_RANGE)), strict=True)
            expression = {name: amount for name, amount in amounts if abs(amount) > _MIN_ACTION_CHANGE}
            if NEUTRAL_EXPRESSION in base.expression:
                expression[NEUTRAL_EXPRESSION] = base.expression[NEUTRAL_EXPRESSION]
            edit = replace(edit, expression=expression)
        yield edit


def _solve_action_deltas(
    jacobian: Tensor, changes: Tensor, state: Tensor, neutral_state: Tensor, rest_state: Tensor, driving: Driving
) -> Tensor:
    """Return (52,): the changes of the actions, corrected so that lids, lips and irises move as the driver's do."""
    rest_actions, rest_features, feature_changes = rest_state[ACTION_WEIGHTS], rest_state[FEATURES], changes[FEATURES]
    deltas = changes[ACTION_WEIGHTS] * _IS_COPIED_ACTION
    if not driving.absolute:  # a smile added to a smile would be exaggerated, and one taken from none is a grimace
        deltas = deltas.minimum(deltas * (1 - rest_actions).clamp(min=0)).maximum(-rest_actions)

    open_gaps = neutral_state[FEATURES][EYE_GAPS].clamp(min=MIN_OPEN_EYE_GAP_MM)
    closures = (neutral_state[FEATURES][EYE_GAPS] - state[FEATURES][EYE_GAPS]) / (open_gaps - CLOSED_EYE_GAP_MM)
    closures = closures.clamp(0, 1)
    iris_visibility = 1 - closures.mean() ** 2
    gaze_offsets = iris_visibility * feature_changes[GAZE_OFFSETS].clamp(-_MAX_GAZE_OFFSET_MM, _MAX_GAZE_OFFSET_MM)
    for offset, effects in zip(gaze_offsets, jacobian[:, GAZE_OFFSETS].T, strict=True):
        actions = (_IS_GAZE_ACTION & (effects * offset.sign() > _MIN_GAZE_EFFECT_MM)).float()
        deltas = deltas + actions * (offset / (actions @ effects)).nan_to_num()

    mouth_change = feature_changes[MOUTH_GAP].maximum(-rest_features[MOUTH_GAP].clamp(min=0))
    deltas[_JAW_ACTION_INDEX] += (mouth_change - deltas @ jacobian[:, MOUTH_GAP]) / jacobian[
        _JAW_ACTION_INDEX, MOUTH_GAP
    ]

    rest_gaps = rest_features[EYE_GAPS].clamp(min=CLOSED_EYE_GAP_MM)
    gap_changes = driving.strength * ((1 - closures) * (open_gaps if driving.absolute else rest_gaps) - rest_gaps)
    # A driver who squints opens their eyes by a large ratio, so widening is copied in millimeters.
    gap_changes += driving.strength * (state - neutral_state)[FEATURES][EYE_GAPS].clamp(min=0)
    residuals = gap_changes - deltas @ jacobian[:, EYE_GAPS]
    # An edit's blink of 1 closes any eye.
    full_closures = (-gap_changes / rest_gaps).clamp(0, 1) ** 4
    deltas[BLINK_ACTION_INDICES] = (-residuals / rest_gaps).maximum(full_closures).clamp(max=1)
    deltas[_WIDE_ACTION_INDICES] = (residuals / jacobian[_WIDE_ACTION_INDICES, EYE_GAPS].diagonal()).clamp(
        0, _MAX_EYE_WIDENING
    )
    return deltas
