"""Replace each face with a sampled identity, and redact the faces that cannot be reconstructed."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch

from mostgan.analysis.models import Models
from mostgan.core.anonymization_modes import RedactionMode
from mostgan.core.edit import Edit
from mostgan.core.options import RasterizerName
from mostgan.detail.build import build_detail
from mostgan.detail.occluder_layer import hide_occluders
from mostgan.editing.anonymization.face_geometry import reshape_face
from mostgan.editing.anonymization.face_observation import FaceObservation, observe_faces
from mostgan.editing.anonymization.face_replacement import replace_face_pixels
from mostgan.editing.anonymization.glasses import draw_glasses
from mostgan.editing.anonymization.identity_sampling import compute_expression_shape_offset
from mostgan.editing.anonymization.outline_warp import compute_outline_warp
from mostgan.editing.anonymization.pseudonym import Pseudonym, choose_pseudonym
from mostgan.editing.anonymization.pseudonym_albedo import apply_expression
from mostgan.editing.anonymization.redaction import redact_box
from mostgan.editing.anonymization.targets import Crowd
from mostgan.editing.compositing.context import RenderContext
from mostgan.editing.pipeline import FaceRenderInput, render_faces
from mostgan.face import Face
from mostgan.head.light import rotate_light_to_image_axes
from mostgan.imaging.arrays import smoothstep
from mostgan.imaging.region import ImageRegion
from mostgan.io.image import Photo
from mostgan.portrait import FaceOverrides
from mostgan.refinement.output import RenderOutput, SynthesizedRegion, draw_eye_levels
from mostgan.runtime.cache import LastResultCache
from mostgan.runtime.devices import copy_to_device

_BLUR_LEVEL = 2.0
_REFINED_PIXELS_PER_MM_RANGE = (0.7, 0.85)  # the eyes of a smaller face have too few pixels to gain
_REFINED_ROTATION_RANGE_DEGREES = (50.0, 40.0)  # the refiner was trained without landmarks on side views


class FaceReplacement(NamedTuple):
    observation: FaceObservation
    pseudonym: Pseudonym


def redact_faces(crowd: Crowd, spared_indices: Collection[int], mode: RedactionMode) -> np.ndarray:
    """Return the pixels (H, W, C) of `crowd` with every face covered or blurred, except for `spared_indices`."""
    pixels = crowd.photo.pixels.copy()
    for index, target in enumerate(crowd.faces):
        if index not in spared_indices:
            redact_box(pixels, target.candidate.box, target.candidate.angle, mode)
    return pixels


def choose_replacements(
    crowd: Crowd, models: Models, seed: int, keys: Mapping[int, str], spared_indices: Collection[int]
) -> dict[int, FaceReplacement]:
    """Return a replacement for each fitted face of `crowd` that is not spared. `keys` are by face index.

    A face without a key gets one from its index and the photo's pixels.
    """
    faces = {
        index: target.face for index, target in enumerate(crowd.faces) if target.face and index not in spared_indices
    }
    spared_faces = [target.face for index, target in enumerate(crowd.faces) if target.face and index not in faces]
    observations = observe_faces(models, crowd.photo.to_rgb(), list(faces.values()), spared_faces)
    return {
        index: FaceReplacement(
            observation, choose_pseudonym(models, observation, seed, keys.get(index, (crowd.photo_checksum, index)))
        )
        for index, observation in zip(faces, observations, strict=True)
    }


def replace_faces(
    crowd: Crowd,
    models: Models,
    replacements: Mapping[int, FaceReplacement],
    spared_indices: Collection[int],
    new_light: bool,
    backend: RasterizerName,
    refine: bool,
) -> np.ndarray:
    """Return the pixels (H, W, C) of `crowd` with `replacements`, which are by face index. It is deterministic.

    Every other face is covered, except for `spared_indices`. All faces are overwritten first, so that no original
    pixel reaches the mesh renderer or the refiner.
    """
    pixels, boxes = crowd.photo.pixels.copy(), np.array([target.candidate.box for target in crowd.faces])
    new_faces = {}
    for index, target in reversed(list(enumerate(crowd.faces))):
        if index in spared_indices:
            continue
        if index in replacements:
            with hide_occluders(pixels, replacements[index].observation.occluders):
                new_faces[index] = _paint_pseudonym(pixels, models, replacements[index], np.delete(boxes, index, 0))
        else:
            redact_box(pixels, target.candidate.box, target.candidate.angle, "cover")

    for index, face in new_faces.items():
        if new_light:
            other_faces = [other.face for other in crowd.faces if other.face and other is not crowd.faces[index]]
            pixels = _relight_head(pixels, models, face, other_faces, replacements[index], backend)
        observation, pseudonym = replacements[index]
        with hide_occluders(pixels, observation.occluders):
            if refine:
                _refine_face(pixels, models, face, replacements[index], crop_frame=len(new_faces) > 1)
            if pseudonym.glasses:
                draw_glasses(pixels, models.prior, face, pseudonym.glasses, observation.colorfulness)
    return pixels


def _paint_pseudonym(pixels: np.ndarray, models: Models, replacement: FaceReplacement, other_boxes: np.ndarray) -> Face:
    """Render the pseudonym over the observed face in `pixels`, and return the new face. `other_boxes` are (N, 4)."""
    (observation, pseudonym), encoder = replacement, models.face_encoder
    original = observation.appearance
    shape_code = pseudonym.shape_code + compute_expression_shape_offset(models.sampler, original.expression_features)
    face, shell_attributes = reshape_face(encoder, observation.face, original.crop_transform, shape_code)
    albedo = apply_expression(encoder, pseudonym.albedo, original.expression_features)
    appearance = replace(original, albedo=albedo, shell_attributes=shell_attributes)
    warp = compute_outline_warp(observation.face, face, other_boxes, pixels.shape)
    replace_face_pixels(
        pixels, encoder.shell, observation, appearance, warp, np.random.default_rng(pseudonym.noise_seed)
    )
    return face


def _relight_head(
    pixels: np.ndarray,
    models: Models,
    face: Face,
    other_faces: list[Face],
    replacement: FaceReplacement,
    backend: RasterizerName,
) -> np.ndarray:
    """Return `pixels` (H, W, C) with the head of the new `face` in the pseudonym's light."""
    (observation, pseudonym), encoder = replacement, models.face_encoder
    original_light = rotate_light_to_image_axes(
        observation.appearance.light, observation.appearance.crop_transform.angle
    )
    detail = build_detail(Photo(pixels), face, other_faces, encoder, observation.head_masks)
    face_input = FaceRenderInput(0, face, FaceOverrides(light=pseudonym.light - original_light), detail, [Edit()])
    context = RenderContext(encoder.prior, (1, 1), backend, LastResultCache(), None)
    return render_faces(copy_to_device(pixels, models.device)[None], [face_input], context)[0].cpu().numpy()


