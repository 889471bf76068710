"""Smooth interpolation over a triangle mesh."""

import numpy as np
from scipy import sparse

from mostgan.render.sparse import factorize_system

_HALF_EDGE_WEIGHT = 0.29  # the cotangent weight in an equilateral triangle


def compute_mesh_laplacian(
    points: np.ndarray, triangles: np.ndarray, conductance: np.ndarray
) -> tuple[sparse.csr_array, np.ndarray]:
    """Return the Laplacian (N, N) of a nearly regular mesh, and the area (N,) of each vertex.

    An edge's weight is proportional to the lower `conductance` (N,) of its vertices.
    """
    starts, ends = triangles.ravel(), np.roll(triangles, 1, 1).ravel()
    weights = _HALF_EDGE_WEIGHT * np.minimum(conductance[starts], conductance[ends])
    adjacency = sparse.coo_array((weights, (starts, ends)), (len(points),) * 2)
    adjacency = (adjacency + adjacency.T).tocsr()
    u, v = (points[triangles[:, corner]] - points[triangles[:, 0]] for corner in (1, 2))
    areas = np.bincount(starts, np.repeat(abs(u[:, 0] * v[:, 1] - u[:, 1] * v[:, 0]) / 6, 3), len(points))
    return (sparse.diags_array(adjacency.sum(1, dtype=float)) - adjacency).tocsr(), areas


def solve_screened_poisson(
    laplacian: sparse.csr_array, *constraints: tuple[np.ndarray, np.ndarray | float]
) -> np.ndarray:
    """Return the smoothest values under soft `constraints`, each a pair of weights (N,) and targets."""
    system = laplacian + sparse.diags_array(sum(weights for weights, _ in constraints) + 1e-7)
    right_hand_side = sum((weights * np.transpose(targets)).T for weights, targets in constraints)
    return factorize_system(system).solve(np.asarray(right_hand_side, float))
