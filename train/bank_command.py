"""The command line that `train.side_bank`, `train.face_bank` and `train.portrait_bank` share."""

import argparse
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import numpy as np
from tqdm import tqdm

from mostgan import Editor
from mostgan.core.files import list_image_files
from mostgan.exemplars.image_bank import ImageBank
from mostgan.io.image import load_photo
from mostgan.io.weights import BUNDLED_WEIGHTS_DIRECTORY, save_network
from train.provenance import record_command

ResultT = TypeVar("ResultT")


def analyze_photos(
    editor: Editor, directories: list[Path], analyze_photo: Callable[[Editor, np.ndarray], ResultT]
) -> list[ResultT]:
    """Return the result of `analyze_photo` for each photo under `directories`."""
    paths = [path for directory in directories for path in list_image_files(directory, recursive=True)]
    return [analyze_photo(editor, load_photo(path).to_rgb()) for path in tqdm(paths, "analyzing", mininterval=5)]


def run_bank_command(
    parser: argparse.ArgumentParser,
    bank_name: str,
    bake_from_arguments: Callable[[Editor, argparse.Namespace], tuple[ImageBank, int]],
    argv: list[str] | None,
) -> None:
    """Add the shared flags to `parser`, parse `argv`, and save the bank that `bake_from_arguments` returns.

    That function also returns the number of source images, and raises `argparse.ArgumentError` for unusable input.
    """
    parser.add_argument("--weights", type=Path, default=BUNDLED_WEIGHTS_DIRECTORY, help="the editor for the analysis")
    parser.add_argument("--out", type=Path, default=Path("runs") / bank_name / "weights")
    args = parser.parse_args(argv)
    start_time = time.monotonic()
    try:
        bank, image_count = bake_from_arguments(Editor.load(args.weights, "bundled", device="cpu"), args)
    except argparse.ArgumentError as error:
        parser.error(str(error))
    record_command(bank, f"train.{bank_name}", argv)
    save_network(bank, args.out, {"images": image_count, "seconds": round(time.monotonic() - start_time)})
