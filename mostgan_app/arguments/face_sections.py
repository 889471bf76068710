"""Divide the flags of `edit` into one section per `--face`."""

import argparse
from dataclasses import fields
from typing import Any

from mostgan.core.edit import Edit

_SECTION_ARGUMENTS = (
    *(field.name for field in fields(Edit)),
    "edit",
    "donor",
    "donor_face",
    "attributes",
    "amount",
    "references",
)


class StartFaceSection(argparse.Action):
    """The action of `--face`. It moves the flags before it to `face_sections`, and resets them."""

    def __call__(
        self, parser: argparse.ArgumentParser, namespace: argparse.Namespace, values: Any, option: str | None = None
    ) -> None:
        namespace.face_sections = list_face_sections(namespace)
        vars(namespace).update({name: parser.get_default(name) for name in _SECTION_ARGUMENTS}, face=values)


def list_face_sections(args: argparse.Namespace) -> list[argparse.Namespace]:
    """Return the flags before the first `--face`, and then those after each. `face` is None for "all"."""
    last_section = {name: getattr(args, name) for name in ("face", *_SECTION_ARGUMENTS)}
    return [*args.face_sections, argparse.Namespace(**last_section)]
