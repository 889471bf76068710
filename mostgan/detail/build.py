"""Build a face's detail layer from the photo."""

from dataclasses import replace

import cv2
import numpy as np
import torch

from mostgan.analysis.face_encoder import FaceEncoder
from mostgan.analysis.models import Models
from mostgan.core import landmark_indices
from mostgan.detail.image_mesh import build_image_mesh
from mostgan.detail.layer import Detail
from mostgan.detail.matting import build_matte_layers, isolate_person_masks
from mostgan.detail.occluder_layer import OccluderLayer, hide_occluders
from mostgan.detail.ownership import find_neighbors
from mostgan.detail.projection import HeadProjection, build_head_projection
from mostgan.detail.seams import find_seams
from mostgan.detail.shadows import SkinShadows
from mostgan.detail.sprites import Sprite, extract_sprites
from mostgan.exemplars.face_bank import TEETH_SPAN_MM
from mostgan.face import Face
from mostgan.head.fit import Head
from mostgan.head.prior import HeadPart
from mostgan.imaging.arrays import smoothstep
from mostgan.imaging.crop import HEAD_CROP_SPAN_RADII, CropTransform
from mostgan.imaging.filters import blur_array
from mostgan.imaging.masks import compute_distance_transform, rasterize_polygon
from mostgan.io.image import Photo
from mostgan.perception.segmentation import SKIN_MASK_CHANNEL, SegmentationNetwork

_FACE_CORE_INSET_PX = 4
_INCISOR_HALF_WIDTH_MM = 8
_INCISAL_EDGE_HEIGHT_MM = 1

# The pixels that measure the skin's color.
_FEATURE_OUTLINES = [
    *(eye.loop for eye in landmark_indices.EYE_CONTOURS),
    landmark_indices.OUTER_LIP_CONTOUR.loop,
    *landmark_indices.BROW_INDICES,
]
_FEATURE_MARGIN_PX = 3
_MIN_SKIN_PROBABILITY = 0.8

# The patch on the nose bridge that detects glasses.
_BRIDGE_PATCH_DIVISOR = 6  # of the face crop's side
_BRIDGE_PATCH_SIZE_PX = 32
_BRIDGE_COLUMNS = slice(12, 20)
_BRIDGE_BLUR_SIGMA_PX = 0.6
_BRIDGE_LOG_OFFSET = 20
_GLASSES_LOG_GRADIENT_RANGE = (0.12, 0.24)


def segment_head(image: np.ndarray, face: Face, segmenter: SegmentationNetwork) -> np.ndarray:
    """Return the skin, hair and person masks (S, S, 3) in the head crop of `face`."""
    return segmenter.predict_masks(image, CropTransform.from_landmarks(face.landmarks, HEAD_CROP_SPAN_RADII))


def segment_without_neighbors(
    models: Models, image: np.ndarray, face: Face, other_faces: list[Face]
) -> tuple[np.ndarray, OccluderLayer | None]:
    """Return the masks of `segment_head` without the heads of `other_faces`, and the layer of those in front."""
    masks = segment_head(image, face, models.segmentation_network)
    if not other_faces:  # a single face does not load the occlusion network
        return masks, None
    neighbor_mask, front_layer = find_neighbors(models.occlusion_network, image, face, other_faces)
    return masks * (1 - cv2.resize(neighbor_mask, masks.shape[:2]))[..., None], front_layer


def analyze_detail(models: Models, photo: Photo, face: Face, other_faces: list[Face]) -> Detail:
    """Segment `face`, separate it from any of `other_faces` that touches it, and build its detail layer."""
    masks, front_layer = segment_without_neighbors(models, photo.to_rgb(), face, other_faces)
    if front_layer:
        photo = Photo(photo.pixels.copy())
    with hide_occluders(photo.pixels, front_layer):
        return replace(build_detail(photo, face, other_faces, models.face_encoder, masks), front_layer=front_layer)


