"""The shared training loop. A batch depends only on the seed, the step and the process, so runs resume exactly."""

import copy
import io
import json
import math
import shutil
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
from accelerate import Accelerator
from accelerate.utils import send_to_device
from PIL import Image
from torch import Tensor
from torch.optim.swa_utils import AveragedModel
from torch.utils.data import DataLoader, Dataset
from tqdm import tqdm

from mostgan.core.files import write_atomically
from mostgan.io.migration import register_key_migration
from mostgan.io.weights import save_network
from train.batch import Batch
from train.contact_sheet import make_contact_sheet
from train.objectives.discriminator import AdversarialTrainer
from train.stage import NetworkT, Preset, Stage, TrainingProgress

STOP_FILE_NAME = "stop"  # while this file is in its directory, a run saves and exits after its next step
_WARMUP_FRACTION = 0.02  # of the steps, at the start of a run
_DECAY_FRACTION = 0.7  # of the steps, at its end
_MIN_AVERAGE_WEIGHT = 0.002  # of the latest step in the moving average
_AVERAGE_WARMUP_STEPS = 10
_PREVIEW_TILE_COUNT = 24
_PREVIEW_COLUMN_COUNT = 6
_PREVIEW_JPEG_QUALITY = 92


@dataclass(frozen=True)
class RunLimits:
    """The limits of one invocation. Unlike a `Preset`, they can change when a run resumes."""

    max_minutes: float = math.inf
    checkpoint_interval_images: int = 8_000
    worker_count: int = 0


@dataclass(frozen=True)
class _BatchDataset(Dataset[Batch]):
    stage: Stage
    batch_size: int
    seed: tuple[int, ...]

    def __getitem__(self, step: int) -> Batch:
        return self.stage.sample_batch(np.random.default_rng([*self.seed, step]), self.batch_size)


def _update_moving_averages(averages: Sequence[Tensor], latest: Sequence[Tensor], step_count: Tensor | int) -> None:
    """Update `averages`, which share a dtype. The window grows to 500 steps, so that short runs do not lag."""
    weight = max(_MIN_AVERAGE_WEIGHT, _AVERAGE_WARMUP_STEPS / (_AVERAGE_WARMUP_STEPS + int(step_count)))
    if averages[0].is_floating_point():
        torch._foreach_lerp_(list(averages), list(latest), weight)
    else:
        torch._foreach_copy_(list(averages), list(latest))


def list_checkpoints(run_directory: Path) -> list[Path]:
    """Return the checkpoint directories in `run_directory`, oldest first."""
    return sorted(run_directory.glob("checkpoint-*"))


def _prepare_network_and_optimizer(
    accelerator: Accelerator, stage: Stage[NetworkT]
) -> tuple[NetworkT, torch.optim.Optimizer]:
    """Return the network for `stage` to call, and its optimizer.

    Each trained submodule is wrapped separately, and the others are frozen.
    """
    network = stage.network.eval().requires_grad_(False)
    multipliers = stage.learning_rate_multipliers or {"": 1.0}
    submodules = {name: network.get_submodule(name).train().requires_grad_(True) for name in multipliers}
    # Checkpoints store each multiplier under the key "share".
    groups = [{"params": submodules[name].parameters(), "share": value} for name, value in multipliers.items()]
    config = stage.optimizer_config
    optimizer = torch.optim.AdamW(groups, betas=config.betas, weight_decay=config.weight_decay, fused=True)
    *wrapped_submodules, optimizer = accelerator.prepare(*submodules.values(), optimizer)
    if not stage.learning_rate_multipliers:
        return wrapped_submodules[0], optimizer
    wrapped_network = copy.copy(network)
    wrapped_network._modules = {**network._modules, **dict(zip(submodules, wrapped_submodules, strict=True))}
    return wrapped_network, optimizer


class _Trainer:
    """The networks and optimizers of a run. Their order of creation numbers the files of a checkpoint."""

    def __init__(self, accelerator: Accelerator, stage: Stage, preset: Preset) -> None:
        self.accelerator = accelerator
        self.stage = stage
        self.preset = preset
        stage.network.to(accelerator.device, memory_format=torch.channels_last)
        self.moving_average = AveragedModel(stage.network, multi_avg_fn=_update_moving_averages, use_buffers=True)
        self.moving_average.eval()
        self.network, self.optimizer = _prepare_network_and_optimizer(accelerator, stage)
        self.adversarial_trainer: AdversarialTrainer[Any] | None = None
        if "adversarial" in preset.terms:
            self.adversarial_trainer = stage.adversarial_trainer_class(accelerator, preset.critic, preset.critic_rate)
        accelerator.register_for_checkpointing(self.moving_average, stage.progress)

    def load_checkpoint(self, directory: Path) -> None:
        self.accelerator.register_load_state_pre_hook(
            lambda models, _: register_key_migration(self.moving_average, *models)
        )
        self.accelerator.load_state(str(directory))

    def _set_learning_rates(self, step: int, step_count: int) -> None:
        scale = 1.0
        if not self.stage.optimizer_config.constant_learning_rate:
            scale = min(1, (step + 1) / (_WARMUP_FRACTION * step_count), (1 - step / step_count) / _DECAY_FRACTION)
        for group in self.optimizer.param_groups:
            group["lr"] = group["share"] * self.preset.rate * scale

    def train_step(self, batch: Batch, step: int, step_count: int) -> dict[str, float]:
        """Update the network, the discriminator and the moving average on `batch`, and return the losses."""
        self._set_learning_rates(step, step_count)
        batch = send_to_device(batch, self.accelerator.device)
        losses, discriminator_inputs = self.stage.compute_losses(self.network, batch)
        adversarial_trainer = self.adversarial_trainer if step / step_count >= self.preset.critic_from else None
        if adversarial_trainer:
            losses |= adversarial_trainer.compute_generator_losses(discriminator_inputs)
        weights = self.preset.terms or dict.fromkeys(losses, 1.0)
        self.accelerator.backward(sum(weights[name] * loss for name, loss in losses.items() if name in weights))
        self.accelerator.clip_grad_norm_(self.network.parameters(), self.stage.optimizer_config.max_gradient_norm)
        self.optimizer.step()
        self.optimizer.zero_grad()
        if adversarial_trainer:
            losses["critic"] = adversarial_trainer.update_discriminator(discriminator_inputs)
        self.moving_average.update_parameters(self.stage.network)
        return dict(zip(losses, torch.stack([loss.detach().float() for loss in losses.values()]).tolist(), strict=True))


