"""Square, upright crops around a face, and the transforms between them and the photo.

Pixel coordinates are continuous: (0, 0) is the top-left corner of the first pixel.
"""

import math
from dataclasses import dataclass, replace

import cv2
import numpy as np

from mostgan.core import landmark_indices
from mostgan.imaging.masks import rasterize_pixel_hull, rasterize_polygon
from mostgan.io.image import BACKGROUND_GRAY_LEVEL

FACE_CROP_SPAN_RADII = 4.0  # the side of the crop that shows the face, in face radii
HEAD_CROP_SPAN_RADII = 8.8  # the side of the crop that shows hair, neck and shoulders too
_BOX_CROP_SCALE = 1.15  # the side of a crop over the longer side of a detection box
_BOX_CENTER_SHIFT = 0.05  # of a crop below a detection box, in box heights
# Downscaling factors from which a crop is antialiased: by block averaging, and by area resampling.
_MIN_BLOCK_AVERAGE_SCALE = 1.75
_MIN_AREA_RESIZE_SCALE = 1.25
_BLOCK_ROUNDING_BIAS = 0.4


@dataclass(frozen=True)
class CropTransform:
    """A square in the photo: its center, its side length, and its clockwise rotation in radians."""

    x: float
    y: float
    side_length: float
    angle: float = 0.0

    @staticmethod
    def from_box(box: np.ndarray, angle: float = 0.0) -> "CropTransform":
        """Estimate the face crop from a detector's `box` (x, y, width, height), rotated by `angle` about its center."""
        left, top, width, height = map(float, box[:4])
        x = left + width / 2 - _BOX_CENTER_SHIFT * height * math.sin(angle)
        y = top + height / 2 + _BOX_CENTER_SHIFT * height * math.cos(angle)
        return CropTransform(x, y, _BOX_CROP_SCALE * max(width, height), angle)

    @staticmethod
    def from_landmarks(landmarks: np.ndarray, span: float = FACE_CROP_SPAN_RADII) -> "CropTransform":
        """Return the crop for `landmarks` (L, 3). Their 3D radius sets the scale, which is invariant to rotation."""
        center = landmarks.mean(0)
        radius = math.sqrt(((landmarks - center) ** 2).sum(1).mean())
        right_eye, left_eye = (landmarks[eye.upper].mean(0) for eye in landmark_indices.EYE_CONTOURS)
        horizontal = left_eye - right_eye
        vertical = landmarks[landmark_indices.CHIN_INDEX] - landmarks[landmark_indices.FOREHEAD_INDEX]
        angle = math.atan2(horizontal[1] - vertical[0], horizontal[0] + vertical[1])
        return CropTransform(float(center[0]), float(center[1]), span * radius, angle)

    def to_box(self, aspect_ratio: float) -> np.ndarray:
        """Invert `from_box`: return the box (4,) whose width over its height is `aspect_ratio`, at most 1."""
        height = self.side_length / _BOX_CROP_SCALE
        x = self.x + _BOX_CENTER_SHIFT * height * math.sin(self.angle)
        y = self.y - _BOX_CENTER_SHIFT * height * math.cos(self.angle)
        return np.array([x - aspect_ratio * height / 2, y - height / 2, aspect_ratio * height, height])

    def scale_side_length(self, factor: float) -> "CropTransform":
        return replace(self, side_length=self.side_length * factor)

    def get_matrix(self, size: float) -> np.ndarray:
        """Return the (2, 3) transform from a crop of `size` pixels to the photo."""
        cos = math.cos(self.angle) * self.side_length / size
        sin = math.sin(self.angle) * self.side_length / size
        half = size / 2
        return np.array([[cos, -sin, self.x - half * (cos - sin)], [sin, cos, self.y - half * (sin + cos)]])

    def map_to_image(self, points: np.ndarray, size: float) -> np.ndarray:
        """Map `points` (N, 2 or 3) from the crop to the photo. A third column is depth, and is only scaled."""
        return transform_points(self.get_matrix(size), points)

    def map_to_crop(self, points: np.ndarray, size: float) -> np.ndarray:
        """Map `points` (N, 2 or 3) from the photo to a crop of `size` pixels."""
        return transform_points(cv2.invertAffineTransform(self.get_matrix(size)), points)

    def crop_image(
        self, image: np.ndarray, size: int, fill: float = BACKGROUND_GRAY_LEVEL, border: int = cv2.BORDER_CONSTANT
    ) -> np.ndarray:
        """Return the (`size`, `size`[, C]) crop of `image`, with antialiasing."""
        scale = self.side_length / size
        rows, columns = self.get_bounding_slices(image.shape, margin=2 * scale + 2)
        image = image[rows, columns]
        matrix = self.get_matrix(size)
        matrix[:, 2] -= columns.start, rows.start
        if scale >= _MIN_BLOCK_AVERAGE_SCALE:  # averaging integer blocks is several times faster
            block_size = math.ceil(scale - _BLOCK_ROUNDING_BIAS)
            if min(image.shape[:2]) >= block_size:
                image = cv2.resize(image, None, fx=1 / block_size, fy=1 / block_size, interpolation=cv2.INTER_AREA)
                scale = 1
                matrix /= block_size
        if scale > _MIN_AREA_RESIZE_SCALE:
            shape = [max(1, round(length / scale)) for length in image.shape[1::-1]]
            matrix *= np.divide(shape, image.shape[1::-1])[:, None]
            image = cv2.resize(image, shape, interpolation=cv2.INTER_AREA)
        return warp_array(image, matrix, (size, size), fill, border)

    def compute_valid_mask(self, shape: tuple[int, ...], size: int) -> np.ndarray:
        """Return a (`size`, `size`) bool mask of the crop's pixels that lie in an image of `shape`."""
        corners = self.map_to_crop(np.array([(0, 0), (1, 0), (1, 1), (0, 1)]) * shape[1::-1], size)
        return rasterize_polygon(corners.clip(-1e6, 1e6), (size, size))

    def get_bounding_slices(self, shape: tuple[int, ...], margin: float = 0.0) -> tuple[slice, slice]:
        """Return the rows and columns of an image of `shape` that the crop overlaps; never empty."""
        half_extent = self.side_length / 2 * (abs(math.cos(self.angle)) + abs(math.sin(self.angle))) + margin

        def get_axis_slice(center: float, length: int) -> slice:
            start = min(max(math.floor(center - half_extent), 0), length - 1)
            return slice(start, max(min(math.ceil(center + half_extent), length), start + 1))

        return get_axis_slice(self.y, shape[0]), get_axis_slice(self.x, shape[1])


def transform_points(matrix: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Apply the similarity transform `matrix` (2, 3) to `points` (N, 2 or 3)."""
    xy = points[:, :2] @ matrix[:, :2].T + matrix[:, 2]
    return np.hstack([xy, points[:, 2:] * math.hypot(*matrix[:, 0])]).astype(np.float32)


def warp_array(
    image: np.ndarray,
    matrix: np.ndarray,
    size: tuple[int, int],
    fill: float = 0.0,
    border: int = cv2.BORDER_CONSTANT,
    destination: np.ndarray | None = None,
) -> np.ndarray:
    """Resample `image` to `size` (width, height). `matrix` (2, 3) maps the result to the image."""
    centered_matrix = matrix.copy()  # OpenCV puts integer coordinates at pixel centers
    centered_matrix[:, 2] += matrix[:, :2].sum(1) / 2 - 0.5
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(image, centered_matrix, size, destination, flags, border, (fill,) * 4)


def rasterize_convex_hull(points: np.ndarray, size: int) -> np.ndarray:
    """Return a (`size`, `size`) bool mask of the convex hull of `points` (N, 2), which are in crop sides."""
    return rasterize_pixel_hull(points[:, :2] * size, (size, size))
