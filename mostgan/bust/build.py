"""Build one person's bust from their photo."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse
from scipy.spatial import KDTree
from torch import Tensor

from mostgan.analysis.face_encoder import FaceEncoder
from mostgan.analysis.models import Models
from mostgan.bust.appearance import estimate_head_appearance
from mostgan.bust.depth import apply_depth_offsets, compute_face_offsets, regularize_depth
from mostgan.bust.descriptors import describe_appearance, describe_hair
from mostgan.bust.front import synthesize_front_texture
from mostgan.bust.geometry import BustSurface, build_bust_surface
from mostgan.bust.glasses import estimate_glasses_color, rasterize_glasses_arm
from mostgan.bust.grid import THROAT_Z_MM, BustGrid, blur_cylindrical, rasterize_side_silhouette
from mostgan.bust.head_masks import HeadMasks
from mostgan.bust.model import Bust
from mostgan.bust.reference_depth import fit_depth_field
from mostgan.bust.reference_ear import estimate_ear_shift
from mostgan.bust.reference_photo import ReferencePhoto
from mostgan.bust.reference_texture import (
    apply_reference_texture,
    reduce_photo_weights,
    sample_grid,
    select_profile_view,
)
from mostgan.bust.reference_view import ReferenceView
from mostgan.bust.side_maps import SideViewInputs, split_channels
from mostgan.bust.sides import SIDE_TEXTURE_SCALE, SideTexture, synthesize_side_texture, warp_exemplar
from mostgan.bust.torso import build_torso
from mostgan.bust.visibility import TextureWeights, compute_texture_weights
from mostgan.core.landmark_indices import EYE_CORNER_INDICES
from mostgan.detail.layer import Detail
from mostgan.exemplars.side_bank import SideBank, SideExemplar
from mostgan.exemplars.side_view import EAR_OFFSETS_ZY_MM, locate_keypoints, project_side, render_side
from mostgan.face import Face
from mostgan.hair.generator import HAIR_CROP_SIZE_PX, HairGenerator
from mostgan.head.fit import Head
from mostgan.head.prior import HeadPrior
from mostgan.imaging.arrays import smoothstep, to_float32
from mostgan.imaging.color import LOG_COLOR_OFFSET
from mostgan.imaging.inpainting import inpaint_pull_push
from mostgan.imaging.masks import compute_distance_transform
from mostgan.imaging.sampling import sample_array
from mostgan.io.image import Photo
from mostgan.networks.side_refiner import SideRefiner
from mostgan.perception.traits import TraitNetwork
from mostgan.render.interpolate import vertex_normals

_PIVOT_Y_MM, _PIVOT_Z_OFFSET_MM = -38.0, -5.0  # the spine lies behind the axis of the neck
_EAR_SCALE = 1.12  # a real ear's rim must reach the edge of the modeled one
_HIDDEN_EAR_SHRINKAGE = 0.4  # of x, which moves an ear under hair inside the surface
_GLASSES_ARM_MARGIN_PX = (14, 8)
_REFERENCE_HAIR_FACING_RANGE = (0.3, 0.7)
_LOOSE_HAIR_RANGE = (0.5, 0.7)  # over which hair stays on the shoulders

# Skinning and opacity, as smoothstep ranges in head space.
_HAIR_SIGMA_CELLS = 4
_NECK_SKINNING_SLOPE, _NECK_SKINNING_Y_MM, _NECK_SKINNING_FRONT_Z_MM = 0.5, (-40, -125), (62, 42)
#: A twist moves no point off the neck, so it can be confined to the base, where it does not shear the exemplar.
_NECK_TWIST_Y_MM = (-80, -155)
_HAIR_SKINNING_Y_MM = (-520, -20)
_OPACITY_Y_MM, _OPACITY_SIDE_SLOPE, _OPACITY_HAIR_EXTENSION_MM = (-160, -112), 0.12, 30
_BOTTOM_FADE_START_MM, _BOTTOM_FADE_END_MM = 2, 35  # above the lowest point

# The binding to the image mesh.
_NEIGHBOR_COUNT, _NEIGHBOR_SIGMA_MM, _DENSITY_RADIUS_MM = 24, 4, 4


class BustModels(NamedTuple):
    """The networks and data with which busts are built."""

    face_encoder: FaceEncoder
    grid: BustGrid
    trait_network: TraitNetwork
    side_bank: SideBank
    hair_generator: HairGenerator
    side_refiner: SideRefiner | None
    use_strands: bool = True  # the benchmark's ablation disables this and the refiner

    @classmethod
    def from_models(cls, models: Models, use_side_refiner: bool = True) -> "BustModels":
        side_refiner = models.side_refiner if use_side_refiner else None
        grid = BustGrid(models.prior)
        return cls(
            models.face_encoder, grid, models.trait_network, models.side_bank, models.hair_generator, side_refiner
        )


class BustGeometry:
    """A bust's shape, estimated appearance and exemplar, before its textures are synthesized."""

    def __init__(
        self, models: BustModels, photo: Photo, face: Face, detail: Detail, references: Sequence[ReferencePhoto] = ()
    ) -> None:
        prior, side_bank = models.face_encoder.prior, models.side_bank
        self.grid = models.grid
        self.head_masks = HeadMasks(prior, face, detail, photo.pixels.shape)
        self.head_crop = self.head_masks.crop_head(photo)
        self.appearance = estimate_head_appearance(models.hair_generator, self.head_masks, self.head_crop, detail)

        exemplar, profile = self._query_side_bank(side_bank, face, detail)
        vertices = _correct_head_depths(prior, face.head, profile)
        self.head_vertices = torch.from_numpy(vertices)
        mask_prior, neck_parameters = models.hair_generator.mask_prior, side_bank.neck_parameters.numpy()
        self.surface = build_bust_surface(self.grid, self.head_masks, vertices, mask_prior, neck_parameters, exemplar)
        self.views = self._fit_to_references(prior, face.head, references) if references else []
        self.points = self._gather_points()
        self.normals = vertex_normals(self.points, self.grid.triangles)
        self.crop_positions = self._project_to_crop()

        self.has_glasses = models.trait_network.estimate_traits(photo.to_rgb(), face.landmarks).has_glasses
        self.exemplar, self.glasses_arm_mask = self._align_side_view(prior, exemplar)
        if self.views:
            self._move_ears_to_views()

    def render_side_maps(self, side: int, values: Tensor) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the side view of `values` (N, C), its coverage, and packed `SurfaceMaps`. `side` is -1 or 1."""
        axis_signs = torch.tensor([side, 1, 1])
        attributes = [
            self.grid.gather_vertex_values(self.surface.hair_mask, 0),
            _gather_ear_mask(self.grid),
            self.grid.gather_vertex_values(self.surface.headwear_fraction, 0),
            self.points * axis_signs,
            self.normals * axis_signs,
        ]
        maps, coverage = render_side(self.points, self.grid.triangles, side, torch.column_stack([values, *attributes]))
        value_maps, surface_maps = np.split(maps, [values.shape[1]], 2)
        return value_maps, coverage, inpaint_pull_push(surface_maps.copy(), coverage)

    def _query_side_bank(self, side_bank: SideBank, face: Face, detail: Detail) -> tuple[SideExemplar, np.ndarray]:
        """Return the exemplar with the most similar hair, and the predicted offsets of the face's profile."""
        hair_descriptor = describe_hair(self.head_masks, self.appearance.hair_style)
        descriptor = describe_appearance(hair_descriptor, face, detail)
        exemplar = side_bank.choose_exemplar(hair_descriptor, side_bank.predict_tied_score(descriptor))
        return exemplar, side_bank.predict_profile(descriptor)

    def _fit_to_references(
        self, prior: HeadPrior, head: Head, references: Sequence[ReferencePhoto]
    ) -> list[ReferenceView]:
        """Give the surface and the head's mesh the depths, and the surface the hair, that `references` show."""
        landmarks = prior.interpolate_at_landmarks(self.head_vertices).numpy()
        vertices = self.surface.points.reshape(-1, 3)[self.grid.vertex_cell_indices]
        views = [ReferenceView(reference, head, landmarks, vertices) for reference in references]
        ear_center = (self.grid.ear_binding @ self.head_vertices.numpy())[self.grid.ear_sides > 0].mean(0)
        field = fit_depth_field(head, views, vertices, ear_center)
        self.head_vertices = torch.from_numpy(field.move_points(self.head_vertices.numpy()))
        points, hair_mask = field.move_points(self.surface.points), self.surface.hair_mask
        samples = sample_grid(views, points)
        weight = samples.confidence * smoothstep(samples.facing, *_REFERENCE_HAIR_FACING_RANGE)
        self.surface = replace(
            self.surface, points=points, hair_mask=hair_mask + weight * (samples.hair_mask - hair_mask)
        )
        return views

    def _move_ears_to_views(self) -> None:
        ear_points = self.points[len(self.grid.vertex_cell_indices) :].numpy()
        for side in (-1, 1):
            if view := select_profile_view(self.views, side):
                is_ear = self.grid.ear_sides == side
                ear_points[is_ear] += estimate_ear_shift(view, self.exemplar, abs(ear_points[is_ear, 0].mean()))

    def _gather_points(self) -> Tensor:
        """Return (N, 3): the vertices of the surface and of the ears."""
        points = self.grid.gather_vertex_values(self.surface.points, self.grid.ear_binding @ self.head_vertices.numpy())
        is_left_visible, is_right_visible = self.surface.is_ear_visible
        is_hidden = ~np.where(self.grid.ear_sides > 0, is_right_visible, is_left_visible)
        hidden_mask = self.grid.gather_vertex_values(np.zeros_like(self.surface.hair_mask), is_hidden)
        points[:, 0] *= 1 - _HIDDEN_EAR_SHRINKAGE * hidden_mask
        return points

    def _project_to_crop(self) -> Tensor:
        """Return (N, 2): the pixel positions of the vertices in `head_crop`."""
        mask_positions = torch.from_numpy(self.head_masks.project_points(self.points.numpy()))
        return mask_positions * HAIR_CROP_SIZE_PX / self.head_masks.size_px

    def _align_side_view(self, prior: HeadPrior, exemplar: SideExemplar) -> tuple[SideExemplar, np.ndarray]:
        """Return `exemplar` warped onto this bust's side view, and the mask of any arm of glasses in that view."""
        landmarks = prior.interpolate_at_landmarks(self.head_vertices).numpy()
        ear_keypoints = self.grid.locate_ear(self.head_vertices.numpy()) + _EAR_SCALE * EAR_OFFSETS_ZY_MM
        keypoints = locate_keypoints(rasterize_side_silhouette(self.surface.points), landmarks, ear_keypoints)
        eye_corner_zy = landmarks[EYE_CORNER_INDICES[0], [2, 1]]
        arm_mask = rasterize_glasses_arm(eye_corner_zy, ear_keypoints.mean(0), SIDE_TEXTURE_SCALE)
        return warp_exemplar(exemplar, keypoints), arm_mask * self.has_glasses


