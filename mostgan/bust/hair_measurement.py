"""Measure in the photo how thick the hair is around the head, and whether it covers the ears."""

from typing import NamedTuple

import cv2
import numpy as np

from mostgan.bust.grid import GRID_COLUMN_COUNT, GRID_ROW_COUNT, BustGrid
from mostgan.bust.head_masks import HeadMasks
from mostgan.core.landmark_indices import FACE_OVAL_INDICES
from mostgan.imaging.arrays import smoothstep, to_float32
from mostgan.imaging.filters import blur_array
from mostgan.imaging.inpainting import inpaint_pull_push

CROWN_Y_MM = 125.0  # above this, hair is on top of the head

# Samples along rays from the scalp.
_RAY_STRIDE_CELLS = 3
_RAY_STEP_MM = 3
_RAY_DISTANCES_MM = np.arange(0, 100, _RAY_STEP_MM, dtype=np.float32)
_INTERIOR_STEP_COUNT = 2  # the first samples always count as inside the person
_BEYOND_PHOTO_STEP_COUNT = 5  # by which hair is assumed to continue past the photo's edge
_PERSON_MASK_RANGE, _HAIR_MASK_RANGE = (0.35, 0.75), (0.4, 0.7)
_PRESENCE_THICKNESS_MM = (1, 6)
_PRESENCE_INSET_MM = 5

# The silhouette, where thickness can be measured.
_SILHOUETTE_FACING_RANGE = (0.4, 0.2)
_SILHOUETTE_DIRECTION_RANGE = (0.3, 0.6)  # of the sideways plus the upward component
_CROPPED_RAY_PENALTY = 0.9

# Extrapolation along the rings.
_MIRRORED_WEIGHT = 0.05
_RING_KERNEL_CONCENTRATION = 2.5  # of a von Mises kernel
_RING_SIGMA_CELLS = 1.5
_RING_WEIGHT_RANGE = (0, 0.3)

# Hair that hangs beside the face and neck.
_HANGING_TOP_Y_MM = -10
_HANGING_STEP_MM = 2
_HANGING_OFFSETS_MM = np.arange(40, 150, _HANGING_STEP_MM, dtype=np.float32)  # from the head's axis
_HANGING_REFERENCE_INDEX = 10  # a row is measured if the photo contains this sample
_MAX_HANGING_THICKNESS_MM = 55
_HANGING_SIGMA_CELLS = 5

# Ears, the image's left first.
_EAR_LANDMARKS = FACE_OVAL_INDICES[28], FACE_OVAL_INDICES[8]
_EAR_FACE_BORDER_MM = (1, 16)
_EAR_HALF_HEIGHT_MM = 22
_EAR_INWARD_MARGIN_PX = 8
_MIN_EAR_SKIN_RATIO = 0.14  # of skin to hair
_FAR_EAR_HIDDEN_YAW_DEGREES = 12
_FAR_CHEEK_BORDER_MM, _FAR_CHEEK_BAND_MM = (3, 25), (30, 25)
_MIN_FAR_HAIR_FRACTION = 0.7


class HairMeasurements(NamedTuple):
    """Grid maps that are measured on the base surface, and from there along `BustGrid.hair_directions`."""

    photo_mask: np.ndarray  # the hair and headwear in the photo, where the base surface projects
    visibility: np.ndarray  # 1 where the base surface projects onto the person in the photo
    thickness_mm: np.ndarray
    outline_distance_mm: np.ndarray  # to the person's outline in the photo
    presence: np.ndarray  # 0 to 1: whether there is any hair


def measure_hair(grid: BustGrid, head_masks: HeadMasks, base_surface: np.ndarray) -> HairMeasurements:
    """Measure the hair on the silhouette of `base_surface`, and extrapolate it around the head."""
    directions = grid.hair_directions
    outline_distance, thickness, cropping = _measure_along_rays(grid, head_masks, base_surface)
    visible_person = head_masks.valid_mask * (head_masks.person_mask > 0.5)
    photo_mask, visibility = head_masks.sample_maps(base_surface, head_masks.hair_or_headwear_mask, visible_person)
    inset_points = base_surface - _PRESENCE_INSET_MM * directions
    inset_mask = head_masks.sample_maps(inset_points, head_masks.hair_or_headwear_mask)[0]
    presence = np.maximum.reduce([smoothstep(thickness, *_PRESENCE_THICKNESS_MM), photo_mask, inset_mask])
    weight = (
        smoothstep(abs(head_masks.compute_camera_z(directions)), *_SILHOUETTE_FACING_RANGE)
        * smoothstep(abs(directions[..., 0]) + directions[..., 1], *_SILHOUETTE_DIRECTION_RANGE)
        * (1 - grid.face_mask)
        * (1 - _CROPPED_RAY_PENALTY * cropping)
    )
    thickness, presence = cv2.split(extrapolate_along_rings(np.dstack([thickness, presence]), weight))
    hanging_thickness = np.maximum(thickness, _measure_hanging_hair(grid, head_masks))
    thickness = np.where(grid.mean_points[..., 1] < _HANGING_TOP_Y_MM, hanging_thickness, thickness)
    return HairMeasurements(photo_mask, visibility, thickness, outline_distance, presence)


