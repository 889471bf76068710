"""The bust's topology, which is the same for every person: rings from the crown down the neck, and two ears.

Each grid point lies on a ray from the head's vertical axis. The rays fan out over the skull, and tilt down to pass
under the chin. A grid map has the shape (GRID_ROW_COUNT, GRID_COLUMN_COUNT[, C]).
"""

import numpy as np
import torch
from scipy import sparse
from scipy.spatial import Delaunay
from torch import Tensor

from mostgan.exemplars.side_view import SIDE_VIEW_SHAPE, to_side_pixels
from mostgan.head.prior import HeadPart, HeadPrior
from mostgan.imaging.arrays import smoothstep, to_float32
from mostgan.imaging.filters import blur_array
from mostgan.imaging.inpainting import inpaint_pull_push
from mostgan.imaging.masks import rasterize_polygon
from mostgan.render.interpolate import fragments

GRID_ROW_COUNT, GRID_COLUMN_COUNT = 168, 192
NECK_AXIS_Z_MM = -8.0
NECK_RADIUS_MM = 52.0
THROAT_Z_MM = 45  # the boundary between head and neck slopes down as far forward as this
VIEW_DISTANCE_MM = 500  # keeps depths positive in an orthographic rasterization
_GRID_SHAPE = (GRID_ROW_COUNT, GRID_COLUMN_COUNT)
_CELL_COUNT = GRID_ROW_COUNT * GRID_COLUMN_COUNT

# Rays.
_FAN_ROW_COUNT = 56  # these rows share one origin
_FAN_ORIGIN_Y_MM = 30
_RING_SPACING_MM = 1.75
_TOP_ELEVATION_DEGREES = 89.9
_CHIN_TILT_RADIANS, _CHIN_TILT_ROWS = 0.42, (_FAN_ROW_COUNT + 8, _FAN_ROW_COUNT + 55)
_NECK_TILT_RADIANS, _NECK_TILT_ROWS = 0.3, (_FAN_ROW_COUNT + 66, GRID_ROW_COUNT + 5)
_MAX_TRIANGLE_WIDTH_CELLS = GRID_COLUMN_COUNT / 8  # a wider triangle wraps around the grid

# Regions of the mean head, as smoothstep ranges in head space.
_FACE_BACK_Z_MM, _FACE_TOP_Y_MM, _FACE_BOTTOM_Y_MM = (25, 50), (75, 55), (-108, -98)
_NECK_TOP_SLOPE, _NECK_TOP_Y_MM, _NECK_FRONT_Z_MM = 0.5, (-55, -100), (62, 45)
_CYLINDER_TOP_SLOPE, _CYLINDER_TOP_Y_MM, _CYLINDER_FRONT_Z_MM = 0.55, (-62, -100), (60, 45)
_JAW_CORNER_FRONT_Z_MM, _JAW_CORNER_TOP_Y_MM, _JAW_CORNER_BOTTOM_Y_MM = (45, 15), (-15, -40), (-135, -105)
_SMOOTHING_BOTTOM_Y_MM = (-150, -120)

_MAX_FITTED_NECK_MASK = 0.9  # above this, the fitted mesh does not affect the surface
_SURFACE_SIGMA_CELLS, _JAW_CORNER_SIGMA_CELLS = 1.8, 4.5
_COARSE_STRIDE = 4
_DENSE_HALF_WIDTH_CELLS = 19  # of the middle of the face, which is not decimated
_EAR_SMOOTHING_WEIGHT = 0.6


def blur_cylindrical(image: np.ndarray, sigma: float) -> np.ndarray:
    """Blur the grid map `image`, whose first and last columns meet at the back of the head."""
    margin = int(3 * sigma) + 1
    return blur_array(np.hstack([image[:, -margin:], image, image[:, :margin]]), sigma)[:, margin:-margin]


