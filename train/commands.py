"""Build the command lines of the training steps, for `train.all` and for the Train tab's jobs."""

import argparse
import shlex
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

PERCEPTION_STAGE_NAMES = ("finder", "verifier", "landmarks", "masks", "occlusion", "traits")
FACE_STAGE_NAMES = ("synthetic-shape", "synthetic-albedo", "synthetic-light", "real", "finetune")
FRAME_STAGE_NAMES = ("frame_refiner", "frame_upsampler")
#: The preset that replaces "paper" for the stages that the papers do not describe.
_PAPER_PRESET_FALLBACKS = dict.fromkeys(PERCEPTION_STAGE_NAMES, "compact") | dict.fromkeys(FRAME_STAGE_NAMES, "gpu")
_RENDERED_PHOTO_COUNT = 3000
_SMOKE_RENDERED_PHOTO_COUNT = 4
_SMOKE_BAKE_OPTIONS = ("--heads", "100", "--renders", "6")


class PipelineStep(NamedTuple):
    name: str
    command: list[str]
    makes_weights: bool = True  # in OUT/`name`/weights


def _build_module_command(module: str, *arguments: str | Path, **options: Path | str | int | None) -> list[str]:
    """Return the command that runs `module`. Each of `options` that is not None becomes `--name value`."""
    command = [sys.executable, "-m", module, *map(str, arguments)]
    for name, value in options.items():
        if value is not None:
            command += [f"--{name.replace('_', '-')}", str(value)]
    return command


def build_prepare_command(
    photo_directories: Sequence[Path],
    models_directory: Path,
    data_directory: Path,
    weights_directory: Path | None = None,
) -> list[str]:
    """Return the `train.prepare` command. Without `weights_directory`, it uses the bundled weights."""
    return _build_module_command(
        "train.prepare", *photo_directories, models=models_directory, weights=weights_directory, out=data_directory
    )


def build_frames_command(
    photo_directories: Sequence[Path], data_directory: Path, weights_directory: Path | None = None
) -> list[str]:
    """Return the `train.frames` command. Without `weights_directory`, it uses the bundled weights."""
    return _build_module_command("train.frames", *photo_directories, out=data_directory, weights=weights_directory)


def build_stage_command(stage: str, launcher: str | None = None, **options: Path | str | int | None) -> list[str]:
    """Return the `train.run` command for `stage` with its flags `options`, started by `launcher` or by Accelerate."""
    prefix = shlex.split(launcher) if launcher else _build_module_command("accelerate.commands.launch")
    return prefix + _build_module_command("train.run", stage, **options)[1:]


def _build_stage_step(
    args: argparse.Namespace, stage: str, previous_step: str | None = None, name: str | None = None
) -> PipelineStep:
    """Return the step that trains `stage`, from the weights of `previous_step`. `name` defaults to `stage`."""
    name = name or stage
    command = build_stage_command(
        stage,
        args.launch,
        preset=_PAPER_PRESET_FALLBACKS.get(stage, "paper") if args.preset == "paper" else args.preset,
        data=args.out / "data",
        out=args.out / name,
        models=args.models,
        weights=args.out / "weights",
        init=args.out / previous_step / "weights" if previous_step else None,
    )
    return PipelineStep(name, command)


def _build_weights_step(
    args: argparse.Namespace, name: str, *arguments: str | Path, **options: Path | None
) -> PipelineStep:
    """Return the step that runs the module `train.NAME`, which derives its weights from those made so far."""
    command = _build_module_command(
        f"train.{name}", *arguments, **options, weights=args.out / "weights", out=args.out / name / "weights"
    )
    return PipelineStep(name, command)


def build_pipeline_steps(args: argparse.Namespace) -> Iterator[PipelineStep]:
    """Yield every step in order, for the arguments `args` of `train.all`."""
    data_directory, weights_directory = args.out / "data", args.out / "weights"
    is_smoke = args.preset == "smoke"
    prepare_command = build_prepare_command(args.photos, args.models, data_directory, weights_directory)
    bake_command = _build_module_command(
        "train.bake", models=args.models, data=data_directory, out=args.out / "head" / "weights"
    )
    yield PipelineStep("labels", [*prepare_command, "--labels-only"], makes_weights=False)
    yield PipelineStep("head", [*bake_command, *_SMOKE_BAKE_OPTIONS] if is_smoke else bake_command)
    yield PipelineStep("views", prepare_command, makes_weights=False)

    for stage in PERCEPTION_STAGE_NAMES:
        yield _build_stage_step(args, stage)
    yield _build_stage_step(args, "occlusion", "occlusion", "occlusion-clear")
    for stage, previous_stage in zip(FACE_STAGE_NAMES, (None, *FACE_STAGE_NAMES), strict=False):
        yield _build_stage_step(args, stage, previous_stage)
    for stage in ("sampler", "hair", "refiner"):
        yield _build_stage_step(args, stage)

    if args.sitters:
        yield _build_weights_step(args, "side_bank", args.sitters, models=args.models)
    if args.generated:
        yield _build_weights_step(args, "face_bank", *args.generated)
        yield _build_weights_step(args, "portrait_bank", *args.generated)

    yield PipelineStep("portraits", [*prepare_command, "--portraits"], makes_weights=False)
    if args.preset == "paper":
        yield _build_stage_step(args, "cgof")
    else:
        yield _build_stage_step(args, "cgof-redraw")
        yield _build_weights_step(args, "latents", args.out / "cgof-redraw" / "weights", data=data_directory)
        yield _build_stage_step(args, "cgof", "latents")

    # Networks of the smoke preset find no faces, so the bundled ones label and render its frames.
    frames_command = build_frames_command(args.photos, data_directory, None if is_smoke else weights_directory)
    rendered_photo_count = _SMOKE_RENDERED_PHOTO_COUNT if is_smoke else _RENDERED_PHOTO_COUNT
    yield PipelineStep("frames", frames_command, makes_weights=False)
    yield PipelineStep("renders", [*frames_command, "--renders", str(rendered_photo_count)], makes_weights=False)
    for stage in FRAME_STAGE_NAMES:
        yield _build_stage_step(args, stage)
