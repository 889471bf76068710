"""The skin of a rigged head: the bust's grid, with the eyes and the mouth cut out along edge loops.

It is the same for every person. Its M vertices are the bust's N, of which those in the openings are unused, and then
the loops.
"""

import functools
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.spatial import Delaunay
from scipy.spatial.distance import cdist
from skimage.measure import points_in_poly

from mostgan.bust.grid import GRID_COLUMN_COUNT, BustGrid
from mostgan.core import landmark_indices
from mostgan.head.contours import get_spline_matrix
from mostgan.head.prior import HeadPrior
from mostgan.imaging.arrays import smoothstep, to_float32

RIM_WIDTH_MM = 1.8  # of the lash line or lip that moves rigidly with an edge
_CELL_SIZE_MM = np.array([3.1, 1.9])  # of the grid's columns and rows on the face
_MIN_GAP_MM = 1.0
_RIM_CLEARANCE_MM = 1.4
_FALLOFF_MM = (14, 2)  # from an edge, over which the skin follows it


class OpeningLoops(NamedTuple):
    """The vertex indices around an eye or the mouth, as (2, K): upper and lower, left to right, sharing corners."""

    edge: np.ndarray
    rim: np.ndarray
    fold: np.ndarray  # joins the other skin. It is `rim`, except above an eye, where the lid unfolds between the two
    falloff: np.ndarray  # (N, 2, K) the fraction of each edge vertex's displacement that the bust's vertices take

    def displace_edge(self, points: np.ndarray, offsets: np.ndarray) -> None:
        """Move the edge in `points` (..., M, 3) by `offsets` (..., 2, K, 3) in place, with the skin around it."""
        fold_points = points[..., self.fold, :] + offsets
        for indices in (self.edge, self.rim):
            points[..., indices, :] += offsets
        points[..., self.fold, :] = fold_points
        points[..., : len(self.falloff), :] += np.einsum("nsk,...skc->...nc", self.falloff, offsets, optimize=True)


class RigTopology(NamedTuple):
    cell_positions: np.ndarray  # (M, 2) fractional columns and rows of the grid; 0 on the ears
    triangles: np.ndarray  # (T, 3)
    binding: sparse.csr_array  # (M, V) transfers the head mesh's positions or offsets
    openings: tuple[OpeningLoops, ...]  # in the order of `OPENING_CONTOURS`


def triangulate_rows(rows: np.ndarray) -> np.ndarray:
    """Return the triangles of the indices `rows` (R, K), facing the viewer if rows run down and columns right."""
    a, b, c, d = rows[:-1, :-1], rows[1:, :-1], rows[1:, 1:], rows[:-1, 1:]
    triangles = np.stack([a, b, c, a, c, d], -1).reshape(-1, 3)
    return triangles[(triangles != np.roll(triangles, 1, 1)).all(1)]


def to_closed_loop(values: np.ndarray) -> np.ndarray:
    """Convert `values` (2, K, ...) along an upper and a lower edge to (2K - 1, ...), clockwise, ending at the start."""
    return np.concatenate([values[0], values[1, -2::-1]])


def compute_outward_directions(sample_count: int) -> np.ndarray:
    """Return (2, K, 2): unit vectors, with y up, that point away from an opening along its two edges."""
    x = np.linspace(-1, 1, sample_count) ** 5
    return to_float32([np.column_stack([x, sign * np.sqrt(1 - x**2)]) for sign in (1, -1)])


