"""Convert a prepared face into the editor's `Face` and `Detail`, with the teachers' landmarks and masks."""

import cv2
import numpy as np

from mostgan.analysis.face_encoder import FaceEncoder
from mostgan.detail.build import build_detail
from mostgan.detail.layer import Detail
from mostgan.face import Face
from mostgan.hair.generator import HAIR_CROP_SIZE_PX
from mostgan.io.image import Photo
from train.datasets.prepared import VALID_MASK_CHANNEL, FaceRecord

_DETAIL_MASK_SIZE_PX = 320


def fit_prepared_face(face_encoder: FaceEncoder, image: np.ndarray, record: FaceRecord) -> Face:
    """Return the face of `record`, whose head crop is `image` (S, S, 3)."""
    head = face_encoder.encode_head(image, record.landmarks, record.actions)
    return Face((0, 0, HAIR_CROP_SIZE_PX, HAIR_CROP_SIZE_PX), 1, record.landmarks, head)


def build_prepared_detail(face_encoder: FaceEncoder, image: np.ndarray, face: Face, mask_labels: np.ndarray) -> Detail:
    """Return the detail layer of `face` in `image` (S, S, 3). `mask_labels` (S, S, 4) run from 0 to 1."""
    masks = cv2.resize(mask_labels[..., :VALID_MASK_CHANNEL], (_DETAIL_MASK_SIZE_PX,) * 2)
    return build_detail(Photo(image), face, [], face_encoder, masks)
