"""Project exemplars onto a sample's surface, from the front and from the sides, so that they rotate with it."""

from typing import NamedTuple

import numpy as np
import torch
from scipy.interpolate import RBFInterpolator
from torch import Tensor
from torch.nn import functional

from cgof.conditioning import split_face_maps
from cgof.filters import resize_maps
from cgof.portrait_bank import (
    LOW_FREQUENCY_SIGMA_FRACTION,
    PORTRAIT_KEYPOINT_INDICES,
    PortraitBank,
    PortraitMaps,
    compute_layout_descriptor,
    split_portrait_maps,
)
from cgof.space import FIELD_CENTER_MM, PORTRAIT_CAMERA
from cgof.upsampler import PortraitLayers, split_class_maps
from mostgan.exemplars.side_bank import SIDE_EXEMPLAR_SCALE, SideBank, describe_front_mask, get_mask_plane
from mostgan.exemplars.side_view import EAR_KEYPOINT_INDICES, SIDE_VIEW_MM_PER_PIXEL, to_side_pixels
from mostgan.imaging.arrays import smoothstep, to_float32
from mostgan.imaging.color import LOG_COLOR_OFFSET
from mostgan.imaging.filters import blur_array
from mostgan.imaging.sampling import make_pixel_centers, sample_array
from mostgan.render.filters import apply_affine_transform, blur_gaussian, sample_image
from mostgan.render.normalized_convolution import convolve_normalized
from mostgan.runtime.devices import get_device_copy

#: In frame heights. Most source photos end above the bottom of the frame, where the neck is a reflected chin.
_NECK_DETAIL_FADE = (0.88, 0.95)
#: Likewise. A roll shows what lies above the frame, where hair that touches its top would repeat as a streak.
_TOP_MATTE_FADE = (-0.02, 0)
_WARP_GRID_SIZE = 24
_WARP_ANCHORS = to_float32([(-0.2, -0.2), (1.2, -0.2), (-0.2, 1.2), (1.2, 1.2)])  # fixed points, in frame widths
_WARP_SMOOTHING = 0.002

_MEAN_HAIR_CONTRAST = 0.45
_SIDE_DETAIL_SIGMA_TEXELS = 14.0
_SIDE_HAIR_MASK_SIGMA_TEXELS = 4
_SIDE_HAIR_MASK_RANGE = (0.3, 0.8)
_SIDE_DETAIL_FADE_X_MM = (15, 45)
_SIDE_HAIR_SMOOTHING_WEIGHT = 0.7

_LOW_FREQUENCY_SIZE_PX = 32
_MIN_CLASS_WEIGHT = 0.01
_COARSE_SIZE_PX = 64
_TEXEL_DENSITY_SIGMA_COARSE_PX = 1.5
_TEXEL_DENSITY_RANGE = (0.4, 0.75)  # front texels per pixel, over which the front replaces the sides
_FRONT_FADE_Z_MM = (-50, -15)
_LAYOUT_FADE_DEGREES = (32.0, 8.0)  # view angles over which the exemplar's outline and hairline replace the field's
_FULL_LAYOUT_WEIGHT_RANGE = (0.7, 1)  # layout weights over which the front also applies outside its matte
_CLASS_BLEND_RANGE = (0.3, 0.7)
_CLASS_AGREEMENT_RANGE = (0.4, 0.8)
_MORPH_SIGMA_COARSE_PX = 2.5
_MORPH_EDGE_RANGE = (0.44, 0.56)
_MORPH_WEIGHT_GAIN = 7
_FACE_EDGE_SIGMA_COARSE_PX = 1.5
_FACE_EDGE_WEIGHT_RANGE = (0.1, 0.6)


class _SideMaps(NamedTuple):
    """A side exemplar, as (C, S, S) maps in their packed order."""

    log_skin_detail: Tensor  # 3
    log_hair_detail: Tensor  # 1
    hair_mask: Tensor  # 1


def _split_side_maps(maps: Tensor) -> _SideMaps:
    """Return named views of the packed `maps` (5, S, S)."""
    return _SideMaps(*maps.split([3, 1, 1]))


