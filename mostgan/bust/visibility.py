"""Compute how much of its color each point of the bust takes from the photo, its mirror image and the side textures."""

from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from mostgan.bust.appearance import compute_beard_mask
from mostgan.bust.geometry import BustSurface
from mostgan.bust.grid import VIEW_DISTANCE_MM, BustGrid, blur_cylindrical
from mostgan.bust.head_masks import HeadMasks
from mostgan.detail.layer import Detail
from mostgan.head.light import decode_normalized_light
from mostgan.imaging.arrays import smoothstep, to_float32
from mostgan.imaging.color import to_log_color
from mostgan.imaging.filters import blur_array, blur_weighted
from mostgan.imaging.masks import compute_distance_transform
from mostgan.render.interpolate import fragments
from mostgan.render.shading import DISPLAY_GAMMA, compute_floored_shading

FRONTAL_NORMAL = torch.tensor([[0.0, 0, 1]])
_NORMAL_SIGMA_CELLS = 1.5

# Occlusion and the photo's edges.
_BACKGROUND_DEPTH_MM = 1e3
_OCCLUSION_DEPTH_MM = (12, 5)
_VALID_SIGMA_PX, _VALID_MASK_RANGE = 1.5, (0.6, 0.95)
_BACKGROUND_MARGIN_MM = (1, 6)

# The facial features, which a frontal photo supplies even at grazing angles.
_FEATURE_X_MM, _FEATURE_BOTTOM_Y_MM = (58, 42), (-90, -75)
_FEATURE_FACING_BONUS, _FRONTAL_YAW_DEGREES = 0.45, (25, 8)

# Confidence in the photo. "Facing" is the component of a normal toward the camera.
_FACING_RANGE, _HAIR_FACING_PENALTY = (0.28, 0.62), 0.05
_JAW_EDGE_MARGIN_MM, _JAW_EDGE_X_MM, _JAW_EDGE_TOP_Y_MM = (5, 2), (15, 35), 20
_MASK_AGREEMENT_RANGE = (0.5, 0.85)
_EAR_Z_MM, _EAR_Y_MM, _EAR_ASPECT_RATIO, _EAR_RADIUS_MM = -14, 3, 1.3, (46, 32)
_CHIN_SHADOW_NECK_MASK_RANGE, _CHIN_SHADOW_BOTTOM_Y_MM = (0.1, 0.6), (-140, -122)
_FAR_SIDE_YAW_DEGREES, _FAR_SIDE_X_MM = (15, 40), (26, 4)
_CONFIDENCE_SIGMA_CELLS, _CONFIDENCE_RANGE = 1.3, (0.25, 0.95)
_NEIGHBORHOOD_SIGMA_CELLS, _NEIGHBORHOOD_CONFIDENCE_RANGE = 3.5, (0.15, 0.7)

# Mirroring.
_MIRROR_ADVANTAGE_SIGMA_CELLS, _MIRROR_ADVANTAGE_RANGE = 4, (0.08, 0.35)
_HAIR_ASYMMETRY_RANGE = (0.6, 0.2)
_MAX_LOG_TINT, _TINT_SIGMA_CELLS = 0.6, 6

# Tone correction, toward reference skin that faces the camera.
_REFERENCE_FACING_RANGE, _REFERENCE_NECK_MASK_RANGE, _REFERENCE_OUTLINE_MARGIN_MM = (0.5, 0.85), (0.2, 0), (3, 12)
_REFERENCE_FEATURE_X_MM, _REFERENCE_NECK_Y_MM = (48, 30), (-112, -135)
_MIN_REFERENCE_WEIGHT = 0.04
_TARGET_TONE_SIGMA_CELLS, _LOCAL_TONE_SIGMA_CELLS = 8, 1.2
_LOG_CORRECTION_LIMITS = (-0.4, 0.7)


