"""The image mesh: one open surface that carries the photo's pixels in 3D, over face, hair, hat, neck and shoulders.

On the face it lies on the fitted head. Further out it recedes to the plane of the ears, and its skinning weights fall.
It is connected except at the seams of the eyes and the mouth.
"""

from dataclasses import dataclass

import cv2
import numpy as np
import torch
from torch import Tensor

from mostgan.detail.depth import DepthSolver
from mostgan.detail.matting import MATTE_ALPHA_CHANNEL, MATTE_HOLE_CHANNEL, MatteLayers
from mostgan.detail.projection import HeadProjection
from mostgan.detail.seams import EDGE_ROWS, Seam
from mostgan.detail.triangulation import triangulate_region
from mostgan.head.fit import Head
from mostgan.imaging.arrays import smoothstep
from mostgan.render.sparse import HarmonicInterpolator

#: Within these distances of a seam, vertices on skin and on glasses follow the seam instead of the head's mesh.
_SKIN_SEAM_MARGIN_MM, _GLASSES_SEAM_MARGIN_MM = 3.5, 2
_MAX_DRIVEN_HAIR_WEIGHT = 0.6
_GLASSES_FADE_BELOW_EYES_MM = (-24, -12)
_MIN_OPAQUE_ALPHA = 0.9
_MOTION_DECAY_MM = 14


@dataclass(frozen=True, eq=False)
class ImageMesh:
    pixel_positions: Tensor  # (N, 2) in the photo
    points: Tensor  # (N, 3) in camera space
    normals: Tensor  # (N, 3) for lighting
    opaque_triangles: Tensor  # (T, 3), with those across the seams first
    boundary_triangles: Tensor  # (T', 3) on or beyond the person's outline
    opacity: Tensor  # (N,)
    skin_mask: Tensor  # (N,) 0 to 1
    skinning_weights: Tensor  # (N,) the fraction of the skull's rotation that a vertex takes
    silhouette_weight: Tensor  # (N,) 1 where a vertex represents the head's round outline, not a flat edge
    head_vertex_indices: Tensor  # (N, 3) the corners of the head's triangle under each vertex
    barycentric_weights: Tensor  # (N, 3)
    motion_interpolator: HarmonicInterpolator  # extends the face's motion to vertices that the head does not drive
    seam_vertex_indices: dict[Seam, Tensor]  # (4, K) each; rows 1 and 2 are the upper and the lower edge
    seam_triangle_ranges: dict[Seam, range]  # of the triangles across each seam

    @property
    def triangles(self) -> Tensor:
        return torch.cat([self.opaque_triangles, self.boundary_triangles])

    def get_edge_indices(self, seam: Seam) -> Tensor:
        """Return the vertex indices (2, K) of the upper and the lower edge of `seam`."""
        return self.seam_vertex_indices[seam][EDGE_ROWS]


def _to_tensor(values: np.ndarray) -> Tensor:
    return torch.tensor(values, dtype=torch.float32 if values.dtype.kind == "f" else torch.long)


def build_image_mesh(
    projection: HeadProjection,
    head: Head,
    masks: np.ndarray,
    matte_layers: MatteLayers,
    seams: list[Seam],
    glasses_probability: float,
) -> ImageMesh:
    """`masks` (S, S, 3) are in the pixels of `projection`."""
    mattes = cv2.resize(matte_layers.masks, masks.shape[:2], interpolation=cv2.INTER_LINEAR)
    grid = triangulate_region(projection, (mattes[..., MATTE_HOLE_CHANNEL] > 0) | projection.face_mask, seams)
    solver = DepthSolver(projection, head, masks, grid, glasses_probability)
    pixel_positions = _to_tensor(projection.crop_transform.map_to_image(grid.points, len(masks)))
    z, normals, silhouette_weight = solver.solve_surface()
    skinning_weights, is_static = solver.solve_skinning_weights()

    is_driven = grid.sample_nearest(projection.mesh_mask & projection.skull_mask) & (solver.person_mask > 0.5)
    is_driven &= (grid.seam_distance_mm > _SKIN_SEAM_MARGIN_MM) & (solver.hair_mask < _MAX_DRIVEN_HAIR_WEIGHT)
    # Frames of glasses ignore the motion of the skin behind them.
    glasses_weight = grid.sample_bilinear(solver.glasses_mask)
    glasses_weight = glasses_weight * smoothstep(solver.below_eyes_mm, *_GLASSES_FADE_BELOW_EYES_MM)
    is_driven |= (glasses_weight > 0.5) & (grid.seam_distance_mm > _GLASSES_SEAM_MARGIN_MM)
    binding_weights = grid.sample_nearest(projection.barycentric_weights) * (~is_static * (1 - glasses_weight))[:, None]
    screening = (solver.person_mask + 2 * solver.clothes_mask) * solver.compute_screening_weights(_MOTION_DECAY_MM)

    eroded_alpha = grid.sample_bilinear(cv2.erode(mattes, np.ones((5, 5), np.uint8)))[:, MATTE_ALPHA_CHANNEL]
    is_opaque = ((eroded_alpha > _MIN_OPAQUE_ALPHA) | solver.is_on_seam)[grid.triangles].all(1)
    seam_ends = np.cumsum([0, *(2 * (indices.shape[1] - 1) for indices in grid.seam_vertex_indices)])
    return ImageMesh(
        pixel_positions=pixel_positions,
        points=head.camera.unproject_pixels(pixel_positions, _to_tensor(z)),
        normals=_to_tensor(normals),
        opaque_triangles=_to_tensor(grid.triangles[is_opaque]),
        boundary_triangles=_to_tensor(grid.triangles[~is_opaque]),
        opacity=_to_tensor(grid.sample_bilinear(mattes)[:, MATTE_ALPHA_CHANNEL]),
        skin_mask=_to_tensor(solver.skin_mask),
        skinning_weights=_to_tensor(skinning_weights),
        silhouette_weight=_to_tensor(silhouette_weight),
        head_vertex_indices=_to_tensor(grid.sample_nearest(projection.vertex_indices)),
        barycentric_weights=_to_tensor(binding_weights),
        motion_interpolator=HarmonicInterpolator(
            solver.stiffness, is_driven | solver.is_on_seam | is_static, screening
        ),
        seam_vertex_indices=dict(zip(seams, map(_to_tensor, grid.seam_vertex_indices), strict=True)),
        seam_triangle_ranges={seam: range(*seam_ends[index : index + 2]) for index, seam in enumerate(seams)},
    )
