"""Helpers for tests that start subprocesses."""

import socket
from pathlib import Path

REPOSITORY_ROOT = Path(__file__).parents[1]


def find_free_port():
    """Return an unused TCP port on loopback."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]
