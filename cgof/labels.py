"""Compute the ground-truth labels of a sample. docs/datasets.md gives each array's shape, unit and frame."""

from enum import IntEnum

import cv2
import numpy as np

from cgof.conditioning import ConditioningRenderer, split_face_maps
from cgof.control import POSE_FIELDS
from cgof.sample import Sample
from cgof.space import to_head_space
from mostgan.core import landmark_indices
from mostgan.head.light import decode_light
from mostgan.head.shell import MOUTH_ISLAND_HALF_WIDTH_UV, HeadShell, compute_atlas_uv
from mostgan.imaging.filters import blur_array
from mostgan.imaging.inpainting import inpaint_pull_push
from mostgan.imaging.masks import rasterize_polygon
from mostgan.imaging.sampling import make_pixel_centers
from mostgan.render.camera import Camera
from mostgan.render.opencv_camera import CAMERA_TO_OPENCV_AXES, compute_opencv_matrices


class SegmentationClass(IntEnum):
    BACKGROUND = 0
    SKIN = 1
    HAIR = 2
    CLOTHES = 3
    BROWS = 4
    EYES = 5
    LIPS = 6
    MOUTH_INTERIOR = 7
    UNLABELED = 255  # the paper preset has no classes, so this is its foreground outside the mesh


_LAYER_CLASSES = np.array([SegmentationClass.HAIR, SegmentationClass.SKIN, SegmentationClass.CLOTHES], np.uint8)
_ATLAS_SIZE_PX = 1024
_MIN_OPENING_WEIGHT = 0.2
_MIN_RELIABLE_OPACITY = 0.5
_NORMAL_SIGMA_FRACTION = 1 / 128  # of the image's side
_VISIBILITY_TOLERANCE_MM = 4
_IRIS_INDICES = np.ravel(landmark_indices.IRIS_INDICES)


def compute_sample_labels(sample: Sample, renderer: ConditioningRenderer) -> dict[str, np.ndarray]:
    person, size = sample.scene.decoded_person, sample.image.width
    rotation, codes = sample.scene.conditioning.rotation[0], person.codes
    origin, distance = renderer.alignment[:3], renderer.alignment[3].item()
    camera = Camera(size / 2, size / 2, size / renderer.camera.image_plane_width / distance, distance)
    intrinsics, extrinsics = compute_opencv_matrices(camera, rotation, origin)

    face_maps = split_face_maps(sample.scene.conditioning.face[0])
    mesh_depth = distance * renderer.render_depth(person.mesh, rotation, size)[0].numpy()
    is_mesh = (mesh_depth > 0) & (face_maps.ear_mask[0].numpy() < 0.5)
    segmentation = _segment_layers(sample, is_mesh)
    is_face = is_mesh & (segmentation == SegmentationClass.SKIN)
    segmentation[is_face] = _segment_face(renderer, sample)[is_face]

    # The exemplar's hair can extend past the field, whose depth is meaningless where it is transparent.
    is_foreground = segmentation != SegmentationClass.BACKGROUND
    is_reliable = is_foreground & (cv2.resize(sample.field_opacity, (size, size)) > _MIN_RELIABLE_OPACITY)
    field_depth = inpaint_pull_push(np.nan_to_num(sample.depth)[..., None], is_reliable.astype(np.float32))[..., 0]
    mesh_normals = face_maps.normals.permute(1, 2, 0).numpy() * CAMERA_TO_OPENCV_AXES
    normals = np.where(is_face[..., None], mesh_normals, _compute_depth_normals(field_depth, intrinsics))
    normals *= is_foreground[..., None] / np.linalg.norm(normals, axis=2, keepdims=True).clip(1e-6)
    return {
        **{name: np.array(getattr(sample.control, name)) for name in POSE_FIELDS},
        "landmarks": sample.landmarks,
        "landmarks_3d": to_head_space(person.landmarks, renderer.alignment).numpy(),
        "visibility": _compute_visibility(sample.landmarks, mesh_depth, segmentation),
        "depth": np.where(is_face, mesh_depth, np.where(is_foreground, field_depth, np.float32(np.nan))),
        "normals": normals.astype(np.float16),
        "segmentation": segmentation,
        "intrinsics": intrinsics,
        "extrinsics": extrinsics,
        "shape": codes.identity[0].numpy(),
        "expression": codes.expression[0].numpy(),
        "albedo": codes.texture[0].numpy(),
        "light": codes.lighting[0].numpy(),
        "light_sh": decode_light(codes.lighting[0]).numpy(),
        "latent": sample.person.latent,
    }