class TextureWeights(NamedTuple):
    """The per-vertex weights of the bust's color sources. See the fields of `Bust` with the same names."""

    photo_weight: Tensor  # (N, 3)
    mirrored_weight: Tensor  # (N, 3)
    synthesized_weight: Tensor  # (N,)


class _PhotoSamples(NamedTuple):
    """Grid maps of the photo's masks, sampled where the bust's surface projects."""

    depth_mm: np.ndarray  # of the nearest surface
    face_outline_distance_mm: np.ndarray
    background_distance_mm: np.ndarray
    valid_mask: np.ndarray
    hair_mask: np.ndarray  # headwear included
    skin_mask: np.ndarray


def flatten_normals(normals: Tensor, weight: float | Tensor = 0.5) -> Tensor:
    """Interpolate from `FRONTAL_NORMAL` to `normals` (N, 3) by `weight`, as the photo's light is only an estimate."""
    front_facing = normals * torch.tensor([1, 1, 0]) + FRONTAL_NORMAL * normals.abs()
    return functional.normalize(FRONTAL_NORMAL.lerp(front_facing, weight))


def compute_texture_weights(
    grid: BustGrid,
    head_masks: HeadMasks,
    surface: BustSurface,
    head_crop: np.ndarray,
    vertices: Tensor,
    detail: Detail,
    log_beard_offset: np.ndarray,
) -> TextureWeights:
    """Return the weights at `vertices` (N, 3) of `surface`. They also remove the shading of `head_crop`."""
    _, y, z = grid.mean_points.transpose(2, 0, 1)
    normals = compute_grid_normals(surface.points)
    facing = head_masks.compute_camera_z(normals)
    samples = _sample_photo_masks(grid, head_masks, surface.points, vertices)
    feature_mask = compute_feature_mask(grid)
    confidence = _compute_photo_confidence(grid, head_masks, surface, samples, facing, feature_mask)
    mirrored_confidence = _compute_mirrored_confidence(confidence, surface.hair_mask, head_masks.mirroring_weight)

    gain = _compute_delighting_gain(normals, head_masks.head.rotation, detail.light)
    image = cv2.resize(head_crop, (head_masks.size_px,) * 2, interpolation=cv2.INTER_AREA)
    log_colors = to_log_color(head_masks.sample_maps(surface.points, image).transpose(1, 2, 0) * gain)
    log_skin = log_colors - compute_beard_mask(y, z)[..., None] * log_beard_offset
    skin_mask = 1 - surface.hair_mask
    reference_mask = _compute_tone_reference_mask(grid, samples, facing, feature_mask)
    correction = _compute_tone_correction(log_skin, confidence * skin_mask, reference_mask) * skin_mask[..., None]
    gain = gain * np.exp(correction)
    log_colors = log_colors + correction

    log_asymmetry = (log_colors - log_colors[:, ::-1]).clip(-_MAX_LOG_TINT, _MAX_LOG_TINT)
    mirror_tint = np.exp(blur_weighted(log_asymmetry, confidence * confidence[:, ::-1], _TINT_SIGMA_CELLS))
    return TextureWeights(
        grid.gather_vertex_values(confidence[..., None] * gain, 0),
        grid.gather_vertex_values(mirrored_confidence[..., None] * gain[:, ::-1] * mirror_tint, 0),
        grid.gather_vertex_values(1 - confidence - mirrored_confidence, 1),
    )


def compute_feature_mask(grid: BustGrid) -> np.ndarray:
    """Return a grid map that is 1 on the middle of the face."""
    x, y, _ = grid.mean_points.transpose(2, 0, 1)
    return grid.face_mask * smoothstep(abs(x), *_FEATURE_X_MM) * smoothstep(y, *_FEATURE_BOTTOM_Y_MM)


def compute_grid_normals(points: np.ndarray) -> np.ndarray:
    blurred = blur_cylindrical(points, _NORMAL_SIGMA_CELLS)
    normals = np.cross(np.gradient(blurred, axis=0), np.roll(blurred, -1, 1) - np.roll(blurred, 1, 1))
    return normals / (np.linalg.norm(normals, axis=2, keepdims=True) + 1e-6)