def _refine_face(
    pixels: np.ndarray, models: Models, face: Face, replacement: FaceReplacement, crop_frame: bool
) -> None:
    """Run the frame refiner on the new `face` in `pixels` (H, W, C).

    The refiner copies its frame. With `crop_frame` that is only the face, so that the time stays linear in faces.
    """
    (observation, pseudonym), pixels_per_mm = replacement, face.head.camera.scale
    crop_transform, size = observation.appearance.crop_transform, len(observation.appearance.mask)
    matrix = crop_transform.get_matrix(size)
    region = (
        ImageRegion.from_crop(matrix, size, pixels.shape) if crop_frame else ImageRegion(0, 0, *pixels.shape[1::-1])
    )
    matrix[:, 2] -= region[:2]

    face_levels = _BLUR_LEVEL * torch.from_numpy(observation.appearance.mask).float()[None, None]
    crop_landmarks = torch.from_numpy(crop_transform.map_to_crop(face.landmarks[:, :2], size))
    eye_levels = draw_eye_levels(crop_landmarks[None], face_levels, crop_transform.side_length / size / pixels_per_mm)
    eye_levels *= smoothstep(torch.tensor(pixels_per_mm), *_REFINED_PIXELS_PER_MM_RANGE)
    eye_levels *= smoothstep(face.head.rotation[2, 2].clamp(-1, 1).arccos().rad2deg(), *_REFINED_ROTATION_RANGE_DEGREES)
    render = RenderOutput(
        frames=copy_to_device(np.ascontiguousarray(pixels[region.slices]), models.device)[None],
        blur_levels={SynthesizedRegion.FACE: face_levels, SynthesizedRegion.EYES: eye_levels},
        landmarks=torch.from_numpy(face.landmarks[None, :, :2]) - region.origin,
        has_landmarks=torch.ones(1, dtype=torch.bool),
        crop_transform=matrix,
        pixels_per_mm=pixels_per_mm,
        saturation=observation.colorfulness,
        seed=pseudonym.noise_seed,
    )
    pixels[region.slices] = models.frame_refiner(render)[0].cpu().numpy()
