"""Apply one edit to a directory of photos with Ray Data, as `mostgan edit PHOTOS --edit EDIT.json -o OUT` does.

python examples/edit_with_ray.py PHOTOS EDIT.json OUT [--actors N] [--gpus-per-actor X]

Every node needs mostgan, and both directories at the same paths. Without RAY_ADDRESS or a running cluster, Ray starts
on this machine. A photo that has a result is skipped, so the same command resumes.
"""

import argparse
import sys
from pathlib import Path
from typing import Any

import ray

import mostgan
from mostgan.core.files import list_image_files

_PHOTOS_PER_BATCH = 8
_ACTOR_MEMORY_BYTES = 2 << 30


class PhotoEditor:
    """An actor that loads the networks once. Rows hold paths, so no image passes through Ray's object store."""

    def __init__(self, edit_json: str) -> None:
        self.editor = mostgan.Editor.load()
        self.edit = mostgan.Edit.from_json(edit_json)

    def __call__(self, batch: dict[str, Any]) -> dict[str, Any]:
        errors = [self.edit_photo(*paths) for paths in zip(batch["input"], batch["output"], strict=True)]
        return {**batch, "error": errors}

    def edit_photo(self, input_path: str, output_path: str) -> str:
        """Write the result, and return the cause of a failure, or "" after a success."""
        try:
            mostgan.save_image(self.editor.edit(self.editor.analyze(input_path), self.edit), output_path)
        except mostgan.MostGanError as error:
            return str(error)
        return ""


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("photo_directory", type=Path)
    parser.add_argument("edit_path", help="a file that Edit.save or the Edit tab wrote")
    parser.add_argument("output_directory", type=Path, help="receives NAME.jpg.png for each NAME.jpg")
    parser.add_argument("--actors", type=int, default=1, help="each takes one core and 2 GB")
    parser.add_argument("--gpus-per-actor", type=float, default=0)
    args = parser.parse_args()
    photo_directory, output_directory = args.photo_directory.resolve(), args.output_directory.resolve()
    if not photo_directory.is_dir() or output_directory.is_relative_to(photo_directory):
        parser.error(f"{photo_directory} must be a directory that does not contain {output_directory}")
    edit_json = mostgan.Edit.load(args.edit_path).to_json()

    rows = [
        {"input": str(path), "output": f"{output_directory / path.relative_to(photo_directory)}.png"}
        for path in list_image_files(photo_directory, recursive=True)
    ]
    rows = [row for row in rows if not Path(row["output"]).exists()]
    if not rows:
        return 0
    results = ray.data.from_items(rows).map_batches(
        PhotoEditor,
        fn_constructor_args=(edit_json,),
        batch_size=_PHOTOS_PER_BATCH,
        compute=ray.data.ActorPoolStrategy(size=args.actors),
        num_cpus=1,
        num_gpus=args.gpus_per_actor,
        memory=_ACTOR_MEMORY_BYTES,
    )
    failed_rows = [row for row in results.iter_rows() if row["error"]]
    for row in failed_rows:
        print(f"{row['input']}: {row['error']}", file=sys.stderr)
    return 1 if failed_rows else 0


if __name__ == "__main__":
    sys.exit(main())
