"""The `mostgan anonymize` command: replace, cover or blur every face in each photo or clip."""

import argparse
import functools
import math
from pathlib import Path
from typing import Any

import mostgan
from mostgan.core.errors import EditError, NoFaceError, PhotoError
from mostgan.core.video_options import VOICE_NOTICE
from mostgan_app.commands.annotations import ImageAnnotation, match_annotations, read_annotations
from mostgan_app.commands.batch import JobResult, run_photo_batch
from mostgan_app.commands.clips import (
    ProgressBar,
    describe_clip,
    iterate_unlabeled_frames,
    keeps_audio,
    save_clip_result,
)
from mostgan_app.commands.common import load_editor
from mostgan_app.commands.console import print_error
from mostgan_app.commands.identities import DIRECTORY_IDENTITIES, assign_identity_keys
from mostgan_app.commands.journal import Journal, compute_path_key
from mostgan_app.commands.pages import join_page_summaries, save_image_pages
from mostgan_app.commands.plan import plan_batch


def run_anonymize_command(args: argparse.Namespace) -> int:
    for option, value in (("--new-light", args.new_light), ("--identities", args.identities)):
        if value and args.mode != "replace":
            raise EditError(f"{option} needs --mode replace, not --mode {args.mode}")
    plan = plan_batch(args, accepts_clips=True)
    annotations = match_annotations(read_annotations(args.boxes), plan.listing.photos) if args.boxes else {}
    keys = {} if args.identities is None else assign_identity_keys(args.identities, plan.listing.photos)
    seed = Journal().get_batch_seed(compute_path_key(args.output)) if keys and args.seed is None else args.seed
    editor = load_editor(args)

    print_voice_notice = functools.cache(functools.partial(print_error, f"{VOICE_NOTICE}: --no-audio removes it"))

    def write_anonymized_clip(clip_path: str, output_path: Path) -> JobResult:
        if clip_path in annotations:
            raise EditError("--boxes annotates photos only, and this is a clip")
        clip, frames = mostgan.load_clip(clip_path), None
        with ProgressBar() as progress:
            tracked = editor.track(clip, args.every_frame, progress)
            if tracked.tracks:
                frames = editor.anonymize_clip(
                    tracked, seed, args.spare, args.new_light, args.mode, keys.get(clip_path), progress
                )
            elif not args.copy_faceless:
                raise NoFaceError("no face found, so the clip is NOT anonymized; --copy-faceless writes it anyway")
            save_clip_result(frames or iterate_unlabeled_frames(clip), output_path, args)
        if has_audio := keeps_audio(clip, output_path, args):
            print_voice_notice()
        tracks = frames.describe_tracks() if frames else []
        details = {**describe_clip(clip), "audio": has_audio, "finders": list(tracked.finders), "tracks": tracks}
        return JobResult([output_path], frames.summary() if frames else "no face found", {"clip": details})

    def write_anonymized_photo(photo_path: str, output_path: Path) -> JobResult:
        if photo_path in plan.clip_paths:
            return write_anonymized_clip(photo_path, output_path)
        crowds = [editor.search(page) for page in mostgan.load_pages(photo_path)]
        if photo_path in annotations:
            crowds[0] = _add_annotated_boxes(editor, crowds[0], annotations[photo_path])
        faceless_pages = [number for number, crowd in enumerate(crowds, 1) if not crowd.faces]
        if faceless_pages and not args.copy_faceless:
            location = f" on page {faceless_pages[0]}" if len(crowds) > 1 else ""
            raise NoFaceError(
                f"no face found{location}, so the photo is NOT anonymized; --copy-faceless writes it anyway"
            )
        # The rows of a CSV file describe the first page, as annotations do.
        keyed_crowds = crowds if args.identities == DIRECTORY_IDENTITIES else crowds[:1]
        page_keys = [keys.get(photo_path) if crowd in keyed_crowds else None for crowd in crowds]
        images = [
            editor.anonymize(crowd, seed, args.spare, args.new_light, mode=args.mode, identities=identities)
            if crowd.faces
            else crowd.photo.create_stripped_copy()
            for crowd, identities in zip(crowds, page_keys, strict=True)
        ]
        output_paths = save_image_pages(images, photo_path, output_path, plan, args)
        pages = list(zip(crowds, images, strict=True))
        summary = join_page_summaries([crowd.summary(args.spare, args.mode, image) for crowd, image in pages])
        descriptions = [
            _describe_crowd(crowd, crowd.list_actions(args.spare, args.mode, image)) for crowd, image in pages
        ]
        return JobResult(output_paths, summary, {"pages": descriptions})

    return run_photo_batch(plan, write_anonymized_photo, args, editor.weights_directory)


def _add_annotated_boxes(
    editor: "mostgan.Editor", crowd: "mostgan.Crowd", annotation: ImageAnnotation
) -> "mostgan.Crowd":
    if annotation.size and annotation.size != crowd.photo.size:
        message = "--boxes gives the size {}x{}, but the upright photo is {}x{}"
        raise PhotoError(message.format(*annotation.size, *crowd.photo.size))
    return editor.add_boxes(crowd, annotation.boxes)


def _describe_crowd(crowd: "mostgan.Crowd", actions: list[str]) -> dict[str, Any]:
    """Return one page of a report row. A face's `rotation` is that of its box, in degrees clockwise."""
    faces = [
        {
            "box": list(target.box),
            "rotation": round(math.degrees(target.candidate.angle)) % 360,
            "score": round(target.candidate.score, 2),
            "action": action,
        }
        for target, action in zip(crowd.faces, actions, strict=True)
    ]
    return {"size": list(crowd.photo.size), "finders": list(crowd.finders), "faces": faces}
