"""Helpers that train a stage with its smoke preset."""

import json

import pytest
from safetensors.torch import load_file

from train import run


def train_smoke_preset(stage, data_directory, run_directory, *extra_arguments):
    """Train `stage` in this process, and return the records of the log in `run_directory`."""
    run.main([stage, "--preset", "smoke", "--data", str(data_directory), "--out", str(run_directory), *extra_arguments])
    return [json.loads(line) for line in (run_directory / "log.jsonl").read_text().splitlines()]


def load_run_tensors(stage, run_directory):
    """Return the tensors that a run of `stage` saved in `run_directory`."""
    return load_file(run_directory / "weights" / f"{run.STAGE_CLASSES[stage].network_class.name}.safetensors")


def parametrize_stages(slow_stages):
    """Return a mark that parametrizes `stage` over all stages, and marks `slow_stages` as slow."""
    parameters = [
        pytest.param(stage, marks=pytest.mark.slow if stage in slow_stages else ()) for stage in run.STAGE_CLASSES
    ]
    return pytest.mark.parametrize("stage", parameters)
