"""Convert directories of photos into aligned crops with model-labeled landmarks, masks and fitted heads.

python -m train.prepare PHOTOS... --models MODELS [--out data]
"""

import argparse
import functools
import multiprocessing
import os
import sys
from pathlib import Path

import cv2
from tqdm import tqdm

from mostgan.core.errors import PhotoError
from mostgan.core.files import list_image_files
from mostgan.head.prior import HeadPrior
from mostgan.head.shell import HeadShell
from mostgan.io.weights import BUNDLED_WEIGHTS_DIRECTORY, load_network
from train.datasets.face_crops import FaceCropTable, write_face_crop_table
from train.datasets.labeling import label_photo
from train.datasets.portraits import write_portrait_table
from train.datasets.priors import fit_priors
from train.datasets.teachers import TeacherModels
from train.model_files import TEACHER_FILE_NAMES

_load_teacher_models = functools.cache(TeacherModels)


def _try_label_photo(path: Path, models_directory: Path, data_directory: Path) -> str | None:
    """Label the photo at `path`. Return the reason if it is skipped."""
    try:
        label_photo(_load_teacher_models(models_directory), path, data_directory)
    except (PhotoError, PermissionError) as error:
        return f"{path}: {error}"
    return None


def _build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("photos", type=Path, nargs="+", help="directories, searched recursively")
    parser.add_argument("--models", type=Path, required=True, help="the directory of the labeling networks")
    parser.add_argument("--out", type=Path, default=Path("data"))
    parser.add_argument("--weights", type=Path, default=BUNDLED_WEIGHTS_DIRECTORY, help="holds the head prior to fit")
    parser.add_argument("--workers", type=int, default=os.cpu_count())
    parser.add_argument("--faces", type=int, default=6000, help="the number of faces for the albedo and light priors")
    parser.add_argument("--labels-only", action="store_true", help="stop before anything that needs the head prior")
    parser.add_argument("--portraits", action="store_true", help="crop cGOF's portraits; needs a completed run")
    parser.add_argument("--turned", type=float, default=0.075, help="the fraction of frontal portraits with side views")
    return parser


def main(argv: list[str] | None = None) -> None:
    parser = _build_parser()
    args = parser.parse_args(argv)
    if missing_names := [name for name in TEACHER_FILE_NAMES if not (args.models / name).is_file()]:
        parser.error(f"--models {args.models} lacks {', '.join(missing_names)}: run python -m train.fetch")
    paths = [path for directory in args.photos for path in list_image_files(directory, recursive=True)]
    if not paths:
        parser.error(f"found no photos in {', '.join(map(str, args.photos))}")

    os.environ["OMP_NUM_THREADS"] = "1"
    label_path = functools.partial(_try_label_photo, models_directory=args.models, data_directory=args.out)
    with multiprocessing.get_context("spawn").Pool(args.workers, cv2.setNumThreads, (1,)) as pool:
        skip_reasons = pool.imap_unordered(label_path, paths, chunksize=8)
        for reason in tqdm(skip_reasons, "labeling", len(paths), mininterval=2):
            if reason:
                tqdm.write(f"skipped {reason}", sys.stderr)
        if args.portraits:
            write_portrait_table(args.out, args.weights, args.turned, functools.partial(pool.imap, chunksize=4))
        if args.labels_only or args.portraits:
            return
        write_face_crop_table(args.out, args.weights, functools.partial(pool.imap, chunksize=16))
    face_crops = FaceCropTable(args.out, HeadShell(load_network(HeadPrior, args.weights)))
    fit_priors(face_crops, args.faces).save_to_directory(args.out)


if __name__ == "__main__":
    main()
