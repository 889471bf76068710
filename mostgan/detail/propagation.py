"""Move the detail layer of one video frame to a later frame, which costs far less than building it again."""

from dataclasses import dataclass, replace

import cv2
import numpy as np
import torch
from torch.nn import functional

from mostgan.analysis.face_encoder import FaceEncoder
from mostgan.detail.build import align_exemplar_teeth
from mostgan.detail.image_mesh import ImageMesh
from mostgan.detail.layer import Detail
from mostgan.detail.matting import MatteLayers
from mostgan.detail.occluder_layer import OccluderLayer
from mostgan.detail.seams import Seam, find_seams
from mostgan.detail.sprites import Sprite, extract_sprites
from mostgan.face import Face
from mostgan.head.prior import HeadPrior
from mostgan.imaging.crop import HEAD_CROP_SPAN_RADII, CropTransform
from mostgan.imaging.flow import DenseFlow
from mostgan.render.interpolate import interpolate_barycentric

_FLOW_CROP_SIZE_PX = 224


@dataclass(frozen=True, eq=False)
class HeadCrop:
    """A face in one frame, with its head crop. Flow between two crops excludes the motion of the whole head."""

    face: Face
    crop_transform: CropTransform
    pixels: np.ndarray  # (S, S, 3)

    @staticmethod
    def from_image(image: np.ndarray, face: Face) -> "HeadCrop":
        crop_transform = CropTransform.from_landmarks(face.landmarks, HEAD_CROP_SPAN_RADII)
        return HeadCrop(
            face, crop_transform, crop_transform.crop_image(image, _FLOW_CROP_SIZE_PX, border=cv2.BORDER_REPLICATE)
        )


def propagate_detail(prior: HeadPrior, detail: Detail, source: HeadCrop, target: HeadCrop, flow: DenseFlow) -> Detail:
    """Return the `detail` of `source` as it lies on `target`. A change of expression also needs `update_openings`."""
    layers = detail.matte_layers
    mesh = _move_image_mesh(prior, detail.image_mesh, source, target, flow)
    return replace(
        detail,
        masks=flow.warp_to_target(detail.masks),
        matte_layers=MatteLayers(
            target.crop_transform, *map(flow.warp_to_target, (layers.background, layers.foreground, layers.masks))
        ),
        image_mesh=mesh,
        front_layer=detail.front_layer and _move_occluder_layer(detail.front_layer, target, flow),
    )


def _move_occluder_layer(layer: OccluderLayer, target: HeadCrop, flow: DenseFlow) -> OccluderLayer | None:
    """Return None if the occluders have left the head crop."""
    opacity, fill_weight = (
        np.pad(flow.warp_to_target(values)[1:-1, 1:-1], 1) for values in (layer.opacity, layer.fill_weight)
    )
    if not fill_weight.any():
        return None
    return OccluderLayer(target.crop_transform, opacity, fill_weight, flow.warp_to_target(layer.fill_color))


def _move_image_mesh(
    prior: HeadPrior, mesh: ImageMesh, source: HeadCrop, target: HeadCrop, flow: DenseFlow
) -> ImageMesh:
    """The face follows the fitted head, and everything else the flow. Depth and normals rotate with the head."""
    heads = source.face.head, target.face.head
    crop_positions = flow.map_to_target(source.crop_transform.map_to_crop(mesh.pixel_positions.numpy(), 1))
    positions = torch.from_numpy(target.crop_transform.map_to_image(crop_positions, 1))

    source_vertices, target_vertices = (
        head.camera.project(head.compute_posed_vertices(prior))[:, :2] for head in heads
    )
    offsets = interpolate_barycentric(
        (target_vertices - source_vertices)[None], mesh.head_vertex_indices, mesh.barycentric_weights
    )[0]
    binding = mesh.barycentric_weights.sum(1, keepdim=True)
    face_weight = (mesh.skin_mask * mesh.skinning_weights * (1 - mesh.silhouette_weight))[:, None]
    positions = positions + face_weight * (binding * (mesh.pixel_positions - positions) + offsets)

    rotation = heads[1].rotation @ heads[0].rotation.T
    weights = (mesh.skinning_weights * (1 - mesh.silhouette_weight))[:, None]
    z = mesh.points.lerp(mesh.points @ rotation.T, weights)[:, 2]
    normals = functional.normalize(mesh.normals.lerp(mesh.normals @ rotation.T, weights), dim=1)
    return replace(
        mesh, pixel_positions=positions, points=heads[1].camera.unproject_pixels(positions, z), normals=normals
    )


def update_openings(encoder: FaceEncoder, detail: Detail, target: HeadCrop, image: np.ndarray) -> Detail:
    """Return a propagated `detail` with the seams, eyeballs and teeth of its own frame `image` (H, W, 3)."""
    mesh, (face, angle) = detail.image_mesh, (target.face, target.crop_transform.angle)
    found_seams = find_seams(image, face.landmarks, angle, face.head.camera.scale)
    positions, seams = mesh.pixel_positions.clone(), {}
    for seam, indices in mesh.seam_vertex_indices.items():
        moved_seam = Seam(seam.opening, positions[indices].numpy())
        seams[seam] = next((found for found in found_seams if found.opening == seam.opening), moved_seam)
        positions[indices] = torch.from_numpy(seams[seam].rows).float()
    eyeballs, teeth = extract_sprites(
        image, face.landmarks, list(seams.values()), detail.skin_color.numpy(), face.head.camera.scale
    )
    mesh = replace(
        mesh,
        pixel_positions=positions,
        points=face.head.camera.unproject_pixels(positions, mesh.points[:, 2]),
        seam_vertex_indices={seams[seam]: indices for seam, indices in mesh.seam_vertex_indices.items()},
        seam_triangle_ranges={seams[seam]: span for seam, span in mesh.seam_triangle_ranges.items()},
    )
    exemplar_teeth = align_exemplar_teeth(encoder, face.head, angle)
    return replace(detail, image_mesh=mesh, eyeballs=eyeballs, teeth=teeth, exemplar_teeth=exemplar_teeth)


def retain_upper_teeth(detail: Detail, previous: Detail | None) -> Detail:
    """Keep the person's teeth of the `previous` frame if this one shows none, so that they do not alternate."""
    if previous is None or detail.teeth[0] is not None or (teeth := previous.teeth[0]) is None:
        return detail
    start, end, crop = (
        previous.exemplar_teeth.crop_transform,
        detail.exemplar_teeth.crop_transform,
        teeth.crop_transform,
    )
    ((x, y),) = end.map_to_image(start.map_to_crop(np.array([(crop.x, crop.y)]), 1), 1).tolist()
    moved = CropTransform(
        x, y, crop.side_length * end.side_length / start.side_length, crop.angle + end.angle - start.angle
    )
    return replace(detail, teeth=(Sprite(moved, teeth.image), detail.teeth[1]))
