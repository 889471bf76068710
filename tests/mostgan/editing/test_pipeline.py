import pickle

import numpy as np
import pytest
from PIL import Image

from mostgan import EXPRESSIONS, Edit, EditError, NoFaceError
from mostgan.core.edit import EDIT_RANGES
from mostgan.imaging import region
from tests.mostgan.helpers import compute_abs_difference

COMBINED_EDIT = Edit(
    yaw=25, pitch=-8, roll=10, expression={"surprise": 1}, light_preset="rembrandt", light_specular=0.5
)


@pytest.fixture(scope="module")
def padded_portrait(editor, astronaut):
    return editor.analyze(np.pad(astronaut, ((0, 0), (0, 150), (0, 0)), "edge"))


def test_zero_edit_returns_input_pixels(editor, portrait, closeup):
    assert compute_abs_difference(editor.edit(portrait, Edit()), closeup).max() == 0


@pytest.mark.parametrize(
    "edit",
    [Edit(yaw=0.01), Edit(roll=0.01), Edit(expression={"grin": 0.002}), Edit(gaze_yaw=0.05), Edit(light_azimuth=0.2)],
)
def test_near_zero_edit_approximates_input(editor, portrait, closeup, edit):
    error = compute_abs_difference(editor.edit(portrait, edit), closeup)
    assert np.square(error).mean() < 255**2 / 10**4.5
    assert error.max() < 12


def test_pixels_far_from_head_are_unchanged(editor, astronaut):
    is_changed = compute_abs_difference(editor.edit(editor.analyze(astronaut), COMBINED_EDIT), astronaut).any(2)
    assert is_changed[60:180, 170:280].mean() > 0.9
    assert not is_changed[290:].any() and not is_changed[:, 390:].any()


@pytest.mark.parametrize("seed", range(10))
def test_random_edit_is_deterministic_and_preserves_size_and_distant_pixels(seed, editor, padded_portrait):
    rng = np.random.default_rng(seed)
    original = padded_portrait.photo.pixels.copy()
    settings = {str(name): rng.uniform(*EDIT_RANGES[name]) for name in rng.choice(list(EDIT_RANGES), 4, replace=False)}
    edit = Edit(expression={str(name): rng.uniform(0, 1) for name in rng.choice(EXPRESSIONS, 2)}, **settings)
    result = np.asarray(editor.edit(padded_portrait, edit))
    assert result.shape == original.shape and np.array_equal(result[:, 560:], original[:, 560:])
    assert np.array_equal(editor.edit(padded_portrait, Edit.from_json(edit.to_json())), result)
    assert np.array_equal(editor.edit(padded_portrait, Edit()), original)


def test_edits_of_two_faces_are_independent(editor, pair):
    portrait = editor.analyze(pair)
    edits = {0: Edit(yaw=20), 1: Edit(expression={"wink": 1})}
    combined = np.asarray(editor.edit(portrait, edits))
    left, right = (np.asarray(editor.edit(portrait, edit, face=face_index)) for face_index, edit in edits.items())
    assert compute_abs_difference(combined[:, :560], left[:, :560]).max() == 0
    assert compute_abs_difference(combined[:, 600:], right[:, 600:]).max() == 0
    assert compute_abs_difference(left, pair).max() > 0 and compute_abs_difference(right, pair).max() > 0


def test_alpha_moves_with_head(editor, closeup):
    y, x = np.mgrid[:512, :512]
    image = closeup.copy()
    image.putalpha(Image.fromarray((np.hypot(x - 250, (y - 200) * 0.8) < 135) | (y > 340)))
    portrait = editor.analyze(image)
    assert compute_abs_difference(editor.edit(portrait, Edit(yaw=0.001)), image).mean() < 0.1
    alpha = np.asarray(editor.edit(portrait, Edit(roll=20)))[60:160, :, 3]
    assert np.average(x[60:160], weights=alpha) > 270


def test_opaque_rgba_matches_rgb(editor, portrait, closeup):
    result = np.asarray(editor.edit(editor.analyze(closeup.convert("RGBA")), COMBINED_EDIT))
    assert result[..., 3].min() == 255
    assert compute_abs_difference(result[..., :3], editor.edit(portrait, COMBINED_EDIT)).max() <= 2


def test_grayscale_input_gives_grayscale_output(editor, closeup):
    result = np.asarray(editor.edit(editor.analyze(closeup.convert("L")), COMBINED_EDIT))
    assert np.ptp(result, axis=2).max() <= 1


def test_tiled_render_matches_untiled_render(editor, portrait, monkeypatch):
    expected = editor.edit(portrait, COMBINED_EDIT)
    monkeypatch.setattr(region, "TILE_SIZE_PX", 130)
    assert (compute_abs_difference(editor.edit(portrait, COMBINED_EDIT), expected) > 3).mean() < 2e-4


def test_preview_matches_downscaled_result(editor, portrait):
    preview = editor.edit(portrait, COMBINED_EDIT, max_side=256)
    assert compute_abs_difference(preview, editor.edit(portrait, COMBINED_EDIT).reduce(2)).mean() < 2


def test_result_is_unchanged_by_pickling_and_earlier_edits(editor, portrait):
    expected = editor.edit(portrait, COMBINED_EDIT)
    editor.edit(portrait, Edit(yaw=-30, expression={"blink": 1}))
    unpickled_portrait = pickle.loads(pickle.dumps(portrait))
    assert compute_abs_difference(editor.edit(unpickled_portrait, COMBINED_EDIT), expected).max() == 0


def test_invalid_arguments_raise_descriptive_errors(editor, portrait, no_face):
    with pytest.raises(NoFaceError, match="no face found"):
        editor.edit(editor.analyze(no_face), Edit())
    for face_index in (1, -1):
        with pytest.raises(NoFaceError, match="the photo has 1"):
            editor.edit(portrait, Edit(), face=face_index)
    with pytest.raises(EditError, match="max_side"):
        editor.edit(portrait, Edit(), max_side=0)
