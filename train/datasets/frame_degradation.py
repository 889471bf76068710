"""Convert examples into training pairs for the frame refiner and upsampler, by simulating the defects of a render."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from mostgan.refinement.conditioning import (
    RefinerConditioning,
    blur_by_level,
    downsample_binomial,
    make_guide,
    resize_like,
)
from train.datasets.frame_blur_levels import Scenario, jitter_blur_level, sample_blur_level_and_holes
from train.datasets.frame_examples import AnnotationMaps, ExampleBatch, ExampleGroup
from train.datasets.per_image_sampler import PerImageSampler

_SCENARIO_PROBABILITIES = (0.3, 0.25, 0.34, 0.11)
_MIN_SIDE_VIEW_YAW_DEGREES = 35.0
_SIDE_VIEW_ROTATION_PROBABILITY = 0.5  # that `Scenario.ROTATION` replaces the scenario drawn for a side view
_SKETCH_PROBABILITY, _ROTATION_SKETCH_PROBABILITY = 0.92, 0.3

_EXPOSURE_RANGE, _WHITE_BALANCE_RANGE, _SATURATION_RANGE = (0.8, 1.08), (0.97, 1.03), (0.8, 1.15)
_COLOR_PROBABILITY = 0.98
_DEFOCUS_PROBABILITY, _DEFOCUS_LEVEL_RANGE = 0.08, (0.5, 1.6)
_SENSOR_NOISE_PROBABILITY, _SENSOR_NOISE_STD_RANGE, _SENSOR_CHROMA_NOISE_FRACTION = 0.1, (0.01, 0.05), 0.4

_FLATTENING_PROBABILITY, _FLATTENING_WEIGHT_RANGE = 0.45, (0.3, 1)
_FLATTENING_CELL_PX = 8
_CORE_MARGIN_PX = 8
_MAX_HAIR_NOISE_STD = 0.06
_BLOTCH_PROBABILITY, _BLOTCH_STRENGTH_RANGE = 0.6, (0.3, 1.2)
_FACE_BLOTCH_OCTAVES = ((0.09, 6, 1), (0.07, 16, 1), (0.03, 8, 3))  # the log gain's std, cell count and channel count
_ROTATION_BLOTCH_STD = 0.06
_FACE_LOG_GAIN_RANGE, _FACE_LOG_TINT_RANGE = (-0.1, 0.1), (-0.03, 0.03)
_FACE_MARGINS_PX = (-6, 3)
_SEAM_PROBABILITY, _MIN_SEAM_NOISE, _SEAM_OFFSET_RANGE = 0.3, 0.3, (-1.5, 1.5)
_COARSE_WARP_STD, _FINE_WARP_STD = 0.8, 0.5
_MAX_WARP_SCALE_CELLS = 0.25  # the unit of the warp's offsets, in cells of the guide
_SOFTENING_PROBABILITY, _MAX_SOFTENING_LEVEL = 0.4, 2
_MAX_RENDER_NOISE_STD, _RENDER_CHROMA_NOISE_FRACTION = 0.025, 0.3

_WHOLE_FRAME_UPSAMPLING_PROBABILITY = 0.6
_MAX_UPSAMPLER_NOISE_STD = 0.012
_UPSAMPLER_BLUR_PROBABILITY, _MAX_UPSAMPLER_BLUR_LEVEL = 0.5, 1.2


class TrainingPair(NamedTuple):
    conditioning: RefinerConditioning
    target: Tensor  # (B, 3, H, W)


def _jitter_colors(examples: ExampleBatch, sampler: PerImageSampler) -> list[Tensor]:
    """Return the target and the source, with the same random exposure, white balance and saturation."""
    gain = sampler.draw_uniform(*_EXPOSURE_RANGE) * sampler.draw_uniform(*_WHITE_BALANCE_RANGE, channel_count=3)
    saturation = sampler.draw_uniform(*_SATURATION_RANGE) * sampler.draw_flag(_COLOR_PROBABILITY)
    return [
        (gain * (images.mean(1, keepdim=True).lerp(images, saturation) + 1) - 1).clamp(-1, 1)
        for images in (examples.target, examples.source)
    ]


def _add_camera_defects(images: Tensor, is_enabled: Tensor, sampler: PerImageSampler) -> Tensor:
    """Randomly add defocus and sensor noise to `images` (B, 3, H, W) where `is_enabled` (B, 1, 1, 1)."""
    defocus_level = sampler.draw_flag(_DEFOCUS_PROBABILITY) * sampler.draw_uniform(*_DEFOCUS_LEVEL_RANGE) * is_enabled
    std = sampler.draw_flag(_SENSOR_NOISE_PROBABILITY) * sampler.draw_uniform(*_SENSOR_NOISE_STD_RANGE) * is_enabled
    noise = sampler.draw_noise(sampler.image_size)
    noise = noise + _SENSOR_CHROMA_NOISE_FRACTION * sampler.draw_noise(sampler.image_size, 3)
    return (blur_by_level(images, defocus_level) + std * noise).clamp(-1, 1)


def _flatten_skin_and_hair(
    images: Tensor, maps: AnnotationMaps, blur_level: Tensor, sampler: PerImageSampler
) -> Tensor:
    """Simulate the flat skin and hair of a render, with their sharp outlines, where `blur_level` exceeds 1."""
    is_coarse = (blur_level - 1).clamp(0, 1)
    outer_skin_mask = maps.skin_mask * (maps.core_distance / _CORE_MARGIN_PX - 1).clamp(0, 1)
    for mask in (outer_skin_mask, maps.hair_mask):
        cells = functional.avg_pool2d(torch.cat([images * mask, mask], 1), _FLATTENING_CELL_PX)
        color_sums, weights = resize_like(downsample_binomial(cells), mask).split([3, 1], 1)
        flat_colors = color_sums / weights.clamp(min=1e-3)
        hair_noise = sampler.draw_uniform(0, _MAX_HAIR_NOISE_STD) * maps.hair_mask * sampler.draw_noise(56)
        flat_mask = is_coarse * mask * sampler.draw_flag(_FLATTENING_PROBABILITY)
        images = images.lerp(flat_colors + hair_noise, flat_mask * sampler.draw_uniform(*_FLATTENING_WEIGHT_RANGE))
    return images


def _add_blotches(
    images: Tensor, maps: AnnotationMaps, active_mask: Tensor, scenario: Tensor, sampler: PerImageSampler
) -> Tensor:
    """Simulate the blotches of a transferred or anonymized face, and its tone that differs from the neck's."""
    log_gain = sum(std * sampler.draw_noise(cells, channels) for std, cells, channels in _FACE_BLOTCH_OCTAVES)
    log_gain = log_gain + sampler.draw_uniform(*_FACE_LOG_GAIN_RANGE)
    log_gain = log_gain + sampler.draw_uniform(*_FACE_LOG_TINT_RANGE, channel_count=3)
    log_gain = log_gain * sampler.draw_region(maps.face_distance, *_FACE_MARGINS_PX) * (scenario == Scenario.FACE)
    log_gain = log_gain + _ROTATION_BLOTCH_STD * sampler.draw_noise(10) * (scenario == Scenario.ROTATION)
    log_gain = log_gain * active_mask * sampler.draw_flag(_BLOTCH_PROBABILITY)
    return (images + 1) * (log_gain * sampler.draw_uniform(*_BLOTCH_STRENGTH_RANGE)).exp() - 1


