"""Make the views of one face in cGOF's framing: a crop of its photo, and side views rendered from its bust."""

from typing import NamedTuple

import cv2
import numpy as np
import torch
from skimage.transform import estimate_transform
from torch import Tensor
from torch.nn import functional

from cgof.conditioning import FACE_COLOR_CHANNELS, FACE_WEIGHT_CHANNEL, ConditioningRenderer
from cgof.space import FIELD_CENTER_MM, FIELD_IMAGE_SIZE_PX, PORTRAIT_CAMERA
from mostgan.bust.model import Bust
from mostgan.core import landmark_indices
from mostgan.face import Face
from mostgan.head.fit import Head
from mostgan.head.light import compute_shading, get_default_light
from mostgan.head.prior import HeadPrior
from mostgan.imaging.alpha import load_premultiplied
from mostgan.imaging.arrays import smoothstep
from mostgan.imaging.crop import CropTransform, rasterize_convex_hull
from mostgan.imaging.filters import blur_array
from mostgan.imaging.inpainting import inpaint_pull_push
from mostgan.imaging.masks import compute_distance_transform
from mostgan.imaging.sampling import make_pixel_centers, sample_array
from mostgan.networks.appearance import Appearance
from mostgan.render.cover import RasterCoverage
from mostgan.render.rasterize import rasterize_mesh
from mostgan.render.rotation import euler_angles_to_matrix
from train.datasets.portrait_table import PortraitMasks

#: In image heights, from 0 to 1. The person mask is wider than the hair mask, and above this nothing is worn.
CLOTHES_FADE_IN_HEIGHTS = (0.58, 0.68)
_VIEW_SHAPE = (FIELD_IMAGE_SIZE_PX, FIELD_IMAGE_SIZE_PX)
_ROW_FRACTIONS = np.arange(FIELD_IMAGE_SIZE_PX)[:, None] / FIELD_IMAGE_SIZE_PX

_MAX_HAT_AREA_PX = 1100
_MAX_STRAY_SKIN_AREA_PX = 500
_MIN_STRAY_SKIN_DISTANCE_PX = 25  # from the face
_MIN_STRAY_SKIN_OFFSET_FRACTION = 0.38  # of the image's width, from its center
_BORDER_COLUMNS = [12, -13]
_MAX_BORDER_PERSON_FRACTION = 0.4  # of those columns' upper third

_SOFT_SHADING_EXPONENT = 0.6
_MIN_VALID_OPACITY = 0.8
_SHOULDER_HEIGHT_FRACTION = 0.8
_MASK_BLUR_SIGMA_PX = 0.7


class PortraitView(NamedTuple):
    image: np.ndarray  # (256, 256, 3) from 0 to 1
    masks: np.ndarray  # (256, 256, 4) the fields of `PortraitMasks`
    face_maps: Tensor  # (9, 256, 256)
    vertices: Tensor  # (V, 3) in head space
    rotation: Tensor  # (3, 3)
    light: Tensor  # (27,)

    def split_masks(self) -> PortraitMasks[np.ndarray]:
        """Return (256, 256) views of `masks`."""
        return PortraitMasks(*self.masks.transpose(2, 0, 1))


