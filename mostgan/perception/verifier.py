"""Verify a detector's boxes, and estimate the roll of each face, whatever its orientation."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from mostgan.imaging.crop import CropTransform
from mostgan.io.weights import SerializableModule
from mostgan.networks.feature_pyramid import FeaturePyramid
from mostgan.perception.preprocessing import preprocess_images

VERIFIER_CROP_SCALE = 1.3  # the side of the network's crop over that of the face crop
_FEATURE_STRIDE_PX = 16
_HIDDEN_WIDTH = 128
_OUTPUT_CHANNEL_COUNTS = [1, 2, 2, 1]
_MIN_CONTRAST = 0.02  # of the normalized input, in which 1 is 58 levels
_MAX_STANDARD_SCORE = 4
_MAX_BATCH_SIZE = 64


class VerifierOutput(NamedTuple):
    logits: Tensor  # (B, 1) of a face
    roll_vectors: Tensor  # (B, 2) the cosine and sine of the face's clockwise roll in the crop; short if uncertain
    offsets: Tensor  # (B, 2) of the face crop's center, in the crop's axes and sides
    log_scales: Tensor  # (B, 1) of the face's size over the expected one


class FaceVerifier(SerializableModule):
    """A classifier of small crops, which also aligns them with the face that they show."""

    name = "verifier"

    def __init__(self, blocks: Sequence[int], width: int, size: int) -> None:
        super().__init__(blocks=blocks, width=width, size=size)
        self.input_size = size
        self.backbone = FeaturePyramid(blocks, [width])
        self.head = nn.Sequential(
            nn.Conv2d(width, _HIDDEN_WIDTH, size // _FEATURE_STRIDE_PX),
            nn.SiLU(),
            nn.Conv2d(_HIDDEN_WIDTH, sum(_OUTPUT_CHANNEL_COUNTS), 1),
        )

    def forward(self, crops: Tensor) -> VerifierOutput:
        """Standardize `crops` (B, 3, S, S) by their central half, so that dark and faint faces look like any other."""
        center = slice(self.input_size // 4, -self.input_size // 4)
        deviation, mean = torch.std_mean(crops[..., center, center], (1, 2, 3), keepdim=True)
        crops = ((crops - mean) / (deviation + _MIN_CONTRAST)).clamp(-_MAX_STANDARD_SCORE, _MAX_STANDARD_SCORE)
        return VerifierOutput(*self.head(self.backbone(crops)).flatten(1).float().split(_OUTPUT_CHANNEL_COUNTS, 1))

    @torch.inference_mode()
    def align_crops(self, image: np.ndarray, face_crops: Sequence[CropTransform]) -> list[tuple[CropTransform, float]]:
        """Return each of `face_crops` aligned with its face in `image` (H, W, 3), and the logit that it has one."""
        results = []
        for start in range(0, len(face_crops), _MAX_BATCH_SIZE):
            batch = face_crops[start : start + _MAX_BATCH_SIZE]
            crops = [crop.scale_side_length(VERIFIER_CROP_SCALE) for crop in batch]
            output = self(preprocess_images([crop.crop_image(image, self.input_size) for crop in crops]))
            for crop, (logit, cos, sin, dx, dy, log_scale) in zip(crops, torch.cat(output, 1).tolist(), strict=True):
                x, y = crop.map_to_image(np.array([[0.5 + dx, 0.5 + dy]]), 1)[0].tolist()
                side_length = crop.side_length / VERIFIER_CROP_SCALE * math.exp(log_scale)
                angle = math.remainder(crop.angle + math.atan2(sin, cos), math.tau)
                results.append((CropTransform(x, y, side_length, angle), logit))
        return results
