"""Resuming from checkpoints."""

import pytest
import torch

from tests.train.smoke_runs import load_run_tensors, parametrize_stages, train_smoke_preset

SLOW_STAGES = {
    "finder",
    "verifier",
    "landmarks",
    "occlusion",
    "traits",
    "synthetic-albedo",
    "real",
    "finetune",
    "sampler",
    "cgof-redraw",
    "cgof",
    "frame_refiner",
}


@parametrize_stages(SLOW_STAGES)
def test_resumed_run_matches_uninterrupted_run(stage, data_directory, tmp_path):
    uninterrupted_directory = tmp_path / "uninterrupted"
    resumed_directory = tmp_path / "resumed"
    train_smoke_preset(stage, data_directory, uninterrupted_directory)
    assert train_smoke_preset(stage, data_directory, resumed_directory, "--minutes", "0")[-1]["step"] == 1
    assert train_smoke_preset(stage, data_directory, resumed_directory)[-1]["step"] == 12
    expected_tensors = load_run_tensors(stage, uninterrupted_directory)
    resumed_tensors = load_run_tensors(stage, resumed_directory)
    assert all(torch.equal(expected_tensors[key], resumed_tensors[key]) for key in expected_tensors)
    assert (resumed_directory / "samples.jpg").is_file()


def test_resume_rejects_changed_settings(data_directory, tmp_path):
    train_smoke_preset("masks", data_directory, tmp_path, "--minutes", "0")
    with pytest.raises(SystemExit):
        train_smoke_preset("masks", data_directory, tmp_path, "--rate", "0.1")
