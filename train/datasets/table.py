"""Write and read tables: memory-mapped .npy files of structured rows."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor


def to_structured_row(columns: Mapping[str, Any]) -> np.ndarray:
    """Return one structured scalar, with a field for each array in `columns`."""
    return np.array(tuple(columns.values()), [(name, value.dtype, value.shape) for name, value in columns.items()])


def write_table(path: Path, rows: Iterable[np.ndarray | None], row_count: int, empty_message: str) -> None:
    """Write `rows` atomically to `path`, or exit with `empty_message` if there are none.

    The table has `row_count` rows. Those that are None, or beyond the end of `rows`, are zero.
    """
    temporary_path = path.with_suffix(".partial")
    table = None
    for index, row in enumerate(rows):
        if row is None:
            continue
        if table is None:
            table = np.lib.format.open_memmap(temporary_path, "w+", row.dtype, (row_count,))
        table[index] = row
    if table is None:
        raise SystemExit(empty_message)
    del table  # closes the memory map
    temporary_path.replace(path)


class MemoryMappedTable:
    def __init__(self, path: Path, missing_message: str) -> None:
        """Open the table at `path`, or exit with `missing_message` if it does not exist."""
        if not path.is_file():
            raise SystemExit(missing_message)
        self.rows = np.load(path, "r")

    def read_column(self, name: str, indices: Sequence[int] | np.ndarray) -> Tensor:
        """Return the column `name` of the rows `indices` (B,), as (B, ...) float32."""
        return torch.from_numpy(np.stack([self.rows[index][name] for index in indices])).float()
