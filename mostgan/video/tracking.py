"""Track face boxes: detect on some frames, and follow optical flow through the others, forwards and backwards."""

import collections
import itertools
import zlib
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from mostgan.imaging.flow import FlowFrame, Similarity, compare_frames, dilate_cells, estimate_region_motion
from mostgan.io.clip import Clip
from mostgan.video.boxes import FaceBox, compute_box_ious
from mostgan.video.perception import (
    CERTAIN_SCORE,
    CONFIDENT_SCORE,
    MIN_INITIAL_SCORE,
    SMALL_FACE_CONFIDENT_SCORE,
    SMALL_FACE_HEIGHT_PX,
    Detection,
    VideoPerception,
)
from mostgan.video.progress import ProgressCallback, decode_with_progress
from mostgan.video.torso import TorsoEvidence
from mostgan.video.tracks import Track, TrackedClip

# A sudden change is a cell of the frame that differs from the previous frame much more than it recently did.
_SUDDEN_CHANGE_LEVELS, _SUDDEN_CHANGE_RATIO, _CHANGE_DECAY = 16, 2.5, 0.85
_MIN_CUT_CELL_FRACTION = 0.3
_MIN_MATCH_IOU, _MIN_DUPLICATE_IOU, _MIN_CROSSING_IOU = 0.2, 0.45, 0.05
_MIN_DETECTION_GAIN = 0.4  # of the difference from the flow's box, for a low score
#: Weaker scores confirm a track together, if one of them is plausible. Only a plausible one has a reliable roll.
_CONFIRMING_SCORE_SUM, _PLAUSIBLE_SCORE = 1.0, 0.4
_MIN_LANDMARK_CHECK_SCORE = 0.3
#: As in a photo, the landmark network can refute a box below this score. It is reliable only on a large one.
_IRREFUTABLE_SCORE, _LARGE_FACE_HEIGHT_PX = 0.97, 64
_REALIGNMENT_SEARCH_COUNT = 3  # the verifier examines a verified track in one of this many searches
_MAX_TENTATIVE_MISS_COUNT, _MAX_HIDDEN_COUNT = 2, 5
_VELOCITY_DECAY = 0.7
#: A track is extended through frames without a detection for this long.
_VERIFIED_EXTENSION_SECONDS, _UNVERIFIED_EXTENSION_SECONDS = 2.0, 0.5
_MAX_FLOW_FAILURE_SECONDS = 1.0
_OUTSIDE_FAILURE_WEIGHT = 4  # flow fails on a box that is mostly outside the frame, which would then stay at its edge
_MAX_HISTORY_FRAME_COUNT = 90
#: The uncertainty of a box, in its side lengths.
_BASE_MARGIN, _MARGIN_PER_SECOND, _MARGIN_PER_FAILURE, _MAX_MARGIN = 0.05, 0.08, 0.04, 0.35
_TOLERATED_ERROR = 0.08  # which any redaction covers


class SearchSettings(NamedTuple):
    interval_seconds: float  # between detections
    finds_small_faces: bool  # and searches after a sudden local change


EXHAUSTIVE_SEARCH, MAIN_FACE_SEARCH = SearchSettings(0.2, True), SearchSettings(0.7, False)


class _PastFrame(NamedTuple):
    flow_frame: FlowFrame
    seconds: float
    shift: complex  # of the whole frame, from the previous one
    is_cut: bool


@dataclass(eq=False)
class _LiveTrack:
    first_frame: int
    boxes: list[FaceBox]
    margins: list[float]
    first_detection: int
    last_detection: int
    last_detection_seconds: float
    scores: list[float] = field(default_factory=list)
    velocity: complex = 0  # pixels per frame, relative to the whole frame
    failure_seconds: float = 0.0  # without flow, since the last detection
    miss_count: int = 0
    is_confirmed: bool = False  # likely enough to be kept
    is_verified: bool = False  # certainly a face
    is_clear: bool = False  # once found without the verifier, by the detector's score alone or by landmarks
    torso_evidence: TorsoEvidence = field(default_factory=TorsoEvidence)
    hidden_count: int = 0  # consecutive searches in which another face was detected in its box
    starts_at_cut: bool = False

    @property
    def is_torso(self) -> bool:
        return self.torso_evidence.is_torso and not self.is_clear

    @property
    def is_kept(self) -> bool:
        return self.is_confirmed and not self.is_torso

    @property
    def extension_seconds(self) -> float:
        return _VERIFIED_EXTENSION_SECONDS if self.is_verified else _UNVERIFIED_EXTENSION_SECONDS


