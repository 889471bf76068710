"""Encode a rigged head as binary glTF 2.0, in meters, with ARKit's 52 blendshapes as morph targets."""

import io
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image
from scipy.spatial.transform import Rotation

from mostgan.bust.rig import Rig
from mostgan.bust.rig_part import Joint, RigPart
from mostgan.core.actions import ARKIT_NAMES
from mostgan.io.gltf import GlbBuilder
from mostgan.render.shading import DISPLAY_GAMMA

_MM_PER_METER = 1000
_JPEG_QUALITY = 92
_ROUGHNESS_BY_PART = {"Skin": 0.75, "Eyes": 0.25, "Teeth": 0.55, "Tongue": 0.95, "MouthInterior": 1.0}
#: The name and the parent of each `Joint`.
_SKELETON = (("Root", None), ("Neck", 0), ("Head", 1), ("RightEye", 2), ("LeftEye", 2))
_ROTATION_FRACTIONS = {Joint.NECK: 0.3, Joint.HEAD: 0.7}
_MIN_OFFSET_MM, _MIN_NORMAL_OFFSET = 0.02, 0.01  # smaller ones are omitted, so that the targets are sparse
_MIN_JOINT_WEIGHT = 1e-4


class RigPoses(NamedTuple):
    """T poses of a rig."""

    action_weights: np.ndarray  # (T, 52)
    rotations: np.ndarray  # (T, 3, 3) of the skull


class KeyLight(NamedTuple):
    direction: np.ndarray  # (3,) toward the light
    color: Sequence[float]  # linear, from 0 to 1
    lux: float


def encode_rig_glb(
    rig: Rig, pose: RigPoses, animation: tuple[np.ndarray, RigPoses] | None, light: KeyLight | None
) -> bytes:
    """Return the GLB file of `rig` in the first of `pose`. `animation` holds times (T,) in seconds, and their poses."""
    builder, jpeg = GlbBuilder(), io.BytesIO()
    Image.fromarray(rig.texture).save(jpeg, "jpeg", quality=_JPEG_QUALITY)
    texture = builder.add_texture(jpeg.getvalue())

    positions, rotations = rig.joint_positions / _MM_PER_METER, _distribute_rotations(pose)
    joints: list[int] = []
    for joint, (name, parent) in zip(Joint, _SKELETON, strict=True):
        translation = positions[joint] - (0 if parent is None else positions[parent])
        rotation = {"rotation": rotations[joint][0].tolist()} if joint in rotations else {}
        parent_node = None if parent is None else joints[parent]
        joints.append(builder.add_node(name, parent_node, translation=translation.tolist(), **rotation))
    skin = builder.add_skin(joints, positions)
    mesh_nodes = [
        builder.add_node(name, mesh=_add_part(builder, name, part, texture, pose.action_weights[0]), skin=skin)
        for name, part in rig.parts.items()
    ]
    if animation is not None:
        seconds, poses = animation
        tracks = {(joints[joint], "rotation"): values for joint, values in _distribute_rotations(poses).items()}
        tracks |= {(node, "weights"): poses.action_weights for node in mesh_nodes}
        builder.add_animation("Drive", seconds, tracks)
    if light is not None:
        quaternion = Rotation.align_vectors(light.direction[None], [[0, 0, 1]])[0].as_quat()
        builder.add_directional_light("KeyLight", quaternion.tolist(), light.color, light.lux)
    return builder.to_bytes()


def _distribute_rotations(poses: RigPoses) -> dict[Joint, np.ndarray]:
    """Return the quaternions (T, 4) of the joints whose product is the skull's rotation."""
    vectors = Rotation.from_matrix(poses.rotations).as_rotvec()
    return {
        joint: Rotation.from_rotvec(vectors * fraction).as_quat() for joint, fraction in _ROTATION_FRACTIONS.items()
    }


def _add_part(builder: GlbBuilder, name: str, part: RigPart, texture: int, action_weights: np.ndarray) -> int:
    joint_indices = np.argsort(-part.joint_weights, 1)[:, :4]
    weights = np.take_along_axis(part.joint_weights, joint_indices, 1)
    weights = np.where(weights > _MIN_JOINT_WEIGHT, weights, 0)
    is_textured = part.appearance.shape[1] == 2
    attributes = {
        "POSITION": part.points[0] / _MM_PER_METER,
        "NORMAL": part.normals[0],
        "JOINTS_0": (joint_indices * (weights > 0)).astype(np.uint8),
        "WEIGHTS_0": weights / weights.sum(1, keepdims=True),
        **({"TEXCOORD_0": part.appearance} if is_textured else {"COLOR_0": part.appearance**DISPLAY_GAMMA}),
    }
    position_offsets = _compute_sparse_offsets(part.points, _MIN_OFFSET_MM) / _MM_PER_METER
    normal_offsets = _compute_sparse_offsets(part.normals, _MIN_NORMAL_OFFSET)
    targets = {
        target_name: {"POSITION": position_offsets[index], "NORMAL": normal_offsets[index]}
        for index, target_name in enumerate(ARKIT_NAMES)
    }
    material = builder.add_material(name, _ROUGHNESS_BY_PART[name], texture if is_textured else None)
    return builder.add_mesh(name, attributes, part.triangles, material, targets, action_weights.tolist())


def _compute_sparse_offsets(states: np.ndarray, threshold: float) -> np.ndarray:
    offsets = states[1:] - states[0]
    return offsets * (np.linalg.norm(offsets, axis=2, keepdims=True) > threshold)
