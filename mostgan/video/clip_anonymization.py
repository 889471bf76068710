"""Anonymize every track of a clip: replace the face where it has landmarks, and redact it in all other frames."""

import functools
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image

from mostgan.analysis.models import Models
from mostgan.core.anonymization_modes import AnonymizationMode
from mostgan.core.options import RasterizerName
from mostgan.editing.anonymization.anonymize import FaceReplacement, replace_faces
from mostgan.editing.anonymization.pseudonym import Pseudonym, choose_pseudonym
from mostgan.editing.anonymization.redaction import redact_box
from mostgan.editing.anonymization.targets import AnonymizationTarget, Crowd
from mostgan.io.clip import FrameOrigin
from mostgan.io.image import Photo
from mostgan.video.contrast_matching import ContrastMatcher
from mostgan.video.face_observer import FaceObserver, compute_filter_gain
from mostgan.video.face_runs import FaceRun, FittedFace, iterate_fitted_faces
from mostgan.video.perception import create_candidate
from mostgan.video.progress import ProgressCallback, decode_with_progress
from mostgan.video.tracks import TrackedClip, iterate_active_indices

_MAX_LANDMARK_ERROR_MM = 3
_COLOR_SECONDS = 0.15  # the time constant of a redaction's color


class AnonymizationSettings(NamedTuple):
    mode: AnonymizationMode
    seed: int
    keys: Mapping[int, str]  # by track index
    spared_indices: frozenset[int]
    new_light: bool
    backend: RasterizerName


class AnonymizedFrames(Iterator[Image.Image]):
    """An iterator over the anonymized frames of a clip, which records what it has done to each track."""

    def __init__(
        self, tracked: TrackedClip, runs: list[FaceRun], settings: AnonymizationSettings, models: Models,
        progress: ProgressCallback | None,
    ) -> None:  # fmt: skip
        self.tracked = tracked
        self._action_counts = [Counter[str]() for _ in tracked.tracks]
        self._frames = _FrameRenderer(tracked, settings, models, self._action_counts).render_frames(runs, progress)

    def __next__(self) -> Image.Image:
        return next(self._frames)

    def describe_tracks(self) -> list[dict[str, Any]]:
        """Return each track's frames, its box (x, y, width, height) when first detected, and its actions so far."""
        return [
            {
                "first_frame": track.frames[0],
                "last_frame": track.frames[-1],
                "box_frame": track.detected_frames[0],
                "box": [round(value) for value in track.get_box(track.detected_frames[0]).bounds],
                "score": round(track.score, 2),
                "frames": dict(counts),
            }
            for track, counts in zip(self.tracked.tracks, self._action_counts, strict=True)
        ]

    def summary(self) -> str:
        """Return a line such as "3 tracks: 1 replaced, 1 partly replaced, 1 covered", for the frames so far."""
        actions = Counter(
            "partly replaced" if len(counts) > 1 else next(iter(counts)) for counts in self._action_counts if counts
        )
        phrases = ", ".join(f"{count} {action}" for action, count in actions.items())
        return f"{actions.total()} track{'s' * (actions.total() != 1)}: {phrases}"


