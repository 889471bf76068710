"""The `mostgan sample` command: render cGOF samples."""

import argparse
import functools
from collections.abc import Iterator
from pathlib import Path

import cgof
from cgof.control import (
    BORROWABLE_ATTRIBUTES,
    CONTROL_RANGES,
    MAX_SAMPLE_COUNT,
    TRUNCATION_RANGE,
    validate_seed,
)
from cgof.control_ranges import ControlRanges
from mostgan.core.errors import EditError
from mostgan.core.options import IMAGE_FORMATS
from mostgan.core.validation import validate_name, validate_number
from mostgan.core.video_options import VIDEO_FORMATS
from mostgan_app.commands.batch import BatchRunner, JobResult
from mostgan_app.commands.clips import capture_driver_motion, parse_driving, save_clip_result
from mostgan_app.commands.common import load_donor, load_editor, parse_attributes
from mostgan_app.commands.paths import is_single_file_output
from mostgan_app.commands.plan import list_shared_inputs, validate_outputs_are_not_inputs
from mostgan_app.sampling import SAMPLE_FORMATS, make_sample_filename, save_sample


def run_sample_command(args: argparse.Namespace) -> int:
    control_fields = {name: value for name in CONTROL_RANGES if (value := getattr(args, name)) is not None}
    ranges = ControlRanges(expression=dict(args.expression), shape=dict(args.shape), **control_fields)
    sample_count = 1 if args.count is None else round(validate_number("--count", args.count, 1, MAX_SAMPLE_COUNT))
    seeds = range(validate_seed(args.seed), validate_seed(args.seed + sample_count - 1) + 1)
    ranges.draw_controls(seeds[0], args.views)
    validate_number("--truncation", args.truncation, *TRUNCATION_RANGE)
    if args.donor is None and args.attributes is not None:
        raise EditError("--take needs --from PHOTO")
    attributes = parse_attributes(args.attributes, BORROWABLE_ATTRIBUTES, BORROWABLE_ATTRIBUTES)
    driving = parse_driving(args)
    needs_images = args.labels or args.views > 1
    if driving and needs_images:
        raise EditError("--labels and --views write images, so they cannot be combined with --drive")
    formats = VIDEO_FORMATS if driving else IMAGE_FORMATS if needs_images else SAMPLE_FORMATS
    file_format = args.format or next(iter(formats))
    validate_name("format", file_format, tuple(formats))
    is_single_file = is_single_file_output(args.output, sample_count * args.views, "samples", args.format, formats)
    has_index = args.labels and not is_single_file
    from cgof import dataset  # imports NumPy

    if has_index:
        dataset.validate_index_is_replaceable(args.output, args.overwrite)
    motion = capture_driver_motion(load_editor(args), args.drive) if driving else None
    donor = load_donor(load_editor(args), args.donor, 0) if args.donor is not None else None
    generator = cgof.Generator.load(args.weights, args.device)

    @functools.lru_cache(1)
    def list_output_paths(seed: int) -> list[Path]:
        if is_single_file:
            return [Path(args.output)]
        suffixes = [f"-view{index:02d}" for index in range(args.views)] if args.views > 1 else [""]
        return [Path(args.output, make_sample_filename(seed, file_format, suffix)) for suffix in suffixes]

    @functools.lru_cache(1)  # a person keeps its mesh and albedo between views
    def get_person(seed: int) -> "cgof.Person":
        person = generator.person(seed, args.truncation)
        return generator.borrow(person, donor, attributes) if donor else person

    @functools.lru_cache(1)
    def draw_controls(seed: int) -> list[cgof.Control]:
        return ranges.draw_controls(seed, args.views)

    def write_sample(seed: int, output_path: Path) -> JobResult:
        view_index = list_output_paths(seed).index(output_path)
        person, control = get_person(seed), draw_controls(seed)[view_index]
        if motion:
            from cgof.driving import drive_person  # imports torch

            frames = drive_person(generator, person, motion.retarget(driving), control, args.size)
            save_clip_result(frames, output_path, args)
            return JobResult([output_path])
        metadata = {"seed": seed, "truncation": args.truncation} | ({"view": view_index} if needs_images else {})
        if args.labels:
            sample = generator.render(person, control, args.size)
            dataset.save_labeled_sample(generator, sample, output_path, args.overwrite, **metadata)
            return JobResult([output_path, output_path.with_suffix(".npz")])
        sidecar_metadata = metadata if args.count else None
        save_sample(generator, person, control, output_path, args.overwrite, sidecar_metadata, args.size)
        return JobResult([output_path, output_path.with_suffix(".json")] if args.count else [output_path])

    def iterate_jobs() -> Iterator[tuple[int, Path]]:
        return ((seed, path) for seed in seeds for path in list_output_paths(seed))

    if donor or motion:
        validate_outputs_are_not_inputs((path for _, path in iterate_jobs()), list_shared_inputs(args))
    try:
        return BatchRunner(write_sample, args, generator.weights_directory).run_batch(iterate_jobs())
    finally:
        if has_index:
            dataset.write_dataset_index(args.output, args.overwrite)
