"""Assign the identity keys of `--identities` to the faces of a batch."""

import csv
import os
from pathlib import Path

from mostgan.core.errors import MostGanError
from mostgan_app.commands.discovery import InputPhoto, match_photo_names

DIRECTORY_IDENTITIES = "directory"
_COLUMN_NAMES = ("path", "face index", "person")


def assign_identity_keys(argument: str, photos: list[InputPhoto]) -> dict[str, dict[int, str]]:
    """Return the key of each face index by photo path. `argument` is "directory" or the path of a CSV file."""
    if argument == DIRECTORY_IDENTITIES:
        return {photo.path: {0: _get_directory_key(photo)} for photo in photos}
    rows = _read_rows(argument)
    photo_paths = match_photo_names("--identities", [name for name, _, _ in rows], photos)
    keys: dict[str, dict[int, str]] = {}
    for name, index, person in rows:
        if (
            name in photo_paths
            and (previous := keys.setdefault(photo_paths[name], {}).setdefault(index, person)) != person
        ):
            raise MostGanError(f"--identities {argument}: face {index} of {name!r} is both {previous!r} and {person!r}")
    return keys


def _get_directory_key(photo: InputPhoto) -> str:
    """Return the path of the photo's directory below the directory argument or, at the top level, its name."""
    directory = photo.relative_path.parent
    return directory.as_posix() if directory.parts else Path(os.path.abspath(photo.path)).parent.name


def _read_rows(path: str) -> list[tuple[str, int, str]]:
    """Return the image name, face index and person of each row. The first row may be a header."""
    try:
        with open(path, encoding="utf-8-sig", newline="") as file:
            reader = csv.reader(file, skipinitialspace=True, strict=True)
            records = [(reader.line_num, [cell.strip() for cell in cells]) for cells in reader if any(cells)]
    except (UnicodeDecodeError, csv.Error) as error:
        raise MostGanError(f"--identities {path} is not a UTF-8 CSV file: {error}") from None
    rows = []
    for line_number, cells in records:
        is_complete = len(cells) == len(_COLUMN_NAMES) and all(cells)
        if is_complete and cells[1].isdecimal():
            rows.append((cells[0], int(cells[1]), cells[2]))
        elif not (is_complete and line_number == records[0][0] and cells[1][0].isalpha()):
            raise MostGanError(
                f"--identities {path}, line {line_number}: expected {', '.join(_COLUMN_NAMES)}, not {cells}"
            )
    return rows
