import numpy as np
import pytest

from mostgan.editing.anonymization.redaction import redact_box

BOX = np.array([60.0, 40, 80, 120])


def redact_copy(pixels, mode, box=BOX, angle=0.0):
    result = pixels.copy()
    redact_box(result, box, angle, mode)
    return result


@pytest.mark.parametrize("mode", ["cover", "blur"])
def test_different_details_give_identical_fill_in_color_and_alpha(mode):
    rng = np.random.default_rng(0)
    first, second = (redact_copy(rng.integers(88, 169, (200, 200, 4), np.uint8), mode) for _ in range(2))
    assert np.array_equal(first[55:145, 70:130], second[55:145, 70:130])
    assert (first[55:145, 70:130, 3] == 255).all()


def test_cover_has_face_color_and_is_feathered_outside_box():
    pixels = np.zeros((200, 200, 3), np.uint8)
    pixels[40:160, 60:140] = (200, 160, 120)
    red_row = redact_copy(pixels, "cover")[100, :, 0].astype(int)
    assert (red_row[58:142] == 200).all()
    assert not red_row[:45].any() and not red_row[155:].any()
    assert np.abs(np.diff(red_row)).max() < 40


def test_cover_rotates_clockwise_with_box():
    result = redact_copy(np.zeros((200, 200, 4), np.uint8), "cover", np.array([90.0, 40, 20, 120]), np.pi / 4)
    assert (result[65, 135, 3], result[65, 65, 3]) == (255, 0)


@pytest.mark.parametrize("mode", ["cover", "blur"])
@pytest.mark.parametrize("box", [(-90, -90, 20, 20), (300, 9, 20, 20), (-19, -19, 20, 20), (9, 9, 0.2, 0.2)])
def test_box_may_be_tiny_or_outside_image(mode, box):
    assert (redact_copy(np.full((50, 50, 3), 64, np.uint8), mode, np.array(box, float)) == 64).all()
