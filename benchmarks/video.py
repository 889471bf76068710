"""Measure driving, editing and anonymizing of clips. They are read from `videos`, beside the photos' directory."""

import itertools
import os
import shutil
import subprocess
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.context import BenchmarkContext
from benchmarks.metrics import (
    Metric,
    compute_mean_pairwise_cosine,
    compute_mean_score,
    compute_mean_yaw_error,
    compute_percentage,
)
from benchmarks.processes import measure_command
from benchmarks.video_metrics import (
    compute_warping_error,
    detect_reference_faces,
    embed_upright_faces,
    get_face_crop,
    is_face_hidden,
    measure_openings,
)
from mostgan import Clip, Driving, Edit, load_clip, save_clip
from mostgan.imaging.crop import CropTransform

#: One shot of one person from each clip: its name, first frame and frame count.
_EXCERPTS = (("selfie_talking", 74, 28), ("signer_hand_at_face", 14, 60), ("two_heads_tilting", 0, 24))
#: The first excerpt has no blink, so its eye opening varies by little more than MediaPipe's noise.
_REAL_DRIVERS = {"real squinting": _EXCERPTS[0], "real blinking": ("selfie_talking", 112, 25)}
_BLINK_FRAME_INDICES, _BLINK_CLOSURES = (5, 7, 8, 12, 18, 20, 24), (0, 1, 1, 0, 0, 0.7, 0)
_EDITS = {"Relighting": Edit(light_preset="soft"), "Turn and smile": Edit(yaw=10, expression={"smile": 0.6})}
_DRIVER_FRAME_COUNT, _DRIVER_SIDE_PX, _DRIVER_YAW_DEGREES = 36, 384, 20
_PHOTO_FRAME_STEP = 12
_MATCH_COSINES = (0.3, 0.44)  # 1% of strangers exceed the first; the second is the threshold for photos
_STRIP_LENGTH, _STRIP_TILE_PX = 8, 224
_MEMORY_SECONDS, _MEMORY_FRAME_SIZE, _MEMORY_FRAME_RATE = (10, 100), (1920, 1080), 30


def list_clips(context: BenchmarkContext) -> list[Path]:
    return sorted((context.photo_directory.resolve().parents[1] / "videos").glob("*.mp4"))


def _load_excerpt(context: BenchmarkContext, name: str, start: int, count: int) -> Clip:
    clip = load_clip(next(path for path in list_clips(context) if path.stem == name))
    return load_clip(itertools.islice(clip, start, start + count), fps=clip.fps)


def _load_excerpts(context: BenchmarkContext) -> Iterator[Clip]:
    return (_load_excerpt(context, *excerpt) for excerpt in _EXCERPTS[: context.max_photo_count])


def _to_arrays(frames: Iterable[Image.Image]) -> list[np.ndarray]:
    return [np.asarray(frame) for frame in frames]


def _time_frames(
    render_frames: Callable[..., Iterable[Image.Image]], *arguments: object
) -> tuple[list[np.ndarray], float]:
    """Return the frames, and the CPU milliseconds of each."""
    start = time.process_time()
    frames = _to_arrays(render_frames(*arguments))
    return frames, 1000 * (time.process_time() - start) / len(frames)


