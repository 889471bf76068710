"""Validate user-supplied names, numbers and seeds."""

import difflib
import numbers
from collections.abc import Mapping
from typing import Any

from mostgan.core.errors import EditError


def validate_fields(settings: object, ranges: Mapping[str, tuple[float, float]]) -> None:
    """Validate the `ranges` fields of a frozen dataclass, and store them as floats. None is valid as a default."""
    for name, limits in ranges.items():
        if (value := getattr(settings, name)) is not None or getattr(type(settings), name) is not None:
            object.__setattr__(settings, name, validate_number(name, value, *limits))


def validate_number(name: str, value: Any, minimum: float, maximum: float) -> float:
    """Return `value` as a float. It must be a real number, not a bool, from `minimum` to `maximum`."""
    is_real: bool = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if not (is_real and minimum <= value <= maximum):
        raise EditError(f"{name} must be a number from {minimum} to {maximum}, not {value!r}")
    return float(value)


def validate_name(category: str, name: Any, choices: tuple[str, ...]) -> None:
    """Raise `EditError`, suggesting the closest match, unless `name` is in `choices`."""
    if name not in choices:
        matches = difflib.get_close_matches(str(name), choices, 1)
        hint = f"did you mean {matches[0]!r}?" if matches else f"choose from {', '.join(choices)}"
        raise EditError(f"unknown {category} {name!r}: {hint}")


def validate_seed(seed: Any, maximum: int | None = None) -> int:
    """Return `seed` as an int. It must be a non-negative integer, not a bool, and at most `maximum` if given."""
    is_integer: bool = isinstance(seed, numbers.Integral) and not isinstance(seed, bool)
    if not (is_integer and seed >= 0 and (maximum is None or seed <= maximum)):
        expected = "a non-negative integer" if maximum is None else f"an integer from 0 to {maximum}"
        raise EditError(f"seed must be {expected}, not {seed!r}")
    return int(seed)


def validate_identity_keys(identities: Any, seed: int | None, mode: str) -> dict[int, str]:
    """Return `identities`, which maps face indices to non-empty strings, as a dict. None is empty."""
    identities = {} if identities is None else identities
    if not (isinstance(identities, Mapping) and all(isinstance(key, str) and key for key in identities.values())):
        raise EditError(f"identities must map face indices to non-empty strings, not {identities!r}")
    if identities and seed is None:
        raise EditError("identities needs a seed: pass the same one for every photo, such as secrets.randbits(64)")
    if identities and mode != "replace":
        raise EditError(f"identities needs the mode 'replace', not {mode!r}")
    return dict(identities)
