"""Label one photo with the teachers, and store the result in the layout that `PreparedDataset` reads."""

from pathlib import Path

import numpy as np

from mostgan.core import landmark_indices
from mostgan.imaging.crop import HEAD_CROP_SPAN_RADII, CropTransform
from mostgan.io.image import Photo, load_photo
from mostgan.perception.box_overlap import BOX_HEIGHT
from mostgan.perception.segmentation import SKIN_MASK_CHANNEL
from train.datasets.prepared import (
    MIN_TEACHER_FACE_SCORE,
    STORED_CROP_SIZE_PX,
    VALID_MASK_CHANNEL,
    compute_photo_id,
    write_image,
    write_labels,
)
from train.datasets.teachers import (
    YUNET_BOX_COLUMNS,
    YUNET_KEYPOINT_COLUMNS,
    YUNET_SCORE_COLUMN,
    LandmarkPrediction,
    TeacherModels,
)

MAX_STORED_PHOTO_SIZE_PX = 640
MIN_LABELED_FACE_HEIGHT_PX = 80  # smaller faces get only a box
_MAX_KEYPOINT_ERROR_BOX_HEIGHTS = 0.07
_MIN_HEAD_CROP_COVERAGE = 0.22  # the segmenters need a whole head
_MIN_SKIN_PROBABILITY_AT_LANDMARKS = 0.6  # below this, they mistook the face for hair, clothes or background


def is_prediction_reliable(prediction: LandmarkPrediction, detection: np.ndarray) -> bool:
    """Return whether `prediction` is confident, or agrees with the nose and mouth of YuNet's `detection` (15,).

    The landmarker gives every profile a low score.
    """
    landmarks = prediction.landmarks
    predicted_points = np.stack(
        [landmarks[landmark_indices.NOSE_TIP_INDEX], landmarks[landmark_indices.OUTER_LIP_CONTOUR.loop].mean(0)]
    )
    _, _, nose_tip, right_mouth_corner, left_mouth_corner = detection[YUNET_KEYPOINT_COLUMNS].reshape(5, 2)
    detected_points = np.stack([nose_tip, (right_mouth_corner + left_mouth_corner) / 2])
    error_px = np.linalg.norm(predicted_points[:, :2] - detected_points, axis=1).max()
    return prediction.score > 0.5 or error_px < _MAX_KEYPOINT_ERROR_BOX_HEIGHTS * detection[BOX_HEIGHT]


def compute_mask_labels(teachers: TeacherModels, image: np.ndarray, landmarks: np.ndarray, size: int) -> np.ndarray:
    """Return (`size`, `size`, 4) masks in the head crop: skin, hair, person, and where those are valid."""
    crop_transform = CropTransform.from_landmarks(landmarks, HEAD_CROP_SPAN_RADII)
    is_in_photo = crop_transform.crop_image(np.full(image.shape[:2], 255, np.uint8), size, fill=0) == 255
    masks = np.zeros((size, size, VALID_MASK_CHANNEL + 1), np.float32)
    if is_in_photo.mean() < _MIN_HEAD_CROP_COVERAGE:
        return masks
    masks[..., :VALID_MASK_CHANNEL] = teachers.predict_masks(image, crop_transform, size)
    x, y = crop_transform.map_to_crop(landmarks, size)[:, :2].astype(int).clip(0, size - 1).T
    if masks[y, x, SKIN_MASK_CHANNEL].mean() > _MIN_SKIN_PROBABILITY_AT_LANDMARKS:
        masks[..., VALID_MASK_CHANNEL] = is_in_photo
    return masks * is_in_photo[..., None]


def _write_face(
    teachers: TeacherModels, image: np.ndarray, landmarks: np.ndarray, path: Path
) -> tuple[np.ndarray, bool]:
    """Write the head crop to `path`, and its masks if valid. Return the crop's landmarks and whether it has masks."""
    crop_transform = CropTransform.from_landmarks(landmarks, HEAD_CROP_SPAN_RADII)
    masks = compute_mask_labels(teachers, image, landmarks, STORED_CROP_SIZE_PX)
    write_image(path, crop_transform.crop_image(image, STORED_CROP_SIZE_PX))
    has_masks = bool(masks[..., VALID_MASK_CHANNEL].any())
    if has_masks:
        write_image(path.with_suffix(".png"), np.rint(masks * 255).astype(np.uint8))
    return crop_transform.map_to_crop(landmarks, STORED_CROP_SIZE_PX), has_masks


def label_photo(teachers: TeacherModels, path: Path, data_directory: Path) -> None:
    """Label the photo at `path`. Files are named by content and the labels are written last, so a run can resume."""
    photo_id = compute_photo_id(path)
    labels_path = data_directory / "labels" / f"{photo_id}.npz"
    if labels_path.exists():
        return
    image = load_photo(path).to_rgb()
    detections = teachers.detect_faces(image)
    boxes, scores = detections[:, YUNET_BOX_COLUMNS], detections[:, YUNET_SCORE_COLUMN]
    is_labeled = (scores >= MIN_TEACHER_FACE_SCORE) & (boxes[:, BOX_HEIGHT] >= MIN_LABELED_FACE_HEIGHT_PX)
    faces: list[LandmarkPrediction] = []
    mask_flags = []
    for detection in detections[is_labeled]:
        prediction = teachers.predict_landmarks(image, CropTransform.from_box(detection))
        if is_prediction_reliable(prediction, detection):
            face_path = data_directory / "faces" / f"{photo_id}-{len(faces)}.jpg"
            crop_landmarks, has_masks = _write_face(teachers, image, prediction.landmarks, face_path)
            faces.append(LandmarkPrediction(crop_landmarks, prediction.actions, prediction.score))
            mask_flags.append(has_masks)
    downscaled = Photo(image).downscale_to_fit(MAX_STORED_PHOTO_SIZE_PX).pixels
    write_image(data_directory / "photos" / f"{photo_id}.jpg", downscaled)
    write_labels(
        labels_path,
        size=downscaled.shape[1::-1],
        boxes=np.column_stack([boxes * downscaled.shape[1] / image.shape[1], scores]),
        landmarks=np.array([face.landmarks for face in faces], np.float32),
        actions=np.array([face.actions for face in faces], np.float32),
        scores=np.array([face.score for face in faces], np.float32),
        has_masks=np.array(mask_flags, bool),
    )
