"""Compute the `FaceOverrides` that transfer a donor's attributes to a face. The pipeline renders them."""

from collections.abc import Collection

import torch
from torch import Tensor

from mostgan.analysis.face_encoder import FaceEncoder
from mostgan.core import landmark_indices
from mostgan.detail.layer import Detail
from mostgan.face import Face
from mostgan.head.fit import Head
from mostgan.head.light import rotate_light_to_image_axes
from mostgan.head.prior import HeadPrior
from mostgan.imaging.arrays import smoothstep
from mostgan.networks.appearance import Appearance
from mostgan.portrait import AlbedoDonor, FaceOverrides, Portrait
from mostgan.runtime.cache import LastResultCache

_SKULL_FADE_MM = (60, 10)  # above the brows; the skull must still fit its hair
_SHAPE_GAIN = 1.2  # the fit biases every face toward the mean, and so underestimates the difference between two
_MAX_BLUR_LEVEL = 2.0
_REFINED_CODE_DISTANCE_RANGE = (0, 0.5)  # the RMS difference between albedo codes
_REFINED_PIXELS_PER_MM_RANGE = (1.7, 1.25)  # denser photos show sharper eyes than the frame refiner renders
_MOUTH_GAP_INDEX = 2  # in `Appearance.opening_gaps_mm`


def compute_shape_offsets(prior: HeadPrior, head: Head, neutral_vertices: Tensor) -> Tensor:
    """Return (V, 3) offsets from `head` to `neutral_vertices` (V, 3), aligned to keep the head's size and position."""
    head_landmarks = prior.interpolate_at_landmarks(head.neutral_vertices)
    new_landmarks = prior.interpolate_at_landmarks(neutral_vertices)
    head_center, new_center = head_landmarks.mean(0), new_landmarks.mean(0)
    head_size = (head_landmarks - head_center)[:, :2].norm()
    new_size = (new_landmarks - new_center)[:, :2].norm()
    aligned_vertices = head_center + (neutral_vertices - new_center) * head_size / new_size
    brow_y_mm = head_landmarks[landmark_indices.BROW_INDICES[0] + landmark_indices.BROW_INDICES[1], 1].max()
    weight = smoothstep(head.neutral_vertices[:, 1:2] - brow_y_mm, *_SKULL_FADE_MM)
    return (aligned_vertices - head.neutral_vertices) * weight


def compute_transfer_overrides(
    encoder: FaceEncoder,
    face: Face,
    overrides: FaceOverrides,
    detail: Detail,
    donor: Portrait,
    donor_index: int,
    attributes: Collection[str],
    amount: float,
    cache: LastResultCache,
) -> FaceOverrides:
    """Return `overrides` with each of `attributes` interpolated by `amount` from the photo's to the donor's."""
    head, donor_head = face.head, donor.faces[donor_index].head
    appearance, donor_appearance = detail.appearance, donor.cache.details[donor_index].appearance
    fields = dict(vars(overrides))
    if "shape" in attributes:
        neutral_vertices = _interpolate_neutral_mesh(encoder, head, donor_head, amount, cache)
        fields["shape_offsets"] = _SHAPE_GAIN * compute_shape_offsets(encoder.prior, head, neutral_vertices)
    if "albedo" in attributes:
        fields["donor"] = AlbedoDonor(donor, donor_index, amount)
        code_distance = amount * (donor_appearance.code - appearance.code).square().mean().sqrt()
        pixels_per_mm = torch.tensor(min(head.camera.scale, donor_head.camera.scale))
        blur_level = _MAX_BLUR_LEVEL * smoothstep(code_distance, *_REFINED_CODE_DISTANCE_RANGE)
        fields["blur_level"] = (blur_level * smoothstep(pixels_per_mm, *_REFINED_PIXELS_PER_MM_RANGE)).item()
    if "lighting" in attributes:
        fields["light"] = amount * (_compute_image_light(donor_appearance) - _compute_image_light(appearance))
    if "expression" in attributes:
        fields["expression_offsets"] = amount * (donor_head.expression - head.expression)
        gap_differences_mm = donor_appearance.opening_gaps_mm - appearance.opening_gaps_mm
        fields["mouth_opening_mm"] = amount * gap_differences_mm[_MOUTH_GAP_INDEX].item()
    if "pose" in attributes:
        angle_differences = torch.tensor(donor_head.angles) - torch.tensor(head.angles)
        fields["rotation_degrees"] = tuple((amount * angle_differences).tolist())
    return FaceOverrides(**fields)


def _interpolate_neutral_mesh(
    encoder: FaceEncoder, head: Head, donor_head: Head, amount: float, cache: LastResultCache
) -> Tensor:
    """Return (V, 3). A head's mesh is its decoded shape code plus a small correction, and both are interpolated."""
    target_mesh = cache.get_or_compute(encoder.decode_neutral_mesh, head.shape, key="target")
    donor_mesh = cache.get_or_compute(encoder.decode_neutral_mesh, donor_head.shape, key="donor")
    interpolated_mesh = encoder.decode_neutral_mesh(head.shape.lerp(donor_head.shape, amount))
    correction = (head.neutral_vertices - target_mesh).lerp(donor_head.neutral_vertices - donor_mesh, amount)
    return interpolated_mesh + correction


def _compute_image_light(appearance: Appearance) -> Tensor:
    """Return (27,): the light that was estimated for a symmetric albedo, in the image's axes."""
    return rotate_light_to_image_axes(appearance.symmetric_albedo_light, appearance.crop_transform.angle)
