"""Measure the pose and the expression of a clip's main face in every frame."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from mostgan.analysis.face_encoder import FaceEncoder
from mostgan.core.edit import Edit
from mostgan.core.errors import EditError
from mostgan.core.video_options import Driving
from mostgan.face import Face
from mostgan.head.prior import HeadPrior
from mostgan.io.clip import Clip, FrameOrigin
from mostgan.video.eye_gaps import OPEN_EYE_QUANTILE, correct_eye_gaps
from mostgan.video.face_runs import FaceRun, iterate_fitted_faces
from mostgan.video.face_state import (
    ACTION_WEIGHTS,
    ANGLES,
    EYE_GAPS,
    FEATURES,
    GAZE_OFFSETS,
    MOUTH_GAP,
    compute_mean_face_state,
    measure_face_state,
)
from mostgan.video.progress import ProgressCallback, decode_with_progress
from mostgan.video.retargeting import retarget_states

#: A deviation of each size costs a candidate for the neutral frame as much as an action of weight 1.
_ANGLE_SCALE_DEGREES, _EYE_GAP_SCALE_MM, _MOUTH_GAP_SCALE_MM, _GAZE_SCALE_MM = 12, 2, 4, 2


@dataclass(frozen=True, eq=False)
class Motion:
    """The motion of a clip's main face. It can drive any number of faces."""

    prior: HeadPrior = field(repr=False)
    origins: Sequence[FrameOrigin] = field(repr=False)
    states: Tensor = field(repr=False)  # (T, 60), interpolated where there is no face
    track_frames: Sequence[list[int]] = field(repr=False)  # the indices of the frames that each track fills

    def __len__(self) -> int:
        return len(self.origins)

    def retarget(
        self, driving: Driving | None = None, edit: Edit | None = None, face: Face | None = None
    ) -> Iterator[tuple[Edit, FrameOrigin]]:
        """Return each frame's edit, which is `edit` plus the motion, for `face` or else for a frontal neutral one."""
        driving, neutral_states = driving or Driving(), {}
        for indices in self.track_frames:
            has_neutral_frame = driving.neutral_frame in indices
            state = (
                self.states[driving.neutral_frame] if has_neutral_frame else _find_neutral_state(self.states[indices])
            )
            neutral_states.update(dict.fromkeys(indices, state))
        if driving.neutral_frame is not None and driving.neutral_frame not in neutral_states:
            span = f"{min(neutral_states)} to {max(neutral_states)}"
            raise EditError(f"neutral_frame {driving.neutral_frame} has no face: there are faces from frame {span}")
        rest_state = measure_face_state(face) if face else compute_mean_face_state(self.prior)
        neutral = _interpolate_states(neutral_states, self.origins)
        edits = retarget_states(self.prior, self.states, neutral, rest_state, driving, edit or Edit())
        return zip(edits, self.origins, strict=True)


def measure_motion(clip: Clip, runs: list[FaceRun], encoder: FaceEncoder, progress: ProgressCallback | None) -> Motion:
    """Return the motion of the first of `runs` in each frame. Frames without a face are interpolated."""
    origins, states, track_frames = [], {}, dict[int, list[int]]()
    frames = zip(
        decode_with_progress(clip, "Measuring motion", progress), iterate_fitted_faces(runs, encoder), strict=False
    )
    for index, (frame, faces) in enumerate(frames):
        origins.append(FrameOrigin(clip, index, frame.timestamp, frame.duration, has_clip_pixels=False))
        if faces:
            states[index] = measure_face_state(faces[0].face)
            track_frames.setdefault(faces[0].run.track_index, []).append(index)
    for indices in track_frames.values():
        track_states = torch.stack([states[index] for index in indices])
        eye_gaps = np.asarray(track_states[:, FEATURES][:, EYE_GAPS])  # a view
        eye_gaps[:] = correct_eye_gaps(eye_gaps, np.array([origins[index].timestamp for index in indices], float))
        states.update(zip(indices, track_states, strict=True))
    return Motion(encoder.prior, origins, _interpolate_states(states, origins), list(track_frames.values()))


def _find_neutral_state(states: Tensor) -> Tensor:
    """Return the one of `states` (T, 60) with the least expression, open eyes, and a typical pose and gaze."""
    deviations, features = (states - states.median(0).values).abs(), states[:, FEATURES]
    eye_gaps = features[:, EYE_GAPS].mean(1)
    costs = (
        states[:, ACTION_WEIGHTS].norm(dim=1)
        + deviations[:, ANGLES].norm(dim=1) / _ANGLE_SCALE_DEGREES
        + (eye_gaps - eye_gaps.quantile(OPEN_EYE_QUANTILE)).abs() / _EYE_GAP_SCALE_MM
        + features[:, MOUTH_GAP] / _MOUTH_GAP_SCALE_MM
        + deviations[:, FEATURES][:, GAZE_OFFSETS].norm(dim=1) / _GAZE_SCALE_MM
    )
    return states[costs.argmin()]


def _interpolate_states(states: dict[int, Tensor], origins: Sequence[FrameOrigin]) -> Tensor:
    """Return (T, 60) at the times of all `origins`, from `states` by frame index."""
    indices, times = sorted(states), np.array([origin.timestamp for origin in origins], float)
    columns = torch.stack([states[index] for index in indices]).T
    return torch.tensor(np.array([np.interp(times, times[indices], column) for column in columns]).T).float()
