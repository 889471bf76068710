"""`train.all`."""

import subprocess
import sys

import pytest

from train import all as all_stages
from train.commands import PipelineStep
from train.model_files import TRAINING_FILE_NAMES
from train.run import STAGE_CLASSES

ARGUMENTS = ["my photos", "--models", "models"]
# Write the weights file OUT/NAME/weights/NAME, which lists the weights that were merged before.
STEP_SCRIPT = """
import pathlib, sys
out, name = pathlib.Path(sys.argv[1]), sys.argv[2]
(out / name / "weights").mkdir(parents=True)
(out / name / "weights" / name).write_text(" ".join(path.name for path in out.glob("weights/*")))
"""


@pytest.fixture(autouse=True)
def create_inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for path in (tmp_path / "my photos" / "a.jpg", *(tmp_path / "models" / name for name in TRAINING_FILE_NAMES)):
        path.parent.mkdir(exist_ok=True)
        path.touch()


def test_dry_run_prints_every_stage_and_writes_nothing(tmp_path, capsys):
    all_stages.main([*ARGUMENTS, "--out", "out", "--dry-run"])
    commands = capsys.readouterr().out.splitlines()
    stages = [command.split("train.run ")[1].split()[0] for command in commands if "train.run" in command]
    assert list(dict.fromkeys(stages)) == list(STAGE_CLASSES) and stages.count("occlusion") == 2
    assert "train.prepare 'my photos'" in commands[2]
    assert not (tmp_path / "out").exists()


def test_dry_run_reports_every_missing_input(tmp_path, capsys):
    (tmp_path / "models" / "mobilefacenet.onnx").unlink()
    with pytest.raises(SystemExit):
        all_stages.main(
            ["typo", *ARGUMENTS, "--sitters", "my photos", "--launch", "no-such-launcher -n 2", "--dry-run"]
        )
    stdout, stderr = capsys.readouterr()
    assert not stdout
    assert all(text in stderr for text in ("no photos in typo", "neutral_front", "mobilefacenet", "no-such-launcher"))


def test_replayed_dry_run_equals_run(tmp_path, monkeypatch, capsys):
    def build_steps(args):
        for name in ("first", "second"):
            yield PipelineStep(name, [sys.executable, "-c", STEP_SCRIPT, str(args.out), name])

    monkeypatch.setattr(all_stages, "build_pipeline_steps", build_steps)
    all_stages.main([*ARGUMENTS, "--out", "it's $replayed", "--dry-run"])
    subprocess.run(["sh", "-c", capsys.readouterr().out], check=True)
    all_stages.main([*ARGUMENTS, "--out", "direct"])
    for directory in (tmp_path / "it's $replayed", tmp_path / "direct"):
        assert {path.name: path.read_text() for path in directory.glob("weights/*")} == {"first": "", "second": "first"}
        assert len(list(directory.glob("*.done"))) == 2
