"""Fixtures and helpers of the browser tests. They wait on conditions, never on time."""

import base64
import io
import re
import shutil
import threading
from contextlib import contextmanager

import pytest
from PIL import Image
from playwright.sync_api import expect, sync_playwright

from mostgan import Edit

TIMEOUT_SECONDS = 180  # bounds only a failure, on a loaded machine
CHROMIUM_PATH = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
BROWSER_MARKS = [pytest.mark.slow, pytest.mark.skipif(CHROMIUM_PATH is None, reason="requires Chromium on PATH")]
expect.set_options(timeout=1000 * TIMEOUT_SECONDS)


@pytest.fixture(scope="module")
def app(editor):
    from mostgan_app.interface import serve_app  # imports Gradio

    app = serve_app(editor, block=False)
    yield app
    app.close()


@pytest.fixture(scope="module")
def browser_context(closeup, tmp_path_factory):
    """Yield a context whose pages share a cache, reach only loopback, and have `closeup` as their camera."""
    camera_path = tmp_path_factory.mktemp("camera") / "camera.mjpeg"
    closeup.save(camera_path, "jpeg")
    flags = [
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        "--use-fake-ui-for-media-stream",
        "--use-fake-device-for-media-stream",
        f"--use-file-for-fake-video-capture={camera_path}",
    ]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM_PATH, args=flags)
        context = browser.new_context(viewport={"width": 1400, "height": 1000})
        context.set_default_timeout(1000 * TIMEOUT_SECONDS)
        yield context
        browser.close()


@pytest.fixture
def open_page(app, browser_context):
    """Yield a function that opens the app in a new session. Fail if a page requests a URL that is not on loopback."""
    requested_urls = []

    def create_page(url=app.local_url):
        page = browser_context.new_page()
        page.on("request", lambda request: requested_urls.append(request.url))
        page.goto(url)
        wait_until_idle(page)
        return page

    yield create_page
    browser_context.set_offline(False)
    for page in browser_context.pages:
        page.close()
    assert [url for url in requested_urls if re.match(r"https?://(?!127\.0\.0\.1:)", url)] == []


@pytest.fixture
def page(open_page):
    return open_page()


@contextmanager
def block_calls(owner, method_name, should_block=lambda *arguments, **options: True):
    """Block the calls of a method until exit, as a slow render would. Yield a function that waits for a call."""
    method = getattr(owner, method_name)
    called_event, released_event = threading.Event(), threading.Event()

    def call_after_release(*arguments, **options):
        if should_block(*arguments, **options):
            called_event.set()
            released_event.wait()
        return method(*arguments, **options)

    def wait_for_call():
        assert called_event.wait(TIMEOUT_SECONDS)

    setattr(owner, method_name, call_after_release)
    try:
        yield wait_for_call
    finally:
        delattr(owner, method_name)
        released_event.set()


def wait_until_idle(page):
    """Wait until every queued action is applied, and the final image is shown."""
    expect(page.locator("body")).to_have_attribute("data-status", "idle")


def open_tab(page, label):
    page.get_by_role("tab", name=label, exact=True).click()


def upload_photo(page, path, element_id="drop"):
    page.locator(f"#{element_id} input[type=file]").set_input_files(path)


def open_example(page):
    page.locator("#examples button").first.click()
    expect(page.locator("#note")).to_contain_text("One face")


def get_final_image_url(page, element_id="edited"):
    image = page.locator(f"#{element_id} img")
    expect(image).to_have_attribute("src", re.compile("stage=finished"))
    wait_until_idle(page)
    return image.get_attribute("src")


def decode_data_url(url):
    return Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2])))


@contextmanager
def expect_image_change(page, element_id="edited"):
    """Wait, on exit, until the image in `element_id` differs from the final image on entry."""
    previous_url = get_final_image_url(page, element_id)
    yield
    expect(page.locator(f"#{element_id} img")).not_to_have_attribute("src", previous_url)


def get_slider(page, slider_id):
    return page.locator(f"#{slider_id} input[type=range]")


def expect_slider_value(page, slider_id, value):
    expect(get_slider(page, slider_id)).to_have_value(str(value))


def set_slider(page, slider_id, value, image_id="edited"):
    """Set the slider `slider_id` to `value`, and wait until the image in `image_id` changes."""
    with expect_image_change(page, image_id):
        get_slider(page, slider_id).fill(str(value))


def click_button(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def _point_at_photo(page, element_id, photo_size, position):
    frame = page.locator(f"#{element_id} .frame")
    expect(frame).to_be_visible()
    box = frame.bounding_box()
    frame.hover(
        position={"x": position[0] * box["width"] / photo_size[0], "y": position[1] * box["height"] / photo_size[1]}
    )


def drag_on_photo(page, element_id, photo_size, start, end):
    """Drag from `start` to `end`, which are in the pixels of the photo in the viewer `element_id`."""
    _point_at_photo(page, element_id, photo_size, start)
    page.mouse.down()
    _point_at_photo(page, element_id, photo_size, end)
    page.mouse.up()


def click_photo(page, element_id, photo_size, position):
    _point_at_photo(page, element_id, photo_size, position)
    page.mouse.down()
    page.mouse.up()


def click_face(page, element_id, portrait_or_crowd, face_index):
    x, y, width, height = portrait_or_crowd.faces[face_index].box
    click_photo(page, element_id, portrait_or_crowd.photo.size, (x + width / 2, y + height / 2))


def download_file(page, button_name="Download full size"):
    """Click `button_name`, and return the name and the content of the downloaded file."""
    with page.expect_download() as event:
        click_button(page, button_name)
    return event.value.suggested_filename, event.value.path().read_bytes()


def download_image(page, button_name="Download full size"):
    return Image.open(io.BytesIO(download_file(page, button_name)[1]))


def download_edit(page):
    return Edit.from_json(download_file(page, "Save this look")[1])
