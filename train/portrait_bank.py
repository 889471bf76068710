"""Bake the exemplars of cGOF's hair, clothes and backgrounds. Give it only synthetic portraits, never real people.

python -m train.portrait_bank GENERATED_PORTRAITS... [--out weights]
"""

import argparse
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import torch

from cgof.portrait_bank import (
    BACKGROUND_THUMBNAIL_SIZE_PX,
    LOW_FREQUENCY_SIGMA_FRACTION,
    PORTRAIT_KEYPOINT_INDICES,
    PORTRAIT_TEXTURE_SIZE_PX,
    PortraitBank,
    compute_layout_descriptor,
)
from cgof.space import FIELD_CENTER_MM, FIELD_IMAGE_SIZE_PX
from mostgan import Editor
from mostgan.core import landmark_indices
from mostgan.detail.build import estimate_glasses_score
from mostgan.exemplars.image_bank import compress_image, encode_log_values
from mostgan.imaging.arrays import smoothstep, to_float32
from mostgan.imaging.background import fill_background
from mostgan.imaging.color import to_log_color
from mostgan.imaging.crop import HEAD_CROP_SPAN_RADII, CropTransform, rasterize_convex_hull, warp_array
from mostgan.imaging.filters import apply_guided_filter, blur_array, blur_weighted
from mostgan.imaging.inpainting import inpaint_pull_push
from mostgan.imaging.masks import compute_distance_transform
from mostgan.perception.segmentation import HAIR_MASK_CHANNEL, PERSON_MASK_CHANNEL, SKIN_MASK_CHANNEL
from train.bank_command import analyze_photos, run_bank_command
from train.datasets.frame_photos import estimate_yaw, locate_landmarks
from train.datasets.portrait_views import CLOTHES_FADE_IN_HEIGHTS, fit_portrait_crop, is_cluttered
from train.datasets.selection import select_diverse_indices

_MAX_YAW_DEGREES = 7.0
_MAX_GLASSES_SCORE = 0.3
_MIN_CROP_COVERAGE = 0.8
_MAX_HAIR_FRACTION_ON_FEATURES = 0.03
_FEATURE_INDICES = [
    *landmark_indices.BROW_INDICES[0],
    *landmark_indices.BROW_INDICES[1],
    *landmark_indices.OUTER_LIP_CONTOUR.loop,
]

_MASK_FILTER_RADIUS_PX, _MASK_FILTER_EPSILON = 3, 3e-4
_MASK_LOWER_BOUND_RANGE, _MASK_UPPER_BOUND_RANGE, _MASK_CONTRAST_RANGE = (0.75, 1), (0.02, 0.25), (0.12, 0.88)
_BEARD_INSET_PX = (0, 4)
_BEARD_BELOW_NOSE_BRIDGE_FRACTION = 0.1  # of the image's height
_SOLID_MATTE_RANGE = (0.8, 0.98)
_FACE_INSET_PX = (2, 12)
_BOUNDARY_SIGMA_PX, _BOUNDARY_IMPURITY_RANGE = 3, (0.02, 0.15)
_MAX_BOUNDARY_LOG_DETAIL = 0.12
_CHROMA_PERCENTILE, _MAX_LOG_CHROMA_DETAIL = 99, 0.5

_MAX_BACKGROUND_MATTE, _MIN_BACKGROUND_DISTANCE_PX = 0.05, 14
_BACKGROUND_SIZE_PX, _BACKGROUND_SIGMA_PX = 256, 32
_BACKGROUND_TEXTURE_SIGMA_PX, _MAX_BACKGROUND_CONTRAST = 4, 8
_PORTRAITS_PER_BACKGROUND = 3
_HAIR_LEVEL_WEIGHT = 2  # in the distance between portraits
_DETAIL_JPEG_QUALITY, _MASK_JPEG_QUALITY, _BACKGROUND_JPEG_QUALITY = 85, 70, 92


