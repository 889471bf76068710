"""Iterate over the fitted faces of a clip, frame by frame."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mostgan.analysis.face_encoder import FaceEncoder
from mostgan.face import Face
from mostgan.imaging.arrays import smoothstep
from mostgan.video.landmark_sequence import LandmarkSequence
from mostgan.video.track_fitting import TrackFitter
from mostgan.video.tracks import TrackedClip, iterate_active_indices

_MIN_RUN_SECONDS, _FADE_SECONDS = 0.3, 0.15


class RunLimits(NamedTuple):
    max_gap_seconds: float  # across which landmarks are interpolated
    max_rotation_degrees: float  # from the camera


#: A replacement that misses the face would reveal it, so its limits are stricter.
EDIT_RUN_LIMITS, REPLACEMENT_RUN_LIMITS = RunLimits(0.7, 180), RunLimits(0.1, 52)


@dataclass(frozen=True, eq=False)
class FaceRun:
    """Consecutive frames in which one track has landmarks."""

    track_index: int
    frames: range
    sequence: LandmarkSequence
    fades_in: bool  # false at a cut, and at the start of the clip
    fades_out: bool

    def get_fade(self, frame_index: int) -> float:
        """Return the strength of an effect in a frame of the run, from 0 to 1."""
        start, now, end = (
            self.sequence.seconds[index - self.sequence.first_frame]
            for index in (self.frames[0], frame_index, self.frames[-1])
        )
        distances = [now - start] * self.fades_in + [end - now] * self.fades_out
        return float(smoothstep(np.min([*distances, _FADE_SECONDS]), -_FADE_SECONDS / 3, _FADE_SECONDS))


class FittedFace(NamedTuple):
    run: FaceRun
    face: Face


def list_face_runs(tracked: TrackedClip, sequences: Mapping[int, LandmarkSequence], limits: RunLimits) -> list[FaceRun]:
    """Return the runs in the order of their tracks."""
    runs = []
    for index, sequence in sorted(sequences.items()):
        track = tracked.tracks[index]
        for frames in sequence.find_runs(limits.max_gap_seconds, _MIN_RUN_SECONDS, limits.max_rotation_degrees):
            fades_in = not (track.starts_at_cut and frames.start == track.frames.start)
            fades_out = not (track.ends_at_cut and frames.stop == track.frames.stop)
            runs.append(FaceRun(index, frames, sequence, fades_in, fades_out))
    return runs


def iterate_fitted_faces(runs: list[FaceRun], encoder: FaceEncoder) -> Iterator[list[FittedFace]]:
    """Yield the faces of frame 0, frame 1 and so on without end, in the order of `runs`."""
    fitters: dict[int, TrackFitter] = {}
    track_frames: dict[int, list[range]] = {}
    for run in runs:
        track_frames.setdefault(run.track_index, []).append(run.frames)
    for frame_index, run_indices in enumerate(iterate_active_indices([run.frames for run in runs])):
        faces = []
        for run in (runs[index] for index in run_indices):
            if run.track_index not in fitters:
                fitters[run.track_index] = TrackFitter(encoder, run.sequence, track_frames[run.track_index])
            faces.append(FittedFace(run, fitters[run.track_index].fit_face(frame_index)))
            if frame_index == track_frames[run.track_index][-1][-1]:
                fitters.pop(run.track_index).sequence.release_cache()
        yield faces
