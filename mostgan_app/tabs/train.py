"""The Train tab, for maintainers. Its fields name directories on the server, so it is served only on loopback."""

import atexit
import functools
from collections.abc import Callable
from html import escape
from pathlib import Path
from typing import Any

import gradio as gr
import pandas
from PIL import Image

from mostgan import MostGanError
from mostgan.io.hub import upload_files
from mostgan_app.tabs.base import wrap_errors
from train.job import JobConfig, TrainingJob, TrainingRun, list_training_runs
from train.push import collect_upload_files
from train.run import STAGE_CLASSES

_TRAIN_QUEUE_ID = "train"
_POLL_INTERVAL_SECONDS = 2


class TrainTab:
    """The controls of the server's single training job. `load_weights` switches the other tabs to a directory."""

    def __init__(
        self, app: gr.Blocks, load_weights: Callable[[Path], None], runs_directory: Path = Path("runs/service")
    ) -> None:
        self.load_weights = load_weights
        self.runs_directory = runs_directory.resolve()
        self.job: TrainingJob | None = None
        atexit.register(lambda: self.job.request_stop() if self.job else None)
        with gr.Row():
            with gr.Column(scale=4):
                self._create_control_column()
            with gr.Column(scale=7):
                self._create_progress_column()
        self._register_handlers(app)

    def _create_control_column(self) -> None:
        self.job_inputs: list[Any] = [  # the arguments of `start_job`
            gr.Textbox(label="Folder of photos", max_lines=1, elem_id="train-photos"),
            gr.Textbox(label="Folder of labeling networks", max_lines=1, elem_id="train-models"),
            gr.Dropdown(list(STAGE_CLASSES), value="finetune", label="Stage", elem_id="train-stage"),
            gr.Radio(["compact", "paper", "gpu", "smoke"], value="compact", label="Preset"),
            gr.Textbox(label="Images", placeholder="as the preset has it", max_lines=1, elem_id="train-images"),
            gr.Checkbox(True, label="Continue from the shipped weights"),
        ]
        self.start_button = gr.Button("Start", variant="primary")
        # Gradio would validate against choices in its own session, which can expire; `_get_run` validates instead.
        self.run_dropdown = gr.Dropdown([], label="Run", allow_custom_value=True, elem_id="train-run")
        with gr.Row():
            self.resume_button = gr.Button("Resume", min_width=100)
            self.stop_button = gr.Button("Stop", min_width=100)
        self.activate_button = gr.Button("Try these weights in the other tabs")
        self.repository_input = gr.Textbox(label="Hub repository", placeholder="user/name", max_lines=1)
        self.public_checkbox = gr.Checkbox(False, label="Make a new repository public")
        self.push_button = gr.Button("Push to the Hub")

    def _create_progress_column(self) -> None:
        self.progress_outputs: list[Any] = [  # the results of `report_progress`
            gr.Textbox("No job yet", label="Status", interactive=False, elem_id="train-status"),
            gr.LinePlot(
                label="Losses", x="images", y="share", color="loss", y_title="fraction of the first value", height=260
            ),
            gr.Image(label="Samples", interactive=False, buttons=["fullscreen"], elem_id="train-samples"),
            gr.Textbox(label="Output", interactive=False, lines=6, max_lines=12),
        ]

    def _register_handlers(self, app: gr.Blocks) -> None:
        # Every listener reads the run that the page shows. Gradio's default mode would drop a click during a request.
        options: dict[str, Any] = {
            "api_visibility": "private",
            "concurrency_id": _TRAIN_QUEUE_ID,
            "trigger_mode": "multiple",
        }
        timer = gr.Timer(_POLL_INTERVAL_SECONDS)
        timer.tick(
            self.report_progress,
            self.run_dropdown,
            self.progress_outputs,
            show_progress="hidden",
            api_visibility="private",
        )
        app.load(self.list_runs, None, self.run_dropdown, **options)
        self.start_button.click(wrap_errors(self.start_job), self.job_inputs, self.run_dropdown, **options)
        self.resume_button.click(wrap_errors(self.resume_run), self.run_dropdown, **options)
        self.stop_button.click(wrap_errors(self.stop_job), **options)
        self.activate_button.click(wrap_errors(self.activate_weights), self.run_dropdown, **options)
        push_inputs = [self.run_dropdown, self.repository_input, self.public_checkbox]
        self.push_button.click(wrap_errors(self.push_weights), push_inputs, **options)

    def _find_run(self, run_name: str | None) -> TrainingRun | None:
        return next(
            (run for run in list_training_runs(self.runs_directory) if run.run_directory.name == run_name), None
        )

    def _get_run(self, run_name: str | None) -> TrainingRun:
        run = self._find_run(run_name)
        if run is None:
            raise MostGanError("Start a run, or choose an earlier one, first.")
        return run

    def _require_no_running_job(self) -> None:
        if self.job and self.job.is_running:
            raise MostGanError("A job is running. Stop it first.")

    def list_runs(self) -> dict[str, Any]:
        """Return the update of the dropdown, which selects the latest job's run or else the most recent one."""
        choices = [
            (f"{run.run_directory.name} · {run.config.preset} · {run.config.photos_directory}", run.run_directory.name)
            for run in list_training_runs(self.runs_directory)
        ]
        latest_name = choices[0][1] if choices else None
        return gr.update(choices=choices, value=self.job.run_directory.name if self.job else latest_name)

    def start_job(
        self,
        photos_text: str,
        models_text: str,
        stage: str,
        preset: str,
        image_count_text: str,
        from_bundled_weights: bool,
    ) -> dict[str, Any]:
        self._require_no_running_job()
        photos_directory = _parse_directory(photos_text, "Folder of photos")
        models_directory = _parse_directory(models_text, "Folder of labeling networks")
        image_count = _parse_image_count(image_count_text)
        config = JobConfig(photos_directory, models_directory, stage, preset, image_count, from_bundled_weights)
        earlier_directories = [
            run.run_directory for run in list_training_runs(self.runs_directory) if run.config == config
        ]
        self.job = TrainingJob(TrainingRun.create_for_config(config, self.runs_directory).run_directory)
        if earlier_directories and self.job.run_directory not in earlier_directories:
            earlier_name = earlier_directories[0].name
            message = f"The photos have changed, so this is a new run. To continue {earlier_name}, stop and resume it."
            gr.Warning(escape(message), duration=None)
        return self.list_runs()

    def resume_run(self, run_name: str | None) -> None:
        self._require_no_running_job()
        self.job = TrainingJob(self._get_run(run_name).run_directory)

    def stop_job(self) -> None:
        if self.job is None:
            raise MostGanError("No job is running.")
        self.job.request_stop()

    def report_progress(self, run_name: str | None) -> Any:
        """Return the status text, loss table, contact sheet and latest output of the run `run_name`."""
        run = self._find_run(run_name)
        if run is None:
            return gr.skip()
        state = self.job.state if self.job and self.job.run_directory == run.run_directory else "not running"
        status = f"{run.config.stage}: {state}"
        if progress := run.read_progress():
            status += f", {progress.completed_count:,} of {progress.total_count:,} {progress.unit}s"
            if progress.completed_count < progress.total_count:
                status += f", time left {progress.remaining_time_text}"
        loss_rows = run.read_loss_history()
        loss_table = pandas.DataFrame(loss_rows) if loss_rows else None
        sheet_path = run.run_directory / "samples.jpg"
        contact_sheet = _load_contact_sheet(sheet_path, sheet_path.stat().st_mtime_ns) if sheet_path.is_file() else None
        return f"{status}\n{run.run_directory}", loss_table, contact_sheet, run.read_output_tail()

    def activate_weights(self, run_name: str | None) -> None:
        self.load_weights(self._get_run(run_name).merge_with_bundled_weights())
        gr.Info("The other tabs now use these weights. Open your photo again to analyze it with them.")

    def push_weights(self, run_name: str | None, repository_id: str, is_public: bool) -> None:
        files = collect_upload_files(self._get_run(run_name).merge_with_bundled_weights())
        upload_files((repository_id or "").strip(), files, is_public)
        gr.Info("The weights are on the Hub.")


def _parse_directory(text: str | None, field_label: str) -> Path:
    text = (text or "").strip()
    if not text:
        raise MostGanError(f"{field_label} must be a path, but it is empty.")
    return Path(text).expanduser().resolve()


def _parse_image_count(text: str | None) -> int | None:
    text = (text or "").strip()
    if text and not text.isdecimal():
        raise MostGanError(f"Images must be a nonnegative integer or empty, not {text!r}.")
    return int(text) if text else None


@functools.lru_cache(1)
def _load_contact_sheet(path: Path, modification_time_ns: int) -> Image.Image:
    """Load the image at `path`. `modification_time_ns` only invalidates the cache."""
    with Image.open(path) as contact_sheet:
        return contact_sheet.copy()
