"""Cut people out of their prepared head crops, to paste them into other images."""

from collections.abc import Iterable
from typing import NamedTuple

import cv2
import numpy as np

from mostgan.imaging.crop import CropTransform
from mostgan.perception.segmentation import PERSON_MASK_CHANNEL, SKIN_MASK_CHANNEL
from train.datasets.prepared import FaceRecord, read_image

_MIN_SKIN_LEVEL = 180
_MIN_SKIN_CUTOUT_AREA_PX = 900


class SkinCutout(NamedTuple):
    color: np.ndarray  # (h, w, 3) float32, relative to its median
    opacity: np.ndarray  # (h, w) float32


def extract_skin_cutouts(faces: Iterable[FaceRecord]) -> list[SkinCutout]:
    """Return the skin in the head crops of `faces` that does not touch the face: hands, arms and neighbors' ears."""
    cutouts = []
    for face in faces:
        skin_mask = face.read_masks()[..., SKIN_MASK_CHANNEL] > _MIN_SKIN_LEVEL
        _, labels, statistics, _ = cv2.connectedComponentsWithStats(skin_mask.view(np.uint8))
        x, y = face.landmarks[:, :2].astype(int).clip(0, len(labels) - 1).T
        for label, (left, top, width, height, area) in enumerate(statistics):
            if label and area > _MIN_SKIN_CUTOUT_AREA_PX and label not in labels[y, x]:
                region = np.s_[top : top + height, left : left + width]
                color, mask = read_image(face.path)[region].astype(np.float32), labels[region] == label
                cutouts.append(SkinCutout(color / (np.median(color[mask], axis=0) + 1), mask.astype(np.float32)))
    return cutouts


def crop_cutout(face: FaceRecord, crop_transform: CropTransform, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the uint8 image (size, size, 3) and the person's opacity (size, size) in `crop_transform` of `face`."""
    person_mask = np.ascontiguousarray(face.read_masks()[..., PERSON_MASK_CHANNEL])
    opacity = crop_transform.crop_image(person_mask, size, fill=0) / np.float32(255)
    return crop_transform.crop_image(read_image(face.path), size), opacity


def compute_radial_opacity(size: int, slope: float) -> np.ndarray:
    """Return a disk (size, size) whose opacity rises from 0 at its rim by `slope` per radius."""
    squared_axis = np.linspace(-1, 1, size, dtype=np.float32) ** 2
    return ((1 - np.sqrt(squared_axis + squared_axis[:, None])) * slope).clip(0, 1)
