"""The `inspect`, `edit` and `anonymize` commands."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from mostgan import Edit
from mostgan_app.commands.paths import resolve_output_paths
from tests.subprocesses import REPOSITORY_ROOT


def test_inspect_prints_one_json_line_per_photo(run_command, no_face):
    no_face.save("café.jpg")
    result = run_command("inspect", "./me.png", "café.jpg", "--json")
    face_record, empty_record = map(json.loads, result.stdout_lines)
    assert result.exit_status == 0
    assert (face_record["path"], face_record["finder"]) == ("./me.png", "bundled")
    assert {"box", "yaw", "pitch", "roll"} <= set(face_record["faces"][0])
    assert (empty_record["path"], empty_record["faces"]) == ("café.jpg", [])


def test_edit_matches_library_and_flags_override_edit_file(run_command, editor, portrait):
    Edit(yaw=5, roll=4, expression={"wink": 1}).save("edit.json")
    arguments = "edit me.png -o out.png --edit edit.json --yaw -20 --expression smile=0.5"
    assert run_command(*arguments.split()).exit_status == 0
    expected = editor.edit(portrait, Edit(yaw=-20, roll=4, expression={"wink": 1, "smile": 0.5}))
    assert np.array_equal(Image.open("out.png"), expected)


def test_transfer_matches_library_and_does_not_overwrite_donor(run_command, editor, portrait, stranger):
    Path("out").mkdir()
    stranger.save("out/me.png")
    arguments = "edit me.png -o out --overwrite --from out/me.png --take albedo,pose --amount 0.5 --roll 5"
    assert run_command(*arguments.split()).exit_status == 0
    expected = editor.edit(editor.transfer(portrait, editor.analyze(stranger), ["albedo", "pose"], 0.5), Edit(roll=5))
    assert np.array_equal(Image.open("out/me-2.png"), expected)
    assert np.array_equal(Image.open("out/me.png"), stranger)


def test_anonymize_reports_face_count_and_skips_photo_without_faces(run_command, stranger):
    Image.linear_gradient("L").save("wall.png")
    result = run_command("anonymize", "me.png", "wall.png", "-o", "out", "--seed", "1")
    assert result.exit_status == 1
    assert result.stdout_lines[0].endswith("(1 face: 1 replaced)")
    assert "wall.png" in result.stderr_lines[0]
    assert "NOT anonymized" in result.stderr_lines[0]
    assert [path.name for path in Path("out").iterdir()] == ["me.png"]
    assert np.array_equal(Image.open("out/me.png"), stranger)


def test_batch_continues_after_errors_and_writes_every_result(run_command, closeup, no_face):
    Path("in").mkdir()
    closeup.save("in/a.jpg")
    closeup.resize((300, 300)).save("in/a.png")
    no_face.save("in/cup.png")
    Path("in/bad\n.jpg").write_text("not an image")
    Path("in/._a.jpg").write_text("macOS metadata")
    result = run_command("edit", "in", "-o", "out", "--yaw", "5", "--format", "webp")
    assert result.exit_status == 1
    assert len(result.stderr_lines) == 3
    assert "._a.jpg: skipped: hidden" in result.stderr_lines[0]
    assert "bad\\n.jpg" in result.stderr_lines[1]
    assert "cup.png: no face found" in result.stderr_lines[2]
    assert {path.name: Image.open(path).width for path in Path("out").iterdir()} == {"a.webp": 512, "a-2.webp": 300}


def test_existing_file_is_replaced_only_with_overwrite(run_command):
    Path("out.png").write_bytes(b"existing")
    result = run_command("edit", "me.png", "-o", "out.png", "--yaw", "9")
    assert result.exit_status == 1
    assert "--overwrite" in result.stderr_lines[0]
    assert Path("out.png").read_bytes() == b"existing"
    assert run_command("edit", "me.png", "-o", "out.png", "--yaw", "9", "--overwrite").exit_status == 0
    assert Path("out.png").read_bytes() != b"existing"


def test_output_paths_do_not_collide_with_other_inputs_or_outputs():
    paths = resolve_output_paths(["d/a.jpg", "d/a.png", "e/A.jpg", "e/a-2.jpg"], "d", None)
    assert [path.name for path in paths] == ["a-3.png", "a.png", "A-4.png", "a-2.png"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("me.png -o x.png --yaw 400", "yaw must be"),
        ("me.png -o x.png --yaw left", "--yaw"),
        ("me.png -o x.png --expression smirk=1", "unknown expression 'smirk'"),
        ("me.png -o x.png --expression smile=0,5", "NAME=AMOUNT"),
        ("me.png -o x.png --face 3", "no face 3"),
        ("me.png -o x.png --edit none.json", "none.json"),
        ("me.png -o x.png --weights none", "has no head weights"),
        ("me.png -o x.bmp", "end its name"),
        ("me.png -o x.png --format jpeg", "does not match"),
        ("me.png -o me.png/x.png", "cannot write"),
        ("me.png me.png -o x.png", "give a directory"),
        ("me.png -o x.png --detail 2", "detail must be"),
        ("me.png -o x.png --take shape", "need --from"),
        ("me.png -o x.png --from me.png --take nose", "unknown attribute 'nose'"),
        ("me.png -o x.png --from me.png --amount 3", "amount must be"),
        ("me.png -o x.png --from none.png", "none.png"),
        ("me.png -o x.png --from me.png --from-face 1", "no face 1"),
        ("none.png -o out", "No such file"),
    ],
)
def test_invalid_arguments_print_one_error_line_and_write_nothing(run_command, arguments, message):
    result = run_command("edit", *arguments.split())
    assert result.exit_status != 0
    assert len(result.stderr_lines) == 1
    assert message in result.stderr_lines[0]
    assert [path.name for path in Path().iterdir()] == ["me.png"]


def test_help_does_not_import_torch():
    script = "import sys, mostgan_app.cli as cli; cli.build_parser().format_help(); print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], cwd=REPOSITORY_ROOT, text=True) == "False\n"
