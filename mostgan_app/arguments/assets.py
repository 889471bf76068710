"""The flags of `export`, `fit` and `sample`."""

import argparse

from cgof import control
from cgof.control_ranges import DEFAULT_VIEW_YAW_RANGE
from mostgan.core.options import (
    MODEL_FORMATS,
)
from mostgan_app.arguments.parallelism import add_parallelism_arguments
from mostgan_app.arguments.shared import (
    add_batch_arguments,
    add_driving_arguments,
    add_face_argument,
    add_field_arguments,
    add_model_arguments,
    add_named_amount_argument,
    add_output_arguments,
)
from mostgan_app.arguments.value_types import (
    parse_nonnegative_int,
)
from mostgan_app.sampling import SAMPLE_FORMATS

_FIT_FORMATS = {"npz": (".npz",)}


def add_export_arguments(parser: argparse.ArgumentParser) -> None:
    add_batch_arguments(parser, MODEL_FORMATS)
    add_face_argument(parser)
    parser.add_argument("--edit", metavar="FILE.json", help="a saved look: its pose, expression and light")
    add_driving_arguments(parser, has_audio=False)


def add_fit_arguments(parser: argparse.ArgumentParser) -> None:
    add_batch_arguments(parser, _FIT_FORMATS)
    parser.add_argument("--no-mesh", action="store_true", help="write only the .npz files")


def add_sample_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Any X or AMOUNT of a control may be a range to draw from: --yaw=-50:50 --expression smile=0:1"
    add_model_arguments(parser)
    add_output_arguments(parser, SAMPLE_FORMATS, "mp4 and gif are turntables, and glb is the field's surface")
    parser.add_argument("--seed", type=parse_nonnegative_int, default=0, metavar="N", help="the identity (default: 0)")
    parser.add_argument(
        "--count", type=parse_nonnegative_int, metavar="N", help="number of consecutive seeds, each with a JSON file"
    )
    labels_help = "write an .npz of labels beside each image, instead of the JSON file, and metadata.jsonl"
    parser.add_argument("--labels", action="store_true", help=labels_help)
    views_help = "number of poses of each person, by default across --yaw={:g}:{:g}".format(*DEFAULT_VIEW_YAW_RANGE)
    parser.add_argument("--views", type=parse_nonnegative_int, default=1, metavar="N", help=views_help)
    parser.add_argument(
        "--truncation",
        type=float,
        default=control.DEFAULT_TRUNCATION,
        metavar="X",
        help="how varied people are, {} to {} (default: %(default)s)".format(*control.TRUNCATION_RANGE),
    )
    parser.add_argument(
        "--size",
        type=int,
        choices=control.SAMPLE_SIZES_PX,
        default=control.SAMPLE_SIZES_PX[0],
        help="in pixels (default: %(default)s)",
    )
    add_field_arguments(parser, control.CONTROL_RANGES, accepts_ranges=True)
    shape_help = "{} to {}; {}".format(*control.SHAPE_CONTROL_RANGE, ", ".join(control.SHAPES))
    add_named_amount_argument(parser, "--shape", shape_help, accepts_ranges=True)
    parser.add_argument("--from", dest="donor", metavar="PHOTO", help="transfer from the largest face in this photo")
    parser.add_argument("--take", dest="attributes", metavar="A,B", help="shape, expression, or both (default: both)")
    add_driving_arguments(parser)
    add_parallelism_arguments(parser)
