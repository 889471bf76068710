"""Load the editor and the donor photo, and parse attribute lists, for several commands."""

import argparse
import gc
from collections.abc import Iterable

import mostgan
from mostgan.core.errors import MostGanError
from mostgan.core.validation import validate_name


def load_editor(args: argparse.Namespace) -> "mostgan.Editor":
    """Import the library and load its networks. The garbage collector skips their objects, which live until exit."""
    gc.disable()
    try:
        return mostgan.Editor.load(args.weights, args.detector_name, args.rasterizer, args.device)
    finally:
        gc.freeze()
        gc.enable()


def load_donor(editor: "mostgan.Editor", photo_path: str | None, face_index: int) -> "mostgan.Portrait | None":
    """Analyze `photo_path`, if given, and check that it has a face at `face_index`."""
    if photo_path is None:
        return None
    try:
        donor = editor.analyze(photo_path)
        editor.detail(donor, face_index)
    except MostGanError as error:
        raise MostGanError(f"{photo_path}: {error}") from None
    return donor


def parse_attributes(text: str | None, defaults: Iterable[str], valid_names: tuple[str, ...]) -> list[str]:
    """Return the comma-separated attribute names in `text`, or `defaults` if it is None."""
    attributes = list(defaults) if text is None else [name.strip() for name in text.split(",")]
    for name in attributes:
        validate_name("attribute", name, valid_names)
    return attributes