def build_bust(
    models: BustModels, photo: Photo, face: Face, detail: Detail, references: Sequence[ReferencePhoto] = ()
) -> Bust:
    """Build the textured bust of `face` in `photo`. `references` show the same person from other sides."""
    geometry = BustGeometry(models, photo, face, detail, references)
    grid, surface, head_masks, head = geometry.grid, geometry.surface, geometry.head_masks, face.head
    weights = compute_texture_weights(
        grid, head_masks, surface, geometry.head_crop, geometry.points, detail, geometry.appearance.log_beard_offset
    )
    with ThreadPoolExecutor(min(2, torch.get_num_threads())) as pool:
        sides = list(pool.map(partial(_build_side_texture, models, geometry, weights), (-1, 1)))
    side_textures = np.hstack([np.dstack([side.color, side.hair_mask, side.strand_noise]) for side in sides])
    has_card = surface.exemplar_weight or references
    hair_cards = [np.dstack([side.card_color, side.card_matte]) for side in sides if has_card]
    sharp_edge_mask = _compute_sharp_edge_mask(geometry)
    if references:
        samples = sample_grid(geometry.views, surface.points)
        weights = reduce_photo_weights(weights, grid, head, surface.points, samples)
        sharp_edge_mask = sharp_edge_mask.maximum(
            grid.gather_vertex_values(samples.confidence, 1) * weights.synthesized_weight
        )

    blurred_hair_mask = blur_cylindrical(surface.hair_mask, _HAIR_SIGMA_CELLS)
    positions_mm = head.camera.project(geometry.points @ head.rotation.T)[:, :2] / head.camera.scale
    image_mesh_positions_mm = detail.image_mesh.pixel_positions / head.camera.scale
    front_texture = synthesize_front_texture(
        models.face_encoder, geometry.head_vertices, head.expression, detail, face.yaw
    )
    skinning_weights = _compute_skinning_weights(grid, blurred_hair_mask, _NECK_SKINNING_Y_MM)
    return Bust(
        grid=grid,
        head_vertices=geometry.head_vertices,
        points=geometry.points,
        normals=geometry.normals,
        photo_weight=weights.photo_weight,
        mirrored_weight=weights.mirrored_weight,
        synthesized_weight=weights.synthesized_weight,
        hair_mask=grid.gather_vertex_values(surface.hair_mask, 0),
        skinning_weights=skinning_weights,
        twist_weights=_compute_skinning_weights(grid, blurred_hair_mask, _NECK_TWIST_Y_MM) - skinning_weights,
        opacity=_compute_opacity(grid, blurred_hair_mask),
        image_mesh_binding=_compute_proximity_weights(positions_mm, image_mesh_positions_mm),
        side_textures=torch.from_numpy(side_textures),
        hair_card_textures=tuple(map(torch.from_numpy, hair_cards)),
        sharp_edge_mask=sharp_edge_mask,
        pivot=torch.tensor([0, _PIVOT_Y_MM, models.side_bank.neck_parameters[0] + _PIVOT_Z_OFFSET_MM]),
        front_texture=front_texture,
        skin_color=detail.skin_color,
        torso=build_torso(photo, head_masks, detail.matte_layers, _compute_shoulder_hair_weight(surface)),
    )


