"""The Animate tab: render clips, and export the head as a GLB file or as its fit."""

import itertools
import zipfile
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import gradio as gr

from mostgan import Clip, Edit, Editor, MostGanError, save_clip
from mostgan.core.options import CLIP_FORMATS, CLIP_TYPES, DEFAULT_FRAME_COUNT
from mostgan.io.npz import encode_npz
from mostgan_app.limits import APP_CLIP_MAX_SIDE_PX, APP_FRAME_COUNT_RANGE, load_limited_clip
from mostgan_app.tabs.base import Event, Tab, View, describe_visibility
from mostgan_app.tabs.examples import get_example_path, list_example_items
from mostgan_app.tabs.face_picker import FaceSelection, describe_thumbnail
from mostgan_app.tabs.jobs import Job
from mostgan_app.tabs.media_viewer import MediaViewer
from mostgan_app.tabs.preview import RenderRequest
from mostgan_app.tabs.session import Session
from mostgan_app.tabs.temporary_files import OutputFile
from mostgan_app.tabs.viewer import create_image_row, create_viewer

_MORPH_CLIP_TYPE = "morph"


@dataclass
class _AnimateState:
    selection: FaceSelection | None = None
    edit: Edit = field(default_factory=Edit)  # of the selected face, from the Edit tab
    donor: FaceSelection | None = None
    clip_type: str = CLIP_TYPES[0]
    frame_count: float = DEFAULT_FRAME_COUNT
    file_format: str = "mp4"
    result: OutputFile | None = None

    def get_selection(self) -> FaceSelection:
        if self.selection is None:
            raise MostGanError("Open a photo first.")
        return self.selection

    def select_face(self, selection: FaceSelection, edit: Edit) -> None:
        self.selection, self.edit, self.result = selection, edit, None


AnimateEvent = Event[_AnimateState]


