"""The flags of `serve` and `publish`."""

import argparse

from mostgan_app.arguments.shared import (
    add_model_arguments,
    add_weights_argument,
)


def add_serve_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    parser.add_argument("--port", type=int, help="default: the first free port from 7860")
    parser.add_argument("--train", action="store_true", help="add the Train tab; needs a checkout; loopback only")


def add_publish_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("space", nargs="?", metavar="USER/NAME")
    add_weights_argument(parser)
    parser.add_argument("--public", action="store_true", help="make a new Space public (default: private)")
    parser.add_argument(
        "--hardware",
        choices=["cpu-basic", "zero-a10g"],
        help="of a new Space: cpu-basic (default) needs a subscription; zero-a10g is ZeroGPU",
    )
    parser.add_argument(
        "--folder", dest="output_directory", metavar="DIRECTORY", help="write the files here and upload nothing"
    )
