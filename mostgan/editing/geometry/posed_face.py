"""The geometry and the lighting of an edited face, independent of resolution."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from mostgan.core.edit import Edit
from mostgan.detail.layer import Detail
from mostgan.editing.geometry.expression import (
    ExpressionDeformation,
    compute_expression_deformation,
    compute_shape_deformation,
)
from mostgan.editing.geometry.eye_contact import compute_eye_contact_shift
from mostgan.editing.geometry.lights import resolve_lights
from mostgan.editing.geometry.relighting import LitSurface, apply_subsurface_tint, compute_relighting
from mostgan.editing.geometry.rotation import HeadRotation
from mostgan.face import Face
from mostgan.head.fit import Head
from mostgan.head.prior import HeadPrior
from mostgan.portrait import FaceOverrides

_PHOTO_LIGHT_CONFIDENCE = 0.5  # that light is an estimate, and partly skin color


@dataclass(frozen=True, eq=False)
class PosedFace:
    """One face in B frames."""

    prior: HeadPrior
    head: Head  # with any change of shape
    detail: Detail
    expression: ExpressionDeformation
    rotation: HeadRotation
    head_offsets: Tensor  # (B, V, 3) from the photo's head mesh, in head space
    points: Tensor  # (B, N, 3) of the image mesh, in camera space
    gain: Tensor  # (B, N, 3) on photo values
    highlight: Tensor  # (B, N, 3)
    is_reshaped: bool

    def compute_head_vertices(self) -> Tensor:
        """Return the head's mesh (B, V, 3) in head space."""
        return self.head.compute_expressed_vertices(self.prior) + self.expression.head_offsets


def pose_face(
    prior: HeadPrior,
    face: Face,
    overrides: FaceOverrides,
    detail: Detail,
    edits: Sequence[Edit],
    gaze_rotations: Tensor | None = None,
) -> PosedFace:
    """Return `face` in one frame for each of `edits`.

    `gaze_rotations` (B, 3, 3) replace the edits' own for aiming the gaze, if the result is rotated afterward.
    """
    mesh, head = detail.image_mesh, face.head
    rotation = HeadRotation.from_edits(head, edits, overrides.rotation_degrees)
    rotations = (rotation.matrix if gaze_rotations is None else gaze_rotations) @ head.rotation
    lens_shifts_mm = [
        compute_eye_contact_shift(prior, head, detail.eyeballs.values(), matrix)
        if edit.look_at_camera
        else torch.zeros(2)
        for edit, matrix in zip(edits, rotations, strict=True)
    ]
    expression = compute_expression_deformation(prior, head, mesh, edits, overrides, torch.stack(lens_shifts_mm))
    points, normals = mesh.points + expression.point_offsets, mesh.normals + expression.normal_offsets
    head_offsets = expression.head_offsets
    if overrides.shape_offsets is not None:
        point_offsets, normal_offsets = compute_shape_deformation(prior, head, mesh, overrides.shape_offsets[None])
        points, normals = points + point_offsets, normals + normal_offsets
        head_offsets = head_offsets + overrides.shape_offsets
        head = replace(head, neutral_vertices=head.neutral_vertices + overrides.shape_offsets)
    points = rotation.transform_image_mesh(mesh, points)

    lights = resolve_lights(detail, edits, overrides.light)
    light_confidence = _PHOTO_LIGHT_CONFIDENCE + (1 - _PHOTO_LIGHT_CONFIDENCE) * lights.key_weight
    normals = rotation.rotate_normals(mesh, normals, light_confidence)
    metering_weight = mesh.skin_mask * mesh.skinning_weights * (1 - mesh.silhouette_weight)
    surface = LitSurface(
        points,
        mesh.opaque_triangles,
        mesh.normals,
        normals,
        mesh.skin_mask,
        metering_weight,
        lambda: detail.shadows.relative_shading,
    )
    gain, highlight = compute_relighting(detail, surface, lights)
    creases = apply_subsurface_tint(expression.crease_log_gain.exp(), detail.colorfulness * mesh.skin_mask)
    is_reshaped = overrides.shape_offsets is not None
    return PosedFace(
        prior, head, detail, expression, rotation, head_offsets, points, gain * creases, highlight, is_reshaped
    )