@functools.lru_cache(1)
def build_rig_topology(grid: BustGrid, prior: HeadPrior) -> RigTopology:
    bust_vertex_count, grid_vertex_count = grid.vertex_binding.shape[0], len(grid.vertex_cell_indices)
    rows, columns = np.divmod(grid.vertex_cell_indices, GRID_COLUMN_COUNT)
    grid_mm = (np.column_stack([columns, rows]) + 0.5) * _CELL_SIZE_MM
    positions_mm = [np.pad(grid_mm, ((0, bust_vertex_count - grid_vertex_count), (0, 0)))]
    bindings, openings, is_kept = [grid.vertex_binding], [], np.ones(grid_vertex_count, bool)

    def add_vertices(loop_mm: np.ndarray, binding: np.ndarray) -> np.ndarray:
        """Add the vertices `loop_mm` (2, K, 2), and return their indices (2, K)."""
        indices = sum(map(len, positions_mm)) + np.arange(loop_mm[..., 0].size).reshape(2, -1)
        indices[1, [0, -1]] = indices[0, [0, -1]]
        positions_mm.append(loop_mm.reshape(-1, 2))
        bindings.append(sparse.csr_array(binding.reshape(indices.size, -1)))
        return indices

    for contour in landmark_indices.OPENING_CONTOURS:
        binding = np.stack([get_spline_matrix(len(edge)) @ _get_landmark_binding(prior, edge) for edge in contour])
        edge_mm = _locate_edge(grid, binding @ prior.mean.numpy())
        rim_mm = edge_mm + RIM_WIDTH_MM * compute_outward_directions(edge_mm.shape[1]) * (1, -1)
        edge, rim = add_vertices(edge_mm, binding), add_vertices(rim_mm, binding)
        fold = rim.copy()
        if contour in landmark_indices.EYE_CONTOURS:
            fold[0, 1:-1] = add_vertices(rim_mm, binding)[0, 1:-1]
        outline = to_closed_loop(rim_mm)
        is_kept &= ~points_in_poly(grid_mm, outline) & (cdist(grid_mm, outline).min(1) > _RIM_CLEARANCE_MM)
        openings.append(OpeningLoops(edge, rim, fold, _compute_falloff(positions_mm[0], edge_mm)))

    all_positions_mm = np.vstack(positions_mm)
    triangles = [_triangulate_outside(all_positions_mm, np.flatnonzero(is_kept), openings), _select_closures(grid)]
    triangles += [triangulate_rows(np.stack([to_closed_loop(o.rim), to_closed_loop(o.edge)])) for o in openings]
    binding = sparse.vstack(bindings).astype(np.float32).tocsr()
    return RigTopology(all_positions_mm / _CELL_SIZE_MM, np.vstack(triangles), binding, tuple(openings))


def _get_landmark_binding(prior: HeadPrior, indices: list[int]) -> np.ndarray:
    """Return (L, V): the weights of the head's vertices in the landmarks `indices`."""
    weights, binding = prior.landmark_weights[indices].numpy(), np.zeros((len(indices), len(prior.mean)), np.float32)
    np.add.at(binding, (np.arange(len(indices))[:, None], prior.landmark_vertex_indices[indices].numpy()), weights)
    return binding / binding.sum(1, keepdims=True)


def _locate_edge(grid: BustGrid, points: np.ndarray) -> np.ndarray:
    """Return (2, K, 2): the edges `points` (2, K, 3) on the unrolled grid, in mm, with a gap between them."""
    edge_mm = grid.project_to_grid(points.reshape(-1, 3)).reshape(2, -1, 2) * _CELL_SIZE_MM
    min_gap = _MIN_GAP_MM * np.sin(np.linspace(0, np.pi, edge_mm.shape[1]))
    shortfall = (min_gap - (edge_mm[1, :, 1] - edge_mm[0, :, 1])).clip(min=0)
    edge_mm[..., 1] += np.outer([-0.5, 0.5], shortfall)
    return edge_mm


def _compute_falloff(positions_mm: np.ndarray, edge_mm: np.ndarray) -> np.ndarray:
    distances = cdist(positions_mm, edge_mm.reshape(-1, 2)) + 0.1
    weights = distances**-6
    weights *= smoothstep(distances.min(1, keepdims=True), *_FALLOFF_MM) / weights.sum(1, keepdims=True)
    return to_float32(weights).reshape(len(positions_mm), 2, -1)


def _triangulate_outside(
    positions_mm: np.ndarray, grid_indices: np.ndarray, openings: list[OpeningLoops]
) -> np.ndarray:
    """Return the triangles of the vertices `grid_indices` and of the folds, except those inside an opening."""
    outlines = [to_closed_loop(opening.fold)[:-1] for opening in openings]
    indices = np.concatenate([grid_indices, *outlines])
    triangles = indices[Delaunay(positions_mm[indices]).simplices[:, ::-1]]
    centers = positions_mm[triangles].mean(1)
    return triangles[~np.any([points_in_poly(centers, positions_mm[outline]) for outline in outlines], 0)]


def _select_closures(grid: BustGrid) -> np.ndarray:
    """Return the triangles that the unrolled grid lacks: the ears, the crown, and the seam at the back."""
    triangles, vertex_count = grid.triangles.numpy(), len(grid.vertex_cell_indices)
    rows, columns = np.divmod(grid.vertex_cell_indices[triangles.clip(max=vertex_count - 1)], GRID_COLUMN_COUNT)
    is_ear = triangles[:, 0] >= vertex_count
    return triangles[is_ear | (rows.max(1) == 0) | (np.ptp(columns, axis=1) > GRID_COLUMN_COUNT / 2)]
