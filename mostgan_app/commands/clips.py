"""What the commands share for clips: opening one, showing progress, and saving the result."""

import argparse
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import mostgan
from mostgan.core.errors import EditError, MostGanError
from mostgan.core.options import get_file_format
from mostgan.core.video_options import DRIVING_ATTRIBUTES, SILENT_FORMATS, VIDEO_FORMATS, Driving
from mostgan_app.commands.common import parse_attributes

if TYPE_CHECKING:
    from PIL import Image


class ProgressBar:
    """A `progress` callback that shows one bar per pass, on a terminal only."""

    def __init__(self) -> None:
        self.bar: Any = None

    def __call__(self, pass_name: str, done_count: int, total_count: int) -> None:
        from tqdm import tqdm

        if done_count == 0:
            self.__exit__()
            self.bar = tqdm(desc=pass_name, total=total_count, unit="frame", leave=False, disable=None)
        self.bar.update()

    def __enter__(self) -> "ProgressBar":
        return self

    def __exit__(self, *_: object) -> None:
        if self.bar is not None:
            self.bar.close()


def save_clip_result(frames: Iterable["Image.Image"], output_path: Path, args: argparse.Namespace) -> None:
    mostgan.save_clip(frames, output_path, args.overwrite, audio=not args.no_audio)


def iterate_unlabeled_frames(clip: "mostgan.Clip") -> Iterator["Image.Image"]:
    """Yield the unchanged frames of `clip`, which `save_clip` does not label as synthetic."""
    from mostgan.io.provenance import SOURCE_TYPE_KEY

    for frame in clip:
        frame.info[SOURCE_TYPE_KEY] = None
        yield frame


def keeps_audio(clip: "mostgan.Clip", output_path: Path, args: argparse.Namespace) -> bool:
    return clip.has_audio and not args.no_audio and get_file_format(output_path, VIDEO_FORMATS) not in SILENT_FORMATS


def describe_clip(clip: "mostgan.Clip") -> dict[str, Any]:
    return {"size": list(clip.size), "frame_count": clip.frame_count, "duration": round(clip.duration, 3)}


def parse_driving(args: argparse.Namespace) -> Driving | None:
    """Return the options of `--drive`, or None without it."""
    if args.drive is None:
        if (args.motion, args.strength, args.neutral_frame) != (None, None, None) or args.absolute or args.no_audio:
            raise EditError("--motion, --strength, --absolute, --neutral-frame and --no-audio need --drive CLIP")
        return None
    return Driving(
        take=tuple(parse_attributes(args.motion, DRIVING_ATTRIBUTES, DRIVING_ATTRIBUTES)),
        strength=1.0 if args.strength is None else args.strength,
        absolute=args.absolute,
        neutral_frame=args.neutral_frame,
    )


def capture_driver_motion(editor: "mostgan.Editor", clip_path: str) -> "mostgan.Motion":
    try:
        with ProgressBar() as progress:
            return editor.capture_motion(clip_path, progress=progress)
    except MostGanError as error:
        raise MostGanError(f"{clip_path}: {error}") from None
