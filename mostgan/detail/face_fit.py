"""Fit the face model to a photo's faces for export, without the detail layer that only an edit needs."""

import io
from dataclasses import dataclass

import cv2
import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional

from mostgan.analysis.models import Models
from mostgan.detail.build import segment_without_neighbors
from mostgan.detail.matting import isolate_person_masks
from mostgan.face import Face
from mostgan.head.light import compute_shading, decode_light, rotate_light_to_image_axes
from mostgan.head.shell import HeadShell, split_shell_attributes
from mostgan.imaging.arrays import smoothstep
from mostgan.imaging.crop import HEAD_CROP_SPAN_RADII, CropTransform, rasterize_convex_hull
from mostgan.imaging.sampling import sample_array
from mostgan.io.image import Photo
from mostgan.io.obj import encode_obj
from mostgan.networks.appearance import Appearance
from mostgan.render.cover import render_attributes
from mostgan.render.opencv_camera import compute_opencv_matrices

_TEXTURE_SIZE_PX = 512
_JPEG_QUALITY = 92
_FACE_CORE_INSET_PX = 4
_FACING_RANGE = (0.3, 0.55)
_OCCLUSION_DEPTH_MM = (8, 4)


@dataclass(frozen=True, eq=False)
class FaceFit:
    """One face's parameters and its textured mesh. docs/datasets.md describes `arrays`."""

    arrays: dict[str, np.ndarray]
    uv: np.ndarray  # (U, 2) with the origin at the top left
    uv_triangles: np.ndarray  # (T, 3) into `uv`, for each of `arrays["triangles"]`
    texture: np.ndarray  # (S, S, 3) uint8

    def to_obj_files(self, stem: str) -> dict[str, bytes]:
        """Return the content of the texture, the material and the mesh, by filenames that start with `stem`."""
        jpeg = io.BytesIO()
        Image.fromarray(self.texture).save(jpeg, "jpeg", quality=_JPEG_QUALITY)
        mesh = self.arrays["vertices"], self.arrays["triangles"], self.uv, self.uv_triangles
        return encode_obj(stem, *mesh, jpeg.getvalue())


@torch.no_grad()
def fit_face(models: Models, photo: Photo, faces: tuple[Face, ...], face_index: int) -> FaceFit:
    """Return the fit of one of `faces`, which are all those of `photo`."""
    image, face = photo.to_rgb(), faces[face_index]
    other_faces = [other for other in faces if other is not face]
    head, shell = face.head, models.face_encoder.shell
    masks, _ = segment_without_neighbors(models, image, face, other_faces)
    crop_transform = CropTransform.from_landmarks(face.landmarks, HEAD_CROP_SPAN_RADII)
    hull_mask = rasterize_convex_hull(crop_transform.map_to_crop(face.landmarks, 1), len(masks))
    core_mask = cv2.erode(hull_mask.astype(np.uint8), np.ones((3, 3), np.uint8), iterations=_FACE_CORE_INSET_PX) > 0
    masks = isolate_person_masks(masks, crop_transform, photo, core_mask)
    appearance = models.face_encoder.encode_appearance(image, head, face.landmarks, masks)

    vertices = head.compute_expressed_vertices(shell.prior)
    light = rotate_light_to_image_axes(appearance.light, appearance.crop_transform.angle)
    intrinsics, extrinsics = compute_opencv_matrices(head.camera, head.rotation)
    arrays = {
        **{name: np.array(getattr(face, name)) for name in ("box", "score", "yaw", "pitch", "roll")},
        "image_size": np.array(photo.size),
        "shape": head.shape.numpy(),
        "expression": head.expression.numpy(),
        "albedo": appearance.code.numpy(),
        "light": light.numpy(),
        "light_sh": decode_light(light).numpy(),
        "intrinsics": intrinsics,
        "extrinsics": extrinsics,
        "landmarks": face.landmarks[:, :2],
        "landmarks_3d": shell.prior.interpolate_at_landmarks(vertices).numpy(),
        "vertices": shell.compute_vertices(vertices).numpy(),
        "triangles": shell.triangles.numpy().astype(np.int16),
        "masks": (255 * masks).round().astype(np.uint8),
        "mask_transform": crop_transform.get_matrix(len(masks)),
    }
    uv, uv_triangles, vertex_indices = _unwrap_shell(shell, appearance)
    texture = _bake_texture(shell, appearance, image, uv, uv_triangles, vertex_indices)
    return FaceFit(arrays, uv.numpy(), uv_triangles.numpy(), texture)


def _unwrap_shell(shell: HeadShell, appearance: Appearance) -> tuple[Tensor, Tensor, Tensor]:
    """Return atlas coordinates (U, 2), their triangles (T, 3) and their vertices (U,). The caps lie on the islands."""
    first_cap_vertex = len(shell.skin_vertex_indices)
    cap_triangle_count = sum(2 * (len(upper) - 1) for upper, _ in shell.cap_vertex_indices)
    triangles = shell.triangles.clone()
    triangles[-cap_triangle_count:] += len(shell.uv) - first_cap_vertex
    island_uv = split_shell_attributes(appearance.shell_attributes).island_uv[first_cap_vertex:]
    vertex_indices = torch.arange(len(shell.uv))
    return torch.cat([shell.uv, island_uv]), triangles, torch.cat([vertex_indices, vertex_indices[first_cap_vertex:]])


def _bake_texture(
    shell: HeadShell, appearance: Appearance, image: np.ndarray, uv: Tensor, triangles: Tensor,
    vertex_indices: Tensor,
) -> np.ndarray:  # fmt: skip
    """Return the atlas (S, S, 3): the photo where it shows the face, and elsewhere the albedo in the photo's light."""
    xy, depth, normals, _ = split_shell_attributes(appearance.shell_attributes)
    mask_size = len(appearance.mask)
    depth_map = render_attributes(torch.cat([xy * mask_size, depth], 1), shell.triangles, (mask_size,) * 2, depth)
    nearest_depth, face_weight = torch.from_numpy(
        sample_array(np.dstack([depth_map[0].numpy(), appearance.mask]), mask_size * xy.numpy())
    ).split(1, 1)
    weight = smoothstep(normals[:, 2:], *_FACING_RANGE)
    weight[len(shell.skin_vertex_indices) :] = 1  # the edges of lids and lips curl inward
    weight *= face_weight * smoothstep(depth - nearest_depth, *_OCCLUSION_DEPTH_MM)
    shading = 255 * compute_shading(appearance.light[None], normals.T[None, :, None])[0, :, 0].T
    attributes = torch.cat([xy * _TEXTURE_SIZE_PX, weight, shading - shading.mean(0)], 1)[vertex_indices]
    positions = functional.pad(uv * _TEXTURE_SIZE_PX, (0, 1), value=1)
    maps = render_attributes(positions, triangles, (_TEXTURE_SIZE_PX,) * 2, attributes)
    crop = appearance.crop_transform.crop_image(image, _TEXTURE_SIZE_PX)
    photo = torch.from_numpy(sample_array(crop, cv2.merge(list(maps[:2].numpy())))).permute(2, 0, 1)
    albedo = functional.interpolate(appearance.albedo[None], _TEXTURE_SIZE_PX, mode="bilinear")[0]
    texture = (albedo * (maps[3:] + shading.mean(0)[:, None, None])).lerp_(photo.float(), maps[2:3])
    return texture.clamp_(0, 255).byte().permute(1, 2, 0).contiguous().numpy()
