"""Sample heads in head space from the `anny` body model (NAVER, Apache-2.0; MakeHuman assets, CC0)."""

import json
from dataclasses import dataclass

import anny
import numpy as np
import torch
from anny.face_segmentation import get_face_segmentation_mask
from anny.models.model_data import TopologyConfig
from anny.paths import get_anny_root_dir
from PIL import Image

from mostgan.core.actions import ACTIONS
from mostgan.head.prior import HeadPart

_HEAD_FEATURE_PREFIXES = ("cheek", "chin", "ear", "eye", "forehead", "head", "mouth", "neck", "nose")
_EYE_DISTANCE_MM = 63.0  # a photo does not determine a head's size, so every head is scaled to this
_EYE_MIDPOINT_MM = (0.0, 28.0, 72.0)  # in head space
_BATCH_SIZE = 100
_AGE_BETA_PARAMETERS = (3, 1.4)
_HEAD_CHANGE_STD = 0.2  # of the local changes that affect the whole head
_FEATURE_CHANGE_STD = 0.35
_BONE_SKINNING_WEIGHTS = {"neck01": 0.15, "neck02": 0.4, "neck03": 0.7, "head": 1.0}  # other bones inherit theirs
_CAVITY_SEGMENT_LABELS = {
    HeadPart.EYE_SOCKET: ["eye_cavity.L", "eye_cavity.R"],
    HeadPart.MOUTH_CAVITY: ["mouth_cavity"],
}


@dataclass(frozen=True)
class BodyModelSamples:
    """Whole bodies, helper geometry included: V is the vertex count of MakeHuman's base mesh."""

    vertices: np.ndarray  # (N, V, 3) random people, valid near the head
    action_offsets: np.ndarray  # (52, V, 3)
    triangles: np.ndarray  # (T, 3)
    part_labels: np.ndarray  # (V,)
    lip_mask: np.ndarray  # (V,) from 0 to 1
    skinning_weights: np.ndarray  # (V,) the total weight of the head bone and its children
    vertex_groups: dict[str, np.ndarray]  # MakeHuman's named sets of vertex indices


def sample_body_model(count: int, rng: np.random.Generator) -> BodyModelSamples:
    """Return `count` random people, rounded up to whole batches, with the attributes of their common mesh."""
    topology = TopologyConfig("makehuman", nudity_edits=False, remove_unattached_vertices=False)
    model = anny.Anny(
        rig="makehuman",
        topology=topology,
        local_changes="all",
        facial_actions="all",
        phenotypes="all",
        skinning_method="lbs",
    ).float()
    vertex_groups = _load_vertex_groups()
    batches = [_sample_vertices(model, vertex_groups, rng) for _ in range(0, count, _BATCH_SIZE)]
    neutral_vertices = _compute_rest_vertices(model)
    _, mm_per_unit = _measure_eyes(neutral_vertices, vertex_groups)
    action_vertices = _compute_rest_vertices(model, facial_actions=torch.eye(len(ACTIONS)))
    triangles = model.faces.numpy()
    uv = np.zeros((neutral_vertices.shape[1], 2))
    uv[triangles] = model.texture_coordinates[model.face_texture_coordinate_indices].numpy()
    return BodyModelSamples(
        vertices=np.concatenate(batches),
        action_offsets=(action_vertices - neutral_vertices) * mm_per_unit,
        triangles=triangles,
        part_labels=_label_parts(model, uv, vertex_groups),
        lip_mask=_sample_mask_texture("lips", uv),
        skinning_weights=_compute_skinning_weights(model),
        vertex_groups=vertex_groups,
    )


def _load_vertex_groups() -> dict[str, np.ndarray]:
    path = get_anny_root_dir() / "data" / "mpfb2" / "mesh_metadata" / "basemesh_vertex_groups.json"
    return {
        name: np.concatenate([np.arange(first, last + 1) for first, last in ranges])
        for name, ranges in json.loads(path.read_bytes()).items()
    }


def _sample_mask_texture(name: str, uv: np.ndarray) -> np.ndarray:
    """Return (V,): MakeHuman's mask texture `name` at `uv` (V, 2), from 0 to 1."""
    path = get_anny_root_dir() / "data" / "mpfb2" / "textures" / f"mpfb_{name}.jpg"
    texture = np.asarray(Image.open(path).convert("L")) / 255
    x, y = (np.abs(uv - (0, 1)) * (np.array(texture.shape[::-1]) - 1)).round().astype(int).T
    return texture[y, x]


