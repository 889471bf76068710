"""The output of `inspect`, shared by the command and the API."""

from typing import Any

import mostgan


def summarize_faces(portrait: "mostgan.Portrait") -> list[dict[str, Any]]:
    """Return the box, pose angles and score of each face in `portrait` as JSON-serializable values."""
    return [
        {"box": list(face.box), **{name: round(getattr(face, name), 2) for name in ("yaw", "pitch", "roll", "score")}}
        for face in portrait.faces
    ]
