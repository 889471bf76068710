"""Train the frame refiner by equation 15 (adversarial, perceptual and identity losses), and its upsampler."""

from collections.abc import Callable
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from mostgan.refinement.conditioning import RefinerConditioning, blur_by_level
from mostgan.refinement.network import FrameRefiner, FrameUpsampler
from train.batch import Batch, sample_seed
from train.datasets.frame_degradation import TrainingPair, make_refiner_pair, make_upsampler_pair
from train.datasets.frame_examples import ExampleBatch, ExampleGroup, ExampleTable
from train.datasets.prepared import PreparedDataset
from train.objectives.frame_discriminator import FrameAdversarialTrainer, FrameDiscriminatorInputs
from train.objectives.frame_losses import DINO_WIDTHS, VGG_WIDTHS, DinoFeatures, VggFeatures, compute_feature_distance
from train.objectives.gradient_balancer import GradientBalancer
from train.objectives.identity import FaceRecognizer
from train.stage import OptimizerConfig, Preset, Stage, StageContext, StageOutput
from train.stages.tiles import concatenate_to_tiles

_SMOKE_PRESET = Preset(
    {"widths": [4, 4, 8], "attention_count": 0}, images=24, batch=2, rate=2e-3, pretrained=False, terms={"absolute": 1}
)
_UPSAMPLER_CONFIG = {"widths": [16, 32, 64, 128], "attention_count": 0}
#: Each weight is the norm of its loss's gradient on the image; see `GradientBalancer`.
_VGG_LOSS_WEIGHTS = {"absolute": 0.2, "perceptual": 1.0, "adversarial": 0.3, "adversarial_vgg": 0.65}
_FULL_LOSS_WEIGHTS = _VGG_LOSS_WEIGHTS | {"semantic": 0.6, "adversarial_dino": 0.8, "identity": 0.25}
_UPSAMPLER_LOSS_WEIGHTS = _VGG_LOSS_WEIGHTS | {"absolute": 0.4}
_VGG_HEAD_WIDTHS = [3, *VGG_WIDTHS[1:]]
_GROUP_PROBABILITIES = {
    ExampleGroup.PHOTOS: 0.62,
    ExampleGroup.PAIRS: 0.1,
    ExampleGroup.RENDERS: 0.28,
    ExampleGroup.CLOSEUPS: 1.0,
}
_OVERSAMPLING_START_YAW_DEGREES = 18  # side views are rare
_OVERSAMPLING_STEP_DEGREES = 8  # each step adds 1 to an example's sampling weight
_MAX_OVERSAMPLING_STEPS = 2
_GPU_LOSS_CROP_SIZE_PX = 128
_CPU_LOSS_CROP_SIZE_PX = 96
_MAX_IDENTITY_YAW_DEGREES = 45.0  # five-point alignment fails on profiles
_MAX_SHIFT_PX = 8
_WEIGHT_MAP_STRIDE_PX = 4
_CONFIDENCE_DROP_PER_LEVEL = 0.15  # the guide determines less of the target at a higher blur level
_PIXEL_GAIN = 8.0  # spectral norms bound a head's slope, and pixel differences are small
_MAX_GRADIENT_NORM_RATIO = 2.5  # to the batch's median


def _clip_gradient_per_example(gradient: Tensor) -> Tensor:
    """Limit the norm of each image's `gradient` (B, 3, H, W) relative to the median; DINOv2's has rare spikes."""
    gradient = gradient.nan_to_num(0, 0, 0)
    norms = torch.linalg.vector_norm(gradient, dim=(1, 2, 3), keepdim=True)
    return gradient * (_MAX_GRADIENT_NORM_RATIO * norms.median() / (norms + 1e-12)).clamp(max=1)


def _compute_sampling_probabilities(table: ExampleTable) -> np.ndarray:
    yaw_steps = (table.yaws.astype(float) - _OVERSAMPLING_START_YAW_DEGREES) / _OVERSAMPLING_STEP_DEGREES
    weights = 1 + yaw_steps.clip(0, _MAX_OVERSAMPLING_STEPS)
    for group in np.unique(table.groups):
        is_member = table.groups == group
        weights[is_member] *= _GROUP_PROBABILITIES[group] / weights[is_member].sum()
    return weights / weights.sum()


def _compute_pixel_loss(error: Tensor, conditioning: RefinerConditioning, is_paired: Tensor) -> Tensor:
    """Return the L1 loss of `error` (B, 3, H, W). A render has no target, but must keep its low frequencies."""
    coarse_error = blur_by_level(error, conditioning.blur_level + 1) * (1 - conditioning.hole_mask * (1 - is_paired))
    return (error.abs() * is_paired + coarse_error.abs() * (2 - is_paired)).mean()


