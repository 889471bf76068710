"""The Edit tab's state: a photo, its edits and the undo history."""

from dataclasses import dataclass, field
from typing import NamedTuple

from mostgan import Edit, MostGanError
from mostgan_app.tabs.face_picker import FaceSelection
from mostgan_app.tabs.session import Session

EDIT_TAB_LABEL = "Edit"
RESULT_VIEW = "result"
TURN_DRAG_TARGET = "head"
NO_PHOTO_MESSAGE = "Open a photo first. A page forgets its photos after an idle hour."
_MAX_UNDO_STEP_COUNT = 100
_MAX_UNDO_PHOTO_COUNT = 3


class _UndoStep(NamedTuple):
    selection: FaceSelection
    edits: dict[int, Edit]


@dataclass
class EditState:
    selection: FaceSelection | None = None
    edits: dict[int, Edit] = field(default_factory=dict)  # by face index; replaced, never modified
    view_name: str = RESULT_VIEW
    is_zoomed: bool = False
    drag_target: str = TURN_DRAG_TARGET
    file_format: str = "png"
    _history: list[_UndoStep] = field(default_factory=list)
    _undo_group: object = None

    def get_selection(self) -> FaceSelection:
        if self.selection is None:
            raise MostGanError(NO_PHOTO_MESSAGE)
        return self.selection

    @property
    def current_edit(self) -> Edit:
        return self.edits.get(self.selection.face_index, Edit()) if self.selection else Edit()

    def open_photo(self, selection: FaceSelection, edits: dict[int, Edit] | None = None) -> None:
        self._record_undo_step(None)
        self.selection, self.edits = selection, edits or {}

    def select_face(self, selection: FaceSelection) -> None:
        self.selection, self._undo_group = selection, None

    def set_current_edit(self, edit: Edit, undo_group: object = None) -> None:
        self.set_edits(self.edits | {self.get_selection().face_index: edit}, undo_group)

    def set_edits(self, edits: dict[int, Edit], undo_group: object = None) -> None:
        """Replace the edits. Consecutive changes with the same `undo_group`, such as a drag, are one undo step."""
        edits = {face_index: edit for face_index, edit in edits.items() if edit != Edit()}
        if edits == self.edits:
            return
        if undo_group is None or undo_group != self._undo_group:
            self._record_undo_step(undo_group)
        self.edits = edits

    def get_edit_before(self, undo_group: object) -> Edit:
        """Return the selected face's edit without the changes of `undo_group`."""
        edits = self._history[-1].edits if undo_group == self._undo_group else self.edits
        return edits.get(self.get_selection().face_index, Edit())

    def undo_edit(self) -> None:
        if self._history:
            self.selection, self.edits = self._history.pop()
        self._undo_group = None

    def _record_undo_step(self, undo_group: object) -> None:
        if self.selection:
            self._history = [*self._history, _UndoStep(self.selection, self.edits)][-_MAX_UNDO_STEP_COUNT:]
        while len({step.selection.photo for step in self._history}) > _MAX_UNDO_PHOTO_COUNT:
            del self._history[0]
        self._undo_group = undo_group


def open_in_edit_tab(session: Session, selection: FaceSelection) -> None:
    session.get_state(EditState).open_photo(selection)
    session.active_tab = EDIT_TAB_LABEL
