"""`FaceBox`: the rotated bounding box that a track holds for each frame."""

import cmath
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mostgan.imaging.crop import CropTransform
from mostgan.imaging.flow import Similarity
from mostgan.perception.box_overlap import BOX_BOUNDS, compute_iou


class FaceBox(NamedTuple):
    center: complex  # x + iy in pixels
    width: float
    height: float
    angle: float = 0.0  # clockwise, in radians

    @staticmethod
    def from_bounds(bounds: np.ndarray, angle: float = 0.0) -> "FaceBox":
        """Return the box whose `bounds` start with x, y, width and height."""
        x, y, width, height = map(float, bounds[BOX_BOUNDS])
        return FaceBox(complex(x + width / 2, y + height / 2), width, height, angle)

    @staticmethod
    def from_landmarks(landmarks: np.ndarray) -> "FaceBox":
        """Return the box of `landmarks` (478, 3), aligned with their roll."""
        rotation = Similarity(cmath.rect(1, angle := CropTransform.from_landmarks(landmarks).angle))
        upright = rotation.get_inverse().transform_landmarks(landmarks)[:, :2]
        width, height = map(float, np.ptp(upright, axis=0))
        return FaceBox(
            rotation.transform_position(complex(*(upright.min(0) + upright.max(0)) / 2)), width, height, angle
        )

    @property
    def bounds(self) -> np.ndarray:
        """(4,) x, y, width and height, before the rotation."""
        return np.array(
            [self.center.real - self.width / 2, self.center.imag - self.height / 2, self.width, self.height]
        )

    @property
    def side_length(self) -> float:
        return max(self.width, self.height)

    def transform_by(self, motion: Similarity) -> "FaceBox":
        scale, angle = cmath.polar(motion.gain)
        return FaceBox(
            motion.transform_position(self.center), scale * self.width, scale * self.height, self.angle + angle
        )

    def add_difference(self, start: "FaceBox", end: "FaceBox", weight: float) -> "FaceBox":
        """Return this box, changed by the fraction `weight` of the change from `start` to `end`."""
        return FaceBox(
            self.center + weight * (end.center - start.center),
            self.width * (end.width / start.width) ** weight,
            self.height * (end.height / start.height) ** weight,
            self.angle + weight * math.remainder(end.angle - start.angle, math.tau),
        )

    def expand_by(self, margin_px: float) -> "FaceBox":
        return self._replace(width=self.width + 2 * margin_px, height=self.height + 2 * margin_px)

    def overlaps_frame(self, size: tuple[int, int]) -> bool:
        radius = self.side_length / 2
        return -radius < self.center.real < size[0] + radius and -radius < self.center.imag < size[1] + radius


def compute_box_ious(first: Sequence[FaceBox], second: Sequence[FaceBox]) -> np.ndarray:
    """Return the intersection over union (N, M), ignoring the rotations."""
    return compute_iou(*(np.array([box.bounds for box in boxes]).reshape(-1, 4) for boxes in (first, second)))
