"""Load the photos of `--reference`."""

import mostgan
from mostgan.core.errors import MostGanError


def load_reference(editor: "mostgan.Editor", photo_path: str) -> "mostgan.Portrait":
    """Analyze `photo_path`, and check that its largest face is a side view."""
    from mostgan.bust.reference_photo import validate_reference_yaw  # imports torch

    try:
        reference = editor.analyze(photo_path)
        validate_reference_yaw(reference.get_face(0).yaw)
    except MostGanError as error:
        raise MostGanError(f"{photo_path}: {error}") from None
    return reference
