"""Write the `--report` file: one line of JSON per input.

A row holds no seed, landmark or identity code, with which a replacement could be reproduced or inverted.
"""

import json
import os
import warnings
from pathlib import Path
from typing import Any

from mostgan.core.errors import MostGanError
from mostgan.core.files import save_bytes
from mostgan_app.commands.journal import compute_file_digest

ReportRow = dict[str, Any]
_EXIF_ORIENTATIONS = range(1, 9)
_ROW_PREFIX = b'{"input": '


class Report:
    """The rows of the file at `path`, by the normalized path of their input."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.rows: dict[str, ReportRow] = {}
        lines = path.read_bytes().splitlines(keepends=True) if path.exists() else []
        for line_number, line in enumerate(lines, 1):
            try:
                row = json.loads(line)
                self.rows[os.path.abspath(row["input"])] = {**row, "status": row["status"]}
            except (ValueError, TypeError, KeyError):
                is_truncated_row = not line.endswith(b"\n") and _ROW_PREFIX.startswith(line[: len(_ROW_PREFIX)])
                if not is_truncated_row:  # which a killed process can leave
                    raise MostGanError(f"--report {path} is not a report: line {line_number} is no row") from None

    def add_row(self, row: ReportRow) -> None:
        """Append `row`. A failure does not replace a row that still describes its input and output files."""
        key = os.path.abspath(row["input"])
        previous_row = self.rows.get(key, {})
        if row == previous_row or (row["status"] == "failed" and _is_row_current(previous_row, row["input_sha256"])):
            return
        self.rows[key] = row
        with self.path.open("ab") as file:
            file.write(_encode_row(row))

    def rewrite_file(self) -> None:
        """Write the file without superseded or truncated rows."""
        save_bytes(b"".join(map(_encode_row, self.rows.values())), self.path, overwrite=True)


def read_exif_orientation(photo_path: str) -> int:
    """Return the EXIF orientation, from 1 (none) to 8, that is applied to the first page of a readable photo."""
    from PIL import ExifTags, Image

    from mostgan.io.image import READABLE_IMAGE_FORMATS  # imports OpenCV
    from mostgan.io.metadata import read_exif_tags

    with warnings.catch_warnings():  # about damaged EXIF and large sizes
        warnings.simplefilter("ignore")
        with Image.open(photo_path, formats=READABLE_IMAGE_FORMATS) as image:
            # pillow-heif rotates the pixels itself, and moves the orientation to `info`.
            value = image.info.get("original_orientation") or read_exif_tags(image).get(ExifTags.Base.Orientation)
    return value if isinstance(value, int) and value in _EXIF_ORIENTATIONS else 1


def _encode_row(row: ReportRow) -> bytes:
    return json.dumps(row).encode() + b"\n"


def _is_row_current(row: ReportRow, input_sha256: str | None) -> bool:
    if not row.get("outputs") or row["input_sha256"] != input_sha256:
        return False
    return all(compute_file_digest(output["path"]) == output["sha256"] for output in row["outputs"])
