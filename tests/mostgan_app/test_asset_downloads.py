"""The app's labels, fits and driven 3D heads, in a real browser."""

import io
import zipfile

import numpy as np
import pytest

from tests.mostgan.bust.test_export import GlbFile
from tests.mostgan_app.browser import BROWSER_MARKS, download_file, expect, set_slider
from tests.video_files import write_video

pytestmark = BROWSER_MARKS


def test_labels_follow_the_sliders(page):
    page.get_by_role("tab", name="Sample").click()
    expect(page.locator("#people img")).to_have_count(8)
    set_slider(page, "sample-roll", 12, "sampled")
    file_name, content = download_file(page, "Download labels")
    labels = np.load(io.BytesIO(content))
    assert (file_name, labels["roll"], labels["depth"].shape) == ("seed-000000.npz", 12, (512, 512))


def test_fit_and_driven_head_are_downloaded(page, closeup, portrait, tmp_path):
    closeup.save(tmp_path / "me.png")
    write_video(tmp_path / "clip.mp4", [np.asarray(closeup.resize((256, 256)))] * 3)
    page.get_by_role("tab", name="Animate").click()
    page.locator("#animate-drop input[type=file]").set_input_files(tmp_path / "me.png")
    expect(page.locator("#animated-photo img")).to_be_visible()
    with zipfile.ZipFile(io.BytesIO(download_file(page, "Download the fit")[1])) as archive:
        assert archive.namelist() == ["face.npz", "face-texture.jpg", "face.mtl", "face.obj"]
        assert np.load(archive.open("face.npz"))["yaw"] == pytest.approx(portrait.faces[0].yaw, abs=0.1)

    with page.expect_file_chooser() as chooser:
        page.locator("#head-driver").click()
    chooser.value.set_files(tmp_path / "clip.mp4")
    expect(page.locator("canvas")).to_be_visible()
    glb = GlbFile(download_file(page, "Download this")[1])
    assert glb.read_accessor(glb.document["animations"][0]["samplers"][0]["input"]).ravel() == pytest.approx(
        [0, 0.04, 0.08]
    )
