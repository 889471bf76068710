"""Render the hair beyond a bust's outline, such as wisps and a ponytail, on a card in its sagittal plane."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from mostgan.core.options import RasterizerName
from mostgan.exemplars.side_view import SIDE_VIEW_SHAPE, from_side_pixels
from mostgan.imaging.region import ImageRegion
from mostgan.render.cover import RasterCoverage
from mostgan.render.rasterize import rasterize_mesh
from mostgan.runtime.devices import get_device_copy

_CELL_COUNT = 6  # along each side; interpolation is affine within a cell
_UV = torch.cartesian_prod(*[torch.linspace(0, 1, _CELL_COUNT + 1)] * 2).flip(1)
_INDICES = torch.arange(len(_UV)).view(_CELL_COUNT + 1, -1)
_QUADS = torch.stack([_INDICES[:-1, :-1], _INDICES[1:, :-1], _INDICES[1:, 1:], _INDICES[:-1, 1:]], 2)
_TRIANGLES = _QUADS[..., [0, 1, 2, 0, 2, 3]].view(-1, 3)
_ZY_MM = torch.from_numpy(from_side_pixels(np.asarray(_UV) * SIDE_VIEW_SHAPE[::-1]))
HAIR_CARD_VERTICES_MM = functional.pad(_ZY_MM.flip(1), (1, 0))  # (N, 3) in head space, spanning the side view


class ScreenHairCard(NamedTuple):
    points: Tensor  # (B, N, 3) pixel x, pixel y and depth of `HAIR_CARD_VERTICES_MM`
    texture_indices: list[int]  # for each frame, of the texture that faces the camera
    gain: Tensor  # (B, 4) on its channels


def render_hair_card(
    card: ScreenHairCard, textures: tuple[Tensor, ...], tile: ImageRegion, backend: RasterizerName, device: torch.device
) -> Tensor:
    """Return (B, 4, h, w): straight color and alpha, as in each of `textures` (H, W, 4)."""
    points = card.points - functional.pad(tile.origin, (0, 1))
    coverage = RasterCoverage(points, _TRIANGLES, rasterize_mesh(points, _TRIANGLES, tile.shape, backend, device))
    positions = coverage.interpolate_attributes(_UV * torch.tensor(textures[0].shape[1::-1]))
    frame_textures = [get_device_copy(textures[index], device) for index in card.texture_indices]
    values = coverage.sample_frames(frame_textures, positions) * coverage.expand_frame_values(card.gain)
    return coverage.to_image(values)
