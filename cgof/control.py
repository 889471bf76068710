"""`Control`: validated settings for rendering a sampled person. This module does not import torch."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from mostgan.core import validation
from mostgan.core.edit import EDIT_RANGES, Edit
from mostgan.core.errors import EditError
from mostgan.core.validation import validate_fields, validate_name, validate_number

POSE_FIELDS = ("yaw", "pitch", "roll")
CONTROL_RANGES = {
    name: EDIT_RANGES[name] for name in (*POSE_FIELDS, "light_azimuth", "light_elevation", "light_strength")
}
#: The parts of a latent that can be resampled.
PARTS = ("identity", "expression", "hair", "texture", "lighting", "background")
#: Each shape control, and the pairs of landmarks whose distance it changes.
SHAPES = {
    "face_width": [(234, 454)],
    "face_length": [(168, 152)],
    "jaw_width": [(172, 397), (136, 365)],
    "nose_length": [(168, 1)],
    "nose_width": [(129, 358)],
    "mouth_width": [(61, 291)],
    "lip_fullness": [(0, 13), (14, 17)],
    "eye_size": [(159, 145), (386, 374), (33, 133), (362, 263)],
}
SHAPE_CONTROL_RANGE = (-3, 3)  # standard deviations
DEFAULT_TRUNCATION = 0.8
TRUNCATION_RANGE = (0, 1.5)
MAX_SAMPLE_SEED = 2**53 - 1  # a larger seed would lose precision in JSON
MAX_SAMPLE_COUNT = 100_000
BORROWABLE_ATTRIBUTES = ("shape", "expression")  # what `Generator.borrow` can copy from a photo
SAMPLE_VIEW_NAMES = ("mesh", "depth")
SAMPLE_SIZES_PX = (512, 256)  # the first is the default


@dataclass(frozen=True, kw_only=True)
class Control:
    """Rendering settings, by default a frontal view as sampled. Either light angle replaces the sampled light."""

    yaw: float = 0.0
    pitch: float = 0.0
    roll: float = 0.0
    expression: Mapping[str, float] = field(default_factory=dict)
    shape: Mapping[str, float] = field(default_factory=dict)
    light_azimuth: float | None = None
    light_elevation: float | None = None
    light_strength: float = 1.0

    def __post_init__(self) -> None:
        validate_fields(self, CONTROL_RANGES)
        if not isinstance(self.shape, Mapping):
            raise EditError(f"shape must map names to amounts, such as {{'jaw_width': 1.5}}, got {self.shape!r}")
        for name in self.shape:
            validate_name("shape", name, tuple(SHAPES))
        shape = {name: validate_number(name, amount, *SHAPE_CONTROL_RANGE) for name, amount in self.shape.items()}
        object.__setattr__(self, "shape", shape)
        object.__setattr__(self, "expression", Edit(expression=self.expression).expression)


def validate_sample_size(size: Any) -> int:
    if size not in SAMPLE_SIZES_PX:
        raise EditError(f"size must be {' or '.join(map(str, SAMPLE_SIZES_PX))} pixels, got {size!r}")
    return int(size)


def validate_seed(seed: Any) -> int:
    """Return `seed` as an int. It must be an integer from 0 to `MAX_SAMPLE_SEED`."""
    return validation.validate_seed(seed, MAX_SAMPLE_SEED)
