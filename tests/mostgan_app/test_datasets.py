"""Directory trees, reports, reruns and multi-page files in the batch commands."""

import hashlib
import json
import os
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image, ImageSequence
from PIL.ExifTags import Base as ExifTag

from mostgan import Editor

COVER_ARGUMENTS = ("anonymize", "in", "--mode", "cover")
FACELESS_IMAGE = Image.linear_gradient("L").resize((64, 64)).convert("RGB")


@pytest.fixture(autouse=True)
def reuse_editor(editor, monkeypatch):
    monkeypatch.setattr(Editor, "load", lambda *_: editor)


@pytest.fixture(scope="module")
def face_image(closeup):
    return closeup.resize((128, 128))


def save_input(image, path, file_format=None, **options):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    image.save(path, file_format, **options)


def read_tree(directory):
    paths = sorted(path for path in Path(directory).rglob("*") if path.is_file())
    return {path.relative_to(directory).as_posix(): path.read_bytes() for path in paths}


def read_report(path="report.jsonl"):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def test_tree_is_mirrored_with_same_names_and_types_and_skipped_paths_are_named(run_command):
    file_formats = {"a.jpe": "JPEG", "x/a.hif": "HEIF", "x/y/a": "PNG", "x/y/b.mpo": "JPEG", "x/z.bmp": "BMP"}
    for name, file_format in file_formats.items():
        save_input(FACELESS_IMAGE, f"in/{name}", file_format)
    save_input(FACELESS_IMAGE, "in/.cache/a.png")
    Path("in/x/notes.txt").write_text("text")
    os.symlink("..", "in/x/cycle")
    os.symlink("missing.jpg", "in/link.jpg")
    result = run_command(*COVER_ARGUMENTS, "-o", "out", "--format", "same", "--copy-faceless")
    assert result.exit_status == 0
    assert {name: Image.open(f"out/{name}").format for name in read_tree("out")} == file_formats
    skipped_paths = [line.split(": ")[1] for line in result.stderr_lines]
    assert skipped_paths == ["in/.cache", "in/link.jpg", "in/x/cycle", "in/x/notes.txt"]
    assert len(run_command("inspect", "in").stdout_lines) == len(file_formats)


@pytest.mark.parametrize("command", ["anonymize", "edit"])
def test_faceless_copy_keeps_pixels_and_has_no_metadata(run_command, command):
    exif = Image.Exif()
    exif[ExifTag.Copyright] = "Secret"
    save_input(FACELESS_IMAGE, "in/x/wall.png", exif=exif)
    assert run_command(command, "in", "-o", "out").exit_status == 1
    assert run_command(command, "in", "-o", "out", "--copy-faceless").exit_status == 0
    with Image.open("out/x/wall.png") as copy:
        assert np.array_equal(copy, FACELESS_IMAGE) and not copy.info


@pytest.mark.parametrize("output", ["out", "in", "in/out"])
def test_rerun_skips_finished_jobs_and_never_reads_results(run_command, face_image, output):
    save_input(face_image, "in/x/a.jpg")
    assert run_command(*COVER_ARGUMENTS, "-o", output).exit_status == 0
    expected_tree = read_tree(".")
    result = run_command(*COVER_ARGUMENTS, "-o", output)
    assert (result.exit_status, result.stdout_lines) == (0, [f"in/x/a.jpg -> {output}/x/a.png (already done)"])
    assert read_tree(".") == expected_tree
    assert run_command(*COVER_ARGUMENTS, "-o", "other").exit_status == 0
    assert list(read_tree("other")) == ["x/a.png"]


