"""Run long jobs in their own threads, with progress and cancellation, and at a lower priority than previews."""

import contextlib
import contextvars
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from typing import Any, TypeVar

_JOB_THREAD_COUNT = 2
_MAX_PAUSE_SECONDS = 1.0  # per item, so that a job advances on a busy server
_IDLE_DELAY_SECONDS = 0.25  # after a preview; longer than the gap between two previews of a drag
_IDLE_POLL_INTERVAL_SECONDS = 0.02
_MIN_BUSY_PREVIEW_COUNT = 3
_job_executor = ThreadPoolExecutor(_JOB_THREAD_COUNT, "job")

ItemT = TypeVar("ItemT")


class ActivityMonitor:
    """Records whether any page is waiting for a preview."""

    def __init__(self) -> None:
        self._active_count = 0
        self._idle_time = 0.0  # of `time.monotonic`
        self._lock = threading.Lock()

    @contextlib.contextmanager
    def record_activity(self) -> Iterator[None]:
        with self._lock:
            self._active_count += 1
        try:
            yield
        finally:
            with self._lock:
                self._active_count -= 1
                self._idle_time = time.monotonic() + _IDLE_DELAY_SECONDS

    @property
    def is_busy(self) -> bool:
        """Whether several pages are waiting for previews."""
        return self._active_count >= _MIN_BUSY_PREVIEW_COUNT

    def wait_until_idle(self) -> None:
        """Block until no preview is rendered, but for at most `_MAX_PAUSE_SECONDS`."""
        deadline = time.monotonic() + _MAX_PAUSE_SECONDS
        while (now := time.monotonic()) < deadline and (self._active_count or now < self._idle_time):
            time.sleep(_IDLE_POLL_INTERVAL_SECONDS)


preview_activity = ActivityMonitor()


class Job:
    """A call of `compute_result(job)` in a background thread. It must not access the session's state."""

    def __init__(self, label: str, compute_result: Callable[["Job"], Any]) -> None:
        self.label = label
        self._progress: tuple[int, int | None] = (0, None)  # the counts of completed items and of all items
        self._is_cancelled = False
        # ZeroGPU reads the visitor's request from a context variable.
        self.future = _job_executor.submit(contextvars.copy_context().run, compute_result, self)

    def track_progress(self, items: Iterable[ItemT], item_count: int | None) -> Iterator[ItemT]:
        """Yield `items`. After each, update the progress, pause for previews, and raise if the job is cancelled."""
        self._progress = (0, item_count)
        for completed_count, item in enumerate(items, 1):
            yield item
            self._progress = (completed_count, item_count)
            preview_activity.wait_until_idle()
            if self._is_cancelled:
                raise CancelledError

    def request_cancellation(self) -> None:
        self._is_cancelled = True
        self.future.cancel()

    def get_status(self) -> dict[str, Any]:
        """Return the text of the progress bar, and its fraction or None if that is unknown."""
        completed_count, item_count = self._progress
        if not (self.future.running() or self.future.done()):
            return {"text": f"{self.label}: waiting for other jobs", "fraction": None}
        if not item_count:
            return {"text": self.label, "fraction": None}
        return {"text": f"{self.label}: {completed_count} of {item_count}", "fraction": completed_count / item_count}
