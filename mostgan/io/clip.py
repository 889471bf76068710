"""`Clip`: a sequence of timed frames that can be decoded repeatedly, one frame at a time."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple

from PIL import Image

from mostgan.core.errors import PhotoError
from mostgan.io.image import Photo

FRAME_ORIGIN_KEY = "mostgan_frame_origin"  # in a PIL image's `info`
MAX_FRAME_PIXEL_COUNT = 8192 * 4352
FFMPEG_COLORSPACE_BT601, FFMPEG_RANGE_LIMITED, FFMPEG_UNSPECIFIED = 6, 1, 2


class PixelFormat(NamedTuple):
    """How a video's pixels are displayed. The color tags are FFmpeg's code points."""

    colorspace: int = FFMPEG_COLORSPACE_BT601
    color_range: int = FFMPEG_RANGE_LIMITED
    color_primaries: int = FFMPEG_UNSPECIFIED
    color_trc: int = FFMPEG_UNSPECIFIED
    is_high_bit_depth: bool = False
    sample_aspect_ratio: Fraction = Fraction(1)


class TimedFrame(NamedTuple):
    photo: Photo
    timestamp: Fraction  # seconds
    duration: Fraction  # seconds


@dataclass(frozen=True, eq=False)
class Clip:
    """An opened clip. Iterating it decodes upright PIL images, which carry their timing for `save_clip`."""

    size: tuple[int, int]  # width and height, upright
    frame_count: int
    duration: float  # seconds
    time_base: Fraction  # seconds; it divides every timestamp
    decode_frames: Callable[[], Iterator[TimedFrame]] = field(repr=False)
    audio_path: Path | None = None  # the file, if it has audio
    pixel_format: PixelFormat = PixelFormat()

    @property
    def fps(self) -> float:
        """The mean frame rate."""
        return self.frame_count / self.duration

    @property
    def has_audio(self) -> bool:
        return self.audio_path is not None

    def __len__(self) -> int:
        return self.frame_count

    def __iter__(self) -> Iterator[Image.Image]:
        for index, (photo, timestamp, duration) in enumerate(self.decode_frames()):
            yield FrameOrigin(self, index, timestamp, duration).attach_to(photo.create_result_image(photo.pixels))


class FrameOrigin(NamedTuple):
    """The frame of a clip from which a result takes its timing and its audio."""

    clip: Clip
    frame_index: int
    timestamp: Fraction
    duration: Fraction
    has_clip_pixels: bool = True  # False for a driven portrait, which does not have the clip's `pixel_format`

    def attach_to(self, image: Image.Image) -> Image.Image:
        image.info[FRAME_ORIGIN_KEY] = self
        return image

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        """A pickled frame must not contain the clip's images, which may be the originals of anonymized frames."""
        return FrameOrigin, (replace(self.clip, decode_frames=().__iter__), *self[1:])


def validate_frame_size(width: int, height: int) -> None:
    if not 0 < width * height <= MAX_FRAME_PIXEL_COUNT:
        raise PhotoError(f"a frame must have 1 to {MAX_FRAME_PIXEL_COUNT:,} pixels, not {width}x{height}")


def validate_duration(seconds: float, max_seconds: float | None) -> None:
    if max_seconds is not None and round(seconds, 1) > max_seconds:
        raise PhotoError(f"the clip lasts at least {seconds:.1f} s, and the limit is {max_seconds:g} s")
