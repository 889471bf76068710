"""The page stays consistent while drawing is slow, the connection drops, or other visitors are busy."""

import numpy as np
import pytest
from PIL import Image

from mostgan import Edit
from mostgan_app.limits import PREVIEW_MAX_SIDE_PX
from mostgan_app.tabs.examples import get_example_path
from mostgan_app.tabs.preview import encode_data_url
from tests.mostgan_app.browser import (
    BROWSER_MARKS,
    block_calls,
    click_button,
    click_face,
    download_edit,
    download_image,
    expect,
    expect_slider_value,
    get_final_image_url,
    get_slider,
    open_example,
    open_tab,
    set_slider,
    upload_photo,
    wait_until_idle,
)

pytestmark = BROWSER_MARKS


@pytest.fixture
def pair_path(pair, tmp_path):
    pair.save(tmp_path / "pair.png")
    return tmp_path / "pair.png"


def test_view_selected_during_a_render_is_shown(page, editor):
    open_example(page)
    with block_calls(editor, "view") as wait_for_call:
        page.get_by_label("masks", exact=True).check()
        wait_for_call()
        page.get_by_label("before/after").check()
        expect(page.get_by_text("Working…")).to_be_visible()
    expect(page.locator("#compare img")).to_have_count(2)


def test_actions_during_a_render_are_applied_in_order(page, editor, pair, pair_path):
    portrait = editor.analyze(pair)
    upload_photo(page, pair_path)
    get_final_image_url(page)
    with page.expect_download() as download, block_calls(editor, "edit") as wait_for_call:
        get_slider(page, "yaw").fill("10")
        wait_for_call()
        click_button(page, "Reset")
        get_slider(page, "yaw").fill("20")
        click_face(page, "edited", portrait, 1)
        get_slider(page, "roll").fill("-8")
        click_button(page, "Download full size")
    edits = {0: Edit(yaw=20), 1: Edit(roll=-8)}
    assert np.array_equal(Image.open(download.value.path()), editor.edit(portrait, edits))
    assert get_final_image_url(page) == encode_data_url(editor.edit(portrait, edits, max_side=PREVIEW_MAX_SIDE_PX))
    expect_slider_value(page, "yaw", 0)
    expect_slider_value(page, "roll", -8)


def test_stale_refinement_neither_delays_nor_replaces_a_newer_preview(page, editor):
    open_example(page)
    wait_until_idle(page)
    image, portrait = page.locator("#edited img"), editor.analyze(get_example_path("astronaut"))
    draft_url = encode_data_url(editor.edit(portrait, Edit(yaw=-15), max_side=480, refine=False), "draft")
    with block_calls(editor, "edit", lambda *_, refine, **__: refine) as wait_for_call:
        get_slider(page, "yaw").fill("15")
        wait_for_call()
        get_slider(page, "yaw").fill("-15")
        expect(image).to_have_attribute("src", draft_url)
    assert get_final_image_url(page) == encode_data_url(editor.edit(portrait, Edit(yaw=-15)))


def test_anonymize_keeps_clicks_made_during_a_render_and_refuses_an_invalid_seed(page, editor, pair, pair_path):
    crowd = editor.search(pair)
    open_tab(page, "Anonymize")
    upload_photo(page, pair_path, "anonymize-drop")
    get_final_image_url(page, "anonymized")
    with block_calls(editor, "anonymize") as wait_for_call:
        click_face(page, "anonymized", crowd, 0)
        wait_for_call()
        click_face(page, "anonymized", crowd, 1)
        click_face(page, "anonymized", crowd, 0)
        page.get_by_label("Draw the light afresh too").check()
        page.locator("#seed input").fill("abc")
    expect(page.locator("#anonymized")).to_contain_text("Seed must be")
    expect(page.locator("#anonymized img")).to_have_count(0)
    click_button(page, "Download anonymized")
    expect(page.get_by_role("alert")).to_contain_text("Seed must be")
    page.locator("#seed input").fill("4")
    assert np.array_equal(download_image(page, "Download anonymized"), editor.anonymize(crowd, 4, [1], True))


def test_work_survives_a_disconnection_a_reload_and_another_photo(page, pair_path):
    open_example(page)
    click_button(page, "Sunset")
    wait_until_idle(page)
    page.context.set_offline(True)
    get_slider(page, "yaw").fill("12")
    expect(page.get_by_text("No connection to the server")).to_be_visible()
    page.context.set_offline(False)
    image_url = get_final_image_url(page)
    open_tab(page, "Transfer")
    expect(page.locator("#transfer-result")).to_contain_text("both photos")
    page.reload()
    expect(page.locator("#transfer-result")).to_contain_text("both photos")
    open_tab(page, "Edit")
    expect(page.locator("#edited img")).to_have_attribute("src", image_url)
    page.get_by_role("tab", name="Light").click()
    expect(page.get_by_role("radio", name="sunset")).to_be_checked()
    upload_photo(page, pair_path)
    expect(page.locator("#note")).to_contain_text("1000 × 512")
    click_button(page, "Undo")
    assert download_edit(page) == Edit(yaw=12, light_preset="sunset", light_specular=0.3)


def test_job_delays_no_slider_and_can_be_cancelled(open_page, editor):
    animating_page, other_page = open_page(), open_page()
    open_example(animating_page)
    click_button(animating_page, "Animate this")
    with block_calls(editor, "animate") as wait_for_call:
        click_button(animating_page, "Make the clip")
        wait_for_call()
        open_example(other_page)
        set_slider(other_page, "yaw", 10)
        expect(animating_page.locator("#status-bar .job")).to_contain_text("Drawing frames")
        click_button(animating_page, "Cancel")
        wait_until_idle(animating_page)
    expect(animating_page.locator("#status-bar .job")).to_be_hidden()
    expect(animating_page.locator("#clip video")).to_have_count(0)
