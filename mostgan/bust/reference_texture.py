"""Color a bust's sides from reference views, in the main photo's tones."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import cv2
import numpy as np

from mostgan.bust.grid import BustGrid, blur_cylindrical
from mostgan.bust.reference_view import ReferenceView
from mostgan.bust.side_maps import SideViewInputs, downscale_texture
from mostgan.bust.sides import SIDE_TEXTURE_SCALE, SideTexture
from mostgan.bust.visibility import TextureWeights, compute_feature_mask, compute_grid_normals
from mostgan.exemplars.side_view import from_side_pixels
from mostgan.head.fit import Head
from mostgan.imaging.arrays import smoothstep, to_float32
from mostgan.imaging.color import LOG_COLOR_OFFSET, to_log_color
from mostgan.imaging.filters import blur_array, blur_weighted
from mostgan.imaging.masks import compute_distance_transform
from mostgan.imaging.sampling import make_pixel_centers, sample_array

#: A profile sees all of a side texture, even edge-on. Another view sees only the part that faces it.
_FACING_RANGE, _PROFILE_FACING_BONUS, _PROFILE_SINES = (0.1, 0.4), 0.5, (0.8, 0.93)
_BLEND_FACING_EXPONENT = 6
_HAIR_FRACTION_RANGE = (0.25, 0.75)  # of hair and skin; what is neither, such as a hat, counts as hair
_CLOTHES_Y_MM, _BODY_MASK_RANGE = (-20, -50), (0.35, 0.8)
_PHOTO_ADVANTAGE_RANGE, _PHOTO_WEIGHT_SIGMA_CELLS = (-0.3, 0.15), 2
_TONE_SIGMA_PX, _TONE_DEFAULT_WEIGHT, _MAX_LOG_TONE_RESIDUAL = 12, 0.03, 0.25
_TONE_CONFIDENCE_RANGE = (0.5, 0.9)
_CARD_INNER_MARGIN_PX, _CARD_HAIR_MASK_RANGE, _CARD_BOTTOM_Y_MM = (48, 36), (0.25, 0.6), (-165, -130)
_CARD_FRONT_Z_MM = (-20, -60)  # further forward, the card would stand on the crown like a fin


class ReferenceSamples(NamedTuple):
    """What the views of one side show at a map of points (H, W)."""

    colors: np.ndarray  # (H, W, 3)
    hair_mask: np.ndarray
    confidence: np.ndarray
    facing: np.ndarray  # the largest component of the normal toward a view


def select_side_views(views: Sequence[ReferenceView], side: int) -> list[ReferenceView]:
    """Return the views from `side`, which is -1 or 1. Without any, the other side's are used, mirrored."""
    return [view for view in views if view.side == side] or list(views)


def select_profile_view(views: Sequence[ReferenceView], side: int) -> ReferenceView | None:
    """Return the view of `side` that is nearest to a profile, unless it is far from one."""
    view = max(select_side_views(views, side), key=lambda view: abs(view.direction[0]))
    return view if _get_profile_weight(view) > 0.5 else None


def sample_side_views(
    views: Sequence[ReferenceView], side: int, points: np.ndarray, normals: np.ndarray
) -> ReferenceSamples:
    """Blend the `views` at `points` and `normals` (H, W, 3), whose x axis points toward `side`."""
    sums, total_weight, confidences, facings = to_float32(0), to_float32(1e-12), [], []
    for view in select_side_views(views, side):
        axis_signs = to_float32([view.side, 1, 1])
        positions, facing = view.project_points(points * axis_signs), normals @ (view.direction * axis_signs)
        masks = np.dstack([view.photo.hair_mask, view.photo.skin_mask, view.photo.alpha, view.photo.valid_mask])
        hair_mask, skin_mask, alpha, valid_mask = cv2.split(sample_array(masks, positions))
        confidence = smoothstep(facing + _PROFILE_FACING_BONUS * _get_profile_weight(view), *_FACING_RANGE) * valid_mask
        is_body = smoothstep(hair_mask + skin_mask, *_BODY_MASK_RANGE)
        confidence *= 1 - (1 - is_body) * smoothstep(points[..., 1], *_CLOTHES_Y_MM)  # a collar does not turn
        weight = (confidence + 1e-3) * (facing.clip(min=0) + 0.1) ** _BLEND_FACING_EXPONENT
        hair_fraction = smoothstep((hair_mask + 0.02) / (hair_mask + skin_mask + 0.03), *_HAIR_FRACTION_RANGE)
        sums = sums + weight[..., None] * np.dstack([view.sample_colors(positions), hair_fraction])
        total_weight = total_weight + weight
        confidences.append(confidence)
        facings.append(facing)
    means = to_float32(sums / total_weight[..., None])
    return ReferenceSamples(means[..., :3], means[..., 3], np.max(confidences, 0), np.max(facings, 0))


