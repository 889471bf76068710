"""Run the jobs of a batch in forked processes, which share the loaded networks with the command."""

import contextlib
import multiprocessing
import re
import signal
import sys
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import TypeVar, cast

from mostgan.core.errors import MostGanError

_WORKER_MEMORY_BYTES = 2 << 30  # covers a photo of 12 megapixels
_MIN_JOBS_PER_WORKER = 4  # with fewer, one process that uses every core is about as fast
_CGROUP_MEMORY_LIMIT_PATH = Path("/sys/fs/cgroup/memory.max")

ResultT = TypeVar("ResultT")


def choose_worker_count(requested_count: int | None, job_count: int, device_name: str) -> int:
    """Return the number of processes for `job_count` jobs. Without `requested_count`, it fits the cores and memory."""
    import torch

    from mostgan.runtime.devices import resolve_device

    if sys.platform != "linux" or resolve_device(device_name).type != "cpu":  # forking is unsafe
        if requested_count not in (None, 1):
            raise MostGanError(
                f"--workers {requested_count} needs Linux and --device cpu: start one command per --shard instead"
            )
        return 1
    if requested_count is not None:
        return min(requested_count, job_count)
    memory_limit = _read_available_memory_bytes() // _WORKER_MEMORY_BYTES
    return max(1, min(torch.get_num_threads(), memory_limit, job_count // _MIN_JOBS_PER_WORKER))


def _read_available_memory_bytes() -> int:
    """Return the system's available memory, or the container's limit if that is lower."""
    available_bytes = 1024 * int(re.findall(r"MemAvailable: *(\d+)", Path("/proc/meminfo").read_text("ascii"))[0])
    with contextlib.suppress(OSError, ValueError):  # the file is absent or holds "max"
        return min(available_bytes, int(_CGROUP_MEMORY_LIMIT_PATH.read_bytes()))
    return available_bytes


def map_in_workers(
    run_job: Callable[[int], ResultT], job_count: int, worker_count: int, describe_crash: Callable[[int, str], ResultT]
) -> Iterator[ResultT]:
    """Yield `run_job(index)` for each index below `job_count`, in order. A worker holds one job at a time.

    If a worker dies, the result of its job is `describe_crash(index, reason)`, and a new worker replaces it.
    """
    import cv2

    pending_indices = iter(range(job_count))
    processes: dict[Connection, BaseProcess] = {}
    running_indices: dict[Connection, int] = {}
    results: dict[int, ResultT] = {}

    def submit_next_job(connection: Connection | None) -> None:
        if (index := next(pending_indices, None)) is not None:
            connection = connection or _start_worker(run_job, processes)
            running_indices[connection] = index
            with contextlib.suppress(BrokenPipeError):  # `recv` reports the dead worker
                connection.send(index)

    opencv_thread_count = cv2.getNumThreads()
    cv2.setNumThreads(1)  # before the fork: a child cannot stop the threads of its parent's pool
    try:
        for _ in range(worker_count):
            submit_next_job(None)
        for next_index in range(job_count):
            while next_index not in results:
                connection = cast(Connection, wait(list(running_indices))[0])
                index = running_indices.pop(connection)
                try:
                    results[index] = connection.recv()
                except (EOFError, OSError):
                    results[index] = describe_crash(index, _describe_exit(processes.pop(connection)))
                    submit_next_job(None)
                else:
                    submit_next_job(connection)
            yield results.pop(next_index)
    finally:
        for connection, process in processes.items():
            connection.close()
            if connection in running_indices:
                process.terminate()
        for process in processes.values():
            process.join()
        cv2.setNumThreads(opencv_thread_count)


def _start_worker(run_job: Callable[[int], object], processes: dict[Connection, BaseProcess]) -> Connection:
    """Fork a worker, add it to `processes`, and return the parent's end of its pipe."""
    parent_end, worker_end = multiprocessing.Pipe()
    arguments = run_job, worker_end, [parent_end, *processes]
    process = multiprocessing.get_context("fork").Process(target=_serve_jobs, args=arguments)
    process.start()
    worker_end.close()
    processes[parent_end] = process
    return parent_end


def _serve_jobs(run_job: Callable[[int], object], connection: Connection, parent_ends: list[Connection]) -> None:
    """Answer each index from `connection` with its result, until the parent closes the pipe or exits."""
    import torch

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # on Ctrl+C the parent terminates the workers
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # unwinding deletes partial files
    torch.set_num_threads(1)
    for parent_end in parent_ends:
        parent_end.close()
    with contextlib.suppress(EOFError, ConnectionError):
        while True:
            connection.send(run_job(connection.recv()))


def _describe_exit(process: BaseProcess) -> str:
    process.join()
    if process.exitcode == -signal.SIGKILL:
        return "its worker process was killed, probably for lack of memory: try fewer --workers"
    return f"its worker process exited with status {process.exitcode}"
