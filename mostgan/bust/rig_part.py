"""`RigPart`: one mesh of a rigged head, in its rest state and under each action."""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np
import torch
from scipy import sparse

from mostgan.render.interpolate import vertex_normals


class Joint(IntEnum):
    ROOT = 0
    NECK = 1
    HEAD = 2
    RIGHT_EYE = 3
    LEFT_EYE = 4


@dataclass(frozen=True, eq=False)
class RigPart:
    """A mesh of V vertices. Its 53 states are the rest state, and then each of `ACTIONS` at full strength."""

    points: np.ndarray  # (53, V, 3) in head space
    normals: np.ndarray  # (53, V, 3)
    triangles: np.ndarray  # (T, 3)
    joint_weights: np.ndarray  # (V, 5) for each `Joint`
    appearance: np.ndarray  # (V, 2) texture coordinates, or (V, 3) gamma-encoded colors from 0 to 1

    def select_vertices(self, indices: np.ndarray, triangles: np.ndarray) -> "RigPart":
        """Return the part of the vertices `indices`, to which `triangles` refer."""
        points, normals = self.points[:, indices], self.normals[:, indices]
        return RigPart(points, normals, triangles, self.joint_weights[indices], self.appearance[indices])

    def remove_unused_vertices(self) -> "RigPart":
        indices, corners = np.unique(self.triangles, return_inverse=True)
        return self.select_vertices(indices, corners.reshape(-1, 3))


def merge_parts(*parts: RigPart) -> RigPart:
    starts = np.cumsum([0, *(len(part.appearance) for part in parts[:-1])])
    return RigPart(
        np.concatenate([part.points for part in parts], 1),
        np.concatenate([part.normals for part in parts], 1),
        np.vstack([part.triangles + start for part, start in zip(parts, starts, strict=True)]),
        np.vstack([part.joint_weights for part in parts]),
        np.vstack([part.appearance for part in parts]),
    )


def make_rigid_weights(vertex_count: int, joint: Joint = Joint.HEAD) -> np.ndarray:
    return np.eye(len(Joint), dtype=np.float32)[np.full(vertex_count, joint)]


def normalize_vectors(vectors: np.ndarray) -> np.ndarray:
    """Return `vectors` (..., 3) at unit length. A zero vector becomes +z."""
    vectors = vectors + np.array([0, 0, 1e-9], np.float32)
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def compute_smooth_normals(points: np.ndarray, triangles: np.ndarray, iteration_count: int = 0) -> np.ndarray:
    """Return the normals of `points` (53, V, 3), averaged with their neighbors `iteration_count` times."""
    normals = vertex_normals(torch.from_numpy(points).float(), torch.from_numpy(triangles).long()).numpy()
    edges = triangles.repeat(3, 1).ravel(), np.tile(triangles, 3).ravel()
    adjacency = sparse.csr_array((np.ones(len(edges[0]), np.float32), edges), (points.shape[1],) * 2)
    for _ in range(iteration_count):
        normals = normalize_vectors(np.stack([adjacency @ state for state in normals]))
    return normalize_vectors(normals)