def _segment_layers(sample: Sample, is_mesh: np.ndarray) -> np.ndarray:
    """Return (S, S) uint8: the class that has the largest weight in each pixel of the composite."""
    if sample.class_weights is None:
        classes = np.where(is_mesh, SegmentationClass.SKIN, SegmentationClass.UNLABELED).astype(np.uint8)
    else:
        classes = _LAYER_CLASSES[sample.class_weights.cpu().numpy().argmax(0)]
    return classes * np.isfinite(sample.depth)


def _segment_face(renderer: ConditioningRenderer, sample: Sample) -> np.ndarray:
    """Return (S, S) uint8: the facial feature that the mesh shows at each pixel, or else skin."""
    mesh, rotation = sample.scene.decoded_person.mesh, sample.scene.conditioning.rotation[0]
    surface = renderer.project_rolled_surface(mesh, rotation, sample.control.roll)
    geometry = renderer.shell.render_geometry_buffer(surface, sample.image.width)
    columns, rows = (geometry.uv * _ATLAS_SIZE_PX).long().clamp(0, _ATLAS_SIZE_PX - 1).numpy()
    classes = _draw_class_atlas(renderer.shell)[rows, columns]
    is_opening = geometry.opening_mask[0].numpy() > _MIN_OPENING_WEIGHT
    is_mouth = abs(geometry.island_uv[0].numpy() - 0.5) < MOUTH_ISLAND_HALF_WIDTH_UV
    classes[is_opening] = np.where(is_mouth, SegmentationClass.MOUTH_INTERIOR, SegmentationClass.EYES)[is_opening]
    return classes


def _draw_class_atlas(shell: HeadShell) -> np.ndarray:
    positions = _ATLAS_SIZE_PX * compute_atlas_uv(shell.rest_landmarks).numpy()
    atlas = np.full((_ATLAS_SIZE_PX, _ATLAS_SIZE_PX), SegmentationClass.SKIN, np.uint8)
    for brow_indices in landmark_indices.BROW_INDICES:
        atlas[rasterize_polygon(positions[brow_indices], atlas.shape)] = SegmentationClass.BROWS
    atlas[rasterize_polygon(positions[landmark_indices.OUTER_LIP_CONTOUR.loop], atlas.shape)] = SegmentationClass.LIPS
    return atlas


def _compute_depth_normals(depth: np.ndarray, intrinsics: np.ndarray) -> np.ndarray:
    """Return unnormalized normals (S, S, 3) of the surface `depth` (S, S), in OpenCV's camera axes."""
    size = len(depth)
    rays = np.dstack([(make_pixel_centers(size, size) - intrinsics[:2, 2]) / intrinsics[0, 0], np.ones_like(depth)])
    points = rays * blur_array(depth, size * _NORMAL_SIGMA_FRACTION)[..., None]
    return np.cross(np.gradient(points, axis=0), np.gradient(points, axis=1))


def _compute_visibility(landmarks: np.ndarray, mesh_depth: np.ndarray, segmentation: np.ndarray) -> np.ndarray:
    """Return (478,) bool: whether each landmark is in the image, and not behind the mesh, hair or an eyelid."""
    size = len(segmentation)
    columns, rows = np.floor(landmarks[:, :2]).astype(int).clip(0, size - 1).T
    # The depth changes steeply near an outline, so the test takes the farthest of the adjacent pixels.
    farthest_depth = cv2.dilate(mesh_depth, np.ones((3, 3), np.uint8))[rows, columns]
    is_visible = (landmarks[:, 2] < farthest_depth + _VISIBILITY_TOLERANCE_MM) | (farthest_depth == 0)
    is_visible &= ((landmarks[:, :2] >= 0) & (landmarks[:, :2] < size)).all(1)
    classes = segmentation[rows, columns]
    is_visible[_IRIS_INDICES] &= classes[_IRIS_INDICES] == SegmentationClass.EYES
    return is_visible & ~np.isin(classes, [SegmentationClass.HAIR, SegmentationClass.CLOTHES])
