"""Redraw the synthesized pixels of a `RenderOutput`, at the resolution of its frames."""

import functools
from collections.abc import Collection
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from mostgan.imaging.arrays import smoothstep
from mostgan.imaging.crop import transform_points
from mostgan.imaging.region import ImageRegion
from mostgan.io.weights import load_network_or_bundled
from mostgan.refinement.conditioning import RefinerConditioning, blur_by_level
from mostgan.refinement.cropping import (
    MIN_BLUR_LEVEL,
    TWO_PASS_DENSITIES,
    UNIT_SQUARE,
    WorkingCrop,
    choose_crop,
    compose_affine_transforms,
    crop_frames,
    crop_levels,
    resample_bicubic,
)
from mostgan.refinement.network import FrameRefiner, FrameUpsampler
from mostgan.refinement.output import RenderOutput, SynthesizedRegion
from mostgan.render.filters import apply_affine_transform, invert_affine_transform
from mostgan.render.landmark_sketch import draw_landmark_sketches
from mostgan.runtime.devices import copy_to_device, prepare_for_inference

#: Where the shipped refiner beats the unrefined render; docs/benchmarks.md has the comparison.
REFINED_REGIONS = frozenset({SynthesizedRegion.EYES})
_NOISE_TILE_SIZE_PX = 512
_MAX_GRAIN_AMPLITUDE = 5.0  # of 255
_OPAQUE_ALPHA_RANGE = (240, 255)


class RefinerModels:
    """Loads each network on first use, so that an edit that synthesizes nothing does not wait for it."""

    def __init__(self, directory: Path, device: torch.device) -> None:
        self.directory, self.device = directory, device

    def _load_network(self, network_class: type[FrameRefiner]) -> FrameRefiner:
        network = load_network_or_bundled(network_class, self.directory)
        network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        return prepare_for_inference(network, self.device, low_precision=True)

    @functools.cached_property
    def refiner(self) -> FrameRefiner:
        return self._load_network(FrameRefiner)

    @functools.cached_property
    def upsampler(self) -> FrameRefiner:
        return self._load_network(FrameUpsampler)


def round_up_level(blur_level: Tensor) -> Tensor:
    """Convert a renderer's `blur_level` to the network's, which has no value between 0 and 1 except at an edge."""
    return blur_level.maximum((2 * blur_level).clamp(max=1))


@functools.lru_cache(4)
def _generate_noise_tile(seed: int) -> np.ndarray:
    return np.random.default_rng(seed).standard_normal((_NOISE_TILE_SIZE_PX, _NOISE_TILE_SIZE_PX), np.float32)


def _crop_noise(render: RenderOutput, region: ImageRegion) -> Tensor:
    """Return (B, 1, h, w), which is the same in every frame."""
    rows, columns = (np.arange(span.start, span.stop) % _NOISE_TILE_SIZE_PX for span in region.slices)
    noise = copy_to_device(_generate_noise_tile(render.seed)[np.ix_(rows, columns)], render.frames.device)
    return noise.expand(len(render.frames), 1, -1, -1)


def _run_networks(
    render: RenderOutput, levels: Tensor, crop: WorkingCrop, images: Tensor, models: RefinerModels
) -> Tensor:
    """Refine `images` (B, 3, h, w) from -1 to 1, which are `crop` at `crop.upscale_factor` times its size."""
    shape, is_one_pass = crop.region.shape, crop.upscale_factor == 1
    blur_level = round_up_level(crop_levels(render, levels, crop.matrix, shape))
    coarse = images if is_one_pass else functional.interpolate(images, shape, mode="bicubic", antialias=True)
    landmarks = apply_affine_transform(invert_affine_transform(crop.matrix), render.landmarks.mT).mT
    sketches = draw_landmark_sketches(landmarks, shape) * render.has_landmarks.view(-1, 1, 1, 1)
    conditioning = RefinerConditioning(
        guide=blur_by_level(coarse, blur_level),
        blur_level=blur_level,
        hole_mask=torch.zeros_like(blur_level),  # every renderer fills what it vacates
        sketch=copy_to_device(sketches, images.device) / 255,
        noise=_crop_noise(render, crop.region),
    )
    refined = models.refiner(conditioning)
    if is_one_pass:
        return refined
    enlarged = functional.interpolate(refined.clamp(-1, 1), scale_factor=2, mode="bicubic")
    blur_level = functional.interpolate(blur_level.clamp(max=1), scale_factor=2, mode="bilinear")
    guide = blur_by_level(images.lerp(enlarged, blur_level), blur_level)
    noise = _crop_noise(render, ImageRegion(*(2 * edge for edge in crop.region)))
    hole_mask, sketch = torch.zeros_like(blur_level), torch.zeros_like(guide)
    return models.upsampler(RefinerConditioning(guide, blur_level, hole_mask, sketch, noise))


@torch.no_grad()
def refine_frames(
    render: RenderOutput, models: RefinerModels, regions: Collection[SynthesizedRegion] = REFINED_REGIONS
) -> Tensor:
    """Return `render.frames` with the pixels of `regions` redrawn. All others, and any alpha, are unchanged."""
    levels = render.merge_levels(regions)
    if (crop := choose_crop(render, levels)) is None:
        return render.frames
    matrix = crop.matrix / (crop.upscale_factor, crop.upscale_factor, 1)
    height, width = (crop.upscale_factor * side for side in crop.region.shape)
    original = crop_frames(render.frames, matrix, (height, width))
    change = 127.5 * (_run_networks(render, levels, crop, original / 127.5 - 1, models).clamp(-1, 1) + 1) - original
    original_and_refined = torch.cat([original, original + change.mean(1, True).lerp(change, render.saturation)], 1)

    result, to_crop = render.frames.clone(), invert_affine_transform(matrix)
    corners = torch.from_numpy(transform_points(matrix, UNIT_SQUARE * (width, height)).round())
    for tile in ImageRegion.from_points(corners, 0, result.shape[1:]).iterate_tiles():
        to_frames, pixels = np.c_[np.eye(2), tile[:2]], tile.crop_frames(result).movedim(3, 1)
        color, blur_level = pixels[:, :3], crop_levels(render, levels, to_frames, tile.shape)
        tile_to_crop = compose_affine_transforms(to_crop, to_frames)
        low_pass, refined = resample_bicubic(original_and_refined, tile_to_crop, tile.shape).chunk(2, 1)
        opacity = ((blur_level - MIN_BLUR_LEVEL) / (1 - MIN_BLUR_LEVEL)).clamp(0, 1)
        if pixels.shape[1] == 4:
            opacity *= smoothstep(pixels[:, 3:].float(), *_OPAQUE_ALPHA_RANGE)
        if render.pixels_per_mm > TWO_PASS_DENSITIES[1]:
            # The frames have detail that the networks cannot resolve. Where edges may have moved, only its grain stays.
            detail = color - low_pass
            refined += detail.lerp(
                detail.clamp(-_MAX_GRAIN_AMPLITUDE, _MAX_GRAIN_AMPLITUDE), smoothstep(blur_level, 1, 2)
            )
        color.copy_(color.float().lerp_(refined, opacity).round_().clamp_(0, 255))
    return result