def _correct_head_depths(prior: HeadPrior, head: Head, profile: np.ndarray) -> np.ndarray:
    """Return the mesh (V, 3) of `head`, with regularized depths and the offsets of `profile`."""
    offsets = compute_face_offsets(prior.mean.numpy(), profile)
    return apply_depth_offsets(head, regularize_depth(prior, head).numpy(), offsets)


def _gather_ear_mask(grid: BustGrid) -> Tensor:
    return grid.gather_vertex_values(np.zeros_like(grid.face_mask), 1)


def _render_side_inputs(geometry: BustGeometry, weights: TextureWeights, side: int) -> SideViewInputs:
    """Project the photo and its mirror image into the view from `side`, which is -1 or 1."""
    attributes = [
        geometry.crop_positions,
        geometry.crop_positions[geometry.grid.mirror_indices],
        weights.photo_weight,
        weights.mirrored_weight,
        1 - weights.synthesized_weight[:, None],
    ]
    maps, coverage, surface_maps = geometry.render_side_maps(side, torch.cat(attributes, 1))
    channel_counts = [attribute.shape[1] for attribute in attributes]
    positions, mirrored_positions, photo_weight, mirrored_weight, confidence = split_channels(maps, channel_counts)
    direct_colors = sample_array(geometry.head_crop, positions) * photo_weight
    mirrored_colors = sample_array(geometry.head_crop, mirrored_positions) * mirrored_weight
    colors = (direct_colors + mirrored_colors) / (confidence[..., None] + 1e-3)
    return SideViewInputs(coverage, colors, confidence, surface_maps, geometry.exemplar, geometry.surface)


