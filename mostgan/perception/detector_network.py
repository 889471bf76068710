"""The bundled face detector's network, which predicts a center heatmap with box offsets and sizes."""

from collections.abc import Sequence

import cv2
import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from mostgan.io.image import BACKGROUND_GRAY_LEVEL
from mostgan.io.weights import SerializableModule
from mostgan.networks.feature_pyramid import PYRAMID_SIZE_MULTIPLE_PX, FeaturePyramid
from mostgan.perception.preprocessing import preprocess_images

DETECTOR_STRIDE_PX = 8
FACE_HEIGHT_RANGE_PX = (14, 112)  # the box heights that one pass is trained to detect
ANCHOR_SIZE_PX = 32  # box sizes are predicted as log(size / ANCHOR_SIZE_PX)
_OUTPUT_CHANNEL_COUNTS = [1, 2, 2]  # face logit, center offset in cells, log size


class DetectorNetwork(SerializableModule):
    """A single-scale face detector. `any_roll` records that it was trained on faces in every orientation."""

    name = "finder"

    def __init__(self, blocks: Sequence[int], widths: Sequence[int], any_roll: bool = False) -> None:
        super().__init__(blocks=blocks, widths=widths, any_roll=any_roll)
        self.backbone = FeaturePyramid(blocks, widths)
        self.head = nn.Conv2d(widths[-1], sum(_OUTPUT_CHANNEL_COUNTS), 3, padding=1)

    def forward(self, images: Tensor) -> Tensor:
        """Map `images` (B, 3, H, W) to (B, 5, H / 8, W / 8): face logit, center offset in cells, and log size."""
        return self.head(self.backbone(images))

    @torch.inference_mode()
    def detect_boxes(self, image: np.ndarray, threshold: float) -> np.ndarray:
        """Return boxes (N, 5) of x, y, width, height and score, from one pass over `image` (H, W, 3)."""
        bottom, right = (-length % PYRAMID_SIZE_MULTIPLE_PX for length in image.shape[:2])
        padded = cv2.copyMakeBorder(image, 0, bottom, 0, right, cv2.BORDER_CONSTANT, value=(BACKGROUND_GRAY_LEVEL,) * 3)
        return decode_boxes(self(preprocess_images([padded]))[0], threshold)


def decode_boxes(maps: Tensor, threshold: float) -> np.ndarray:
    """Decode the network's output `maps` (5, h, w) to boxes (N, 5), one per local maximum above `threshold`."""
    logits, offsets, log_sizes = maps.split(_OUTPUT_CHANNEL_COUNTS)
    scores = logits.sigmoid()
    # Compare indices, not values: in bfloat16 two neighbors can tie, and only one of them is a peak.
    _, max_indices = functional.max_pool2d(logits, 3, 1, 1, return_indices=True)
    cell_indices = torch.arange(max_indices.numel(), device=max_indices.device).view_as(max_indices)
    _, rows, columns = ((max_indices == cell_indices) & (scores > threshold)).nonzero(as_tuple=True)
    centers = (torch.stack([columns, rows], 1) + 0.5 + offsets[:, rows, columns].T) * DETECTOR_STRIDE_PX
    sizes = log_sizes[:, rows, columns].T.exp() * ANCHOR_SIZE_PX
    return torch.cat([centers - sizes / 2, sizes, scores[0, rows, columns, None]], 1).numpy()
