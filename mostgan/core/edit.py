"""`Edit`: the validated parameters of a face edit."""

import json
import os
import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any, NamedTuple

from mostgan.core.actions import EXPRESSIONS, NEUTRAL_EXPRESSION
from mostgan.core.errors import EditError
from mostgan.core.files import write_atomically
from mostgan.core.validation import validate_fields, validate_name, validate_number


class LightPreset(NamedTuple):
    """A light that replaces the photo's light."""

    azimuth: float  # degrees
    elevation: float  # degrees
    ambient: float = 0.18  # relative to a key light of strength 1
    color: str = "#ffffff"  # of the key light
    brightness: float = 1.0


LIGHT_PRESETS = {
    "soft": LightPreset(0, 15, ambient=1.0, brightness=1.08),
    "butterfly": LightPreset(0, 42, brightness=1.05),
    "rembrandt": LightPreset(-48, 32, ambient=0.13),
    "split": LightPreset(85, 5, ambient=0.08, brightness=0.85),
    "sunset": LightPreset(62, 10, ambient=0.25, color="#ffcf9e", brightness=0.95),
    "moonlight": LightPreset(-55, 35, ambient=0.2, color="#bdd2ff", brightness=0.55),
    "campfire": LightPreset(10, -45, ambient=0.15, color="#ffc48f", brightness=0.8),
}

#: The minimum and maximum of each numeric field. Every interface uses these limits.
EDIT_RANGES: dict[str, tuple[float, float]] = {
    "yaw": (-90, 90),
    "pitch": (-30, 30),
    "roll": (-30, 30),
    "frontal": (0, 1),
    "gaze_yaw": (-30, 30),
    "gaze_pitch": (-20, 20),
    "light_azimuth": (-120, 120),
    "light_elevation": (-80, 80),
    "light_rotation": (-180, 180),
    "light_strength": (0, 3),
    "light_fill": (0, 1),
    "light_specular": (0, 1),
    "light_distance": (20, 500),
    "detail": (0, 1),
}
EXPRESSION_RANGE = (-1, 3)
_MAX_FILE_BYTES = 65_536


@dataclass(frozen=True, kw_only=True)
class Edit:
    """The parameters of an edit, which docs/editing.md describes. The default changes nothing.

    Angles are in degrees, and are relative to the photo unless `absolute` is true.
    """

    yaw: float | None = None
    pitch: float | None = None
    roll: float | None = None
    frontal: float = 0.0
    absolute: bool = False
    expression: Mapping[str, float] = field(default_factory=dict)
    gaze_yaw: float | None = None
    gaze_pitch: float | None = None
    look_at_camera: bool = False
    light_preset: str | None = None
    light_azimuth: float | None = None
    light_elevation: float | None = None
    light_rotation: float = 0.0
    light_strength: float = 1.0
    light_color: str = "#ffffff"
    light_fill: float = 0.0
    light_specular: float = 0.0
    light_distance: float | None = None
    detail: float = 1.0

    def __post_init__(self) -> None:
        validate_fields(self, EDIT_RANGES)
        for name in ("absolute", "look_at_camera"):
            if not isinstance(value := getattr(self, name), bool):
                raise EditError(f"{name} must be true or false, not {value!r}")
        if not isinstance(self.expression, Mapping):
            raise EditError(
                f"expression must map names to amounts, such as {{'smile': 0.7}}, not {type(self.expression).__name__}"
            )
        amounts = {}
        for name, amount in self.expression.items():
            validate_name("expression", name, EXPRESSIONS)
            limits = (0, 1) if name == NEUTRAL_EXPRESSION else EXPRESSION_RANGE
            amounts[name] = validate_number(name, amount, *limits)
        object.__setattr__(self, "expression", amounts)
        if self.light_preset is not None:
            validate_name("light preset", self.light_preset, tuple(LIGHT_PRESETS))
        if not (isinstance(self.light_color, str) and re.fullmatch(r"#[0-9a-fA-F]{6}", self.light_color)):
            raise EditError(f"light_color must be a hex color such as #ffd9b0, not {self.light_color!r}")

    @property
    def changes_expression(self) -> bool:
        """Whether the expression or the gaze is edited."""
        return bool(self.expression) or self.look_at_camera or (self.gaze_yaw, self.gaze_pitch) != (None, None)

    def extract_expression_edit(self) -> "Edit":
        """Return an edit with only this one's expression and gaze."""
        names = "expression", "gaze_yaw", "gaze_pitch", "look_at_camera", "absolute"
        return Edit(**{name: getattr(self, name) for name in names})

    def to_json(self) -> str:
        """Serialize the fields that differ from their defaults."""
        defaults = asdict(Edit())
        return json.dumps({key: value for key, value in asdict(self).items() if value != defaults[key]}, indent=2)

    @classmethod
    def from_json(cls, text: str | bytes) -> "Edit":
        values = parse_json_object(text)
        if "faces" in values:
            raise EditError("this look has an edit per face, and a single edit is needed here")
        field_names = tuple(entry.name for entry in fields(cls))
        for key in values:
            validate_name("setting", key, field_names)
        return cls(**values)

    def save(self, path: str | os.PathLike[str]) -> None:
        write_atomically(Path(path), (self.to_json() + "\n").encode())

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Edit":
        return cls.from_json(read_edit_file(path))


def parse_json_object(text: str | bytes) -> dict[str, Any]:
    try:
        values = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise EditError(f"the edit is not valid JSON: {error}") from None
    if not isinstance(values, dict):
        raise EditError(f'an edit must be a JSON object, such as {{"yaw": 20}}, not {type(values).__name__}')
    return values


def read_edit_file(path: str | os.PathLike[str]) -> bytes:
    try:
        with open(path, "rb") as file:
            content = file.read(_MAX_FILE_BYTES + 1)
    except OSError as error:
        raise EditError(f"cannot read the edit {os.fspath(path)!r}: {error.strerror}") from None
    if len(content) > _MAX_FILE_BYTES:
        raise EditError(f"the edit {os.fspath(path)!r} exceeds the maximum of {_MAX_FILE_BYTES // 1024} KB")
    return content
