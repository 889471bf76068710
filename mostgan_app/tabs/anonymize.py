"""The Anonymize tab."""

import contextlib
import functools
import math
import zipfile
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import gradio as gr
import numpy as np
from PIL import Image

from mostgan import Editor, MostGanError, save_image
from mostgan.io.image import Photo
from mostgan.runtime.cache import LastResultCache
from mostgan_app.commands.paths import resolve_output_paths
from mostgan_app.limits import MAX_UPLOAD_PHOTO_COUNT, MAX_UPLOAD_PIXEL_COUNT, PREVIEW_MAX_SIDE_PX, validate_face_count
from mostgan_app.tabs.anonymize_state import AnonymizeSettings, AnonymizeState, PhotoEntry, generate_seed
from mostgan_app.tabs.base import Event, Tab, View, describe_visibility
from mostgan_app.tabs.controls import create_format_dropdown
from mostgan_app.tabs.edit_state import open_in_edit_tab
from mostgan_app.tabs.examples import get_example_path, list_example_items
from mostgan_app.tabs.face_picker import FaceSelection
from mostgan_app.tabs.preview import RenderRequest
from mostgan_app.tabs.session import Session
from mostgan_app.tabs.temporary_files import OutputFile
from mostgan_app.tabs.viewer import HIGHLIGHT_COLOR, create_image_row, create_viewer, describe_outline

_WARNING_TEXT = (
    "**Only faces are replaced. Hair, clothes, surroundings and file names can still identify someone.** "
    "Look at every result: click a face that was missed or drag a box around it, and click a marked one to spare it."
)
_LEGEND_TEXT = (
    "Green: replaced by a new person. Orange: covered. Red: spared, and recognizable. "
    "Dashed: added by you; click it to remove it, or drag a new box to resize it."
)
_OUTLINE_COLORS = {"replaced": "#22c55e", "covered": HIGHLIGHT_COLOR, "spared": "#dc2626"}  # by action
_MAX_FILENAME_LENGTH = 60
_MIN_BOX_SIDE_PX = 4

AnonymizeEvent = Event[AnonymizeState]
ItemT = TypeVar("ItemT")
ResultT = TypeVar("ResultT")


