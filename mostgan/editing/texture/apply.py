"""Apply albedo transfer, detail attenuation and hair color to the photo, before geometry edits."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from mostgan.analysis.face_encoder import FaceEncoder
from mostgan.analysis.models import Models
from mostgan.detail.layer import Detail
from mostgan.detail.sprites import extract_sprites
from mostgan.editing.texture.albedo_transfer import TRANSFER_EDGE_FADE_MM, AlbedoTransfer, compute_albedo_transfer
from mostgan.editing.texture.face_projection import (
    FACE_MASK_THRESHOLD,
    SKIN_LOG_COLOR_OFFSET,
    FaceProjection,
    to_log_skin_color,
)
from mostgan.editing.texture.hair_color import apply_hair_color
from mostgan.face import Face
from mostgan.imaging.alpha import load_premultiplied, store_unpremultiplied
from mostgan.imaging.arrays import smoothstep
from mostgan.imaging.region import ImageRegion
from mostgan.portrait import AlbedoDonor, FaceOverrides
from mostgan.runtime.cache import LastResultCache

_LOG_WHITE_LIMIT = math.log(258 + SKIN_LOG_COLOR_OFFSET)  # the asymptote of brightening, just above 255
_RENDER_EDGE_FADE_MM = (0, 3)


class _AlbedoRender(NamedTuple):
    """A face rendered from its codes, without detail."""

    region: ImageRegion
    log_color: Tensor  # (3, H, W)
    blend_weight: Tensor  # (H, W)


def apply_texture_edits(
    pixels: np.ndarray,
    models: Models,
    overrides: FaceOverrides,
    face: Face,
    detail: Detail,
    detail_fraction: float,
    scale: tuple[float, float],
    cache: LastResultCache,
) -> tuple[np.ndarray, Detail]:
    """Return `pixels` with `overrides` and `detail_fraction` of their detail, and `detail` with their skin color."""
    donor = overrides.donor
    if donor or detail_fraction != 1:
        image = torch.tensor(pixels)
        skin_color, residual_tone_shift = detail.skin_color, torch.zeros(3)
        if donor:
            arguments = pixels, models, face.landmarks, detail, donor.portrait, donor.face_index, scale
            if transfer := cache.get_or_compute(compute_albedo_transfer, *arguments, key=detail):
                _apply_albedo_transfer(image, transfer, donor.amount)
                tone_shifts = torch.from_numpy(np.stack([transfer.tone_shift, transfer.residual_tone_shift]))
                tone_shift, residual_tone_shift = donor.amount * tone_shifts
                skin_color = (skin_color + SKIN_LOG_COLOR_OFFSET) * tone_shift.exp() - SKIN_LOG_COLOR_OFFSET
                skin_color = skin_color.clamp(min=0)
        if detail_fraction < 1:
            render = cache.get_or_compute(
                _render_without_detail, models.face_encoder, detail, donor, pixels.shape, scale, key=detail
            )
            if render:
                _blend_albedo_render(image, render, residual_tone_shift, 1 - detail_fraction)
        pixels, detail = image.numpy(), replace(detail, skin_color=skin_color)
    if overrides.hair_color_transform is not None:
        pixels = apply_hair_color(pixels, overrides.hair_color_transform, scale)
    return pixels, detail


def _load_log_color(pixels: Tensor) -> Tensor:
    return load_premultiplied(pixels).add_(SKIN_LOG_COLOR_OFFSET).log_()


def _store_log_color(pixels: Tensor, log_color: Tensor) -> None:
    store_unpremultiplied(pixels, log_color.exp_().sub_(SKIN_LOG_COLOR_OFFSET))


def _apply_albedo_transfer(image: Tensor, transfer: AlbedoTransfer, amount: float) -> None:
    """Add `amount` of `transfer` to `image` (H, W, 3 or 4) in place. Brightening saturates smoothly near white."""
    for tile in transfer.region.iterate_tiles():
        tile_pixels = image[tile.slices][..., :3]
        log_color = _load_log_color(tile_pixels)
        log_gain = amount * tile.relative_to(transfer.region).crop_maps(transfer.log_gain)
        headroom_fraction = log_gain.clamp(min=0) / (_LOG_WHITE_LIMIT - log_color)
        attenuation = headroom_fraction.square_().square_().add_(1).rsqrt_().sqrt_()  # (1 + x^4)^(-1/4)
        _store_log_color(tile_pixels, log_color.addcmul_(log_gain, attenuation))


def _blend_albedo_render(image: Tensor, render: _AlbedoRender, residual_tone_shift: Tensor, amount: float) -> None:
    """Interpolate `image` (H, W, 3 or 4) in place by `amount` toward `render` minus `residual_tone_shift` (3,)."""
    for tile in render.region.iterate_tiles():
        tile_pixels = image[tile.slices][..., :3]
        render_tile = tile.relative_to(render.region)
        target_log_color = render_tile.crop_maps(render.log_color) - residual_tone_shift[:, None, None]
        weight = amount * render.blend_weight[render_tile.slices]
        _store_log_color(tile_pixels, _load_log_color(tile_pixels).lerp_(target_log_color, weight))


def _render_without_detail(
    encoder: FaceEncoder,
    detail: Detail,
    donor: AlbedoDonor | None,
    image_shape: tuple[int, ...],
    scale: tuple[float, float],
) -> _AlbedoRender | None:
    """Render the albedo code, interpolated toward that of `donor`. Return None if the face is outside the image."""
    appearance = detail.appearance
    projection = FaceProjection(encoder.shell, appearance, image_shape, scale)
    if not min(projection.region.shape):
        return None
    if donor:
        donor_code = donor.portrait.cache.details[donor.face_index].appearance.code
        appearance = encoder.replace_albedo_code(appearance, appearance.code.lerp(donor_code, donor.amount))
    edge_distance_mm = projection.compute_distance_mm(projection.warp_face_mask(appearance) < FACE_MASK_THRESHOLD)
    weight = smoothstep(edge_distance_mm, *(TRANSFER_EDGE_FADE_MM if donor else _RENDER_EDGE_FADE_MM))
    color = projection.render_albedo(appearance.albedo, appearance.light, detail.colorfulness.item())
    log_color = torch.from_numpy(projection.resize_to_region(to_log_skin_color(color))).permute(2, 0, 1).contiguous()
    return _AlbedoRender(projection.region, log_color, torch.from_numpy(projection.resize_to_region(weight)))


def update_sprites(pixels: np.ndarray, face: Face, detail: Detail, scale: tuple[float, float]) -> Detail:
    """Return `detail` with the eyeballs and teeth of the edited `pixels`. Only an expression edit shows them."""
    seams = list(detail.image_mesh.seam_vertex_indices)
    eyeballs, teeth = extract_sprites(
        pixels[..., :3], face.landmarks, seams, detail.skin_color.numpy(), face.head.camera.scale, scale[0]
    )
    return replace(detail, eyeballs=eyeballs, teeth=teeth)
