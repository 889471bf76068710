"""Hair, ears, necks, clothes and backgrounds of generated portraits, which `train.portrait_bank` bakes."""

from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from mostgan.core import landmark_indices
from mostgan.exemplars.image_bank import ImageBank, decode_log_values
from mostgan.imaging.arrays import to_float32

PORTRAIT_TEXTURE_SIZE_PX = 352  # the side of a sample's frontal frame
LOW_FREQUENCY_SIGMA_FRACTION = 0.07  # of that frame; lower frequencies of color come from the sample
PORTRAIT_KEYPOINT_INDICES = [*landmark_indices.FACE_OVAL_INDICES[::2], *landmark_indices.EYE_CORNER_INDICES]
LAYOUT_DESCRIPTOR_SIZE_PX = 16
BACKGROUND_THUMBNAIL_SIZE_PX = 3
_HAIR_LEVEL_WEIGHT = 8.0
_CLOTHES_LAYOUT_WEIGHT = 0.3
_CANDIDATE_COUNT = 4


class PortraitMaps(NamedTuple):
    """A portrait exemplar, as (C, S, S) maps in their packed order."""

    log_detail: Tensor  # 3: the log color minus the low-frequency color of its class
    class_weights: Tensor  # 3: of hair, skin and clothes
    matte: Tensor  # 1


def split_portrait_maps(maps: Tensor) -> PortraitMaps:
    """Return named views of the packed `maps` (7, S, S)."""
    return PortraitMaps(*maps.split([3, 3, 1]))


class PortraitExemplar(NamedTuple):
    keypoints: np.ndarray  # (K, 2) in frame widths
    maps: np.ndarray  # (S, S, 7) packed `PortraitMaps`


def compute_layout_descriptor(class_weights: np.ndarray, matte: np.ndarray) -> np.ndarray:
    """Return the coverage (16, 16, 2) of hair and clothes, from `class_weights` (S, S, 3) and `matte` (S, S, 1)."""
    hair, _, clothes = np.dsplit(class_weights, 3)
    coverage = to_float32(np.dstack([hair, clothes]) * matte)
    layout = cv2.resize(coverage, (LAYOUT_DESCRIPTOR_SIZE_PX,) * 2, interpolation=cv2.INTER_AREA)
    return layout * to_float32([1, _CLOTHES_LAYOUT_WEIGHT])


class PortraitBank(ImageBank):
    """An image bank of each portrait's detail, then each portrait's four stacked masks, then background detail."""

    name = "portrait_bank"
    layouts: Tensor  # (N, 16, 16, 2)
    hair_levels: Tensor  # (N,) the mean log color of the hair
    keypoints: Tensor  # (N, K, 2)
    background_thumbnails: Tensor  # (M, 3, 3, 3) from 0 to 1

    def __init__(self, portrait_count: int, image_count: int, byte_count: int) -> None:
        background_count = image_count - 2 * portrait_count
        buffers = {
            "layouts": torch.zeros(portrait_count, LAYOUT_DESCRIPTOR_SIZE_PX, LAYOUT_DESCRIPTOR_SIZE_PX, 2),
            "hair_levels": torch.zeros(portrait_count),
            "keypoints": torch.zeros(portrait_count, len(PORTRAIT_KEYPOINT_INDICES), 2),
            "background_thumbnails": torch.zeros(background_count, *[BACKGROUND_THUMBNAIL_SIZE_PX] * 2, 3),
        }
        super().__init__(buffers, image_count, byte_count, portrait_count=portrait_count)

    def choose_portrait(self, layout: np.ndarray, hair_level: float, rng: np.random.Generator) -> PortraitExemplar:
        """Return one of the portraits nearest to `layout`, from `compute_layout_descriptor`, and to `hair_level`."""
        costs = (self.layouts - torch.from_numpy(layout)).square().sum((1, 2, 3))
        costs += _HAIR_LEVEL_WEIGHT * (self.hair_levels - hair_level).square()
        index = int(rng.choice(costs.argsort()[:_CANDIDATE_COUNT].numpy()))
        log_detail = decode_log_values(self.decode_image(index))
        masks = np.split(self.decode_image(len(self.layouts) + index), 4)
        return PortraitExemplar(self.keypoints[index].numpy(), np.dstack([log_detail, *masks]))

    def choose_background(self, backdrop: Tensor) -> np.ndarray:
        """Return the log detail (S, S, 3) of the background whose colors are nearest to `backdrop` (3, h, w)."""
        thumbnail = functional.adaptive_avg_pool2d(backdrop, BACKGROUND_THUMBNAIL_SIZE_PX).permute(1, 2, 0)
        index = int((self.background_thumbnails - thumbnail).square().sum((1, 2, 3)).argmin())
        return decode_log_values(self.decode_image(2 * len(self.layouts) + index))
