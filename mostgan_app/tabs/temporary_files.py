"""The app's private temporary directory, which holds Gradio's uploads and the sessions' output files."""

import atexit
import contextlib
import functools
import os
import shutil
import tempfile
import time
import weakref
from pathlib import Path
from typing import Any
from urllib.parse import quote

from filelock import FileLock, Timeout

from mostgan import MostGanError

_DIRECTORY_PREFIX = "mostgan-app-"
_LOCK_FILE_NAME = "lock"
_CACHE_DIRECTORY_NAME = "cache"  # created after the lock is acquired
_OUTPUT_DIRECTORY_NAME = "outputs"


@functools.cache
def get_cache_directory() -> Path:
    """Return this process's private directory, which the first call creates and makes Gradio's cache.

    It is deleted at exit. If the process is killed, the next one deletes it.
    """
    parent_directory = Path(os.environ.get("GRADIO_TEMP_DIR") or tempfile.gettempdir()).resolve()
    parent_directory.mkdir(parents=True, exist_ok=True)
    _delete_orphaned_directories(parent_directory)
    directory = Path(tempfile.mkdtemp(prefix=_DIRECTORY_PREFIX, dir=parent_directory))
    lock = FileLock(directory / _LOCK_FILE_NAME, thread_local=False)
    lock.acquire()
    atexit.register(shutil.rmtree, directory, ignore_errors=True)
    atexit.register(lock.release)
    cache_directory = directory / _CACHE_DIRECTORY_NAME
    (cache_directory / _OUTPUT_DIRECTORY_NAME).mkdir(parents=True)
    os.environ["GRADIO_TEMP_DIR"] = str(cache_directory)
    return cache_directory


def _delete_orphaned_directories(parent_directory: Path) -> None:
    """Delete the private directories in `parent_directory` whose lock no process holds."""
    for directory in parent_directory.glob(f"{_DIRECTORY_PREFIX}*"):
        with contextlib.suppress(Timeout, OSError):  # in use, or another user's
            if (directory / _CACHE_DIRECTORY_NAME).is_dir() and not directory.is_symlink():
                lock = FileLock(directory / _LOCK_FILE_NAME)
                lock.acquire(timeout=0)
                lock.release()
                shutil.rmtree(directory)


def delete_expired_files(cache_directory: Path, max_age_seconds: float) -> None:
    """Delete what is older than `max_age_seconds`, including interrupted uploads, but no `OutputFile`."""
    output_directory = cache_directory / _OUTPUT_DIRECTORY_NAME
    for parent, directory_names, filenames in os.walk(cache_directory, topdown=False):
        for path in (Path(parent, name) for name in [*filenames, *directory_names]):
            with contextlib.suppress(OSError):  # already deleted, or a directory that is not empty
                if not path.is_relative_to(output_directory) and time.time() - path.stat().st_mtime > max_age_seconds:
                    (path.rmdir if path.is_dir() else path.unlink)()


def get_upload_path(file_data: dict[str, Any]) -> str:
    """Return the path in `file_data`, the browser's value of a file component. It must be an uploaded file."""
    path = Path(file_data["path"]).resolve()
    if not (path.is_relative_to(get_cache_directory()) and path.is_file()):
        raise MostGanError("The server does not have this upload. Choose the file again.")
    return str(path)


class OutputFile:
    """A `path` to write a result to. The browser can fetch it until this object is garbage-collected."""

    def __init__(self, filename: str) -> None:
        directory = tempfile.mkdtemp(dir=get_cache_directory() / _OUTPUT_DIRECTORY_NAME)
        weakref.finalize(self, shutil.rmtree, directory, ignore_errors=True)
        self.path = Path(directory, filename)

    def to_file_data(self) -> dict[str, Any]:
        """Return the browser's value of a component, such as `gr.Video`, that shows this file."""
        url = f"gradio_api/file={quote(self.path.as_posix())}"
        return {"path": str(self.path), "url": url, "orig_name": self.path.name, "meta": {"_type": "gradio.FileData"}}
