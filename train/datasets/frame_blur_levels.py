"""Sample the blur level maps and hole masks that the frame refiner is trained to handle."""

from enum import IntEnum

import torch
from torch import Tensor
from torch.nn import functional

from mostgan.refinement.conditioning import MAX_BLUR_LEVEL, resize_like
from train.datasets.frame_examples import AnnotationMaps
from train.datasets.per_image_sampler import PerImageSampler


class Scenario(IntEnum):
    FACE = 0  # a transferred or anonymized face
    PERSON = 1  # a sample
    ROTATION = 2  # all of the head except the middle of the face, and holes in the background
    LOCAL = 3  # an opened mouth, or scattered patches


class _PatchType(IntEnum):
    """The regions of `Scenario.LOCAL`."""

    SCATTERED = 0
    FEATURES = 1
    MOUTH = 2
    HOLES = 3


_PATCH_TYPE_PROBABILITIES = (0.2, 0.35, 0.3, 0.15)

# The ranges of the random margin around each annotated region.
_FACE_MARGINS_PX = (0, 14)
_CORE_MARGINS_PX = (0, 24)
_FEATURE_MARGINS_PX = (3, 7)
_PERSON_MARGINS_PX = (4, 14)
_MOUTH_MARGINS_PX = (1, 5)
_DISOCCLUSION_INNER_MARGINS_PX, _DISOCCLUSION_OUTER_MARGINS_PX = (1, 5), (12, 55)
_RENDER_FACE_MARGINS_PX = (4, 10)

# The probabilities of the blur levels, from level 0 up.
_FACE_LEVEL_PROBABILITIES = (0, 0.2, 0.4, 0.33, 0.07)
_OUTER_LEVEL_PROBABILITIES = (0, 0.1, 0.37, 0.41, 0.12)
_CORE_LEVEL_PROBABILITIES = (0.6, 0.28, 0.12)
_DISOCCLUSION_LEVEL_PROBABILITIES = (0, 0, 0, 0.5, 0.5)
_FEATURE_LEVEL_OFFSET_PROBABILITIES = (0.2, 0.6, 0.2)  # of -1, 0 and 1
_MAX_SAMPLE_FACE_LEVEL = 3
_MIN_PATCH_LEVEL = 2
_HOLE_BORDER_LEVEL = 2

_COARSER_HAIR_PROBABILITY = 0.25
_COARSER_PATCH_PROBABILITY = 0.2
_KEPT_HAIR_PROBABILITY = 0.4  # in `Scenario.FACE`
_WHOLE_FRAME_PROBABILITY = 0.35  # in `Scenario.PERSON`
_WHOLE_HEAD_PROBABILITY, _TORSO_PROBABILITY, _DISOCCLUSION_PROBABILITY = 0.5, 0.4, 0.7  # in `Scenario.ROTATION`
_DISOCCLUSION_HOLE_PROBABILITY = 0.5  # otherwise the renderer's inpainting is the guide
_HEAD_MASK_CELL_PX = 14
_MIN_HOLE_NOISE = 0.8

_RAISED_LEVEL_PROBABILITY, _LOWERED_LEVEL_PROBABILITY, _ADDED_FACE_PROBABILITY = 0.3, 0.25, 0.4  # for renders


