"""Per-face flags of `edit`, and the numbered preview of `inspect`."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from mostgan import Edit, EditError
from mostgan.core.look import Look
from mostgan_app.arguments.face_sections import list_face_sections
from mostgan_app.arguments.parser import build_parser
from mostgan_app.commands.face_requests import resolve_face_requests

SMILE = {"smile": 1}


def parse_requests(flags):
    args = build_parser().parse_args(["edit", "me.png", "-o", "out.png", *flags.split()])
    return resolve_face_requests(list_face_sections(args))


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("--yaw 10", {0: Edit(yaw=10)}),
        ("--yaw 10 --face 1 --roll 2", {1: Edit(yaw=10, roll=2)}),
        ("--face 0 --yaw 10 --face 1 --expression smile=1", {0: Edit(yaw=10), 1: Edit(expression=SMILE)}),
        ("--roll 2 --face 2 --roll 3 --face 1", {2: Edit(roll=3), 1: Edit(roll=2)}),
        ("--face 1 --yaw 4 --face all --yaw 1 --roll 2", {1: Edit(yaw=4, roll=2), None: Edit(yaw=1, roll=2)}),
        ("--face 0 --edit one.json --face 1 --roll 2", {0: Edit(yaw=5), 1: Edit(roll=2)}),
        ("--edit group.json --roll 2", {1: Edit(yaw=7, roll=2), None: Edit(pitch=3, roll=2)}),
        ("--edit group.json --face 0 --roll 2", {0: Edit(pitch=3, roll=2), 1: Edit(yaw=7), None: Edit(pitch=3)}),
    ],
)
def test_flags_resolve_to_an_edit_per_face(tmp_path, monkeypatch, flags, expected):
    monkeypatch.chdir(tmp_path)
    Edit(yaw=5).save("one.json")
    Look({1: Edit(yaw=7)}, Edit(pitch=3)).save("group.json")
    assert {face: request.edit for face, request in parse_requests(flags).items()} == expected


def test_each_face_has_its_own_transfer():
    requests = parse_requests("--from a.png --face 0 --take hair --face 1 --from b.png --from-face 2")
    assert requests[0].transfer == ("a.png", 0, ["hair"], 1)
    assert requests[1].transfer == ("b.png", 2, ["shape", "albedo"], 1)


def test_command_edits_two_faces_like_the_library(run_command, editor, pair):
    pair.save("pair.png")
    arguments = "edit pair.png -o out.png --face 0 --yaw 10 --face 1 --expression smile=1"
    assert run_command(*arguments.split()).exit_status == 0
    expected = editor.edit(editor.analyze(pair), {0: Edit(yaw=10), 1: Edit(expression=SMILE)})
    assert np.array_equal(Image.open("out.png"), expected)


def test_preview_outlines_each_face_and_keeps_existing_files(run_command, editor, pair):
    pair.save("pair.png")
    assert run_command("inspect", "pair.png", "--preview", "faces.png").exit_status == 0
    is_changed = (np.asarray(Image.open("faces.png")) != np.asarray(pair)).any(2)
    for x, y, width, height in (face.box for face in editor.analyze(pair).faces):
        assert is_changed[y : y + height, x].all()
        assert is_changed[y - 10 : y, x : x + 10].mean() > 0.9  # the label
        assert not is_changed[y + 10 : y + height - 10, x + 10 : x + width - 10].any()
    assert b"DigitalSourceType" not in Path("faces.png").read_bytes()
    assert "--overwrite" in run_command("inspect", "pair.png", "--preview", "faces.png").stderr_lines[0]
    assert "replace an input" in run_command("inspect", "pair.png", "--preview", "pair.png").stderr_lines[0]


def test_references_belong_to_one_face():
    requests = parse_requests("--face 0 --yaw 5 --face 1 --reference a.png b.png")
    assert (requests[0].reference_paths, requests[1].reference_paths) == ([], ["a.png", "b.png"])
    for flags in ("--face all --reference a.png", "--reference a.png --face 0 --face 1"):
        with pytest.raises(EditError, match="one person"):
            parse_requests(flags)


def test_unusable_reference_is_named_and_nothing_is_written(run_command, closeup):
    closeup.save("front.png")
    result = run_command("edit", "me.png", "-o", "out.png", "--yaw", "60", "--reference", "front.png")
    assert result.exit_status == 2
    assert "front.png: a reference must show the head turned" in result.stderr_lines[0]
    assert not Path("out.png").exists()
