import cv2
import numpy as np
import pytest
import torch
from PIL import ImageDraw

from mostgan.bust.build import BustGeometry, build_bust
from mostgan.bust.grid import rasterize_side_silhouette
from mostgan.exemplars.side_view import SIDE_VIEW_SHAPE, project_side
from mostgan.imaging.crop import rasterize_convex_hull
from mostgan.imaging.filters import blur_array
from mostgan.imaging.masks import compute_distance_transform

FRAME_COLOR_RGB = (120, 0, 10)


@pytest.fixture(scope="module")
def geometry(editor, portrait):
    return BustGeometry(editor.bust_models, portrait.photo, portrait.faces[0], editor.detail(portrait))


@pytest.fixture(scope="module")
def glasses_portrait(editor, closeup, portrait):
    image = closeup.copy()
    draw = ImageDraw.Draw(image)
    left_iris, right_iris = portrait.faces[0].landmarks[[468, 473], :2]
    radius = 0.4 * np.linalg.norm(right_iris - left_iris)
    for x, y in (left_iris, right_iris):
        lens_box = (x - radius, y - 0.5 * radius, x + radius, y + 0.8 * radius)
        draw.rounded_rectangle(lens_box, 14, None, FRAME_COLOR_RGB, 5)
    draw.line((*(left_iris + (radius, -6)), *(right_iris - (radius, 6))), FRAME_COLOR_RGB, 6)
    return editor.analyze(image)


def test_exemplar_ear_aligns_with_mesh_ear(geometry):
    height, width = SIDE_VIEW_SHAPE
    ear_points = torch.from_numpy(geometry.grid.ear_binding @ geometry.head_vertices.numpy())
    silhouette = rasterize_side_silhouette(geometry.surface.points)
    is_ear = rasterize_convex_hull(project_side(ear_points).numpy() / height, height)[:, :width]
    log_luminance = cv2.resize(geometry.exemplar.log_skin.mean(2), silhouette.shape[::-1])
    contrast = abs(log_luminance - blur_array(log_luminance, 3))
    assert contrast[is_ear].mean() > 4 * contrast[(compute_distance_transform(is_ear) > 15) & silhouette].mean()


def test_temple_arms_are_added_only_if_glasses_are_detected(editor, portrait, glasses_portrait):
    network = editor.models.trait_network

    def count_frame_pixels(source):
        side_textures = editor.bust(source).side_textures.numpy()
        return (side_textures[..., 0] > 3 * side_textures[..., 1] + 20).sum()

    def detect_glasses(source):
        return network.estimate_traits(source.photo.pixels, source.faces[0].landmarks).has_glasses

    assert count_frame_pixels(portrait) < 20 and count_frame_pixels(glasses_portrait) > 400
    assert not detect_glasses(portrait) and detect_glasses(glasses_portrait)


def test_short_hair_selects_exemplar_without_tied_hair(geometry):
    assert not geometry.exemplar.is_tied


def test_exemplar_highlights_are_not_white_on_fair_hair(editor, portrait):
    red, _, _, hair_mask, _ = editor.bust(portrait).side_textures.numpy().transpose(2, 0, 1)
    assert (red[hair_mask > 0.9] > 245).mean() < 0.002


def test_hair_card_is_opaque_at_a_partial_exemplar_weight(editor, portrait, monkeypatch):
    max_opacities = []
    for weight in (1.0, 0.6):
        monkeypatch.setattr("mostgan.bust.geometry._compute_exemplar_weight", lambda *_, weight=weight: weight)
        bust = build_bust(editor.bust_models, portrait.photo, portrait.faces[0], editor.detail(portrait))
        max_opacities.append(bust.hair_card_textures[0][..., 3].max().item())
    assert max_opacities == pytest.approx([1, 1], abs=0.1)
