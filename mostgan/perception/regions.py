"""Compute the face mask and the hair context of an upright face crop."""

import cv2
import numpy as np

from mostgan.core import landmark_indices
from mostgan.imaging.arrays import smoothstep
from mostgan.imaging.crop import FACE_CROP_SPAN_RADII, HEAD_CROP_SPAN_RADII, CropTransform, rasterize_convex_hull
from mostgan.imaging.masks import compute_distance_transform
from mostgan.perception.segmentation import HAIR_MASK_CHANNEL, SKIN_MASK_CHANNEL

_FEATURE_INDICES = [
    *landmark_indices.OUTER_LIP_CONTOUR.loop,
    *landmark_indices.EYE_INDICES,
    landmark_indices.NOSE_TIP_INDEX,
]
_CHIN_INDICES = [landmark_indices.NOSE_TIP_INDEX, *landmark_indices.FACE_OVAL_INDICES[12:25]]

_FEATURE_FADE_CROP_SIDES = (0.06, 0.04)
_OUTLINE_INSET_CROP_SIDES = (0.005, 0.02)
_SKIN_FADE_CROP_SIDES = (0.12, 0.08)
_HAIR_FREE_PROBABILITY_RANGE = (0.7, 0.3)
_SKIN_PROBABILITY_RANGE = (0.5, 0.85)
_SKIN_EROSION_DIVISOR = 96  # the crop's size over the erosion radius

_HAIR_CONTEXT_SPAN_RADII = 5.2
_HAIR_CONTEXT_CROP_SIZE_PX = 64
_HAIR_CONTEXT_GRID_SHAPE = (8, 8)


def center_crop_masks(masks: np.ndarray, size: int, span_radii: float = FACE_CROP_SPAN_RADII) -> np.ndarray:
    """Crop the central `span_radii` face radii of a head crop's `masks` (S, S[, C]), and resize them to `size`."""
    center = len(masks) / 2
    side_length = len(masks) * span_radii / HEAD_CROP_SPAN_RADII
    return CropTransform(center, center, side_length).crop_image(masks, size, fill=0)


def compute_face_mask(landmarks: np.ndarray, masks: np.ndarray) -> np.ndarray:
    """Return the paper's M_f (S, S), from `landmarks` (478, 2) in crop sides and that crop's `masks` (S, S, 2+).

    It includes skin up to slightly beyond the landmarks, and a beard, which `masks` may classify as hair.
    """
    size = len(masks)
    hull_mask = rasterize_convex_hull(landmarks, size)
    chin_mask = rasterize_convex_hull(landmarks[_CHIN_INDICES], size)
    feature_distance = compute_distance_transform(rasterize_convex_hull(landmarks[_FEATURE_INDICES], size)) / size
    hair_free_mask = smoothstep(masks[..., HAIR_MASK_CHANNEL], *_HAIR_FREE_PROBABILITY_RANGE)
    feature_mask = smoothstep(feature_distance, *_FEATURE_FADE_CROP_SIDES) * hair_free_mask
    inset_mask = smoothstep(compute_distance_transform(~hull_mask) / size, *_OUTLINE_INSET_CROP_SIDES)
    inner_mask = np.maximum(feature_mask, chin_mask) * inset_mask

    skin_mask = smoothstep(np.ascontiguousarray(masks[..., SKIN_MASK_CHANNEL]), *_SKIN_PROBABILITY_RANGE)
    kernel_size = size // _SKIN_EROSION_DIVISOR * 2 + 1
    skin_mask = cv2.erode(skin_mask, np.ones((kernel_size, kernel_size), np.uint8))
    near_hull_mask = smoothstep(compute_distance_transform(hull_mask) / size, *_SKIN_FADE_CROP_SIDES)
    return np.maximum(inner_mask, skin_mask * near_hull_mask)


def compute_hair_context(landmarks: np.ndarray, masks: np.ndarray) -> np.ndarray:
    """Return the hair coverage (64,) around the face, excluding any on it. `masks` are those of the head crop."""
    context_landmarks = (landmarks[:, :2] - 0.5) * FACE_CROP_SPAN_RADII / _HAIR_CONTEXT_SPAN_RADII + 0.5
    face_mask = rasterize_convex_hull(context_landmarks, _HAIR_CONTEXT_CROP_SIZE_PX)
    hair_mask = np.ascontiguousarray(masks[..., HAIR_MASK_CHANNEL])
    hair_mask = center_crop_masks(hair_mask, _HAIR_CONTEXT_CROP_SIZE_PX, _HAIR_CONTEXT_SPAN_RADII)
    hair_mask = hair_mask * (compute_distance_transform(face_mask) > 1)
    return cv2.resize(hair_mask, _HAIR_CONTEXT_GRID_SHAPE, interpolation=cv2.INTER_AREA).ravel()
