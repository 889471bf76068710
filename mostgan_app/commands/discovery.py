"""Find the photos in a command's arguments, searching directories recursively."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from mostgan.core.errors import MostGanError, PhotoError
from mostgan.core.files import IMAGE_SUFFIXES
from mostgan.core.video_options import VIDEO_SUFFIXES
from mostgan_app.commands.console import print_error

#: These files are TIFF containers, in which Pillow would read only the preview.
_CAMERA_RAW_SUFFIXES = frozenset([".arw", ".cr2", ".dng", ".nef", ".nrw", ".pef", ".srw"])
_ANIMATED_IMAGE_SUFFIXES = (".gif", ".webp", ".png", ".avif")


class InputPhoto(NamedTuple):
    path: str
    relative_path: Path  # below the directory argument, or the filename of a file argument
    is_explicit: bool = False  # a file argument, as opposed to a file in a directory argument
    is_clip: bool = False  # a video or an animated image, for a command that accepts them


@dataclass
class InputListing:
    photos: list[InputPhoto] = field(default_factory=list)
    skip_reasons: dict[str, str] = field(default_factory=dict)  # by path
    result_paths: list[str] = field(default_factory=list)  # earlier results of `photos`, which are not inputs

    def print_skipped_paths(self) -> None:
        for path, reason in self.skip_reasons.items():
            print_error(f"{path}: skipped: {reason}")
        for path in self.result_paths:
            print_error(f"{path}: skipped: the result of another input")


def find_input_photos(arguments: list[str], accepts_clips: bool = False) -> InputListing:
    """Return the photos in and below each directory of `arguments`, and every other argument verbatim."""
    listing = InputListing()
    for argument in arguments:
        if not os.path.isdir(argument):
            listing.photos.append(
                InputPhoto(argument, Path(Path(argument).name), True, accepts_clips and is_clip_file(argument))
            )
            continue
        previous_count = len(listing.photos)
        _scan_directory(argument, Path(), listing, accepts_clips)
        if len(listing.photos) == previous_count:
            listing.print_skipped_paths()
            raise MostGanError(f"{argument}: the directory contains no photos")
    return listing


def is_clip_file(path: str) -> bool:
    suffix = Path(path).suffix.lower()
    if suffix not in _ANIMATED_IMAGE_SUFFIXES or not os.path.isfile(path):
        return suffix in VIDEO_SUFFIXES
    from mostgan.io.clip_loading import is_animated_image  # imports OpenCV

    return is_animated_image(path)


def match_photo_names(option: str, names: Iterable[str], photos: list[InputPhoto]) -> dict[str, str]:
    """Return the photo path of each of `names` that has one. `option` is the argument that listed them.

    A name is a photo's relative path, or else its path as an argument, or else the end of its absolute path.
    """
    exact_matches: dict[tuple[str, ...], list[str]] = {}
    suffix_matches: dict[tuple[str, ...], list[str]] = {}
    for photo in dict.fromkeys(photos):
        exact_matches.setdefault(photo.relative_path.parts, []).append(photo.path)
        parts = Path(os.path.abspath(photo.path)).parts
        for suffix in {Path(photo.path).parts, *(parts[start:] for start in range(len(parts)))}:
            suffix_matches.setdefault(suffix, []).append(photo.path)

    matched, unmatched_names = {}, []
    for name in dict.fromkeys(names):
        parts = PurePosixPath(name.replace("\\", "/")).parts
        paths = exact_matches.get(parts) or suffix_matches.get(parts, [])
        if len(paths) > 1:
            raise MostGanError(f"{option}: the name {name!r} matches both {paths[0]} and {paths[1]}")
        if paths:
            matched[name] = paths[0]
        else:
            unmatched_names.append(name)
    if not matched:
        raise MostGanError(f"{option}: none of its {len(unmatched_names)} image names matches an input")
    if unmatched_names:
        print_error(f"{option}: {len(unmatched_names)} image names match no input, such as {unmatched_names[0]!r}")
    return matched


def _scan_directory(directory: str, relative_directory: Path, listing: InputListing, accepts_clips: bool) -> None:
    for name in sorted(os.listdir(directory)):
        path, relative_path = os.path.join(directory, name), relative_directory / name
        if reason := _get_skip_reason(Path(path), accepts_clips):
            listing.skip_reasons[path] = reason
        elif os.path.isdir(path) and os.access(path, os.R_OK | os.X_OK):
            _scan_directory(path, relative_path, listing, accepts_clips)
        else:  # an unreadable file or directory is listed too, so that its job fails
            listing.photos.append(InputPhoto(path, relative_path, is_clip=accepts_clips and is_clip_file(path)))


def _get_skip_reason(path: Path, accepts_clips: bool) -> str | None:
    if path.name.startswith("."):
        return "hidden"
    if os.path.isdir(path):
        return "a symbolic link to a directory" if os.path.islink(path) else None
    if not os.path.isfile(path):
        return "not a regular file"
    if path.suffix.lower() in _CAMERA_RAW_SUFFIXES:
        return "a camera raw file"
    if path.suffix.lower() in VIDEO_SUFFIXES:
        return None if accepts_clips else "a video"
    if path.suffix.lower() in IMAGE_SUFFIXES or not os.access(path, os.R_OK):
        return None
    from mostgan.io.image import detect_file_format  # imports OpenCV

    try:
        detect_file_format(path)
    except PhotoError as error:
        return str(error)
    return None
