"""Build a rigged head from a bust: skin with open eyes and mouth, eyeballs, teeth, and the 52 actions on them all."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse
from scipy.spatial import KDTree
from torch import Tensor

from mostgan.bust.model import Bust
from mostgan.bust.rig_eyes import Eyeball, build_eyeball_part, build_lid_parts, fit_eyeball, fit_lids
from mostgan.bust.rig_mouth import build_mouth_parts
from mostgan.bust.rig_part import RigPart, compute_smooth_normals, merge_parts
from mostgan.bust.rig_texture import (
    EYEBALL_SLOTS,
    EYEBALL_SPAN_MM,
    LID_SLOTS,
    SLOT_SIZE_PX,
    TEXTURE_SIZE_PX,
    RefinedView,
    bake_skin_texture,
    compute_skin_uv,
    paint_lid,
)
from mostgan.bust.rig_topology import (
    RIM_WIDTH_MM,
    OpeningLoops,
    RigTopology,
    build_rig_topology,
    compute_outward_directions,
    triangulate_rows,
)
from mostgan.core import landmark_indices
from mostgan.core.actions import IS_GAZE_ACTION
from mostgan.detail.seams import EDGE_ROWS, Seam, find_seams
from mostgan.detail.sprites import extract_eyeball
from mostgan.head.fit import Head
from mostgan.head.prior import HeadPrior
from mostgan.imaging.arrays import smoothstep, to_float32
from mostgan.imaging.crop import CropTransform
from mostgan.imaging.sampling import make_pixel_centers, sample_array

_MAX_FAR_SIDE_YAW_DEGREES = 27  # beyond it, the bust's far side is mostly the mirror image of the near side
_MAX_EDGE_CORRECTION_MM = 4
_MAX_SLIT_MM, _LIP_OVERLAP_MM, _UPPER_LIP_CLOSURE_FRACTION = 2.5, 0.3, 0.3
_LIP_BULGE_MM = 0.8  # of a rim over its edge
_RESAMPLING_NEIGHBOR_COUNT, _RESAMPLING_RIDGE_MM2 = 16, 0.3
_MIN_OPACITY = 0.25  # at which the neck and the hair end
_NORMAL_SMOOTHING_ITERATIONS = 2
_NECK_JOINT_Y_MM, _ROOT_JOINT_Y_MM = -105.0, -160.0
_NECK_WEIGHT_Y_MM = (-150, -95)
_IS_GAZE_ACTION = torch.tensor(IS_GAZE_ACTION)


@dataclass(frozen=True, eq=False)
class RigAdjustments:
    """How a rig differs from the bust of its photo. The defaults change nothing."""

    rest_offsets: Tensor | float = 0.0  # (V, 3) of the head mesh
    mouth_closure: float = 0.0  # the fraction removed of the gap that is then left between the lips
    texture_gains: Tensor = field(default_factory=lambda: torch.ones(2, 3))  # as in `Bust.sample_colors`
    teeth_tint: Sequence[float] = (0.9, 0.9, 0.9)  # white in the mouth, from 0 to 1
    views: Sequence[RefinedView] = ()


class Rig(NamedTuple):
    parts: dict[str, RigPart]  # by name
    joint_positions: np.ndarray  # (5, 3) of each `Joint`, in head space
    texture: np.ndarray  # (S, S, 3) uint8


def build_rig(
    bust: Bust, prior: HeadPrior, head: Head, photo_pixels: np.ndarray, landmarks: np.ndarray,
    adjustments: RigAdjustments,
) -> Rig:  # fmt: skip
    """Rig `bust`, with its lids and lips at the `landmarks` (478, 3) in `photo_pixels` (H, W, 3)."""
    topology = build_rig_topology(bust.grid, prior)
    *eye_loops, lips = topology.openings
    angle = CropTransform.from_landmarks(landmarks).angle
    seams = find_seams(photo_pixels, landmarks, angle, head.camera.scale)
    points = _locate_skin(bust, head, topology, seams)
    resampling = _compute_resampling(bust, topology, points)

    head_offsets = (torch.cat([0 * prior.blendshapes[:1], prior.blendshapes]) + adjustments.rest_offsets).numpy()
    states = points + np.stack([topology.binding @ offsets for offsets in head_offsets])
    _close_lips(states, lips, adjustments.mouth_closure)

    head_states = bust.head_vertices.numpy() + head_offsets
    gaze_offsets = prior.compute_expression_offsets(head.expression * _IS_GAZE_ACTION)  # the eyes rest straight ahead
    irises = prior.interpolate_at_landmarks(torch.from_numpy(head_states) - gaze_offsets)[
        :, landmark_indices.IRIS_CENTER_INDICES
    ].numpy()
    eyeballs = [fit_eyeball(index, states[0, loops.edge], irises[0, index]) for index, loops in enumerate(eye_loops)]
    for loops, eyeball in zip(eye_loops, eyeballs, strict=True):
        fit_lids(states, loops, eyeball)

    skin, vertex_indices = _build_skin_part(bust, topology, states, resampling)
    texture = bake_skin_texture(
        bust, head, photo_pixels, skin.appearance, skin.triangles, resampling[vertex_indices],
        adjustments.texture_gains, adjustments.views,
    )  # fmt: skip
    for index, loops in enumerate(eye_loops):
        LID_SLOTS[index].paste_image(texture, paint_lid(texture, topology, loops))
        EYEBALL_SLOTS[index].paste_image(texture, _paint_eyeball(index, bust, head, photo_pixels, landmarks, seams))
    lip_color = np.median(sample_array(texture, TEXTURE_SIZE_PX * skin.appearance[lips.rim[1]]), 0) / 255

    lids = [build_lid_parts(skin, loops, eyeball) for loops, eyeball in zip(eye_loops, eyeballs, strict=True)]
    eyes = [build_eyeball_part(eyeball, (irises[1:] - irises[0])[:, eyeball.eye_index]) for eyeball in eyeballs]
    parts = {"Skin": merge_parts(skin.remove_unused_vertices(), *lids), "Eyes": merge_parts(*eyes)}
    parts |= build_mouth_parts(prior, head_states, skin, lips, lip_color, np.array(adjustments.teeth_tint))
    return Rig(parts, _locate_joints(bust, eyeballs), texture.clip(0, 255).astype(np.uint8))


def _locate_skin(bust: Bust, head: Head, topology: RigTopology, seams: list[Seam]) -> np.ndarray:
    """Return the skin (M, 3) in the photo's expression, with each opening's edge on its seam."""
    points = topology.binding @ bust.head_vertices.numpy()
    points[: len(bust.points)] = bust.points.numpy()
    seams_by_index = {landmark_indices.OPENING_CONTOURS.index(seam.opening): seam for seam in seams}
    corrections, is_valid = [], []
    for index, loops in enumerate(topology.openings):
        edge = torch.from_numpy(points[loops.edge])
        seam, target = seams_by_index.get(index), edge
        if seam is not None:
            pixels = torch.from_numpy(seam.rows[EDGE_ROWS]).float()
            target = head.camera.unproject_pixels(pixels, edge @ head.rotation[2]) @ head.rotation
        corrections.append((target - edge).clamp(-_MAX_EDGE_CORRECTION_MM, _MAX_EDGE_CORRECTION_MM).numpy())
        is_valid.append(~_is_mirrored(head, edge[..., :1].numpy()) & (seam is not None))
    for loops, index, mirror_index in zip(topology.openings, (0, 1, 2), (1, 0, 2), strict=True):
        mirrored = (corrections[mirror_index] * is_valid[mirror_index])[:, ::-1] * to_float32([-1, 1, 1])
        loops.displace_edge(points, np.where(is_valid[index], corrections[index], mirrored))
        outward = RIM_WIDTH_MM * compute_outward_directions(loops.edge.shape[1])
        rim = points[loops.edge] + np.pad(outward, ((0, 0), (0, 0), (0, 1)))
        rim[..., 2] += _LIP_BULGE_MM / RIM_WIDTH_MM * abs(outward[..., 1]) * (index == mirror_index)
        points[loops.rim] = points[loops.fold] = rim
    return points


def _close_lips(states: np.ndarray, lips: OpeningLoops, closure: float) -> None:
    """Remove the fraction `closure` of the gap in `states` (53, M, 3) in place; all of a slit or an overlap."""
    upper, lower = states[0, lips.edge]
    gaps = upper[:, 1:2] - lower[:, 1:2]
    fractions = np.where((gaps < 0) | (gaps.max() < _MAX_SLIT_MM), 1, closure)
    overlap = np.outer(np.sin(np.linspace(0, np.pi, len(upper))), [0, _LIP_OVERLAP_MM, 0])
    lip_weights = [_UPPER_LIP_CLOSURE_FRACTION, _UPPER_LIP_CLOSURE_FRACTION - 1]
    lips.displace_edge(states, to_float32(np.multiply.outer(lip_weights, fractions * (lower - upper - overlap))))


def _is_mirrored(head: Head, x: np.ndarray) -> np.ndarray:
    """Return whether the points at `x` in head space are on a side that the photo shows too obliquely."""
    yaw = head.angles[0]
    return (x * yaw > 0) & (abs(yaw) > _MAX_FAR_SIDE_YAW_DEGREES)


def _compute_resampling(bust: Bust, topology: RigTopology, points: np.ndarray) -> sparse.csr_array:
    """Return (M, N): weights that give the bust's attributes at `points` (M, 3), by a local linear regression."""
    bust_points = bust.points.numpy()
    is_moved = np.pad(
        (points[: len(bust_points)] != bust_points).any(1), (0, len(points) - len(bust_points)), constant_values=True
    )
    _, neighbors = KDTree(bust_points).query(points[is_moved], _RESAMPLING_NEIGHBOR_COUNT)
    centroids = bust_points[neighbors].mean(1, keepdims=True)
    offsets = bust_points[neighbors] - centroids
    covariances = offsets.swapaxes(1, 2) @ offsets + _RESAMPLING_RIDGE_MM2 * np.eye(3)
    slopes = np.linalg.solve(covariances, (points[is_moved, None] - centroids).swapaxes(1, 2))
    weights = (offsets @ slopes)[..., 0] + 1 / _RESAMPLING_NEIGHBOR_COUNT
    rows, unmoved = np.flatnonzero(is_moved).repeat(_RESAMPLING_NEIGHBOR_COUNT), np.flatnonzero(~is_moved)
    indices = np.r_[rows, unmoved], np.r_[neighbors.ravel(), unmoved]
    values = to_float32(np.r_[weights.ravel(), np.ones(len(unmoved))])
    return sparse.csr_array((values, indices), (len(points), len(bust_points)))


