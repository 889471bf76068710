"""Measure the speed of data preparation and of each training stage, through their commands. Results are discarded."""

import json
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.context import BenchmarkContext
from benchmarks.metrics import Metric
from train.run import STAGE_CLASSES

_TIMED_STEP_COUNT = 3  # preceded by as many warm-up steps
_MAX_ERROR_LENGTH = 500


def _time_module_seconds(module: str, *arguments: object) -> float:
    start = time.perf_counter()
    process = subprocess.run([sys.executable, "-m", module, *map(str, arguments)], capture_output=True, text=True)
    if process.returncode:
        error_text = process.stderr[-_MAX_ERROR_LENGTH:]
        raise SystemExit(f"{module} failed with exit status {process.returncode}: {error_text}")
    return time.perf_counter() - start


def measure_training_speed(context: BenchmarkContext) -> Iterator[Metric]:
    """Train the compact presets from the editor's weights. Accelerate's settings select the device and precision."""
    weights_directory = context.editor.weights_directory
    model_arguments = ["--models", context.evaluators.models_directory, "--weights", weights_directory]
    with tempfile.TemporaryDirectory() as directory:
        photo_directory, data_directory = Path(directory, "photos"), Path(directory, "data")
        photo_directory.mkdir()
        paths = context.list_photos("ffhq", "london", max_count=40) + context.list_photos("scenes", max_count=8)
        for index, path in enumerate(paths):
            shutil.copy(path, photo_directory / f"{index}{path.suffix}")
        for flags in ([], ["--portraits"]):
            arguments = [photo_directory, "--out", data_directory, *model_arguments, *flags]
            seconds = _time_module_seconds("train.prepare", *arguments)
            yield Metric(" ".join(["train.prepare", *flags]) + f", {len(paths)} photos (s)", seconds)

        for stage_name, stage_class in STAGE_CLASSES.items():
            run_directory = Path(directory, stage_name)
            image_count = _TIMED_STEP_COUNT * stage_class.presets["compact"].batch
            arguments = [stage_name, "--data", data_directory, "--out", run_directory, *model_arguments]
            arguments += ["--images", 2 * image_count, "--save-every", image_count, "--init", weights_directory]
            _time_module_seconds("train.run", *arguments)
            warm_up_record, final_record = map(json.loads, (run_directory / "log.jsonl").read_bytes().splitlines())
            seconds = final_record["seconds"] - warm_up_record["seconds"]
            yield Metric(f"train.run {stage_name} (images a second)", image_count / seconds)
