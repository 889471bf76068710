"""Run the PyTorch3D backend in another interpreter, because PyTorch3D's builds require an older Python."""

import runpy
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch

_BACKEND_PATH = Path(__file__).resolve().parents[1] / "mostgan" / "render" / "backends" / "pytorch3d_backend.py"


def rasterize_with_pytorch3d(
    python: Path, points: torch.Tensor, triangles: torch.Tensor, shape: tuple[int, int]
) -> tuple[np.ndarray, float]:
    """Return the (H, W) indices of the visible triangles, and the duration in seconds of the faster of two calls."""
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "scene.npz"
        np.savez(path, points=points.numpy(), triangles=triangles.numpy(), shape=shape)
        subprocess.run([python, "-I", __file__, path], check=True)
        with np.load(path) as result:
            return result["triangle_indices"], float(result["seconds"])


def _rasterize_scene_file(path: str) -> None:
    """Replace the scene at `path` with its rasterization."""
    rasterize_scene = runpy.run_path(str(_BACKEND_PATH))["rasterize_pytorch3d"]
    with np.load(path) as scene:
        arguments = torch.tensor(scene["points"]), torch.tensor(scene["triangles"]), tuple(scene["shape"].tolist())
    durations = []
    for _ in range(2):
        start = time.perf_counter()
        triangle_indices = rasterize_scene(*arguments)
        durations.append(time.perf_counter() - start)
    np.savez(path, triangle_indices=triangle_indices.numpy(), seconds=min(durations))


if __name__ == "__main__":
    _rasterize_scene_file(sys.argv[1])
