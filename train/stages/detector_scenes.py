"""Sample the face detector's training images: crops of photos, and scenes with portraits pasted into them."""

import cv2
import numpy as np

from mostgan.imaging.crop import CropTransform
from mostgan.io.image import BACKGROUND_GRAY_LEVEL
from mostgan.perception.box_overlap import BOX_HEIGHT, BOX_SCORE, FACE_BOX_ASPECT_RATIO, compute_box_centers
from mostgan.perception.detector_network import FACE_HEIGHT_RANGE_PX
from train.datasets.augmentation import (
    augment_colors,
    compress_as_jpeg,
    darken_image,
    mask_random_borders,
    sample_log_uniform,
    sample_roll,
)
from train.datasets.cutouts import compute_radial_opacity, crop_cutout
from train.datasets.prepared import MIN_TEACHER_FACE_SCORE, PhotoRecord, PreparedDataset

CenterBoxes = np.ndarray  # (N, 5): center x, center y, width and height when upright, and score
_POSITION_COLUMNS, _SIZE_COLUMNS = slice(0, 2), slice(2, 4)  # of `CenterBoxes` and `PhotoRecord.boxes`

DETECTOR_CROP_SIZE_PX = 192
_CONSTANT_BORDER_PROBABILITY = 0.4
_MIN_FACE_HEIGHT_PX = FACE_HEIGHT_RANGE_PX[0] + 2
_JPEG_PROBABILITY = 0.3
_MAX_MASKED_BORDER_FRACTION = 0.45
_MIN_VISIBLE_FRACTION = 0.35  # of a truncated face's box; a face with less is ignored
_TIGHT_CROP_PROBABILITY, _TIGHT_CROP_SIDE_RANGE = 0.25, (0.55, 1.2)  # of a portrait; the side is in face heights

_UNCOMPOSITED_PROBABILITY = 0.25  # of a face in its own photo: a scene or a portrait
_SCENE_FACE_PROBABILITY = 0.12  # the part of that which is a scene
_MAX_SCENE_FACE_HEIGHT_PX = 80
_MIN_PORTRAIT_FACE_HEIGHT_PX = 40
_MAX_PORTRAIT_LOG_SCALE = 2.4
_MAX_FACE_SHIFT = 0.35  # in crop sides

_SCENE_LOG_SCALE_RANGE = (-1.7, 0.2)  # of a crop's side, relative to the photo's shorter side
_SCENE_MARGIN = 0.8  # in crop sides: the part of the photo's size over which a crop's center does not range

_MAX_PASTE_COUNT = 14  # of attempts
_MAX_PASTED_FACE_HEIGHT_PX = FACE_HEIGHT_RANGE_PX[1] * 0.9
_PASTE_SIZE_RANGE = (1.4, 2.5)  # in face heights
_MAX_PASTED_FACE_SHIFT = 0.04  # in patch sides
_MIN_PASTE_SEPARATION = 0.7  # 1 would keep a patch from touching any box
_CUTOUT_PROBABILITY = 0.45
_SCENE_PASTE_PROBABILITY = 0.3  # so that the edge of a paste is no evidence of a face
_FEATHER_SLOPE_RANGE = (3, 10)  # opacity per patch radius
_OPAQUE_RADIUS = 0.25  # in patch sides; a box centered outside it is ignored
_DARK_PASTE_PROBABILITY = 0.06
_REFLECTION_PROBABILITY, _REFLECTION_OPACITY_RANGE = 0.07, (0.22, 0.6)
_OCCLUSION_PROBABILITY = 0.2  # simulates a hand, a cup or a microphone
_OCCLUDER_SIZE_RANGE = (0.25, 0.65)  # in face heights


def _crop_and_augment(
    photo: PhotoRecord, crop: CropTransform, size: int, rng: np.random.Generator
) -> tuple[np.ndarray, CenterBoxes]:
    """Return the randomly mirrored and recolored `crop` (size, size, 3) of `photo`, and its boxes."""
    border = cv2.BORDER_CONSTANT if rng.random() < _CONSTANT_BORDER_PROBABILITY else cv2.BORDER_REPLICATE
    image = crop.crop_image(photo.read_pixels(), size, border=border)
    box_sizes = photo.boxes[:, _SIZE_COLUMNS]
    centers = crop.map_to_crop(photo.boxes[:, _POSITION_COLUMNS] + box_sizes / 2, size)
    boxes = np.column_stack([centers, box_sizes * size / crop.side_length, photo.boxes[:, BOX_SCORE]])
    if rng.random() < 0.5:
        image = image[:, ::-1]
        boxes[:, 0] = size - boxes[:, 0]
    return augment_colors(image, rng), boxes


