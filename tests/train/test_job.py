"""The Train tab's jobs."""

import time

import pytest
from tqdm import tqdm

from mostgan import Editor, MostGanError
from mostgan.io.weights import BUNDLED_WEIGHTS_DIRECTORY, read_metadata
from train.job import JobConfig, TrainingJob, TrainingRun, list_training_runs


def wait_for_job(job, until=lambda: False):
    """Block until `job` ends or `until()` is true."""
    while job.is_running and not until():
        time.sleep(0.1)


def start_job(config, runs_directory):
    return TrainingJob(TrainingRun.create_for_config(config, runs_directory).run_directory)


def test_run_is_listed_with_its_progress_after_its_photos_change(astronaut, tmp_path):
    photos_directory, runs_directory = tmp_path / "photos", tmp_path / "runs"
    photos_directory.mkdir()
    astronaut.save(photos_directory / "a.png")
    config = JobConfig(photos_directory, tmp_path, "masks", "smoke", 40, True)
    run = TrainingRun.create_for_config(config, runs_directory)
    assert run.read_progress() is None
    bars = [tqdm.format_meter(count, 40, 36, unit="image") for count in (2, 18)]
    (run.run_directory / "output.txt").write_text("\r".join(bars), "utf-8")
    astronaut.save(photos_directory / "b.png")
    [listed_run] = list_training_runs(runs_directory)
    assert (listed_run.config, listed_run.data_directory) == (config, run.data_directory)
    assert listed_run.read_progress() == (18, 40, "image", "00:44")
    assert TrainingRun.create_for_config(config, runs_directory).run_directory != run.run_directory


def test_invalid_job_config_is_rejected(tmp_path):
    with pytest.raises(MostGanError, match="not a directory of photos"):
        TrainingRun.create_for_config(JobConfig(tmp_path, tmp_path, "masks", "smoke", None, True), tmp_path)
    with pytest.raises(MostGanError, match="unknown preset"):
        JobConfig(tmp_path, tmp_path, "cgof-redraw", "paper", None, True)


def test_failed_job_reports_cause(astronaut, tmp_path):
    pytest.importorskip("ai_edge_litert")
    astronaut.save(tmp_path / "a.png")
    job = start_job(JobConfig(tmp_path, tmp_path, "masks", "smoke", None, True), tmp_path / "runs")
    wait_for_job(job)
    assert job.state == "failed"
    assert "lacks" in job.read_output_tail()
    with pytest.raises(MostGanError, match="no weights yet"):
        job.merge_with_bundled_weights()


@pytest.mark.slow
def test_job_prepares_stops_resumes_and_produces_loadable_weights(models, astronaut, closeup, tmp_path):
    pytest.importorskip("ai_edge_litert")
    photos_directory = tmp_path / "my photos; é"
    photos_directory.mkdir()
    astronaut.save(photos_directory / "a.png")
    closeup.save(photos_directory / "b.png")
    config = JobConfig(photos_directory, models, "masks", "smoke", 40, True)
    final_image_count = read_metadata("masks", BUNDLED_WEIGHTS_DIRECTORY)["training"]["images"] + 40

    job = start_job(config, tmp_path / "runs")
    wait_for_job(job, until=job.read_loss_history)
    job.request_stop()
    wait_for_job(job)
    assert job.state == "stopped", job.read_output_tail()
    assert job.read_loss_history()[-1]["images"] < final_image_count, job.read_output_tail()

    closeup.save(photos_directory / "added.png")
    resumed_job = TrainingJob(list_training_runs(tmp_path / "runs")[0].run_directory)
    wait_for_job(resumed_job)
    assert resumed_job.state == "finished", resumed_job.read_output_tail()
    assert resumed_job.read_loss_history()[-1]["images"] == final_image_count, resumed_job.read_output_tail()
    assert resumed_job.read_progress()[:3] == (40, 40, "image")
    assert Editor.load(resumed_job.merge_with_bundled_weights(), "bundled").analyze(closeup).faces
