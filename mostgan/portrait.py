"""A photo, its detected faces and their cached per-face data."""

import functools
import numbers
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np
from torch import Tensor

from mostgan.bust.model import Bust
from mostgan.bust.reference_photo import ReferencePhoto
from mostgan.core.errors import NoFaceError
from mostgan.detail.layer import Detail
from mostgan.face import Face
from mostgan.hair.style import HairStyle
from mostgan.imaging.crop import CropTransform
from mostgan.io.image import Photo
from mostgan.runtime.cache import LastResultCache

_CACHED_SIZE_COUNT = 2  # a draft and its finished image


@dataclass(frozen=True, eq=False)
class AlbedoDonor:
    """The face whose albedo and detail are transferred."""

    portrait: "Portrait"
    face_index: int
    amount: float


@dataclass(frozen=True, eq=False)
class HairColorTransform:
    """A change to the hair, in log color."""

    crop_transform: CropTransform
    maps: np.ndarray  # (S, S, 6) in that crop, as `editing.texture.hair_color` packs them
    hair_style: HairStyle  # of the target
    residual_color_attenuation: float  # the fraction removed of the color that the style does not explain
    log_color_offset: np.ndarray  # (3,) to add
    color_slope_offset: np.ndarray  # (3,) to add for each unit of brightness


@dataclass(frozen=True, eq=False)
class FaceOverrides:
    """The differences of a face from its photo, before any edit. The defaults change nothing."""

    shape_offsets: Tensor | None = None  # (V, 3) in head space
    donor: AlbedoDonor | None = None
    hair_color_transform: HairColorTransform | None = None
    light: Tensor | None = None  # (27,)
    expression_offsets: Tensor | None = None  # (52,)
    mouth_opening_mm: float = 0.0  # added to the gap between the lips
    rotation_degrees: tuple[float, ...] = (0.0, 0.0, 0.0)  # yaw, pitch and roll
    blur_level: float = 0.0  # from which the frame refiner redraws a retextured face
    has_generated_eyes: bool = False  # both were closed, and are an exemplar's


NO_OVERRIDES = FaceOverrides()


@dataclass(frozen=True, eq=False)
class PortraitCache:
    """Data that is computed on first use. The keys of the dictionaries are face indices."""

    details: dict[int, Detail] = field(default_factory=dict)
    busts: dict[int, Bust] = field(default_factory=dict)
    results: LastResultCache = field(default_factory=LastResultCache)  # previews and intermediate render results

    def get_size_cache(self, max_side: int) -> LastResultCache:
        """Return the part of `results` for images that are `max_side` pixels long. The latest two sizes are kept."""
        return self.results.get_or_compute(_create_size_caches)(max_side)


def _create_size_caches() -> Callable[[int], LastResultCache]:
    return functools.lru_cache(_CACHED_SIZE_COUNT)(lambda _: LastResultCache())


@dataclass(frozen=True, eq=False)
class Portrait:
    """A photo and its faces, largest first. `finder` names the face detector that ran."""

    photo: Photo
    faces: tuple[Face, ...]
    finder: str
    overrides: Mapping[int, FaceOverrides] = field(default_factory=dict, repr=False)  # by face index
    cache: PortraitCache = field(default_factory=PortraitCache, repr=False)
    references: Mapping[int, tuple[ReferencePhoto, ...]] = field(default_factory=dict, repr=False)  # by face index

    def get_overrides(self, index: int) -> FaceOverrides:
        return self.overrides.get(index, NO_OVERRIDES)

    def get_face(self, index: int) -> Face:
        if not self.faces:
            raise NoFaceError("no face found")
        if not isinstance(index, numbers.Integral) or not 0 <= index < len(self.faces):
            raise NoFaceError(f"no face {index!r}: the photo has {len(self.faces)}, numbered from 0")
        return self.faces[index]

    def get_preview(self, max_side: int | None) -> Photo:
        """Return the photo at most `max_side` pixels long. It is cached, for live sliders."""
        if max_side is None or max_side >= max(self.photo.size):
            return self.photo
        return self.cache.get_size_cache(max_side).get_or_compute(Photo.downscale_to_fit, self.photo, max_side)

    def find_nearest_face(self, x: float, y: float) -> int:
        """Return the index of the face nearest to pixel (`x`, `y`), in units of its box."""
        boxes = np.array([face.box for face in self.faces])
        return int(np.hypot(*((boxes[:, :2] + boxes[:, 2:] / 2 - (x, y)) / boxes[:, 2:]).T).argmin())
