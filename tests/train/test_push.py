"""Uploading weights to a fake Hub, and loading them from it."""

import shutil

import pytest

from mostgan import Editor, WeightsError
from mostgan.io.weights import BUNDLED_WEIGHTS_DIRECTORY, save_network
from mostgan.networks.sampler import FaceSampler
from tests.fake_hub import REPOSITORY_ID, serve_fake_hub
from train.push import collect_upload_files


@pytest.fixture
def hub(tmp_path):
    with serve_fake_hub(tmp_path / "home") as server:
        yield server


@pytest.mark.slow
def test_pushed_weights_load_by_repository_id(hub, closeup, tmp_path):
    push_result = hub.run_module("train.push", REPOSITORY_ID)
    assert push_result.returncode == 0, push_result.stderr
    assert hub.is_repository_private
    assert set(hub.files) == {path.name for path in BUNDLED_WEIGHTS_DIRECTORY.iterdir() if path.is_file()}
    assert hub.files["face.safetensors"] == (BUNDLED_WEIGHTS_DIRECTORY / "face.safetensors").read_bytes()
    assert all(word in hub.files["README.md"].decode() for word in ("cc-by-nc-sa-4.0", "FFHQ", "PSNR", "Limits"))

    hub.files["untrusted.bin"] = b"a pickle"
    photo_path = tmp_path / "me.png"
    closeup.save(photo_path)
    load_result = hub.run_module(
        "mostgan_app", "inspect", photo_path, "--finder", "bundled", "--weights", REPOSITORY_ID
    )
    assert load_result.returncode == 0, load_result.stderr
    assert "1 face" in load_result.stdout, load_result.stderr
    assert "untrusted.bin" not in hub.downloaded_names
    assert "face.safetensors" in hub.downloaded_names

    missing_result = hub.run_module("mostgan_app", "inspect", photo_path, "--weights", "no/such")
    assert missing_result.returncode == 2
    assert missing_result.stderr.count("\n") == 1
    assert "no such model" in missing_result.stderr


def test_weights_without_cgof_can_be_pushed_and_loaded(tmp_path):
    shutil.copytree(BUNDLED_WEIGHTS_DIRECTORY, tmp_path, dirs_exist_ok=True, ignore=shutil.ignore_patterns("cgof.*"))
    assert "face.json" in collect_upload_files(tmp_path)
    assert Editor.load(tmp_path, "bundled").weights_directory == tmp_path


def test_retrained_upload_omits_released_metrics_and_unrelated_files(tmp_path):
    shutil.copytree(BUNDLED_WEIGHTS_DIRECTORY, tmp_path, dirs_exist_ok=True)
    save_network(FaceSampler(2, 8), tmp_path, {"images": 7})
    (tmp_path / "holiday.jpg").write_bytes(b"private")
    files = collect_upload_files(tmp_path)
    model_card = files["README.md"].decode()
    assert "sampler.safetensors" in model_card
    assert "'images': 7" in model_card
    assert "PSNR" not in model_card
    assert "holiday.jpg" not in files


def test_missing_network_fails_push_and_load(tmp_path):
    shutil.copytree(BUNDLED_WEIGHTS_DIRECTORY, tmp_path, dirs_exist_ok=True)
    (tmp_path / "face.safetensors").unlink()
    for read_weights in (collect_upload_files, Editor.load):
        with pytest.raises(WeightsError, match="no face weights"):
            read_weights(tmp_path)
