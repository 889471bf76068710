"""Data-parallel training in two processes on loopback."""

import os
import signal
import subprocess
import sys
import time

import pytest
import torch

from tests.subprocesses import REPOSITORY_ROOT, find_free_port
from tests.train.smoke_runs import load_run_tensors
from train.loop import list_checkpoints
from train.run import STAGE_CLASSES

pytestmark = pytest.mark.slow

# Run `train.run` for each stage in the first argument. The last argument is the run directory, and may contain "{}" for
# the stage. Then save the parameters of this rank's network and discriminator to RANK.pt in that directory.
WORKER_SCRIPT = """
import os, sys, torch
from train import loop, run

original_init = loop._Trainer.__init__

def record_networks(trainer, *arguments):
    original_init(trainer, *arguments)
    networks.append(trainer.stage.network)
    if trainer.adversarial_trainer:
        networks.append(trainer.adversarial_trainer.discriminator)

loop._Trainer.__init__ = record_networks
run.Accelerator.end_training = run.Accelerator.wait_for_everyone  # the next stage reuses the process group
for stage in sys.argv[1].split(","):
    networks, run_directory = [], sys.argv[-1].format(stage)
    run.main([stage, *sys.argv[2:-1], run_directory])
    parameters = [parameter for network in networks for parameter in network.parameters()]
    torch.save(parameters, f"{run_directory}/{os.environ['RANK']}.pt")
"""
RESUMABLE_ARGUMENTS = ("real", "--images", "48", "--save-every", "4")


def start_workers(script_path, data_directory, run_directory, arguments=RESUMABLE_ARGUMENTS):
    """Start the processes of ranks 0 and 1, and return them."""
    command = [sys.executable, script_path, *arguments, "--preset", "smoke"]
    command += ["--data", data_directory, "--out", run_directory]
    environment = os.environ | {
        "WORLD_SIZE": "2",
        "LOCAL_WORLD_SIZE": "2",
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": str(find_free_port()),
        "ACCELERATE_USE_CPU": "1",
        "OMP_NUM_THREADS": "1",
        "PYTHONPATH": str(REPOSITORY_ROOT),
    }
    return [subprocess.Popen(command, env=environment | {"RANK": rank, "LOCAL_RANK": rank}) for rank in ("0", "1")]


def wait_for_exit_statuses(workers):
    return [worker.wait() for worker in workers]


def are_ranks_synchronized(run_directory):
    parameters_by_rank = [torch.load(run_directory / f"{rank}.pt") for rank in (0, 1)]
    return all(torch.equal(first, second) for first, second in zip(*parameters_by_rank, strict=True))


def test_ranks_stay_synchronized_and_killed_run_resumes(data_directory, tmp_path):
    script_path = tmp_path / "worker.py"
    script_path.write_text(WORKER_SCRIPT)
    uninterrupted_directory = tmp_path / "uninterrupted"
    assert wait_for_exit_statuses(start_workers(script_path, data_directory, uninterrupted_directory)) == [0, 0]
    assert are_ranks_synchronized(uninterrupted_directory)

    resumed_directory = tmp_path / "resumed"
    workers = start_workers(script_path, data_directory, resumed_directory)
    while not list_checkpoints(resumed_directory) and workers[0].poll() is None:
        time.sleep(0.02)
    for worker in workers:
        worker.kill()
    assert wait_for_exit_statuses(workers) == [-signal.SIGKILL] * 2
    assert wait_for_exit_statuses(start_workers(script_path, data_directory, resumed_directory)) == [0, 0]
    expected_tensors = load_run_tensors("real", uninterrupted_directory)
    resumed_tensors = load_run_tensors("real", resumed_directory)
    assert all(torch.equal(expected_tensors[key], resumed_tensors[key]) for key in expected_tensors)


def test_every_stage_keeps_ranks_synchronized(data_directory, tmp_path):
    """Each stage takes two steps, because the second fails if the first left a parameter without a gradient."""
    script_path = tmp_path / "worker.py"
    script_path.write_text(WORKER_SCRIPT)
    arguments = [",".join(STAGE_CLASSES), "--images", "8", "--batch", "2"]
    assert wait_for_exit_statuses(start_workers(script_path, data_directory, tmp_path / "{}", arguments)) == [0, 0]
    assert [stage for stage in STAGE_CLASSES if not are_ranks_synchronized(tmp_path / stage)] == []
