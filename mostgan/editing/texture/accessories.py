"""Segment glasses, headwear and occluders, so that a transfer neither copies the donor's nor erases the target's."""

from dataclasses import astuple
from typing import NamedTuple

import cv2
import numpy as np

from mostgan.analysis.models import Models
from mostgan.core import landmark_indices
from mostgan.detail.layer import Detail
from mostgan.editing.texture.face_projection import FACE_CROP_SIDE_MM, FaceProjection, to_log_skin_color
from mostgan.imaging.arrays import repeat_channels, smoothstep
from mostgan.imaging.color import compute_channel_norm, to_grayscale
from mostgan.imaging.crop import FACE_CROP_SPAN_RADII, CropTransform, rasterize_convex_hull
from mostgan.imaging.filters import blur_array
from mostgan.imaging.inpainting import inpaint_pull_push
from mostgan.imaging.masks import compute_distance_transform
from mostgan.perception.occlusion import OCCLUSION_CROP_SPAN_RADII, OcclusionNetwork
from mostgan.perception.regions import center_crop_masks
from mostgan.perception.segmentation import HAIR_MASK_CHANNEL, PERSON_MASK_CHANNEL, SKIN_MASK_CHANNEL

FRAME_MASK_CHANNEL, OPAQUE_MASK_CHANNEL = range(2)  # in stacked `AccessoryMasks`
_MASK_SIZE_PX = 256
_MM_PER_PIXEL = FACE_CROP_SIDE_MM / _MASK_SIZE_PX
_EYE_LOOPS = [eye.loop for eye in landmark_indices.EYE_CONTOURS]

# Frames are thin, connected structures near the eyes. Contrasts are distances in log color from the local median.
_FRAME_EYE_DISTANCE_MM = (3.5, 34)
_MIN_FRAME_NOSE_DISTANCE_MM = 7
_NOSE_BASE_INDICES = [landmark_indices.NOSE_TIP_INDEX, 4, 48, 278, 98, 327]
_MEDIAN_SIZE_PX = 15
_CONTRAST_SIGMA_PX = 0.7
_MIN_FRAME_CONTRAST = 0.14
_MIN_FRAME_CONTRAST_ON_BROW = 0.55
_BROW_MARGIN_MM = 2.5
_MIN_FRAME_AREA_PX = 30
_FRAME_CLOSING_KERNEL = np.ones((5, 5), np.uint8)  # the median of a thick frame is the frame's own color
_FRAME_FADE_MM = (2.8, 1)

# Dark lenses. Levels are log red values relative to the skin's, because a mirrored lens can be bright in blue.
_LENS_SAMPLE_DISTANCE_MM = (3, 10)  # below the eyes
_LENS_PERCENTILE = 35  # reflections brighten part of a lens
_MAX_LENS_LEVEL, _MAX_LENS_EDGE_LEVEL = -0.6, -0.3
_LENS_EYE_DISTANCE_MM = 18
_LENS_FADE_MM = (8, 1)

# Headwear is above the eyes, thicker than a brow, and far from the skin's chroma.
_MIN_HEADWEAR_EYE_DISTANCE_MM = 8
_MIN_HEADWEAR_CHROMA_DISTANCE = 0.22
_HEADWEAR_OPENING_KERNEL = np.ones((13, 13), np.uint8)
_BRIM_OPENING_KERNEL = np.ones((7, 7), np.uint8)
_MAX_HEADWEAR_SKIN_FRACTION = 0.5
_HEADWEAR_FADE_MM = (22, 0)  # it includes the brim's shadow

# Occluders, such as a hand. A region exceeds the first probability, and somewhere the second.
_OCCLUDER_PROBABILITY, _OCCLUDER_SEED_PROBABILITY = 0.35, 0.75
_OCCLUDER_FADE_MM = (9, 0)

# Interpolation. The median rejects the parts of a frame that the masks miss.
_FILL_CELL_SIZE_MM = 2
_FILL_MEDIAN_SIZE_CELLS = 5


class AccessoryMasks(NamedTuple):
    """Masks (256, 256) in the face crop, from 0 to 1."""

    frames: np.ndarray  # of glasses
    opaque: np.ndarray  # dark lenses and colored headwear, which hide the face


