"""Separate the person from the background, and inpaint the background behind them."""

from dataclasses import dataclass

import cv2
import numpy as np

from mostgan.detail.projection import HeadProjection
from mostgan.imaging.alpha import premultiply_alpha
from mostgan.imaging.arrays import smoothstep
from mostgan.imaging.background import fill_background
from mostgan.imaging.crop import CropTransform
from mostgan.imaging.filters import apply_guided_filter, blur_array
from mostgan.imaging.inpainting import inpaint_pull_push
from mostgan.imaging.masks import compute_distance_transform, make_border_mask
from mostgan.imaging.sampling import make_pixel_centers, sample_array
from mostgan.io.image import Photo
from mostgan.perception.segmentation import HAIR_MASK_CHANNEL, PERSON_MASK_CHANNEL, SKIN_MASK_CHANNEL

MATTE_SIZE_PX = 448  # about one pixel per millimeter
MATTE_ALPHA_CHANNEL, MATTE_HOLE_CHANNEL, MATTE_RELIGHT_CHANNEL = range(3)
_MATTE_SHAPE = (MATTE_SIZE_PX, MATTE_SIZE_PX)

# Isolating one person, in the pixels of the masks.
_PHOTO_EDGE_MARGIN_PX = 2
_COMPONENT_PROBABILITY_THRESHOLD = 0.4
_COMPONENT_FADE_PX = (6, 2)

# Refining the masks.
_GUIDED_FILTER_RADIUS_PX = 3
_GUIDED_FILTER_EPSILON = 4e-4
_LOWER_BOUND_PROBABILITY_RANGE = (0.7, 1.0)
_UPPER_BOUND_PROBABILITY_RANGE = (0.02, 0.25)
_ALPHA_PROBABILITY_RANGE = (0.12, 0.85)
_RELIGHT_PROBABILITY_RANGE = (0.15, 0.8)

# A photo with a transparent background.
_TRANSPARENT_ALPHA_LEVEL = 8
_MIN_TRANSPARENT_FRACTION = 0.02
_PHOTO_ALPHA_FADE_PX = (16, 10)

# Separating the layers.
_PERSON_ALPHA_THRESHOLD = 0.08
_BACKGROUND_MARGIN_PX = 3
_FOREGROUND_ALPHA_RANGE = (0.85, 1)
_HOLE_FADE_PX = (4.5, 1.5)
_BORDER_FADE_PX = (10, 16)


@dataclass(frozen=True, eq=False)
class MatteLayers:
    """The background and foreground of a head crop, and the masks that composite them."""

    crop_transform: CropTransform
    background: np.ndarray  # (S, S, 3 or 4) without the person, premultiplied, from 0 to 255
    foreground: np.ndarray  # likewise the person, extrapolated beyond their outline
    masks: np.ndarray  # (S, S, 3) the person's alpha; where `background` replaces the photo; the relighting weight


def isolate_person_masks(
    masks: np.ndarray, crop_transform: CropTransform, photo: Photo, face_mask: np.ndarray
) -> np.ndarray:
    """Restrict the segmentation `masks` (S, S, 3) to the person who has the bool `face_mask` (S, S)."""
    masks = _replicate_beyond_photo(masks, crop_transform, photo)
    skin, hair, person = (masks[..., index] for index in (SKIN_MASK_CHANNEL, HAIR_MASK_CHANNEL, PERSON_MASK_CHANNEL))
    person[:] = np.maximum(np.maximum(person, hair + skin), face_mask)
    skin[:] = np.maximum(skin, face_mask * (1 - hair))
    _, labels = cv2.connectedComponents((person > _COMPONENT_PROBABILITY_THRESHOLD).astype(np.uint8))
    component_mask = labels == np.bincount(labels[face_mask], minlength=1).argmax()
    return masks.clip(0, 1) * smoothstep(compute_distance_transform(component_mask), *_COMPONENT_FADE_PX)[..., None]


