"""Select the pixels that anonymization replaces.

The landmarks determine the selection. Segmentation masks can only exclude hair and headwear at the face's edge.
"""

from typing import NamedTuple

import numpy as np

from mostgan.core import landmark_indices
from mostgan.editing.texture.face_projection import FaceProjection
from mostgan.imaging.arrays import smoothstep
from mostgan.imaging.crop import rasterize_convex_hull
from mostgan.imaging.filters import blur_array
from mostgan.perception.segmentation import HAIR_MASK_CHANNEL, SKIN_MASK_CHANNEL

_CORE_INDICES = [
    *landmark_indices.EYE_INDICES,
    *landmark_indices.OUTER_LIP_CONTOUR.loop,
    landmark_indices.NOSE_TIP_INDEX,
]
_FEATURE_INDICES = [*_CORE_INDICES, *landmark_indices.BROW_INDICES[0], *landmark_indices.BROW_INDICES[1]]
_JAW_INDICES = [landmark_indices.NOSE_TIP_INDEX, *landmark_indices.FACE_OVAL_INDICES[13:24]]
_HULL_MASK_SIZE_PX = 256

# Fades are over the distance to the convex hull of a set of landmarks, unless they name another origin.
_FEATURE_FADE_MM = (7, 2.5)
_FACE_FADE_MM = (3.5, 1)
_OUTER_SKIN_FADE_MM = (18, 5)
_OUTER_SKIN_PROBABILITY_RANGE = (0.3, 0.8)
_SILHOUETTE_FADE_MM = (0.5, 5.0)  # from the nearest pixel that is not skin
_SILHOUETTE_FACE_FADE_MM = (2, 0.8)

# Glasses
_MAX_LENS_DISTANCE_MM = 10
_MIN_CHEEK_DISTANCE_MM = 30
_LENS_BRIGHTNESS_RATIO_RANGE = (0.6, 0.45)
_GLASSES_EYE_FADE_MM = (36, 30)
_GLASSES_FACE_FADE_MM = (15, 11)

# Hair and headwear
_OCCLUDER_LOG_COLOR_OFFSET = 20
_OCCLUDER_COLOR_DISTANCE_RANGE = (0.12, 0.3)
_OCCLUDER_SKIN_PROBABILITY_RANGE = (0.75, 0.3)
_OCCLUDER_HAIR_PROBABILITY_RANGE = (0.1, 0.4)
_OCCLUDER_EYE_FADE_MM = (22, 30)
_OCCLUDER_GLASSES_SCORE_RANGE = (0.2, 0)
_OCCLUDER_FACE_FADE_MM = (0, 2)
_BEARD_FADE_MM = (4, 0)
_BANGS_HAIR_PROBABILITY_RANGE, _BANGS_CORE_FADE_MM = (0.45, 0.8), (2, 6)  # for hair over the brows


class ReplacementMasks(NamedTuple):
    weight: np.ndarray  # (h, w) the opacity of the new face
    feature_mask: np.ndarray  # (h, w) the facial features and any glasses, which do not have the skin's color
    glasses_mask: np.ndarray  # (h, w)


class _HullDistances(NamedTuple):
    """(h, w) distances to the convex hulls of sets of landmarks."""

    face_mm: np.ndarray
    eyes_mm: np.ndarray
    features_mm: np.ndarray
    core_mm: np.ndarray  # the features without the brows
    jaw_mm: np.ndarray


