"""Measure the latency of uploads and sliders in Chromium."""

import statistics
import time
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from benchmarks.metrics import Metric

if TYPE_CHECKING:
    from playwright.sync_api import Page

_SLIDER_MOVE_COUNT = 15
_SLIDER_PAUSE_MS = 300
#: Sets a slider's value, and returns the milliseconds until the preview and until the finished image have loaded.
_MOVE_SLIDER_SCRIPT = """async ([sliderId, imageId, value]) => {
    const getImage = () => document.querySelector(`#${imageId} img`);
    const waitForPoll = () => new Promise(resolve => setTimeout(resolve, 2));
    const previousSource = getImage().src, start = performance.now();
    const slider = document.querySelector(`#${sliderId} input[type=range]`);
    slider.value = value;
    slider.dispatchEvent(new Event("input", {bubbles: true}));
    while (getImage().src === previousSource || !getImage().complete) await waitForPoll();
    const previewMs = performance.now() - start;
    while (!getImage().src.includes("finished") || !getImage().complete) await waitForPoll();
    return [previewMs, performance.now() - start];
}"""


def measure_browser_latency(page: "Page", photo_path: Path, donor_path: Path) -> Iterator[Metric]:
    yield _measure_first_image(page, "Edit", {"drop": photo_path}, "edited")
    yield from _measure_slider(page, "yaw", "edited", 1)
    uploads = {"transfer-photo": photo_path, "transfer-donor": donor_path}
    yield _measure_first_image(page, "Transfer", uploads, "transfer-result")
    yield from _measure_slider(page, "amount", "transfer-result", 0.05)
    yield _measure_first_image(page, "Anonymize", {"anonymize-drop": photo_path}, "anonymized")
    yield _measure_first_image(page, "Sample", {}, "sampled")
    yield from _measure_slider(page, "sample-yaw", "sampled", 2)


def _measure_first_image(page: "Page", tab_name: str, uploads: dict[str, Path], image_id: str) -> Metric:
    """Open a tab, send `uploads` to the elements whose ids are its keys, and time the first image."""
    page.get_by_role("tab", name=tab_name, exact=True).click()
    start = time.perf_counter()
    for element_id, path in uploads.items():
        page.locator(f"#{element_id} input[type=file]").set_input_files(path)
    page.wait_for_selector(f"#{image_id} img")
    return Metric(f"In Chromium, {tab_name}: to the first image (ms)", 1000 * (time.perf_counter() - start))


def _measure_slider(page: "Page", slider_id: str, image_id: str, increment: float) -> Iterator[Metric]:
    page.wait_for_selector(f"#{image_id} img[src*=finished]")
    latencies_ms = []
    for move_count in range(1, _SLIDER_MOVE_COUNT + 1):
        page.wait_for_timeout(_SLIDER_PAUSE_MS)
        latencies_ms.append(page.evaluate(_MOVE_SLIDER_SCRIPT, [slider_id, image_id, move_count * increment]))
    preview_ms, finished_ms = map(statistics.median, zip(*latencies_ms, strict=True))
    yield Metric(f"In Chromium, the {slider_id} slider to a preview (ms)", preview_ms, "<= 100")
    yield Metric("And to the refined image (ms)", finished_ms, "<= 1500")
