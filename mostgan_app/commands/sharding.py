"""Divide a batch into shards that run on separate machines without coordination."""

import argparse
import os
import unicodedata
from pathlib import Path

from mostgan.core.errors import MostGanError
from mostgan_app.arguments.parallelism import Shard
from mostgan_app.commands.journal import compute_text_digest


def is_in_shard(output_path: Path, output_directory: str, shard: Shard | None) -> bool:
    """Return whether `shard` writes `output_path`. That depends only on its path below `output_directory`."""
    if shard is None:
        return True
    key = unicodedata.normalize("NFC", output_path.relative_to(output_directory).as_posix())
    return int(compute_text_digest(key), 16) % shard.shard_count == shard.number - 1


def get_report_path(args: argparse.Namespace) -> Path:
    """Return `--report`. A shard gets its own file, since shards would overwrite each other's rows."""
    path, shard = Path(args.report), vars(args).get("shard")
    return path.parent / f"{path.stem}-{shard.number}-of-{shard.shard_count}{path.suffix}" if shard else path


def validate_shard_arguments(args: argparse.Namespace) -> None:
    """Refuse the arguments that depend on the journal, which machines do not share."""
    if not vars(args).get("shard"):
        return
    if vars(args).get("identities") and args.seed is None:
        raise MostGanError("--shard with --identities needs --seed, so that every shard gives a person the same face")
    for photo_argument in args.photos:
        if Path(os.path.realpath(args.output)).is_relative_to(os.path.realpath(photo_argument)):
            raise MostGanError(
                f"--shard needs --out outside {photo_argument}, or one shard would read another's results as inputs"
            )
