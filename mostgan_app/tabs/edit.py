"""The Edit tab."""

import functools
import math
from dataclasses import replace
from typing import Any

import gradio as gr
from PIL import Image

from mostgan import Edit, Editor, Portrait, save_image
from mostgan.core.edit import EDIT_RANGES
from mostgan.core.look import Look
from mostgan.core.options import IMAGE_FORMATS, VIEW_NAMES, ViewName
from mostgan_app.limits import PREVIEW_MAX_SIDE_PX
from mostgan_app.tabs.animate import open_in_animate_tab
from mostgan_app.tabs.base import Event, Tab, View, describe_visibility
from mostgan_app.tabs.controls import EditControls, create_format_dropdown, update_edit
from mostgan_app.tabs.edit_state import EDIT_TAB_LABEL, RESULT_VIEW, TURN_DRAG_TARGET, EditState
from mostgan_app.tabs.examples import get_example_path, list_example_items
from mostgan_app.tabs.face_picker import FaceSelection
from mostgan_app.tabs.preview import RenderRequest
from mostgan_app.tabs.session import Session
from mostgan_app.tabs.temporary_files import OutputFile
from mostgan_app.tabs.viewer import Box, create_image_row, create_viewer, expand_box

_COMPARISON_VIEW = "before/after"
#: The fields that each button sets. Its expression is added to the current one.
_EDIT_PRESETS: dict[str, dict[str, Any]] = {
    "Smile": {"expression": {"grin": 0.9}},
    "Wink": {"roll": 6, "expression": {"wink": 1}},
    "Open eyes": {"expression": {"blink": -1}},
    "Turn": {"yaw": 22, "gaze_yaw": -15},
    "Sunset": {"light_preset": "sunset", "light_specular": 0.3},
}
_PASSPORT_EDIT = Edit(frontal=1, expression={"neutral": 1}, light_preset="soft")  # replaces the whole edit
_FRONTAL_FIELDS = {"frontal": 1, "yaw": None, "pitch": None, "roll": None}
#: For each target, the fields that a drag to the right and upwards increases, and their degrees per face width.
_DRAG_FIELDS = {
    TURN_DRAG_TARGET: {"yaw": 45, "pitch": 45},
    "light": {"light_azimuth": 90, "light_elevation": 90},
}
_ZOOM_MARGIN_FRACTION = 0.7  # of the face's box
_MAX_ZOOMED_SIDE_PX = 1920  # of the render that a zoomed preview is cropped from

EditEvent = Event[EditState]


