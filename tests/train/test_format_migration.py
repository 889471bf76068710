import json
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from mostgan.hair.generator import HairGenerator
from mostgan.io.weights import BUNDLED_WEIGHTS_DIRECTORY, load_network, read_metadata, save_network
from train import run

#: Release 0.3.0 wrote this with `train.run hair --preset smoke`, and stopped after step 11 of 12.
FORMAT_1_RUN = Path(__file__).parents[1] / "compatibility" / "format_1_run"
NETWORK_CLASSES = {stage.network_class.name: stage.network_class for stage in run.STAGE_CLASSES.values()}


@pytest.mark.parametrize(
    ("name", "directory"),
    [("hair", FORMAT_1_RUN / "weights"), *((name, BUNDLED_WEIGHTS_DIRECTORY) for name in NETWORK_CLASSES)],
)
def test_stored_weights_survive_a_round_trip_through_the_current_format(name, directory, tmp_path):
    save_network(load_network(NETWORK_CLASSES[name], directory), tmp_path, {})
    load_network(NETWORK_CLASSES[name], tmp_path)
    stored, saved = (load_file(path / f"{name}.safetensors") for path in (directory, tmp_path))
    stored_bytes, saved_bytes = (sorted(t.numpy().tobytes() for t in state.values()) for state in (stored, saved))
    assert stored_bytes == saved_bytes and read_metadata(name, tmp_path)["format"] == 2


def test_format_1_keys_map_to_their_parameters():
    stored, network = (
        load_file(FORMAT_1_RUN / "weights" / "hair.safetensors"),
        load_network(HairGenerator, FORMAT_1_RUN / "weights"),
    )
    assert read_metadata("hair", FORMAT_1_RUN / "weights")["format"] == 1 and network.config["code_size"] == 4
    assert torch.equal(network.stem.weight, stored["first.weight"].float())
    assert torch.equal(network.mask_prior, stored["masks"].float())


def test_format_1_checkpoint_resumes(data_directory, tmp_path):
    run_directory = shutil.copytree(FORMAT_1_RUN, tmp_path / "run")
    run.main(["hair", "--preset", "smoke", "--data", str(data_directory), "--out", str(run_directory)])
    log = [json.loads(line) for line in (run_directory / "log.jsonl").read_text(encoding="utf-8").splitlines()]
    assert [entry["step"] for entry in log[-2:]] == [11, 12]
    before, after = (load_network(HairGenerator, path / "weights") for path in (FORMAT_1_RUN, run_directory))
    assert torch.equal(after.mask_prior, before.mask_prior)
    assert all(torch.allclose(*pair, atol=2e-3) for pair in zip(before.parameters(), after.parameters(), strict=True))
    optimizer = torch.load(run_directory / "checkpoint-000000012" / "optimizer.bin")
    assert {int(state["step"]) for state in optimizer["state"].values()} == {12}