def _sample_scenario_levels(maps: AnnotationMaps, sampler: PerImageSampler) -> tuple[dict[Scenario, Tensor], Tensor]:
    """Return a blur level (B, 1, H, W) for each scenario, and the `_PatchType` (B, 1, 1, 1) of the local one."""
    face_mask = sampler.draw_region(maps.face_distance, *_FACE_MARGINS_PX)
    core_mask = sampler.draw_region(maps.core_distance, *_CORE_MARGINS_PX)
    feature_mask = sampler.draw_region(maps.feature_distance, *_FEATURE_MARGINS_PX)
    person_mask = sampler.draw_region(maps.person_distance, *_PERSON_MARGINS_PX)

    face_level = sampler.draw_category(*_FACE_LEVEL_PROBABILITIES)
    feature_offset = sampler.draw_category(*_FEATURE_LEVEL_OFFSET_PROBABILITIES) - 1
    face_level = (face_level + feature_mask * feature_offset).clamp(1, MAX_BLUR_LEVEL)
    outer_level = sampler.draw_category(*_OUTER_LEVEL_PROBABILITIES)
    body_level = (outer_level + maps.hair_mask * sampler.draw_flag(_COARSER_HAIR_PROBABILITY)).clamp(max=MAX_BLUR_LEVEL)

    head_cells = functional.avg_pool2d(maps.skin_mask + maps.hair_mask, _HEAD_MASK_CELL_PX)
    head_mask = (4 * resize_like(head_cells, face_mask)).clamp(max=1).maximum(face_mask)
    rotated_mask = (3 * sampler.draw_noise(3) + 1.5).clamp(0, 1).maximum(sampler.draw_flag(_WHOLE_HEAD_PROBABILITY))
    rotated_mask = rotated_mask * head_mask.maximum(person_mask * sampler.draw_flag(_TORSO_PROBABILITY))

    patch_type = sampler.draw_category(*_PATCH_TYPE_PROBABILITIES)
    patch_mask = (4 * sampler.draw_noise(5) - 1).clamp(0, 1) * (patch_type == _PatchType.SCATTERED)
    patch_mask += feature_mask * (patch_type == _PatchType.FEATURES)
    patch_mask += sampler.draw_region(maps.mouth_distance, *_MOUTH_MARGINS_PX) * (patch_type == _PatchType.MOUTH)

    kept_hair_mask = maps.hair_mask * sampler.draw_flag(_KEPT_HAIR_PROBABILITY)
    sample_mask = person_mask.maximum(sampler.draw_flag(_WHOLE_FRAME_PROBABILITY))
    core_level = sampler.draw_category(*_CORE_LEVEL_PROBABILITIES)
    patch_level = outer_level.clamp(min=_MIN_PATCH_LEVEL) + sampler.draw_flag(_COARSER_PATCH_PROBABILITY)
    levels = {
        Scenario.FACE: face_mask * face_level * (1 - kept_hair_mask),
        Scenario.PERSON: body_level.lerp(face_level.clamp(max=_MAX_SAMPLE_FACE_LEVEL), face_mask) * sample_mask,
        Scenario.ROTATION: (rotated_mask * body_level).lerp(core_level, core_mask),
        Scenario.LOCAL: patch_level.clamp(max=MAX_BLUR_LEVEL) * patch_mask,
    }
    return levels, patch_type


def sample_blur_level_and_holes(
    maps: AnnotationMaps, scenario: Tensor, sampler: PerImageSampler
) -> tuple[Tensor, Tensor]:
    """Return the blur level and the hole mask, each (B, 1, H, W), for each image's `scenario` (B, 1, 1, 1)."""
    levels, patch_type = _sample_scenario_levels(maps, sampler)
    blur_level = torch.stack([level * (scenario == key) for key, level in levels.items()]).sum(0)

    is_in_ring = maps.person_distance > sampler.draw_uniform(*_DISOCCLUSION_INNER_MARGINS_PX)
    is_in_ring &= maps.person_distance < sampler.draw_uniform(*_DISOCCLUSION_OUTER_MARGINS_PX)
    is_disoccluded = is_in_ring & (sampler.draw_noise(3) > 0) & (scenario == Scenario.ROTATION)
    disocclusion_mask = is_disoccluded * sampler.draw_flag(_DISOCCLUSION_PROBABILITY)
    hole_mask = disocclusion_mask * sampler.draw_flag(_DISOCCLUSION_HOLE_PROBABILITY)
    has_local_holes = (scenario == Scenario.LOCAL) & (patch_type == _PatchType.HOLES)
    hole_mask = hole_mask + (sampler.draw_noise(6) > _MIN_HOLE_NOISE) * has_local_holes

    disocclusion_level = sampler.draw_category(*_DISOCCLUSION_LEVEL_PROBABILITIES)
    blur_level = blur_level.maximum(functional.avg_pool2d(disocclusion_mask, 5, 1, 2) * disocclusion_level)
    return blur_level.maximum(_HOLE_BORDER_LEVEL * functional.max_pool2d(hole_mask, 5, 1, 2)), hole_mask


def jitter_blur_level(maps: AnnotationMaps, sampler: PerImageSampler) -> Tensor:
    """Return the blur level (B, 1, H, W) that a render requested, often raised or lowered by 1."""
    level = maps.blur_level + maps.blur_level.clamp(max=1) * sampler.draw_flag(_RAISED_LEVEL_PROBABILITY)
    level = level - (maps.blur_level - 1).clamp(0, 1) * sampler.draw_flag(_LOWERED_LEVEL_PROBABILITY)
    face_mask = sampler.draw_region(maps.face_distance, *_RENDER_FACE_MARGINS_PX)
    return level.maximum(face_mask * sampler.draw_flag(_ADDED_FACE_PROBABILITY)).clamp(max=MAX_BLUR_LEVEL)