def is_cluttered(hair_mask: np.ndarray, skin_mask: np.ndarray, person_mask: np.ndarray, landmarks: np.ndarray) -> bool:
    """Return whether the (256, 256) masks show a hat, a hand or a second person, which cause artifacts in samples.

    `landmarks` (478, 2) are in image sides.
    """
    is_hair, is_skin, is_person = hair_mask > 0.5, skin_mask > 0.5, person_mask > 0.5
    is_clothing = cv2.erode(np.uint8(is_person & ~is_hair & ~is_skin), np.ones((5, 5))) > 0
    is_above_nose = landmarks[landmark_indices.NOSE_BRIDGE_INDEX, 1] > _ROW_FRACTIONS
    is_above_lip = landmarks[landmark_indices.OUTER_LIP_CONTOUR.lower[5], 1] > _ROW_FRACTIONS
    face_distance = compute_distance_transform(rasterize_convex_hull(landmarks, FIELD_IMAGE_SIZE_PX))
    is_at_side = abs(_ROW_FRACTIONS.T - 0.5) > _MIN_STRAY_SKIN_OFFSET_FRACTION
    is_stray_skin = is_skin & (face_distance > _MIN_STRAY_SKIN_DISTANCE_PX) & is_at_side & is_above_lip
    return bool(
        (is_clothing & is_above_nose).sum() > _MAX_HAT_AREA_PX
        or is_stray_skin.sum() > _MAX_STRAY_SKIN_AREA_PX
        or is_person[: FIELD_IMAGE_SIZE_PX // 3, _BORDER_COLUMNS].mean() > _MAX_BORDER_PERSON_FRACTION
    )


def fit_portrait_crop(field_landmarks: Tensor, photo_landmarks: np.ndarray) -> CropTransform:
    """Return the crop that aligns `photo_landmarks` (478, 3) with `field_landmarks` (478, 3) in `PORTRAIT_CAMERA`.

    `field_landmarks` are in mm, relative to the field's center.
    """
    projected = PORTRAIT_CAMERA.project(field_landmarks)[:, :2].numpy()
    similarity = estimate_transform("similarity", projected - 0.5, photo_landmarks[:, :2])
    x, y = similarity.translation
    return CropTransform(x, y, similarity.scale, similarity.rotation)


def _crop_masks(mask_labels: np.ndarray, crop_transform: CropTransform, appearance: Appearance) -> np.ndarray:
    """Return (256, 256, 4) in the order of `PortraitMasks`, from the prepared `mask_labels` (S, S, 4)."""
    skin, hair, person, valid = crop_transform.crop_image(mask_labels, FIELD_IMAGE_SIZE_PX, fill=0).transpose(2, 0, 1)
    photo_points = crop_transform.map_to_image(make_pixel_centers(*_VIEW_SHAPE).reshape(-1, 2), FIELD_IMAGE_SIZE_PX)
    face_crop_points = appearance.crop_transform.map_to_crop(photo_points, len(appearance.mask))
    face_mask = sample_array(np.pad(appearance.mask, 1), face_crop_points.reshape(*_VIEW_SHAPE, 2) + 1)
    hair = hair * (1 - face_mask)  # a beard belongs to the face
    skin = np.maximum(np.minimum(skin, 1 - hair), face_mask)
    person = np.maximum(person, hair + skin).clip(max=1)
    return np.dstack([hair, skin, person, cv2.erode(valid, np.ones((3, 3))) > 0.99])


def crop_photo_view(
    prior: HeadPrior,
    renderer: ConditioningRenderer,
    image: np.ndarray,
    mask_labels: np.ndarray,
    face: Face,
    appearance: Appearance,
) -> PortraitView | None:
    """Return the view of the head crop `image` (S, S, 3) with its roll removed, or None if it is cluttered."""
    yaw, pitch, _ = face.head.angles
    rotation = euler_angles_to_matrix(torch.tensor([yaw, pitch, 0]))
    vertices = face.head.compute_expressed_vertices(prior)
    field_landmarks = (prior.interpolate_at_landmarks(vertices) - torch.tensor(FIELD_CENTER_MM)) @ rotation.T
    crop_transform = fit_portrait_crop(field_landmarks, face.landmarks)
    landmarks = crop_transform.map_to_crop(face.landmarks[:, :2], 1)
    masks = _crop_masks(mask_labels, crop_transform, appearance)
    hair, skin, person, _ = masks.transpose(2, 0, 1)
    if is_cluttered(hair, skin, person, landmarks):
        return None
    hair += (person - hair - skin).clip(0) * smoothstep(_ROW_FRACTIONS, *CLOTHES_FADE_IN_HEIGHTS[::-1])  # in `masks`
    surface, _ = renderer.project_surface(vertices, rotation, torch.from_numpy(landmarks))
    return PortraitView(
        crop_transform.crop_image(image, FIELD_IMAGE_SIZE_PX) / np.float32(255),
        masks.astype(np.float32),
        renderer.render_face_maps(vertices, rotation, surface, appearance.albedo, appearance.light),
        vertices,
        rotation,
        appearance.light,
    )


def _render_bust(image: np.ndarray, head: Head, bust: Bust, rotation: Tensor) -> tuple[Tensor, ...]:
    """Return the shaded colors (256, 256, 3) of `bust`, and its hair mask, opacity and coverage (256, 256, 1)."""
    points = PORTRAIT_CAMERA.project((bust.points - torch.tensor(FIELD_CENTER_MM)) @ rotation.T)
    points = points * torch.tensor([FIELD_IMAGE_SIZE_PX, FIELD_IMAGE_SIZE_PX, 1])
    triangles = bust.grid.triangles
    visible = RasterCoverage(points, triangles, rasterize_mesh(points, triangles, _VIEW_SHAPE))
    photo_points = head.camera.project(bust.points @ head.rotation.T)[:, :2]
    vertex_attributes = torch.column_stack([bust.normals @ rotation.T, bust.opacity])
    normals, opacity = visible.interpolate_attributes(vertex_attributes).split(3)
    photo = load_premultiplied(torch.from_numpy(image))
    colors, hair_mask, _ = bust.sample_colors(photo, visible, photo_points, torch.ones(2, 3))
    shading = compute_shading(get_default_light()[None], normals[None, ..., None])[0, ..., 0]
    colors = colors / 255 * shading**_SOFT_SHADING_EXPONENT
    maps = visible.to_image(torch.cat([colors, hair_mask, opacity, torch.ones_like(hair_mask)]))
    return tuple(maps.permute(1, 2, 0).contiguous().split([3, 1, 1, 1], 2))


def render_side_view(
    renderer: ConditioningRenderer, image: np.ndarray, face: Face, appearance: Appearance, bust: Bust, rotation: Tensor
) -> PortraitView:
    """Render `bust` at `rotation` (3, 3) in soft light. It has no shoulders, so their region is marked invalid."""
    vertices = bust.head_vertices
    light = get_default_light() + functional.pad(appearance.light[:3], (0, 24))  # keeps only the photo's level
    surface, _ = renderer.project_surface(vertices, rotation)
    face_maps = renderer.render_face_maps(vertices, rotation, surface, appearance.albedo, light)
    face_colors = face_maps[FACE_COLOR_CHANNELS].permute(1, 2, 0)
    face_weight = face_maps[FACE_WEIGHT_CHANNEL].permute(1, 2, 0)
    colors, hair_mask, opacity, coverage = _render_bust(image, face.head, bust, rotation)

    # Match the bust's skin to the face model's where they overlap, and composite the face over it.
    overlap = (face_weight > 0) * coverage * (1 - hair_mask)
    skin_gain = ((face_colors * overlap).sum((0, 1)) + 1) / ((colors * overlap).sum((0, 1)) + 1)
    colors = colors * (skin_gain + hair_mask * (1 - skin_gain))
    colors = torch.from_numpy(inpaint_pull_push(colors.numpy(), coverage[..., 0].numpy()))
    colors = colors.lerp(face_colors, face_weight * (1 - hair_mask))
    coverage = torch.maximum(coverage * (face_weight == 0), (face_weight > 0).float())

    rows = torch.arange(FIELD_IMAGE_SIZE_PX)[:, None, None]
    is_above_shoulders = rows < _SHOULDER_HEIGHT_FRACTION * FIELD_IMAGE_SIZE_PX
    is_valid = torch.where(coverage > 0, opacity + face_weight > _MIN_VALID_OPACITY, is_above_shoulders)
    masks = torch.cat([hair_mask, coverage * (1 - hair_mask), coverage, is_valid], 2).numpy()
    return PortraitView(
        colors.clamp(0, 1).numpy(), blur_array(masks, _MASK_BLUR_SIGMA_PX), face_maps, vertices, rotation, light
    )
