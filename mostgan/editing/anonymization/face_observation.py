"""Measure what a replacement needs from each original face: its light, its segmentation and its coarse traits."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from mostgan.analysis.models import Models
from mostgan.detail.build import segment_head
from mostgan.detail.occluder_layer import OccluderLayer, hide_occluders
from mostgan.detail.ownership import find_occluders
from mostgan.editing.anonymization.glasses import GlassesObservation, observe_glasses
from mostgan.exemplars.face_bank import make_thumbnail, measure_thumbnail_tone, to_log_atlas
from mostgan.face import Face
from mostgan.imaging.arrays import smoothstep, to_float32
from mostgan.imaging.color import compute_colorfulness
from mostgan.networks.appearance import Appearance
from mostgan.perception.traits import FaceTraits

_GLASSES_PROBABILITY_RANGE = (0.05, 0.4)  # a frame that is missed would stay in the photo
_CHROMA_DEVIATION_GAIN = 4
_BATCH_SIZE = 4  # faces; larger batches exceed a CPU's cache


@dataclass(frozen=True, eq=False)
class FaceObservation:
    """One original face in one photo or video frame."""

    face: Face
    head_masks: np.ndarray  # (S, S, 3) the segmentation of the head crop
    appearance: Appearance
    traits: FaceTraits
    glasses_score: float  # from 0 to 1
    colorfulness: float  # 0 in a grayscale photo
    glasses: GlassesObservation | None = None  # `glasses_score` errs towards glasses, and this does not
    occluders: OccluderLayer | None = None  # what lies in front of the face; the other fields describe it without them

    @functools.cached_property
    def thumbnail(self) -> np.ndarray:
        """(20, 10, 3): the albedo, as `FaceBank.thumbnails`."""
        return make_thumbnail(to_log_atlas(self.appearance.albedo))

    @property
    def tone(self) -> np.ndarray:
        """(3,): the log albedo of the cheeks."""
        return measure_thumbnail_tone(self.thumbnail[None]).ravel()


def observe_faces(
    models: Models, image: np.ndarray, faces: Sequence[Face], spared_faces: Sequence[Face] = ()
) -> list[FaceObservation]:
    """Return an observation of each of `faces` in the original `image` (H, W, 3), which also shows `spared_faces`."""
    layers = [
        find_occluders(
            models.occlusion_network, image, face, [other for other in (*faces, *spared_faces) if other is not face]
        )
        for face in faces
    ]
    clear_faces = [face for face, layer in zip(faces, layers, strict=True) if layer is None]
    clear_observations = iter(_observe_clear_faces(models, image, clear_faces))
    scratch_image = image.copy() if any(layers) else image
    observations = []
    for face, layer in zip(faces, layers, strict=True):
        with hide_occluders(scratch_image, layer):
            observation = _observe_clear_faces(models, scratch_image, [face])[0] if layer else next(clear_observations)
        observations.append(replace(observation, occluders=layer) if layer else observation)
    return observations


def _observe_clear_faces(models: Models, image: np.ndarray, faces: Sequence[Face]) -> list[FaceObservation]:
    encoder, observations = models.face_encoder, []
    for start in range(0, len(faces), _BATCH_SIZE):
        batch = faces[start : start + _BATCH_SIZE]
        masks = [segment_head(image, face, models.segmentation_network) for face in batch]
        appearances = encoder.approximate_appearances(image, batch, masks)
        for face, head_masks, appearance in zip(batch, masks, appearances, strict=True):
            traits = models.trait_network.estimate_traits(image, face.landmarks)
            glasses_score = float(smoothstep(to_float32(traits.glasses_probability), *_GLASSES_PROBABILITY_RANGE))
            glasses = observe_glasses(image, face) if traits.has_glasses else None
            colorfulness = _estimate_skin_colorfulness(image, appearance)
            observations.append(
                FaceObservation(face, head_masks, appearance, traits, glasses_score, colorfulness, glasses)
            )
    return observations


def _estimate_skin_colorfulness(image: np.ndarray, appearance: Appearance) -> float:
    crop = appearance.crop_transform.crop_image(image, len(appearance.mask))
    colors = crop[appearance.mask >= appearance.mask.max()].astype(np.float32)
    # Under a blue light the mean of skin is gray, but lips and shadows still differ from it.
    skin_color = colors.mean(0)
    deviation = (colors - colors.mean(1, keepdims=True)).std(0).max()
    varied_color = skin_color.mean() + _CHROMA_DEVIATION_GAIN * deviation * np.array([0.5, 0, -0.5])
    return max(compute_colorfulness(torch.from_numpy(color)).item() for color in (skin_color, varied_color))
