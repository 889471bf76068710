"""One training job of the Train tab: its child processes and their output files."""

import contextlib
import hashlib
import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import threading
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, NamedTuple

from mostgan import MostGanError
from mostgan.core.files import list_image_files, write_atomically
from mostgan.core.validation import validate_name
from mostgan.io.weights import BUNDLED_WEIGHTS_DIRECTORY
from train.commands import build_frames_command, build_prepare_command, build_stage_command
from train.loop import STOP_FILE_NAME
from train.run import STAGE_CLASSES
from train.stages.cgof_redraw import CgofRedrawStage
from train.stages.frame_refiner import FrameRefinerStage

_REPOSITORY_ROOT = Path(__file__).parents[1]
_OUTPUT_FILE_NAME = "output.txt"
_RECORD_FILE_NAME = "job.json"
_DIRECTORY_FIELDS = ("photos_directory", "models_directory")
#: Matches tqdm's "18/40 [00:10<00:12, 1.80image/s" and "... 2.5s/image".
_PROGRESS_BAR_PATTERN = re.compile(r"(\d+)/(\d+) \[[\d:]+<([\d:?]+), +[\d.?]+(?:s/)?([a-z]+)")
_OUTPUT_TAIL_BYTE_COUNT = 8000
_OUTPUT_TAIL_LINE_COUNT = 12
_CHECKPOINT_COUNT = 10  # of a short run
_MAX_IMAGES_PER_CHECKPOINT = 1000
_PROGRESS_KEYS = ("step", "images", "seconds")  # the keys of a log entry that are not losses


@dataclass(frozen=True)
class JobConfig:
    photos_directory: Path
    models_directory: Path
    stage: str
    preset: str
    image_count: int | None  # None for the preset's
    from_bundled_weights: bool

    def __post_init__(self) -> None:
        validate_name("stage", self.stage, tuple(STAGE_CLASSES))
        validate_name(f"preset of {self.stage}", self.preset, tuple(STAGE_CLASSES[self.stage].presets))
        if self.image_count is not None and self.image_count < 1:
            raise MostGanError(
                f"the number of images must be 1 or more, or empty for the preset's, got {self.image_count}"
            )


class _JobStep(NamedTuple):
    state: str  # of the job while `command` runs
    command: list[str]
    output_path: Path | None = None  # the step is skipped if this file exists


class RunProgress(NamedTuple):
    completed_count: int
    total_count: int
    unit: str  # such as "image"
    remaining_time_text: str  # such as "1:02:03", or "?" at the start


class TrainingRun:
    """The files of a job, which outlast the server."""

    def __init__(self, run_directory: Path) -> None:
        self.run_directory = run_directory
        record = json.loads((run_directory / _RECORD_FILE_NAME).read_bytes())
        self.data_directory = run_directory.with_name(record.pop("data_directory_name"))
        self.config = JobConfig(**record | {name: Path(record[name]) for name in _DIRECTORY_FIELDS})

    @classmethod
    def create_for_config(cls, config: JobConfig, runs_directory: Path) -> "TrainingRun":
        """Return the run of `config` with its present photos, which is a new run if either has changed."""
        photo_paths = (
            list_image_files(config.photos_directory, recursive=True) if config.photos_directory.is_dir() else []
        )
        if not photo_paths:
            raise MostGanError(f"{config.photos_directory} is not a directory of photos")
        data_directory_name = f"data-{_compute_short_hash([(path, path.stat().st_size) for path in photo_paths])}"
        run_key = [data_directory_name, config.preset, config.image_count, config.from_bundled_weights]
        run_directory = runs_directory / f"{config.stage}-{_compute_short_hash(run_key)}"
        run_directory.mkdir(parents=True, exist_ok=True)
        record = asdict(config) | {"data_directory_name": data_directory_name}
        write_atomically(run_directory / _RECORD_FILE_NAME, json.dumps(record, default=str).encode())
        return cls(run_directory)

    def read_progress(self) -> RunProgress | None:
        """Return the values of the last progress bar in the output, which counts only this run's images."""
        matches = _PROGRESS_BAR_PATTERN.findall(self.read_output_tail())
        if not matches:
            return None
        completed_text, total_text, remaining_time_text, unit = matches[-1]
        return RunProgress(int(completed_text), int(total_text), unit, remaining_time_text)

    def read_output_tail(self) -> str:
        """Return the last lines of the child processes' output, with only the latest state of each progress bar."""
        with contextlib.suppress(FileNotFoundError), (self.run_directory / _OUTPUT_FILE_NAME).open("rb") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - _OUTPUT_TAIL_BYTE_COUNT))
            lines = file.read().decode(errors="replace").split("\n")
            return "\n".join(line.rsplit("\r", 1)[-1] for line in lines[-_OUTPUT_TAIL_LINE_COUNT:])
        return ""

    def read_loss_history(self) -> list[dict[str, Any]]:
        """Return a row for each loss at each checkpoint. Its "share" is the loss over its first nonzero value."""
        log_path = self.run_directory / "log.jsonl"
        if not log_path.is_file():
            return []
        complete_lines = log_path.read_text("utf-8").split("\n")[:-1]
        entries = [json.loads(line) for line in complete_lines]
        first_values = {name: value for entry in reversed(entries) for name, value in entry.items() if value}
        return [
            {"images": entry["images"], "loss": name, "share": value / first_values[name]}
            for entry in entries
            for name, value in entry.items()
            if name in first_values and name not in _PROGRESS_KEYS
        ]

    def merge_with_bundled_weights(self) -> Path:
        """Copy the bundled weights, overwritten by this job's latest, into a new directory, and return that."""
        trained_directory = self.run_directory / "weights"
        tensor_paths = sorted(trained_directory.glob("*.safetensors"))
        if not tensor_paths or not tensor_paths[0].with_suffix(".json").is_file():
            raise MostGanError("this job has saved no weights yet")
        merged_directory = self.run_directory / f"with-shipped-{_compute_short_hash(tensor_paths[0].read_bytes())}"
        for source_directory in (BUNDLED_WEIGHTS_DIRECTORY, trained_directory):
            shutil.copytree(source_directory, merged_directory, dirs_exist_ok=True, ignore=shutil.ignore_patterns(".*"))
        return merged_directory