def _sample_photo_masks(grid: BustGrid, head_masks: HeadMasks, points: np.ndarray, vertices: Tensor) -> _PhotoSamples:
    """Sample the masks, and the depth buffer of the mesh `vertices` (N, 3), at the grid map `points`."""
    depths = VIEW_DISTANCE_MM - head_masks.compute_camera_z(vertices.numpy())
    projected = torch.from_numpy(np.column_stack([head_masks.project_points(vertices.numpy()), depths]))
    visible = fragments(projected, grid.triangles, (head_masks.size_px,) * 2, perspective=False)
    depth_buffer = visible.image(visible.interpolate(projected[:, 2:]), _BACKGROUND_DEPTH_MM)[..., 0].numpy()
    face_mask = head_masks.face_mask
    outline_distance_px = compute_distance_transform(face_mask) + compute_distance_transform(~face_mask)
    samples = head_masks.sample_maps(
        points,
        depth_buffer,
        outline_distance_px * head_masks.mm_per_pixel,
        head_masks.measure_distance(head_masks.person_mask < 0.5),
        blur_array(to_float32(head_masks.valid_mask), _VALID_SIGMA_PX),
        head_masks.hair_or_headwear_mask,
        np.maximum(head_masks.skin_mask, face_mask * (1 - head_masks.hair_or_headwear_mask)),
    )
    return _PhotoSamples(*samples)


def _compute_photo_confidence(
    grid: BustGrid,
    head_masks: HeadMasks,
    surface: BustSurface,
    samples: _PhotoSamples,
    facing: np.ndarray,
    feature_mask: np.ndarray,
) -> np.ndarray:
    """Return a grid map, 0 to 1: how reliably the photo shows the color of each point of `surface`."""
    x, y, z = grid.mean_points.transpose(2, 0, 1)
    yaw = head_masks.head.angles[0]
    hair, skin = surface.hair_mask, 1 - surface.hair_mask
    feature_bonus = _FEATURE_FACING_BONUS * feature_mask * smoothstep(abs(to_float32(yaw)), *_FRONTAL_YAW_DEGREES)
    confidence = smoothstep(facing + feature_bonus - _HAIR_FACING_PENALTY * hair, *_FACING_RANGE)
    face_edge = smoothstep(samples.face_outline_distance_mm, *_JAW_EDGE_MARGIN_MM) * skin
    confidence *= 1 - face_edge * smoothstep(abs(x), *_JAW_EDGE_X_MM) * (y < _JAW_EDGE_TOP_Y_MM)

    # A point must be unoccluded, and of the same class as its pixel. On the hairline, either class matches.
    occlusion_depth = VIEW_DISTANCE_MM - head_masks.compute_camera_z(surface.points) - samples.depth_mm
    agreement = hair * samples.hair_mask + skin * samples.skin_mask
    agreement = agreement + 2 * hair * skin * (samples.hair_mask + samples.skin_mask)
    confidence *= (
        smoothstep(occlusion_depth, *_OCCLUSION_DEPTH_MM)
        * smoothstep(samples.valid_mask, *_VALID_MASK_RANGE)
        * smoothstep(samples.background_distance_mm, *_BACKGROUND_MARGIN_MM)
        * np.maximum(smoothstep(agreement, *_MASK_AGREEMENT_RANGE), feature_mask)
    )
    # The photo's ear is never exactly aligned with the modeled one.
    ear_distance = np.hypot(z - _EAR_Z_MM, (y - _EAR_Y_MM) / _EAR_ASPECT_RATIO)
    confidence *= 1 - smoothstep(ear_distance, *_EAR_RADIUS_MM) * (1 - samples.hair_mask)
    # The chin's shadow must not rotate with the neck.
    chin_shadow = smoothstep(grid.neck_mask, *_CHIN_SHADOW_NECK_MASK_RANGE) * smoothstep(y, *_CHIN_SHADOW_BOTTOM_Y_MM)
    confidence *= 1 - chin_shadow * skin
    # The far side is mirrored from the near side.
    confidence *= smoothstep(x * np.sign(yaw) * smoothstep(np.abs(yaw), *_FAR_SIDE_YAW_DEGREES), *_FAR_SIDE_X_MM)

    confidence = smoothstep(blur_cylindrical(to_float32(confidence), _CONFIDENCE_SIGMA_CELLS), *_CONFIDENCE_RANGE)
    neighborhood = blur_cylindrical(confidence, _NEIGHBORHOOD_SIGMA_CELLS)
    confidence *= np.maximum(feature_mask, smoothstep(neighborhood, *_NEIGHBORHOOD_CONFIDENCE_RANGE))
    return confidence