class PersonExemplars(NamedTuple):
    """The exemplars that a latent's hair and background parts select. No control changes them."""

    keypoints: np.ndarray  # (K, 2) as in `PortraitExemplar`
    front_maps: np.ndarray  # (S, S, 7) packed `PortraitMaps`
    side_maps: np.ndarray  # (H, W, 5) packed `_SideMaps`
    side_ear_zy: np.ndarray  # (2,)
    background_detail: np.ndarray  # (S, S, 3) log detail


def _choose_side_exemplar(
    side_bank: SideBank, hair_mask: np.ndarray, hair_level: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the packed `_SideMaps` and the ear position of the exemplar that matches the frontal `hair_mask`."""
    plane_points = torch.from_numpy(get_mask_plane() - to_float32(FIELD_CENTER_MM))
    positions = PORTRAIT_CAMERA.project(plane_points)[..., :2].numpy() * len(hair_mask)
    descriptor = describe_front_mask(sample_array(hair_mask, positions), hair_level, _MEAN_HAIR_CONTRAST)
    exemplar = side_bank.choose_exemplar(descriptor, 0)
    skin_detail = exemplar.log_skin - blur_array(exemplar.log_skin, _SIDE_DETAIL_SIGMA_TEXELS)
    hair_detail = exemplar.log_hair - blur_array(exemplar.log_hair, _SIDE_DETAIL_SIGMA_TEXELS)
    side_hair_mask = smoothstep(blur_array(exemplar.hair_mask, _SIDE_HAIR_MASK_SIGMA_TEXELS), *_SIDE_HAIR_MASK_RANGE)
    return np.dstack([skin_detail, hair_detail, side_hair_mask]), exemplar.keypoints[EAR_KEYPOINT_INDICES].mean(0)


def choose_exemplars(
    portrait_bank: PortraitBank,
    side_bank: SideBank,
    layers: PortraitLayers,
    face: Tensor,
    backdrop: Tensor,
    rng: np.random.Generator,
) -> PersonExemplars:
    """Choose exemplars for `layers` and `face` (1, 9, S, S), a frontal view of the person's hair on the mean face."""
    matte, class_weights = layers.compute_masks(face)
    hair_mask = (split_class_maps(class_weights).hair * matte)[0, 0].cpu().numpy()
    hair_log_intensity = split_class_maps(layers.log_colors).hair[0].mean(0).cpu().numpy()
    hair_level = float(np.average(hair_log_intensity, weights=hair_mask + 1e-6))
    layout = compute_layout_descriptor(*(maps[0].permute(1, 2, 0).cpu().numpy() for maps in (class_weights, matte)))
    keypoints, front_maps = portrait_bank.choose_portrait(layout, hair_level, rng)
    side_maps, side_ear_zy = _choose_side_exemplar(side_bank, hair_mask, hair_level)
    return PersonExemplars(keypoints, front_maps, side_maps, side_ear_zy, portrait_bank.choose_background(backdrop))


def compute_front_warp(exemplars: PersonExemplars, landmarks: Tensor) -> np.ndarray:
    """Return (24, 24, 2) offsets from a sample's frame to its exemplar's. `landmarks` (478, 3) are in head space."""
    centered_keypoints = landmarks[PORTRAIT_KEYPOINT_INDICES] - torch.tensor(FIELD_CENTER_MM)
    keypoints = PORTRAIT_CAMERA.project(centered_keypoints)[:, :2].numpy()
    offsets = np.vstack([exemplars.keypoints - keypoints, 0 * _WARP_ANCHORS])
    spline = RBFInterpolator(np.vstack([keypoints, _WARP_ANCHORS]), offsets, kernel="linear", smoothing=_WARP_SMOOTHING)
    grid = make_pixel_centers(_WARP_GRID_SIZE, _WARP_GRID_SIZE).reshape(-1, 2) / _WARP_GRID_SIZE
    return to_float32(spline(grid)).reshape(_WARP_GRID_SIZE, -1, 2)


def _resize_image(image: Tensor, size: int) -> Tensor:
    return resize_maps(image[None], size)[0]


def _blur_coarsely(image: Tensor, sigma: float) -> Tensor:
    """Blur `image` (C, S, S) at `_COARSE_SIZE_PX`, in whose pixels `sigma` is, and restore its size."""
    return _resize_image(blur_gaussian(_resize_image(image, _COARSE_SIZE_PX), sigma), image.shape[-1])


def _compute_low_frequency_colors(colors: Tensor, weights: Tensor) -> Tensor:
    """Blur each class of `colors` (9, S, S) by normalized convolution with its channel of `weights` (3, S, S)."""

    def blur_downsampled(maps: Tensor) -> Tensor:
        sigma = _LOW_FREQUENCY_SIZE_PX * LOW_FREQUENCY_SIGMA_FRACTION
        return blur_gaussian(_resize_image(maps, _LOW_FREQUENCY_SIZE_PX), sigma)

    return _resize_image(convolve_normalized(colors, weights + _MIN_CLASS_WEIGHT, blur_downsampled), colors.shape[-1])


def _morph_mattes(source: Tensor, target: Tensor, weight: Tensor) -> Tensor:
    """Move the edge of `source` (1, S, S) to that of `target` as `weight` rises. A crossfade would show both edges."""
    blurred_source, blurred_target = _blur_coarsely(torch.cat([source, target]), _MORPH_SIGMA_COARSE_PX).split(1)
    morphed = smoothstep(blurred_source.lerp(blurred_target, weight), *_MORPH_EDGE_RANGE)
    return source.lerp(target, weight).lerp(morphed, (_MORPH_WEIGHT_GAIN * weight * (1 - weight)).clamp(max=1))


def _sample_front_maps(exemplars: PersonExemplars, front_warp: np.ndarray, front_uv: Tensor) -> PortraitMaps:
    """Sample the warped front exemplar at `front_uv` (2, S, S), in frame widths."""
    warped_uv = front_uv + sample_image(get_device_copy(front_warp, front_uv.device), _WARP_GRID_SIZE * front_uv)
    texture = get_device_copy(exemplars.front_maps, front_uv.device)
    front = split_portrait_maps(sample_image(texture, len(exemplars.front_maps) * warped_uv, cubic=True))
    class_weights = front.class_weights.clamp(1e-3, 1)
    _, skin_weight, _ = front.class_weights.clamp(0, 1)
    detail = front.log_detail * (1 - skin_weight * smoothstep(warped_uv[1], *_NECK_DETAIL_FADE))
    matte = front.matte.clamp(0, 1) * smoothstep(front_uv[1], *_TOP_MATTE_FADE)
    return front._replace(log_detail=detail, class_weights=class_weights / class_weights.sum(0), matte=matte)


def _compute_front_weight(front_uv: Tensor, z: Tensor, layout_weight: float) -> Tensor:
    """Return the front exemplar's weight (1, S, S), which is low where it is stretched and at the back of the head."""
    coarse_u = _resize_image(front_uv[:1], _COARSE_SIZE_PX)
    texel_density = _COARSE_SIZE_PX * torch.gradient(coarse_u, dim=2)[0].clamp(0, 1 / _COARSE_SIZE_PX)
    texel_density = _resize_image(blur_gaussian(texel_density, _TEXEL_DENSITY_SIGMA_COARSE_PX), front_uv.shape[-1])
    return smoothstep(texel_density, *_TEXEL_DENSITY_RANGE) * smoothstep(z, *_FRONT_FADE_Z_MM).clamp(min=layout_weight)


def _add_side_detail(
    log_colors: Tensor, low_frequency_colors: Tensor, points: Tensor, exemplars: PersonExemplars, ear_zy: np.ndarray
) -> Tensor:
    """Return `log_colors` (9, S, S) with the detail of the side exemplar, whose ear is aligned to `ear_zy`."""
    x, y, z = points
    scale = SIDE_EXEMPLAR_SCALE / SIDE_VIEW_MM_PER_PIXEL
    origin = SIDE_EXEMPLAR_SCALE * to_side_pixels(exemplars.side_ear_zy - ear_zy)
    positions = apply_affine_transform(np.c_[np.diag([scale, -scale]), origin], torch.stack([z, y]).flatten(1))
    texture = get_device_copy(exemplars.side_maps, points.device)
    side = _split_side_maps(sample_image(texture, positions.view(2, *x.shape)))
    side_weight = smoothstep(x.abs(), *_SIDE_DETAIL_FADE_X_MM)
    hair, skin, clothes = split_class_maps(log_colors)
    smoothed_hair = hair.lerp(split_class_maps(low_frequency_colors).hair, _SIDE_HAIR_SMOOTHING_WEIGHT)
    hair = hair.lerp(smoothed_hair + side.log_hair_detail, side.hair_mask * side_weight)
    return torch.cat([hair, skin + side.log_skin_detail * side_weight, clothes])


def _add_front_detail(
    log_colors: Tensor, low_frequency_colors: Tensor, log_detail: Tensor, front_weight: Tensor, face_weight: Tensor
) -> Tensor:
    """Blend `log_colors` (9, S, S) toward `low_frequency_colors` plus `log_detail` (3, S, S) by `front_weight`."""
    # The neck must meet the textured face in the field's color.
    face_proximity = smoothstep(_blur_coarsely(face_weight, _FACE_EDGE_SIGMA_COARSE_PX), *_FACE_EDGE_WEIGHT_RANGE)
    hair, skin, clothes = split_class_maps(low_frequency_colors)
    base_colors = torch.cat([hair, skin.lerp(split_class_maps(log_colors).skin, face_proximity), clothes])
    log_colors = log_colors.lerp(base_colors + log_detail.repeat(3, 1, 1), front_weight)
    return log_colors.clamp(max=np.log(255 + LOG_COLOR_OFFSET))


def apply_exemplars(
    layers: PortraitLayers,
    face: Tensor,
    points: Tensor,
    rotation: Tensor,
    exemplars: PersonExemplars,
    front_warp: np.ndarray,
    ear_zy: np.ndarray,
) -> PortraitLayers:
    """Project `exemplars` onto the head-space `points` (3, S, S), and blend them into `layers`.

    `rotation` (3, 3) is the head's, and `ear_zy` (2,) is the position of the mesh's ear.
    """
    matte, class_weights = (maps[0] for maps in layers.compute_masks(face))
    x, y, z = points
    front_uv = PORTRAIT_CAMERA.project(torch.stack([x, y - FIELD_CENTER_MM[1], z], 2))[..., :2].permute(2, 0, 1)
    front = _sample_front_maps(exemplars, front_warp, front_uv)

    view_degrees = rotation[2, 2].clamp(-1, 1).arccos().rad2deg()
    layout_weight = smoothstep(view_degrees, *_LAYOUT_FADE_DEGREES).item()
    front_weight = _compute_front_weight(front_uv, z, layout_weight)
    blended_matte = _morph_mattes(matte, front.matte, layout_weight * front_weight)
    min_front_matte = smoothstep(torch.tensor(layout_weight), *_FULL_LAYOUT_WEIGHT_RANGE).item()
    front_weight = front_weight * front.matte.clamp(min=min_front_matte)
    blended_class_weights = class_weights.lerp(front.class_weights, smoothstep(front_weight, *_CLASS_BLEND_RANGE))
    class_agreement = (blended_class_weights * front.class_weights).sum(0) / front.class_weights.square().sum(0)
    front_weight = front_weight * smoothstep(class_agreement, *_CLASS_AGREEMENT_RANGE)

    log_colors, face_weight = layers.log_colors[0], split_face_maps(face).weight[0]
    low_frequency_colors = _compute_low_frequency_colors(log_colors, class_weights * matte)
    log_colors = _add_side_detail(log_colors, low_frequency_colors, points, exemplars, ear_zy)
    log_colors = _add_front_detail(log_colors, low_frequency_colors, front.log_detail, front_weight, face_weight)
    return layers._replace(
        matte_logits=blended_matte.logit(1e-3)[None],
        class_logits=(blended_class_weights + 1e-4).log()[None],
        log_colors=log_colors[None],
    )


def add_backdrop_detail(backdrop: Tensor, exemplars: PersonExemplars, size: int) -> Tensor:
    """Return `backdrop` (1, 3, 16, 16) as (1, 3, `size`, `size`), with the exemplar's detail."""
    log_detail = get_device_copy(exemplars.background_detail, backdrop.device)[None]
    backdrop, log_detail = (functional.interpolate(maps, size, mode="bicubic") for maps in (backdrop, log_detail))
    return ((backdrop + LOG_COLOR_OFFSET / 255) * log_detail.exp() - LOG_COLOR_OFFSET / 255).clamp(0, 1)
