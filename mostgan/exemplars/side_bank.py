"""The bank of real side views, which `train.side_bank` bakes, and the choice of one for a photo."""

from dataclasses import dataclass

import cv2
import numpy as np
import torch
from torch import Tensor

from mostgan.exemplars.image_bank import ImageBank, decode_log_values
from mostgan.exemplars.side_view import SIDE_KEYPOINT_COUNT, SIDE_VIEW_SHAPE
from mostgan.imaging.arrays import to_float32
from mostgan.imaging.filters import blur_array
from mostgan.imaging.sampling import make_pixel_centers
from mostgan.networks.model import ALBEDO_CODE_SIZE, SHAPE_CODE_SIZE

SIDE_EXEMPLAR_SCALE = 1.5  # a texture's size over the side view's
_MASK_CELL_COUNT = 20  # per side
_MASK_CELL_MM = 15.0
_MASK_SAMPLES_PER_CELL = 3
_MASK_CORNER_XY_MM = (-150, 180)
_MASK_PLANE_Z_MM = 20
_MASK_BLUR_SIGMA_CELLS = 0.6
_LEVEL_DESCRIPTOR_WEIGHT = 2.2
_CONTRAST_DESCRIPTOR_WEIGHT = 3
HAIR_DESCRIPTOR_SIZE = _MASK_CELL_COUNT**2 // 2 + 2
APPEARANCE_DESCRIPTOR_SIZE = HAIR_DESCRIPTOR_SIZE + SHAPE_CODE_SIZE + ALBEDO_CODE_SIZE
PROFILE_HEIGHTS_MM = np.arange(-72.0, 73, 8)  # from the chin to the forehead
_MAX_PROFILE_DEVIATION_MM = 5.0
_NEIGHBOR_COUNT = 7
_MAX_TIED_DISTANCE = 10.0  # squared, between descriptors
_MIN_TIED_HAIR_SCORE = 0.72  # a spurious ponytail is a worse error than a missing one
_LABEL_MISMATCH_PENALTY = 1e3


def get_mask_plane() -> np.ndarray:
    """Return (60, 60, 3): the points in head space at which `describe_front_mask` needs the hair's mask."""
    size = _MASK_SAMPLES_PER_CELL * _MASK_CELL_COUNT
    plane = _MASK_CORNER_XY_MM + make_pixel_centers(size, size) * (1, -1) * _MASK_CELL_MM / _MASK_SAMPLES_PER_CELL
    return to_float32(np.dstack([plane, np.full(plane.shape[:2], _MASK_PLANE_Z_MM)]))


