"""Build the side refiner's inputs and targets from photos of rotated heads."""

import cv2
import numpy as np
import torch

from mostgan.bust.build import BustGeometry, BustModels
from mostgan.bust.side_maps import SideLayers, SideViewInputs, SurfaceMaps
from mostgan.bust.sides import build_side_refiner_input, synthesize_coarse_layers
from mostgan.hair.generator import HAIR_CROP_SIZE_PX
from mostgan.imaging.arrays import smoothstep
from mostgan.imaging.color import to_log_color
from mostgan.imaging.filters import blur_array
from mostgan.imaging.sampling import sample_array
from mostgan.io.image import Photo
from mostgan.perception.segmentation import HAIR_MASK_CHANNEL, PERSON_MASK_CHANNEL
from train.datasets.prepared import VALID_MASK_CHANNEL, FaceRecord, read_image
from train.datasets.prepared_faces import build_prepared_detail, fit_prepared_face

_CONFIDENT_NORMAL_Z_RANGE = (0.28, 0.62)
_MIN_CONFIDENT_Z_MM = 25
_CONFIDENCE_BLUR_SIGMA_PX, _CONFIDENCE_RANGE = 2, (0.25, 0.95)
_HAIR_MASK_BLUR_SIGMA_PX, _HAIR_MASK_RANGE = 3.5, (0.1, 0.9)
_MIN_EAR_AREA_PX = 300
_EAR_SEARCH_RADIUS_PX = 12
_EAR_BAND_PASS_SIGMAS_PX = (1, 4)


def _estimate_frontal_confidence(surface: SurfaceMaps) -> np.ndarray:
    """Return (H, W) from 0 to 1: how well a frontal photo would show each pixel of `surface`."""
    is_visible = smoothstep(surface.normals[..., 2], *_CONFIDENT_NORMAL_Z_RANGE)
    is_visible = is_visible * (surface.points[..., 2] > _MIN_CONFIDENT_Z_MM)
    return smoothstep(blur_array(is_visible, _CONFIDENCE_BLUR_SIGMA_PX), *_CONFIDENCE_RANGE)


def _find_ear_shift(synthesized: np.ndarray, real: np.ndarray, is_ear: np.ndarray) -> tuple[int, int]:
    """Return the shift in rows and columns that aligns the ear in `real` with `synthesized`, both (H, W, 3) logs."""
    fine_sigma, coarse_sigma = _EAR_BAND_PASS_SIGMAS_PX
    template, image = (
        blur_array(gray, fine_sigma) - blur_array(gray, coarse_sigma) for gray in (synthesized.mean(2), real.mean(2))
    )
    x, y, width, height = cv2.boundingRect(np.uint8(is_ear))
    radius = _EAR_SEARCH_RADIUS_PX
    search_region = np.pad(image, radius)[y : y + height + 2 * radius, x : x + width + 2 * radius]
    scores = cv2.matchTemplate(search_region, template[y : y + height, x : x + width], cv2.TM_CCOEFF_NORMED)
    _, _, _, (best_x, best_y) = cv2.minMaxLoc(scores)
    return radius - best_y, radius - best_x


@torch.no_grad()
def make_side_refiner_pair(models: BustModels, record: FaceRecord) -> np.ndarray:
    """Return the (H, W, 13) float16 training pair for `record`.

    Its channels are the refiner's input (6), the photo's log color relative to the skin's (3), the mask of where that
    is valid (1), and the skin's log color (3).
    """
    image = read_image(record.path)
    mask_labels = record.read_masks().astype(np.float32) / 255
    face = fit_prepared_face(models.face_encoder, image, record)
    detail = build_prepared_detail(models.face_encoder, image, face, mask_labels)
    geometry = BustGeometry(models, Photo(image), face, detail)
    appearance, rng = geometry.appearance, np.random.default_rng(0)
    positions, coverage, packed_surface = geometry.render_side_maps(-1 if face.yaw > 0 else 1, geometry.crop_positions)
    surface = SurfaceMaps.unpack(packed_surface)
    confidence = _estimate_frontal_confidence(surface) * coverage
    clothing_mask = geometry.head_masks.clothes_mask + geometry.head_masks.headwear_mask
    clothing_mask = cv2.resize(clothing_mask, (HAIR_CROP_SIZE_PX, HAIR_CROP_SIZE_PX))
    head_mask = mask_labels[..., PERSON_MASK_CHANNEL] * mask_labels[..., VALID_MASK_CHANNEL] * (1 - clothing_mask)
    head_mask = cv2.erode(head_mask, np.ones((5, 5)))

    def sample_photo(crop_positions: np.ndarray) -> tuple[SideViewInputs, np.ndarray]:
        """Return the inputs and the valid mask at `crop_positions` (H, W, 2). Overwrite `surface.hair_mask`."""
        hair_mask = sample_array(mask_labels[..., HAIR_MASK_CHANNEL].copy(), crop_positions)
        hair_mask = smoothstep(blur_array(hair_mask, _HAIR_MASK_BLUR_SIGMA_PX), *_HAIR_MASK_RANGE)
        surface.hair_mask[:] = hair_mask * (1 - surface.ear_mask)
        valid_mask = sample_array(head_mask, crop_positions) * coverage
        colors = sample_array(geometry.head_crop, crop_positions)
        inputs = SideViewInputs(
            coverage, colors, confidence * valid_mask, packed_surface, geometry.exemplar, geometry.surface
        )
        return inputs, valid_mask

    inputs, valid_mask = sample_photo(positions)
    is_ear = surface.ear_mask > 0.5
    if is_ear.sum() > _MIN_EAR_AREA_PX:
        synthesized = SideLayers.unpack(synthesize_coarse_layers(inputs, appearance, None, rng)).log_skin_color
        shift = _find_ear_shift(synthesized, to_log_color(inputs.photo_colors), is_ear)
        inputs, valid_mask = sample_photo(np.roll(positions, shift, (0, 1)))
    coarse_layers = synthesize_coarse_layers(inputs, appearance, models.hair_generator, rng)
    refiner_input = build_side_refiner_input(inputs, appearance, coarse_layers)
    log_skin_color = np.broadcast_to(appearance.log_skin_color, inputs.photo_colors.shape)
    target = to_log_color(inputs.photo_colors) - log_skin_color
    return np.dstack([refiner_input, target, valid_mask, log_skin_color]).astype(np.float16)
