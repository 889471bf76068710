"""Transfer a donor's hair color and texture. The hair's shape and shading are preserved."""

from typing import NamedTuple

import cv2
import numpy as np

from mostgan.bust.head_masks import HeadMasks
from mostgan.core.errors import EditError
from mostgan.hair.generator import HAIR_CROP_SIZE_PX, HairGenerator, compute_base_color, to_channels_first
from mostgan.hair.orientation import estimate_orientation, generate_strand_noise
from mostgan.hair.style import estimate_hair_style
from mostgan.head.prior import HeadPrior
from mostgan.imaging.arrays import smoothstep
from mostgan.imaging.color import to_log_color
from mostgan.imaging.crop import warp_array
from mostgan.imaging.filters import apply_guided_filter, blur_array
from mostgan.imaging.masks import make_border_mask
from mostgan.imaging.region import ImageRegion
from mostgan.portrait import HairColorTransform, Portrait

_MIN_HAIR_AREA_PX = 150  # in the hair crop
_MIN_DONOR_HAIR_AREA_PX = 1600  # the scalp of a bald head is segmented as up to 1,400 px of hair
_CERTAIN_HAIR_THRESHOLD = 0.8
_INTERIOR_MASK_RANGE = (0.6, 0.95)

# Strands
_ORIENTATION_SIGMA_PX = 6
_STRAND_LENGTH_SCALE = 2
_CONTRAST_RATIO_RANGE = (0.3, 1.3)
_CONTRAST_LOSS_PER_LIGHTENING = 0.3
_STRAND_DIFFERENCE_WEIGHT = 0.6
_DONOR_STRAND_WEIGHT = 0.4

# Matte
_GUIDED_FILTER_RADIUS_PX = 3
_GUIDED_FILTER_EPSILON = 2e-4
_MATTE_LOWER_BOUND_RANGE = (0.75, 1)
_MATTE_UPPER_BOUND_RANGE = (0.02, 0.3)
_MATTE_CONTRAST_RANGE = (0.15, 0.9)
_CROP_BORDER_FADE_PX = (0, 30)
_OPAQUE_SIGMA_PX = 1.5
_OPAQUE_MATTE_RANGE = (0.75, 1)


class _HairMaps(NamedTuple):
    """The channels of `HairColorTransform.maps`, in order."""

    matte: np.ndarray  # (H, W, 1)
    opaque_mask: np.ndarray  # (H, W, 1) where the hair is not mixed with the background
    strand_log_gain: np.ndarray  # (H, W, 1)
    base_log_color: np.ndarray  # (H, W, 3) the hair's low-pass color


def compute_hair_color_transform(
    prior: HeadPrior,
    generator: HairGenerator,
    portrait: Portrait,
    face_index: int,
    donor: Portrait,
    donor_index: int,
    amount: float,
) -> HairColorTransform | None:
    """Return the change by `amount` toward the donor's hair, or None if the target has no hair."""
    crop, mask = _extract_hair_crop(prior, portrait, face_index)
    style = estimate_hair_style(generator, crop, mask)
    if style.area_px < _MIN_HAIR_AREA_PX:
        return None
    donor_crop, donor_mask = _extract_hair_crop(prior, donor, donor_index)
    if (donor_area_px := int((donor_mask > _CERTAIN_HAIR_THRESHOLD).sum())) < _MIN_DONOR_HAIR_AREA_PX:
        raise EditError(
            "the donor's photo shows no hair to take: "
            f"expected at least {_MIN_DONOR_HAIR_AREA_PX} hair pixels, got {donor_area_px}"
        )
    donor_style = estimate_hair_style(generator, donor_crop, donor_mask)
    interior_mask = smoothstep(mask, *_INTERIOR_MASK_RANGE)
    base_log_color = compute_base_color(to_log_color(crop), interior_mask)
    orientation = estimate_orientation(crop, interior_mask, _ORIENTATION_SIGMA_PX)
    orientation /= np.linalg.norm(orientation, axis=2, keepdims=True) + 1e-6
    noise = generate_strand_noise(orientation, np.random.default_rng(0), length_scale=_STRAND_LENGTH_SCALE)
    inputs = [to_channels_first(maps) for maps in (noise, orientation, base_log_color)]
    target_strands = generator(style.code[None], *inputs)[0].mean(0).numpy()
    donor_strands = generator(donor_style.code[None], *inputs)[0].mean(0).numpy()

    # Black hair shows few strands, so the generated strands gain weight as the hair is lightened.
    log_color_offset = donor_style.mean_log_color - style.mean_log_color
    lightening = float(np.clip(log_color_offset.mean(), 0, 1))
    contrast_ratio = float(np.clip(donor_style.contrast / style.contrast, *_CONTRAST_RATIO_RANGE))
    contrast_ratio *= 1 - _CONTRAST_LOSS_PER_LIGHTENING * lightening
    strand_difference = _STRAND_DIFFERENCE_WEIGHT * (donor_strands - contrast_ratio * target_strands)
    strands = strand_difference * (1 - lightening) + _DONOR_STRAND_WEIGHT * lightening * donor_strands

    matte = _compute_hair_matte(crop, mask)
    opaque_mask = smoothstep(blur_array(matte, _OPAQUE_SIGMA_PX), *_OPAQUE_MATTE_RANGE)
    maps = _HairMaps(matte, opaque_mask, amount * strands[..., None], base_log_color)
    return HairColorTransform(
        crop_transform=portrait.cache.details[face_index].matte_layers.crop_transform,
        maps=np.dstack(maps).astype(np.float32),
        hair_style=style,
        residual_color_attenuation=amount * min(1, 2 * lightening),
        log_color_offset=amount * log_color_offset,
        color_slope_offset=amount * (contrast_ratio * donor_style.color_slope - style.color_slope),
    )


