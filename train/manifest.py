"""Rebuild the training and test photos of `train/photo_manifest.csv` from copies of the public datasets.

python -m train.manifest DATASETS... --out PHOTOS    writes PHOTOS/train and PHOTOS/test
python -m train.manifest PHOTOS --describe           prints the manifest of such a directory

A photo is recognized by its perceptual hash, so its name, size and encoding in DATASETS do not matter.
"""

import argparse
import csv
import io
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import scipy.fft
from PIL import Image
from tqdm import tqdm

from mostgan.core.errors import PhotoError
from mostgan.core.files import list_image_files, save_bytes
from mostgan.io.image import load_photo

MANIFEST_PATH = Path(__file__).with_name("photo_manifest.csv")
_THUMBNAIL_SIZE_PX = 48
_FREQUENCY_COUNT = 12  # per axis, so that a hash has 144 bits
_MAX_HASH_DISTANCE_BITS = 12
_WEBP_QUALITY = 95
_OMI_PHOTO_COUNT = 1004  # the first identifiers in "generated"
_SOURCES_BY_DIRECTORY = {"ffhq_512": "ffhq", "ffhq_1024": "ffhq", "casual": "faker-js", "scenes": "coco"}


class ManifestRow(NamedTuple):
    source: str
    identifier: str
    split: str
    directory: str  # below the split's
    size: str  # of the longer side, in pixels
    perceptual_hash: str  # hexadecimal

    @property
    def relative_path(self) -> Path:
        return Path(self.split, self.directory, f"{self.identifier}.webp")


def read_manifest(path: Path = MANIFEST_PATH) -> list[ManifestRow]:
    with path.open(encoding="utf-8", newline="") as file:
        return [ManifestRow(**row) for row in csv.DictReader(file)]


def compute_perceptual_hash(image: Image.Image) -> np.ndarray:
    """Return 18 bytes: whether each low-frequency DCT coefficient of `image` exceeds their median."""
    thumbnail = image.convert("L").resize((_THUMBNAIL_SIZE_PX, _THUMBNAIL_SIZE_PX), Image.Resampling.LANCZOS)
    coefficients = scipy.fft.dctn(np.asarray(thumbnail, float))[:_FREQUENCY_COUNT, :_FREQUENCY_COUNT]
    return np.packbits(coefficients > np.median(coefficients))


def _load_image(path: Path) -> Image.Image:
    return Image.fromarray(load_photo(path).to_rgb())


def _iterate_images(directories: Iterable[Path]) -> Iterator[tuple[Path, Image.Image]]:
    paths = [path for directory in directories for path in list_image_files(directory, recursive=True)]
    for path in tqdm(paths, "hashing", mininterval=5):
        try:
            yield path, _load_image(path)
        except PhotoError as error:
            tqdm.write(f"skipped {path}: {error}", sys.stderr)


def _get_source(directory_name: str, identifier: str) -> str:
    if directory_name == "generated":
        return "omi" if identifier.isdecimal() and int(identifier) < _OMI_PHOTO_COUNT else "stylegan"
    return _SOURCES_BY_DIRECTORY.get(directory_name, directory_name)


def describe_photos(photo_directory: Path) -> Iterator[ManifestRow]:
    """Yield a row for each photo in `photo_directory`/train and `photo_directory`/test."""
    for path, image in _iterate_images([photo_directory / "train", photo_directory / "test"]):
        split, *names = path.parent.relative_to(photo_directory).parts
        source = _get_source(names[0] if names else "", path.stem)
        image_hash = compute_perceptual_hash(image).tobytes().hex()
        yield ManifestRow(source, path.stem, split, "/".join(names), str(max(image.size)), image_hash)


def find_photos(rows: list[ManifestRow], directories: Iterable[Path]) -> dict[ManifestRow, Path]:
    """Return the photo under `directories` that is nearest to each row. A photo matches only its nearest rows."""
    hashes = np.array([np.frombuffer(bytes.fromhex(row.perceptual_hash), np.uint8) for row in rows])
    best_distances = np.full(len(rows), _MAX_HASH_DISTANCE_BITS + 1)
    paths = {}
    for path, image in _iterate_images(directories):
        distances = np.bitwise_count(hashes ^ compute_perceptual_hash(image)).sum(1)
        for index in np.flatnonzero((distances == distances.min()) & (distances < best_distances)):
            best_distances[index], paths[rows[index]] = distances[index], path
    return paths


def _write_photo(source_path: Path, size: int, output_path: Path) -> None:
    image, buffer = _load_image(source_path), io.BytesIO()
    image.thumbnail((size, size), Image.Resampling.LANCZOS)
    image.save(buffer, "webp", quality=_WEBP_QUALITY)
    save_bytes(buffer.getvalue(), output_path, overwrite=False)


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("directories", type=Path, nargs="+", help="searched recursively")
    parser.add_argument("--manifest", type=Path, default=MANIFEST_PATH)
    actions = parser.add_mutually_exclusive_group(required=True)
    actions.add_argument("--out", type=Path, help="photos that it already has are kept")
    actions.add_argument("--describe", action="store_true")
    args = parser.parse_args(argv)
    if missing_paths := [path for path in args.directories if not path.is_dir()]:
        parser.error(f"{missing_paths[0]} is not a directory")
    if args.describe:
        described_rows = [row for directory in args.directories for row in describe_photos(directory)]
        csv.writer(sys.stdout, lineterminator="\n").writerows([ManifestRow._fields, *described_rows])
        return 0

    rows = read_manifest(args.manifest)
    for row, path in find_photos(rows, args.directories).items():
        if not (args.out / row.relative_path).exists():
            _write_photo(path, int(row.size), args.out / row.relative_path)
    found_counts = Counter(row.source for row in rows if (args.out / row.relative_path).exists())
    for source, count in Counter(row.source for row in rows).items():
        print(f"{source}: {found_counts[source]} of {count}")
    return int(found_counts.total() < len(rows))


if __name__ == "__main__":
    sys.exit(main())
