"""Assemble the parser from the subcommands."""

import argparse
import sys
from typing import NoReturn

import mostgan
from mostgan_app.arguments.assets import add_export_arguments, add_fit_arguments, add_sample_arguments
from mostgan_app.arguments.editing import (
    add_animate_arguments,
    add_anonymize_arguments,
    add_edit_arguments,
    add_inspect_arguments,
)
from mostgan_app.arguments.hosting import add_publish_arguments, add_serve_arguments
from mostgan_app.commands.console import EXIT_FATAL_ERROR, print_error


class _OneLineErrorParser(argparse.ArgumentParser):
    """An argument parser that prints an error without the usage text."""

    def error(self, message: str) -> NoReturn:
        print_error(message)
        sys.exit(EXIT_FATAL_ERROR)


def build_parser() -> argparse.ArgumentParser:
    parser = _OneLineErrorParser(prog="mostgan", description="Edit portraits in 3D.")
    parser.add_argument("--version", action="version", version=mostgan.__version__)
    subparsers = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, add_arguments, help_text in (
        ("serve", add_serve_arguments, "start the app"),
        ("publish", add_publish_arguments, "publish the app as a Hugging Face Space"),
        ("inspect", add_inspect_arguments, "list each photo's faces and their poses"),
        ("edit", add_edit_arguments, "change pose, expression and light, or transfer attributes from a photo"),
        ("anonymize", add_anonymize_arguments, "replace every face in photos or clips with a new person"),
        ("animate", add_animate_arguments, "render a looping clip, or drive a portrait with a video"),
        ("export", add_export_arguments, "write the head as a rigged 3D file"),
        ("fit", add_fit_arguments, "write each face's parameters, camera, masks and textured mesh"),
        ("sample", add_sample_arguments, "generate people who do not exist"),
    ):
        add_arguments(subparsers.add_parser(name, help=help_text))
    return parser
