from PIL import Image

from mostgan_app.cli import main


def test_animate_and_export_write_files_and_reject_invalid_outputs(closeup, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    closeup.save("mé.png")
    assert main(["animate", "mé.png", "-o", "out/", "--format", "gif", "--frames", "3", "--max-side", "96"]) == 0
    with Image.open("out/mé.gif") as clip:
        assert (clip.n_frames, clip.size) == (3, (96, 96))
    assert main(["export", "mé.png", "-o", "head.glb"]) == 0
    assert (tmp_path / "head.glb").read_bytes()[:4] == b"glTF"
    assert main(["export", "mé.png", "-o", "head.glb"]) == 0
    assert "already done" in capsys.readouterr().out
    assert main(["animate", "mé.png", "-o", "clip.png"]) == 2
    assert "end its name in .mp4 or .mov or .webm or .mkv or .webp or .gif" in capsys.readouterr().err
