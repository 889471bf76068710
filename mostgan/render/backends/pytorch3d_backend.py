"""The PyTorch3D rasterizer. It imports nothing from `mostgan`, so it also runs in PyTorch3D's own environment."""

import torch
from pytorch3d.renderer.mesh import rasterize_meshes
from pytorch3d.structures import Meshes
from torch import Tensor


def rasterize_pytorch3d(points: Tensor, triangles: Tensor, shape: tuple[int, int]) -> Tensor:
    """Return the triangle indices (H, W) for projected `points` (V, 3).

    In PyTorch3D's normalized device coordinates +x points left, +y up, and the shorter side runs from -1 to 1.
    """
    height, width = shape
    normalized = (points.new_tensor([width, height]) - 2 * points[:, :2]) / min(shape)
    mesh = Meshes([torch.cat([normalized, points[:, 2:]], 1)], [triangles])
    index_maps = rasterize_meshes(mesh, shape, blur_radius=0.0, faces_per_pixel=1, perspective_correct=True)[0]
    return index_maps[0, :, :, 0].int()
