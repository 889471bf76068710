"""Plan a batch: select its inputs and assign an output path to each, before anything is written."""

import argparse
import functools
import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from mostgan.core.errors import MostGanError, PhotoError
from mostgan.core.options import get_file_format
from mostgan.core.video_options import VIDEO_FORMATS
from mostgan_app.commands.discovery import InputListing, InputPhoto, find_input_photos
from mostgan_app.commands.identities import DIRECTORY_IDENTITIES
from mostgan_app.commands.journal import Journal, compute_path_key
from mostgan_app.commands.paths import SAME_FORMAT, assign_unique_paths, is_single_file_output, normalize_path
from mostgan_app.commands.report import Report
from mostgan_app.commands.sharding import get_report_path, validate_shard_arguments

_SHARED_INPUT_ARGUMENTS = ("donor", "edit", "boxes", "drive")  # they name files whose content affects every result


@dataclass(frozen=True)
class BatchPlan:
    listing: InputListing
    output_paths: list[Path]  # one per photo of `listing`
    reserved_keys: set[str]  # the normalized paths of every input and output
    report: Report | None

    @functools.cached_property
    def clip_paths(self) -> set[str]:
        return {photo.path for photo in self.listing.photos if photo.is_clip}

    def get_page_path(self, output_path: Path, page_index: int) -> Path:
        """Return the path for one page of a TIFF, in a format that holds a single page."""
        if page_index == 0:
            return output_path
        path = output_path.with_stem(f"{output_path.stem}-page{page_index + 1}")
        if normalize_path(path) in self.reserved_keys:
            raise PhotoError(f"cannot write page {page_index + 1} to {path}, which is another input or result")
        return path


def list_shared_inputs(args: argparse.Namespace) -> list[str]:
    paths = [path for name in _SHARED_INPUT_ARGUMENTS if (path := vars(args).get(name))]
    paths += vars(args).get("shared_inputs", [])  # `edit` has several per face
    identities = vars(args).get("identities")
    return [*paths, identities] if identities and identities != DIRECTORY_IDENTITIES else paths


def plan_batch(args: argparse.Namespace, accepts_clips: bool = False) -> BatchPlan:
    """Return the plan for `args.photos`. Raise `MostGanError` if a result would replace an input."""
    validate_shard_arguments(args)
    listing = find_input_photos(args.photos, accepts_clips)
    protected_paths = _exclude_results(listing, args.output)
    photo_paths = [photo.path for photo in listing.photos]
    input_paths = [*photo_paths, *list_shared_inputs(args)]
    has_clip = any(photo.is_clip for photo in listing.photos)
    if accepts_clips and not has_clip and args.format not in (None, SAME_FORMAT, *args.formats):
        raise MostGanError(f"--format {args.format} is for clips, and no input is one")
    if is_single_file_output(
        args.output, len(photo_paths), "photos", args.format, VIDEO_FORMATS if has_clip else args.formats
    ):
        output_paths = [Path(args.output) for _ in photo_paths]
    else:
        default_paths = [Path(args.output, _choose_relative_path(photo, args)) for photo in listing.photos]
        output_paths = assign_unique_paths(photo_paths, default_paths, input_paths)
    validate_outputs_are_not_inputs(output_paths, [*input_paths, *protected_paths])
    reserved_keys = {normalize_path(path) for paths in (input_paths, protected_paths, output_paths) for path in paths}

    report = None
    if args.report:
        report_path = get_report_path(args)
        report_key = normalize_path(report_path)
        if report_key in reserved_keys:
            raise MostGanError(f"--report {args.report} is an input or a result of the batch")
        report = Report(report_path)
        skipped = listing.skip_reasons.items()
        listing.skip_reasons = {path: reason for path, reason in skipped if normalize_path(path) != report_key}
    return BatchPlan(listing, output_paths, reserved_keys, report)


def _choose_relative_path(photo: InputPhoto, args: argparse.Namespace) -> Path:
    """A clip keeps its format if that can be written, unless `--format` names another format of clips."""
    path, formats = photo.relative_path, VIDEO_FORMATS if photo.is_clip else args.formats
    keeps_format = get_file_format(path, formats) if photo.is_clip else args.format == SAME_FORMAT
    if keeps_format and args.format not in formats:
        return path
    return path.parent / (path.stem + formats.get(args.format, next(iter(formats.values())))[0])


def validate_outputs_are_not_inputs(output_paths: Iterable[Path], input_paths: Iterable[str]) -> None:
    input_keys = set(map(normalize_path, input_paths))
    for path in output_paths:
        if normalize_path(path) in input_keys:
            raise MostGanError(f"the result {path} would replace an input: choose another --out")


def _exclude_results(listing: InputListing, output: str) -> list[str]:
    """Remove from `listing` the recorded results of its photos, and the content of a nested `output` directory.

    Return the removed paths that are not recorded results. They may be originals, so they must not be overwritten.
    """
    journal, output_path = Journal(), Path(os.path.realpath(output))
    photo_keys = {compute_path_key(photo.path) for photo in listing.photos}
    photos, protected_paths = [], []
    for photo in listing.photos:
        path = Path(os.path.realpath(os.path.dirname(photo.path)), os.path.basename(photo.path))
        subdirectories = path.parents[: max(len(photo.relative_path.parts) - 1, 0)]
        entry = journal.find_entry(path) if not photo.is_explicit or output_path in path.parents else None
        if entry and entry.source_key in photo_keys:
            listing.result_paths.append(photo.path)
        elif output_path in subdirectories:
            listing.skip_reasons[photo.path] = "in the output directory"
            protected_paths.append(photo.path)
        else:
            photos.append(photo)
    listing.photos = photos
    return protected_paths
