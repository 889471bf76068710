"""The sessions' limits and jobs, and the parsing of control values."""

import contextlib
import threading
from concurrent.futures import CancelledError

import numpy as np
import pytest
from PIL import Image

from mostgan import Edit, MostGanError
from mostgan_app.limits import MAX_CACHED_SESSION_COUNT
from mostgan_app.sampling import PersonCode
from mostgan_app.tabs import session as session_module
from mostgan_app.tabs.controls import update_edit
from mostgan_app.tabs.jobs import Job, preview_activity
from mostgan_app.tabs.preview import Preview, RenderRequest
from mostgan_app.tabs.session import SessionStore


def test_other_visitors_release_caches_but_not_photos(editor, portrait):
    store = SessionStore("Edit")
    editor.detail(portrait)
    photo = store.get_session("first", create=True).add_portrait(portrait, "me")
    for index in range(10 * MAX_CACHED_SESSION_COUNT):
        store.get_session(str(index), create=True)
    assert store.get_session("first").count_pixels() == 512 * 512
    assert photo.portrait.faces is portrait.faces
    assert not photo.portrait.cache.details


def test_pixel_limit_deletes_the_oldest_session_with_a_photo(portrait, monkeypatch):
    monkeypatch.setattr(session_module, "MAX_STORED_PIXEL_COUNT", 2 * 512 * 512)
    store = SessionStore("Edit")
    store.get_session("empty", create=True)
    for page_id in "abc":
        store.get_session(page_id, create=True).track_photo(portrait.photo)
    store.enforce_pixel_limit()
    assert [page_id for page_id in ("empty", *"abc") if store.get_session(page_id)] == ["empty", "b", "c"]


@pytest.mark.parametrize(("page_count", "draft_side"), [(1, 40), (6, 30)])
def test_draft_is_smaller_than_the_final_image_and_smallest_on_a_busy_server(page_count, draft_side):
    calls = []

    def render_image(max_side, refine):
        calls.append((max_side, refine))
        return Image.new("RGB", (max_side, max_side))

    with contextlib.ExitStack() as stack:
        for _ in range(page_count):
            stack.enter_context(preview_activity.record_activity())
        Preview(RenderRequest(render_image, (), has_draft=True, max_side=60)).refine_draft()
    assert calls == [(draft_side, False), (60, True)]


def test_job_reports_progress_and_stops_after_cancellation():
    reached_event, released_event, processed_indices = threading.Event(), threading.Event(), []

    def process_items(job):
        for index in job.track_progress(range(4), 4):
            processed_indices.append(index)
            if index == 1:
                reached_event.set()
                released_event.wait()

    job = Job("Drawing", process_items)
    reached_event.wait()
    status = job.get_status()
    job.request_cancellation()
    released_event.set()
    with pytest.raises(CancelledError):
        job.future.result()
    assert status == {"text": "Drawing: 1 of 4", "fraction": 0.25}
    assert processed_indices == [0, 1]


@pytest.mark.parametrize(
    ("text", "expected"),
    [("#F80", "#ff8800"), ("rgba(254.6, 136.2, 1.2e-14, 1)", "#ff8800"), ("#ff", "#123456"), ("", "#123456")],
)
def test_color_is_normalized_and_an_incomplete_one_is_ignored(text, expected):
    assert update_edit(Edit(light_color="#123456"), {"light_color": text}).light_color == expected


def test_person_code_replays_its_resamplings(generator):
    code = PersonCode(3).resample_part("hair", 9).resample_part("hair", 41).resample_part("identity", 7)
    assert str(code) == "3-h41-i7"
    assert PersonCode.from_text("seed-000003-h41-i7") == code
    expected = generator.redraw(generator.redraw(generator.person(3), "hair", 41), "identity", 7)
    assert np.array_equal(code.create_person(generator, 0.8).latent, expected.latent)
    with pytest.raises(MostGanError, match="a code such as"):
        PersonCode.from_text("3-z1")
