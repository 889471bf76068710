"""Encode timed frames to a file with PyAV, one at a time."""

import contextlib
import itertools
import math
from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np
from av.container import InputContainer, OutputContainer
from av.video.reformatter import VideoReformatter
from PIL import Image

from mostgan.core.errors import PhotoError
from mostgan.io.audio import AudioCopier
from mostgan.io.bit_depth import scale_to_uint16
from mostgan.io.clip import PixelFormat, TimedFrame
from mostgan.io.image import Photo
from mostgan.io.video_decoding import open_container

_ENCODER_OPTIONS = {
    "libx264": {"crf": "18", "preset": "veryfast"},
    "libx265": {"crf": "20", "preset": "veryfast", "x265-params": "log-level=none"},
    "libvpx-vp9": {"crf": "24", "b": "0", "deadline": "good", "cpu-used": "5", "row-mt": "1"},
    "gif": {},
}
_MUXER_OPTIONS = {"mp4": {"movflags": "faststart"}, "mov": {"movflags": "faststart"}}
_GIF_TIME_BASE = Fraction(1, 100)
_MIN_GIF_DURATION_TICKS = 2  # browsers show a shorter frame for 100 ms
_GIF_COLOR_COUNT = 255  # the encoder needs a transparent index for unchanged pixels
_MIN_HEVC_SIDE_PX = 64


class EncodingSettings(NamedTuple):
    file_format: str
    frame_rate: Fraction  # nominal, for the encoder's rate control
    time_base: Fraction
    start: Fraction = Fraction(0)  # the source's time, in seconds, that becomes 0
    pixel_format: PixelFormat = PixelFormat()
    audio_path: Path | None = None
    source_end: float = math.inf  # if the frames reach this time in seconds, all remaining audio is copied


def encode_video(frames: Iterator[TimedFrame], path: Path, settings: EncodingSettings, tags: dict[str, str]) -> None:
    """Write `frames`, which have one size and increasing timestamps, with only the metadata `tags`."""
    file_format, audio_path = settings.file_format, None if settings.file_format == "gif" else settings.audio_path
    muxer_name = "matroska" if file_format == "mkv" else file_format
    with open_container(audio_path) if audio_path else contextlib.nullcontext() as audio_source:
        try:
            with av.open(f"file:{path}", "w", muxer_name, container_options=_MUXER_OPTIONS.get(file_format)) as output:
                output.metadata.update(tags)
                _write_streams(frames, audio_source, output, settings)
        except av.FFmpegError as error:
            raise PhotoError(f"cannot write the clip as {file_format}: {error.strerror}") from None


def _write_streams(
    frames: Iterator[TimedFrame],
    audio_source: InputContainer | None,
    output: OutputContainer,
    settings: EncodingSettings,
) -> None:
    first, is_gif, reformatter = next(frames), settings.file_format == "gif", VideoReformatter()
    time_base, min_duration = (_GIF_TIME_BASE, _MIN_GIF_DURATION_TICKS) if is_gif else (settings.time_base, 1)
    stream = _add_video_stream(output, first.photo.size, settings, time_base)
    audio = AudioCopier(audio_source, output, settings.file_format, settings.start) if audio_source else None
    durations: dict[int | None, int] = {}  # by timestamp, in `time_base`; not every encoder passes them on

    def mux_frame(frame: av.VideoFrame | None) -> None:
        for packet in stream.encode(frame):
            packet.duration = durations.pop(packet.pts, packet.duration)
            output.mux(packet)

    min_pts = -math.inf
    for photo, timestamp, duration in itertools.chain([first], frames):
        pts = round((timestamp - settings.start) / time_base)
        if pts < min_pts:  # the format cannot show this frame in time
            continue
        frame = _convert_frame(photo, stream, reformatter, settings.pixel_format)
        frame.pts, frame.time_base, min_pts = pts, time_base, pts + min_duration
        frame.duration = durations[pts] = max(round(duration / time_base), min_duration)
        mux_frame(frame)
        if audio:
            audio.copy_until(timestamp + duration)
    mux_frame(None)
    if audio:
        if timestamp + duration * Fraction(3, 2) >= settings.source_end:
            audio.copy_until(math.inf)
        audio.flush_encoders()


def _choose_encoder(size: tuple[int, int], settings: EncodingSettings) -> tuple[str, str]:
    """Return the names of the encoder and of its pixel format."""
    if settings.file_format == "gif":
        return "gif", "pal8"
    if settings.file_format == "webm":
        return "libvpx-vp9", "yuv420p"  # PyAV's libvpx has no 10-bit formats
    depth_suffix = "10le" * settings.pixel_format.is_high_bit_depth
    chroma = "444" if size[0] % 2 or size[1] % 2 else "420"  # these codecs cannot subsample an odd size
    return "libx265" if depth_suffix and min(size) >= _MIN_HEVC_SIDE_PX else "libx264", f"yuv{chroma}p{depth_suffix}"


def _add_video_stream(
    output: OutputContainer, size: tuple[int, int], settings: EncodingSettings, time_base: Fraction
) -> av.VideoStream:
    encoder_name, pixel_format_name = _choose_encoder(size, settings)
    stream = output.add_stream(encoder_name, settings.frame_rate, _ENCODER_OPTIONS[encoder_name])
    assert isinstance(stream, av.VideoStream)
    context, tags = stream.codec_context, settings.pixel_format
    (context.width, context.height), context.pix_fmt = size, pixel_format_name
    context.time_base = stream.time_base = time_base
    if settings.file_format != "gif":
        context.colorspace, context.color_range = tags.colorspace, tags.color_range
        context.color_primaries, context.color_trc = tags.color_primaries, tags.color_trc
        context.sample_aspect_ratio = tags.sample_aspect_ratio
        context.max_b_frames = 0  # with reordered frames, MP4 misstates the duration of a variable frame rate
    if encoder_name == "libx265" and settings.file_format != "mkv":
        context.codec_tag = "hvc1"  # Apple's players refuse the default
    return stream


def _convert_frame(
    photo: Photo, stream: av.VideoStream, reformatter: VideoReformatter, tags: PixelFormat
) -> av.VideoFrame:
    pixel_format_name = str(stream.codec_context.pix_fmt)
    if pixel_format_name == "pal8":
        image = Image.fromarray(photo.pixels).quantize(_GIF_COLOR_COUNT)
        colors, palette = np.array(image.getpalette(), np.uint8).reshape(-1, 3), np.zeros((256, 4), np.uint8)
        palette[: len(colors)] = np.column_stack([np.full(len(colors), 255), colors])  # ARGB
        return av.VideoFrame.from_ndarray((np.array(image), palette), "pal8")
    if pixel_format_name.endswith("10le"):
        pixels_16 = scale_to_uint16(photo.pixels) if photo.pixels_16 is None else photo.pixels_16
        frame = av.VideoFrame.from_ndarray(pixels_16, "rgb48le")
    else:
        frame = av.VideoFrame.from_ndarray(photo.pixels, "rgb24")
    return reformatter.reformat(
        frame,
        format=pixel_format_name,
        dst_colorspace=tags.colorspace,
        dst_color_range=tags.color_range or PixelFormat().color_range,
    )
