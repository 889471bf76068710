"""Build the surface of one person's bust: the head mesh with a fitted neck, extruded where it has hair."""

from dataclasses import dataclass

import numpy as np
from torch import Tensor

from mostgan.bust.depth import apply_depth_offsets, compute_hair_offsets, compute_neck_offsets
from mostgan.bust.grid import GRID_COLUMN_COUNT, BustGrid, blur_cylindrical
from mostgan.bust.hair_coverage import estimate_default_hair, estimate_hair_mask
from mostgan.bust.hair_measurement import (
    CROWN_Y_MM,
    detect_visible_ears,
    extrapolate_along_rings,
    measure_hair,
)
from mostgan.bust.head_masks import HeadMasks
from mostgan.bust.neck import fit_neck
from mostgan.exemplars.side_bank import SideExemplar
from mostgan.imaging.arrays import smoothstep, to_float32
from mostgan.imaging.masks import compute_distance_transform

_UPPER_HEAD_Y_MM = 60

# Hair thickness at the front and the back, which the silhouette does not show.
_FRONT_THINNING, _FRONT_Z_MM = 0.2, (20, 80)
_BACK_THICKNESS_RATIO, _HIDDEN_EAR_EXTRA_RATIO, _BACK_Z_MM = 0.7, 0.1, (10, -70)
_MAX_BACK_THICKNESS_MM, _NAPE_EXTRA_THICKNESS_MM, _NAPE_Y_MM = 14, 20, (20, -60)
_MIN_OCCIPUT_THICKNESS_MM = 11
_OCCIPUT_Z_MM, _OCCIPUT_BOTTOM_Y_MM, _OCCIPUT_TOP_Y_MM = (0, -45), (-50, -10), (130, 70)
_DRAPE_TOP_Y_MM, _DRAPE_TAPER_Y_MM, _DRAPE_TAPER_SLOPE = 40, 20, 0.15
_HANGING_THRESHOLD, _MAX_HANGING_THICKNESS_MM = 0.3, 70
_MAX_THICKNESS_RATIO, _MAX_THICKNESS_MARGIN_MM = 1.2, 12  # relative to the mean on the upper head

# The hair's outline and the hairline.
_FRAYING_MARGIN_MM, _FRAYING_FRONT_Z_MM = 3.0, (60, 20)  # added because the renderer frays the hair's outline
_MM_PER_CELL = 2.6
_HAIRLINE_SLOPE, _HAIRLINE_SLOPE_PER_MM = 0.9, 0.02  # thicker hair rises more steeply
_HAIRLINE_SIGMA_CELLS, _THICKNESS_SIGMA_CELLS, _INTERIOR_SIGMA_CELLS = 2.5, 1.5, 5
_INTERIOR_DISTANCE_MM = (8, 35)
_POLE_ROW_COUNT = 6

_HEADWEAR_FACING_RANGE, _HEADWEAR_FRACTION_RANGE = (0, 0.3), (0.3, 0.6)

# The exemplar shapes the hair's profile, unless the photo shows headwear or hanging hair.
_EXEMPLAR_LOOSE_HAIR_RANGE, _EXEMPLAR_HEADWEAR_RANGE = (0.2, 0.6), (0.3, 0.1)
_EXEMPLAR_HAIR_SIGMA_CELLS, _EXEMPLAR_HAIR_MASK_RANGE, _EXEMPLAR_BACK_Z_MM = 3, (0.2, 0.95), (20, -30)


@dataclass(frozen=True, eq=False)
class BustSurface:
    """The bust's shape and the extent of its hair. The arrays are grid maps."""

    points: np.ndarray  # in head space
    hair_mask: np.ndarray  # 0 to 1, headwear included
    headwear_fraction: np.ndarray  # of `hair_mask`
    is_ear_visible: tuple[bool, bool]  # the image's left first
    loose_hair_weight: float  # 0 for hair that is short or tied, 1 for hair that hangs
    exemplar_weight: float  # 0 to 1: how far the hair's shape and texture come from the exemplar


