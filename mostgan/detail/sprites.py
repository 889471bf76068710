"""Extract what lies behind the seams: each completed eyeball, and the person's teeth."""

import functools
from dataclasses import dataclass, replace
from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor

from mostgan.core import landmark_indices
from mostgan.detail.iris import locate_iris
from mostgan.detail.seams import EDGE_ROWS, Seam
from mostgan.imaging.arrays import smoothstep
from mostgan.imaging.crop import CropTransform
from mostgan.imaging.filters import blur_array
from mostgan.imaging.inpainting import inpaint_pull_push
from mostgan.imaging.masks import compute_distance_transform, rasterize_polygon
from mostgan.imaging.sampling import make_pixel_centers, sample_array
from mostgan.render.filters import apply_affine_transform, invert_affine_transform, sample_image
from mostgan.runtime.devices import get_device_copy

_LUMA_WEIGHTS = np.array([0.3, 0.55, 0.15], np.float32)
_SPRITE_SIZE_RANGE_PX = (96, 320)
_EYE_CROP_WIDTHS, _MOUTH_CROP_WIDTHS = 1.3, 1.4  # of the seam

_MIN_IRIS_RADIUS_MM = 4.5
_EYE_INSET_MM = (0.5, 1.3)  # from the lids, over which the photo's pixels become valid
_MIN_SCLERA_RADII, _MIN_SCLERA_AREA_MM2 = 1.15, 3
_MIN_SCLERA_BRIGHTNESS = 0.85  # of the median outside the iris
_HIGHLIGHT_BRIGHTNESS_RANGE = (1.1, 0.7)  # of the expected sclera
_RINGS_PER_RADIUS = 8
_DEFAULT_RING_BRIGHTNESS = [0.08] * 3 + [0.3] * 4 + [0.2] * 3  # of the skin: a brown iris, from the pupil outwards
_IRIS_BLUR_MM, _IRIS_EDGE_RADII = 0.25, (0.92, 1.12)

_MIN_TEETH_GAP_MM, _NARROW_GAP_MM, _UPPER_TEETH_HEIGHT_MM, _LIP_SAMPLE_OFFSET_MM = 3.2, 6, 10, 3
_PROFILE_STEP_COUNT = 40  # between the lips
_MIN_TOOTH_BRIGHTNESS = 0.62  # of the skin
_MIN_BITE_CONTRAST, _BITE_BRIGHTNESS = 0.07, 0.68  # of the brightest sample
_MIN_LOWER_TEETH_BRIGHTNESS = 0.75  # of the minimum for the upper row
_TEETH_CORNER_GAP_MM, _MOUTH_INSET_MM = (1.0, 4.0), (0.4, 1.0)
_TOOTH_OUTLINE_BRIGHTNESS = (0.5, 0.8)  # of the brightest sample
_UPPER_EDGE_FADE_MM, _LOWER_EDGE_FADE_MM = (0.3, -0.5), (-0.3, 0.6)


@dataclass(frozen=True, eq=False)
class Sprite:
    """An `image` (S, S, 4) of a square of the photo: color from 0 to 255, and straight alpha from 0 to 1."""

    crop_transform: CropTransform
    image: Tensor
    iris_shift_mm: float = 0  # of an eyeball's iris from its landmark, to the right

    @functools.cached_property
    def _photo_to_sprite(self) -> np.ndarray:
        return invert_affine_transform(self.crop_transform.get_matrix(len(self.image)))

    def sample_rgba(self, positions: Tensor) -> Tensor:
        """Return (4, P) at `positions` (2, P) in the photo."""
        image = get_device_copy(self.image, positions.device)
        return sample_image(image, apply_affine_transform(self._photo_to_sprite, positions))


class _OpeningCrop(NamedTuple):
    crop_transform: CropTransform
    colors: np.ndarray  # (S, S, 3)
    inset_mm: np.ndarray  # (S, S) from the outline of the opening, and 0 outside it
    pixels_per_mm: float


