"""Validate and decode video files with PyAV."""

import contextlib
import functools
import math
from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any, BinaryIO

import av
import numpy as np
from av.container import InputContainer
from av.stream import Disposition
from av.video.reformatter import VideoReformatter

from mostgan.core.errors import PhotoError
from mostgan.core.video_options import DEFAULT_FRAME_RATE
from mostgan.io.bit_depth import convert_to_uint8
from mostgan.io.clip import Clip, PixelFormat, TimedFrame, validate_duration, validate_frame_size
from mostgan.io.image import Photo

_SWS_BILINEAR, _SWS_FULL_CHR_H_INT, _SWS_ACCURATE_RND = 0x2, 0x2000, 0x40000
#: By RGB format. Without the last two flags, a conversion darkens an 8-bit frame by one level; with them, it corrupts
#: the last rows of a 16-bit one.
_SCALER_FLAGS = {"rgb24": _SWS_BILINEAR | _SWS_FULL_CHR_H_INT | _SWS_ACCURATE_RND, "rgb48le": _SWS_BILINEAR}
#: Playlists are excluded, since they make FFmpeg open other files and URLs.
_DEMUXER_OPTIONS = {"format_whitelist": "mov,matroska,avi,mpegts", "protocol_whitelist": "file"}
_MAX_MISSING_SECONDS = 1.0  # between the last packet and the duration in the header
_DISPLAY_MATRIX_UNIT = 1 << 16


@contextlib.contextmanager
def open_container(path: Path) -> Iterator[InputContainer]:
    """Open `path` for demuxing. FFmpeg's errors are raised as a one-line `PhotoError`."""
    try:
        container = av.open(f"file:{path}", container_options=_DEMUXER_OPTIONS)
    except OSError as error:
        raise PhotoError(f"cannot read the clip: {error.strerror}") from None
    except av.FFmpegError:
        raise PhotoError("the file is truncated, or is not an MP4, MOV, WebM, MKV, AVI, GIF or WebP clip") from None
    try:
        with container:
            yield container
    except av.FFmpegError as error:
        raise PhotoError(f"the clip is damaged or truncated: {error.strerror}") from None


def to_fraction(rational: Any) -> Fraction:
    return Fraction(rational.numerator, rational.denominator)


def list_audio_streams(container: InputContainer) -> list[av.AudioStream]:
    """Return the audio streams that FFmpeg can decode."""
    return [stream for stream in container.streams.audio if stream.codec_context]


def open_video_file(path: Path, max_duration: float | None) -> Clip:
    """Check the header's limits, then every packet, and decode only the first frame."""
    with open_container(path) as container:
        stream = _select_video_stream(container)
        validate_duration((container.duration or 0) / av.time_base, max_duration)
        validate_frame_size(stream.codec_context.width, stream.codec_context.height)
        if "matroska" in container.format.name:
            _validate_matroska_size(path)
        frame_count, duration = _scan_packets(container, stream, max_duration)
        has_audio, time_base = bool(list_audio_streams(container)), to_fraction(stream.time_base)
    with open_container(path) as container:
        stream = _select_video_stream(container)
        if (frame := next(container.decode(stream), None)) is None:
            raise PhotoError("the clip is damaged: no frame can be decoded")
        is_transposed = _read_orientation(frame)[0]
        pixel_format = _read_pixel_format(stream, frame, is_transposed)
        size = (frame.height, frame.width) if is_transposed else (frame.width, frame.height)
    decode_frames = functools.partial(_decode_frames, path, size, pixel_format.is_high_bit_depth)
    return Clip(size, frame_count, duration, time_base, decode_frames, path if has_audio else None, pixel_format)


def _select_video_stream(container: InputContainer) -> av.VideoStream:
    for stream in container.streams.video:
        if stream.codec_context and not stream.disposition & Disposition.attached_pic:
            return stream
    raise PhotoError("the file has no video stream that can be decoded")


def _get_default_duration(stream: av.VideoStream) -> Fraction:
    return 1 / to_fraction(stream.guessed_rate or Fraction(DEFAULT_FRAME_RATE))


