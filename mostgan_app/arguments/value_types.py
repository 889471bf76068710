"""Convert the text of command-line arguments to values."""

import argparse


def parse_named_amount(text: str) -> tuple[str, float]:
    """Parse NAME=AMOUNT, or NAME alone for an amount of 1."""
    name, separator, amount = text.partition("=")
    try:
        return name.strip(), float(amount) if separator else 1.0
    except ValueError:
        raise argparse.ArgumentTypeError(f"expected NAME=AMOUNT, such as smile=0.7, not {text!r}") from None


def parse_nonnegative_int(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"expected a nonnegative integer, not {text!r}")
    return int(text)


def parse_face_indices(text: str) -> list[int]:
    """Parse comma-separated face indices."""
    return [parse_nonnegative_int(item.strip()) for item in text.split(",")]


def parse_face_index(text: str) -> int | None:
    """Parse a face index, or return None for "all"."""
    if text != "all" and not text.isdecimal():
        raise argparse.ArgumentTypeError(f"expected a nonnegative integer or 'all', not {text!r}")
    return None if text == "all" else int(text)
