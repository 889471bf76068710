"""The `--identities` option of `mostgan anonymize`."""

from pathlib import Path

import pytest
from PIL import Image

from mostgan import Editor
from mostgan_app.commands.discovery import find_input_photos
from mostgan_app.commands.identities import assign_identity_keys

PHOTO_PATHS = ("in/ann/1.png", "in/ann/2.png", "in/site/bo/1.png")


@pytest.fixture(autouse=True)
def anonymize_calls(editor, closeup, monkeypatch, run_command):
    """Write the photos, and record the seed and the keys of each call of `Editor.anonymize`."""
    for path in PHOTO_PATHS:
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        closeup.resize((96, 96)).save(path)
    calls = []

    def record_call(self, crowd, seed, *_, mode, identities):
        calls.append((seed, identities))
        return Image.new("RGB", (8, 8))

    monkeypatch.setattr(Editor, "load", lambda *_: editor)
    monkeypatch.setattr(Editor, "anonymize", record_call)
    return calls


@pytest.mark.parametrize(
    ("arguments", "expected_keys"),
    [(["in"], ["ann", "ann", "site/bo"]), (["in/ann/", "in/site/bo/1.png"], ["ann", "ann", "bo"])],
)
def test_directory_is_the_key_of_the_largest_face(arguments, expected_keys):
    keys = assign_identity_keys("directory", find_input_photos(arguments).photos)
    assert list(keys.values()) == [{0: key} for key in expected_keys]


def test_resumed_batch_keeps_its_random_seed_and_another_batch_does_not(run_command, anonymize_calls):
    assert run_command("anonymize", "in/ann", "-o", "out", "--identities", "directory").exit_status == 0
    Path("out/2.png").unlink()
    assert run_command("anonymize", "in/ann", "-o", "out", "--identities", "directory").exit_status == 0
    run_command("anonymize", "in/ann/1.png", "-o", "other", "--identities", "directory")
    seeds = [seed for seed, _ in anonymize_calls]
    assert len(seeds) == 4 and len(set(seeds[:3])) == 1 and seeds[3] not in (seeds[0], None)


@pytest.mark.parametrize("header", ["", "\ufeffpath,face,person\n"])
def test_csv_rows_give_keys_by_face_index(run_command, anonymize_calls, header):
    Path("people.csv").write_text(f'{header}ann/1.png,0,"Ng, Zoë"\n\n./in/ann/1.png, 1, 007\nbo/1.png,0,007\n', "utf-8")
    assert run_command("anonymize", "in", "-o", "out", "--identities", "people.csv", "--seed", "4").exit_status == 0
    assert anonymize_calls == [(4, {0: "Ng, Zoë", 1: "007"}), (4, None), (4, {0: "007"})]


@pytest.mark.parametrize(
    ("content", "arguments", "message"),
    [
        (b"ann/1.png,-1,a\n", [], "line 1: expected path, face index, person"),
        (b"ann/1.png,0,a\nann/2.png,a\n", [], "line 2: expected"),
        (b"ann/1.png,0,a\nin/ann/1.png,0,b\n", [], "is both 'a' and 'b'"),
        (b"1.png,0,a\n", [], "matches both"),
        (b"3.png,0,a\n", [], "none of its 1 image names"),
        (b"\xff\xfe", [], "not a UTF-8 CSV file"),
        (b"ann/1.png,0,a\n", ["--mode", "blur"], "needs --mode replace"),
        (b"ann/1.png,0,a\n", ["--report", "people.csv"], "is an input"),
        (b"", ["--identities", "missing.csv"], "missing.csv"),
    ],
)
def test_invalid_identities_are_refused_before_any_output(run_command, content, arguments, message):
    Path("people.csv").write_bytes(content)
    result = run_command("anonymize", "in", "-o", "out", "--identities", "people.csv", *arguments)
    assert result.exit_status != 0 and len(result.stderr_lines) == 1 and message in result.stderr_lines[0]
    assert not Path("out").exists()