class AnonymizeTab(Tab[AnonymizeState]):
    label = "Anonymize"
    state_class = AnonymizeState

    def __init__(self, editor: Editor) -> None:
        super().__init__(editor)
        gr.Markdown(_WARNING_TEXT)
        with gr.Row():
            with gr.Column(scale=6):
                self._create_viewer_column()
            with gr.Column(scale=5):
                self._create_control_column()
        self._register_handlers()

    def _create_viewer_column(self) -> None:
        self.file_input = gr.File(label="Photos", file_count="multiple", height=300, elem_id="anonymize-drop")
        self.image_viewer = create_viewer("anonymized")
        self.legend_text = gr.Markdown(_LEGEND_TEXT, visible="hidden")
        self.example_row = create_image_row("anonymize-examples", "examples")

    def _create_control_column(self) -> None:
        with gr.Row(elem_classes="button-row"):
            self.files_button = gr.UploadButton("Open photos", file_count="multiple", size="md", min_width=120)
            self.directory_button = gr.UploadButton("Open a folder", file_count="directory", size="md", min_width=120)
        # The server validates against these choices; the page shows those of `render_view`.
        indices = list(range(MAX_UPLOAD_PHOTO_COUNT))
        self.photo_radio = gr.Radio(indices, value=0, label="Photos", elem_id="report", visible="hidden")
        self.show_original_checkbox = gr.Checkbox(False, label="Show the original")
        self.new_light_checkbox = gr.Checkbox(False, label="Draw the light afresh too")
        self.seed_input = gr.Textbox("", label="Seed", placeholder="random", max_lines=1, max_length=18, elem_id="seed")
        with gr.Row(elem_classes="button-row"):
            self.resample_button = gr.Button("Draw other people", size="md", min_width=160)
            self.edit_button = gr.Button("Open in Edit", size="md", min_width=120)
        with gr.Row(elem_classes="button-row"):
            self.download_button = gr.Button("Download anonymized", size="md", variant="primary", min_width=200)
            self.format_dropdown = create_format_dropdown()

    def _register_handlers(self) -> None:
        for component in (self.file_input, self.files_button, self.directory_button):
            self.register_upload(component, self.open_photos)
        self.register_image_event(self.example_row, "click", self.open_example, is_slow=True)
        self.register_image_event(self.image_viewer, "click", self.toggle_face, is_slow=True)
        self.register_image_event(self.image_viewer, "drag", self.add_box, is_slow=True)
        self.register_control(self.photo_radio, _select_photo)
        self.register_setting(self.show_original_checkbox, "show_original")
        self.register_setting(self.new_light_checkbox, "use_new_light")
        self.register_setting(self.seed_input, "seed_text")
        self.register_setting(self.format_dropdown, "file_format")
        self.register_button(self.resample_button, _resample_identities, is_slow=True)
        self.register_button(self.edit_button, self.edit_result, is_slow=True)
        self.register_button(self.download_button, self.download_results, is_slow=True)

    def open_photos(self, event: AnonymizeEvent) -> None:
        photo_paths = [path for path in event.value if not Path(path).name.startswith(".")]
        if not photo_paths:
            raise MostGanError("The upload has only hidden files, whose names start with a dot.")
        if len(photo_paths) > MAX_UPLOAD_PHOTO_COUNT:
            raise MostGanError(
                f"The page takes {MAX_UPLOAD_PHOTO_COUNT} photos at a time, not {len(photo_paths)}. "
                "For more, use `mostgan anonymize`."
            )

        def show_entries(entries: list[PhotoEntry]) -> None:
            for entry in entries:
                if entry.crowd:
                    event.session.track_photo(entry.crowd.photo)
            event.state.entries, event.state.selected_index = entries, 0

        _process_photos(event.session, "Searching photos", photo_paths, self._search_photos, show_entries)

    def open_example(self, event: AnonymizeEvent) -> None:
        self.open_photos(replace(event, value=[get_example_path(event.value)]))

    def toggle_face(self, event: AnonymizeEvent) -> None:
        _update_clicked_entry(event, lambda entry: entry.toggle_face(self.editor, *event.value["position"]))

    def add_box(self, event: AnonymizeEvent) -> None:
        box = event.value["box"]
        if min(box[2:]) >= _MIN_BOX_SIDE_PX:
            _update_clicked_entry(event, lambda entry: entry.add_box(self.editor, box))

    def edit_result(self, event: AnonymizeEvent) -> None:
        entry = event.state.get_selected_entry()
        image = entry.anonymize_photo(self.editor, event.state.settings)
        stem = f"{Path(entry.filename).stem}-anonymized"
        open_in_edit_tab(event.session, FaceSelection.from_image(self.editor, event.session, image, stem))

    def download_results(self, event: AnonymizeEvent) -> None:
        """Download the anonymized photo, or a zip archive if several photos were uploaded."""
        state, session = event.state, event.session
        state.get_selected_entry()
        entries = [entry for entry in state.entries if entry.has_faces]
        if not entries:
            raise MostGanError("No face was found, so nothing is anonymized and there is nothing to download.")
        notes = []
        if omitted_count := len(state.entries) - len(entries):
            notes.append(f"{omitted_count} of {len(state.entries)} photos are not anonymized, and are left out.")
        transparent_entries = [entry for entry in entries if state.file_format == "jpeg" and _has_transparency(entry)]
        if transparent_entries:
            names_text = ", ".join(entry.filename for entry in transparent_entries)
            notes.append(f"JPEG cannot hold transparency, so these are saved as PNG: {names_text}.")
        filenames = [entry.filename[-_MAX_FILENAME_LENGTH:] for entry in entries]
        outputs = [
            (entry, path.with_suffix(".png").name if entry in transparent_entries else path.name)
            for entry, path in zip(entries, resolve_output_paths(filenames, "archive", state.file_format), strict=True)
        ]
        save_photos = functools.partial(self._save_photos, state.settings, len(state.entries) > 1)

        def send_download(file: OutputFile) -> None:
            session.send_download(file)
            if notes:
                session.show_message(" ".join(notes))

        _process_photos(session, "Anonymizing photos", outputs, save_photos, send_download)

    def render_view(self, state: AnonymizeState, session: Session) -> View:
        preview = self._describe_preview(state, session.cache) if state.entries else {"image": None}
        choices = [
            (f"{index + 1}. {entry.filename}: {entry.format_status(state.settings)}", index)
            for index, entry in enumerate(state.entries)
        ]
        return {
            self.file_input: describe_visibility(not state.entries),
            self.image_viewer: preview,
            self.legend_text: describe_visibility(state.entries),
            self.example_row: {"items": list_example_items()},
            self.photo_radio: ({"choices": choices} if choices else {})
            | {"value": state.selected_index}
            | describe_visibility(choices),
        }

    def _describe_preview(self, state: AnonymizeState, cache: LastResultCache) -> dict[str, Any]:
        entry = state.get_selected_entry()
        if entry.crowd is None:
            return {"image": None, "error": f"{entry.filename}: {entry.error_message}"}
        if entry.has_faces and not state.show_original:
            request = RenderRequest(cache.get_or_compute, (_render_result, self.editor, entry, state.settings))
            # The outlines and the status depend on the result. The viewer shows any error when it repeats the call.
            with contextlib.suppress(MostGanError):
                request.render_image(*request.arguments)
        else:
            request = RenderRequest(_render_photo, (entry.crowd.photo,))
        actions = entry.get_outcome(state.settings).actions
        return {
            "image": request,
            "key": entry.key,
            "region": (0, 0, *entry.crowd.photo.size),
            "drag_mode": "box",
            "outlines": [
                describe_outline(box, _OUTLINE_COLORS[actions[face_index]], entry.is_added_face(face_index))
                for face_index, box in enumerate(entry.list_outline_boxes())
            ],
        }

    def _search_photos(self, photo_paths: Iterable[str]) -> list[PhotoEntry]:
        """Return an entry for each of `photo_paths`, with its faces or its error message."""
        entries, pixel_count = [], 0
        for path in photo_paths:
            try:
                if pixel_count > MAX_UPLOAD_PIXEL_COUNT:
                    raise MostGanError(
                        f"earlier photos exceed the limit of {MAX_UPLOAD_PIXEL_COUNT // 10**6} megapixels"
                    )
                crowd = validate_face_count(self.editor.search(path))
            except MostGanError as error:
                entries.append(PhotoEntry(Path(path).name, error_message=str(error)))
            else:
                entries.append(PhotoEntry(Path(path).name, crowd))
                pixel_count += math.prod(crowd.photo.size)
        return entries

    def _save_photos(
        self, settings: AnonymizeSettings, is_archive: bool, outputs: Iterable[tuple[PhotoEntry, str]]
    ) -> OutputFile:
        """Anonymize the entries in `outputs`, and save each under its filename."""
        files = []
        for entry, filename in outputs:
            files.append(OutputFile(filename))
            save_image(entry.anonymize_photo(self.editor, settings), files[-1].path)
        if not is_archive:
            return files[0]
        archive_file = OutputFile("anonymized.zip")
        with zipfile.ZipFile(archive_file.path, "w") as archive:
            for file in files:
                archive.write(file.path, file.path.name)
        return archive_file


