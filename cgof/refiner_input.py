"""Build the frame refiner's input from a rendered sample."""

import numpy as np
from torch import Tensor

from cgof.conditioning import split_face_maps
from cgof.filters import resize_maps
from cgof.scene import Scene
from cgof.space import FIELD_IMAGE_SIZE_PX, FIELD_IMAGE_WIDTH_MM
from mostgan.imaging.arrays import smoothstep
from mostgan.refinement.output import RenderOutput, SynthesizedRegion, draw_eye_levels
from mostgan.render.filters import blur_gaussian

_FACE_BLUR_LEVEL = 2.0
_HEAD_BLUR_LEVEL = 2.0
_FACE_MASK_SIGMA_PX = 2
_FACE_MASK_RANGE = (0.2, 0.7)
_LANDMARK_FADE_COSINES = (0.64, 0.77)  # of the view angle, over which the landmarks become reliable


def build_render_output(frames: Tensor, scene: Scene, landmarks: Tensor) -> RenderOutput:
    """Return the refiner's input for the uint8 `frames` (B, S, S, 3). `landmarks` (B, 478, 2) are in their pixels."""
    face_weight = resize_maps(split_face_maps(scene.conditioning.face).weight, FIELD_IMAGE_SIZE_PX)
    face_mask = smoothstep(blur_gaussian(face_weight, _FACE_MASK_SIGMA_PX), *_FACE_MASK_RANGE)
    size = frames.shape[1]
    scale = size / FIELD_IMAGE_SIZE_PX
    landmark_weight = smoothstep(scene.conditioning.rotation[:, 2, 2], *_LANDMARK_FADE_COSINES)
    eye_levels = draw_eye_levels(landmarks / scale, face_mask, FIELD_IMAGE_WIDTH_MM / FIELD_IMAGE_SIZE_PX)
    levels = {
        SynthesizedRegion.FACE: _FACE_BLUR_LEVEL * face_mask,
        SynthesizedRegion.HEAD: _HEAD_BLUR_LEVEL * smoothstep(face_mask, 1, 0.5),
        SynthesizedRegion.EYES: landmark_weight.view(-1, 1, 1, 1) * eye_levels,
    }
    return RenderOutput(
        frames, levels, landmarks, landmark_weight > 0, scale * np.eye(2, 3), size / FIELD_IMAGE_WIDTH_MM
    )
