"""Atomic writes, and the provenance metadata of saved images and clips."""

import io
import subprocess
import sys

import av
import pytest
from PIL import Image

from mostgan import Edit, save_clip, save_image

EDITED_SOURCE_TYPE = b"digitalsourcetype/compositeWithTrainedAlgorithmicMedia"
SAMPLED_SOURCE_TYPE = b"digitalsourcetype/trainedAlgorithmicMedia"
INTERRUPTED_WRITE_SCRIPT = """
import os, pathlib, sys
from mostgan.core.files import write_atomically
write_atomically(pathlib.Path(sys.argv[1], "complete"), b"content")
write_bytes = pathlib.Path.write_bytes
pathlib.Path.write_bytes = lambda path, content: write_bytes(path, content[:3]) and os.kill(os.getpid(), 9)
write_atomically(pathlib.Path(sys.argv[1], "truncated"), b"content")
"""


@pytest.mark.skipif(sys.platform != "linux", reason="other platforms can leave a hidden temporary file")
def test_process_killed_during_write_leaves_no_partial_file(tmp_path):
    assert subprocess.run([sys.executable, "-c", INTERRUPTED_WRITE_SCRIPT, tmp_path]).returncode == -9
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {"complete": b"content"}


@pytest.mark.parametrize("suffix", ["png", "jpg", "webp"])
def test_saved_images_have_synthetic_source_type(suffix, editor, portrait, generator, tmp_path):
    images = {
        EDITED_SOURCE_TYPE: editor.edit(portrait, Edit(yaw=5)),
        SAMPLED_SOURCE_TYPE: generator.render(generator.person(0)).image,
    }
    path = tmp_path / f"a.{suffix}"
    for source_type, image in images.items():
        save_image(image, path, overwrite=True)
        assert source_type in Image.open(path).info["xmp"]


@pytest.mark.parametrize("suffix", ["mp4", "gif"])
def test_saved_clips_have_synthetic_source_type_and_decode(suffix, generator, tmp_path):
    path = tmp_path / f"a.{suffix}"
    save_clip(generator.turntable(generator.person(0), frames=3), path)
    assert SAMPLED_SOURCE_TYPE in path.read_bytes()
    with av.open(io.BytesIO(path.read_bytes())) as container:
        assert len(list(container.decode(video=0))) == 3
    if suffix == "gif":
        assert Image.open(path).n_frames == 3
