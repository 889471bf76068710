"""Train one network. Run the same command again to resume.

accelerate launch -m train.run STAGE [--data data] [--out runs/STAGE] [--init weights]
"""

import argparse
import json
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import cv2
import torch
from accelerate import Accelerator, DistributedDataParallelKwargs

from mostgan.core.errors import WeightsError
from mostgan.io.migration import migrate_config
from mostgan.io.weights import BUNDLED_WEIGHTS_DIRECTORY, SerializableModule, load_network, read_metadata
from train.commands import FRAME_STAGE_NAMES
from train.datasets.prepared import PreparedDataset
from train.loop import RunLimits, list_checkpoints, train_stage
from train.provenance import record_command
from train.stage import Preset, Stage, StageContext, TrainingProgress, load_pretrained_resnet
from train.stages.cgof import CgofStage
from train.stages.cgof_redraw import CgofRedrawStage
from train.stages.face_detector import FaceDetectorStage
from train.stages.frame_refiner import FrameRefinerStage, FrameUpsamplerStage
from train.stages.hair import HairStage
from train.stages.landmarks import LandmarkStage
from train.stages.occlusion import OcclusionStage
from train.stages.real import FineTuneStage, RealImageStage
from train.stages.sampler import SamplerStage
from train.stages.segmentation import SegmentationStage
from train.stages.side_refiner import SideRefinerStage
from train.stages.synthetic import SyntheticAlbedoStage, SyntheticLightStage, SyntheticShapeStage
from train.stages.traits import TraitStage
from train.stages.verifier import VerifierStage

STAGE_CLASSES: dict[str, type[Stage]] = {
    stage.name: stage
    for stage in (
        FaceDetectorStage,
        VerifierStage,
        LandmarkStage,
        SegmentationStage,
        OcclusionStage,
        TraitStage,
        SyntheticShapeStage,
        SyntheticAlbedoStage,
        SyntheticLightStage,
        RealImageStage,
        FineTuneStage,
        SamplerStage,
        HairStage,
        SideRefinerStage,
        CgofRedrawStage,
        CgofStage,
        FrameRefinerStage,
        FrameUpsamplerStage,
    )
}


def _parse_loss_weight(text: str) -> tuple[str, float]:
    name, weight = text.split("=")
    return name, float(weight)


def _build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("stage", choices=STAGE_CLASSES)
    parser.add_argument("--data", type=Path, default=Path("data"), help="the output directory of train.prepare")
    parser.add_argument("--out", type=Path, help="the run's output directory")
    parser.add_argument("--preset", choices=["compact", "paper", "gpu", "smoke"], default="compact")
    parser.add_argument("--init", type=Path, help="a weights directory to continue from")
    parser.add_argument(
        "--weights", type=Path, default=BUNDLED_WEIGHTS_DIRECTORY, help="the weights that the stage depends on"
    )
    parser.add_argument("--images", type=int, help="the run's length in images")
    parser.add_argument("--batch", type=int, help="images per step and process")
    parser.add_argument("--rate", type=float, help="the peak learning rate")
    parser.add_argument(
        "--term",
        action="append",
        default=[],
        type=_parse_loss_weight,
        metavar="LOSS=WEIGHT",
        help="0 disables the loss",
    )
    parser.add_argument(
        "--critic-from", type=float, help="the fraction of the run after which the discriminator is used"
    )
    parser.add_argument("--models", type=Path, help="the directory of the labeling networks, for the identity loss")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument(
        "--minutes", type=float, default=RunLimits.max_minutes, help="save and exit after this many minutes"
    )
    parser.add_argument(
        "--save-every", type=int, default=RunLimits.checkpoint_interval_images, help="images between checkpoints"
    )
    parser.add_argument("--workers", type=int, default=RunLimits.worker_count, help="processes that sample batches")
    return parser


