"""The landmarks of one track, smoothed over time without lag."""

import math
from typing import NamedTuple

import numpy as np

from mostgan.core.landmark_indices import CHIN_INDEX, EYE_CORNER_INDICES, FOREHEAD_INDEX, LANDMARK_COUNT
from mostgan.head.pose import MEAN_FACE_CROP_SIDE_MM
from mostgan.imaging.arrays import smoothstep
from mostgan.imaging.crop import CropTransform
from mostgan.imaging.flow import Similarity

#: Where the face deforms quickly, as in a blink, the narrow filter replaces the wide one.
_WIDE_SIGMA_SECONDS, _NARROW_SIGMA_SECONDS = 0.08, 0.02
_DEFORMATION_RANGE_MM, _DEFORMATION_RADIUS_MM = (0.3, 0.9), 4.0
_ACTION_SIGMA_SECONDS = 0.04
_WINDOW_RADIUS_SIGMAS = 2.5
_CROP_CENTER = np.array([0.5, 0.5, 0], np.float32)
_AXIS_INDICES = [*EYE_CORNER_INDICES, FOREHEAD_INDEX, CHIN_INDEX]


class LandmarkSample(NamedTuple):
    """The network's output for one frame, in half precision, since a long clip has many."""

    crop: CropTransform
    crop_landmarks: np.ndarray  # (478, 3) in sides of `crop`, from its center
    actions: np.ndarray  # (52,)

    @staticmethod
    def from_landmarks(landmarks: np.ndarray, actions: np.ndarray) -> "LandmarkSample":
        crop = CropTransform.from_landmarks(landmarks)
        return LandmarkSample(
            crop, (crop.map_to_crop(landmarks, 1) - _CROP_CENTER).astype(np.float16), actions.astype(np.float16)
        )

    @property
    def rotation_degrees(self) -> float:
        """The angle between the face's direction and the camera's, to within about 10 degrees."""
        right_eye, left_eye, forehead, chin = self.crop_landmarks[_AXIS_INDICES].astype(float)
        x, y, z = np.cross(left_eye - right_eye, chin - forehead)
        return math.degrees(math.atan2(math.hypot(x, y), z))

    @property
    def landmarks(self) -> np.ndarray:
        return self.crop.map_to_image(self.crop_landmarks + _CROP_CENTER, 1)


class LandmarkSequence:
    """Filters each landmark along the optical flow of the head, so that the head's own motion is not blurred."""

    def __init__(self, first_frame: int) -> None:
        self.first_frame = first_frame
        self.samples: list[LandmarkSample | None] = []  # None where the landmarks are unreliable
        self.seconds: list[float] = []
        self._poses: list[Similarity] = []  # the accumulated motion from the first frame
        self._neighbor_weights: np.ndarray | None = None  # (478, 478)

    def append_frame(self, seconds: float, motion: Similarity, sample: LandmarkSample | None) -> None:
        """`motion` is that of the head since the previous frame."""
        self._poses.append(self._poses[-1].followed_by(motion) if self._poses else Similarity())
        self.samples.append(sample)
        self.seconds.append(seconds)

    def find_runs(self, max_gap_seconds: float, min_seconds: float, max_rotation_degrees: float) -> list[range]:
        """Return the spans of frames that have landmarks except in short gaps. A short span must be the whole track."""
        runs: list[range] = []
        for index in (
            index
            for index, sample in enumerate(self.samples)
            if sample and sample.rotation_degrees <= max_rotation_degrees
        ):
            if runs and self.seconds[index] - self.seconds[runs[-1].stop] <= max_gap_seconds:
                runs[-1] = range(runs[-1].start, index + 1)
            else:
                runs.append(range(index, index + 1))
        return [
            range(self.first_frame + run.start, self.first_frame + run.stop)
            for run in runs
            if self.seconds[run[-1]] - self.seconds[run[0]] >= min_seconds or len(run) == len(self.samples)
        ]

    def get_smoothed(self, frame_index: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the landmarks (478, 3) and the actions (52,) of a frame of one of `find_runs`."""
        center = frame_index - self.first_frame
        neighbors = self._find_neighbors(center)
        offsets_seconds = np.array([self.seconds[index] - self.seconds[center] for index in neighbors])
        aligned = np.stack(
            [
                self._poses[index].get_inverse().followed_by(self._poses[center]).transform_landmarks(sample.landmarks)
                for index, sample in neighbors.items()
            ]
        )
        actions = np.array([sample.actions for sample in neighbors.values()], np.float32)
        gap_seconds = 0.0 if self.samples[center] else float(np.ptp(offsets_seconds)) / 3

        def filter_values(values: np.ndarray, sigma_seconds: float) -> np.ndarray:
            weights = np.exp(-0.5 * (offsets_seconds / max(sigma_seconds, gap_seconds, 1e-3)) ** 2)
            return np.tensordot(np.float32(weights / weights.sum()), values, 1)

        wide, narrow = filter_values(aligned, _WIDE_SIGMA_SECONDS), filter_values(aligned, _NARROW_SIGMA_SECONDS)
        mm_per_pixel = MEAN_FACE_CROP_SIDE_MM / CropTransform.from_landmarks(wide).side_length
        differences_mm = mm_per_pixel * (narrow - wide)[:, :2]
        deformation_mm = np.sqrt(self._get_neighbor_weights(mm_per_pixel * wide) @ np.square(differences_mm).sum(1))
        landmarks = wide + smoothstep(deformation_mm, *_DEFORMATION_RANGE_MM)[:, None] * (narrow - wide)
        return landmarks.astype(np.float32), filter_values(actions, _ACTION_SIGMA_SECONDS)

    def _find_neighbors(self, center: int) -> dict[int, LandmarkSample]:
        """Return the samples in the filter's window. In a gap, it reaches to the first sample on each side."""
        neighbors: dict[int, LandmarkSample] = {}
        for indices in (range(center, len(self.samples)), range(center - 1, -1, -1)):
            needs_sample = self.samples[center] is None
            for index in indices:
                is_outside = (
                    abs(self.seconds[index] - self.seconds[center]) > _WINDOW_RADIUS_SIGMAS * _WIDE_SIGMA_SECONDS
                )
                if is_outside and not needs_sample:
                    break
                if sample := self.samples[index]:
                    neighbors[index], needs_sample = sample, False
        return neighbors

    def _get_neighbor_weights(self, landmarks_mm: np.ndarray) -> np.ndarray:
        if self._neighbor_weights is None:
            squared_distances = np.square(landmarks_mm.reshape(LANDMARK_COUNT, 1, 3) - landmarks_mm).sum(2)
            weights = np.exp(-0.5 * np.minimum(squared_distances / _DEFORMATION_RADIUS_MM**2, 40))
            self._neighbor_weights = weights / weights.sum(1, keepdims=True)
        return self._neighbor_weights

    def release_cache(self) -> None:
        self._neighbor_weights = None