def _replicate_beyond_photo(masks: np.ndarray, crop_transform: CropTransform, photo: Photo) -> np.ndarray:
    """Extend the last pixels of `masks` inside `photo` outward, since the network is not trained beyond its edge."""
    size = len(masks)
    matrix = crop_transform.get_matrix(size)
    margin = np.float32(min(_PHOTO_EDGE_MARGIN_PX * crop_transform.side_length / size, min(photo.size) / 2))
    positions = cv2.transform(make_pixel_centers(size, size), matrix)
    positions = positions.clip(margin, np.array(photo.size, np.float32) - margin)
    return sample_array(masks, cv2.transform(positions, cv2.invertAffineTransform(matrix)))


def build_matte_layers(photo: Photo, projection: HeadProjection, masks: np.ndarray) -> MatteLayers:
    """Split the head crop of `photo` into layers. `masks` (S, S, 3) are in the pixels of `projection`."""
    crop = projection.crop_transform.crop_image(photo.pixels, MATTE_SIZE_PX, border=cv2.BORDER_REFLECT)
    image = premultiply_alpha(crop)
    relight_falloff, headwear_mask = projection.compute_relight_masks()
    alpha, relight_mask = refine_masks(image, masks, headwear_mask)
    if image.shape[2] == 4:
        photo_alpha = image[..., 3]
        if (photo_alpha < _TRANSPARENT_ALPHA_LEVEL).mean() > _MIN_TRANSPARENT_FRACTION:  # the photo is already matted
            alpha = photo_alpha / 255 * smoothstep(compute_distance_transform(alpha > 0.5), *_PHOTO_ALPHA_FADE_PX)
    relight_mask *= cv2.resize(relight_falloff, _MATTE_SHAPE)

    person_distance = compute_distance_transform(alpha > _PERSON_ALPHA_THRESHOLD)
    valid_mask = cv2.resize(projection.valid_mask.astype(np.uint8), _MATTE_SHAPE) > 0
    background = fill_background(image, (person_distance > _BACKGROUND_MARGIN_PX) & valid_mask)
    foreground = inpaint_pull_push(image, smoothstep(blur_array(alpha, 1), *_FOREGROUND_ALPHA_RANGE))
    border_mask = make_border_mask(MATTE_SIZE_PX, *_BORDER_FADE_PX)
    hole_mask = smoothstep(person_distance, *_HOLE_FADE_PX)
    matte_masks = np.dstack([alpha * border_mask, hole_mask * border_mask, relight_mask])
    return MatteLayers(projection.crop_transform, background, foreground, matte_masks)


def refine_masks(image: np.ndarray, masks: np.ndarray, headwear_mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the person's alpha and the relighting mask, at the size of `image` and aligned with its edges."""
    person = masks[..., PERSON_MASK_CHANNEL]
    skin_or_hair = (masks[..., SKIN_MASK_CHANNEL] + masks[..., HAIR_MASK_CHANNEL]).clip(max=1)
    coarse = np.dstack([person, np.maximum(skin_or_hair, person * headwear_mask)])
    refined = apply_guided_filter(image[..., :3] / 255, coarse, _GUIDED_FILTER_RADIUS_PX, _GUIDED_FILTER_EPSILON)
    # Color may move an edge, but may not open holes far inside it or add specks far outside.
    coarse = cv2.resize(coarse, _MATTE_SHAPE)
    lower_bound = smoothstep(coarse, *_LOWER_BOUND_PROBABILITY_RANGE)
    upper_bound = smoothstep(coarse, *_UPPER_BOUND_PROBABILITY_RANGE)
    alpha, relight_mask = cv2.split(refined.clip(lower_bound, upper_bound))
    return smoothstep(alpha, *_ALPHA_PROBABILITY_RANGE), smoothstep(relight_mask, *_RELIGHT_PROBABILITY_RANGE)
