"""Export a face as a rigged head: its edit becomes the pose and a light, and keyframes become an animation."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import fields, replace

import numpy as np
import torch

from mostgan.analysis.models import Models
from mostgan.bust.export import KeyLight, RigPoses, encode_rig_glb
from mostgan.bust.model import Bust
from mostgan.bust.rig import RigAdjustments, build_rig
from mostgan.bust.rig_texture import RefinedView
from mostgan.core.edit import EDIT_RANGES, Edit
from mostgan.core.options import MAX_CLIP_SIDE_PX
from mostgan.detail.layer import Detail
from mostgan.editing.compositing.bust_projection import ScreenBust, project_bust
from mostgan.editing.compositing.mouth_model import compute_teeth_tint
from mostgan.editing.geometry.actions import resolve_action_deltas
from mostgan.editing.geometry.lights import resolve_lights
from mostgan.editing.geometry.posed_face import pose_face
from mostgan.editing.geometry.rotation import HeadRotation
from mostgan.editing.portrait_renderer import PortraitRenderer
from mostgan.head.blendshapes import BLINK_ACTION_INDICES
from mostgan.imaging.arrays import smoothstep
from mostgan.imaging.color import to_log_color
from mostgan.portrait import NO_OVERRIDES, Portrait
from mostgan.render.camera import direction
from mostgan.render.rotation import euler_angles_to_matrix
from mostgan.runtime.cache import LastResultCache

_REFINED_YAWS_DEGREES = (-80, 80)  # the front is the photo
_VIEW_FACING_RANGE, _VIEW_SIDE_MM = (0.15, 0.45), (0, 15)


@torch.no_grad()
def export_head(
    models: Models, portrait: Portrait, face_index: int, bust: Bust, edit: Edit | None = None,
    keyframes: Sequence[tuple[float, Edit]] = (),
) -> bytes:  # fmt: skip
    """Return the GLB file of the face whose `bust` `portrait` has cached. `keyframes` are seconds and their edits."""
    edit, prior, face = edit or Edit(), models.prior, portrait.faces[face_index]
    overrides = portrait.get_overrides(face_index)
    unposed = replace(overrides, rotation_degrees=NO_OVERRIDES.rotation_degrees, light=None, expression_offsets=None)
    has_overrides = face_index in portrait.overrides
    cache = replace(portrait.cache, results=LastResultCache())  # the portrait's may serve a preview meanwhile
    portrait = replace(portrait, overrides={face_index: unposed} if has_overrides else {}, cache=cache)
    texture_edit = Edit(detail=edit.detail)
    renderer = PortraitRenderer(portrait, None, models, lambda _: bust, "numba", refine=False)
    pixels, detail = renderer.edit_face_texture(portrait.photo.to_rgb(), face_index, [texture_edit])

    edits = [edit, *(keyframe_edit for _, keyframe_edit in keyframes)]
    relative_edits = [_extract_relative_expression(each, edit.look_at_camera) for each in edits]
    deltas = resolve_action_deltas(prior, face.head.expression, overrides.expression_offsets, relative_edits)
    weights = deltas.requested + deltas.gaze
    weights[:, BLINK_ACTION_INDICES] = weights[:, BLINK_ACTION_INDICES].clamp(0, 1)
    angles = torch.tensor([[each.yaw or 0, each.pitch or 0, each.roll or 0] for each in edits], dtype=torch.float64)
    poses = RigPoses(weights.numpy(), euler_angles_to_matrix(angles).numpy())

    rest_offsets = prior.compute_expression_offsets(deltas.relaxation[0])
    adjustments = RigAdjustments(
        rest_offsets=rest_offsets if overrides.shape_offsets is None else rest_offsets + overrides.shape_offsets,
        mouth_closure=float(deltas.neutral_weight[0]),
        texture_gains=_project_bust(renderer, face_index, detail, texture_edit).texture_gains,
        teeth_tint=(compute_teeth_tint(detail) / 255).tolist(),
        views=list(_render_refined_views(renderer, face_index, detail, texture_edit)),
    )
    rig = build_rig(bust, prior, face.head, pixels, face.landmarks, adjustments)
    seconds = np.array([time for time, _ in keyframes])
    animation = (seconds, RigPoses(*(values[1:] for values in poses))) if keyframes else None
    return encode_rig_glb(rig, poses, animation, _resolve_key_light(detail, edit))


def _extract_relative_expression(edit: Edit, looks_at_camera: bool) -> Edit:
    """Return the expression of `edit`, and its gaze from straight ahead, where the eyes rest. The camera is on +z."""
    if not looks_at_camera:
        return Edit(expression=edit.expression, gaze_yaw=edit.gaze_yaw, gaze_pitch=edit.gaze_pitch)
    gaze_yaw = float(np.clip((edit.gaze_yaw or 0) - (edit.yaw or 0), *EDIT_RANGES["gaze_yaw"]))
    gaze_pitch = float(np.clip((edit.gaze_pitch or 0) - (edit.pitch or 0), *EDIT_RANGES["gaze_pitch"]))
    expression = {name: amount for name, amount in edit.expression.items() if not name.startswith("eye_look")}
    return Edit(expression=expression, gaze_yaw=gaze_yaw, gaze_pitch=gaze_pitch)


def _project_bust(renderer: PortraitRenderer, face_index: int, detail: Detail, edit: Edit) -> ScreenBust:
    portrait, context = renderer.portrait, renderer.create_context()
    face, overrides = portrait.faces[face_index], portrait.get_overrides(face_index)
    unrotated = pose_face(context.prior, face, overrides, detail, [Edit()])
    rotation = HeadRotation.from_edits(face.head, [edit], overrides.rotation_degrees)
    bust, lights = renderer.get_bust(face_index), resolve_lights(detail, [edit], None)
    return project_bust(bust, unrotated, rotation, lights, overrides, context, renderer.photo.size[0])


def _render_refined_views(
    renderer: PortraitRenderer, face_index: int, detail: Detail, texture_edit: Edit
) -> Iterator[RefinedView]:
    """Yield the frame refiner's change to each profile. Unlike a profile's colors, it holds no shading."""
    draft_renderer, final_renderer = (
        PortraitRenderer(renderer.portrait, MAX_CLIP_SIDE_PX, renderer.models, renderer.get_bust, "numba", refine)
        for refine in (False, True)
    )
    bust = renderer.get_bust(face_index)
    for yaw in _REFINED_YAWS_DEGREES:
        edit = replace(texture_edit, yaw=yaw, absolute=True)
        screen = _project_bust(draft_renderer, face_index, detail, edit)
        if screen.rotation.bust_weight[0] < 1:  # the photo itself shows this side
            continue
        draft, final = (
            to_log_color(each.render_frames({face_index: [edit]})[0, ..., :3].cpu().numpy().astype(np.float32))
            for each in (draft_renderer, final_renderer)
        )
        if not np.array_equal(draft, final):
            facing = smoothstep(bust.normals @ direction(-yaw, 0), *_VIEW_FACING_RANGE)
            weights = facing * smoothstep(-math.copysign(1, yaw) * bust.points[:, 0], *_VIEW_SIDE_MM)
            yield RefinedView(final - draft, screen.target_positions[0, :, :2], weights)


def _resolve_key_light(detail: Detail, edit: Edit) -> KeyLight | None:
    """Return the key light of `edit`, or None if it sets no light."""
    names = [entry.name for entry in fields(Edit) if entry.name.startswith("light_")]
    if all(getattr(edit, name) == getattr(Edit, name) for name in names):
        return None
    lights = resolve_lights(detail, [edit], None)
    color = lights.brightness[0] * lights.tint[0] * lights.key_color[0]
    azimuth, elevation, _ = lights.key_angles[0].tolist()
    level = max(float(color.max()), 1e-6)
    return KeyLight(direction(azimuth, elevation).numpy(), (color / level).tolist(), math.pi * level)
