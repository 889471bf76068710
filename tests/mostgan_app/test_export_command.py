"""`mostgan export` with a look and a driving clip."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from mostgan import Edit
from mostgan_app.cli import main
from tests.mostgan.bust.test_export import GlbFile
from tests.video_files import write_video


@pytest.mark.slow
def test_drive_embeds_the_roll_of_the_clip_on_top_of_the_look(closeup, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    closeup.save("me.png")
    Edit(yaw=15).save("look.json")
    rolls = np.linspace(0, 12, 7)
    write_video("clip.mp4", [np.asarray(closeup.resize((256, 256)).rotate(-roll)) for roll in rolls])
    assert (
        main(
            [
                "export",
                "me.png",
                "-o",
                "me.glb",
                "--edit",
                "look.json",
                "--drive",
                "clip.mp4",
                "--neutral-frame",
                "0",
                "--finder",
                "bundled",
            ]
        )
        == 0
    )
    glb = GlbFile((tmp_path / "me.glb").read_bytes())
    neck, head = (glb.read_accessor(each["output"]).copy() for each in glb.document["animations"][0]["samplers"][:2])
    angles = (Rotation.from_quat(neck) * Rotation.from_quat(head)).as_euler("xyz", degrees=True)
    assert angles[:, 1] == pytest.approx(15, abs=3)
    assert -angles[:, 2] == pytest.approx(rolls, abs=2.5)
