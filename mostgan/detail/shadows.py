"""Measure the photo's shadows on the skin. Unlike the estimated light, this includes cast shadows."""

import functools
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from mostgan.imaging.arrays import to_float32
from mostgan.imaging.filters import blur_array, blur_weighted
from mostgan.imaging.inpainting import inpaint_pull_push
from mostgan.imaging.sampling import sample_array
from mostgan.render.shading import DISPLAY_GAMMA

_LOG_OFFSET_LEVELS = 4
_LIT_PERCENTILES = (70, 92)  # of the face's skin; brighter pixels are specular highlights
_BLUR_SIGMA_MM = 3.0  # finer variation is taken for albedo
_CHROMA_FRACTION = 0.6  # of a shadow's tint that is taken for the light's
_MAX_SHADING = 2.0
_MAX_BEARD_LOG_DARKENING = 0.5  # below the nose, relative to the skin above; any more is taken for a beard


@dataclass(frozen=True, eq=False)
class SkinShadows:
    """The skin in a head crop. Its shading is measured on first use, since only a fill light needs it."""

    crop: np.ndarray  # (S, S, 3) uint8
    skin_mask: np.ndarray  # (S, S) bool, with the neck; the shading is extrapolated beyond it
    face_skin_mask: np.ndarray  # likewise, without the neck
    mm_per_pixel: float
    nose_tip_y: float
    vertex_positions: np.ndarray  # (N, 2) of the image mesh, in the crop

    @functools.cached_property
    def relative_shading(self) -> Tensor:
        """(N, 3): the linear color of the skin at each vertex, over that of the face's lit side."""
        skin_mask, face_skin_mask = self.skin_mask, self.face_skin_mask
        log_color = DISPLAY_GAMMA * np.log(to_float32(self.crop) + _LOG_OFFSET_LEVELS)
        face_colors = log_color[face_skin_mask]
        levels = face_colors.mean(1)
        low, high = np.percentile(levels, _LIT_PERCENTILES, method="nearest")
        log_color -= face_colors[(levels >= low) & (levels <= high)].mean(0)
        sigma = _BLUR_SIGMA_MM / self.mm_per_pixel
        log_shading = inpaint_pull_push(blur_weighted(log_color, skin_mask, sigma, default_weight=1e-6), skin_mask)
        is_above_nose = np.arange(len(self.crop))[:, None] < self.nose_tip_y
        beardless = inpaint_pull_push(log_shading, face_skin_mask & is_above_nose) - _MAX_BEARD_LOG_DARKENING
        # Whatever is brighter than the skin around it, such as fair hair or teeth, is lifted less.
        for lower_bound in (beardless, blur_array(log_color, sigma)):
            log_shading += (lower_bound - log_shading).mean(2, keepdims=True).clip(min=0)
        gray = log_shading.mean(2, keepdims=True)
        shading = np.exp(gray + _CHROMA_FRACTION * (log_shading - gray)).clip(max=_MAX_SHADING)
        return torch.from_numpy(sample_array(shading, self.vertex_positions))