def _scan_packets(container: InputContainer, stream: av.VideoStream, max_duration: float | None) -> tuple[int, float]:
    """Return the frame count and the duration in seconds. A browser's recording has neither in its header."""
    packet_count = frame_count = 0
    start, end, container_end = math.inf, -math.inf, 0.0
    indexed_count, default_duration = len(stream.index_entries), _get_default_duration(stream)
    for packet in container.demux():
        packet_count += packet.stream_index == stream.index and (packet.size > 0 or packet.dts is not None)
        if not packet.size:
            continue
        if packet.is_corrupt:
            raise PhotoError(f"the clip is truncated or damaged after frame {frame_count}")
        timestamp = float((packet.pts if packet.pts is not None else packet.dts or 0) * to_fraction(packet.time_base))
        packet_end = timestamp + float((packet.duration or 0) * to_fraction(packet.time_base) or default_duration)
        container_end = max(container_end, packet_end)
        if packet.stream_index == stream.index and not packet.is_discard:
            frame_count, start, end = frame_count + 1, min(start, timestamp), max(end, packet_end)
            validate_duration(end - start, max_duration)
    expected_seconds = (container.duration or 0) / av.time_base
    if not frame_count or packet_count < indexed_count or container_end < expected_seconds - _MAX_MISSING_SECONDS:
        raise PhotoError(f"the clip is truncated: it ends after {container_end:.1f} s of {expected_seconds:.1f} s")
    return frame_count, end - start


def _validate_matroska_size(path: Path) -> None:
    """Compare the file's size with that of its segment. FFmpeg ends a truncated segment without an error."""
    with path.open("rb") as file:
        file.seek(_read_ebml_element_size(file), 1)
        expected_size = _read_ebml_element_size(file) + file.tell()
    if (size := path.stat().st_size) < expected_size:
        raise PhotoError(f"the clip is truncated: the file has {size} bytes of {expected_size}")


def _read_ebml_element_size(file: BinaryIO) -> int:
    """Read the header of a top-level element. Return the size of its content, or 0 if that is unknown."""
    first_byte = file.read(5)[-1]  # after the element's ID
    length = 9 - first_byte.bit_length()
    value_mask = (1 << 7 * length) - 1
    size = int.from_bytes(bytes([first_byte]) + file.read(length - 1), "big") & value_mask
    return 0 if size == value_mask else size


def _read_orientation(frame: av.VideoFrame) -> tuple[bool, int, int]:
    """Return whether the display matrix transposes the frame, and the steps of its rows and columns after that."""
    if (side_data := frame.side_data.get("DISPLAYMATRIX")) is None:
        return False, 1, 1
    (a, b, _), (c, d, _), _ = np.frombuffer(bytes(side_data), np.int32).reshape(3, 3) / _DISPLAY_MATRIX_UNIT
    is_transposed = bool(abs(b) > abs(a))
    row_scale, column_scale = (b, c) if is_transposed else (d, a)
    return is_transposed, -1 if row_scale < 0 else 1, -1 if column_scale < 0 else 1


def _read_pixel_format(stream: av.VideoStream, frame: av.VideoFrame, is_transposed: bool) -> PixelFormat:
    aspect_ratio = to_fraction(stream.sample_aspect_ratio or Fraction(1)) ** (-1 if is_transposed else 1)
    is_high_bit_depth = frame.format.components[0].bits > 8
    pixel_format = PixelFormat(
        frame.colorspace, frame.color_range, frame.color_primaries, frame.color_trc, is_high_bit_depth, aspect_ratio
    )
    if frame.format.is_rgb or frame.format.has_palette:
        return pixel_format._replace(colorspace=PixelFormat().colorspace, color_range=PixelFormat().color_range)
    return pixel_format


def _decode_frames(path: Path, size: tuple[int, int], is_high_bit_depth: bool) -> Iterator[TimedFrame]:
    """Yield upright frames of `size`. A recording whose resolution changes is scaled to it."""
    reformatter, rgb_format = VideoReformatter(), "rgb48le" if is_high_bit_depth else "rgb24"
    with open_container(path) as container:
        stream = _select_video_stream(container)
        stream.codec_context.options = {"err_detect": "explode"}
        time_base, default_duration = to_fraction(stream.time_base), _get_default_duration(stream)
        previous: TimedFrame | None = None
        for index, frame in enumerate(container.decode(stream)):
            if frame.is_corrupt:
                raise PhotoError(f"the clip is damaged at frame {index}")
            is_transposed, row_step, column_step = _read_orientation(frame)
            width, height = size[::-1] if is_transposed else size
            pixels: np.ndarray = reformatter.reformat(
                frame, width, height, rgb_format, interpolation=_SCALER_FLAGS[rgb_format]
            ).to_ndarray()
            pixels = np.array(
                (pixels.swapaxes(0, 1) if is_transposed else pixels)[::row_step, ::column_step], order="C"
            )
            photo = Photo(convert_to_uint8(pixels), pixels_16=pixels if is_high_bit_depth else None)
            timestamp = (frame.pts or 0) * time_base
            if previous:
                if timestamp <= previous.timestamp:  # missing or repeated
                    timestamp = previous.timestamp + (time_base if frame.pts else previous.duration)
                yield previous._replace(duration=timestamp - previous.timestamp)
            previous = TimedFrame(photo, timestamp, frame.duration * time_base or default_duration)
        if previous:
            yield previous
