"""The Video tab: anonymize a clip, edit it, or drive a portrait with it."""

import itertools
import json
import shutil
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import gradio as gr
from gradio.components import Component
from PIL import Image

from mostgan import LIGHT_PRESETS, Clip, Driving, Edit, Editor, MostGanError, save_clip
from mostgan.core.anonymization_modes import ANONYMIZATION_MODES, AnonymizationMode
from mostgan.core.options import CLIP_FORMATS
from mostgan.core.video_options import DRIVING_ATTRIBUTES, DRIVING_STRENGTH_RANGE, SILENT_FORMATS, VOICE_NOTICE
from mostgan.video.clip_anonymization import AnonymizedFrames
from mostgan_app.limits import APP_CLIP_MAX_SIDE_PX, MAX_UPLOAD_CLIP_SECONDS, load_limited_clip
from mostgan_app.tabs.base import Event, Tab, View, describe_visibility, get_component_id
from mostgan_app.tabs.examples import get_example_path, list_example_items
from mostgan_app.tabs.face_picker import FaceSelection, describe_thumbnail
from mostgan_app.tabs.jobs import Job
from mostgan_app.tabs.media_viewer import MediaViewer
from mostgan_app.tabs.preview import encode_data_url
from mostgan_app.tabs.session import Session
from mostgan_app.tabs.temporary_files import OutputFile
from mostgan_app.tabs.viewer import create_image_row, create_viewer

_ANONYMIZE_TASK, _EDIT_TASK, _DRIVE_TASK = _TASKS = ("Anonymize", "Edit", "Drive a portrait")
_FILENAME_SUFFIXES = {_ANONYMIZE_TASK: "anonymized", _EDIT_TASK: "edited", _DRIVE_TASK: "driven"}
_ORIGINAL_LIGHT, _ALL_MOTION = "original", "both"
_MAX_TURN_DEGREES, _MAX_STEM_LENGTH, _THUMBNAIL_MAX_SIDE_PX = 20, 50, 480


class _Upload(NamedTuple):
    clip: Clip
    file: OutputFile  # a copy, since uploads expire before a session does
    stem: str
    thumbnail_url: str  # of the first frame


class _Result(NamedTuple):
    file: OutputFile
    summary: str


@dataclass
class _VideoState:
    upload: _Upload | None = None
    task: str = _ANONYMIZE_TASK
    mode: AnonymizationMode = "replace"
    light_preset: str = "soft"
    yaw: float = 0
    smile: float = 0
    light_fill: float = 0
    looks_at_camera: bool = False
    selection: FaceSelection | None = None  # the portrait to drive
    motion: str = _ALL_MOTION
    strength: float = 1
    is_absolute: bool = False
    keeps_audio: bool = True
    file_format: str = "mp4"
    result: _Result | None = None


VideoEvent = Event[_VideoState]


class _JobProgress:
    """The library's `progress` callback for a job. It raises when the job is cancelled."""

    def __init__(self, job: Job) -> None:
        self.job = job
        self.steps: Iterator[int] = itertools.count()

    def __call__(self, pass_name: str, done_count: int, total_count: int) -> None:
        if done_count == 0:
            self.job.label, self.steps = pass_name, self.job.track_progress(itertools.count(), total_count)
        next(self.steps)