def _build_skin_part(
    bust: Bust, topology: RigTopology, states: np.ndarray, resampling: sparse.csr_array
) -> tuple[RigPart, np.ndarray]:
    """Return the skin, and for each of its vertices the index into `states` (53, M, 3). The first M are in order."""
    lids = [triangulate_rows(np.stack([loops.fold[0], loops.rim[0]])) for loops in topology.openings]
    normals = compute_smooth_normals(states, np.vstack([topology.triangles, *lids]), _NORMAL_SMOOTHING_ITERATIONS)
    head_weight = (resampling @ bust.skinning_weights.numpy()).round(3).clip(0, 1)
    neck_weight = (1 - head_weight) * smoothstep(states[0, :, 1], *_NECK_WEIGHT_Y_MM)
    joint_weights = np.column_stack(
        [1 - head_weight - neck_weight, neck_weight, head_weight, np.zeros((len(head_weight), 2))]
    )
    triangles = _trim_base(states, topology.triangles, resampling @ bust.opacity.numpy())
    uv = compute_skin_uv(bust, topology)

    # The texture wraps at the back of the head, so the vertices on one side of that seam are duplicated.
    corner_u = uv[triangles, 0]
    is_wrapped = corner_u < corner_u.max(1, keepdims=True) - 0.5
    seam_indices, duplicate_indices = np.unique(triangles[is_wrapped], return_inverse=True)
    triangles[is_wrapped] = len(uv) + duplicate_indices
    vertex_indices = np.r_[np.arange(len(uv)), seam_indices]
    skin = RigPart(states, normals, triangles, joint_weights, uv).select_vertices(vertex_indices, triangles)
    skin.appearance[len(uv) :, 0] += 1
    return skin, vertex_indices


