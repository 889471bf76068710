"""The Video tab, in a real browser."""

import re

import numpy as np

from tests.mostgan_app.browser import (
    BROWSER_MARKS,
    block_calls,
    click_button,
    download_file,
    expect,
    open_tab,
    upload_photo,
)
from tests.video_files import read_timestamps, write_video

pytestmark = BROWSER_MARKS


def test_uploaded_clip_is_anonymized_and_drives_a_portrait(page, editor, closeup, tmp_path):
    frames = [np.asarray(closeup.resize((160, 160)))] * 3
    open_tab(page, "Video")
    upload_photo(page, write_video(tmp_path / "long.mp4", frames, ticks=[0, 12_000, 24_000]), "video-drop")
    expect(page.get_by_role("alert")).to_contain_text("the limit is 30 s")
    path = write_video(tmp_path / "talk.mp4", frames, ticks=[0, 20, 60], audio_codec="aac", click_seconds=0)
    upload_photo(page, path, "video-drop")
    expect(page.get_by_label("Opened")).to_have_value(re.compile("talk: 160×160"))
    expect(page.locator("#video-first-frame img")).to_be_visible()

    page.locator("#video-mode").get_by_label("cover").check()
    with block_calls(editor, "anonymize_clip") as wait_for_call:
        click_button(page, "Make the video")
        wait_for_call()
        expect(page.get_by_text("Finding faces")).to_be_visible()
        click_button(page, "Cancel")
        expect(page.get_by_text("Finding faces")).to_be_hidden()
    click_button(page, "Make the video")
    expect(page.locator("#video-summary textarea")).to_have_value(re.compile("the voice is unchanged"))
    expect(page.locator("#video-result video")).to_be_visible()
    filename, content = download_file(page, "Download the video")
    (tmp_path / filename).write_bytes(content)
    assert filename == "talk-anonymized.mp4"
    assert read_timestamps(tmp_path / filename) == read_timestamps(path)

    page.locator("#video-task").get_by_label("Drive a portrait").check()
    page.locator("#video-examples button").first.click()
    expect(page.locator("#driven-photo img")).to_be_visible()
    click_button(page, "Make the video")
    expect(page.locator("#video-summary textarea")).to_be_hidden()
    assert download_file(page, "Download the video")[0] == "talk-driven.mp4"


def test_webcam_recording_is_opened(page):
    open_tab(page, "Video")
    page.get_by_role("button", name="Record with the webcam").click()
    webcam = page.locator("#video-webcam")
    webcam.get_by_role("button", name="Click to Access Webcam").click()
    webcam.get_by_title("start recording").click()
    start_seconds = webcam.locator("video").first.evaluate("video => video.currentTime")
    page.wait_for_function(f"document.querySelector('#video-webcam video').currentTime > {start_seconds + 1}")
    webcam.get_by_title("stop recording").click()
    expect(page.get_by_label("Opened")).to_have_value(re.compile("×"))
