"""Solve for the depth, normal and skinning weight of each vertex of the image mesh."""

import cv2
import numpy as np

from mostgan.core import landmark_indices
from mostgan.detail.harmonic import solve_screened_poisson
from mostgan.detail.vertex_features import VertexFeatures
from mostgan.imaging.arrays import smoothstep
from mostgan.imaging.filters import blur_array
from mostgan.imaging.inpainting import inpaint_pull_push
from mostgan.perception.segmentation import HAIR_MASK_CHANNEL, PERSON_MASK_CHANNEL, SKIN_MASK_CHANNEL

_HAIR_BLUR_SIGMA_PX = 6
_MASK_BLUR_SIGMA_PX = 2
_CROWN_BELOW_EYES_MM = (0, -45)
_SILHOUETTE_BELOW_EYES_MM = (70, 130)
_SILHOUETTE_FACE_DISTANCE_MM = (-4, 30)

# The constraint to the head mesh. A `_RADIUS_MM` is an argument of `compute_screening_weights`.
_FACE_RADIUS_MM = 1.2
_NECK_RADIUS_MM = 5
_NECK_SKULL_DISTANCE_MM = (6, 26)
_NECK_SKIN_INSET_MM = (4, 25)
_SEAM_CONSTRAINT_WEIGHT = 10
_MIN_FACE_NORMAL_Z = 0.25
_FACE_DEPTH_BLUR_SIGMA_PX = 1.5
_UNFILTERED_DEPTH_SKULL_DISTANCE_MM = (0, 3)
_VISOR_CLOSING_SIZE_PX = 25
_VISOR_BLUR_SIGMA_PX = 12
_VISOR_OFFSET_MM = 8

# The constraint to the ear plane.
_STRETCHABLE_RADIUS_MM = 24
_RIGID_RADIUS_MM = 8
_THROAT_BELOW_EYES_MM = (70, 100)
_THROAT_RELAXATION = 0.85  # smooths the depth discontinuity under the jaw
_OUTLINE_RADIUS_MM = 5
_OUTLINE_INSET_MM = (9, 3)
_OUTLINE_DISTANCE_MM = (12, 4)
_STRETCHABLE_OUTLINE_RELAXATION = 0.8

# The shape of the ear plane.
_EAR_PLANE_Z_MM = 4
_STRETCHABLE_SETBACK_MM = 14
_MAX_PLANE_YAW_DEGREES = 42
_PLANE_SLOPE_GAIN = 0.8
_PLANE_HALF_WIDTH_MM = 70
_PLANE_SLOPE_BELOW_EYES_MM = (110, 50)
_JAW_OFFSET_MM, _STRETCHABLE_JAW_OFFSET_MM = 10, 20
_JAW_RISE_BELOW_EYES_MM = (30, 80)
_JAW_FALL_BELOW_EYES_MM = (220, 120)
_PLANE_NORMAL_XY, _PLANE_NORMAL_Z = 0.75, 0.65

# The jaw's overhang beyond the neck.
_OVERHANG_DEPTH_GAIN = 1.7  # so that a rotation of 30 degrees removes the overhang
_MAX_OVERHANG_MM = 16
_NECK_ABOVE_CHIN_PX, _NECK_BELOW_CHIN_PX = 25, 15
_NECK_WIDTH_PERCENTILE = 15
_JAWLINE_MARGIN_MM = 4
_OVERHANG_BELOW_EYES_MM = (30, 70)
_OVERHANG_FACE_DISTANCE_MM = (22, 8)

# The vertices that are attached to the skull, and those that are fixed.
_UPPER_HEAD_BELOW_EYES_MM, _UPPER_HEAD_SKULL_DISTANCE_MM = 10, 30
_LOWER_HEAD_BELOW_EYES_MM, _LOWER_HEAD_SKULL_DISTANCE_MM = 55, 28
_FIXED_BORDER_PX = 14
_FIXED_BORDER_MIN_PERSON_PROBABILITY = 0.3
_FIXED_OTHER_FACE_DISTANCE_BOXES, _FIXED_MIN_SKULL_DISTANCE_MM = 0.62, 6
_DETACHED_OTHER_FACE_DISTANCE_BOXES, _DETACHED_MIN_SKULL_DISTANCE_MM = 1.1, 12
_ON_SKULL_DISTANCE_MM = 0.7

