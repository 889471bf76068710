"""Triangulate the image mesh: a staggered grid over the person, cut along the seams."""

import itertools
from dataclasses import dataclass

import cv2
import numpy as np
from scipy.spatial import Delaunay, KDTree

from mostgan.detail.projection import HeadProjection
from mostgan.detail.seams import LOWER_EDGE_ROW, LOWER_RIM_ROW, RIM_ROWS, UPPER_EDGE_ROW, UPPER_RIM_ROW, Seam
from mostgan.head.contours import triangulate_strip
from mostgan.imaging.masks import compute_distance_transform, rasterize_polygon
from mostgan.imaging.sampling import sample_array

_FINE_SPACING_PX = 3
_COARSE_SPACING_PX = 6
_FINE_MAX_HEAD_DISTANCE_PX = 12
_COARSE_MIN_HEAD_DISTANCE_PX = 14
_REGION_MARGIN_PX = 2 * _COARSE_SPACING_PX
_MAX_TRIANGLE_EXTENT_PX = 2.5 * _COARSE_SPACING_PX
_MIN_SEAM_DISTANCE_MM = 1.5
_SEAM_SEARCH_RADIUS_PX = 20
_NO_SEAM_DISTANCE_MM = 1e3


@dataclass(frozen=True, eq=False)
class Triangulation:
    """A triangle mesh in the pixels of a `HeadProjection`."""

    points: np.ndarray  # (N, 2)
    triangles: np.ndarray  # (T, 3), starting with those across each seam, in order
    seam_vertex_indices: list[np.ndarray]  # (4, K) per seam
    seam_distance_mm: np.ndarray  # (N,) to the nearest seam; 0 on one

    def sample_bilinear(self, image: np.ndarray) -> np.ndarray:
        """Interpolate `image` (S, S[, C]) at the vertices, which gives (N[, C])."""
        return sample_array(np.ascontiguousarray(image, np.float32), self.points)

    def sample_nearest(self, image: np.ndarray) -> np.ndarray:
        """Return the pixel (N[, C]) under each vertex, for an `image` that cannot be interpolated."""
        columns, rows = self.points.astype(int).clip(0, len(image) - 1).T
        return image[rows, columns]


def triangulate_region(projection: HeadProjection, region_mask: np.ndarray, seams: list[Seam]) -> Triangulation:
    """Triangulate the true pixels of `region_mask` (S, S), with a margin."""
    seam_points = [projection.crop_transform.map_to_crop(seam.rows.reshape(-1, 2), len(region_mask)) for seam in seams]
    seam_rows = [points.reshape(4, -1, 2) for points in seam_points]
    rims = [np.vstack([rows[UPPER_RIM_ROW], rows[LOWER_RIM_ROW, -2:0:-1]]) for rows in seam_rows]
    grid_points, seam_distance_mm = _make_grid_points(projection, region_mask, rims)
    grid_count = len(grid_points)
    points = np.vstack([grid_points, *seam_points])

    bounds = np.cumsum([grid_count, *map(len, seam_points)])
    seam_indices = [np.arange(start, end).reshape(4, -1) for start, end in itertools.pairwise(bounds)]
    for indices in seam_indices:
        indices[LOWER_RIM_ROW, [0, -1]] = indices[UPPER_RIM_ROW, [0, -1]]  # the two rims meet at the corners
    rim_indices = [indices[RIM_ROWS].ravel() for indices in seam_indices]
    outer_indices = np.unique(np.concatenate([np.arange(grid_count), *rim_indices]))
    triangles = outer_indices[Delaunay(points[outer_indices]).simplices]
    is_kept = np.ptp(points[triangles], axis=1).max(1) < _MAX_TRIANGLE_EXTENT_PX
    for triangle_index in np.flatnonzero((triangles >= grid_count).all(1)):
        centroid = points[triangles[triangle_index]].mean(0).tolist()
        is_kept[triangle_index] = all(cv2.pointPolygonTest(rim, centroid, False) < 0 for rim in rims)

    strips = [
        triangulate_strip(indices[row], indices[row + 1])
        for row in (UPPER_EDGE_ROW, UPPER_RIM_ROW, LOWER_EDGE_ROW)
        for indices in seam_indices
    ]
    seam_distance_mm = np.pad(seam_distance_mm, (0, len(points) - grid_count))
    return Triangulation(points, np.vstack([*strips, triangles[is_kept]]), seam_indices, seam_distance_mm)


def _make_grid_points(
    projection: HeadProjection, region_mask: np.ndarray, rims: list[np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """Return points (G, 2) outside the polygons `rims`, denser on the head, and their distances (G,) to them in mm."""
    head_distance = compute_distance_transform(projection.skull_mask | projection.face_mask)
    dilated_mask = compute_distance_transform(region_mask) < _REGION_MARGIN_PX
    fine_points = _make_staggered_grid((head_distance < _FINE_MAX_HEAD_DISTANCE_PX) & dilated_mask, _FINE_SPACING_PX)
    coarse_mask = (head_distance >= _COARSE_MIN_HEAD_DISTANCE_PX) & dilated_mask
    points = np.vstack([fine_points, _make_staggered_grid(coarse_mask, _COARSE_SPACING_PX)])
    seam_distance_mm = np.full(len(points), _NO_SEAM_DISTANCE_MM)
    for rim in rims:
        is_inside = sample_array(rasterize_polygon(rim, region_mask.shape).astype(np.float32), points) > 0
        distance_px, _ = KDTree(rim).query(points, distance_upper_bound=_SEAM_SEARCH_RADIUS_PX)
        seam_distance_mm = np.where(is_inside, 0, np.minimum(seam_distance_mm, distance_px * projection.mm_per_pixel))
    is_clear = seam_distance_mm > _MIN_SEAM_DISTANCE_MM
    return points[is_clear], seam_distance_mm[is_clear]


def _make_staggered_grid(mask: np.ndarray, spacing: int) -> np.ndarray:
    """Return the centers (N, 2) of the true pixels of `mask` that lie on a staggered grid."""
    rows, columns = np.mgrid[0 : len(mask) : spacing, 0 : len(mask) - spacing // 2 : spacing]
    columns[1::2] += spacing // 2
    return np.stack([columns, rows], -1)[mask[rows, columns]].astype(np.float32) + 0.5
