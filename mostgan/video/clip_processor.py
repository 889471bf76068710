"""Track and fit the faces of a clip for each of `Editor`'s clip methods."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from PIL import Image

from mostgan.analysis.models import Models
from mostgan.core.errors import NoFaceError
from mostgan.core.look import Look
from mostgan.core.options import RasterizerName
from mostgan.io.clip_loading import ClipSource, load_clip
from mostgan.perception.detector import FaceDetector
from mostgan.video.clip_anonymization import AnonymizationSettings, AnonymizedFrames
from mostgan.video.clip_editing import render_edited_clip, validate_clip_edit
from mostgan.video.face_runs import EDIT_RUN_LIMITS, REPLACEMENT_RUN_LIMITS, FaceRun, RunLimits, list_face_runs
from mostgan.video.landmark_tracking import track_landmarks
from mostgan.video.motion import Motion, measure_motion
from mostgan.video.perception import VideoPerception
from mostgan.video.pipeline import choose_batch_size
from mostgan.video.progress import ProgressCallback
from mostgan.video.tracking import EXHAUSTIVE_SEARCH, MAIN_FACE_SEARCH, track_faces
from mostgan.video.tracks import TrackedClip


class ClipProcessor(NamedTuple):
    """`detector` finds the faces to edit, and all of `get_detectors()` find those to anonymize."""

    models: Models
    detector: FaceDetector
    get_detectors: Callable[[], Sequence[FaceDetector]]
    progress: ProgressCallback | None

    def track_all_faces(self, clip: ClipSource, every_frame: bool = False) -> TrackedClip:
        settings = EXHAUSTIVE_SEARCH._replace(interval_seconds=0) if every_frame else EXHAUSTIVE_SEARCH
        return track_faces(load_clip(clip), self._create_perception(self.get_detectors()), settings, self.progress)

    def anonymize_clip(self, clip: ClipSource | TrackedClip, settings: AnonymizationSettings) -> AnonymizedFrames:
        tracked = clip if isinstance(clip, TrackedClip) else self.track_all_faces(clip)
        if not tracked.tracks:
            raise NoFaceError("no face found, so the clip is NOT anonymized")
        track_indices = set(range(len(tracked.tracks)))
        if unknown := {*settings.spared_indices, *settings.keys} - track_indices:
            raise NoFaceError(f"no track {unknown.pop()!r}: the clip has {len(tracked.tracks)}, numbered from 0")
        replaced_indices = sorted(track_indices - settings.spared_indices) if settings.mode == "replace" else []
        runs = self._find_face_runs(tracked, replaced_indices, REPLACEMENT_RUN_LIMITS)
        return AnonymizedFrames(tracked, runs, settings, self.models, self.progress)

    def edit_clip(self, clip: ClipSource | TrackedClip, look: Look, backend: RasterizerName) -> Iterator[Image.Image]:
        for edit in look.list_edits():
            validate_clip_edit(edit)
        tracked = self._track_main_faces(clip)
        edits = {} if look.others is None else dict.fromkeys(tracked.select_tracks(None), look.others)
        for face, edit in look.faces.items():
            edits |= dict.fromkeys(tracked.select_tracks(face), edit)
        runs = self._find_editable_runs(tracked, sorted(edits)) if edits else []
        return render_edited_clip(tracked.clip, runs, edits, self.models, backend, self.progress)

    def capture_motion(self, clip: ClipSource | TrackedClip, face: int) -> Motion:
        tracked = self._track_main_faces(clip)
        runs = self._find_editable_runs(tracked, tracked.select_tracks(face))
        return measure_motion(tracked.clip, runs, self.models.face_encoder, self.progress)

    def _create_perception(self, detectors: Sequence[FaceDetector]) -> VideoPerception:
        return VideoPerception(detectors, self.models.verifier, self.models.landmark_network)

    def _track_main_faces(self, clip: ClipSource | TrackedClip) -> TrackedClip:
        if isinstance(clip, TrackedClip):
            return clip
        return track_faces(load_clip(clip), self._create_perception([self.detector]), MAIN_FACE_SEARCH, self.progress)

    def _find_editable_runs(self, tracked: TrackedClip, track_indices: Sequence[int]) -> list[FaceRun]:
        if runs := self._find_face_runs(tracked, track_indices, EDIT_RUN_LIMITS):
            return runs
        raise NoFaceError("no face in the clip is large and clear enough to fit")

    def _find_face_runs(self, tracked: TrackedClip, track_indices: Sequence[int], limits: RunLimits) -> list[FaceRun]:
        perception = self._create_perception([self.detector])
        batch_size = choose_batch_size(self.models.device, tracked.clip.size)
        landmarks = track_landmarks(tracked, track_indices, perception, batch_size, self.progress)
        return list_face_runs(tracked, landmarks, limits)