def _process_photos(
    session: Session,
    label: str,
    items: list[ItemT],
    process_items: Callable[[Iterable[ItemT]], ResultT],
    use_result: Callable[[ResultT], None],
) -> None:
    """Process a single photo immediately, and several in a job."""
    if len(items) == 1 and not (session.job and session.job.label == label):
        use_result(process_items(items))
    else:
        session.start_job(label, lambda job: process_items(job.track_progress(items, len(items))), use_result)


def _select_photo(event: AnonymizeEvent) -> None:
    if event.value < len(event.state.entries):
        event.state.selected_index = event.value


def _update_clicked_entry(event: AnonymizeEvent, update_entry: Callable[[PhotoEntry], PhotoEntry]) -> None:
    """Update the entry that the viewer showed during the event. Another may be selected by now."""
    entries = event.state.entries
    event.state.entries = [update_entry(entry) if entry.key == event.value["key"] else entry for entry in entries]


def _resample_identities(event: AnonymizeEvent) -> None:
    event.state.entries = [replace(entry, default_seed=generate_seed()) for entry in event.state.entries]
    event.state.seed_text = ""


def _has_transparency(entry: PhotoEntry) -> bool:
    return bool((entry.get_crowd().photo.pixels[..., 3:] < 255).any())


def _render_photo(photo: Photo) -> Image.Image:
    return photo.downscale_to_fit(PREVIEW_MAX_SIDE_PX).to_pil_image()


def _render_result(editor: Editor, entry: PhotoEntry, settings: AnonymizeSettings) -> Image.Image:
    return _render_photo(Photo(np.asarray(entry.anonymize_photo(editor, settings))))
