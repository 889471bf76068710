"""Networks that score results. The face model was trained against MobileFaceNet, and against none of the others."""

import functools
from importlib.metadata import distribution
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
from onnxruntime import InferenceSession
from skimage.transform import estimate_transform

from mostgan.imaging.crop import CropTransform
from train.datasets.prepared import MIN_TEACHER_FACE_SCORE
from train.datasets.teachers import TeacherModels, create_onnx_session, to_imagenet_input
from train.objectives.identity import ARCFACE_TEMPLATE_PX, RECOGNIZER_FILE_NAME

# A YuNet detection is (15,): x, y, width and height, five landmarks, and the score.
DETECTION_BOX = slice(0, 4)
DETECTION_SCORE = 14
_DETECTION_SIZE = slice(2, 4)
_DETECTION_LANDMARKS = slice(4, 14)

DLIB_MATCH_DISTANCE = 0.6  # dlib treats two faces as one person below this
_DETECTOR_INPUT_SIZE_PX = 320
_MIN_DETECTION_SCORE = 0.6
_EMBEDDING_SIZE = 128
_RECOGNIZER_INPUT_SIZE_PX = 112
_MAX_EMBEDDED_FACE_HEIGHT_PX = 160  # larger faces are downscaled first, so that alignment does not alias
_POSE_INPUT_SIZE_PX = 64
_POSE_CROP_SPAN = 1.3  # in sides of the detected box
_POSE_ANGLE_SIGNS = (-1, 1, 1)  # from FSA-Net's convention to that of `Face`


class FaceEstimate(NamedTuple):
    """The evaluators' outputs for the largest face of an image. All values are NaN if there is no face."""

    embedding: np.ndarray  # (128,) a unit vector
    angles: np.ndarray  # (3,) yaw, pitch and roll in degrees

    @property
    def yaw(self) -> float:
        return self.angles[0]