@pytest.mark.parametrize("overwrite_arguments", [[], ["--overwrite"]])
@pytest.mark.parametrize(
    "arguments",
    [
        "anonymize in -o in",
        "anonymize in -o alias --format same",
        "anonymize in -o in/out",
        "anonymize me.png -o me.png",
        "anonymize me.png -o out --report me.png",
        "edit in/a.png -o me.png --from me.png",
    ],
)
def test_inputs_are_never_overwritten(run_command, face_image, arguments, overwrite_arguments):
    save_input(face_image, "in/a.png")
    save_input(face_image, "in/out/a.png")
    os.symlink("in", "alias")
    expected_tree = read_tree(".")
    result = run_command(*arguments.split(), *overwrite_arguments)
    assert result.exit_status == 2
    assert len(result.stderr_lines) == 1 and "an input" in result.stderr_lines[0]
    assert "--overwrite" not in result.stderr_lines[0]
    assert read_tree(".") == expected_tree


def test_unexpected_exception_fails_one_job_and_resumed_report_keeps_rows(run_command, face_image, monkeypatch):
    exif = Image.Exif()
    exif[ExifTag.Orientation] = 6
    save_input(face_image.resize((100, 100)), "in/a.png")
    save_input(face_image.rotate(90), "in/b.png", exif=exif)
    Path("in/notes.txt").write_text("text")
    original_search = Editor.search

    def search_or_fail(editor, page):
        if page.size == (100, 100):
            raise ZeroDivisionError
        return original_search(editor, page)

    arguments = [*COVER_ARGUMENTS, "-o", "out", "--report", "report.jsonl", "--seed", "987654321"]
    with monkeypatch.context() as patch:
        patch.setattr(Editor, "search", search_or_fail)
        result = run_command(*arguments)
    assert result.exit_status == 1 and "in/a.png: unexpected ZeroDivisionError" in result.stderr_lines[1]
    skipped_row, failed_row, written_row = read_report()
    assert [row["status"] for row in read_report()] == ["skipped", "failed", "written"]
    assert written_row["input_sha256"] == hashlib.sha256(Path("in/b.png").read_bytes()).hexdigest()
    output_sha256 = hashlib.sha256(Path("out/b.png").read_bytes()).hexdigest()
    assert written_row["outputs"] == [{"path": "out/b.png", "sha256": output_sha256}]
    assert written_row["weights"] == failed_row["weights"]
    (page,) = written_row["pages"]
    (face,) = page["faces"]
    assert (written_row["exif_orientation"], face["action"]) == (6, "covered")
    assert abs(face["rotation"]) < 15  # the roll in the upright photo
    assert set(face) == {"box", "rotation", "score", "action"}
    assert "987654321" not in Path("report.jsonl").read_text()

    with open("report.jsonl", "a") as file:
        file.write('{"input": "in/a.p')
    assert run_command(*arguments).exit_status == 0
    rows = read_report()
    assert (rows[0], rows[1]["status"], rows[2:]) == (skipped_row, "written", [written_row])
    assert run_command(*arguments, "--mode", "blur").exit_status == 1
    assert read_report() == rows
    assert run_command(*arguments, "--report", "second.jsonl").exit_status == 0
    assert read_report("second.jsonl") == rows


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("-o out --report notes.txt", "is not a report"),
        ("-o out --boxes notes.txt", "not a COCO or WIDER"),
        ("-o out --boxes missing.txt", "No such file"),
        ("-o out --spare 0,x", "nonnegative integer"),
        ("-o out --spare 3", "no face 3"),
        ("-o out --mode blur --new-light", "needs --mode replace"),
        ("-o x.png --format same", "must be a directory"),
    ],
)
def test_invalid_arguments_print_one_error_line_and_write_nothing(run_command, arguments, message):
    Path("notes.txt").write_text("text")
    expected_tree = read_tree(".")
    result = run_command("anonymize", "me.png", *arguments.split())
    assert result.exit_status != 0
    assert len(result.stderr_lines) == 1 and message in result.stderr_lines[0]
    assert read_tree(".") == expected_tree