def _compute_rest_vertices(model: torch.nn.Module, **parameters: torch.Tensor) -> np.ndarray:
    """Return the (N, V, 3) unposed vertices for `parameters`, with the axes of head space."""
    return model(**parameters)["rest_vertices"].numpy()[..., [0, 2, 1]] * np.array([1, 1, -1], np.float32)


def _measure_eyes(vertices: np.ndarray, vertex_groups: dict[str, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Return the eyes' midpoint (N, 1, 3) in `vertices` (N, V, 3), and the millimeters per unit (N, 1, 1)."""
    left, right = (vertices[:, vertex_groups[f"helper-{side}-eye"]].mean(1, keepdims=True) for side in "lr")
    return (left + right) / 2, _EYE_DISTANCE_MM / (left - right)[..., :1]


def _sample_vertices(model: anny.Anny, vertex_groups: dict[str, np.ndarray], rng: np.random.Generator) -> np.ndarray:
    """Return a batch of random people (B, V, 3) in head space."""
    phenotypes = rng.uniform(0, 1, (_BATCH_SIZE, len(model.phenotype_labels)))
    phenotypes[:, model.phenotype_labels.index("age")] = rng.beta(*_AGE_BETA_PARAMETERS, _BATCH_SIZE)
    vertices = _compute_rest_vertices(
        model,
        phenotype_kwargs=torch.tensor(phenotypes).float(),
        local_changes_kwargs=_sample_local_changes(model.local_change_labels, rng),
    )
    eye_midpoint, mm_per_unit = _measure_eyes(vertices, vertex_groups)
    return (vertices - eye_midpoint) * mm_per_unit + np.array(_EYE_MIDPOINT_MM, np.float32)


def _sample_local_changes(labels: list[str], rng: np.random.Generator) -> torch.Tensor:
    """Return (B, L) random changes to the head for `labels`. They are symmetric, and none translates the head."""
    values_by_name: dict[str, np.ndarray] = {}
    columns = []
    for label in labels:
        name = label.removeprefix("l-").removeprefix("r-")
        is_head_feature = name.removeprefix("measure-").startswith(_HEAD_FEATURE_PREFIXES)
        is_translation = name.startswith(("head-trans", "neck-trans"))
        is_asymmetric = name == label and name.endswith(("trans-out", "angle-out"))
        is_enabled = is_head_feature and not is_translation and not is_asymmetric
        std = _HEAD_CHANGE_STD if name.startswith("head-") else _FEATURE_CHANGE_STD
        columns.append(values_by_name.setdefault(name, rng.normal(0, std, _BATCH_SIZE).clip(-1, 1) * is_enabled))
    return torch.tensor(np.stack(columns, 1)).float()


def _label_parts(model: anny.Anny, uv: np.ndarray, vertex_groups: dict[str, np.ndarray]) -> np.ndarray:
    """Return (V,): the `HeadPart` of each vertex."""
    triangles = model.faces.numpy()
    part_labels = np.where(_sample_mask_texture("ears", uv) > 0.5, HeadPart.EAR, HeadPart.SKIN)
    for part, segment_labels in _CAVITY_SEGMENT_LABELS.items():
        is_inside = get_face_segmentation_mask(model, segment_labels).numpy()
        part_labels[np.setdiff1d(triangles[is_inside], triangles[~is_inside])] = part
    part_labels[vertex_groups["helper-tongue"]] = HeadPart.TONGUE
    part_labels[np.concatenate([vertex_groups["helper-l-eye"], vertex_groups["helper-r-eye"]])] = HeadPart.EYE
    return part_labels


def _compute_skinning_weights(model: anny.Anny) -> np.ndarray:
    """Return (V,): the fraction of the head's rotation that each vertex follows."""
    bone_weights = np.zeros(len(model.bone_labels))
    for index, (label, parent) in enumerate(zip(model.bone_labels, model.bone_parents, strict=True)):
        bone_weights[index] = _BONE_SKINNING_WEIGHTS.get(label, bone_weights[parent] if parent >= 0 else 0)
    return (bone_weights[model.vertex_bone_indices.numpy()] * model.vertex_bone_weights.numpy()).sum(1)
