"""The linear head model: a mean mesh, identity components and 52 blendshapes. `train.bake` builds it.

Head space is in millimeters, with the origin between the ears and the face looking along +z.
"""

from enum import IntEnum

import torch
from torch import Tensor

from mostgan.core import landmark_indices
from mostgan.core.actions import ACTIONS
from mostgan.io.weights import SerializableModule


class HeadPart(IntEnum):
    """The anatomical label of a vertex."""

    SKIN = 0
    EAR = 1
    EYE = 2
    EYE_SOCKET = 3
    MOUTH_CAVITY = 4
    TONGUE = 5
    UPPER_TEETH = 6
    LOWER_TEETH = 7


class HeadPrior(SerializableModule):
    name = "head"
    mean: Tensor  # (V, 3)
    shape_basis: Tensor  # (S, V, 3) identity components, scaled so that coefficients are standard normal
    blendshapes: Tensor  # (52, V, 3) offsets at full strength
    wrinkle_log_gains: Tensor  # (52, V) how each action changes the log of the skin's brightness
    triangles: Tensor  # (T, 3) counterclockwise from outside
    uv: Tensor  # (V, 2) from 0 to 1, origin at the top left, with the face magnified
    part_labels: Tensor  # (V,) a `HeadPart`
    vertex_colors: Tensor  # (V, 3) gamma-encoded, from 0 to 1, for the parts that no photo shows
    skinning_weights: Tensor  # (V,) 1 for a vertex that moves with the skull, falling to 0 down the neck
    mirror_indices: Tensor  # (V,) the index of each vertex's mirror image
    landmark_vertex_indices: Tensor  # (478, 3) the vertices around each landmark
    landmark_weights: Tensor  # (478, 3)

    def __init__(self, vertex_count: int, triangle_count: int, shape_count: int) -> None:
        super().__init__(vertex_count=vertex_count, triangle_count=triangle_count, shape_count=shape_count)
        float_shapes = {
            "mean": (vertex_count, 3),
            "shape_basis": (shape_count, vertex_count, 3),
            "blendshapes": (len(ACTIONS), vertex_count, 3),
            "wrinkle_log_gains": (len(ACTIONS), vertex_count),
            "uv": (vertex_count, 2),
            "vertex_colors": (vertex_count, 3),
            "skinning_weights": (vertex_count,),
            "landmark_weights": (landmark_indices.LANDMARK_COUNT, 3),
        }
        index_shapes = {
            "triangles": (triangle_count, 3),
            "part_labels": (vertex_count,),
            "mirror_indices": (vertex_count,),
            "landmark_vertex_indices": (landmark_indices.LANDMARK_COUNT, 3),
        }
        for shapes, dtype in ((float_shapes, torch.float32), (index_shapes, torch.int32)):
            for key, shape in shapes.items():
                self.register_buffer(key, torch.zeros(shape, dtype=dtype))

    def forward(self, shape: Tensor, expression: Tensor | None = None) -> Tensor:
        """Return (..., V, 3) vertices for the coefficients `shape` (..., S) and `expression` (..., 52)."""
        vertices = self.mean + torch.tensordot(shape, self.shape_basis, 1)
        return vertices if expression is None else vertices + self.compute_expression_offsets(expression)

    def compute_expression_offsets(self, expression: Tensor) -> Tensor:
        """Return the (..., V, 3) displacements for `expression` (..., 52)."""
        return torch.tensordot(expression, self.blendshapes, 1)

    def interpolate_at_landmarks(self, values: Tensor) -> Tensor:
        """Interpolate the per-vertex `values` (..., V, C) at the landmarks, as (..., 478, C)."""
        weights = self.landmark_weights / self.landmark_weights.sum(1, keepdim=True)
        return (values[..., self.landmark_vertex_indices, :] * weights[..., None]).sum(-2)

    def get_ear_triangles(self) -> Tensor:
        """Return the (T', 3) triangles of the ears, including those that join them to the head."""
        return self.triangles[(self.part_labels == HeadPart.EAR)[self.triangles].any(1)]

    def get_part_triangles(self, *parts: HeadPart) -> Tensor:
        """Return the (T', 3) triangles whose vertices all belong to `parts`."""
        is_selected = torch.isin(self.part_labels, self.part_labels.new_tensor(parts))
        return self.triangles[is_selected[self.triangles].all(1)].long()