def _warp_randomly(images: Tensor, blur_level: Tensor, sampler: PerImageSampler) -> Tensor:
    """Simulate geometry errors of up to a third of the guide's cell, and the seams of composited regions."""
    is_shifted = sampler.draw_noise(4) > _MIN_SEAM_NOISE
    seam_offsets = is_shifted * sampler.draw_uniform(*_SEAM_OFFSET_RANGE, 2) * sampler.draw_flag(_SEAM_PROBABILITY)
    offsets = _COARSE_WARP_STD * sampler.draw_noise(7, 2) + _FINE_WARP_STD * sampler.draw_noise(14, 2) + seam_offsets
    offsets_px = offsets * sampler.draw_uniform(0, _MAX_WARP_SCALE_CELLS) * 2**blur_level
    centers = torch.arange(sampler.image_size, device=images.device) + 0.5
    grid = (torch.stack(torch.meshgrid(centers, centers, indexing="xy")) + offsets_px) * (2 / sampler.image_size) - 1
    return functional.grid_sample(images, grid.permute(0, 2, 3, 1), "bilinear", "border", False)


def _simulate_defects(
    images: Tensor, maps: AnnotationMaps, blur_level: Tensor, scenario: Tensor, sampler: PerImageSampler
) -> Tensor:
    """Degrade `images` (B, 3, H, W) where `blur_level` (B, 1, H, W) is positive."""
    active_mask = blur_level.clamp(max=1)
    images = _flatten_skin_and_hair(images, maps, blur_level, sampler)
    images = _add_blotches(images, maps, active_mask, scenario, sampler)
    images = images.lerp(_warp_randomly(images, blur_level, sampler), active_mask)
    # Stretched and generated textures are softer than their blur level implies.
    softness = sampler.draw_flag(_SOFTENING_PROBABILITY) * sampler.draw_uniform() * active_mask
    images = images.lerp(blur_by_level(images, blur_level.clamp(max=_MAX_SOFTENING_LEVEL)), softness)
    noise = _RENDER_CHROMA_NOISE_FRACTION * sampler.draw_noise(56, 3) + sampler.draw_noise(112)
    return (images + sampler.draw_uniform(0, _MAX_RENDER_NOISE_STD) * noise * active_mask).clamp(-1, 1)


