"""Predict the landmarks of tracks in every frame, cropping each face where its previous landmarks have moved."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from mostgan.imaging.crop import CropTransform
from mostgan.imaging.flow import FlowFrame, Similarity, estimate_region_motion
from mostgan.video.boxes import FaceBox, compute_box_ious
from mostgan.video.landmark_sequence import LandmarkSample, LandmarkSequence
from mostgan.video.perception import MIN_LANDMARK_HEIGHT_PX, VideoPerception, is_reliable
from mostgan.video.progress import ProgressCallback, decode_with_progress
from mostgan.video.tracks import TrackedClip, iterate_active_indices

_MIN_TRACK_IOU, _MIN_DUPLICATE_IOU = 0.3, 0.5
_RETRY_INTERVAL_SECONDS = 0.15  # between attempts to find lost landmarks


class _Request(NamedTuple):
    """One track in one frame."""

    frame_index: int
    track_index: int
    seconds: float
    pixels: np.ndarray
    motion: Similarity
    crop: CropTransform | None  # None if the landmarks are lost


def track_landmarks(
    tracked: TrackedClip,
    track_indices: Sequence[int],
    perception: VideoPerception,
    batch_frame_count: int,
    progress: ProgressCallback | None = None,
) -> dict[int, LandmarkSequence]:
    """Return the landmarks of the tracks `track_indices`. The network runs once per `batch_frame_count` frames."""
    sequences = {index: LandmarkSequence(tracked.tracks[index].first_frame) for index in track_indices}
    expected: dict[int, np.ndarray] = {}  # by track, the latest landmarks, moved to the latest requested frame
    frames = _iterate_requests(tracked, track_indices, perception, expected, progress) if sequences else iter(())
    while batch := list(itertools.islice(frames, batch_frame_count)):
        crops = [(request.pixels, request.crop) for requests in batch for request in requests if request.crop]
        predictions = iter(perception.predict_landmarks([pixels for pixels, _ in crops], [crop for _, crop in crops]))
        for requests in batch:
            results = [next(predictions) if request.crop else None for request in requests]
            boxes = [
                FaceBox.from_landmarks(result.landmarks) if result and is_reliable(result) else None
                for result in results
            ]
            track_boxes = [tracked.tracks[request.track_index].get_box(request.frame_index) for request in requests]
            for request, result, is_accepted in zip(requests, results, _accept_boxes(boxes, track_boxes), strict=True):
                sample = None
                if result and is_accepted:
                    sample = LandmarkSample.from_landmarks(result.landmarks, result.actions)
                    expected[request.track_index] = result.landmarks
                elif result:
                    expected.pop(request.track_index, None)
                sequences[request.track_index].append_frame(request.seconds, request.motion, sample)
    return sequences


def _iterate_requests(
    tracked: TrackedClip,
    track_indices: Sequence[int],
    perception: VideoPerception,
    expected: dict[int, np.ndarray],
    progress: ProgressCallback | None,
) -> Iterator[list[_Request]]:
    """Yield the requests of each frame. The caller corrects `expected` between batches."""
    frames = decode_with_progress(tracked.clip, "Tracking landmarks", progress)
    spans = [tracked.tracks[index].frames for index in track_indices]
    flow_frame, retry_seconds = None, dict.fromkeys(track_indices, -np.inf)
    for frame_index, (frame, positions) in enumerate(zip(frames, iterate_active_indices(spans), strict=False)):
        previous, flow_frame = flow_frame, FlowFrame(frame.photo.pixels) if positions else None
        pixels, seconds, requests = frame.photo.pixels, float(frame.timestamp), []
        for track_index in (track_indices[position] for position in positions):
            track = tracked.tracks[track_index]
            box, motion = track.get_box(frame_index), Similarity()
            if previous and flow_frame and frame_index > track.first_frame:
                start = track.get_box(frame_index - 1)
                motion = Similarity(1, box.center - start.center)
                if track_index in expected:
                    start = FaceBox.from_landmarks(expected[track_index])
                    flow = estimate_region_motion(previous, flow_frame, start.center, start.side_length, motion.offset)
                    motion = flow or motion
                    expected[track_index] = motion.transform_landmarks(expected[track_index])
            if track_index not in expected and seconds >= retry_seconds[track_index]:
                retry_seconds[track_index] = seconds + _RETRY_INTERVAL_SECONDS
                if (landmarks := perception.locate_landmarks(pixels, box)) is not None:
                    expected[track_index] = landmarks
            crop = CropTransform.from_landmarks(expected[track_index]) if track_index in expected else None
            requests.append(_Request(frame_index, track_index, seconds, pixels, motion, crop))
        yield requests


def _accept_boxes(boxes: Sequence[FaceBox | None], track_boxes: Sequence[FaceBox]) -> list[bool]:
    """Return whether each of the landmarks' `boxes` lies on its track. One face goes only to its nearest track."""
    ious = [
        float(compute_box_ious([box], [track_box])[0, 0]) if box and box.height >= MIN_LANDMARK_HEIGHT_PX else 0.0
        for box, track_box in zip(boxes, track_boxes, strict=True)
    ]
    accepted: dict[int, FaceBox] = {}
    for index in sorted(range(len(boxes)), key=lambda index: -ious[index]):
        box = boxes[index]
        if (
            box
            and ious[index] > _MIN_TRACK_IOU
            and not (compute_box_ious([box], list(accepted.values())) > _MIN_DUPLICATE_IOU).any()
        ):
            accepted[index] = box
    return [index in accepted for index in range(len(boxes))]
