"""Rotate, relight and project a bust's vertices to screen space."""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from mostgan.bust.lens import get_lens, to_lens_space
from mostgan.bust.model import Bust
from mostgan.bust.visibility import FRONTAL_NORMAL, flatten_normals
from mostgan.editing.compositing.context import RenderContext
from mostgan.editing.compositing.hair_card import HAIR_CARD_VERTICES_MM, ScreenHairCard
from mostgan.editing.geometry.lights import Lights
from mostgan.editing.geometry.posed_face import PosedFace
from mostgan.editing.geometry.relighting import LitSurface, compute_relighting
from mostgan.editing.geometry.rotation import HeadRotation
from mostgan.imaging.arrays import smoothstep
from mostgan.portrait import FaceOverrides
from mostgan.render.culling import find_front_faces
from mostgan.render.rotation import matrix_to_rotation_vector, rotate_about_axis
from mostgan.render.sparse import multiply_sparse

#: The face leaves the camera's axis as it rotates, and so appears further rotated. The bust takes this fraction of an
#: angle up to 45°, and all of one from 90°.
_MIN_ROTATION_FRACTION = 0.9
_MIN_FACE_DEPTH_MM, _BORDER_MARGIN_MM, _MAX_RECENTERING_MM = 70, 6, 110
_METERING_NORMAL_Z_RANGE = (0, 0.4)
#: The weights of the bust's normals in the shading. The photo's pixels keep part of their own.
_PHOTO_NORMAL_WEIGHT, _SYNTHESIZED_NORMAL_BONUS = 0.8, 0.2
_NECK_SKINNING_RANGE = (0.95, 0.7)
_HAIR_CARD_COSINE_RANGE = (0.35, 0.65)  # between the card's normal and the view


class ScreenBust(NamedTuple):
    """A bust as the camera sees it in B frames."""

    rotation: HeadRotation
    source_positions: Tensor  # (B, N, 2) in the unrotated frames
    target_positions: Tensor  # (B, N, 3) pixel x, pixel y and depth
    triangle_mask: Tensor  # (B, T) the front faces, and the ears, which are single surfaces
    gain: Tensor  # (B, N, 3)
    highlight: Tensor  # (B, N, 3)
    neck_weight: Tensor  # (N,)
    neck_gain: Tensor  # (B, 3) where the neck meets the photo's
    texture_gains: Tensor  # (2, 3) on the skin and on the hair, which were synthesized in the photo's colors
    pixels_per_mm: float
    hair_card: ScreenHairCard | None


