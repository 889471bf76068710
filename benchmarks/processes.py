"""Run the `mostgan` command and server as subprocesses."""

import contextlib
import os
import re
import subprocess
import sys
import time
from collections.abc import Iterator
from typing import NamedTuple

import psutil

from benchmarks.context import BenchmarkContext

_COMMAND = [sys.executable, "-m", "mostgan_app"]
_POLL_INTERVAL_SECONDS = 0.01


class ResourceUsage(NamedTuple):
    seconds: float  # including startup
    peak_memory_gb: float


def _make_editor_arguments(context: BenchmarkContext) -> list[str]:
    editor = context.editor
    options = {"--weights": editor.weights_directory, "--finder": editor.detector.name, "--device": editor.device}
    return [str(argument) for option in options.items() for argument in option]


def measure_command(context: BenchmarkContext, *arguments: object) -> ResourceUsage:
    """Run `mostgan` with `arguments`, and with the weights, detector and device of `context`."""
    editor_arguments = [] if arguments == ("--help",) else _make_editor_arguments(context)
    start = time.perf_counter()
    process = subprocess.Popen([*_COMMAND, *map(str, arguments), *editor_arguments], stdout=subprocess.DEVNULL)
    peak_bytes = 0
    # Memory is polled because the maximum that the kernel records for a child starts at its parent's size.
    with contextlib.suppress(psutil.Error):
        while process.poll() is None:
            peak_bytes = max(peak_bytes, psutil.Process(process.pid).memory_info().rss)
            time.sleep(_POLL_INTERVAL_SECONDS)
    if exit_status := process.wait():
        raise SystemExit(f"mostgan {arguments[0]} failed with exit status {exit_status}")
    return ResourceUsage(time.perf_counter() - start, peak_bytes / 1e9)


@contextlib.contextmanager
def start_server(context: BenchmarkContext) -> Iterator[tuple[str, psutil.Process]]:
    """Run `mostgan serve` on the loopback interface, and yield its URL and its process."""
    command = [*_COMMAND, "serve", *_make_editor_arguments(context)]
    environment = os.environ | {"PYTHONUNBUFFERED": "1", "GRADIO_SERVER_NAME": "127.0.0.1"}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as process:
        try:
            assert process.stdout is not None
            url = next(match[0] for line in process.stdout if (match := re.search(r"http://\S+", line)))
            yield url, psutil.Process(process.pid)
        finally:
            process.terminate()