def train_stage(
    accelerator: Accelerator,
    stage: Stage[NetworkT],
    preset: Preset,
    run_directory: Path,
    seed: int,
    limits: RunLimits,
    progress: TrainingProgress,
) -> None:
    """Train until `preset.images` or `limits.max_minutes`. The moving average is saved in `run_directory/weights`."""
    start_time = time.monotonic()
    stage.progress = progress
    trainer = _Trainer(accelerator, stage, preset)
    if checkpoints := list_checkpoints(run_directory):
        trainer.load_checkpoint(checkpoints[-1])
    images_per_step = preset.batch * accelerator.num_processes
    step_count = math.ceil(preset.images / images_per_step)
    batches = _BatchDataset(stage, preset.batch, (seed, accelerator.process_index))
    loader = DataLoader(batches, None, sampler=range(progress.step, step_count), num_workers=limits.worker_count)
    progress_bar = tqdm(
        total=step_count * images_per_step,
        initial=progress.step * images_per_step,
        unit="image",
        mininterval=5,
        disable=not accelerator.is_main_process,
    )
    loss_sums: Counter[str] = Counter()
    saved_step = progress.step
    step_start_time = time.monotonic()
    for batch in loader:
        loss_sums.update(trainer.train_step(batch, progress.step, step_count))
        progress.step += 1
        progress.images += images_per_step
        progress.seconds += time.monotonic() - step_start_time
        step_start_time = time.monotonic()
        progress_bar.update(images_per_step)
        if step_start_time - start_time > 60 * limits.max_minutes or (run_directory / STOP_FILE_NAME).exists():
            accelerator.set_trigger()
        should_stop = accelerator.check_trigger() or progress.step == step_count
        unsaved_step_count = progress.step - saved_step
        if should_stop or unsaved_step_count * images_per_step >= limits.checkpoint_interval_images:
            mean_losses = {name: round(total / unsaved_step_count, 5) for name, total in loss_sums.items()}
            progress_bar.set_postfix(mean_losses)
            _save_checkpoint(accelerator, run_directory, progress)
            if accelerator.is_main_process:
                averaged_network = cast(NetworkT, trainer.moving_average.module)
                _write_run_outputs(stage, averaged_network, run_directory, progress, mean_losses)
            loss_sums.clear()
            saved_step = progress.step
            step_start_time = time.monotonic()  # saving does not count as training time
        if should_stop:
            break
    progress_bar.close()


def _save_checkpoint(accelerator: Accelerator, run_directory: Path, progress: TrainingProgress) -> None:
    """Write a checkpoint atomically, and only then delete the earlier ones."""
    temporary_directory = run_directory / "saving"
    accelerator.save_state(str(temporary_directory))
    accelerator.wait_for_everyone()
    if accelerator.is_main_process:
        temporary_directory.rename(run_directory / f"checkpoint-{progress.step:09d}")
        for old_checkpoint in list_checkpoints(run_directory)[:-1]:
            shutil.rmtree(old_checkpoint)
    accelerator.wait_for_everyone()


@torch.no_grad()
def _write_run_outputs(
    stage: Stage[NetworkT], network: NetworkT, run_directory: Path, progress: TrainingProgress, losses: dict[str, float]
) -> None:
    """Write the weights and preview images of `network`, and append `losses` to the log."""
    save_network(network, run_directory / "weights", {"images": progress.images, "seconds": round(progress.seconds)})
    with (run_directory / "log.jsonl").open("a", encoding="utf-8") as log:
        print(json.dumps({**asdict(progress), **losses}), file=log)
    batch = stage.sample_batch(np.random.default_rng(0), _PREVIEW_TILE_COUNT)
    tiles = stage.render_preview_images(network, send_to_device(batch, next(network.parameters()).device))
    buffer = io.BytesIO()
    contact_sheet = Image.fromarray(make_contact_sheet(tiles, _PREVIEW_COLUMN_COUNT))
    contact_sheet.save(buffer, "jpeg", quality=_PREVIEW_JPEG_QUALITY)
    write_atomically(run_directory / "samples.jpg", buffer.getvalue())
