"""Cut the head and neck from `anny`'s bodies, add teeth and eyes, and fit the shape basis by PCA."""

from typing import NamedTuple

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor

from mostgan.head.prior import HeadPart, HeadPrior
from train.bake.body_model import BodyModelSamples
from train.bake.parts import Submesh, build_eyeball, build_teeth, merge_submeshes

SHAPE_COMPONENT_COUNT = 64
_PCA_OVERSAMPLING_COUNT = 16
_NECK_CUT_Y_MM = -150.0
_NECK_CUT_SLOPE = 0.3  # so that the cut passes the collarbones in front
_MAX_ABSOLUTE_X_MM = 110
_UV_CENTER_MM = (0, 10, 10)
_LONGITUDE_MAGNIFICATION, _LATITUDE_MAGNIFICATION = 3, 1.5
_LIP_CENTER_HALF_WIDTH_MM = 8
_BITE_BELOW_LIPS_MM, _BITE_BEHIND_LIPS_MM = 3, 12
_LOWER_TEETH_OFFSET_MM = (0, 1.5, -2.5)
_EYEBALL_CLEARANCE_MM = 0.5
_SKIN_COLOR = np.array([0.8, 0.61, 0.51])
_LIP_COLOR = np.array([0.68, 0.36, 0.36])
_PART_COLORS = {
    HeadPart.MOUTH_CAVITY: (0.3, 0.09, 0.09),
    HeadPart.TONGUE: (0.68, 0.33, 0.34),
    HeadPart.EYE_SOCKET: (0.6, 0.36, 0.33),
}


class _RiggedSubmesh(NamedTuple):
    mean: Submesh
    sample_vertices: np.ndarray  # (N, V, 3) for each sampled person
    action_offsets: np.ndarray  # (52, V, 3)
    part_labels: np.ndarray  # (V,)
    skinning_weights: np.ndarray  # (V,)


def _cut_head(samples: BodyModelSamples, mean_vertices: np.ndarray) -> _RiggedSubmesh:
    """Return the head and neck of `samples`, without the eyes."""
    x, y, z = mean_vertices.T
    is_head = (y > _NECK_CUT_Y_MM - _NECK_CUT_SLOPE * z) & (abs(x) < _MAX_ABSOLUTE_X_MM)
    is_head &= samples.part_labels != HeadPart.EYE
    indices, triangles = np.unique(samples.triangles[is_head[samples.triangles].all(1)], return_inverse=True)
    colors = _SKIN_COLOR + (_LIP_COLOR - _SKIN_COLOR) * samples.lip_mask[indices, None]
    for part, color in _PART_COLORS.items():
        colors[samples.part_labels[indices] == part] = color
    return _RiggedSubmesh(
        Submesh(mean_vertices[indices], triangles.reshape(-1, 3), colors),
        samples.vertices[:, indices],
        samples.action_offsets[:, indices],
        samples.part_labels[indices],
        samples.skinning_weights[indices],
    )


