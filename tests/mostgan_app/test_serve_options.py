"""The app with YuNet and with the Train tab, in a real browser."""

import re
import subprocess
import sys

import numpy as np

from mostgan.perception.download import YUNET_FILENAME, YUNET_REPOSITORY
from mostgan_app.interface import serve_app
from tests.fake_hub import serve_fake_hub
from tests.mostgan_app.browser import (
    BROWSER_MARKS,
    TIMEOUT_SECONDS,
    click_button,
    download_image,
    expect,
    open_tab,
    set_slider,
    upload_photo,
)
from tests.subprocesses import REPOSITORY_ROOT, find_free_port
from train.job import JobConfig, TrainingRun, list_training_runs

pytestmark = BROWSER_MARKS

#: `mostgan serve`, with a download timeout that a loaded machine does not reach.
SERVER_SCRIPT = f"""
import sys
import mostgan.perception.download
from mostgan_app.cli import main
mostgan.perception.download.HUB_TIMEOUT_SECONDS = {TIMEOUT_SECONDS}
main(["serve", "--device", "cpu", "--port", sys.argv[1]])
"""


def test_default_server_downloads_yunet_and_edits_and_anonymizes_with_it(open_page, models, pair, tmp_path):
    pair.save(tmp_path / "pair.png")
    port = find_free_port()
    with serve_fake_hub(tmp_path / "home") as hub:
        hub.repository_id, hub.files = YUNET_REPOSITORY, {YUNET_FILENAME: (models / YUNET_FILENAME).read_bytes()}
        command, environment = [sys.executable, "-uc", SERVER_SCRIPT, str(port)], hub.get_client_environment()
        with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, cwd=REPOSITORY_ROOT) as server:
            try:
                assert any(b"Running on" in line for line in server.stdout)
                assert hub.downloaded_names == {YUNET_FILENAME}
                page = open_page(f"http://127.0.0.1:{port}")
                upload_photo(page, tmp_path / "pair.png")
                expect(page.locator("#note")).to_contain_text("face 1 of 2")
                expect(page.locator("#note")).to_contain_text("yunet finder")
                set_slider(page, "yaw", 15)
                assert abs(np.asarray(download_image(page), int) - pair)[:, :512].mean() > 1
                open_tab(page, "Anonymize")
                upload_photo(page, tmp_path / "pair.png", "anonymize-drop")
                expect(page.locator("#report")).to_contain_text("2 faces: 2 replaced")
            finally:
                server.terminate()
                server.communicate()


def test_earlier_run_is_chosen_and_resumed_after_a_restart(open_page, editor, astronaut, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    astronaut.save("a.png")
    for stage, output in (("masks", "18/40 [00:36<00:44,  2.00s/image]\n"), ("landmarks", "")):
        config = JobConfig(tmp_path, tmp_path, stage, "smoke", 40, True)
        run = TrainingRun.create_for_config(config, tmp_path / "runs" / "service")
        (run.run_directory / "output.txt").write_text(output)
    astronaut.save("added.png")
    training_app = serve_app(editor, block=False, include_train_tab=True)
    try:
        page = open_page(training_app.local_url)
        open_tab(page, "Train")
        status = page.locator("#train-status textarea")
        expect(status).to_have_value(re.compile("landmarks: not running"))
        page.locator("#train-run input").click()
        page.get_by_role("option", name="masks-").click()
        expect(status).to_have_value(re.compile("masks: not running, 18 of 40 images, time left 00:44"))
        click_button(page, "Resume")
        expect(status).to_have_value(re.compile("masks: failed"))  # `tmp_path` has no labeling networks
        expect(page.get_by_label("Output")).to_have_value(re.compile("train.prepare"))
        assert len(list_training_runs(tmp_path / "runs" / "service")) == 2
    finally:
        training_app.close()
