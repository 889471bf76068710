"""The bust's mesh, per-vertex attributes and textures."""

import math
from dataclasses import dataclass, replace

import torch
from scipy import sparse
from torch import Tensor

from mostgan.bust.front import FRONT_TEXTURE_CAMERA
from mostgan.bust.grid import BustGrid
from mostgan.bust.sides import SIDE_TEXTURE_SCALE
from mostgan.bust.torso import Torso
from mostgan.exemplars.side_view import SIDE_VIEW_MM_PER_PIXEL, SIDE_VIEW_SHAPE, project_side
from mostgan.imaging.arrays import smoothstep
from mostgan.render.cover import RasterCoverage
from mostgan.render.filters import downscale_texture, sample_image
from mostgan.runtime.devices import copy_to_device, get_device_copy

_FRONT_TEXTURE_FADE_MM = (35, 55)  # along z, in head space
_TEXTURE_SCALE_STEP_COUNT = 8


@dataclass(frozen=True, eq=False)
class Bust:
    """The attributes of the grid's N vertices, and their textures."""

    grid: BustGrid
    head_vertices: Tensor  # (V, 3) the head's mesh, with the bust's depths
    points: Tensor  # (N, 3) in head space
    normals: Tensor  # (N, 3)
    photo_weight: Tensor  # (N, 3) on the photo at a vertex's position; it also removes the photo's shading
    mirrored_weight: Tensor  # (N, 3) the same at the position of its mirror image
    synthesized_weight: Tensor  # (N,) on the side textures
    hair_mask: Tensor  # (N,)
    skinning_weights: Tensor  # (N,) the fraction of a rotation that a vertex takes
    twist_weights: Tensor  # (N,) the additional fraction of a rotation about the neck's own axis
    opacity: Tensor  # (N,) falls to 0 where the photo's torso takes over
    image_mesh_binding: sparse.csr_array  # (N, N') transfers the image mesh's motion, by proximity in the photo
    side_textures: Tensor  # (H, 2W, 5) color, hair weight and strand noise; the image's left side first
    hair_card_textures: tuple[Tensor, ...]  # (H, W, 4) color and alpha for each side, or empty without a hair card
    sharp_edge_mask: Tensor  # (N,) 1 on the ears and the arms of glasses, whose synthesized edges must be kept
    pivot: Tensor  # (3,) on the spine, in head space
    front_texture: Tensor | None  # (S, S, 4) color and alpha, for a photo in profile
    torso: Torso
    skin_color: Tensor  # (3,) for which the textures were synthesized

    def sample_colors(
        self, photos: Tensor, coverage: RasterCoverage, source_positions: Tensor, texture_gains: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return the unshaded color (3, P), the hair weight (1, P) and the strand noise (1, P) of `coverage`.

        `source_positions` ([B,] N, 2) locate the vertices in `photos` ([B or 1,] 3, H, W). `texture_gains` (2, 3)
        multiply the synthesized skin and hair.
        """
        device, photos = photos.device, photos.reshape(-1, *photos.shape[-3:])
        side_positions = project_side(self.points) * (len(self.side_textures) / SIDE_VIEW_SHAPE[0])
        weights = self.synthesized_weight, self.photo_weight[:, 0], self.mirrored_weight[:, 0]
        attributes = coverage.interpolate_attributes(torch.column_stack([self.points[:, 0], side_positions, *weights]))
        x, side_positions, synthesized_weight, photo_weight, mirrored_weight = attributes.split([1, 2, 1, 1, 1])
        side_positions[:1] += (x > 0) * (self.side_textures.shape[1] // 2)
        side_values = sample_image(get_device_copy(self.side_textures, device), side_positions)
        side_color, hair_weight, strand_noise = side_values.split([3, 1, 1])
        skin_gain, hair_gain = copy_to_device(texture_gains, device)[..., None]
        color = torch.addcmul(skin_gain, hair_weight, hair_gain - skin_gain).mul_(side_color).mul_(synthesized_weight)

        for pixel_weight, positions, vertex_weight in (
            (photo_weight, source_positions, self.photo_weight),
            (mirrored_weight, source_positions[..., self.grid.mirror_indices, :], self.mirrored_weight),
        ):
            pixels = coverage.select_subset(pixel_weight[0] != 0)
            attributes = torch.cat([positions, vertex_weight.expand(*positions.shape[:-1], -1)], -1)
            positions, weight = coverage.interpolate_attributes(attributes, pixels).split([2, 3])
            photo_color = pixels.sample_frames(photos, positions, cubic=True)
            pixels.scatter_values(color, pixels.gather_values(color).addcmul(photo_color, weight))

        if self.front_texture is not None:
            attributes = torch.cat([FRONT_TEXTURE_CAMERA.project(self.points)[:, :2], self.points[:, 2:]], 1)
            positions, z = coverage.interpolate_attributes(attributes).split(2)
            front_color, alpha = sample_image(get_device_copy(self.front_texture, device), positions).split(3)
            color.lerp_(front_color * skin_gain, alpha * smoothstep(z, *_FRONT_TEXTURE_FADE_MM) * (1 - hair_weight))
        return color, hair_weight, strand_noise

    def downscale_textures(self, pixels_per_mm: float) -> "Bust":
        """Return the bust with textures no finer than `pixels_per_mm`, since strands would alias."""
        steps = _TEXTURE_SCALE_STEP_COUNT
        scale = math.ceil(steps * SIDE_VIEW_MM_PER_PIXEL * pixels_per_mm / SIDE_TEXTURE_SCALE) / steps
        if scale >= 1:
            return self
        card_textures = tuple(downscale_texture(texture, scale) for texture in self.hair_card_textures)
        side_textures = downscale_texture(self.side_textures, scale)
        return replace(self, side_textures=side_textures, hair_card_textures=card_textures)