def rasterize_side_silhouette(surface: np.ndarray) -> np.ndarray:
    """Return (H, W) bool: the inside of the midline of the grid map of points `surface`, in the side view."""
    midline = np.vstack([surface[:, GRID_COLUMN_COUNT // 2], surface[::-1, 0]])
    return rasterize_polygon(to_side_pixels(midline[:, [2, 1]]), SIDE_VIEW_SHAPE)


class BustGrid:
    """The grid and its binding to the head mesh. The bust's N vertices are a subset of its points, then the ears'."""

    def __init__(self, prior: HeadPrior) -> None:
        self.ring_heights_mm, self.ray_elevations = _compute_rings()
        zeros = np.zeros_like(self.ring_heights_mm)
        self.ray_origins = np.stack([zeros, self.ring_heights_mm, zeros + NECK_AXIS_Z_MM], 1)[:, None]
        self.ray_directions = _compute_directions(self.ray_elevations)
        self.hair_directions = _compute_directions(self.ray_elevations.clip(min=0))  # along which hair is extruded

        mean_vertices = prior.mean.numpy()
        self.grid_binding = self._compute_binding(prior)
        is_hit = self.grid_binding.sum(1).reshape(_GRID_SHAPE) > 0.5
        self.mesh_mask = is_hit & is_hit[:, ::-1]
        self.mean_points = self._resample_on_rays(mean_vertices)
        self.face_mask = _compute_face_mask(self.mean_points)
        self.neck_mask = _compute_neck_mask(self.mean_points)

        self.vertex_cell_indices, triangles = self._decimate_grid()
        self.ear_binding, ear_triangles = _subdivide_triangles(prior.get_ear_triangles().numpy(), len(mean_vertices))
        self.ear_sides = np.sign(self.ear_binding @ mean_vertices[:, 0])
        self.triangles = torch.from_numpy(np.vstack([triangles, ear_triangles + len(self.vertex_cell_indices)])).long()
        #: (N, V): transfers the motion of the head mesh to the bust.
        self.vertex_binding = sparse.vstack([self.grid_binding[self.vertex_cell_indices], self.ear_binding]).tocsr()
        self.mirror_indices = self._compute_mirror_indices()

    def gather_vertex_values(self, image: np.ndarray, ear_values: np.ndarray | float) -> Tensor:
        """Return (N[, C]): the grid map `image` at the vertices, and `ear_values` broadcast over the ears."""
        values = image.reshape(_CELL_COUNT, *image.shape[2:])[self.vertex_cell_indices]
        ear_values = np.broadcast_to(ear_values, (len(self.ear_sides), *values.shape[1:]))
        return torch.from_numpy(np.concatenate([values, ear_values], dtype=np.float32))

    def locate_ear(self, vertices: np.ndarray) -> np.ndarray:
        """Return (2,): the z and y of the center of the ears of the mesh `vertices` (V, 3)."""
        ear_zy = (self.ear_binding @ vertices)[:, [2, 1]]
        return (ear_zy.min(0) + ear_zy.max(0)) / 2

    def build_coarse_mesh(self) -> tuple[tuple[slice, slice], Tensor]:
        """Return the slices that subsample a grid map, and the triangles between the subsampled points."""
        indices = torch.arange(_CELL_COUNT // _COARSE_STRIDE**2).view(GRID_ROW_COUNT // _COARSE_STRIDE, -1)
        top_left, bottom_left = indices[:-1], indices[1:]
        top_right, bottom_right = top_left.roll(-1, 1), bottom_left.roll(-1, 1)
        triangles = torch.stack([top_left, bottom_left, bottom_right, top_left, bottom_right, top_right], 2)
        return (slice(_COARSE_STRIDE // 2, None, _COARSE_STRIDE),) * 2, triangles.view(-1, 3)

    def compute_base_surface(self, vertices: np.ndarray) -> np.ndarray:
        """Return a grid map of points: the smoothed surface of the mesh `vertices` (V, 3), without hair."""
        offsets = (self.grid_binding @ vertices).reshape(*_GRID_SHAPE, 3) - self.mean_points
        offsets = inpaint_pull_push(offsets, self.mesh_mask & (self.neck_mask < _MAX_FITTED_NECK_MASK))
        points = to_float32(self.mean_points + offsets * (1 - self.neck_mask[..., None]))
        _, y, z = self.mean_points.transpose(2, 0, 1)
        smoothing_weight = (1 - self.face_mask) * smoothstep(y, *_SMOOTHING_BOTTOM_Y_MM)
        points += smoothing_weight[..., None] * (blur_cylindrical(points, _SURFACE_SIGMA_CELLS) - points)
        # The mesh is snapped to the outline of the cheeks, which leaves too sharp a corner behind the jaw.
        jaw_corner = (
            smoothstep(z, *_JAW_CORNER_FRONT_Z_MM)
            * smoothstep(y, *_JAW_CORNER_TOP_Y_MM)
            * smoothstep(y, *_JAW_CORNER_BOTTOM_Y_MM)
        )
        return points + jaw_corner[..., None] * (blur_cylindrical(points, _JAW_CORNER_SIGMA_CELLS) - points)

    def project_to_grid(self, points: np.ndarray) -> np.ndarray:
        """Convert `points` (N, 3) in head space to (N, 2) fractional columns and rows."""
        x, y, z = (points - (0, 0, NECK_AXIS_Z_MM)).T
        heights, radii = y[:, None] - self.ring_heights_mm, np.hypot(x, z)[:, None]
        ring_distances = heights * np.cos(self.ray_elevations) - radii * np.sin(self.ray_elevations)
        is_above_ring = ring_distances > 0
        rows = is_above_ring.argmax(1).clip(1)
        rows[~is_above_ring.any(1)] = GRID_ROW_COUNT - 1
        upper, lower = (ring_distances[np.arange(len(rows)), ring] for ring in (rows - 1, rows))
        columns = (np.arctan2(x, z) / np.pi + 1) * GRID_COLUMN_COUNT / 2
        return np.column_stack([columns, rows - 0.5 + upper / (upper - lower)])

    def _compute_binding(self, prior: HeadPrior) -> sparse.csr_array:
        """Return (cell count, V): the barycentric weights of the outermost skin along each ray, or 0 if it misses."""
        triangles = torch.cat([prior.get_part_triangles(HeadPart.SKIN), prior.get_part_triangles(HeadPart.EYE)])
        positions = torch.from_numpy(self.project_to_grid(prior.mean.numpy())).float()
        depths = VIEW_DISTANCE_MM - (prior.mean - torch.tensor([0, 0, NECK_AXIS_Z_MM])).norm(dim=1, keepdim=True)
        is_narrow = np.ptp(positions[triangles, 0].numpy(), axis=1) < _MAX_TRIANGLE_WIDTH_CELLS
        visible = fragments(torch.cat([positions, depths], 1), triangles[is_narrow], _GRID_SHAPE, perspective=False)
        indices = visible.pixel_indices.repeat_interleave(3).numpy(), visible.vertex_indices.flatten().numpy()
        weights = visible.barycentric_weights.flatten().numpy()
        return sparse.csr_array((weights, indices), (_CELL_COUNT, len(prior.mean)))

    def _resample_on_rays(self, mean_vertices: np.ndarray) -> np.ndarray:
        """Return a grid map of points: the mean head, with its holes closed and a cylinder instead of shoulders."""
        hits = (self.grid_binding @ mean_vertices).reshape(*_GRID_SHAPE, 3)
        lengths = ((hits - self.ray_origins) * self.ray_directions).sum(2, keepdims=True)
        lengths = inpaint_pull_push(lengths.astype(np.float32), self.mesh_mask)
        lengths = (lengths + lengths[:, ::-1]) / 2
        _, y, z = (self.ray_origins + lengths * self.ray_directions).transpose(2, 0, 1)
        sheared_y = y + _CYLINDER_TOP_SLOPE * z.clip(max=THROAT_Z_MM)
        cylinder_weight = smoothstep(sheared_y, *_CYLINDER_TOP_Y_MM) * smoothstep(z, *_CYLINDER_FRONT_Z_MM)
        cylinder_weight = np.maximum.accumulate(cylinder_weight)[..., None]
        cylinder_lengths = NECK_RADIUS_MM / np.cos(self.ray_elevations)[:, None, None]
        return self.ray_origins + self.ray_directions * (lengths + cylinder_weight * (cylinder_lengths - lengths))

    def _decimate_grid(self) -> tuple[np.ndarray, np.ndarray]:
        """Return cell indices and their triangles: all of the face's middle, and a symmetric quarter of the rest."""
        rows, columns = np.indices(_GRID_SHAPE)
        midline_distance = abs(2 * columns + 1 - GRID_COLUMN_COUNT) // 2
        is_kept_row = (rows % 2 == 0) | (rows == GRID_ROW_COUNT - 1)
        is_kept_column = (midline_distance % 2 == 0) | (midline_distance == GRID_COLUMN_COUNT // 2 - 1)
        is_dense = (self.face_mask > 0.5) & (midline_distance < _DENSE_HALF_WIDTH_CELLS)
        cell_indices = np.flatnonzero((is_kept_row & is_kept_column) | is_dense)
        triangles = Delaunay(np.column_stack([columns.ravel(), rows.ravel()])[cell_indices]).simplices[:, ::-1]
        # Close the seam at the back of the head with a strip, and the crown with a fan.
        first, last = (np.flatnonzero(cell_indices % GRID_COLUMN_COUNT == edge) for edge in (0, GRID_COLUMN_COUNT - 1))
        seam = np.stack([last[:-1], last[1:], first[1:]], 1), np.stack([last[:-1], first[1:], first[:-1]], 1)
        top_ring = np.flatnonzero(cell_indices < GRID_COLUMN_COUNT)
        crown = np.stack([np.zeros_like(top_ring[2:]), top_ring[1:-1], top_ring[2:]], 1)
        return cell_indices, np.vstack([triangles, *seam, crown])

    def _compute_mirror_indices(self) -> Tensor:
        """Return (N,): the index of each vertex's mirror image. Ear vertices map to themselves."""
        vertex_indices = np.zeros(_CELL_COUNT, int)
        vertex_indices[self.vertex_cell_indices] = np.arange(len(self.vertex_cell_indices))
        mirrored = vertex_indices.reshape(_GRID_SHAPE)[:, ::-1].ravel()[self.vertex_cell_indices]
        return torch.from_numpy(np.concatenate([mirrored, len(mirrored) + np.arange(len(self.ear_sides))]))


def _compute_rings() -> tuple[np.ndarray, np.ndarray]:
    """Return the height in mm of each row's ray origin, and the elevation in radians of its rays."""
    rows = np.arange(GRID_ROW_COUNT, dtype=np.float32)
    heights = _FAN_ORIGIN_Y_MM - _RING_SPACING_MM * (rows - _FAN_ROW_COUNT).clip(min=0)
    elevations = np.radians(_TOP_ELEVATION_DEGREES) * (1 - rows / _FAN_ROW_COUNT).clip(min=0)
    elevations = to_float32(elevations - _CHIN_TILT_RADIANS * smoothstep(rows, *_CHIN_TILT_ROWS))
    return heights, elevations + _NECK_TILT_RADIANS * smoothstep(rows, *_NECK_TILT_ROWS)


def _compute_directions(elevations: np.ndarray) -> np.ndarray:
    """Return a grid map of unit vectors with each column's azimuth and the rows' `elevations` in radians."""
    columns = np.arange(GRID_COLUMN_COUNT, dtype=np.float32)
    azimuths = (columns + 0.5) * to_float32(2 * np.pi / GRID_COLUMN_COUNT) - to_float32(np.pi)
    horizontal = np.stack([np.sin(azimuths), np.zeros_like(azimuths), np.cos(azimuths)], 1)
    return horizontal * np.cos(elevations)[:, None, None] + to_float32([0, 1, 0]) * np.sin(elevations)[:, None, None]


def _compute_face_mask(points: np.ndarray) -> np.ndarray:
    _, y, z = points.transpose(2, 0, 1)
    return smoothstep(z, *_FACE_BACK_Z_MM) * smoothstep(y, *_FACE_TOP_Y_MM) * smoothstep(y, *_FACE_BOTTOM_Y_MM)


def _compute_neck_mask(points: np.ndarray) -> np.ndarray:
    """Return a grid map that is 1 where `points` are fixed to the body."""
    _, y, z = points.transpose(2, 0, 1)
    sheared_y = y + _NECK_TOP_SLOPE * z.clip(max=THROAT_Z_MM)
    return smoothstep(sheared_y, *_NECK_TOP_Y_MM) * smoothstep(z, *_NECK_FRONT_Z_MM)


def _subdivide_triangles(triangles: np.ndarray, vertex_count: int) -> tuple[sparse.csr_array, np.ndarray]:
    """Split `triangles` in four and smooth. Return the new vertices' (N, `vertex_count`) weights and triangles."""
    used_indices, corners = np.unique(triangles, return_inverse=True)
    corners = corners.reshape(-1, 3)
    all_edges = np.sort(np.dstack([corners, np.roll(corners, -1, 1)])).reshape(-1, 2)
    edges, edge_indices = np.unique(all_edges, return_inverse=True, axis=0)
    midpoints = edge_indices.reshape(-1, 3) + len(used_indices)
    corner_triangles = [np.stack([corners[:, i], midpoints[:, i], midpoints[:, i - 1]], 1) for i in range(3)]
    new_triangles = np.vstack([midpoints, *corner_triangles])

    selection = sparse.eye_array(vertex_count, format="csr", dtype=np.float32)[used_indices]
    subdivision = sparse.vstack([selection, (selection[edges[:, 0]] + selection[edges[:, 1]]) / 2])
    new_edges = new_triangles.ravel(), np.roll(new_triangles, 1, 1).ravel()
    adjacency = sparse.csr_array((np.ones(new_triangles.size), new_edges))
    adjacency = adjacency + adjacency.T
    smoothing = sparse.diags_array(_EAR_SMOOTHING_WEIGHT / adjacency.sum(1)) @ adjacency
    smoothing = smoothing + (1 - _EAR_SMOOTHING_WEIGHT) * sparse.eye_array(adjacency.shape[0])
    return (smoothing @ subdivision).astype(np.float32).tocsr(), new_triangles