def extract_sprites(
    image: np.ndarray, landmarks: np.ndarray, seams: list[Seam], skin_color: np.ndarray, pixels_per_mm: float,
    image_scale: float = 1.0,
) -> tuple[dict[Seam, Sprite], tuple[Sprite | None, Sprite | None]]:  # fmt: skip
    """Return the eyeballs and the teeth. `image` is `image_scale` times the photo that the other arguments describe."""

    def scale_to_photo(sprite: Sprite) -> Sprite:
        crop = sprite.crop_transform
        x, y, side_length = (value / image_scale for value in (crop.x, crop.y, crop.side_length))
        return replace(sprite, crop_transform=CropTransform(x, y, side_length, crop.angle))

    eyeballs, upper, lower = {}, None, None
    for seam in seams:
        scaled_seam = Seam(seam.opening, seam.rows * image_scale)
        if seam.opening == landmark_indices.INNER_LIP_CONTOUR:
            rows = extract_teeth(image, scaled_seam, skin_color, pixels_per_mm * image_scale)
            upper, lower = (row and scale_to_photo(row) for row in rows)
        else:
            iris = landmarks[landmark_indices.IRIS_INDICES[landmark_indices.EYE_CONTOURS.index(seam.opening)]]
            eyeball = extract_eyeball(image, scaled_seam, iris * image_scale, skin_color, pixels_per_mm * image_scale)
            eyeballs[seam] = scale_to_photo(eyeball)
    return eyeballs, (upper, lower)


def _crop_opening(image: np.ndarray, seam: Seam, seam_widths: float, pixels_per_mm: float) -> _OpeningCrop:
    crop = seam.compute_crop_transform(seam_widths)
    size = int(np.clip(crop.side_length, *_SPRITE_SIZE_RANGE_PX))
    density = pixels_per_mm * size / crop.side_length
    inset_mm = compute_distance_transform(~rasterize_polygon(crop.map_to_crop(seam.outline, size), (size, size)))
    colors = crop.crop_image(image, size, border=cv2.BORDER_REPLICATE).astype(np.float32)
    return _OpeningCrop(crop, colors, inset_mm / density, density)


def _make_sprite(crop: CropTransform, colors: np.ndarray, alpha: np.ndarray) -> Sprite:
    return Sprite(crop, torch.from_numpy(np.dstack([colors, alpha]).astype(np.float32)))


def extract_eyeball(
    image: np.ndarray, seam: Seam, iris: np.ndarray, skin_color: np.ndarray, pixels_per_mm: float
) -> Sprite:
    """Extend the sclera and the iris under the lids. `iris` (5, 2+) holds its landmarks, the center first."""
    crop, colors, inset_mm, density = _crop_opening(image, seam, _EYE_CROP_WIDTHS, pixels_per_mm)
    size, ring_count = len(colors), len(_DEFAULT_RING_BRIGHTNESS)
    iris = crop.map_to_crop(iris[:, :2], size)
    radius = max(np.linalg.norm(iris[1:] - iris[0], axis=1).mean(), _MIN_IRIS_RADIUS_MM * density)
    center = locate_iris(colors, inset_mm, iris[0], radius)
    radii = np.linalg.norm(make_pixel_centers(size, size) - center, axis=2) / radius
    visibility, brightness = smoothstep(inset_mm, *_EYE_INSET_MM), colors @ _LUMA_WEIGHTS
    expected_sclera = 0.6 * float(skin_color @ _LUMA_WEIGHTS) + 50

    # Where the photo shows too little, as when the eye is closed, a default brown eye is used.
    sclera_mask = visibility * (radii > _MIN_SCLERA_RADII)
    has_sclera = sclera_mask.max() > 0.5
    sclera_mask *= brightness >= np.median(brightness[sclera_mask > 0.5]) * _MIN_SCLERA_BRIGHTNESS if has_sclera else 0
    has_sclera = sclera_mask.sum() > _MIN_SCLERA_AREA_MM2 * density**2
    sclera = inpaint_pull_push(colors, sclera_mask) if has_sclera else np.full_like(colors, expected_sclera)

    rings = (radii * _RINGS_PER_RADIUS).astype(int).clip(max=ring_count - 1).ravel()
    default_colors = np.outer(_DEFAULT_RING_BRIGHTNESS, skin_color).astype(np.float32)
    highlight_range = (ratio * expected_sclera for ratio in _HIGHLIGHT_BRIGHTNESS_RANGE)
    weights = (visibility * smoothstep(brightness, *highlight_range)).ravel()  # a highlight is not the iris's color
    sums = np.stack([np.bincount(rings, weights * channel.ravel(), ring_count) for channel in cv2.split(colors)], 1)
    ring_colors = ((sums + default_colors) / (np.bincount(rings, weights, ring_count)[:, None] + 1)).astype(np.float32)
    disc = ring_colors[rings.clip(max=_RINGS_PER_RADIUS - 1)].reshape(size, size, 3)
    disc = blur_array(disc, _IRIS_BLUR_MM * density)
    eyeball = disc + smoothstep(radii, *_IRIS_EDGE_RADII)[..., None] * (sclera - disc)
    eyeball += visibility[..., None] * (colors - eyeball)
    return replace(
        _make_sprite(crop, eyeball, np.ones_like(visibility)), iris_shift_mm=float(center[0] - iris[0, 0]) / density
    )


