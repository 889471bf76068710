"""`mostgan sample`."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from cgof import Control, Person
from mostgan.io.weights import BUNDLED_WEIGHTS_DIRECTORY
from mostgan_app.cli import main


def test_seed_reproduces_image_in_another_process(generator, tmp_path):
    command = [sys.executable, "-m", "mostgan_app", "sample", "-o", tmp_path / "a.png", "--device", "cpu"]
    subprocess.run(command, check=True)
    expected = generator.render(generator.person(0)).image
    assert abs(np.asarray(Image.open(tmp_path / "a.png"), int) - expected).max() <= 1
    assert expected.size == (512, 512)
    assert [path.name for path in tmp_path.iterdir()] == ["a.png"]


def test_count_writes_consecutive_seeds_with_reproducible_parameters(generator, tmp_path):
    arguments = "sample --seed 7 --count 2 --yaw 20 --expression smile=0.5 --shape jaw_width=1 --device cpu -o"
    assert main([*arguments.split(), str(tmp_path)]) == 0
    expected_names = [f"seed-00000{seed}.{suffix}" for seed in (7, 8) for suffix in ("json", "png")]
    assert sorted(path.name for path in tmp_path.iterdir()) == expected_names
    record = json.loads((tmp_path / "seed-000008.json").read_bytes())
    reproduced = generator.render(Person(record["latent"]), Control(**record["control"]))
    assert record["seed"] == 8
    assert np.array_equal(record["latent"], generator.person(8).latent)
    assert np.array_equal(Image.open(tmp_path / "seed-000008.png"), reproduced.image)
    assert np.allclose(record["landmarks"], reproduced.landmarks, atol=0.01)


def test_labeled_views_resume_and_extend_one_index(generator, tmp_path, capsys):
    arguments = [
        *["sample", "--labels", "--views", "2", "--yaw=-50:50", "--size", "256", "--device", "cpu", "-o"],
        str(tmp_path),
    ]
    assert main(arguments) == 0
    contents = {path.name: path.read_bytes() for path in tmp_path.iterdir()}
    for name in ("seed-000000-view01.png", "metadata.jsonl"):  # as after a kill between a sample's two files
        (tmp_path / name).unlink()
    assert main(arguments) == 0
    assert capsys.readouterr().out.count("already done") == 1
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == contents

    assert main([*arguments, "--seed", "1", "--expression", "smile=0.2:1"]) == 0
    rows = [json.loads(line) for line in (tmp_path / "metadata.jsonl").read_bytes().splitlines()]
    assert [(row["seed"], row["view"], row["expression_smile"] > 0) for row in rows] == [
        (seed, view, seed == 1) for seed in (0, 1) for view in (0, 1)
    ]
    with np.load(tmp_path / rows[3]["labels_path"]) as labels:
        assert labels["yaw"] == rows[3]["yaw"] > 0
        control = Control(**json.loads(str(labels["metadata"]))["control"])
        reproduced = generator.render(Person(labels["latent"]), control, 256)
    assert np.array_equal(Image.open(tmp_path / rows[3]["file_name"]), reproduced.image)


def test_index_of_another_dataset_is_not_replaced(tmp_path, capsys):
    (tmp_path / "metadata.jsonl").write_bytes(b'{"file_name": "cat.png"}\n')
    assert main(["sample", "--labels", "-o", str(tmp_path)]) == 2
    assert "metadata.jsonl describes other files" in capsys.readouterr().err
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b'{"file_name": "cat.png"}\n']


@pytest.mark.parametrize(
    "arguments",
    [
        *("--count 0", "--count 2 -o a.png", "--count 100001", "--take shape", "--yaw 100", "--device nowhere"),
        *("--yaw=9:1", "--views 0", "--views 2 --yaw 5", "--views 2 -o a.png", "--labels --format mp4"),
    ],
)
def test_invalid_arguments_print_one_error_line_and_write_nothing(arguments, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main(["sample", "-o", "out", *arguments.split()]) == 2
    assert capsys.readouterr().err.count("\n") == 1
    assert not list(tmp_path.iterdir())


def test_truncated_cgof_weights_are_reported(tmp_path, capsys):
    weights_directory = tmp_path / "weights"
    shutil.copytree(BUNDLED_WEIGHTS_DIRECTORY, weights_directory)
    weights_path = weights_directory / "cgof.safetensors"
    weights_path.write_bytes(weights_path.read_bytes()[:5000])
    assert main(["sample", "-o", str(tmp_path / "a.png"), "--weights", str(weights_directory)]) == 2
    assert "cgof weights" in capsys.readouterr().err
