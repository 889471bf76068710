"""Decide which pixels around a face belong to it, to an object in front of it, or to a neighbor."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from mostgan.core import landmark_indices
from mostgan.detail.occluder_layer import OccluderLayer
from mostgan.face import Face
from mostgan.imaging.arrays import smoothstep
from mostgan.imaging.crop import HEAD_CROP_SPAN_RADII, CropTransform, rasterize_convex_hull, warp_array
from mostgan.imaging.filters import apply_guided_filter
from mostgan.imaging.masks import compute_distance_transform
from mostgan.perception.box_overlap import BOX_SIZE, compute_box_centers
from mostgan.perception.occlusion import OCCLUSION_CROP_SPAN_RADII, OCCLUSION_MARGIN_CROP_SIDES, OcclusionNetwork

_MAP_SIZE_PX = 320
_MAX_NEIGHBOR_DISTANCE = 1.3  # between the centers of two boxes, over the mean of their longer sides
_HEAD_MARGIN_MM = 32  # beyond the landmarks' hull: hair and ears
_BOUNDARY_FADE_MM = (-1.5, 1.5)
# A region is an occluder if it exceeds the first probability, and somewhere the second.
_REGION_PROBABILITY, _SEED_PROBABILITY = 0.3, 0.75
_MIN_OCCLUDED_AREA_MM2 = 60
_OPACITY_PROBABILITY_RANGE = (0.3, 0.55)
_GUIDED_FILTER_RADIUS_PX, _GUIDED_FILTER_EPSILON = 2, 1e-3
# A region that lies mostly around the eyes is sunglasses or an error, and is replaced with the face.
_GLASSES_DISTANCE_MM, _MAX_GLASSES_FRACTION = 28, 0.75


class NeighborMasks(NamedTuple):
    head_mask: np.ndarray  # (S, S) the heads of other people, in the head crop
    front_layer: OccluderLayer | None  # those of them that are in front of the face


class _FaceMaps(NamedTuple):
    """Maps (S, S) of one face in a crop, which may be another face's."""

    distance_mm: np.ndarray  # to the convex hull of its landmarks
    occlusion: np.ndarray  # the probability of an occluder; 0 far from the hull


def _compute_hull_distance_mm(face: Face, landmarks: np.ndarray, crop: CropTransform) -> np.ndarray:
    distance_px = compute_distance_transform(rasterize_convex_hull(crop.map_to_crop(landmarks, 1), _MAP_SIZE_PX))
    return distance_px.clip(max=_MAP_SIZE_PX) * (crop.side_length / _MAP_SIZE_PX / face.head.camera.scale)


def _compute_face_maps(network: OcclusionNetwork, image: np.ndarray, face: Face, crop: CropTransform) -> _FaceMaps:
    own_crop = CropTransform.from_landmarks(face.landmarks, OCCLUSION_CROP_SPAN_RADII)
    occlusion = network.predict_occlusion(image, own_crop)
    matrix = cv2.invertAffineTransform(own_crop.get_matrix(len(occlusion)))
    matrix = matrix @ np.vstack([crop.get_matrix(_MAP_SIZE_PX), (0, 0, 1)])
    distance_mm = _compute_hull_distance_mm(face, face.landmarks, crop)
    margin_mm = OCCLUSION_MARGIN_CROP_SIDES * own_crop.side_length / face.head.camera.scale
    return _FaceMaps(distance_mm, warp_array(occlusion, matrix, (_MAP_SIZE_PX,) * 2) * (distance_mm < margin_mm))


def _list_neighbors(face: Face, other_faces: Sequence[Face]) -> list[Face]:
    """Return those of `other_faces` whose heads may touch that of `face`."""
    boxes = np.array([face.box, *(other.box for other in other_faces)])
    centers, sides = compute_box_centers(boxes), boxes[:, BOX_SIZE].max(1)
    is_near = np.linalg.norm(centers[1:] - centers[0], axis=1) < _MAX_NEIGHBOR_DISTANCE * (sides[1:] + sides[0]) / 2
    return list(itertools.compress(other_faces, is_near))


def _is_in_front(own: _FaceMaps, other: _FaceMaps) -> bool:
    """Return whether the other face hides more of this one, near where they meet, than the reverse."""
    is_shared = (own.distance_mm < _HEAD_MARGIN_MM) & (other.distance_mm < _HEAD_MARGIN_MM)
    return own.occlusion[is_shared].sum() > other.occlusion[is_shared].sum()


