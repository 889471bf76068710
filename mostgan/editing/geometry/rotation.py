"""Rotate the head about the top of the spine."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from mostgan.core.edit import Edit
from mostgan.core.errors import EditError
from mostgan.detail.image_mesh import ImageMesh
from mostgan.head.fit import Head
from mostgan.imaging.arrays import smoothstep
from mostgan.render.rotation import euler_angles_to_matrix

MAX_PITCH_ROLL_DEGREES = 60
#: The largest yaw change that the image mesh renders alone; and the largest if it reveals a side that the photo hides.
_MAX_MESH_YAW_DEGREES, _MAX_REVEALING_YAW_DEGREES = 30.0, 8.0
_HIDDEN_SIDE_YAW_DEGREES = (6, 22)  # of the photo, over which the second limit replaces the first
#: Beyond the limit: the ranges over which the bust replaces the image mesh, and over which it gains its depth.
_BUST_FADE_DEGREES, _BUST_DEPTH_FADE_DEGREES = (0.01, 6), (0.01, 14)
#: The image mesh has no sides to reveal, so at full depth a face looks over-rotated and its cheek stretched. The
#: parallax of what lies in front of the cheeks is therefore reduced.
_PARALLAX_REDUCTION, _CHEEK_DEPTH_MM = 0.3, 60.0
_PIVOT_MM = torch.tensor([0.0, -38.0, 0.0])  # in head space


class TargetPose(NamedTuple):
    angles: tuple[float, ...]  # yaw, pitch and roll in degrees
    outward_fraction: float  # of the yaw change, which rotates the face further from the camera than the photo has it
    bust_weight: float  # 0 to 1: how far the bust has replaced the image mesh
    bust_depth_weight: float  # 0 to 1: how far the bust has its true depth


def resolve_target_pose(head: Head, edit: Edit, offset_degrees: tuple[float, ...]) -> TargetPose:
    """Return the pose that `edit` requests, after `offset_degrees` are added to the angles of `head`."""
    starts = [(angle + offset) * (1 - edit.frontal) for angle, offset in zip(head.angles, offset_degrees, strict=True)]
    angles = tuple(
        start if requested is None else requested if edit.absolute else start + requested
        for start, requested in zip(starts, (edit.yaw, edit.pitch, edit.roll), strict=True)
    )
    yaw_change, *other_changes = (target - source for target, source in zip(angles, head.angles, strict=True))
    if (degrees := max(map(abs, other_changes))) > MAX_PITCH_ROLL_DEGREES:
        raise EditError(
            f"that pose needs {degrees:.0f} degrees of pitch or roll, and the limit is {MAX_PITCH_ROLL_DEGREES}"
        )
    outward_fraction = max(abs(angles[0]) - abs(head.angles[0]), 0) / max(abs(yaw_change), 1e-6)
    revealing_weight = smoothstep(-np.sign(yaw_change) * head.angles[0], *_HIDDEN_SIDE_YAW_DEGREES)
    excess = abs(yaw_change) - _MAX_MESH_YAW_DEGREES
    excess += (_MAX_MESH_YAW_DEGREES - _MAX_REVEALING_YAW_DEGREES) * revealing_weight
    weights = (float(smoothstep(excess, *fade)) for fade in (_BUST_FADE_DEGREES, _BUST_DEPTH_FADE_DEGREES))
    return TargetPose(angles, outward_fraction, *weights)


@dataclass(frozen=True, eq=False)
class HeadRotation:
    """One rotation per frame, in camera space. The weights are those of `TargetPose`."""

    matrix: Tensor  # (B, 3, 3)
    pivot: Tensor  # (3,)
    outward_fraction: Tensor  # (B,)
    bust_weight: Tensor  # (B,)
    bust_depth_weight: Tensor  # (B,)

    @staticmethod
    def from_edits(head: Head, edits: Sequence[Edit], offset_degrees: tuple[float, ...]) -> "HeadRotation":
        angles, *weights = zip(*(resolve_target_pose(head, edit, offset_degrees) for edit in edits), strict=True)
        matrices = euler_angles_to_matrix(torch.tensor([head.angles, *angles], dtype=torch.float64))
        relative = (matrices[1:] @ matrices[0].T).float()
        return HeadRotation(relative, head.rotation @ _PIVOT_MM, *torch.tensor(weights, dtype=torch.float32))

    @property
    def is_rightward(self) -> Tensor:
        """(B,): whether the face moves towards the image's right."""
        return self.matrix[:, 0, 2] > 0

    def transform_points(self, points: Tensor) -> Tensor:
        """Return (B, N, 3): `points` ([B,] N, 3) that are rigidly attached to the skull, after the rotation."""
        rotated = (points - self.pivot) @ self.matrix.mT + self.pivot
        reduction = _PARALLAX_REDUCTION * self.outward_fraction * self.matrix[:, 0, 2]
        rotated[..., 0] -= reduction[:, None] * (points[..., 2] - _CHEEK_DEPTH_MM).clamp(min=0)
        return rotated

    def transform_image_mesh(self, mesh: ImageMesh, points: Tensor) -> Tensor:
        """Return (B, N, 3): the vertices `points` ([B,] N, 3) of `mesh`, after linear blend skinning.

        A flat edge narrows as it rotates, but the outline of a round head does not. Silhouette vertices therefore take
        only the in-plane part of the rotation.
        """
        planar = self.matrix[:, :2, :2]
        left, _, right = torch.linalg.svd(planar)
        correction = (points - self.pivot)[..., :2] @ (left @ right - planar).mT
        rotated = self.transform_points(points)
        rotated[..., :2] += mesh.silhouette_weight[:, None] * correction
        return points + mesh.skinning_weights[:, None] * (rotated - points)

    def rotate_normals(self, mesh: ImageMesh, normals: Tensor, strength: Tensor) -> Tensor:
        """Return the `normals` (B, N, 3) of `mesh` after the fraction `strength` (B,) of the rotation."""
        weights = strength[:, None] * mesh.skinning_weights * (1 - mesh.silhouette_weight)
        return functional.normalize(normals.lerp(normals @ self.matrix.mT, weights[..., None]), dim=-1)
