"""The Anonymize tab's state: the uploaded photos and the faces to replace in each."""

import secrets
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from PIL import Image

from mostgan import Crowd, Editor, MostGanError
from mostgan_app.limits import validate_face_count
from mostgan_app.tabs.viewer import Box, expand_box

_SEED_BIT_COUNT = 63
_OUTLINE_MARGIN_FRACTION = 0.2  # of a face's box


def generate_seed() -> int:
    return secrets.randbits(_SEED_BIT_COUNT)


class AnonymizeSettings(NamedTuple):
    seed_text: str
    use_new_light: bool


class Outcome(NamedTuple):
    actions: list[str]  # one per face
    summary: str


@dataclass(frozen=True)
class PhotoEntry:
    """An uploaded photo. If it could not be searched, `crowd` is None and `error_message` gives the cause."""

    filename: str
    crowd: Crowd | None = None
    error_message: str = ""
    added_count: int = 0  # of the last faces of `crowd`, which the user added
    skipped_indices: frozenset[int] = frozenset()  # of the detected faces that are left unchanged
    default_seed: int = field(default_factory=generate_seed)  # used when the seed field is empty
    key: str = field(default_factory=secrets.token_hex)  # identifies the photo in the viewer's events
    #: Of the results so far. Only a result tells which replaced faces the second search covered.
    _outcomes: dict[AnonymizeSettings, Outcome] = field(default_factory=dict, init=False, compare=False)

    @property
    def has_faces(self) -> bool:
        return self.crowd is not None and bool(self.crowd.faces)

    def get_crowd(self) -> Crowd:
        if self.crowd is None:
            raise MostGanError(f"{self.filename}: {self.error_message}")
        return self.crowd

    def is_added_face(self, face_index: int) -> bool:
        return face_index >= len(self.get_crowd().faces) - self.added_count

    def list_outline_boxes(self) -> list[Box]:
        return [expand_box(target.box, _OUTLINE_MARGIN_FRACTION) for target in self.get_crowd().faces]

    def find_face_at(self, x: float, y: float) -> int | None:
        """Return the index of the smallest outline that contains (`x`, `y`), or None."""
        areas = {
            face_index: width * height
            for face_index, (left, top, width, height) in enumerate(self.list_outline_boxes())
            if 0 <= x - left <= width and 0 <= y - top <= height
        }
        return min(areas, key=lambda index: areas[index], default=None)

    def toggle_face(self, editor: Editor, x: float, y: float) -> "PhotoEntry":
        """Add a face at (`x`, `y`). If there is one, remove it if it was added, or else toggle its skipping."""
        face_index = self.find_face_at(x, y)
        if face_index is None:
            crowd = validate_face_count(editor.add_face(self.get_crowd(), x, y))
            return replace(self, crowd=crowd, added_count=self.added_count + 1)
        if self.is_added_face(face_index):
            return self._remove_added_face(face_index)
        return replace(self, skipped_indices=self.skipped_indices ^ {face_index})

    def add_box(self, editor: Editor, box: Box) -> "PhotoEntry":
        """Add a face in `box`. It replaces the added faces whose centers are in `box`, and the one at its center."""
        left, top, width, height = box
        entry, central_index = self, self.find_face_at(left + width / 2, top + height / 2)
        for face_index, target in reversed(list(enumerate(self.get_crowd().faces))):
            x, y, face_width, face_height = target.box
            is_inside = 0 <= x + face_width / 2 - left <= width and 0 <= y + face_height / 2 - top <= height
            if self.is_added_face(face_index) and (is_inside or face_index == central_index):
                entry = entry._remove_added_face(face_index)
        crowd = validate_face_count(editor.add_boxes(entry.get_crowd(), [box]))
        added_count = entry.added_count + len(crowd.faces) - len(entry.get_crowd().faces)
        return replace(entry, crowd=crowd, added_count=added_count)

    def _remove_added_face(self, face_index: int) -> "PhotoEntry":
        crowd = self.get_crowd()
        faces = crowd.faces[:face_index] + crowd.faces[face_index + 1 :]
        return replace(self, crowd=replace(crowd, faces=faces), added_count=self.added_count - 1)

    def anonymize_photo(self, editor: Editor, settings: AnonymizeSettings) -> Image.Image:
        seed_text = settings.seed_text.strip()
        if seed_text and not seed_text.isdecimal():
            raise MostGanError(f"Seed must be a nonnegative integer or empty, not {seed_text!r}.")
        seed = int(seed_text) if seed_text else self.default_seed
        result = editor.anonymize(self.get_crowd(), seed, self.skipped_indices, settings.use_new_light)
        self._outcomes[settings] = self._describe_result(result)
        return result

    def get_outcome(self, settings: AnonymizeSettings) -> Outcome:
        """Return what `anonymize_photo` did with `settings` or, if it has not run, what it will attempt."""
        return self._outcomes.get(settings) or self._describe_result(None)

    def _describe_result(self, result: Image.Image | None) -> Outcome:
        crowd, spare = self.get_crowd(), self.skipped_indices
        return Outcome(crowd.list_actions(spare, result=result), crowd.summary(spare, result=result))

    def format_status(self, settings: AnonymizeSettings) -> str:
        if self.crowd is None:
            return f"NOT anonymized: {self.error_message}"
        summary = self.get_outcome(settings).summary
        return summary if self.has_faces else f"NOT anonymized: {summary}"


@dataclass
class AnonymizeState:
    entries: list[PhotoEntry] = field(default_factory=list)
    selected_index: int = 0
    show_original: bool = False
    use_new_light: bool = False
    seed_text: str = ""
    file_format: str = "png"

    @property
    def settings(self) -> AnonymizeSettings:
        return AnonymizeSettings(self.seed_text, self.use_new_light)

    def get_selected_entry(self) -> PhotoEntry:
        if not self.entries:
            raise MostGanError("Open a photo first.")
        return self.entries[self.selected_index]
