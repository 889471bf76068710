"""Read and write the directory that `train.prepare` produces.

`labels/ID.npz` describes `photos/ID.jpg`, whose Nth face is `faces/ID-N.jpg` with its masks in `faces/ID-N.png`.
"""

import functools
import hashlib
import io
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from mostgan.core.files import write_atomically
from mostgan.perception.box_overlap import BOX_HEIGHT, BOX_SCORE

STORED_CROP_SIZE_PX = 416  # of a head crop; this keeps a 256 px FFHQ face at its native scale
MIN_TEACHER_FACE_SCORE = 0.8  # YuNet boxes with lower scores count as neither faces nor background
VALID_MASK_CHANNEL = 3  # of `FaceRecord.read_masks`, after the segmentation network's channels
_MAX_SCENE_FACE_FRACTION = 0.22  # a face's height over the photo's longer side


@dataclass(frozen=True)
class PhotoRecord:
    path: Path
    size: np.ndarray  # (2,) width and height
    boxes: np.ndarray  # (N, 5) x, y, width, height and score

    def read_pixels(self) -> np.ndarray:
        return _read_image_cached(self.path)


@dataclass(frozen=True)
class FaceRecord:
    path: Path
    landmarks: np.ndarray  # (478, 3) in the crop's pixels
    actions: np.ndarray  # (52,)
    score: float  # the teacher's confidence
    has_masks: bool

    def read_masks(self) -> np.ndarray:
        """Return (S, S, 4) uint8 masks: skin, hair, person, and where those are valid."""
        return read_image(self.path.with_suffix(".png"))


def compute_photo_id(path: Path) -> str:
    """Return the hexadecimal content hash that names the prepared files of the photo at `path`."""
    return hashlib.sha256(path.read_bytes()).hexdigest()[:16]


def read_image(path: Path) -> np.ndarray:
    pixels = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_UNCHANGED)
    assert pixels is not None, f"{path} is damaged: delete its labels and prepare again"
    return cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB if pixels.shape[2] == 3 else cv2.COLOR_BGRA2RGBA)


_read_image_cached = functools.lru_cache(2048)(read_image)  # scenes are few, large and often sampled


def write_image(path: Path, pixels: np.ndarray) -> None:
    """Write RGB or RGBA `pixels` (H, W, C) in the format that the suffix of `path` names."""
    path.parent.mkdir(parents=True, exist_ok=True)
    bgra_order = [2, 1, 0, 3][: pixels.shape[2]]
    path.write_bytes(cv2.imencode(path.suffix, pixels[..., bgra_order])[1].tobytes())


def write_labels(path: Path, **arrays: Any) -> None:
    """Write `arrays` atomically to the .npz file `path`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    buffer = io.BytesIO()
    np.savez(buffer, **arrays)
    write_atomically(path, buffer.getvalue())


class PreparedDataset:
    """The records in `directory`. They are read on first use, as the face model's stages need only the path."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory

    @functools.cached_property
    def _records(self) -> tuple[list[PhotoRecord], list[FaceRecord]]:
        photos, faces = [], []
        for path in sorted((self.directory / "labels").glob("*.npz")):
            with np.load(path) as labels:
                photo_path = self.directory / "photos" / f"{path.stem}.jpg"
                photos.append(PhotoRecord(photo_path, labels["size"], labels["boxes"]))
                columns = [labels[key] for key in ("landmarks", "actions", "scores", "has_masks")]
            for index, row in enumerate(zip(*columns, strict=True)):
                faces.append(FaceRecord(self.directory / "faces" / f"{path.stem}-{index}.jpg", *row))
        if not faces:
            raise SystemExit(f"{self.directory} holds no labeled faces: run train.prepare first")
        return photos, faces

    @property
    def photos(self) -> list[PhotoRecord]:
        return self._records[0]

    @property
    def faces(self) -> list[FaceRecord]:
        return self._records[1]

    @functools.cached_property
    def portraits(self) -> list[PhotoRecord]:
        """The photos with at least one confident face."""
        return [photo for photo in self.photos if (photo.boxes[:, BOX_SCORE] >= MIN_TEACHER_FACE_SCORE).any()]

    @functools.cached_property
    def scenes(self) -> list[PhotoRecord]:
        """The photos without a large face, or all photos if there are none."""
        scenes = [
            photo
            for photo in self.photos
            if photo.boxes[:, BOX_HEIGHT].max(initial=0) < _MAX_SCENE_FACE_FRACTION * photo.size.max()
        ]
        return scenes or self.photos
