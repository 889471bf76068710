"""The `mostgan inspect` command: list the faces in each photo."""

import argparse
import functools
import json
from pathlib import Path

import mostgan
from mostgan.core.options import IMAGE_FORMATS, MAX_CLIP_SIDE_PX
from mostgan_app.commands.batch import run_jobs
from mostgan_app.commands.common import load_editor
from mostgan_app.commands.console import escape_control_characters
from mostgan_app.commands.discovery import InputListing, find_input_photos
from mostgan_app.commands.pages import analyze_pages, save_image_pages
from mostgan_app.commands.paths import is_single_file_output, normalize_path, resolve_output_paths
from mostgan_app.commands.plan import BatchPlan, validate_outputs_are_not_inputs
from mostgan_app.reports import summarize_faces


def run_inspect_command(args: argparse.Namespace) -> int:
    listing = find_input_photos(args.photos)
    plan = _plan_previews(listing, args.preview) if args.preview else None
    editor = load_editor(args)
    listing.print_skipped_paths()

    def print_pages(index: int, photo_path: str) -> None:
        portraits = analyze_pages(editor, photo_path)
        for page_number, portrait in enumerate(portraits, 1):
            _print_faces(portrait, photo_path, page_number if len(portraits) > 1 else None, args.json)
        if plan:
            images = [editor.label_faces(portrait, MAX_CLIP_SIDE_PX) for portrait in portraits]
            save_image_pages(images, photo_path, plan.output_paths[index], plan, args)

    return run_jobs(
        (photo.path, functools.partial(print_pages, index, photo.path)) for index, photo in enumerate(listing.photos)
    )


def _plan_previews(listing: InputListing, output: str) -> BatchPlan:
    photo_paths = [photo.path for photo in listing.photos]
    if is_single_file_output(output, len(photo_paths), "photos", None, IMAGE_FORMATS):
        output_paths = [Path(output)]
    else:
        output_paths = resolve_output_paths(photo_paths, output, "jpeg")
    validate_outputs_are_not_inputs(output_paths, photo_paths)
    return BatchPlan(
        listing, output_paths, {*map(normalize_path, photo_paths), *map(normalize_path, output_paths)}, None
    )


def _print_faces(portrait: "mostgan.Portrait", photo_path: str, page_number: int | None, as_json: bool) -> None:
    faces = summarize_faces(portrait)
    if as_json:
        page_field = {"page": page_number} if page_number else {}
        print(json.dumps({"path": photo_path, **page_field, "finder": portrait.finder, "faces": faces}), flush=True)
        return
    label = f"{photo_path}, page {page_number}" if page_number else photo_path
    count_text = "no face found" if not faces else f"{len(faces)} face" + "s" * (len(faces) > 1)
    print(escape_control_characters(f"{label}: {count_text} (finder: {portrait.finder})"))
    for face_index, face in enumerate(faces):
        print("  {}: box {box}, yaw {yaw:.0f}, pitch {pitch:.0f}, roll {roll:.0f}".format(face_index, **face))
