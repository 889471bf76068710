"""Rasterize the fitted head in the head crop, from the photo's viewpoint."""

import math
from dataclasses import dataclass

import cv2
import numpy as np
import torch

from mostgan.core import landmark_indices
from mostgan.head.fit import Head
from mostgan.head.prior import HeadPart, HeadPrior
from mostgan.imaging.arrays import smoothstep
from mostgan.imaging.crop import CropTransform
from mostgan.imaging.filters import blur_array
from mostgan.imaging.inpainting import inpaint_pull_push
from mostgan.imaging.masks import compute_distance_transform, rasterize_polygon
from mostgan.imaging.sampling import make_pixel_centers
from mostgan.render.interpolate import fragments, vertex_normals

_MIN_SKULL_SKINNING_WEIGHT = 0.93
_SKULL_FACE_MARGIN_PX = 4
_SKULL_WIDENING_BELOW_LIPS_PX = 10  # above this row, the margin widens
_SKULL_WIDENING_SLOPE = 2
_UNCOVERED_FACE_INSET_PX = 8
_OPENING_MARGIN_PX = 2  # lips and eyelids curl inward here, which the detail must not follow
_NORMAL_BLUR_SIGMA_PX = 1.3
_UPPER_LIP_CENTER_INDEX = landmark_indices.INNER_LIP_CONTOUR.upper[5]
_MAX_OTHER_FACE_DISTANCE_BOXES = 9

# The relighting masks.
_RELIGHT_FADE_MM = (150, 70)  # from the skull
_RELIGHT_BORDER_FADE_PX = (12, 45)
_OTHER_FACE_FADE_BOXES = (0.7, 1.3)
_NEAR_SKULL_FADE_MM = (12, 2)
_HEADWEAR_BELOW_NOSE_MM = (20, -20)
_FACE_BLUR_SIGMA_PX = 1.5


