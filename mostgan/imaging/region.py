"""Axis-aligned rectangles of an image."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor

TILE_SIZE_PX = 768  # larger regions are rendered in squares of this side, which bounds the memory used


class ImageRegion(NamedTuple):
    """`image_shape` parameters start with the height and the width of the image."""

    left: int
    top: int
    right: int
    bottom: int

    @staticmethod
    def from_points(points: Tensor, margin: int, image_shape: tuple[int, ...]) -> "ImageRegion":
        """Return the bounding box of the host's `points` (..., 2), grown by `margin` and clipped to the image."""
        axes = points.reshape(-1, 2).T.contiguous().numpy()
        corners = np.stack([np.floor(axes.min(1)) - margin, np.ceil(axes.max(1)) + margin]).clip(0, image_shape[1::-1])
        return ImageRegion(*corners.astype(int).ravel().tolist())

    @staticmethod
    def from_crop(matrix: np.ndarray, size: int, image_shape: tuple[int, ...]) -> "ImageRegion":
        """Return the bounding box of a square crop of `size` pixels, which `matrix` (2, 3) maps to the image."""
        corners = np.array([(0, 0, 1), (size, 0, 1), (0, size, 1), (size, size, 1)]) @ matrix.T
        return ImageRegion.from_points(torch.from_numpy(corners), 0, image_shape)

    def get_matrix_to_crop(self, matrix: np.ndarray) -> np.ndarray:
        """Return the map (2, 3) from this region to a crop, which `matrix` (2, 3) maps to the image."""
        return cv2.invertAffineTransform(matrix) @ np.array([[1, 0, self.left], [0, 1, self.top], [0, 0, 1]])

    def align_to_grid(self, step: int, image_shape: tuple[int, ...]) -> "ImageRegion":
        """Grow the region to multiples of `step`, within the image."""
        right = min(self.right + -self.right % step, image_shape[1])
        bottom = min(self.bottom + -self.bottom % step, image_shape[0])
        return ImageRegion(self.left - self.left % step, self.top - self.top % step, right, bottom)

    def translate_by(self, x: int, y: int) -> "ImageRegion":
        return ImageRegion(self.left + x, self.top + y, self.right + x, self.bottom + y)

    def union_with(self, other: "ImageRegion") -> "ImageRegion":
        return ImageRegion(*map(min, self[:2], other[:2]), *map(max, self[2:], other[2:]))

    def relative_to(self, outer: "ImageRegion") -> "ImageRegion":
        return self.translate_by(-outer.left, -outer.top)

    def crop_maps(self, maps: Tensor) -> Tensor:
        """Return a view of this region of `maps` (..., H, W)."""
        return maps[..., self.top : self.bottom, self.left : self.right]

    def crop_frames(self, frames: Tensor) -> Tensor:
        """Return a view of this region of `frames` (..., H, W, C)."""
        return frames[..., self.top : self.bottom, self.left : self.right, :]

    def iterate_tiles(self) -> Iterator["ImageRegion"]:
        lefts, tops = range(self.left, self.right, TILE_SIZE_PX), range(self.top, self.bottom, TILE_SIZE_PX)
        for left, top in itertools.product(lefts, tops):
            yield ImageRegion(left, top, min(left + TILE_SIZE_PX, self.right), min(top + TILE_SIZE_PX, self.bottom))

    @property
    def shape(self) -> tuple[int, int]:
        return self.bottom - self.top, self.right - self.left

    @property
    def slices(self) -> tuple[slice, slice]:
        return slice(self.top, self.bottom), slice(self.left, self.right)

    @property
    def origin(self) -> Tensor:
        return torch.tensor([self.left, self.top], dtype=torch.float32)
