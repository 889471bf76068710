"""Looks for several faces, and side photos, in the Edit tab."""

import numpy as np

from mostgan import Edit
from mostgan.core.look import Look
from tests.mostgan_app.browser import (
    BROWSER_MARKS,
    click_button,
    download_file,
    download_image,
    expect,
    expect_image_change,
    upload_photo,
)

pytestmark = BROWSER_MARKS


def choose_file(page, button_name, path):
    with page.expect_file_chooser() as chooser:
        click_button(page, button_name)
    chooser.value.set_files(path)


def test_look_for_two_faces_is_loaded_and_saved_and_a_side_photo_keeps_it(page, editor, portrait, pair, tmp_path):
    look = Look({0: Edit(look_at_camera=True), 1: Edit(light_fill=0.5, roll=5)})
    look.save(tmp_path / "look.json")
    pair.save(tmp_path / "pair.png")
    editor.edit(portrait, Edit(yaw=60)).save(tmp_path / "side.png")
    upload_photo(page, tmp_path / "pair.png")
    with expect_image_change(page):
        choose_file(page, "Load a look", tmp_path / "look.json")
    expect(page.get_by_label("Look at the camera").first).to_be_checked()
    assert np.array_equal(download_image(page), editor.edit(editor.analyze(pair), look))

    page.get_by_text("Side photos, for wide turns").click()
    choose_file(page, "Add a side photo", tmp_path / "side.png")
    expect(page.locator("#note")).to_contain_text("1 side photo")
    assert Look.from_json(download_file(page, "Save this look")[1]) == look
