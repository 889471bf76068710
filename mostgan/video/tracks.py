"""The result of tracking: where each face is in each frame."""

import numbers
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from mostgan.core.errors import NoFaceError
from mostgan.io.clip import Clip
from mostgan.video.boxes import FaceBox

_MAX_SHARED_FRACTION = 0.5  # of the shorter of two tracks that have the same face index


@dataclass(frozen=True, eq=False)
class Track:
    """One face, from its entry or a cut to its exit or the next cut."""

    first_frame: int
    #: (T, 6) per frame: the center's x and y, width, height, clockwise radians, and the uncertainty in pixels
    boxes: np.ndarray = field(repr=False)
    detected_frames: range  # from the first detection to the last; the other frames are extrapolated
    score: float  # the highest of the detector's
    starts_at_cut: bool  # or at the start of the clip
    ends_at_cut: bool  # or at the end of the clip

    @property
    def frames(self) -> range:
        return range(self.first_frame, self.first_frame + len(self.boxes))

    @property
    def height(self) -> float:
        """The median height of the face, in pixels."""
        return float(np.median([self.get_box(index).height for index in self.detected_frames]))

    def get_box(self, frame_index: int) -> FaceBox:
        x, y, width, height, angle, _ = map(float, self.boxes[frame_index - self.first_frame])
        return FaceBox(complex(x, y), width, height, angle)

    def get_expanded_box(self, frame_index: int) -> FaceBox:
        """Return the box, enlarged by its uncertainty."""
        return self.get_box(frame_index).expand_by(float(self.boxes[frame_index - self.first_frame, -1]))


@dataclass(frozen=True, eq=False)
class TrackedClip:
    """A clip and its tracks, ordered by area times duration. `finders` names the detectors that ran."""

    clip: Clip
    tracks: tuple[Track, ...]
    finders: tuple[str, ...]
    checksum: int  # of the searched pixels. It joins the seed, so that each clip gets other identities

    def select_tracks(self, face: int | None) -> list[int]:
        """Return the track indices of `face`, or of all faces if it is None.

        Face 0 is the largest face at any time, so it continues across cuts, and face 1 is the next largest.
        """
        groups: list[list[int]] = []
        for index, track in enumerate(self.tracks):
            group = next(
                (group for group in groups if not any(_are_simultaneous(track, self.tracks[other]) for other in group)),
                None,
            )
            if group is None:
                groups.append([index])
            else:
                group.append(index)
        if not groups:
            raise NoFaceError("no face found in the clip")
        if face is None:
            return list(range(len(self.tracks)))
        if not isinstance(face, numbers.Integral) or not 0 <= face < len(groups):
            raise NoFaceError(f"no face {face!r}: the clip shows up to {len(groups)} at once, numbered from 0")
        return groups[face]


def _are_simultaneous(first: Track, second: Track) -> bool:
    spans = first.detected_frames, second.detected_frames
    shared_count = min(span.stop for span in spans) - max(span.start for span in spans)
    return shared_count > _MAX_SHARED_FRACTION * min(map(len, spans))


def iterate_active_indices(spans: Sequence[range]) -> Iterator[list[int]]:
    """Yield the sorted indices of the `spans` that contain frame 0, then frame 1, and so on without end."""
    pending = sorted(range(len(spans)), key=lambda index: -spans[index].start)
    active: list[int] = []
    frame_index = 0
    while True:
        while pending and spans[pending[-1]].start <= frame_index:
            active.append(pending.pop())
        active = sorted(index for index in active if frame_index in spans[index])
        yield list(active)
        frame_index += 1
