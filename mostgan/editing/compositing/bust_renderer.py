"""Render the bust of a widely rotated face into its frames."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from mostgan.bust.model import Bust
from mostgan.bust.torso import TORSO_CLOTHES_CHANNEL, TORSO_FIRST_HOLE_CHANNEL, TORSO_RELIGHT_CHANNEL, Torso
from mostgan.core.options import RasterizerName
from mostgan.detail.matting import MATTE_SIZE_PX
from mostgan.editing.compositing.bust_projection import ScreenBust
from mostgan.editing.compositing.context import RenderContext
from mostgan.editing.compositing.hair_card import render_hair_card
from mostgan.editing.compositing.mesh_renderer import copy_frames
from mostgan.editing.geometry.relighting import apply_exposure_gain
from mostgan.imaging.alpha import load_premultiplied, store_unpremultiplied
from mostgan.imaging.arrays import smoothstep
from mostgan.imaging.crop import CropTransform
from mostgan.imaging.region import ImageRegion
from mostgan.render.cover import RasterCoverage
from mostgan.render.filters import blur_binomial, compute_image_laplacian, compute_truncated_distances, warp_image
from mostgan.render.rasterize import rasterize_mesh
from mostgan.runtime.devices import copy_to_device, get_device_copy

_WISP_WIDTH_MM, _TILE_MARGIN_MM = 9.0, 14.4  # of loose strands along the hair's outline; around a tile
_WISP_NOISE_WEIGHT, _WISP_FADE, _OUTLINE_FADE_MM = 0.22, (0, 0.9), (-0.5, 2.5)
_HEM_NOISE_WEIGHT, _HEM_OPACITY_FADE = 0.25, (0, 0.3)
_OUTLINE_NEIGHBOR_WEIGHT = 0.16
_DEPTH_EDGE_RANGE_MM = (3, 8)
#: In the transition, the image mesh's outline shrinks onto the bust's from this distance: a crossfade would ghost.
_TRANSITION_DISTANCE_MM, _TRANSITION_FADE_WIDTH = 26.0, 0.2


class _BustLayer(NamedTuple):
    color: Tensor  # (B, 3, h, w) straight
    alpha: Tensor  # (B, 1, h, w)
    neck_weight: Tensor  # (B, 1, h, w)


def render_bust(
    frames: Tensor, mesh_frames: Tensor | None, bust: Bust, screen: ScreenBust, crop_transform: CropTransform,
    context: RenderContext,
) -> Tensor:  # fmt: skip
    """Return a rotated and relit copy (B, H, W, C) of `frames` (B or 1, H, W, C), which already show the expression.

    `mesh_frames` are the image mesh's render of the same edits, during the transition to the bust. `crop_transform` is
    that of the matte layers.
    """
    bust = context.cache.get_or_compute(Bust.downscale_textures, bust, screen.pixels_per_mm)
    device, image_shape, result = frames.device, frames.shape[1:], copy_frames(frames, len(screen.gain))
    matrix = context.get_crop_matrix(crop_transform, MATTE_SIZE_PX)
    source_region = ImageRegion.from_points(screen.source_positions, 3, image_shape)
    photos = load_premultiplied(source_region.crop_frames(frames)[..., :3])
    screen = screen._replace(source_positions=screen.source_positions - source_region.origin)
    neck_gain_offset = copy_to_device(screen.neck_gain - 1, device)[..., None, None]
    hole_channels = copy_to_device(TORSO_FIRST_HOLE_CHANNEL + screen.rotation.is_rightward.long(), device)
    for tile in ImageRegion.from_crop(matrix, MATTE_SIZE_PX, image_shape).iterate_tiles():
        tile_to_torso = tuple(tile.get_matrix_to_crop(matrix).flat)
        inpainted, masks = context.cache.get_or_compute(
            _warp_torso_layers, bust.torso, tile_to_torso, tile.shape, device
        )
        clothes_mask, images = masks[TORSO_CLOTHES_CHANNEL], load_premultiplied(tile.crop_frames(result))
        images[:, :3] = apply_exposure_gain(images[:, :3], masks[TORSO_RELIGHT_CHANNEL] * neck_gain_offset)
        hole_mask = masks.index_select(0, hole_channels)[:, None]
        images.lerp_(inpainted, hole_mask)
        if screen.hair_card is not None:
            color, alpha = render_hair_card(
                screen.hair_card, bust.hair_card_textures, tile, context.backend, device
            ).split(3, 1)
            neck_mask = masks[TORSO_RELIGHT_CHANNEL] * (1 - hole_mask)  # a ponytail hangs behind it
            _composite_opaque(images, color, alpha * (1 - clothes_mask - neck_mask).clamp_(min=0))
        region = ImageRegion.from_points(screen.target_positions[..., :2] - tile.origin, 2, tile.shape)
        is_bust = torch.zeros_like(images[:, :1], dtype=torch.bool)
        if min(region.shape) and photos.numel():
            layer = _render_layer(bust, screen, photos, region.translate_by(tile.left, tile.top), context.backend)
            region.crop_maps(is_bust).copy_(layer.alpha > 0.5)
            alpha = layer.alpha * (1 - layer.neck_weight * region.crop_maps(clothes_mask))
            _composite_opaque(region.crop_maps(images), layer.color, alpha)
        if mesh_frames is not None:
            images = load_premultiplied(tile.crop_frames(mesh_frames)).lerp_(
                images, _compute_transition(screen, is_bust)
            )
        store_unpremultiplied(tile.crop_frames(result), images)
    return result


def _composite_opaque(images: Tensor, color: Tensor, weight: Tensor) -> None:
    """Blend `color` (B, 3, h, w) into `images` (B, 3 or 4, h, w) in place."""
    images[:, :3].lerp_(color, weight)
    images[:, 3:].addcmul_(255 - images[:, 3:], weight)


def _compute_transition(screen: ScreenBust, is_bust: Tensor) -> Tensor:
    """Return the weight (B, 1, h, w) of the bust's render against the image mesh's."""
    bust_weight = copy_to_device(screen.rotation.bust_weight, is_bust.device).view(-1, 1, 1, 1)
    distance_mm = (
        compute_truncated_distances(is_bust, _TRANSITION_DISTANCE_MM * screen.pixels_per_mm) / screen.pixels_per_mm
    )
    delay = (1 - _TRANSITION_FADE_WIDTH) * smoothstep(distance_mm, _TRANSITION_DISTANCE_MM, 0)
    return smoothstep(bust_weight - delay, 0, _TRANSITION_FADE_WIDTH).where(distance_mm > 0, bust_weight)


def _warp_torso_layers(
    torso: Torso, matrix: tuple[float, ...], shape: tuple[int, int], device: torch.device
) -> list[Tensor]:
    layers = (get_device_copy(layer, device) for layer in (torso.inpainted_image, torso.masks))
    return [warp_image(layer, np.reshape(matrix, (2, 3)), shape) for layer in layers]


def _render_layer(
    bust: Bust, screen: ScreenBust, photos: Tensor, region: ImageRegion, backend: RasterizerName
) -> _BustLayer:
    margin, triangles = math.ceil(_TILE_MARGIN_MM * screen.pixels_per_mm) + 2, bust.grid.triangles
    points = screen.target_positions - functional.pad(region.origin - margin, (0, 1))
    # The outline is supersampled twice, so that a profile is smooth. Every other sample is at a pixel's center.
    fine_shape = (2 * region.shape[0] + 4 * margin, 2 * region.shape[1] + 4 * margin)
    fine_points = points * torch.tensor([2, 2, 1]) - torch.tensor([0.5, 0.5, 0])
    fine_indices = rasterize_mesh(fine_points, triangles, fine_shape, backend, photos.device, screen.triangle_mask)
    coverage = RasterCoverage(points, triangles, fine_indices[:, ::2, ::2].contiguous())
    silhouette = blur_binomial(fine_indices.clamp(max=0).float()[:, None], stride=2).add_(1)

    color, hair_weight, strand_noise = bust.sample_colors(
        photos, coverage, screen.source_positions, screen.texture_gains
    )
    static_attributes = torch.column_stack([bust.opacity, screen.neck_weight]).expand(len(points), -1, -1)
    attributes = coverage.interpolate_attributes(torch.cat([screen.gain - 1, static_attributes, points[..., 2:]], 2))
    gain_offset, opacity, neck_weight, depth = attributes.split([3, 1, 1, 1])
    color = apply_exposure_gain(color, gain_offset)
    if screen.highlight.any():
        color += coverage.interpolate_attributes(screen.highlight) * (255 - color)

    inset_mm = coverage.gather_values(compute_truncated_distances(silhouette < 0.5, 2 * margin).flatten())
    inset_mm = inset_mm / screen.pixels_per_mm
    hair_alpha = smoothstep(inset_mm / _WISP_WIDTH_MM + _WISP_NOISE_WEIGHT * strand_noise, *_WISP_FADE)
    hair_alpha *= smoothstep(inset_mm, *_OUTLINE_FADE_MM)
    hem_noise = _HEM_NOISE_WEIGHT * hair_weight * strand_noise * (1 - opacity) * smoothstep(opacity, *_HEM_OPACITY_FADE)
    alpha = (1 - hair_weight * (1 - hair_alpha)) * smoothstep(opacity + hem_noise, 0, 1)

    maps = coverage.to_image(torch.cat([color, alpha, neck_weight, depth, torch.ones_like(alpha)]))
    color, alpha, neck_weight, depth = _extend_past_outline(maps).split([3, 1, 1, 1], 1)
    # Where the bust occludes itself, as at an ear or the nose, the depth is discontinuous, and the edge is aliased.
    color = color.lerp(blur_binomial(color), smoothstep(compute_image_laplacian(depth).abs_(), *_DEPTH_EDGE_RANGE_MM))
    alpha = blur_binomial(alpha) * blur_binomial(silhouette, _OUTLINE_NEIGHBOR_WEIGHT)  # edge-on strands are subpixel
    return _BustLayer(*(image[..., margin:-margin, margin:-margin] for image in (color, alpha, neck_weight)))


def _extend_past_outline(maps: Tensor) -> Tensor:
    """Return (B, C, h, w): `maps` (B, C + 1, h, w) dilated by a pixel beyond the coverage in their last channel."""
    (values, is_covered), (sums, weights) = (
        image.split([maps.shape[1] - 1, 1], 1) for image in (maps, blur_binomial(maps, 2 / 3))
    )
    return values.addcmul_(sums, (1 - is_covered) / weights.clamp(min=0.05))