class EditTab(Tab[EditState]):
    label = EDIT_TAB_LABEL
    state_class = EditState

    def __init__(self, editor: Editor) -> None:
        super().__init__(editor)
        with gr.Row():
            with gr.Column(scale=6, elem_classes="sticky-column"):
                self._create_viewer_column()
            with gr.Column(scale=5):
                self._create_control_column()
        self._register_handlers()

    def _create_viewer_column(self) -> None:
        # Not `gr.Image`, so that every photo reaches the library's loader unmodified.
        self.file_input = gr.File(label="Photo", height=300, elem_id="drop")
        self.image_viewer = create_viewer("edited")
        self.status_text = gr.Markdown(elem_id="note")
        self.view_radio = gr.Radio(
            [RESULT_VIEW, _COMPARISON_VIEW, *VIEW_NAMES], value=RESULT_VIEW, show_label=False, container=False
        )
        with gr.Row(elem_classes="button-row"):
            self.upload_button = gr.UploadButton("Open a photo", size="md", min_width=130)
            self.undo_button = gr.Button("Undo", size="md", min_width=70)
            self.reset_button = gr.Button("Reset", size="md", min_width=70)
            self.download_button = gr.Button("Download full size", size="md", variant="primary", min_width=170)
            self.format_dropdown = create_format_dropdown()
        self.example_row = create_image_row("examples", "examples")

    def _create_control_column(self) -> None:
        with gr.Row(elem_classes="button-row"):
            self.preset_buttons = {name: gr.Button(name, size="sm", min_width=50) for name in _EDIT_PRESETS}
            self.passport_button = gr.Button("Passport", size="sm", min_width=70)
        with gr.Row(elem_classes="inline-options"):
            drag_choices = [(f"Drag the {target}", target) for target in _DRAG_FIELDS]
            self.drag_radio = gr.Radio(
                drag_choices, value=TURN_DRAG_TARGET, show_label=False, container=False, scale=2, min_width=290
            )
            self.zoom_checkbox = gr.Checkbox(False, label="Zoom to the face", container=False, min_width=140)
        self.edit_controls = EditControls()
        with gr.Row(elem_classes="button-row"):
            self.save_edit_button = gr.Button("Save this look", size="sm", min_width=100)
            self.load_edit_button = gr.UploadButton("Load a look", file_types=[".json"], size="sm", min_width=100)
            self.animate_button = gr.Button("Animate this", size="sm", min_width=100)
        with gr.Accordion("Side photos, for wide turns", open=False):
            gr.Markdown("Photos of the chosen person in profile supply the real ears, hair and shape.")
            self.reference_button = gr.UploadButton("Add a side photo", size="sm", elem_id="reference")
        with gr.Accordion("Webcam", open=False):
            self.webcam_input = gr.Image(
                sources=["webcam"], type="filepath", image_mode=None, format="png", show_label=False, elem_id="webcam"
            )

    def _register_handlers(self) -> None:
        for component in (self.file_input, self.upload_button, self.webcam_input):
            self.register_upload(component, self.open_photo)
        self.register_image_event(self.example_row, "click", self.open_example, is_slow=True)
        self.register_image_event(self.image_viewer, "click", _select_face)
        self.register_image_event(self.image_viewer, "drag", _apply_drag)
        for name, control in self.edit_controls.components_by_name.items():
            self.register_control(control, functools.partial(_apply_control, name))
        self.register_setting(self.view_radio, "view_name")
        self.register_setting(self.zoom_checkbox, "is_zoomed")
        self.register_setting(self.drag_radio, "drag_target")
        self.register_setting(self.format_dropdown, "file_format")
        for name, button in self.preset_buttons.items():
            self.register_button(button, functools.partial(_apply_preset, _EDIT_PRESETS[name]))
        self.register_button(self.edit_controls.frontalize_button, functools.partial(_apply_preset, _FRONTAL_FIELDS))
        self.register_button(self.passport_button, lambda event: event.state.set_current_edit(_PASSPORT_EDIT))
        self.register_button(self.undo_button, lambda event: event.state.undo_edit())
        self.register_button(self.reset_button, lambda event: event.state.set_edits({}))
        self.register_upload(self.load_edit_button, _load_look)
        self.register_upload(self.reference_button, self.add_reference)
        self.register_button(self.save_edit_button, _download_edit)
        self.register_button(self.download_button, self.download_result, is_slow=True)
        self.register_button(self.animate_button, _animate_edit)

    def open_photo(self, event: EditEvent) -> None:
        event.state.open_photo(FaceSelection.from_file(self.editor, event.session, event.value))

    def open_example(self, event: EditEvent) -> None:
        self.open_photo(replace(event, value=get_example_path(event.value)))

    def add_reference(self, event: EditEvent) -> None:
        selection = event.state.get_selection()
        reference = self.editor.analyze(event.value)
        portrait = self.editor.add_reference(selection.portrait, reference, selection.face_index)
        event.session.track_photo(reference.photo)
        photo = event.session.add_portrait(portrait, selection.photo.stem)
        event.state.open_photo(replace(selection, photo=photo), event.state.edits)

    def download_result(self, event: EditEvent) -> None:
        state, selection = event.state, event.state.get_selection()
        name = state.view_name if state.view_name in VIEW_NAMES else "edited"
        file = OutputFile(f"{selection.photo.stem}-{name}{IMAGE_FORMATS[state.file_format][0]}")
        request = self._create_render_request(state, None, None)
        save_image(request.render_image(*request.arguments), file.path)
        event.session.send_download(file)

    def render_view(self, state: EditState, session: Session) -> View:
        return self.edit_controls.render_view(state.current_edit) | {
            self.file_input: describe_visibility(state.selection is None),
            self.image_viewer: self._describe_preview(state) if state.selection else {"image": None},
            self.status_text: {"value": _format_status(state.selection) if state.selection else ""},
            self.example_row: {"items": list_example_items()},
        }

    def _describe_preview(self, state: EditState) -> dict[str, Any]:
        selection = state.get_selection()
        properties = selection.describe_photo() | {"drag_mode": "live", "original": None}
        region, max_side = None, PREVIEW_MAX_SIDE_PX
        if state.is_zoomed:
            region = properties["region"] = _compute_zoom_region(selection)
            magnification = max(selection.portrait.photo.size) / max(region[2:])
            max_side = min(math.ceil(magnification * PREVIEW_MAX_SIDE_PX), _MAX_ZOOMED_SIDE_PX)
        if state.view_name == _COMPARISON_VIEW:
            properties["original"] = RenderRequest(_render_original, (selection.portrait, max_side, region))
        return properties | {"image": self._create_render_request(state, max_side, region)}

    def _create_render_request(self, state: EditState, max_side: int | None, region: Box | None) -> RenderRequest:
        selection = state.get_selection()
        arguments = self.editor, selection.portrait, region
        if state.view_name in VIEW_NAMES:
            part = state.view_name, state.current_edit, selection.face_index
            return RenderRequest(_render_part, (*arguments, *part), max_side=max_side)
        return RenderRequest(_render_edits, (*arguments, state.edits), has_draft=True, max_side=max_side)


