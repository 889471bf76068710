"""Sample the head projection and the segmentation masks at the vertices of the image mesh."""

from functools import cached_property

import cv2
import numpy as np

from mostgan.core import landmark_indices
from mostgan.detail.harmonic import compute_mesh_laplacian
from mostgan.detail.projection import HeadProjection
from mostgan.detail.triangulation import Triangulation
from mostgan.head.fit import Head
from mostgan.imaging.arrays import smoothstep
from mostgan.imaging.filters import blur_array
from mostgan.imaging.masks import compute_distance_transform, rasterize_polygon
from mostgan.perception.segmentation import HAIR_MASK_CHANNEL, PERSON_MASK_CHANNEL, SKIN_MASK_CHANNEL

_BACKGROUND_STIFFNESS, _PERSON_STIFFNESS_GAIN = 0.05, 0.95
_MIN_MIRRORING_YAW_DEGREES = 8  # in a more frontal photo, both sides show the same content
_FAR_SIDE_FADE_MM = (-30, 0)  # from the nose bridge
_NEAR_SIDE_FADE_MM = (30, 52)
_NEAR_SIDE_BELOW_EYES_MM = (170, 140)
_GLASSES_FADE_MM = (40, 22)  # from the convex hull of the eyes

# The weight of the head mesh's depth.
_JAW_BELOW_EYES_MM = (15, 65)
_FULL_EXTENT_FAR_SIDE_RANGE = (0.6, 1)
_FACE_INSET_FADE_MM = (1, 16)
_HAIR_BLUR_SIGMA_PX = 5
_HAIR_INSET_MM = 8
_FULL_EXTENT_FACE_MARGIN_MM = 8
_NORMAL_BLUR_SIGMA_PX = 2.5
_NON_SKIN_NORMAL_PENALTY = 0.15
_FRONTAL_NORMAL_Z_RANGE = (0.45, 0.8)
_SKULL_INSET_FADE_MM = (0, 14)
_FULL_EXTENT_SKULL_MARGIN_MM = 6
_OUTLINE_INSET_FADE_MM = (6, 24)
_NON_NEAR_SIDE_OUTLINE_MARGIN_MM = 14
_SEAM_FADE_MM = (16, 4)
_GLASSES_INSET_FADE_MM = (0, 6)