def segment_accessories(
    models: Models, pixels: np.ndarray, scale: float, landmarks: np.ndarray, detail: Detail
) -> AccessoryMasks:
    """Return the masks for `pixels` (H, W, 3 or 4), the photo resized by `scale`. `landmarks` are the photo's."""
    image, transform = pixels[..., :3], _scale_face_crop(detail, scale)
    crop = transform.crop_image(image, _MASK_SIZE_PX, border=cv2.BORDER_REPLICATE)
    crop_landmarks = transform.map_to_crop(scale * landmarks[:, :2], 1)

    eye_distance_mm = _measure_hull_distance_mm(crop_landmarks, *_EYE_LOOPS)
    eye_row = _MASK_SIZE_PX * crop_landmarks[landmark_indices.EYE_CORNER_INDICES, 1].mean()
    is_below_eyes = np.arange(_MASK_SIZE_PX)[:, None] > eye_row
    log_ratio = to_log_skin_color(crop) - to_log_skin_color(detail.skin_color.numpy())
    level = log_ratio[..., 0]
    chroma_distance = compute_channel_norm(log_ratio - repeat_channels(to_grayscale(log_ratio)))
    is_forehead = ~is_below_eyes & (eye_distance_mm > _MIN_HEADWEAR_EYE_DISTANCE_MM)
    opaque_mask = _segment_headwear(detail.masks, is_forehead & (chroma_distance > _MIN_HEADWEAR_CHROMA_DISTANCE))
    if not models.trait_network.estimate_traits(image, scale * landmarks).has_glasses:
        return AccessoryMasks(np.zeros_like(opaque_mask), opaque_mask)

    is_candidate = _select_range(eye_distance_mm, *_FRAME_EYE_DISTANCE_MM)
    is_candidate &= _measure_hull_distance_mm(crop_landmarks, _NOSE_BASE_INDICES) > _MIN_FRAME_NOSE_DISTANCE_MM
    lens_levels = level[is_below_eyes & _select_range(eye_distance_mm, *_LENS_SAMPLE_DISTANCE_MM)]
    if lens_levels.size and np.percentile(lens_levels, _LENS_PERCENTILE) < _MAX_LENS_LEVEL:
        is_lens = (eye_distance_mm < _LENS_EYE_DISTANCE_MM) | (is_candidate & (level < _MAX_LENS_EDGE_LEVEL))
        opaque_mask = np.maximum(opaque_mask, _feather_mask(is_lens, _LENS_FADE_MM))
    return AccessoryMasks(_segment_frames(crop, crop_landmarks, is_candidate), opaque_mask)


def segment_accessories_and_occluders(
    models: Models, pixels: np.ndarray, scale: float, landmarks: np.ndarray, detail: Detail
) -> AccessoryMasks:
    """Return the masks of `segment_accessories`, with hands and other occluders added to `opaque`."""
    frames, opaque = segment_accessories(models, pixels, scale, landmarks, detail)
    occluder_mask = _segment_occluders(models.occlusion_network, pixels[..., :3], _scale_face_crop(detail, scale))
    return AccessoryMasks(frames, np.maximum(opaque, occluder_mask))


def _scale_face_crop(detail: Detail, scale: float) -> CropTransform:
    x, y, side_length, angle = astuple(detail.appearance.crop_transform)
    return CropTransform(scale * x, scale * y, scale * side_length, angle)


def inpaint_frames(projection: FaceProjection, log_gain: np.ndarray, mask: np.ndarray, skin_mask: np.ndarray) -> None:
    """Interpolate `log_gain` (H, W, 3) in place from `skin_mask` across `mask` (h, w)."""
    fill = inpaint_pull_push(projection.resize_to_working_size(log_gain), skin_mask * (1 - mask) ** 2)
    grid_size = [max(2, round(side / projection.pixels_per_mm / _FILL_CELL_SIZE_MM)) for side in mask.shape[::-1]]
    cells = cv2.medianBlur(cv2.resize(fill, grid_size, interpolation=cv2.INTER_AREA), _FILL_MEDIAN_SIZE_CELLS)
    log_gain *= repeat_channels(projection.resize_to_region(1 - mask))
    log_gain += projection.resize_to_region(projection.resize_to_working_size(cells) * repeat_channels(mask))


