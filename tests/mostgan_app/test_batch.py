"""Interrupted batches and failed writes."""

import errno
from pathlib import Path

import pytest

from mostgan import Editor
from mostgan_app.cli import main


@pytest.fixture
def resume_batch(closeup, tmp_path, monkeypatch):
    """Interrupt a batch at the third of photos a, b and c, and return a function that reruns it.

    The function takes extra arguments, and returns the exit status and the joined stems of the analyzed photos.
    """
    monkeypatch.chdir(tmp_path)
    Path("in").mkdir()
    for index, stem in enumerate("abc"):
        closeup.resize((200 + index, 200)).save(f"in/{stem}.png")
    original_analyze = Editor.analyze
    analyzed_stems = []
    was_interrupted = False

    def analyze_with_interrupt(editor, photo):
        nonlocal was_interrupted
        analyzed_stems.append("abc"[photo.size[0] - 200])
        if analyzed_stems == ["a", "b", "c"] and not was_interrupted:
            was_interrupted = True
            raise KeyboardInterrupt
        return original_analyze(editor, photo)

    def run_batch(*extra_arguments):
        analyzed_stems.clear()
        exit_status = main(["edit", "in", "-o", "out", "--finder", "bundled", "--yaw", "5", *extra_arguments])
        return exit_status, "".join(analyzed_stems)

    monkeypatch.setattr(Editor, "analyze", analyze_with_interrupt)
    assert run_batch()[0] == 130
    assert sorted(path.name for path in Path("out").iterdir()) == ["a.png", "b.png"]
    return run_batch


def test_interrupted_batch_resumes_and_finished_batch_is_skipped(resume_batch):
    assert resume_batch() == (0, "c")
    assert len(list(Path("out").iterdir())) == 3
    assert resume_batch() == (0, "")
    assert resume_batch("--overwrite") == (0, "abc")


def test_modified_input_or_output_invalidates_journal_entry(resume_batch, closeup):
    closeup.resize((200, 210)).save("in/a.png")
    Path("out/b.png").write_bytes(b"modified")
    assert resume_batch() == (1, "c")
    assert Path("out/b.png").read_bytes() == b"modified"
    assert resume_batch("--overwrite") == (0, "ab")


def test_changed_settings_invalidate_journal(resume_batch):
    assert resume_batch("--roll", "3", "--overwrite") == (0, "abc")


def test_full_disk_is_reported_and_existing_file_is_preserved(closeup, tmp_path, monkeypatch, capsys):
    photo_path = tmp_path / "me.png"
    closeup.save(photo_path)
    output_path = tmp_path / "out.png"
    output_path.write_bytes(b"existing")
    original_write_bytes = Path.write_bytes

    def write_to_full_disk(path, content):
        original_write_bytes(path, content[:100])
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", write_to_full_disk)
    arguments = ["edit", str(photo_path), "-o", str(output_path), "--overwrite", "--finder", "bundled", "--yaw", "5"]
    assert main(arguments) == 1
    assert "No space left" in capsys.readouterr().err
    assert sorted(tmp_path.iterdir()) == [photo_path, output_path]
    assert output_path.read_bytes() == b"existing"
