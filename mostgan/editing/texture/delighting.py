"""Remove the donor's lighting from an albedo transfer.

Lighting is low-frequency, asymmetric, specular or tinted, and the features of a face are not. Levels are log colors.
"""

from typing import NamedTuple

import cv2
import numpy as np
import torch

from mostgan.editing.texture.correspondence import CorrespondenceMaps
from mostgan.editing.texture.face_projection import FaceProjection
from mostgan.imaging.arrays import repeat_channels, smoothstep, to_float32
from mostgan.imaging.color import to_grayscale
from mostgan.imaging.filters import blur_array, blur_weighted
from mostgan.imaging.inpainting import inpaint_pull_push
from mostgan.imaging.sampling import sample_array


class _Ellipse(NamedTuple):
    """An ellipse on the mean head, mirrored about the midline."""

    x_mm: float
    y_mm: float
    x_radius_mm: float
    y_radius_mm: float


_LIP_ELLIPSE = _Ellipse(0, -46, 30, 15)
_EYE_ELLIPSE = _Ellipse(32, 33, 32, 24)
_INNER_FACE_ELLIPSE = _Ellipse(0, -5, 62, 72)
_ELLIPSE_FADE_RADII = (1.2, 0.8)
_CELL_SIZE_MM = 2.0
_MIN_LOCAL_SUPPORT = 0.3

# Shading
_MEDIAN_SIZE_CELLS = 5
_MIRROR_VIEW_COSINE_RANGE = (0.1, 0.4)
_MAX_SYMMETRIC_RATIO = 1.3  # of a level to that of its mirror image
_FEATURE_LEVEL_RANGE = (0.6, 0.3)
_ASYMMETRIC_SIGMA_MM = 22
_SYMMETRIC_SIGMA_MM = 25
_SYMMETRIC_SHADING_WEIGHT = 0.6
_MAX_PERIPHERAL_LEVEL = 0.05
_TINT_SIGMA_MM = 14

# Specular highlights
_SPECULAR_SIGMA_MM = 8
_MIN_SPECULAR_LEVEL = 0.2  # above the local mean
_SPECULAR_ATTENUATION = 0.75

# Forehead
_FOREHEAD_FADE_MM = (57, 68)
_FOREHEAD_DETAIL_SIGMA_MM = 4
_MAX_FOREHEAD_LEVEL = 0.1

# Color cast
_OUTLIER_SIGMA_MM = 30
_OUTLIER_LEVEL_RANGE = (0.6, 0.2)
_MIN_INLIER_WEIGHT = 0.02
_EYE_EXCLUSION_WEIGHT = 0.9
_REFERENCE_SIGMA_MM = 12
_WARMING_PER_DARKNESS = to_float32([0.1, -0.02, -0.08])  # per unit by which skin is darker than its neighborhood
_MAX_WARMED_DARKNESS = 0.4
_WARMED_SATURATION_RANGE = (0, 0.2)
_RED_DIRECTION = to_float32([2, -1.5, -0.5]) / 6.5**0.5
_MAX_SKIN_REDNESS = 0.04
_EXTRA_LIP_REDNESS = 0.5
_CHANGE_SIGMA_CELLS = 2
_CHANGE_LEVEL_RANGE = (0.02, 0.12)
_FEATURE_DARKNESS_RANGE = (0.55, 0.2)
_CAST_ATTENUATION = 0.85
_CAST_SIGMA_CELLS = 0.6


