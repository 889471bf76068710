"""Sample new 3D faces under exact control.

generator = cgof.Generator.load()
sample = generator.render(generator.person(seed=7), cgof.Control(yaw=30, expression={"smile": 0.7}))
"""

import importlib
from typing import TYPE_CHECKING, Any

from cgof.control import PARTS, SHAPES, Control
from cgof.control_ranges import ControlRanges

if TYPE_CHECKING:
    from cgof.generator import Generator
    from cgof.sample import Person, Sample

__all__ = ["PARTS", "SHAPES", "Control", "ControlRanges", "Generator", "Person", "Sample"]


def __getattr__(name: str) -> Any:
    """Import `name` lazily: torch takes seconds to import, and validating command arguments does not need it."""
    if name not in __all__:
        raise AttributeError(f"module 'cgof' has no attribute {name!r}")
    return getattr(importlib.import_module("cgof.generator"), name)
