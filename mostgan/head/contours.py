"""Interpolate eyelid and lip contours with cubic splines, and triangulate the strips between them."""

import functools

import numpy as np

CONTOUR_SAMPLES_PER_SEGMENT = 3  # a segment joins two adjacent landmarks


@functools.cache
def get_spline_matrix(landmark_count: int) -> np.ndarray:
    """Return the (K, `landmark_count`) matrix that maps an edge's landmarks to K samples of their natural spline.

    It equals SciPy's `CubicSpline`, whose import would take longer than an edit.
    """
    parameters = np.linspace(0, landmark_count - 1, CONTOUR_SAMPLES_PER_SEGMENT * (landmark_count - 1) + 1)
    knots = np.arange(landmark_count)
    # The spline is a sum of cubic radial basis functions, plus a line to which their weights are orthogonal.
    points = np.concatenate([knots, parameters])[:, None]
    at_knots, at_parameters = np.split(np.hstack([np.abs(points - knots) ** 3, points ** [0, 1]]), [landmark_count])
    system = np.vstack([at_knots, np.pad(at_knots[:, landmark_count:].T, ((0, 0), (0, 2)))])
    return (at_parameters @ np.linalg.inv(system)[:, :landmark_count]).round(12).astype(np.float32)


def triangulate_strip(upper: np.ndarray, lower: np.ndarray) -> np.ndarray:
    """Return the (2K - 2, 3) triangles between the rows of vertex indices `upper` (K,) and `lower` (K,)."""
    lower_triangles = np.stack([upper[:-1], lower[:-1], lower[1:]], 1)
    upper_triangles = np.stack([upper[:-1], lower[1:], upper[1:]], 1)
    return np.vstack([lower_triangles, upper_triangles])