def build_detail(
    photo: Photo, face: Face, other_faces: list[Face], face_encoder: FaceEncoder, masks: np.ndarray
) -> Detail:
    """Build the detail layer of `face`, from the `masks` (S, S, 3) that `segment_head` returns."""
    image, pixels_per_mm = photo.to_rgb(), face.head.camera.scale
    crop_transform = CropTransform.from_landmarks(face.landmarks, HEAD_CROP_SPAN_RADII)
    other_boxes = [other.box for other in other_faces]
    projection = build_head_projection(
        face_encoder.prior, face.head, face.landmarks, crop_transform, len(masks), photo.size, other_boxes
    )
    face_core_mask = compute_distance_transform(~(projection.face_mask & projection.skull_mask)) > _FACE_CORE_INSET_PX
    masks = isolate_person_masks(masks, crop_transform, photo, face_core_mask)
    matte_layers = build_matte_layers(photo, projection, masks)
    crop = crop_transform.crop_image(image, len(masks))
    skin_mask, face_skin_mask = _select_plain_skin(projection, masks)
    skin_color = np.median(crop[face_skin_mask].astype(np.float32), axis=0)
    appearance = face_encoder.encode_appearance(image, face.head, face.landmarks, masks)

    seams = find_seams(image, face.landmarks, crop_transform.angle, pixels_per_mm)
    glasses_score = estimate_glasses_score(image, face.landmarks)
    image_mesh = build_image_mesh(projection, face.head, masks, matte_layers, seams, glasses_score)
    eyeballs, teeth = extract_sprites(image, face.landmarks, seams, skin_color, pixels_per_mm)
    crop_positions = crop_transform.map_to_crop(image_mesh.pixel_positions.numpy(), len(masks))
    nose_y = projection.landmarks[landmark_indices.NOSE_TIP_INDEX, 1]
    return Detail(
        appearance=appearance,
        masks=masks,
        other_face_distance=projection.other_face_distance,
        matte_layers=matte_layers,
        image_mesh=image_mesh,
        eyeballs=eyeballs,
        teeth=teeth,
        exemplar_teeth=align_exemplar_teeth(face_encoder, face.head, crop_transform.angle),
        skin_color=torch.from_numpy(skin_color),
        shadows=SkinShadows(crop, skin_mask, face_skin_mask, projection.mm_per_pixel, nose_y, crop_positions),
    )


def _select_plain_skin(projection: HeadProjection, masks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return bool masks (S, S) of the skin without eyes, brows and lips: with the neck, and of the face alone."""
    feature_mask = np.logical_or.reduce(
        [rasterize_polygon(projection.landmarks[outline], projection.face_mask.shape) for outline in _FEATURE_OUTLINES]
    )
    skin_mask = projection.mesh_mask & projection.valid_mask
    skin_mask &= compute_distance_transform(feature_mask) > _FEATURE_MARGIN_PX
    skin_mask &= masks[..., SKIN_MASK_CHANNEL] > _MIN_SKIN_PROBABILITY
    face_skin_mask = skin_mask & projection.face_mask
    return (skin_mask, face_skin_mask) if face_skin_mask.any() else (projection.face_mask, projection.face_mask)


def align_exemplar_teeth(face_encoder: FaceEncoder, head: Head, angle: float) -> Sprite:
    """Return the face bank's upper teeth, with their incisal edge on that of `head`."""
    prior = face_encoder.prior
    is_incisor = (prior.part_labels == HeadPart.UPPER_TEETH) & (prior.mean[:, 0].abs() < _INCISOR_HALF_WIDTH_MM)
    is_edge = is_incisor & (prior.mean[:, 1] < prior.mean[is_incisor, 1].min() + _INCISAL_EDGE_HEIGHT_MM)
    x, y, depth = head.camera.project(head.compute_posed_vertices(prior)[is_edge].mean(0)).tolist()
    side_length = TEETH_SPAN_MM * head.camera.scale * head.camera.distance / depth
    return Sprite(CropTransform(x, y, side_length, angle), face_encoder.face_bank.teeth / torch.tensor([1, 1, 1, 255]))


def estimate_glasses_score(image: np.ndarray, landmarks: np.ndarray) -> float:
    """Return a score from 0 to 1. Bare skin is smooth down the nose bridge, and glasses put an edge across it."""
    face_transform = CropTransform.from_landmarks(landmarks)
    x, y = landmarks[landmark_indices.NOSE_BRIDGE_INDEX, :2].tolist()
    patch_transform = CropTransform(x, y, face_transform.side_length / _BRIDGE_PATCH_DIVISOR, face_transform.angle)
    patch = patch_transform.crop_image(image, _BRIDGE_PATCH_SIZE_PX).mean(2, dtype=np.float32)
    log_patch = np.log(blur_array(patch, _BRIDGE_BLUR_SIGMA_PX) + _BRIDGE_LOG_OFFSET)
    gradient = np.diff(log_patch, axis=0)[:, _BRIDGE_COLUMNS].mean(1)
    return float(smoothstep(np.ptp(gradient, keepdims=True), *_GLASSES_LOG_GRADIENT_RANGE)[0])
