"""Crop and segment another photo of the same person, which shows a side of the head."""

import math
from dataclasses import dataclass, replace

import cv2
import numpy as np

from mostgan.core.errors import EditError
from mostgan.detail.matting import MATTE_SIZE_PX, isolate_person_masks, refine_masks
from mostgan.face import Face
from mostgan.imaging.arrays import smoothstep, to_float32
from mostgan.imaging.crop import HEAD_CROP_SPAN_RADII, CropTransform, rasterize_convex_hull
from mostgan.imaging.inpainting import inpaint_pull_push
from mostgan.imaging.masks import compute_distance_transform
from mostgan.io.image import Photo
from mostgan.perception.segmentation import HAIR_MASK_CHANNEL, SKIN_MASK_CHANNEL, SegmentationNetwork

REFERENCE_IMAGE_SCALE = 2  # the size of the color crop over that of the masks
_MIN_YAW_DEGREES = 25
_CROP_SHIFT_MM = 75  # from the face toward the back of the head, in a profile
_FACE_CORE_INSET_PX = 8
_COLOR_INSET_PX = (1.5, 3.5)  # from the person's outline, within which pixels are mixed with the background


@dataclass(frozen=True, eq=False)
class ReferencePhoto:
    """A crop around the whole head. The masks are (S, S), at about a pixel per millimeter."""

    rotation: np.ndarray  # (3, 3) from head space to this photo's camera space
    landmarks: np.ndarray  # (478, 2) in the masks' pixels
    image: np.ndarray  # (2S, 2S, 3) the person's colors, continued beyond their outline
    alpha: np.ndarray
    skin_mask: np.ndarray
    hair_mask: np.ndarray
    valid_mask: np.ndarray  # inside the photo


def validate_reference_yaw(yaw: float) -> None:
    if abs(yaw) < _MIN_YAW_DEGREES:
        raise EditError(
            f"a reference must show the head turned by {_MIN_YAW_DEGREES} degrees or more, not {abs(yaw):.0f}"
        )


def analyze_reference(segmenter: SegmentationNetwork, photo: Photo, face: Face) -> ReferencePhoto:
    validate_reference_yaw(face.yaw)
    pixels, crop = photo.to_rgb(), CropTransform.from_landmarks(face.landmarks, HEAD_CROP_SPAN_RADII)
    shift_px = -_CROP_SHIFT_MM * face.head.camera.scale * math.sin(math.radians(face.yaw))
    crop = replace(crop, x=crop.x + shift_px * math.cos(crop.angle), y=crop.y + shift_px * math.sin(crop.angle))
    masks, landmarks = segmenter.predict_masks(pixels, crop), crop.map_to_crop(face.landmarks[:, :2], 1)
    is_face = compute_distance_transform(~rasterize_convex_hull(landmarks, len(masks))) > _FACE_CORE_INSET_PX
    masks = isolate_person_masks(masks, crop, photo, is_face)

    image = to_float32(crop.crop_image(pixels, REFERENCE_IMAGE_SCALE * MATTE_SIZE_PX, border=cv2.BORDER_REPLICATE))
    guide = cv2.resize(image, (MATTE_SIZE_PX,) * 2, interpolation=cv2.INTER_AREA)
    alpha, _ = refine_masks(guide, masks, np.zeros_like(masks[..., 0]))
    is_inside = smoothstep(compute_distance_transform(alpha < 0.5), *_COLOR_INSET_PX)
    masks = cv2.resize(masks, alpha.shape)
    return ReferencePhoto(
        rotation=face.head.rotation.numpy(),
        landmarks=MATTE_SIZE_PX * landmarks,
        image=inpaint_pull_push(image, cv2.resize(is_inside, image.shape[:2])),
        alpha=alpha,
        skin_mask=masks[..., SKIN_MASK_CHANNEL].copy(),
        hair_mask=masks[..., HAIR_MASK_CHANNEL].copy(),
        valid_mask=to_float32(crop.compute_valid_mask(pixels.shape, MATTE_SIZE_PX)),
    )
