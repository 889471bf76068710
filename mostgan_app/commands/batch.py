"""Run one job per photo or seed, continue after failures, and skip the jobs that are already done."""

import argparse
import contextlib
import json
import os
from collections.abc import Callable, Generator, Iterable, Sequence
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar

import mostgan
from mostgan.core.errors import MostGanError, PhotoError
from mostgan_app.commands.console import EXIT_JOB_FAILED, EXIT_SUCCESS, escape_control_characters, print_error
from mostgan_app.commands.journal import (
    Journal,
    JournalEntry,
    compute_file_digest,
    compute_path_key,
    compute_text_digest,
)
from mostgan_app.commands.plan import BatchPlan, list_shared_inputs
from mostgan_app.commands.report import Report, ReportRow, read_exif_orientation
from mostgan_app.commands.sharding import is_in_shard
from mostgan_app.commands.workers import choose_worker_count, map_in_workers

JobSource = TypeVar("JobSource", bound=str | int)  # a photo path or a seed

#: These do not affect the content of a result.
_UNHASHED_ARGUMENTS = ("photos", "output", "overwrite", "count", "report", "copy_faceless", "workers", "shard")
_WEIGHTS_VERSION_LENGTH = 16


class JobResult(NamedTuple):
    output_paths: Sequence[Path]  # in one directory
    summary: str = ""  # for the log line
    details: dict[str, Any] | None = None  # for the report row


class _JobOutcome(NamedTuple):
    """What a worker returns to the command, which alone writes the log and the report."""

    row: ReportRow
    log_line: str
    has_failed: bool = False


def run_jobs(jobs: Iterable[tuple[str, Callable[[], None]]]) -> int:
    """Run each (label, callback) pair in `jobs`, continuing after any exception, and return the exit status."""
    exit_status = EXIT_SUCCESS
    for label, run_job in jobs:
        try:
            run_job()
        except BrokenPipeError:  # stdout is closed, which is no fault of this job
            raise
        except Exception as error:
            print_error(f"{label}: {_describe_error(error)}")
            exit_status = EXIT_JOB_FAILED
    return exit_status


def run_photo_batch(
    plan: BatchPlan, write_result: Callable[[str, Path], JobResult], args: argparse.Namespace, weights_directory: Path
) -> int:
    """Call `write_result` on each photo and output path of `plan`, write the report, and return the exit status."""
    plan.listing.print_skipped_paths()
    runner = BatchRunner(write_result, args, weights_directory, plan.report)
    jobs = zip((photo.path for photo in plan.listing.photos), plan.output_paths, strict=True)
    if plan.report is None:
        return runner.run_batch(jobs)
    plan.report.rewrite_file()
    try:
        if runner.shard is None or runner.shard.number == 1:  # so that the shards' reports have no row in common
            for path, reason in plan.listing.skip_reasons.items():
                plan.report.add_row({"input": path, "status": "skipped", "reason": reason})
        return runner.run_batch(jobs)
    finally:
        plan.report.rewrite_file()


