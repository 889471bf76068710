"""Train all weights from photos. Run the same command again to resume.

python -m train.all PHOTOS... --models MODELS [--out runs] [--launch "accelerate launch --mixed_precision bf16"]
"""

import argparse
import shlex
import shutil
import subprocess
from pathlib import Path

from mostgan.core.files import list_image_files, write_atomically
from train.commands import PipelineStep, build_pipeline_steps
from train.loop import STOP_FILE_NAME
from train.model_files import TRAINING_FILE_NAMES


def _format_step(step: PipelineStep, output_directory: Path) -> str:
    """Return one line of POSIX shell that does what `_run_step` does."""
    commands = [step.command]
    if step.makes_weights:
        commands.append(["cp", "-R", "--", f"{output_directory / step.name}/weights/.", f"{output_directory}/weights"])
    commands.append(["touch", "--", str(_get_completion_marker(step, output_directory))])
    return "; ".join(map(shlex.join, commands))


def _get_completion_marker(step: PipelineStep, output_directory: Path) -> Path:
    return output_directory / f"{step.name}.done"


def _run_step(step: PipelineStep, output_directory: Path) -> None:
    """Run `step`, merge its weights into `output_directory`/weights, and mark it as complete."""
    print(shlex.join(step.command), flush=True)
    if exit_status := subprocess.run(step.command).returncode:
        raise SystemExit(f"the {step.name} step failed with status {exit_status}; run this command again to resume")
    if (output_directory / step.name / STOP_FILE_NAME).exists():
        raise SystemExit(f"the {step.name} step was stopped; remove its {STOP_FILE_NAME} file to resume")
    if step.makes_weights:
        shutil.copytree(output_directory / step.name / "weights", output_directory / "weights", dirs_exist_ok=True)
    write_atomically(_get_completion_marker(step, output_directory), b"")


def _list_input_errors(args: argparse.Namespace) -> list[str]:
    """Return a message for each input that would make a step fail."""
    directories = [*args.photos, *(args.generated or [])]
    if args.sitters:
        from train.side_bank import SITTER_DIRECTORY_NAMES  # imports the labeling networks' runtimes

        directories += [args.sitters / name for name in SITTER_DIRECTORY_NAMES]
    errors = [f"found no photos in {path}" for path in directories if not list_image_files(path, recursive=True)]
    if missing_names := [name for name in TRAINING_FILE_NAMES if not (args.models / name).is_file()]:
        errors.append(f"--models {args.models} lacks {', '.join(missing_names)}: run python -m train.fetch")
    if args.launch and not shutil.which(program := next(iter(shlex.split(args.launch)), "")):
        errors.append(f"--launch starts {program!r}, which is not on PATH")
    return errors


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("photos", type=Path, nargs="+", help="directories, searched recursively")
    parser.add_argument("--models", type=Path, required=True, help="the directory of the labeling networks")
    parser.add_argument("--sitters", type=Path, help="for train.side_bank; without it the bundled bank is used")
    parser.add_argument("--generated", type=Path, nargs="+", help="synthetic faces only, for the other two banks")
    parser.add_argument("--out", type=Path, default=Path("runs"), help="the weights are written to OUT/weights")
    parser.add_argument("--preset", choices=["compact", "paper", "smoke"], default="compact")
    parser.add_argument("--launch", help="the launcher of each stage (default: accelerate launch)")
    parser.add_argument("--dry-run", action="store_true", help="check the inputs, and print the remaining steps for sh")
    args = parser.parse_args(argv)

    if errors := _list_input_errors(args):
        parser.error("; ".join(errors))
    recipe = repr([args.preset, *(str(path.resolve()) for path in args.photos)])
    recipe_path = args.out / "recipe.txt"
    if recipe_path.exists() and recipe_path.read_text("utf-8") != recipe:
        parser.error(
            f"{args.out} was started with other photos or another preset (see {recipe_path}): choose a new --out"
        )
    steps = [step for step in build_pipeline_steps(args) if not _get_completion_marker(step, args.out).exists()]
    if args.dry_run:
        print("set -e", shlex.join(["mkdir", "-p", "--", str(args.out / "weights")]), sep="\n")
        print(*(_format_step(step, args.out) for step in steps), sep="\n")
        return
    args.out.mkdir(parents=True, exist_ok=True)
    write_atomically(recipe_path, recipe.encode())
    for step in steps:
        _run_step(step, args.out)


if __name__ == "__main__":
    main()
