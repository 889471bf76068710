"""The eyes of a rigged head: spherical eyeballs, and lids that slide over them."""

from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from mostgan.bust.rig_part import Joint, RigPart, make_rigid_weights, merge_parts, normalize_vectors
from mostgan.bust.rig_texture import EYEBALL_SLOTS, EYEBALL_SPAN_MM, LID_SLOTS
from mostgan.bust.rig_topology import RIM_WIDTH_MM, OpeningLoops, to_closed_loop, triangulate_rows
from mostgan.core.actions import IS_GAZE_ACTION
from mostgan.head.blendshapes import BLINK_ACTION_INDICES
from mostgan.imaging.arrays import to_float32

_MIN_RADIUS_MM = 15.0
_MIN_RADIUS_RATIO = 1.05  # to the distance from the iris to the farthest point of the lids
#: A morph target moves a lid along a chord, which lies up to about a millimeter inside its arc.
_LID_THICKNESS_MM = 1.3
_MIN_DEPTH_FRACTION = 0.2  # of the radius, by which a lid stays in front of the center
_BLINK_OVERLAP_MM, _BLINK_CLEARANCE_MM = 0.5, 0.4
_BLINK_LOWER_LID_FRACTION, _BLINK_FOLD_FRACTION = 0.08, 0.2  # of the gap, which they move
_LID_ROW_COUNT = 5
_RING_DEGREES, _SEGMENT_COUNT = np.linspace(100, 0, 11), 24


class Eyeball(NamedTuple):
    eye_index: int  # 0 is the subject's right eye
    center: np.ndarray  # (3,) in head space
    radius_mm: float

    def compute_lid_depths(self, points: np.ndarray) -> np.ndarray:
        """Return the z (...,) at which `points` (..., 3) lie on the outer surface of the lids."""
        radius = self.radius_mm + _LID_THICKNESS_MM
        squared_depths = radius**2 - np.square(points[..., :2] - self.center[:2]).sum(-1)
        return self.center[2] + np.sqrt(squared_depths.clip(min=(_MIN_DEPTH_FRACTION * radius) ** 2))

    def push_outside(self, points: np.ndarray) -> np.ndarray:
        """Return `points` (..., 3), with those that are under the surface of the lids moved out onto it."""
        offsets = points - self.center
        distances = np.linalg.norm(offsets, axis=-1, keepdims=True)
        return points + offsets * ((self.radius_mm + _LID_THICKNESS_MM) / distances - 1).clip(min=0)


def fit_eyeball(eye_index: int, edge: np.ndarray, iris: np.ndarray) -> Eyeball:
    """Return the sphere behind `iris` (3,) that best fits the lids' `edge` (2, K, 3)."""
    radius = max(_MIN_RADIUS_MM, _MIN_RADIUS_RATIO * float(np.linalg.norm((edge - iris)[..., :2], axis=2).max()))
    eyeball = Eyeball(eye_index, to_float32([*iris[:2], 0]), radius)
    return eyeball._replace(center=to_float32([*iris[:2], (edge[..., 2] - eyeball.compute_lid_depths(edge)).mean()]))