def _align_with_edges(image: np.ndarray, crop: CropTransform, probability: np.ndarray) -> np.ndarray:
    guide = crop.crop_image(image, _MAP_SIZE_PX) / np.float32(255)
    refined = apply_guided_filter(guide, probability[..., None], _GUIDED_FILTER_RADIUS_PX, _GUIDED_FILTER_EPSILON)
    return smoothstep(refined.reshape(probability.shape), *_OPACITY_PROBABILITY_RANGE)


def find_occluders(
    network: OcclusionNetwork, image: np.ndarray, face: Face, other_faces: Sequence[Face] = ()
) -> OccluderLayer | None:
    """Return the objects and heads in front of `face` in `image` (H, W, 3), or None if there are none.

    Of two overlapping faces, the one in front owns the overlap, so that no pixel of it is kept for both.
    """
    crop = CropTransform.from_landmarks(face.landmarks, OCCLUSION_CROP_SPAN_RADII)
    own = _compute_face_maps(network, image, face, crop)
    probability, is_face = own.occlusion.copy(), own.distance_mm == 0
    for neighbor in _list_neighbors(face, other_faces):
        other = _compute_face_maps(network, image, neighbor, crop)
        if _is_in_front(own, other):
            probability[other.distance_mm == 0] = 1
        else:
            probability[is_face & (other.distance_mm == 0)] = 0
    is_near_eyes = (
        _compute_hull_distance_mm(face, face.landmarks[landmark_indices.EYE_INDICES], crop) < _GLASSES_DISTANCE_MM
    )
    label_count, labels = cv2.connectedComponents((probability > _REGION_PROBABILITY).view(np.uint8))
    areas, eye_areas, seed_areas = (
        np.bincount(labels[mask], minlength=label_count)
        for mask in (labels > 0, is_near_eyes, probability > _SEED_PROBABILITY)
    )
    probability *= ((seed_areas > 0) & (eye_areas < _MAX_GLASSES_FRACTION * areas))[labels]
    pixel_area_mm2 = (crop.side_length / _MAP_SIZE_PX / face.head.camera.scale) ** 2
    if probability[is_face].sum() * pixel_area_mm2 < _MIN_OCCLUDED_AREA_MM2:
        return None
    return _create_layer(image, crop, _align_with_edges(image, crop, probability), is_face)


def find_neighbors(
    network: OcclusionNetwork, image: np.ndarray, face: Face, other_faces: Sequence[Face]
) -> NeighborMasks:
    """Return the heads among `other_faces` that touch that of `face`, which an edit of it must not move."""
    crop = CropTransform.from_landmarks(face.landmarks, HEAD_CROP_SPAN_RADII)
    head_mask, front_mask = np.zeros((2, _MAP_SIZE_PX, _MAP_SIZE_PX), np.float32)
    if not (neighbors := _list_neighbors(face, other_faces)):
        return NeighborMasks(head_mask, None)
    own = _compute_face_maps(network, image, face, crop)
    is_face = own.distance_mm == 0
    for neighbor in neighbors:
        other = _compute_face_maps(network, image, neighbor, crop)
        is_head = other.distance_mm < _HEAD_MARGIN_MM
        nearer_mask = smoothstep(own.distance_mm - other.distance_mm, *_BOUNDARY_FADE_MM) * is_head * ~is_face
        if _is_in_front(own, other):
            overlap_mask = _align_with_edges(image, crop, np.maximum(own.occlusion * is_head, other.distance_mm == 0))
            nearer_mask = np.maximum(nearer_mask, overlap_mask)
            front_mask = np.maximum(front_mask, nearer_mask)
        head_mask = np.maximum(head_mask, nearer_mask)
    return NeighborMasks(head_mask, _create_layer(image, crop, front_mask, is_face))


def _create_layer(
    image: np.ndarray, crop: CropTransform, opacity: np.ndarray, is_face: np.ndarray
) -> OccluderLayer | None:
    opacity = opacity * crop.compute_valid_mask(image.shape, _MAP_SIZE_PX)
    return OccluderLayer.from_opacity(image, crop, opacity, is_face) if (opacity[1:-1, 1:-1] > 0.5).any() else None
