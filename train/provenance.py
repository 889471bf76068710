"""Record in a network's weights the command that made them."""

import os
import shlex
import sys
from pathlib import Path

from mostgan.io.weights import SerializableModule


def record_command(
    network: SerializableModule, module: str, argv: list[str] | None, launcher: str = "python", **defaults: object
) -> None:
    """Append the command that runs `module` with `argv`, or with this process's arguments, to those of `network`.

    Each of `defaults` becomes a flag unless it is one already, so that the record outlives a change of the default.
    """
    arguments = [
        part
        for argument in (sys.argv[1:] if argv is None else argv)
        for part in (argument.split("=", 1) if argument.startswith("--") else [argument])
    ]
    for name, value in defaults.items():
        if f"--{name}" not in arguments:
            arguments += [f"--{name}", str(value)]
    network.training_commands.append(f"{launcher} -m {module} {shlex.join(map(_shorten_path, arguments))}")


def _shorten_path(argument: str) -> str:
    """Weights get published, so an absolute path becomes relative to the working directory, or else only its name."""
    if not os.path.isabs(argument):
        return argument
    path = Path(argument)
    return path.relative_to(Path.cwd()).as_posix() if path.is_relative_to(Path.cwd()) else path.name
