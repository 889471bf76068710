"""Resolve the output path of each result."""

import itertools
import os
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

from mostgan.core.errors import MostGanError
from mostgan.core.files import IMAGE_SUFFIXES
from mostgan.core.options import IMAGE_FORMATS, MODEL_FORMATS, FormatSuffixes, get_file_format
from mostgan.core.video_options import VIDEO_SUFFIXES

SAME_FORMAT = "same"  # the `--format` that keeps each input's name and type
#: A nonexistent output path with one of these suffixes names a file, not a directory.
_FILE_SUFFIXES = IMAGE_SUFFIXES.union(VIDEO_SUFFIXES, *MODEL_FORMATS.values(), [".gltf", ".obj", ".npz"])


def is_single_file_output(
    output: str, result_count: int, plural_noun: str, file_format: str | None, formats: FormatSuffixes
) -> bool:
    """Return whether `output` names a file. If so, validate it against `result_count`, `file_format` and `formats`."""
    path = Path(output)
    if path.is_dir() or output.endswith(("/", os.sep)):
        return False
    if not path.exists() and path.suffix.lower() not in _FILE_SUFFIXES:
        return False
    if result_count > 1:
        raise MostGanError(f"--out {output} is one file, but there are {result_count} {plural_noun}: give a directory")
    if file_format == SAME_FORMAT:
        raise MostGanError(f"--format same keeps each input's name, so --out {output} must be a directory")
    suffix_format = get_file_format(path, formats)
    if suffix_format is None:
        valid_suffixes = " or ".join(suffixes[0] for suffixes in formats.values())
        raise MostGanError(f"cannot write {output}: end its name in {valid_suffixes}")
    if file_format not in (None, suffix_format):
        raise MostGanError(f"--format {file_format} does not match the suffix of --out {output}")
    return True


def resolve_output_paths(photo_paths: list[str], output_directory: str, file_format: str | None) -> list[Path]:
    """Return one image path per photo, directly in `output_directory`."""
    suffix = IMAGE_FORMATS[file_format or next(iter(IMAGE_FORMATS))][0]
    default_paths = [Path(output_directory, Path(photo_path).stem + suffix) for photo_path in photo_paths]
    return assign_unique_paths(photo_paths, default_paths, photo_paths)


def assign_unique_paths(photo_paths: list[str], default_paths: list[Path], input_paths: Iterable[str]) -> list[Path]:
    """Return `default_paths`, one per photo, with "-2", "-3", ... appended to the stems that collide.

    Even ignoring case, the paths are distinct and none is another photo's or another of `input_paths`.
    """
    input_keys = set(map(normalize_path, input_paths))
    default_keys = list(map(normalize_path, default_paths))
    reserved_keys = input_keys.union(default_keys)
    assigned_keys: set[str] = set()
    counters: dict[str, Iterator[int]] = defaultdict(lambda: itertools.count(2))
    output_paths = []
    for photo_path, path, key in zip(photo_paths, default_paths, default_keys, strict=True):
        if key in assigned_keys or (key in input_keys and key != normalize_path(photo_path)):
            path = _find_numbered_path(path, counters[key], reserved_keys)
            reserved_keys.add(normalize_path(path))
        else:
            assigned_keys.add(key)
        output_paths.append(path)
    return output_paths


def normalize_path(path: Path | str) -> str:
    """Return a comparison key for `path` that ignores symbolic links, case and Unicode normalization form."""
    return unicodedata.normalize("NFC", os.path.realpath(path)).casefold()


def _find_numbered_path(path: Path, numbers: Iterator[int], reserved_keys: set[str]) -> Path:
    """Append the first of `numbers` to the stem of `path` that gives a key outside `reserved_keys`."""
    candidates = (path.with_stem(f"{path.stem}-{number}") for number in numbers)
    return next(candidate for candidate in candidates if normalize_path(candidate) not in reserved_keys)
