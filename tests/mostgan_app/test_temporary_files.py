"""The deletion of uploads and results."""

import os
import signal
import subprocess
import sys

import httpx
import pytest

from mostgan import MostGanError
from mostgan_app.tabs.temporary_files import OutputFile, delete_expired_files, get_upload_path
from tests.subprocesses import find_free_port

# The tabs use the editor only in their handlers.
SERVER_SCRIPT = "import sys; from mostgan_app.interface import serve_app; serve_app(None, int(sys.argv[1]))"


def test_old_files_are_deleted_except_for_outputs(tmp_path):
    for name in ("interrupted-upload", "hash/old.jpg", "hash/new.jpg", "outputs/session/clip.mp4"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
        if "new" not in name:
            os.utime(path, (0, 0))
    delete_expired_files(tmp_path, 3600)
    assert sorted(path.name for path in tmp_path.rglob("*") if path.is_file()) == ["clip.mp4", "new.jpg"]


def test_output_file_is_deleted_with_its_object():
    file = OutputFile("result.png")
    path = file.path
    path.touch()
    del file
    assert not path.parent.exists()


def test_file_that_was_not_uploaded_is_rejected(tmp_path):
    (tmp_path / "private.png").touch()
    with pytest.raises(MostGanError, match="does not have this upload"):
        get_upload_path({"path": str(tmp_path / "private.png")})


@pytest.mark.slow
@pytest.mark.skipif(os.name != "posix", reason="requires POSIX signals")
def test_uploads_are_deleted_on_termination_and_after_a_kill(tmp_path):
    def upload_and_signal(filename, signal_number):
        """Return the names of the uploads on disk just before the signal."""
        port = find_free_port()
        command = [sys.executable, "-uc", SERVER_SCRIPT, str(port)]
        environment = os.environ | {"GRADIO_TEMP_DIR": str(tmp_path)}
        with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as server:
            try:
                assert any("Running on" in line for line in server.stdout)
                url = f"http://127.0.0.1:{port}/gradio_api/upload"
                httpx.post(url, files={"files": (filename, b"photo")}, trust_env=False, timeout=None).raise_for_status()
                return [path.name for path in tmp_path.rglob("*.jpg")]
            finally:
                server.send_signal(signal_number)
                server.communicate()

    assert upload_and_signal("first.jpg", signal.SIGKILL) == ["first.jpg"]
    assert [path.stat().st_mode & 0o777 for path in tmp_path.glob("mostgan-app-*")] == [0o700]
    for signal_number in (signal.SIGTERM, signal.SIGHUP):
        assert upload_and_signal("second.jpg", signal_number) == ["second.jpg"]
        assert list(tmp_path.glob("mostgan-app-*")) == []
