"""Save frames as a video or an animated image."""

import itertools
import os
import secrets
from collections.abc import Iterable, Iterator
from fractions import Fraction
from pathlib import Path

import numpy as np
from PIL import Image

from mostgan.core.errors import PhotoError
from mostgan.core.options import get_file_format
from mostgan.core.validation import validate_name
from mostgan.core.video_options import VIDEO_FORMATS
from mostgan.io.clip import FRAME_ORIGIN_KEY, FrameOrigin, TimedFrame
from mostgan.io.clip_loading import parse_frame_rate
from mostgan.io.image import Photo, load_photo
from mostgan.io.provenance import build_xmp_packet, embed_xmp_in_clip
from mostgan.io.webp_encoding import encode_animated_webp

_DEFAULT_GIF_FRAME_RATE = 25  # GIF stores hundredths of a second
_H264_FORMATS = ("mp4", "mov", "mkv")
_MAX_KEPT_START_SECONDS = 1  # a transport stream starts at an arbitrary time


def save_clip(
    frames: Iterable[Image.Image],
    path: str | os.PathLike[str],
    overwrite: bool = False,
    fps: float | None = None,
    audio: bool = True,
    file_format: str | None = None,
) -> None:
    """Save `frames` atomically, in `file_format` or else by the suffix of `path`, labeled as synthetic.

    Frames that come from a clip keep its timestamps, color tags and, if `audio` is true, its audio. No other stream or
    tag is copied. With `fps`, and for other frames, the rate is constant (24 by default) and there is no audio.
    """
    from mostgan.io.video_encoding import EncodingSettings, encode_video  # PyAV is slow to load

    path = Path(path)
    if (file_format := file_format or get_file_format(path, VIDEO_FORMATS)) is None:
        raise PhotoError(f"cannot write {path.suffix!r} clips: use {', '.join(VIDEO_FORMATS)}")
    validate_name("file_format", file_format, tuple(VIDEO_FORMATS))
    frame_rate = parse_frame_rate(_DEFAULT_GIF_FRAME_RATE if fps is None and file_format == "gif" else fps)
    _validate_path_is_free(path, overwrite)
    remaining_frames = iter(frames)
    if (first_frame := next(remaining_frames, None)) is None:
        raise PhotoError("frames is empty: a clip needs at least one frame")

    origin, settings = _get_origin(first_frame), EncodingSettings(file_format, frame_rate, 1 / frame_rate)
    keeps_pixel_format = origin is not None and origin.has_clip_pixels
    if origin and keeps_pixel_format:
        settings = settings._replace(pixel_format=origin.clip.pixel_format)
    if origin and fps is None:
        clip, is_excerpt = origin.clip, origin.frame_index > 0
        settings = settings._replace(
            frame_rate=Fraction(clip.fps).limit_denominator(1001) or frame_rate,
            time_base=clip.time_base,
            start=origin.timestamp if is_excerpt or origin.timestamp > _MAX_KEPT_START_SECONDS else Fraction(0),
            audio_path=clip.audio_path if audio else None,
            source_end=clip.duration,
        )
    timed_frames = _iterate_timed_frames(
        itertools.chain([first_frame], remaining_frames),
        None if origin and fps is None else frame_rate,
        pad_to_even=file_format in _H264_FORMATS and not keeps_pixel_format,  # for players that need 4:2:0
    )
    packet, temporary_path = build_xmp_packet(first_frame), path.with_name(f".{secrets.token_hex(8)}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with temporary_path.open("xb") as file:
                if file_format == "webp":
                    encode_animated_webp(timed_frames, file, packet)
                elif file_format in ("webm", "mkv"):
                    encode_video(timed_frames, temporary_path, settings, {"XMP": packet.decode()})
                else:
                    encode_video(timed_frames, temporary_path, settings, {})
                    if packet:
                        embed_xmp_in_clip(file, file_format, packet)
            _validate_path_is_free(path, overwrite)
            os.replace(temporary_path, path)
        finally:
            temporary_path.unlink(missing_ok=True)
    except OSError as error:
        raise PhotoError(f"cannot write {path}: {error.strerror or error}") from None


def _validate_path_is_free(path: Path, overwrite: bool) -> None:
    if not overwrite and os.path.lexists(path):
        raise PhotoError(f"{path} already exists")


def _get_origin(frame: Image.Image) -> FrameOrigin | None:
    return frame.info.get(FRAME_ORIGIN_KEY)


def _iterate_timed_frames(
    frames: Iterable[Image.Image], frame_rate: Fraction | None, pad_to_even: bool
) -> Iterator[TimedFrame]:
    """Yield opaque frames at the first one's size. They are timed by `frame_rate`, or else by their origins."""
    previous: FrameOrigin | None = None
    for index, frame in enumerate(frames):
        if index == 0:
            size = frame.size
        photo = load_photo(frame if frame.size == size else frame.resize(size))
        photo = photo.strip_private_data() if photo.icc_profile else photo
        if photo.pixels.shape[2] == 4:
            photo = Photo(photo.to_rgb())
        if pad_to_even and (size[0] % 2 or size[1] % 2):
            photo = Photo(np.pad(photo.pixels, [(0, size[1] % 2), (0, size[0] % 2), (0, 0)], "edge"))
        if frame_rate is not None:
            yield TimedFrame(photo, index / frame_rate, 1 / frame_rate)
            continue
        origin = _get_origin(frame)
        if origin is None or (
            previous and (origin.clip is not previous.clip or origin.timestamp <= previous.timestamp)
        ):
            raise PhotoError(f"frame {index} does not follow frame {index - 1} in one clip: pass fps to retime them")
        previous = origin
        yield TimedFrame(photo, origin.timestamp, origin.duration)
