"""`train.fetch`, against a server on loopback."""

import functools
import hashlib
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
import torch

from train import fetch
from train.model_files import PUBLISHED_FILES, RECOGNIZER_CHECKPOINT_NAME, RECOGNIZER_FILE_NAME, PublishedFile


class QuietHandler(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


@pytest.fixture
def publish_file(tmp_path, monkeypatch):
    """Return a function that serves a file, and lists it for `train.fetch` in place of the publishers' files."""
    directory = tmp_path / "server"
    directory.mkdir()
    monkeypatch.setattr(fetch, "PUBLISHED_FILES", {})
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(QuietHandler, directory=directory)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()

        def add_file(name, content):
            (directory / name).write_bytes(content)
            url = f"http://127.0.0.1:{server.server_port}/{name}"
            fetch.PUBLISHED_FILES[name] = PublishedFile(url, hashlib.sha256(content).hexdigest())
            return directory / name

        yield add_file
        server.shutdown()


def test_only_verified_files_are_written_and_rerun_completes(publish_file, tmp_path, capsys):
    publish_file("altered", b"original").write_bytes(b"altered")
    publish_file("missing", b"late").unlink()
    good_path = publish_file("good", b"weights")
    assert fetch.main([str(tmp_path / "models")]) == 1
    assert [path.name for path in (tmp_path / "models").iterdir()] == ["good"]
    altered_error, missing_error = capsys.readouterr().err.splitlines()
    assert "SHA-256" in altered_error and "404" in missing_error

    good_path.unlink()
    publish_file("altered", b"original")
    publish_file("missing", b"late")
    assert fetch.main([str(tmp_path / "models")]) == 0
    (tmp_path / "models" / "good").write_bytes(b"the user's own")
    assert fetch.main([str(tmp_path / "models")]) == 1
    assert (tmp_path / "models" / "good").read_bytes() == b"the user's own"


def test_mirror_replaces_publishers(publish_file, tmp_path):
    publish_file("good", b"weights")
    url, sha256 = fetch.PUBLISHED_FILES["good"]
    fetch.PUBLISHED_FILES["good"] = PublishedFile(f"{url}-moved", sha256)
    assert fetch.main([str(tmp_path / "models"), "--mirror", url.removesuffix("good")]) == 0


def test_hashes_match_the_networks_that_labeled_the_data(models):
    for name in PUBLISHED_FILES.keys() - {RECOGNIZER_CHECKPOINT_NAME}:
        assert hashlib.sha256((models / name).read_bytes()).hexdigest() == PUBLISHED_FILES[name].sha256


def make_equivalent_checkpoint(graph):
    """Return a state with the publisher's keys and random batch norms, which folds to the convolutions of `graph`."""
    from onnx import numpy_helper

    keys = [("conv1.0", "conv1.1"), ("dw_conv.depthwise", "dw_conv.bn1"), ("dw_conv.pointwise", "dw_conv.bn2")]
    for prefix in (f"features.{index}.conv" for index in range(15)):
        keys += [(f"{prefix}.{conv}", f"{prefix}.{norm}") for conv, norm in [("0.0", "0.1"), ("1.0", "1.1"), "23"]]
    keys += [("conv2.0", "conv2.1"), ("gdconv.depthwise", "gdconv.bn"), ("conv3", "bn")]
    tensors = {tensor.name: torch.tensor(numpy_helper.to_array(tensor)) for tensor in graph.initializer}
    state = {}
    for (conv_key, norm_key), node in zip(keys, [node for node in graph.node if node.op_type == "Conv"], strict=True):
        weight, bias = tensors[node.input[1]], tensors[node.input[2]]
        mean, variance, scale, conv_bias = 0.5 + torch.rand(4, len(bias))
        gain = scale / (variance + 1e-5).sqrt()
        if conv_key == "conv3":
            state["conv3.bias"] = conv_bias
        shift = bias + gain * (mean - state.get(f"{conv_key}.bias", 0))
        state[f"{conv_key}.weight"] = weight / gain[:, None, None, None]
        norm_state = {"running_mean": mean, "running_var": variance, "weight": scale, "bias": shift}
        state |= {f"{norm_key}.{name}": values for name, values in norm_state.items()}
    return state


def test_converted_recognizer_matches_reference(publish_file, models, closeup, tmp_path):
    onnx = pytest.importorskip("onnx")
    from train.datasets.teachers import create_onnx_session
    from train.objectives.identity import FaceRecognizer

    torch.save(make_equivalent_checkpoint(onnx.load(models / RECOGNIZER_FILE_NAME).graph), tmp_path / "state.pt")
    publish_file(RECOGNIZER_CHECKPOINT_NAME, (tmp_path / "state.pt").read_bytes())
    assert fetch.main([str(tmp_path / "models")]) == 0
    image = np.float32(closeup.resize((112, 112))).transpose(2, 0, 1)[None] / 64 - 2
    expected, actual = (
        create_onnx_session(directory / RECOGNIZER_FILE_NAME).run(None, {"input0": image})[0]
        for directory in (models, tmp_path / "models")
    )
    assert actual == pytest.approx(expected, abs=1e-3)
    differentiable_output = FaceRecognizer(tmp_path / "models").network(torch.from_numpy(image))
    assert differentiable_output.detach().numpy() == pytest.approx(expected, abs=1e-3)
