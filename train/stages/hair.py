"""Train the hair generator to synthesize a patch from its orientation, its base color and a reference patch."""

from typing import ClassVar, NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.parallel import DistributedDataParallel

from mostgan.hair.generator import HAIR_PRIOR_SIZE_PX, HairGenerator, compute_base_color
from mostgan.hair.orientation import STRAND_NOISE_CHANNEL_COUNT, estimate_orientation, generate_strand_noise
from mostgan.imaging.arrays import smoothstep
from mostgan.imaging.color import LOG_COLOR_OFFSET, to_log_color
from mostgan.imaging.crop import CropTransform
from mostgan.perception.segmentation import HAIR_MASK_CHANNEL
from train.batch import Batch
from train.datasets.prepared import STORED_CROP_SIZE_PX, VALID_MASK_CHANNEL, PreparedDataset, read_image
from train.objectives.perceptual import VggPairFeatures, compute_texture_loss
from train.objectives.statistics import compute_masked_mean
from train.stage import Preset, Stage, StageContext, StageOutput
from train.stages.segmentation import list_faces_with_masks
from train.stages.tiles import concatenate_to_tiles

_PATCH_SIZE_PX = 48
_PATCH_MARGIN_PX = 12  # is cropped after filtering
_PATCH_SCALE_RANGE = (1, 1.3)
_PATCH_GRID_STRIDE_PX = 4  # between candidate centers
_MIN_PATCH_HAIR_FRACTION = 0.7
_MAX_SAMPLING_ATTEMPTS = 50
_HAIR_MASK_FADE_LEVELS = (150, 240)  # of 255
_ORIENTATION_SIGMA_PX = 6
_PRIOR_SUBSET_DIVISOR = 10  # the mask prior is fitted to one head in this many
_MIN_PRIOR_HEAD_COUNT = 8
_TEXTURE_LOSS_EXPOSURE = 0.35  # the base color's brightness in VGG-16's input
_PREVIEW_SCALE = 3


class HairPatches(NamedTuple):
    """Patches of hair, as (B, C, S, S) maps."""

    log_color: Tensor
    base_color: Tensor  # the low frequencies of `log_color`
    mask: Tensor
    orientation: Tensor
    strand_noise: Tensor

    @classmethod
    def from_packed(cls, maps: Tensor) -> "HairPatches":
        return cls(*maps.split([3, 3, 1, 2, STRAND_NOISE_CHANNEL_COUNT], 1))


