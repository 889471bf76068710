"""Locate the YuNet weights, or download them from the Hub with a timeout."""

import contextlib
import threading
from pathlib import Path

YUNET_REPOSITORY = "opencv/face_detection_yunet"
YUNET_FILENAME = "face_detection_yunet_2023mar.onnx"
HUB_TIMEOUT_SECONDS = 3.0


def fetch_yunet_weights(weights_directory: Path) -> Path | None:
    """Return the file in `weights_directory`, else in the Hub's cache, else downloaded before the timeout, or None."""
    if (weights_directory / YUNET_FILENAME).is_file():
        return weights_directory / YUNET_FILENAME
    import huggingface_hub as hub

    if isinstance(cached_path := hub.try_to_load_from_cache(YUNET_REPOSITORY, YUNET_FILENAME), str):
        return Path(cached_path)
    if hub.constants.HF_HUB_OFFLINE:
        return None
    downloaded_paths: list[Path] = []

    def download_weights() -> None:
        with contextlib.suppress(Exception):  # after any failure, the bundled detector is the fallback
            downloaded_paths.append(Path(hub.hf_hub_download(YUNET_REPOSITORY, YUNET_FILENAME, token=False)))

    # The environment overrides the Hub client's timeouts, and the client retries, so the timeout is enforced here.
    thread = threading.Thread(target=download_weights, daemon=True)
    thread.start()
    thread.join(HUB_TIMEOUT_SECONDS)
    return downloaded_paths[0] if downloaded_paths else None