def _segment_headwear(head_masks: np.ndarray, is_candidate: np.ndarray) -> np.ndarray:
    """Return (256, 256). A brim that crosses the brows is segmented as skin in `head_masks` (S, S, 3)."""
    masks = center_crop_masks(head_masks, _MASK_SIZE_PX)
    is_candidate = is_candidate & (masks[..., PERSON_MASK_CHANNEL] > 0.5)
    opened = cv2.morphologyEx(is_candidate.astype(np.uint8), cv2.MORPH_OPEN, _HEADWEAR_OPENING_KERNEL)
    # Skin under a colored light is a candidate too, so a connected component must be mostly something else.
    _, labels, statistics, _ = cv2.connectedComponentsWithStats(opened)
    skin_areas = np.bincount(labels.ravel(), masks[..., SKIN_MASK_CHANNEL].ravel(), len(statistics))
    is_headwear = skin_areas < _MAX_HEADWEAR_SKIN_FRACTION * statistics[:, cv2.CC_STAT_AREA]
    # The edge of hair is thin once the segmented hair is excluded, and a brim is not.
    is_brim = (labels > 0) & is_headwear[labels] & (masks[..., HAIR_MASK_CHANNEL] < 0.5)
    brim_mask = cv2.morphologyEx(is_brim.astype(np.uint8), cv2.MORPH_OPEN, _BRIM_OPENING_KERNEL)
    return _feather_mask(brim_mask > 0, _HEADWEAR_FADE_MM)


def _segment_occluders(network: OcclusionNetwork, image: np.ndarray, face_crop: CropTransform) -> np.ndarray:
    """Return (256, 256) in `face_crop` of `image` (H, W, 3)."""
    span_ratio = OCCLUSION_CROP_SPAN_RADII / FACE_CROP_SPAN_RADII
    probability = network.predict_occlusion(image, face_crop.scale_side_length(span_ratio))
    margin = round(_MASK_SIZE_PX * (span_ratio - 1) / 2)
    probability = cv2.resize(probability, (_MASK_SIZE_PX + 2 * margin,) * 2)[margin:-margin, margin:-margin]
    _, labels = cv2.connectedComponents((probability > _OCCLUDER_PROBABILITY).view(np.uint8))
    return _feather_mask(np.isin(labels, labels[probability > _OCCLUDER_SEED_PROBABILITY]), _OCCLUDER_FADE_MM)


def _segment_frames(crop: np.ndarray, landmarks: np.ndarray, is_candidate: np.ndarray) -> np.ndarray:
    """Return (256, 256) for a wearer's uint8 `crop`. `landmarks` (478, 2) are in crop side lengths."""
    deviation = to_log_skin_color(crop) - to_log_skin_color(cv2.medianBlur(crop, _MEDIAN_SIZE_PX))
    contrast = blur_array(compute_channel_norm(deviation), _CONTRAST_SIGMA_PX)
    is_brow = _measure_hull_distance_mm(landmarks, *landmark_indices.BROW_INDICES) < _BROW_MARGIN_MM
    is_frame = is_candidate & (contrast > np.where(is_brow, _MIN_FRAME_CONTRAST_ON_BROW, _MIN_FRAME_CONTRAST))
    closed = cv2.morphologyEx(is_frame.astype(np.uint8), cv2.MORPH_CLOSE, _FRAME_CLOSING_KERNEL)
    _, labels, statistics, _ = cv2.connectedComponentsWithStats(closed)
    return _feather_mask((labels > 0) & (statistics[labels, cv2.CC_STAT_AREA] >= _MIN_FRAME_AREA_PX), _FRAME_FADE_MM)


def _select_range(values: np.ndarray, minimum: float, maximum: float) -> np.ndarray:
    return (values > minimum) & (values < maximum)


def _feather_mask(mask: np.ndarray, fade_mm: tuple[float, float]) -> np.ndarray:
    return smoothstep(compute_distance_transform(mask) * _MM_PER_PIXEL, *fade_mm)


def _measure_hull_distance_mm(landmarks: np.ndarray, *index_groups: list[int]) -> np.ndarray:
    """Return (256, 256): the distance to the nearest of the convex hulls of `index_groups` in `landmarks`."""
    hulls = [rasterize_convex_hull(landmarks[indices], _MASK_SIZE_PX) for indices in index_groups]
    return compute_distance_transform(np.logical_or.reduce(hulls)) * _MM_PER_PIXEL