def make_refiner_pair(examples: ExampleBatch, generator: torch.Generator) -> TrainingPair:
    """Return a pair for each of `examples`. Those of `ExampleGroup.RENDERS` keep their blur levels and defects."""
    sampler, maps = PerImageSampler(examples.target, generator), examples.maps
    is_photo = examples.group == ExampleGroup.PHOTOS
    is_render = examples.group == ExampleGroup.RENDERS
    is_side_view = examples.yaw.view(-1, 1, 1, 1) > _MIN_SIDE_VIEW_YAW_DEGREES
    is_forced_rotation = is_side_view & (sampler.draw_flag(_SIDE_VIEW_ROTATION_PROBABILITY) > 0)
    scenario = sampler.draw_category(*_SCENARIO_PROBABILITIES).where(~is_forced_rotation, Scenario.ROTATION)
    scenario = scenario.where(is_photo, Scenario.FACE)

    blur_level, hole_mask = sample_blur_level_and_holes(maps, scenario, sampler)
    blur_level = jitter_blur_level(maps, sampler).where(is_render, blur_level)
    hole_mask = hole_mask * ~is_render

    target, source = _jitter_colors(examples, sampler)
    # The output must match the sharpness and the noise of the pixels that are kept.
    target = _add_camera_defects(target, is_photo & (scenario != Scenario.PERSON), sampler)
    source = target.lerp(source, blur_level.clamp(max=1) * (examples.group == ExampleGroup.PAIRS))
    source = _simulate_defects(source, maps, blur_level, scenario, sampler).where(is_photo, source)

    sketch_probability = torch.where(scenario == Scenario.ROTATION, _ROTATION_SKETCH_PROBABILITY, _SKETCH_PROBABILITY)
    sketch = examples.sketch * ((sampler.draw_uniform() < sketch_probability) | is_render)
    guide = make_guide(source, blur_level, hole_mask)
    noise = sampler.draw_noise(sampler.image_size)
    return TrainingPair(RefinerConditioning(guide, blur_level, hole_mask, sketch, noise), target)


def make_upsampler_pair(examples: ExampleBatch, generator: torch.Generator) -> TrainingPair:
    """Return a pair for each of `examples`, whose source is the target at half resolution, as from the refiner."""
    sampler = PerImageSampler(examples.target, generator)
    target, _ = _jitter_colors(examples, sampler)
    blur_level = (4 * sampler.draw_noise(3) + 1).clamp(0, 1)
    blur_level = blur_level.maximum(sampler.draw_flag(_WHOLE_FRAME_UPSAMPLING_PROBABILITY))
    downsampled = functional.interpolate(target, scale_factor=0.5, mode="bicubic", antialias=True)
    noise_std = sampler.draw_uniform(0, _MAX_UPSAMPLER_NOISE_STD)
    downsampled = downsampled + noise_std * functional.avg_pool2d(sampler.draw_noise(sampler.image_size), 2) * 2
    source = functional.interpolate(downsampled, scale_factor=2, mode="bicubic")
    is_blurred = sampler.draw_flag(_UPSAMPLER_BLUR_PROBABILITY)
    source = blur_by_level(source, is_blurred * sampler.draw_uniform(0, _MAX_UPSAMPLER_BLUR_LEVEL))
    guide = blur_by_level(target.lerp(source, blur_level), blur_level)
    hole_mask, sketch = torch.zeros_like(blur_level), torch.zeros_like(target)
    noise = sampler.draw_noise(sampler.image_size)
    return TrainingPair(RefinerConditioning(guide, blur_level, hole_mask, sketch, noise), target)
