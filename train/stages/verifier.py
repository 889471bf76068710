"""Train `FaceVerifier` to tell faces from the face detector's false positives, and to align crops with them."""

from dataclasses import replace
from typing import ClassVar

import cv2
import numpy as np
import torch
from torch.nn import functional

from mostgan.imaging.crop import CropTransform
from mostgan.io.image import BACKGROUND_GRAY_LEVEL
from mostgan.perception.preprocessing import preprocess_images
from mostgan.perception.verifier import VERIFIER_CROP_SCALE, FaceVerifier
from train.batch import Batch, denormalize_images
from train.datasets.augmentation import (
    add_hard_light,
    augment_colors,
    darken_image,
    jitter_crop_transform,
    mask_random_borders,
    reduce_resolution,
    sample_log_uniform,
)
from train.datasets.cutouts import compute_radial_opacity, crop_cutout
from train.datasets.face_candidates import CandidateCrop, list_faces, mine_hard_negatives
from train.datasets.occluders import OccluderSampler
from train.datasets.prepared import PreparedDataset, read_image
from train.stage import Preset, Stage, StageContext, StageOutput

# Standard deviations of the shift in sides, the log scale and the angle in degrees.
_FIRST_PASS_JITTER_STDS, _ALIGNED_JITTER_STDS = (0.07, 0.16, 0), (0.03, 0.08, 12)
_ALIGNED_PROBABILITY = 0.55
_FACE_PROBABILITY = 0.5
_LABELED_FACE_PROBABILITY, _SCENE_FACE_PROBABILITY = 0.62, 0.08  # of a face; the others are boxes in portraits
_FACE_PART_PROBABILITY, _FACE_PART_SCALE_RANGE = 0.08, (0.12, 0.4)  # of a negative: an eye, an ear or a mouth
_OCCLUSION_PROBABILITY = 0.25
_BACKGROUND_PROBABILITY, _FEATHER_SLOPE = 0.5, 8  # of a scene around the crop, which hides the edges of portraits
_LOW_RESOLUTION_PROBABILITIES = (0.25, 0.6)  # of negatives, which are mostly small already, and of faces
_MIN_RESOLUTION_PX = 22  # a face 15 px tall
_HARD_LIGHT_PROBABILITY = 0.35
_DARK_PROBABILITY = 0.07
_REFLECTION_PROBABILITY, _REFLECTION_OPACITY_RANGE = 0.06, (0.25, 0.7)
_TIGHT_CROP_PROBABILITY, _TIGHT_CROP_MARGIN_RANGE = 0.05, (0.15, 0.33)  # in crop sides
_MAX_MASKED_BORDER_FRACTION = 0.52
_POSITION_LOSS_WEIGHT = 3
_PREVIEW_SIZE_PX = 128


