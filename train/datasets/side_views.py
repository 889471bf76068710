"""Align a subject's profile photo with the head that the editor fits to their front photo."""

from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
import torch
from skimage.transform import estimate_transform
from torch import Tensor

from mostgan import Editor
from mostgan.bust.appearance import estimate_head_appearance
from mostgan.bust.depth import regularize_depth
from mostgan.bust.descriptors import describe_appearance, describe_hair
from mostgan.bust.grid import BustGrid, rasterize_side_silhouette
from mostgan.bust.head_masks import HeadMasks
from mostgan.bust.neck import measure_jaw_half_width, measure_neck_extent
from mostgan.exemplars.side_bank import SIDE_EXEMPLAR_SCALE
from mostgan.exemplars.side_view import (
    EAR_OFFSETS_ZY_MM,
    SIDE_VIEW_MM_PER_PIXEL,
    SIDE_VIEW_SHAPE,
    project_side,
    to_side_pixels,
)
from mostgan.hair.generator import HAIR_CROP_SIZE_PX
from mostgan.imaging.arrays import smoothstep, to_float32
from mostgan.imaging.crop import CropTransform, warp_array
from mostgan.imaging.filters import apply_guided_filter
from mostgan.imaging.masks import compute_distance_transform
from mostgan.io.image import load_photo
from mostgan.perception.segmentation import PERSON_MASK_CHANNEL
from train.datasets.frame_photos import estimate_yaw
from train.datasets.teachers import TeacherModels

_VISIBLE_X_RANGE_MM = (-50, 3)  # landmarks in this range are visible in a profile that faces right
_PERSON_MASK_FILTER_RADIUS_PX, _PERSON_MASK_FILTER_EPSILON, _PERSON_MASK_RANGE = 4, 2e-4, (0.15, 0.85)
_MAX_HAIR_DEPTH_MM = 30  # beyond the skull
_OPENING_RADIUS_MM = 42
_MIN_FACE_Z_MM, _MAX_FACE_Y_MM = 20, 90
_CROWN_Y_MM = 110  # hair above this is kept at any depth


@dataclass(frozen=True, eq=False)
class SideView:
    """An aligned profile photo. Images are at `SIDE_EXEMPLAR_SCALE`, and silhouettes have `SIDE_VIEW_SHAPE`."""

    subject_id: str
    image: np.ndarray  # (H', W', 3) float32 from 0 to 255
    masks: np.ndarray  # (H', W', 3) skin, hair and person
    silhouette: np.ndarray  # the photo's, without a ponytail or a bun
    fitted_silhouette: np.ndarray  # the bare head's, from the front photo
    landmarks: np.ndarray  # (478, 3) of that head
    neck_half_width: float  # in the front photo, in mm
    jaw_half_width: float
    log_skin_color: np.ndarray  # (3,) in the front photo
    log_hair_color: np.ndarray
    hair_descriptor: np.ndarray
    appearance_descriptor: np.ndarray
    ear_keypoints: np.ndarray  # (4, 2) z and y
    ear_score: float = 0.0  # the correlation with the mean ear


def _remove_tied_hair(person_mask: np.ndarray, fitted_silhouette: np.ndarray) -> np.ndarray:
    """Return the bool `person_mask` (H, W) without what is thin, or far from the skull, behind and above the face."""
    face_column, face_row = to_side_pixels(to_float32([_MIN_FACE_Z_MM, _MAX_FACE_Y_MM]))
    crown_row = int(to_side_pixels(to_float32([0, _CROWN_Y_MM]))[1])
    is_in_front = np.arange(SIDE_VIEW_SHAPE[1]) >= face_column
    is_near_skull = compute_distance_transform(fitted_silhouette) * SIDE_VIEW_MM_PER_PIXEL < _MAX_HAIR_DEPTH_MM
    head_mask = person_mask & (is_near_skull | is_in_front)
    head_mask[:crown_row] = person_mask[:crown_row]
    radius_px = _OPENING_RADIUS_MM / SIDE_VIEW_MM_PER_PIXEL
    opened_mask = compute_distance_transform(compute_distance_transform(~head_mask) > radius_px) <= radius_px + 1
    is_face = is_in_front & (np.arange(SIDE_VIEW_SHAPE[0])[:, None] > face_row)
    return np.where(is_face, person_mask, opened_mask & head_mask)


