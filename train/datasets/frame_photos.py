"""Crop the frame refiner's target images from photos, labeled by the editor's networks."""

import itertools
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image

from mostgan import Editor
from mostgan.head.pose import MEAN_FACE_CROP_SIDE_MM
from mostgan.imaging.crop import HEAD_CROP_SPAN_RADII, CropTransform, warp_array
from mostgan.perception.box_overlap import BOX_HEIGHT, BOX_SCORE
from train.datasets.frame_examples import EXAMPLE_SIZE_PX, ExampleGroup, get_example_path, write_example

_RIGHT_TEMPLE_INDEX, _LEFT_TEMPLE_INDEX = 234, 454
_FACE_CROP_BOX_FRACTIONS = (0.22, 0.2, 0.56, 0.68)  # x, y, width and height of the face in a photo that is a face crop
_HEAD_CENTER_X_MM_PER_YAW_DEGREE, _HEAD_CENTER_Y_MM = 0.7, 18  # from the face's center, leftward and upward

_MIN_PIXELS_PER_MM = 0.7
_MAX_NATIVE_PIXELS_PER_MM = 1.25  # up to this density, a photo is not resampled
_MIN_NATIVE_FILL_SCALE = 0.8  # unless it would still fill a crop at a smaller scale than this
_RESAMPLED_PIXELS_PER_MM = (0.78, 1.0)
_MIN_CLOSEUP_PIXELS_PER_MM, _MAX_CLOSEUP_PIXELS_PER_MM = 1.6, 2.3
_CLOSEUP_OFFSETS_MM = [(0, 20), (0, 40), *itertools.product((-55, 55), (-60, 50))]
# A photo that is too small to fill a crop is kept only as a side view, which is rare, and only if it is sharp.
_MIN_SMALL_PHOTO_YAW_DEGREES = 30.0
_MIN_SMALL_PHOTO_MEAN_LAPLACIAN = 5.5


class _CropPlan(NamedTuple):
    group: ExampleGroup
    scale: float
    center: np.ndarray  # (2,) in the photo's pixels


def estimate_yaw(landmarks: np.ndarray) -> float:
    """Return the yaw in degrees, from the line between the temples in `landmarks` (478, 3)."""
    x, y, z = landmarks[_LEFT_TEMPLE_INDEX] - landmarks[_RIGHT_TEMPLE_INDEX]
    return float(np.degrees(np.arctan2(z, np.hypot(x, y))))


