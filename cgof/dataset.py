"""Write labeled samples in the layout of the `datasets` library's `imagefolder`."""

import json
import os
import zipfile
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

import mostgan
from cgof.control import CONTROL_RANGES
from mostgan.core.errors import PhotoError
from mostgan.core.files import list_image_files, save_bytes
from mostgan.io.npz import encode_npz

if TYPE_CHECKING:
    from cgof.generator import Generator
    from cgof.sample import Sample

INDEX_FILENAME = "metadata.jsonl"
_LABELS_COLUMN = "labels_path"


def save_labeled_sample(
    generator: "Generator", sample: "Sample", path: str | os.PathLike[str], overwrite: bool = False, **metadata: object
) -> None:
    """Write the image of `sample` to `path`, and its labels to an `.npz` of the same stem.

    `metadata` and the control become the columns of the sample's row in `write_dataset_index`.
    """
    if os.path.lexists(path) and not overwrite:
        raise PhotoError(f"{path} already exists")
    content, labels_path = encode_sample_labels(generator, sample, **metadata), Path(path).with_suffix(".npz")
    # The labels are written first, so that no image exists without them. An interrupted run may have left them.
    save_bytes(content, labels_path, overwrite or (labels_path.is_file() and labels_path.read_bytes() == content))
    mostgan.save_image(sample.image, path, overwrite)


def encode_sample_labels(generator: "Generator", sample: "Sample", **metadata: object) -> bytes:
    """Return the `.npz` file of `sample`. Its array "metadata" holds `metadata` and the control, as JSON."""
    record = json.dumps(metadata | {"control": asdict(sample.control)})
    return encode_npz(generator.compute_labels(sample) | {"metadata": np.array(record)})


def write_dataset_index(directory: str | os.PathLike[str], overwrite: bool = False) -> None:
    """Write `metadata.jsonl`, with a row for each labeled image in `directory`, including those of earlier runs."""
    validate_index_is_replaceable(directory, overwrite)
    rows = list(_iterate_index_rows(Path(directory)))
    # Runs with different expressions or shapes must give the same columns.
    names = sorted({name for row in rows for name in row if name.startswith(("expression_", "shape_"))})
    lines = (json.dumps(row | {name: row.get(name, 0.0) for name in names}) + "\n" for row in rows)
    if rows:
        save_bytes("".join(lines).encode(), Path(directory, INDEX_FILENAME), overwrite=True)


def validate_index_is_replaceable(directory: str | os.PathLike[str], overwrite: bool) -> None:
    """Raise `PhotoError` if `directory` has a `metadata.jsonl` that `write_dataset_index` did not write."""
    path = Path(directory, INDEX_FILENAME)
    if not overwrite and path.exists():
        with open(path, "rb") as file:
            if not all(f'"{_LABELS_COLUMN}"'.encode() in line for line in file):
                raise PhotoError(f"{path} describes other files: choose another directory, or overwrite it")


def _iterate_index_rows(directory: Path) -> Iterator[dict[str, Any]]:
    for image_path in list_image_files(directory) if directory.is_dir() else []:
        labels_path = image_path.with_suffix(".npz")
        try:
            with np.load(labels_path) as labels:
                record = json.loads(str(labels["metadata"]))
            control = record.pop("control")
        except (FileNotFoundError, KeyError):  # not a labeled sample
            continue
        except (zipfile.BadZipFile, ValueError, EOFError) as error:
            raise PhotoError(f"cannot read the labels {labels_path}: {error}") from None
        row = {"file_name": image_path.name, _LABELS_COLUMN: labels_path.name, **record}
        row |= {name: control[name] for name in CONTROL_RANGES}
        for group in ("expression", "shape"):
            row |= {f"{group}_{name}": amount for name, amount in control[group].items()}
        yield row
