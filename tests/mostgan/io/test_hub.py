"""The Hub's errors, from a server on loopback. The root conftest sets HF_HUB_OFFLINE for this process."""

import pytest

from mostgan import Editor, WeightsError
from tests.fake_hub import REPOSITORY_ID, FakeHubHandler, serve_fake_hub

DOWNLOAD_CALL = f"download_snapshot({REPOSITORY_ID!r}, None, ['*.json'])"
UPLOAD_CALL = f"upload_files({REPOSITORY_ID!r}, {{}}, False, 'space', space_sdk='gradio')"


def test_unreachable_hub_raises_weights_error():
    with pytest.raises(WeightsError, match="could not be reached"):
        Editor.load("someone/uncached")


@pytest.mark.parametrize(
    ("call", "status", "error_code", "expected_message"),
    [
        (DOWNLOAD_CALL, 403, "GatedRepo", "it is gated"),
        (DOWNLOAD_CALL, 404, "RevisionNotFound", "no such revision"),
        (UPLOAD_CALL, 402, "", "--hardware zero-a10g"),
        (UPLOAD_CALL, 401, "", "hf auth login"),
    ],
)
def test_hub_error_becomes_advice(call, status, error_code, expected_message, tmp_path, monkeypatch):
    def send_error(handler):
        handler.rfile.read(int(handler.headers.get("Content-Length", 0)))
        handler.send_content({"error": "refused"}, status, X_Error_Code=error_code)

    for method in ("do_GET", "do_HEAD", "do_POST"):
        monkeypatch.setattr(FakeHubHandler, method, send_error)
    with serve_fake_hub(tmp_path) as hub:
        (tmp_path / "call_hub.py").write_text(f"from mostgan.io import hub\nhub.{call}")
        monkeypatch.setenv("PYTHONPATH", str(tmp_path))
        result = hub.run_module("call_hub")
    assert expected_message in result.stderr.splitlines()[-1]