def _trim_base(states: np.ndarray, triangles: np.ndarray, opacity: np.ndarray) -> np.ndarray:
    """Return the `triangles` above the contour of `_MIN_OPACITY`, and move their lower corners in `states` onto it."""
    triangles = triangles[opacity[triangles].max(1) > _MIN_OPACITY]
    edges = np.column_stack([triangles.repeat(3, 1).ravel(), np.tile(triangles, 3).ravel()])
    edges = edges[(opacity[edges[:, 0]] < _MIN_OPACITY) & (opacity[edges[:, 1]] > _MIN_OPACITY)]
    edges = edges[np.linalg.norm(states[0, edges[:, 0]] - states[0, edges[:, 1]], axis=1).argsort()]
    lower, upper = edges[np.unique(edges[:, 0], return_index=True)[1]].T  # each corner's shortest edge
    fractions = (_MIN_OPACITY - opacity[lower]) / (opacity[upper] - opacity[lower])
    states[:, lower] += fractions[:, None] * (states[:, upper] - states[:, lower])
    return triangles


def _paint_eyeball(
    eye_index: int, bust: Bust, head: Head, photo_pixels: np.ndarray, landmarks: np.ndarray, seams: list[Seam]
) -> np.ndarray:
    """Return a slot's image of an eyeball, centered on its iris. It mirrors the other eye if that shows better."""
    seams_by_index = {
        landmark_indices.EYE_CONTOURS.index(seam.opening): seam
        for seam in seams
        if seam.opening in landmark_indices.EYE_CONTOURS
    }
    is_hidden = eye_index not in seams_by_index or _is_mirrored(head, np.array(eye_index - 0.5))
    source_index = 1 - eye_index if is_hidden and 1 - eye_index in seams_by_index else eye_index
    iris, pixels_per_mm = landmarks[landmark_indices.IRIS_INDICES[source_index]], head.camera.scale
    contour = landmark_indices.EYE_CONTOURS[source_index]
    edges = landmarks[[contour.upper, contour.upper, contour.lower, contour.lower], :2]
    seam = seams_by_index.get(source_index) or Seam(contour, edges)
    sprite = extract_eyeball(photo_pixels, seam, iris, bust.skin_color.numpy(), pixels_per_mm)
    perspective_scale = head.camera.distance / (head.camera.distance - float(bust.head_vertices[:, 2].quantile(0.75)))
    side_length = EYEBALL_SPAN_MM * pixels_per_mm * perspective_scale
    crop = CropTransform(float(iris[0, 0]), float(iris[0, 1]), side_length, math.radians(head.angles[2]))
    positions = crop.map_to_image(make_pixel_centers(SLOT_SIZE_PX, SLOT_SIZE_PX).reshape(-1, 2), SLOT_SIZE_PX)
    image = sprite.sample_rgba(torch.from_numpy(positions).T)[:3].T.reshape(SLOT_SIZE_PX, SLOT_SIZE_PX, 3).numpy()
    return np.ascontiguousarray(image if source_index == eye_index else image[:, ::-1])


def _locate_joints(bust: Bust, eyeballs: list[Eyeball]) -> np.ndarray:
    x, y, z = bust.pivot.tolist()
    spine = [(x, height, z) for height in (_ROOT_JOINT_Y_MM, _NECK_JOINT_Y_MM, y)]
    return np.array([*spine, *(eyeball.center for eyeball in eyeballs)])
