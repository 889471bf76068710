"""Convergence of the smoke presets, and single steps of the paper presets."""

from dataclasses import asdict

import numpy as np
import pytest
import torch

from cgof.model import FieldModel
from mostgan.io.weights import BUNDLED_WEIGHTS_DIRECTORY
from tests.train.smoke_runs import train_smoke_preset
from train import run
from train.stages.cgof import CGOF_PAPER_LOSS_WEIGHTS


@pytest.fixture
def recorded_outputs(monkeypatch):
    """A list that receives each report's network and losses. Nothing is saved, since a checkpoint takes 1 GB."""
    outputs = []

    def record_outputs(stage, network, run_directory, progress, losses):
        outputs.append((stage.network, losses))

    monkeypatch.setattr("train.loop._save_checkpoint", lambda *_: None)
    monkeypatch.setattr("train.loop._write_run_outputs", record_outputs)
    return outputs


@pytest.mark.parametrize(
    ("stage", "loss_name"),
    [
        ("masks", "entropy"),
        ("landmarks", "anchors"),
        pytest.param("finder", "miss", marks=pytest.mark.slow),
        pytest.param("occlusion", "entropy", marks=pytest.mark.slow),
        pytest.param("finetune", "absolute", marks=pytest.mark.slow),
        pytest.param("sampler", "light", marks=pytest.mark.slow),
        pytest.param("cgof-redraw", "matte", marks=pytest.mark.slow),
    ],
)
def test_training_decreases_loss(stage, loss_name, data_directory, tmp_path):
    # Each log record averages different photos. The stages whose loss varies most between them need more.
    images_per_record = {"finetune": 200, "occlusion": 240}.get(stage, 40)
    arguments = f"--images {3 * images_per_record} --save-every {images_per_record} --rate 3e-3"
    records = train_smoke_preset(stage, data_directory, tmp_path, *arguments.split())
    assert records[-1][loss_name] < 0.9 * records[0][loss_name]


@pytest.mark.slow
def test_real_paper_preset_trains_one_step_of_equation_14(data_directory, recorded_outputs, tmp_path, monkeypatch):
    monkeypatch.setattr(run, "load_pretrained_resnet", lambda _: None)
    arguments = "real --preset paper --images 2 --batch 2 --term identity=0"
    run.main([*arguments.split(), "--data", str(data_directory), "--out", str(tmp_path)])
    ((network, losses),) = recorded_outputs
    assert {"image", "landmarks", "albedo", "light", "code", "adversarial", "critic"} <= set(losses)
    assert np.isfinite(list(losses.values())).all()
    assert network.albedo_generator.to_rgb[-1].any()
    assert network.shape_generator.convs[-1].weight.any()


@pytest.mark.slow
def test_cgof_paper_preset_trains_with_every_loss_of_table_1(data_directory, recorded_outputs, tmp_path):
    run.main(
        ["cgof", "--preset=paper", "--images=1", "--batch=1", "--data", str(data_directory), "--out", str(tmp_path)]
    )
    ((network, losses),) = recorded_outputs
    assert set(losses) == {*CGOF_PAPER_LOSS_WEIGHTS, "critic", "background"}  # the last is logged, and has no weight
    assert np.isfinite(list(losses.values())).all()
    torch.manual_seed(0)
    initial_network = FieldModel(**network.config)
    for initial, trained in zip(initial_network.parameters(), network.parameters(), strict=True):
        assert not torch.equal(initial, trained)


@pytest.mark.parametrize(
    ("stage", "expected_rates"),
    [
        ("synthetic-albedo", {"albedo_encoder": 1e-4, "albedo_generator": 2e-3, "tone_head": 2e-3}),
        ("finetune", dict.fromkeys(["albedo_encoder", "albedo_generator", "tone_head", "light_encoder"], 1e-5)),
    ],
)
def test_paper_preset_uses_adam_at_published_rates(stage, expected_rates, data_directory, tmp_path, monkeypatch):
    started_runs = []
    monkeypatch.setattr(run, "train_stage", lambda _, stage, preset, *__: started_runs.append((stage, preset)))
    arguments = [stage, "--preset", "paper", "--init", str(BUNDLED_WEIGHTS_DIRECTORY)]
    arguments += ["--term", "identity=0"] * (stage == "finetune")
    run.main([*arguments, "--data", str(data_directory), "--out", str(tmp_path)])
    ((started_stage, preset),) = started_runs
    rates = {name: preset.rate * scale for name, scale in started_stage.learning_rate_multipliers.items()}
    assert rates == pytest.approx(expected_rates)
    assert started_stage.optimizer_config.weight_decay == 0 and started_stage.optimizer_config.constant_learning_rate


def resolve_cgof_paper_preset(process_count, stored_settings):
    parser = run._build_parser()
    return run._resolve_preset(parser, parser.parse_args(["cgof", "--preset=paper"]), stored_settings, process_count)


def test_processes_divide_paper_batch():
    assert [resolve_cgof_paper_preset(count, {}).batch for count in (1, 8)] == [64, 8]
    assert resolve_cgof_paper_preset(1, {}).terms == CGOF_PAPER_LOSS_WEIGHTS
    with pytest.raises(SystemExit):
        resolve_cgof_paper_preset(3, {})


def test_paper_run_of_release_0_3_0_keeps_its_settings():
    settings = asdict(resolve_cgof_paper_preset(1, {})) | {"batch": 8, "terms": {"adversarial": 1, "pose": 15}}
    del settings["follows_paper"]
    assert asdict(resolve_cgof_paper_preset(2, settings)) == settings | {"follows_paper": False}


@pytest.mark.slow
def test_refiner_paper_preset_discriminates_images(data_directory, recorded_outputs, tmp_path, monkeypatch):
    monkeypatch.setattr("train.objectives.perceptual.load_vgg_stages", lambda _: torch.nn.ModuleList([torch.nn.Tanh()]))
    arguments = ["refiner", "--preset=paper", "--images=1", "--batch=1"]
    run.main([*arguments, "--data", str(data_directory), "--out", str(tmp_path)])
    ((_, losses),) = recorded_outputs
    assert {"perceptual", "adversarial", "critic"} <= set(losses)
    assert np.isfinite(list(losses.values())).all()
