import cv2
import numpy as np
import pytest

from mostgan import Edit
from mostgan.core.landmark_indices import BROW_INDICES, IRIS_INDICES
from mostgan.editing.texture.accessories import segment_accessories
from tests.mostgan.occluders import draw_occluder, erode_mask


def get_eye_geometry(portrait):
    centers = portrait.faces[0].landmarks[[iris[0] for iris in IRIS_INDICES], :2]
    return centers, np.linalg.norm(centers[1] - centers[0])


def draw_glasses(portrait, is_filled):
    """Return the (H, W) bool mask of two rims or lenses, with their bridge."""
    (left, right), spacing = get_eye_geometry(portrait)
    mask, thickness = np.zeros(portrait.photo.pixels.shape[:2], np.uint8), round(0.05 * spacing)
    for center in (left, right):
        box = (center + (0, 0.06 * spacing)).tolist(), (0.84 * spacing, 0.56 * spacing), 0
        cv2.ellipse(mask, box, 1, cv2.FILLED if is_filled else thickness)
    start, end = (np.rint(left + fraction * (right - left)).astype(int).tolist() for fraction in (0.4, 0.6))
    return cv2.line(mask, start, end, 1, thickness) > 0


def paint_mask(portrait, mask, color):
    return np.where(mask[..., None], np.uint8(color), portrait.photo.pixels)


def transfer_albedo(editor, portrait, donor):
    return np.asarray(editor.edit(editor.transfer(portrait, donor, ["albedo"]), Edit(), refine=False)).astype(float)


def test_bare_face_has_no_frames(editor, portrait):
    arguments = portrait.photo.pixels, 1, portrait.faces[0].landmarks, editor.detail(portrait)
    assert not segment_accessories(editor.models, *arguments).frames.any()


@pytest.mark.parametrize(("is_filled", "color"), [(False, (20, 20, 20)), (True, (15, 30, 60))])
def test_donor_glasses_are_not_transferred(editor, portrait, is_filled, color):
    mask = draw_glasses(portrait, is_filled)
    donor = editor.analyze(paint_mask(portrait, mask, color))
    assert transfer_albedo(editor, portrait, donor)[mask].mean() > 0.7 * portrait.photo.pixels[mask].mean()


def test_target_dark_lenses_are_preserved(editor, portrait):
    mask = draw_glasses(portrait, is_filled=True)
    wearer = editor.analyze(paint_mask(portrait, mask, (20, 20, 20)))
    assert transfer_albedo(editor, wearer, portrait)[mask].mean() == pytest.approx(20, abs=5)


def test_wearer_transfer_to_itself_returns_input_pixels(editor, portrait):
    wearer = editor.analyze(paint_mask(portrait, draw_glasses(portrait, is_filled=False), (20, 20, 20)))
    assert np.array_equal(transfer_albedo(editor, wearer, wearer), wearer.photo.pixels)


def test_colored_brim_is_neither_toned_nor_transferred(editor, portrait):
    landmarks, (centers, spacing), color = portrait.faces[0].landmarks, get_eye_geometry(portrait), (50, 80, 170)
    brow_y = landmarks[BROW_INDICES[0] + BROW_INDICES[1], 1].mean()
    rows, columns = np.indices(portrait.photo.pixels.shape[:2])
    wearer = editor.analyze(paint_mask(portrait, rows < brow_y, color))
    is_edge = (abs(rows - brow_y + 0.1 * spacing) < 0.07 * spacing) & (
        abs(columns - centers[:, 0].mean()) < spacing / 2
    )
    assert transfer_albedo(editor, wearer, portrait)[is_edge].mean(0) == pytest.approx(color, abs=4)
    expected = portrait.photo.pixels[is_edge].mean(0)
    assert transfer_albedo(editor, portrait, wearer)[is_edge].mean(0) == pytest.approx(expected, rel=0.2)


def test_microphone_is_neither_erased_nor_transferred(editor, portrait):
    mask, color = draw_occluder("microphone", portrait.faces[0].landmarks)
    speaker, is_inside = editor.analyze(paint_mask(portrait, mask, color)), erode_mask(mask, 4)
    assert abs(transfer_albedo(editor, speaker, portrait)[is_inside] - color).mean() < 2
    assert transfer_albedo(editor, portrait, speaker)[is_inside].mean() > 0.85 * portrait.photo.pixels[is_inside].mean()
