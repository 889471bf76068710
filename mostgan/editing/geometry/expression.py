"""Deform the image mesh by a change of expression or of shape."""

from collections.abc import Sequence
from dataclasses import dataclass
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from mostgan.core import landmark_indices
from mostgan.core.actions import ACTIONS
from mostgan.core.edit import Edit
from mostgan.detail.image_mesh import ImageMesh
from mostgan.detail.seams import Seam
from mostgan.editing.geometry.actions import resolve_action_deltas
from mostgan.head.blendshapes import BLINK_ACTION_INDICES
from mostgan.head.contours import get_spline_matrix
from mostgan.head.fit import Head
from mostgan.head.prior import HeadPart, HeadPrior
from mostgan.imaging.arrays import smoothstep
from mostgan.portrait import FaceOverrides
from mostgan.render.interpolate import interpolate_barycentric, vertex_normals

_IS_EYE_ACTION = torch.tensor([name.startswith("eye_") for name in ACTIONS])
_WRINKLE_STRENGTH, _WRINKLE_LOG_GAIN_RANGE = 0.6, (-0.25, 0.12)
#: The model's dimples are not the person's, so the change of its normals is compressed.
_MAX_NORMAL_OFFSET, _NORMAL_OFFSET_GAIN = 0.12, 4
#: The fraction of a closing movement that the upper edge makes.
_UPPER_LIP_FRACTION, _UPPER_LID_FRACTION = 0.35, 0.85
_MAX_GAP_WIDENING = 0.6  # of the gap between the lips, to match a donor's
#: A negative blink lifts a lid no further than a natural eye opens, and not at all if it would reveal no real eyeball.
_OPEN_EYE_GAP_MM, _LID_LIFT_RANGE_MM, _LIFTED_GAP_RANGE_MM = 11.0, (0.8, 1.7), (5.0, 7.0)
_MID_LID_INDEX = 4  # in an eye's upper contour
_EDGE_OF_SEAM_ROW = [0, 0, 1, 1]  # the upper edge and the row beside it, then the lower edge and the row beside it
#: Lashes that pointed at the camera lie flat on a closed lid, as a dark line: one log gain per row of the seam.
_LASH_LOG_GAINS, _LASH_PROFILE_RADIANS = torch.tensor([-0.25, -1.3, -1.0, 0]), (0.2, 2.94)
#: The triangles, vertices and normals of each fitted head's skin, which every frame would otherwise recompute.
_SKIN_SURFACES: WeakKeyDictionary[Head, tuple[Tensor, Tensor, Tensor]] = WeakKeyDictionary()


@dataclass(frozen=True, eq=False)
class ExpressionDeformation:
    """A change from the photo's expression. Vectors are in camera space, before the head's rotation."""

    action_deltas: Tensor  # (B, 52)
    head_offsets: Tensor  # (B, V, 3) of the head's mesh, in head space
    point_offsets: Tensor  # (B, N, 3) of the image mesh
    normal_offsets: Tensor  # (B, N, 3)
    crease_log_gain: Tensor  # (B, N, 1)


