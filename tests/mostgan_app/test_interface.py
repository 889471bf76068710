"""The app's workflows, in a real browser."""

import io
import zipfile

import numpy as np
import pytest
from PIL import ExifTags, Image

from cgof import Control
from cgof.control import DEFAULT_TRUNCATION
from mostgan import Edit
from mostgan_app.sampling import PersonCode
from tests.mostgan_app.browser import (
    BROWSER_MARKS,
    click_button,
    click_face,
    click_photo,
    decode_data_url,
    download_edit,
    download_file,
    download_image,
    drag_on_photo,
    expect,
    expect_image_change,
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


def test_heic_photo_is_edited_and_downloaded_at_original_size(page, app, editor, closeup, tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    exif[ExifTags.Base.Make] = "SecretCam"
    path = tmp_path / "été.heic"
    closeup.resize((1500, 1500)).crop((200, 0, 1300, 1500)).rotate(90, expand=True).save(path, exif=exif.tobytes())
    upload_photo(page, path)
    expect(page.locator("#note")).to_contain_text("1100 × 1500")
    set_slider(page, "yaw", 20)
    file_name, content = download_file(page)
    assert file_name == "été-edited.png"
    assert b"SecretCam" not in content
    assert np.array_equal(Image.open(io.BytesIO(content)), editor.edit(editor.analyze(path), Edit(yaw=20)))
    assert app.server_name == "127.0.0.1"
    assert not app.analytics_enabled


def test_click_selects_face_and_edits_accumulate_and_undo(page, editor, pair, tmp_path):
    pair.save(tmp_path / "pair.png")
    upload_photo(page, tmp_path / "pair.png")
    expect(page.locator("#note")).to_contain_text("face 1 of 2")
    set_slider(page, "yaw", 15)
    click_face(page, "edited", editor.analyze(pair), 1)
    expect(page.locator("#note")).to_contain_text("face 2 of 2")
    expect(page.locator("#yaw input[type=range]")).to_have_value("0")
    set_slider(page, "roll", -10)
    set_slider(page, "pitch", 12)
    with expect_image_change(page):
        click_button(page, "Undo")
    expected = editor.edit(editor.analyze(pair), {0: Edit(yaw=15), 1: Edit(roll=-10)})
    assert np.array_equal(download_image(page), expected)
    with expect_image_change(page):
        click_button(page, "Reset")
    assert np.array_equal(download_image(page), pair)


def test_example_photo_supports_edit_files_and_views(page, tmp_path):
    page.locator("#examples button").first.click()
    expect(page.locator("#note")).to_contain_text("One face")
    edit = Edit(yaw=12.5, expression={"jaw_open": 0.3}, light_preset="sunset", light_color="#ffeedd")
    edit.save(tmp_path / "edit.json")
    with expect_image_change(page):
        page.locator("input[type=file][accept='.json']").set_input_files(tmp_path / "edit.json")
    assert Edit.from_json(download_file(page, "Save this look")[1]) == edit
    for view in ("mesh", "albedo", "shading", "masks"):
        with expect_image_change(page):
            page.get_by_label(view, exact=True).check()
    page.get_by_label("before/after").check()
    expect(page.locator("#compare img")).to_have_count(2)


def test_concurrent_sessions_are_isolated(open_page, editor, closeup, tmp_path):
    pages = [open_page() for _ in range(4)]
    photos = [closeup.resize((200 + index, 200)) for index in range(len(pages))]
    for index in range(len(pages)):
        (tmp_path / str(index)).mkdir()
        photos[index].save(tmp_path / str(index) / "me.png")
    for index, session_page in enumerate(pages):
        upload_photo(session_page, tmp_path / str(index) / "me.png")
    for index, session_page in enumerate(pages):
        set_slider(session_page, "yaw", 5 + index)
    for index, session_page in enumerate(pages):
        expected = editor.edit(editor.analyze(photos[index]), Edit(yaw=5 + index))
        assert np.array_equal(download_image(session_page), expected)


def test_invalid_file_shows_error(page, tmp_path):
    (tmp_path / "notes.jpg").write_text("not an image")
    upload_photo(page, tmp_path / "notes.jpg")
    expect(page.get_by_text("not a readable JPEG").first).to_be_visible()
    expect(page.locator("#drop")).to_contain_text("Drop File Here")


def test_downloaded_transfer_matches_library(page, editor, portrait, closeup, stranger, tmp_path):
    page.get_by_role("tab", name="Transfer").click()
    for role, image in (("photo", closeup), ("donor", stranger)):
        image.save(tmp_path / f"{role}.png")
        page.locator(f"#transfer-{role} input[type=file]").set_input_files(tmp_path / f"{role}.png")
        expect(page.locator(f"#transfer-{role}-shown img")).to_be_visible()
    with expect_image_change(page, "transfer-result"):
        page.locator("#take").get_by_label("lighting").check()
    full_image_url = get_final_image_url(page, "transfer-result")
    set_slider(page, "amount", 0.2, "transfer-result")
    page.locator("#amount .reset-button").click()
    expect(page.locator("#transfer-result img")).to_have_attribute("src", full_image_url)
    set_slider(page, "amount", 0.5, "transfer-result")
    file_name, content = download_file(page, "Download the transfer")
    expected = editor.transfer(portrait, editor.analyze(stranger), ["shape", "albedo", "lighting"], 0.5)
    assert file_name == "photo-transfer.png"
    assert np.array_equal(Image.open(io.BytesIO(content)), editor.edit(expected, {}))
    click_button(page, "Open in Edit")
    set_slider(page, "yaw", 10)
    assert np.array_equal(download_image(page), editor.edit(expected, Edit(yaw=10)))


def test_anonymize_skips_deselected_face_and_omits_failed_photos(page, editor, pair, tmp_path):
    page.get_by_role("tab", name="Anonymize").click()
    expect(page.get_by_text("file names can still identify")).to_be_visible()
    paths = [tmp_path / "pair.png", tmp_path / "wall.png"]
    pair.save(paths[0])
    Image.linear_gradient("L").save(paths[1])
    page.locator("#seed input").fill("4")
    page.locator("#anonymize-drop input[type=file]").set_input_files(paths)
    expect(page.locator("#report")).to_contain_text("pair.png: 2 faces: 2 replaced")
    expect(page.locator("#report")).to_contain_text("wall.png: NOT anonymized")
    click_face(page, "anonymized", editor.search(pair), 1)
    expect(page.locator("#report")).to_contain_text("1 replaced, 1 spared")
    with zipfile.ZipFile(io.BytesIO(download_file(page, "Download anonymized")[1])) as archive:
        assert archive.namelist() == ["pair.png"]
        assert np.array_equal(Image.open(archive.open("pair.png")), editor.anonymize(editor.search(pair), 4, [1]))


def test_clip_and_3d_head_are_displayed_and_downloaded(page, closeup, tmp_path):
    closeup.save(tmp_path / "me.png")
    page.get_by_role("tab", name="Animate").click()
    page.locator("#animate-drop input[type=file]").set_input_files(tmp_path / "me.png")
    expect(page.locator("#animated-photo img")).to_be_visible()
    page.locator("#frames input[type=range]").fill("12")
    click_button(page, "Make the clip")
    expect(page.locator("#clip video")).to_be_visible()
    file_name, content = download_file(page, "Download this")
    assert file_name == "me-turntable.mp4"
    assert content[4:8] == b"ftyp"
    page.get_by_label("morph", exact=True).check()
    click_button(page, "Make the clip")
    expect(page.get_by_role("alert")).to_contain_text("Choose a photo to morph into")
    assert download_file(page, "Download this") == (file_name, content)
    click_button(page, "Make a 3D head")
    expect(page.locator("canvas")).to_be_visible()
    file_name, content = download_file(page, "Download this")
    assert file_name == "me.glb"
    assert content[:4] == b"glTF"


def test_downloaded_sample_matches_library(page, generator, portrait, closeup, tmp_path):
    page.get_by_role("tab", name="Sample").click()
    expect(page.locator("#people img")).to_have_count(8)
    with expect_image_change(page, "sampled"):
        page.locator("#people img").nth(3).click()
    expect(page.locator("#sample-seed input")).to_have_value("3")
    set_slider(page, "sample-yaw", 30, "sampled")
    closeup.save(tmp_path / "me.png")
    page.get_by_role("tab", name="From a photo").click()
    with page.expect_file_chooser() as chooser:
        page.locator("#sample-photo").click()
    with expect_image_change(page, "sampled"):
        chooser.value.set_files(tmp_path / "me.png")
    file_name, content = download_file(page, "Download")
    expected = generator.render(generator.borrow(generator.person(3), portrait), Control(yaw=30)).image
    assert file_name == "seed-000003-from-photo.png"
    assert np.array_equal(Image.open(io.BytesIO(content)), expected)
    with expect_image_change(page, "sampled"):
        click_button(page, "New hair")


def test_sample_slider_preserves_other_controls_even_after_session_expiry(page, app):
    def render_with_slider(name, value):
        set_slider(page, f"sample-{name}", value, "sampled")
        return get_final_image_url(page, "sampled")

    page.get_by_role("tab", name="Sample").click()
    expect(page.locator("#people img")).to_have_count(8)
    assert decode_data_url(get_final_image_url(page, "sampled")).size == (768, 512)
    neutral_image = render_with_slider("yaw", "20")
    page.get_by_role("tab", name="Expression").last.click()
    smiling_image = render_with_slider("smile", "1")
    page.get_by_role("tab", name="Pose").last.click()
    render_with_slider("yaw", "-20")
    assert render_with_slider("yaw", "20") == smiling_image != neutral_image
    render_with_slider("yaw", "-20")
    app.session_store.delete_idle_sessions(0)
    assert render_with_slider("yaw", "20") == smiling_image
    expect(page.get_by_text("after an idle hour")).to_be_visible()


def test_expired_session_shows_message_and_accepts_new_photo(page, app):
    page.locator("#examples button").first.click()
    expect(page.locator("#note")).to_contain_text("One face")
    wait_until_idle(page)
    app.session_store.delete_idle_sessions(0)
    page.locator("#yaw input[type=range]").fill("10")
    expect(page.get_by_text("forgets its photos").first).to_be_visible()
    page.locator("#examples button").first.click()
    expect(page.locator("#yaw input[type=range]")).to_have_value("0")
    set_slider(page, "yaw", 12)


def test_presets_combine_and_dragging_the_image_turns_the_head_or_moves_the_light(page, editor, astronaut):
    open_example(page)
    for name in ("Smile", "Turn", "Sunset"):
        click_button(page, name)
    preset_fields = {"gaze_yaw": -15, "expression": {"grin": 0.9}, "light_preset": "sunset", "light_specular": 0.3}
    assert download_edit(page) == Edit(yaw=22, **preset_fields)
    face_width = editor.analyze(astronaut).faces[0].box[2]
    drag_on_photo(page, "edited", astronaut.size, (300, 300), (300 - face_width, 300 - face_width / 3))
    page.get_by_label("Drag the light").check()
    drag_on_photo(page, "edited", astronaut.size, (300, 300), (300 + face_width / 2, 300))
    edit = download_edit(page)
    assert (edit.yaw, edit.pitch, edit.light_azimuth) == pytest.approx((-23, 15, 45), abs=1)
    for _ in range(2):
        click_button(page, "Undo")
    assert download_edit(page) == Edit(yaw=22, **preset_fields)
    click_button(page, "Animate this")
    expect(page.locator("#animated-photo img")).to_be_visible()


def test_reset_button_and_typed_values_are_applied_and_each_drag_is_an_undo_step(page):
    open_example(page)
    slider = get_slider(page, "yaw")
    angles = []
    for offset in (-10, 10):
        box = slider.bounding_box()
        page.mouse.click(box["x"] + box["width"] / 2 + 3 * offset, box["y"] + box["height"] / 2)
        angles.append(int(slider.input_value()))
        assert download_edit(page) == Edit(yaw=angles[-1])
    click_button(page, "Undo")
    expect_slider_value(page, "yaw", angles[0])
    page.locator("#yaw .reset-button").click()
    assert download_edit(page) == Edit()
    page.locator("#pitch input[type=number]").fill("120")
    assert download_edit(page) == Edit(pitch=30)
    expect(page.locator("#pitch input[type=number]")).to_have_value("30")
    page.get_by_role("tab", name="Light").click()
    distance_field = page.locator("#light_distance input[type=number]")
    distance_field.fill("1")  # below the minimum, but a prefix of a valid value
    wait_until_idle(page)
    distance_field.press("0")
    distance_field.press("0")
    page.locator("#light_color .dialog-button").click()
    page.locator("#light_color input[type=text]").fill("#ff8800")
    page.locator("#light_color input[type=text]").press("Enter")
    assert download_edit(page) == Edit(pitch=30, light_distance=100, light_color="#ff8800")


def test_added_face_can_be_resized_and_removed(page, editor, pair, tmp_path):
    crowd = editor.search(pair)
    pair.save(tmp_path / "pair.png")
    open_tab(page, "Anonymize")
    upload_photo(page, tmp_path / "pair.png", "anonymize-drop")
    outlines, report = page.locator("#anonymized .outline"), page.locator("#report")
    expect(outlines).to_have_count(len(crowd.faces))
    x, y, width, height = crowd.faces[0].box
    click_photo(page, "anonymized", pair.size, (x - 0.15 * width, y + height / 2))  # between the box and its outline
    expect(report).to_contain_text("1 spared")
    click_photo(page, "anonymized", pair.size, (760, 40))
    expect(outlines).to_have_count(len(crowd.faces) + 1)
    drag_on_photo(page, "anonymized", pair.size, (660, 10), (860, 90))
    wait_until_idle(page)
    expect(outlines).to_have_count(len(crowd.faces) + 1)
    box = outlines.last.bounding_box()
    assert box["width"] / box["height"] == pytest.approx(2.5, abs=0.1)
    click_photo(page, "anonymized", pair.size, (760, 40))
    expect(outlines).to_have_count(len(crowd.faces))
    expect(report).to_contain_text("1 spared")


def test_sample_code_reproduces_the_person(page, generator):
    open_tab(page, "Sample")
    for part in ("identity", "hair"):
        with expect_image_change(page, "sampled"):
            click_button(page, f"New {part}")
    image_url = get_final_image_url(page, "sampled")
    code_field = page.locator("#sample-seed input")
    code = code_field.input_value()
    file_name, content = download_file(page, "Download")
    assert file_name == f"seed-00000{code}.png"
    person = PersonCode.from_text(code).create_person(generator, DEFAULT_TRUNCATION)
    assert np.array_equal(Image.open(io.BytesIO(content)), generator.render(person).image)
    code_field.fill("0-x")
    expect(page.locator("#sampled")).to_contain_text("a code such as")
    code_field.fill(code)
    expect(page.locator("#sampled img")).to_have_attribute("src", image_url)


def test_new_sample_hides_the_previous_mesh_and_opens_in_edit(page):
    open_tab(page, "Sample")
    click_button(page, "3D mesh")
    expect(page.locator("#turntable-model canvas")).to_be_visible()
    page.locator("#people img").nth(3).click()
    expect(page.locator("#turntable-model")).to_be_hidden()
    sample = download_image(page, "Download")
    click_button(page, "Open in Edit")
    assert np.array_equal(download_image(page), sample)


def test_comparison_on_a_phone_is_aligned_and_pinned_and_selects_and_zooms_to_a_face(page, editor, pair, tmp_path):
    photo = Image.new("RGB", (1000, 1333), "gray")
    photo.paste(pair, (0, 400))
    photo.save(tmp_path / "tall.png")
    page.set_viewport_size({"width": 390, "height": 700})
    upload_photo(page, tmp_path / "tall.png")
    page.get_by_label("before/after").check()
    images = page.locator("#compare img")
    expect(images).to_have_count(2)
    assert images.first.bounding_box() == images.last.bounding_box()
    click_face(page, "edited", editor.analyze(photo), 1)
    expect(page.locator("#note")).to_contain_text("face 2 of 2")
    wait_until_idle(page)
    outline_width = page.locator("#edited .outline").last.bounding_box()["width"]
    page.get_by_label("Zoom to the face").check()
    wait_until_idle(page)
    assert page.locator("#edited .outline").last.bounding_box()["width"] > 2 * outline_width
    page.locator("#yaw").evaluate("slider => slider.scrollIntoView()")  # which is now behind the pinned image
    assert page.locator("#edited").bounding_box()["y"] == pytest.approx(0, abs=1)
    assert page.evaluate("document.elementFromPoint(195, 20).closest('#compare') !== null")
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    expect(page.get_by_role("tab", name="Sample")).to_be_visible()  # no tab is hidden in a menu


def test_errors_replace_each_other_below_the_image(page, tmp_path):
    open_example(page)
    for name in ("first", "second"):
        (tmp_path / f"{name}.jpg").write_text("not an image")
        with page.expect_file_chooser() as chooser:
            click_button(page, "Open a photo")
        chooser.value.set_files(tmp_path / f"{name}.jpg")
        expect(page.get_by_role("alert")).to_contain_text("not a readable JPEG")
    expect(page.get_by_role("alert")).to_have_count(1)
    image_box = page.locator("#edited .frame").bounding_box()
    assert page.get_by_role("alert").bounding_box()["y"] > image_box["y"] + image_box["height"]


def test_webcam_capture_is_opened(page):
    page.get_by_role("button", name="Webcam").click()
    page.locator("#webcam").get_by_text("Click to Access Webcam").click()
    page.wait_for_function("document.querySelector('#webcam video')?.currentTime > 0")
    page.get_by_label("capture photo").click()
    expect(page.locator("#note")).to_contain_text("One face")


def test_jpeg_batch_names_transparent_photos_and_ignores_hidden_files(page, closeup, tmp_path):
    paths = [tmp_path / name for name in ("opaque.png", "cutout.png", ".DS_Store")]
    cutout = closeup.convert("RGBA")
    cutout.putpixel((0, 0), (0, 0, 0, 0))
    closeup.save(paths[0])
    cutout.save(paths[1])
    paths[2].write_bytes(b"metadata")
    open_tab(page, "Anonymize")
    upload_photo(page, paths, "anonymize-drop")
    expect(page.locator("#report input")).to_have_count(2)
    page.get_by_role("tabpanel").get_by_label("Download as").filter(visible=True).click()
    page.get_by_role("option", name="jpeg").click()
    with zipfile.ZipFile(io.BytesIO(download_file(page, "Download anonymized")[1])) as archive:
        assert archive.namelist() == ["opaque.jpg", "cutout.png"]
    expect(page.get_by_role("alert")).to_contain_text("saved as PNG: cutout.png")
    page.locator("#report input").last.check()
    click_button(page, "Open in Edit")
    assert download_file(page)[0] == "cutout-anonymized-edited.png"
