"""Observe one face in consecutive frames, for its replacement, and filter the observations over time."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mostgan.analysis.models import Models
from mostgan.detail.occluder_layer import hide_occluders
from mostgan.detail.ownership import find_occluders
from mostgan.detail.propagation import HeadCrop
from mostgan.editing.anonymization.face_observation import FaceObservation, observe_faces
from mostgan.face import Face
from mostgan.imaging.filters import compute_cell_means
from mostgan.imaging.flow import DenseFlow

_KEYFRAME_INTERVAL_SECONDS = 0.15
#: The time constants of the exponential filters.
_APPEARANCE_SECONDS, _TRAIT_SECONDS = 0.1, 0.5
_EXPOSURE_GRID_SIZE, _FACE_CELLS = 32, (slice(12, 20),) * 2  # over the head crop


class _ObservedFrame(NamedTuple):
    head_crop: HeadCrop
    measured: FaceObservation
    filtered: FaceObservation
    keyframe_age_seconds: float


class FaceObserver:
    """Only keyframes are segmented, and their masks follow the flow. Occluders and light are measured in each frame."""

    def __init__(self, models: Models) -> None:
        self.models = models
        self.previous: _ObservedFrame | None = None

    def observe_frame(
        self, image: np.ndarray, face: Face, other_faces: Sequence[Face], elapsed_seconds: float
    ) -> FaceObservation:
        """Return the observation of `face` in `image` (H, W, 3), which is `elapsed_seconds` after the previous one."""
        previous, head_crop = self.previous, HeadCrop.from_image(image, face)
        age_seconds = previous.keyframe_age_seconds + elapsed_seconds if previous else math.inf
        flow = DenseFlow(previous.head_crop.pixels, head_crop.pixels) if previous else None
        if previous and flow and age_seconds < _KEYFRAME_INTERVAL_SECONDS:
            masks = flow.warp_to_target(previous.measured.head_masks)
            occluders = find_occluders(self.models.occlusion_network, image, face, other_faces)
            scratch_image = image.copy() if occluders else image
            with hide_occluders(scratch_image, occluders):
                (appearance,) = self.models.face_encoder.approximate_appearances(scratch_image, [face], [masks])
            measured = replace(
                previous.measured, face=face, head_masks=masks, appearance=appearance, occluders=occluders
            )
        else:
            (measured,), age_seconds = observe_faces(self.models, image, [face], other_faces), 0.0
        filtered = measured
        if previous and flow:
            exposure_gain = estimate_exposure_gain(flow.warp_to_target(previous.head_crop.pixels), head_crop.pixels)
            filtered = _filter_observation(previous.filtered, measured, flow, exposure_gain, elapsed_seconds)
        self.previous = _ObservedFrame(head_crop, measured, filtered, age_seconds)
        return filtered


def estimate_exposure_gain(first: np.ndarray, second: np.ndarray) -> float:
    """Return the median ratio of the face's brightness in the head crop `second` (S, S, 3) to that in `first`."""
    start, end = (compute_cell_means(image, _EXPOSURE_GRID_SIZE) for image in (first, second))
    return float(np.median((end[_FACE_CELLS].sum(2) + 1) / (start[_FACE_CELLS].sum(2) + 1)))


def _filter_observation(
    previous: FaceObservation, current: FaceObservation, flow: DenseFlow, exposure_gain: float, elapsed_seconds: float
) -> FaceObservation:
    """A change of exposure passes unfiltered, since the new face would otherwise lag behind the neck and the hair."""
    gain = compute_filter_gain(elapsed_seconds, _APPEARANCE_SECONDS)
    trait_gain = compute_filter_gain(elapsed_seconds, _TRAIT_SECONDS)
    previous_masks, first, second = flow.warp_to_target(previous.head_masks), previous.appearance, current.appearance
    return replace(
        current,
        head_masks=previous_masks + gain * (current.head_masks - previous_masks),
        appearance=replace(
            second,
            albedo=(exposure_gain * first.albedo).lerp(second.albedo, gain),
            light=first.light.lerp(second.light, gain),
        ),
        glasses_score=previous.glasses_score + trait_gain * (current.glasses_score - previous.glasses_score),
        colorfulness=previous.colorfulness + trait_gain * (current.colorfulness - previous.colorfulness),
    )


def compute_filter_gain(elapsed_seconds: float, time_constant_seconds: float) -> float:
    """Return the weight of a new sample in an exponential filter."""
    return 1 - math.exp(-elapsed_seconds / time_constant_seconds)
