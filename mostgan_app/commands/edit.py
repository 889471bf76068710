"""The `mostgan edit` command: edit faces or transfer attributes."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

import mostgan
from mostgan.core.errors import EditError, NoFaceError
from mostgan.core.look import Look
from mostgan_app.arguments.face_sections import list_face_sections
from mostgan_app.commands.batch import JobResult, run_photo_batch
from mostgan_app.commands.clips import ProgressBar, describe_clip, iterate_unlabeled_frames, save_clip_result
from mostgan_app.commands.common import load_donor, load_editor
from mostgan_app.commands.face_requests import resolve_face_requests
from mostgan_app.commands.pages import analyze_pages, describe_portraits, save_image_pages, validate_any_face
from mostgan_app.commands.plan import plan_batch
from mostgan_app.commands.references import load_reference

if TYPE_CHECKING:
    from PIL import Image


def run_edit_command(args: argparse.Namespace) -> int:
    sections = list_face_sections(args)
    requests = resolve_face_requests(sections)
    face_edits = {face: request.edit for face, request in requests.items() if face is not None}
    look = Look(face_edits, requests[None].edit if None in requests else None)
    args.shared_inputs = [
        path for section in sections for path in (section.edit, section.donor, *(section.references or [])) if path
    ]
    plan = plan_batch(args, accepts_clips=True)
    editor = load_editor(args)
    transfers = {face: request.transfer for face, request in requests.items() if request.transfer}
    donors = {
        face: load_donor(editor, transfer.donor_path, transfer.donor_face_index) for face, transfer in transfers.items()
    }

    references = [
        (face, load_reference(editor, path)) for face, request in requests.items() for path in request.reference_paths
    ]

    def edit_page(portrait: "mostgan.Portrait") -> "Image.Image":
        for face, reference in references:
            portrait = editor.add_reference(portrait, reference, face or 0)
        for face_index in look.resolve_edits(len(portrait.faces)):
            key = face_index if face_index in requests else None
            if donor := donors.get(key):
                _, donor_face_index, attributes, amount = transfers[key]
                portrait = editor.transfer(portrait, donor, attributes, amount, face_index, donor_face_index)
        return editor.edit(portrait, look)

    def write_edited_clip(clip_path: str, output_path: Path) -> JobResult:
        if references:
            raise EditError("--reference applies to photos only, and this is a clip")
        if donors:
            raise EditError("--from transfers into photos only, and this is a clip")
        clip, summary = mostgan.load_clip(clip_path), ""
        with ProgressBar() as progress:
            try:
                frames = editor.edit_clip(clip, look, progress=progress)
            except NoFaceError as error:
                if not args.copy_faceless or any(look.faces):
                    raise
                frames, summary = iterate_unlabeled_frames(clip), str(error)
            save_clip_result(frames, output_path, args)
        return JobResult([output_path], summary, {"clip": describe_clip(clip)})

    def write_edited_photo(photo_path: str, output_path: Path) -> JobResult:
        if photo_path in plan.clip_paths:
            return write_edited_clip(photo_path, output_path)
        portraits = analyze_pages(editor, photo_path)
        if not args.copy_faceless:
            validate_any_face(portraits)
        if any(portrait.faces for portrait in portraits):
            images = [
                edit_page(portrait) if portrait.faces else portrait.photo.create_result_image(portrait.photo.pixels)
                for portrait in portraits
            ]
        else:
            images = [portrait.photo.create_stripped_copy() for portrait in portraits]
        return describe_portraits(save_image_pages(images, photo_path, output_path, plan, args), portraits)

    return run_photo_batch(plan, write_edited_photo, args, editor.weights_directory)
