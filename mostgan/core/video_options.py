"""The formats and options of video, which the command line needs before torch is imported."""

from dataclasses import dataclass

from mostgan.core.errors import EditError
from mostgan.core.validation import validate_fields, validate_name

#: The output formats and their suffixes, with the default suffix first.
VIDEO_FORMATS = {
    "mp4": (".mp4", ".m4v"),
    "mov": (".mov",),
    "webm": (".webm",),
    "mkv": (".mkv",),
    "webp": (".webp",),
    "gif": (".gif",),
}
SILENT_FORMATS = ("webp", "gif")
#: The suffixes of the inputs that are always clips. A GIF, WebP or PNG file is one only if it is animated.
VIDEO_SUFFIXES = frozenset([".mp4", ".m4v", ".mov", ".webm", ".mkv", ".avi", ".3gp", ".mts", ".m2ts"])
DEFAULT_FRAME_RATE = 24
FRAME_RATE_RANGE = (0.1, 240)
DRIVING_ATTRIBUTES = ("pose", "expression")
DRIVING_STRENGTH_RANGE = (0, 2)
VOICE_NOTICE = "the voice is unchanged, and can identify a speaker"


@dataclass(frozen=True, kw_only=True)
class Driving:
    """How a clip's motion is applied to a face, which docs/video.md describes."""

    take: tuple[str, ...] = DRIVING_ATTRIBUTES
    strength: float = 1.0
    absolute: bool = False
    neutral_frame: int | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "take", (self.take,) if isinstance(self.take, str) else tuple(self.take))
        if not self.take:
            raise EditError(f"take is empty: choose from {', '.join(DRIVING_ATTRIBUTES)}")
        for name in self.take:
            validate_name("attribute", name, DRIVING_ATTRIBUTES)
        validate_fields(self, {"strength": DRIVING_STRENGTH_RANGE})
        if not isinstance(self.absolute, bool):
            raise EditError(f"absolute must be true or false, not {self.absolute!r}")
        if self.neutral_frame is not None and (type(self.neutral_frame) is not int or self.neutral_frame < 0):
            raise EditError(f"neutral_frame must be a non-negative integer, not {self.neutral_frame!r}")
        if self.absolute and self.neutral_frame is not None:
            raise EditError("absolute motion has no neutral_frame: give only one of them")