class _Bite(NamedTuple):
    """Positions are fractions of the gap between the lips, from the upper one."""

    tooth_brightness: float
    upper_edge: float
    lower_edge: float | None  # None if the lower row is hidden


def _find_bite(profile: np.ndarray, lip_color: np.ndarray, skin_color: np.ndarray, gap_mm: float) -> _Bite | None:
    """`profile` (41, 3) holds the mean colors from the upper lip to the lower. Return None if it shows no teeth."""
    # Lips and gums are red, so the green channel separates teeth from them and from shadow.
    green, steps, min_brightness = profile[:, 1], _PROFILE_STEP_COUNT, _MIN_TOOTH_BRIGHTNESS * skin_color[1]
    peak = int(green[: int((steps + 1) * min(0.7, _UPPER_TEETH_HEIGHT_MM / gap_mm))].argmax())
    tooth_redness, lip_redness = ((color[0] - color[1]) / (color[0] + 20) for color in (profile[peak], lip_color))
    if green[peak] < min_brightness or (gap_mm < _NARROW_GAP_MM and tooth_redness > 0.6 * lip_redness + 0.02):
        return None
    rebound = np.maximum.accumulate(green[steps - 2 :: -1])[::-1] - green[: steps - 1]
    valley = peak + int(rebound[peak:].argmax())
    has_lower_row = rebound[valley] > _MIN_BITE_CONTRAST * green[peak]
    has_lower_row &= green[valley : steps - 1].max() > _MIN_LOWER_TEETH_BRIGHTNESS * min_brightness
    dark_offsets = np.flatnonzero(green[peak:] < _BITE_BRIGHTNESS * green[peak])
    upper_edge = min(peak + dark_offsets[0] if len(dark_offsets) else steps, valley if has_lower_row else steps)
    return _Bite(green[peak], upper_edge / steps, valley / steps if has_lower_row else None)


def extract_teeth(
    image: np.ndarray, seam: Seam, skin_color: np.ndarray, pixels_per_mm: float
) -> tuple[Sprite | None, Sprite | None]:
    """Return the upper and the lower row, split at the bite. A row that the photo does not show is None."""
    crop, colors, inset_mm, density = _crop_opening(image, seam, _MOUTH_CROP_WIDTHS, pixels_per_mm)
    size = len(colors)
    lips = [crop.map_to_crop(row, size) for row in seam.rows[EDGE_ROWS]]
    upper, lower = (lip[len(lip) // 3 : -(len(lip) // 3)] for lip in lips)
    gap_mm = float((lower - upper)[:, 1].mean()) / density
    if gap_mm < _MIN_TEETH_GAP_MM:
        return None, None
    fractions = np.linspace(0, 1, _PROFILE_STEP_COUNT + 1, dtype=np.float32)
    profile = sample_array(colors, upper + fractions[:, None, None] * (lower - upper)).mean(1)
    lip_offset = (0, _LIP_SAMPLE_OFFSET_MM * density)
    lip_color = sample_array(colors, np.vstack([upper - lip_offset, lower + lip_offset])).mean(0)
    if (bite := _find_bite(profile, lip_color, skin_color, gap_mm)) is None:
        return None, None

    x, y = np.arange(size) + 0.5, make_pixel_centers(size, size)[..., 1]
    top, bottom = (np.interp(x, np.maximum.accumulate(lip[:, 0]), lip[:, 1]) for lip in lips)
    corner_fade = smoothstep((bottom - top) / density, *_TEETH_CORNER_GAP_MM)
    filled = inpaint_pull_push(colors, smoothstep(inset_mm, *_MOUTH_INSET_MM))
    # The biting edge is parallel to the lower lip, and each tooth's outline is found by its brightness.
    bite_y = bottom - (1 - bite.upper_edge) * gap_mm * density
    bite_y = np.maximum(bite_y, top + 0.6 * bite.upper_edge * (bottom - top))
    tooth_mask = smoothstep(filled[..., 1], *(ratio * bite.tooth_brightness for ratio in _TOOTH_OUTLINE_BRIGHTNESS))
    upper_alpha = corner_fade * smoothstep((y - bite_y) / density - 2 * (tooth_mask - 1), *_UPPER_EDGE_FADE_MM)
    if bite.lower_edge is None:
        return _make_sprite(crop, filled, upper_alpha), None
    lower_y = np.maximum(bite_y, bottom - (1 - bite.lower_edge) * gap_mm * density)
    lower_alpha = corner_fade * smoothstep((y - lower_y) / density, *_LOWER_EDGE_FADE_MM)
    return _make_sprite(crop, filled, upper_alpha), _make_sprite(crop, filled, lower_alpha)
