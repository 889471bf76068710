"""The flags that divide a batch among processes and machines."""

import argparse
import re
from typing import NamedTuple


class Shard(NamedTuple):
    number: int  # from 1 to `shard_count`
    shard_count: int


def add_parallelism_arguments(parser: argparse.ArgumentParser) -> None:
    workers_help = "processes that share the batch (default: one per core, as memory and the batch's size allow)"
    parser.add_argument("--workers", type=_parse_worker_count, metavar="N", help=workers_help)
    shard_help = "process only part I of N disjoint parts of the inputs, such as 1/4"
    parser.add_argument("--shard", type=_parse_shard, metavar="I/N", help=shard_help)


def _parse_worker_count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a positive integer, not {text!r}")
    return int(text)


def _parse_shard(text: str) -> Shard:
    match = re.fullmatch(r"(\d+)/(\d+)", text)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise argparse.ArgumentTypeError(f"expected I/N with I from 1 to N, such as 1/4, not {text!r}")
    return Shard(int(match[1]), int(match[2]))
