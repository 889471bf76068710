"""Distill the skin, hair and person teachers into `SegmentationNetwork`."""

from typing import ClassVar

import cv2
import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from mostgan.imaging.crop import CropTransform
from mostgan.perception.preprocessing import preprocess_images
from mostgan.perception.segmentation import SegmentationNetwork, make_coordinate_grid
from train.batch import Batch, denormalize_images
from train.datasets.augmentation import augment_colors, jitter_crop_transform, mask_random_borders
from train.datasets.prepared import STORED_CROP_SIZE_PX, VALID_MASK_CHANNEL, FaceRecord, PreparedDataset, read_image
from train.stage import Preset, Stage, StageContext, StageOutput

_WINDOW_INSET_PX = STORED_CROP_SIZE_PX / 5  # the least distance of a window's center from the valid region's edge
_WINDOW_JITTER_STDS = (0.01, 0.1, 7)  # of the shift in sides, the log scale and the angle in degrees
_MAX_MASKED_BORDER_FRACTION = 0.3
_PREVIEW_IMAGE_GAIN = 0.55
_PREVIEW_TINT_LEVELS = (110, 110, 70)  # of skin, hair and person


def list_faces_with_masks(dataset: PreparedDataset) -> list[FaceRecord]:
    """Return the faces of `dataset` that have masks, or exit if there are none."""
    faces = [face for face in dataset.faces if face.has_masks]
    if not faces:
        raise SystemExit(f"this stage needs a photo of a whole head, and --data {dataset.directory} has none")
    return faces


class SegmentationStage(Stage[SegmentationNetwork]):
    """Training on windows half as wide as the head crop, since most photos fill no more of it."""

    name = "masks"
    network_class = SegmentationNetwork
    presets: ClassVar = {
        "compact": Preset(
            {"blocks": [1, 1, 1], "widths": [96, 64, 32], "size": 320}, images=300_000, batch=16, rate=2e-3
        ),
        "smoke": Preset(
            {"blocks": [1, 1, 1], "widths": [16, 16, 8], "size": 128}, images=48, batch=4, rate=2e-3, pretrained=False
        ),
    }

    def __init__(self, dataset: PreparedDataset, network: SegmentationNetwork, context: StageContext) -> None:
        super().__init__(dataset, network, context)
        self.faces = list_faces_with_masks(dataset)
        # A crop that the photo fills more is a larger file, and holds more distinct windows.
        file_sizes = np.array([face.path.stat().st_size for face in self.faces], float)
        self.probabilities = file_sizes / file_sizes.sum()

    def initialize_network(self) -> None:
        for parameter in self.network.position_embedding[-1].parameters():
            nn.init.zeros_(parameter)

    def _sample_example(self, face: FaceRecord, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, Tensor]:
        """Return a window (S, S, 3), its masks (S / 2, S / 2, 4), and its cells' coordinates in the head crop."""
        size = self.network.input_size // 2
        masks = face.read_masks()
        left, top, width, height = cv2.boundingRect(masks[..., VALID_MASK_CHANNEL])
        max_offsets = (np.array([width, height]) / 2 - _WINDOW_INSET_PX).clip(0)
        x, y = rng.uniform(-1, 1, 2) * max_offsets + (left + width / 2, top + height / 2)
        window = jitter_crop_transform(CropTransform(x, y, STORED_CROP_SIZE_PX / 2), rng, *_WINDOW_JITTER_STDS)
        image = window.crop_image(read_image(face.path), size)
        masks = window.crop_image(masks, size, fill=0)
        image = np.where(masks[..., VALID_MASK_CHANNEL, None] > 0, augment_colors(image, rng), image)
        masks[..., VALID_MASK_CHANNEL] *= mask_random_borders(image, rng, _MAX_MASKED_BORDER_FRACTION)
        grid = make_coordinate_grid(size)
        cell_positions = window.map_to_image(grid.flatten(1).T.numpy() / 2 + 0.5, 1)
        coordinates = torch.from_numpy(cell_positions * 2 / STORED_CROP_SIZE_PX - 1).T.reshape(grid.shape)
        masks = cv2.resize(masks, (size // 2, size // 2), interpolation=cv2.INTER_AREA)
        if rng.random() < 0.5:
            return image[:, ::-1], masks[:, ::-1], coordinates.flip(2) * torch.tensor([-1, 1])[:, None, None]
        return image, masks, coordinates

    def sample_batch(self, rng: np.random.Generator, batch_size: int) -> Batch:
        indices = rng.choice(len(self.faces), batch_size, p=self.probabilities)
        examples = (self._sample_example(self.faces[index], rng) for index in indices)
        images, masks, coordinates = zip(*examples, strict=True)
        labels = torch.from_numpy(np.stack(masks)).permute(0, 3, 1, 2) / 255
        return {"images": preprocess_images(images), "coordinates": torch.stack(coordinates), "labels": labels}

    def compute_losses(self, network: SegmentationNetwork, batch: Batch) -> StageOutput:
        logits = network(batch["images"], batch["coordinates"]).float()
        targets, valid_fraction = batch["labels"].tensor_split([VALID_MASK_CHANNEL], 1)
        valid_mask = valid_fraction.floor()
        losses = {
            "entropy": functional.binary_cross_entropy_with_logits(logits, targets, valid_mask),
            # The L1 loss is robust to the teachers' occasional gross errors, which cross-entropy would fit.
            "distance": ((logits.sigmoid() - targets).abs() * valid_mask).mean(),
        }
        return StageOutput(losses)

    def render_preview_images(self, network: SegmentationNetwork, batch: Batch) -> list[np.ndarray]:
        masks = functional.interpolate(network(batch["images"], batch["coordinates"]).sigmoid(), scale_factor=2)
        tints = masks.permute(0, 2, 3, 1).cpu().numpy() * _PREVIEW_TINT_LEVELS
        return [
            (_PREVIEW_IMAGE_GAIN * image + tint).astype(np.uint8)
            for image, tint in zip(denormalize_images(batch["images"]), tints, strict=True)
        ]
