"""Apply one edit to a face in every frame of a clip."""

import collections
import functools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from mostgan.analysis.models import Models
from mostgan.core.edit import Edit
from mostgan.core.errors import EditError
from mostgan.core.options import RasterizerName
from mostgan.detail.build import analyze_detail
from mostgan.detail.layer import Detail
from mostgan.detail.propagation import HeadCrop, propagate_detail, retain_upper_teeth, update_openings
from mostgan.editing.compositing.context import RenderContext
from mostgan.editing.geometry.rotation import MAX_PITCH_ROLL_DEGREES, resolve_target_pose
from mostgan.editing.pipeline import FaceRenderInput, render_faces
from mostgan.face import Face
from mostgan.head.fit import Head
from mostgan.io.clip import Clip, FrameOrigin, TimedFrame
from mostgan.portrait import FaceOverrides
from mostgan.runtime.cache import LastResultCache
from mostgan.runtime.devices import copy_to_device, download_frames
from mostgan.video.face_runs import FaceRun, iterate_fitted_faces
from mostgan.video.keyframes import KeyframeSchedule, blend_frames
from mostgan.video.progress import ProgressCallback, decode_with_progress

_MAX_CLIP_YAW_DEGREES = 30
_BISECTION_STEP_COUNT = 10


def validate_clip_edit(edit: Edit) -> None:
    if edit.detail != 1:
        raise EditError(f"a clip keeps its own detail, so detail must be 1, not {edit.detail:g}")
    if abs(edit.yaw or 0) > _MAX_CLIP_YAW_DEGREES:
        raise EditError(
            f"yaw in a clip must be from -{_MAX_CLIP_YAW_DEGREES} to {_MAX_CLIP_YAW_DEGREES}, not {edit.yaw:g}"
        )


@torch.no_grad()
def render_edited_clip(
    clip: Clip,
    runs: list[FaceRun],
    edits: Mapping[int, Edit],
    models: Models,
    backend: RasterizerName,
    progress: ProgressCallback | None,
) -> Iterator[Image.Image]:
    """Yield the frames of `clip`, with the faces of `runs` edited. The keys of `edits` are track indices."""
    sources: collections.deque[TimedFrame] = collections.deque()  # of the results that are still on the device
    results = _render_on_device(clip, runs, edits, models, backend, progress, sources.append)
    for frame_index, pixels in enumerate(download_frames(results)):
        photo, timestamp, duration = sources.popleft()
        yield FrameOrigin(clip, frame_index, timestamp, duration).attach_to(photo.create_result_image(pixels))


def _render_on_device(
    clip: Clip, runs: list[FaceRun], edits: Mapping[int, Edit], models: Models, backend: RasterizerName,
    progress: ProgressCallback | None, record_source: Callable[[TimedFrame], None],
) -> Iterator[Tensor]:  # fmt: skip
    """Yield each result (H, W, 3) without waiting for the device, which renders it while the host fits the next."""
    renderers: dict[FaceRun, _RunRenderer] = {}
    fitted_faces = iterate_fitted_faces(runs, models.face_encoder)
    frames = zip(decode_with_progress(clip, "Rendering", progress), fitted_faces, strict=False)
    for frame_index, (frame, faces) in enumerate(frames):
        renderers = {
            run: renderers.get(run) or _RunRenderer(run, edits[run.track_index], models, backend) for run, _ in faces
        }
        pixels = copy_to_device(frame.photo.pixels, models.device)[None]
        for run, face in reversed(faces):  # a larger face is usually nearer, so it is rendered later
            other_faces = [other.face for other in faces if other.run is not run]
            pixels = renderers[run].render_frame(pixels, frame, frame_index, face, other_faces)
        record_source(frame)
        yield pixels[0]


class _RunRenderer:
    """Edits the consecutive frames of one run."""

    def __init__(self, run: FaceRun, edit: Edit, models: Models, backend: RasterizerName) -> None:
        self.run, self.edit, self.models, self.backend = run, edit, models, backend
        self.has_expression = edit.changes_expression
        self.schedule = KeyframeSchedule()
        self.previous_detail: Detail | None = None

    def render_frame(
        self, pixels: Tensor, frame: TimedFrame, frame_index: int, face: Face, other_faces: list[Face]
    ) -> Tensor:
        """Return `pixels` (1, H, W, 3) with `face` edited. While two keyframes cross-fade, it is rendered twice."""
        image, fade = frame.photo.pixels, self.run.get_fade(frame_index)
        head_crop, (edit, overrides) = HeadCrop.from_image(image, face), _resolve_frame_edit(face.head, self.edit, fade)
        is_deformed = self.has_expression or any(overrides.rotation_degrees)  # or else nothing is synthesized
        refine_frames = self.models.frame_refiner if is_deformed else None
        context = RenderContext(self.models.prior, (1, 1), self.backend, LastResultCache(), refine_frames)
        analyze_frame = functools.partial(analyze_detail, self.models, frame.photo, face, other_faces)
        result, total_weight = pixels, 0.0
        for keyframe, flow, weight in self.schedule.advance_to(float(frame.timestamp), head_crop, analyze_frame):
            detail = propagate_detail(self.models.prior, keyframe.detail, keyframe.head_crop, head_crop, flow)
            if self.has_expression:
                detail = update_openings(self.models.face_encoder, detail, head_crop, image)
                detail = self.previous_detail = retain_upper_teeth(detail, self.previous_detail)
            rendered = render_faces(
                pixels, [FaceRenderInput(self.run.track_index, face, overrides, detail, [edit])], context
            )
            total_weight += weight
            result = blend_frames(result, rendered, weight / total_weight)
        return blend_frames(pixels, result, fade)


def _resolve_frame_edit(head: Head, edit: Edit, fade: float) -> tuple[Edit, FaceOverrides]:
    """Move the rotation of `edit` into overrides. Its yaw is limited to what needs no bust, which a clip lacks."""
    starts = np.array(head.angles)
    changes = -edit.frontal * starts
    for axis, degrees in enumerate((edit.yaw, edit.pitch, edit.roll)):
        if degrees is not None:
            changes[axis] = degrees - starts[axis] if edit.absolute else changes[axis] + degrees
    yaw, pitch, roll = map(float, fade * changes.clip(1 - MAX_PITCH_ROLL_DEGREES, MAX_PITCH_ROLL_DEGREES - 1))
    yaw = _find_largest_valid(yaw, lambda degrees: resolve_target_pose(head, Edit(), (degrees, 0, 0)).bust_weight == 0)
    expression = {name: fade * amount for name, amount in edit.expression.items()}
    frame_edit = replace(edit, yaw=None, pitch=None, roll=None, frontal=0.0, expression=expression)
    return frame_edit, FaceOverrides(rotation_degrees=(yaw, pitch, roll))


def _find_largest_valid(limit: float, is_valid: Callable[[float], bool]) -> float:
    """Bisect between 0, which is valid, and `limit`."""
    if is_valid(limit):
        return limit
    valid, invalid = 0.0, limit
    for _ in range(_BISECTION_STEP_COUNT):
        middle = (valid + invalid) / 2
        valid, invalid = (middle, invalid) if is_valid(middle) else (valid, middle)
    return valid
