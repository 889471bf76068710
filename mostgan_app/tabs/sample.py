"""The Sample tab: generate people with cGOF."""

import functools
import secrets
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import gradio as gr
from PIL import Image

from cgof import PARTS, Control, Generator, Person, Sample
from cgof.control import BORROWABLE_ATTRIBUTES, DEFAULT_TRUNCATION, SAMPLE_SIZES_PX, SAMPLE_VIEW_NAMES, TRUNCATION_RANGE
from cgof.dataset import encode_sample_labels
from mostgan import Editor, MostGanError, Portrait
from mostgan.core.options import DEFAULT_FRAME_COUNT
from mostgan.runtime.cache import LastResultCache
from mostgan_app.sampling import PersonCode, make_sample_filename, save_sample
from mostgan_app.tabs.base import Event, Tab, View, describe_visibility, get_generator
from mostgan_app.tabs.controls import create_format_dropdown
from mostgan_app.tabs.edit_state import open_in_edit_tab
from mostgan_app.tabs.face_picker import FaceSelection
from mostgan_app.tabs.jobs import Job
from mostgan_app.tabs.media_viewer import MediaViewer
from mostgan_app.tabs.preview import RenderRequest, encode_data_url
from mostgan_app.tabs.sample_controls import SampleControls, build_control
from mostgan_app.tabs.session import Session
from mostgan_app.tabs.temporary_files import OutputFile
from mostgan_app.tabs.viewer import create_image_row, create_viewer

_GALLERY_IMAGE_COUNT = 8
_CACHED_GALLERY_PAGE_COUNT = 64
_FINAL_SIZE_PX, _PREVIEW_SIZE_PX = SAMPLE_SIZES_PX
_MONTAGE_SIZE_PX = ((len(SAMPLE_VIEW_NAMES) + 1) * _PREVIEW_SIZE_PX, len(SAMPLE_VIEW_NAMES) * _PREVIEW_SIZE_PX)
_DONOR_PLACEHOLDER_SIDE_PX = 16
_PART_SEED_COUNT = 10**6
_MAX_CODE_LENGTH = 250
_BORROWED_ATTRIBUTES_BY_PART = {"identity": "shape", "expression": "expression"}


class _PersonSpecification(NamedTuple):
    code_text: str
    truncation: float
    donor: Portrait | None
    borrowed_attributes: tuple[str, ...]  # of `donor`

    def create_person(self, generator: Generator) -> Person:
        person = PersonCode.from_text(self.code_text).create_person(generator, self.truncation)
        return generator.borrow(person, self.donor, self.borrowed_attributes) if self.donor else person

    def get_person(self, generator: Generator, cache: LastResultCache) -> Person:
        """Return the cached person, which keeps its mesh, albedo and planes between renders."""
        return cache.get_or_compute(_PersonSpecification.create_person, self, generator)

    def make_filename(self, file_format: str) -> str:
        """Return a name that holds all that defines the person, or else says that a photo does."""
        code = PersonCode.from_text(self.code_text)
        truncation_text = "" if self.truncation == DEFAULT_TRUNCATION else f"-truncation-{self.truncation:.3g}"
        donor_text = "-from-photo" if self.donor else ""
        return make_sample_filename(code.seed, file_format, code.suffix + truncation_text + donor_text)


class _Export(NamedTuple):
    file: OutputFile
    specification: _PersonSpecification


@dataclass
class _SampleState:
    code_text: str = "0"
    truncation: float = DEFAULT_TRUNCATION
    control_values: dict[str, Any] = field(default_factory=dict)  # by name, of the controls that the user has changed
    donor: Portrait | None = None
    attributes: list[str] = field(default_factory=lambda: list(BORROWABLE_ATTRIBUTES))  # to take from `donor`
    file_format: str = "png"
    gallery_start_seed: int = 0
    gallery_truncation: float = DEFAULT_TRUNCATION
    export: _Export | None = None  # the latest turntable or mesh

    @property
    def specification(self) -> _PersonSpecification:
        donor = self.donor if self.attributes else None
        return _PersonSpecification(self.code_text, self.truncation, donor, tuple(self.attributes) if donor else ())

    @property
    def control(self) -> Control:
        return build_control(self.control_values)

    @property
    def export_file(self) -> OutputFile | None:
        """The latest turntable or mesh, if it is of the current person."""
        return self.export.file if self.export and self.export.specification == self.specification else None


SampleEvent = Event[_SampleState]


