"""Resolve the sections of `edit`'s flags and its saved looks to one request per face."""

import argparse
from collections.abc import Sequence
from dataclasses import fields, replace
from typing import NamedTuple

from mostgan.core.edit import Edit, read_edit_file
from mostgan.core.errors import EditError
from mostgan.core.look import Look, parse_edit_or_look
from mostgan.core.options import MAX_REFERENCE_COUNT, TRANSFER_ATTRIBUTES
from mostgan.core.validation import validate_number
from mostgan_app.commands.common import parse_attributes


class TransferRequest(NamedTuple):
    donor_path: str
    donor_face_index: int
    attributes: list[str]
    amount: float


class FaceRequest(NamedTuple):
    edit: Edit
    transfer: TransferRequest | None
    reference_paths: list[str]


def resolve_face_requests(sections: Sequence[argparse.Namespace]) -> dict[int | None, FaceRequest]:
    """Return the requests by face index, for the result of `list_face_sections`. None is every other face.

    A face takes the flags before the first `--face`, then those of "all", and then its own.
    """
    common, *face_sections = sections
    saved = {path: parse_edit_or_look(read_edit_file(path)) for path in {section.edit for section in sections} if path}
    faces = [section.face for section in face_sections]
    for look in saved.values():
        if isinstance(look, Look):
            faces += [*look.faces, *([] if look.others is None else [None])]
    requests = {}
    for face in dict.fromkeys(faces or [0]):
        applicable = [
            common,
            *(section for key in {None: 0, face: 0} for section in face_sections if section.face == key),
        ]
        edit = Edit()
        for section in sections:
            if isinstance(entry := saved.get(section.edit), Look):
                edit = entry.faces.get(-1 if face is None else face, entry.others or edit)
            elif entry and section in applicable:
                edit = entry
        for section in applicable:
            overrides = {field.name: getattr(section, field.name) for field in fields(Edit)}
            overrides["expression"] = {**edit.expression, **dict(section.expression)}
            edit = replace(edit, **{name: value for name, value in overrides.items() if value is not None})
        reference_paths = [path for section in applicable for path in section.references or []]
        if reference_paths and (face is None or (common.references and len(set(faces)) > 1)):
            raise EditError("--reference shows one person, so it must follow the --face N of that person")
        if len(reference_paths) > MAX_REFERENCE_COUNT:
            raise EditError(f"--reference takes at most {MAX_REFERENCE_COUNT} photos, not {len(reference_paths)}")
        requests[face] = FaceRequest(edit, _resolve_transfer(applicable), reference_paths)
    return requests


def _resolve_transfer(sections: Sequence[argparse.Namespace]) -> TransferRequest | None:
    values = {name: value for section in sections for name, value in vars(section).items() if value is not None}
    if "donor" not in values:
        if values.keys() & {"attributes", "amount", "donor_face"}:
            raise EditError("--take, --amount and --from-face need --from PHOTO")
        return None
    attributes = parse_attributes(values.get("attributes"), ("shape", "albedo"), TRANSFER_ATTRIBUTES)
    amount = validate_number("amount", values.get("amount", 1.0), 0, 1)
    return TransferRequest(values["donor"], values.get("donor_face", 0), attributes, amount)