def project_bust(
    bust: Bust, unrotated: PosedFace, rotation: HeadRotation, lights: Lights, overrides: FaceOverrides,
    context: RenderContext, image_width: int,
) -> ScreenBust:  # fmt: skip
    """`unrotated` has the expression of each of the B frames, or one for all."""
    head, mesh, grid, scale = unrotated.head, unrotated.detail.image_mesh, bust.grid, context.projection_scale
    camera, pixels_per_mm = head.camera, head.camera.scale * context.image_scale[0]
    lens, pivot = get_lens(head), head.rotation @ bust.pivot
    rotation_vector = matrix_to_rotation_vector(rotation.matrix)[:, None]
    axis, radians = functional.normalize(rotation_vector, dim=-1), rotation_vector.norm(dim=-1, keepdim=True)
    radians = radians * (
        _MIN_ROTATION_FRACTION + (1 - _MIN_ROTATION_FRACTION) * (4 / math.pi * radians - 1).clamp(0, 1)
    )
    vertex_radians = radians * bust.skinning_weights[:, None]
    neck_axis = head.rotation[None, :, 1]
    twist_radians = radians * (axis @ neck_axis.T) * bust.twist_weights[:, None]

    def rotate_skinned(vectors: Tensor) -> Tensor:
        return rotate_about_axis(rotate_about_axis(vectors, neck_axis[None], twist_radians), axis, vertex_radians)

    points = to_lens_space(head, bust.points + multiply_sparse(grid.vertex_binding, unrotated.head_offsets))
    rotated = pivot + rotate_skinned(points - pivot)
    normals = rotate_skinned(bust.normals[None] @ head.rotation.T)
    card_points = pivot + rotate_about_axis(to_lens_space(head, HAIR_CARD_VERTICES_MM[None]) - pivot, axis, radians)
    source, target, card_points = (lens.project(vertices) * scale for vertices in (points, rotated, card_points))
    shift = _compute_recentering_shift(bust, source, target, pixels_per_mm, image_width)
    target[..., 0] += shift * bust.skinning_weights
    card_points[..., 0] += shift
    if (rotation.bust_depth_weight < 1).any():  # the bust starts as flat as the image mesh that it replaces
        motion = camera.project(rotation.transform_image_mesh(mesh, mesh.points)) - camera.project(mesh.points)
        flat = source + multiply_sparse(bust.image_mesh_binding, motion * scale)
        target[..., :2] = flat[..., :2].lerp(target[..., :2], rotation.bust_depth_weight[:, None, None])

    gain, highlight = _relight_bust(bust, unrotated, rotated, normals, lights)
    neck_weight = (1 - bust.hair_mask) * smoothstep(bust.skinning_weights, *_NECK_SKINNING_RANGE)
    join_weight = neck_weight * bust.opacity * (1 - bust.opacity) * (1 - bust.synthesized_weight) + 1e-6
    total_weight = bust.photo_weight + bust.mirrored_weight + bust.synthesized_weight[:, None]
    neck_gain = join_weight @ (gain * total_weight) / join_weight.sum()
    dye = overrides.hair_color_transform
    hair_gain = torch.ones(3) if dye is None else torch.from_numpy(dye.log_color_offset).exp()
    texture_gains = torch.stack([(unrotated.detail.skin_color + 1) / (bust.skin_color + 1), hair_gain])

    card, card_cosine = None, (rotation.matrix @ head.rotation)[:, 2, 0]
    card_opacity = smoothstep(card_cosine.abs(), *_HAIR_CARD_COSINE_RANGE) * rotation.bust_depth_weight
    if bust.hair_card_textures and card_opacity.any():
        card_gain = hair_gain * (bust.hair_mask @ gain + 1) / (bust.hair_mask.sum() + 1)
        texture_indices = [int(cosine > 0) for cosine in card_cosine]
        card = ScreenHairCard(card_points, texture_indices, torch.column_stack([card_gain, card_opacity]))
    is_ear = grid.triangles[:, 0] >= len(grid.vertex_cell_indices)
    triangle_mask = find_front_faces(target, grid.triangles) | is_ear
    return ScreenBust(
        rotation, source[..., :2].expand(len(target), -1, -1), target, triangle_mask,
        gain, highlight, neck_weight, neck_gain, texture_gains, pixels_per_mm, card,
    )  # fmt: skip


def _compute_recentering_shift(
    bust: Bust, source: Tensor, target: Tensor, pixels_per_mm: float, image_width: int
) -> Tensor:
    """Return (B, 1): the horizontal shift in pixels that keeps the nose inside a tight crop."""
    is_face = (bust.points[:, 2] > _MIN_FACE_DEPTH_MM) & (bust.hair_mask < 0.5)

    def measure_clearance(positions: Tensor) -> Tensor:
        x = positions[..., 0][:, is_face]
        return torch.stack([x.amin(1), image_width - x.amax(1)], 1) - _BORDER_MARGIN_MM * pixels_per_mm

    overflow = measure_clearance(source).clamp(max=0) - measure_clearance(target)
    left, right = overflow.clamp(0, _MAX_RECENTERING_MM * pixels_per_mm).split(1, 1)
    return left - right


def _relight_bust(
    bust: Bust, posed: PosedFace, points: Tensor, normals: Tensor, lights: Lights
) -> tuple[Tensor, Tensor]:
    """Return the gain and the highlight (B, N, 3) at the rotated `points` and `normals` (B, N, 3)."""
    skin_weight = 1 - bust.hair_mask
    metering_weight = skin_weight * bust.skinning_weights * smoothstep(normals[..., 2], *_METERING_NORMAL_Z_RANGE)
    weight = _PHOTO_NORMAL_WEIGHT + _SYNTHESIZED_NORMAL_BONUS * bust.synthesized_weight[:, None]
    weight = weight + (1 - weight) * lights.key_weight[:, None, None]
    normals = flatten_normals(normals.flatten(0, 1), weight.flatten(0, 1)).view_as(normals)

    def get_shading() -> Tensor:
        shading = multiply_sparse(bust.image_mesh_binding, posed.detail.shadows.relative_shading[None])[0]
        return shading.lerp(torch.ones(3), bust.synthesized_weight[:, None])  # the side textures are evenly lit

    surface = LitSurface(
        points, bust.grid.triangles, FRONTAL_NORMAL, normals, skin_weight, metering_weight, get_shading
    )
    return compute_relighting(posed.detail, surface, lights)