class SampleTab(Tab[_SampleState]):
    label = "Sample"
    state_class = _SampleState

    def __init__(self, editor: Editor) -> None:
        super().__init__(editor)
        with gr.Row():
            with gr.Column(scale=6, elem_classes="sticky-column"):
                self.image_viewer = create_viewer("sampled")
            with gr.Column(scale=5):
                self._create_input_components()
                self._create_export_components()
        self.gallery = create_image_row("people")
        self.next_page_button = gr.Button("More people", size="md")
        self._register_handlers()

    def _create_input_components(self) -> None:
        with gr.Row(equal_height=True):
            self.code_input = gr.Textbox(
                "0", label="Seed or code", max_lines=1, max_length=_MAX_CODE_LENGTH, elem_id="sample-seed"
            )
            self.truncation_slider = gr.Slider(
                *TRUNCATION_RANGE, value=DEFAULT_TRUNCATION, step=0.05, label="Truncation", elem_id="truncation"
            )
        with gr.Row(elem_classes="button-row"):
            self.resample_buttons = {part: gr.Button(f"New {part}", size="sm", min_width=140) for part in PARTS}
        self.sample_controls = SampleControls()
        with gr.Tab("From a photo"):
            self.attribute_checkboxes = gr.CheckboxGroup(
                list(BORROWABLE_ATTRIBUTES), value=list(BORROWABLE_ATTRIBUTES), label="Take"
            )
            self.upload_button = gr.UploadButton("Choose a photo", size="md", elem_id="sample-photo")

    def _create_export_components(self) -> None:
        with gr.Row(elem_classes="button-row"):
            self.reset_button = gr.Button("Reset", size="md", min_width=80)
            self.download_button = gr.Button("Download", size="md", variant="primary", min_width=110)
            self.format_dropdown = create_format_dropdown()
        with gr.Row(elem_classes="button-row"):
            self.edit_button = gr.Button("Open in Edit", size="md", min_width=115)
            self.turntable_button = gr.Button("Turntable", size="md", min_width=95)
            self.mesh_button = gr.Button("3D mesh", size="md", min_width=95)
            self.labels_button = gr.Button("Download labels", size="md", min_width=140)
        self.media_viewer = MediaViewer("turntable", 360)
        self.download_export_button = gr.Button("Download this", size="md", visible="hidden")

    def _register_handlers(self) -> None:
        for name, component in self.sample_controls.components_by_name.items():
            self.register_control(component, functools.partial(_set_control_value, name))
        self.register_control(self.code_input, _select_person)
        self.register_image_event(self.gallery, "click", _select_person)
        self.register_setting(self.truncation_slider, "truncation")
        self.register_setting(self.attribute_checkboxes, "attributes")
        self.register_setting(self.format_dropdown, "file_format")
        for part, button in self.resample_buttons.items():
            self.register_button(button, functools.partial(_resample_part, part))
        self.register_button(self.next_page_button, _advance_gallery, is_slow=True)
        self.register_upload(self.upload_button, self.open_donor)
        self.register_button(self.reset_button, lambda event: event.state.control_values.clear())
        self.register_button(self.turntable_button, functools.partial(self.start_export, "Drawing frames", "mp4"))
        self.register_button(self.mesh_button, functools.partial(self.start_export, "Building the mesh", "glb"))
        self.register_button(self.edit_button, self.edit_result, is_slow=True)
        self.register_button(self.download_button, self.download_result, is_slow=True)
        self.register_button(self.labels_button, self.download_labels, is_slow=True)
        self.register_button(self.download_export_button, _download_export)

    def open_donor(self, event: SampleEvent) -> None:
        if not event.state.attributes:
            raise MostGanError("Tick shape, expression or both first.")
        portrait = self.editor.analyze(event.value)
        portrait.get_face(0)
        # Only the fitted heads are needed.
        placeholder = portrait.photo.downscale_to_fit(_DONOR_PLACEHOLDER_SIDE_PX)
        event.state.donor = Portrait(placeholder, portrait.faces, portrait.finder)

    def start_export(self, label: str, file_format: str, event: SampleEvent) -> None:
        generator, specification, control = get_generator(self.editor), event.state.specification, event.state.control
        file = OutputFile(specification.make_filename(file_format))

        def write_export(job: Job) -> _Export:
            track_frames = functools.partial(job.track_progress, item_count=DEFAULT_FRAME_COUNT)
            save_sample(
                generator, specification.create_person(generator), control, file.path, track_frames=track_frames
            )
            return _Export(file, specification)

        event.session.start_job(label, write_export, functools.partial(setattr, event.state, "export"))

    def edit_result(self, event: SampleEvent) -> None:
        generator, specification = get_generator(self.editor), event.state.specification
        image = generator.render(specification.get_person(generator, event.session.cache), event.state.control).image
        stem = specification.make_filename("png").removesuffix(".png")
        open_in_edit_tab(event.session, FaceSelection.from_image(self.editor, event.session, image, stem))

    def download_result(self, event: SampleEvent) -> None:
        generator, specification = get_generator(self.editor), event.state.specification
        file = OutputFile(specification.make_filename(event.state.file_format))
        save_sample(generator, specification.get_person(generator, event.session.cache), event.state.control, file.path)
        event.session.send_download(file)

    def download_labels(self, event: SampleEvent) -> None:
        """Send the `.npz` of the image that `download_result` sends, under the same stem."""
        generator, specification = get_generator(self.editor), event.state.specification
        sample = generator.render(specification.get_person(generator, event.session.cache), event.state.control)
        file = OutputFile(specification.make_filename("png").removesuffix(".png") + ".npz")
        file.path.write_bytes(encode_sample_labels(generator, sample, code=specification.code_text))
        event.session.send_download(file)

    def render_view(self, state: _SampleState, session: Session) -> View:
        view: View = {
            component: {"value": state.control_values.get(name, component.value)}
            for name, component in self.sample_controls.components_by_name.items()
        }
        request = RenderRequest(_render_montage, (self.editor, session.cache, state.specification, state.control), True)
        return (
            view
            | self.media_viewer.render_view(state.export_file)
            | {
                self.code_input: {"value": state.code_text},
                self.image_viewer: {"image": request, "region": (0, 0, *_MONTAGE_SIZE_PX)},
                self.gallery: {
                    "items": _render_gallery(self.editor, state.gallery_start_seed, state.gallery_truncation)
                },
                self.download_export_button: describe_visibility(state.export_file),
            }
        )