def _shift_maps(maps: Tensor, shift_x: int, shift_y: int) -> Tensor:
    """Translate `maps` (B, C, H, W) right and down by whole pixels, reflecting at the border."""
    height, width = maps.shape[-2:]
    return functional.pad(maps, (shift_x, 0, shift_y, 0), "reflect")[..., :height, :width].contiguous()


class FrameRefinerStage(Stage[FrameRefiner]):
    name = "frame_refiner"
    network_class: ClassVar[type[FrameRefiner]] = FrameRefiner
    adversarial_trainer_class = FrameAdversarialTrainer
    optimizer_config = OptimizerConfig(betas=(0.7, 0.98), weight_decay=0.0, max_gradient_norm=1.0)
    groups: ClassVar = [ExampleGroup.PHOTOS, ExampleGroup.PAIRS, ExampleGroup.RENDERS]
    crop_size = 224
    make_pair = staticmethod(make_refiner_pair)
    presets: ClassVar = {
        "gpu": Preset(
            {"widths": [32, 64, 128, 256, 256], "attention_count": 2},
            images=600_000,
            batch=40,
            rate=5e-4,
            pretrained=False,
            terms=_FULL_LOSS_WEIGHTS,
            critic=[*_VGG_HEAD_WIDTHS, *DINO_WIDTHS],
            critic_rate=4e-4,
            critic_from=0.02,
        ),
        "compact": Preset(
            {"widths": [16, 32, 64, 128, 192], "attention_count": 2},
            images=34_000,
            batch=4,
            rate=6e-4,
            pretrained=False,
            terms=_VGG_LOSS_WEIGHTS,
            critic=_VGG_HEAD_WIDTHS,
            critic_rate=3e-4,
            critic_from=0.2,
        ),
        "smoke": _SMOKE_PRESET,
    }

    def __init__(self, dataset: PreparedDataset, network: FrameRefiner, context: StageContext) -> None:
        super().__init__(dataset, network, context)
        self.accelerator = context.accelerator
        loss_weights = context.preset.terms
        device = self.accelerator.device
        self.example_table = ExampleTable(dataset.directory, self.groups, device)
        self.probabilities = _compute_sampling_probabilities(self.example_table)
        if "semantic" in loss_weights:
            self.loss_crop_size = self.crop_size
        else:
            self.loss_crop_size = _GPU_LOSS_CROP_SIZE_PX if device.type == "cuda" else _CPU_LOSS_CROP_SIZE_PX
        self.gradient_balancer = GradientBalancer(self.accelerator)
        extractor_classes = {"perceptual": VggFeatures, "semantic": DinoFeatures}
        extractors = nn.ModuleDict({name: cls() for name, cls in extractor_classes.items() if name in loss_weights})
        extractors.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.feature_extractors = extractors.eval().requires_grad_(False)
        self.recognizer = None
        if "identity" in loss_weights:
            if context.models_directory is None:
                raise SystemExit("the identity loss needs --models; or disable it with --term identity=0")
            self.recognizer = context.prepare_frozen_network(FaceRecognizer(context.models_directory))
        self.compute_distance: Callable[..., Tensor] = compute_feature_distance
        if device.type == "cuda" and "semantic" in loss_weights:
            self._compile_for_gpu()

    def _compile_for_gpu(self) -> None:
        """Fuse the element-wise operations, which are bound by memory traffic."""
        torch.backends.cudnn.benchmark = True
        torch._functorch.config.donated_buffer = False  # the balancer runs several backward passes
        self.compute_distance = torch.compile(compute_feature_distance, dynamic=False)
        for module in (self.network, self.feature_extractors["perceptual"]):
            module.compile(dynamic=False)

    def initialize_network(self) -> None:
        """Do nothing: a new network returns its guide."""

    def sample_batch(self, rng: np.random.Generator, batch_size: int) -> Batch:
        """Return only indices and a seed, since the examples are already on the device."""
        indices = rng.choice(len(self.probabilities), batch_size, p=self.probabilities)
        return {"indices": torch.from_numpy(indices), "seed": sample_seed(rng)}

    @torch.no_grad()
    def _sample_pair(self, batch: Batch, size: int) -> tuple[ExampleBatch, TrainingPair]:
        """Return the examples of `batch`, and a random `size` px crop of their conditioning and target."""
        seed = int(batch["seed"])
        generator = torch.Generator(self.accelerator.device).manual_seed(seed)
        examples = self.example_table.sample_crops(batch["indices"], self.crop_size, generator)
        conditioning, target = self.make_pair(examples, generator)
        top, left = np.random.default_rng(seed).integers(self.crop_size - size + 1, size=2)
        *inputs, target = (
            maps[..., top : top + size, left : left + size].contiguous() for maps in (*conditioning, target)
        )
        return examples, TrainingPair(RefinerConditioning(*inputs), target)

    def compute_losses(self, network: FrameRefiner, batch: Batch) -> StageOutput:
        examples, (conditioning, target) = self._sample_pair(batch, self.loss_crop_size)
        raw_output = network(conditioning)
        raw_output.register_hook(_clip_gradient_per_example)
        output = raw_output.clone()
        is_paired = (examples.group != ExampleGroup.RENDERS).float()
        losses = {"absolute": _compute_pixel_loss(output - target, conditioning, is_paired)}

        # The shift moves the feature networks' sampling grids relative to the refiner's.
        shift = np.random.default_rng(int(batch["seed"])).integers(_MAX_SHIFT_PX, size=2).tolist()
        real, fake, blur_level = (_shift_maps(maps, *shift) for maps in (target, output, conditioning.blur_level))
        region = functional.max_pool2d(functional.avg_pool2d(blur_level.clamp(max=1), _WEIGHT_MAP_STRIDE_PX), 3, 1, 1)
        mean_level = functional.avg_pool2d(blur_level, _WEIGHT_MAP_STRIDE_PX)
        confidence = (1 + _CONFIDENCE_DROP_PER_LEVEL - _CONFIDENCE_DROP_PER_LEVEL * mean_level).clamp(max=1)
        real_weights = region * is_paired
        feature_weights = real_weights * confidence
        real_inputs, fake_inputs = [_PIXEL_GAIN * real], [_PIXEL_GAIN * fake]
        for name, extractor in self.feature_extractors.items():
            with self.accelerator.autocast():
                real_features, fake_features = extractor(real), extractor(fake)
            losses[name] = self.compute_distance(fake_features, real_features, feature_weights)
            real_inputs += [maps for maps in real_features if maps.shape[1] != VGG_WIDTHS[0]]
            fake_inputs += [maps for maps in fake_features if maps.shape[1] != VGG_WIDTHS[0]]
        if self.recognizer is not None:
            target_embeddings = self.recognizer(target / 2 + 0.5, examples.arcface_transform)
            output_embeddings = self.recognizer(output / 2 + 0.5, examples.arcface_transform)
            cosine_distances = 1 - (target_embeddings * output_embeddings).sum(1)
            losses["identity"] = (cosine_distances * (examples.yaw < _MAX_IDENTITY_YAW_DEGREES)).mean()
        discriminator_inputs = FrameDiscriminatorInputs(
            real=real_inputs, fake=fake_inputs, real_weights=real_weights, fake_weights=region, output=output
        )
        return StageOutput(self.gradient_balancer(losses, output), discriminator_inputs)

    def render_preview_images(self, network: FrameRefiner, batch: Batch) -> list[np.ndarray]:
        conditioning, target = self._sample_pair(batch, self.crop_size)[1]
        return concatenate_to_tiles(*(image / 2 + 0.5 for image in (conditioning.guide, network(conditioning), target)))


class FrameUpsamplerStage(FrameRefinerStage):
    name = "frame_upsampler"
    network_class = FrameUpsampler
    groups: ClassVar = [ExampleGroup.CLOSEUPS]
    crop_size = 128
    make_pair = staticmethod(make_upsampler_pair)
    presets: ClassVar = {
        "gpu": Preset(
            _UPSAMPLER_CONFIG,
            images=200_000,
            batch=48,
            rate=8e-4,
            pretrained=False,
            terms=_UPSAMPLER_LOSS_WEIGHTS,
            critic=_VGG_HEAD_WIDTHS,
            critic_rate=4e-4,
            critic_from=0.05,
        ),
        "compact": Preset(
            _UPSAMPLER_CONFIG,
            images=2000,
            batch=6,
            rate=1.5e-3,
            pretrained=False,
            terms=_UPSAMPLER_LOSS_WEIGHTS,
            critic=_VGG_HEAD_WIDTHS,
            critic_rate=3e-4,
            critic_from=0.8,
        ),
        "smoke": _SMOKE_PRESET,
    }
