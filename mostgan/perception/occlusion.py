"""Segment what lies in front of a face: hands, microphones, face masks and other heads."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from mostgan.imaging.crop import CropTransform
from mostgan.io.weights import SerializableModule
from mostgan.networks.feature_pyramid import FeaturePyramid
from mostgan.perception.preprocessing import preprocess_images

OCCLUSION_CROP_SPAN_RADII = 5.0
#: The network is trained up to this distance from the landmarks' convex hull, in crop sides.
OCCLUSION_MARGIN_CROP_SIDES = 0.09


class OcclusionNetwork(SerializableModule):
    """A network that predicts which pixels hide the central face. Its own hair, beard and glasses do not count."""

    name = "occlusion"

    def __init__(self, blocks: Sequence[int], widths: Sequence[int], size: int) -> None:
        super().__init__(blocks=blocks, widths=widths, size=size)
        self.input_size = size
        self.backbone = FeaturePyramid(blocks, widths)
        self.head = nn.Sequential(nn.Conv2d(widths[-1], 4, 3, padding=1), nn.PixelShuffle(2))

    def forward(self, crops: Tensor) -> Tensor:
        """Map `crops` (B, 3, S, S) to logits (B, S, S)."""
        return functional.interpolate(self.head(self.backbone(crops)), scale_factor=2, mode="bilinear")[:, 0]

    @torch.inference_mode()
    def predict_occlusion(self, image: np.ndarray, crop_transform: CropTransform) -> np.ndarray:
        """Return the probability (S, S) of an occluder in `crop_transform`, of `OCCLUSION_CROP_SPAN_RADII`."""
        crop = crop_transform.crop_image(image, self.input_size)
        direct, mirrored = self(preprocess_images([crop, crop[:, ::-1]]))
        return ((direct + mirrored.flip(1)) / 2).sigmoid().numpy()