class Evaluators:
    def __init__(self, models_directory: Path) -> None:
        self.models_directory = models_directory
        self.teachers = TeacherModels(models_directory)
        self.recognizer = create_onnx_session(models_directory / RECOGNIZER_FILE_NAME)
        self.pose_estimators = [
            create_onnx_session(models_directory / f"fsanet_{variant}.onnx") for variant in ("1x1", "var")
        ]

    def detect_largest_face(self, image: np.ndarray) -> np.ndarray | None:
        """Return YuNet's (15,) detection of the largest face, or None."""
        detections = self.teachers.detect_faces_at_size(image, _DETECTOR_INPUT_SIZE_PX)
        detections = detections[detections[:, DETECTION_SCORE] > _MIN_DETECTION_SCORE]
        return detections[detections[:, _DETECTION_SIZE].prod(1).argmax()] if len(detections) else None

    def embed_largest_face(self, image: np.ndarray) -> np.ndarray:
        return self.embed_face(image, self.detect_largest_face(image))

    def embed_face(self, image: np.ndarray, detection: np.ndarray | None) -> np.ndarray:
        """Return the (128,) unit embedding of the face at `detection`, or NaN if that is None."""
        if detection is None:
            return np.full(_EMBEDDING_SIZE, np.nan)
        _, height = detection[_DETECTION_SIZE].tolist()
        scale = min(1.0, _MAX_EMBEDDED_FACE_HEIGHT_PX / height)
        resized = cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
        return self.embed_from_landmarks(resized, detection[_DETECTION_LANDMARKS].reshape(5, 2) * scale)

    def embed_from_landmarks(self, image: np.ndarray, landmarks: np.ndarray) -> np.ndarray:
        """Return the (128,) unit embedding of the face that has ArcFace's `landmarks` (5, 2)."""
        matrix = estimate_transform("similarity", landmarks, ARCFACE_TEMPLATE_PX).params[:2]
        aligned = cv2.warpAffine(image, matrix, (_RECOGNIZER_INPUT_SIZE_PX, _RECOGNIZER_INPUT_SIZE_PX))
        embedding = _run_session(self.recognizer, to_imagenet_input(aligned))
        return embedding / np.linalg.norm(embedding)

    def estimate_identity_and_pose(self, image: np.ndarray) -> FaceEstimate:
        if (detection := self.detect_largest_face(image)) is None:
            return FaceEstimate(self.embed_face(image, None), np.full(3, np.nan))
        x, y, width, height = detection[DETECTION_BOX].tolist()
        crop_transform = CropTransform(x + width / 2, y + height / 2, _POSE_CROP_SPAN * max(width, height))
        crop = crop_transform.crop_image(image, _POSE_INPUT_SIZE_PX, border=cv2.BORDER_REPLICATE)
        batch = (crop[..., ::-1].transpose(2, 0, 1)[None] - np.float32(127.5)) / 128
        angles = [_run_session(estimator, batch) for estimator in self.pose_estimators]
        return FaceEstimate(self.embed_face(image, detection), np.mean(angles, 0) * _POSE_ANGLE_SIGNS)

    def compute_dlib_distance(self, first: np.ndarray, second: np.ndarray) -> float:
        """Return the distance between dlib's descriptors of two images, both taken at the face's box in `first`."""
        if (detection := self.detect_largest_face(first)) is None:
            return np.nan
        models, rectangle = _load_dlib_models(), _to_dlib_rectangle(detection)
        first_descriptor, second_descriptor = (
            np.array(models.recognizer.compute_face_descriptor(image, models.alignment_predictor(image, rectangle)))
            for image in map(np.array, (first, second))
        )
        return float(np.linalg.norm(first_descriptor - second_descriptor))

    def detect_dlib_landmarks(self, image: np.ndarray, detection: np.ndarray) -> np.ndarray:
        """Return (68, 2) landmarks, detected at twice the image's size because dlib rounds to whole pixels."""
        upscaled = cv2.resize(image, None, fx=2, fy=2)
        prediction = _load_dlib_models().landmark_predictor(upscaled, _to_dlib_rectangle(2 * detection))
        return (np.array([(point.x, point.y) for point in prediction.parts()]) + 0.5) / 2


def select_reference_faces(detections: np.ndarray, min_size_px: int) -> np.ndarray:
    """Return (N,) bool: which of YuNet's `detections` (N, 15) are confident, with a side of `min_size_px` or more."""
    is_confident = detections[:, DETECTION_SCORE] > MIN_TEACHER_FACE_SCORE
    return is_confident & (detections[:, _DETECTION_SIZE].max(1) >= min_size_px)


def _run_session(session: InferenceSession, batch: np.ndarray) -> np.ndarray:
    """Return the first output of `session` for a `batch` of one."""
    return session.run(None, {session.get_inputs()[0].name: batch})[0][0]


class _DlibModels(NamedTuple):
    alignment_predictor: Any
    recognizer: Any
    landmark_predictor: Any


def _to_dlib_rectangle(detection: np.ndarray) -> Any:
    """Return a square that shares the bottom edge and the horizontal center of the detected box."""
    import dlib

    x, y, width, height = detection[DETECTION_BOX].tolist()
    side = (width + height) / 2
    return dlib.rectangle(*map(round, (x + (width - side) / 2, y + height - side, x + (width + side) / 2, y + height)))


@functools.cache
def _load_dlib_models() -> _DlibModels:
    import dlib

    directory = Path(str(distribution("face_recognition_models").locate_file("face_recognition_models/models")))
    return _DlibModels(
        dlib.shape_predictor(str(directory / "shape_predictor_5_face_landmarks.dat")),
        dlib.face_recognition_model_v1(str(directory / "dlib_face_recognition_resnet_model_v1.dat")),
        dlib.shape_predictor(str(directory / "shape_predictor_68_face_landmarks.dat")),
    )
