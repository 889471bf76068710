"""Convert the expression and the gaze of edits to blendshape weights."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from mostgan.core import landmark_indices
from mostgan.core.actions import ACTIONS, IS_GAZE_ACTION, NEUTRAL_EXPRESSION
from mostgan.core.edit import Edit
from mostgan.head.blendshapes import compute_action_deltas
from mostgan.head.prior import HeadPrior

_IS_GAZE_ACTION = torch.tensor(IS_GAZE_ACTION)
_EYE_RADIUS_MM = 12.5


class ActionDeltas(NamedTuple):
    """The changes to the photo's blendshape weights, as (B, 52) by cause."""

    requested: Tensor
    relaxation: Tensor  # towards the donor's expression and towards a neutral one, before the other changes
    gaze: Tensor
    neutral_weight: Tensor  # (B,)


def resolve_action_deltas(
    prior: HeadPrior,
    photo_actions: Tensor,
    donor_offsets: Tensor | None,
    edits: Sequence[Edit],
    lens_shifts_mm: Tensor | None = None,
) -> ActionDeltas:
    """`photo_actions` and `donor_offsets` are (52,). `lens_shifts_mm` (B, 2) aim the photo's irises at the lens."""
    lens_shifts_mm = torch.zeros(len(edits), 2) if lens_shifts_mm is None else lens_shifts_mm
    current = photo_actions if donor_offsets is None else photo_actions + donor_offsets
    neutral_weight = torch.tensor([float(edit.expression.get(NEUTRAL_EXPRESSION, 0)) for edit in edits])
    remaining = (1 - neutral_weight[:, None]) * current
    requested = [
        compute_action_deltas(edit.expression, actions) for edit, actions in zip(edits, remaining, strict=True)
    ]
    relaxation = current - photo_actions - neutral_weight[:, None] * current * ~_IS_GAZE_ACTION  # the gaze is kept
    gaze = [
        _compute_gaze_actions(prior, photo_actions, current, *frame)
        for frame in zip(edits, lens_shifts_mm, strict=True)
    ]
    return ActionDeltas(torch.stack(requested), relaxation, torch.stack(gaze), neutral_weight)


def _compute_gaze_actions(
    prior: HeadPrior, photo_actions: Tensor, current_actions: Tensor, edit: Edit, lens_shift_mm: Tensor
) -> Tensor:
    """Return the eye actions (52,) for the gaze of `edit`.

    Its angles start from the lens with `look_at_camera`, and otherwise from the head's direction if they are absolute.
    """
    actions = torch.zeros(len(ACTIONS))
    if edit.gaze_yaw is None and edit.gaze_pitch is None and not edit.look_at_camera:
        return actions
    iris_offsets = prior.interpolate_at_landmarks(prior.blendshapes)[:, landmark_indices.IRIS_CENTER_INDICES]
    iris_offsets = iris_offsets * _IS_GAZE_ACTION[:, None, None]
    for axis, degrees in enumerate((edit.gaze_yaw, edit.gaze_pitch)):
        for mm_per_action in iris_offsets[..., axis].T:
            if not edit.look_at_camera:
                shift_mm = -(current_actions @ mm_per_action) * (edit.absolute and degrees is not None)
            else:
                shift_mm = lens_shift_mm[axis] - (current_actions - photo_actions) @ mm_per_action
            shift_mm = shift_mm + _EYE_RADIUS_MM * math.sin(math.radians(degrees or 0))
            action_index = (mm_per_action * shift_mm.sign()).argmax()
            actions[action_index] += (shift_mm / mm_per_action[action_index]).nan_to_num()
    return actions
