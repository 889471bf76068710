from dataclasses import replace

import numpy as np
import torch

from mostgan import Edit
from mostgan.portrait import FaceOverrides
from mostgan.render.filters import upsample_lanczos


def test_upsampling_preserves_samples_and_interpolates_high_frequencies():
    def evaluate_wave(positions):
        return torch.sin(1.9 * positions)[:, None] * torch.cos(1.6 * positions)

    images = evaluate_wave(torch.arange(32.0))[None, None]
    upsampled = upsample_lanczos(images)
    assert torch.equal(upsampled[..., ::2, ::2], images)
    assert (upsampled[0, 0] - evaluate_wave(torch.arange(64) / 2))[8:-8, 8:-8].abs().max() < 0.04


def test_reshaped_face_preserves_grain(editor, closeup):
    noise = np.random.default_rng(0).normal(0, 8, (closeup.height, closeup.width, 1))
    portrait = editor.analyze(np.uint8((np.asarray(closeup) + noise).clip(0, 255)))
    (face,) = portrait.faces
    offsets = 0.02 * face.head.neutral_vertices
    result = editor.edit(replace(portrait, overrides={0: FaceOverrides(shape_offsets=offsets)}), Edit())
    x, y, width, height = face.box

    def measure_grain(image):
        return np.diff(np.float32(image)[y + height // 4 : y + 3 * height // 4, x : x + width, 1]).std()

    assert measure_grain(result) > 0.88 * measure_grain(portrait.photo.pixels)