def compute_replacement_masks(
    projection: FaceProjection, crop_landmarks: np.ndarray, image: np.ndarray, masks: np.ndarray, glasses_score: float
) -> ReplacementMasks:
    """Return the masks for `image` (h, w, 3) and its segmentation `masks` (h, w, 3), at the working size."""
    distances = _HullDistances(
        face_mm=_compute_hull_distance_mm(projection, crop_landmarks),
        eyes_mm=_compute_hull_distance_mm(projection, crop_landmarks[landmark_indices.EYE_INDICES]),
        features_mm=_compute_hull_distance_mm(projection, crop_landmarks[_FEATURE_INDICES]),
        core_mm=_compute_hull_distance_mm(projection, crop_landmarks[_CORE_INDICES]),
        jaw_mm=_compute_hull_distance_mm(projection, crop_landmarks[_JAW_INDICES]),
    )
    feature_mask = smoothstep(distances.features_mm, *_FEATURE_FADE_MM)
    glasses_score = max(glasses_score, _estimate_dark_lens_score(image, distances))
    glasses_mask = smoothstep(distances.eyes_mm, *_GLASSES_EYE_FADE_MM)
    glasses_mask = glasses_mask * smoothstep(distances.face_mm, *_GLASSES_FACE_FADE_MM) * min(1, 2 * glasses_score)

    skin_probability = masks[..., SKIN_MASK_CHANNEL]
    outer_skin_mask = smoothstep(distances.face_mm, *_OUTER_SKIN_FADE_MM) * projection.coverage
    outer_skin_mask *= smoothstep(skin_probability, *_OUTER_SKIN_PROBABILITY_RANGE)
    weight = np.maximum.reduce([smoothstep(distances.face_mm, *_FACE_FADE_MM), outer_skin_mask, glasses_mask])
    # If the features are not labeled as skin, the segmentation has missed the face.
    if feature_mask.any() and np.average(skin_probability, weights=feature_mask) > 0.5:
        skin_color = np.median(image[feature_mask > feature_mask.max() / 2], axis=0)
        blurred_image = blur_array(image, projection.pixels_per_mm)
        occluder_mask = _compute_occluder_mask(blurred_image, skin_color, masks, distances, glasses_score)
        weight *= 1 - occluder_mask
        bangs_mask = smoothstep(masks[..., HAIR_MASK_CHANNEL], *_BANGS_HAIR_PROBABILITY_RANGE) * occluder_mask
        feature_mask *= 1 - bangs_mask * smoothstep(distances.core_mm, *_BANGS_CORE_FADE_MM)

    # Outside the landmarks' hull, the photo's edge against hair or the background is kept: no render matches it.
    silhouette_distance_mm = projection.compute_distance_mm((projection.coverage == 0) | (skin_probability < 0.5))
    interior_mask = smoothstep(silhouette_distance_mm, *_SILHOUETTE_FADE_MM)
    weight *= np.maximum.reduce([interior_mask, smoothstep(distances.face_mm, *_SILHOUETTE_FACE_FADE_MM), glasses_mask])
    return ReplacementMasks(np.maximum(weight, feature_mask), np.maximum(feature_mask, glasses_mask), glasses_mask)


def _compute_hull_distance_mm(projection: FaceProjection, crop_points: np.ndarray) -> np.ndarray:
    hull_mask = rasterize_convex_hull(crop_points, _HULL_MASK_SIZE_PX).astype(np.float32)
    return projection.compute_distance_mm(projection.warp_from_crop(hull_mask) > 0.5)


def _estimate_dark_lens_score(image: np.ndarray, distances: _HullDistances) -> float:
    """Return a score from 0 to 1. Dark lenses reveal glasses whose frame is too thin to detect on the nose."""
    lens_pixels = image[distances.eyes_mm < _MAX_LENS_DISTANCE_MM]
    cheek_pixels = image[(distances.eyes_mm > _MIN_CHEEK_DISTANCE_MM) & (distances.face_mm == 0)]
    if not (lens_pixels.size and cheek_pixels.size):
        return 0.0
    return float(smoothstep(np.median(lens_pixels) / (np.median(cheek_pixels) + 1), *_LENS_BRIGHTNESS_RATIO_RANGE))


def _compute_occluder_mask(
    image: np.ndarray, skin_color: np.ndarray, masks: np.ndarray, distances: _HullDistances, glasses_score: float
) -> np.ndarray:
    """Return (h, w): the hair and headwear to keep, which excludes glasses and a beard."""
    log_ratio = np.log(image + _OCCLUDER_LOG_COLOR_OFFSET) - np.log(skin_color + _OCCLUDER_LOG_COLOR_OFFSET)
    other_color_mask = smoothstep(np.linalg.norm(log_ratio, axis=2), *_OCCLUDER_COLOR_DISTANCE_RANGE)
    outside_face_mask = smoothstep(distances.face_mm, *_OCCLUDER_FACE_FADE_MM)

    hair_mask = smoothstep(masks[..., HAIR_MASK_CHANNEL], *_OCCLUDER_HAIR_PROBABILITY_RANGE)
    no_glasses_mask = smoothstep(np.full_like(hair_mask, glasses_score), *_OCCLUDER_GLASSES_SCORE_RANGE)
    not_glasses_mask = smoothstep(distances.eyes_mm, *_OCCLUDER_EYE_FADE_MM) + no_glasses_mask
    not_skin_mask = smoothstep(masks[..., SKIN_MASK_CHANNEL], *_OCCLUDER_SKIN_PROBABILITY_RANGE)
    occluder_mask = (not_skin_mask * np.maximum(hair_mask, not_glasses_mask)).clip(max=1)
    beard_mask = smoothstep(distances.jaw_mm, *_BEARD_FADE_MM)
    return occluder_mask * np.maximum(other_color_mask, outside_face_mask) * (1 - beard_mask)