def extrapolate_along_rings(values: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Extrapolate the grid map `values` around each ring from where it has `weight`, or else from its mirror image."""
    weight = weight + _MIRRORED_WEIGHT * weight[:, ::-1]
    weighted = np.dstack([values * weight[..., None], weight]).astype(np.float32)
    weighted += _MIRRORED_WEIGHT * weighted[:, ::-1]
    columns = np.arange(GRID_COLUMN_COUNT)
    angles = (columns[:, None] - columns) * 2 * np.pi / GRID_COLUMN_COUNT
    kernel = to_float32(np.exp(_RING_KERNEL_CONCENTRATION * np.cos(angles) - _RING_KERNEL_CONCENTRATION))
    weighted = kernel @ blur_array(weighted, _RING_SIGMA_CELLS)
    value_sums, weight_sum = weighted[..., :-1], weighted[..., -1]
    return inpaint_pull_push(value_sums / (weight_sum[..., None] + 1e-6), smoothstep(weight_sum, *_RING_WEIGHT_RANGE))


def detect_visible_ears(head_masks: HeadMasks) -> tuple[bool, bool]:
    """Return whether each ear is uncovered, the image's left first. An ear behind the head copies the other."""
    if head_masks.is_veiled:
        return False, False
    columns = np.arange(head_masks.size_px)
    rows = columns[:, None]
    is_visible = []
    for side, landmark_index in zip((-1, 1), _EAR_LANDMARKS, strict=True):
        x, y = head_masks.landmarks[landmark_index]
        is_ear_region = (
            head_masks.select_face_border(*_EAR_FACE_BORDER_MM)
            & (abs(rows - y) * head_masks.mm_per_pixel < _EAR_HALF_HEIGHT_MM)
            & (side * (columns - x) > -_EAR_INWARD_MARGIN_PX)
        )
        skin_area = head_masks.skin_mask[is_ear_region].sum()
        hair_area = head_masks.hair_or_headwear_mask[is_ear_region].sum()
        is_visible.append(bool(skin_area + 1 > _MIN_EAR_SKIN_RATIO * hair_area))
    if abs(yaw := head_masks.head.angles[0]) > _FAR_EAR_HIDDEN_YAW_DEGREES:
        # Only hanging hair can be visible behind the far cheek.
        is_behind_cheek = (
            head_masks.select_face_border(*_FAR_CHEEK_BORDER_MM)
            & head_masks.select_band(*_FAR_CHEEK_BAND_MM)
            & (yaw * (columns - head_masks.neck_x) > 0)
        )
        hair_area = (head_masks.hair_or_headwear_mask * head_masks.valid_mask)[is_behind_cheek].sum()
        has_hanging_hair = hair_area > _MIN_FAR_HAIR_FRACTION * is_behind_cheek.sum()
        is_visible = [is_visible[yaw < 0]] * 2
        is_visible[yaw > 0] &= not has_hanging_hair
    return is_visible[0], is_visible[1]


def _measure_along_rays(
    grid: BustGrid, head_masks: HeadMasks, base_surface: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return grid maps: the mm to the person's outline, the mm to the end of the hair, and 1 where the photo crops."""
    cells = (slice(_RAY_STRIDE_CELLS // 2, None, _RAY_STRIDE_CELLS),) * 2
    points = base_surface[cells] + _RAY_DISTANCES_MM[:, None, None, None] * grid.hair_directions[cells]
    masks = head_masks.person_mask, head_masks.hair_or_headwear_mask, head_masks.valid_mask
    person, hair, valid = head_masks.sample_maps(points.reshape(len(points), -1, 3), *masks)
    person[:_INTERIOR_STEP_COUNT] = 1
    interior = np.minimum.accumulate(smoothstep(person, *_PERSON_MASK_RANGE))
    extended_valid = np.minimum.accumulate(np.maximum(valid, np.roll(valid, _BEYOND_PHOTO_STEP_COUNT, 0)))
    step_ends = _RAY_DISTANCES_MM[:, None] + _RAY_STEP_MM / 2
    outline_distance = _RAY_STEP_MM * interior.sum(0) - _RAY_STEP_MM
    thickness = (step_ends * smoothstep(hair, *_HAIR_MASK_RANGE) * interior * extended_valid).max(0)
    cropping = ((1 - valid) * interior).max(0)
    coarse = np.stack([outline_distance, thickness, cropping], 1).reshape(GRID_ROW_COUNT // _RAY_STRIDE_CELLS, -1, 3)
    return cv2.split(cv2.resize(coarse, (GRID_COLUMN_COUNT, GRID_ROW_COUNT)))


def _measure_hanging_hair(grid: BustGrid, head_masks: HeadMasks) -> np.ndarray:
    """Return a grid map: the total width in mm of the hair on each side at each height, not counting gaps."""
    offsets = _HANGING_OFFSETS_MM[:, None] * head_masks.head.rotation[0].numpy()
    ring_centers = to_float32([0, 1, 0]) * grid.mean_points[:, GRID_COLUMN_COUNT // 4, 1, None, None]
    widths = []
    for side in (-1, 1):
        points = ring_centers + side * offsets
        hair, valid = head_masks.sample_maps(points, head_masks.hair_or_headwear_mask, head_masks.valid_mask)
        is_measured = valid[:, _HANGING_REFERENCE_INDEX] > 0.5
        last_measured_rows = np.maximum.accumulate(np.arange(GRID_ROW_COUNT) * is_measured)
        widths.append(_HANGING_STEP_MM * hair.sum(1)[last_measured_rows])
    thickness = np.repeat(np.stack(widths, 1), GRID_COLUMN_COUNT // 2, 1).clip(max=_MAX_HANGING_THICKNESS_MM)
    return blur_array(thickness, _HANGING_SIGMA_CELLS)