def compute_minmod(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the value of smaller magnitude, or 0 where the signs of `first` and `second` differ."""
    return first.clip(np.minimum(second, 0), np.maximum(second, 0))


class Delighter:
    """An estimator of lighting on a coarse grid of cells, for the (H, W, 3) log colors of a projection's region.

    `skin_mask` (h, w) is the face without its openings, at the projection's working size.
    """

    def __init__(self, projection: FaceProjection, correspondence: CorrespondenceMaps, skin_mask: np.ndarray) -> None:
        self.projection = projection
        self.grid_size = [
            max(2, round(side / projection.pixels_per_mm / _CELL_SIZE_MM)) for side in projection.shape[::-1]
        ]
        self.skin_mask = self._resize_to_grid(skin_mask)

        mirror = correspondence.mirrored_target
        maps = correspondence.mean_head_x_mm, correspondence.mean_head_y_mm, *mirror.crop_position.transpose(2, 0, 1)
        planes = [
            cv2.resize(plane, self.grid_size, interpolation=cv2.INTER_NEAREST) for plane in (*maps, mirror.view_cosine)
        ]
        coverage = cv2.resize(projection.coverage, self.grid_size, interpolation=cv2.INTER_NEAREST)
        x_mm, self.y_mm, mirror_x, mirror_y, self.mirror_view_cosine = np.dsplit(
            inpaint_pull_push(np.dstack(planes), coverage), 5
        )
        self.abs_x_mm = abs(x_mm)
        mirror_image_positions = cv2.transform(np.dstack([mirror_x, mirror_y]), projection.crop_to_image)
        self.mirror_positions = (mirror_image_positions - projection.region[:2]) * self.grid_size
        self.mirror_positions /= projection.region.shape[::-1]
        self.lip_mask = self._make_ellipse_mask(_LIP_ELLIPSE)
        self.eye_mask = self._make_ellipse_mask(_EYE_ELLIPSE)

    def remove_lighting(self, log_gain: np.ndarray, log_photo: np.ndarray) -> None:
        """Subtract the lighting in place from `log_gain`, which is a change to `log_photo`."""
        log_gain -= self._resize_to_region(self._estimate_shading(log_gain))
        specular = (self._estimate_specular(log_photo + log_gain) - self._estimate_specular(log_photo)).clip(min=0)
        attenuation = _SPECULAR_ATTENUATION * (1 - self.projection.opening_mask)
        log_gain -= repeat_channels(specular[..., 0] * self.projection.resize_to_region(attenuation))
        self._flatten_forehead(log_gain)
        color_cast = self._estimate_color_cast(self._resize_to_grid(log_gain), self._resize_to_grid(log_photo))
        log_gain -= self._resize_to_region(color_cast)

    def _flatten_forehead(self, log_gain: np.ndarray) -> None:
        """Keep only fine, faint changes above the brows. The others are bangs, a cap, or their shadow."""
        local_mean = self._compute_local_mean(self._resize_to_grid(log_gain), self.skin_mask, _FOREHEAD_DETAIL_SIGMA_MM)
        high_pass = self._resize_to_region(local_mean)
        np.subtract(log_gain, high_pass, out=high_pass).clip(-_MAX_FOREHEAD_LEVEL, _MAX_FOREHEAD_LEVEL, out=high_pass)
        forehead_mask = repeat_channels(self._resize_to_region(smoothstep(self.y_mm, *_FOREHEAD_FADE_MM))[..., 0])
        torch.from_numpy(log_gain).lerp_(torch.from_numpy(high_pass), torch.from_numpy(forehead_mask))

    def _estimate_shading(self, log_gain: np.ndarray) -> np.ndarray:
        # A median filter ignores moles, lashes and glasses frames, and preserves the edge of a shadow.
        inpainted = inpaint_pull_push(self._resize_to_grid(log_gain), self.skin_mask[..., 0])
        low_pass = cv2.medianBlur(inpainted, _MEDIAN_SIZE_CELLS)
        level = low_pass.mean(2, keepdims=True)
        symmetric = self._estimate_symmetric_level(level)
        # A beard or a pair of glasses is a large symmetric change, and is not lighting.
        featureless_mask = smoothstep(blur_array(abs(symmetric), 1), *_FEATURE_LEVEL_RANGE)
        bare_skin_mask = self.skin_mask * featureless_mask * (1 - self.lip_mask)
        # No face is exactly symmetric, so inside the periphery only a low-frequency asymmetry is lighting.
        asymmetric_shading = self._compute_local_mean(level - symmetric, self.skin_mask, _ASYMMETRIC_SIGMA_MM)
        symmetric_shading = self._compute_local_mean(symmetric, bare_skin_mask, _SYMMETRIC_SIGMA_MM)
        shading = asymmetric_shading + _SYMMETRIC_SHADING_WEIGHT * symmetric_shading
        periphery_mask = 1 - np.maximum(self.eye_mask, self._make_ellipse_mask(_INNER_FACE_ELLIPSE))
        residual = level - (1 - featureless_mask) * symmetric - shading
        excess = residual - residual.clip(-_MAX_PERIPHERAL_LEVEL, _MAX_PERIPHERAL_LEVEL)
        tint = self._compute_local_mean(low_pass - level, bare_skin_mask, _TINT_SIGMA_MM)
        return blur_array(shading + periphery_mask * excess + tint, 1)

    def _estimate_symmetric_level(self, level: np.ndarray) -> np.ndarray:
        """Return the part of `level` that its mirror image shares, or half where the mirror image is not visible."""
        mirrored = sample_array(np.dstack([level, self.skin_mask]), self.mirror_positions)
        mirrored_level, mirrored_skin_mask = np.dsplit(mirrored, 2)
        confidence = mirrored_skin_mask * smoothstep(self.mirror_view_cosine, *_MIRROR_VIEW_COSINE_RANGE)
        shared_level = compute_minmod(level, _MAX_SYMMETRIC_RATIO * mirrored_level)
        return 0.5 * level + confidence * (shared_level - 0.5 * level)

    def _estimate_specular(self, log_color: np.ndarray) -> np.ndarray:
        level = to_grayscale(log_color)[..., None]
        local_mean = self._compute_local_mean(self._resize_to_grid(level), self.skin_mask, _SPECULAR_SIGMA_MM)
        return (level - self._resize_to_region(local_mean + _MIN_SPECULAR_LEVEL)).clip(min=0)

    def _estimate_color_cast(self, log_gain: np.ndarray, log_photo: np.ndarray) -> np.ndarray:
        """Return the deviation of the changed skin's chroma from that of nearby skin in `log_photo`, on the grid."""
        log_result = log_photo + log_gain
        photo_level = log_photo.mean(2, keepdims=True)
        result_level = log_result.mean(2, keepdims=True)
        deviation = abs(photo_level - self._compute_local_mean(photo_level, self.skin_mask, _OUTLIER_SIGMA_MM))
        inlier_weight = smoothstep(deviation, *_OUTLIER_LEVEL_RANGE) + _MIN_INLIER_WEIGHT
        weight = self.skin_mask * inlier_weight * (1 - self.lip_mask) * (1 - _EYE_EXCLUSION_WEIGHT * self.eye_mask)
        chroma = self._compute_local_mean(log_photo - photo_level, weight, _REFERENCE_SIGMA_MM)
        darkness = self._compute_local_mean(photo_level, weight, _REFERENCE_SIGMA_MM) - result_level
        colorfulness = smoothstep(np.ptp(chroma, 2)[..., None], *_WARMED_SATURATION_RANGE)
        warming = darkness.clip(-_MAX_WARMED_DARKNESS, _MAX_WARMED_DARKNESS) * _WARMING_PER_DARKNESS * colorfulness
        cast = log_result - result_level - chroma - warming
        # Lips and cheeks may be redder, and brows, glasses frames and beards may have any color.
        redness = (cast @ _RED_DIRECTION)[..., None]
        cast -= redness.clip(0, _MAX_SKIN_REDNESS + _EXTRA_LIP_REDNESS * self.lip_mask) * _RED_DIRECTION
        featureless_mask = smoothstep(darkness, *_FEATURE_DARKNESS_RANGE)
        change_level = blur_array(abs(log_gain).max(2, keepdims=True), _CHANGE_SIGMA_CELLS)
        change_mask = smoothstep(change_level, *_CHANGE_LEVEL_RANGE)
        return blur_array(_CAST_ATTENUATION * cast * change_mask * self.skin_mask * featureless_mask, _CAST_SIGMA_CELLS)

    def _make_ellipse_mask(self, ellipse: _Ellipse) -> np.ndarray:
        x = (self.abs_x_mm - ellipse.x_mm) / ellipse.x_radius_mm
        y = (self.y_mm - ellipse.y_mm) / ellipse.y_radius_mm
        return smoothstep(np.hypot(x, y), *_ELLIPSE_FADE_RADII)

    def _compute_local_mean(self, maps: np.ndarray, weight: np.ndarray, sigma_mm: float) -> np.ndarray:
        """Return the normalized convolution of `maps` under `weight`, inpainted where it has little support."""
        total = blur_weighted(maps, weight[..., 0], sigma_mm / _CELL_SIZE_MM)
        support = blur_weighted(np.ones_like(weight), weight[..., 0], sigma_mm / _CELL_SIZE_MM)
        return inpaint_pull_push(total / (support + 1e-6), support[..., 0] > _MIN_LOCAL_SUPPORT)

    def _resize_to_grid(self, maps: np.ndarray) -> np.ndarray:
        return cv2.resize(maps, self.grid_size, interpolation=cv2.INTER_AREA).reshape(*self.grid_size[::-1], -1)

    def _resize_to_region(self, maps: np.ndarray) -> np.ndarray:
        return cv2.resize(maps, self.projection.region.shape[::-1]).reshape(*self.projection.region.shape, -1)
