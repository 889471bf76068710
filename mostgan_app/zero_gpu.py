"""Render clips on a Space's ZeroGPU, each in one call. Photos and sliders stay on the CPU and use no quota.

A call runs in a forked process, so its arguments and its frames are pickled.
"""

import functools
import inspect
import io
import logging
import math
import pickle
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import gradio as gr
from PIL import Image

import cgof
from mostgan import Clip, Editor
from mostgan.core.options import DEFAULT_FRAME_COUNT
from mostgan.io.clip import FRAME_ORIGIN_KEY
from mostgan.portrait import PortraitCache
from mostgan.video.clip_anonymization import AnonymizedFrames
from mostgan_app import sampling

# Estimates, since a call that exceeds its request is aborted. A visitor is charged only for the time used.
_STARTUP_SECONDS = 12  # to load the networks and analyze a portrait
_SECONDS_PER_FRAME = 0.04
_SECONDS_PER_MEGAPIXEL = 0.1
_MAX_REQUEST_SECONDS = 60  # `spaces` asks for up to 1.5 times as much, of a visitor's 120 s a day

Frames = Iterator[Image.Image]
#: The frame count and the pixels per frame of a call, from its arguments by name.
MeasureWorkload = Callable[[dict[str, Any]], tuple[int, int]]


def _measure_clip(arguments: dict[str, Any]) -> tuple[int, int]:
    clip: Clip = arguments["clip"]
    return clip.frame_count, math.prod(clip.size)


_EDITOR_WORKLOADS: dict[str, MeasureWorkload] = {
    "animate": lambda arguments: (arguments["frames"], arguments["max_side"] ** 2),
    "drive": lambda arguments: (len(arguments["driver"]), arguments["max_side"] ** 2),
    "edit_clip": _measure_clip,
    "anonymize_clip": _measure_clip,
}


class _GpuResult(NamedTuple):
    frames: list[Image.Image]
    anonymization: tuple[list[dict[str, Any]], str] | None  # the tracks and the summary of `AnonymizedFrames`


class _FinishedAnonymizedFrames(AnonymizedFrames):
    """The frames and the descriptions of an `AnonymizedFrames`, without its networks."""

    def __init__(self, frames: Frames, tracks: list[dict[str, Any]], summary: str) -> None:
        self._frames, self._tracks, self._summary = frames, tracks, summary

    def describe_tracks(self) -> list[dict[str, Any]]:
        return self._tracks

    def summary(self) -> str:
        return self._summary


class _CachelessPickler(pickle.Pickler):
    """A portrait's cache holds solvers that cannot be pickled, so the GPU's process computes its own."""

    def reducer_override(self, value: object) -> Any:
        return (PortraitCache, ()) if isinstance(value, PortraitCache) else NotImplemented


@functools.cache
def _load_gpu_model(model_class: Any, weights_directory: Path) -> Any:
    return model_class.load(weights_directory)


def _render_on_gpu(payload: bytes, request_seconds: int) -> _GpuResult:
    """Run the pickled call `payload` to its end. `request_seconds` is for the `duration` of `spaces.GPU`."""
    model_class, weights_directory, method_name, arguments = pickle.loads(payload)
    frames = getattr(_load_gpu_model(model_class, weights_directory), method_name)(**arguments)
    images = list(frames)
    anonymization = (frames.describe_tracks(), frames.summary()) if isinstance(frames, AnonymizedFrames) else None
    return _GpuResult(images, anonymization)


def _restore_frames(result: _GpuResult) -> Frames:
    """Return the frames as the method did. Pickling gave each its own `Clip`, but `save_clip` needs a common one."""
    frames, anonymization = result
    if first_origin := frames[0].info.get(FRAME_ORIGIN_KEY):
        for frame in frames:
            frame.info[FRAME_ORIGIN_KEY]._replace(clip=first_origin.clip).attach_to(frame)
    return _FinishedAnonymizedFrames(iter(frames), *anonymization) if anonymization else iter(frames)


def offload_clips(gpu_decorator: Callable[..., Any], editor: Editor) -> None:
    """Make `editor` and the turntables of samples render through `gpu_decorator`, which is `spaces.GPU`."""
    render_on_gpu = gpu_decorator(duration=lambda _, request_seconds: request_seconds)(_render_on_gpu)

    def render_clip(method: Any, measure_workload: MeasureWorkload, /, *args: Any, **kwargs: Any) -> Frames:
        """Call the bound `method` on the GPU, or on the CPU if the clip is too long or ZeroGPU reports an error."""
        call = inspect.signature(method).bind(*args, **kwargs)
        call.apply_defaults()
        frame_count, pixel_count = measure_workload(call.arguments)
        seconds = _STARTUP_SECONDS + frame_count * (_SECONDS_PER_FRAME + _SECONDS_PER_MEGAPIXEL * pixel_count / 1e6)
        if seconds <= _MAX_REQUEST_SECONDS:
            model, payload = method.__self__, io.BytesIO()
            arguments = {name: value for name, value in call.arguments.items() if name != "progress"}
            _CachelessPickler(payload).dump((type(model), model.weights_directory, method.__name__, arguments))
            try:
                return _restore_frames(render_on_gpu(payload.getvalue(), math.ceil(seconds)))
            except gr.Error as error:  # how `spaces` reports an exhausted quota, an aborted call or a failed worker
                logging.warning("%s runs on the CPU after ZeroGPU's error: %s", method.__name__, error)
        return method(*args, **kwargs)

    def render_turntable(generator: cgof.Generator, person: cgof.Person, control: cgof.Control, size: int) -> Frames:
        return render_clip(generator.turntable, lambda _: (DEFAULT_FRAME_COUNT, size**2), person, control, size=size)

    for name, measure_workload in _EDITOR_WORKLOADS.items():
        setattr(editor, name, functools.partial(render_clip, getattr(editor, name), measure_workload))
    sampling.set_turntable_renderer(render_turntable)
