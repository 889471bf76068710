"""The distance between two sets of feature vectors that the realism section reports."""

import numpy as np

_DEVIATION_FLOOR_FRACTION = 0.25  # of the mean standard deviation, added to that of each feature


def compute_feature_distance(features: np.ndarray, real_features: np.ndarray) -> float:
    """Return the unbiased squared distance between two (N, D) sets' means, in percent of the real set's variance."""
    deviation = real_features.std(0, ddof=1)
    scale = deviation + _DEVIATION_FLOOR_FRACTION * deviation.mean()
    scaled, real_scaled = features / scale, real_features / scale
    bias = sum(values.var(0, ddof=1).sum() / len(values) for values in (scaled, real_scaled))
    squared_distance = np.square(scaled.mean(0) - real_scaled.mean(0)).sum()
    return float(100 * (squared_distance - bias) / real_scaled.var(0, ddof=1).sum())
