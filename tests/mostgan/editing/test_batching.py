import functools

import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

from mostgan import Edit
from mostgan.editing.portrait_renderer import PortraitRenderer
from mostgan.render.rotation import matrix_to_rotation_vector, rotation_vector_to_matrix

BATCHES = {
    "image mesh": [
        Edit(),
        Edit(yaw=-15, expression={"grin": 0.8, "wink": 1}, gaze_yaw=10),
        Edit(pitch=8, expression={"jaw_open": 0.6}, light_preset="sunset", light_specular=0.5),
        Edit(expression={"neutral": 1}, light_azimuth=20, light_distance=50, light_rotation=30),
    ],
    "turntable": [Edit(yaw=yaw) for yaw in (0, 20, 32, 34, 40, 85, -70, -33, -10)],
    "bust with expressions": [Edit(yaw=60, expression={"jaw_open": 0.5}), Edit(yaw=-80, light_preset="split")],
}


def render_frames(editor, portrait, edits, refine=False):
    for index in edits:
        editor.detail(portrait, index)
    get_bust = functools.partial(editor.bust, portrait)
    with torch.no_grad():
        renderer = PortraitRenderer(portrait, 320, editor.models, get_bust, editor.rasterizer, refine)
        return renderer.render_frames(edits).numpy()


def assert_frames_match(frames, expected_frames, max_mean_error=0.01):
    errors = np.abs(frames.astype(int) - np.stack(expected_frames))
    assert errors.mean((1, 2, 3)).max() < max_mean_error and (errors > 8).mean() < 1e-4


@pytest.mark.parametrize("name", BATCHES)
@pytest.mark.parametrize("has_alpha", [False, True])
def test_batch_matches_single_frames(editor, portrait, closeup, name, has_alpha):
    if has_alpha:
        photo = closeup.copy()
        photo.putalpha(200)
        portrait = editor.analyze(photo)
    expected = [editor.edit(portrait, edit, max_side=320, refine=False) for edit in BATCHES[name]]
    assert_frames_match(render_frames(editor, portrait, {0: BATCHES[name]}), expected)


def test_zero_edit_stays_exact_in_a_batch(editor, portrait):
    frames = render_frames(editor, portrait, {0: BATCHES["image mesh"]})
    assert np.array_equal(frames[0], portrait.get_preview(320).pixels)


def test_second_face_is_rendered_on_each_frame_of_the_first(editor, pair):
    portrait = editor.analyze(pair)
    edits = {0: [Edit(yaw=10), Edit(yaw=-20), Edit(yaw=50), Edit(yaw=70)], 1: BATCHES["image mesh"]}
    frame_edits = [dict(zip(edits, values, strict=True)) for values in zip(*edits.values(), strict=True)]
    expected = [editor.edit(portrait, edit, max_side=320, refine=False) for edit in frame_edits]
    assert_frames_match(render_frames(editor, portrait, edits), expected)


def test_refined_batch_matches_single_frames(editor, portrait, stranger):
    """The refiner's crop spans the eyes of all frames, so its context differs slightly."""
    transferred, edits = editor.transfer(portrait, editor.analyze(stranger)), [Edit(), Edit(yaw=8, gaze_yaw=20)]
    frames = render_frames(editor, transferred, {0: edits}, refine=True)
    assert_frames_match(frames, [editor.edit(transferred, edit, max_side=320) for edit in edits], 0.02)
    assert (frames != render_frames(editor, transferred, {0: edits})).any((1, 2, 3)).all()


def test_rotation_vectors_match_scipy():
    rotations = Rotation.concatenate(
        [Rotation.random(50, random_state=0), Rotation.from_rotvec([(0, 0, 0), (0, 3.14, 0)])]
    )
    matrices = torch.from_numpy(rotations.as_matrix())
    vectors = matrix_to_rotation_vector(matrices)
    assert np.allclose(vectors, rotations.as_rotvec())
    assert torch.allclose(torch.stack([rotation_vector_to_matrix(vector) for vector in vectors]), matrices)
