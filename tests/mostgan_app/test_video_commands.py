import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from mostgan import load_clip
from tests.video_files import list_stream_types, read_timestamps, write_video

TICKS = [0, 20, 60]


@pytest.fixture
def frames(closeup):
    return [np.roll(np.asarray(closeup.resize((160, 160))), 2 * index, 1) for index in range(len(TICKS))]


def test_directory_of_photos_and_clips_is_anonymized(run_command, frames):
    Path("in").mkdir()
    for name in ("a.mp4", "b.mov"):
        write_video(f"in/{name}", frames, ticks=TICKS, audio_codec="aac", click_seconds=0)
    first, *others = map(Image.fromarray, frames)
    first.save("in/c.gif", save_all=True, append_images=others, duration=50)
    first.save("in/d.gif")
    Path("in/e.mp4").write_bytes(Path("in/a.mp4").read_bytes()[:2000])

    result = run_command("anonymize", "in", "-o", "out", "--mode", "cover", "--report", "report.jsonl")
    assert result.exit_status == 1
    assert sorted(path.name for path in Path("out").iterdir()) == ["a.mp4", "b.mov", "c.gif", "d.png"]
    notice, failure = result.stderr_lines
    assert "the voice is unchanged" in notice and "e.mp4: the file is truncated" in failure
    assert read_timestamps("out/b.mov") == read_timestamps("in/b.mov")
    assert len(load_clip("out/c.gif")) == 3
    assert all(np.ptp(np.asarray(frame)[60:85, 70:90], axis=(0, 1)).max() < 12 for frame in load_clip("out/a.mp4"))
    clip = json.loads(Path("report.jsonl").read_text().splitlines()[0])["clip"]
    assert (clip["frame_count"], clip["audio"], clip["tracks"][0]["frames"]) == (3, True, {"covered": 3})


@pytest.mark.slow
def test_edit_and_drive_keep_timestamps_and_drop_audio_on_request(run_command, frames):
    write_video("in.mp4", frames, ticks=TICKS, audio_codec="aac", click_seconds=0)
    commands = {
        "edited.mp4": ["edit", "in.mp4", "--light-preset", "soft", "--no-audio"],
        "driven.mp4": ["animate", "me.png", "--drive", "in.mp4", "--max-side", "65"],
        "sample.mp4": ["sample", "--drive", "in.mp4", "--size", "256", "--motion", "pose"],
    }
    for name, arguments in commands.items():
        assert run_command(*arguments, "-o", name).exit_status == 0
        assert read_timestamps(name) == read_timestamps("in.mp4")
        assert list_stream_types(name) == (["video"] if "--no-audio" in arguments else ["video", "audio"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["anonymize", "in.mp4", "-o", "out.png"], "end its name in .mp4"),
        (["anonymize", "in.mp4", "-o", "in.mp4", "--overwrite"], "would replace an input"),
        (["edit", "me.png", "-o", "out", "--format", "mp4"], "--format mp4 is for clips"),
        (["animate", "me.png", "--drive", "in.mp4", "-o", "in.mp4", "--overwrite"], "would replace an input"),
        (["animate", "me.png", "--strength", "0.5", "-o", "out.mp4"], "need --drive CLIP"),
        (["animate", "me.png", "--drive", "in.mp4", "--frames", "9", "-o", "out.mp4"], "excludes --clip, --from"),
    ],
)
def test_invalid_arguments_are_refused(run_command, arguments, message):
    Path("in.mp4").touch()
    result = run_command(*arguments)
    assert result.exit_status == 2 and message in result.stderr_lines[0]