@torch.no_grad()
def _build_side_texture(models: BustModels, geometry: BustGeometry, weights: TextureWeights, side: int) -> SideTexture:
    inputs = _render_side_inputs(geometry, weights, side)
    hair_generator = models.hair_generator if models.use_strands else None
    rng = np.random.default_rng(side + 1)
    texture = synthesize_side_texture(inputs, geometry.appearance, hair_generator, models.side_refiner, rng)
    if geometry.has_glasses:
        is_ear_hidden = not geometry.surface.is_ear_visible[side > 0]  # hair that hides the ear hides the arm too
        arm_mask = geometry.glasses_arm_mask * (1 - texture.hair_mask * is_ear_hidden)
        arm_color = np.exp(estimate_glasses_color(geometry.head_masks, geometry.head_crop)) - LOG_COLOR_OFFSET
        texture.color += arm_mask[..., None] * (arm_color - texture.color)
    return apply_reference_texture(texture, inputs, geometry.views, side) if geometry.views else texture


def _compute_skinning_weights(grid: BustGrid, hair_mask: np.ndarray, neck_y_mm: tuple[float, float]) -> Tensor:
    """Return (N,): 1 on the head, falling to 0 over `neck_y_mm`, and more slowly down the grid map `hair_mask`."""
    _, y, z = grid.mean_points.transpose(2, 0, 1)
    sheared_y = y + _NECK_SKINNING_SLOPE * z.clip(max=THROAT_Z_MM)
    weights = 1 - smoothstep(sheared_y, *neck_y_mm) * smoothstep(z, *_NECK_SKINNING_FRONT_Z_MM)
    weights += hair_mask * (smoothstep(y, *_HAIR_SKINNING_Y_MM) - weights).clip(min=0)
    return grid.gather_vertex_values(weights, 1)


