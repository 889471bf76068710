"""The one path from faces and their edits to pixels: geometry, compositing and refinement, over a batch of frames."""

import functools
import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from mostgan.bust.model import Bust
from mostgan.core import landmark_indices
from mostgan.core.edit import Edit
from mostgan.detail.layer import Detail
from mostgan.detail.occluder_layer import OccluderLayer, OccluderPatch
from mostgan.editing.compositing.blur_levels import (
    BLUR_LEVEL_MAP_SIZE_PX,
    compute_bust_levels,
    compute_image_mesh_levels,
    compute_landmark_confidence,
    project_landmarks,
)
from mostgan.editing.compositing.bust_projection import project_bust
from mostgan.editing.compositing.bust_renderer import render_bust
from mostgan.editing.compositing.context import RenderContext
from mostgan.editing.compositing.eye_levels import compute_generated_eye_levels
from mostgan.editing.compositing.mesh_renderer import render_image_mesh
from mostgan.editing.geometry.lights import resolve_lights
from mostgan.editing.geometry.posed_face import PosedFace, pose_face
from mostgan.editing.geometry.rotation import HeadRotation, resolve_target_pose
from mostgan.face import Face
from mostgan.head.prior import HeadPrior
from mostgan.portrait import NO_OVERRIDES, FaceOverrides
from mostgan.refinement.output import RegionBlurLevels, RenderOutput


class FaceRenderInput(NamedTuple):
    face_index: int  # in its photo; it also seeds the refiner's noise
    face: Face
    overrides: FaceOverrides
    detail: Detail
    edits: Sequence[Edit]  # one per frame
    get_bust: Callable[[], Bust] | None = None  # needed only for a wide turn


def render_faces(frames: Tensor, face_inputs: Sequence[FaceRenderInput], context: RenderContext) -> Tensor:
    """Return (B, H, W, C): the uint8 `frames` (B or 1, H, W, C) with each face deformed, relit and refined, in order.

    `frames` already show any change of texture. They are not modified, but may be returned.
    """
    for face_input in face_inputs:
        batches, start = [], 0
        for renderers, group in itertools.groupby(face_input.edits, functools.partial(_choose_renderers, face_input)):
            edits = list(group)
            source = frames if len(frames) == 1 else frames[start : start + len(edits)]
            patch = None
            if layer := face_input.detail.front_layer:
                patch, source = context.cache.get_or_compute(_remove_occluders, source, layer, context.image_scale)
            result = _render_face(source, face_input._replace(edits=edits), context, *renderers)
            batches.append(patch.restore_to(result.clone()) if patch else result)
            start += len(edits)
        frames = batches[0] if len(batches) == 1 else torch.cat(batches)
    return frames


def _remove_occluders(
    frames: Tensor, layer: OccluderLayer, image_scale: tuple[float, float]
) -> tuple[OccluderPatch, Tensor]:
    patch = OccluderPatch(layer, frames, image_scale)
    return patch, patch.remove_from(frames.clone())


def _choose_renderers(face_input: FaceRenderInput, edit: Edit) -> tuple[bool, bool]:
    """Return whether `edit` needs the image mesh, and whether it needs the bust."""
    bust_weight = resolve_target_pose(face_input.face.head, edit, face_input.overrides.rotation_degrees).bust_weight
    return bust_weight < 1, bust_weight > 0


def _render_face(
    frames: Tensor, face_input: FaceRenderInput, context: RenderContext, uses_mesh: bool, uses_bust: bool
) -> Tensor:
    face_index, face, overrides, detail, edits, get_bust = face_input
    crop_transform, face_level = detail.matte_layers.crop_transform, overrides.blur_level * edits[0].detail
    landmarks, has_landmarks = torch.zeros(len(edits), landmark_indices.LANDMARK_COUNT, 2), torch.zeros(len(edits)) > 0
    result, levels = None, RegionBlurLevels()
    if uses_mesh:
        posed = pose_face(context.prior, face, overrides, detail, edits)
        result = render_image_mesh(frames, posed, context)
        if context.refine_frames:
            landmarks = project_landmarks(posed, torch.from_numpy(face.landmarks[:, :2]).float())
            has_landmarks = compute_landmark_confidence(posed) > 0
            _add_levels(levels, compute_image_mesh_levels(posed, landmarks, face_level), 1 - posed.rotation.bust_weight)
            if overrides.has_generated_eyes and not face_level:
                _add_levels(levels, compute_generated_eye_levels(posed, landmarks), 1 - posed.rotation.bust_weight)
    if uses_bust:
        assert get_bust is not None
        rotation = HeadRotation.from_edits(face.head, edits, overrides.rotation_degrees)
        bust, (unrotated, expressed_frames) = get_bust(), _render_unrotated(frames, face_input, rotation, context)
        lights = resolve_lights(detail, edits, overrides.light)
        screen = project_bust(bust, unrotated, rotation, lights, overrides, context, frames.shape[2])
        result = render_bust(expressed_frames, result, bust, screen, crop_transform, context)
        if context.refine_frames:
            _add_levels(levels, compute_bust_levels(bust, screen, unrotated, face_level, context), rotation.bust_weight)
    assert result is not None
    if not context.refine_frames:
        return result
    output = RenderOutput(
        frames=result,
        blur_levels=levels,
        landmarks=landmarks * context.projection_scale[:2],
        has_landmarks=has_landmarks,
        crop_transform=context.get_crop_matrix(crop_transform, BLUR_LEVEL_MAP_SIZE_PX),
        pixels_per_mm=context.image_scale[0] * face.head.camera.scale,
        saturation=float(detail.colorfulness),
        seed=face_index,
    )
    return context.refine_frames(output)


def _add_levels(total: RegionBlurLevels, levels: RegionBlurLevels, weight: Tensor) -> None:
    for region, level_map in levels.items():
        total[region] = total.get(region, 0) + weight.view(-1, 1, 1, 1) * level_map


def _render_unrotated(
    frames: Tensor, face_input: FaceRenderInput, rotation: HeadRotation, context: RenderContext
) -> tuple[PosedFace, Tensor]:
    """Render the expressions in the photo's pose and light, as the bust's texture. Equal expressions give one frame."""
    face_index, face, overrides, detail, edits, _ = face_input
    edits = [edit.extract_expression_edit() for edit in edits]
    gaze_rotations = rotation.matrix if any(edit.look_at_camera for edit in edits) else None
    if len(frames) == 1 and gaze_rotations is None and edits.count(edits[0]) == len(edits):
        edits = edits[:1]
    cache = context.cache
    posed = cache.get_or_compute(
        _pose_without_rotation, context.prior, face, overrides, detail, edits, gaze_rotations, key=face_index
    )
    render = functools.partial(render_image_mesh, context=context)
    return posed, cache.get_or_compute(render, frames, posed, key=face_index)


def _pose_without_rotation(
    prior: HeadPrior,
    face: Face,
    overrides: FaceOverrides,
    detail: Detail,
    edits: Sequence[Edit],
    gaze_rotations: Tensor | None,
) -> PosedFace:
    overrides = replace(overrides, rotation_degrees=NO_OVERRIDES.rotation_degrees, light=None)
    return pose_face(prior, face, overrides, detail, edits, gaze_rotations)
