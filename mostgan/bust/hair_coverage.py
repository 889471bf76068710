"""Estimate where hair covers the bust: from the photo where that shows it, and from priors elsewhere."""

from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor

from mostgan.bust.grid import GRID_COLUMN_COUNT, GRID_ROW_COUNT, BustGrid, blur_cylindrical
from mostgan.bust.hair_measurement import CROWN_Y_MM, HairMeasurements
from mostgan.bust.head_masks import HeadMasks
from mostgan.exemplars.side_bank import SIDE_EXEMPLAR_SCALE, SideExemplar
from mostgan.exemplars.side_view import to_side_pixels
from mostgan.hair.mask_propagation import propagate_hair_mask
from mostgan.imaging.arrays import smoothstep, to_float32
from mostgan.imaging.filters import blur_array
from mostgan.imaging.masks import compute_distance_transform
from mostgan.imaging.sampling import sample_array

# Default hair on the scalp.
_CERTAIN_HAIR_MASK_RANGE = (0.5, 0.9)
_MIN_HAIR_AREA_MM2 = (150, 400)
_MIN_CROWN_HAIR_AREA_MM2 = (1800, 2600)  # the outline of a bald scalp is segmented as less hair than this
_MIN_CROWN_VISIBILITY = 0.05
_CROWN_PRESENCE_RANGE, _SIDE_PRESENCE_RANGE = (0.3, 0.45), (0.15, 0.3)
_SIDE_MIN_Y_MM, _SIDE_MAX_Y_MM, _SIDE_HALF_DEPTH_MM = 35, 75, 30
_EXEMPLAR_SIGMA_PX = 3
_FULL_SCALP_Y_MM = (95, 110)
_BALDNESS_EDGE_Y_MM, _BALDNESS_EDGE_SLOPE, _BALDNESS_EDGE_CURVATURE_PER_MM = (72, 52), 0.15, 0.002

# Default hanging hair. Its front edge is a line in the side view: its z at the height of the ear, and its slope.
_HANGING_TOP_Y_MM, _NAPE_Y_MM, _EAR_Y_MM = -25, -50, 15
_HANGING_SIGMA_CELLS = 2
_HANGING_THICKNESS_MM, _OVER_EAR_THICKNESS_MM = (5, 14), (6, 14)
_SYMMETRIC_BACK_Z_MM = (-20, -45)
_OVER_EAR_EDGE_Z_MM, _OVER_EAR_EDGE_SLOPE = 36, 0.35
_BEHIND_EAR_EDGE_Z_MM, _BEHIND_EAR_EDGE_SLOPE = -34, 0.1
_HANGING_EDGE_FADE_MM = (5, -5)

# Default veil. Its front edge advances below the chin.
_VEIL_FRONT_Z_MM, _VEIL_FOREHEAD_Y_MM = (52, 42), (70, 85)
_VEIL_CHIN_Y_MM, _VEIL_CHIN_SLOPE = -70, 0.5

# Confidence in the photo's mask. "Facing" is the component of a unit vector toward the camera.
_SCALP_FACING_RANGE, _FACE_FACING_RANGE, _TEMPLE_FACING_RANGE = (0.3, 0.55), (0.1, 0.3), (0.9, 0.8)
_FACE_BACK_Z_MM, _LOWER_FACE_BACK_Z_MM = (45, 60), (55, 70)
_TEMPLE_X_MM, _TEMPLE_TOP_Y_MM, _TEMPLE_FRONT_Z_MM = (42, 58), (100, 80), (72, 60)
_NECK_TOP_Y_MM, _NECK_TOP_SLOPE, _JAW_Y_MM = (-30, -10), 0.6, -40
_FAR_SIDE_X_MM = (25, 5)

# Postprocessing.
_MAX_PROPAGATION_THICKNESS_MM = 20
_ISLAND_THRESHOLD, _MAX_ISLAND_AREA_CELLS, _ISLAND_MARGIN_CELLS = 0.35, 250, (5, 2)
_CONFIDENCE_SIGMA_CELLS, _CONFIDENCE_RANGE = 2, (0.6, 0.95)
_OBSERVED_SIGMA_CELLS, _INFERRED_SIGMA_CELLS, _INFERRED_MASK_RANGE = 0.8, 2.2, (0.3, 0.75)


class HairCoverage(NamedTuple):
    """The extent of the hair and headwear on the grid."""

    mask: np.ndarray  # a grid map, 0 to 1
    hanging_mask: np.ndarray  # a grid map, 1 where hair hangs freely
    loose_weight: float  # 0 for hair that is short or tied, 1 for hair that hangs


