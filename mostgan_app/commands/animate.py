"""The `mostgan animate` command: render a looping clip of each photo, or drive it with a video."""

import argparse
import functools
from pathlib import Path

import mostgan
from mostgan.core.edit import Edit
from mostgan.core.errors import EditError
from mostgan.core.options import CLIP_TYPES, DEFAULT_FRAME_COUNT, MAX_CLIP_SIDE_PX, MAX_FRAME_COUNT
from mostgan.core.validation import validate_number
from mostgan_app.commands.batch import run_photo_batch
from mostgan_app.commands.clips import capture_driver_motion, parse_driving, save_clip_result
from mostgan_app.commands.common import load_donor, load_editor
from mostgan_app.commands.pages import write_portrait_files
from mostgan_app.commands.plan import plan_batch

_FRAME_COUNT_RANGE = (2, MAX_FRAME_COUNT)
_CLIP_SIDE_RANGE_PX = (16, MAX_CLIP_SIDE_PX)


def run_animate_command(args: argparse.Namespace) -> int:
    from tqdm import tqdm

    clip_type = args.clip or ("morph" if args.donor else CLIP_TYPES[0])
    edit = Edit.load(args.edit) if args.edit else None
    if clip_type == "morph" and not args.donor:
        raise EditError("--clip morph needs --from PHOTO")
    if clip_type != "morph" and args.donor:
        raise EditError(f"--from needs --clip morph, not --clip {clip_type}")
    driving, frame_count = parse_driving(args), DEFAULT_FRAME_COUNT if args.frames is None else args.frames
    if driving and (args.clip, args.donor, args.frames) != (None, None, None):
        raise EditError(
            "--drive takes its motion and its frames from the clip, so it excludes --clip, --from and --frames"
        )
    validate_number("--frames", frame_count, *_FRAME_COUNT_RANGE)
    validate_number("--max-side", args.max_side, *_CLIP_SIDE_RANGE_PX)
    plan = plan_batch(args)
    editor = load_editor(args)
    donor = load_donor(editor, args.donor, 0)
    motion = capture_driver_motion(editor, args.drive) if driving else None

    def write_clip(portrait: "mostgan.Portrait", output_path: Path) -> None:
        if motion:
            frames = editor.drive(portrait, motion, driving, edit, args.face, args.max_side)
        else:
            frames = editor.animate(portrait, clip_type, frame_count, edit, donor, args.face, args.max_side)
        frames_with_progress = tqdm(
            frames, total=len(motion) if motion else frame_count, unit="frame", leave=False, disable=None
        )
        save_clip_result(frames_with_progress, output_path, args)

    write_result = functools.partial(write_portrait_files, editor, write_clip, plan, args)
    return run_photo_batch(plan, write_result, args, editor.weights_directory)
