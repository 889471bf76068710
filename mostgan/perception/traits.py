"""Estimate how old and how masculine a face looks, and whether it wears glasses."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor, nn

from mostgan.imaging.crop import CropTransform
from mostgan.io.weights import SerializableModule
from mostgan.networks.feature_pyramid import FeaturePyramid
from mostgan.perception.preprocessing import preprocess_images

TRAIT_CROP_SPAN_RADII = 4.6
AGE_INDEX, MASCULINITY_INDEX, GLASSES_INDEX = range(3)  # in the network's output
MEAN_TRAITS = (5.4, 0.0)  # the age and masculinity of the training photos
_POOLED_SHAPE = (3, 1)  # the forehead, the eyes and the mouth


class FaceTraits(NamedTuple):
    """The appearance of a face. These are a network's impressions, and no facts about the person."""

    age: float  # the square root of years
    masculinity: float  # -1 for a woman, 0 for a child and 1 for a man
    glasses_probability: float

    @property
    def has_glasses(self) -> bool:
        return self.glasses_probability > 0.5


class TraitNetwork(SerializableModule):
    name = "traits"

    def __init__(self, blocks: Sequence[int], width: int, size: int) -> None:
        super().__init__(blocks=blocks, width=width, size=size)
        self.input_size = size
        self.backbone = FeaturePyramid(blocks, [width])
        self.head = nn.Sequential(
            nn.AdaptiveAvgPool2d(_POOLED_SHAPE), nn.Conv2d(width, len(FaceTraits._fields), _POOLED_SHAPE), nn.Flatten()
        )

    def forward(self, crops: Tensor) -> Tensor:
        """Map `crops` (B, 3, S, S) to (B, 3): the age, the masculinity, and the logit of glasses."""
        return self.head(self.backbone(crops)).float()

    @torch.inference_mode()
    def estimate_traits(self, image: np.ndarray, landmarks: np.ndarray) -> FaceTraits:
        """Return the traits of the face that has `landmarks` (478, 3) in `image` (H, W, 3)."""
        crop = crop_trait_image(image, CropTransform.from_landmarks(landmarks, TRAIT_CROP_SPAN_RADII), self.input_size)
        age, masculinity, glasses_logit = self(preprocess_images([crop, crop[:, ::-1]])).mean(0)
        return FaceTraits(age.item(), masculinity.item(), glasses_logit.sigmoid().item())


def crop_trait_image(image: np.ndarray, crop_transform: CropTransform, size: int) -> np.ndarray:
    """Return (`size`, `size`, 3), in which the border of `image` (H, W, 3) is replicated."""
    return crop_transform.crop_image(image, size, border=cv2.BORDER_REPLICATE)
