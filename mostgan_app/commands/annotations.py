"""Read the face boxes of `--boxes`, in the COCO or WIDER FACE format, and match them to photos."""

import json
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from mostgan.core.errors import MostGanError
from mostgan_app.commands.discovery import InputPhoto, match_photo_names

_FACE_CATEGORY_PATTERN = re.compile(r"(?<![a-z])faces?(?![a-z])", re.IGNORECASE)
_WIDER_PLACEHOLDER_PATTERN = re.compile(r"0(\s+0)+")  # the row that follows a box count of 0


class ImageAnnotation(NamedTuple):
    boxes: list[list[float]]  # x, y, width and height, in pixels of the upright photo
    size: tuple[int, int] | None = None  # the width and height, if the file states them


def read_annotations(path: str) -> dict[str, ImageAnnotation]:
    """Return the annotation of each image name in the file at `path`. Boxes without area are dropped."""
    try:
        text = Path(path).read_text(encoding="utf-8-sig").strip()
        return _parse_coco(json.loads(text)) if text.startswith(("{", "[")) else _parse_wider(text)
    except (ValueError, TypeError, LookupError, AttributeError) as error:
        cause = f"the key {error} is missing" if isinstance(error, KeyError) else error
        raise MostGanError(f"--boxes {path} is not a COCO or WIDER annotation file: {cause}") from None


def match_annotations(annotations: dict[str, ImageAnnotation], photos: list[InputPhoto]) -> dict[str, ImageAnnotation]:
    """Return `annotations` by photo path."""
    matched: dict[str, ImageAnnotation] = {}
    for name, path in match_photo_names("--boxes", annotations, photos).items():
        previous_boxes = matched[path].boxes if path in matched else []
        matched[path] = annotations[name]._replace(boxes=previous_boxes + annotations[name].boxes)
    return matched


def _parse_coco(document: dict[str, Any]) -> dict[str, ImageAnnotation]:
    """Read every annotation if there is at most one category, and otherwise those of the face categories."""
    categories = document.get("categories", [])
    face_ids = {category["id"] for category in categories if _FACE_CATEGORY_PATTERN.search(category["name"])}
    if len(categories) > 1 and not face_ids:
        raise ValueError(f"none of its {len(categories)} categories is named 'face'")
    annotations: dict[str, ImageAnnotation] = {}
    annotations_by_id = {}
    for image in document["images"]:
        size = (image["width"], image["height"]) if image.get("width") and image.get("height") else None
        name = os.fspath(image["file_name"])
        annotations_by_id[image["id"]] = annotations.setdefault(name, ImageAnnotation([], size))
    for record in document["annotations"]:
        if len(categories) <= 1 or record["category_id"] in face_ids:
            _append_box(annotations_by_id[record["image_id"]], record["bbox"])
    return annotations


def _parse_wider(text: str) -> dict[str, ImageAnnotation]:
    """Read blocks of an image name, a box count, and one line per box that starts with x, y, width and height."""
    lines = [line.strip() for line in text.splitlines() if line.strip()]
    annotations: dict[str, ImageAnnotation] = {}
    index = 0
    while index < len(lines):
        name = lines[index]
        index += 1
        if _WIDER_PLACEHOLDER_PATTERN.fullmatch(name):
            continue
        if index == len(lines) or not lines[index].isdecimal() or index + int(lines[index]) >= len(lines):
            raise ValueError(f"expected a box count and that many boxes after {name!r}")
        end = index + 1 + int(lines[index])
        annotation = annotations.setdefault(name, ImageAnnotation([]))
        for line in lines[index + 1 : end]:
            _append_box(annotation, line.split()[:4])
        index = end
    return annotations


def _append_box(annotation: ImageAnnotation, values: Iterable[Any]) -> None:
    x, y, width, height = map(float, values)
    if width and height:
        annotation.boxes.append([x, y, width, height])
