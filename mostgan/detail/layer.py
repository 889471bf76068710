"""The detail layer: the image content that the head model does not represent."""

import functools
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from mostgan.detail.image_mesh import ImageMesh
from mostgan.detail.matting import MatteLayers
from mostgan.detail.occluder_layer import OccluderLayer
from mostgan.detail.seams import Seam
from mostgan.detail.shadows import SkinShadows
from mostgan.detail.sprites import Sprite
from mostgan.head.light import rotate_light_to_image_axes
from mostgan.imaging.color import compute_colorfulness
from mostgan.networks.appearance import Appearance


@dataclass(frozen=True, eq=False)
class Detail:
    """The content of a photo that the head model does not represent."""

    appearance: Appearance  # the albedo and light that the detail is relative to
    masks: np.ndarray  # (S, S, 3) skin, hair and person, in the crop of `matte_layers`
    other_face_distance: np.ndarray  # (S, S) from the center of the nearest other face, in sizes of its box
    matte_layers: MatteLayers
    image_mesh: ImageMesh
    eyeballs: dict[Seam, Sprite]
    teeth: tuple[Sprite | None, Sprite | None]  # upper and lower; None where the photo shows none
    exemplar_teeth: Sprite  # upper teeth from the face bank, under white light
    skin_color: Tensor  # (3,) the face's median color, from 0 to 255
    shadows: SkinShadows
    front_layer: OccluderLayer | None = None  # the heads in front of the face, which the other fields exclude

    @functools.cached_property
    def light(self) -> Tensor:
        """The light (27,) in camera space, desaturated for a monochrome photo."""
        light = rotate_light_to_image_axes(self.appearance.light, self.appearance.crop_transform.angle).view(9, 3)
        return light.mean(1, keepdim=True).lerp(light, self.colorfulness).flatten()

    @property
    def colorfulness(self) -> Tensor:
        return compute_colorfulness(self.skin_color)