def compute_expression_deformation(
    prior: HeadPrior,
    head: Head,
    mesh: ImageMesh,
    edits: Sequence[Edit],
    overrides: FaceOverrides,
    lens_shifts_mm: Tensor,
) -> ExpressionDeformation:
    """`lens_shifts_mm` (B, 2) are those of `compute_eye_contact_shift`."""
    deltas = resolve_action_deltas(prior, head.expression, overrides.expression_offsets, edits, lens_shifts_mm)
    is_deformed = torch.column_stack(list(deltas)).any(1)
    if not is_deformed.any():
        zeros = torch.zeros(len(edits), *mesh.points.shape)
        head_offsets = torch.zeros(len(edits), *prior.mean.shape)
        return ExpressionDeformation(deltas.requested, head_offsets, zeros, zeros, zeros[..., :1])

    requested, lid_closures = _scale_blinks(prior, mesh, deltas.requested)
    actions = requested + deltas.relaxation + deltas.gaze
    head_offsets = prior.compute_expression_offsets(torch.stack([deltas.relaxation, actions]))
    relaxation_offsets, total_offsets = head_offsets @ head.rotation.T
    wrinkles = (_WRINKLE_STRENGTH * actions * ~_IS_EYE_ACTION @ prior.wrinkle_log_gains).clamp(*_WRINKLE_LOG_GAIN_RANGE)
    attributes = _interpolate_on_image_mesh(prior, head, mesh, total_offsets, wrinkles[..., None])
    point_offsets, normal_offsets, log_gain = attributes.split(3, -1)

    landmark_steps = prior.interpolate_at_landmarks(
        torch.stack([relaxation_offsets, total_offsets - relaxation_offsets])
    )
    up, no_closure = head.rotation[:, 1], torch.zeros(len(edits))
    for seam, indices in mesh.seam_vertex_indices.items():
        relaxation_step, expression_step = (_interpolate_seam_offsets(seam, step) for step in landmark_steps)
        edges, lid_closure = mesh.points[mesh.get_edge_indices(seam)], lid_closures.get(seam, no_closure)
        if seam.opening == landmark_indices.INNER_LIP_CONTOUR:
            relaxed = edges + relaxation_step
            if overrides.expression_offsets is not None:
                relaxed = _match_lip_gap(relaxed, _measure_gap(edges, up) + overrides.mouth_opening_mm, up)
            relaxed = _close_seam_edges(relaxed, up, deltas.neutral_weight, _UPPER_LIP_FRACTION)
            moved = _close_seam_edges(relaxed + expression_step, up, no_closure, _UPPER_LIP_FRACTION)
        else:
            moved = _close_seam_edges(
                edges + relaxation_step + expression_step, up, lid_closure**3, _UPPER_LID_FRACTION
            )
        lashes = lid_closure[:, None] * torch.linspace(*_LASH_PROFILE_RADIANS, indices.shape[1]).sin()
        point_offsets[:, indices] = ((moved - edges) * is_deformed.view(-1, 1, 1, 1))[:, _EDGE_OF_SEAM_ROW]
        normal_offsets[:, indices] = 0
        log_gain[:, indices, 0] = _LASH_LOG_GAINS[:, None] * lashes[:, None]
    attributes = mesh.motion_interpolator.interpolate_values(attributes)
    return ExpressionDeformation(actions, head_offsets[1], *attributes.split(3, -1))


