"""Train the side refiner by equation 15, on side views synthesized from only their frontal parts."""

import io
from typing import ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from mostgan.analysis.models import Models
from mostgan.bust.build import BustModels
from mostgan.core import landmark_indices
from mostgan.core.files import write_atomically
from mostgan.imaging.color import LOG_COLOR_OFFSET
from mostgan.networks.side_refiner import SideRefiner
from train.batch import Batch
from train.datasets.prepared import FaceRecord, PreparedDataset
from train.datasets.side_refiner_pairs import make_side_refiner_pair
from train.objectives.discriminator import DiscriminatorInputs, select_vgg_features
from train.objectives.perceptual import (
    VggPairFeatures,
    compute_perceptual_loss,
    compute_squared_perceptual_loss,
    compute_texture_loss,
)
from train.stage import Preset, Stage, StageContext, StageOutput
from train.stages.segmentation import list_faces_with_masks
from train.stages.synthetic import PAPER_DISCRIMINATOR_WIDTHS
from train.stages.tiles import concatenate_to_tiles

_MAX_PAIR_COUNT = 240  # from the heads with the largest yaw
_PATCH_SIZE_PX = 64
_DEEP_NETWORK_PATCH_SIZE_PX = 256
_MAX_SHALLOW_LEVEL_COUNT = 4
_PATCH_GRID_STRIDE_PX = 4  # between candidate centers
_MAX_PATCH_JITTER_PX = 15
_EAR_SAMPLING_WEIGHT = 6
_SHADING_CORRECTION = 0.7  # the fraction of a patch's mean error that is removed from its target


class SidePairMaps(NamedTuple):
    """Views of the 13 channels of `pairs.npy`, each (B, C, H, W). Log colors are relative to `log_skin_color`."""

    input_log_color: Tensor
    hair_mask: Tensor
    ear_mask: Tensor
    editable_mask: Tensor  # where the refiner may change the color
    target_log_color: Tensor
    valid_mask: Tensor  # where `target_log_color` is known
    log_skin_color: Tensor

    @classmethod
    def from_packed(cls, pairs: np.ndarray) -> "SidePairMaps":
        """Split `pairs` (B, H, W, 13), converted to float32."""
        return cls(*torch.from_numpy(pairs.astype(np.float32)).permute(0, 3, 1, 2).split([3, 1, 1, 1, 3, 1, 3], 1))

    @property
    def refiner_input(self) -> Tensor:
        maps = torch.cat([self.input_log_color, self.hair_mask, self.ear_mask, self.editable_mask], 1)
        return maps.contiguous(memory_format=torch.channels_last)


def _estimate_absolute_yaw(face: FaceRecord) -> float:
    x, _, z = abs(np.subtract(*face.landmarks[landmark_indices.EYE_CORNER_INDICES]))
    return float(np.arctan2(z, x))


def _refine_patches(network: SideRefiner, patches: SidePairMaps) -> list[Tensor]:
    """Return the input, refined and target images of `patches`, each (B, 3, S, S) from 0 to 1.

    Low-frequency shading is unpredictable, so most of it is removed from the target.
    """
    weights = patches.valid_mask * patches.editable_mask
    error = patches.target_log_color - patches.input_log_color
    mean_error = (error * weights).sum((2, 3), keepdim=True) / (weights.sum((2, 3), keepdim=True) + 1)
    predicted_residual = patches.valid_mask * network(patches.refiner_input)
    target_residual = weights * (error - _SHADING_CORRECTION * mean_error)
    return [
        ((patches.input_log_color + residual + patches.log_skin_color).exp() - LOG_COLOR_OFFSET) / 255
        for residual in (0, predicted_residual, target_residual)
    ]


