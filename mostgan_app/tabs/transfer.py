"""The Transfer tab."""

import functools
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import gradio as gr
from PIL import Image

from mostgan import Editor, MostGanError, Portrait, save_image
from mostgan.core.options import IMAGE_FORMATS, TRANSFER_ATTRIBUTES
from mostgan_app.limits import PREVIEW_MAX_SIDE_PX
from mostgan_app.tabs.base import Event, Tab, View, describe_visibility
from mostgan_app.tabs.controls import create_format_dropdown
from mostgan_app.tabs.edit_state import open_in_edit_tab
from mostgan_app.tabs.examples import get_example_path
from mostgan_app.tabs.face_picker import FaceSelection, describe_thumbnail
from mostgan_app.tabs.preview import RenderRequest
from mostgan_app.tabs.session import Session
from mostgan_app.tabs.temporary_files import OutputFile
from mostgan_app.tabs.viewer import create_viewer

_TARGET_ROLE = "photo"
_DONOR_ROLE = "donor"
_ROLE_LABELS = {_TARGET_ROLE: "Photo to change", _DONOR_ROLE: "Take from"}
_EXAMPLE_NAMES = {_TARGET_ROLE: "astronaut", _DONOR_ROLE: "sample-1"}
_DEFAULT_ATTRIBUTES = ("shape", "albedo")


class _Transfer(NamedTuple):
    target: FaceSelection
    donor: FaceSelection
    attributes: tuple[str, ...]
    amount: float

    def create_portrait(self, editor: Editor) -> Portrait:
        target, donor, attributes, amount = self
        return editor.transfer(target.portrait, donor.portrait, attributes, amount, target.face_index, donor.face_index)


@dataclass
class _TransferState:
    selections: dict[str, FaceSelection] = field(default_factory=dict)  # by role
    attributes: list[str] = field(default_factory=lambda: list(_DEFAULT_ATTRIBUTES))
    amount: float = 1
    file_format: str = "png"

    @property
    def has_both_photos(self) -> bool:
        return len(self.selections) == len(_ROLE_LABELS)

    def get_transfer(self) -> _Transfer:
        if not self.has_both_photos:
            raise MostGanError("Open both photos first.")
        target, donor = self.selections[_TARGET_ROLE], self.selections[_DONOR_ROLE]
        return _Transfer(target, donor, tuple(self.attributes), self.amount)


TransferEvent = Event[_TransferState]


class TransferTab(Tab[_TransferState]):
    label = "Transfer"
    state_class = _TransferState

    def __init__(self, editor: Editor) -> None:
        super().__init__(editor)
        self.file_inputs: dict[str, gr.File] = {}  # by role, as are the next two
        self.thumbnails: dict[str, gr.HTML] = {}
        self.upload_buttons: dict[str, gr.UploadButton] = {}
        with gr.Row():
            with gr.Column(scale=5, elem_classes="flattened-column"):
                self._create_control_column()
            with gr.Column(scale=6, elem_classes="flattened-column"):
                self._create_viewer_column()
        self._register_handlers()

    def _create_control_column(self) -> None:
        with gr.Row(elem_id="pair"):
            for role, label in _ROLE_LABELS.items():
                with gr.Column(min_width=140):
                    self.file_inputs[role] = gr.File(label=label, height=240, elem_id=f"transfer-{role}")
                    self.thumbnails[role] = create_viewer(f"transfer-{role}-shown", "thumbnail")
                    self.upload_buttons[role] = gr.UploadButton(f"{label}…", size="sm")
        self.example_button = gr.Button("Example, with an invented donor", size="sm", elem_id="pair-example")
        self.attribute_checkboxes = gr.CheckboxGroup(
            list(TRANSFER_ATTRIBUTES), value=list(_DEFAULT_ATTRIBUTES), label="Take", elem_id="take"
        )
        self.amount_slider = gr.Slider(0, 1, value=1, step=0.05, label="Amount", elem_id="amount")

    def _create_viewer_column(self) -> None:
        self.image_viewer = create_viewer("transfer-result")
        gr.Markdown(
            "Albedo is skin, brows, lips and eyes. Eyes and mouth are copied as they are, from another photo of the "
            "same person. In a group photo, click a face to choose it."
        )
        with gr.Row(elem_classes="button-row"):
            self.edit_button = gr.Button("Open in Edit", size="md", min_width=120)
            self.download_button = gr.Button("Download the transfer", size="md", variant="primary", min_width=200)
            self.format_dropdown = create_format_dropdown()

    def _register_handlers(self) -> None:
        for role in _ROLE_LABELS:
            for component in (self.file_inputs[role], self.upload_buttons[role]):
                self.register_upload(component, functools.partial(self.open_photo, role))
            self.register_image_event(self.thumbnails[role], "click", functools.partial(_select_face, role))
        self.register_image_event(self.image_viewer, "click", functools.partial(_select_face, _TARGET_ROLE))
        self.register_setting(self.attribute_checkboxes, "attributes")
        self.register_setting(self.amount_slider, "amount")
        self.register_setting(self.format_dropdown, "file_format")
        self.register_button(self.example_button, self.open_example, is_slow=True)
        self.register_button(self.edit_button, self.edit_result)
        self.register_button(self.download_button, self.download_result, is_slow=True)

    def open_photo(self, role: str, event: TransferEvent) -> None:
        event.state.selections[role] = FaceSelection.from_file(self.editor, event.session, event.value)

    def open_example(self, event: TransferEvent) -> None:
        event.state.selections = {
            role: FaceSelection.from_file(self.editor, event.session, get_example_path(name))
            for role, name in _EXAMPLE_NAMES.items()
        }

    def edit_result(self, event: TransferEvent) -> None:
        transfer = event.state.get_transfer()
        photo = event.session.add_portrait(transfer.create_portrait(self.editor), _get_result_stem(transfer))
        open_in_edit_tab(event.session, FaceSelection(photo, transfer.target.face_index))

    def download_result(self, event: TransferEvent) -> None:
        transfer = event.state.get_transfer()
        file = OutputFile(_get_result_stem(transfer) + IMAGE_FORMATS[event.state.file_format][0])
        save_image(_render_transfer(self.editor, transfer, None), file.path)
        event.session.send_download(file)

    def render_view(self, state: _TransferState, session: Session) -> View:
        properties: dict[str, Any] = {"image": None, "text": "The result appears here when both photos are open."}
        if state.has_both_photos:
            arguments = self.editor, state.get_transfer()
            request = RenderRequest(_render_transfer, arguments, has_draft=True, max_side=PREVIEW_MAX_SIDE_PX)
            properties |= state.selections[_TARGET_ROLE].describe_photo() | {"image": request, "outlines": []}
        view: View = {self.image_viewer: properties}
        for role in _ROLE_LABELS:
            view[self.file_inputs[role]] = describe_visibility(role not in state.selections)
            view[self.thumbnails[role]] = describe_thumbnail(state.selections.get(role))
        return view


def _select_face(role: str, event: TransferEvent) -> None:
    if selection := event.state.selections.get(role):
        event.state.selections[role] = selection.select_clicked_face(event.value)


def _get_result_stem(transfer: _Transfer) -> str:
    return f"{transfer.target.photo.stem}-transfer"


def _render_transfer(editor: Editor, transfer: _Transfer, max_side: int | None, refine: bool = True) -> Image.Image:
    return editor.edit(transfer.create_portrait(editor), {}, max_side=max_side, refine=refine)