def _align_profile(
    editor: Editor, teachers: TeacherModels, photo: np.ndarray, head_landmarks: Tensor
) -> tuple[np.ndarray, np.ndarray] | None:
    """Return `photo` and its masks, warped onto the side view of `head_landmarks` (478, 3); None without a face."""
    detections = teachers.detect_faces(photo)
    if not len(detections):
        return None
    landmark_network = editor.models.landmark_network
    landmarks = landmark_network.predict_landmarks(photo, detections[0]).landmarks
    if estimate_yaw(landmarks) < 0:
        photo = photo[:, ::-1].copy()
        landmarks = landmarks[landmark_network.mirror_indices] * (-1, 1, 1) + (photo.shape[1], 0, 0)
    min_x, max_x = _VISIBLE_X_RANGE_MM
    is_visible = ((head_landmarks[:, 0] > min_x) & (head_landmarks[:, 0] < max_x)).numpy()
    side_points = SIDE_EXEMPLAR_SCALE * project_side(head_landmarks).numpy()
    matrix = estimate_transform("similarity", side_points[is_visible], landmarks[is_visible, :2]).params[:2]
    height, width = (round(SIDE_EXEMPLAR_SCALE * side) for side in SIDE_VIEW_SHAPE)
    photo_size = max(photo.shape)
    masks = teachers.predict_masks(photo, CropTransform(photo_size / 2, photo_size / 2, photo_size), photo_size)
    image = warp_array(to_float32(photo), matrix, (width, height), border=cv2.BORDER_REPLICATE)
    masks = warp_array(to_float32(masks), matrix, (width, height), border=cv2.BORDER_REPLICATE)
    person_mask = apply_guided_filter(
        image / 255, masks[..., PERSON_MASK_CHANNEL:], _PERSON_MASK_FILTER_RADIUS_PX, _PERSON_MASK_FILTER_EPSILON
    )
    masks[..., PERSON_MASK_CHANNEL] = smoothstep(person_mask, *_PERSON_MASK_RANGE)
    return image, masks


@torch.no_grad()
def align_side_views(
    editor: Editor, teachers: TeacherModels, front_path: Path, profile_paths: list[Path]
) -> list[SideView]:
    """Return one view for each of `profile_paths` that shows a face. Those that face left are mirrored."""
    portrait = editor.analyze(front_path)
    face, detail = portrait.get_face(0), editor.detail(portrait)
    head_masks = HeadMasks(editor.prior, face, detail, portrait.photo.pixels.shape)
    crop_transform = detail.matte_layers.crop_transform
    head_crop = crop_transform.crop_image(portrait.photo.to_rgb(), HAIR_CROP_SIZE_PX, border=cv2.BORDER_REPLICATE)
    appearance = estimate_head_appearance(editor.models.hair_generator, head_masks, to_float32(head_crop), detail)
    hair_descriptor = describe_hair(head_masks, appearance.hair_style)
    vertices = regularize_depth(editor.prior, face.head)
    landmarks = editor.prior.interpolate_at_landmarks(vertices)
    grid = BustGrid(editor.prior)
    base_surface = grid.compute_base_surface(vertices.numpy())
    fitted_silhouette = rasterize_side_silhouette(base_surface)
    views = []
    for path in profile_paths:
        if (aligned := _align_profile(editor, teachers, load_photo(path).to_rgb(), landmarks)) is None:
            continue
        image, masks = aligned
        person_mask = cv2.resize(masks[..., PERSON_MASK_CHANNEL], SIDE_VIEW_SHAPE[::-1], interpolation=cv2.INTER_AREA)
        view = SideView(
            subject_id=front_path.stem,
            image=image,
            masks=masks,
            silhouette=_remove_tied_hair(person_mask > 0.5, fitted_silhouette),
            fitted_silhouette=fitted_silhouette,
            landmarks=landmarks.numpy(),
            neck_half_width=measure_neck_extent(head_masks)[0],
            jaw_half_width=measure_jaw_half_width(base_surface),
            log_skin_color=appearance.log_skin_color,
            log_hair_color=appearance.hair_style.mean_log_color,
            hair_descriptor=hair_descriptor,
            appearance_descriptor=describe_appearance(hair_descriptor, face, detail),
            ear_keypoints=grid.locate_ear(vertices.numpy()) + EAR_OFFSETS_ZY_MM,
        )
        views.append(view)
    return views
