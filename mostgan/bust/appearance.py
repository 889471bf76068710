"""Estimate the colors and textures of the hidden parts of a head from the parts that the photo shows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np

from mostgan.bust.head_masks import HeadMasks
from mostgan.detail.layer import Detail
from mostgan.hair.generator import HairGenerator
from mostgan.hair.style import HairStyle, estimate_hair_style
from mostgan.hair.synthesis import TexturePatches, collect_patches
from mostgan.imaging.arrays import smoothstep, to_float32
from mostgan.imaging.color import to_log_color
from mostgan.imaging.crop import rasterize_convex_hull
from mostgan.imaging.masks import compute_distance_transform

# The landmarks around regions of skin. Jaws and cheeks are pairs, the image's left first.
_JAW_LANDMARKS = ([192, 213, 138, 135, 169, 210, 214], [416, 433, 367, 364, 394, 430, 434])
_CHEEK_LANDMARKS = ([50, 101, 118, 117, 123, 187, 205], [280, 330, 347, 346, 352, 411, 425])
_CHIN_LANDMARKS = [194, 200, 418, 262, 428, 199, 208, 32]
_UPPER_LIP_LANDMARKS = [92, 165, 167, 164, 393, 391, 322, 269, 267, 37, 39]
_LANDMARK_LIMITS = (0.01, 0.99)  # fractions of the crop's side
_SKIN_PATCH_MARGIN_PX = 4

# The beard's region in head space. Its top edge descends toward the mouth, and its back edge recedes under the jaw.
_BEARD_TOP_Y_MM = (16, -6)
_BEARD_TOP_SLOPE, _BEARD_TOP_START_Z_MM, _BEARD_TOP_LENGTH_MM = 0.7, 20, 60
_BEARD_BACK_Z_MM = (2, 20)
_BEARD_BACK_SLOPE, _BEARD_BACK_START_Y_MM = 0.45, -55
_BEARD_BOTTOM_Y_MM = (-112, -96)

# Beard detection, on log colors. A false positive is far worse than a false negative.
_ROUGHNESS_KERNEL_PX = 5
_CHIN_ROUGHNESS_GAIN, _JAW_ROUGHNESS_GAIN, _CHEEK_ROUGHNESS_GAIN = 1.25, 2, 3
_ROUGHNESS_FLOOR = 0.02
_GRAYNESS_GAIN, _MAX_GRAYNESS = 3, 0.15
_DARKNESS_GAIN, _MAX_DARKNESS = 0.6, 0.6
_BEARD_SCORE_RANGE = (1.85, 2.3)
_BEARD_LOG_BIAS = 0.08
_BEARD_LOG_LIMITS = (-1.3, 0.4)

_HEADWEAR_STYLE_WEIGHT = 0.001  # headwear determines the hair's style only if no hair is visible
_SIDE_HAIR_DARKENING, _MAX_DARKENED_CONTRAST = 0.25, 0.6


@dataclass(frozen=True, eq=False)
class HeadAppearance:
    """The colors and texture patches from which the hidden parts of a head are synthesized."""

    log_skin_color: np.ndarray  # (3,)
    log_beard_offset: np.ndarray  # (3,) added to the skin's log color
    beard_weight: float  # 0 to 1
    skin_patches: tuple[TexturePatches, TexturePatches]  # of the cheeks and of the jaw
    hair_style: HairStyle
    hair_patches: TexturePatches
    headwear_patches: TexturePatches
    log_headwear_color: np.ndarray  # (3,)
    colorfulness: float  # 0 for a grayscale photo


def compute_beard_mask(y: np.ndarray, z: np.ndarray) -> np.ndarray:
    """Return where a beard grows, 0 to 1, at `y` and `z` in head space: from the sideburn along and under the jaw."""
    sheared_y = y + _BEARD_TOP_SLOPE * (z - _BEARD_TOP_START_Z_MM).clip(0, _BEARD_TOP_LENGTH_MM)
    sheared_z = z + _BEARD_BACK_SLOPE * (y - _BEARD_BACK_START_Y_MM).clip(max=0)
    return (
        smoothstep(sheared_y, *_BEARD_TOP_Y_MM)
        * smoothstep(sheared_z, *_BEARD_BACK_Z_MM)
        * smoothstep(y, *_BEARD_BOTTOM_Y_MM)
    )


def estimate_head_appearance(
    hair_generator: HairGenerator, head_masks: HeadMasks, head_crop: np.ndarray, detail: Detail
) -> HeadAppearance:
    """Estimate the appearance of the head in `head_crop` (416, 416, 3)."""
    log_colors = to_log_color(head_crop)
    landmarks = (head_masks.landmarks / head_masks.size_px).clip(*_LANDMARK_LIMITS)

    def rasterize_regions(regions: Sequence[list[int]]) -> np.ndarray:
        return np.logical_or.reduce([rasterize_convex_hull(landmarks[region], len(head_crop)) for region in regions])

    def collect_skin_patches(mask: np.ndarray) -> TexturePatches:
        return collect_patches(head_crop, compute_distance_transform(mask) < _SKIN_PATCH_MARGIN_PX)

    visible_sides = [int(head_masks.head.angles[0] < 0)] if head_masks.mirroring_weight > 0.5 else [0, 1]
    is_jaw = rasterize_regions([_JAW_LANDMARKS[side] for side in visible_sides])
    is_cheek = rasterize_regions([_CHEEK_LANDMARKS[side] for side in visible_sides])
    is_chin = rasterize_regions([_CHIN_LANDMARKS, _UPPER_LIP_LANDMARKS])
    beard_weight, log_beard_offset = _estimate_beard(log_colors, is_jaw, is_cheek, is_chin)
    hair_mask = head_masks.hair_mask * head_masks.hair_or_headwear_mask * head_masks.valid_mask
    headwear_mask = cv2.resize(head_masks.headwear_mask * head_masks.valid_mask, head_crop.shape[:2])
    return HeadAppearance(
        log_skin_color=to_log_color(detail.skin_color.numpy()),
        log_beard_offset=log_beard_offset,
        beard_weight=beard_weight,
        skin_patches=(collect_skin_patches(is_cheek), collect_skin_patches(is_jaw)),
        hair_style=_estimate_side_hair_style(hair_generator, head_masks, head_crop),
        hair_patches=collect_patches(head_crop, hair_mask),
        headwear_patches=collect_patches(head_crop, headwear_mask),
        log_headwear_color=to_float32(np.average(log_colors, (0, 1), headwear_mask + 1e-9)),
        colorfulness=detail.colorfulness.item(),
    )


def _estimate_beard(
    log_colors: np.ndarray, is_jaw: np.ndarray, is_cheek: np.ndarray, is_chin: np.ndarray
) -> tuple[float, np.ndarray]:
    """Return the beard's weight and its offset (3,) from the skin, given `log_colors` (H, W, 3) and three masks.

    A beard is rougher and grayer than skin, and usually darker.
    """
    log_gray = log_colors.mean(2)
    roughness = abs(log_gray - cv2.medianBlur(log_gray, _ROUGHNESS_KERNEL_PX))
    regions = is_jaw, is_cheek, is_chin
    jaw_color, cheek_color, chin_color = (np.median(log_colors[mask], 0) for mask in regions)
    jaw_roughness, cheek_roughness, chin_roughness = (np.median(roughness[mask]) for mask in regions)

    beard_roughness = _CHIN_ROUGHNESS_GAIN * chin_roughness + _JAW_ROUGHNESS_GAIN * jaw_roughness
    roughness_ratio = beard_roughness / (_CHEEK_ROUGHNESS_GAIN * cheek_roughness + _ROUGHNESS_FLOOR)
    offset = jaw_color - cheek_color
    red_offset, _, blue_offset = offset
    grayness = np.clip(blue_offset - red_offset, 0, _MAX_GRAYNESS)
    darkness = np.clip((cheek_color - chin_color).mean(), 0, _MAX_DARKNESS)
    score = roughness_ratio + _GRAYNESS_GAIN * grayness + _DARKNESS_GAIN * darkness
    weight = float(smoothstep(score, *_BEARD_SCORE_RANGE))
    return weight, weight * ((offset + offset.mean()) / 2 + _BEARD_LOG_BIAS).clip(*_BEARD_LOG_LIMITS)


def _estimate_side_hair_style(hair_generator: HairGenerator, head_masks: HeadMasks, head_crop: np.ndarray) -> HairStyle:
    mask = head_masks.hair_mask + _HEADWEAR_STYLE_WEIGHT * head_masks.headwear_mask
    mask = mask * head_masks.hair_or_headwear_mask * head_masks.valid_mask
    style = estimate_hair_style(hair_generator, head_crop, mask)
    # A front view shows the crown and the outline, where hair is paler and grayer than on the sides.
    darkening = _SIDE_HAIR_DARKENING * min(style.contrast, _MAX_DARKENED_CONTRAST) * style.color_slope
    return replace(style, mean_log_color=style.mean_log_color - darkening)
