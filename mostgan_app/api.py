"""Stateless named endpoints for `gradio_client`. The library validates every argument."""

import functools
import inspect
import json
import tempfile
from collections.abc import Callable
from dataclasses import fields
from pathlib import Path
from typing import Any, cast

import gradio as gr
from gradio.components import Component
from gradio.processing_utils import save_file_to_cache

from cgof import Control
from cgof.control import DEFAULT_TRUNCATION
from mostgan import Clip, Driving, EditError, Editor, Portrait, save_clip, save_image
from mostgan.core.anonymization_modes import AnonymizationMode
from mostgan.core.look import Look
from mostgan.core.options import CLIP_FORMATS, DEFAULT_FRAME_COUNT, IMAGE_FORMATS, FormatSuffixes
from mostgan.core.validation import validate_name, validate_number
from mostgan.core.video_options import SILENT_FORMATS, VIDEO_FORMATS, VOICE_NOTICE
from mostgan_app.limits import APP_CLIP_MAX_SIDE_PX, APP_FRAME_COUNT_RANGE, load_limited_clip, validate_face_count
from mostgan_app.reports import summarize_faces
from mostgan_app.sampling import SAMPLE_FORMATS, make_sample_filename, save_sample
from mostgan_app.tabs.base import EDITOR_QUEUE_ID, get_generator, wrap_errors

_VIDEO_QUEUE_ID = "video"  # a clip takes minutes, which must not delay the other endpoints


class Api:
    """The endpoints and their handlers, whose parameter names and docstrings Gradio publishes.

    `photo`, `donor` and `video` are paths of uploaded files; Gradio rejects any other path.
    """

    def __init__(self, editor: Editor) -> None:
        self.editor = editor
        self.result_file = gr.File(visible=False)
        result_json = gr.JSON(visible=False)
        endpoints: dict[str, tuple[Callable[..., Any], list[Component]]] = {
            "inspect": (self.inspect_photo, [result_json]),
            "edit": (self.edit_photo, [self.result_file]),
            "transfer": (self.transfer_attributes, [self.result_file]),
            "anonymize": (self.anonymize_photo, [self.result_file]),
            "animate": (self.animate_photo, [self.result_file]),
            "export": (self.export_head, [self.result_file]),
            "edit_clip": (self.edit_clip, [self.result_file]),
            "anonymize_clip": (self.anonymize_clip, [self.result_file, result_json]),
            "drive": (self.drive_photo, [self.result_file]),
            "sample": (self.sample_person, [self.result_file, result_json]),
        }
        for endpoint_name, (handler, outputs) in endpoints.items():
            _register_endpoint(endpoint_name, handler, outputs)

    def inspect_photo(self, photo: str) -> list[dict[str, Any]]:
        """Return the box, pose and score of each face in `photo`, largest first."""
        return summarize_faces(self._analyze_photo(photo))

    def edit_photo(self, photo: str, edit: dict[str, Any] | None = None, face: int = 0, format: str = "png") -> str:
        """Return `photo` with `edit`, a `Look` or the fields of an `Edit` for the face at index `face`."""
        filename = _make_filename("edited", format)
        look = Look.from_json(json.dumps(edit or {}), face)
        image = self.editor.edit(self._analyze_photo(photo), look)
        return self._write_cached_file(filename, functools.partial(save_image, image))

    def transfer_attributes(
        self,
        photo: str,
        donor: str,
        take: str = "shape,albedo",
        amount: float = 1.0,
        face: int = 0,
        format: str = "png",
    ) -> str:
        """Return `photo` with the attributes listed in `take` transferred from the largest face in `donor`."""
        filename = _make_filename("transferred", format)
        target_portrait = self._analyze_photo(photo)
        donor_portrait = self._analyze_photo(donor, "donor")
        attributes = [name.strip() for name in (take or "").split(",")]
        transferred = self.editor.transfer(target_portrait, donor_portrait, attributes, amount, face)
        return self._write_cached_file(filename, functools.partial(save_image, self.editor.edit(transferred, {})))

    def anonymize_photo(self, photo: str, seed: int | None = None, format: str = "png") -> str:
        """Return `photo` with every face replaced by a synthetic identity."""
        filename = _make_filename("anonymized", format)
        crowd = validate_face_count(self.editor.search(_require_photo(photo)))
        return self._write_cached_file(filename, functools.partial(save_image, self.editor.anonymize(crowd, seed)))

    def animate_photo(
        self, photo: str, clip: str = "turntable", frames: int = DEFAULT_FRAME_COUNT, face: int = 0, format: str = "mp4"
    ) -> str:
        """Return a looping clip of the face at index `face` in `photo`."""
        filename = _make_filename("clip", format, CLIP_FORMATS)
        frame_count = round(validate_number("frames", frames, *APP_FRAME_COUNT_RANGE))
        portrait = self._analyze_photo(photo)
        images = self.editor.animate(portrait, clip, frame_count, face=face, max_side=APP_CLIP_MAX_SIDE_PX)
        return self._write_cached_file(filename, functools.partial(save_clip, images))

    def edit_clip(
        self, video: str, edit: dict[str, Any] | None = None, face: int = 0, audio: bool = True, format: str = "mp4"
    ) -> str:
        """Return `video` with `edit`, a `Look` or the fields of an `Edit` for its face at index `face`."""
        filename = _make_filename("edited", format, VIDEO_FORMATS)
        look = Look.from_json(json.dumps(edit or {}), face)
        frames = self.editor.edit_clip(_load_video(video), look)
        return self._write_cached_file(filename, functools.partial(save_clip, frames, audio=audio))

    def anonymize_clip(
        self, video: str, seed: int | None = None, mode: str = "replace", audio: bool = True, format: str = "mp4"
    ) -> tuple[str, dict[str, Any]]:
        """Return `video` with every face anonymized, and its tracks. The voice is unchanged unless `audio` is false."""
        filename, clip = _make_filename("anonymized", format, VIDEO_FORMATS), _load_video(video)
        frames = self.editor.anonymize_clip(clip, seed, mode=cast(AnonymizationMode, mode))
        path = self._write_cached_file(filename, functools.partial(save_clip, frames, audio=audio))
        notice = VOICE_NOTICE if audio and clip.has_audio and format not in SILENT_FORMATS else None
        return path, {"summary": frames.summary(), "notice": notice, "tracks": frames.describe_tracks()}

    def drive_photo(
        self,
        photo: str,
        video: str,
        take: str = "pose,expression",
        strength: float = 1.0,
        absolute: bool = False,
        face: int = 0,
        audio: bool = True,
        format: str = "mp4",
    ) -> str:
        """Return a clip in which the face at index `face` in `photo` follows the largest face in `video`."""
        filename = _make_filename("driven", format, VIDEO_FORMATS)
        attributes = tuple(name.strip() for name in (take or "").split(","))
        driving, clip = Driving(take=attributes, strength=strength, absolute=absolute), _load_video(video)
        frames = self.editor.drive(self._analyze_photo(photo), clip, driving, face=face, max_side=APP_CLIP_MAX_SIDE_PX)
        return self._write_cached_file(filename, functools.partial(save_clip, frames, audio=audio))

    def export_head(self, photo: str, face: int = 0) -> str:
        """Return the head at index `face` in `photo` as a GLB file."""
        content = self.editor.export(self._analyze_photo(photo), face)
        return self._write_cached_file("head.glb", lambda path: path.write_bytes(content))

    def sample_person(
        self,
        seed: int = 0,
        control: dict[str, Any] | None = None,
        truncation: float = DEFAULT_TRUNCATION,
        format: str = "png",
    ) -> tuple[str, dict[str, Any]]:
        """Return the person of `seed` under `control`, the fields of a `Control`, and the parameters and landmarks."""
        validate_name("format", format, tuple(SAMPLE_FORMATS))
        control_fields = _validate_control_fields(control or {})
        generator = get_generator(self.editor)
        parsed_control = Control(**control_fields)
        person = generator.person(seed, truncation)
        parameters: dict[str, Any] = {}

        def write_sample(path: Path) -> None:
            save_sample(generator, person, parsed_control, path, metadata={"seed": seed, "truncation": truncation})
            parameters.update(json.loads(path.with_suffix(".json").read_bytes()))

        return self._write_cached_file(make_sample_filename(seed, format), write_sample), parameters

    def _analyze_photo(self, path: str, parameter_name: str = "photo") -> Portrait:
        return self.editor.analyze(_require_photo(path, parameter_name))

    def _write_cached_file(self, filename: str, write_file: Callable[[Path], object]) -> str:
        """Call `write_file` on a temporary path, and return the path of the file's copy in Gradio's cache."""
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory) / filename
            write_file(path)
            cached_path = save_file_to_cache(path, self.result_file.GRADIO_CACHE)
        self.result_file.temp_files.add(cached_path)  # so that it is deleted with the rest of the cache
        return cached_path


