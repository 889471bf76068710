"""Crops that the verifier and the landmark network must accept or reject: faces, and the detector's errors."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from tqdm import tqdm

from mostgan.imaging.crop import CropTransform
from mostgan.io.weights import load_network
from mostgan.perception.box_overlap import BOX_HEIGHT, BOX_SCORE, compute_iou
from mostgan.perception.detector_network import DetectorNetwork
from mostgan.runtime.fusion import fuse_batch_norms
from train.datasets.prepared import MIN_TEACHER_FACE_SCORE, PhotoRecord, PreparedDataset

_MIN_FACE_HEIGHT_PX = 18
_MAX_SCENE_COUNT, _MAX_PORTRAIT_COUNT = 1000, 1600
# Each pass is a downscale factor and an angle in degrees.
_SCENE_PASSES = ((0.8, 0.0), (1.2, 90.0), (2.0, 180.0), (3.5, 0.0), (6.0, 0.0))
_PORTRAIT_PASSES = ((1.3, 0.0),)  # for ears, hands, hair and clothes
_MIN_PORTRAIT_EDGE_DISTANCE = 0.4  # in crop sides; nearer the edge may be a neighbor whom the teacher missed
_MIN_NEGATIVE_SCORE = 0.08
_MAX_NEGATIVE_IOU = 0.1  # with any of the teacher's boxes
_MAX_EXTRA_COPY_COUNT = 40  # a negative is repeated in proportion to its squared score


@dataclass(frozen=True)
class CandidateCrop:
    photo: PhotoRecord
    crop_transform: CropTransform


def list_faces(photos: Sequence[PhotoRecord]) -> list[CandidateCrop]:
    """Return the confident boxes of `photos`, including those without landmark labels."""
    return [
        CandidateCrop(photo, CropTransform.from_box(box))
        for photo in photos
        for box in photo.boxes
        if box[BOX_SCORE] >= MIN_TEACHER_FACE_SCORE and box[BOX_HEIGHT] >= _MIN_FACE_HEIGHT_PX
    ]


def _find_false_positives(
    detector: DetectorNetwork, photo: PhotoRecord, is_scene: bool
) -> Iterator[tuple[CropTransform, float]]:
    """Yield the crop and the score of each detection in `photo` that matches none of the teacher's boxes."""
    image, (width, height) = photo.read_pixels(), photo.size
    for downscale_factor, degrees in _SCENE_PASSES if is_scene else _PORTRAIT_PASSES:
        search_transform = CropTransform(width / 2, height / 2, float(photo.size.max()), np.radians(degrees))
        size = int(search_transform.side_length / downscale_factor)
        for box in detector.detect_boxes(search_transform.crop_image(image, size), _MIN_NEGATIVE_SCORE):
            box_transform = CropTransform.from_box(box)
            x, y = search_transform.map_to_image(np.array([[box_transform.x, box_transform.y]]), size)[0].tolist()
            side = box_transform.side_length * downscale_factor
            iou = compute_iou(np.array([[x - side / 2, y - side / 2, side, side]]), photo.boxes).max(initial=0)
            edge_distance = min(x, y, width - x, height - y) / side
            if iou <= _MAX_NEGATIVE_IOU and (is_scene or edge_distance > _MIN_PORTRAIT_EDGE_DISTANCE):
                yield CropTransform(x, y, side, search_transform.angle), box[BOX_SCORE]


def mine_hard_negatives(dataset: PreparedDataset, weights_directory: Path) -> list[CandidateCrop]:
    """Return the false positives of the detector in `weights_directory`, with confident ones repeated."""
    detector = fuse_batch_norms(load_network(DetectorNetwork, weights_directory))
    negatives = []
    scenes = [(photo, True) for photo in dataset.scenes[:_MAX_SCENE_COUNT]]
    largest_first = sorted(dataset.portraits, key=lambda photo: -photo.size.max())  # these show more besides the face
    portraits = [(photo, False) for photo in largest_first[:_MAX_PORTRAIT_COUNT]]
    for photo, is_scene in tqdm(scenes + portraits, "mining hard negatives", mininterval=5):
        for crop_transform, score in _find_false_positives(detector, photo, is_scene):
            negatives += [CandidateCrop(photo, crop_transform)] * (1 + int(_MAX_EXTRA_COPY_COUNT * score**2))
    return negatives
