"""`Person`, a validated latent, and `Sample`, a rendered image with its landmarks and depth."""

import json
import reprlib
from dataclasses import asdict, dataclass, field

import numpy as np
from PIL import Image
from torch import Tensor

from cgof.conditioning import split_face_maps
from cgof.control import SAMPLE_VIEW_NAMES, Control
from cgof.latent import LATENT_SIZE
from cgof.scene import Scene
from mostgan.core.actions import ACTIONS
from mostgan.core.errors import EditError
from mostgan.core.validation import validate_name
from mostgan.render.camera import direction
from mostgan.runtime.cache import LastResultCache

_MAX_LATENT_MAGNITUDE = 10_000
_MESH_VIEW_LIGHT_DEGREES = (-20, 25)  # azimuth and elevation
_MESH_VIEW_AMBIENT = 0.25
_MESH_VIEW_DIFFUSE = 0.7
_DEPTH_VIEW_RANGE_MM = 170
_DEPTH_VIEW_GAMMA = 1.5
_VIEW_BLACK_LEVEL = 30


@dataclass(frozen=True, eq=False)
class Person:
    """All attributes of a portrait except its pose."""

    latent: np.ndarray  # (411,)
    #: The view-independent results, so that a new view recomputes only what it changes.
    cache: LastResultCache = field(default_factory=LastResultCache, init=False, repr=False)

    def __post_init__(self) -> None:
        try:
            latent = np.array(self.latent, np.float32)
        except (TypeError, ValueError):
            raise EditError(f"latent must be {LATENT_SIZE} numbers, got {reprlib.repr(self.latent)}") from None
        if latent.shape != (LATENT_SIZE,):
            raise EditError(f"latent must have shape ({LATENT_SIZE},), got {latent.shape}")
        if not (magnitude := np.abs(latent).max()) < _MAX_LATENT_MAGNITUDE:
            raise EditError(f"latent magnitudes must be finite and below {_MAX_LATENT_MAGNITUDE}, got {magnitude}")
        latent.flags.writeable = False
        object.__setattr__(self, "latent", latent)


@dataclass(frozen=True, eq=False)
class Sample:
    image: Image.Image
    landmarks: np.ndarray  # (478, 3) x and y in pixels, and mm from the camera
    depth: np.ndarray  # (size, size) mm from the camera, and NaN on the background
    person: Person
    control: Control
    scene: Scene = field(repr=False)
    field_opacity: np.ndarray = field(repr=False)  # (R, R) of each ray, before any exemplar changes the outline
    class_weights: Tensor | None = field(repr=False)  # (3, size, size) packed `ClassMaps`; None in the paper preset

    def view(self, name: str) -> Image.Image:
        """Visualize the conditioning "mesh", or the field's "depth" with the nearest points brightest."""
        validate_name("view", name, SAMPLE_VIEW_NAMES)
        if name == "mesh":
            face_maps = split_face_maps(self.scene.conditioning.face[0])
            diffuse = (face_maps.normals.permute(1, 2, 0) @ direction(*_MESH_VIEW_LIGHT_DEGREES)).clamp(min=0)
            gray = ((_MESH_VIEW_AMBIENT + _MESH_VIEW_DIFFUSE * diffuse) * face_maps.coverage[0]).numpy()
        else:
            relative_depth = (self.depth - self.landmarks[:, 2].min()) / _DEPTH_VIEW_RANGE_MM
            gray = np.nan_to_num(1 - relative_depth).clip(0, 1) ** _DEPTH_VIEW_GAMMA
        pixels = np.uint8(_VIEW_BLACK_LEVEL + (255 - _VIEW_BLACK_LEVEL) * gray.clip(0, 1))
        return Image.fromarray(pixels).convert("RGB")

    def to_json(self, **metadata: object) -> str:
        """Serialize `metadata`, followed by the sample's parameters and landmarks."""
        codes = self.scene.decoded_person.codes
        record = {
            "size": self.image.width,
            "control": asdict(self.control),
            "latent": self.person.latent.tolist(),
            "shape": _to_rounded_list(codes.identity[0]),
            "albedo": _to_rounded_list(codes.texture[0]),
            "light": _to_rounded_list(codes.lighting[0]),
            "actions": dict(zip(ACTIONS, _to_rounded_list(codes.expression[0]), strict=True)),
            "landmarks": self.landmarks.astype(float).round(2).tolist(),
        }
        return json.dumps(metadata | record) + "\n"


def _to_rounded_list(values: Tensor) -> list[float]:
    return values.double().numpy().round(4).tolist()