def estimate_default_hair(
    grid: BustGrid, head_masks: HeadMasks, measured: HairMeasurements, is_ear_hidden: np.ndarray, exemplar: SideExemplar
) -> HairCoverage:
    """Return the typical coverage of hair like the `measured`. `is_ear_hidden` has one value per grid column."""
    _, y, z = grid.mean_points.transpose(2, 0, 1)
    if head_masks.is_veiled:
        veil = smoothstep(z + _VEIL_CHIN_SLOPE * (y - _VEIL_CHIN_Y_MM).clip(max=0), *_VEIL_FRONT_Z_MM)
        return HairCoverage(np.maximum(veil, smoothstep(y, *_VEIL_FOREHEAD_Y_MM)), np.ones_like(y), 1.0)

    crown_weight, side_weight = _estimate_hair_presence(grid, head_masks, measured.presence)
    exemplar_positions = SIDE_EXEMPLAR_SCALE * to_side_pixels(np.dstack([z, y]))
    scalp = sample_array(blur_array(exemplar.hair_mask, _EXEMPLAR_SIGMA_PX), exemplar_positions)
    scalp = np.maximum(scalp, smoothstep(y, *_FULL_SCALP_Y_MM))
    warped_y = y + _BALDNESS_EDGE_CURVATURE_PER_MM * z.clip(max=0) ** 2 - _BALDNESS_EDGE_SLOPE * z
    scalp *= crown_weight + (side_weight - crown_weight) * smoothstep(warped_y, *_BALDNESS_EDGE_Y_MM)

    # Hair hangs as far down as it is visible beside the face and neck without a gap.
    blurred_thickness = blur_cylindrical(measured.thickness_mm, _HANGING_SIGMA_CELLS)
    hanging = np.where(y > _HANGING_TOP_Y_MM, 1, smoothstep(blurred_thickness, *_HANGING_THICKNESS_MM))
    hanging = np.maximum(hanging, hanging[:, ::-1] * smoothstep(z, *_SYMMETRIC_BACK_Z_MM))
    hanging = np.minimum.accumulate(hanging) * side_weight
    nape_row = np.abs(y[:, 0] - _NAPE_Y_MM).argmin()
    hanging *= np.maximum(hanging[nape_row], is_ear_hidden * smoothstep(measured.thickness_mm, *_OVER_EAR_THICKNESS_MM))
    edge_z = np.where(
        is_ear_hidden,
        _OVER_EAR_EDGE_Z_MM + _OVER_EAR_EDGE_SLOPE * (y - _EAR_Y_MM),
        _BEHIND_EAR_EDGE_Z_MM + _BEHIND_EAR_EDGE_SLOPE * (y - _EAR_Y_MM).clip(max=0),
    )
    mask = np.maximum(scalp, hanging * smoothstep(z - edge_z, *_HANGING_EDGE_FADE_MM))
    return HairCoverage(mask, hanging, float(hanging[nape_row].mean()))


def estimate_hair_mask(
    grid: BustGrid,
    head_masks: HeadMasks,
    base_surface: np.ndarray,
    measured: HairMeasurements,
    default_mask: np.ndarray,
    mask_prior: Tensor,
) -> np.ndarray:
    """Return a grid map: the `measured` mask, its mirror image and `default_mask`, refined with `mask_prior`."""
    observed = measured.photo_mask
    confidence = _compute_hair_confidence(grid, head_masks, measured.visibility)
    mirrored_weight = confidence[:, ::-1] * (1 - confidence) * head_masks.mirroring_weight
    default_weight = 1 - confidence - mirrored_weight
    mask = to_float32(confidence * observed + mirrored_weight * observed[:, ::-1] + default_weight * default_mask)
    confidence = to_float32(confidence + mirrored_weight)
    if default_mask.max() > 0.5 and not head_masks.is_veiled:
        extrusion = mask * np.minimum(measured.thickness_mm, _MAX_PROPAGATION_THICKNESS_MM)
        surface = base_surface + extrusion[..., None] * grid.hair_directions
        mask = _propagate_mask(grid, head_masks, surface, mask, confidence, mask_prior)
    mask = _remove_islands(mask)
    confidence = smoothstep(blur_cylindrical(confidence, _CONFIDENCE_SIGMA_CELLS), *_CONFIDENCE_RANGE)
    inferred = smoothstep(blur_cylindrical(mask, _INFERRED_SIGMA_CELLS), *_INFERRED_MASK_RANGE)
    return confidence * blur_cylindrical(mask, _OBSERVED_SIGMA_CELLS) + (1 - confidence) * inferred


