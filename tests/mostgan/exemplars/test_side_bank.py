import numpy as np

from mostgan.exemplars.side_bank import SIDE_EXEMPLAR_SCALE
from mostgan.exemplars.side_view import compute_warp, from_side_pixels, to_side_pixels
from mostgan.imaging.filters import blur_array
from mostgan.imaging.sampling import sample_array


def test_side_exemplars_contain_no_facial_features(editor):
    bank = editor.bust_models.side_bank
    (left, top), (right, bottom) = (SIDE_EXEMPLAR_SCALE * to_side_pixels(np.array([(66, 52), (125, -60)]))).astype(int)
    for index in range(len(bank.tied_hair_labels)):
        exemplar = bank.get_exemplar(index, False)
        log_skin = exemplar.log_skin[top:bottom, left:right]
        assert abs(log_skin - blur_array(log_skin, 3)).max() < 0.05
        assert exemplar.hair_mask[top:bottom, left:right].max() < 0.25


def test_side_warp_interpolates_keypoints(editor):
    source = editor.bust_models.side_bank.keypoints.numpy()
    target = source * 0.95 + (3, -2)
    assert abs(sample_array(compute_warp(target, source, 2), 2 * to_side_pixels(target)) - source).max() < 1.5
    assert np.allclose(from_side_pixels(to_side_pixels(source)), source, atol=1e-3)