class _FrameRenderer:
    """Holds the state that each track carries from one frame to the next."""

    def __init__(
        self, tracked: TrackedClip, settings: AnonymizationSettings, models: Models, action_counts: list[Counter[str]]
    ) -> None:
        self.tracked, self.settings, self.models, self.action_counts = tracked, settings, models, action_counts
        self.pseudonyms: dict[int, Pseudonym] = {}
        self.observers: dict[FaceRun, FaceObserver] = {}
        self.matchers: dict[FaceRun, ContrastMatcher] = {}
        self.colors: dict[int, np.ndarray] = {}
        self.elapsed_seconds = 0.0  # since the previous frame

    @torch.no_grad()
    def render_frames(self, runs: list[FaceRun], progress: ProgressCallback | None) -> Iterator[Image.Image]:
        clip, tracks = self.tracked.clip, self.tracked.tracks
        frames = zip(
            decode_with_progress(clip, "Rendering", progress),
            iterate_active_indices([track.frames for track in tracks]),
            iterate_fitted_faces(runs, self.models.face_encoder),
            strict=False,
        )
        for frame_index, ((photo, timestamp, duration), track_indices, faces) in enumerate(frames):
            faces = [face for face in faces if face.face.head.landmark_error_mm <= _MAX_LANDMARK_ERROR_MM]
            pixels = self._render_frame(frame_index, photo.pixels, track_indices, faces)
            self.elapsed_seconds = float(duration)
            boxes = [
                tracks[index].get_box(frame_index).bounds
                for index in track_indices
                if index not in self.settings.spared_indices
            ]
            yield FrameOrigin(clip, frame_index, timestamp, duration).attach_to(
                photo.create_anonymized_image(pixels, map(list, boxes))
            )

    def _render_frame(
        self, frame_index: int, image: np.ndarray, track_indices: list[int], faces: list[FittedFace]
    ) -> np.ndarray:
        """Redactions come first, because a track that is hidden behind a replaced face must not cover it."""
        pixels, fades = image.copy(), {run.track_index: run.get_fade(frame_index) for run, _ in faces}
        self.pseudonyms = {index: self.pseudonyms[index] for index in track_indices if index in self.pseudonyms}
        self.colors = {
            index: self.colors[index] for index in track_indices if index in self.colors and fades.get(index) != 1
        }
        for index in reversed(track_indices):
            if index in self.settings.spared_indices or index in fades:
                self.action_counts[index]["replaced" if index in fades else "spared"] += 1
            else:
                self.action_counts[index]["blurred" if self.settings.mode == "blur" else "covered"] += 1
                self._redact_track(pixels, index, frame_index)
        if replacements := self._choose_replacements(image, faces):
            targets = tuple(AnonymizationTarget(create_candidate(face), face) for _, face in faces)
            crowd, settings = Crowd(Photo(pixels), targets, self.tracked.finders), self.settings
            pixels = replace_faces(
                crowd, self.models, replacements, (), settings.new_light, settings.backend, refine=True
            )
        self.matchers = {run: self.matchers.get(run) or ContrastMatcher() for run, _ in faces}
        for run, face in faces:
            self.matchers[run].match_face(pixels, image, face, self.elapsed_seconds)
        for index, fade in fades.items():
            if fade < 1:
                covered = pixels.copy()
                self._redact_track(covered, index, frame_index)
                pixels = np.rint(covered + np.float32(fade) * (pixels.astype(np.float32) - covered)).astype(np.uint8)
        return pixels

    def _redact_track(self, pixels: np.ndarray, index: int, frame_index: int) -> None:
        box = self.tracked.tracks[index].get_expanded_box(frame_index)
        filter_colors = functools.partial(self._filter_colors, index)
        redact_box(pixels, box.bounds, box.angle, "blur" if self.settings.mode == "blur" else "cover", filter_colors)

    def _filter_colors(self, index: int, colors: np.ndarray) -> np.ndarray:
        previous = self.colors.get(index, colors)
        self.colors[index] = previous + compute_filter_gain(self.elapsed_seconds, _COLOR_SECONDS) * (colors - previous)
        return self.colors[index]

    def _choose_replacements(self, image: np.ndarray, faces: list[FittedFace]) -> dict[int, FaceReplacement]:
        """Return the replacement of each of `faces`, by its position."""
        self.observers = {run: self.observers.get(run) or FaceObserver(self.models) for run, _ in faces}
        replacements = {}
        for position, (run, face) in enumerate(faces):
            index, other_faces = run.track_index, [other.face for other in faces if other.run is not run]
            observation = self.observers[run].observe_frame(image, face, other_faces, self.elapsed_seconds)
            if index not in self.pseudonyms:
                key = self.settings.keys.get(index, (self.tracked.checksum, index))
                self.pseudonyms[index] = choose_pseudonym(self.models, observation, self.settings.seed, key)
            replacements[position] = FaceReplacement(observation, self.pseudonyms[index])
        return replacements