def sample_grid(views: Sequence[ReferenceView], points: np.ndarray) -> ReferenceSamples:
    """Return grid maps of what `views` show at the grid map `points`."""
    halves = zip((-1, 1), np.hsplit(points, 2), np.hsplit(compute_grid_normals(points), 2), strict=True)
    samples = [
        sample_side_views(views, side, *(to_float32(values * (side, 1, 1)) for values in (half_points, normals)))
        for side, half_points, normals in halves
    ]
    return ReferenceSamples(*map(np.hstack, zip(*samples, strict=True)))


def reduce_photo_weights(
    weights: TextureWeights, grid: BustGrid, head: Head, points: np.ndarray, samples: ReferenceSamples
) -> TextureWeights:
    """Give the side textures whatever a reference sees more squarely than the photo, except the facial features."""
    normals, direction = compute_grid_normals(points), head.rotation[2].numpy()
    advantage = smoothstep(normals @ direction - samples.facing, *_PHOTO_ADVANTAGE_RANGE)
    replaced = blur_cylindrical(to_float32((1 - advantage) * samples.confidence), _PHOTO_WEIGHT_SIGMA_CELLS)
    kept = grid.gather_vertex_values(1 - replaced * (1 - compute_feature_mask(grid)), 1)
    photo_weight, mirrored_weight, synthesized_weight = weights
    return TextureWeights(
        kept[:, None] * photo_weight, kept[:, None] * mirrored_weight, 1 - kept * (1 - synthesized_weight)
    )


def apply_reference_texture(
    texture: SideTexture, inputs: SideViewInputs, views: Sequence[ReferenceView], side: int
) -> SideTexture:
    """Return the synthesized `texture` of `side`, with the colors and the loose hair that `views` show."""
    size = texture.hair_mask.shape[::-1]
    z, y = cv2.split(from_side_pixels(make_pixel_centers(*size[::-1]) / SIDE_TEXTURE_SCALE))
    x = cv2.resize(inputs.surface.points[..., 0] * inputs.coverage, size)
    normals = cv2.resize(blur_array(inputs.surface.normals.copy(), 2), size)
    samples = sample_side_views(views, side, np.dstack([x, y, z]), normals)
    log_colors = to_log_color(samples.colors)
    log_colors += cv2.resize(_compute_tone_offsets(log_colors, samples, inputs), size)
    colors = (np.exp(log_colors) - LOG_COLOR_OFFSET).clip(0, 255)
    texture = replace(
        texture,
        color=texture.color + samples.confidence[..., None] * (colors - texture.color),
        hair_mask=texture.hair_mask + samples.confidence * (samples.hair_mask - texture.hair_mask),
    )

    if (view := select_profile_view(views, side)) is None:
        return texture
    masks = np.dstack([view.photo.alpha * view.photo.valid_mask, view.photo.hair_mask])
    alpha, hair_mask = cv2.split(sample_array(masks, view.project_points(np.dstack([view.side * x, y, z]))))
    inset_px = compute_distance_transform(cv2.resize(inputs.coverage, size) < 0.5)
    matte = alpha * smoothstep(hair_mask, *_CARD_HAIR_MASK_RANGE) * smoothstep(inset_px, *_CARD_INNER_MARGIN_PX)
    return replace(
        texture,
        card_color=colors,
        card_matte=matte * smoothstep(y, *_CARD_BOTTOM_Y_MM) * smoothstep(z, *_CARD_FRONT_Z_MM),
    )


def _get_profile_weight(view: ReferenceView) -> float:
    return float(smoothstep(abs(view.direction[:1]), *_PROFILE_SINES)[0])


def _compute_tone_offsets(log_colors: np.ndarray, samples: ReferenceSamples, inputs: SideViewInputs) -> np.ndarray:
    """Return (H, W, 3) in the side view: the offsets that match skin and hair to the photo where both show them."""
    differences = to_log_color(inputs.photo_colors) - downscale_texture(log_colors)
    hair_mask = downscale_texture(samples.hair_mask)
    overlap = smoothstep(inputs.confidence, *_TONE_CONFIDENCE_RANGE) * downscale_texture(samples.confidence)
    overlap *= inputs.coverage
    is_shared_skin = overlap * (1 - hair_mask) > 0.5
    exposure = np.median(differences[is_shared_skin], axis=0) if is_shared_skin.any() else np.zeros(3, np.float32)
    residuals = (differences - exposure).clip(-_MAX_LOG_TONE_RESIDUAL, _MAX_LOG_TONE_RESIDUAL)
    return exposure + sum(
        mask[..., None]
        * blur_weighted(residuals, overlap * mask**4, _TONE_SIGMA_PX, default_weight=_TONE_DEFAULT_WEIGHT)
        for mask in (1 - hair_mask, hair_mask)
    )
