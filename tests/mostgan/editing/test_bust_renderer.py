"""Rotations that are large enough to render the bust."""

import itertools
from dataclasses import replace

import numpy as np
import pytest

from mostgan import Edit
from mostgan.core.landmark_indices import CHIN_INDEX
from mostgan.imaging.crop import rasterize_convex_hull
from mostgan.imaging.masks import compute_distance_transform
from mostgan.perception.segmentation import PERSON_MASK_CHANNEL, SKIN_MASK_CHANNEL


def render_at_yaw(editor, portrait, yaw, max_side=256, **settings):
    return np.asarray(editor.edit(portrait, Edit(yaw=yaw, **settings), max_side=max_side)).astype(int)


@pytest.mark.parametrize("yaw", [-85, -55, 55, 85])
def test_large_yaw_renders_one_face_at_requested_angle(editor, portrait, yaw):
    (face,) = editor.analyze(editor.edit(portrait, Edit(yaw=yaw, absolute=True))).faces
    assert face.yaw == pytest.approx(yaw, abs=15)


def test_neck_twists_only_at_its_base(editor, portrait):
    bust = editor.bust(portrait)
    total_weights, y_mm = bust.skinning_weights + bust.twist_weights, bust.points[:, 1]
    is_upper_neck = (y_mm > -75) & (y_mm < -60) & (bust.points[:, 2] > -10)
    assert total_weights[is_upper_neck].min() > 0.95 > bust.skinning_weights[is_upper_neck].min()
    assert bust.twist_weights.min() >= -1e-6 and total_weights.max() <= 1 + 1e-6


def test_three_quarter_view_is_frontalized(editor, portrait):
    rotated_portrait = editor.analyze(editor.edit(portrait, Edit(yaw=45)))
    (face,) = editor.analyze(editor.edit(rotated_portrait, Edit(frontal=1))).faces
    assert abs(face.yaw) < 7


def test_yaw_sweep_is_continuous(editor, portrait):
    frames = [render_at_yaw(editor, portrait, yaw) for yaw in range(-3, 50)]
    differences = np.array([np.abs(after - before).mean() for before, after in itertools.pairwise(frames)])
    assert (differences[1:-1] < 0.8 * (differences[:-2] + differences[2:])).all()


def test_render_is_independent_of_earlier_rotations(editor, portrait, closeup):
    for yaw in (-90, 40):
        render_at_yaw(editor, portrait, yaw)
    assert np.array_equal(render_at_yaw(editor, portrait, 70), render_at_yaw(editor, editor.analyze(closeup), 70))


def test_large_yaw_preserves_torso_and_adjacent_face(editor, astronaut, pair):
    is_changed = (render_at_yaw(editor, editor.analyze(astronaut), 90, None) != np.asarray(astronaut)).any(2)
    assert is_changed[60:180, 170:280].mean() > 0.9 and not is_changed[290:].any()
    assert np.array_equal(render_at_yaw(editor, editor.analyze(pair), -90, None)[:, 600:], np.asarray(pair)[:, 600:])


def test_expression_and_light_apply_in_profile(editor, portrait):
    baseline = render_at_yaw(editor, portrait, 70)
    assert np.abs(render_at_yaw(editor, portrait, 70, expression={"jaw_open": 1}) - baseline).max() > 60
    left, right = (render_at_yaw(editor, portrait, 70, light_azimuth=azimuth) for azimuth in (-70, 70))
    column_differences = (right - left).mean((0, 2))
    assert column_differences[150:].sum() > 0 > column_differences[:100].sum()


def test_profile_preserves_grayscale_and_transparency(editor, closeup):
    assert np.ptp(render_at_yaw(editor, editor.analyze(closeup.convert("L")), 80), axis=2).max() <= 1
    alpha = np.zeros((512, 512), np.uint8)
    alpha[30:, 100:410] = 255
    result = render_at_yaw(editor, editor.analyze(np.dstack([closeup, alpha])), 80)
    assert result[110, 128, 3] == 255 and result[250, 3, 3] == 0


def test_high_resolution_profile_has_no_tile_seam(editor, closeup):
    portrait = editor.analyze(closeup.resize((1100, 1100)))
    column_gradients = np.abs(np.diff(render_at_yaw(editor, portrait, 60, None), axis=1)).mean((0, 2))
    assert column_gradients[767] < 1.5 * column_gradients[755:780].mean()


def test_headscarf_covers_ear_and_neck_in_profile(editor, closeup, portrait):
    detail = editor.detail(portrait)
    landmarks = portrait.faces[0].landmarks[:, :2]
    is_face = rasterize_convex_hull(landmarks / 512, 512)
    is_below_chin = np.arange(512)[:, None] > landmarks[CHIN_INDEX, 1]
    is_scarf = ~is_face & ((compute_distance_transform(is_face) < 60) | is_below_chin)
    scarf_portrait = editor.analyze(np.where(is_scarf[..., None], np.uint8([20, 60, 200]), closeup))
    masks = np.zeros_like(detail.masks)
    for channel, mask in ((SKIN_MASK_CHANNEL, is_face), (PERSON_MASK_CHANNEL, is_face | is_scarf)):
        masks[..., channel] = detail.matte_layers.crop_transform.crop_image(np.float32(mask), len(masks), fill=0)
    scarf_portrait.cache.details[0] = replace(editor.detail(scarf_portrait), masks=masks)
    chin_x, chin_y = landmarks[CHIN_INDEX].astype(int)
    eye_y = int(landmarks[33, 1])
    for yaw in (-80, 80):
        ear_and_neck = render_at_yaw(editor, scarf_portrait, yaw, None)[eye_y : chin_y + 20, chin_x - 20 : chin_x + 20]
        assert (ear_and_neck[..., 2] > ear_and_neck[..., 0] + 40).mean() > 0.95
