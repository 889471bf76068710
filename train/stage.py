"""The interface between a training stage and the shared loop."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

import numpy as np
import safetensors.torch
import torch
from accelerate import Accelerator
from huggingface_hub import hf_hub_download
from torch import Tensor, nn

from mostgan.io.weights import SerializableModule
from mostgan.networks.encoder import ResNetEncoder
from mostgan.networks.feature_pyramid import FeaturePyramid
from mostgan.runtime.devices import ModuleT
from train.batch import Batch
from train.datasets.prepared import PreparedDataset
from train.objectives.discriminator import AdversarialTrainer, LogisticAdversarialTrainer

_RESNET18_STEM_WIDTH = 64

NetworkT = TypeVar("NetworkT", bound=SerializableModule)


@dataclass(frozen=True)
class Preset:
    """The hyperparameters of a run. The field names are the keys of `settings.json`."""

    network: dict[str, Any]  # the constructor's arguments
    images: int  # the run's length
    batch: int  # images per step and process
    rate: float  # the peak learning rate
    pretrained: bool = True  # whether ResNet layers start from ImageNet weights
    terms: dict[str, float] = field(default_factory=dict)  # loss weights; if empty, every loss has weight 1
    critic: list[int] = field(default_factory=list)  # the discriminator's widths, for an "adversarial" loss
    critic_rate: float = 1e-3  # the discriminator's learning rate
    critic_from: float = 0.0  # the fraction of the run after which the discriminator is used
    follows_paper: bool = False  # selects the paper's optimizer, learning rates and forms of the losses


@dataclass(frozen=True)
class StageContext:
    """The accelerator, hyperparameters and input directories of a run."""

    accelerator: Accelerator
    preset: Preset
    models_directory: Path | None  # of the labeling networks
    weights_directory: Path  # of the networks that the stage depends on

    def prepare_frozen_network(self, network: ModuleT) -> ModuleT:
        """Freeze the loss network `network`, and give it the run's device and precision."""
        network.eval().requires_grad_(False).to(memory_format=torch.channels_last)
        return self.accelerator.prepare_model(network, evaluation_mode=True)


@dataclass
class TrainingProgress:
    """The counters of a run. `images` and `seconds` include the training of the initial weights."""

    step: int = 0
    images: int = 0
    seconds: float = 0.0

    def state_dict(self) -> dict[str, Any]:
        return asdict(self)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        vars(self).update(state)


@dataclass(frozen=True)
class OptimizerConfig:
    """AdamW's settings. Without `constant_learning_rate`, the learning rate warms up and then decays to 0."""

    betas: tuple[float, float] = (0.9, 0.99)
    weight_decay: float = 0.02
    max_gradient_norm: float = 5.0
    constant_learning_rate: bool = False


#: MOST-GAN's paper names Adam and its learning rates, and no betas, weight decay, clipping or schedule.
PAPER_OPTIMIZER_CONFIG = OptimizerConfig((0.9, 0.999), 0.0, math.inf, constant_learning_rate=True)


class StageOutput(NamedTuple):
    """The result of a stage's forward pass."""

    losses: dict[str, Tensor]  # the loop minimizes their weighted sum
    discriminator_inputs: Mapping[str, object] | None = None  # the record that `adversarial_trainer_class` takes


class Stage(ABC, Generic[NetworkT]):
    """The data, losses and presets that train one network.

    The `network` that a method receives is `self.network` as Accelerate has wrapped it, or its moving average.
    """

    name: ClassVar[str]
    network_class: ClassVar[type[SerializableModule]]
    #: The submodules to train, each with its multiple of the learning rate; if empty, the whole network is trained.
    learning_rate_multipliers: dict[str, float] = {}
    #: The multiples that replace those if the preset follows the paper. The others are then 1.
    paper_learning_rate_multipliers: ClassVar[dict[str, float]] = {}
    presets: ClassVar[dict[str, Preset]]
    optimizer_config = OptimizerConfig()
    #: Used if the preset has an "adversarial" loss.
    adversarial_trainer_class: ClassVar[type[AdversarialTrainer[Any]]] = LogisticAdversarialTrainer
    progress: TrainingProgress  # set when the run starts

    def __init__(self, dataset: PreparedDataset, network: NetworkT, context: StageContext) -> None:
        self.dataset = dataset
        self.network = network
        self.weights_directory = context.weights_directory
        self.follows_paper = context.preset.follows_paper
        if self.follows_paper:
            self.optimizer_config = PAPER_OPTIMIZER_CONFIG
            self.learning_rate_multipliers = {
                name: self.paper_learning_rate_multipliers.get(name, 1.0) for name in self.learning_rate_multipliers
            }

    @abstractmethod
    def initialize_network(self) -> None:
        """Apply the data-dependent initialization of a new network. Not called with `--init`."""

    @abstractmethod
    def sample_batch(self, rng: np.random.Generator, batch_size: int) -> Batch:
        """Sample `batch_size` examples. Use no randomness but `rng`, so that a resumed run is reproducible."""

    @abstractmethod
    def compute_losses(self, network: NetworkT, batch: Batch) -> StageOutput:
        """Return the named losses of `network` on `batch`, and the discriminator's inputs."""

    @abstractmethod
    def render_preview_images(self, network: NetworkT, batch: Batch) -> list[np.ndarray]:
        """Return one uint8 tile (H, W, 3) of `samples.jpg` for each example in `batch`."""


def load_pretrained_resnet(network: nn.Module) -> None:
    """Load ImageNet ResNet-18 weights, by layer name, into each full-width `FeaturePyramid` and `ResNetEncoder`."""
    weights = safetensors.torch.load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))
    for module in network.modules():
        if isinstance(module, FeaturePyramid | ResNetEncoder) and module.conv1.out_channels == _RESNET18_STEM_WIDTH:
            module.load_state_dict({key: weights.get(key, value) for key, value in module.state_dict().items()})
