"""The conditions under which the app includes the Train tab."""

import gradio as gr
import pytest

from mostgan import MostGanError
from mostgan_app.interface import build_app
from mostgan_app.tabs.train import TrainTab
from train.job import JobConfig, TrainingRun


def get_tab_labels(app):
    return {block.label for block in app.blocks.values() if block.get_block_name() == "tabitem"}


def test_train_tab_is_opt_in_and_adds_no_endpoints(editor):
    training_app = build_app(editor, include_train_tab=True)
    default_app = build_app(editor)
    assert "Train" in get_tab_labels(training_app)
    assert "Train" not in get_tab_labels(default_app)
    assert training_app.get_api_info()["named_endpoints"].keys() == default_app.get_api_info()["named_endpoints"].keys()


def test_earlier_run_is_offered_with_its_progress(astronaut, tmp_path):
    astronaut.save(tmp_path / "a.png")
    run = TrainingRun.create_for_config(JobConfig(tmp_path, tmp_path, "masks", "smoke", 40, True), tmp_path / "runs")
    (run.run_directory / "output.txt").write_text("18/40 [00:36<00:44,  2.00s/image]")
    with gr.Blocks(analytics_enabled=False) as app:
        tab = TrainTab(app, print, tmp_path / "runs")
    run_name = tab.list_runs()["value"]
    assert tab.report_progress(run_name)[0].startswith("masks: not running, 18 of 40 images, time left 00:44")
    with pytest.raises(MostGanError, match="choose an earlier one"):
        tab.resume_run("../other")


@pytest.mark.parametrize(("variable", "value"), [("SPACE_ID", "someone/app"), ("GRADIO_SERVER_NAME", "0.0.0.0")])
def test_train_tab_requires_loopback(editor, monkeypatch, variable, value):
    monkeypatch.setenv(variable, value)
    with pytest.raises(MostGanError, match="only on loopback"):
        build_app(editor, include_train_tab=True)
