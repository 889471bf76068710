"""Edit portraits in 3D.

editor = mostgan.Editor.load()
portrait = editor.analyze("me.jpg")
image = editor.edit(portrait, mostgan.Edit(yaw=30, expression={"smile": 0.7}))
"""

import importlib
from typing import TYPE_CHECKING, Any

from mostgan.core.actions import ACTIONS, EXPRESSIONS
from mostgan.core.edit import LIGHT_PRESETS, Edit
from mostgan.core.errors import EditError, MostGanError, NoFaceError, PhotoError, WeightsError
from mostgan.core.look import Look
from mostgan.core.video_options import Driving

if TYPE_CHECKING:
    from mostgan.editing.anonymization.targets import Crowd
    from mostgan.editor import Editor
    from mostgan.face import Face
    from mostgan.io.clip import Clip
    from mostgan.io.clip_loading import load_clip
    from mostgan.io.image import load_pages, save_image
    from mostgan.io.video import save_clip
    from mostgan.portrait import Portrait
    from mostgan.video.motion import Motion
    from mostgan.video.tracks import TrackedClip

__version__ = "0.3.0"
__all__ = [
    "ACTIONS",
    "EXPRESSIONS",
    "LIGHT_PRESETS",
    "Clip",
    "Crowd",
    "Driving",
    "Edit",
    "EditError",
    "Editor",
    "Face",
    "Look",
    "MostGanError",
    "Motion",
    "NoFaceError",
    "PhotoError",
    "Portrait",
    "TrackedClip",
    "WeightsError",
    "load_clip",
    "load_pages",
    "save_clip",
    "save_image",
]

_LAZY_EXPORT_MODULES = {
    "Clip": "io.clip",
    "Crowd": "editing.anonymization.targets",
    "Editor": "editor",
    "Face": "face",
    "Motion": "video.motion",
    "Portrait": "portrait",
    "TrackedClip": "video.tracks",
    "load_clip": "io.clip_loading",
    "load_pages": "io.image",
    "save_clip": "io.video",
    "save_image": "io.image",
}


def __getattr__(name: str) -> Any:
    """Import `name` lazily: torch takes seconds to import, and validating a command's arguments does not need it."""
    if name not in _LAZY_EXPORT_MODULES:
        raise AttributeError(f"module 'mostgan' has no attribute {name!r}")
    return getattr(importlib.import_module(f"mostgan.{_LAZY_EXPORT_MODULES[name]}"), name)