def describe_front_mask(mask: np.ndarray, log_level: float, contrast: float) -> np.ndarray:
    """Return (HAIR_DESCRIPTOR_SIZE,): the coarse symmetrized hair `mask` (60, 60), `log_level` and `contrast`."""
    mask = blur_array(cv2.resize(mask, (_MASK_CELL_COUNT,) * 2, interpolation=cv2.INTER_AREA), _MASK_BLUR_SIGMA_CELLS)
    half_mask = (mask + mask[:, ::-1])[:, : _MASK_CELL_COUNT // 2]
    return to_float32([*half_mask.flat, _LEVEL_DESCRIPTOR_WEIGHT * log_level, _CONTRAST_DESCRIPTOR_WEIGHT * contrast])


@dataclass(frozen=True, eq=False)
class SideExemplar:
    """A side view with (H, W[, C]) textures at `SIDE_EXEMPLAR_SCALE`. Logs are relative to the front photo's."""

    keypoints: np.ndarray  # (K, 2) z and y, to which the textures are aligned
    outline: np.ndarray  # (H, 2) as `measure_outline` returns it, without any ponytail or bun
    log_skin: np.ndarray  # 3 channels: the ear, the jaw and the neck
    log_hair: np.ndarray
    hair_mask: np.ndarray
    matte: np.ndarray  # of the hair, including what lies beyond the outline
    is_tied: bool  # whether the matte may show a ponytail or a bun


class SideBank(ImageBank):
    """Images of three vertically stacked planes: the log color, mask and matte of hair, or the skin's log RGB."""

    name = "side_bank"
    keypoints: Tensor  # (K, 2) the mean, onto which every texture is warped
    profile_regressor: Tensor  # (APPEARANCE_DESCRIPTOR_SIZE + 1, 19) for `predict_profile`, with the biases last
    mean_profile: Tensor  # (19,)
    neck_parameters: Tensor  # (3,) the mean z of its axis, its width over the jaw's, and its depth over its width
    descriptors: Tensor  # (N, HAIR_DESCRIPTOR_SIZE)
    outlines: Tensor  # (N, H, 2), with 0 in rows above the head
    tied_hair_labels: Tensor  # (N,) 1 for a ponytail or a bun
    tied_regressor: Tensor  # (APPEARANCE_DESCRIPTOR_SIZE + 1,) predicts that, with the bias last
    texture_indices: Tensor  # (N, 2) the index of each exemplar's hair image and skin image

    def __init__(self, exemplar_count: int, image_count: int, byte_count: int) -> None:
        buffers = {
            "keypoints": torch.zeros(SIDE_KEYPOINT_COUNT, 2),
            "profile_regressor": torch.zeros(APPEARANCE_DESCRIPTOR_SIZE + 1, len(PROFILE_HEIGHTS_MM)),
            "mean_profile": torch.zeros(len(PROFILE_HEIGHTS_MM)),
            "neck_parameters": torch.zeros(3),
            "descriptors": torch.zeros(exemplar_count, HAIR_DESCRIPTOR_SIZE),
            "outlines": torch.zeros(exemplar_count, SIDE_VIEW_SHAPE[0], 2),
            "tied_hair_labels": torch.zeros(exemplar_count),
            "tied_regressor": torch.zeros(APPEARANCE_DESCRIPTOR_SIZE + 1),
            "texture_indices": torch.zeros(exemplar_count, 2, dtype=torch.int32),
        }
        super().__init__(buffers, image_count, byte_count, exemplar_count=exemplar_count)

    def predict_profile(self, appearance: np.ndarray) -> np.ndarray:
        """Return how many mm further forward the real profile is than the fitted one, at `PROFILE_HEIGHTS_MM`."""
        offsets = np.append(appearance, 1) @ self.profile_regressor.numpy()
        mean = self.mean_profile.numpy()
        return mean + (offsets - mean).clip(-_MAX_PROFILE_DEVIATION_MM, _MAX_PROFILE_DEVIATION_MM)

    def choose_exemplar(self, descriptor: np.ndarray, tied_score: float) -> SideExemplar:
        """Return the exemplar whose hair is most similar from the front, and as likely to be tied.

        The score's regressor was trained on one studio, so a ponytail is shown only if the nearest exemplars agree.
        """
        distances = (self.descriptors - torch.from_numpy(descriptor)).square().sum(1)
        nearest = distances.topk(min(_NEIGHBOR_COUNT, len(distances)), largest=False)
        agreement = (tied_score + self.tied_hair_labels[nearest.indices].mean()) / 2
        is_tied = min(tied_score, float(agreement)) > _MIN_TIED_HAIR_SCORE and nearest.values[0] < _MAX_TIED_DISTANCE
        index = (distances + _LABEL_MISMATCH_PENALTY * (self.tied_hair_labels != bool(agreement > 0.5))).argmin()
        return self.get_exemplar(int(index), bool(is_tied))

    def predict_tied_score(self, appearance: np.ndarray) -> float:
        """Return about 1 for a person whose hair is tied behind the head, and about 0 otherwise."""
        return float(np.append(appearance, 1) @ self.tied_regressor.numpy())

    def get_exemplar(self, index: int, is_tied: bool) -> SideExemplar:
        """Decode the exemplar at `index`."""
        hair, skin = (self.decode_image(image_index) for image_index in self.texture_indices[index].tolist())
        encoded_hair, hair_mask, matte = np.split(hair, 3)
        outline = self.outlines[index].numpy()
        outline = np.where(outline.any(1, keepdims=True), outline, np.nan)
        log_skin = decode_log_values(np.dstack(np.split(skin, 3)))
        log_hair = decode_log_values(encoded_hair)
        return SideExemplar(self.keypoints.numpy(), outline, log_skin, log_hair, hair_mask, matte, is_tied)