def locate_landmarks(editor: Editor, image: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    """Return the landmarks, actions and presence of the largest face. A small `image` is treated as a face crop."""
    boxes = editor.detector(image) if max(image.shape) > EXAMPLE_SIZE_PX else np.zeros((0, 5))
    if len(boxes):
        box = boxes[(boxes[:, BOX_HEIGHT] * boxes[:, BOX_SCORE]).argmax()]
    else:
        box = np.tile(image.shape[1::-1], 2) * _FACE_CROP_BOX_FRACTIONS
    return editor.models.landmark_network.predict_landmarks(image, box)[:3]


def _crop_example(image: np.ndarray, scale: float, corner: np.ndarray) -> np.ndarray:
    """Return the 256 px square at `corner` (2,) of `image` resized by `scale`, mirrored beyond its border."""
    size = [round(scale * side) for side in image.shape[1::-1]]
    resized = np.asarray(Image.fromarray(image).resize(size, Image.Resampling.LANCZOS))
    padded = cv2.copyMakeBorder(resized, *[EXAMPLE_SIZE_PX] * 4, cv2.BORDER_REFLECT)
    left, top = corner + EXAMPLE_SIZE_PX
    return padded[top : top + EXAMPLE_SIZE_PX, left : left + EXAMPLE_SIZE_PX]


def _compute_crop_corner(image: np.ndarray, scale: float, center: np.ndarray) -> np.ndarray:
    """Return the corner (2,) for `_crop_example` that is nearest to centering the pixel `center` (2,) of `image`."""
    slack = np.rint(scale * np.array(image.shape[1::-1])) - EXAMPLE_SIZE_PX
    return np.where(slack < 0, slack // 2, (scale * center - EXAMPLE_SIZE_PX / 2).clip(0, abs(slack))).astype(int)


def _crop_masks(masks: np.ndarray, head_transform: CropTransform, scale: float, corner: np.ndarray) -> np.ndarray:
    """Resample `masks` (S, S, 3) of the head crop `head_transform` to match `_crop_example`."""
    example_to_image = np.array([[1, 0, corner[0]], [0, 1, corner[1]], [0, 0, scale]]) / scale
    matrix = cv2.invertAffineTransform(head_transform.get_matrix(len(masks))) @ example_to_image
    return warp_array(masks, matrix, (EXAMPLE_SIZE_PX,) * 2, border=cv2.BORDER_REPLICATE)


def _plan_crops(shorter_side_px: int, pixels_per_mm: float, head_center: np.ndarray) -> list[_CropPlan]:
    """Return the crops of a photo. None is enlarged, or shrunk so far that it no longer fills the example."""
    if shorter_side_px < EXAMPLE_SIZE_PX:
        return [_CropPlan(ExampleGroup.PHOTOS, min(_RESAMPLED_PIXELS_PER_MM[-1] / pixels_per_mm, 1.0), head_center)]
    fill_scale = EXAMPLE_SIZE_PX / shorter_side_px
    should_resample = pixels_per_mm > _MAX_NATIVE_PIXELS_PER_MM or fill_scale < _MIN_NATIVE_FILL_SCALE
    densities = _RESAMPLED_PIXELS_PER_MM if should_resample else (pixels_per_mm,)
    scales = {min(max(density / pixels_per_mm, fill_scale), 1.0) for density in densities}
    plans = [_CropPlan(ExampleGroup.PHOTOS, scale, head_center) for scale in sorted(scales)]
    if pixels_per_mm > _MIN_CLOSEUP_PIXELS_PER_MM:
        scale = max(min(1.0, _MAX_CLOSEUP_PIXELS_PER_MM / pixels_per_mm), fill_scale)
        for offset_mm in _CLOSEUP_OFFSETS_MM:
            plans.append(_CropPlan(ExampleGroup.CLOSEUPS, scale, head_center + pixels_per_mm * np.array(offset_mm)))
    return plans


def write_photo_examples(editor: Editor, image: np.ndarray, name: str, data_directory: Path) -> None:
    """Write the examples of the largest face in `image` (H, W, 3). A photo without a usable face has none."""
    shorter_side_px = min(image.shape[:2])
    is_small = shorter_side_px < EXAMPLE_SIZE_PX
    if is_small and abs(cv2.Laplacian(image[..., 1], cv2.CV_32F)).mean() < _MIN_SMALL_PHOTO_MEAN_LAPLACIAN:
        return
    landmarks, _, presence = locate_landmarks(editor, image)
    pixels_per_mm = CropTransform.from_landmarks(landmarks).side_length / MEAN_FACE_CROP_SIDE_MM
    yaw = estimate_yaw(landmarks)
    if presence < 0.5 or pixels_per_mm < _MIN_PIXELS_PER_MM or (is_small and abs(yaw) < _MIN_SMALL_PHOTO_YAW_DEGREES):
        return
    head_offset_mm = np.array([_HEAD_CENTER_X_MM_PER_YAW_DEGREE * yaw, _HEAD_CENTER_Y_MM])
    head_center = landmarks[:, :2].mean(0) - pixels_per_mm * head_offset_mm
    head_transform = CropTransform.from_landmarks(landmarks, HEAD_CROP_SPAN_RADII)
    masks = editor.models.segmentation_network.predict_masks(image, head_transform)
    for index, (group, scale, center) in enumerate(_plan_crops(shorter_side_px, pixels_per_mm, head_center)):
        corner = _compute_crop_corner(image, scale, center)
        write_example(
            get_example_path(data_directory, group, f"{name}-{index}"),
            [_crop_example(image, scale, corner)],
            landmarks[:, :2] * scale - corner,
            _crop_masks(masks, head_transform, scale, corner),
            yaw,
        )
