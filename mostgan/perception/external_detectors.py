"""Load the YuNet and S3FD face detectors of the face-alignment package."""

import threading
from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np

from mostgan.core.errors import WeightsError
from mostgan.perception.box_overlap import BOX_ORIGIN, BOX_SCORE, BOX_SIZE

_MIN_REPORTED_SCORE = 0.5

#: Maps an image (H, W, 3) and a score threshold to boxes (N, 5) of x, y, width, height and score.
DetectFunction = Callable[[np.ndarray, float], np.ndarray]


def load_external_detector(name: str, weights_path: Path) -> DetectFunction:
    """Load "yunet" or "sfd". Without a file at `weights_path`, face-alignment downloads S3FD from its author's site."""
    from face_alignment.detection import sfd, yunet

    cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_ERROR)
    try:
        if name == "yunet":
            detector = yunet.FaceDetector("cpu", str(weights_path), score_threshold=_MIN_REPORTED_SCORE)
        else:
            local_path = str(weights_path) if weights_path.is_file() else None
            detector = sfd.FaceDetector("cpu", local_path, filter_threshold=_MIN_REPORTED_SCORE)
    except Exception as error:
        raise WeightsError(f"cannot load the {name} finder ({type(error).__name__}): it needs {weights_path}") from None
    lock = threading.Lock()  # OpenCV's detector stores the input size between calls

    def detect_boxes(image: np.ndarray, threshold: float) -> np.ndarray:
        with lock:
            boxes = np.array(detector.detect_from_image(image), np.float32).reshape(-1, 5)
        boxes[:, BOX_SIZE] -= boxes[:, BOX_ORIGIN]  # face-alignment returns two corners
        return boxes[boxes[:, BOX_SCORE] > threshold]

    return detect_boxes