def _sample_patch(image: np.ndarray, hair_mask: np.ndarray, center: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return the packed `HairPatches` channels (48, 48, 15) of a random crop around `center` (row, column)."""
    size = _PATCH_SIZE_PX + 2 * _PATCH_MARGIN_PX
    y, x = center
    crop = CropTransform(x, y, size * rng.uniform(*_PATCH_SCALE_RANGE), rng.uniform(-np.pi, np.pi))
    colors = crop.crop_image(image, size)
    mask = crop.crop_image(hair_mask, size, fill=0)
    log_color = to_log_color(colors)
    orientation = estimate_orientation(colors, mask, _ORIENTATION_SIGMA_PX)
    orientation /= np.linalg.norm(orientation, axis=2, keepdims=True) + 1e-6
    base_color = compute_base_color(log_color, mask)
    maps = np.dstack([log_color, base_color, mask, orientation, generate_strand_noise(orientation, rng)])
    return maps[_PATCH_MARGIN_PX:-_PATCH_MARGIN_PX, _PATCH_MARGIN_PX:-_PATCH_MARGIN_PX]


def _generate_patches(network: HairGenerator, target: HairPatches, reference: HairPatches) -> Tensor:
    """Return the log color (B, 3, S, S) of `target`, with its hair generated in the style of `reference`."""
    unwrapped = network.module if isinstance(network, DistributedDataParallel) else network
    codes = unwrapped.encode_style(reference.log_color, reference.base_color, reference.mask)
    strands = network(codes, target.strand_noise, target.orientation, target.base_color)
    return target.log_color.lerp(target.base_color + strands, target.mask)


class HairStage(Stage[HairGenerator]):
    name = "hair"
    network_class = HairGenerator
    presets: ClassVar = {
        "compact": Preset(
            {"width": 20, "code_size": 32, "dilations": [1, 2, 4, 1], "component_count": 50},
            images=10_000,
            batch=8,
            rate=3e-3,
            pretrained=False,
            terms={"texture": 1.0, "contrast": 3.0, "shade": 3.0},
        ),
        "smoke": Preset(
            {"width": 4, "code_size": 4, "dilations": [1], "component_count": 2},
            images=24,
            batch=2,
            rate=3e-3,
            pretrained=False,
            terms={"contrast": 3, "shade": 3},
        ),
    }
    presets["paper"] = presets["compact"]

    def __init__(self, dataset: PreparedDataset, network: HairGenerator, context: StageContext) -> None:
        super().__init__(dataset, network, context)
        self.faces = list_faces_with_masks(dataset)
        self.vgg_features = None
        if "texture" in context.preset.terms:
            self.vgg_features = context.prepare_frozen_network(VggPairFeatures())

    def initialize_network(self) -> None:
        """Fit the mask prior to the heads that their photos crop least, which include the profiles."""
        size = (HAIR_PRIOR_SIZE_PX, HAIR_PRIOR_SIZE_PX)
        labels = np.stack([cv2.resize(face.read_masks(), size, interpolation=cv2.INTER_AREA) for face in self.faces])
        head_count = max(_MIN_PRIOR_HEAD_COUNT, len(labels) // _PRIOR_SUBSET_DIVISOR)
        labels = labels[np.argsort(-labels[..., VALID_MASK_CHANNEL].mean((1, 2)))[:head_count]]
        labels = np.concatenate([labels, labels[:, :, ::-1]])
        masks = torch.from_numpy(labels[..., HAIR_MASK_CHANNEL]).flatten(1) / 255
        _, singular_values, components = torch.linalg.svd(masks - masks.mean(0), full_matrices=False)
        basis = torch.cat([masks.mean(0)[None], components * singular_values[:, None] / len(masks) ** 0.5])
        prior = self.network.mask_prior.flatten(1)
        prior[: len(basis)] = basis[: len(prior)]

    def _sample_patch_pair(self, rng: np.random.Generator) -> list[np.ndarray]:
        """Return two results of `_sample_patch` from one head."""
        stride = _PATCH_GRID_STRIDE_PX
        for _ in range(_MAX_SAMPLING_ATTEMPTS):
            face = self.faces[rng.integers(len(self.faces))]
            hair_levels = face.read_masks()[..., HAIR_MASK_CHANNEL].astype(np.float32)
            hair_mask = smoothstep(hair_levels, *_HAIR_MASK_FADE_LEVELS)
            hair_fractions = cv2.blur(hair_mask[::stride, ::stride], (_PATCH_SIZE_PX // stride,) * 2)
            centers = stride * np.argwhere(hair_fractions > _MIN_PATCH_HAIR_FRACTION)
            if len(centers):
                break
        else:
            centers = np.full((1, 2), STORED_CROP_SIZE_PX // 2)
        image = read_image(face.path)
        return [_sample_patch(image, hair_mask, center, rng) for center in centers[rng.integers(len(centers), size=2)]]

    def sample_batch(self, rng: np.random.Generator, batch_size: int) -> Batch:
        pairs = torch.from_numpy(np.array([self._sample_patch_pair(rng) for _ in range(batch_size)], np.float32))
        target, reference = map(HairPatches.from_packed, pairs.permute(1, 0, 4, 2, 3))
        return {"target": target, "reference": reference}

    def compute_losses(self, network: HairGenerator, batch: Batch) -> StageOutput:
        target: HairPatches = batch["target"]
        real, base_color = target.log_color, target.base_color
        fake = _generate_patches(network, target, batch["reference"])
        real_contrast, fake_contrast = (
            ((image - base_color) * target.mask).square().mean((2, 3)).add(1e-6).sqrt() for image in (real, fake)
        )
        losses = {
            "contrast": (real_contrast - fake_contrast).abs().mean(),
            "shade": compute_masked_mean((fake - base_color).mean((2, 3), keepdim=True).abs(), target.mask),
        }
        if self.vgg_features is not None:  # exposure is normalized, so that black hair counts as much as blond
            log_exposure = base_color.mean((1, 2, 3), keepdim=True)
            images = (_TEXTURE_LOSS_EXPOSURE * (image - log_exposure).exp() for image in (real, fake))
            losses["texture"] = compute_texture_loss(self.vgg_features(*images))
        return StageOutput(losses)

    def render_preview_images(self, network: HairGenerator, batch: Batch) -> list[np.ndarray]:
        target: HairPatches = batch["target"]
        log_colors = (target.log_color, _generate_patches(network, target, batch["reference"]))
        images = ((log_color.exp() - LOG_COLOR_OFFSET) / 255 for log_color in log_colors)
        return concatenate_to_tiles(
            *(functional.interpolate(image, scale_factor=_PREVIEW_SCALE, mode="bicubic") for image in images)
        )
