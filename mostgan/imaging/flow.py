"""Optical flow between grayscale frames: of the whole frame, of one region, and per pixel."""

import functools
from typing import NamedTuple

import cv2
import numpy as np

from mostgan.imaging.crop import CropTransform
from mostgan.imaging.sampling import make_pixel_centers, sample_array

_MAX_FLOW_SIDE_PX = 1280
_THUMBNAIL_SIZE_PX = 128
_CHANGE_GRID_SIZE = 16
_MIN_PHASE_RESPONSE = 0.1

_REGION_CROP_SIZE_PX, _REGION_CROP_SPAN = 96, 2.6  # in sides of the region
_REGION_POINT_OFFSETS = np.linspace(-0.3, 0.3, 5, dtype=np.float32) / _REGION_CROP_SPAN
_REGION_POINTS_PX = _REGION_CROP_SIZE_PX * (0.5 + np.dstack(np.meshgrid(*[_REGION_POINT_OFFSETS] * 2)).reshape(-1, 2))
_LUCAS_KANADE_OPTIONS = {"winSize": (11, 11), "maxLevel": 2}
_MAX_ROUND_TRIP_ERROR_PX, _MAX_INLIER_ERROR_PX, _MIN_INLIER_COUNT = 1.0, 1.0, 7
_MAX_LOG_SCALE_AND_ANGLE = 0.25
_NORMALIZED_CONTRAST_LEVELS, _MIN_CONTRAST_LEVELS = 45, 4
_FLOW_INVERSION_ITERATIONS = 3


class Similarity(NamedTuple):
    """The map `gain * p + offset` of pixel positions p = x + iy. The angle of `gain` is clockwise."""

    gain: complex = 1
    offset: complex = 0

    def followed_by(self, other: "Similarity") -> "Similarity":
        return Similarity(other.gain * self.gain, other.gain * self.offset + other.offset)

    def get_inverse(self) -> "Similarity":
        return Similarity(1 / self.gain, -self.offset / self.gain)

    def transform_position(self, position: complex) -> complex:
        return self.gain * position + self.offset

    def transform_landmarks(self, landmarks: np.ndarray) -> np.ndarray:
        """Map `landmarks` (N, 3), whose depth is scaled too."""
        positions = self.gain * (landmarks[:, 0] + 1j * landmarks[:, 1]) + self.offset
        return np.column_stack([positions.real, positions.imag, abs(self.gain) * landmarks[:, 2]]).astype(np.float32)