def list_training_runs(runs_directory: Path) -> list[TrainingRun]:
    """Return the runs in `runs_directory`, most recently changed first."""
    run_directories = [path.parent for path in runs_directory.glob(f"*/{_RECORD_FILE_NAME}")]
    return [TrainingRun(path) for path in sorted(run_directories, key=lambda path: -path.stat().st_mtime_ns)]


class TrainingJob(TrainingRun):
    """Starts or resumes the run in `run_directory`, in a background thread."""

    def __init__(self, run_directory: Path) -> None:
        super().__init__(run_directory)
        self.state = "preparing"
        self._stop_requested = False
        self._process: subprocess.Popen[bytes] | None = None
        (self.run_directory / STOP_FILE_NAME).unlink(missing_ok=True)
        self._thread = threading.Thread(target=self._run_steps, daemon=True)
        self._thread.start()

    @property
    def is_running(self) -> bool:
        return self._thread.is_alive()

    def _build_preparation_steps(self) -> list[_JobStep]:
        stage_class, photo_directories = STAGE_CLASSES[self.config.stage], [self.config.photos_directory]
        if issubclass(stage_class, FrameRefinerStage):
            return [_JobStep("preparing", build_frames_command(photo_directories, self.data_directory))]
        command = build_prepare_command(photo_directories, self.config.models_directory, self.data_directory)
        steps = [_JobStep("preparing", command, self.data_directory / "priors.safetensors")]
        if issubclass(stage_class, CgofRedrawStage):
            steps.append(_JobStep("preparing", [*command, "--portraits"], self.data_directory / "portraits.npy"))
        return steps

    def _build_training_step(self) -> _JobStep:
        config = self.config
        image_count = config.image_count or STAGE_CLASSES[config.stage].presets[config.preset].images
        command = build_stage_command(
            config.stage,
            preset=config.preset,
            data=self.data_directory,
            out=self.run_directory,
            models=config.models_directory,
            images=image_count,
            save_every=min(_MAX_IMAGES_PER_CHECKPOINT, image_count // _CHECKPOINT_COUNT + 1),
            init=BUNDLED_WEIGHTS_DIRECTORY if config.from_bundled_weights else None,
        )
        return _JobStep("training", command)

    def _run_steps(self) -> None:
        with (self.run_directory / _OUTPUT_FILE_NAME).open("ab", 0) as output:
            for step in [*self._build_preparation_steps(), self._build_training_step()]:
                if self._stop_requested or (step.output_path and step.output_path.exists()):
                    continue
                self.state = step.state
                output.write(os.fsencode(shlex.join(step.command) + "\n"))
                self._process = subprocess.Popen(
                    step.command, cwd=_REPOSITORY_ROOT, stdout=output, stderr=output, start_new_session=True
                )
                if self._process.wait() and not self._stop_requested:
                    self.state = "failed"
                    return
        self.state = "stopped" if self._stop_requested else "finished"

    def request_stop(self) -> None:
        """Stop training after a checkpoint, or immediately on a second call. Preparation stops without loss."""
        should_terminate = self._stop_requested or self.state == "preparing"
        self._stop_requested = True
        if not self.is_running:
            return
        self.state = "stopping"
        write_atomically(self.run_directory / STOP_FILE_NAME, b"")
        if should_terminate and self._process:
            with contextlib.suppress(ProcessLookupError):
                if os.name == "posix":
                    os.killpg(self._process.pid, signal.SIGTERM)
                else:
                    self._process.terminate()


def _compute_short_hash(value: object) -> str:
    return hashlib.sha256(value if isinstance(value, bytes) else ascii(value).encode()).hexdigest()[:8]
