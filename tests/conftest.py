import os
from pathlib import Path

os.environ["HF_HUB_OFFLINE"] = "1"  # tests make no network requests
if "PYTEST_XDIST_WORKER" in os.environ:
    os.environ["OMP_NUM_THREADS"] = "1"  # the workers already occupy every core

import numpy as np  # noqa: E402
import pytest  # noqa: E402
import torch  # noqa: E402
from PIL import Image  # noqa: E402
from skimage import data  # noqa: E402

import cgof  # noqa: E402
import mostgan  # noqa: E402


@pytest.fixture(autouse=True)
def restore_default_algorithms():
    """Training in this process must not change how later tests compute."""
    yield
    torch.use_deterministic_algorithms(False)


@pytest.fixture(scope="session")
def editor():
    return mostgan.Editor.load(finder="bundled", device="cpu")


@pytest.fixture(scope="session")
def generator():
    return cgof.Generator.load(device="cpu")


@pytest.fixture(autouse=True)
def isolate_cache_directory(tmp_path_factory, monkeypatch):
    """A batch's journal must not outlive its test."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))


@pytest.fixture(scope="session")
def astronaut():
    """NASA's portrait of Eileen Collins, which is in the public domain."""
    return Image.fromarray(data.astronaut())


@pytest.fixture(scope="session")
def closeup(astronaut):
    return astronaut.crop((100, 0, 356, 256)).resize((512, 512), Image.Resampling.LANCZOS)


@pytest.fixture(scope="session")
def portrait(editor, closeup):
    return editor.analyze(closeup)


@pytest.fixture(scope="session")
def pair(closeup):
    """Two faces; the larger one is on the left."""
    image = Image.new("RGB", (1000, 512), (190, 185, 175))
    image.paste(closeup, (0, 0))
    image.paste(closeup.resize((400, 400)).transpose(Image.Transpose.FLIP_LEFT_RIGHT), (600, 112))
    return image


@pytest.fixture(scope="session")
def no_face():
    return Image.fromarray(np.asarray(data.coffee()))


@pytest.fixture(scope="session")
def models():
    """The labeling networks, which are not part of the project."""
    directory = Path(os.environ.get("MOSTGAN_MODELS", Path(__file__).parents[2] / "shared" / "models"))
    if not directory.is_dir():
        pytest.skip("set MOSTGAN_MODELS to the directory of labeling networks")
    return directory


@pytest.fixture(scope="session")
def stranger(editor, closeup):
    """The close-up with an anonymized face."""
    return editor.anonymize(closeup, 1)
