"""Radiance fields and depth maps whose renderings have closed forms."""

import torch

from cgof.space import FieldCamera

PAPER_CAMERA = FieldCamera(12, 0.88, 1.12)
FRONTAL_ROTATION = torch.eye(3)[None]


def make_field(compute_density, compute_color=lambda points: points):
    """Return a `RadianceField` from two functions of points (B, N, K, 3)."""

    def evaluate_field(points):
        colors = compute_color(points)

        def query_features(weights):
            return colors if weights is None else (weights[..., None] * colors).sum(2)

        return compute_density(points), query_features

    return evaluate_field


def make_half_space_field(surface_z):
    """Return a field that is opaque where z is below `surface_z`, and empty elsewhere."""
    return make_field(lambda points: 1e6 * (points[..., 2] < surface_z))


def make_depth_map(depth, size=4):
    """Return a constant mesh depth (1, 1, `size`, `size`). A `depth` of 0 means that the rays miss the mesh."""
    return torch.full((1, 1, size, size), depth)
