"""Train `TraitNetwork` to reproduce the labels of a much slower probe, also on degraded crops."""

from typing import ClassVar

import cv2
import numpy as np
import torch
from torch.nn import functional

from mostgan.imaging.arrays import smoothstep
from mostgan.imaging.crop import CropTransform
from mostgan.io.weights import load_network
from mostgan.perception.preprocessing import preprocess_images
from mostgan.perception.traits import (
    AGE_INDEX,
    GLASSES_INDEX,
    MASCULINITY_INDEX,
    MEAN_TRAITS,
    TRAIT_CROP_SPAN_RADII,
    TraitNetwork,
    crop_trait_image,
)
from train.batch import Batch, denormalize_images
from train.datasets.augmentation import add_hard_light, augment_colors, jitter_crop_transform, reduce_resolution
from train.datasets.prepared import PreparedDataset, read_image
from train.datasets.trait_labels import load_trait_labels
from train.stage import Preset, Stage, StageContext, StageOutput

_JITTER_STDS = (0.02, 0.04, 3)  # of the shift in sides, the log scale and the angle in degrees
_HARD_LIGHT_PROBABILITY = 0.15
_LOW_RESOLUTION_PROBABILITY, _MIN_RESOLUTION_PX = 0.2, 32
_GLASSES_SCORE_RANGE = (-0.4, 0.2)  # of the probe; between these, the target is uncertain
_LOSS_WEIGHTS = {"age": 1.0, "masculinity": 2.0, "glasses": 2.0}
_INITIAL_GLASSES_LOGIT = -2.0


class TraitStage(Stage[TraitNetwork]):
    name = "traits"
    network_class = TraitNetwork
    presets: ClassVar = {
        "compact": Preset(
            {"blocks": [1, 1, 1], "width": 96, "size": 96}, images=80_000, batch=32, rate=1.5e-3, terms=_LOSS_WEIGHTS
        ),
        "smoke": Preset({"blocks": [1, 1, 1], "width": 8, "size": 96}, images=48, batch=4, rate=2e-3, pretrained=False),
    }

    def __init__(self, dataset: PreparedDataset, network: TraitNetwork, context: StageContext) -> None:
        super().__init__(dataset, network, context)
        if context.preset.pretrained:
            self.labels = load_trait_labels(dataset)
            self.labels[:, GLASSES_INDEX] = smoothstep(self.labels[:, GLASSES_INDEX], *_GLASSES_SCORE_RANGE)
        else:  # the smoke preset downloads nothing, so the bundled network labels its faces
            teacher = load_network(TraitNetwork)
            rows = [teacher.estimate_traits(read_image(face.path), face.landmarks) for face in dataset.faces]
            self.labels = np.array(rows, np.float32)

    def initialize_network(self) -> None:
        self.network.get_parameter("head.1.bias").data[:] = torch.tensor([*MEAN_TRAITS, _INITIAL_GLASSES_LOGIT])

    def _sample_crop(self, index: int, rng: np.random.Generator) -> np.ndarray:
        face, size = self.dataset.faces[index], self.network.input_size
        crop = jitter_crop_transform(
            CropTransform.from_landmarks(face.landmarks, TRAIT_CROP_SPAN_RADII), rng, *_JITTER_STDS
        )
        image = crop_trait_image(read_image(face.path), crop, size)
        if rng.random() < _HARD_LIGHT_PROBABILITY:
            image = add_hard_light(image, rng)
        image = augment_colors(image, rng)
        if rng.random() < _LOW_RESOLUTION_PROBABILITY:
            image = reduce_resolution(image, int(rng.integers(_MIN_RESOLUTION_PX, size + 1)), rng)
        return image[:, ::-1] if rng.random() < 0.5 else image

    def sample_batch(self, rng: np.random.Generator, batch_size: int) -> Batch:
        indices = rng.integers(len(self.labels), size=batch_size)
        images = preprocess_images([self._sample_crop(index, rng) for index in indices])
        return {"images": images, "labels": torch.from_numpy(self.labels[indices])}

    def compute_losses(self, network: TraitNetwork, batch: Batch) -> StageOutput:
        outputs, labels = network(batch["images"]).T, batch["labels"].T
        losses = {
            "age": functional.smooth_l1_loss(outputs[AGE_INDEX], labels[AGE_INDEX]),
            "masculinity": functional.mse_loss(outputs[MASCULINITY_INDEX], labels[MASCULINITY_INDEX]),
            "glasses": functional.binary_cross_entropy_with_logits(outputs[GLASSES_INDEX], labels[GLASSES_INDEX]),
        }
        return StageOutput(losses)

    def render_preview_images(self, network: TraitNetwork, batch: Batch) -> list[np.ndarray]:
        """Caption each crop with its years, its masculinity, and a G for glasses."""
        tiles = [np.ascontiguousarray(image) for image in denormalize_images(batch["images"])]
        for tile, (age, masculinity, logit) in zip(tiles, network(batch["images"]).tolist(), strict=True):
            caption = f"{age**2:.0f} {masculinity:+.1f} {'G' * (logit > 0)}"
            cv2.putText(tile, caption, (2, len(tile) - 4), cv2.FONT_HERSHEY_PLAIN, 0.9, (255, 255, 0))
        return tiles
