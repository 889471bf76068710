"""Align face crops to the ArcFace template and compute identity embeddings."""

from pathlib import Path

import numpy as np
import torch
from skimage.transform import estimate_transform
from torch import Tensor, nn
from torch.nn import functional

from mostgan.core import landmark_indices
from train.model_files import RECOGNIZER_FILE_NAME
from train.objectives.perceptual import standardize_images

_ARCFACE_CROP_SIZE_PX = 112
#: The positions of the eyes, the nose and the mouth corners in ArcFace's crop.
ARCFACE_TEMPLATE_PX = np.array([[38.29, 51.70], [73.53, 51.50], [56.03, 71.74], [41.55, 92.37], [70.73, 92.20]])
ARCFACE_LANDMARK_INDICES = [
    *landmark_indices.IRIS_CENTER_INDICES,
    landmark_indices.NOSE_TIP_INDEX,
    *landmark_indices.OUTER_LIP_CONTOUR.upper[::10],
]


def estimate_arcface_transform(points: np.ndarray) -> np.ndarray:
    """Return the `affine_grid` matrix (2, 3) that aligns the normalized `points` (5, 2) to the template."""
    template = ARCFACE_TEMPLATE_PX / (_ARCFACE_CROP_SIZE_PX / 2) - 1
    return estimate_transform("similarity", template, 2 * points - 1).params[:2].astype(np.float32)


class FaceRecognizer(nn.Module):
    """The frozen face recognizer f_id of equation 9."""

    def __init__(self, models_directory: Path) -> None:
        import onnx
        import onnx2torch

        super().__init__()
        self.network = onnx2torch.convert(onnx.load(models_directory / RECOGNIZER_FILE_NAME))
        # On a CPU, the gradient of a strided depthwise convolution costs ten times that of an unstrided one.
        for name, conv in list(self.network.named_children()):
            if isinstance(conv, nn.Conv2d) and conv.groups > 1 and conv.stride == (2, 2):
                conv.stride = (1, 1)
                self.network.add_module(name, nn.Sequential(conv, nn.AvgPool2d(1, 2)))

    def forward(self, images: Tensor, transforms: Tensor) -> Tensor:
        """Return unit embeddings (B, 128) of `images` (B, 3, S, S), aligned by their ArcFace `transforms` (B, 2, 3)."""
        with torch.autocast(images.device.type, enabled=False):
            shape = [len(transforms), 3, _ARCFACE_CROP_SIZE_PX, _ARCFACE_CROP_SIZE_PX]
            grid = functional.affine_grid(transforms, shape, False)
            aligned = functional.grid_sample(images, grid, "bilinear", "border", False)
        return functional.normalize(self.network(standardize_images(aligned)).flatten(1).float())