class AnimateTab(Tab[_AnimateState]):
    label = "Animate"
    state_class = _AnimateState

    def __init__(self, editor: Editor) -> None:
        super().__init__(editor)
        with gr.Row():
            with gr.Column(scale=5):
                self._create_control_column()
            with gr.Column(scale=6):
                self.media_viewer = MediaViewer("clip", "62vh", "The clip or the 3D head appears here.")
                self.download_button = gr.Button("Download this", visible="hidden")
        self._register_handlers()

    def _create_control_column(self) -> None:
        self.file_input = gr.File(label="Photo", height=240, elem_id="animate-drop")
        self.image_viewer = create_viewer("animated-photo", "thumbnail")
        self.upload_button = gr.UploadButton("Choose a photo", size="sm")
        self.example_row = create_image_row("animate-examples", "examples")
        self.clip_radio = gr.Radio(list(CLIP_TYPES), value=CLIP_TYPES[0], label="Clip", elem_id="clip-kind")
        self.donor_viewer = create_viewer("morph-donor", "thumbnail")
        self.donor_input = gr.File(label="Morph into", height=140, visible="hidden", elem_id="morph-into")
        self.frame_count_slider = gr.Slider(
            *APP_FRAME_COUNT_RANGE, value=DEFAULT_FRAME_COUNT, step=12, label="Frames, at 24 a second", elem_id="frames"
        )
        self.format_radio = gr.Radio(list(CLIP_FORMATS), value="mp4", label="Save as")
        with gr.Row():
            self.clip_button = gr.Button("Make the clip", variant="primary")
            self.export_button = gr.Button("Make a 3D head")
        with gr.Row():
            self.driver_button = gr.UploadButton("Drive the 3D head with a video", size="md", elem_id="head-driver")
            self.fit_button = gr.Button("Download the fit", size="md")

    def _register_handlers(self) -> None:
        for component in (self.file_input, self.upload_button):
            self.register_upload(component, self.open_photo)
        self.register_upload(self.donor_input, self.open_donor)
        self.register_image_event(self.example_row, "click", self.open_example, is_slow=True)
        self.register_image_event(self.image_viewer, "click", _select_face)
        self.register_setting(self.clip_radio, "clip_type")
        self.register_setting(self.frame_count_slider, "frame_count")
        self.register_setting(self.format_radio, "file_format")
        self.register_button(self.clip_button, self.start_clip)
        self.register_button(self.export_button, self.start_export)
        self.register_upload(self.driver_button, self.start_driven_export)
        self.register_button(self.fit_button, self.download_fit, is_slow=True)
        self.register_button(self.download_button, _download_result)

    def open_photo(self, event: AnimateEvent) -> None:
        event.state.select_face(FaceSelection.from_file(self.editor, event.session, event.value), Edit())

    def open_example(self, event: AnimateEvent) -> None:
        self.open_photo(replace(event, value=get_example_path(event.value)))

    def open_donor(self, event: AnimateEvent) -> None:
        event.state.donor = FaceSelection.from_file(self.editor, event.session, event.value)

    def start_clip(self, event: AnimateEvent) -> None:
        state, selection = replace(event.state), event.state.get_selection()  # a copy, for the job's thread
        if state.clip_type == _MORPH_CLIP_TYPE and not state.donor:
            raise MostGanError("Choose a photo to morph into.")
        donor = state.donor.portrait if state.donor and state.clip_type == _MORPH_CLIP_TYPE else None
        frame_count = round(state.frame_count)

        def render_clip(job: Job) -> OutputFile:
            frames = self.editor.animate(
                selection.portrait,
                state.clip_type,
                frame_count,
                state.edit,
                donor,
                selection.face_index,
                APP_CLIP_MAX_SIDE_PX,
            )
            file = OutputFile(f"{selection.photo.stem}-{state.clip_type}.{state.file_format}")
            save_clip(job.track_progress(frames, frame_count), file.path)
            return file

        _start_job(event, "Drawing frames", render_clip)

    def start_export(self, event: AnimateEvent, driver: Clip | None = None) -> None:
        selection, edit = event.state.get_selection(), event.state.edit
        portrait, face_index = selection.portrait, selection.face_index

        def write_head(job: Job) -> OutputFile:
            steps = job.track_progress(itertools.count(), None)  # each step lets the job be cancelled
            file = OutputFile(f"{selection.photo.stem}.glb")
            file.path.write_bytes(
                self.editor.export(portrait, face_index, edit, driver, progress=lambda *_: next(steps))
            )
            return file

        _start_job(event, "Building the head", write_head)

    def start_driven_export(self, event: AnimateEvent) -> None:
        self.start_export(event, load_limited_clip(event.value))

    def download_fit(self, event: AnimateEvent) -> None:
        """Send the files that `mostgan fit` writes for the selected face, as a ZIP archive."""
        selection = event.state.get_selection()
        fit = self.editor.fit(selection.portrait, selection.face_index)
        file = OutputFile(f"{selection.photo.stem}-fit.zip")
        with zipfile.ZipFile(file.path, "w") as archive:
            for name, content in {"face.npz": encode_npz(fit.arrays), **fit.to_obj_files("face")}.items():
                archive.writestr(name, content)
        event.session.send_download(file)

    def render_view(self, state: _AnimateState, session: Session) -> View:
        thumbnail = describe_thumbnail(state.selection)
        if state.selection and (state.edit != Edit() or state.selection.portrait.overrides):
            arguments = state.selection.portrait, state.edit, state.selection.face_index, APP_CLIP_MAX_SIDE_PX
            thumbnail["image"] = RenderRequest(self.editor.edit, arguments, has_draft=True)
        is_morph = state.clip_type == _MORPH_CLIP_TYPE
        donor_thumbnail = describe_thumbnail(state.donor if is_morph else None)
        return self.media_viewer.render_view(state.result) | {
            self.file_input: describe_visibility(state.selection is None),
            self.image_viewer: thumbnail,
            self.example_row: {"items": list_example_items()},
            self.donor_input: describe_visibility(is_morph),
            self.donor_viewer: donor_thumbnail,
            self.download_button: describe_visibility(state.result),
        }


def open_in_animate_tab(session: Session, selection: FaceSelection, edit: Edit) -> None:
    session.get_state(_AnimateState).select_face(selection, edit)
    session.active_tab = AnimateTab.label


def _select_face(event: AnimateEvent) -> None:
    selection = event.state.get_selection().select_clicked_face(event.value)
    if selection != event.state.selection:
        event.state.select_face(selection, Edit())


def _start_job(event: AnimateEvent, label: str, write_result: Callable[[Job], OutputFile]) -> None:
    """Start a job whose result replaces the one shown, unless another face has been selected meanwhile."""
    state, selection = event.state, event.state.selection

    def show_result(file: OutputFile) -> None:
        if state.selection == selection:
            state.result = file

    event.session.start_job(label, write_result, show_result)


def _download_result(event: AnimateEvent) -> None:
    if event.state.result:
        event.session.send_download(event.state.result)