def _crop_strip(frames: Sequence[np.ndarray], crops: Sequence[CropTransform | None], step: int = 1) -> list[np.ndarray]:
    start = max(0, (len(frames) - step * _STRIP_LENGTH) // 2)
    crop = next(crop for crop in crops[len(crops) // 2 :] if crop)
    return [crop.crop_image(frame, _STRIP_TILE_PX) for frame in frames[start::step][:_STRIP_LENGTH]]


def _detect_main_faces(
    context: BenchmarkContext, frames: Sequence[np.ndarray]
) -> tuple[list[np.ndarray | None], list[CropTransform | None]]:
    detections = [context.evaluators.detect_largest_face(frame) for frame in frames]
    return detections, [None if detection is None else get_face_crop(detection) for detection in detections]


def _render_driver(context: BenchmarkContext, photo_path: Path) -> tuple[Clip, np.ndarray]:
    """Return a clip in which a real face turns, speaks and blinks twice, and its true yaws (T,)."""
    portrait, phases = (
        context.editor.analyze(photo_path),
        2 * np.pi * np.arange(_DRIVER_FRAME_COUNT) / _DRIVER_FRAME_COUNT,
    )
    yaws, jaw_openings, blinks = (
        _DRIVER_YAW_DEGREES * np.sin(phases),
        0.35 * np.sin(1.5 * phases) ** 2,
        np.sin(phases - 0.8) ** 12,
    )
    edits = (
        Edit(yaw=yaw, expression={"jaw_open": jaw, "blink": blink})
        for yaw, jaw, blink in zip(yaws, jaw_openings, blinks, strict=True)
    )
    return load_clip([context.editor.edit(portrait, edit, max_side=_DRIVER_SIDE_PX) for edit in edits]), yaws


def _insert_blinks(context: BenchmarkContext, clip: Clip) -> tuple[Clip, np.ndarray]:
    """Return a real `clip` with a whole and a partial blink rendered into it, and their true closures (T,)."""
    editor, closures = context.editor, np.interp(range(len(clip)), _BLINK_FRAME_INDICES, _BLINK_CLOSURES)
    frames = (
        editor.edit(editor.analyze(frame), Edit(expression={"blink": closure})) if closure else frame
        for frame, closure in zip(clip, closures, strict=True)
    )
    return load_clip(frames, fps=clip.fps), closures


def _correlate_openings(expected: np.ndarray, actual: np.ndarray) -> dict[str, float]:
    """Return the correlation of each column of two (T, 2) arrays, over the frames in which both have a face."""
    is_valid = np.isfinite(expected + actual).all(1)
    return {
        part: np.corrcoef(expected[is_valid, column], actual[is_valid, column])[0, 1]
        for column, part in enumerate(("eye", "mouth"))
    }


def measure_driving(context: BenchmarkContext) -> Iterator[Metric]:
    editor, evaluators, scores, tiles = context.editor, context.evaluators, defaultdict(list), []
    driver_path, *paths = context.list_photos("london/neutral_front", max_count=7)
    rendered, true_yaws = _render_driver(context, driver_path)
    real_drivers = {name: _load_excerpt(context, *excerpt) for name, excerpt in _REAL_DRIVERS.items()}
    edited, true_closures = _insert_blinks(context, real_drivers["real squinting"])
    for name, clip in {"rendered": rendered, **real_drivers, "edited": edited}.items():
        motion, driver_frames = editor.capture_motion(clip), _to_arrays(clip)
        driver_openings = np.array([measure_openings(evaluators, frame) for frame in driver_frames])
        mirrored_openings = np.array([measure_openings(evaluators, frame[:, ::-1].copy()) for frame in driver_frames])
        for part, correlation in _correlate_openings(driver_openings, mirrored_openings).items():
            scores[f"The {name} driver and its mirror image: correlation of {part} opening", ""].append(correlation)
        step = len(driver_frames) // _STRIP_LENGTH
        tiles += _crop_strip(driver_frames, _detect_main_faces(context, driver_frames)[1], step)
        for portrait in map(editor.analyze, paths):
            driving = Driving(neutral_frame=0 if clip is rendered else None)
            frames = _to_arrays(editor.drive(portrait, motion, driving, max_side=_DRIVER_SIDE_PX))
            tiles += _crop_strip(frames, _detect_main_faces(context, frames)[1], step)
            still = evaluators.estimate_identity_and_pose(portrait.get_preview(_DRIVER_SIDE_PX).to_rgb())
            estimates = [evaluators.estimate_identity_and_pose(frame) for frame in frames]
            scores[f"Driving, {name} driver: identity", ">= 0.85"].append(
                compute_mean_score([estimate.embedding @ still.embedding for estimate in estimates])
            )
            if clip is rendered:
                errors = abs(np.array([estimate.yaw - still.yaw for estimate in estimates]) - true_yaws)
                scores["Driving, rendered driver: yaw error (°)", "<= 3"].append(compute_mean_yaw_error(errors))
            openings = np.array([measure_openings(evaluators, frame) for frame in frames])
            for part, correlation in _correlate_openings(driver_openings, openings).items():
                scores[f"Driving, {name} driver: correlation of {part} opening", ">= 0.9"].append(correlation)
            if clip is edited:
                scores["Driving, edited driver: correlation with the true eye opening", ">= 0.9"].append(
                    np.corrcoef(openings[:, 0], -true_closures)[0, 1]
                )
    context.save_contact_sheet("video_driving.jpg", tiles, _STRIP_LENGTH, 90)
    yield from _average_scores(scores)


def measure_clip_editing(context: BenchmarkContext) -> Iterator[Metric]:
    editor, scores, tiles = context.editor, defaultdict(list), []
    for clip in _load_excerpts(context):
        sources = _to_arrays(clip)
        crops = _detect_main_faces(context, sources)[1]
        for name, edit in _EDITS.items():
            editor.edit(editor.analyze(sources[0]), edit)  # loads the kernels
            frames, clip_ms = _time_frames(editor.edit_clip, clip, edit)
            photos = map(editor.analyze, sources[::_PHOTO_FRAME_STEP])
            _, photo_ms = _time_frames(map, editor.edit, photos, itertools.repeat(edit))
            ratio = compute_warping_error(frames, crops) / compute_warping_error(sources, crops)
            scores[f"{name} of a clip: warping error over the source's", "<= 1.3"].append(ratio)
            scores[f"{name} of a clip: CPU ms per frame", ""].append(clip_ms)
            scores[f"{name} of a clip: speed over separate photos", ">= 4"].append(photo_ms / clip_ms)
            tiles += _crop_strip(frames, crops)
    context.save_contact_sheet("video_editing.jpg", tiles, _STRIP_LENGTH, 90)
    yield from _average_scores(scores)


def measure_clip_replacement(context: BenchmarkContext) -> Iterator[Metric]:
    """The figures are those of the largest face, in all frames, whether it is replaced or covered there."""
    editor, evaluators, scores, tiles = context.editor, context.evaluators, defaultdict(list), []
    for clip in _load_excerpts(context):
        sources = _to_arrays(clip)
        detections, crops = _detect_main_faces(context, sources)
        editor.anonymize(sources[0], 0)  # loads the kernels
        frames, clip_ms = _time_frames(editor.anonymize_clip, clip, 0)
        _, photo_ms = _time_frames(map, editor.anonymize, sources[::_PHOTO_FRAME_STEP], itertools.repeat(0))
        embeddings = [
            embed_upright_faces(evaluators, (source, frame), detection)
            for source, frame, detection in zip(sources, frames, detections, strict=True)
            if detection is not None
        ]
        original, new = np.stack([pair for pair in embeddings if np.isfinite(pair).all()], 1)
        scores["Replacement in a clip: frames that the recognizer judges (%)", ""].append(100 * len(new) / len(frames))
        ratio = compute_warping_error(frames, crops) / compute_warping_error(sources, crops)
        scores["Replacement in a clip: cosine between frames", ">= 0.7"].append(compute_mean_pairwise_cosine(new))
        scores["The same in the source", ""].append(compute_mean_pairwise_cosine(original))
        for cosine in _MATCH_COSINES:
            scores[f"Replacement in a clip: frames that match the original at {cosine} (%)", ""].append(
                compute_percentage((original * new).sum(1) > cosine)
            )
        for name, queries in (("Replacement in a clip", new), ("The source", original)):
            cosines = (queries @ original.T)[~np.eye(len(new), dtype=bool)]
            scores[f"{name}: pairs with another source frame that match at {_MATCH_COSINES[1]} (%)", ""].append(
                compute_percentage(cosines > _MATCH_COSINES[1])
            )
        scores["Replacement in a clip: warping error over the source's", "<= 1.3"].append(ratio)
        scores["Replacement in a clip: CPU ms per frame", ""].append(clip_ms)
        scores["Replacement in a clip: speed over separate photos", ">= 4"].append(photo_ms / clip_ms)
        tiles += _crop_strip(sources, crops) + _crop_strip(frames, crops)
    context.save_contact_sheet("video_replacement.jpg", tiles, _STRIP_LENGTH, 90)
    yield from _average_scores(scores)


def measure_clip_coverage(context: BenchmarkContext) -> Iterator[Metric]:
    """Run each command once on all clips, with its startup. `deface` is compared if it is on the PATH."""
    with tempfile.TemporaryDirectory() as directory:
        paths = [
            Path(shutil.copyfile(path, Path(directory, path.name)))
            for path in list_clips(context)[: context.max_photo_count]
        ]
        commands: dict[str, tuple[Callable[[], object], str]] = {
            "mostgan": (
                lambda: measure_command(context, "anonymize", *paths, "-o", f"{directory}/out", "--mode", "cover"),
                "out/{}.mp4",
            )
        }
        if deface_path := shutil.which("deface"):
            commands["deface"] = (
                lambda: subprocess.run([deface_path, *paths], check=True, capture_output=True),
                "{}_anonymized.mp4",
            )
        references = [
            [detect_reference_faces(context.evaluators, frame) for frame in _to_arrays(load_clip(path))]
            for path in paths
        ]
        yield Metric("Cover in clips: face instances from 20 px", sum(map(len, itertools.chain(*references))))
        for name, (run_command, output_pattern) in commands.items():
            start = os.times()
            run_command()
            end, flags = os.times(), []
            for path, clip_detections in zip(paths, references, strict=True):
                result_clip = load_clip(Path(directory, output_pattern.format(path.stem)))
                for source, result, detections in zip(load_clip(path), result_clip, clip_detections, strict=False):
                    images = _to_arrays([source, result.resize(source.size)])  # deface rounds sizes up to 16 px
                    flags += [is_face_hidden(images[0], images[1], detection) for detection in detections]
            yield Metric(
                f"Cover in clips, {name}: instances hidden (%)",
                compute_percentage(flags),
                ">= 99.9" * (name == "mostgan"),
            )
            yield Metric(f"Cover in clips, {name}: seconds", end.elapsed - start.elapsed)
            cpu_seconds = end.children_user + end.children_system - start.children_user - start.children_system
            yield Metric(f"Cover in clips, {name}: CPU seconds", cpu_seconds)


def measure_clip_memory(context: BenchmarkContext) -> Iterator[Metric]:
    frames = [frame.resize(_MEMORY_FRAME_SIZE) for frame in next(_load_excerpts(context))]
    with tempfile.TemporaryDirectory() as directory:
        for seconds in map(context.limit_count, _MEMORY_SECONDS):
            path, loop = Path(directory, "in.mp4"), itertools.cycle(frames + frames[::-1])
            save_clip(
                itertools.islice(loop, seconds * _MEMORY_FRAME_RATE), path, overwrite=True, fps=_MEMORY_FRAME_RATE
            )
            usage = measure_command(
                context, "anonymize", path, "-o", f"{directory}/out.mp4", "--mode", "cover", "--overwrite"
            )
            yield Metric(f"Cover in {seconds} s of 1080p: peak memory (GB)", usage.peak_memory_gb)


def _average_scores(scores: dict[tuple[str, str], list[float]]) -> Iterator[Metric]:
    return (Metric(name, compute_mean_score(values), target) for (name, target), values in scores.items())


VIDEO_SECTIONS = {
    "video_driving": measure_driving,
    "video_editing": measure_clip_editing,
    "video_replacement": measure_clip_replacement,
    "video_coverage": measure_clip_coverage,
    "video_memory": measure_clip_memory,
}
