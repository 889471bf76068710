"""Process and save the pages of a photo. Only a TIFF has more than one."""

import argparse
import functools
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import mostgan
from mostgan.core.errors import NoFaceError, PhotoError
from mostgan.core.options import get_file_format
from mostgan.core.video_options import VIDEO_SUFFIXES
from mostgan_app.commands.batch import JobResult
from mostgan_app.commands.console import print_error
from mostgan_app.commands.discovery import is_clip_file
from mostgan_app.commands.paths import SAME_FORMAT
from mostgan_app.commands.plan import BatchPlan
from mostgan_app.reports import summarize_faces

if TYPE_CHECKING:
    from PIL import Image

PageResult = TypeVar("PageResult")


def analyze_pages(editor: "mostgan.Editor", photo_path: str) -> list["mostgan.Portrait"]:
    if Path(photo_path).suffix.lower() in VIDEO_SUFFIXES:
        raise PhotoError("this is a video, and the command needs a photo: `edit`, `anonymize` and `--drive` take clips")
    if is_clip_file(photo_path):
        print_error(f"{photo_path}: only the first frame of this animation is used")
    return [editor.analyze(page) for page in mostgan.load_pages(photo_path)]


def describe_portraits(output_paths: Sequence[Path], portraits: Sequence["mostgan.Portrait"]) -> JobResult:
    """Return the result of a job that read `portraits`, one per page. Its summary names the pages without faces."""
    summaries = ["" if portrait.faces else "no face found" for portrait in portraits]
    pages: list[dict[str, Any]] = [{"faces": summarize_faces(portrait)} for portrait in portraits]
    return JobResult(output_paths, join_page_summaries(summaries), {"pages": pages})


def join_page_summaries(summaries: Sequence[str]) -> str:
    if len(summaries) == 1:
        return summaries[0]
    return "; ".join(f"page {number}: {summary}" for number, summary in enumerate(summaries, 1) if summary)


def validate_any_face(portraits: Sequence["mostgan.Portrait"]) -> None:
    if not any(portrait.faces for portrait in portraits):
        raise NoFaceError("no face found")


def write_portrait_files(
    editor: "mostgan.Editor",
    write_file: Callable[["mostgan.Portrait", Path], None],
    plan: BatchPlan,
    args: argparse.Namespace,
    photo_path: str,
    output_path: Path,
) -> JobResult:
    """Call `write_file` on each page of `photo_path` that has a face."""
    portraits = analyze_pages(editor, photo_path)
    validate_any_face(portraits)
    with_faces = [portrait for portrait in portraits if portrait.faces]
    return describe_portraits(_save_page_files(with_faces, write_file, output_path, plan, args), portraits)


def save_image_pages(
    images: Sequence["Image.Image"], photo_path: str, output_path: Path, plan: BatchPlan, args: argparse.Namespace
) -> list[Path]:
    """Save `images` as one TIFF or, in another format, as one file each. Return the paths."""
    from mostgan.io.image import detect_file_format  # imports OpenCV

    file_format = detect_file_format(photo_path) if args.format == SAME_FORMAT else get_file_format(output_path)
    if file_format == "tiff":
        mostgan.save_image(images, output_path, args.overwrite, file_format)
        return [output_path]
    save_page = functools.partial(mostgan.save_image, overwrite=args.overwrite, file_format=file_format)
    return _save_page_files(images, save_page, output_path, plan, args)


def _save_page_files(
    results: Sequence[PageResult],
    save_result: Callable[[PageResult, Path], None],
    output_path: Path,
    plan: BatchPlan,
    args: argparse.Namespace,
) -> list[Path]:
    """Save the first of `results` to `output_path`, and the others beside it as NAME-page2 and so on."""
    paths = [plan.get_page_path(output_path, index) for index in range(len(results))]
    for path in paths:
        if os.path.lexists(path) and not args.overwrite:
            raise PhotoError(f"{path} already exists: pass --overwrite to replace it")
    for result, path in zip(results, paths, strict=True):
        save_result(result, path)
    return paths
