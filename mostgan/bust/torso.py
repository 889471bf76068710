"""Remove the head from the photo, to make the layer over which the bust is rendered."""

from dataclasses import dataclass

import cv2
import numpy as np

from mostgan.bust.head_masks import HeadMasks
from mostgan.detail.matting import (
    MATTE_ALPHA_CHANNEL,
    MATTE_HOLE_CHANNEL,
    MATTE_RELIGHT_CHANNEL,
    MATTE_SIZE_PX,
    MatteLayers,
)
from mostgan.imaging.alpha import premultiply_alpha
from mostgan.imaging.arrays import smoothstep, to_float32
from mostgan.imaging.background import fill_background, synthesize_background_detail
from mostgan.imaging.filters import blur_array
from mostgan.imaging.inpainting import inpaint_pull_push
from mostgan.imaging.masks import compute_distance_transform, make_border_mask
from mostgan.io.image import Photo

TORSO_CLOTHES_CHANNEL, TORSO_RELIGHT_CHANNEL, TORSO_FIRST_HOLE_CHANNEL = range(3)

_CLOTHES_SIGMA_PX, _CLOTHES_MASK_RANGE, _CLOTHES_TOP_BELOW_CHIN_MM = 1, (0.3, 0.7), -70

# The hole that the head leaves. A margin is a smoothstep range of distances outside a thresholded mask.
_NECK_CUT_MM = 22  # below the chin, where the photo's neck ends and the bust's begins
_NECK_CUT_FADE_MM = (_NECK_CUT_MM, _NECK_CUT_MM - 10)
_SHOULDER_CUT_RISE_MM, _SHOULDER_X_MM = 14, (70, 90)  # beside the neck, no bust replaces the skin
_SKIN_THRESHOLD, _PERSON_THRESHOLD, _HEAD_MARGIN_MM = 0.4, 0.3, (8, 3)
_UPPER_HEAD_BELOW_CHIN_MM = (-60, -75)
_FACE_MARGIN_MM, _CHIN_EXTRA_MARGIN_MM, _CHIN_BELOW_CHIN_MM = (7, 2), 6, (-30, 0)
_HAIR_THRESHOLD, _HAIR_MARGIN_MM = 0.25, (7, 2)
_HAIR_CUT_BELOW_CHIN_MM, _HAIR_CUT_HALF_WIDTH_MM, _HAIR_CUT_SLOPE = (-16, -34), 60, 0.8
_TIED_HAIR_EXTRA_LENGTH_MM = 125
_STRAY_HAIR_THRESHOLD, _STRAY_HAIR_MARGIN_MM = 0.3, (38, 26)
_STRAY_PERSON_MASK_RANGE, _STRAY_BELOW_CHIN_MM = (0.5, 0.2), (20, 0)
_BORDER_FADE_PX = (2, 16)

# Loose hair that stays in place.
_HANGING_BELOW_CHIN_MM, _HANGING_HALF_WIDTH_MM, _HANGING_SLOPE = (-75, -55), 75, 1.6
_HANGING_FACE_MARGIN_MM, _HANGING_X_MM = (3, 10), (45, 65)

# Inpainting.
_MAX_SOURCE_HOLE, _MIN_SOURCE_VALIDITY = 0.05, 0.9
_FOREGROUND_THRESHOLD, _CLOTHES_THRESHOLD, _OPAQUE_THRESHOLD = 0.1, 0.9, 0.95
_BACKGROUND_SIGMA_PX, _BACKGROUND_BLUR_DISTANCE_PX, _BACKGROUND_DETAIL_DISTANCE_PX = 6, (2, 20), (2, 14)
_SHOULDER_MASK_RANGE, _SHOULDER_BELOW_CHIN_MM = (0.5, 0.62), (-45, -20)
_SHOULDER_MARGIN_PX, _SHOULDER_MARGIN_PX_PER_MM = (12, 8), 0.5  # the margin grows below the chin
_MIN_NECK_HALF_WIDTH_MM, _MAX_NECK_HALF_WIDTH_MM = 30, 78
_NECK_TAPER_SLOPE, _NECK_EDGE_FADE_MM, _NECK_TOP_BELOW_CHIN_MM = 0.6, (1, -1), (-60, -50)


@dataclass(frozen=True, eq=False)
class Torso:
    """The photo without its head, in the crop of the `MatteLayers`.

    The channels of `masks` (S, S, 4) are: clothes, which hide the neck; what is relit; and the holes where
    `inpainted_image` replaces the photo, for a rotation to the left and for one to the right.
    """

    inpainted_image: np.ndarray
    masks: np.ndarray


