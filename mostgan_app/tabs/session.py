"""The state that the server keeps for each page, and its limits on time and memory."""

import asyncio
import math
import secrets
import threading
import time
import weakref
from collections import OrderedDict, deque
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from mostgan import MostGanError, Portrait
from mostgan.io.image import Photo
from mostgan.portrait import PortraitCache
from mostgan.runtime.cache import LastResultCache
from mostgan_app.limits import MAX_CACHED_SESSION_COUNT, MAX_SESSION_COUNT, MAX_STORED_PIXEL_COUNT
from mostgan_app.tabs.jobs import Job
from mostgan_app.tabs.preview import Preview
from mostgan_app.tabs.temporary_files import OutputFile

_MAX_DOWNLOAD_COUNT = 4  # kept on disk per session, for the browser to fetch
_MAX_STEM_LENGTH = 50

StateT = TypeVar("StateT")
ResultT = TypeVar("ResultT")


@dataclass(eq=False)
class OpenPhoto:
    """An analyzed photo. `Session.release_caches` replaces `portrait` with an equivalent one."""

    portrait: Portrait
    stem: str  # the prefix of download filenames
    key: str = field(default_factory=secrets.token_hex)  # identifies the photo in a viewer's events


class Session:
    """The state of one page. Only the holder of `lock` accesses it, except in `release_caches`."""

    def __init__(self, active_tab: str) -> None:
        self.lock = asyncio.Lock()
        self.active_tab = active_tab  # its label
        self.access_time = time.monotonic()
        self.last_sequence_number = 0  # of the actions applied
        self.revision = 0  # of the latest response
        self.notifications: list[dict[str, Any]] = []  # messages and downloads that the page has not acknowledged
        self.job: Job | None = None
        self.cache = LastResultCache()
        self.previews: dict[tuple[str, str], Preview] = {}  # by element ID and property name
        self.sent_properties: dict[tuple[str, str], Any] = {}  # likewise
        self._states: dict[type, Any] = {}
        self._use_job_result: Callable[[Any], None] | None = None
        self._downloads: deque[OutputFile] = deque(maxlen=_MAX_DOWNLOAD_COUNT)
        self._photo_references: list[weakref.ref[Photo]] = []
        self._open_photo_references: list[weakref.ref[OpenPhoto]] = []

    def get_state(self, state_class: type[StateT]) -> StateT:
        """Return the state of the tab that uses `state_class`, which the first call creates."""
        if state_class not in self._states:
            self._states[state_class] = state_class()
        return self._states[state_class]

    def show_message(self, text: str, is_error: bool = False) -> None:
        self.notifications.append({"message": text, "is_error": is_error})

    def send_download(self, file: OutputFile) -> None:
        """Make the browser save `file`."""
        self._downloads.append(file)
        self.notifications.append({"download": file.to_file_data()})

    def start_job(
        self, label: str, compute_result: Callable[[Job], ResultT], use_result: Callable[[ResultT], None]
    ) -> None:
        """Run `compute_result` in the background. `use_result` runs only if it succeeds, and may change the state."""
        if self.job:
            raise MostGanError(f"A job is running ({self.job.label}). Wait for it, or cancel it.")
        self.job, self._use_job_result = Job(label, compute_result), use_result

    def collect_job_result(self) -> None:
        """If the job has ended, use its result or raise its exception."""
        job, use_result = self.job, self._use_job_result
        if job and use_result and job.future.done():
            self.job = self._use_job_result = None
            use_result(job.future.result())

    def cancel_job(self) -> None:
        job, self.job, self._use_job_result = self.job, None, None
        if job:
            job.request_cancellation()

    def track_photo(self, photo: Photo) -> None:
        """Include `photo` in `count_pixels` until it is garbage-collected."""
        self._photo_references = _append_reference(self._photo_references, photo)

    def add_portrait(self, portrait: Portrait, stem: str) -> OpenPhoto:
        open_photo = OpenPhoto(portrait, stem[:_MAX_STEM_LENGTH])
        self.track_photo(portrait.photo)
        self._open_photo_references = _append_reference(self._open_photo_references, open_photo)
        return open_photo

    def count_pixels(self) -> int:
        return sum(math.prod(photo.size) for reference in self._photo_references if (photo := reference()))

    def release_caches(self) -> None:
        """Free what can be recomputed. Caches are replaced, not emptied, so a concurrent render is unaffected."""
        self.cache, self.previews, self.sent_properties = LastResultCache(), {}, {}
        for reference in self._open_photo_references:
            if open_photo := reference():
                open_photo.portrait = replace(open_photo.portrait, cache=PortraitCache())


def _append_reference(references: list[weakref.ref[ResultT]], target: ResultT) -> list[weakref.ref[ResultT]]:
    return [*(reference for reference in references if reference() not in (None, target)), weakref.ref(target)]


class SessionStore:
    """The sessions by page ID. It is thread-safe."""

    def __init__(self, initial_tab: str) -> None:
        self._initial_tab = initial_tab
        self._sessions: OrderedDict[str, Session] = OrderedDict()  # least recently used first
        self._cached_sessions: OrderedDict[str, Session] = OrderedDict()  # likewise, those that keep their caches
        self._lock = threading.Lock()

    def get_session(self, page_id: str, create: bool = False) -> Session | None:
        """Return the session of `page_id`, and mark it as the most recently used."""
        with self._lock:
            session = self._sessions.get(page_id) or (Session(self._initial_tab) if create else None)
            if session is None:
                return None
            session.access_time = time.monotonic()
            for sessions in (self._sessions, self._cached_sessions):
                sessions[page_id] = session
                sessions.move_to_end(page_id)
            if len(self._cached_sessions) > MAX_CACHED_SESSION_COUNT:
                self._cached_sessions.popitem(last=False)[1].release_caches()
            if len(self._sessions) > MAX_SESSION_COUNT:
                self._delete_session(next(iter(self._sessions)))
            return session

    def delete_idle_sessions(self, max_idle_seconds: float) -> None:
        with self._lock:
            for page_id, session in list(self._sessions.items()):
                if time.monotonic() - session.access_time >= max_idle_seconds:
                    self._delete_session(page_id)

    def enforce_pixel_limit(self) -> None:
        """Delete the least recently used sessions that have photos, until `MAX_STORED_PIXEL_COUNT` is met."""
        with self._lock:
            pixel_counts = {page_id: session.count_pixels() for page_id, session in self._sessions.items()}
            excess_count = sum(pixel_counts.values()) - MAX_STORED_PIXEL_COUNT
            for page_id, pixel_count in pixel_counts.items():
                if excess_count > 0 and pixel_count:
                    self._delete_session(page_id)
                    excess_count -= pixel_count

    def _delete_session(self, page_id: str) -> None:
        self._sessions.pop(page_id).cancel_job()
        self._cached_sessions.pop(page_id, None)