def _sample_face_crop(
    photo: PhotoRecord, face_height_px: float, size: int, max_shift: float, rng: np.random.Generator
) -> tuple[np.ndarray, CenterBoxes]:
    """Crop `photo` so that one face is `face_height_px` tall, and up to `max_shift` sides from the center."""
    x, y, width, height, _ = rng.choice(photo.boxes[photo.boxes[:, BOX_SCORE] >= MIN_TEACHER_FACE_SCORE])
    side_length = height * size / face_height_px
    dx, dy = rng.uniform(-max_shift, max_shift, 2) * side_length
    crop = CropTransform(x + width / 2 + dx, y + height / 2 + dy, side_length, sample_roll(rng))
    return _crop_and_augment(photo, crop, size, rng)


def _sample_face_height(max_height_px: float, rng: np.random.Generator) -> float:
    return sample_log_uniform(_MIN_FACE_HEIGHT_PX, max_height_px, rng)


def _choose_photo(photos: list[PhotoRecord], rng: np.random.Generator) -> PhotoRecord:
    return photos[rng.integers(len(photos))]


def _add_occluder(region: np.ndarray, image: np.ndarray, face_height_px: float, rng: np.random.Generator) -> None:
    """Copy a random square of `image` to a random position in `region`."""
    size = max(2, int(face_height_px * rng.uniform(*_OCCLUDER_SIZE_RANGE)))
    top, left = rng.integers(0, len(region) - size, 2)
    source_top, source_left = rng.integers(0, len(image) - size, 2)
    occluder = image[source_top : source_top + size, source_left : source_left + size].copy()
    region[top : top + size, left : left + size] = occluder


def _crop_tightly(image: np.ndarray, box: np.ndarray, rng: np.random.Generator) -> None:
    """Fill `image` with gray in place beyond a square about as large as the face `box` (5,), as in a close-up."""
    half_side = box[_SIZE_COLUMNS].max() * rng.uniform(*_TIGHT_CROP_SIDE_RANGE) / 2
    is_outside_x, is_outside_y = abs(np.arange(len(image)) - box[_POSITION_COLUMNS, None]) > half_side
    image[is_outside_y[:, None] | is_outside_x] = BACKGROUND_GRAY_LEVEL


def _truncate_borders(image: np.ndarray, boxes: CenterBoxes, rng: np.random.Generator) -> None:
    """Fill random borders of `image` with gray, and zero the scores of the `boxes` that they mostly hide."""
    left, top, width, height = cv2.boundingRect(mask_random_borders(image, rng, _MAX_MASKED_BORDER_FRACTION).view("u1"))
    centers, sizes = boxes[:, _POSITION_COLUMNS], boxes[:, _SIZE_COLUMNS]
    start = np.maximum(centers - sizes / 2, (left, top))
    end = np.minimum(centers + sizes / 2, (left + width, top + height))
    boxes[((end - start).clip(0) / sizes).prod(1) < _MIN_VISIBLE_FRACTION, BOX_SCORE] = 0