def _resolve_preset(
    parser: argparse.ArgumentParser, args: argparse.Namespace, stored_settings: dict[str, Any], process_count: int
) -> Preset:
    """Return the preset that `args` selects, with the command line's overrides applied."""
    presets = STAGE_CLASSES[args.stage].presets
    if args.preset not in presets:
        parser.error(f"{args.stage} has no {args.preset} preset: --preset must be one of {', '.join(presets)}")
    preset = presets[args.preset]
    if stored_settings and "follows_paper" not in stored_settings and (preset.follows_paper or args.stage == "sampler"):
        # These presets have changed since release 0.3.0, whose runs finish as they started.
        stored_fields = {name: stored_settings.get(name, False) for name in vars(preset).keys() - {"network"}}
        loss_weights = dict.fromkeys(preset.terms, 0.0) | stored_fields["terms"]
        preset = replace(preset, **stored_fields | {"terms": loss_weights})
    elif preset.follows_paper and args.batch is None:  # the paper's batch is the total of all processes
        if preset.batch % process_count:
            parser.error(f"{process_count} processes cannot divide the paper's batch of {preset.batch}: pass --batch")
        preset = replace(preset, batch=preset.batch // process_count)
    if unknown_names := dict(args.term).keys() - preset.terms.keys():
        expected = ", ".join(preset.terms) or "none"
        parser.error(f"unknown loss {min(unknown_names)!r} in --term: this preset's weighted losses are {expected}")
    overrides = {
        key: value for key in ("images", "batch", "rate", "critic_from") if (value := getattr(args, key)) is not None
    }
    loss_weights = {name: weight for name, weight in (preset.terms | dict(args.term)).items() if weight}
    return replace(preset, terms=loss_weights, **overrides)


def _read_settings(path: Path, network_class: type[SerializableModule]) -> dict[str, Any]:
    settings = json.loads(path.read_bytes())
    return settings | {"network": migrate_config(network_class, settings["network"])}


def _configure_determinism(device: torch.device, seed: int) -> None:
    # Otherwise threads sum the gradients of indexed values in any order, and a resumed run differs.
    torch.use_deterministic_algorithms(device.type == "cpu")
    torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]
    torch.manual_seed(seed)


def main(argv: list[str] | None = None) -> None:
    parser = _build_parser()
    args = parser.parse_args(argv)
    # The frame networks' encoder blocks get no noise, so their noise scales get no gradient.
    ddp_options = DistributedDataParallelKwargs(find_unused_parameters=args.stage in FRAME_STAGE_NAMES)
    accelerator = Accelerator(kwargs_handlers=[ddp_options])
    cv2.setNumThreads(0)
    _configure_determinism(accelerator.device, args.seed)
    stage_class = STAGE_CLASSES[args.stage]
    network_class = stage_class.network_class
    run_directory = args.out or Path("runs") / args.stage
    settings_path = run_directory / "settings.json"
    stored_settings = _read_settings(settings_path, network_class) if list_checkpoints(run_directory) else {}
    preset = _resolve_preset(parser, args, stored_settings, accelerator.num_processes)
    if args.init:
        try:
            network = load_network(network_class, args.init)
        except WeightsError as error:
            parser.error(str(error))
        preset = replace(preset, network=network.config)
        progress = TrainingProgress(**read_metadata(network_class.name, args.init)["training"])
    else:
        network = network_class(**preset.network)
        progress = TrainingProgress()

    settings = {"stage": args.stage, "seed": args.seed, "processes": accelerator.num_processes, **asdict(preset)}
    if stored_settings and {"follows_paper": False} | stored_settings != settings:
        parser.error(
            f"{run_directory} was started with other settings (see {settings_path}): repeat them, or choose a new --out"
        )
    accelerator.wait_for_everyone()
    if accelerator.is_main_process and not list_checkpoints(run_directory):
        run_directory.mkdir(parents=True, exist_ok=True)
        settings_path.write_text(json.dumps(settings, indent=2), encoding="utf-8")

    launcher = f"accelerate launch --num_processes {accelerator.num_processes}"
    launcher += f" --mixed_precision {accelerator.mixed_precision}"
    record_command(network, "train.run", argv, launcher, images=preset.images)
    context = StageContext(accelerator, preset, args.models, args.weights)
    stage = stage_class(PreparedDataset(args.data), network, context)
    if not args.init:  # also when resuming, because a checkpoint holds only the trained submodules
        stage.initialize_network()
        if preset.pretrained:
            load_pretrained_resnet(network)
    limits = RunLimits(args.minutes, args.save_every, args.workers)
    train_stage(accelerator, stage, preset, run_directory, args.seed, limits, progress)
    accelerator.end_training()


if __name__ == "__main__":
    main()