class VideoTab(Tab[_VideoState]):
    label = "Video"
    state_class = _VideoState

    def __init__(self, editor: Editor) -> None:
        super().__init__(editor)
        with gr.Row():
            with gr.Column(scale=5):
                self._create_input_controls()
                self._create_task_controls()
            with gr.Column(scale=6):
                self.media_viewer = MediaViewer("video-result", "62vh", "The new video appears here.")
                self.summary_text = gr.Textbox(
                    label="Result", interactive=False, lines=2, visible="hidden", elem_id="video-summary"
                )
                self.download_button = gr.Button("Download the video", variant="primary", visible="hidden")
        self.register_button(self.download_button, _download_result)

    def _create_input_controls(self) -> None:
        file_input = gr.File(label=f"Video of up to {MAX_UPLOAD_CLIP_SECONDS} s", height=160, elem_id="video-drop")
        with gr.Accordion("Record with the webcam", open=False):
            webcam = gr.Video(sources=["webcam"], include_audio=True, show_label=False, elem_id="video-webcam")
        self.clip_viewer = create_viewer("video-first-frame", "thumbnail")
        self.upload_text = gr.Textbox(label="Opened", interactive=False, visible="hidden", elem_id="video-name")
        self.register_upload(file_input, _open_clip)
        self.register_upload(webcam, _open_clip)
        webcam.change(None, webcam, js=f"(value) => mostgan.sendUpload({json.dumps(get_component_id(webcam))}, value)")

    def _create_task_controls(self) -> None:
        self.register_setting(gr.Radio(list(_TASKS), value=_ANONYMIZE_TASK, label="Task", elem_id="video-task"), "task")
        self.control_tasks: dict[Component, str] = {}  # the task for which each control is shown
        mode_radio = gr.Radio(list(ANONYMIZATION_MODES), value="replace", label="Faces", elem_id="video-mode")
        self._add_task_setting(_ANONYMIZE_TASK, mode_radio, "mode")

        light_radio = gr.Radio([_ORIGINAL_LIGHT, *LIGHT_PRESETS], value="soft", label="Light")
        self._add_task_setting(_EDIT_TASK, light_radio, "light_preset")
        yaw_slider = gr.Slider(-_MAX_TURN_DEGREES, _MAX_TURN_DEGREES, value=0, step=1, label="Turn")
        self._add_task_setting(_EDIT_TASK, yaw_slider, "yaw")
        self._add_task_setting(_EDIT_TASK, gr.Slider(-1, 1, value=0, step=0.05, label="Smile"), "smile")
        self._add_task_setting(_EDIT_TASK, gr.Slider(0, 1, value=0, step=0.05, label="Fill light"), "light_fill")
        self._add_task_setting(_EDIT_TASK, gr.Checkbox(False, label="Look at the camera"), "looks_at_camera")

        portrait_input = gr.File(label="Portrait", height=140, elem_id="video-portrait")
        self.register_upload(portrait_input, self.open_portrait)
        self.control_tasks[portrait_input] = _DRIVE_TASK
        self.portrait_viewer = create_viewer("driven-photo", "thumbnail")
        self.example_row = create_image_row("video-examples", "examples")
        motion_radio = gr.Radio([_ALL_MOTION, *DRIVING_ATTRIBUTES], value=_ALL_MOTION, label="Follow")
        self._add_task_setting(_DRIVE_TASK, motion_radio, "motion")
        strength_slider = gr.Slider(*DRIVING_STRENGTH_RANGE, value=1, step=0.05, label="Strength")
        self._add_task_setting(_DRIVE_TASK, strength_slider, "strength")
        absolute_checkbox = gr.Checkbox(False, label="Copy the pose and expression, not their changes")
        self._add_task_setting(_DRIVE_TASK, absolute_checkbox, "is_absolute")

        self.register_image_event(self.example_row, "click", self.open_example, is_slow=True)
        self.register_image_event(self.portrait_viewer, "click", _select_face)
        self.register_setting(gr.Checkbox(True, label="Keep the sound"), "keeps_audio")
        self.register_setting(gr.Radio(list(CLIP_FORMATS), value="mp4", label="Save as"), "file_format")
        self.register_button(gr.Button("Make the video", variant="primary"), self.start_video)

    def _add_task_setting(self, task: str, component: Component, field_name: str) -> None:
        self.register_setting(component, field_name)
        self.control_tasks[component] = task

    def open_portrait(self, event: VideoEvent) -> None:
        event.state.selection = FaceSelection.from_file(self.editor, event.session, event.value)

    def open_example(self, event: VideoEvent) -> None:
        self.open_portrait(replace(event, value=get_example_path(event.value)))

    def start_video(self, event: VideoEvent) -> None:
        state, upload = replace(event.state), event.state.upload  # a copy, for the job's thread
        if upload is None:
            raise MostGanError("Open or record a video first.")
        if state.task == _DRIVE_TASK and state.selection is None:
            raise MostGanError("Choose a portrait to drive.")

        def write_video(job: Job) -> _Result:
            frames = self._render_frames(state, upload.clip, _JobProgress(job))
            file = OutputFile(f"{upload.stem}-{_FILENAME_SUFFIXES[state.task]}.{state.file_format}")
            save_clip(frames, file.path, audio=state.keeps_audio)
            if not isinstance(frames, AnonymizedFrames):
                return _Result(file, "")
            has_voice = state.keeps_audio and upload.clip.has_audio and state.file_format not in SILENT_FORMATS
            return _Result(
                file,
                f"{frames.summary()}. Watch the result before you share it" + f": {VOICE_NOTICE}" * has_voice + ".",
            )

        def show_result(result: _Result) -> None:
            if event.state.upload is upload:
                event.state.result = result

        event.session.start_job("Finding faces", write_video, show_result)

    def _render_frames(self, state: _VideoState, clip: Clip, progress: _JobProgress) -> Iterator[Image.Image]:
        if state.task == _ANONYMIZE_TASK:
            return self.editor.anonymize_clip(clip, mode=state.mode, progress=progress)
        if state.task == _EDIT_TASK:
            light_preset = None if state.light_preset == _ORIGINAL_LIGHT else state.light_preset
            edit = Edit(
                light_preset=light_preset,
                yaw=state.yaw,
                expression={"smile": state.smile} if state.smile else {},
                light_fill=state.light_fill,
                look_at_camera=state.looks_at_camera,
            )
            return self.editor.edit_clip(clip, edit, progress=progress)
        assert state.selection is not None
        attributes = DRIVING_ATTRIBUTES if state.motion == _ALL_MOTION else (state.motion,)
        driving = Driving(take=attributes, strength=state.strength, absolute=state.is_absolute)
        portrait, face_index = state.selection.portrait, state.selection.face_index
        return self.editor.drive(
            portrait, clip, driving, face=face_index, max_side=APP_CLIP_MAX_SIDE_PX, progress=progress
        )

    def render_view(self, state: _VideoState, session: Session) -> View:
        upload, result = state.upload, state.result
        description = (
            "{}: {}×{}, {:.1f} s".format(upload.stem, *upload.clip.size, upload.clip.duration) if upload else ""
        )
        summary, is_driving = result.summary if result else "", state.task == _DRIVE_TASK
        return {
            **self.media_viewer.render_view(result.file if result else None),
            **{control: describe_visibility(task == state.task) for control, task in self.control_tasks.items()},
            self.clip_viewer: {
                "image": upload and upload.thumbnail_url,
                "region": upload and (0, 0, *upload.clip.size),
            },
            self.upload_text: {"value": description} | describe_visibility(description),
            self.summary_text: {"value": summary} | describe_visibility(summary),
            self.portrait_viewer: describe_thumbnail(state.selection if is_driving else None),
            self.example_row: {"items": list_example_items() if is_driving else []},
            self.download_button: describe_visibility(result),
        }


def _open_clip(event: VideoEvent) -> None:
    file = OutputFile("upload")
    shutil.copyfile(event.value, file.path)
    clip = load_limited_clip(str(file.path))
    thumbnail = next(clip.decode_frames()).photo.downscale_to_fit(_THUMBNAIL_MAX_SIDE_PX).to_pil_image()
    upload = _Upload(clip, file, Path(event.value).stem[:_MAX_STEM_LENGTH], encode_data_url(thumbnail))
    event.state.upload, event.state.result = upload, None


def _select_face(event: VideoEvent) -> None:
    if event.state.selection:
        event.state.selection = event.state.selection.select_clicked_face(event.value)


def _download_result(event: VideoEvent) -> None:
    if event.state.result:
        event.session.send_download(event.state.result.file)