class FlowFrame:
    """A frame `pixels` (H, W, 3), reduced to what motion estimation needs. Positions are in the original's pixels."""

    def __init__(self, pixels: np.ndarray) -> None:
        gray = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)
        self.size, self.scale = gray.shape[::-1], 1 / -(-max(gray.shape) // _MAX_FLOW_SIDE_PX)
        if self.scale < 1 and min(gray.shape) * self.scale >= 1:
            gray = cv2.resize(gray, None, fx=self.scale, fy=self.scale, interpolation=cv2.INTER_AREA)
        self.gray = gray
        self.thumbnail = cv2.resize(gray, (_THUMBNAIL_SIZE_PX,) * 2, interpolation=cv2.INTER_AREA).astype(np.float32)

    def crop_region(self, center: complex, side_px: float) -> np.ndarray:
        crop = CropTransform(self.scale * center.real, self.scale * center.imag, self.scale * side_px)
        return _normalize_contrast(crop.crop_image(self.gray, _REGION_CROP_SIZE_PX, border=cv2.BORDER_REPLICATE))


class FrameChange(NamedTuple):
    shift: complex  # of the whole frame, in pixels
    differences: np.ndarray  # (16, 16) the mean absolute difference after that shift, in gray levels


def compare_frames(first: FlowFrame, second: FlowFrame) -> FrameChange:
    window = cv2.createHanningWindow(first.thumbnail.shape, cv2.CV_32F)
    (x, y), response = cv2.phaseCorrelate(
        *((image - image.mean()) * window for image in (first.thumbnail, second.thumbnail))
    )
    if not response > _MIN_PHASE_RESPONSE:
        x = y = 0.0
    shifted = sample_array(first.thumbnail, make_pixel_centers(*first.thumbnail.shape) - (x, y))
    differences = cv2.resize(abs(shifted - second.thumbnail), (_CHANGE_GRID_SIZE,) * 2, interpolation=cv2.INTER_AREA)
    return FrameChange(complex(x * first.size[0], y * first.size[1]) / _THUMBNAIL_SIZE_PX, differences)


def dilate_cells(differences: np.ndarray) -> np.ndarray:
    """Return the maximum over each cell of `differences` and its neighbors."""
    return cv2.dilate(differences, np.ones((3, 3), np.uint8))


def estimate_region_motion(
    first: FlowFrame, second: FlowFrame, center: complex, side_px: float, expected_shift: complex
) -> Similarity | None:
    """Return the motion of the square at `center` of `first`, by Lucas-Kanade flow, or None if that is inconsistent."""
    span_px = _REGION_CROP_SPAN * side_px
    crops = first.crop_region(center, span_px), second.crop_region(center + expected_shift, span_px)
    to_frame = Similarity(
        span_px / _REGION_CROP_SIZE_PX, center - (1 + 1j) * span_px * (1 - 1 / _REGION_CROP_SIZE_PX) / 2
    )
    positions = to_frame.transform_landmarks(np.pad(_REGION_POINTS_PX, ((0, 0), (0, 1))))[:, :2]
    points = _REGION_POINTS_PX[((positions > 0) & (positions < first.size)).all(1)]
    if len(points) < _MIN_INLIER_COUNT:
        return None
    moved, is_found, _ = cv2.calcOpticalFlowPyrLK(*crops, points, None, **_LUCAS_KANADE_OPTIONS)
    returned, is_refound, _ = cv2.calcOpticalFlowPyrLK(*crops[::-1], moved, None, **_LUCAS_KANADE_OPTIONS)
    is_valid = (is_found & is_refound)[:, 0] & (
        np.linalg.norm(returned - points, axis=1) < _MAX_ROUND_TRIP_ERROR_PX
    ) > 0
    if is_valid.sum() < _MIN_INLIER_COUNT:
        return None
    matrix, inliers = cv2.estimateAffinePartial2D(
        points[is_valid], moved[is_valid], ransacReprojThreshold=_MAX_INLIER_ERROR_PX
    )
    if matrix is None or inliers.sum() < _MIN_INLIER_COUNT:
        return None
    motion = Similarity(complex(*matrix[:, 0]), complex(*matrix[:, 2]))
    if abs(motion.gain - 1) > _MAX_LOG_SCALE_AND_ANGLE:
        return None
    return to_frame.get_inverse().followed_by(motion).followed_by(to_frame).followed_by(Similarity(1, expected_shift))


class DenseFlow:
    """The correspondence between two square images (S, S, 3) of uint8. Positions are in image sides, from 0 to 1."""

    def __init__(self, source: np.ndarray, target: np.ndarray) -> None:
        solver = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_FAST)
        solver.setFinestScale(1)
        images = (_normalize_contrast(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)) for image in (target, source))
        self.offsets_to_source = solver.calc(*images, None) / len(target)
        self._grids: dict[int, np.ndarray] = {}  # by image size

    def warp_to_target(self, image: np.ndarray) -> np.ndarray:
        """Move `image` (N, N[, C]), which spans the source at any resolution, to the target."""
        if (size := len(image)) not in self._grids:
            self._grids[size] = cv2.resize(self.offsets_to_source * size, (size, size)) + _get_pixel_indices(size)
        return cv2.remap(image, self._grids[size], None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)

    def map_to_target(self, points: np.ndarray) -> np.ndarray:
        """Map `points` (N, 2) of the source, by fixed-point iteration."""
        mapped = points
        for _ in range(_FLOW_INVERSION_ITERATIONS):
            mapped = points - sample_array(self.offsets_to_source, mapped * len(self.offsets_to_source))
        return mapped


@functools.lru_cache(4)
def _get_pixel_indices(size: int) -> np.ndarray:
    return make_pixel_centers(size, size) - 0.5


def _normalize_contrast(gray: np.ndarray) -> np.ndarray:
    """Flow assumes constant brightness, which automatic exposure violates."""
    mean, deviation = (float(value[0, 0]) for value in cv2.meanStdDev(gray))
    gain = _NORMALIZED_CONTRAST_LEVELS / max(deviation, _MIN_CONTRAST_LEVELS)
    return cv2.addWeighted(gray, gain, gray, 0, 128 - gain * mean)