class VertexFeatures:
    """Masks, distances and weights at the N vertices of a triangulation. Arrays are (N,) unless noted."""

    def __init__(
        self,
        projection: HeadProjection,
        head: Head,
        masks: np.ndarray,
        triangulation: Triangulation,
        glasses_score: float,
    ) -> None:
        self.projection = projection
        self.head = head
        self.masks = masks  # (S, S, 3)
        self.triangulation = triangulation
        self.glasses_score = glasses_score
        self.skin_mask, self.hair_mask, self.person_mask = triangulation.sample_bilinear(masks).T
        self.stiffness, self.vertex_areas = compute_mesh_laplacian(
            triangulation.points * projection.mm_per_pixel,
            triangulation.triangles,
            _BACKGROUND_STIFFNESS + _PERSON_STIFFNESS_GAIN * self.person_mask,
        )

    def sample_blurred(self, image: np.ndarray, sigma_px: float) -> np.ndarray:
        """Sample `image` (S, S) at each vertex, after a Gaussian blur."""
        return self.triangulation.sample_bilinear(blur_array(image, sigma_px))

    def compute_distance_mm(self, mask: np.ndarray) -> np.ndarray:
        """Return each vertex's distance to the nearest true pixel of `mask` (S, S)."""
        return self.sample_blurred(compute_distance_transform(mask), 1) * self.projection.mm_per_pixel

    def compute_screening_weights(self, radius_mm: float) -> np.ndarray:
        """Return the weights with which a screened Poisson solution reaches its target within about `radius_mm`."""
        return self.vertex_areas / radius_mm**2

    @cached_property
    def clothes_mask(self) -> np.ndarray:
        return (self.person_mask - self.skin_mask - self.hair_mask).clip(min=0)

    @cached_property
    def is_on_seam(self) -> np.ndarray:
        return self.triangulation.seam_distance_mm == 0

    @cached_property
    def nose_bridge_offset_px(self) -> np.ndarray:
        """The (N, 2) position relative to the nose bridge."""
        return self.triangulation.points - self.projection.landmarks[landmark_indices.NOSE_BRIDGE_INDEX]

    @cached_property
    def beside_nose_mm(self) -> np.ndarray:
        return self.nose_bridge_offset_px[:, 0] * self.projection.mm_per_pixel

    @cached_property
    def below_eyes_mm(self) -> np.ndarray:
        return self.nose_bridge_offset_px[:, 1] * self.projection.mm_per_pixel

    @cached_property
    def skull_distance_mm(self) -> np.ndarray:
        return self.compute_distance_mm(self.projection.skull_mask)

    @cached_property
    def face_distance_mm(self) -> np.ndarray:
        return self.compute_distance_mm(self.projection.face_mask)

    @cached_property
    def face_inset_mm(self) -> np.ndarray:
        """The distance inside the face's outline, which is 0 outside it."""
        return self.compute_distance_mm(~self.projection.face_mask)

    @cached_property
    def person_inset_mm(self) -> np.ndarray:
        """The distance inside the person's outline, which is 0 outside it."""
        return self.compute_distance_mm(self.masks[..., PERSON_MASK_CHANNEL] < 0.5)

    @cached_property
    def far_side_weight(self) -> np.ndarray:
        """The weight of the side that the head's yaw hides."""
        yaw, _, _ = self.head.angles
        weight = smoothstep(self.beside_nose_mm * float(np.sign(yaw)), *_FAR_SIDE_FADE_MM)
        return weight * (abs(yaw) >= _MIN_MIRRORING_YAW_DEGREES)

    @cached_property
    def near_side_weight(self) -> np.ndarray:
        """The weight of each side whose outline a rotation can reveal."""
        weight = smoothstep(abs(self.beside_nose_mm), *_NEAR_SIDE_FADE_MM) * (1 - self.far_side_weight)
        return weight * smoothstep(self.below_eyes_mm, *_NEAR_SIDE_BELOW_EYES_MM)

    @cached_property
    def glasses_mask(self) -> np.ndarray:
        """The (S, S) region that glasses cover, times `glasses_score`."""
        eyes = self.projection.landmarks[landmark_indices.EYE_INDICES]
        hull_mask = rasterize_polygon(cv2.convexHull(eyes)[:, 0], self.projection.surface_z.shape)
        distance_mm = compute_distance_transform(hull_mask) * self.projection.mm_per_pixel
        return self.glasses_score * smoothstep(distance_mm, *_GLASSES_FADE_MM)

    @cached_property
    def mesh_depth_weight(self) -> np.ndarray:
        """The weight of the head mesh in each vertex's depth.

        It ends before the face's sides, so that a rotation stretches the cheek and not the ear or the outline. It
        extends to the edge along the jaw, under glasses, and on the far side, which is mirrored.
        """
        glasses = self.triangulation.sample_bilinear(self.glasses_mask)
        jaw = smoothstep(self.below_eyes_mm, *_JAW_BELOW_EYES_MM)
        full_extent = np.maximum.reduce([jaw, glasses, smoothstep(self.far_side_weight, *_FULL_EXTENT_FAR_SIDE_RANGE)])

        hair = self.sample_blurred(self.masks[..., HAIR_MASK_CHANNEL], _HAIR_BLUR_SIGMA_PX)
        face_inset_mm = self.face_inset_mm - _HAIR_INSET_MM * hair + _FULL_EXTENT_FACE_MARGIN_MM * full_extent
        inside_face = smoothstep(face_inset_mm, *_FACE_INSET_FADE_MM)
        normal_z = self.projection.normals[..., 2] - _NON_SKIN_NORMAL_PENALTY * (1 - self.masks[..., SKIN_MASK_CHANNEL])
        frontal = smoothstep(self.sample_blurred(normal_z, _NORMAL_BLUR_SIGMA_PX), *_FRONTAL_NORMAL_Z_RANGE)

        skull_inset_mm = self.compute_distance_mm(~self.projection.skull_mask) - self.skull_distance_mm
        inside_skull = smoothstep(skull_inset_mm + _FULL_EXTENT_SKULL_MARGIN_MM * full_extent, *_SKULL_INSET_FADE_MM)
        person_inset_mm = self.person_inset_mm + _NON_NEAR_SIDE_OUTLINE_MARGIN_MM * (1 - self.near_side_weight)
        inside_person = smoothstep(person_inset_mm, *_OUTLINE_INSET_FADE_MM)

        near_seam = smoothstep(self.triangulation.seam_distance_mm, *_SEAM_FADE_MM)
        under_glasses = glasses * smoothstep(self.face_inset_mm, *_GLASSES_INSET_FADE_MM)
        interior = inside_skull * inside_person * np.maximum(inside_face, frontal)
        return np.maximum(interior, np.maximum(near_seam, under_glasses))