class VerifierStage(Stage[FaceVerifier]):
    name = "verifier"
    network_class = FaceVerifier
    presets: ClassVar = {
        "compact": Preset({"blocks": [1, 2, 1], "width": 64, "size": 64}, images=280_000, batch=64, rate=1e-3),
        "smoke": Preset({"blocks": [1, 1, 1], "width": 8, "size": 32}, images=48, batch=4, rate=2e-3, pretrained=False),
    }

    def __init__(self, dataset: PreparedDataset, network: FaceVerifier, context: StageContext) -> None:
        super().__init__(dataset, network, context)
        self.occluder_sampler = OccluderSampler(dataset)
        self.portrait_faces = list_faces(dataset.portraits)
        self.scene_faces = list_faces(dataset.scenes) or self.portrait_faces
        self.hard_negatives = mine_hard_negatives(dataset, self.weights_directory)

    def initialize_network(self) -> None:
        self.network.get_parameter("head.2.weight").data *= 0.1

    def _jitter_crop(self, face_crop: CropTransform, rng: np.random.Generator) -> CropTransform:
        """Return the network's crop around `face_crop`, as a detector or as an earlier pass would give it."""
        crop = face_crop.scale_side_length(VERIFIER_CROP_SCALE)
        if rng.random() < _ALIGNED_PROBABILITY:
            return jitter_crop_transform(crop, rng, *_ALIGNED_JITTER_STDS)
        return replace(jitter_crop_transform(crop, rng, *_FIRST_PASS_JITTER_STDS), angle=rng.uniform(-np.pi, np.pi))

    def _crop_candidate(self, candidate: CandidateCrop, crop: CropTransform, rng: np.random.Generator) -> np.ndarray:
        border = cv2.BORDER_REPLICATE if rng.random() < 0.5 else cv2.BORDER_CONSTANT
        return crop.crop_image(candidate.photo.read_pixels(), self.network.input_size, border=border)

    def _sample_face(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Return an image (S, S, 3), and its targets (5,), in the order of `VerifierOutput` after the logit."""
        size, selector = self.network.input_size, rng.random()
        if selector < _LABELED_FACE_PROBABILITY:
            face = self.dataset.faces[rng.integers(len(self.dataset.faces))]
            face_crop = CropTransform.from_landmarks(face.landmarks)
            crop = self._jitter_crop(face_crop, rng)
            if face.has_masks and rng.random() < _BACKGROUND_PROBABILITY:
                image, opacity = crop_cutout(face, crop, size)
                image = self._blend_with_scene(image, opacity, rng)
            else:
                image = crop.crop_image(read_image(face.path), size)
            if rng.random() < _OCCLUSION_PROBABILITY:
                self.occluder_sampler.add_occluder(image, crop.map_to_crop(face.landmarks, size), rng)
        else:
            candidates = self.scene_faces if selector > 1 - _SCENE_FACE_PROBABILITY else self.portrait_faces
            candidate = candidates[rng.integers(len(candidates))]
            face_crop = candidate.crop_transform
            crop = self._jitter_crop(face_crop, rng)
            image = self._crop_candidate(candidate, crop, rng)
        roll, offsets = (
            face_crop.angle - crop.angle,
            crop.map_to_crop(np.array([[face_crop.x, face_crop.y]]), 1)[0] - 0.5,
        )
        log_scale = np.log(face_crop.side_length * VERIFIER_CROP_SCALE / crop.side_length)
        return image, np.array([np.cos(roll), np.sin(roll), *offsets, log_scale])

    def _sample_negative(self, rng: np.random.Generator) -> np.ndarray:
        if self.hard_negatives and rng.random() > _FACE_PART_PROBABILITY:
            candidate = self.hard_negatives[rng.integers(len(self.hard_negatives))]
            face_crop = candidate.crop_transform
        else:
            candidate = self.portrait_faces[rng.integers(len(self.portrait_faces))]
            x, y = candidate.crop_transform.map_to_image(rng.random((1, 2)), 1)[0].tolist()
            scale = sample_log_uniform(*_FACE_PART_SCALE_RANGE, rng)
            face_crop = CropTransform(x, y, scale * candidate.crop_transform.side_length)
        crop = replace(self._jitter_crop(face_crop, rng), angle=rng.uniform(-np.pi, np.pi))
        return self._crop_candidate(candidate, crop, rng)

    def _blend_with_scene(self, image: np.ndarray, opacity: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return cv2.blendLinear(image, self.occluder_sampler.sample_scene_crop(len(image), rng), opacity, 1 - opacity)

    def _degrade_image(self, image: np.ndarray, is_face: bool, rng: np.random.Generator) -> np.ndarray:
        size = len(image)
        if rng.random() < _BACKGROUND_PROBABILITY / 2:
            image = self._blend_with_scene(image, compute_radial_opacity(size, _FEATHER_SLOPE), rng)
        if rng.random() < _REFLECTION_PROBABILITY:
            opacity = np.full((size, size), rng.uniform(*_REFLECTION_OPACITY_RANGE), np.float32)
            image = self._blend_with_scene(image, opacity, rng)
        if rng.random() < _HARD_LIGHT_PROBABILITY:
            image = add_hard_light(image, rng)
        image = augment_colors(image, rng)
        if rng.random() < _LOW_RESOLUTION_PROBABILITIES[is_face]:
            image = reduce_resolution(image, round(sample_log_uniform(_MIN_RESOLUTION_PX, size, rng)), rng)
        if rng.random() < _DARK_PROBABILITY:
            image = darken_image(image, rng)
        if rng.random() < _TIGHT_CROP_PROBABILITY:
            margin = int(size * rng.uniform(*_TIGHT_CROP_MARGIN_RANGE))
            inner = image[margin:-margin, margin:-margin]
            return np.pad(inner, ((margin, margin), (margin, margin), (0, 0)), constant_values=BACKGROUND_GRAY_LEVEL)
        mask_random_borders(image, rng, _MAX_MASKED_BORDER_FRACTION)
        return image

    def _sample_example(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Return an image (S, S, 3) and its targets (6,), in the order of `VerifierOutput`."""
        is_face = rng.random() < _FACE_PROBABILITY
        image, alignment = self._sample_face(rng) if is_face else (self._sample_negative(rng), np.zeros(5))
        image = self._degrade_image(image, is_face, rng)
        if rng.random() < 0.5:
            image, alignment = image[:, ::-1], alignment * (1, -1, -1, 1, 1)
        return image, np.append(is_face, alignment)

    def sample_batch(self, rng: np.random.Generator, batch_size: int) -> Batch:
        images, targets = zip(*(self._sample_example(rng) for _ in range(batch_size)), strict=True)
        return {"images": preprocess_images(images), "targets": torch.tensor(np.stack(targets), dtype=torch.float32)}

    def compute_losses(self, network: FaceVerifier, batch: Batch) -> StageOutput:
        output = network(batch["images"])
        is_face, roll_vectors, offsets, log_scales = batch["targets"].split([part.shape[1] for part in output], 1)
        position_errors = torch.cat([output.offsets - offsets, output.log_scales - log_scales], 1)
        losses = {
            "face": functional.binary_cross_entropy_with_logits(output.logits, is_face),
            "roll": (is_face * (output.roll_vectors - roll_vectors).abs()).mean(),
            "position": _POSITION_LOSS_WEIGHT * (is_face * position_errors.abs()).mean(),
        }
        return StageOutput(losses)

    def render_preview_images(self, network: FaceVerifier, batch: Batch) -> list[np.ndarray]:
        """Draw each face's upward direction, with a length proportional to its probability."""
        output, radius = network(batch["images"]), _PREVIEW_SIZE_PX // 2
        tiles = [cv2.resize(image, (_PREVIEW_SIZE_PX,) * 2) for image in denormalize_images(batch["images"])]
        for tile, (cos, sin) in zip(
            tiles, (radius * output.roll_vectors * output.logits.sigmoid()).tolist(), strict=True
        ):
            cv2.line(tile, (radius, radius), (radius + round(sin), radius - round(cos)), (0, 255, 0))
        return tiles
