"""A fake Hugging Face Hub on loopback. No test uses the real Hub."""

import base64
import hashlib
import json
import os
import subprocess
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlparse

from tests.subprocesses import REPOSITORY_ROOT

REPOSITORY_ID = "someone/faces"
_COMMIT_HASH = "1" * 40


class FakeHubHandler(BaseHTTPRequestHandler):
    def send_content(self, content, status=200, **headers):
        body = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for key, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(key.replace("_", "-"), str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def do_POST(self):
        hub = self.server
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if self.path == "/api/repos/create":
            hub.create_request = json.loads(body)
            prefix = "spaces/" if hub.create_request.get("type") == "space" else ""
            self.send_content({"url": f"{hub.url}/{prefix}{REPOSITORY_ID}"})
        elif "/preupload/" in self.path:
            paths = [file["path"] for file in json.loads(body)["files"]]
            entries = [{"path": path, "uploadMode": "regular", "shouldIgnore": False} for path in paths]
            self.send_content({"files": entries})
        elif "/commit/" in self.path:
            files = [line["value"] for line in map(json.loads, body.splitlines()) if line["key"] == "file"]
            hub.files |= {file["path"]: base64.b64decode(file["content"]) for file in files}
            commit_url = f"{hub.url}/{REPOSITORY_ID}/commit/{_COMMIT_HASH}"
            self.send_content({"commitUrl": commit_url, "commitOid": _COMMIT_HASH})
        else:
            self.send_content({})

    def do_GET(self):
        path = urlparse(self.path).path
        files = self.server.files
        if self.server.repository_id not in path:
            self.send_content({"error": "Repository not found"}, 404, X_Error_Code="RepoNotFound")
        elif "/resolve/" in path:
            name = path.rsplit("/", 1)[1]
            self.server.downloaded_names.add(name)
            etag = f'"{hashlib.sha1(files[name]).hexdigest()}"'
            self.send_content(files[name], ETag=etag, X_Repo_Commit=_COMMIT_HASH)
        elif "/tree/" in path:
            entries = [
                {"type": "file", "path": name, "size": len(content), "oid": hashlib.sha1(content).hexdigest()}
                for name, content in files.items()
            ]
            self.send_content(entries)
        else:
            siblings = [{"rfilename": name} for name in files]
            self.send_content({"id": REPOSITORY_ID, "sha": _COMMIT_HASH, "siblings": siblings})

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


class FakeHub(ThreadingHTTPServer):
    """A server that holds the one repository `repository_id`, and records uploads and downloads."""

    def __init__(self, cache_directory):
        super().__init__(("127.0.0.1", 0), FakeHubHandler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.cache_directory = cache_directory
        self.repository_id = REPOSITORY_ID
        self.create_request = {}
        self.files = {}
        self.downloaded_names = set()

    @property
    def is_repository_private(self):
        return self.create_request.get("private") or self.create_request.get("visibility") == "private"

    def get_client_environment(self):
        """Return the environment variables of a subprocess whose Hub endpoint is this server."""
        return {key: value for key, value in os.environ.items() if not key.startswith("HF_")} | {
            "HF_ENDPOINT": self.url,
            "HF_HOME": str(self.cache_directory),
            "HF_TOKEN": "test",
            "NO_PROXY": "127.0.0.1",
        }

    def run_module(self, *arguments):
        """Run `python -m` with `arguments` as a client of this server."""
        command, environment = [sys.executable, "-m", *arguments], self.get_client_environment()
        return subprocess.run(command, env=environment, capture_output=True, text=True, cwd=REPOSITORY_ROOT)


@contextmanager
def serve_fake_hub(cache_directory):
    """Yield a running `FakeHub` whose clients cache their downloads in `cache_directory`."""
    with FakeHub(cache_directory) as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        try:
            yield hub
        finally:
            hub.shutdown()
