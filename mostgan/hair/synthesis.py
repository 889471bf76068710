"""Extend curls, braids and the fabric of a hat with patches from the photo."""

from typing import NamedTuple

import cv2
import numpy as np

from mostgan.hair.generator import compute_base_color
from mostgan.hair.orientation import estimate_orientation
from mostgan.imaging.arrays import smoothstep, to_float32
from mostgan.imaging.color import to_log_color
from mostgan.imaging.masks import compute_distance_transform
from mostgan.imaging.quilting import quilt_patches, sample_patch_centers

_MASK_THRESHOLD = 0.8
_MASK_FADE_PX = (1, 4)
_MIN_INSET_PX = 6
_ORIENTATION_SIGMA_PX = 7
_MAX_LOG_DETAIL = 0.9
_CONTRAST_WINDOW_PX = (15, 15)
_CENTER_COUNT_RANGE = (150, 700)  # over which patches replace generated strands
_COHERENCE_RANGE = (0.68, 0.48)  # from straight to curly


class TexturePatches(NamedTuple):
    detail: np.ndarray  # (S, S, 3) the head crop's high-pass log color
    mask: np.ndarray  # (S, S)
    centers: np.ndarray  # (N, 2) x and y
    angles: np.ndarray  # (N,) of the strands there, in radians
    curliness: float  # 0 for straight hair or too little of it, and 1 for curls


def _compute_angles(orientations: np.ndarray) -> np.ndarray:
    """Convert `orientations` (N, 2) to (N,) radians."""
    cosines, sines = orientations.T
    return np.arctan2(sines, cosines) / 2


def collect_patches(crop: np.ndarray, mask: np.ndarray) -> TexturePatches:
    """Return the patches of the head `crop` (S, S, 3) that lie inside `mask`, which has any size."""
    inset = compute_distance_transform(cv2.resize(to_float32(mask), crop.shape[:2]) < _MASK_THRESHOLD)
    mask = smoothstep(inset, *_MASK_FADE_PX)
    log_color = to_log_color(crop)
    rows, columns = np.nonzero(inset > _MIN_INSET_PX)
    field = estimate_orientation(crop, mask, _ORIENTATION_SIGMA_PX)[rows, columns]
    coherence = np.linalg.norm(field, axis=1).sum(keepdims=True) / max(len(rows), 1)
    curliness = smoothstep(coherence, *_COHERENCE_RANGE) * smoothstep(to_float32(len(rows)), *_CENTER_COUNT_RANGE)
    detail = (log_color - compute_base_color(log_color, mask)).clip(-_MAX_LOG_DETAIL, _MAX_LOG_DETAIL)
    return TexturePatches(detail, mask, np.column_stack([columns, rows]), _compute_angles(field), curliness.item())


def synthesize_texture(
    patches: TexturePatches, field: np.ndarray, mask: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Return (H, W, 3) high-pass log color where `mask` (H, W) is positive, along the orientation `field` (H, W, 2)."""
    targets = sample_patch_centers(mask * (len(patches.centers) > 0), rng)
    # Of three candidates, the one with the median contrast: a parting or a hem must not be repeated.
    candidates = rng.integers(max(len(patches.centers), 1), size=(len(targets), 3))
    contrast = cv2.blur(abs(patches.detail[..., 1]), _CONTRAST_WINDOW_PX)[patches.centers[:, 1], patches.centers[:, 0]]
    indices = np.take_along_axis(candidates, contrast[candidates].argsort(1)[:, 1:2], 1)[:, 0]
    angles = _compute_angles(field[targets[:, 1], targets[:, 0]]) - patches.angles[indices]
    angles = np.arctan(np.tan(angles))  # wrapped to ±90°
    return quilt_patches(patches.detail, patches.mask, patches.centers[indices], targets, angles, mask.shape)
