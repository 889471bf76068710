"""What is in front of a face stays in front, in anonymization and in edits."""

import numpy as np
import pytest

from mostgan import Edit
from mostgan.core import landmark_indices
from mostgan.detail.ownership import find_occluders
from mostgan.imaging.masks import compute_distance_transform
from tests.mostgan.helpers import compute_abs_difference
from tests.mostgan.occluders import draw_occluder, erode_mask, rasterize_landmarks

EYE_INDICES = [index for eye in landmark_indices.EYE_CONTOURS for index in eye.loop]


@pytest.fixture(scope="module")
def overlap(portrait, closeup):
    """A photo whose right face hides the cheek of its left face, and the mask of the right face."""
    face_mask = rasterize_landmarks(portrait.faces[0].landmarks * (-1, 1, 1) + (512 + 135, 10, 0))
    front = np.roll(np.asarray(closeup)[:, ::-1], (10, 135), (0, 1)) * 0.85
    return np.where(compute_distance_transform(face_mask)[..., None] < 12, front, closeup).astype(np.uint8), face_mask


def test_clear_face_has_no_occluder(editor, portrait):
    assert find_occluders(editor.models.occlusion_network, portrait.photo.pixels, portrait.faces[0]) is None


@pytest.mark.parametrize("name", ["face mask", "microphone"])
def test_occluder_is_kept_and_does_not_color_the_new_skin(editor, portrait, closeup, name):
    landmarks = portrait.faces[0].landmarks
    mask, color = draw_occluder(name, landmarks)
    photo = np.where(mask[..., None], np.uint8(color), closeup)
    crowd = editor.search(photo)
    result = np.asarray(editor.anonymize(crowd, 1))
    difference = compute_abs_difference(result, photo)
    assert crowd.summary() == "1 face: 1 replaced"
    assert (difference[erode_mask(mask, 6)] < 8).mean() > 0.95
    assert difference[rasterize_landmarks(landmarks[EYE_INDICES])].mean() > 8
    is_skin = erode_mask(rasterize_landmarks(landmarks) & ~mask, 8)
    assert np.median(result[is_skin], 0) == pytest.approx(np.median(photo[is_skin], 0), abs=18)


def test_edit_of_rear_face_leaves_front_face_unchanged(editor, overlap):
    photo, front_mask = overlap
    portrait = editor.analyze(photo)
    assert len(portrait.faces) == 2
    rear_index = portrait.find_nearest_face(230, 250)
    assert np.array_equal(editor.edit(portrait, {rear_index: Edit()}), photo)
    for edit in (Edit(yaw=-20, expression={"grin": 1}), Edit(detail=0), Edit(yaw=50)):
        difference = compute_abs_difference(editor.edit(portrait, {rear_index: edit}), photo)
        assert difference[erode_mask(front_mask, 6)].max() <= 1 and difference[200:300, 190:260].mean() > 3


def test_sparing_front_face_keeps_it_whole(editor, overlap):
    photo, front_mask = overlap
    crowd = editor.search(photo)
    assert crowd.summary() == "2 faces: 2 replaced"
    front_index = int(np.argmax([target.box[0] for target in crowd.faces]))
    difference = compute_abs_difference(editor.anonymize(crowd, 0, spare=[front_index]), photo)
    assert difference[erode_mask(front_mask, 6)].max() <= 1 and difference[200:300, 190:260].mean() > 6
