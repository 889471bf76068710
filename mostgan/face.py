"""A detected face and its fitted head. Both are immutable, so one analysis serves any number of edits."""

from dataclasses import dataclass

import numpy as np

from mostgan.head.fit import Head


@dataclass(frozen=True, eq=False)
class Face:
    box: tuple[int, int, int, int]  # x, y, width and height, within the photo
    score: float  # the detector's confidence, 0 to 1
    landmarks: np.ndarray  # (478, 3) pixels, with depth away from the camera
    head: Head

    @property
    def yaw(self) -> float:
        return self.head.angles[0]

    @property
    def pitch(self) -> float:
        return self.head.angles[1]

    @property
    def roll(self) -> float:
        return self.head.angles[2]
