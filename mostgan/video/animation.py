"""The timelines of the looping clips."""

import math
from dataclasses import replace
from typing import NamedTuple

from mostgan.core.edit import Edit

_EXPRESSION_SEQUENCE = ("grin", "surprise", "wink", "sad", "kiss", "angry")
_MAX_YAW_DEGREES, _MAX_AZIMUTH_DEGREES, _MAX_ELEVATION_DEGREES = 90, 85, 30


class ClipFrame(NamedTuple):
    edit: Edit
    morph_amount: float = 0.0


def evaluate_timeline(clip_type: str, edit: Edit, time: float) -> ClipFrame:
    """Return the frame at `time` from 0 to 1. At both ends it has `edit` and no morph."""
    sine = math.sin(2 * math.pi * time)
    if clip_type == "turntable":
        start = edit.yaw or 0
        return ClipFrame(replace(edit, yaw=start + abs(sine) * (math.copysign(_MAX_YAW_DEGREES, sine) - start)))
    if clip_type == "light":
        azimuth, elevation = _MAX_AZIMUTH_DEGREES * sine, _MAX_ELEVATION_DEGREES * sine**2
        return ClipFrame(replace(edit, light_azimuth=azimuth, light_elevation=elevation))
    if clip_type == "expression":
        index, phase = divmod(time * len(_EXPRESSION_SEQUENCE), 1)
        name = _EXPRESSION_SEQUENCE[int(index)]
        amount = edit.expression.get(name, 0) + math.sin(math.pi * phase) ** 2 * (1 - edit.expression.get(name, 0))
        return ClipFrame(replace(edit, expression={**edit.expression, name: amount}))
    return ClipFrame(edit, math.sin(math.pi * time) ** 2)
