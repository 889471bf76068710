"""Fit an albedo transfer to the target's photo: to its contrast, and to its eyes and lips."""

import numpy as np

from mostgan.editing.texture.face_projection import FaceProjection
from mostgan.imaging.arrays import smoothstep, to_float32
from mostgan.imaging.color import to_grayscale
from mostgan.imaging.filters import blur_downsampled
from mostgan.networks.appearance import Appearance

_BAND_SIGMAS_MM = (1.2, 2.5, 5, 10)
_CONTRAST_GAIN_RANGE = (0.65, 1.15)  # a higher gain amplifies the errors of a flat donor
_MIN_BAND_ENERGY = 1e-3
_LIP_FADE_MM, _EYE_FADE_MM = (3, 0.5), (6, 2)
_EYE_GAP_OFFSET_MM = 1.0
_EYE_GAP_RATIO_RANGE = (0.62, 0.42)  # of the narrower eyes' opening to the wider eyes'


def compute_contrast_gain(
    projection: FaceProjection, log_face: np.ndarray, log_photo: np.ndarray, skin_mask: np.ndarray
) -> np.ndarray:
    """Return the log gain (h, w) that gives each frequency band of `log_face` about its energy in `log_photo`.

    Both are (h, w, 3). The contrast within `skin_mask` (h, w) belongs to the light and the camera, so to the photo.
    """
    levels = finer = np.dstack([to_grayscale(log_photo), to_grayscale(log_face)])
    log_gain, weights = np.zeros(skin_mask.shape, np.float32), skin_mask.ravel() / (skin_mask.sum() + 1)
    for sigma_mm in _BAND_SIGMAS_MM:
        coarser = blur_downsampled(levels, sigma_mm * projection.pixels_per_mm)
        bands, finer = finer - coarser, coarser
        photo_energy, face_energy = weights @ abs(bands).reshape(-1, 2) + _MIN_BAND_ENERGY
        log_gain += bands[..., 1] * (np.clip(photo_energy / face_energy, *_CONTRAST_GAIN_RANGE) - 1)
    return log_gain


def compute_kept_opening_mask(projection: FaceProjection, target: Appearance, donor: Appearance) -> np.ndarray:
    """Return (h, w): the target's inner lips, and its eyes if only one face has them open, which cannot be warped."""
    gaps_mm = [face.opening_gaps_mm[:2].mean().item() + _EYE_GAP_OFFSET_MM for face in (target, donor)]
    eye_weight = smoothstep(to_float32(min(gaps_mm) / max(gaps_mm)), *_EYE_GAP_RATIO_RANGE)
    eye_distance_mm = projection.compute_distance_mm(projection.opening_mask - projection.mouth_mask > 0.5)
    lip_mask = smoothstep(projection.compute_distance_mm(projection.mouth_mask > 0.5), *_LIP_FADE_MM)
    return np.maximum(lip_mask, eye_weight * smoothstep(eye_distance_mm, *_EYE_FADE_MM))