def _extract_hair_crop(prior: HeadPrior, portrait: Portrait, face_index: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the head crop (S, S, 3), and its hair mask (S, S) without the beard."""
    photo = portrait.photo
    masks = HeadMasks(prior, portrait.faces[face_index], portrait.cache.details[face_index], photo.pixels.shape)
    crop = masks.crop_transform.crop_image(photo.to_rgb(), HAIR_CROP_SIZE_PX, border=cv2.BORDER_REPLICATE)
    hair_mask = np.minimum(masks.hair_mask, masks.hair_or_headwear_mask) * masks.valid_mask
    return crop.astype(np.float32), cv2.resize(hair_mask, (HAIR_CROP_SIZE_PX, HAIR_CROP_SIZE_PX))


def _compute_hair_matte(crop: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Return (S, S, 1): `mask` (S, S) aligned with the edges of `crop` (S, S, 3)."""
    matte = apply_guided_filter(crop / 255, mask[..., None], _GUIDED_FILTER_RADIUS_PX, _GUIDED_FILTER_EPSILON)
    matte = matte.clip(smoothstep(mask, *_MATTE_LOWER_BOUND_RANGE), smoothstep(mask, *_MATTE_UPPER_BOUND_RANGE))
    border_mask = make_border_mask(HAIR_CROP_SIZE_PX, *_CROP_BORDER_FADE_PX)
    return (smoothstep(matte, *_MATTE_CONTRAST_RANGE) * border_mask)[..., None]


def apply_hair_color(pixels: np.ndarray, transform: HairColorTransform, scale: tuple[float, float]) -> np.ndarray:
    """Return a recolored copy of `pixels` (H, W, 3 or 4), which are the photo resized by `scale`."""
    result, style = pixels.copy(), transform.hair_style
    crop_to_image = transform.crop_transform.get_matrix(HAIR_CROP_SIZE_PX) * np.array(scale)[:, None]
    for tile in ImageRegion.from_crop(crop_to_image, HAIR_CROP_SIZE_PX, pixels.shape).iterate_tiles():
        maps = _warp_hair_maps(transform.maps, tile.get_matrix_to_crop(crop_to_image), tile.shape[::-1])
        tile_pixels = result[tile.slices][..., :3]
        # At its outline, hair is mixed with the background, so its color is taken from the neighborhood.
        log_color = maps.base_log_color + maps.opaque_mask * (to_log_color(tile_pixels) - maps.base_log_color)
        deviation = log_color - style.mean_log_color
        brightness = deviation.mean(2, keepdims=True)
        residual_color = deviation - style.color_slope * brightness
        log_gain = transform.log_color_offset + transform.color_slope_offset * brightness + maps.strand_log_gain
        log_gain = log_gain - transform.residual_color_attenuation * residual_color
        color_change = np.exp(log_color) * np.expm1(log_gain)
        tile_pixels[:] = (tile_pixels + maps.matte * color_change + 0.5).clip(0, 255)
    return result


def _warp_hair_maps(maps: np.ndarray, matrix: np.ndarray, size: tuple[int, int]) -> _HairMaps:
    """Warp `maps` (S, S, 6) to `size`, three channels at a time, and return named views of the result."""
    scalar_maps, base_log_color = (warp_array(half.copy(), matrix, size) for half in np.dsplit(maps, 2))
    matte, opaque_mask, strand_log_gain = np.dsplit(scalar_maps, 3)
    return _HairMaps(matte, opaque_mask, strand_log_gain, base_log_color)
