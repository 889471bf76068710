"""Cache the latest result of functions that a slider would otherwise call on every update."""

import functools
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import numpy as np
from torch import Tensor

ResultT = TypeVar("ResultT")


class LastResultCache:
    """Holds one result per function and key. Array arguments are compared by identity, and others by equality."""

    def __init__(self) -> None:
        self._entries: dict[Hashable, tuple[tuple[Any, ...], Any]] = {}

    def get_or_compute(self, function: Callable[..., ResultT], *arguments: Any, key: Hashable = None) -> ResultT:
        """Return `function(*arguments)`, which the caller must not modify.

        An argument that references this cache would form a reference cycle: bind it with `functools.partial`, whose
        arguments are neither stored nor compared.
        """
        slot = function.func if isinstance(function, functools.partial) else function, key
        entry = self._entries.get(slot)
        if entry is None or not all(map(_is_same_argument, entry[0], arguments)):
            entry = self._entries[slot] = arguments, function(*arguments)
        return entry[1]

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return LastResultCache, ()


def _is_same_argument(first: Any, second: Any) -> bool:
    return first is second or (not isinstance(first, Tensor | np.ndarray) and first == second)