def track_faces(
    clip: Clip, perception: VideoPerception, settings: SearchSettings, progress: ProgressCallback | None = None
) -> TrackedClip:
    """Return the tracks of `clip`. The detector also runs on the last frame, on both sides of a cut, and
    after a sudden local change.
    """
    tracker, search_seconds, checksum = _Tracker(perception, settings), -np.inf, 0
    unsearched_pixels: np.ndarray | None = None  # of the previous frame
    change_detector = _ChangeDetector()
    for index, (photo, timestamp, duration) in enumerate(decode_with_progress(clip, "Finding faces", progress)):
        flow_frame, seconds, shift, changed_fraction = FlowFrame(photo.pixels), float(timestamp), 0j, 1.0
        if index:
            shift, differences = compare_frames(tracker.history[-1].flow_frame, flow_frame)
            changed_fraction = change_detector.measure_change(differences)
        is_cut = changed_fraction >= _MIN_CUT_CELL_FRACTION
        if is_cut and unsearched_pixels is not None:
            tracker.search_frame(unsearched_pixels)
        tracker.advance_to(_PastFrame(flow_frame, seconds, shift, is_cut))
        unsearched_pixels = photo.pixels
        has_changed = is_cut or (changed_fraction and settings.finds_small_faces)
        if has_changed or seconds + duration / 2 >= search_seconds + settings.interval_seconds:
            tracker.search_frame(photo.pixels)
            search_seconds, unsearched_pixels, checksum = seconds, None, zlib.crc32(flow_frame.gray.data, checksum)
    if unsearched_pixels is not None:
        tracker.search_frame(unsearched_pixels)
    for track in list(tracker.live_tracks):
        tracker.end_track(track, at_cut=True)
    tracks = sorted(tracker.finished_tracks, key=lambda track: -len(track.detected_frames) * track.height**2)
    return TrackedClip(clip, tuple(tracks), tuple(detector.name for detector in perception.detectors), checksum)


class _ChangeDetector:
    def __init__(self) -> None:
        self.recent_differences: np.ndarray | None = None
        self.follows_cut = False

    def measure_change(self, differences: np.ndarray) -> float:
        """Return the fraction of the next frame's cells `differences` that changed suddenly."""
        recent = np.zeros_like(differences) if self.recent_differences is None else self.recent_differences
        fraction = float((differences > _SUDDEN_CHANGE_LEVELS + _SUDDEN_CHANGE_RATIO * recent).mean())
        is_cut = fraction >= _MIN_CUT_CELL_FRACTION
        if not is_cut or self.follows_cut:  # one cut must not mask the next, but two in a row are fast motion
            self.recent_differences = np.maximum(_CHANGE_DECAY * recent, dilate_cells(differences))
        self.follows_cut = is_cut
        return fraction


