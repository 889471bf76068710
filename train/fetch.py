"""Download the labeling and judging networks from their publishers, check their hashes, and convert MobileFaceNet.

python -m train.fetch MODELS [--mirror URL]
"""

import argparse
import hashlib
import http.client
import sys
import urllib.request
from pathlib import Path

from mostgan.core.errors import MostGanError
from mostgan.core.files import save_bytes
from train.model_files import PUBLISHED_FILES, RECOGNIZER_CHECKPOINT_NAME, RECOGNIZER_FILE_NAME

_TIMEOUT_SECONDS = 60
_MAX_FILE_BYTES = 1 << 24  # four times the largest file


def _validate_digest(content: bytes, expected_sha256: str, origin: str) -> None:
    if (sha256 := hashlib.sha256(content).hexdigest()) != expected_sha256:
        raise MostGanError(f"{origin} has the SHA-256 {sha256}, expected {expected_sha256}")


def _fetch_file(url: str, sha256: str, path: Path) -> None:
    """Download `url` to `path`. An existing file is checked, and never replaced."""
    if path.exists():
        _validate_digest(path.read_bytes(), sha256, "the existing file, which must be deleted first,")
        return
    try:
        with urllib.request.urlopen(url, timeout=_TIMEOUT_SECONDS) as response:
            content = response.read(_MAX_FILE_BYTES)
    except (OSError, ValueError, http.client.HTTPException) as error:
        raise MostGanError(f"cannot download {url}: {error}") from None
    _validate_digest(content, sha256, url)
    save_bytes(content, path, overwrite=False)


def _convert_recognizer(directory: Path) -> None:
    import torch

    from train.recognizer_conversion import convert_mobilefacenet

    state = torch.load(directory / RECOGNIZER_CHECKPOINT_NAME, "cpu", weights_only=True)
    save_bytes(convert_mobilefacenet(state).SerializeToString(), directory / RECOGNIZER_FILE_NAME, overwrite=False)


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models", type=Path, help="the output directory, which other commands take as --models")
    parser.add_argument("--mirror", metavar="URL", help="download URL/NAME instead; the hashes still apply")
    args = parser.parse_args(argv)
    exit_status = 0
    for name, (url, sha256) in PUBLISHED_FILES.items():
        try:
            _fetch_file(f"{args.mirror.rstrip('/')}/{name}" if args.mirror else url, sha256, args.models / name)
            if name == RECOGNIZER_CHECKPOINT_NAME and not (args.models / RECOGNIZER_FILE_NAME).exists():
                _convert_recognizer(args.models)
        except (MostGanError, OSError) as error:
            print(f"{name}: {error}", file=sys.stderr)
            exit_status = 1
        else:
            print(f"{name}: verified")
    return exit_status


if __name__ == "__main__":
    sys.exit(main())