class BatchRunner(Generic[JobSource]):
    """Calls `write_result` on each source and output path whose result is not in the journal."""

    def __init__(
        self,
        write_result: Callable[[JobSource, Path], JobResult],
        args: argparse.Namespace,
        weights_directory: Path,
        report: Report | None = None,
    ) -> None:
        self.write_result: Callable[[JobSource, Path], JobResult] = write_result
        self.overwrite = args.overwrite
        self.report = report
        self.journal = Journal()
        self.output = args.output
        self.device_name = args.device
        self.shard = vars(args).get("shard")
        self.requested_worker_count = vars(args).get("workers", 1)
        self.batch_key = compute_path_key(args.output) + (str(self.shard) if self.shard else "")
        weight_digests = [compute_file_digest(path) for path in sorted(weights_directory.glob("*.safetensors"))]
        weights_version = compute_text_digest(repr(weight_digests))[:_WEIGHTS_VERSION_LENGTH]
        self.versions = {"version": mostgan.__version__, "weights": weights_version}
        settings = {name: value for name, value in vars(args).items() if name not in _UNHASHED_ARGUMENTS}
        shared_digests = [compute_file_digest(path) for path in list_shared_inputs(args)]
        has_sidecar = bool(vars(args).get("count"))
        self.settings = repr([self.versions, settings, shared_digests, has_sidecar])
        self.can_resume = all(shared_digests)

    def run_batch(self, jobs: Iterable[tuple[JobSource, Path]]) -> int:
        """Run each (source, output path) pair in `jobs` that belongs to the shard, and return the exit status."""
        shard_jobs = [(source, path) for source, path in jobs if is_in_shard(path, self.output, self.shard)]
        exit_status = EXIT_SUCCESS
        with contextlib.closing(self._iterate_outcomes(shard_jobs)) as outcomes:
            for outcome in outcomes:
                if self.report:
                    self.report.add_row(outcome.row)
                if outcome.has_failed:
                    print_error(outcome.log_line)
                    exit_status = EXIT_JOB_FAILED
                else:
                    print(escape_control_characters(outcome.log_line), flush=True)
        if exit_status == EXIT_SUCCESS:
            self.journal.finish_batch(self.batch_key)
        return exit_status

    def _iterate_outcomes(self, jobs: Sequence[tuple[JobSource, Path]]) -> Generator[_JobOutcome, None, None]:
        def describe_crash(index: int, reason: str) -> _JobOutcome:
            return _describe_failure(self._describe_source(jobs[index][0]), reason)

        worker_count = choose_worker_count(self.requested_worker_count, len(jobs), self.device_name)
        if worker_count > 1:
            yield from map_in_workers(
                lambda index: self._run_job(*jobs[index]), len(jobs), worker_count, describe_crash
            )
        else:
            yield from (self._run_job(*job) for job in jobs)

    def _describe_source(self, source: JobSource) -> ReportRow:
        source_digest = compute_file_digest(source) if isinstance(source, str) else str(source)
        return {"input": source, "input_sha256": source_digest, **self.versions}

    def _run_job(self, source: JobSource, output_path: Path) -> _JobOutcome:
        row = self._describe_source(source)
        try:
            result, was_done = self._obtain_result(source, row["input_sha256"], output_path)
            if self.report:
                row |= _describe_result(result, row)
        except BrokenPipeError:  # stdout is closed, which is no fault of this job
            raise
        except Exception as error:
            return _describe_failure(row, _describe_error(error))
        summary = "already done" if was_done else result.summary
        destination = ", ".join(str(path) for path in result.output_paths if path.suffix == output_path.suffix)
        return _JobOutcome(row, f"{_format_source(source)} -> {destination}" + (f" ({summary})" if summary else ""))

    def _obtain_result(self, source: JobSource, source_digest: str | None, output_path: Path) -> tuple[JobResult, bool]:
        """Return the recorded result of the job and True, or else write the result and return it with False."""
        job_digest = compute_text_digest(f"{self.settings}{source_digest}")
        entry = self.journal.find_entry(output_path) if source_digest and self.can_resume else None
        if entry and self._can_reuse_entry(entry, job_digest):
            paths = [output_path.with_name(name) for name in json.loads(entry.filenames)]
            if all(self.journal.find_entry(path) for path in paths if path != output_path):
                return JobResult(paths, details=json.loads(entry.details)), True
        if os.path.lexists(output_path) and not self.overwrite:
            raise PhotoError(f"{output_path} already exists: pass --overwrite to replace it")
        result = self.write_result(source, output_path)
        source_key = compute_path_key(source) if isinstance(source, str) else ""
        self.journal.add_entries(result.output_paths, source_key, job_digest, result.details, self.batch_key)
        return result, False

    def _can_reuse_entry(self, entry: JournalEntry, job_digest: str) -> bool:
        """With `--overwrite`, an unfinished batch resumes, and a finished one is written again."""
        return entry.job_digest == job_digest and not (self.overwrite and entry.unfinished_batch_key is None)


def _describe_result(result: JobResult, source_row: ReportRow) -> ReportRow:
    """Return the report fields of `result`, which was made from the input of `source_row`."""
    fields: ReportRow = {}
    if "clip" not in (result.details or {}):
        fields["exif_orientation"] = read_exif_orientation(source_row["input"]) if source_row["input_sha256"] else None
    outputs = [{"path": str(path), "sha256": compute_file_digest(path)} for path in result.output_paths]
    return {**fields, "status": "written", "outputs": outputs, **(result.details or {})}


def _describe_failure(source_row: ReportRow, reason: str) -> _JobOutcome:
    row = {**source_row, "status": "failed", "reason": reason}
    return _JobOutcome(row, f"{_format_source(row['input'])}: {reason}", has_failed=True)


def _describe_error(error: Exception) -> str:
    return str(error) if isinstance(error, MostGanError) else f"unexpected {type(error).__name__}: {error}"


def _format_source(source: str | int) -> str:
    return source if isinstance(source, str) else f"seed {source}"