class DetectorSceneSampler:
    """A source of augmented images (192, 192, 3) with their boxes."""

    def __init__(self, dataset: PreparedDataset) -> None:
        self.portraits = dataset.portraits
        self.scenes = dataset.scenes
        self.faces_with_masks = [face for face in dataset.faces if face.has_masks]
        with_faces = [photo for photo in self.scenes if (photo.boxes[:, BOX_SCORE] >= MIN_TEACHER_FACE_SCORE).any()]
        self.scenes_with_faces = with_faces or self.portraits

    def sample_example(self, rng: np.random.Generator) -> tuple[np.ndarray, CenterBoxes]:
        image, boxes = self._compose_example(rng)
        if rng.random() < _JPEG_PROBABILITY:
            image = compress_as_jpeg(image, rng)
        _truncate_borders(image, boxes, rng)
        return image, boxes

    def _compose_example(self, rng: np.random.Generator) -> tuple[np.ndarray, CenterBoxes]:
        selector = rng.random()
        if selector < _SCENE_FACE_PROBABILITY:
            photo = _choose_photo(self.scenes_with_faces, rng)
            face_height_px = _sample_face_height(_MAX_SCENE_FACE_HEIGHT_PX, rng)
        elif selector < _UNCOMPOSITED_PROBABILITY:
            photo = _choose_photo(self.portraits, rng)
            # Close-ups teach that an eye or an ear is not a face, which matters at the pyramid's finest level.
            face_height_px = _MIN_PORTRAIT_FACE_HEIGHT_PX * np.exp(rng.uniform(0, _MAX_PORTRAIT_LOG_SCALE))
        else:
            image, boxes = self._sample_scene_crop(DETECTOR_CROP_SIZE_PX, rng)
            for _ in range(rng.integers(_MAX_PASTE_COUNT + 1)):
                boxes = self._paste_patch(image, boxes, rng)
            return image, boxes
        image, boxes = _sample_face_crop(photo, face_height_px, DETECTOR_CROP_SIZE_PX, _MAX_FACE_SHIFT, rng)
        if len(boxes) == 1 and rng.random() < _TIGHT_CROP_PROBABILITY:
            _crop_tightly(image, boxes[0], rng)
        return image, boxes

    def _sample_scene_crop(self, size: int, rng: np.random.Generator) -> tuple[np.ndarray, CenterBoxes]:
        photo = _choose_photo(self.scenes, rng)
        side_length = photo.size.min() * np.exp(rng.uniform(*_SCENE_LOG_SCALE_RANGE)) * size / DETECTOR_CROP_SIZE_PX
        x, y = photo.size / 2 + rng.uniform(-0.5, 0.5, 2) * (photo.size - _SCENE_MARGIN * side_length).clip(0)
        return _crop_and_augment(photo, CropTransform(x, y, side_length, sample_roll(rng)), size, rng)

    def _sample_patch(
        self, face_height_px: float, size: int, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray, CenterBoxes]:
        """Return an image (size, size, 3), its opacity and its boxes: a cutout person, a portrait or a scene."""
        opacity = compute_radial_opacity(size, rng.uniform(*_FEATHER_SLOPE_RANGE))
        selector = rng.random()
        if selector < _SCENE_PASTE_PROBABILITY:
            patch, boxes = self._sample_scene_crop(size, rng)
        elif selector < 1 - _CUTOUT_PROBABILITY or not self.faces_with_masks:
            photo = _choose_photo(self.portraits, rng)
            patch, boxes = _sample_face_crop(photo, face_height_px, size, _MAX_PASTED_FACE_SHIFT, rng)
        else:
            face = self.faces_with_masks[rng.integers(len(self.faces_with_masks))]
            box = CropTransform.from_landmarks(face.landmarks).to_box(FACE_BOX_ASPECT_RATIO)
            scale = face_height_px / box[BOX_HEIGHT]
            x, y = compute_box_centers(box)
            crop = CropTransform(x, y, size / scale, sample_roll(rng))
            patch, person_opacity = crop_cutout(face, crop, size)
            patch, opacity = augment_colors(patch, rng), opacity * person_opacity
            boxes = np.array([[size / 2, size / 2, *box[_SIZE_COLUMNS] * scale, 1]])
        return patch, opacity, boxes

    def _paste_patch(self, image: np.ndarray, boxes: CenterBoxes, rng: np.random.Generator) -> CenterBoxes:
        """Blend a random patch into `image` in place, unless it would cover one of `boxes`. Return all boxes."""
        face_height_px = _sample_face_height(_MAX_PASTED_FACE_HEIGHT_PX, rng)
        size = min(int(face_height_px * rng.uniform(*_PASTE_SIZE_RANGE)), DETECTOR_CROP_SIZE_PX)
        x, y = rng.integers(0, DETECTOR_CROP_SIZE_PX - size + 1, 2)
        min_distances = _MIN_PASTE_SEPARATION * ((size + boxes[:, _SIZE_COLUMNS]) / 2)
        if (abs(boxes[:, _POSITION_COLUMNS] - (x + size / 2, y + size / 2)) < min_distances).all(1).any():
            return boxes
        patch, opacity, patch_boxes = self._sample_patch(face_height_px, size, rng)
        if rng.random() < _DARK_PASTE_PROBABILITY:
            patch = darken_image(patch, rng)
        elif rng.random() < _REFLECTION_PROBABILITY:
            opacity *= rng.uniform(*_REFLECTION_OPACITY_RANGE)
        region = image[y : y + size, x : x + size]
        region[:] = cv2.blendLinear(patch, region, opacity, 1 - opacity)
        offsets = patch_boxes[:, _POSITION_COLUMNS] - size / 2
        patch_boxes[np.linalg.norm(offsets, axis=1) > _OPAQUE_RADIUS * size, BOX_SCORE] = 0
        patch_boxes = patch_boxes[(abs(offsets) < size / 2).all(1)]
        if len(patch_boxes) and rng.random() < _OCCLUSION_PROBABILITY:
            _add_occluder(region, image, face_height_px, rng)
        return np.vstack([boxes, patch_boxes + (x, y, 0, 0, 0)])
