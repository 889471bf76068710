"""Arrange images in a grid."""

from collections.abc import Sequence

import numpy as np


def make_contact_sheet(tiles: Sequence[np.ndarray], columns: int) -> np.ndarray:
    """Arrange equally sized `tiles` (H, W, 3) in rows of `columns`. The last row is padded with black."""
    padded = [*tiles, *[np.zeros_like(tiles[0])] * (-len(tiles) % columns)]
    return np.vstack([np.hstack(padded[start : start + columns]) for start in range(0, len(padded), columns)])
