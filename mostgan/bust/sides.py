"""Synthesize the bust's two side textures, which supply its color wherever the photo does not.

They are orthographic views that are synthesized once per bust, so they cannot flicker in a rotation.
"""

from dataclasses import dataclass, replace
from typing import Any

import cv2
import numpy as np

from mostgan.bust.appearance import HeadAppearance
from mostgan.bust.side_hair import compute_orientation_field, generate_hair_noise, synthesize_hair
from mostgan.bust.side_maps import SideLayers, SideViewInputs, downscale_texture, scale_chroma
from mostgan.bust.side_skin import synthesize_skin
from mostgan.exemplars.side_bank import SIDE_EXEMPLAR_SCALE, SideExemplar
from mostgan.exemplars.side_view import (
    ROW_HEIGHTS_MM,
    SIDE_VIEW_MM_PER_PIXEL,
    SIDE_VIEW_SHAPE,
    compute_warp,
    to_side_pixels,
)
from mostgan.hair.generator import HairGenerator, to_channels_first
from mostgan.hair.orientation import generate_strand_noise
from mostgan.imaging.arrays import smoothstep, to_float32
from mostgan.imaging.color import LOG_COLOR_OFFSET, to_log_color
from mostgan.imaging.filters import blur_array
from mostgan.imaging.masks import compute_distance_transform
from mostgan.networks.side_refiner import SideRefiner

SIDE_TEXTURE_SCALE = 2  # the size of the final textures over the side view's

#: For each scale: the blur's sigma and downward shift in pixels, the attenuation per mm, and the maximum depth in mm.
_OCCLUSION_SCALES = ((1.3, 0, 0.2, 2.5), (3.5, 1, 0.05, 6), (8, 2, 0.008, 8))
_OCCLUSION_OUTLINE_MARGIN_PX, _OCCLUSION_SIGMA_PX = (4, 14), 0.5

# The region that the refiner may change.
_REFINER_HAIR_SIGMA_PX, _REFINER_HAIR_MASK_RANGE = 4, (0.98, 0.7)
_REFINER_EAR_ATTENUATION = 0.7  # the exemplar's ear needs little refinement

# Detail at full size.
_FINE_STRAND_LENGTH_SCALE, _FINE_STRAND_WEIGHT, _FINE_STRAND_CONTRAST = 1.5, 0.5, 0.07
_HAIRLINE_NOISE_GAIN, _HAIRLINE_NOISE_MASK_RANGE, _HAIRLINE_MASK_RANGE = 0.16, (0, 0.25), (0.15, 0.85)

# The hair card.
_CARD_OUTER_MARGIN_MM, _CARD_INNER_MARGIN_PX = (11, 4), (24, 18)  # from the bust's outline
_CARD_HAIR_MASK_RANGE, _CARD_BOTTOM_Y_MM = (0.5, 0.9), (-60, -30)
_PONYTAIL_FRONT_Z_MM, _PONYTAIL_FRONT_FADE_PX = -60, (0, -15)
_PONYTAIL_BACK_FADE_PX = (0, 10)  # a long ponytail reaches the edge of the side view
_PONYTAIL_TOP_Y_MM, _PONYTAIL_BOTTOM_Y_MM = (130, 100), (ROW_HEIGHTS_MM[-1], ROW_HEIGHTS_MM[-1] + 25)


@dataclass(eq=False)
class SideTexture:
    """One side's (H, W[, 3]) maps at `SIDE_TEXTURE_SCALE`. Colors are 0 to 255."""

    color: np.ndarray
    hair_mask: np.ndarray
    strand_noise: np.ndarray
    card_color: np.ndarray  # of the hair card, which extends the hair beyond the mesh's outline
    card_matte: np.ndarray


def warp_exemplar(exemplar: SideExemplar, keypoints: np.ndarray) -> SideExemplar:
    """Return `exemplar` with its textures at `SIDE_TEXTURE_SCALE`, warped onto `keypoints` (K, 2)."""
    source_zy = compute_warp(keypoints, exemplar.keypoints, SIDE_TEXTURE_SCALE)
    positions = SIDE_EXEMPLAR_SCALE * to_side_pixels(source_zy) - 0.5
    textures: dict[str, Any] = {
        name: cv2.remap(getattr(exemplar, name), positions, None, cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE)
        for name in ("log_skin", "log_hair", "hair_mask", "matte")
    }
    return replace(exemplar, keypoints=keypoints, **textures)


