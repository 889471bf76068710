"""Name and save cGOF samples, for the command, the Sample tab and the API."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cgof
import mostgan
from cgof.control import PARTS, SAMPLE_SIZES_PX, validate_seed
from mostgan.core.errors import EditError
from mostgan.core.files import save_bytes
from mostgan.core.options import CLIP_FORMATS, IMAGE_FORMATS, MODEL_FORMATS, get_file_format

SAMPLE_FORMATS = IMAGE_FORMATS | CLIP_FORMATS | MODEL_FORMATS
_PARTS_BY_INITIAL = {part[0]: part for part in PARTS}
_MAX_RESAMPLING_COUNT = 24  # so that a code fits in a filename
_CODE_PATTERN = re.compile(rf"(?:seed-)?([0-9]{{1,16}})((?:-[{''.join(_PARTS_BY_INITIAL)}][0-9]{{1,6}})*)")

_turntable_renderer: Callable[..., Iterable[Any]] | None = None


@dataclass(frozen=True)
class PersonCode:
    """A seed, and the parts resampled since. "3-h41" is `redraw(person(3), "hair", 41)`."""

    seed: int
    resamplings: tuple[tuple[str, int], ...] = ()  # part and seed, in order

    def __post_init__(self) -> None:
        validate_seed(self.seed)
        if len(self.resamplings) > _MAX_RESAMPLING_COUNT:
            raise EditError(f"a code holds at most {_MAX_RESAMPLING_COUNT} new parts: delete some from its end")

    @classmethod
    def from_text(cls, text: str) -> "PersonCode":
        match = _CODE_PATTERN.fullmatch(text.strip() or "0")
        if not match:
            raise EditError(f"the seed must be a nonnegative integer or a code such as 3-h41, not {text!r}")
        steps = match[2].split("-")[1:]
        return cls(int(match[1]), tuple((_PARTS_BY_INITIAL[step[0]], int(step[1:])) for step in steps))

    def __str__(self) -> str:
        return f"{self.seed}{self.suffix}"

    @property
    def suffix(self) -> str:
        return "".join(f"-{part[0]}{seed}" for part, seed in self.resamplings)

    def resample_part(self, part: str, seed: int) -> "PersonCode":
        """Return the code with `part` resampled. It replaces a directly preceding resampling of `part`."""
        is_repeated = bool(self.resamplings) and self.resamplings[-1][0] == part
        return PersonCode(self.seed, (*(self.resamplings[:-1] if is_repeated else self.resamplings), (part, seed)))

    def create_person(self, generator: "cgof.Generator", truncation: float) -> "cgof.Person":
        person = generator.person(self.seed, truncation)
        for part, seed in self.resamplings:
            person = generator.redraw(person, [part], seed, truncation)
        return person


def set_turntable_renderer(renderer: Callable[..., Iterable[Any]]) -> None:
    """Make `renderer(generator, person, control, size)` render every turntable of this process."""
    global _turntable_renderer
    _turntable_renderer = renderer


def make_sample_filename(seed: int, file_format: str, stem_suffix: str = "") -> str:
    return f"seed-{seed:06d}{stem_suffix}{SAMPLE_FORMATS[file_format][0]}"


def save_sample(
    generator: "cgof.Generator",
    person: "cgof.Person",
    control: cgof.Control,
    path: Path,
    overwrite: bool = False,
    metadata: dict[str, object] | None = None,
    size: int = SAMPLE_SIZES_PX[0],
    track_frames: Callable[[Iterable[Any]], Iterable[Any]] = iter,
) -> None:
    """Write an image, a turntable or a mesh, depending on the suffix of `path`.

    If `metadata` is given, write it and the sample's parameters to a JSON sidecar file. A turntable's frames pass
    through `track_frames`.
    """
    is_image = get_file_format(path) is not None
    sample = generator.render(person, control, size) if is_image or metadata is not None else None
    if sample and metadata is not None:  # written first, so that no result exists without its sidecar
        content = sample.to_json(**metadata).encode()
        sidecar_path = path.with_suffix(".json")
        can_overwrite = overwrite or (sidecar_path.is_file() and sidecar_path.read_bytes() == content)
        save_bytes(content, sidecar_path, can_overwrite)
    if sample and is_image:
        mostgan.save_image(sample.image, path, overwrite)
    elif get_file_format(path, CLIP_FORMATS):
        mostgan.save_clip(track_frames(_render_turntable(generator, person, control, size)), path, overwrite)
    else:
        save_bytes(generator.export(person, control), path, overwrite)


def _render_turntable(
    generator: "cgof.Generator", person: "cgof.Person", control: cgof.Control, size: int
) -> Iterable[Any]:
    if _turntable_renderer is not None:
        return _turntable_renderer(generator, person, control, size)
    return generator.turntable(person, control, size=size)