class BakedPortrait(NamedTuple):
    encoded_detail: bytes
    encoded_masks: bytes
    layout: np.ndarray
    hair_level: float
    keypoints: np.ndarray
    encoded_background: bytes
    background_thumbnail: np.ndarray
    background_score: float  # high if much of it is visible and textured


class _PortraitCrop(NamedTuple):
    image: np.ndarray  # (S, S, 3) float32 from 0 to 255
    masks: np.ndarray  # (S, S, 3) skin, hair and person
    landmarks: np.ndarray  # (478, 2) in image sides


class _Segmentation(NamedTuple):
    class_weights: np.ndarray  # (S, S, 3) hair, skin and clothes, with a sum of 1
    matte: np.ndarray  # (S, S) of the person
    solid_mask: np.ndarray  # (S, S) where no background shows through
    face_inset_px: np.ndarray  # (S, S) the distance inside the landmarks' convex hull


def _crop_portrait(editor: Editor, photo: np.ndarray, landmarks: np.ndarray) -> _PortraitCrop | None:
    """Crop `photo` (H, W, 3) to cGOF's framing. Return None if the head is cut off, occluded or cluttered."""
    size = PORTRAIT_TEXTURE_SIZE_PX
    field_landmarks = editor.prior.interpolate_at_landmarks(editor.prior.mean) - torch.tensor(FIELD_CENTER_MM)
    crop_transform = fit_portrait_crop(field_landmarks, landmarks)
    if crop_transform.compute_valid_mask(photo.shape, size).mean() < _MIN_CROP_COVERAGE:
        return None
    crop_to_photo = crop_transform.get_matrix(size)
    crop_landmarks = crop_transform.map_to_crop(landmarks[:, :2], 1)
    head_transform = CropTransform.from_landmarks(landmarks, HEAD_CROP_SPAN_RADII)
    masks = editor.models.segmentation_network.predict_masks(photo, head_transform)
    masks = warp_array(masks, cv2.invertAffineTransform(head_transform.get_matrix(len(masks))), photo.shape[1::-1])
    masks = warp_array(masks, crop_to_photo, (size, size), border=cv2.BORDER_REFLECT)
    is_feature = rasterize_convex_hull(crop_landmarks[_FEATURE_INDICES], size)
    if masks[is_feature, HAIR_MASK_CHANNEL].mean() > _MAX_HAIR_FRACTION_ON_FEATURES:
        return None
    field_masks = cv2.resize(masks, (FIELD_IMAGE_SIZE_PX,) * 2).transpose(2, 0, 1)
    hair_mask, skin_mask, person_mask = field_masks[[HAIR_MASK_CHANNEL, SKIN_MASK_CHANNEL, PERSON_MASK_CHANNEL]]
    if is_cluttered(hair_mask, skin_mask, person_mask, crop_landmarks):
        return None
    upscaled = cv2.resize(photo, None, fx=2, fy=2, interpolation=cv2.INTER_LANCZOS4)
    image = to_float32(warp_array(upscaled, 2 * crop_to_photo, (size, size), border=cv2.BORDER_REFLECT))
    return _PortraitCrop(image, masks, crop_landmarks)


