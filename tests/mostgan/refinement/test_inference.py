from dataclasses import replace

import cv2
import numpy as np
import pytest
import torch

from mostgan.refinement.inference import refine_frames
from mostgan.refinement.output import RenderOutput, SynthesizedRegion


class InvertingModels:
    """Stub networks: the refiner negates its guide, and the upsampler returns its guide unchanged."""

    @staticmethod
    def refiner(conditioning):
        return conditioning.guide * (1 - 2 * conditioning.blur_level.clamp(max=1))

    @staticmethod
    def upsampler(conditioning):
        return conditioning.guide


def make_square_render(pixels_per_mm, degrees, channel_count=3):
    """Return a render of value 60, in which a square of 60 mm around the image's center is synthesized."""
    size = round(200 * pixels_per_mm)
    levels = torch.zeros(1, 1, 100, 100)
    levels[..., 35:65, 35:65] = 2
    matrix = cv2.getRotationMatrix2D((0, 0), degrees, 2 * pixels_per_mm)
    matrix[:, 2] = size / 2 - matrix[:, :2] @ (50, 50)
    frames = torch.full((1, size, size, channel_count), 60, dtype=torch.uint8)
    landmarks, has_landmarks = torch.zeros(1, 478, 2), torch.tensor([False])
    return RenderOutput(frames, {SynthesizedRegion.FACE: levels}, landmarks, has_landmarks, matrix, pixels_per_mm)


@pytest.mark.parametrize("degrees", [0, 10, 50, 180])
@pytest.mark.parametrize("pixels_per_mm", [0.4, 1, 1.4, 2, 5])
def test_only_synthesized_pixels_are_refined(pixels_per_mm, degrees):
    render = make_square_render(pixels_per_mm, degrees)
    result = refine_frames(render, InvertingModels, {SynthesizedRegion.FACE})[0].numpy()
    radius_mm = np.hypot(*(np.indices(result.shape[:2]) + 0.5 - len(result) / 2)) / pixels_per_mm
    assert (result[radius_mm > 46] == 60).all()
    assert abs(result[radius_mm < 18].astype(int) - 195).max() <= 1
    assert (render.frames == 60).all()


def test_disabled_or_out_of_bounds_region_returns_input_frames():
    render = make_square_render(1, 0)
    assert refine_frames(render, InvertingModels, {SynthesizedRegion.EYES}) is render.frames
    out_of_bounds_render = replace(render, crop_transform=render.crop_transform + [(0, 0, 500)])
    assert refine_frames(out_of_bounds_render, InvertingModels, {SynthesizedRegion.FACE}) is render.frames


def test_transparent_pixels_keep_color_and_alpha():
    render = make_square_render(1, 0, channel_count=4)
    render.frames[0, :, 100:, 3] = 255
    result = refine_frames(render, InvertingModels, {SynthesizedRegion.FACE})[0]
    assert torch.equal(result[..., 3], render.frames[0, ..., 3]) and (result[:, :100] == 60).all()
    assert (result[95:105, 112:120, :3] > 180).all()