def _compute_opacity(grid: BustGrid, hair_mask: np.ndarray) -> Tensor:
    """Return (N,): 1, fading out at the base of the neck, or lower on the grid map `hair_mask`."""
    x, y, _ = grid.mean_points.transpose(2, 0, 1)
    sheared_y = y - _OPACITY_SIDE_SLOPE * abs(x) + _OPACITY_HAIR_EXTENSION_MM * hair_mask
    bottom_fade = smoothstep(y, y.min() + _BOTTOM_FADE_START_MM, y.min() + _BOTTOM_FADE_END_MM)
    return grid.gather_vertex_values(smoothstep(sheared_y, *_OPACITY_Y_MM) * bottom_fade, 1)


def _compute_sharp_edge_mask(geometry: BustGeometry) -> Tensor:
    near_arm = smoothstep(compute_distance_transform(geometry.glasses_arm_mask > 0.5), *_GLASSES_ARM_MARGIN_PX)
    positions = SIDE_TEXTURE_SCALE * project_side(geometry.points).numpy()
    return _gather_ear_mask(geometry.grid).maximum(torch.from_numpy(sample_array(near_arm, positions)))


def _compute_shoulder_hair_weight(surface: BustSurface) -> float:
    """Return 1 for loose hair that hangs over an ear, and 0 for short hair or a ponytail."""
    loose_weight = float(smoothstep(to_float32(surface.loose_hair_weight), *_LOOSE_HAIR_RANGE))
    return loose_weight * (not all(surface.is_ear_visible))


def _compute_proximity_weights(targets: Tensor, sources: Tensor) -> sparse.csr_array:
    """Return (N, N') Gaussian weights from `sources` (N', 2) to `targets` (N, 2) in mm, divided by source density."""
    tree = KDTree(sources)
    distances, neighbors = tree.query(targets, _NEIGHBOR_COUNT)
    densities = tree.query_ball_point(sources, _DENSITY_RADIUS_MM, return_length=True)
    weights = np.exp((distances[:, :1] ** 2 - distances**2) / (2 * _NEIGHBOR_SIGMA_MM**2)) / densities[neighbors]
    weights /= weights.sum(1, keepdims=True)
    indices = np.arange(len(targets)).repeat(_NEIGHBOR_COUNT), neighbors.ravel()
    return sparse.csr_array((to_float32(weights.ravel()), indices), (len(targets), len(sources)))
