"""Eye contact, opening closed eyes, and taking eyes or a mouth from another photo."""

import numpy as np
import pytest

from mostgan import Edit, EditError
from mostgan.core.landmark_indices import EYE_CONTOURS, INNER_LIP_CONTOUR, IRIS_INDICES
from mostgan.editing.geometry.eye_contact import measure_gaze_deviation
from mostgan.imaging.masks import compute_distance_transform, rasterize_polygon
from tests.mostgan.helpers import compute_abs_difference

OPEN_EYES = Edit(expression={"blink": -1})


@pytest.fixture(scope="module")
def blinking(editor, portrait):
    return editor.analyze(editor.edit(portrait, Edit(expression={"blink": 1})))


def measure_gaps_mm(editor, image):
    """Return the gaps of the right eye, the left eye and the mouth."""
    return editor.detail(editor.analyze(image)).appearance.opening_gaps_mm.numpy()


def measure_horizontal_deviation_mm(editor, image):
    portrait = editor.analyze(image)
    return float(
        measure_gaze_deviation(editor.prior, portrait.faces[0].head, editor.detail(portrait).eyeballs.values())[0]
    )


def measure_distance_mm(portrait, contours):
    face, shape = portrait.faces[0], portrait.photo.pixels.shape
    is_inside = np.logical_or.reduce([rasterize_polygon(face.landmarks[contour.loop], shape) for contour in contours])
    return compute_distance_transform(is_inside) / face.head.camera.scale


@pytest.mark.parametrize("yaw", [-20, 20])
def test_gaze_stays_on_the_lens_as_the_head_turns(editor, portrait, yaw):
    turned, aimed = (editor.edit(portrait, Edit(yaw=yaw, look_at_camera=flag)) for flag in (False, True))
    assert abs(measure_horizontal_deviation_mm(editor, turned)) > 1.5
    assert abs(measure_horizontal_deviation_mm(editor, aimed)) < 1


def test_averted_gaze_returns_to_the_lens(editor, portrait):
    averted = editor.edit(portrait, Edit(gaze_yaw=18))
    aimed = editor.edit(editor.analyze(averted), Edit(look_at_camera=True))
    assert abs(measure_horizontal_deviation_mm(editor, aimed)) < 0.4 * measure_horizontal_deviation_mm(editor, averted)


def test_wide_turn_aims_the_gaze_too(editor, portrait):
    turned, aimed = (editor.edit(portrait, Edit(yaw=45, look_at_camera=flag)) for flag in (False, True))
    turned_x, aimed_x = (editor.analyze(image).faces[0].landmarks[IRIS_INDICES[0][0], 0] for image in (turned, aimed))
    assert aimed_x < turned_x - 1


def test_negative_blink_draws_open_eyes_and_changes_nothing_else(editor, blinking):
    opened = np.asarray(editor.edit(blinking, OPEN_EYES))
    assert measure_gaps_mm(editor, blinking.photo)[:2].max() < 6
    assert measure_gaps_mm(editor, opened)[:2].min() > 7
    result = editor.analyze(opened)
    for eye, iris in zip(EYE_CONTOURS, IRIS_INDICES, strict=True):
        x, y = result.faces[0].landmarks[iris[0], :2].astype(int)
        sclera_level = np.percentile(opened[measure_distance_mm(result, [eye]) == 0, 1], 95)
        assert sclera_level > np.median(opened[y - 3 : y + 4, x - 3 : x + 4, 1]) + 50
    assert not compute_abs_difference(opened, blinking.photo.pixels)[
        measure_distance_mm(blinking, EYE_CONTOURS) > 20
    ].any()


def test_half_of_a_negative_blink_opens_the_eyes_partly(editor, blinking):
    half, full = (
        measure_gaps_mm(editor, editor.edit(blinking, Edit(expression={"blink": amount}))) for amount in (-0.5, -1)
    )
    assert (half[:2] < full[:2] - 1.5).all()


def test_winking_eye_is_opened_alone(editor, portrait):
    winking = editor.analyze(editor.edit(portrait, Edit(expression={"eye_blink_left": 1})))
    opened = editor.edit(winking, Edit(expression={"eye_blink_left": -1}))
    right_gap, left_gap, _ = measure_gaps_mm(editor, opened)
    assert abs(left_gap - right_gap) < 1.5
    assert not compute_abs_difference(opened, winking.photo.pixels)[
        measure_distance_mm(winking, EYE_CONTOURS[:1]) < 2
    ].any()


def test_negative_blink_lifts_an_open_lid_only_slightly(editor, portrait):
    widened = editor.edit(portrait, OPEN_EYES)
    widening_mm = (measure_gaps_mm(editor, widened) - measure_gaps_mm(editor, portrait.photo))[:2]
    assert ((widening_mm > 0) & (widening_mm < 2.5)).all()


def test_eyes_from_another_photo_restore_the_original(editor, portrait, blinking):
    restored = editor.edit(editor.transfer(blinking, portrait, "eyes"), Edit())
    is_eye = measure_distance_mm(portrait, EYE_CONTOURS) < 3
    before, after = (
        compute_abs_difference(image, portrait.photo.pixels)[is_eye].mean()
        for image in (blinking.photo.pixels, restored)
    )
    assert after < 0.55 * before


def test_mouth_from_another_photo_leaves_the_eyes(editor, portrait):
    closed = editor.analyze(editor.edit(portrait, Edit(expression={"neutral": 1})))
    restored = editor.edit(editor.transfer(closed, portrait, "mouth"), Edit())
    assert abs(measure_gaps_mm(editor, restored)[2] - measure_gaps_mm(editor, portrait.photo)[2]) < 1.5
    difference = compute_abs_difference(restored, closed.photo.pixels)
    assert difference[measure_distance_mm(portrait, [INNER_LIP_CONTOUR]) == 0].mean() > 20
    assert difference[measure_distance_mm(closed, EYE_CONTOURS) == 0].mean() < 1


def test_eyes_of_a_donor_in_another_pose_are_refused(editor, portrait):
    with pytest.raises(EditError, match="more similar pose"):
        editor.transfer(portrait, editor.analyze(editor.edit(portrait, Edit(yaw=55))), "eyes")
