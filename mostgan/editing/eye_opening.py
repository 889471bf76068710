"""Open closed eyes for a negative blink. The photo holds no eyeball to reveal, so an open eye is grafted first."""

import functools
from dataclasses import replace

import numpy as np
import torch

from mostgan.analysis.models import Models
from mostgan.core.actions import ACTIONS
from mostgan.core.edit import EXPRESSION_RANGE, Edit
from mostgan.core.landmark_indices import EYE_CONTOURS, IRIS_INDICES
from mostgan.editing.feature_transfer import MAX_VIEW_DIFFERENCE_DEGREES, apply_grafts
from mostgan.editing.texture.eye_exemplar import render_exemplar_eyes
from mostgan.editing.texture.feature_graft import EYE_FEATURES, FeatureSource, project_to_pose
from mostgan.face import Face
from mostgan.head.blendshapes import BLINK_ACTION_INDICES, compute_action_deltas
from mostgan.head.prior import HeadPrior
from mostgan.portrait import Portrait

MAX_CLOSED_GAP_MM = 6.0  # between the lids' landmarks, which stay 2 to 5 mm apart on a closed eye
_MIRROR_SIGNS = torch.tensor([-1.0, 1, 1])
_EYE_SIDES = ("right", "left")


def open_closed_eyes(models: Models, portrait: Portrait, face_index: int, edit: Edit) -> tuple[Portrait, Edit]:
    """Open the closed eyes to which `edit` gives a negative blink, and return the edit that remains to be rendered.

    The cache of `portrait` must hold the face's detail.
    """
    face, is_closed = portrait.faces[face_index], _find_closed_eyes(portrait, face_index)
    blinks = compute_action_deltas(edit.expression, face.head.expression)[BLINK_ACTION_INDICES].tolist()
    eye_indices = tuple(index for index, blink in enumerate(blinks) if blink < 0 and is_closed[index])
    if not eye_indices:
        return portrait, edit
    is_mirrored = not all(is_closed) and 2 * abs(face.yaw) <= MAX_VIEW_DIFFERENCE_DEGREES
    graft_eyes = functools.partial(_graft_open_eyes, models, portrait, face_index)
    opened = portrait.cache.results.get_or_compute(graft_eyes, eye_indices, is_mirrored, key=face_index)
    overrides = replace(portrait.get_overrides(face_index), has_generated_eyes=len(eye_indices) == len(EYE_CONTOURS))

    expression = dict(edit.expression)
    shared_blink = expression.pop("blink", 0)
    changes = {ACTIONS[action_index]: shared_blink for action_index in BLINK_ACTION_INDICES}
    for index in eye_indices:  # the grafted eye is fully open, so it closes by what the blink leaves
        changes[ACTIONS[BLINK_ACTION_INDICES[index]]] += max(1 + blinks[index], 0) - blinks[index]
        if is_mirrored:
            changes |= _compute_unmirroring_action(models.prior, face, index)
    for name, change in changes.items():
        expression[name] = float(np.clip(expression.get(name, 0) + change, *EXPRESSION_RANGE))
    opened = replace(opened, overrides={**portrait.overrides, face_index: overrides})
    return opened, replace(edit, expression={name: amount for name, amount in expression.items() if amount})


def _find_closed_eyes(portrait: Portrait, face_index: int) -> list[bool]:
    gaps_mm = portrait.cache.details[face_index].appearance.opening_gaps_mm[: len(EYE_CONTOURS)]
    return (gaps_mm < MAX_CLOSED_GAP_MM).tolist()


def _graft_open_eyes(
    models: Models, portrait: Portrait, face_index: int, eye_indices: tuple[int, ...], is_mirrored: bool
) -> Portrait:
    """Graft a generated face's eyes, or if `is_mirrored` the face's other eye."""
    face = portrait.faces[face_index]
    if is_mirrored:
        mirror_indices = models.landmark_network.mirror_indices.tolist()
        posed = project_to_pose(models.prior, face, face.head.rotation * _MIRROR_SIGNS * _MIRROR_SIGNS[:, None])
        landmarks = face.landmarks[mirror_indices, :2]
        source = FeatureSource(portrait.photo.to_rgb(), landmarks, posed[mirror_indices] * (-1, 1))
    else:
        source = render_exemplar_eyes(models.face_encoder, face, portrait.cache.details[face_index])
    grafts = [(EYE_FEATURES[index], source) for index in eye_indices]
    return apply_grafts(models, replace(portrait, overrides={}), face_index, grafts)


def _compute_unmirroring_action(prior: HeadPrior, face: Face, eye_index: int) -> dict[str, float]:
    """Return the action that turns the mirrored eye at `eye_index` to look where the other does."""
    eye, iris_index = EYE_CONTOURS[1 - eye_index], IRIS_INDICES[1 - eye_index][0]
    x = prior.interpolate_at_landmarks(face.head.compute_expressed_vertices(prior) - prior.mean)[:, 0]
    shift_mm = 2 * float(x[iris_index] - x[[eye.upper[0], eye.upper[-1]]].mean())
    name = f"eye_look_{'in' if (shift_mm > 0) == (eye_index == 0) else 'out'}_{_EYE_SIDES[eye_index]}"
    mm_per_action = prior.interpolate_at_landmarks(prior.blendshapes[ACTIONS.index(name)])[
        IRIS_INDICES[eye_index][0], 0
    ]
    return {name: shift_mm / float(mm_per_action)}
