"""Open a video file, an animated image or a sequence of images as a `Clip`."""

import functools
import os
from collections.abc import Iterable, Iterator
from fractions import Fraction
from pathlib import Path

from PIL import Image

from mostgan.core.errors import PhotoError
from mostgan.core.validation import validate_number
from mostgan.core.video_options import DEFAULT_FRAME_RATE, FRAME_RATE_RANGE
from mostgan.io.clip import Clip, TimedFrame, validate_duration, validate_frame_size
from mostgan.io.image import ImageSource, Photo, load_photo, open_image, translate_decoder_errors

ClipSource = str | os.PathLike[str] | Clip | Iterable[ImageSource]

_ANIMATED_FORMATS = ("GIF", "WEBP", "PNG", "AVIF")
_MILLISECOND = Fraction(1, 1000)
_MIN_FRAME_DURATION_MS, _DEFAULT_FRAME_DURATION_MS = 11, 100  # as browsers display a shorter frame
_GIF_TRAILER, _GIF_TRAILER_SEARCH_BYTES = b"\0;", 1024
_MAX_FRAME_RATE_DENOMINATOR = 1001


def load_clip(source: ClipSource, fps: float | None = None, max_duration: float | None = None) -> Clip:
    """Open a video file or an animated image, or wrap images that are shown at `fps`. A `Clip` is returned as it is.

    Raise `PhotoError` if a file is truncated or lasts more than `max_duration` seconds. A file's frames are not kept
    in memory, so it must not change while the clip is in use.
    """
    if not isinstance(source, str | os.PathLike | Clip):
        return _wrap_images(source, parse_frame_rate(fps), max_duration)
    if fps is not None:
        raise PhotoError("fps applies only to a sequence of images: a file has its own timestamps")
    if isinstance(source, Clip):
        validate_duration(source.duration, max_duration)
        return source
    path = Path(os.path.abspath(source))
    if not os.path.isfile(path):
        raise PhotoError(f"cannot read the clip: {'not a regular file' if os.path.exists(path) else 'no such file'}")
    try:
        open_image(path).close()
    except PhotoError:
        from mostgan.io.video_decoding import open_video_file  # PyAV is slow to load

        return open_video_file(path, max_duration)
    return _open_animated_image(path, max_duration)


def is_animated_image(path: str | os.PathLike[str]) -> bool:
    """Return whether `path` is an image file with several frames in time. An unreadable file is not."""
    try:
        with open_image(path) as image, translate_decoder_errors():
            return _is_animated(image)
    except PhotoError:
        return False


def parse_frame_rate(fps: float | None) -> Fraction:
    """Return `fps`, or the default for None, as a fraction."""
    rate = validate_number("fps", DEFAULT_FRAME_RATE if fps is None else fps, *FRAME_RATE_RANGE)
    return Fraction(rate).limit_denominator(_MAX_FRAME_RATE_DENOMINATOR)


def _is_animated(image: Image.Image) -> bool:
    return image.format in _ANIMATED_FORMATS and getattr(image, "is_animated", False)


def _load_opaque_frame(source: ImageSource) -> Photo:
    """Return the frame in sRGB, over gray."""
    photo = load_photo(source)
    return Photo((photo.strip_private_data() if photo.icc_profile else photo).to_rgb())


def _wrap_images(images: Iterable[ImageSource], frame_rate: Fraction, max_duration: float | None) -> Clip:
    if not isinstance(images, Iterable):
        raise PhotoError(f"a clip must be a path or a sequence of images, not {type(images).__name__}")
    frames: list[TimedFrame] = []
    for index, image in enumerate(images):
        validate_duration(float((index + 1) / frame_rate), max_duration)
        frames.append(TimedFrame(_load_opaque_frame(image), index / frame_rate, 1 / frame_rate))
        if (size := frames[-1].photo.size) != (first_size := frames[0].photo.size):
            raise PhotoError("frame {} is {}x{}, but frame 0 is {}x{}".format(index, *size, *first_size))
    if not frames:
        raise PhotoError("the sequence of images is empty: a clip needs at least one frame")
    return Clip(frames[0].photo.size, len(frames), float(len(frames) / frame_rate), 1 / frame_rate, frames.__iter__)


def _open_animated_image(path: Path, max_duration: float | None) -> Clip:
    """These formats have no duration in their header, so the frames are decoded, up to `max_duration`."""
    with open_image(path) as image, translate_decoder_errors(), path.open("rb") as file:
        validate_frame_size(*image.size)
        file.seek(max(0, path.stat().st_size - _GIF_TRAILER_SEARCH_BYTES))
        if image.format == "GIF" and _GIF_TRAILER not in file.read():
            raise PhotoError("the clip is truncated: the GIF has no trailer")
        if not _is_animated(image):
            raise PhotoError("the file is a still image, not a clip")
    frame_count = 0
    for photo, timestamp, duration in _decode_animated_image(path):
        frame_count, size, end_seconds = frame_count + 1, photo.size, float(timestamp + duration)
        validate_duration(end_seconds, max_duration)
    return Clip(size, frame_count, end_seconds, _MILLISECOND, functools.partial(_decode_animated_image, path))


def _decode_animated_image(path: Path) -> Iterator[TimedFrame]:
    timestamp = Fraction(0)
    with open_image(path) as image:
        with translate_decoder_errors():
            first_index = int(image.info.get("default_image", False))  # an APNG's poster is not one of its frames
            indices = range(first_index, getattr(image, "n_frames", 1))
        for index in indices:
            with translate_decoder_errors():
                image.seek(index)
                photo = _load_opaque_frame(image.convert("RGBA"))
            duration_ms = round(image.info.get("duration") or 0)
            duration = _MILLISECOND * (
                duration_ms if duration_ms >= _MIN_FRAME_DURATION_MS else _DEFAULT_FRAME_DURATION_MS
            )
            yield TimedFrame(photo, timestamp, duration)
            timestamp += duration