def _register_endpoint(endpoint_name: str, handler: Callable[..., Any], outputs: list[Component]) -> None:
    inputs = [_create_input_component(parameter) for parameter in inspect.signature(handler).parameters.values()]
    queue_id = _VIDEO_QUEUE_ID if "video" in inspect.signature(handler).parameters else EDITOR_QUEUE_ID
    gr.Button(visible=False).click(
        wrap_errors(handler), inputs, outputs, api_name=endpoint_name, concurrency_id=queue_id
    )


def _create_input_component(parameter: inspect.Parameter) -> Component:
    if parameter.name in ("photo", "donor", "video"):
        return gr.File(visible=False)
    if parameter.name in ("edit", "control"):
        return gr.JSON(visible=False)
    if isinstance(parameter.default, bool):
        return gr.Checkbox(parameter.default, visible=False)
    if isinstance(parameter.default, str):
        return gr.Textbox(parameter.default, visible=False)
    return gr.Number(parameter.default, visible=False)


def _require_photo(path: str | None, parameter_name: str = "photo") -> str:
    if not path:
        raise EditError(f"a photo is needed: {parameter_name} must be an uploaded file, not {path!r}")
    return path


def _load_video(path: str | None) -> Clip:
    if not path:
        raise EditError(f"a clip is needed: video must be an uploaded file, not {path!r}")
    return load_limited_clip(path)


def _validate_control_fields(control: object) -> dict[str, Any]:
    if not isinstance(control, dict):
        raise EditError(f'control must be an object, such as {{"yaw": 20}}, not {type(control).__name__}')
    for key in control:
        validate_name("setting", key, tuple(field.name for field in fields(Control)))
    return control


def _make_filename(stem: str, file_format: str, formats: FormatSuffixes = IMAGE_FORMATS) -> str:
    validate_name("format", file_format, tuple(formats))
    return stem + formats[file_format][0]
