"""Select a diverse subset of feature vectors."""

import numpy as np


def select_diverse_indices(points: np.ndarray, count: int) -> list[int]:
    """Return the indices of up to `count` of `points` (N, D), drawn as k-means++ draws its seeds."""
    rng = np.random.default_rng(0)
    indices = [0]
    squared_distances = np.full(len(points), np.inf)
    while len(indices) < min(count, len(points)):
        squared_distances = np.minimum(squared_distances, np.square(points - points[indices[-1]]).sum(1) + 1e-9)
        squared_distances[indices] = 0
        indices.append(int(rng.choice(len(points), p=squared_distances / squared_distances.sum())))
    return indices
