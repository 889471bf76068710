import numpy as np
from scipy.interpolate import CubicSpline

from mostgan.head.contours import get_spline_matrix


def test_spline_matrix_equals_the_natural_cubic_spline():
    matrix, spline = get_spline_matrix(11), CubicSpline(np.arange(11), np.eye(11), bc_type="natural")
    np.testing.assert_allclose(matrix, spline(np.linspace(0, 10, len(matrix))), atol=1e-6)
