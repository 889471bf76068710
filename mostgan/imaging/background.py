"""Inpaint the background behind a person."""

import cv2
import numpy as np
from scipy.spatial import KDTree

from mostgan.imaging.arrays import smoothstep, to_float32
from mostgan.imaging.filters import blur_array, blur_weighted
from mostgan.imaging.inpainting import inpaint_pull_push
from mostgan.imaging.masks import compute_distance_transform
from mostgan.imaging.quilting import quilt_patches, sample_patch_centers

_FALLBACK_BLUR_SIGMA_PX = 8  # if no background is visible
_MAX_MIRROR_DISTANCE_PX = 22  # beyond the outline; pixels further out show other objects
_MAX_EXTENSION_PX = 60  # inside the outline, within which texture is extended
_EXTENSION_FADE_PX = (_MAX_EXTENSION_PX, 12)
_ENERGY_WINDOW_PX = (21, 21)
_GRADIENT_ENERGY_FLOOR = 20
_AXIS_PENALTIES = (0.2, 0.03)  # vertical and horizontal: scenes have more horizontal structure
_DISTANCE_OFFSET_PX = 3  # bounds the weight of a pixel next to the outline

_CANDIDATE_COUNT = 9
_CANDIDATE_STRIDE_PX = 12
_MIN_PATCH_INSET_PX = 7
_PATCH_MASK_FADE_PX = (1, 4)
_DETAIL_SIGMA_PX = 6
_PATCH_DISTANCE_WEIGHTS_XY = (1, 2)  # scenes are layered vertically


def fill_background(image: np.ndarray, is_visible: np.ndarray) -> np.ndarray:
    """Inpaint `image` (S, S, C), float32, outside the background mask `is_visible` (S, S).

    Each hidden pixel blends the reflections of the background at the outline to its left, right, top and bottom.
    A reflection has more weight if it is near and the gradients along its direction are small, so that a horizon
    or a door frame continues straight. Far from the outline this fades to pull-push interpolation.
    """
    if not is_visible.any():
        return blur_array(image, _FALLBACK_BLUR_SIGMA_PX)
    size = len(is_visible)
    smooth = inpaint_pull_push(image, is_visible)
    outline_distance = compute_distance_transform(is_visible).ravel()
    hidden_indices = np.flatnonzero(~is_visible.ravel() & (outline_distance < _MAX_EXTENSION_PX)).astype(np.int32)
    colors = image.reshape(size * size, -1)
    color_sum = np.zeros((len(hidden_indices), image.shape[2]), np.float32)
    weight_sum = np.full(len(hidden_indices), 1e-20, np.float32)
    energies = _compute_gradient_energies(np.ascontiguousarray(smooth[..., 1]), is_visible)
    for axis, stride in enumerate((size, 1)):
        roughness = energies[axis] / (energies[0] + energies[1]) + _AXIS_PENALTIES[axis]
        position = hidden_indices // stride % size
        for edge_map in _find_nearest_visible(is_visible, axis):
            edge = edge_map.take(hidden_indices)
            gap = (edge - position).astype(np.float32)
            mirrored = edge + (_MAX_MIRROR_DISTANCE_PX * np.tanh(gap / _MAX_MIRROR_DISTANCE_PX)).astype(np.int32)
            edge_indices = hidden_indices + (edge.clip(0, size - 1) - position) * stride
            mirrored_indices = hidden_indices + (mirrored.clip(0, size - 1) - position) * stride
            source_indices = np.where(is_visible.take(mirrored_indices), mirrored_indices, edge_indices)
            cost = roughness.take(edge_indices) * (abs(gap) + _DISTANCE_OFFSET_PX)
            weight = ((edge >= 0) & (edge < size)) / cost**3
            color_sum += colors.take(source_indices, 0) * weight[:, None]
            weight_sum += weight
    blend = smoothstep(outline_distance.take(hidden_indices), *_EXTENSION_FADE_PX) * (weight_sum > 1e-19)
    filled = smooth.reshape(colors.shape).copy()
    filled[hidden_indices] += blend[:, None] * (color_sum / weight_sum[:, None] - filled.take(hidden_indices, 0))
    return filled.reshape(image.shape)


def _compute_gradient_energies(gray: np.ndarray, mask: np.ndarray) -> list[np.ndarray]:
    """Return the local mean squared gradient of `gray` (S, S) under `mask`, along each of the two axes."""
    gradients = (cv2.Sobel(gray, cv2.CV_32F, axis, 1 - axis) for axis in (0, 1))
    return [cv2.blur(gradient**2 * mask, _ENERGY_WINDOW_PX) + _GRADIENT_ENERGY_FLOOR for gradient in gradients]


def _find_nearest_visible(is_visible: np.ndarray, axis: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the (S, S) coordinates along `axis` of the previous and the next visible pixel; -1 and S if none."""
    size = len(is_visible)
    coordinates = np.expand_dims(np.arange(size, dtype=np.int16), 1 - axis)
    before = np.maximum.accumulate(np.where(is_visible, coordinates, -1), axis)
    after = np.flip(np.minimum.accumulate(np.flip(np.where(is_visible, coordinates, size), axis), axis), axis)
    return before, after


def synthesize_background_detail(image: np.ndarray, is_visible: np.ndarray, is_hidden: np.ndarray) -> np.ndarray:
    """Return (S, S, C) high-pass color for `is_hidden` (S, S), from nearby patches of `image` where `is_visible`."""
    inset = compute_distance_transform(~is_visible)
    is_candidate = inset[::_CANDIDATE_STRIDE_PX, ::_CANDIDATE_STRIDE_PX] > _MIN_PATCH_INSET_PX
    centers = _CANDIDATE_STRIDE_PX * np.argwhere(is_candidate)[:, ::-1]
    if len(centers) < _CANDIDATE_COUNT:
        return np.zeros_like(image)
    mask = smoothstep(inset, *_PATCH_MASK_FADE_PX)
    rgb = image[..., :3]
    normalizer = blur_weighted(np.ones_like(rgb[..., :1]), mask, _DETAIL_SIGMA_PX) + 1e-3
    detail = rgb - blur_weighted(rgb, mask, _DETAIL_SIGMA_PX) / normalizer

    rng = np.random.default_rng(0)
    targets = sample_patch_centers(to_float32(is_hidden), rng)
    tree = KDTree(centers * _PATCH_DISTANCE_WEIGHTS_XY)
    _, candidates = tree.query(targets * _PATCH_DISTANCE_WEIGHTS_XY, _CANDIDATE_COUNT)
    # A patch with less contrast than the median holds texture, and not an edge or an object.
    contrast = cv2.blur(abs(detail[..., 1]) * mask, _ENERGY_WINDOW_PX)[centers[:, 1], centers[:, 0]]
    ranks = rng.integers(1, _CANDIDATE_COUNT // 2 + 1, (len(targets), 1))
    indices = np.take_along_axis(candidates, np.take_along_axis(contrast[candidates].argsort(1), ranks, 1), 1)[:, 0]
    detail = quilt_patches(detail, mask, centers[indices], targets, np.zeros(len(targets)), is_hidden.shape)
    return np.pad(detail, ((0, 0), (0, 0), (0, image.shape[2] - 3)))
