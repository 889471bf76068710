"""The public networks that label photos. `train.fetch` downloads their files."""

import zipfile
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
import onnxruntime
from ai_edge_litert.interpreter import Interpreter
from scipy.special import expit

from mostgan.core import landmark_indices
from mostgan.imaging.crop import CropTransform, warp_array
from mostgan.io.image import Photo
from train.model_files import (
    HAIR_SEGMENTER_FILE_NAME,
    LANDMARKER_FILE_NAME,
    PERSON_SEGMENTER_FILE_NAME,
    SKIN_SEGMENTER_FILE_NAME,
    YUNET_FILE_NAME,
)
from train.objectives.perceptual import IMAGENET_MEAN, IMAGENET_STD

# The 15 columns of a YuNet detection.
YUNET_BOX_COLUMNS = slice(0, 4)  # x, y, width and height
YUNET_KEYPOINT_COLUMNS = slice(4, 14)  # x and y of the two eyes, the nose's tip and the two corners of the mouth
YUNET_SCORE_COLUMN = 14

_MIN_DETECTION_SCORE = 0.3
_MAX_DETECTION_IOU = 0.3
_DETECTION_PADDING_PX = 32  # YuNet misses a face that fills the image
_PORTRAIT_DETECTION_SIZE_PX = 192
_CROWD_DETECTION_SIZE_PX = 640
_MAX_SINGLE_SCALE_SIZE_PX = 256
_LANDMARKER_INPUT_SIZE_PX = 256
_LANDMARKER_CROP_SCALE = 1.25  # the margin that MediaPipe's pipeline leaves
_LANDMARKER_PASS_COUNT = 2
_SEGMENTER_INPUT_SIZE_PX = 512  # for hair and skin
_PERSON_SEGMENTER_INPUT_SIZE_PX = 256

# The 146 landmarks that MediaPipe's blendshape model reads.
_NOSE_RIDGE_INDICES = [1, 4, 5, 6, 8, 168, 195, 197]
_BLENDSHAPE_INPUT_GROUPS = [
    *(contour.loop for contour in (*landmark_indices.OPENING_CONTOURS, landmark_indices.OUTER_LIP_CONTOUR)),
    *landmark_indices.BROW_INDICES,
    *landmark_indices.IRIS_INDICES,
    landmark_indices.FACE_OVAL_INDICES,
    _NOSE_RIDGE_INDICES,
]
_BLENDSHAPE_INPUT_INDICES = sorted(index for group in _BLENDSHAPE_INPUT_GROUPS for index in group)


@dataclass(frozen=True)
class LandmarkPrediction:
    landmarks: np.ndarray  # (478, 3) in pixels, with depth increasing away from the camera
    actions: np.ndarray  # (52,)
    score: float  # from 0 to 1


class _TfliteModel:
    def __init__(self, model_content: bytes) -> None:
        self.interpreter = Interpreter(model_content=model_content, num_threads=1)
        self.interpreter.allocate_tensors()

    def __call__(self, sample: np.ndarray) -> list[np.ndarray]:
        """Return the squeezed outputs for one unbatched `sample`."""
        interpreter = self.interpreter
        interpreter.set_tensor(interpreter.get_input_details()[0]["index"], sample[None].astype(np.float32))
        interpreter.invoke()
        return [interpreter.get_tensor(output["index"]).squeeze() for output in interpreter.get_output_details()]


def create_onnx_session(path: Path) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(path, options)


def to_imagenet_input(image: np.ndarray) -> np.ndarray:
    """Convert the uint8 `image` (H, W, 3) to a (1, 3, H, W) batch with ImageNet normalization."""
    return ((image / 255 - IMAGENET_MEAN) / IMAGENET_STD).astype(np.float32).transpose(2, 0, 1)[None]


