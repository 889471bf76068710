"""Prepare the examples of the frame_refiner and frame_upsampler stages. Run the same command again to resume.

python -m train.frames PHOTOS... [--out data] [--weights weights] [--renders COUNT]
"""

import argparse
import functools
import multiprocessing
import os
import random
import sys
from pathlib import Path

import cv2
import torch
from tqdm import tqdm

from cgof import Generator
from mostgan import Editor, MostGanError
from mostgan.core.files import list_image_files, write_atomically
from mostgan.io.image import load_photo
from mostgan.io.weights import BUNDLED_WEIGHTS_DIRECTORY
from train.datasets.frame_photos import write_photo_examples
from train.datasets.frame_renders import write_render_examples
from train.datasets.prepared import compute_photo_id


@functools.cache
def _load_editor(weights_directory: Path) -> Editor:
    torch.set_num_threads(1)
    cv2.setNumThreads(1)
    return Editor.load(weights_directory, "bundled", device="cpu")


@functools.cache
def _load_generator(weights_directory: Path) -> Generator:
    return Generator.load(weights_directory, "cpu")


def _prepare_photo(
    paths: tuple[Path, Path], weights_directory: Path, data_directory: Path, should_render: bool
) -> str | None:
    """Write the examples of a photo, and return the reason if it is skipped. `paths` are the photo and its donor."""
    photo_path, donor_path = paths
    name = compute_photo_id(photo_path)
    completion_marker = data_directory / "frames" / "completed" / (f"{name}-renders" if should_render else name)
    if completion_marker.exists():
        return None
    try:
        editor = _load_editor(weights_directory)
        if should_render:
            photos = [load_photo(photo_path), load_photo(donor_path)]
            write_render_examples(editor, _load_generator(weights_directory), photos, name, data_directory)
        else:
            write_photo_examples(editor, load_photo(photo_path).to_rgb(), name, data_directory)
    except MostGanError as error:
        return f"{photo_path}: {error}"
    write_atomically(completion_marker, b"")
    return None


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("photos", type=Path, nargs="+", help="directories, searched recursively")
    parser.add_argument("--out", type=Path, default=Path("data"))
    parser.add_argument(
        "--weights", type=Path, default=BUNDLED_WEIGHTS_DIRECTORY, help="the editor that labels and renders"
    )
    parser.add_argument("--workers", type=int, default=os.cpu_count())
    parser.add_argument("--renders", type=int, metavar="COUNT", help="edit this many photos instead of cropping all")
    args = parser.parse_args(argv)
    paths = [path for directory in args.photos for path in list_image_files(directory, recursive=True)]
    if not paths:
        parser.error(f"found no photos in {', '.join(map(str, args.photos))}")
    os.environ["OMP_NUM_THREADS"] = "1"
    (args.out / "frames" / "completed").mkdir(parents=True, exist_ok=True)
    prepare_photo = functools.partial(
        _prepare_photo, weights_directory=args.weights, data_directory=args.out, should_render=args.renders is not None
    )
    random.Random(0).shuffle(paths)
    path_pairs = list(zip(paths, paths[1:] + paths[:1], strict=True))[: args.renders]
    with multiprocessing.get_context("spawn").Pool(args.workers) as pool:
        skip_reasons = pool.imap_unordered(prepare_photo, path_pairs, chunksize=2)
        for reason in tqdm(skip_reasons, "preparing", len(path_pairs), mininterval=5):
            if reason:
                tqdm.write(f"skipped {reason}", sys.stderr)


if __name__ == "__main__":
    main()
