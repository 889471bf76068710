"""The Ray Data example, on a local Ray in a network namespace that has only loopback."""

import importlib.util
import os
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from mostgan import Edit
from tests.subprocesses import REPOSITORY_ROOT

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not importlib.util.find_spec("ray") or sys.platform != "linux", reason="needs Ray and Linux"),
]

ISOLATION_PREFIX = ["unshare", "--net", "--map-root-user", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]


def run_example(home_directory, *arguments):
    # Without this file, Ray queries the cloud providers' metadata servers even if usage statistics are disabled.
    (home_directory / "ray_bootstrap_config.yaml").write_text("{}")
    environment = os.environ | {
        "HOME": str(home_directory),
        "PYTHONPATH": str(REPOSITORY_ROOT),
        "RAY_ADDRESS": "local",
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # the node's address is then 127.0.0.1
    }
    command = [*ISOLATION_PREFIX, sys.executable, REPOSITORY_ROOT / "examples" / "edit_with_ray.py", *arguments]
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=600)


def test_example_matches_library_and_continues_after_failure(editor, portrait, closeup, no_face, tmp_path):
    if subprocess.run([*ISOLATION_PREFIX, "true"], capture_output=True).returncode:
        pytest.skip("needs a network namespace and `ip`")
    (tmp_path / "in" / "nested").mkdir(parents=True)
    no_face.save(tmp_path / "in" / "cup.png")
    closeup.save(tmp_path / "in" / "nested" / "me.png")
    edit = Edit(yaw=15)
    edit.save(tmp_path / "edit.json")
    result = run_example(tmp_path, tmp_path / "in", tmp_path / "edit.json", tmp_path / "out")
    assert result.returncode == 1, result.stderr
    assert "cup.png: no face found" in result.stderr
    (output_path,) = (tmp_path / "out").rglob("*.png")
    assert output_path == tmp_path / "out" / "nested" / "me.png.png"
    assert np.abs(np.int16(Image.open(output_path)) - np.int16(editor.edit(portrait, edit))).mean() < 0.1
