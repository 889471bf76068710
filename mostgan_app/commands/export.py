"""The `mostgan export` command: write each head as a GLB file."""

import argparse
import functools
from pathlib import Path

import mostgan
from mostgan.core.files import save_bytes
from mostgan.core.look import Look
from mostgan_app.commands.batch import run_photo_batch
from mostgan_app.commands.clips import capture_driver_motion, parse_driving
from mostgan_app.commands.common import load_editor
from mostgan_app.commands.pages import write_portrait_files
from mostgan_app.commands.plan import plan_batch


def run_export_command(args: argparse.Namespace) -> int:
    look, driving = Look.load(args.edit, args.face) if args.edit else Look(), parse_driving(args)
    edit = look.faces.get(args.face, look.others)
    plan = plan_batch(args)
    editor = load_editor(args)
    motion = capture_driver_motion(editor, args.drive) if driving else None

    def write_head(portrait: "mostgan.Portrait", output_path: Path) -> None:
        save_bytes(editor.export(portrait, args.face, edit, motion, driving), output_path, args.overwrite)

    write_result = functools.partial(write_portrait_files, editor, write_head, plan, args)
    return run_photo_batch(plan, write_result, args, editor.weights_directory)
