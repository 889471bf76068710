"""Mark the generated eyes of a face whose own are closed, for the frame refiner."""

import torch
from torch import Tensor

from mostgan.editing.compositing.blur_levels import BLUR_LEVEL_MAP_SIZE_PX, compute_landmark_confidence, map_to_crop
from mostgan.editing.geometry.posed_face import PosedFace
from mostgan.refinement.output import RegionBlurLevels, SynthesizedRegion, draw_eye_levels

_MIN_REFINED_PIXELS_PER_MM = 0.95  # a smaller face is no sharper than the exemplar


def compute_generated_eye_levels(posed: PosedFace, landmarks: Tensor) -> RegionBlurLevels:
    """`landmarks` (B, 478, 2) are those of `project_landmarks`."""
    crop, size, scale = posed.detail.matte_layers.crop_transform, BLUR_LEVEL_MAP_SIZE_PX, posed.head.camera.scale
    if scale < _MIN_REFINED_PIXELS_PER_MM:
        return {}
    positions = map_to_crop(crop, landmarks)
    weights = compute_landmark_confidence(posed).view(-1, 1, 1, 1) * torch.ones(size, size)
    return {SynthesizedRegion.EYES: draw_eye_levels(positions, weights, crop.side_length / size / scale)}
