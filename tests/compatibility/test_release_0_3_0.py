import json
import re
import shlex
import shutil
from pathlib import Path

import pytest
from PIL import Image

from mostgan_app.cli import main

EXAMPLES = Path(__file__).with_name("examples_0_3_0.txt").read_text(encoding="utf-8")
PYTHON_BLOCKS = re.findall(r"```python\n(.*?)```", EXAMPLES, re.DOTALL)
COMMANDS = re.findall(r"^mostgan (.*)$", EXAMPLES, re.MULTILINE)
LOOK = {"frontal": 1, "expression": {"neutral": 1, "smile": 0.4}, "light_preset": "soft"}


@pytest.fixture(autouse=True)
def example_files(tmp_path, monkeypatch, closeup, stranger, pair):
    monkeypatch.chdir(tmp_path)
    closeup.resize((256, 256)).save("me.jpg")
    stranger.resize((256, 256)).save("other.jpg")
    for name in ("group.jpg", "group.heic"):
        pair.resize((500, 256)).save(name)
    Path("holiday").mkdir()
    shutil.copy("me.jpg", "holiday")
    Path("look.json").write_text(json.dumps(LOOK), encoding="utf-8")


def test_library_examples_run():
    namespace = {}
    for block in PYTHON_BLOCKS:
        Path("turned.png").unlink(missing_ok=True)
        exec(block, namespace)
    assert namespace["image"].shape == (256, 256, 1) and namespace["image"].max() > 0.5
    assert len(namespace["crowd"].faces) >= 3 and Path("light.mp4").stat().st_size > 1000
    with Image.open("face.png") as sample:
        assert sample.size == namespace["sample"].image.size


@pytest.mark.slow
@pytest.mark.parametrize("command", COMMANDS)
def test_command_example_runs(command, capsys):
    """Only the amount of work is reduced: the last value of a flag takes effect."""
    arguments = shlex.split(command)
    arguments += ["--count", "2"] * ("--count" in arguments)
    arguments += ["--frames", "2"] * (arguments[0] == "animate")
    assert main(arguments) == 0
    if "-o" in arguments:
        output = Path(arguments[arguments.index("-o") + 1])
        assert any(output.iterdir()) if output.is_dir() else output.stat().st_size > 1000
    else:
        (face,) = json.loads(capsys.readouterr().out)["faces"]
        assert set(face) == {"box", "yaw", "pitch", "roll", "score"}