def _set_control_value(name: str, event: SampleEvent) -> None:
    event.state.control_values[name] = event.value


def _select_person(event: SampleEvent) -> None:
    event.state.code_text, event.state.donor = str(event.value)[:_MAX_CODE_LENGTH], None


def _resample_part(part: str, event: SampleEvent) -> None:
    state = event.state
    state.code_text = str(
        PersonCode.from_text(state.code_text).resample_part(part, secrets.randbelow(_PART_SEED_COUNT))
    )
    if state.donor:
        state.attributes = [name for name in state.attributes if name != _BORROWED_ATTRIBUTES_BY_PART.get(part)]


def _advance_gallery(event: SampleEvent) -> None:
    event.state.gallery_start_seed += _GALLERY_IMAGE_COUNT
    event.state.gallery_truncation = event.state.truncation


def _download_export(event: SampleEvent) -> None:
    if file := event.state.export_file:
        event.session.send_download(file)


@functools.lru_cache(_CACHED_GALLERY_PAGE_COUNT)
def _render_gallery(editor: Editor, start_seed: int, truncation: float) -> list[dict[str, Any]]:
    """Return the items of a page of the gallery, or none if the weights lack cGOF, as the preview then reports."""
    try:
        generator = get_generator(editor)
    except MostGanError:
        return []
    items = []
    for seed in range(start_seed, start_seed + _GALLERY_IMAGE_COUNT):
        image = generator.render(generator.person(seed, truncation), size=_PREVIEW_SIZE_PX).image
        items.append({"url": encode_data_url(image), "label": f"Seed {seed}", "value": seed})
    return items


def _render_montage(
    editor: Editor, cache: LastResultCache, specification: _PersonSpecification, control: Control, refine: bool
) -> Image.Image:
    generator = get_generator(editor)
    size = _FINAL_SIZE_PX if refine else _PREVIEW_SIZE_PX
    return _append_views(generator.render(specification.get_person(generator, cache), control, size, refine))


def _append_views(sample: Sample) -> Image.Image:
    """Return the image of `sample` with a column of its views. A browser loads one image much faster than three."""
    view_side, image_side = _PREVIEW_SIZE_PX, _MONTAGE_SIZE_PX[1]
    montage = Image.new("RGB", _MONTAGE_SIZE_PX)
    montage.paste(sample.image.resize((image_side, image_side), Image.Resampling.BICUBIC))
    for row, view_name in enumerate(SAMPLE_VIEW_NAMES):
        montage.paste(sample.view(view_name).resize((view_side, view_side)), (image_side, row * view_side))
    montage.info = sample.image.info
    return montage
