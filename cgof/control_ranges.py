"""`ControlRanges`: a distribution of controls, for datasets. This module does not import torch."""

import random
from collections.abc import Callable, Mapping
from typing import Any

from cgof.control import POSE_FIELDS, Control, validate_seed
from mostgan.core.errors import EditError

#: A constant, or the minimum and the maximum of a uniform distribution.
ValueRange = float | tuple[float, float]

MAX_VIEW_COUNT = 100
DEFAULT_VIEW_YAW_RANGE = (-45.0, 45.0)


class ControlRanges:
    """Takes the arguments of `Control`, in which any number may be a (minimum, maximum) tuple."""

    def __init__(self, **fields: ValueRange | Mapping[str, ValueRange] | None) -> None:
        self.fields = fields
        _build_control(fields, lambda name, minimum, maximum: minimum)
        _build_control(fields, lambda name, minimum, maximum: maximum)
        self.draw_controls(0)

    def draw_controls(self, seed: int, view_count: int = 1) -> list[Control]:
        """Return one control per view of the person `seed`. Only the pose differs between them.

        Each field has its own random stream, so a further range changes no other value. The yaws are stratified:
        they ascend, one in each of `view_count` equal parts of the range.
        """
        seed = validate_seed(seed)
        if not (isinstance(view_count, int) and 1 <= view_count <= MAX_VIEW_COUNT):
            raise EditError(f"the view count must be an integer from 1 to {MAX_VIEW_COUNT}, not {view_count!r}")
        fields = self.fields if view_count == 1 else {"yaw": DEFAULT_VIEW_YAW_RANGE, **self.fields}
        if view_count > 1 and not any(isinstance(fields.get(name), tuple) for name in POSE_FIELDS):
            raise EditError(f"{view_count} views would be identical: give yaw, pitch or roll a range")

        def draw_control(view_index: int) -> Control:
            def draw_value(name: str, minimum: float, maximum: float) -> float:
                if minimum > maximum:
                    raise EditError(f"the range of {name} must ascend, got {minimum} to {maximum}")
                fraction = random.Random(f"{seed} {name} {view_index * (name in POSE_FIELDS)}").random()
                if name == "yaw":
                    fraction = (view_index + fraction) / view_count
                return minimum + fraction * (maximum - minimum)

            return _build_control(fields, draw_value)

        return [draw_control(view_index) for view_index in range(view_count)]


def _build_control(fields: Mapping[str, Any], choose_value: Callable[[str, float, float], float]) -> Control:
    """Return the control of `fields`, with `choose_value(name, minimum, maximum)` in place of each range."""

    def resolve_value(name: str, value: Any) -> Any:
        if isinstance(value, Mapping):
            return {key: resolve_value(key, amount) for key, amount in value.items()}
        return choose_value(name, *value) if isinstance(value, tuple) and len(value) == 2 else value

    return Control(**{name: resolve_value(name, value) for name, value in fields.items()})