class SideRefinerStage(Stage[SideRefiner]):
    """Equation 15 without its identity loss, because the side refiner changes no region that a recognizer uses."""

    name = "refiner"
    network_class = SideRefiner
    presets: ClassVar = {
        "paper": Preset(
            {"widths": [64, 128, 256, 512, 512]},
            images=8_000_000,
            batch=16,
            rate=1e-4,
            pretrained=False,
            terms={"adversarial": 1, "perceptual": 8},
            critic=PAPER_DISCRIMINATOR_WIDTHS,
            critic_rate=1e-4,
            follows_paper=True,
        ),
        "compact": Preset(
            {"widths": [24, 48, 64, 64]},
            images=11_000,
            batch=6,
            rate=1.5e-3,
            pretrained=False,
            terms={"absolute": 0.5, "perceptual": 1, "texture": 1, "adversarial": 0.03},
            critic=[128, 48, 64],
            critic_rate=5e-4,
            critic_from=0.15,
        ),
        "smoke": Preset({"widths": [4, 4]}, images=24, batch=2, rate=2e-3, pretrained=False, terms={"absolute": 1}),
    }

    def __init__(self, dataset: PreparedDataset, network: SideRefiner, context: StageContext) -> None:
        super().__init__(dataset, network, context)
        self.vgg_features = None
        if "perceptual" in context.preset.terms:
            self.vgg_features = context.prepare_frozen_network(VggPairFeatures())
        is_deep = len(network.down_convs) > _MAX_SHALLOW_LEVEL_COUNT
        self.patch_size = _DEEP_NETWORK_PATCH_SIZE_PX if is_deep else _PATCH_SIZE_PX
        path = dataset.directory / "pairs.npy"
        with context.accelerator.main_process_first():
            if not path.is_file():
                buffer = io.BytesIO()
                np.save(buffer, self._make_pairs())
                write_atomically(path, buffer.getvalue())
        self.pairs = np.load(path, "r")

    def _make_pairs(self) -> np.ndarray:
        models = BustModels.from_models(Models(self.weights_directory), use_side_refiner=False)
        faces = sorted(list_faces_with_masks(self.dataset), key=_estimate_absolute_yaw)[-_MAX_PAIR_COUNT:]
        return np.stack([make_side_refiner_pair(models, face) for face in tqdm(faces, "building pairs", mininterval=5)])

    def initialize_network(self) -> None:
        """Do nothing: a new side refiner outputs a zero residual."""

    def _sample_patch(self, pair: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Crop `pair` (H, W, 13) at a random editable and valid position, favoring the ear."""
        size, stride = self.patch_size, _PATCH_GRID_STRIDE_PX
        grid = SidePairMaps.from_packed(pair[None, ::stride, ::stride])
        weight_map = grid.editable_mask * grid.valid_mask * (1 + _EAR_SAMPLING_WEIGHT * grid.ear_mask) + 1e-6
        weights = weight_map.numpy().astype(float).ravel()
        cell_index = rng.choice(len(weights), p=weights / weights.sum())
        center = stride * np.array(np.unravel_index(cell_index, weight_map.shape[2:]))
        jitter = rng.integers(-_MAX_PATCH_JITTER_PX, _MAX_PATCH_JITTER_PX + 1, 2)
        top, left = (center - size // 2 + jitter).clip(0, np.array(pair.shape[:2]) - size)
        return pair[top : top + size, left : left + size]

    def sample_batch(self, rng: np.random.Generator, batch_size: int) -> Batch:
        indices = rng.integers(len(self.pairs), size=batch_size)
        patches = np.stack([self._sample_patch(self.pairs[index], rng) for index in indices])
        return {"patches": SidePairMaps.from_packed(patches)}

    def compute_losses(self, network: SideRefiner, batch: Batch) -> StageOutput:
        _, fake, real = _refine_patches(network, batch["patches"])
        losses = {"absolute": (fake - real).abs().mean()}
        if self.vgg_features is None:
            return StageOutput(losses, DiscriminatorInputs(real=real, fake=fake))
        pairs = self.vgg_features(real, fake)
        if self.follows_paper:
            losses["perceptual"] = compute_squared_perceptual_loss(pairs)
            return StageOutput(losses, DiscriminatorInputs(real=real, fake=fake))
        losses["perceptual"] = compute_perceptual_loss(pairs)
        losses["texture"] = compute_texture_loss(pairs)
        return StageOutput(losses, select_vgg_features(pairs))

    def render_preview_images(self, network: SideRefiner, batch: Batch) -> list[np.ndarray]:
        return concatenate_to_tiles(*_refine_patches(network, batch["patches"]))
