"""Measure a slider's latency while other visitors use the app. Each visitor speaks the page's protocol over HTTP."""

import contextlib
import functools
import itertools
import random
import secrets
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import httpx
import numpy as np

from benchmarks.context import BenchmarkContext
from benchmarks.metrics import Metric
from benchmarks.processes import start_server
from benchmarks.timing import time_call_ms
from benchmarks.video import list_clips

_OTHER_VISITOR_COUNT, _MOVE_COUNT = 5, 80
_MAX_YAW_DEGREES = 20
_REFINEMENT_DELAY_SECONDS, _JOB_POLL_INTERVAL_SECONDS = 0.15, 0.3  # as in channel.js
#: The mean of the exponential pause between a visitor's moves. Without one, a request follows each response.
_MEAN_PAUSE_SECONDS = {"move a slider every second": 1.0, "drag a slider without a pause": 0.0}
_MEASURED_MEAN_PAUSE_SECONDS = 0.2


class _Visitor:
    """One page, as `mostgan_app/tabs/static/channel.js` drives it."""

    def __init__(self, url: str, seed: int) -> None:
        self.client = httpx.Client(base_url=url, timeout=None, trust_env=False)
        self.component_ids = {
            component["props"].get(name): component["id"]
            for component in self.client.get("config").json()["components"]
            for name in ("elem_id", "value")
            if isinstance(component["props"].get(name), str)
        }
        self.page_id, self.sequence_numbers, self.random = secrets.token_hex(), itertools.count(1), random.Random(seed)
        self.response: dict[str, Any] = {"revision": None}
        self.refinement_thread: threading.Thread | None = None

    def call_server(self, function_name: str, argument: Any) -> Any:
        body = {"component_id": self.component_ids["status-bar"], "fn_name": function_name, "data": argument}
        response = self.client.post("gradio_api/component_server/", json=body | {"session_hash": self.page_id})
        return response.raise_for_status().json()

    def send_actions(self, values: dict[str, Any]) -> None:
        """Send `values`, whose keys are element IDs or buttons' labels, and wait for the view."""
        actions = [
            {"id": str(self.component_ids[name]), "value": value, "gesture_id": "", "sequence_number": number}
            for (name, value), number in zip(values.items(), self.sequence_numbers, strict=False)
        ]
        request = {"page_id": self.page_id, "revision": self.response["revision"], "actions": actions}
        self.response = self.call_server("synchronize_page", request)
        if errors := [item["message"] for item in self.response["notifications"] if item.get("is_error")]:
            raise RuntimeError(errors[0])

    def upload_file(self, element_id: str, path: Path) -> None:
        (server_path,) = self.client.post("gradio_api/upload", files={"files": (path.name, path.read_bytes())}).json()
        self.send_actions({element_id: {"path": server_path}})

    def move_slider(self, mean_pause_seconds: float) -> float:
        """Pause, then return the milliseconds to the image of a new yaw. A long pause requests the refined image."""
        pause_seconds = mean_pause_seconds * self.random.expovariate(1)
        time.sleep(min(pause_seconds, _REFINEMENT_DELAY_SECONDS))
        if pause_seconds > _REFINEMENT_DELAY_SECONDS:
            if not (self.refinement_thread and self.refinement_thread.is_alive()):
                self.refinement_thread = threading.Thread(
                    target=self.call_server, args=("refine_previews", self.page_id)
                )
                self.refinement_thread.start()
            time.sleep(pause_seconds - _REFINEMENT_DELAY_SECONDS)
        yaw = self.random.uniform(-_MAX_YAW_DEGREES, _MAX_YAW_DEGREES)
        return time_call_ms(lambda: self.send_actions({"yaw": yaw}))

    def keep_job_running(self) -> None:
        self.send_actions({} if self.response["job"] else {"Make the video": None})
        time.sleep(_JOB_POLL_INTERVAL_SECONDS)


@contextlib.contextmanager
def _repeat_in_threads(functions: list[Callable[[], object]]) -> Iterator[None]:
    stop_event = threading.Event()

    def repeat_call(function: Callable[[], object]) -> None:
        while not stop_event.is_set():
            function()

    with ThreadPoolExecutor(len(functions)) as executor:
        futures = [executor.submit(repeat_call, function) for function in functions]
        try:
            yield
        finally:
            stop_event.set()
    for future in futures:
        future.result()


def measure_latency_under_load(context: BenchmarkContext) -> Iterator[Metric]:
    """Each visitor turns the head in their own 1 MP photo. The job replaces the faces of a clip, repeatedly."""

    def measure_percentile_ms() -> float:
        latencies_ms = [visitor.move_slider(_MEASURED_MEAN_PAUSE_SECONDS) for _ in range(_MOVE_COUNT)]
        return float(np.percentile(latencies_ms, 95))

    paths = context.list_photos("ffhq_1024")
    with start_server(context) as (url, _):
        job_owner, visitor, *others = (_Visitor(url, seed) for seed in range(_OTHER_VISITOR_COUNT + 2))
        for page, path in zip([visitor, *others], itertools.cycle(paths)):
            page.upload_file("drop", path)
            for yaw in (-_MAX_YAW_DEGREES, _MAX_YAW_DEGREES):  # builds the bust, if this photo needs one
                page.send_actions({"yaw": yaw})
            page.call_server("refine_previews", page.page_id)
        job_owner.upload_file("video-drop", list_clips(context)[-1])
        alone_ms = measure_percentile_ms()
        yield Metric("A slider's 95th percentile, alone (ms)", alone_ms)
        for activity, seconds in _MEAN_PAUSE_SECONDS.items():
            moves = [functools.partial(other.move_slider, seconds) for other in others]
            with _repeat_in_threads([job_owner.keep_job_running, *moves]):
                loaded_ms = measure_percentile_ms()
            yield Metric(f"With a video job and five visitors who {activity}, over that", loaded_ms / alone_ms, "<= 3")


APP_LOAD_SECTIONS = {"app_load": measure_latency_under_load}
