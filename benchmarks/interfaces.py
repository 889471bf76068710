"""Measure time and memory through the command, the API and a browser, and their growth with the input's size."""

import functools
import shutil
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from gradio_client import Client, handle_file
from PIL import Image, ImageOps

from benchmarks.browser import measure_browser_latency
from benchmarks.context import BenchmarkContext
from benchmarks.metrics import Metric
from benchmarks.processes import measure_command, start_server
from benchmarks.speed import SIDE_1_MP_PX, SIDE_12_MP_PX, SLIDER_EDITS
from benchmarks.timing import measure_warm_median_ms, time_call_ms
from train.contact_sheet import make_contact_sheet

_CLOSE_UP_MARGIN_PX = 170  # cropped from the source photo; a face that fills the image takes the most memory
_SCALING_SIDES_PX = {"256 px": 256, "1 MP": SIDE_1_MP_PX, "12 MP": SIDE_12_MP_PX, "100 MP": 10_000}
_MAX_CROWD_COLUMN_COUNT = 10


def _load_test_image(context: BenchmarkContext) -> Image.Image:
    return Image.open(context.list_photos("ffhq_1024")[-1]).convert("RGB")


def _write_test_photo(context: BenchmarkContext, directory: str, side_px: int, margin_px: int = 0) -> Path:
    path = Path(directory, f"{side_px}.jpg")
    ImageOps.crop(_load_test_image(context), margin_px).resize((side_px, side_px)).save(path, quality=92)
    return path


def measure_commands(context: BenchmarkContext) -> Iterator[Metric]:
    yield Metric("mostgan --help (s)", measure_command(context, "--help").seconds, "< 0.5")
    with tempfile.TemporaryDirectory() as directory:
        photo_path = _write_test_photo(context, directory, SIDE_1_MP_PX)
        output_arguments = ["--overwrite", "-o", Path(directory, "out")]
        # The first run after installation compiles the kernels.
        measure_command(context, "edit", photo_path, "--yaw", 75, *output_arguments)
        commands = {
            "inspect": ["inspect", photo_path],
            "edit": ["edit", photo_path, "--yaw", 20, *output_arguments],
            "edit --from": ["edit", photo_path, "--from", context.list_photos("ffhq_1024")[0], *output_arguments],
            "anonymize": ["anonymize", photo_path, *output_arguments],
            "animate": ["animate", photo_path, *output_arguments],
            "export": ["export", photo_path, *output_arguments],
            "sample": ["sample", *output_arguments],
        }
        for name, arguments in commands.items():
            target = "<= 2.5" if name == "edit" else ""
            yield Metric(f"mostgan {name}, to a written file (s)", measure_command(context, *arguments).seconds, target)

        close_up_path = _write_test_photo(context, directory, SIDE_12_MP_PX, _CLOSE_UP_MARGIN_PX)
        donor_path = _write_test_photo(context, directory, SIDE_12_MP_PX + 1)  # another size, for another file name
        commands = {
            "edit --yaw 20": ["edit", close_up_path, "--yaw", 20],
            "edit --yaw 75": ["edit", close_up_path, "--yaw", 75],
            "edit --from": ["edit", close_up_path, "--from", donor_path],
            "anonymize": ["anonymize", close_up_path],
        }
        for name, arguments in commands.items():
            usage = measure_command(context, *arguments, *output_arguments)
            yield Metric(f"mostgan {name}, a 12 MP close-up (s)", usage.seconds)
            yield Metric("Its peak memory (GB)", usage.peak_memory_gb, "<= 2")


def measure_server_latency(context: BenchmarkContext) -> Iterator[Metric]:
    """Time the API and the web app. The client and the browser share the server's cores."""
    from playwright.sync_api import sync_playwright

    with tempfile.TemporaryDirectory() as directory, start_server(context) as (url, _):
        client = Client(url, verbose=False, download_files=directory)
        photo_path = _write_test_photo(context, directory, SIDE_1_MP_PX)
        donor_path = context.list_photos("ffhq_1024")[0]
        photo_file, donor_file = handle_file(photo_path), handle_file(donor_path)
        endpoint_arguments = {
            "/inspect": [photo_file],
            "/edit": [photo_file, {"yaw": 20}],
            "/transfer": [photo_file, donor_file],
            "/anonymize": [photo_file],
            "/export": [photo_file],
            "/sample": [],
        }
        for endpoint, arguments in endpoint_arguments.items():
            send_request = functools.partial(client.predict, *arguments, api_name=endpoint)
            yield Metric(f"API {endpoint} (ms)", measure_warm_median_ms([send_request] * 2))
        yield Metric("API /animate (ms)", time_call_ms(lambda: client.predict(photo_file, api_name="/animate")))
        with sync_playwright() as playwright:
            page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
            page.goto(url)
            yield from measure_browser_latency(page, photo_path, donor_path)


def measure_scaling(context: BenchmarkContext) -> Iterator[Metric]:
    """Time each image size and face count once, after a warm-up on the smallest image."""
    editor, source_image = context.editor, _load_test_image(context)
    editor.anonymize(source_image.resize((256, 256)), 0)
    for name, side_px in _SCALING_SIDES_PX.items():
        image = source_image.resize((side_px, side_px))
        start = time.perf_counter()
        editor.edit(editor.analyze(image), SLIDER_EDITS["all three"](1))
        yield Metric(f"Analysis and a full-size edit, {name} (s)", time.perf_counter() - start)
    face_images = [np.asarray(Image.open(path).convert("RGB")) for path in context.list_photos("ffhq", max_count=50)]
    for face_count in (1, 5, len(face_images)):
        sheet = make_contact_sheet(face_images[:face_count], min(face_count, _MAX_CROWD_COLUMN_COUNT))
        start = time.perf_counter()
        editor.anonymize(sheet, 0)
        yield Metric(f"Anonymizing a photo of {face_count} faces (s)", time.perf_counter() - start)


def measure_memory_growth(context: BenchmarkContext) -> Iterator[Metric]:
    """Measure memory over many small photos, through the command and through the API."""
    paths = context.list_photos("ffhq")
    with tempfile.TemporaryDirectory() as directory:
        max_file_count = context.limit_count(1000)
        for file_count in (1, max_file_count // 10 + 1, max_file_count):
            batch_paths = [paths[index % len(paths)] for index in range(file_count)]
            arguments = ["edit", *batch_paths, "--yaw", 20, "--overwrite", "-o", directory]
            usage = measure_command(context, *arguments, "--workers", 1)  # only the first process's memory is measured
            yield Metric(f"mostgan edit --workers 1, {file_count} files (s)", usage.seconds)
            yield Metric("Its peak memory (GB)", usage.peak_memory_gb, "flat")
        yield Metric("The same with the default workers (s)", measure_command(context, *arguments).seconds)
        with start_server(context) as (url, server):
            client = Client(url, verbose=False, download_files=directory)
            max_upload_count = context.limit_count(500)
            for upload_count in range(1, max_upload_count + 1):
                client.predict(handle_file(paths[upload_count % len(paths)]), {"yaw": 10}, api_name="/edit")
                if upload_count in (max_upload_count // 5, max_upload_count // 2, max_upload_count):
                    memory_gb = server.memory_info().rss / 1e9
                    yield Metric(f"The server's memory after {upload_count} uploads (GB)", memory_gb, "levels off")