class _Tracker:
    def __init__(self, perception: VideoPerception, settings: SearchSettings) -> None:
        self.perception, self.settings = perception, settings
        self.history: collections.deque[_PastFrame] = collections.deque(maxlen=_MAX_HISTORY_FRAME_COUNT)
        self.frame_index, self.search_count = -1, 0
        self.live_tracks: list[_LiveTrack] = []
        self.finished_tracks: list[Track] = []

    def advance_to(self, frame: _PastFrame) -> None:
        """Move each track to the next `frame`."""
        tracks = list(self.live_tracks)
        boxes, velocities = [track.boxes[-1] for track in tracks], [track.velocity for track in tracks]
        for track, box, ious in zip(tracks, boxes, compute_box_ious(boxes, boxes), strict=True):
            previous, expected_shift = self.history[-1], frame.shift + track.velocity
            motion = estimate_region_motion(
                previous.flow_frame, frame.flow_frame, box.center, box.side_length, expected_shift
            )
            if motion is None and frame.is_cut:
                self.end_track(track, at_cut=True)
                continue
            if motion is not None:
                velocity = motion.transform_position(box.center) - box.center - frame.shift
                # Where two faces cross, the flow in both boxes is that of the nearer face.
                others = [velocities[index] for index in np.flatnonzero(ious > _MIN_CROSSING_IOU)]
                if any(
                    abs(velocity - other) + 0.01 * box.side_length < abs(velocity - track.velocity) / 2
                    for other in others
                ):
                    motion = None
                else:
                    track.velocity += (1 - _VELOCITY_DECAY) * (velocity - track.velocity)
            elapsed_seconds = frame.seconds - previous.seconds
            track.failure_seconds += elapsed_seconds * _get_failure_weight(box, motion, frame)
            box = box.transform_by(motion or Similarity(1, expected_shift))
            # At a low frame rate, a track must still reach the next search.
            is_expired = track.miss_count and (
                previous.seconds - track.last_detection_seconds > track.extension_seconds
                or track.failure_seconds > _MAX_FLOW_FAILURE_SECONDS
            )
            if is_expired or not box.overlaps_frame(frame.flow_frame.size):
                self.end_track(track, at_cut=False)
                continue
            track.boxes.append(box)
            track.margins.append(_grow_margin(track.margins[-1], elapsed_seconds, motion))
        self.history.append(frame)
        self.frame_index += 1

    def search_frame(self, pixels: np.ndarray) -> None:
        """Detect faces in the current frame, and match them to the tracks, by descending overlap."""
        tracks, self.search_count = list(self.live_tracks), self.search_count + 1
        is_realigning = self.search_count % _REALIGNMENT_SEARCH_COUNT == 0 or not self.settings.finds_small_faces
        known_boxes = [track.boxes[-1] for track in tracks if track.is_verified and not is_realigning]
        detections = self.perception.detect_faces(pixels, self.settings.finds_small_faces, known_boxes)
        ious = compute_box_ious([track.boxes[-1] for track in tracks], [detection.box for detection in detections])
        priorities = (ious > _MIN_MATCH_IOU) * (ious + np.array([track.is_confirmed for track in tracks])[:, None])
        unmatched = dict(enumerate(detections))
        while priorities.any():
            row, column = map(int, np.unravel_index(priorities.argmax(), priorities.shape))
            priorities[row], priorities[:, column], track = 0, 0, tracks[row]
            self._correct_track(track, unmatched.pop(column))
        for track in [track for track in self.live_tracks if track.last_detection != self.frame_index]:
            self._handle_miss(track, pixels)
        for box, score, is_clear in unmatched.values():
            if score >= MIN_INITIAL_SCORE:
                index, seconds = self.frame_index, self.history[-1].seconds
                track = _LiveTrack(index, [box], [_BASE_MARGIN], index, index, seconds, [score], is_clear=is_clear)
                self.live_tracks.append(track)
        for track in [track for track in self.live_tracks if track.last_detection == self.frame_index]:
            if not track.is_clear:
                self._examine_torso(track, pixels)
            if not (track.is_verified or track.is_torso):
                self._confirm_track(track, pixels)

    def end_track(self, track: _LiveTrack, at_cut: bool) -> None:
        self.live_tracks.remove(track)
        if track.is_kept:
            rows = [
                (box.center.real, box.center.imag, box.width, box.height, box.angle, margin * box.side_length)
                for box, margin in zip(track.boxes, track.margins, strict=True)
            ]
            detected_frames = range(track.first_detection, track.last_detection + 1)
            self.finished_tracks.append(
                Track(
                    track.first_frame,
                    np.array(rows, np.float32),
                    detected_frames,
                    max(track.scores),
                    track.starts_at_cut,
                    at_cut,
                )
            )

    def _examine_torso(self, track: _LiveTrack, pixels: np.ndarray) -> None:
        """Only a large box can be taken for a torso, since only there would the landmarks find a true face."""
        box = track.boxes[-1]
        faces = [other.boxes[-1] for other in self.live_tracks if other.is_clear]
        if track.torso_evidence.add_detection(box, faces if box.height >= _LARGE_FACE_HEIGHT_PX else []):
            track.is_clear = self.perception.proves_face(pixels, box)

    def _confirm_track(self, track: _LiveTrack, pixels: np.ndarray) -> None:
        box, score = track.boxes[-1], track.scores[-1]
        is_small, is_large = box.height < SMALL_FACE_HEIGHT_PX, box.height >= _LARGE_FACE_HEIGHT_PX
        # One certain score does not verify a large box: it must repeat after the track is confirmed.
        track.is_verified = (score >= CERTAIN_SCORE and (track.is_confirmed or not is_large)) or (
            score >= _MIN_LANDMARK_CHECK_SCORE and self.perception.verify_face(pixels, box) is not None
        )
        is_likely = score >= (SMALL_FACE_CONFIDENT_SCORE if is_small else CONFIDENT_SCORE)
        is_likely |= max(track.scores) >= _PLAUSIBLE_SCORE and sum(track.scores) >= _CONFIRMING_SCORE_SUM
        if is_likely and is_large and score < _IRREFUTABLE_SCORE and not (track.is_verified or track.is_confirmed):
            is_likely = not self.perception.rejects_face(pixels, box)
        if track.is_verified or (is_likely and not track.is_confirmed):
            track.is_confirmed = True
            self._extend_backwards(track)

    def _correct_track(self, track: _LiveTrack, detection: Detection) -> None:
        """Distribute the difference between the flow's box and `detection` over the frames since the last one."""
        predicted, frame_count = track.boxes[-1], self.frame_index - track.last_detection
        gain = min(1.0, max(_MIN_DETECTION_GAIN, detection.score / CONFIDENT_SCORE))
        error = abs(detection.box.center - predicted.center) / predicted.side_length
        box = detection.box if detection.score >= _PLAUSIBLE_SCORE else detection.box._replace(angle=predicted.angle)
        for step in range(1, frame_count + 1):
            index, fraction = step - frame_count - 1, step / frame_count
            track.boxes[index] = track.boxes[index].add_difference(predicted, box, gain * fraction)
            # The whole error may have arisen just after the last detection, or just before this one.
            max_error = error * (max(fraction, 1 - fraction) if step < frame_count else 1 - gain)
            track.margins[index] = _BASE_MARGIN + max(0.0, max_error - _TOLERATED_ERROR)
        track.last_detection, track.last_detection_seconds = self.frame_index, self.history[-1].seconds
        track.failure_seconds, track.miss_count, track.hidden_count = 0.0, 0, 0
        track.scores.append(detection.score)
        track.is_clear |= detection.is_clear

    def _handle_miss(self, track: _LiveTrack, pixels: np.ndarray) -> None:
        track.miss_count += 1
        if not track.is_kept:
            if track.miss_count >= _MAX_TENTATIVE_MISS_COUNT:
                self.end_track(track, at_cut=False)
            return
        detected_boxes = [
            other.boxes[-1]
            for other in self.live_tracks
            if other.last_detection == self.frame_index and not other.is_torso
        ]
        if (compute_box_ious(track.boxes[-1:], detected_boxes) > _MIN_DUPLICATE_IOU).any():
            track.hidden_count += 1
            if track.hidden_count >= _MAX_HIDDEN_COUNT:
                self.end_track(track, at_cut=False)
        elif (box := self.perception.verify_face(pixels, track.boxes[-1])) is not None:
            own_iou, *other_ious = compute_box_ious([box], track.boxes[-1:] + detected_boxes)[0]
            if own_iou > _MIN_MATCH_IOU and max(other_ious, default=0) < _MIN_DUPLICATE_IOU:
                self._correct_track(track, Detection(box, _PLAUSIBLE_SCORE))

    def _list_detected_boxes(self, frame_index: int) -> list[FaceBox]:
        """Return the boxes of the confirmed tracks that have detections on both sides of an earlier frame."""
        recent_tracks = itertools.takewhile(
            lambda track: track.frames.stop > frame_index, reversed(self.finished_tracks)
        )
        return [track.get_box(frame_index) for track in recent_tracks if frame_index in track.detected_frames] + [
            track.boxes[frame_index - track.first_frame]
            for track in self.live_tracks
            if track.is_kept and track.first_detection <= frame_index <= track.last_detection
        ]

    def _extend_backwards(self, track: _LiveTrack) -> None:
        """Follow the flow back from the first frame of `track`, until a cut, the frame's edge or another track."""
        position = len(self.history) - 1 - (self.frame_index - track.first_frame)
        if position < 0:
            return
        start_seconds, failure_seconds, velocity = self.history[position].seconds, 0.0, -track.velocity
        while position > 0 and start_seconds - self.history[position].seconds < track.extension_seconds:
            frame, earlier, box = self.history[position], self.history[position - 1], track.boxes[0]
            expected_shift, elapsed_seconds = velocity - frame.shift, frame.seconds - earlier.seconds
            motion = estimate_region_motion(
                frame.flow_frame, earlier.flow_frame, box.center, box.side_length, expected_shift
            )
            if motion is None and frame.is_cut:
                track.starts_at_cut = True
                return
            if motion is not None:
                velocity += (1 - _VELOCITY_DECAY) * (
                    motion.transform_position(box.center) - box.center - expected_shift
                )
            box, index = box.transform_by(motion or Similarity(1, expected_shift)), track.first_frame - 1
            is_duplicate = (compute_box_ious([box], self._list_detected_boxes(index)) > _MIN_DUPLICATE_IOU).any()
            if (
                is_duplicate
                or failure_seconds > _MAX_FLOW_FAILURE_SECONDS
                or not box.overlaps_frame(frame.flow_frame.size)
            ):
                return
            failure_seconds += elapsed_seconds * _get_failure_weight(box, motion, frame)
            track.boxes.insert(0, box)
            track.margins.insert(0, _grow_margin(track.margins[0], elapsed_seconds, motion))
            track.first_frame, position = index, position - 1
        track.starts_at_cut = track.first_frame == 0


def _get_failure_weight(box: FaceBox, motion: Similarity | None, frame: _PastFrame) -> int:
    if motion is not None:
        return 0
    width, height = frame.flow_frame.size
    return 1 if 0 < box.center.real < width and 0 < box.center.imag < height else _OUTSIDE_FAILURE_WEIGHT


def _grow_margin(margin: float, elapsed_seconds: float, motion: Similarity | None) -> float:
    return min(_MAX_MARGIN, margin + _MARGIN_PER_SECOND * elapsed_seconds + _MARGIN_PER_FAILURE * (motion is None))
