import numpy as np
import pytest
import torch

from mostgan.core.landmark_indices import CHIN_INDEX, IRIS_INDICES
from mostgan.editing.anonymization.anonymize import choose_replacements
from mostgan.editing.anonymization.glasses import GlassesStyle, draw_glasses


def add_glasses(editor, portrait, thickness, lens_darkness):
    pixels = portrait.photo.pixels.copy()
    draw_glasses(pixels, editor.prior, portrait.faces[0], GlassesStyle(thickness, lens_darkness, 17, 3, 0.1), 1)
    return pixels


@torch.no_grad()
def choose_style(editor, pixels, seed=0):
    return choose_replacements(editor.search(pixels), editor.models, seed, {}, ())[0].pseudonym.glasses


def test_bare_face_gets_no_glasses(editor, portrait):
    assert choose_style(editor, portrait.photo.pixels) is None


@pytest.mark.parametrize("lens_darkness", [0, 1])
def test_wearer_gets_glasses_of_the_same_type_in_a_random_shape(editor, portrait, lens_darkness):
    first, second = (choose_style(editor, add_glasses(editor, portrait, 1, lens_darkness), seed) for seed in (0, 1))
    assert first.thickness > 0.5 and first.lens_darkness == pytest.approx(lens_darkness, abs=0.1)
    assert first.half_height_mm != second.half_height_mm


def test_dark_lenses_cover_the_eyes_and_not_the_chin(editor, portrait):
    ratio = add_glasses(editor, portrait, 1, 1).mean(2) / (portrait.photo.pixels.mean(2) + 1)
    x, y = portrait.faces[0].landmarks[[230, 450, CHIN_INDEX], :2].astype(int).T  # below each eye
    assert ratio[y[:2], x[:2]].max() < 0.4 and ratio[y[2], x[2]] > 0.98


def test_clear_lenses_leave_the_irises_visible(editor, portrait):
    x, y = portrait.faces[0].landmarks[[iris[0] for iris in IRIS_INDICES], :2].astype(int).T
    difference = add_glasses(editor, portrait, 0, 0)[y, x] - portrait.photo.pixels[y, x].astype(int)
    assert np.abs(difference).max() < 25
