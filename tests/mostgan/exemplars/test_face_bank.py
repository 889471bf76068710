import numpy as np
import pytest

from mostgan.exemplars.face_bank import ALBEDO_LOG_OFFSET, apply_detail, measure_beard, to_log_atlas
from mostgan.imaging.filters import blur_array


@pytest.fixture
def bank(editor):
    return editor.models.face_encoder.face_bank


@pytest.fixture
def appearance(editor, portrait):
    return editor.detail(portrait).appearance


def choose_exemplars(bank, appearance, roughness, rng):
    return bank.choose_faces(to_log_atlas(appearance.albedo), appearance.expression_features.numpy(), roughness, rng)


def test_detail_mixes_three_exemplars_and_preserves_low_frequencies(bank, appearance):
    rng = np.random.default_rng(0)
    assert len(set(choose_exemplars(bank, appearance, -4.5, rng))) == 3
    detail = bank.mix_detail(appearance.albedo, appearance.expression_features, -4.0, rng)
    before = to_log_atlas(appearance.albedo)
    after = np.log(apply_detail(appearance.albedo, detail).permute(1, 2, 0).numpy() + ALBEDO_LOG_OFFSET)
    face_slices = np.s_[130:320, 110:274]
    assert abs(blur_array(after - before, 24)[face_slices]).mean() < 0.02
    contrast_before, contrast_after = (
        abs(atlas - blur_array(atlas, 2))[face_slices].mean() for atlas in (before, after)
    )
    assert contrast_after > 1.2 * contrast_before


def test_rough_skin_selects_rough_exemplars(bank, appearance):
    smooth_indices = choose_exemplars(bank, appearance, -5.1, np.random.default_rng(0))
    rough_indices = choose_exemplars(bank, appearance, -3.8, np.random.default_rng(0))
    assert bank.roughness[rough_indices].mean() > bank.roughness[smooth_indices].mean() + bank.roughness.std()


def test_beardless_albedo_selects_beardless_exemplars_at_high_roughness(bank, appearance):
    indices = np.ravel([choose_exemplars(bank, appearance, -3.5, np.random.default_rng(seed)) for seed in range(10)])
    beard_scores = measure_beard(bank.thumbnails.numpy())
    assert beard_scores[indices].max() < 0.12 < np.percentile(beard_scores, 95)