def build_bust_surface(
    grid: BustGrid,
    head_masks: HeadMasks,
    vertices: np.ndarray,
    mask_prior: Tensor,
    neck_parameters: np.ndarray,
    exemplar: SideExemplar,
) -> BustSurface:
    """Build the surface on the mesh `vertices` (V, 3), given `HairGenerator.mask_prior` and the side bank's values."""
    axis_z, width_ratio, aspect_ratio = neck_parameters
    base_surface = fit_neck(grid, head_masks, grid.compute_base_surface(vertices), width_ratio)
    neck_offsets = compute_neck_offsets(grid, base_surface, axis_z, aspect_ratio)
    base_surface = apply_depth_offsets(head_masks.head, base_surface, neck_offsets)

    is_ear_visible = detect_visible_ears(head_masks)
    is_ear_hidden = np.repeat(np.logical_not(is_ear_visible), GRID_COLUMN_COUNT // 2)
    measured = measure_hair(grid, head_masks, base_surface)
    default_hair = estimate_default_hair(grid, head_masks, measured, is_ear_hidden, exemplar)
    hair_mask = estimate_hair_mask(grid, head_masks, base_surface, measured, default_hair.mask, mask_prior)
    thickness = _estimate_hair_thickness(
        grid, base_surface, measured.thickness_mm, default_hair.hanging_mask, is_ear_hidden
    )
    thickness = _taper_hair_thickness(grid, thickness, hair_mask, measured.outline_distance_mm)
    points = base_surface + thickness[..., None] * grid.hair_directions

    headwear_fraction = _estimate_headwear_fraction(grid, head_masks, points, hair_mask, measured.visibility)
    exemplar_weight = _compute_exemplar_weight(grid, headwear_fraction * hair_mask, default_hair.loose_weight)
    offsets = exemplar_weight * compute_hair_offsets(to_float32(points), exemplar.outline)
    offsets *= _compute_exemplar_mask(grid, hair_mask)
    points = apply_depth_offsets(head_masks.head, points, offsets)
    return BustSurface(points, hair_mask, headwear_fraction, is_ear_visible, default_hair.loose_weight, exemplar_weight)


def _estimate_hair_thickness(
    grid: BustGrid, base_surface: np.ndarray, measured: np.ndarray, hanging_mask: np.ndarray, is_ear_hidden: np.ndarray
) -> np.ndarray:
    """Return a grid map of the hair's thickness in mm, given the thickness `measured` on the silhouette."""
    _, y, z = grid.mean_points.transpose(2, 0, 1)
    max_back = np.maximum(
        _BACK_THICKNESS_RATIO * measured[y > CROWN_Y_MM].mean(),
        _MAX_BACK_THICKNESS_MM + _NAPE_EXTRA_THICKNESS_MM * smoothstep(y, *_NAPE_Y_MM),
    )
    back = np.minimum(measured * (_BACK_THICKNESS_RATIO + _HIDDEN_EAR_EXTRA_RATIO * is_ear_hidden), max_back)
    front = measured * (1 - _FRONT_THINNING * smoothstep(z, *_FRONT_Z_MM))
    occiput = (
        _MIN_OCCIPUT_THICKNESS_MM
        * smoothstep(z, *_OCCIPUT_Z_MM)
        * smoothstep(y, *_OCCIPUT_BOTTOM_Y_MM)
        * smoothstep(y, *_OCCIPUT_TOP_Y_MM)
    )
    thickness = np.maximum(front + (back - measured) * smoothstep(z, *_BACK_Z_MM), occiput)

    # Hanging hair falls almost vertically from the widest part of the head.
    radius = np.linalg.norm((base_surface - grid.ray_origins)[..., ::2], axis=2)
    taper = _DRAPE_TAPER_SLOPE * y * (y < _DRAPE_TAPER_Y_MM)
    draped = np.maximum.accumulate(np.where(y < _DRAPE_TOP_Y_MM, radius + thickness - taper, 0)) + taper - radius
    thickness = np.maximum(thickness, hanging_mask * draped)
    max_thickness = _MAX_THICKNESS_MARGIN_MM + _MAX_THICKNESS_RATIO * measured[y > _UPPER_HEAD_Y_MM].mean()
    return np.minimum(thickness, np.where(hanging_mask > _HANGING_THRESHOLD, _MAX_HANGING_THICKNESS_MM, max_thickness))


def _taper_hair_thickness(
    grid: BustGrid, thickness: np.ndarray, hair_mask: np.ndarray, outline_distance: np.ndarray
) -> np.ndarray:
    """Return `thickness` tapered to 0 at the edge of `hair_mask`, limited to `outline_distance`, and smoothed."""
    thickness = thickness + _FRAYING_MARGIN_MM * smoothstep(grid.mean_points[..., 2], *_FRAYING_FRONT_Z_MM)
    hairline_distance = compute_distance_transform(hair_mask < 0.5)
    hairline_distance_mm = blur_cylindrical(hairline_distance, _HAIRLINE_SIGMA_CELLS) * _MM_PER_CELL
    slope = _HAIRLINE_SLOPE + _HAIRLINE_SLOPE_PER_MM * thickness
    thickness *= np.tanh(hairline_distance_mm * slope / (thickness + 1))
    thickness = np.minimum(thickness, outline_distance + _FRAYING_MARGIN_MM)
    thickness = blur_cylindrical(to_float32(thickness), _THICKNESS_SIGMA_CELLS)
    interior_weight = smoothstep(hairline_distance_mm, *_INTERIOR_DISTANCE_MM)
    thickness += interior_weight * (blur_cylindrical(thickness, _INTERIOR_SIGMA_CELLS) - thickness)
    # The rings converge at the crown, so their thicknesses must too.
    pole = thickness[:_POLE_ROW_COUNT]
    pole += smoothstep(np.arange(_POLE_ROW_COUNT), _POLE_ROW_COUNT, 0)[:, None] * (pole.mean() - pole)
    return thickness


def _estimate_headwear_fraction(
    grid: BustGrid, head_masks: HeadMasks, points: np.ndarray, hair_mask: np.ndarray, visibility: np.ndarray
) -> np.ndarray:
    """Return a grid map: the fraction of `hair_mask` that is headwear, extrapolated from the visible `points`."""
    headwear, hair_or_headwear = head_masks.sample_maps(
        points, head_masks.headwear_mask, head_masks.hair_or_headwear_mask
    )
    facing = head_masks.compute_camera_z(grid.hair_directions)
    weight = smoothstep(facing, *_HEADWEAR_FACING_RANGE) * hair_or_headwear * hair_mask * visibility
    fraction = extrapolate_along_rings((headwear / (hair_or_headwear + 0.01))[..., None], weight)[..., 0]
    return np.maximum(smoothstep(fraction, *_HEADWEAR_FRACTION_RANGE), head_masks.is_veiled)


def _compute_exemplar_weight(grid: BustGrid, headwear_mask: np.ndarray, loose_hair_weight: float) -> float:
    headwear_coverage = headwear_mask[grid.mean_points[..., 1] > _UPPER_HEAD_Y_MM].mean()
    short_hair_weight = 1 - smoothstep(to_float32(loose_hair_weight), *_EXEMPLAR_LOOSE_HAIR_RANGE)
    return float(short_hair_weight * smoothstep(headwear_coverage, *_EXEMPLAR_HEADWEAR_RANGE))


def _compute_exemplar_mask(grid: BustGrid, hair_mask: np.ndarray) -> np.ndarray:
    """Return a grid map that is 1 where the exemplar may move the surface: on hair, and at the back of the head."""
    hair = smoothstep(blur_cylindrical(to_float32(hair_mask), _EXEMPLAR_HAIR_SIGMA_CELLS), *_EXEMPLAR_HAIR_MASK_RANGE)
    return np.maximum(hair, smoothstep(grid.mean_points[..., 2], *_EXEMPLAR_BACK_Z_MM))