def test_boxes_are_added_and_spared_faces_are_unchanged(run_command, editor, face_image):
    save_input(face_image, "in/x/a.png")
    Path("boxes.txt").write_text("x/a.png\n1\n0 110 16 16 0 0 0 0 0 0\n")
    result = run_command("anonymize", "in", "-o", "out", "--mode", "blur", "--spare", "0", "--boxes", "boxes.txt")
    assert result.stdout_lines[0].endswith("(2 faces: 1 blurred, 1 spared)")
    is_changed = (np.asarray(Image.open("out/x/a.png")) != face_image).any(2)
    assert not is_changed[:100].any() and is_changed[110:126, :16].mean() > 0.9


def test_annotation_of_another_size_fails_its_job(run_command):
    images = [{"id": 0, "file_name": "me.png", "width": 256, "height": 256}]
    Path("boxes.json").write_text(json.dumps({"images": images, "annotations": []}))
    result = run_command("anonymize", "me.png", "-o", "out", "--boxes", "boxes.json")
    assert result.exit_status == 1 and "256x256" in result.stderr_lines[0]


def test_tiff_with_a_faceless_page_is_not_anonymized_by_default(run_command, face_image):
    save_input(face_image, "in/a.tif", save_all=True, append_images=[FACELESS_IMAGE.copy()])
    result = run_command(*COVER_ARGUMENTS, "-o", "out")
    assert result.exit_status == 1 and "no face found on page 2" in result.stderr_lines[0] and not read_tree("out")


@pytest.mark.parametrize("arguments", ["anonymize --copy-faceless --mode cover", "edit --yaw 15"])
def test_every_tiff_page_is_processed(run_command, face_image, arguments):
    pages = [face_image, FACELESS_IMAGE, face_image.resize((120, 120))]
    save_input(pages[0], "in/a.tif", save_all=True, append_images=[page.copy() for page in pages[1:]])
    result = run_command(*arguments.split(), "in", "-o", "tiff", "--format", "same")
    assert "page 2: no face found" in result.stdout_lines[0]
    results = [np.array(page) for page in ImageSequence.Iterator(Image.open("tiff/a.tif"))]
    assert [np.array_equal(*images) for images in zip(results, pages, strict=True)] == [False, True, False]
    assert run_command(*arguments.split(), "in", "-o", "png").exit_status == 0
    for name, expected in zip(["a.png", "a-page2.png", "a-page3.png"], results, strict=True):
        assert np.array_equal(Image.open(f"png/{name}"), expected)
    assert [json.loads(line)["page"] for line in run_command("inspect", "in", "--json").stdout_lines] == [1, 2, 3]


def test_page_file_does_not_replace_another_result(run_command):
    save_input(FACELESS_IMAGE, "in/a.tif", save_all=True, append_images=[FACELESS_IMAGE.copy()])
    save_input(FACELESS_IMAGE, "in/a-page2.png")
    result = run_command(*COVER_ARGUMENTS, "-o", "out", "--copy-faceless", "--overwrite")
    assert result.exit_status == 1 and "another input or result" in result.stderr_lines[0]
    assert list(read_tree("out")) == ["a-page2.png"]


@pytest.mark.parametrize("arguments", ["anonymize --mode replace", "anonymize --mode blur", "edit --yaw 15"])
def test_bit_depth_and_density_are_kept(run_command, face_image, arguments):
    pixels = np.zeros((128, 400), np.uint16) + np.arange(30000, 30400, dtype=np.uint16)
    pixels[:, :128] = np.asarray(face_image.convert("L"), np.uint16) * 256
    save_input(Image.fromarray(pixels), "in/a.png", dpi=(300, 300))
    assert run_command(*arguments.split(), "in", "-o", "out").exit_status == 0
    assert np.array_equal(cv2.imread("out/a.png", cv2.IMREAD_UNCHANGED)[:, 300:, 0], pixels[:, 300:])
    assert Image.open("out/a.png").info["dpi"] == pytest.approx((300, 300), abs=0.1)
