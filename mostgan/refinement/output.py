"""What every renderer returns: its frames, and which of their pixels it synthesized."""

import math
from collections.abc import Collection
from dataclasses import dataclass
from enum import Enum, auto

import numpy as np
import torch
from torch import Tensor

from mostgan.core import landmark_indices
from mostgan.imaging.arrays import smoothstep
from mostgan.render.filters import compute_truncated_distances, fill_polygons

_EYE_LEVEL, _EYE_FADE_MM = 2.0, (8.0, 3.0)


class SynthesizedRegion(Enum):
    """A class of synthesized pixels, for which the refiner can be enabled separately."""

    EYES = auto()  # of a transferred, anonymized or sampled face
    FACE = auto()  # all of such a face
    MOUTH = auto()  # the inside of a mouth that an edit opens
    HEAD = auto()  # what a rotation reveals or stretches; all of a sample around its face
    BACKGROUND = auto()  # what a rotation vacates


#: Maps (B, 1, S, S) on the host, over one head's square crop. 0 keeps a pixel exactly, and N from 1 to 4 redraws it
#: from 1 / 2**N of the refiner's resolution. Below 1, the level is the opacity of a redraw at level 1.
RegionBlurLevels = dict[SynthesizedRegion, Tensor]


@dataclass(frozen=True, eq=False)
class RenderOutput:
    frames: Tensor  # (B, H, W, 3 or 4) uint8 with straight alpha, on the device
    blur_levels: RegionBlurLevels
    landmarks: Tensor  # (B, 478, 2) in the pixels of `frames`, on the host
    has_landmarks: Tensor  # (B,) false where they are not reliable
    crop_transform: np.ndarray  # (2, 3) from the pixels of `blur_levels` to those of `frames`
    pixels_per_mm: float  # of `frames`, at the head
    saturation: float = 1.0  # 0 for a gray photo, to which no color may be added
    seed: int = 0  # of the refiner's noise

    def merge_levels(self, regions: Collection[SynthesizedRegion]) -> Tensor:
        """Return (B, 1, S, S): the highest blur level of `regions` at each pixel."""
        return torch.stack([levels * (region in regions) for region, levels in self.blur_levels.items()]).amax(0)


def draw_eye_levels(landmarks: Tensor, face_levels: Tensor, mm_per_pixel: float) -> Tensor:
    """Return the eyes' levels within `face_levels` (B, 1, S, S). `landmarks` (B, 478, 2) are in those pixels."""
    shape = face_levels.shape[2], face_levels.shape[3]
    right_eye, left_eye = (fill_polygons(landmarks[:, eye.loop], shape) for eye in landmark_indices.EYE_CONTOURS)
    distances = compute_truncated_distances(right_eye | left_eye, math.ceil(max(_EYE_FADE_MM) / mm_per_pixel))
    return _EYE_LEVEL * smoothstep(distances * mm_per_pixel, *_EYE_FADE_MM) * face_levels.clamp(max=1)
