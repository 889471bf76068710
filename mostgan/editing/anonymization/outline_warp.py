"""Warp the surroundings of a face, so that its outline follows a new shape."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
import torch
from scipy.spatial.distance import cdist

from mostgan.face import Face
from mostgan.imaging.arrays import smoothstep, to_float32
from mostgan.imaging.region import ImageRegion
from mostgan.imaging.sampling import make_pixel_centers, sample_array
from mostgan.perception.box_overlap import BOX_SIZE, compute_box_centers

_GRID_SIZE = 40
_INTERPOLATION_RADIUS_MM = 4.0  # a landmark's weight falls by a factor of e over this distance
_FADE_MM = (45, 3)  # from the nearest landmark
_NEIGHBOR_FADE_MM = (5, 30)  # from the box of another face
_MAX_DISPLACEMENT_MM = 20.0  # below two thirds of the fade's width, so that the warp does not fold


class OutlineWarp(NamedTuple):
    """A smooth backward warp, which is the identity on the border of `region` and outside it."""

    region: ImageRegion
    displacements: np.ndarray  # (G, G, 2) in pixels, on a grid over `region`, from each result position to its source

    def map_to_source(self, positions: np.ndarray) -> np.ndarray:
        """Return where the result's `positions` (h, w, 2) were before the warp, in image pixels."""
        grid_positions = (positions - to_float32(self.region[:2])) * (_GRID_SIZE / to_float32(self.region.shape[::-1]))
        return positions + sample_array(self.displacements, grid_positions)

    def warp_pixels(self, pixels: np.ndarray) -> None:
        """Warp the uint8 `pixels` (H, W, C) in place."""
        source = pixels[self.region.slices].copy()
        for tile in self.region.iterate_tiles():
            positions = self.map_to_source(make_pixel_centers(*tile.shape) + to_float32(tile[:2]))
            positions -= to_float32(self.region[:2]) + 0.5
            pixels[tile.slices] = cv2.remap(source, positions, None, cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE)


def compute_outline_warp(
    original: Face, reshaped: Face, other_boxes: np.ndarray, image_shape: Sequence[int]
) -> OutlineWarp:
    """Return the warp from the landmarks of `original` to `reshaped`. It moves nothing in `other_boxes` (N, 4)."""
    pixels_per_mm, targets = original.head.camera.scale, reshaped.landmarks[:, :2]
    margin_px = round(max(_FADE_MM) * pixels_per_mm)
    region = ImageRegion.from_points(torch.from_numpy(targets), margin_px, tuple(image_shape))
    cell_size_px = to_float32(region.shape[::-1]) / _GRID_SIZE
    positions = make_pixel_centers(_GRID_SIZE, _GRID_SIZE).reshape(-1, 2) * cell_size_px + region[:2]

    distances_mm = to_float32(cdist(positions, targets)) / pixels_per_mm
    nearest_mm = distances_mm.min(1, keepdims=True)
    weights = np.exp((nearest_mm - distances_mm) / _INTERPOLATION_RADIUS_MM)
    displacements = weights @ (original.landmarks[:, :2] - targets) / weights.sum(1, keepdims=True)
    displacements = displacements.clip(-_MAX_DISPLACEMENT_MM * pixels_per_mm, _MAX_DISPLACEMENT_MM * pixels_per_mm)
    displacements *= smoothstep(nearest_mm, *_FADE_MM)

    centers, radii = compute_box_centers(other_boxes), other_boxes[:, BOX_SIZE] / 2
    is_near = (abs(centers - positions.mean(0)) - radii < max(region.shape)).all(1)
    box_offsets = abs(positions[:, None] - centers[is_near]) - radii[is_near]
    box_distance_px = box_offsets.max(2).min(1, initial=np.inf, keepdims=True) - cell_size_px.max()
    displacements *= smoothstep(box_distance_px / pixels_per_mm, *_NEIGHBOR_FADE_MM)
    return OutlineWarp(region, to_float32(displacements).reshape(_GRID_SIZE, _GRID_SIZE, 2))