@dataclass(frozen=True, eq=False)
class HeadProjection:
    """Maps of (S, S[, C]) in the head crop. Unless noted, values are inpainted where the mesh is absent."""

    crop_transform: CropTransform
    mm_per_pixel: float
    landmarks: np.ndarray  # (478, 2) in the crop's pixels
    valid_mask: np.ndarray  # bool: inside the photo
    other_face_distance: np.ndarray  # from the center of the nearest other face, in sizes of its box
    face_mask: np.ndarray  # bool: inside the convex hull of the landmarks
    mesh_mask: np.ndarray  # bool: covered by the mesh's skin
    skull_mask: np.ndarray  # bool: that skin belongs to the head, not the neck
    surface_z: np.ndarray  # in camera space
    normals: np.ndarray  # (S, S, 3)
    vertex_indices: np.ndarray  # (S, S, 3) of the mesh; 0 where not covered
    barycentric_weights: np.ndarray  # (S, S, 3) of those vertices; 0 where not covered

    def compute_relight_masks(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the falloff (S, S) of relighting around the head, and the region (S, S) where headwear is relit."""
        rows = np.arange(len(self.surface_z), dtype=np.float32)
        border_fade = smoothstep(np.minimum(rows, rows[::-1]), *_RELIGHT_BORDER_FADE_PX)
        skull_distance_mm = compute_distance_transform(self.skull_mask) * self.mm_per_pixel
        target_person_mask = np.maximum(
            smoothstep(self.other_face_distance, *_OTHER_FACE_FADE_BOXES),
            smoothstep(skull_distance_mm, *_NEAR_SKULL_FADE_MM),
        )
        falloff = smoothstep(skull_distance_mm, *_RELIGHT_FADE_MM) * target_person_mask
        below_nose_mm = (rows[:, None] - self.landmarks[landmark_indices.NOSE_TIP_INDEX, 1]) * self.mm_per_pixel
        headwear_mask = np.maximum(
            smoothstep(below_nose_mm, *_HEADWEAR_BELOW_NOSE_MM),
            blur_array(self.face_mask.astype(np.float32), _FACE_BLUR_SIGMA_PX),
        )
        return falloff * border_fade * border_fade[:, None], headwear_mask


def build_head_projection(
    prior: HeadPrior,
    head: Head,
    landmarks: np.ndarray,
    crop_transform: CropTransform,
    size: int,
    photo_size: tuple[int, int],
    other_boxes: list[tuple[int, int, int, int]],
) -> HeadProjection:
    """Rasterize `head` in a crop of `size` pixels. `photo_size` is (width, height); `other_boxes` bound other faces."""
    vertices = head.compute_posed_vertices(prior)
    points = head.camera.project(vertices)
    points[:, :2] = torch.from_numpy(crop_transform.map_to_crop(points[:, :2].numpy(), size))
    normals = vertex_normals(vertices, prior.get_part_triangles(HeadPart.SKIN, HeadPart.EAR))
    triangles = prior.get_part_triangles(HeadPart.SKIN)  # real ears never align with the model's
    is_front_facing = normals[triangles][..., 2].amax(1) > 0
    visible = fragments(points, triangles[is_front_facing], (size, size), perspective=False)
    attributes = torch.cat([vertices[:, 2:], normals, prior.skinning_weights[:, None]], 1)
    maps = visible.image(visible.interpolate(attributes), torch.nan).numpy()
    z_and_normals, skinning_weights = maps[..., :-1], maps[..., -1]
    mesh_mask = np.isfinite(z_and_normals[..., 0])

    crop_landmarks = crop_transform.map_to_crop(landmarks[:, :2], size)
    face_mask = rasterize_polygon(cv2.convexHull(crop_landmarks)[:, 0], mesh_mask.shape)
    opening_mask = _rasterize_openings(crop_landmarks, size)
    uncovered_face_mask = face_mask & ~mesh_mask & (compute_distance_transform(~face_mask) > _UNCOVERED_FACE_INSET_PX)
    skull_mask = _compute_skull_mask(skinning_weights, face_mask, crop_landmarks) | opening_mask | uncovered_face_mask
    z_and_normals = inpaint_pull_push(np.nan_to_num(z_and_normals), mesh_mask & ~opening_mask)
    return HeadProjection(
        crop_transform=crop_transform,
        mm_per_pixel=crop_transform.side_length / size / head.camera.scale,
        landmarks=crop_landmarks,
        valid_mask=crop_transform.compute_valid_mask(photo_size[::-1], size),
        other_face_distance=_compute_other_face_distance(crop_transform, size, other_boxes),
        face_mask=face_mask,
        mesh_mask=mesh_mask,
        skull_mask=skull_mask,
        surface_z=z_and_normals[..., 0].copy(),
        normals=blur_array(z_and_normals[..., 1:].copy(), _NORMAL_BLUR_SIGMA_PX),
        vertex_indices=visible.image(visible.vertex_indices, 0).numpy(),
        barycentric_weights=visible.image(visible.barycentric_weights).numpy(),
    )


def _rasterize_openings(landmarks: np.ndarray, size: int) -> np.ndarray:
    """Return the bool mask (size, size) of the eyes and the mouth, with a margin."""
    masks = [rasterize_polygon(landmarks[opening.loop], (size, size)) for opening in landmark_indices.OPENING_CONTOURS]
    return compute_distance_transform(np.logical_or.reduce(masks)) < _OPENING_MARGIN_PX


def _compute_skull_mask(skinning_weights: np.ndarray, face_mask: np.ndarray, landmarks: np.ndarray) -> np.ndarray:
    """Return the bool mask (S, S) of the skin that moves with the skull.

    It excludes the throat, which rotates with the skull on the mesh, but stays with the neck on a person.
    """
    below_lips_px = np.arange(len(face_mask), dtype=np.float32)[:, None] - landmarks[_UPPER_LIP_CENTER_INDEX, 1]
    widening_px = _SKULL_WIDENING_SLOPE * (_SKULL_WIDENING_BELOW_LIPS_PX - below_lips_px).clip(min=0)
    is_near_face = compute_distance_transform(face_mask) < _SKULL_FACE_MARGIN_PX + widening_px
    return (skinning_weights > _MIN_SKULL_SKINNING_WEIGHT) & is_near_face


def _compute_other_face_distance(
    crop_transform: CropTransform, size: int, boxes: list[tuple[int, int, int, int]]
) -> np.ndarray:
    """Return the distance (size, size) to the nearest center of `boxes`, in sizes of that box."""
    distance = np.full((size, size), _MAX_OTHER_FACE_DISTANCE_BOXES, np.float32)
    for x, y, width, height in boxes:
        center = (x + width / 2, y + height / 2)
        if math.dist(center, (crop_transform.x, crop_transform.y)) < crop_transform.side_length + 2 * height:
            positions = cv2.transform(make_pixel_centers(size, size), crop_transform.get_matrix(size))
            offsets = (positions - center) / (width, height)
            np.minimum(distance, np.hypot(offsets[..., 0], offsets[..., 1]), out=distance)
    return distance
