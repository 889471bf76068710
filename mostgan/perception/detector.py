"""Select a face detector, and run it over an image pyramid."""

from pathlib import Path

import cv2
import numpy as np
import torch

from mostgan.core.errors import MostGanError, WeightsError
from mostgan.core.options import DETECTOR_NAMES, DetectorName
from mostgan.io.image import BACKGROUND_GRAY_LEVEL, Photo
from mostgan.io.weights import BUNDLED_WEIGHTS_DIRECTORY, load_network
from mostgan.perception.box_overlap import BOX_BOUNDS, BOX_HEIGHT, suppress_overlaps
from mostgan.perception.detector_network import FACE_HEIGHT_RANGE_PX, DetectorNetwork
from mostgan.perception.download import YUNET_FILENAME, fetch_yunet_weights
from mostgan.perception.external_detectors import DetectFunction, load_external_detector
from mostgan.runtime.devices import CPU_DEVICE, offload_network
from mostgan.runtime.fusion import fuse_batch_norms

SFD_FILENAME = "s3fd-619a316812.pth"
_SCORE_THRESHOLDS = {"bundled": 0.25, "yunet": 0.75, "sfd": 0.8}
_PADDING_PX = 16  # of gray around each level, so that a face that fills the photo has a background

# The image pyramid.
_FINEST_LEVEL_AREA_DIVISOR = 10
_FINEST_LEVEL_AREA_RANGE_PX = (640 * 480, 1600 * 1200)
_LEVEL_SCALE_FACTOR = 3.0  # one pass covers a range of face heights more than twice as wide
_MAX_FACE_HEIGHT_PX = FACE_HEIGHT_RANGE_PX[1]
_MAX_COARSEST_LEVEL_SIZE_PX = 0.8 * _MAX_FACE_HEIGHT_PX
_FINEST_LEVEL_MIN_HEIGHT_PX = 16
_COARSER_LEVEL_MIN_HEIGHT_PX = 24


class FaceDetector:
    """A multi-scale face detector. Its `name` is that of the detector that runs, and is never "auto"."""

    def __init__(self, name: DetectorName, weights_directory: Path, device: torch.device = CPU_DEVICE) -> None:
        self.device = device
        if name not in DETECTOR_NAMES:
            raise MostGanError(f"unknown finder {name!r}: choose from {', '.join(DETECTOR_NAMES)}")
        yunet_path = fetch_yunet_weights(weights_directory) if name in ("auto", "yunet") else None
        if name == "yunet" and yunet_path is None:
            raise WeightsError(f"YuNet could not be fetched from the Hub: put {YUNET_FILENAME} in {weights_directory}")
        if name == "auto":
            name = "yunet" if yunet_path else "bundled"
        self.name = name
        self.detects_any_roll = False  # otherwise, only faces within about 30 degrees of upright
        self.detect_boxes: DetectFunction
        if name == "bundled":
            network = fuse_batch_norms(load_network(DetectorNetwork, weights_directory))
            self.detects_any_roll = network.config["any_roll"]
            self.detect_boxes = offload_network(network, device, low_precision=True).detect_boxes
        else:
            self.detect_boxes = load_external_detector(name, yunet_path or weights_directory / SFD_FILENAME)

    def detect_single_scale(self, image: np.ndarray, threshold: float) -> np.ndarray:
        """Return the boxes (N, 5) of one pass over `image` (H, W, 3), without resizing it."""
        padded = cv2.copyMakeBorder(image, *[_PADDING_PX] * 4, cv2.BORDER_CONSTANT, value=(BACKGROUND_GRAY_LEVEL,) * 3)
        return self.detect_boxes(padded, threshold) - np.array([_PADDING_PX, _PADDING_PX, 0, 0, 0], np.float32)

    def __call__(self, image: np.ndarray, threshold: float | None = None) -> np.ndarray:
        """Return the boxes (N, 5) of the faces in `image` (H, W, 3), largest first."""
        return suppress_overlaps(self.detect_on_pyramid(image, threshold))

    def detect_on_pyramid(self, image: np.ndarray, threshold: float | None = None) -> np.ndarray:
        """Return the boxes (N, 5) of every level of the pyramid. Several may show the same face."""
        image_size = max(image.shape[:2])
        image_area = image.shape[0] * image.shape[1]
        finest_area = np.clip(image_area / _FINEST_LEVEL_AREA_DIVISOR, *_FINEST_LEVEL_AREA_RANGE_PX)
        level_size = min(image_size, round(image_size * (finest_area / image_area) ** 0.5))
        level = Photo(image)
        level_boxes: list[np.ndarray] = []
        while True:
            level = level.downscale_to_fit(level_size)
            boxes = self.detect_single_scale(level.pixels, threshold or _SCORE_THRESHOLDS[self.name])
            # Each level keeps the heights that it detects best, and the coarsest also keeps all larger ones.
            is_coarsest = level_size < _MAX_COARSEST_LEVEL_SIZE_PX
            min_height = _COARSER_LEVEL_MIN_HEIGHT_PX if level_boxes else _FINEST_LEVEL_MIN_HEIGHT_PX
            heights = boxes[:, BOX_HEIGHT]
            boxes = boxes[((heights < _MAX_FACE_HEIGHT_PX) | is_coarsest) & (heights > min_height)]
            boxes[:, BOX_BOUNDS] *= image_size / level_size
            level_boxes.append(boxes)
            if is_coarsest:
                return np.vstack(level_boxes)
            level_size = round(level_size / _LEVEL_SCALE_FACTOR)


def load_available_detectors(
    selected: FaceDetector, requested_name: DetectorName, weights_directory: Path
) -> list[FaceDetector]:
    """Return a detector for any roll, then `selected`, then S3FD if `requested_name` is "auto" and its file exists.

    The first is the one in `weights_directory`, or the shipped one if that was trained only on upright faces.
    """
    detectors = [selected]
    if requested_name == "auto" and (weights_directory / SFD_FILENAME).is_file():
        detectors.append(FaceDetector("sfd", weights_directory))
    if not selected.detects_any_roll:
        bundled = FaceDetector("bundled", weights_directory, selected.device)
        if not bundled.detects_any_roll:
            bundled = FaceDetector("bundled", BUNDLED_WEIGHTS_DIRECTORY, selected.device)
        detectors.insert(0, bundled)
    return detectors
