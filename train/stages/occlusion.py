"""Train `OcclusionNetwork` on faces with pasted occluders.

Real occluders in the photos have no labels. A second run, with `--init`, leaves out the faces on which the first
finds the most.
"""

import itertools
from typing import ClassVar

import numpy as np
import torch
from torch.nn import functional

from mostgan.imaging.crop import CropTransform, rasterize_convex_hull
from mostgan.imaging.masks import compute_distance_transform
from mostgan.perception.occlusion import OCCLUSION_CROP_SPAN_RADII, OCCLUSION_MARGIN_CROP_SIDES, OcclusionNetwork
from mostgan.perception.preprocessing import preprocess_images
from train.batch import Batch, denormalize_images
from train.datasets.augmentation import augment_colors, jitter_crop_transform, mask_random_borders, reduce_resolution
from train.datasets.cutouts import crop_cutout
from train.datasets.occluders import OccluderSampler
from train.datasets.prepared import FaceRecord, PreparedDataset, read_image
from train.stage import Preset, Stage, StageContext, StageOutput

_JITTER_STDS = (0.03, 0.07, 7)  # of the shift in sides, the log scale and the angle in degrees
_OCCLUDER_COUNT_PROBABILITIES = (0.25, 0.63, 0.12)
_REAR_HEAD_PROBABILITY = 0.25  # a neighbor behind the face is no occluder
_LOW_RESOLUTION_PROBABILITY, _MIN_RESOLUTION_PX = 0.45, 32
_MAX_MASKED_BORDER_FRACTION = 0.35
_CLEAR_FRACTION = 0.92  # of the faces
_INITIAL_LOGIT = -2.0
_PREVIEW_TINT = (0, 110, 0)


class OcclusionStage(Stage[OcclusionNetwork]):
    name = "occlusion"
    network_class = OcclusionNetwork
    presets: ClassVar = {
        "compact": Preset(
            {"blocks": [1, 1, 1], "widths": [64, 48, 24], "size": 128}, images=16_000, batch=16, rate=8e-4
        ),
        "smoke": Preset(
            {"blocks": [1, 1, 1], "widths": [16, 16, 8], "size": 64}, images=48, batch=4, rate=2e-3, pretrained=False
        ),
    }

    def __init__(self, dataset: PreparedDataset, network: OcclusionNetwork, context: StageContext) -> None:
        super().__init__(dataset, network, context)
        self.occluder_sampler = OccluderSampler(dataset)
        areas = np.array([self._measure_occluded_area(face) for face in dataset.faces])
        self.faces = list(itertools.compress(dataset.faces, areas <= np.quantile(areas, _CLEAR_FRACTION)))

    @torch.no_grad()
    def _measure_occluded_area(self, face: FaceRecord) -> float:
        """Return the pixels that the initial network takes for occluders below the eyes, where glasses are not."""
        size, crop = self.network.input_size, CropTransform.from_landmarks(face.landmarks, OCCLUSION_CROP_SPAN_RADII)
        logits = self.network.eval()(preprocess_images([crop.crop_image(read_image(face.path), size)]))
        is_face = rasterize_convex_hull(crop.map_to_crop(face.landmarks, 1), size)
        return float((logits[0].sigmoid().numpy() * is_face)[size // 2 :].sum())

    def initialize_network(self) -> None:
        self.network.get_parameter("head.0.bias").data[:] = _INITIAL_LOGIT

    def _sample_example(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Return an image (S, S, 3) and its labels (2, S, S): the occluders' opacity, and where that is valid."""
        size, face = self.network.input_size, self.faces[rng.integers(len(self.faces))]
        crop = CropTransform.from_landmarks(face.landmarks, OCCLUSION_CROP_SPAN_RADII)
        crop = jitter_crop_transform(crop, rng, *_JITTER_STDS)
        landmarks = crop.map_to_crop(face.landmarks, size)
        if face.has_masks and rng.random() < _REAR_HEAD_PROBABILITY:
            image, person_opacity = crop_cutout(face, crop, size)
            rear = self.occluder_sampler.sample_head(image, landmarks, CropTransform.from_landmarks(landmarks), rng)
            weight = rear.opacity * (2 - 2 * person_opacity).clip(0, 1)
            image = (image + weight[..., None] * (rear.color - image)).astype(np.uint8)
        else:
            image = crop.crop_image(read_image(face.path), size)
        opacity = np.zeros((size, size), np.float32)
        for _ in range(rng.choice(len(_OCCLUDER_COUNT_PROBABILITIES), p=_OCCLUDER_COUNT_PROBABILITIES)):
            opacity = np.maximum(opacity, self.occluder_sampler.add_occluder(image, landmarks, rng))
        image = augment_colors(image, rng)
        if rng.random() < _LOW_RESOLUTION_PROBABILITY:
            image = reduce_resolution(image, int(rng.integers(_MIN_RESOLUTION_PX, size + 1)), rng)
        opacity *= mask_random_borders(image, rng, _MAX_MASKED_BORDER_FRACTION)
        hull_distance = compute_distance_transform(rasterize_convex_hull(landmarks / size, size)) / size
        labels = np.stack([opacity, hull_distance < OCCLUSION_MARGIN_CROP_SIDES], dtype=np.float32)
        return (image[:, ::-1], labels[..., ::-1]) if rng.random() < 0.5 else (image, labels)

    def sample_batch(self, rng: np.random.Generator, batch_size: int) -> Batch:
        images, labels = zip(*(self._sample_example(rng) for _ in range(batch_size)), strict=True)
        return {"images": preprocess_images(images), "labels": torch.from_numpy(np.stack(labels))}

    def compute_losses(self, network: OcclusionNetwork, batch: Batch) -> StageOutput:
        opacity, valid_mask = batch["labels"].unbind(1)
        logits = network(batch["images"]).float()
        return StageOutput({"entropy": functional.binary_cross_entropy_with_logits(logits, opacity, valid_mask)})

    def render_preview_images(self, network: OcclusionNetwork, batch: Batch) -> list[np.ndarray]:
        tints = (network(batch["images"]).sigmoid() * batch["labels"][:, 1]).cpu().numpy()[..., None] * _PREVIEW_TINT
        images = denormalize_images(batch["images"])
        return [(image + tint).clip(max=255).astype(np.uint8) for image, tint in zip(images, tints, strict=True)]