def _estimate_hair_presence(grid: BustGrid, head_masks: HeadMasks, presence: np.ndarray) -> tuple[float, float]:
    """Return the weights of hair on the crown and on the sides, which a bald head may still have."""
    _, y, z = grid.mean_points.transpose(2, 0, 1)
    certain_hair = smoothstep(head_masks.hair_or_headwear_mask * head_masks.valid_mask, *_CERTAIN_HAIR_MASK_RANGE)
    area_mm2 = certain_hair.sum() * head_masks.mm_per_pixel**2
    area_weight = smoothstep(area_mm2, *_MIN_HAIR_AREA_MM2)
    crown_visibility = head_masks.sample_maps(grid.mean_points[y > CROWN_Y_MM], head_masks.valid_mask).mean()
    uncropped_area_mm2 = area_mm2 / max(crown_visibility, _MIN_CROWN_VISIBILITY)
    crown_area_weight = area_weight * smoothstep(uncropped_area_mm2, *_MIN_CROWN_HAIR_AREA_MM2)
    is_side = (y > _SIDE_MIN_Y_MM) & (y < _SIDE_MAX_Y_MM) & (abs(z) < _SIDE_HALF_DEPTH_MM)
    crown_weight = crown_area_weight * smoothstep(presence[y > CROWN_Y_MM].mean(), *_CROWN_PRESENCE_RANGE)
    side_weight = area_weight * smoothstep(presence[is_side].mean(), *_SIDE_PRESENCE_RANGE)
    return crown_weight, np.maximum(crown_weight, side_weight)


def _compute_hair_confidence(grid: BustGrid, head_masks: HeadMasks, visibility: np.ndarray) -> np.ndarray:
    """Return a grid map, 0 to 1: how reliably the photo's mask tells whether a point is hair."""
    x, y, z = grid.mean_points.transpose(2, 0, 1)
    facing = head_masks.compute_camera_z(grid.hair_directions)
    face_confidence = grid.face_mask * smoothstep(z, *_FACE_BACK_Z_MM) * smoothstep(facing, *_FACE_FACING_RANGE)
    confidence = visibility * np.maximum(smoothstep(facing, *_SCALP_FACING_RANGE), face_confidence)
    # Flat hair appears beside the temple in the photo, although it grows well behind it.
    temple = (
        smoothstep(facing, *_TEMPLE_FACING_RANGE)
        * smoothstep(abs(x), *_TEMPLE_X_MM)
        * smoothstep(y, *_TEMPLE_TOP_Y_MM)
        * smoothstep(z, *_TEMPLE_FRONT_Z_MM)
    )
    confidence *= 1 - temple
    # Hair that overlaps the neck hangs in front of it.
    confidence *= smoothstep(y + _NECK_TOP_SLOPE * abs(x) * (y > _JAW_Y_MM), *_NECK_TOP_Y_MM)
    confidence *= smoothstep(x * np.sign(head_masks.head.angles[0]) * head_masks.mirroring_weight, *_FAR_SIDE_X_MM)
    return np.maximum(confidence, grid.face_mask * smoothstep(z, *_LOWER_FACE_BACK_Z_MM) * (y < 0))


def _propagate_mask(
    grid: BustGrid,
    head_masks: HeadMasks,
    surface: np.ndarray,
    mask: np.ndarray,
    confidence: np.ndarray,
    mask_prior: Tensor,
) -> np.ndarray:
    """Run `propagate_hair_mask` on a subsampling of `surface`, and add its upsampled correction to `mask`."""
    cells, triangles = grid.build_coarse_mesh()
    points, initial, fixed = (torch.tensor(image[cells]).float().flatten(0, 1) for image in (surface, mask, confidence))
    crop_size_mm = head_masks.size_px * head_masks.mm_per_pixel
    correction = propagate_hair_mask(mask_prior, points, triangles, initial, fixed, crop_size_mm) - initial
    upsampled = cv2.resize(correction.view(mask[cells].shape).numpy(), (GRID_COLUMN_COUNT, GRID_ROW_COUNT))
    return (mask + upsampled).clip(0, 1)


def _remove_islands(mask: np.ndarray) -> np.ndarray:
    """Return `mask` without its small connected components, such as a strand on a cheek."""
    _, labels, statistics, _ = cv2.connectedComponentsWithStats((mask > _ISLAND_THRESHOLD).astype(np.uint8))
    is_kept = (labels > 0) & (statistics[labels, cv2.CC_STAT_AREA] > _MAX_ISLAND_AREA_CELLS)
    return to_float32(mask * smoothstep(compute_distance_transform(is_kept), *_ISLAND_MARGIN_CELLS))
