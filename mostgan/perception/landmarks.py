"""Predict 478 3D landmarks and an initial estimate of the expression in a box that may contain a face."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from mostgan.core import landmark_indices
from mostgan.core.actions import ACTIONS, MIRRORED_ACTION_INDICES
from mostgan.imaging.crop import CropTransform
from mostgan.io.weights import SerializableModule
from mostgan.networks.feature_pyramid import FeaturePyramid
from mostgan.perception.preprocessing import preprocess_images

_CHANNELS_PER_ANCHOR = 5  # attention logit, x offset, y offset, depth and action feature
_DEPTH_UNITS_PER_CROP_SIDE = 8
_MAX_BATCH_SIZE = 16
_CROP_CENTER = (0.5, 0.5, 0)


class LandmarkPrediction(NamedTuple):
    landmarks: np.ndarray  # (478, 3) in the image's pixels; depth increases away from the camera
    actions: np.ndarray  # (52,)
    presence: float  # the probability of a face
    #: The mean distance, in crop sides, between the landmarks of the crop and those of its mirror image. It is about
    #: 0.003 for a face, and ten times that for a face in the wrong orientation.
    mirror_error: float


class LandmarkNetwork(SerializableModule):
    """A network that locates K anchor landmarks by soft argmax. Each landmark is a fixed linear combination of them."""

    name = "landmarks"
    anchor_indices: Tensor  # (K,) landmark indices
    anchor_weights: Tensor  # (478, K)
    mirror_indices: Tensor  # (478,) the index of each landmark's mirror image

    def __init__(self, blocks: Sequence[int], widths: Sequence[int], anchor_count: int, size: int) -> None:
        super().__init__(blocks=blocks, widths=widths, anchor_count=anchor_count, size=size)
        self.input_size = size
        self.backbone = FeaturePyramid(blocks, widths)
        self.head = nn.Conv2d(widths[-1], _CHANNELS_PER_ANCHOR * anchor_count, 1)
        self.action_head = nn.Sequential(nn.Linear(anchor_count, 128), nn.SiLU(), nn.Linear(128, len(ACTIONS)))
        self.presence_head = nn.Sequential(nn.Linear(widths[-1], 64), nn.SiLU(), nn.Linear(64, 1))
        self.register_buffer("anchor_indices", torch.zeros(anchor_count, dtype=torch.long))
        self.register_buffer("anchor_weights", torch.zeros(landmark_indices.LANDMARK_COUNT, anchor_count))
        self.register_buffer("mirror_indices", torch.arange(landmark_indices.LANDMARK_COUNT))

    def forward(self, crops: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Return landmarks (B, 478, 3), anchors (B, K, 3), action logits (B, 52) and presence logits (B,).

        `crops` is (B, 3, S, S). Coordinates are in crop sides, from the crop's center.
        """
        features = self.backbone(crops)
        with torch.autocast(crops.device.type, enabled=False):  # bfloat16 is too coarse for coordinates
            grid_size = features.shape[-1]
            maps = self.head(features.float()).permute(0, 2, 3, 1)
            maps = maps.reshape(len(crops), grid_size**2, _CHANNELS_PER_ANCHOR, -1)
            attention_logits, cell_values = maps[:, :, 0], maps[:, :, 1:]
            attention = attention_logits.softmax(1)  # (B, grid_size², K)
            dx, dy, depth, action_features = (attention[:, :, None] * cell_values).sum(1).unbind(1)
            cell_centers = (torch.arange(grid_size, device=crops.device) + 0.5) / grid_size - 0.5
            y, x = (torch.cartesian_prod(cell_centers, cell_centers).T @ attention).unbind(1)
            anchors = torch.stack([x + dx / grid_size, y + dy / grid_size, depth / _DEPTH_UNITS_PER_CROP_SIDE], -1)
            centroid = anchors.mean(1, keepdim=True)
            presence_logits = self.presence_head(features.float().mean((2, 3)))[:, 0]
            landmarks = self.anchor_weights @ (anchors - centroid) + centroid
            return landmarks, anchors, self.action_head(action_features), presence_logits

    def predict_landmarks(self, image: np.ndarray, box: np.ndarray, angle: float = 0.0) -> LandmarkPrediction:
        """Return the prediction for `box` in `image` (H, W, 3), rotated clockwise by `angle` radians."""
        return self.predict_from_estimates(image, [CropTransform.from_box(box, angle)])[0]

    @torch.inference_mode()
    def predict_from_estimates(self, image: np.ndarray, estimates: Sequence[CropTransform]) -> list[LandmarkPrediction]:
        """Return a prediction for each of the rough face crops `estimates`, which a first pass aligns."""
        predictions = []
        for start in range(0, len(estimates), _MAX_BATCH_SIZE):
            batch = estimates[start : start + _MAX_BATCH_SIZE]
            landmarks, *_ = self(preprocess_images([crop.crop_image(image, self.input_size) for crop in batch]))
            crops = [
                CropTransform.from_landmarks(crop.map_to_image(points + _CROP_CENTER, 1))
                for crop, points in zip(batch, landmarks.numpy(), strict=True)
            ]
            predictions += self.predict_in_crops([image] * len(crops), crops)
        return predictions

    @torch.inference_mode()
    def predict_in_crops(
        self, images: Sequence[np.ndarray], crops: Sequence[CropTransform]
    ) -> list[LandmarkPrediction]:
        """Return a prediction for the aligned face crop `crops[i]` of each of `images` (H, W, 3), in one batch."""
        pixels = [crop.crop_image(image, self.input_size) for image, crop in zip(images, crops, strict=True)]
        outputs = self(preprocess_images(pixels + [crop[:, ::-1] for crop in pixels]))
        (direct, mirrored), _, action_logits, presence_logits = (output.unflatten(0, (2, -1)) for output in outputs)
        mirrored = mirrored[:, self.mirror_indices.cpu()] * torch.tensor([-1, 1, 1])
        landmarks = ((direct + mirrored) / 2).numpy() + _CROP_CENTER
        actions = ((action_logits[0] + action_logits[1][:, MIRRORED_ACTION_INDICES]) / 2).sigmoid().numpy()
        presences = presence_logits.mean(0).sigmoid().tolist()
        mirror_errors = (direct - mirrored)[..., :2].norm(dim=2).mean(1).tolist()
        return [
            LandmarkPrediction(crop.map_to_image(points, 1), *values)
            for crop, points, *values in zip(crops, landmarks, actions, presences, mirror_errors, strict=True)
        ]