def synthesize_side_texture(
    inputs: SideViewInputs,
    appearance: HeadAppearance,
    hair_generator: HairGenerator | None,
    side_refiner: SideRefiner | None,
    rng: np.random.Generator,
) -> SideTexture:
    """Synthesize coarse layers from `inputs`, refine them, upscale them, add detail, and composite them."""
    packed_layers = synthesize_coarse_layers(inputs, appearance, hair_generator, rng)
    if side_refiner is not None:
        refiner_output = side_refiner(to_channels_first(build_side_refiner_input(inputs, appearance, packed_layers)))
        correction = scale_chroma(refiner_output[0].permute(1, 2, 0).numpy(), appearance.colorfulness)
        coarse_layers = SideLayers.unpack(packed_layers)
        coarse_layers.log_skin_color += correction
        coarse_layers.log_hair_color += correction
    layers = SideLayers.unpack(_upscale_texture(packed_layers))
    _add_fine_detail(layers, inputs, appearance.colorfulness, hair_generator is not None, rng)
    offset_color, hair_mask = _composite_hair_over_skin(layers)
    return SideTexture(
        color=(offset_color - LOG_COLOR_OFFSET).clip(0, 255),
        hair_mask=hair_mask,
        strand_noise=layers.strand_noise,
        card_color=(np.exp(layers.log_hair_color) - LOG_COLOR_OFFSET).clip(0, 255),
        card_matte=_compute_hair_card_matte(inputs),
    )


def synthesize_coarse_layers(
    inputs: SideViewInputs, appearance: HeadAppearance, hair_generator: HairGenerator | None, rng: np.random.Generator
) -> np.ndarray:
    """Return packed `SideLayers` at the side view's size. Without a `hair_generator`, no strands are generated."""
    orientation = compute_orientation_field(inputs, rng)
    noise = generate_hair_noise(orientation, inputs.bust_surface.loose_hair_weight, rng)
    occlusion = _compute_ambient_occlusion(inputs.surface.points[..., 0], inputs.coverage)
    log_skin_color = synthesize_skin(inputs, appearance, orientation, occlusion, rng)
    hair = synthesize_hair(inputs, appearance, hair_generator, orientation, noise, occlusion, rng)
    return SideLayers(log_skin_color=log_skin_color, orientation=orientation, **hair._asdict()).pack()


def build_side_refiner_input(
    inputs: SideViewInputs, appearance: HeadAppearance, packed_layers: np.ndarray
) -> np.ndarray:
    """Return (H, W, 6): the log color relative to the skin's, and the masks of hair, ear and editable pixels.

    Synthesized skin and the hairline are editable; the photo's pixels and the strands are not.
    """
    offset_color, hair_mask = _composite_hair_over_skin(SideLayers.unpack(packed_layers))
    log_color = np.log(offset_color)
    log_color += inputs.confidence[..., None] * (to_log_color(inputs.photo_colors) - log_color)
    outside_hair = smoothstep(blur_array(hair_mask, _REFINER_HAIR_SIGMA_PX), *_REFINER_HAIR_MASK_RANGE)
    editable_mask = (1 - inputs.confidence) * outside_hair * inputs.coverage
    editable_mask *= 1 - _REFINER_EAR_ATTENUATION * inputs.surface.ear_mask
    return np.dstack([log_color - appearance.log_skin_color, hair_mask, inputs.surface.ear_mask, editable_mask])


def _compute_ambient_occlusion(height_mm: np.ndarray, coverage: np.ndarray) -> np.ndarray:
    """Return (H, W): the log attenuation of light in the folds and under the overhangs of the map `height_mm`."""
    interior = smoothstep(compute_distance_transform(coverage < 0.5), *_OCCLUSION_OUTLINE_MARGIN_PX)
    occlusion = sum(
        gain * (np.roll(blur_array(height_mm, sigma), shift, 0) - height_mm).clip(0, max_depth)
        for sigma, shift, gain, max_depth in _OCCLUSION_SCALES
    )
    return blur_array(occlusion * interior, _OCCLUSION_SIGMA_PX)