class TeacherModels:
    """The labeling networks in `models_directory`. Each runs on one thread, so use one instance per process."""

    def __init__(self, models_directory: Path) -> None:
        yunet_path = str(models_directory / YUNET_FILE_NAME)
        self.yunet = cv2.FaceDetectorYN.create(yunet_path, "", (320, 320), _MIN_DETECTION_SCORE)
        with zipfile.ZipFile(models_directory / LANDMARKER_FILE_NAME) as archive:
            self.landmarker = _TfliteModel(archive.read("face_landmarks_detector.tflite"))
            self.blendshape_predictor = _TfliteModel(archive.read("face_blendshapes.tflite"))
        self.hair_segmenter = _TfliteModel((models_directory / HAIR_SEGMENTER_FILE_NAME).read_bytes())
        self.person_segmenter = _TfliteModel((models_directory / PERSON_SEGMENTER_FILE_NAME).read_bytes())
        self.skin_segmenter = create_onnx_session(models_directory / SKIN_SEGMENTER_FILE_NAME)

    def detect_faces_at_size(self, image: np.ndarray, max_side_px: int) -> np.ndarray:
        """Return the (N, 15) YuNet detections in `image` (H, W, 3), from one pass at `max_side_px` or less."""
        downscaled = Photo(image).downscale_to_fit(max_side_px).pixels
        padded = cv2.copyMakeBorder(downscaled[..., ::-1], *[_DETECTION_PADDING_PX] * 4, cv2.BORDER_CONSTANT)
        self.yunet.setInputSize(padded.shape[1::-1])
        _, detections = self.yunet.detect(padded)
        if detections is None:
            return np.zeros((0, YUNET_SCORE_COLUMN + 1), np.float32)
        detections[:, :2] -= _DETECTION_PADDING_PX
        detections[:, YUNET_KEYPOINT_COLUMNS] -= _DETECTION_PADDING_PX
        detections[:, :YUNET_SCORE_COLUMN] *= image.shape[1] / downscaled.shape[1]
        return detections

    def detect_faces(self, image: np.ndarray) -> np.ndarray:
        """Return (N, 15) detections from a scale for portraits and one for crowds, largest first."""
        sizes = [_PORTRAIT_DETECTION_SIZE_PX]
        if max(image.shape) > _MAX_SINGLE_SCALE_SIZE_PX:
            sizes.append(_CROWD_DETECTION_SIZE_PX)
        detections = np.vstack([self.detect_faces_at_size(image, size) for size in sizes])
        boxes, scores = detections[:, YUNET_BOX_COLUMNS].tolist(), detections[:, YUNET_SCORE_COLUMN].tolist()
        detections = detections[list(cv2.dnn.NMSBoxes(boxes, scores, _MIN_DETECTION_SCORE, _MAX_DETECTION_IOU))]
        _, _, widths, heights = detections[:, YUNET_BOX_COLUMNS].T
        return detections[np.argsort(-widths * heights)]

    def predict_landmarks(self, image: np.ndarray, crop_transform: CropTransform) -> LandmarkPrediction:
        """Predict landmarks in the initial face crop `crop_transform`, and again in the crop that they define."""
        for _ in range(_LANDMARKER_PASS_COUNT):
            crop_transform = crop_transform.scale_side_length(_LANDMARKER_CROP_SCALE)
            crop = crop_transform.crop_image(image, _LANDMARKER_INPUT_SIZE_PX, border=cv2.BORDER_REPLICATE)
            points, presence_logit, _ = self.landmarker(crop / 255)
            landmarks = crop_transform.map_to_image(points.reshape(-1, 3), _LANDMARKER_INPUT_SIZE_PX)
            crop_transform = CropTransform.from_landmarks(landmarks)
        blendshapes = self.blendshape_predictor(landmarks[_BLENDSHAPE_INPUT_INDICES, :2])[0]
        # The model's first output is "neutral", and it has none for the tongue, which is the last of `ACTIONS`.
        actions = np.append(blendshapes[1:], np.float32(0))
        return LandmarkPrediction(landmarks, actions, float(expit(presence_logit.item())))

    def predict_masks(self, image: np.ndarray, crop_transform: CropTransform, size: int) -> np.ndarray:
        """Return the (`size`, `size`, 3) probabilities of skin, hair and person in the crop `crop_transform`."""
        rows, columns = crop_transform.get_bounding_slices(image.shape)
        region = image[rows, columns]
        interpolation = cv2.INTER_AREA if len(region) > _SEGMENTER_INPUT_SIZE_PX else cv2.INTER_CUBIC
        masks = self._segment_image(cv2.resize(region, (_SEGMENTER_INPUT_SIZE_PX,) * 2, interpolation=interpolation))
        matrix = crop_transform.get_matrix(size)
        matrix[:, 2] -= columns.start, rows.start
        matrix *= _SEGMENTER_INPUT_SIZE_PX / np.array(region.shape[1::-1])[:, None]
        return warp_array(masks, matrix, (size, size), border=cv2.BORDER_REPLICATE)

    def _segment_image(self, image: np.ndarray) -> np.ndarray:
        """Return the (512, 512, 3) probabilities of skin, hair and person in the uint8 `image` (512, 512, 3)."""
        hair_logits = self.hair_segmenter(np.pad(image / np.float32(255), ((0, 0), (0, 0), (0, 1))))[0]
        hair_mask = expit(hair_logits[..., 1] - hair_logits[..., 0])
        downscaled = cv2.resize(image, (_PERSON_SEGMENTER_INPUT_SIZE_PX,) * 2, interpolation=cv2.INTER_AREA)
        person_mask = cv2.resize(self.person_segmenter(downscaled / 255)[0], image.shape[1::-1])
        person_mask = np.maximum(person_mask, hair_mask)
        skin_inputs = {self.skin_segmenter.get_inputs()[0].name: to_imagenet_input(image)}
        skin_mask = self.skin_segmenter.run(None, skin_inputs)[0][0, 0]
        skin_mask = np.minimum(np.minimum(skin_mask.clip(0, 1), person_mask), 1 - hair_mask)
        return np.dstack([skin_mask, hair_mask, person_mask])
