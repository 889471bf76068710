"""Render edits of a portrait: texture changes on the host, then `render_faces` on the device."""

import functools
from collections.abc import Callable, Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from mostgan.analysis.models import Models
from mostgan.bust.model import Bust
from mostgan.core.edit import Edit
from mostgan.core.options import MAX_CLIP_SIDE_PX, RasterizerName
from mostgan.detail.layer import Detail
from mostgan.detail.occluder_layer import OccluderLayer, OccluderPatch
from mostgan.editing.compositing.context import RenderContext
from mostgan.editing.pipeline import FaceRenderInput, render_faces
from mostgan.editing.texture.apply import apply_texture_edits, update_sprites
from mostgan.portrait import Portrait
from mostgan.runtime.cache import LastResultCache
from mostgan.runtime.devices import copy_to_device


class PortraitRenderer:
    """Renders `portrait` at most `max_side` pixels long. Its cache must hold the details of the edited faces."""

    def __init__(
        self, portrait: Portrait, max_side: int | None, models: Models, get_bust: Callable[[int], Bust],
        backend: RasterizerName, refine: bool,
    ) -> None:  # fmt: skip
        self.portrait, self.photo = portrait, portrait.get_preview(max_side)
        self.models, self.get_bust, self.backend, self.refine = models, get_bust, backend, refine

    def create_context(self) -> RenderContext:
        """The portrait caches what a slider or a clip reuses. For a larger photo each step gets a temporary cache."""
        (width, height), (full_width, full_height) = self.photo.size, self.portrait.photo.size
        max_side = max(width, height)
        cache = self.portrait.cache.get_size_cache(max_side) if max_side <= MAX_CLIP_SIDE_PX else LastResultCache()
        refine_frames = self.models.frame_refiner if self.refine else None
        image_scale = width / full_width, height / full_height
        return RenderContext(self.models.prior, image_scale, self.backend, cache, refine_frames)

    def render_frames(self, edits: Mapping[int, Sequence[Edit]]) -> Tensor:
        """Return uint8 frames (B, H, W, 3 or 4) on the device, which must not be modified.

        `edits` maps face indices to B edits each, which share one `Edit.detail`.
        """
        portrait, pixels, face_inputs = self.portrait, self.photo.pixels, []
        for index in sorted(edits, reverse=True):  # a larger face is usually nearer, so it is rendered later
            pixels, detail = self.edit_face_texture(pixels, index, edits[index])
            face, overrides, get_bust = (
                portrait.faces[index],
                portrait.get_overrides(index),
                functools.partial(self.get_bust, index),
            )
            face_inputs.append(FaceRenderInput(index, face, overrides, detail, edits[index], get_bust))
        context = self.create_context()
        frames = context.cache.get_or_compute(_upload_frame, pixels, self.models.device)
        return render_faces(frames, face_inputs, context)

    def edit_face_texture(self, pixels: np.ndarray, index: int, edits: Sequence[Edit]) -> tuple[np.ndarray, Detail]:
        """Return `pixels` (H, W, C) and the detail layer after the texture changes of face `index`."""
        face, overrides = self.portrait.faces[index], self.portrait.get_overrides(index)
        photo_detail, context = self.portrait.cache.details[index], self.create_context()
        cache, image_scale = context.cache, context.image_scale
        arguments = pixels, self.models, overrides, face, photo_detail, edits[0].detail, image_scale
        original = pixels
        pixels, detail = cache.get_or_compute(
            functools.partial(apply_texture_edits, cache=cache), *arguments, key=index
        )
        if detail.front_layer and pixels is not original:
            pixels = cache.get_or_compute(
                _restore_occluders, pixels, original, detail.front_layer, image_scale, key=index
            )
        has_expression = any(edit.changes_expression for edit in edits)
        if detail is not photo_detail and (has_expression or overrides.expression_offsets is not None):
            detail = cache.get_or_compute(update_sprites, pixels, face, detail, image_scale, key=index)
        return pixels, detail


def _restore_occluders(
    pixels: np.ndarray, original: np.ndarray, layer: OccluderLayer, image_scale: tuple[float, float]
) -> np.ndarray:
    """Return `pixels` (H, W, C) with the `layer` of `original` on top."""
    patch = OccluderPatch(layer, torch.tensor(original)[None], image_scale)
    return patch.restore_to(torch.tensor(pixels)[None])[0].numpy()


def _upload_frame(pixels: np.ndarray, device: torch.device) -> Tensor:
    return copy_to_device(pixels, device)[None]
