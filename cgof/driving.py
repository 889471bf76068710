"""Render a sampled person with the motion of a clip."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np
from PIL import Image

from cgof.control import CONTROL_RANGES, POSE_FIELDS, SAMPLE_SIZES_PX, Control
from cgof.generator import Generator
from cgof.sample import Person
from mostgan.core.edit import EXPRESSION_RANGE, Edit
from mostgan.io.clip import FrameOrigin


def drive_person(
    generator: Generator,
    person: Person,
    motion: Iterable[tuple[Edit, FrameOrigin]],
    control: Control | None = None,
    size: int = SAMPLE_SIZES_PX[0],
) -> Iterator[Image.Image]:
    """Yield `person` under `control` plus each frame of `motion`, from `Motion.retarget`."""
    control = control or Control()
    for edit, origin in motion:
        yaw, pitch, roll = (
            float(np.clip(getattr(control, name) + (getattr(edit, name) or 0), *CONTROL_RANGES[name]))
            for name in POSE_FIELDS
        )
        expression = dict(control.expression)
        for name, amount in edit.expression.items():
            expression[name] = float(np.clip(expression.get(name, 0) + amount, *EXPRESSION_RANGE))
        frame_control = replace(control, yaw=yaw, pitch=pitch, roll=roll, expression=expression)
        yield origin.attach_to(generator.render(person, frame_control, size).image)
