"""Convert between rotation matrices, Euler angles and rotation vectors."""

import torch
from torch import Tensor
from torch.nn import functional


def euler_angles_to_matrix(angles: Tensor) -> Tensor:
    """Convert `angles` (..., 3), which are yaw, pitch and roll in degrees, to (..., 3, 3) for column vectors.

    Positive yaw rotates the face to the image's right, pitch upwards, and roll clockwise.
    """
    radians = torch.deg2rad(angles)
    cos_yaw, cos_pitch, cos_roll = radians.cos().unbind(-1)
    sin_yaw, sin_pitch, sin_roll = radians.sin().unbind(-1)
    zero, one = torch.zeros_like(cos_yaw), torch.ones_like(cos_yaw)
    yaw, pitch, roll = (
        torch.stack(entries, -1).unflatten(-1, (3, 3))
        for entries in (
            (cos_yaw, zero, sin_yaw, zero, one, zero, -sin_yaw, zero, cos_yaw),
            (one, zero, zero, zero, cos_pitch, sin_pitch, zero, -sin_pitch, cos_pitch),
            (cos_roll, sin_roll, zero, -sin_roll, cos_roll, zero, zero, zero, one),
        )
    )
    return roll @ yaw @ pitch


def matrix_to_euler_angles(matrix: Tensor) -> Tensor:
    """Invert `euler_angles_to_matrix`. Pitch stays within ±90°, so yaw continues past a full profile."""
    sign = torch.where(matrix[..., 2, 2] < 0, -1.0, 1.0)
    yaw = torch.atan2(-matrix[..., 2, 0], sign * torch.hypot(matrix[..., 2, 1], matrix[..., 2, 2]))
    pitch = torch.atan2(-sign * matrix[..., 2, 1], sign * matrix[..., 2, 2])
    roll = torch.atan2(-sign * matrix[..., 1, 0], sign * matrix[..., 0, 0])
    return torch.rad2deg(torch.stack([yaw, pitch, roll], -1))


def matrix_to_rotation_vector(matrix: Tensor) -> Tensor:
    """Convert `matrix` (..., 3, 3) to (..., 3): its axis times its angle, from 0 to π."""
    trace = matrix.diagonal(0, -2, -1).sum(-1, keepdim=True)
    skew = (matrix - matrix.mT)[..., [2, 0, 1], [1, 2, 0]]
    symmetric = matrix + matrix.mT + torch.diag_embed((1 - trace).expand_as(skew))
    # Each row is a multiple of the quaternion. The row with the largest diagonal entry is the best conditioned.
    rows = torch.cat([torch.cat([1 + trace, skew], -1)[..., None, :], torch.cat([skew[..., None], symmetric], -1)], -2)
    quaternion = rows.take_along_dim(rows.diagonal(0, -2, -1).argmax(-1)[..., None, None], -2)[..., 0, :]
    real, imaginary = quaternion.where(quaternion[..., :1] >= 0, -quaternion).split([1, 3], -1)
    return functional.normalize(imaginary, dim=-1) * 2 * torch.atan2(imaginary.norm(dim=-1, keepdim=True), real)


def rotation_vector_to_matrix(vector: Tensor) -> Tensor:
    """Invert `matrix_to_rotation_vector` for one `vector` (3,). The gradient is finite at 0."""
    return torch.linalg.matrix_exp(torch.linalg.cross(torch.eye(3).to(vector), vector.expand(3, 3)))


def rotate_about_axis(vectors: Tensor, axis: Tensor, radians: Tensor) -> Tensor:
    """Rotate `vectors` (..., N, 3) about the unit `axis` (..., 1, 3) by `radians` (..., N, 1): Rodrigues' formula."""
    parallel = axis * (vectors @ axis.mT)
    return parallel + (vectors - parallel) * radians.cos() + torch.linalg.cross(axis, vectors) * radians.sin()