def _apply_control(name: str, event: EditEvent) -> None:
    event.state.set_current_edit(update_edit(event.state.current_edit, {name: event.value}), (name, event.gesture_id))


def _apply_preset(fields: dict[str, Any], event: EditEvent) -> None:
    edit = event.state.current_edit
    fields = fields | {"expression": {**edit.expression, **fields.get("expression", {})}}
    event.state.set_current_edit(replace(edit, **fields))


def _apply_drag(event: EditEvent) -> None:
    state, selection, drag = event.state, event.state.get_selection(), event.value
    if drag["key"] != selection.photo.key:
        return
    edit = state.get_edit_before(event.gesture_id)
    face_width = selection.portrait.faces[selection.face_index].box[2]
    offsets = drag["end"][0] - drag["start"][0], drag["start"][1] - drag["end"][1]
    values = {}
    for (name, degrees_per_width), offset in zip(_DRAG_FIELDS[state.drag_target].items(), offsets, strict=True):
        minimum, maximum = EDIT_RANGES[name]
        angle = round((getattr(edit, name) or 0) + degrees_per_width * offset / face_width)
        values[name] = min(max(angle, minimum), maximum)
    state.set_current_edit(update_edit(edit, values), event.gesture_id)


def _select_face(event: EditEvent) -> None:
    event.state.select_face(event.state.get_selection().select_clicked_face(event.value))


def _download_edit(event: EditEvent) -> None:
    file = OutputFile(f"{event.state.get_selection().photo.stem}-look.json")
    has_other_edits = event.state.edits.keys() - {event.state.get_selection().face_index}
    (Look(event.state.edits) if has_other_edits else event.state.current_edit).save(file.path)
    event.session.send_download(file)


def _load_look(event: EditEvent) -> None:
    selection = event.state.get_selection()
    edits = Look.load(event.value, selection.face_index).resolve_edits(len(selection.portrait.faces))
    for face_index in edits:
        selection.portrait.get_face(face_index)  # a look for more faces must not change the state
    event.state.set_edits(event.state.edits | edits)


def _animate_edit(event: EditEvent) -> None:
    open_in_animate_tab(event.session, event.state.get_selection(), event.state.current_edit)


def _compute_zoom_region(selection: FaceSelection) -> Box:
    x, y, width, height = expand_box(selection.portrait.faces[selection.face_index].box, _ZOOM_MARGIN_FRACTION)
    photo_width, photo_height = selection.portrait.photo.size
    left, top = max(x, 0), max(y, 0)
    return left, top, min(x + width, photo_width) - left, min(y + height, photo_height) - top


def _crop_region(image: Image.Image, portrait: Portrait, region: Box | None) -> Image.Image:
    """Crop `image`, a scaled render of `portrait`, to `region`, which is in the photo's pixels."""
    if region is None:
        return image
    x, y, width, height = (value * image.width / portrait.photo.size[0] for value in region)
    return image.crop((round(x), round(y), round(x + width), round(y + height)))


def _render_original(portrait: Portrait, max_side: int, region: Box | None) -> Image.Image:
    return _crop_region(portrait.get_preview(max_side).to_pil_image(), portrait, region)


def _render_edits(
    editor: Editor,
    portrait: Portrait,
    region: Box | None,
    edits: dict[int, Edit],
    max_side: int | None = None,
    refine: bool = True,
) -> Image.Image:
    return _crop_region(editor.edit(portrait, edits, max_side=max_side, refine=refine), portrait, region)


def _render_part(
    editor: Editor,
    portrait: Portrait,
    region: Box | None,
    view_name: ViewName,
    edit: Edit,
    face_index: int,
    max_side: int | None = None,
) -> Image.Image:
    return _crop_region(editor.view(portrait, view_name, edit, face_index, max_side), portrait, region)


def _format_status(selection: FaceSelection) -> str:
    portrait = selection.portrait
    width, height = portrait.photo.size
    if len(portrait.faces) > 1:
        face_text = f"Editing face {selection.face_index + 1} of {len(portrait.faces)}: click another to choose it"
    else:
        face_text = "One face"
    if reference_count := len(portrait.references.get(selection.face_index, ())):
        face_text += f" · {reference_count} side photo" + "s" * (reference_count > 1)
    return f"{face_text} · {width} × {height} · {portrait.finder} finder"
