"""Convert a camera to OpenCV's convention, in which x is right, y is down and z points into the scene."""

import numpy as np
from torch import Tensor

from mostgan.render.camera import Camera

CAMERA_TO_OPENCV_AXES = np.array([1, -1, -1], np.float32)


def compute_opencv_matrices(
    camera: Camera, rotation: Tensor, origin: Tensor | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Return the intrinsics (3, 3) and the extrinsics (4, 4) of `camera.project((points - origin) @ rotation.T)`."""
    focal_length = camera.scale * camera.distance
    intrinsics = np.array([[focal_length, 0, camera.x], [0, focal_length, camera.y], [0, 0, 1]], np.float32)
    extrinsics = np.eye(4, dtype=np.float32)
    extrinsics[:3, :3] = CAMERA_TO_OPENCV_AXES[:, None] * rotation.numpy()
    extrinsics[2, 3] = camera.distance
    if origin is not None:
        extrinsics[:3, 3] -= extrinsics[:3, :3] @ origin.numpy()
    return intrinsics, extrinsics
