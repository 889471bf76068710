"""`train.run --init`, from the bundled weights."""

import pytest
import torch

from mostgan.io.weights import BUNDLED_WEIGHTS_DIRECTORY, load_network, read_metadata
from mostgan.networks.model import FaceModel
from tests.train.smoke_runs import parametrize_stages, train_smoke_preset
from train.run import STAGE_CLASSES

INIT_ARGUMENTS = ("--init", str(BUNDLED_WEIGHTS_DIRECTORY))


@parametrize_stages(slow_stages={"cgof", "frame_refiner"})
def test_stage_continues_from_bundled_weights(stage, data_directory, tmp_path):
    arguments = [*INIT_ARGUMENTS, "--images", "2", "--batch", "2", "--rate", "1e-6"]
    train_smoke_preset(stage, data_directory, tmp_path, *arguments)
    network_class = STAGE_CLASSES[stage].network_class
    initial_network = load_network(network_class, BUNDLED_WEIGHTS_DIRECTORY)
    trained_network = load_network(network_class, tmp_path / "weights")
    for initial, trained in zip(initial_network.parameters(), trained_network.parameters(), strict=True):
        assert torch.allclose(initial, trained, atol=3e-3)
    initial_image_count = read_metadata(network_class.name, BUNDLED_WEIGHTS_DIRECTORY)["training"]["images"]
    assert read_metadata(network_class.name, tmp_path / "weights")["training"]["images"] == initial_image_count + 2


@pytest.mark.parametrize("stage", ["synthetic-shape", "synthetic-albedo", "synthetic-light", "finetune"])
def test_stage_updates_only_its_trainable_submodules(stage, data_directory, tmp_path):
    train_smoke_preset(stage, data_directory, tmp_path, *INIT_ARGUMENTS, "--images", "4", "--rate", "1e-3")
    # `load_network` migrates the tensor keys, so the two states are comparable in any weights format.
    initial_state = load_network(FaceModel, BUNDLED_WEIGHTS_DIRECTORY).state_dict()
    trained_state = load_network(FaceModel, tmp_path / "weights").state_dict()
    changed_keys = [key for key in initial_state if not torch.equal(initial_state[key], trained_state[key])]
    assert {key.split(".")[0] for key in changed_keys} == set(STAGE_CLASSES[stage].learning_rate_multipliers)


def test_weights_record_each_command_without_private_paths(data_directory, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    train_smoke_preset("masks", data_directory, tmp_path / "first run", "--images=2")
    train_smoke_preset("masks", data_directory, tmp_path / "second", "--init", "first run/weights")
    prefix = "accelerate launch --num_processes 1 --mixed_precision no -m train.run masks --preset smoke"
    image_count = STAGE_CLASSES["masks"].presets["smoke"].images
    assert read_metadata("masks", tmp_path / "second" / "weights")["commands"] == [
        f"{prefix} --data {data_directory.name} --out 'first run' --images 2",
        f"{prefix} --data {data_directory.name} --out second --init 'first run/weights' --images {image_count}",
    ]
