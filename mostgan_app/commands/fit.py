"""The `mostgan fit` command: write each face's parameters as an `.npz`, and its textured mesh as an `.obj`."""

import argparse
import os
from pathlib import Path

from mostgan.core.errors import PhotoError
from mostgan.core.files import save_bytes
from mostgan_app.commands.batch import JobResult, run_photo_batch
from mostgan_app.commands.common import load_editor
from mostgan_app.commands.pages import analyze_pages, describe_portraits, validate_any_face
from mostgan_app.commands.paths import normalize_path
from mostgan_app.commands.plan import BatchPlan, plan_batch


def run_fit_command(args: argparse.Namespace) -> int:
    plan = plan_batch(args)
    editor = load_editor(args)
    from mostgan.io.npz import encode_npz  # imports NumPy

    def write_fits(photo_path: str, output_path: Path) -> JobResult:
        portraits, contents = analyze_pages(editor, photo_path), {}
        validate_any_face(portraits)
        for page_index, portrait in enumerate(each for each in portraits if each.faces):
            page_path = plan.get_page_path(output_path, page_index)
            for face_index in range(len(portrait.faces)):
                fit = editor.fit(portrait, face_index)
                path = page_path.with_stem(f"{page_path.stem}-face{face_index}") if face_index else page_path
                contents[path] = encode_npz(fit.arrays)
                if not args.no_mesh:
                    contents |= {path.with_name(name): data for name, data in fit.to_obj_files(path.stem).items()}
        _save_files(contents, output_path, plan, args.overwrite)
        return describe_portraits(list(contents), portraits)

    return run_photo_batch(plan, write_fits, args, editor.weights_directory)


def _save_files(contents: dict[Path, bytes], output_path: Path, plan: BatchPlan, overwrite: bool) -> None:
    """Write all of `contents` or none. `output_path` is last, so that a rerun can complete an interrupted job."""
    other_paths = [path for path in contents if path != output_path]
    for path in other_paths:
        if normalize_path(path) in plan.reserved_keys:
            raise PhotoError(f"cannot write {path}, which is another input or result")
        if os.path.lexists(path) and not (overwrite or (path.is_file() and path.read_bytes() == contents[path])):
            raise PhotoError(f"{path} already exists: pass --overwrite to replace it")
    for path in other_paths:
        save_bytes(contents[path], path, overwrite=True)
    save_bytes(contents[output_path], output_path, overwrite)