def fit_lids(points: np.ndarray, loops: OpeningLoops, eyeball: Eyeball) -> None:
    """Put the lids in `points` (53, M, 3) on `eyeball` in place, and replace their blink by one that closes them."""
    offsets = np.zeros_like(points[:, loops.edge])
    offsets[..., 2] = eyeball.compute_lid_depths(points[:, loops.edge]) - points[:, loops.edge, 2]
    loops.displace_edge(points, offsets)
    for indices in (loops.rim, loops.fold):
        points[:, indices, 2] = eyeball.compute_lid_depths(points[:, indices])

    blink = points[1 + BLINK_ACTION_INDICES[eyeball.eye_index]]
    blink[:] = points[0]
    upper, lower = blink[loops.edge]
    loops.displace_edge(blink, np.multiply.outer([_BLINK_FOLD_FRACTION, -_BLINK_LOWER_LID_FRACTION], lower - upper))
    profile = to_float32(np.sin(np.linspace(0, np.pi, len(upper))).clip(min=0) ** 0.5)
    upper = blink[loops.edge[1]] - np.outer(profile, [0, _BLINK_OVERLAP_MM, 0])
    rim = upper + np.outer(profile, [0, RIM_WIDTH_MM, 0])
    rim[:, 0] += blink[loops.rim[0], 0] - blink[loops.edge[0], 0]
    for indices, closed in ((loops.edge, upper), (loops.rim, rim)):
        closed[:, 2] = eyeball.compute_lid_depths(closed) + _BLINK_CLEARANCE_MM * profile
        blink[indices[0, 1:-1]] = closed[1:-1]

    is_near = np.linalg.norm(points[0] - eyeball.center, axis=1) < 2 * eyeball.radius_mm
    points[:, is_near] = eyeball.push_outside(points[:, is_near])


def build_lid_parts(skin: RigPart, loops: OpeningLoops, eyeball: Eyeball) -> RigPart:
    """Return the upper lid, which has no area until a blink unfolds it, and the margins that join the eyeball."""
    fractions = to_float32(np.linspace(0, 1, _LID_ROW_COUNT))[:, None, None]
    points, normals = (
        (values[:, None, loops.fold[0]] * (1 - fractions) + values[:, None, loops.rim[0]] * fractions)
        for values in (skin.points, skin.normals)
    )
    rows = np.arange(points[0, ..., 0].size).reshape(_LID_ROW_COUNT, -1)
    slot_positions = np.dstack(np.meshgrid(np.linspace(0, 1, rows.shape[1]), fractions)).reshape(-1, 2)
    lid = RigPart(
        eyeball.push_outside(points.reshape(len(points), -1, 3)),
        normalize_vectors(normals.reshape(len(points), -1, 3)),
        triangulate_rows(rows),
        make_rigid_weights(rows.size),
        LID_SLOTS[eyeball.eye_index].to_uv(slot_positions),
    )
    outline = to_closed_loop(loops.edge)
    margin = skin.select_vertices(np.tile(outline, 2), triangulate_rows(np.arange(2 * len(outline)).reshape(2, -1)))
    directions = normalize_vectors(margin.points[:, len(outline) :] - eyeball.center)
    margin.points[:, len(outline) :] = eyeball.center + (eyeball.radius_mm - _BLINK_CLEARANCE_MM) * directions
    return merge_parts(lid, margin)


def build_eyeball_part(eyeball: Eyeball, iris_offsets: np.ndarray) -> RigPart:
    """Return the front of `eyeball`. `iris_offsets` (52, 3) are how each action moves the iris of the head mesh."""
    polar, azimuth = np.radians(_RING_DEGREES)[:, None], np.linspace(0, -2 * np.pi, _SEGMENT_COUNT + 1)
    x, y, z = np.broadcast_arrays(np.sin(polar) * np.cos(azimuth), np.sin(polar) * np.sin(azimuth), np.cos(polar))
    directions = np.stack([x, y, z], -1).reshape(-1, 3)
    is_gaze = np.array(IS_GAZE_ACTION)
    rotation_vectors = np.cross([0, 0, 1], iris_offsets * is_gaze[:, None]) / eyeball.radius_mm
    normals = directions @ Rotation.from_rotvec(np.vstack([np.zeros(3), rotation_vectors])).inv().as_matrix()
    return RigPart(
        eyeball.center + eyeball.radius_mm * normals,
        normals,
        triangulate_rows(np.arange(x.size).reshape(x.shape)),
        make_rigid_weights(x.size, Joint(Joint.RIGHT_EYE + eyeball.eye_index)),
        EYEBALL_SLOTS[eyeball.eye_index].to_uv(
            (0.5 + directions[:, :2] * (1, -1) * eyeball.radius_mm / EYEBALL_SPAN_MM).clip(0, 1)
        ),
    )
