"""Convert between a head's pose and the pose encoder's six values.

They are a rotation vector, the origin's offset from the center of the face crop, and the log of the scale.
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mostgan.head.fit import Head
from mostgan.imaging.crop import CropTransform
from mostgan.render.camera import Camera
from mostgan.render.rotation import euler_angles_to_matrix, matrix_to_rotation_vector, rotation_vector_to_matrix

MEAN_FACE_CROP_SIDE_MM = 230.0


def encode_pose(head: Head, crop_transform: CropTransform) -> Tensor:
    """Return the (6,) pose of `head` relative to `crop_transform`."""
    rotation = _compute_crop_rotation(crop_transform).T @ head.rotation
    rotation_vector = matrix_to_rotation_vector(rotation.double()).tolist()
    x, y = crop_transform.map_to_crop(np.array([[head.camera.x, head.camera.y]]), 1)[0] - 0.5
    log_scale = math.log(MEAN_FACE_CROP_SIDE_MM * head.camera.scale / crop_transform.side_length)
    return torch.tensor([*rotation_vector, x, y, log_scale], dtype=torch.float32)


def decode_pose(pose: Tensor) -> tuple[Tensor, Camera]:
    """Return the (3, 3) rotation of `pose` (6,), and the camera of a crop one unit wide. Both are differentiable."""
    rotation_vector, (x, y, log_scale) = pose[:3], pose[3:]
    camera_parameters: Any = (x + 0.5, y + 0.5, log_scale.exp() / MEAN_FACE_CROP_SIDE_MM)
    return rotation_vector_to_matrix(rotation_vector), Camera(*camera_parameters)


def apply_pose(head: Head, pose: Tensor, crop_transform: CropTransform) -> Head:
    """Return `head` with the rotation and camera of `pose` (6,); the inverse of `encode_pose`."""
    rotation, camera = decode_pose(pose)
    x, y = crop_transform.map_to_image(np.array([[float(camera.x), float(camera.y)]]), 1)[0].tolist()
    return replace(
        head,
        rotation=_compute_crop_rotation(crop_transform) @ rotation,
        camera=Camera(x, y, float(camera.scale) * crop_transform.side_length),
    )


def _compute_crop_rotation(crop_transform: CropTransform) -> Tensor:
    return euler_angles_to_matrix(torch.tensor([0, 0, math.degrees(crop_transform.angle)]))
