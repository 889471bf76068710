"""List image files, and write files atomically."""

import os
import secrets
from pathlib import Path

from mostgan.core.errors import PhotoError

IMAGE_SUFFIXES = frozenset([
    ".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".webp", ".heic", ".heif", ".hif", ".avif", ".tif", ".tiff",
    ".bmp", ".gif",
])  # fmt: skip


def list_image_files(directory: Path, recursive: bool = False) -> list[Path]:
    """Return the images in `directory`, sorted, without hidden files such as macOS's `._` sidecars."""
    paths = directory.rglob("*") if recursive else directory.iterdir()
    return sorted(
        path
        for path in paths
        if path.suffix.lower() in IMAGE_SUFFIXES and not path.name.startswith(".") and path.is_file()
    )


def write_atomically(path: Path, content: bytes) -> None:
    """Write `content` to a temporary file and rename it to `path`, so that a failure preserves the old file."""
    temporary_path = path.with_name(f".{secrets.token_hex(8)}.partial")
    try:
        try:
            _write_via_anonymous_file(temporary_path, content)
        except (AttributeError, OSError):  # O_TMPFILE needs Linux and a file system that supports it
            temporary_path.write_bytes(content)
        os.replace(temporary_path, path)
    finally:
        temporary_path.unlink(missing_ok=True)


def _write_via_anonymous_file(path: Path, content: bytes) -> None:
    """Link the file to `path` only once it is complete, so that a killed process leaves no partial file."""
    descriptor = os.open(path.parent, os.O_TMPFILE | os.O_WRONLY, 0o666)
    try:
        anonymous_path = Path(f"/proc/self/fd/{descriptor}")
        anonymous_path.write_bytes(content)
        os.link(anonymous_path, path, src_dir_fd=descriptor)  # with `src_dir_fd`, Python follows the symlink
    finally:
        os.close(descriptor)


def save_bytes(content: bytes, path: Path, overwrite: bool) -> None:
    """Write `content` to `path` atomically, creating its directory. Raise `PhotoError` on failure."""
    if not overwrite and os.path.lexists(path):
        raise PhotoError(f"{path} already exists")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, content)
    except (OSError, ValueError) as error:
        raise PhotoError(f"cannot write {path}: {getattr(error, 'strerror', None) or error}") from None