# The constraints on the skinning weights.
_ATTACHED_RADIUS_MM = 7
_ON_SKULL_RADIUS_MM = 3
_ON_MESH_RADIUS_MM = 1
_CLOTHES_RELEASE_RADIUS_MM = 14
_SKIN_RELEASE_RADIUS_MM = 42
_FAR_SIDE_RELEASE_RADIUS_MM = 5
_HAIR_RELEASE_RADIUS_MM = 90
_FIXED_CONSTRAINT_WEIGHT = 100
_SKINNING_WEIGHT_FLOOR, _SKINNING_WEIGHT_SPAN = 0.04, 0.95


class DepthSolver(VertexFeatures):
    """The screened Poisson problems over a triangulation's vertex features. Arrays are (N,) unless noted."""

    def solve_surface(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return each vertex's z, its normal (N, 3), and its weight as part of the head's round silhouette."""
        stretchability = self._compute_stretchability()
        mesh_target = np.column_stack(
            [self._compute_mesh_depth(), self.triangulation.sample_bilinear(self.projection.normals)]
        )
        solution = solve_screened_poisson(
            self.stiffness,
            (self._compute_mesh_constraint_weights(), mesh_target),
            (self._compute_ear_plane_constraint_weights(stretchability), self._compute_ear_plane(stretchability)),
        )
        z, normals, mesh_normals = solution[:, 0], solution[:, 1:], mesh_target[:, 1:]

        # Relighting needs the head mesh's normals up to the outline of the face.
        face_mask = self.sample_blurred(self.projection.face_mask.astype(np.float32), _MASK_BLUR_SIGMA_PX)
        normals = normals + (face_mask * self.skin_mask)[:, None] * (mesh_normals - normals)
        normals /= np.linalg.norm(normals, axis=1, keepdims=True) + 1e-6

        roundness = 0.5 + 0.5 * np.maximum(stretchability, smoothstep(self.below_eyes_mm, *_SILHOUETTE_BELOW_EYES_MM))
        outside_face = smoothstep(self.face_distance_mm - self.face_inset_mm, *_SILHOUETTE_FACE_DISTANCE_MM)
        return z, normals, roundness * outside_face

    def _compute_stretchability(self) -> np.ndarray:
        """Return 1 on hair and the crown, which hide a stretch that skin would show, and 0 elsewhere."""
        hair = blur_array(self.masks[..., HAIR_MASK_CHANNEL], _HAIR_BLUR_SIGMA_PX)
        person = blur_array(self.masks[..., PERSON_MASK_CHANNEL], _HAIR_BLUR_SIGMA_PX)
        hair_fraction = self.triangulation.sample_bilinear(hair / (person + 1e-4))
        return np.maximum(hair_fraction, smoothstep(self.below_eyes_mm, *_CROWN_BELOW_EYES_MM))

    def _compute_mesh_depth(self) -> np.ndarray:
        """Return the head mesh's z, smoothed on the skull.

        Glasses get a smooth visor over the eyes and the nose bridge, on which their frames stay straight.
        """
        surface_z = self.projection.surface_z
        frontal_mask = self.projection.skull_mask & (self.projection.normals[..., 2] > _MIN_FACE_NORMAL_Z)
        face_z = blur_array(inpaint_pull_push(surface_z[..., None], frontal_mask)[..., 0], _FACE_DEPTH_BLUR_SIGMA_PX)
        if self.glasses_mask.any():
            kernel = np.ones((_VISOR_CLOSING_SIZE_PX, _VISOR_CLOSING_SIZE_PX), np.uint8)
            visor_z = blur_array(cv2.morphologyEx(face_z, cv2.MORPH_CLOSE, kernel), _VISOR_BLUR_SIGMA_PX)
            face_z += self.glasses_mask * (visor_z + _VISOR_OFFSET_MM - face_z)
        z = self.triangulation.sample_bilinear(face_z)
        outside_skull = smoothstep(self.skull_distance_mm, *_UNFILTERED_DEPTH_SKULL_DISTANCE_MM)
        z += outside_skull * (self.triangulation.sample_bilinear(surface_z) - z)
        return z

    def _compute_mesh_constraint_weights(self) -> np.ndarray:
        neck = self.sample_blurred(self.projection.mesh_mask.astype(np.float32), _MASK_BLUR_SIGMA_PX)
        neck = neck * smoothstep(self.skull_distance_mm, *_NECK_SKULL_DISTANCE_MM)
        neck *= smoothstep(self.compute_distance_mm(self.masks[..., SKIN_MASK_CHANNEL] < 0.5), *_NECK_SKIN_INSET_MM)
        return (
            self.compute_screening_weights(_FACE_RADIUS_MM) * self.mesh_depth_weight**3
            + self.compute_screening_weights(_NECK_RADIUS_MM) * neck
            + _SEAM_CONSTRAINT_WEIGHT * self.is_on_seam
        )

    def _compute_ear_plane_constraint_weights(self, stretchability: np.ndarray) -> np.ndarray:
        off_mesh = 1 - self.mesh_depth_weight
        throat = self.skin_mask * smoothstep(self.below_eyes_mm, *_THROAT_BELOW_EYES_MM) * (1 - self.far_side_weight)
        stretchable_weights = stretchability * self.compute_screening_weights(_STRETCHABLE_RADIUS_MM)
        rigid_weights = (1 - stretchability) * self.compute_screening_weights(_RIGID_RADIUS_MM)
        rigid_weights *= 1 - _THROAT_RELAXATION * throat
        weights = off_mesh**2 * self.person_mask * (stretchable_weights + rigid_weights)

        person_distance_mm = self.compute_distance_mm(self.masks[..., PERSON_MASK_CHANNEL] > 0.5)
        outline = self.near_side_weight * smoothstep(self.person_inset_mm, *_OUTLINE_INSET_MM)
        outline = outline * smoothstep(person_distance_mm, *_OUTLINE_DISTANCE_MM)
        outline_weights = off_mesh * outline * self.compute_screening_weights(_OUTLINE_RADIUS_MM)
        return weights + outline_weights * (1 - _STRETCHABLE_OUTLINE_RELAXATION * stretchability)

    def _compute_ear_plane(self, stretchability: np.ndarray) -> np.ndarray:
        """Return the z and normal (N, 4) beside the skull: the plane of the ears, which rotates with the head."""
        crop_transform, camera = self.projection.crop_transform, self.head.camera
        center_x, _ = crop_transform.map_to_crop(np.array([[camera.x, camera.y]]), len(self.masks))[0]
        lateral_offset_mm = (self.triangulation.points[:, 0] - center_x) * self.projection.mm_per_pixel
        yaw, _, _ = self.head.angles
        slope = -np.tan(np.radians(np.clip(yaw, -_MAX_PLANE_YAW_DEGREES, _MAX_PLANE_YAW_DEGREES)))
        tilt_mm = _PLANE_SLOPE_GAIN * slope * lateral_offset_mm.clip(-_PLANE_HALF_WIDTH_MM, _PLANE_HALF_WIDTH_MM)
        tilt_mm = tilt_mm * smoothstep(self.below_eyes_mm, *_PLANE_SLOPE_BELOW_EYES_MM) * (1 - 0.5 * stretchability)

        jaw_mm = _JAW_OFFSET_MM + _STRETCHABLE_JAW_OFFSET_MM * stretchability
        jaw_mm *= smoothstep(self.below_eyes_mm, *_JAW_RISE_BELOW_EYES_MM)
        jaw_mm *= smoothstep(self.below_eyes_mm, *_JAW_FALL_BELOW_EYES_MM)
        jaw_mm += _OVERHANG_DEPTH_GAIN * self._measure_jaw_overhang().clip(0, _MAX_OVERHANG_MM) * (1 - stretchability)
        z = _EAR_PLANE_Z_MM + tilt_mm + jaw_mm - _STRETCHABLE_SETBACK_MM * stretchability

        outward = self.nose_bridge_offset_px * (1, -1)
        cos, sin = np.cos(crop_transform.angle), np.sin(crop_transform.angle)
        outward = outward @ np.array([[cos, -sin], [sin, cos]]) / (np.linalg.norm(outward, axis=1)[:, None] + 1)
        return np.column_stack([z, _PLANE_NORMAL_XY * outward, np.full_like(stretchability, _PLANE_NORMAL_Z)])

    def _measure_jaw_overhang(self) -> np.ndarray:
        """Return how many mm the side of the jaw extends beyond the narrowest part of the neck."""
        chin_x, chin_y = self.projection.landmarks[landmark_indices.CHIN_INDEX].astype(int).clip(1, len(self.masks) - 1)
        neck_rows = slice(max(chin_y - _NECK_ABOVE_CHIN_PX, 0), chin_y + _NECK_BELOW_CHIN_PX)
        is_background = self.masks[neck_rows, :, PERSON_MASK_CHANNEL] < 0.5
        left_width, right_width = (
            np.percentile(np.pad(side, ((0, 0), (0, 1)), constant_values=True).argmax(1), _NECK_WIDTH_PERCENTILE)
            for side in (is_background[:, chin_x - 1 :: -1], is_background[:, chin_x:])
        )
        offset_x = self.triangulation.points[:, 0] - chin_x
        overhang_px = np.maximum(offset_x - right_width, -offset_x - left_width)
        return (
            (overhang_px * self.projection.mm_per_pixel + _JAWLINE_MARGIN_MM)
            * smoothstep(self.below_eyes_mm, *_OVERHANG_BELOW_EYES_MM)
            * smoothstep(self.face_distance_mm, *_OVERHANG_FACE_DISTANCE_MM)
        )

    def solve_skinning_weights(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the fraction of the skull's motion that each vertex follows, and whether the vertex is fixed.

        The fraction is 1 above the jaw. Below it, it decays slowly on hair and quickly on clothes.
        """
        is_attached, is_fixed = self._classify_vertices()
        is_on_skull = self.skull_distance_mm < _ON_SKULL_DISTANCE_MM
        is_free = ~is_attached & (self.skull_distance_mm > _ON_SKULL_DISTANCE_MM)
        attachment_weights = (
            (is_attached & ~is_fixed) * self.person_mask * self.compute_screening_weights(_ATTACHED_RADIUS_MM)
            + is_on_skull * self.person_mask * self.compute_screening_weights(_ON_SKULL_RADIUS_MM)
            + self.mesh_depth_weight * self.compute_screening_weights(_ON_MESH_RADIUS_MM)
        )
        far_side_weights = self.far_side_weight * self.compute_screening_weights(_FAR_SIDE_RELEASE_RADIUS_MM)
        release_weights = (
            self.clothes_mask * self.compute_screening_weights(_CLOTHES_RELEASE_RADIUS_MM)
            + self.skin_mask * (self.compute_screening_weights(_SKIN_RELEASE_RADIUS_MM) + far_side_weights)
            + self.hair_mask * self.compute_screening_weights(_HAIR_RELEASE_RADIUS_MM)
        )
        release_weights = is_free * release_weights + _FIXED_CONSTRAINT_WEIGHT * is_fixed
        solution = solve_screened_poisson(self.stiffness, (attachment_weights, 1.0), (release_weights, 0.0))
        return ((solution - _SKINNING_WEIGHT_FLOOR) / _SKINNING_WEIGHT_SPAN).clip(0, 1), is_fixed

    def _classify_vertices(self) -> tuple[np.ndarray, np.ndarray]:
        """Return which vertices are attached to the skull, and which are fixed, at the border or by another face."""
        points, skull_distance_mm = self.triangulation.points, self.skull_distance_mm
        other_face_distance = self.triangulation.sample_bilinear(self.projection.other_face_distance)
        is_upper_head = self.below_eyes_mm < _UPPER_HEAD_BELOW_EYES_MM
        is_upper_head &= (self.skin_mask < 0.5) | (skull_distance_mm < _UPPER_HEAD_SKULL_DISTANCE_MM)
        is_lower_head = self.below_eyes_mm < _LOWER_HEAD_BELOW_EYES_MM
        is_lower_head &= (skull_distance_mm < _LOWER_HEAD_SKULL_DISTANCE_MM) | (self.hair_mask > 0.5)
        is_clear_of_other_faces = other_face_distance > _DETACHED_OTHER_FACE_DISTANCE_BOXES
        is_clear_of_other_faces |= skull_distance_mm < _DETACHED_MIN_SKULL_DISTANCE_MM

        is_on_border = np.minimum(points, len(self.masks) - points).min(1) < _FIXED_BORDER_PX
        is_on_border &= self.person_mask > _FIXED_BORDER_MIN_PERSON_PROBABILITY
        is_on_other_face = other_face_distance < _FIXED_OTHER_FACE_DISTANCE_BOXES
        is_on_other_face &= skull_distance_mm > _FIXED_MIN_SKULL_DISTANCE_MM
        return (is_upper_head | is_lower_head) & is_clear_of_other_faces, is_on_border | is_on_other_face
