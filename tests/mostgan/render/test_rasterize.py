import os
from pathlib import Path

import numpy as np
import pytest
import torch

from benchmarks.pytorch3d_reference import rasterize_with_pytorch3d
from mostgan.render.camera import Camera
from mostgan.render.rasterize import rasterize_mesh
from mostgan.render.rotation import euler_angles_to_matrix
from tests.mostgan.helpers import make_random_triangles, rasterize_brute_force


@pytest.mark.parametrize("seed", range(4))
def test_visibility_matches_brute_force_reference(seed):
    points, triangles = make_random_triangles(seed)
    expected = rasterize_brute_force(points, triangles, (31, 47))
    assert np.array_equal(rasterize_mesh(points, triangles, (31, 47)), expected)


@pytest.mark.parametrize(("yaw", "shape"), [(0, (96, 128)), (70, (128, 80))])
def test_visibility_matches_pytorch3d(editor, yaw, shape):
    if "MOSTGAN_PYTORCH3D" not in os.environ:
        pytest.skip("set MOSTGAN_PYTORCH3D to a Python interpreter that has PyTorch3D")
    rotation = euler_angles_to_matrix(torch.tensor([yaw, 10.0, 5]))
    points = Camera(45.3, 50.1, 0.45).project(editor.prior.mean @ rotation.T)
    triangles = editor.prior.triangles.long()
    expected, _ = rasterize_with_pytorch3d(Path(os.environ["MOSTGAN_PYTORCH3D"]), points, triangles, shape)
    actual = rasterize_mesh(points, triangles, shape).numpy()
    assert (actual >= 0).mean() > 0.3
    assert (actual == expected).mean() > 0.999


def test_invalid_and_degenerate_triangles_are_culled():
    points = torch.tensor([[0, 0, 1], [9, 0, 1], [0, 9, 1], [np.nan, 0, 1], [5, 5, -1], [1e30, -1e30, 1]])
    assert (rasterize_mesh(points, torch.tensor([[0, 1, 3], [0, 1, 4], [0, 1, 1], [0, 1, 5]]), (8, 8)) == -1).all()
