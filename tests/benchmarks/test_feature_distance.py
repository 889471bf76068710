"""The benchmark metric for the realism of renders that use exemplars."""

import numpy as np
import pytest

from benchmarks.distance import compute_feature_distance


def test_feature_distance_is_unbiased_and_measures_mean_shift():
    first, second = np.random.default_rng(0).standard_normal((2, 400, 1024))
    assert abs(compute_feature_distance(first, second)) < 0.1
    assert compute_feature_distance(first + 0.5, second) == pytest.approx(25, abs=1.5)
