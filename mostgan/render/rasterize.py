"""Find the triangle that is visible at each pixel's center. The result has no gradients."""

import torch
from torch import Tensor

from mostgan.core.errors import MostGanError
from mostgan.core.options import RasterizerName
from mostgan.render.backends.scanline import rasterize_scanline
from mostgan.render.backends.scatter import rasterize_scatter


def rasterize_mesh(
    points: Tensor, triangles: Tensor, shape: tuple[int, int], backend: RasterizerName = "numba",
    device: torch.device | None = None, triangle_mask: Tensor | None = None,
) -> Tensor:  # fmt: skip
    """Return the int32 indices ([B,] H, W) into `triangles` (T, 3) for projected `points` ([B,] V, 3); -1 is empty.

    The result is on `device`, or else on that of `points`. Triangles are two-sided. Those with a corner behind the
    camera are skipped, as are those where `triangle_mask` ([B,] T) is false.
    """
    device, batch = device or points.device, points.detach().float().reshape(-1, *points.shape[-2:])
    mask = torch.ones(len(triangles), dtype=torch.bool) if triangle_mask is None else triangle_mask
    mask = mask.expand(len(batch), -1)
    if backend == "pytorch3d":
        index_maps = torch.stack([_run_pytorch3d(*frame, triangles, shape) for frame in zip(batch, mask, strict=True)])
    else:
        vertices, indices, enabled = (tensor.cpu().contiguous().numpy() for tensor in (batch, triangles, mask))
        if device.type == "cpu":
            index_maps = torch.from_numpy(rasterize_scanline(vertices, indices, enabled, shape))
        else:
            index_maps = rasterize_scatter(vertices, indices, enabled, shape, device)
    return index_maps.to(device).view(*points.shape[:-2], *shape)


def _run_pytorch3d(points: Tensor, triangle_mask: Tensor, triangles: Tensor, shape: tuple[int, int]) -> Tensor:
    try:
        from mostgan.render.backends.pytorch3d_backend import rasterize_pytorch3d
    except ImportError:
        raise MostGanError("PyTorch3D is not installed; docs/rendering.md says how to get it") from None
    degenerate = triangles[:, :1]  # which PyTorch3D skips
    return rasterize_pytorch3d(points, triangles.where(triangle_mask[:, None].to(triangles.device), degenerate), shape)
