"""The `mostgan` command. Arguments are validated before torch is imported, so errors are reported without delay."""

import argparse
import atexit
import gc
import io
import sys
from collections.abc import Callable

from mostgan.core.errors import MostGanError
from mostgan_app.arguments.parser import build_parser
from mostgan_app.commands.animate import run_animate_command
from mostgan_app.commands.anonymize import run_anonymize_command
from mostgan_app.commands.console import EXIT_FATAL_ERROR, EXIT_INTERRUPTED, print_error
from mostgan_app.commands.edit import run_edit_command
from mostgan_app.commands.export import run_export_command
from mostgan_app.commands.fit import run_fit_command
from mostgan_app.commands.inspect import run_inspect_command
from mostgan_app.commands.publish import run_publish_command
from mostgan_app.commands.sample import run_sample_command
from mostgan_app.commands.serve import run_serve_command

_COMMAND_HANDLERS: dict[str, Callable[[argparse.Namespace], int]] = {
    "serve": run_serve_command,
    "publish": run_publish_command,
    "inspect": run_inspect_command,
    "edit": run_edit_command,
    "anonymize": run_anonymize_command,
    "animate": run_animate_command,
    "export": run_export_command,
    "fit": run_fit_command,
    "sample": run_sample_command,
}


def main(argv: list[str] | None = None) -> int:
    """Run the command in `argv` and return its exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # the terminal's encoding may not cover a filename
    atexit.register(gc.freeze)  # the interpreter would otherwise traverse all of torch's objects as it exits
    args = build_parser().parse_args(argv)
    try:
        return _COMMAND_HANDLERS[args.command](args)
    except (MostGanError, OSError) as error:
        print_error(str(error))
        return EXIT_FATAL_ERROR
    except KeyboardInterrupt:
        return EXIT_INTERRUPTED
