"""The methods of `Editor` that produce or read motion."""

from collections.abc import Iterator, Mapping, Sequence

import torch
from PIL import Image
from torch import Tensor

from mostgan.core.edit import Edit
from mostgan.core.errors import EditError
from mostgan.core.look import Look, create_look
from mostgan.core.options import (
    CLIP_TYPES,
    DEFAULT_FRAME_COUNT,
    MAX_CLIP_SIDE_PX,
    MAX_FRAME_COUNT,
)
from mostgan.core.validation import validate_name, validate_number
from mostgan.core.video_options import Driving
from mostgan.editing.head_export import export_head
from mostgan.editor.base import MIN_IMAGE_SIDE_PX
from mostgan.editor.photos import PhotoEditor
from mostgan.io.clip_loading import ClipSource
from mostgan.io.image import Photo
from mostgan.portrait import Portrait
from mostgan.video.animation import ClipFrame, evaluate_timeline
from mostgan.video.motion import Motion
from mostgan.video.pipeline import choose_batch_size, render_clip
from mostgan.video.progress import ProgressCallback, report_progress
from mostgan.video.rig_keyframes import compute_rig_keyframes
from mostgan.video.tracks import TrackedClip


class Animator(PhotoEditor):
    """Renders loops, edits clips, and drives a portrait or its 3D head."""

    def animate(
        self,
        portrait: Portrait,
        kind: str = "turntable",
        frames: int = DEFAULT_FRAME_COUNT,
        edit: Edit | None = None,
        donor: Portrait | None = None,
        face: int = 0,
        max_side: int = 720,
        refine: bool = True,
    ) -> Iterator[Image.Image]:
        """Return the frames of a loop that starts from `edit`, for `save_clip`. A "morph" needs a `donor`."""
        validate_name("clip", kind, CLIP_TYPES)
        frame_count = round(validate_number("frames", frames, 2, MAX_FRAME_COUNT))
        validate_number("max_side", max_side, MIN_IMAGE_SIDE_PX, MAX_CLIP_SIDE_PX)
        if (kind == "morph") != (donor is not None):
            raise EditError("a morph needs a second photo, and other clips take none")
        portrait, edit = self._open_closed_eyes(portrait, face, edit)

        def render_batch(edits: Sequence[Edit], morph_amount: float) -> Tensor:
            morphed = self.transfer(portrait, donor, ("shape", "albedo"), morph_amount, face) if donor else portrait
            return self._render_frames(morphed, {face: edits}, max_side, refine)

        timeline = (evaluate_timeline(kind, edit, index / frame_count) for index in range(frame_count))
        clip = render_clip(timeline, render_batch, choose_batch_size(self.device, (max_side, max_side)))
        return (Photo(pixels, portrait.photo.icc_profile).to_pil_image() for pixels in clip)

    @torch.no_grad()
    def export(
        self,
        portrait: Portrait,
        face: int = 0,
        edit: Edit | None = None,
        driver: ClipSource | Motion | None = None,
        driving: Driving | None = None,
        progress: ProgressCallback | None = None,
    ) -> bytes:
        """Return the whole head as a rigged GLB file, posed by `edit` and animated by the largest face of `driver`."""
        portrait, edit = self._open_closed_eyes(portrait, face, edit)
        bust, keyframes = self.bust(portrait, face), []
        if driver is not None:
            motion = driver if isinstance(driver, Motion) else self.capture_motion(driver, progress=progress)
            keyframes = compute_rig_keyframes(motion, portrait.faces[face], driving, edit)
        return export_head(self.models, portrait, face, bust, edit, keyframes)

    @torch.no_grad()
    def edit_clip(
        self,
        clip: ClipSource | TrackedClip,
        edit: Edit | Mapping[int, Edit] | Look,
        face: int | None = 0,
        progress: ProgressCallback | None = None,
    ) -> Iterator[Image.Image]:
        """Return the frames of `clip` with `edit` on one face, or on all if `face` is None. 0 is the largest."""
        return self._create_clip_processor(progress).edit_clip(clip, create_look(edit, face), self.rasterizer)

    @torch.no_grad()
    def capture_motion(
        self, clip: ClipSource | TrackedClip, face: int = 0, progress: ProgressCallback | None = None
    ) -> Motion:
        """Return the pose and the expression of one face in every frame of `clip`, for `drive`."""
        return self._create_clip_processor(progress).capture_motion(clip, face)

    def drive(
        self,
        portrait: Portrait,
        driver: ClipSource | Motion,
        driving: Driving | None = None,
        edit: Edit | None = None,
        face: int = 0,
        max_side: int = 720,
        refine: bool = True,
        progress: ProgressCallback | None = None,
    ) -> Iterator[Image.Image]:
        """Return one frame of `portrait` per frame of `driver`, with `edit` plus the motion of its largest face."""
        validate_number("max_side", max_side, MIN_IMAGE_SIDE_PX, MAX_CLIP_SIDE_PX)
        portrait, edit = self._open_closed_eyes(portrait, face, edit)
        motion = driver if isinstance(driver, Motion) else self.capture_motion(driver, progress=progress)
        timeline = (ClipFrame(frame_edit) for frame_edit, _ in motion.retarget(driving, edit, portrait.faces[face]))
        clip = render_clip(
            timeline,
            lambda edits, _: self._render_frames(portrait, {face: edits}, max_side, refine),
            choose_batch_size(self.device, (max_side, max_side)),
        )
        frames = zip(report_progress(motion.origins, "Rendering", len(motion), progress), clip, strict=True)
        return (origin.attach_to(Photo(pixels, portrait.photo.icc_profile).to_pil_image()) for origin, pixels in frames)
