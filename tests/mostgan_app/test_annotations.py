"""Parsing and matching of `--boxes` files."""

import json
from pathlib import Path

import pytest

from mostgan import MostGanError
from mostgan_app.commands.annotations import ImageAnnotation, match_annotations, read_annotations
from mostgan_app.commands.discovery import InputPhoto

PHOTOS = [InputPhoto(f"data/{name}", Path(name)) for name in ("a.jpg", "x/a.jpg", "x/b.jpg", "y/b.jpg", "y/c.jpg")]


def parse_text(tmp_path, text):
    (tmp_path / "boxes").write_text(text)
    return read_annotations(str(tmp_path / "boxes"))


def test_wider_blocks_are_parsed_without_placeholders_and_empty_boxes(tmp_path):
    text = "e/a b.jpg\n2\n1 2 3 4 0 0 0 0 0 0 \n5 6 0 0 0\ne/b.jpg\n0\n0 0 0 0 0 0 0 0 0 0\nc.jpg\n0\nd.jpg\n1\n5 6 7 8"
    boxes = {name: annotation.boxes for name, annotation in parse_text(tmp_path, text).items()}
    assert boxes == {"e/a b.jpg": [[1, 2, 3, 4]], "e/b.jpg": [], "c.jpg": [], "d.jpg": [[5, 6, 7, 8]]}


def test_coco_keeps_only_face_categories(tmp_path):
    document = {
        "images": [{"id": 7, "file_name": "a.jpg", "width": 30, "height": 20}],
        "categories": [{"id": 1, "name": "surface"}, {"id": 2, "name": "Human_face"}],
        "annotations": [{"image_id": 7, "category_id": index, "bbox": [index, 2, 3, 4]} for index in (1, 2)],
    }
    assert parse_text(tmp_path, json.dumps(document)) == {"a.jpg": ImageAnnotation([[2, 2, 3, 4]], (30, 20))}


@pytest.mark.parametrize(
    "text",
    ["{", "[]", "{}", "a.jpg", "a.jpg\n2\n1 2 3 4", "a.jpg\n1\n1 2 3", "a.jpg\n1\n1 2 3 x",
     '{"categories": [{"id": 1, "name": "cat"}, {"id": 2, "name": "dog"}], "images": [], "annotations": []}'],
)  # fmt: skip
def test_malformed_file_raises_error(tmp_path, text):
    with pytest.raises(MostGanError, match="not a COCO or WIDER"):
        parse_text(tmp_path, text)


def test_names_match_relative_paths_before_path_suffixes(capsys):
    annotations = dict.fromkeys(["a.jpg", "data\\x\\b.jpg", "c.jpg", "missing.jpg"], ImageAnnotation([]))
    assert list(match_annotations(annotations, PHOTOS)) == ["data/a.jpg", "data/x/b.jpg", "data/y/c.jpg"]
    assert "missing.jpg" in capsys.readouterr().err


@pytest.mark.parametrize(("name", "message"), [("b.jpg", "matches both"), ("z.jpg", "none of its 1")])
def test_ambiguous_or_unmatched_names_raise_error(name, message):
    with pytest.raises(MostGanError, match=message):
        match_annotations({name: ImageAnnotation([])}, PHOTOS)