def _add_fine_detail(
    layers: SideLayers, inputs: SideViewInputs, colorfulness: float, use_strands: bool, rng: np.random.Generator
) -> None:
    """Add the exemplar's high frequencies and single strands to the upscaled `layers`, in place."""
    exemplar = inputs.exemplar
    layers.log_skin_color += scale_chroma(_extract_high_frequencies(exemplar.log_skin), colorfulness)
    layers.log_hair_color += (layers.exemplar_hair_weight * _extract_high_frequencies(exemplar.log_hair))[..., None]
    layers.hair_mask += layers.exemplar_hairline_weight * _extract_high_frequencies(exemplar.hair_mask)

    length_scale = _FINE_STRAND_LENGTH_SCALE + inputs.bust_surface.loose_hair_weight
    strands = (
        generate_strand_noise(layers.orientation, rng, 1, length_scale)[..., 0] * layers.strand_weight * use_strands
    )
    layers.strand_noise += _FINE_STRAND_WEIGHT * strands
    layers.log_hair_color += _FINE_STRAND_CONTRAST * strands[..., None]


def _upscale_texture(texture: np.ndarray) -> np.ndarray:
    """Enlarge `texture` by `SIDE_TEXTURE_SCALE`."""
    return cv2.resize(texture, None, fx=SIDE_TEXTURE_SCALE, fy=SIDE_TEXTURE_SCALE, interpolation=cv2.INTER_CUBIC)


def _extract_high_frequencies(texture: np.ndarray) -> np.ndarray:
    return texture - _upscale_texture(downscale_texture(texture))


def _composite_hair_over_skin(layers: SideLayers) -> tuple[np.ndarray, np.ndarray]:
    """Return the color plus `LOG_COLOR_OFFSET` (H, W, 3), and the hair mask (H, W), whose edge follows the strands."""
    noise = _HAIRLINE_NOISE_GAIN * layers.strand_noise * smoothstep(layers.hair_mask, *_HAIRLINE_NOISE_MASK_RANGE)
    mask = smoothstep(layers.hair_mask + noise, *_HAIRLINE_MASK_RANGE)
    mask += layers.exemplar_hairline_weight * (layers.hair_mask.clip(0, 1) - mask)
    skin, hair = np.exp(layers.log_skin_color), np.exp(layers.log_hair_color)
    return skin + mask[..., None] * (hair - skin), mask


def _compute_hair_card_matte(inputs: SideViewInputs) -> np.ndarray:
    """Return (H, W) at `SIDE_TEXTURE_SCALE`: the matte of the exemplar's hair near and beyond the bust's outline."""
    heights = ROW_HEIGHTS_MM[:, None]
    outside_distance_mm = compute_distance_transform(inputs.coverage > 0.5) * SIDE_VIEW_MM_PER_PIXEL
    weight = (
        smoothstep(outside_distance_mm, *_CARD_OUTER_MARGIN_MM)
        * smoothstep(inputs.surface.hair_mask, *_CARD_HAIR_MASK_RANGE)
        * smoothstep(heights, *_CARD_BOTTOM_Y_MM)
    )
    if inputs.exemplar.is_tied:
        front_column = to_side_pixels(to_float32([_PONYTAIL_FRONT_Z_MM, 0]))[0]
        ponytail = (
            smoothstep(np.arange(SIDE_VIEW_SHAPE[1]) - front_column, *_PONYTAIL_FRONT_FADE_PX)
            * smoothstep(np.arange(SIDE_VIEW_SHAPE[1]), *_PONYTAIL_BACK_FADE_PX)
            * smoothstep(heights, *_PONYTAIL_TOP_Y_MM)
            * smoothstep(heights, *_PONYTAIL_BOTTOM_Y_MM)
        )
        weight = np.maximum(weight, ponytail)
    near_outline = smoothstep(compute_distance_transform(inputs.coverage < 0.5), *_CARD_INNER_MARGIN_PX)
    weight = weight * (inputs.bust_surface.exemplar_weight > 0.5) * near_outline  # hair is never translucent
    return (_upscale_texture(to_float32(weight)) * inputs.exemplar.matte).clip(0, 1)
