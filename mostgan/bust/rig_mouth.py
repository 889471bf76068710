"""The inside of a rigged head's mouth: the head mesh's teeth and tongue, and a cavity that starts at the lips."""

import numpy as np
from scipy.spatial import KDTree

from mostgan.bust.rig_part import RigPart, compute_smooth_normals, make_rigid_weights
from mostgan.bust.rig_topology import OpeningLoops, compute_outward_directions, to_closed_loop, triangulate_rows
from mostgan.head.prior import HeadPart, HeadPrior
from mostgan.imaging.arrays import smoothstep, to_float32

_CROWN_HEIGHT_MM, _GUM_RECESSION_SLOPE = 8, 0.6
_SKIN_CLEARANCE_MM, _MIN_SKIN_Z_MM, _SKIN_NEIGHBOR_COUNT = 2.0, 45, 3
#: Most viewers cast no shadows, so the colors darken with the depth behind the incisors.
_TEETH_OCCLUSION_MM, _TONGUE_OCCLUSION_MM = (34, 2), (52, 6)
_MIN_OCCLUSION_GAIN, _LOWER_TEETH_GAIN = 0.2, 0.85
#: The rings behind the lips: their distance back and outward in mm, and their gain on the lips' color.
_LIP_RINGS = ((0, 0, 0.85), (2, 0.2, 0.7), (6, 3, 0.4))
#: The rings that follow the jaws: their distance behind the incisors, half width and half height, in mm.
_CAVITY_RINGS = ((30, 31, 14), (60, 27, 16), (68, 0, 0))
_CAVITY_COLOR = (0.13, 0.035, 0.035)


def build_mouth_parts(
    prior: HeadPrior,
    head_states: np.ndarray,
    skin: RigPart,
    lips: OpeningLoops,
    lip_color: np.ndarray,
    tint: np.ndarray,
) -> dict[str, RigPart]:
    """Return the parts by name. `head_states` (53, V, 3) are the head mesh's. The colors (3,) are from 0 to 1."""
    labels, states = prior.part_labels.numpy(), head_states.copy()
    is_teeth = labels >= HeadPart.UPPER_TEETH
    mean_y = prior.mean[:, 1].numpy()
    gum_heights = abs(mean_y - mean_y[labels == HeadPart.UPPER_TEETH].min()) - _CROWN_HEIGHT_MM
    states[..., 2] -= _GUM_RECESSION_SLOPE * gum_heights.clip(min=0) * is_teeth
    states[..., 2] -= _measure_protrusion(states[0, is_teeth], skin)

    front_z = states[0, is_teeth, 2].max()
    depths = front_z - states[0, :, 2]
    light = np.where(is_teeth, smoothstep(depths, *_TEETH_OCCLUSION_MM), smoothstep(depths, *_TONGUE_OCCLUSION_MM))
    gains = _MIN_OCCLUSION_GAIN + (1 - _MIN_OCCLUSION_GAIN) * light
    gains[labels == HeadPart.LOWER_TEETH] *= _LOWER_TEETH_GAIN
    colors, parts = prior.vertex_colors.numpy() * gains[:, None] * tint, {}
    for name, head_parts in {
        "Teeth": (HeadPart.UPPER_TEETH, HeadPart.LOWER_TEETH),
        "Tongue": (HeadPart.TONGUE,),
    }.items():
        indices, corners = np.unique(prior.get_part_triangles(*head_parts).numpy(), return_inverse=True)
        parts[name] = _make_colored_part(states[:, indices], corners.reshape(-1, 3), colors[indices])
    jaws = np.stack([states[:, labels == part].mean(1) for part in (HeadPart.UPPER_TEETH, HeadPart.LOWER_TEETH)], 1)
    return parts | {"MouthInterior": _build_cavity(skin.points[:, lips.edge], jaws, front_z, lip_color)}


def _make_colored_part(points: np.ndarray, triangles: np.ndarray, colors: np.ndarray) -> RigPart:
    normals = compute_smooth_normals(points, triangles)
    return RigPart(points, normals, triangles, make_rigid_weights(len(colors)), colors.clip(0, 1))


def _measure_protrusion(teeth: np.ndarray, skin: RigPart) -> float:
    """Return how far `teeth` (P, 3) must move back to lie behind the rest state of `skin`."""
    points = skin.points[0, np.unique(skin.triangles)]
    points = points[points[:, 2] > _MIN_SKIN_Z_MM]
    _, neighbors = KDTree(points[:, :2]).query(teeth[:, :2], _SKIN_NEIGHBOR_COUNT)
    return max(0.0, float((teeth[:, 2] - points[neighbors, 2].mean(1)).max()) + _SKIN_CLEARANCE_MM)


def _build_cavity(edge: np.ndarray, jaws: np.ndarray, front_z: float, lip_color: np.ndarray) -> RigPart:
    """Return a closed tube behind the lips' `edge` (53, 2, K, 3). `jaws` (53, 2, 3) are the two rows' centroids."""
    outward = np.pad(to_closed_loop(compute_outward_directions(edge.shape[2])), ((0, 0), (0, 1)))
    outline = to_closed_loop(np.moveaxis(edge, 0, 2)).swapaxes(0, 1)  # (53, L, 3)
    rings = [outline + distance * outward - (0, 0, depth) for depth, distance, _ in _LIP_RINGS]
    angles = np.linspace(np.pi, -np.pi, len(outward))
    upper_weight = (0.5 + 0.5 * np.sin(angles))[:, None]
    jaw_offsets = jaws - jaws[0]
    motion = upper_weight * jaw_offsets[:, :1] + (1 - upper_weight) * jaw_offsets[:, 1:]
    x, y, _ = jaws[0].mean(0)
    for depth, half_width, half_height in _CAVITY_RINGS:
        ring = np.broadcast_arrays(x + half_width * np.cos(angles), y + half_height * np.sin(angles), front_z - depth)
        rings.append(np.column_stack(ring) + motion)
    colors = [gain * lip_color for *_, gain in _LIP_RINGS] + [_CAVITY_COLOR] * len(_CAVITY_RINGS)
    triangles = triangulate_rows(np.arange(len(rings) * len(outward)).reshape(len(rings), -1))
    return _make_colored_part(to_float32(np.concatenate(rings, 1)), triangles, np.repeat(colors, len(outward), 0))
