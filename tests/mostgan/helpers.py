"""Image comparison, landmark measurement and a reference rasterizer."""

import numpy as np
import torch


def compute_abs_difference(first_image, second_image):
    return np.abs(np.asarray(first_image).astype(int) - np.asarray(second_image))


def detect_edited_landmarks(editor, portrait, edit):
    """Return the landmarks (478, 2), in millimeters, that are detected in the result of `edit`."""
    (face,) = editor.analyze(editor.edit(portrait, edit)).faces
    return face.landmarks[:, :2] / portrait.faces[0].head.camera.scale


def make_random_triangles(seed, triangle_count=30):
    """Return the screen points (3 T, 3) and the indices (T, 3) of disconnected triangles."""
    generator = torch.Generator().manual_seed(seed)
    unit_points = torch.rand(3 * triangle_count, 3, generator=generator)
    points = unit_points * torch.tensor([70, 50, 5]) + torch.tensor([-10, -10, 1])
    return points, torch.arange(3 * triangle_count).view(-1, 3)


def rasterize_brute_force(points, triangles, shape):
    """Return the index of the nearest triangle at each pixel of `shape`, or -1 where there is none."""
    y, x = np.mgrid[: shape[0], : shape[1]] + 0.5
    corners = points.double().numpy()[triangles]
    homogeneous_corners = np.concatenate([corners[..., :2], np.ones_like(corners[..., :1])], -1)
    barycentrics = np.stack([x, y, np.ones_like(x)], -1) @ np.linalg.inv(homogeneous_corners)[:, None]
    inverse_depths = (barycentrics / corners[:, None, None, :, 2]).sum(-1) * (barycentrics >= 0).all(-1)
    return np.where(inverse_depths.max(0) > 0, inverse_depths.argmax(0), -1)
