"""`--workers` and `--shard`."""

import json
import multiprocessing
import os
import signal
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from mostgan import Editor, MostGanError
from mostgan_app.commands import workers

requires_fork = pytest.mark.skipif(sys.platform != "linux", reason="workers need Linux")
EDIT_ARGUMENTS = ("edit", "--yaw", "10", "--device", "cpu")


def write_photos(closeup, directory, names):
    for index, name in enumerate(names):
        Path(directory, name).parent.mkdir(parents=True, exist_ok=True)
        closeup.resize((200 + index, 200)).save(Path(directory, name))


def read_report(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def list_relative_paths(directory):
    return sorted(path.relative_to(directory).as_posix() for path in Path(directory).rglob("*.*"))


@requires_fork
def test_workers_match_one_process_and_share_its_journal(run_command, closeup):
    write_photos(closeup, "in", ["a.png", "c.png", "d/e.png"])
    Path("in/b.png").write_bytes(b"damaged")
    serial = run_command(*EDIT_ARGUMENTS, "in", "-o", "serial", "--workers", "1")
    parallel = run_command(*EDIT_ARGUMENTS, "in", "-o", "parallel", "--workers", "2", "--report", "rows.jsonl")
    assert (parallel.exit_status, parallel.stderr_lines) == (1, serial.stderr_lines)
    assert parallel.stdout_lines == [line.replace("serial", "parallel") for line in serial.stdout_lines]
    assert [row["status"] for row in read_report("rows.jsonl")] == ["written", "failed", "written", "written"]
    for name in list_relative_paths("serial"):
        assert np.abs(np.int16(Image.open(f"serial/{name}")) - np.int16(Image.open(f"parallel/{name}"))).mean() < 0.1
    rerun = run_command(*EDIT_ARGUMENTS, "in", "-o", "parallel", "--workers", "1")
    assert [line.endswith("(already done)") for line in rerun.stdout_lines] == [True] * 3


@requires_fork
def test_killed_worker_fails_only_its_photo(run_command, closeup, monkeypatch):
    write_photos(closeup, "in", ["a.png", "b.png", "c.png", "d.png"])
    original_analyze, parent_id = Editor.analyze, os.getpid()

    def analyze_or_exit(editor, photo):
        if photo.size[0] < 202 and os.getpid() != parent_id:
            os.kill(os.getpid(), signal.SIGKILL)
        return original_analyze(editor, photo)

    monkeypatch.setattr(Editor, "analyze", analyze_or_exit)
    result = run_command(*EDIT_ARGUMENTS, "in", "-o", "out", "--workers", "2")
    assert result.exit_status == 1
    assert ["lack of memory" in line for line in result.stderr_lines] == [True, True]
    assert list_relative_paths("out") == ["c.png", "d.png"]


@requires_fork
def test_interrupted_iteration_stops_busy_workers():
    results = workers.map_in_workers(lambda index: time.sleep(3600 * index), 5, 2, lambda *_: "crashed")
    assert next(results) is None
    results.close()
    assert not multiprocessing.active_children()


@requires_fork
@pytest.mark.parametrize(
    ("requested_count", "job_count", "memory_gib", "expected_count"),
    [(None, 1000, 64, 8), (None, 1000, 5, 2), (None, 1000, 1, 1), (None, 3, 64, 1), (12, 1000, 1, 12), (12, 2, 64, 2)],
)
def test_worker_count_fits_cores_memory_and_jobs(requested_count, job_count, memory_gib, expected_count, monkeypatch):
    assert workers._read_available_memory_bytes() > 0
    monkeypatch.setattr(torch, "get_num_threads", lambda: 8)
    monkeypatch.setattr(workers, "_read_available_memory_bytes", lambda: memory_gib << 30)
    assert workers.choose_worker_count(requested_count, job_count, "cpu") == expected_count


def test_workers_are_refused_where_forking_is_unsafe(monkeypatch):
    monkeypatch.setattr(sys, "platform", "darwin")
    assert workers.choose_worker_count(None, 1000, "cpu") == 1
    with pytest.raises(MostGanError, match="--shard"):
        workers.choose_worker_count(2, 1000, "cpu")


def test_shards_partition_batch_wherever_it_is_mounted(run_command, closeup):
    input_names = ["a.jpg", "a.png", "b.png", "c/a.png", "c/d.png", "é.png"]
    output_names, rows = [], []
    for number in (1, 2):
        write_photos(closeup, f"mount{number}", input_names)
        Path(f"mount{number}/notes.txt").write_text("no photo")
        arguments = [f"mount{number}", "-o", f"out{number}", "--shard", f"{number}/2", "--report", "rows.jsonl"]
        assert run_command(*EDIT_ARGUMENTS, *arguments).exit_status == 0
        assert list_relative_paths(f"out{number}")
        output_names += list_relative_paths(f"out{number}")
        rows += read_report(f"rows-{number}-of-2.jsonl")
    assert sorted(output_names) == ["a-2.png", "a.png", "b.png", "c/a.png", "c/d.png", "é.png"]
    assert sorted(row["input"].split("/", 1)[1] for row in rows) == sorted([*input_names, "notes.txt"])


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ("edit me.png -o out --shard 0/2", "I from 1 to N"),
        ("edit me.png -o out --shard 3/2", "I from 1 to N"),
        ("edit me.png -o out --workers 0", "positive integer"),
        ("edit . -o out --shard 1/2", "--out outside"),
        ("anonymize me.png -o out --shard 1/2 --identities directory", "needs --seed"),
    ],
)
def test_invalid_parallelism_is_refused(run_command, arguments, expected_message):
    result = run_command(*arguments.split())
    assert result.exit_status == 2
    assert expected_message in result.stderr_lines[0]
    assert not Path("out").exists()