def _refine_segmentation(crop: _PortraitCrop) -> _Segmentation:
    """Align the masks of `crop` with its edges, and divide the person into hair, skin and clothes."""
    masks = crop.masks.copy()
    masks[..., PERSON_MASK_CHANNEL] = masks.max(2)
    filtered = apply_guided_filter(crop.image / 255, masks, _MASK_FILTER_RADIUS_PX, _MASK_FILTER_EPSILON)
    filtered = filtered.clip(smoothstep(masks, *_MASK_LOWER_BOUND_RANGE), smoothstep(masks, *_MASK_UPPER_BOUND_RANGE))
    skin, hair, matte = smoothstep(filtered, *_MASK_CONTRAST_RANGE).transpose(2, 0, 1)
    face_inset_px = compute_distance_transform(~rasterize_convex_hull(crop.landmarks, PORTRAIT_TEXTURE_SIZE_PX))
    row_fractions = np.linspace(0, 1, PORTRAIT_TEXTURE_SIZE_PX, dtype=np.float32)[:, None]
    beard_top = crop.landmarks[landmark_indices.NOSE_BRIDGE_INDEX, 1] + _BEARD_BELOW_NOSE_BRIDGE_FRACTION
    hair *= 1 - smoothstep(face_inset_px, *_BEARD_INSET_PX) * (row_fractions > beard_top)  # a beard belongs to the face
    unlabeled = (matte - hair - skin).clip(min=0) * (face_inset_px == 0)
    is_clothes = smoothstep(row_fractions, *CLOTHES_FADE_IN_HEIGHTS)
    skin = np.maximum(skin, (face_inset_px > 0) * (1 - hair))
    class_weights = np.dstack([hair + unlabeled * (1 - is_clothes), skin, unlabeled * is_clothes])
    solid_mask = smoothstep(blur_array(matte, 1), *_SOLID_MATTE_RANGE)
    class_weights = inpaint_pull_push(class_weights / (class_weights.sum(2, keepdims=True) + 1e-3), solid_mask)
    return _Segmentation(class_weights, matte, solid_mask, face_inset_px)


def _extract_log_detail(log_image: np.ndarray, segmentation: _Segmentation) -> np.ndarray:
    """Return `log_image` (S, S, 3) minus the low frequencies of each class, and 0 in the face."""
    class_masks = segmentation.class_weights.transpose(2, 0, 1)
    hair_mask, _, clothes_mask = class_masks
    outside_face_mask = 1 - smoothstep(segmentation.face_inset_px, *_FACE_INSET_PX) * (1 - hair_mask)
    sigma_px = LOW_FREQUENCY_SIGMA_FRACTION * PORTRAIT_TEXTURE_SIZE_PX
    low_frequencies = np.zeros_like(log_image)
    for mask in class_masks:
        weights = mask**3 * segmentation.solid_mask * outside_face_mask
        log_mean = to_float32(np.average(log_image, (0, 1), weights + 1e-9))
        low_frequencies += mask[..., None] * np.exp(log_mean + blur_weighted(log_image - log_mean, weights, sigma_px))
    log_detail = (log_image - np.log(low_frequencies + 1e-3)) * outside_face_mask[..., None]
    # Where two classes meet, a bright pixel is a segmentation error.
    impurity = blur_array(1 - np.square(segmentation.class_weights).sum(2), _BOUNDARY_SIGMA_PX)
    boundary_mask = smoothstep(impurity, *_BOUNDARY_IMPURITY_RANGE) * (1 - clothes_mask)
    log_detail -= boundary_mask[..., None] * (log_detail - _MAX_BOUNDARY_LOG_DETAIL).clip(min=0)
    return log_detail


def _bake_background(image: np.ndarray, matte: np.ndarray) -> tuple[bytes, np.ndarray, float]:
    """Return the last three fields of `BakedPortrait`, for the background of `image` outside `matte`."""
    is_background = compute_distance_transform(matte > _MAX_BACKGROUND_MATTE) > _MIN_BACKGROUND_DISTANCE_PX
    background = fill_background(image, is_background)
    background = cv2.resize(background, (_BACKGROUND_SIZE_PX,) * 2, interpolation=cv2.INTER_AREA)
    thumbnail = cv2.resize(background, (BACKGROUND_THUMBNAIL_SIZE_PX,) * 2, interpolation=cv2.INTER_AREA) / 255
    log_background = to_log_color(background)
    log_detail = log_background - blur_array(log_background, _BACKGROUND_SIGMA_PX)
    contrast = abs(image - blur_array(image, _BACKGROUND_TEXTURE_SIGMA_PX))[is_background]
    mean_contrast = contrast.clip(max=_MAX_BACKGROUND_CONTRAST).sum() / is_background.size
    score = float(is_background.mean() ** 2 * mean_contrast**0.5)
    return compress_image(encode_log_values(log_detail), _BACKGROUND_JPEG_QUALITY), thumbnail, score


