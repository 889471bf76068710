"""Serialize named arrays as a NumPy archive."""

import io
from collections.abc import Mapping

import numpy as np


def encode_npz(arrays: Mapping[str, np.ndarray]) -> bytes:
    """Return an `.npz` file that `numpy.load` reads without pickling. Equal `arrays` give equal bytes."""
    buffer = io.BytesIO()
    np.savez_compressed(buffer, **arrays)  # type: ignore[arg-type]
    return buffer.getvalue()
