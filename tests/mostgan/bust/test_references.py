"""Side photos of the same person, which are renders with a known change here."""

import numpy as np
import pytest
from PIL import ImageDraw

from mostgan import Edit, EditError

MARK_COLOR, MARK_RADIUS_MM = (20, 60, 230), 7
SIDE_OF_CHEEK_INDEX = 93


@pytest.fixture(scope="module")
def marked_profile(editor, portrait):
    """A view of the image's left side of the face, with a blue disc that the front does not show."""
    image = editor.edit(portrait, Edit(yaw=70, absolute=True))
    (face,) = editor.analyze(image).faces
    ImageDraw.Draw(image).circle(
        face.landmarks[SIDE_OF_CHEEK_INDEX, :2], MARK_RADIUS_MM * face.head.camera.scale, MARK_COLOR
    )
    return editor.analyze(image)


@pytest.fixture(scope="module")
def referenced(editor, portrait, marked_profile):
    return editor.add_reference(portrait, marked_profile)


def locate_mark(image):
    """Return the area and the center (2,) of the blue pixels above the collar."""
    pixels = np.asarray(image, int)[:330]
    positions = np.argwhere((pixels[..., 2] > 150) & (pixels[..., 2] > pixels[..., 0] + 120))
    return len(positions), positions.sum(0) / max(len(positions), 1)


def test_wide_turn_shows_what_only_the_reference_has(editor, portrait, marked_profile, referenced):
    turn = Edit(yaw=70, absolute=True)
    expected_area, expected_center = locate_mark(marked_profile.photo.pixels)
    area, center = locate_mark(editor.edit(referenced, turn))
    assert area == pytest.approx(expected_area, rel=0.4)
    assert np.linalg.norm(center - expected_center) < 10 * portrait.faces[0].head.camera.scale
    assert locate_mark(editor.edit(portrait, turn))[0] < 0.05 * expected_area


def test_reference_changes_depths_but_not_the_front_view(editor, portrait, referenced):
    head = portrait.faces[0].head
    before, after = (head.camera.project(editor.bust(each).points @ head.rotation.T) for each in (portrait, referenced))
    vertex_count = len(editor.bust(portrait).grid.vertex_cell_indices)
    assert (after - before)[:vertex_count, :2].abs().max() < 0.05
    assert (after - before)[:, 2].abs().max() > 1
    assert np.array_equal(editor.edit(referenced, Edit()), portrait.photo.pixels)


def test_frontal_reference_is_refused(editor, portrait):
    with pytest.raises(EditError, match="turned by 25 degrees or more"):
        editor.add_reference(portrait, portrait)
