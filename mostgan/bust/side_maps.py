"""The inputs and layers of side texture synthesis, and the operations that skin and hair share.

Maps are (H, W[, C]) in the side view. Those that are rasterized or resized together are packed in one array, and are
accessed through named views of it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from mostgan.bust.geometry import BustSurface
from mostgan.exemplars.side_bank import SideExemplar
from mostgan.exemplars.side_view import SIDE_VIEW_MM_PER_PIXEL, SIDE_VIEW_SHAPE
from mostgan.imaging.arrays import smoothstep, to_float32
from mostgan.imaging.color import to_grayscale
from mostgan.imaging.filters import blur_array, blur_weighted
from mostgan.imaging.masks import compute_distance_transform

# Color extrapolation.
_LOG_RESIDUAL_LIMITS = (-0.9, 0.5)
_NEAR_SIGMA_DIVISOR, _FAR_SIGMA_FACTOR = 3, 1.5
_KNOWN_THRESHOLD = 0.4
_NEAR_WEIGHT_RANGE = (0.03, 0.3)


def split_channels(packed: np.ndarray, channel_counts: Sequence[int]) -> list[np.ndarray]:
    """Return views of consecutive groups of channels of `packed` (H, W, C). A group of one channel is (H, W)."""
    groups = np.split(packed, np.cumsum(channel_counts)[:-1], 2)
    return [group[..., 0] if group.shape[2] == 1 else group for group in groups]


class SurfaceMaps(NamedTuple):
    """The bust's rasterized attributes. The x axis points toward the viewer."""

    hair_mask: np.ndarray  # headwear included
    ear_mask: np.ndarray
    headwear_fraction: np.ndarray  # of `hair_mask`
    points: np.ndarray  # 3 channels
    normals: np.ndarray  # 3 channels

    @classmethod
    def unpack(cls, packed: np.ndarray) -> "SurfaceMaps":
        """Return views of `packed` (H, W, 9)."""
        return cls(*split_channels(packed, (1, 1, 1, 3, 3)))


@dataclass(frozen=True, eq=False)
class SideViewInputs:
    """The geometry, photo colors and exemplar from which one side's texture is synthesized."""

    coverage: np.ndarray
    photo_colors: np.ndarray  # 3 channels, without shading
    confidence: np.ndarray  # in `photo_colors`
    surface_maps: np.ndarray  # packed `SurfaceMaps`
    exemplar: SideExemplar  # as `warp_exemplar` returns it
    bust_surface: BustSurface

    @property
    def surface(self) -> SurfaceMaps:
        return SurfaceMaps.unpack(self.surface_maps)


@dataclass(eq=False)
class SideLayers:
    """The synthesized skin and hair before compositing, and the weights of the detail that is added at full size."""

    log_skin_color: np.ndarray  # 3 channels
    log_hair_color: np.ndarray  # 3 channels
    hair_mask: np.ndarray
    strand_noise: np.ndarray  # perturbs the hairline and the outline
    strand_weight: np.ndarray  # of generated strands
    orientation: np.ndarray  # 2 channels: of the strands, as a double angle
    exemplar_hair_weight: np.ndarray
    exemplar_hairline_weight: np.ndarray

    @classmethod
    def unpack(cls, packed: np.ndarray) -> "SideLayers":
        """Return views of `packed` (H, W, 13)."""
        return cls(*split_channels(packed, (3, 3, 1, 1, 1, 2, 1, 1)))

    def pack(self) -> np.ndarray:
        """Return (H, W, 13): the fields in order."""
        return to_float32(np.dstack(list(vars(self).values())))


def downscale_texture(texture: np.ndarray) -> np.ndarray:
    """Resize `texture` to `SIDE_VIEW_SHAPE`."""
    return cv2.resize(texture, SIDE_VIEW_SHAPE[::-1], interpolation=cv2.INTER_AREA)


def scale_chroma(log_colors: np.ndarray, colorfulness: float) -> np.ndarray:
    """Multiply the chroma of `log_colors` (H, W, 3) by `colorfulness`, so that a grayscale photo gets none."""
    log_gray = to_grayscale(log_colors)[..., None]
    return log_gray + colorfulness * (log_colors - log_gray)


def extrapolate_colors(
    log_colors: np.ndarray, weight: np.ndarray, default: np.ndarray, sigma_px: float, radius_mm: float
) -> np.ndarray:
    """Extrapolate `log_colors` (H, W, 3) from where they have `weight`, fading to `default` (3,) in `radius_mm`."""
    residual = (log_colors - default).clip(*_LOG_RESIDUAL_LIMITS)
    near_sigma = sigma_px / _NEAR_SIGMA_DIVISOR
    near = blur_weighted(residual, weight, near_sigma)
    far = blur_weighted(residual, weight, _FAR_SIGMA_FACTOR * sigma_px)
    near_weight = smoothstep(blur_array(weight, near_sigma), *_NEAR_WEIGHT_RANGE)[..., None]
    distance_mm = compute_distance_transform(weight > _KNOWN_THRESHOLD)[..., None] * SIDE_VIEW_MM_PER_PIXEL
    return default + smoothstep(distance_mm, radius_mm, 0) * (far + near_weight * (near - far))
