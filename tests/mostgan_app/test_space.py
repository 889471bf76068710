"""The Space that `mostgan publish` builds and uploads, run outside the checkout."""

import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest
from gradio_client import Client
from huggingface_hub import SpaceCard

from mostgan.io.weights import BUNDLED_WEIGHTS_DIRECTORY, save_network
from mostgan.networks.sampler import FaceSampler
from mostgan_app.cli import main
from mostgan_app.space import collect_space_files
from tests.fake_hub import REPOSITORY_ID, serve_fake_hub
from tests.subprocesses import find_free_port

pytestmark = pytest.mark.slow

# Like ZeroGPU, the fake `spaces.GPU` pickles the arguments and the result.
FAKE_SPACES_MODULE = """
import pickle

def GPU(duration):
    def decorate(function):
        def call_with_gpu(*arguments):
            result = pickle.loads(pickle.dumps(function(*pickle.loads(pickle.dumps(arguments)))))
            print(f"allocated a GPU for {duration(*arguments)} s", flush=True)
            return result
        return call_with_gpu
    return decorate
"""
# Shorten turntables to 2 frames, print the path that `cgof` was imported from, and start the app.
LAUNCH_SCRIPT = """
import cgof.generator
cgof.generator.Generator.turntable.__defaults__ = (None, 2, 512, True)
print(cgof.generator.__file__)
import app
"""


@pytest.fixture(scope="module")
def space_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("space")
    assert main(["publish", "--folder", str(directory)]) == 0
    return directory


def test_space_directory_contains_only_runtime_files(space_directory):
    expected_names = "LICENSE README.md app.py cgof mostgan mostgan_app packages.txt requirements.txt"
    assert sorted(path.name for path in space_directory.iterdir()) == expected_names.split()
    card = SpaceCard.load(space_directory / "README.md").data
    assert (card.sdk, card.python_version, card.app_file) == ("gradio", "3.12", "app.py")
    requirements = (space_directory / "requirements.txt").read_text()
    assert "torch==2.8.0" in requirements.split() and "torch>" not in requirements
    assert "spaces" not in requirements
    assert main(["publish", "--folder", str(space_directory)]) == 2
    assert main(["publish"]) == 2


def test_space_starts_and_allocates_zero_gpu_once_per_turntable(space_directory, tmp_path):
    (tmp_path / "spaces.py").write_text(FAKE_SPACES_MODULE)
    port = find_free_port()
    environment = os.environ | {"GRADIO_SERVER_PORT": str(port), "SPACES_ZERO_GPU": "true", "PYTHONPATH": str(tmp_path)}
    log_path = tmp_path / "log"
    with log_path.open("w") as log_file:
        command = [sys.executable, "-uc", LAUNCH_SCRIPT]
        server = subprocess.Popen(command, cwd=space_directory, env=environment, stdout=log_file)
    try:
        while "Running on" not in log_path.read_text():
            assert server.poll() is None
            time.sleep(0.2)
        client = Client(f"http://127.0.0.1:{port}", verbose=False, analytics_enabled=False, download_files=tmp_path)
        assert Path(client.predict(format="mp4", api_name="/sample")[0]).read_bytes()[4:8] == b"ftyp"
    finally:
        server.kill()
    assert log_path.read_text().startswith(str(space_directory))
    assert log_path.read_text().count("allocated a GPU for 19 s") == 1


def test_publish_creates_private_space(tmp_path):
    with serve_fake_hub(tmp_path) as hub:
        result = hub.run_module("mostgan_app", "publish", REPOSITORY_ID, "--hardware", "zero-a10g")
    assert result.returncode == 0, result.stderr
    request = hub.create_request
    assert (request["type"], request["sdk"], request["hardware"]) == ("space", "gradio", "zero-a10g")
    assert hub.is_repository_private
    assert {"app.py", "cgof/model.py", "mostgan/weights/cgof.safetensors"} <= set(hub.files)


def test_retrained_weights_without_cgof_get_their_own_card(tmp_path):
    shutil.copytree(BUNDLED_WEIGHTS_DIRECTORY, tmp_path, dirs_exist_ok=True, ignore=shutil.ignore_patterns("cgof.*"))
    sampler = FaceSampler(2, 8)
    sampler.training_commands.append("python -m train.run sampler --out 'a|b'")
    save_network(sampler, tmp_path, {"images": 7})
    files = collect_space_files(tmp_path)
    model_card = files["mostgan/weights/README.md"].decode()
    assert "differ from the released weights: `sampler.safetensors`." in model_card
    assert "`python -m train.run sampler --out 'a\\|b'`" in model_card
    assert "mostgan/weights/cgof.json" not in files