def build_torso(photo: Photo, head_masks: HeadMasks, matte_layers: MatteLayers, loose_weight: float) -> Torso:
    """Remove the head from `photo`. Hair on the shoulders stays if `loose_weight` is 1, and goes if it is 0."""
    clothes = smoothstep(blur_array(head_masks.clothes_mask, _CLOTHES_SIGMA_PX), *_CLOTHES_MASK_RANGE)
    clothes = clothes * (head_masks.below_chin_mm > _CLOTHES_TOP_BELOW_CHIN_MM)
    hole = np.maximum(_compute_head_hole(head_masks, clothes), _compute_hair_hole(head_masks, loose_weight))
    hole = _resize_to_matte(hole * head_masks.target_mask) * make_border_mask(MATTE_SIZE_PX, *_BORDER_FADE_PX)
    # On the side to which the back of the head swings, loose hair still hangs where it did.
    side_holes = [hole * (1 - _compute_hanging_hair_mask(head_masks, loose_weight, side)) for side in (1, -1)]
    clothes = _resize_to_matte(clothes)
    masks = np.dstack([clothes * (1 - hole), matte_layers.masks[..., MATTE_RELIGHT_CHANNEL], *side_holes])
    return Torso(_inpaint_hole(photo, head_masks, matte_layers, hole, clothes), masks)


def _resize_to_matte(image: np.ndarray) -> np.ndarray:
    return cv2.resize(image.astype(np.float32), (MATTE_SIZE_PX, MATTE_SIZE_PX))


def _compute_column_offsets(head_masks: HeadMasks) -> np.ndarray:
    """Return (S,): the signed distance in mm of each column of `head_masks` from the neck's axis."""
    return (np.arange(head_masks.size_px) - head_masks.neck_x) * head_masks.mm_per_pixel


def _compute_head_hole(head_masks: HeadMasks, clothes: np.ndarray) -> np.ndarray:
    """Return the mask of the head above the neck's cut, with a margin. `clothes` are kept."""
    below_chin = head_masks.below_chin_mm
    near_skin = smoothstep(head_masks.measure_distance(head_masks.skin_mask > _SKIN_THRESHOLD), *_HEAD_MARGIN_MM)
    near_person = smoothstep(head_masks.measure_distance(head_masks.person_mask > _PERSON_THRESHOLD), *_HEAD_MARGIN_MM)
    shoulder_weight = smoothstep(abs(_compute_column_offsets(head_masks)), *_SHOULDER_X_MM)
    skin = (
        smoothstep(below_chin + _SHOULDER_CUT_RISE_MM * shoulder_weight, *_NECK_CUT_FADE_MM)
        * near_skin
        * (1 - head_masks.hair_mask)
    )
    upper_head = smoothstep(below_chin, *_UPPER_HEAD_BELOW_CHIN_MM) * near_person
    chin_margin = _CHIN_EXTRA_MARGIN_MM * smoothstep(below_chin, *_CHIN_BELOW_CHIN_MM) * (1 - clothes)
    face = smoothstep(head_masks.face_distance_mm - chin_margin, *_FACE_MARGIN_MM)
    return np.maximum(np.maximum(skin, upper_head) * (1 - clothes), face)


def _compute_hair_hole(head_masks: HeadMasks, loose_weight: float) -> np.ndarray:
    """Return the mask of the hair and headwear that move with the head, with a margin."""
    lateral_mm = (abs(_compute_column_offsets(head_masks)) - _HAIR_CUT_HALF_WIDTH_MM).clip(min=0)
    sheared_mm = head_masks.below_chin_mm - _HAIR_CUT_SLOPE * lateral_mm
    above_cut = smoothstep(sheared_mm - _TIED_HAIR_EXTRA_LENGTH_MM * (1 - loose_weight), *_HAIR_CUT_BELOW_CHIN_MM)
    hair_distance = head_masks.measure_distance(head_masks.hair_mask + head_masks.headwear_mask > _HAIR_THRESHOLD)
    # Stray strands lie well outside the segmented hair.
    strays = (
        above_cut
        * smoothstep(head_masks.measure_distance(head_masks.hair_mask > _STRAY_HAIR_THRESHOLD), *_STRAY_HAIR_MARGIN_MM)
        * smoothstep(head_masks.person_mask, *_STRAY_PERSON_MASK_RANGE)
        * smoothstep(head_masks.below_chin_mm, *_STRAY_BELOW_CHIN_MM)
    )
    return np.maximum(above_cut * smoothstep(hair_distance, *_HAIR_MARGIN_MM), strays)


