"""Lay out and bake the base color of a rigged head. The grid fills the top, above the ears, eyeballs and lids."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
import torch
from scipy import sparse
from torch import Tensor
from torch.nn import functional

from mostgan.bust.grid import GRID_COLUMN_COUNT, GRID_ROW_COUNT, VIEW_DISTANCE_MM
from mostgan.bust.model import Bust
from mostgan.bust.rig_topology import OpeningLoops, RigTopology
from mostgan.head.fit import Head
from mostgan.imaging.alpha import load_premultiplied
from mostgan.imaging.arrays import smoothstep, to_float32
from mostgan.imaging.inpainting import inpaint_pull_push
from mostgan.imaging.region import ImageRegion
from mostgan.imaging.sampling import sample_array
from mostgan.render.cover import RasterCoverage
from mostgan.render.rasterize import rasterize_mesh
from mostgan.render.selection import PixelSelection
from mostgan.render.sparse import multiply_sparse

TEXTURE_SIZE_PX = 1536
SLOT_SIZE_PX = 160
EYEBALL_SPAN_MM = 34.0  # of an eyeball's slot
_SLOT_TOP_PX, _SLOT_PADDING_PX = 1368, 8
_PHOTO_MARGIN_PX = 3
_GRID_UV_HEIGHT = 0.88
_FACE_UV_MAGNIFICATION = 3  # gives the face more texels than the back of the head
_EAR_UV_SIZE, _EAR_UV_ORIGIN, _EAR_UV_SIDE_OFFSET = (0.1, -0.1), (0.45, 0.995), 0.2
_LID_SAMPLE_ROWS = np.linspace(-2.5, -0.5, 6)  # of the grid, from the fold: the skin between the lashes and the brow
_LID_COLOR_PERCENTILE, _LID_SIGMA_SAMPLES = 55, 4
_LID_FOLD_FADE, _LID_LASH_FADE = (0.6, 0), (0.6, 1)


class TextureSlot(NamedTuple):
    """A square of `SLOT_SIZE_PX` below the grid."""

    left_px: int

    def to_uv(self, positions: np.ndarray) -> np.ndarray:
        """Convert `positions` (P, 2), from 0 to 1 within the slot, to texture coordinates."""
        return (positions * SLOT_SIZE_PX + (self.left_px, _SLOT_TOP_PX)) / TEXTURE_SIZE_PX

    def paste_image(self, texture: np.ndarray, image: np.ndarray) -> None:
        padded = cv2.copyMakeBorder(image, *[_SLOT_PADDING_PX] * 4, cv2.BORDER_REPLICATE)
        top, left = _SLOT_TOP_PX - _SLOT_PADDING_PX, self.left_px - _SLOT_PADDING_PX
        texture[top : top + len(padded), left : left + len(padded)] = padded


EYEBALL_SLOTS = (TextureSlot(16), TextureSlot(1360))
LID_SLOTS = (TextureSlot(592), TextureSlot(784))


class RefinedView(NamedTuple):
    """What the frame refiner changed in one rendering of the bust."""

    log_gain: np.ndarray  # (H, W, 3) of the refined image over the unrefined one
    positions: Tensor  # (N, 2) of the bust's vertices in that image
    weights: Tensor  # (N,) how squarely the view sees each vertex; 0 if it is hidden


class _ResampledCoverage(RasterCoverage):
    """The coverage of a mesh whose attributes are `resampling` (M, N) times those of the bust."""

    def __init__(self, points: Tensor, triangles: Tensor, resampling: sparse.csr_array) -> None:
        super().__init__(points, triangles, rasterize_mesh(points, triangles, (TEXTURE_SIZE_PX, TEXTURE_SIZE_PX)))
        self.resampling = resampling

    def interpolate_attributes(self, attributes: Tensor, subset: PixelSelection | None = None) -> Tensor:
        batch = attributes.reshape(1, *attributes.shape[-2:])
        return super().interpolate_attributes(multiply_sparse(self.resampling, batch), subset)


def _to_grid_uv(cell_positions: np.ndarray) -> np.ndarray:
    azimuth_fraction = cell_positions[..., 0] / GRID_COLUMN_COUNT - 0.5
    u = 0.5 + np.arctan(_FACE_UV_MAGNIFICATION * azimuth_fraction) / (2 * np.arctan(_FACE_UV_MAGNIFICATION / 2))
    return np.stack([u, _GRID_UV_HEIGHT * cell_positions[..., 1] / GRID_ROW_COUNT], -1)


def compute_skin_uv(bust: Bust, topology: RigTopology) -> np.ndarray:
    """Return the texture coordinates (M, 2) of the skin."""
    uv, ears = _to_grid_uv(topology.cell_positions), slice(len(bust.grid.vertex_cell_indices), len(bust.points))
    ear_zy = bust.points[ears, [2, 1]].numpy()
    uv[ears] = (ear_zy - ear_zy.min(0)) / np.ptp(ear_zy, axis=0) * _EAR_UV_SIZE + _EAR_UV_ORIGIN
    uv[ears, 0] += _EAR_UV_SIDE_OFFSET * bust.grid.ear_sides
    return to_float32(uv)


def bake_skin_texture(
    bust: Bust, head: Head, photo_pixels: np.ndarray, uv: np.ndarray, triangles: np.ndarray,
    resampling: sparse.csr_array, texture_gains: Tensor, views: Sequence[RefinedView],
) -> np.ndarray:  # fmt: skip
    """Return the unshaded colors (S, S, 3) of `bust`, from 0 to 255, on a mesh of its `resampling` (M, N)."""
    depths = VIEW_DISTANCE_MM - abs(resampling @ bust.points[:, :1].numpy())
    positions = torch.from_numpy(np.hstack([uv * TEXTURE_SIZE_PX, depths])).float()
    coverage = _ResampledCoverage(positions, torch.from_numpy(triangles).long(), resampling)
    photo_positions = head.camera.project(bust.points @ head.rotation.T)[:, :2]
    region = ImageRegion.from_points(photo_positions, _PHOTO_MARGIN_PX, photo_pixels.shape)
    photo = load_premultiplied(torch.tensor(photo_pixels[region.slices]))
    colors = bust.sample_colors(photo, coverage, photo_positions - region.origin, texture_gains)[0]
    rgba = coverage.to_image(functional.pad(colors, (0, 0, 0, 1), value=1)).permute(1, 2, 0).numpy()
    texture = rgba[..., :3].copy()
    for view in views:
        attributes = coverage.interpolate_attributes(torch.column_stack([view.positions, view.weights]))
        maps = coverage.to_image(attributes).permute(1, 2, 0).numpy()
        texture *= np.exp(sample_array(view.log_gain, maps[..., :2]) * maps[..., 2:])
    return inpaint_pull_push(texture, rgba[..., 3])


def paint_lid(texture: np.ndarray, topology: RigTopology, loops: OpeningLoops) -> np.ndarray:
    """Return a slot's image of a closed upper lid, which no photo of an open eye shows, from the skin above it."""
    cell_positions = topology.cell_positions[loops.fold[0]] + np.multiply.outer([0, *_LID_SAMPLE_ROWS], [0, 1])[:, None]
    boundary, *samples = sample_array(texture, TEXTURE_SIZE_PX * _to_grid_uv(cell_positions))
    skin = cv2.GaussianBlur(np.percentile(samples, _LID_COLOR_PERCENTILE, 0)[None], (0, 0), _LID_SIGMA_SAMPLES)
    rows = np.linspace(0, 1, SLOT_SIZE_PX)[:, None, None]
    image = skin + (boundary - skin) * (smoothstep(rows, *_LID_FOLD_FADE) + smoothstep(rows, *_LID_LASH_FADE)) ** 2
    return cv2.resize(to_float32(image), (SLOT_SIZE_PX, SLOT_SIZE_PX))
