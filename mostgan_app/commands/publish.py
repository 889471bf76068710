"""The `mostgan publish` command: write or upload a Hugging Face Space."""

import argparse
import os
from pathlib import Path

from mostgan.core.errors import MostGanError
from mostgan.core.files import save_bytes
from mostgan_app.commands.console import EXIT_SUCCESS, escape_control_characters


def run_publish_command(args: argparse.Namespace) -> int:
    from mostgan.io import hub
    from mostgan.io.weights import resolve_weights_directory  # imports torch
    from mostgan_app.space import collect_space_files

    output_directory = args.output_directory
    if (args.space is None) == (output_directory is None):
        raise MostGanError("give exactly one of USER/NAME, to publish, and --folder, to write the Space's files")
    if output_directory and os.path.exists(output_directory) and os.listdir(output_directory):
        raise MostGanError(f"--folder {output_directory} is not empty")
    files = collect_space_files(resolve_weights_directory(args.weights))
    if output_directory:
        for relative_path, content in files.items():
            save_bytes(content, Path(output_directory, relative_path), overwrite=False)
        print(escape_control_characters(f"wrote {len(files)} files to {output_directory}"))
    else:
        repository_id = hub.upload_files(
            args.space, files, args.public, "space", space_sdk="gradio", space_hardware=args.hardware
        )
        print(escape_control_characters(f"published the Space {repository_id}"))
    return EXIT_SUCCESS