def _compute_hanging_hair_mask(head_masks: HeadMasks, loose_weight: float, side: int) -> np.ndarray:
    """Return the mask, at the matte's size, of loose hair on the image's right if `side` is 1, or its left if -1."""
    offsets_mm = _compute_column_offsets(head_masks)
    sheared_mm = head_masks.below_chin_mm - _HANGING_SLOPE * (abs(offsets_mm) - _HANGING_HALF_WIDTH_MM).clip(min=0)
    return _resize_to_matte(
        loose_weight
        * smoothstep(sheared_mm, *_HANGING_BELOW_CHIN_MM)
        * smoothstep(head_masks.face_distance_mm, *_HANGING_FACE_MARGIN_MM)
        * smoothstep(side * offsets_mm, *_HANGING_X_MM)
    )


def _inpaint_hole(
    photo: Photo, head_masks: HeadMasks, matte_layers: MatteLayers, hole: np.ndarray, clothes: np.ndarray
) -> np.ndarray:
    """Return the crop of `photo` with `hole` filled by background, and lower down by extended `clothes` and neck."""
    crop = matte_layers.crop_transform.crop_image(photo.pixels, MATTE_SIZE_PX, border=cv2.BORDER_REFLECT)
    image = premultiply_alpha(crop)
    below_chin = _resize_to_matte(head_masks.below_chin_mm)
    validity = _resize_to_matte(head_masks.valid_mask * head_masks.target_mask)
    is_source = (hole < _MAX_SOURCE_HOLE) & (validity > _MIN_SOURCE_VALIDITY)
    is_background = is_source & (matte_layers.masks[..., MATTE_HOLE_CHANNEL] <= _FOREGROUND_THRESHOLD)
    is_clothes = is_source & (cv2.erode(clothes, None) > _CLOTHES_THRESHOLD)
    is_body = is_source & (matte_layers.masks[..., MATTE_ALPHA_CHANNEL] > _OPAQUE_THRESHOLD) & (below_chin > 0)

    result = _inpaint_background(image, is_background, hole > 0)
    shoulders = _compute_shoulder_mask(is_clothes, is_background, below_chin)
    result = result + shoulders * (inpaint_pull_push(image, is_clothes) - result)
    result += _compute_neck_mask(head_masks) * (inpaint_pull_push(image, is_body) - result)
    return result


def _inpaint_background(image: np.ndarray, is_background: np.ndarray, is_hole: np.ndarray) -> np.ndarray:
    background = fill_background(image, is_background)
    distance = compute_distance_transform(is_background)[..., None]
    # Colors that are extrapolated far from the outline form streaks, unless they are blurred.
    blurred = blur_array(background, _BACKGROUND_SIGMA_PX)
    background += smoothstep(distance, *_BACKGROUND_BLUR_DISTANCE_PX) * (blurred - background)
    texture = synthesize_background_detail(image, is_background, is_hole)
    background += texture * smoothstep(distance, *_BACKGROUND_DETAIL_DISTANCE_PX)
    return background


def _compute_shoulder_mask(is_clothes: np.ndarray, is_background: np.ndarray, below_chin_mm: np.ndarray) -> np.ndarray:
    """Return (S, S, 1): `is_clothes`, extended a short distance behind the head."""
    clothes_fraction = inpaint_pull_push(to_float32(is_clothes[..., None]), is_clothes | is_background)
    distance = compute_distance_transform(is_clothes) - _SHOULDER_MARGIN_PX_PER_MM * below_chin_mm.clip(min=0)
    extent = smoothstep(below_chin_mm, *_SHOULDER_BELOW_CHIN_MM) * smoothstep(distance, *_SHOULDER_MARGIN_PX)
    return smoothstep(clothes_fraction, *_SHOULDER_MASK_RANGE) * extent[..., None]


def _compute_neck_mask(head_masks: HeadMasks) -> np.ndarray:
    """Return (S, S, 1): the photo's neck, tapered upward from its cut so that its outline ends behind the bust's."""
    offsets_mm = _compute_column_offsets(head_masks)
    below_cut = head_masks.below_chin_mm - _NECK_CUT_MM
    cut_row = abs(below_cut[:, 0]).argmin()
    skin_mm = head_masks.skin_mask[cut_row] * (abs(offsets_mm) < _MAX_NECK_HALF_WIDTH_MM) * head_masks.mm_per_pixel
    is_left = offsets_mm < 0
    half_width = np.where(is_left, skin_mm[is_left].sum(), skin_mm[~is_left].sum()).clip(min=_MIN_NECK_HALF_WIDTH_MM)
    edge_distance = abs(offsets_mm) - half_width - _NECK_TAPER_SLOPE * below_cut.clip(max=0)
    below_top = smoothstep(head_masks.below_chin_mm, *_NECK_TOP_BELOW_CHIN_MM)
    return _resize_to_matte(smoothstep(edge_distance, *_NECK_EDGE_FADE_MM) * below_top)[..., None]
