"""Sparse linear operators on the host's batched vertex attributes. SciPy is the back end."""

import functools

import numpy as np
import torch
from scipy import sparse
from scipy.sparse.linalg import SuperLU, splu
from torch import Tensor

from mostgan.render.interpolate import apply_vertex_operator


def multiply_sparse(matrix: sparse.csr_array, values: Tensor) -> Tensor:
    """Return ([B,] N, C): `matrix` (N, V) times `values` ([B,] V, C)."""
    return apply_vertex_operator(lambda table: torch.from_numpy(matrix @ table.numpy()), values)


def factorize_system(system: sparse.sparray) -> SuperLU:
    """Return the LU factorization of the symmetric positive definite `system`."""
    return splu(system.tocsc(), "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True})


class HarmonicInterpolator:
    """Extends values from the vertices in `is_known` (N,) to the others, which `screening` (N,) draws towards zero.

    A screening weight of area / d² makes values decay over about d millimeters.
    """

    def __init__(self, laplacian: sparse.csr_array, is_known: np.ndarray, screening: np.ndarray) -> None:
        self.free_indices = np.flatnonzero(~is_known)
        rows = laplacian[self.free_indices]
        self.system_matrix = rows[:, self.free_indices] + sparse.diags_array(screening[self.free_indices] + 1e-7)
        self.coupling_matrix = rows @ sparse.diags_array(is_known.astype(float))

    @functools.cached_property
    def _factors(self) -> SuperLU:
        return factorize_system(self.system_matrix)

    def interpolate_values(self, values: Tensor) -> Tensor:
        """Return `values` ([B,] N, C) with the rows of unknown vertices replaced."""
        return apply_vertex_operator(self._solve_columns, values)

    def _solve_columns(self, values: Tensor) -> Tensor:
        result = values.numpy().copy()
        result[self.free_indices] = self._factors.solve(-(self.coupling_matrix @ result))
        return torch.from_numpy(result)

    def __getstate__(self) -> dict[str, object]:
        return {key: value for key, value in vars(self).items() if key != "_factors"}  # SciPy cannot pickle them
