"""Mark the pixels that an edit synthesized, as the blur levels from which the frame refiner redraws them."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from mostgan.bust.model import Bust
from mostgan.bust.torso import TORSO_CLOTHES_CHANNEL, TORSO_FIRST_HOLE_CHANNEL, TORSO_RELIGHT_CHANNEL
from mostgan.core import landmark_indices
from mostgan.detail.matting import MATTE_HOLE_CHANNEL
from mostgan.editing.compositing.bust_projection import ScreenBust
from mostgan.editing.compositing.context import RenderContext
from mostgan.editing.compositing.hair_card import render_hair_card
from mostgan.editing.geometry.posed_face import PosedFace
from mostgan.imaging.arrays import smoothstep
from mostgan.imaging.crop import CropTransform
from mostgan.imaging.region import ImageRegion
from mostgan.refinement.output import RegionBlurLevels, SynthesizedRegion, draw_eye_levels
from mostgan.render.cover import render_attributes
from mostgan.render.filters import (
    apply_affine_transform,
    blur_gaussian,
    compute_truncated_distances,
    dilate_image,
    fill_polygons,
    invert_affine_transform,
    sample_image,
)
from mostgan.runtime.devices import CPU_DEVICE, get_device_copy

BLUR_LEVEL_MAP_SIZE_PX = 224  # across the head crop, at about 2.3 mm per pixel
_MAP_SHAPE = (BLUR_LEVEL_MAP_SIZE_PX, BLUR_LEVEL_MAP_SIZE_PX)
_STRETCH_RANGES = ((1.35, 1.8), (2.2, 3.0))  # of a triangle's area, over each of which its level grows by 1
_SYNTHESIZED_LEVEL, _SHARP_EDGE_LEVEL, _NECK_LEVEL, _BACKGROUND_LEVEL, _MOUTH_LEVEL = 2.0, 1.0, 2.0, 3.0, 2.0
_MOUTH_OPENING_RANGE_MM = (1.0, 4.0)  # beyond the photo's
_MIN_VACATING_MOTION_MM = 8.0
_LANDMARK_FADE_DEGREES = (50.0, 40.0)  # between the face's direction and the view
_MIN_MASK_VALUE, _BUST_OPACITY_RANGE, _HAIR_CARD_ALPHA_RANGE, _FULL_COVERAGE = 0.3, (0.05, 0.4), (0.1, 0.5), 0.95
_FACE_FADE_PX, _BACKGROUND_FADE_PX, _MOUTH_FADE_PX, _NECK_JOIN_FADE_PX = (7, 3), (1, 4), (2.5, 1), (9, 5)
_OUTLINE_DILATION_PX, _LEVEL_BLUR_SIGMA_PX = 3, 0.8


def compute_landmark_confidence(posed: PosedFace) -> Tensor:
    """Return (B,), which falls to 0 as the head is seen from its side."""
    cosine = (posed.rotation.matrix @ posed.head.rotation)[:, 2, 2]
    return smoothstep(cosine.clamp(-1, 1).arccos().rad2deg(), *_LANDMARK_FADE_DEGREES)


def project_landmarks(posed: PosedFace, landmarks: Tensor) -> Tensor:
    """Return (B, 478, 2): where the edits move the `landmarks` (478, 2) of the analyzed photo."""
    head, prior, mesh = posed.head, posed.prior, posed.detail.image_mesh
    depths = prior.interpolate_at_landmarks(head.compute_posed_vertices(prior))[:, 2]
    offsets = prior.interpolate_at_landmarks(posed.head_offsets) @ head.rotation.T
    points = posed.rotation.transform_points(head.camera.unproject_pixels(landmarks, depths) + offsets)
    # Lids and lips are prevented from crossing, so their seams move differently from the head's mesh.
    for seam in mesh.seam_vertex_indices:
        for contour, edge_indices in zip(seam.opening, mesh.get_edge_indices(seam), strict=True):
            distances = (landmarks[contour, None] - mesh.pixel_positions[edge_indices]).norm(dim=2)
            points[:, contour] = posed.points[:, edge_indices[distances.argmin(1)]]
    return head.camera.project(points)[..., :2]


def compute_image_mesh_levels(posed: PosedFace, landmarks: Tensor, face_level: float) -> RegionBlurLevels:
    """`landmarks` are those of `project_landmarks`, and `face_level` is `FaceOverrides.blur_level`."""
    mesh, camera, crop = posed.detail.image_mesh, posed.head.camera, posed.detail.matte_layers.crop_transform
    triangles, source, target = mesh.triangles, mesh.pixel_positions[None], camera.project(posed.points)
    # An expression stretches the skin as a real one does, so only the rotation counts.
    rotated = camera.project(posed.rotation.transform_image_mesh(mesh, mesh.points))
    stretch_levels = _compute_stretch_levels(source, rotated, triangles)
    face_levels = face_level * _sample_face_mask(posed, source).expand_as(stretch_levels)
    attributes = torch.stack([stretch_levels, face_levels, torch.ones_like(stretch_levels)], 2)
    is_opaque = mesh.opacity[triangles].amax(1) > _MIN_MASK_VALUE
    maps = render_attributes(_project_to_maps(crop, target), triangles, _MAP_SHAPE, attributes, is_opaque)
    head_map, face_map, coverage = maps.split(1, 1)

    motion_mm = ((target[..., :2] - source).norm(dim=2) * mesh.opacity).amax(1) / camera.scale
    hole_mask = get_device_copy(posed.detail.matte_layers.masks, CPU_DEVICE)[None, None, MATTE_HOLE_CHANNEL]
    hole_mask = functional.interpolate(hole_mask, _MAP_SHAPE, mode="bilinear")
    hole_mask = hole_mask * (motion_mm > _MIN_VACATING_MOTION_MM).view(-1, 1, 1, 1)
    levels = _build_region_levels(head_map, face_map, coverage, hole_mask)
    for seam in mesh.seam_vertex_indices:
        if seam.opening == landmark_indices.INNER_LIP_CONTOUR:
            levels[SynthesizedRegion.MOUTH] = _draw_mouth_levels(posed, mesh.get_edge_indices(seam))
    if face_level:
        mm_per_pixel = crop.side_length / BLUR_LEVEL_MAP_SIZE_PX / camera.scale
        eye_levels = draw_eye_levels(map_to_crop(crop, landmarks), face_map, mm_per_pixel)
        levels[SynthesizedRegion.EYES] = eye_levels * compute_landmark_confidence(posed).view(-1, 1, 1, 1)
    return levels


def compute_bust_levels(
    bust: Bust, screen: ScreenBust, unrotated: PosedFace, face_level: float, context: RenderContext
) -> RegionBlurLevels:
    crop, scale, triangles = unrotated.detail.matte_layers.crop_transform, context.projection_scale, bust.grid.triangles
    levels = _compute_stretch_levels(screen.source_positions, screen.target_positions, triangles)
    levels = levels.lerp(torch.tensor(_SYNTHESIZED_LEVEL), bust.synthesized_weight)
    levels = levels.maximum(_NECK_LEVEL * screen.neck_weight).lerp(
        torch.tensor(_SHARP_EDGE_LEVEL), bust.sharp_edge_mask
    )
    levels *= smoothstep(bust.opacity, *_BUST_OPACITY_RANGE)
    face_mask = _sample_face_mask(unrotated, screen.source_positions / scale[:2]) * (1 - bust.synthesized_weight)
    attributes = torch.stack([levels, face_level * face_mask, bust.opacity.expand_as(levels)], 2)
    points = _project_to_maps(crop, screen.target_positions / scale)
    maps = render_attributes(points, triangles, _MAP_SHAPE, attributes, screen.triangle_mask)
    head_map, face_map, coverage = maps.split(1, 1)

    torso_masks = functional.adaptive_avg_pool2d(get_device_copy(bust.torso.masks, CPU_DEVICE), _MAP_SHAPE)
    skin_mask, hole_masks = torso_masks[TORSO_RELIGHT_CHANNEL], torso_masks[TORSO_FIRST_HOLE_CHANNEL:]
    # The neck is redrawn slightly below the bust, across the join.
    join = _fade_by_distance(coverage > _MIN_MASK_VALUE, _NECK_JOIN_FADE_PX) * (coverage < _FULL_COVERAGE)
    head_map = head_map.maximum(_NECK_LEVEL * skin_mask * join)
    head_map *= 1 - torso_masks[TORSO_CLOTHES_CHANNEL] * smoothstep(coverage, 1, 0.5)
    coverage = coverage.maximum(skin_mask * (1 - hole_masks.amax(0)))
    if screen.hair_card is not None:
        card = screen.hair_card._replace(points=_project_to_maps(crop, screen.hair_card.points / scale))
        card_images = render_hair_card(
            card, bust.hair_card_textures, ImageRegion(0, 0, *_MAP_SHAPE), "numba", CPU_DEVICE
        )
        card_mask = smoothstep(card_images[:, 3:], *_HAIR_CARD_ALPHA_RANGE)
        head_map, coverage = head_map.where(coverage > 0.5, head_map.maximum(card_mask)), coverage.maximum(card_mask)
    return _build_region_levels(head_map, face_map, coverage, hole_masks[screen.rotation.is_rightward.long(), None])


def _compute_stretch_levels(source: Tensor, target: Tensor, triangles: Tensor) -> Tensor:
    """Return (B, N), from how much the `triangles` (T, 3) at each vertex grow from `source` to `target` (B, N, 2+)."""

    def compute_vertex_areas(points: Tensor) -> Tensor:
        (ax, bx, cx), (ay, by, cy) = (points[..., axis][:, triangles.T].unbind(1) for axis in (0, 1))
        areas = ((bx - ax) * (cy - ay) - (by - ay) * (cx - ax)).abs()
        return torch.zeros(points.shape[:2]).scatter_add_(
            1, triangles.T.flatten().expand(len(points), -1), areas.repeat(1, 3)
        )

    stretch = compute_vertex_areas(target) / (compute_vertex_areas(source) + 1e-6)
    return torch.stack([smoothstep(stretch, *limits) for limits in _STRETCH_RANGES]).sum(0)


def _fade_by_distance(masks: Tensor, fade_px: tuple[float, float]) -> Tensor:
    return smoothstep(compute_truncated_distances(masks, math.ceil(max(fade_px))), *fade_px)


def map_to_crop(crop: CropTransform, positions: Tensor, size: int = BLUR_LEVEL_MAP_SIZE_PX) -> Tensor:
    """Convert `positions` (B, N, 2) in the analyzed photo to those in a `size`-pixel `crop`."""
    return apply_affine_transform(invert_affine_transform(crop.get_matrix(size)), positions.mT).mT


def _project_to_maps(crop: CropTransform, points: Tensor) -> Tensor:
    """Apply `map_to_crop` to projected `points` (B, N, 3), and keep their depth."""
    return torch.cat([map_to_crop(crop, points[..., :2]), points[..., 2:]], 2)


def _sample_face_mask(posed: PosedFace, positions: Tensor) -> Tensor:
    """Return (B, N): 1 where `positions` (B, N, 2) in the analyzed photo lie on the face."""
    appearance = posed.detail.appearance
    mask = _fade_by_distance(torch.from_numpy(appearance.mask > _MIN_MASK_VALUE), _FACE_FADE_PX)
    positions = map_to_crop(appearance.crop_transform, positions, len(mask))
    return sample_image(mask[None], positions.movedim(2, 0))[0]


def _build_region_levels(head_map: Tensor, face_map: Tensor, coverage: Tensor, hole_mask: Tensor) -> RegionBlurLevels:
    """Extend `head_map` past the head's outline, and mark the background that it vacated. Each is (B, 1, S, S)."""
    is_vacated = ((hole_mask > 0.5) & (coverage < _MIN_MASK_VALUE)).float()
    is_vacated, is_head = dilate_image(-dilate_image(-is_vacated)), coverage > 0.5  # a morphological opening
    levels = {
        SynthesizedRegion.HEAD: head_map.where(is_head, dilate_image(head_map, _OUTLINE_DILATION_PX)),
        SynthesizedRegion.FACE: face_map,
        SynthesizedRegion.BACKGROUND: _BACKGROUND_LEVEL * is_vacated * _fade_by_distance(is_head, _BACKGROUND_FADE_PX),
    }
    return {region: blur_gaussian(level_map, _LEVEL_BLUR_SIGMA_PX) for region, level_map in levels.items()}


def _draw_mouth_levels(posed: PosedFace, edge_indices: Tensor) -> Tensor:
    """`edge_indices` (2, K) are the image mesh's vertices along the two lips."""
    edges = posed.detail.image_mesh.points[None, edge_indices]
    source_gap, target_gap = (
        (lips[:, 0] - lips[:, 1])[..., :2].norm(dim=2)
        for lips in (edges, edges + posed.expression.point_offsets[:, edge_indices])
    )
    level = smoothstep((target_gap - source_gap).amax(1), *_MOUTH_OPENING_RANGE_MM)
    level *= _MOUTH_LEVEL if posed.detail.teeth[0] is None else 1
    outline = posed.head.camera.project(posed.points[:, torch.cat([edge_indices[0], edge_indices[1].flip(0)])])
    is_inside = fill_polygons(map_to_crop(posed.detail.matte_layers.crop_transform, outline[..., :2]), _MAP_SHAPE)
    return level.view(-1, 1, 1, 1) * _fade_by_distance(is_inside, _MOUTH_FADE_PX)
