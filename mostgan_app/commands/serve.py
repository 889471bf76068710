"""The `mostgan serve` command: start the Gradio app."""

import argparse

from mostgan.core.errors import MostGanError
from mostgan_app.commands.common import load_editor
from mostgan_app.commands.console import EXIT_SUCCESS

_MAX_PORT = 65535


def run_serve_command(args: argparse.Namespace) -> int:
    from mostgan_app.interface import serve_app

    if args.port is not None and not 1 <= args.port <= _MAX_PORT:
        raise MostGanError(f"--port must be from 1 to {_MAX_PORT}, not {args.port}")
    serve_app(load_editor(args), args.port, include_train_tab=args.train)
    return EXIT_SUCCESS