def _compute_mirrored_confidence(confidence: np.ndarray, hair_mask: np.ndarray, mirroring_weight: float) -> np.ndarray:
    """Return a grid map: the weight of the mirror image, where that has more `confidence` and a like `hair_mask`."""
    mirrored = confidence[:, ::-1]
    advantage = blur_cylindrical(mirrored - confidence, _MIRROR_ADVANTAGE_SIGMA_CELLS)
    weight = (1 - confidence) * mirrored * smoothstep(advantage, *_MIRROR_ADVANTAGE_RANGE) * mirroring_weight
    weight *= smoothstep(abs(hair_mask - hair_mask[:, ::-1]), *_HAIR_ASYMMETRY_RANGE)
    return weight


def _compute_delighting_gain(normals: np.ndarray, rotation: Tensor, normalized_light: Tensor) -> np.ndarray:
    """Return a grid map of RGB gains that replace the shading at `normals` with that of a frontal surface."""
    light = decode_normalized_light(normalized_light)
    camera_normals = flatten_normals(torch.from_numpy(normals).flatten(0, 1) @ rotation.T)
    linear_gain = compute_floored_shading(FRONTAL_NORMAL, light) / compute_floored_shading(camera_normals, light)
    return (linear_gain ** (1 / DISPLAY_GAMMA)).numpy().reshape(normals.shape)


def _compute_tone_reference_mask(
    grid: BustGrid, samples: _PhotoSamples, facing: np.ndarray, feature_mask: np.ndarray
) -> np.ndarray:
    """Return a grid map that is 1 where the tone is kept: on frontal skin, central features and the neck's base."""
    x, y, _ = grid.mean_points.transpose(2, 0, 1)
    frontal_skin = (
        smoothstep(facing, *_REFERENCE_FACING_RANGE)
        * smoothstep(grid.neck_mask, *_REFERENCE_NECK_MASK_RANGE)
        * smoothstep(samples.face_outline_distance_mm, *_REFERENCE_OUTLINE_MARGIN_MM)
    )
    central_features = feature_mask * smoothstep(abs(x), *_REFERENCE_FEATURE_X_MM)
    return np.maximum.reduce([frontal_skin, central_features, smoothstep(y, *_REFERENCE_NECK_Y_MM)])


def _compute_tone_correction(log_colors: np.ndarray, skin_weight: np.ndarray, reference_mask: np.ndarray) -> np.ndarray:
    """Return the offsets to `log_colors` that give skin the tone of the nearby skin in `reference_mask`.

    Skin at a grazing angle or under the chin appears too dark or too shiny, which would leave bands in a profile.
    """
    residual = log_colors - np.average(log_colors, (0, 1), skin_weight * reference_mask + 1e-6)
    target = blur_weighted(residual, skin_weight * (reference_mask + _MIN_REFERENCE_WEIGHT), _TARGET_TONE_SIGMA_CELLS)
    local = blur_weighted(residual, skin_weight, _LOCAL_TONE_SIGMA_CELLS)
    return to_float32((target - local).clip(*_LOG_CORRECTION_LIMITS) * (1 - reference_mask[..., None]))