def _apply_helper_transforms(points: np.ndarray, source: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Return (N, P, 3): `points` (P, 3) under each affine map that takes `source` (H, 3) to `targets` (N, H, 3)."""
    center = source.mean(0)
    return (points - center) @ np.linalg.pinv(source - center) @ targets + targets.mean(1, keepdims=True)


def _build_teeth_and_eyes(samples: BodyModelSamples, mean_vertices: np.ndarray) -> list[_RiggedSubmesh]:
    def attach_to_helper(submesh: Submesh, origin: np.ndarray, group_name: str, part: HeadPart) -> _RiggedSubmesh:
        """Translate `submesh` to `origin`, and deform it with the helper geometry `group_name`."""
        helper_indices = samples.vertex_groups[group_name]
        helper = mean_vertices[helper_indices]
        vertices = submesh.vertices + origin
        return _RiggedSubmesh(
            Submesh(vertices, submesh.triangles, submesh.colors),
            _apply_helper_transforms(vertices, helper, samples.vertices[:, helper_indices]).astype(np.float32),
            _apply_helper_transforms(vertices, helper, helper + samples.action_offsets[:, helper_indices]) - vertices,
            np.full(len(vertices), part),
            np.ones(len(vertices)),
        )

    _, lip_y, lip_z = mean_vertices[(samples.lip_mask > 0.5) & (abs(mean_vertices[:, 0]) < _LIP_CENTER_HALF_WIDTH_MM)].T
    upper_origin = np.array([0, np.median(lip_y) - _BITE_BELOW_LIPS_MM, lip_z.max() - _BITE_BEHIND_LIPS_MM])
    lower_origin = upper_origin + _LOWER_TEETH_OFFSET_MM
    submeshes = [
        attach_to_helper(build_teeth(is_upper=True), upper_origin, "helper-upper-teeth", HeadPart.UPPER_TEETH),
        attach_to_helper(build_teeth(is_upper=False), lower_origin, "helper-lower-teeth", HeadPart.LOWER_TEETH),
    ]
    for side in "rl":
        helper_vertices = mean_vertices[samples.vertex_groups[f"helper-{side}-eye"]]
        center = mean_vertices[samples.vertex_groups[f"joint-{side}-eye"]].mean(0)
        radius_mm = np.median(np.linalg.norm(helper_vertices - center, axis=1)) - _EYEBALL_CLEARANCE_MM
        submeshes.append(attach_to_helper(build_eyeball(radius_mm), center, f"helper-{side}-eye", HeadPart.EYE))
    return submeshes


def _compute_spherical_uv(vertices: np.ndarray) -> np.ndarray:
    """Return (V, 2): the longitude and latitude of `vertices` (V, 3) about the head's center, magnified at the face."""
    x, y, z = (vertices - _UV_CENTER_MM).T
    longitude = np.arctan2(x, z) / np.pi
    latitude = np.arctan2(y, np.hypot(x, z)) / (np.pi / 2)
    u = np.arctan(_LONGITUDE_MAGNIFICATION * longitude) / np.arctan(_LONGITUDE_MAGNIFICATION)
    v = -np.arctan(_LATITUDE_MAGNIFICATION * latitude) / np.arctan(_LATITUDE_MAGNIFICATION)
    return 0.5 + np.stack([u, v], 1) / 2


def _fit_shape_basis(sample_vertices: np.ndarray) -> Tensor:
    """Return (S, V, 3): the principal components of `sample_vertices` (N, V, 3), for standard normal coefficients."""
    rows = torch.from_numpy(sample_vertices).flatten(1)
    _, singular_values, components = torch.pca_lowrank(rows, SHAPE_COMPONENT_COUNT + _PCA_OVERSAMPLING_COUNT, niter=4)
    return (components * singular_values / len(rows) ** 0.5).T[:SHAPE_COMPONENT_COUNT].unflatten(1, (-1, 3))


def build_head_prior(samples: BodyModelSamples) -> HeadPrior:
    """Return the prior of `samples`. Its landmark binding and wrinkle gains are still zero."""
    mean_vertices = samples.vertices.mean(0)
    submeshes = [_cut_head(samples, mean_vertices), *_build_teeth_and_eyes(samples, mean_vertices)]
    mesh = merge_submeshes([submesh.mean for submesh in submeshes])
    buffers = {
        "mean": mesh.vertices,
        "shape_basis": _fit_shape_basis(np.concatenate([submesh.sample_vertices for submesh in submeshes], 1)),
        "blendshapes": np.concatenate([submesh.action_offsets for submesh in submeshes], 1),
        "triangles": mesh.triangles,
        "uv": _compute_spherical_uv(mesh.vertices),
        "part_labels": np.concatenate([submesh.part_labels for submesh in submeshes]),
        "vertex_colors": mesh.colors,
        "skinning_weights": np.concatenate([submesh.skinning_weights for submesh in submeshes]),
        "mirror_indices": KDTree(mesh.vertices).query(mesh.vertices * (-1, 1, 1))[1],
    }
    prior = HeadPrior(len(mesh.vertices), len(mesh.triangles), SHAPE_COMPONENT_COUNT)
    for name, values in buffers.items():
        prior.get_buffer(name).copy_(torch.as_tensor(values))
    return prior