def compute_shape_deformation(
    prior: HeadPrior, head: Head, mesh: ImageMesh, shape_offsets: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the offsets (B, N, 3) of the points and the normals of `mesh`, for `shape_offsets` (B, V, 3)."""
    offsets = shape_offsets @ head.rotation.T
    attributes = _interpolate_on_image_mesh(prior, head, mesh, offsets)
    point_offsets, normal_offsets = attributes.split(3, -1)
    for seam, indices in mesh.seam_vertex_indices.items():
        edges = mesh.points[mesh.get_edge_indices(seam)]
        edge_offsets = _interpolate_seam_offsets(seam, prior.interpolate_at_landmarks(offsets))
        if seam.opening == landmark_indices.INNER_LIP_CONTOUR:  # the gap between the lips belongs to the expression
            edge_offsets = edge_offsets.mean(1, keepdim=True)
        moved = _close_seam_edges(edges + edge_offsets, head.rotation[:, 1], torch.zeros(len(offsets)), 0.5)
        point_offsets[:, indices], normal_offsets[:, indices] = (moved - edges)[:, _EDGE_OF_SEAM_ROW], 0
    point_offsets, normal_offsets = mesh.motion_interpolator.interpolate_values(attributes).split(3, -1)
    return point_offsets, normal_offsets


def _scale_blinks(prior: HeadPrior, mesh: ImageMesh, actions: Tensor) -> tuple[Tensor, dict[Seam, Tensor]]:
    """Scale the blinks in `actions` (B, 52) so that 1 closes this person's eye. Also return each eye's closure (B,)."""
    actions, closures = actions.clone(), {}
    for seam in mesh.seam_vertex_indices:
        if seam.opening in landmark_indices.EYE_CONTOURS:
            action_index = BLINK_ACTION_INDICES[landmark_indices.EYE_CONTOURS.index(seam.opening)]
            blink, (upper, lower) = actions[:, action_index], mesh.points[mesh.get_edge_indices(seam)]
            lid_travel = prior.interpolate_at_landmarks(prior.blendshapes[action_index])[seam.opening.upper]
            closures[seam], gap_mm = blink.clamp(0, 1), (upper - lower).norm(dim=1).max()
            max_lift_mm = (_OPEN_EYE_GAP_MM - gap_mm).clamp(*_LID_LIFT_RANGE_MM)
            lift_mm = max_lift_mm * torch.tanh(-blink.clamp(max=0) * gap_mm / max_lift_mm)
            lift_mm *= smoothstep(gap_mm, *_LIFTED_GAP_RANGE_MM)
            actions[:, action_index] = (closures[seam] * gap_mm - lift_mm) / lid_travel[_MID_LID_INDEX].norm()
    return actions, closures


def _interpolate_on_image_mesh(
    prior: HeadPrior, head: Head, mesh: ImageMesh, offsets: Tensor, *attributes: Tensor
) -> Tensor:
    """Return (B, N, 6 + C): the head's `offsets` (B, V, 3), the change of its normals, and `attributes` (B, V, C)."""
    if head not in _SKIN_SURFACES:
        triangles, vertices = prior.get_part_triangles(HeadPart.SKIN), head.compute_posed_vertices(prior)
        _SKIN_SURFACES[head] = triangles, vertices, vertex_normals(vertices, triangles)
    triangles, vertices, normals = _SKIN_SURFACES[head]
    normal_change = vertex_normals(vertices + offsets, triangles) - normals
    normal_offsets = _MAX_NORMAL_OFFSET * torch.tanh(_NORMAL_OFFSET_GAIN * normal_change)
    values = torch.cat([offsets, normal_offsets, *attributes], -1)
    return interpolate_barycentric(values, mesh.head_vertex_indices, mesh.barycentric_weights)


def _interpolate_seam_offsets(seam: Seam, landmark_offsets: Tensor) -> Tensor:
    """Convert `landmark_offsets` (B, 478, 3) to (B, 2, K, 3), on the upper and the lower edge of `seam`."""
    spline = torch.from_numpy(get_spline_matrix(len(seam.opening.upper)))
    return spline @ landmark_offsets[:, torch.tensor(seam.opening)]


def _measure_gap(edges: Tensor, up: Tensor) -> Tensor:
    """Return (...,): the largest distance along `up` (3,) between `edges` (..., 2, K, 3)."""
    upper, lower = edges.unbind(-3)
    return ((upper - lower) @ up).amax(-1)


def _match_lip_gap(edges: Tensor, target_gap_mm: Tensor, up: Tensor) -> Tensor:
    """Scale the gap between the lips `edges` (B, 2, K, 3): a donor's is more accurate than its actions."""
    gap_mm = _measure_gap(edges, up)
    closure = (1 - target_gap_mm.clamp(min=0) / gap_mm.clamp(min=1)).clamp(min=-_MAX_GAP_WIDENING) * (gap_mm > 1)
    return _close_seam_edges(edges, up, closure, _UPPER_LIP_FRACTION)


def _close_seam_edges(edges: Tensor, up: Tensor, closure: Tensor, upper_fraction: float) -> Tensor:
    """Bring `edges` (B, 2, K, 3) together by the fraction `closure` (B,), and completely where they have crossed."""
    gap = edges[:, 0] - edges[:, 1]
    movement = closure[:, None, None] * gap
    movement += ((gap - movement) @ up).clamp(max=0)[..., None] * up
    return edges + torch.stack([-upper_fraction * movement, (1 - upper_fraction) * movement], 1)
