import shutil
import threading

import huggingface_hub
import numpy as np
import pytest
import torch
from face_alignment.detection.sfd.net_s3fd import s3fd
from PIL import Image

from mostgan import WeightsError
from mostgan.io.weights import BUNDLED_WEIGHTS_DIRECTORY
from mostgan.perception.detector import SFD_FILENAME, FaceDetector, load_available_detectors
from mostgan.perception.download import YUNET_FILENAME


def get_box_center(box):
    return box[0] + box[2] / 2, box[1] + box[3] / 2


@pytest.mark.parametrize("scale", [0.35, 1, 7])
def test_face_is_detected_at_any_scale(editor, astronaut, scale):
    (face,) = editor.analyze(astronaut.resize((int(512 * scale),) * 2)).faces
    assert get_box_center(face.box) == pytest.approx((224 * scale, 120 * scale), abs=14 * scale)
    assert abs(face.yaw) < 10


def test_face_filling_image_is_detected(editor, astronaut):
    assert len(editor.analyze(astronaut.crop((175, 70, 275, 175)).resize((900, 945))).faces) == 1


def test_faces_are_sorted_by_descending_size(editor, pair):
    portrait = editor.analyze(pair)
    assert [get_box_center(face.box)[0] < 500 for face in portrait.faces] == [True, False]
    assert portrait.find_nearest_face(790, 300) == 1


@pytest.mark.parametrize("size", [(1, 1), (3000, 2), (600, 400)])
def test_image_without_faces_has_no_detections(editor, no_face, size):
    assert editor.analyze(no_face.resize(size)).faces == ()


@pytest.fixture
def hub_requests(monkeypatch):
    """Mock an empty cache and an unresponsive Hub, and yield the arguments of each download request."""
    requests = []
    teardown_event = threading.Event()

    def block_download(*args, **_):
        requests.append(args)
        teardown_event.wait()
        raise ConnectionError("the mock Hub sent no response")

    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *_: None)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", block_download)
    monkeypatch.setattr("mostgan.perception.download.HUB_TIMEOUT_SECONDS", 0.2)
    yield requests
    teardown_event.set()


def test_offline_mode_sends_no_request(hub_requests):
    assert FaceDetector("auto", BUNDLED_WEIGHTS_DIRECTORY).name == "bundled"
    assert hub_requests == []
    with pytest.raises(WeightsError, match=YUNET_FILENAME):
        FaceDetector("yunet", BUNDLED_WEIGHTS_DIRECTORY)


def test_auto_falls_back_to_bundled_after_hub_timeout(hub_requests, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)
    assert FaceDetector("auto", BUNDLED_WEIGHTS_DIRECTORY).name == "bundled"
    assert hub_requests == [("opencv/face_detection_yunet", YUNET_FILENAME)]


def test_auto_loads_yunet_from_weights_directory(models, astronaut, tmp_path):
    shutil.copy(models / YUNET_FILENAME, tmp_path)
    detector = FaceDetector("auto", tmp_path)
    (box,) = detector(np.asarray(astronaut))
    assert detector.name == "yunet" and get_box_center(box) == pytest.approx((224, 120), abs=14)


def test_s3fd_loads_from_weights_directory(tmp_path):
    """The published weights are unavailable offline, so the test saves weights that detect no face."""
    weights = s3fd().state_dict()
    for key, value in weights.items():
        if key.endswith("conf.bias"):
            value[-1] = -1e4
    torch.save(weights, tmp_path / SFD_FILENAME)
    assert FaceDetector("sfd", tmp_path)(np.asarray(Image.new("RGB", (64, 64)))).shape == (0, 5)


def test_upright_only_detector_is_joined_by_the_shipped_one(tmp_path):
    """The metadata of release 0.3.0 has no `any_roll`."""
    shutil.copy(BUNDLED_WEIGHTS_DIRECTORY / "finder.safetensors", tmp_path)
    (tmp_path / "finder.json").write_text('{"format": 1, "config": {"blocks": [1, 1, 1], "widths": [64, 48]}}')
    detectors = load_available_detectors(FaceDetector("bundled", tmp_path), "bundled", tmp_path)
    assert [detector.detects_any_roll for detector in detectors] == [True, False]