@torch.no_grad()
def bake_portrait(editor: Editor, photo: np.ndarray) -> BakedPortrait | None:
    """Return None unless `photo` (H, W, 3) shows one whole head from the front, without a hat or glasses."""
    landmarks, _, presence = locate_landmarks(editor, photo)
    if (
        presence < 0.5
        or abs(estimate_yaw(landmarks)) > _MAX_YAW_DEGREES
        or estimate_glasses_score(photo, landmarks) > _MAX_GLASSES_SCORE
        or (crop := _crop_portrait(editor, photo, landmarks)) is None
    ):
        return None
    segmentation = _refine_segmentation(crop)
    log_image = inpaint_pull_push(to_log_color(crop.image), segmentation.solid_mask)
    log_detail = _extract_log_detail(log_image, segmentation)
    log_chroma = np.ptp(log_detail, axis=2)[segmentation.matte > 0.5]
    if np.percentile(log_chroma, _CHROMA_PERCENTILE) > _MAX_LOG_CHROMA_DETAIL:  # saturated blotches are GAN artifacts
        return None
    hair_mask, skin_mask, clothes_mask = segmentation.class_weights.transpose(2, 0, 1)
    return BakedPortrait(
        compress_image(encode_log_values(log_detail), _DETAIL_JPEG_QUALITY),
        compress_image(np.vstack([hair_mask, skin_mask, clothes_mask, segmentation.matte]), _MASK_JPEG_QUALITY),
        compute_layout_descriptor(segmentation.class_weights, segmentation.matte[..., None]),
        float(np.average(log_image.mean(2), None, hair_mask * segmentation.solid_mask + 1e-9)),
        crop.landmarks[PORTRAIT_KEYPOINT_INDICES],
        *_bake_background(crop.image, segmentation.matte),
    )


def bake_bank(portraits: list[BakedPortrait], count: int) -> PortraitBank:
    """Return a bank of `count` diverse `portraits`, and a third as many of the best backgrounds."""
    background_count = max(1, count // _PORTRAITS_PER_BACKGROUND)
    backgrounds = sorted(portraits, key=lambda portrait: -portrait.background_score)[:background_count]
    descriptors = [np.append(portrait.layout, _HAIR_LEVEL_WEIGHT * portrait.hair_level) for portrait in portraits]
    selected = [portraits[index] for index in select_diverse_indices(np.stack(descriptors), count)]
    images = [portrait.encoded_detail for portrait in selected]
    images += [portrait.encoded_masks for portrait in selected]
    images += [portrait.encoded_background for portrait in backgrounds]
    buffers = {
        "layouts": [portrait.layout for portrait in selected],
        "hair_levels": [portrait.hair_level for portrait in selected],
        "keypoints": [portrait.keypoints for portrait in selected],
        "background_thumbnails": [portrait.background_thumbnail for portrait in backgrounds],
    }
    bank = PortraitBank(len(selected), len(images), sum(map(len, images)))
    bank.fill_buffers(buffers, images)
    return bank


def _bake_from_arguments(editor: Editor, args: argparse.Namespace) -> tuple[PortraitBank, int]:
    results = analyze_photos(editor, args.portraits, bake_portrait)
    portraits = [portrait for portrait in results if portrait]
    if not portraits:
        message = f"none of {len(results)} photos shows a whole head from the front, without a hat or glasses"
        raise argparse.ArgumentError(None, message)
    return bake_bank(portraits, args.count), len(results)


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("portraits", type=Path, nargs="+", help="directories, searched recursively")
    parser.add_argument("--count", type=int, default=200, help="the number of portraits in the bank")
    run_bank_command(parser, PortraitBank.name, _bake_from_arguments, argv)


if __name__ == "__main__":
    main()
