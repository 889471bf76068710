"""The flags that several subcommands share."""

import argparse
from collections.abc import Collection

from cgof.control_ranges import ValueRange
from mostgan.core.actions import EXPRESSION_PRESETS
from mostgan.core.edit import EXPRESSION_RANGE
from mostgan.core.options import (
    DETECTOR_NAMES,
    IMAGE_FORMATS,
    RASTERIZER_NAMES,
    FormatSuffixes,
)
from mostgan.core.video_options import DRIVING_STRENGTH_RANGE, VIDEO_FORMATS
from mostgan_app.arguments.parallelism import add_parallelism_arguments
from mostgan_app.arguments.value_types import (
    parse_named_amount,
    parse_nonnegative_int,
)
from mostgan_app.commands.paths import SAME_FORMAT

_FIELD_DESCRIPTIONS = {
    "yaw": "degrees toward the image's right",
    "pitch": "degrees upward",
    "roll": "degrees clockwise",
    "frontal": "how far to face the camera first",
    "gaze_yaw": "degrees that the eyes turn right",
    "gaze_pitch": "degrees that the eyes turn up",
    "light_azimuth": "degrees that the light moves right",
    "light_elevation": "degrees that the light moves up",
    "light_rotation": "degrees that the photo's light rotates about the camera's axis",
    "light_strength": "brightness multiplier",
    "light_fill": "fill light that lifts the shadows",
    "light_specular": "specular strength of the skin",
    "light_distance": "centimeters to a point light",
    "detail": "weight of the photo's detail over the reconstructed face",
}


def add_driving_arguments(parser: argparse.ArgumentParser, has_audio: bool = True) -> None:
    parser.add_argument("--drive", metavar="CLIP", help="follow the pose and the expression of the largest face in it")
    parser.add_argument("--motion", metavar="A,B", help="pose, expression, or both (default: both)")
    strength_help = "of the motion, {} to {} (default: 1)".format(*DRIVING_STRENGTH_RANGE)
    parser.add_argument("--strength", type=float, metavar="X", help=strength_help)
    parser.add_argument(
        "--absolute", action="store_true", help="copy the driver's pose and expression, not their changes"
    )
    neutral_help = "the driver's frame that changes nothing (default: its most neutral)"
    parser.add_argument("--neutral-frame", type=parse_nonnegative_int, metavar="N", help=neutral_help)
    if has_audio:
        add_no_audio_argument(parser)
    else:
        parser.set_defaults(no_audio=False)


def add_no_audio_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--no-audio", action="store_true", help="do not copy a clip's audio")


def add_model_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--finder", dest="detector_name", choices=DETECTOR_NAMES, default="auto", help="face detector (default: auto)"
    )
    add_weights_argument(parser)
    parser.add_argument("--rasterizer", choices=RASTERIZER_NAMES, default="numba")
    parser.add_argument("--device", default="auto", help="torch device, such as cpu or cuda:1 (default: auto)")


def add_image_batch_arguments(parser: argparse.ArgumentParser) -> None:
    add_batch_arguments(
        parser, IMAGE_FORMATS, SAME_FORMAT, *(name for name in VIDEO_FORMATS if name not in IMAGE_FORMATS)
    )
    add_no_audio_argument(parser)
    parser.add_argument("--copy-faceless", action="store_true", help="write photos without faces too, without metadata")


def add_batch_arguments(parser: argparse.ArgumentParser, formats: FormatSuffixes, *extra_formats: str) -> None:
    """Add the arguments of a command that writes one result per photo, in one of `formats`."""
    add_model_arguments(parser)
    add_photos_argument(parser)
    format_help = f"of the results in a directory (default: {next(iter(formats))})"
    add_output_arguments(parser, [*formats, *extra_formats], format_help)
    parser.add_argument("--report", metavar="FILE.jsonl", help="write a line of JSON per input")
    add_parallelism_arguments(parser)
    parser.set_defaults(formats=formats)


def add_output_arguments(parser: argparse.ArgumentParser, formats: Collection[str], format_help: str) -> None:
    parser.add_argument("-o", "--out", dest="output", metavar="OUT", required=True, help="a file or a directory")
    parser.add_argument("--format", choices=formats, help=format_help)
    parser.add_argument("--overwrite", action="store_true", help="replace existing results")


def add_field_arguments(
    parser: argparse.ArgumentParser,
    field_ranges: dict[str, tuple[float, float]],
    accepts_ranges: bool = False,
) -> None:
    """Add `--expression`, and a flag for each `Edit` or `Control` field in `field_ranges`.

    With `accepts_ranges`, any number may be MIN:MAX.
    """
    expression_help = "{} to {}; neutral, {}, or an ARKit action such as jaw_open".format(
        *EXPRESSION_RANGE, ", ".join(EXPRESSION_PRESETS)
    )
    add_named_amount_argument(parser, "--expression", expression_help, accepts_ranges)
    for name, (minimum, maximum) in field_ranges.items():
        flag = "--" + name.replace("_", "-")
        help_text = f"{_FIELD_DESCRIPTIONS[name]}, {minimum} to {maximum}"
        parser.add_argument(flag, type=_parse_value_range if accepts_ranges else float, metavar="X", help=help_text)


def add_named_amount_argument(
    parser: argparse.ArgumentParser, flag: str, help_text: str, accepts_ranges: bool = False
) -> None:
    parse_text = _parse_named_range if accepts_ranges else parse_named_amount
    parser.add_argument(flag, type=parse_text, action="append", default=[], metavar="NAME=AMOUNT", help=help_text)


def _parse_value_range(text: str) -> ValueRange:
    minimum, separator, maximum = text.partition(":")
    try:
        return (float(minimum), float(maximum)) if separator else float(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"expected a number or MIN:MAX, such as 0:0.5, not {text!r}") from None


def _parse_named_range(text: str) -> tuple[str, ValueRange]:
    name, _, amount = text.partition("=")
    return (name.strip(), _parse_value_range(amount)) if ":" in amount else parse_named_amount(text)


def add_weights_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--weights", metavar="DIRECTORY|HUB_ID", help="use these instead of the bundled weights")


def add_photos_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("photos", nargs="+", metavar="PHOTO", help="files, or directories to search recursively")


def add_face_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--face", type=parse_nonnegative_int, default=0, metavar="N", help="0 is the largest")
