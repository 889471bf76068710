"""`Look`: a separate edit for each face of a photo or a clip."""

import json
import numbers
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from mostgan.core.edit import Edit, parse_json_object, read_edit_file
from mostgan.core.errors import EditError
from mostgan.core.files import write_atomically

FACES_KEY, _OTHER_FACES_KEY = "faces", "others"
_MAX_INDEX_DIGIT_COUNT = 6


@dataclass(frozen=True)
class Look:
    """`faces` maps face indices to edits. `others`, if given, is the edit of every face that it does not name."""

    faces: Mapping[int, Edit] = field(default_factory=dict)
    others: Edit | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.faces, Mapping):
            raise EditError(f"faces must map face indices to edits, not {type(self.faces).__name__}")
        for edit in self.list_edits():
            if not isinstance(edit, Edit):
                raise EditError(f"edit must be an Edit, not {type(edit).__name__}")

    def list_edits(self) -> list[Edit]:
        return [*self.faces.values(), *([] if self.others is None else [self.others])]

    def resolve_edits(self, face_count: int) -> dict[int, Edit]:
        """Return the edits by face index, for a photo with `face_count` faces."""
        return {**({} if self.others is None else dict.fromkeys(range(face_count), self.others)), **self.faces}

    def to_json(self) -> str:
        edits: dict[Any, Edit] = dict(sorted(self.faces.items()))
        if self.others is not None:
            edits[_OTHER_FACES_KEY] = self.others
        return json.dumps({FACES_KEY: {str(key): json.loads(edit.to_json()) for key, edit in edits.items()}}, indent=2)

    @classmethod
    def from_json(cls, text: str | bytes, face: int | None = 0) -> "Look":
        """Parse a look, or a single edit, which then applies to `face`, or to all faces if that is None."""
        return create_look(parse_edit_or_look(text), face)

    def save(self, path: str | os.PathLike[str]) -> None:
        write_atomically(Path(path), (self.to_json() + "\n").encode())

    @classmethod
    def load(cls, path: str | os.PathLike[str], face: int | None = 0) -> "Look":
        return cls.from_json(read_edit_file(path), face)


def create_look(edit: Edit | Mapping[int, Edit] | Look, face: int | None) -> Look:
    """Convert any form of an `edit` argument. A single edit applies to `face`, or to all faces if that is None."""
    if isinstance(edit, Look):
        return edit
    if isinstance(edit, Mapping):
        return Look(edit)
    if face is None:
        return Look(others=edit)
    if not isinstance(face, numbers.Number | str):  # it could not be a key; other values are rejected with the photo
        raise EditError(f"face must be an index, not {type(face).__name__}")
    return Look({face: edit})


def parse_edit_or_look(text: str | bytes) -> Edit | Look:
    """Return whichever of the two the JSON `text` holds."""
    values = parse_json_object(text)
    if FACES_KEY not in values:
        return Edit.from_json(text)
    if set(values) != {FACES_KEY} or not isinstance(values[FACES_KEY], dict):
        raise EditError('a look with "faces" must have only that object, such as {"faces": {"0": {"yaw": 20}}}')
    edits = {}
    for key, edit_values in values[FACES_KEY].items():
        if key != _OTHER_FACES_KEY and not (key.isdecimal() and len(key) <= _MAX_INDEX_DIGIT_COUNT):
            raise EditError(f'a key of "faces" must be a face index or "{_OTHER_FACES_KEY}", not {key!r}')
        try:
            edits[key] = Edit.from_json(json.dumps(edit_values))
        except EditError as error:
            raise EditError(f"face {key}: {error}") from None
    others = edits.pop(_OTHER_FACES_KEY, None)
    return Look({int(key): edit for key, edit in edits.items()}, others)
