"""Unwrap a photographed face into the atlas, and measure the skin texture that its reconstruction lacks."""

import cv2
import numpy as np
import torch

from mostgan.exemplars.face_bank import ALBEDO_LOG_OFFSET
from mostgan.head.light import compute_shading
from mostgan.head.shell import HeadShell
from mostgan.head.texture import stack_geometry_buffers, unwrap_to_atlas
from mostgan.imaging.arrays import smoothstep
from mostgan.imaging.color import to_grayscale
from mostgan.imaging.filters import blur_array
from mostgan.imaging.inpainting import inpaint_pull_push
from mostgan.networks.appearance import Appearance

_CROP_SIZE_PX = 256
_FEATURE_ATLAS_SIZE_PX = 192
_MIN_SHADING = 0.02
_VALID_WEIGHT_RANGE = (0.05, 0.3)  # in pixels per texel
_HIGH_PASS_SIGMA_TEXELS = 2
_CONTRAST_SIGMA_TEXELS = 1.5
_WRINKLE_TEXELS = np.s_[88:122, 46:76]  # under the eye and on the cheek
_ROUGHNESS_LOG_OFFSET = 0.004
_ROUGHNESS_PERCENTILE = 35


def unwrap_face(shell: HeadShell, crop: np.ndarray, appearance: Appearance, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the face `crop` (S, S, 3) without its shading as (`size`, `size`, 3) logs, and pixels per texel."""
    buffer = stack_geometry_buffers([shell.render_geometry_buffer(appearance.shell_attributes, len(crop))])
    shading = compute_shading(appearance.light[None], buffer.normals).clamp(min=_MIN_SHADING)
    albedo = torch.from_numpy(crop).permute(2, 0, 1)[None] / 255 / shading
    texture, weight = unwrap_to_atlas(albedo, buffer.coverage, buffer, size)
    atlas = texture[0].permute(1, 2, 0).contiguous().numpy()
    return np.log(atlas.clip(min=0) + ALBEDO_LOG_OFFSET), weight[0, 0].numpy()


def measure_roughness(shell: HeadShell, image: np.ndarray, appearance: Appearance) -> float:
    """Return `FaceBank.roughness` for the face that `appearance` describes in the photo `image` (H, W, 3)."""
    crop = appearance.crop_transform.crop_image(image, _CROP_SIZE_PX, border=cv2.BORDER_REPLICATE)
    log_atlas, weight = unwrap_face(shell, crop, appearance, _FEATURE_ATLAS_SIZE_PX)
    log_gray = to_grayscale(inpaint_pull_push(log_atlas, smoothstep(weight, *_VALID_WEIGHT_RANGE)))
    magnitude = abs(log_gray - blur_array(log_gray, _HIGH_PASS_SIGMA_TEXELS))
    contrast = blur_array(magnitude, _CONTRAST_SIGMA_TEXELS)
    mirrored_contrast = blur_array(magnitude[:, ::-1].copy(), _CONTRAST_SIGMA_TEXELS)
    # Wrinkles are symmetric, and hair and shadows mostly are not.
    contrast = np.minimum(contrast, mirrored_contrast)[_WRINKLE_TEXELS]
    return float(np.log(np.percentile(contrast, _ROUGHNESS_PERCENTILE) + _ROUGHNESS_LOG_OFFSET))
