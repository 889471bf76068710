"""Option values that the command line needs before torch is imported."""

from collections.abc import Mapping
from pathlib import Path
from typing import Literal, get_args

DetectorName = Literal["auto", "bundled", "yunet", "sfd"]
RasterizerName = Literal["numba", "pytorch3d"]
ViewName = Literal["mesh", "albedo", "shading", "masks"]

DETECTOR_NAMES: tuple[str, ...] = get_args(DetectorName)
RASTERIZER_NAMES: tuple[str, ...] = get_args(RasterizerName)
VIEW_NAMES: tuple[str, ...] = get_args(ViewName)
#: The attributes that can be transferred from a donor face.
TRANSFER_ATTRIBUTES = ("shape", "albedo", "lighting", "expression", "pose", "hair", "eyes", "mouth")
MAX_REFERENCE_COUNT = 8
CLIP_TYPES = ("turntable", "light", "expression", "morph")
DEFAULT_FRAME_COUNT = 96
MAX_FRAME_COUNT = 480
MAX_CLIP_SIDE_PX = 1920
#: The output formats and their suffixes, with the default suffix first.
IMAGE_FORMATS = {
    "png": (".png",),
    "jpeg": (".jpg", ".jpeg", ".jpe", ".jfif"),
    "webp": (".webp",),
    "tiff": (".tif", ".tiff"),
}
CLIP_FORMATS = {"mp4": (".mp4",), "gif": (".gif",)}
MODEL_FORMATS = {"glb": (".glb",)}
FormatSuffixes = Mapping[str, tuple[str, ...]]


def get_file_format(path: Path, formats: FormatSuffixes = IMAGE_FORMATS) -> str | None:
    """Return the key of `formats` that has the suffix of `path`, or None."""
    return next((name for name, suffixes in formats.items() if path.suffix.lower() in suffixes), None)
