"""Make the frame refiner's examples from renders, as the editor and cGOF pass them to the refiner."""

import copy
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import torch
from torch import Tensor

from cgof import Control, Generator
from mostgan import Crowd, Edit, Editor, Portrait
from mostgan.editing.anonymization.targets import AnonymizationTarget
from mostgan.imaging.crop import transform_points
from mostgan.io.image import Photo
from mostgan.perception.exhaustive_search import find_candidate_at
from mostgan.refinement.cropping import choose_crop, crop_frames, crop_levels
from mostgan.refinement.inference import round_up_level
from mostgan.refinement.output import RenderOutput, SynthesizedRegion
from train.datasets.frame_examples import EXAMPLE_SIZE_PX, ExampleGroup, get_example_path, write_example
from train.datasets.frame_photos import estimate_yaw, locate_landmarks

_EXAMPLE_SHAPE = (EXAMPLE_SIZE_PX, EXAMPLE_SIZE_PX)
_OPERATION_PROBABILITIES = {"turn": 0.3, "anonymize": 0.18, "transfer": 0.2, "sample": 0.32}
_MAX_PIXELS_PER_MM = 1.15  # a denser photo is downscaled, which is faster and needs only one refiner pass
_MAX_PHOTO_YAW_DEGREES = 30
_MIN_WHOLE_HEAD_PHOTO_SIZE_PX = 1.3 * EXAMPLE_SIZE_PX
_ROTATION_YAW_RANGES_DEGREES = ((20, 36), (36, 60), (60, 90))
_SAMPLE_COUNT = 2
_SAMPLE_SEED_RANGE = (2**20, 2**40)
_SAMPLE_YAW_STD_DEGREES, _MAX_SAMPLE_YAW_DEGREES, _MAX_SAMPLE_PITCH_DEGREES = 24, 85, 8


class RenderRecorder:
    """A replacement for `refine_frames` that records each render and returns it unrefined."""

    def __init__(self) -> None:
        self.renders: list[RenderOutput] = []

    def __call__(self, render: RenderOutput) -> Tensor:
        self.renders.append(render)
        return render.frames


def _crop_example(frames: Tensor, matrix: np.ndarray) -> np.ndarray:
    """Return the (256, 256, 3) uint8 crop `matrix` of `frames` (1, H, W, C)."""
    return crop_frames(frames, matrix, _EXAMPLE_SHAPE)[0].round().clamp(0, 255).byte().permute(1, 2, 0).numpy()


def _write_render(editor: Editor, render: RenderOutput, path: Path, target: np.ndarray | None = None) -> None:
    """Write the one frame of `render` to `path`. With a `target` photo of the same size, the example is a pair."""
    levels = render.merge_levels(set(SynthesizedRegion))
    if (crop := choose_crop(render, levels)) is None:
        return
    matrix = crop.matrix.copy()
    corner = matrix @ (*np.subtract(crop.region.shape[::-1], EXAMPLE_SIZE_PX) // 2, 1)
    max_corner = (np.array(render.frames.shape[2:0:-1]) - EXAMPLE_SIZE_PX).clip(min=0)
    matrix[:, 2] = corner.clip(0, max_corner)
    images = [_crop_example(render.frames, matrix)]
    if target is not None:
        images.insert(0, _crop_example(torch.tensor(target)[None], matrix))
    if has_landmarks := bool(render.has_landmarks[0]):
        landmarks = transform_points(cv2.invertAffineTransform(matrix), render.landmarks[0].numpy())
        yaw = 0.0
    else:
        landmarks, _, _ = locate_landmarks(editor, images[0])
        yaw = estimate_yaw(landmarks)
    masks = np.zeros((*_EXAMPLE_SHAPE, 3), np.float32)  # only photos need them, for their simulated defects
    blur_level = round_up_level(crop_levels(render, levels, matrix, _EXAMPLE_SHAPE))[0, 0].numpy()
    write_example(path, images, landmarks, masks, yaw, blur_level, has_sketch=has_landmarks)


def _analyze_photo(editor: Editor, photo: Photo) -> Portrait | None:
    """Analyze `photo` at about 1 pixel per millimeter. Return None if it is too small, or its head is not frontal."""
    portrait = editor.analyze(photo.to_rgb())
    if (pixels_per_mm := portrait.get_face(0).head.camera.scale) > _MAX_PIXELS_PER_MM:
        portrait = editor.analyze(photo.downscale_to_fit(round(max(photo.size) / pixels_per_mm)).to_rgb())
    if abs(portrait.get_face(0).yaw) > _MAX_PHOTO_YAW_DEGREES or min(portrait.photo.size) < EXAMPLE_SIZE_PX:
        return None
    return portrait


def _render_samples(generator: Generator, rng: np.random.Generator) -> None:
    for seed in rng.integers(*_SAMPLE_SEED_RANGE, _SAMPLE_COUNT).tolist():
        yaw = float(np.clip(rng.normal(0, _SAMPLE_YAW_STD_DEGREES), -_MAX_SAMPLE_YAW_DEGREES, _MAX_SAMPLE_YAW_DEGREES))
        pitch = rng.uniform(-_MAX_SAMPLE_PITCH_DEGREES, _MAX_SAMPLE_PITCH_DEGREES)
        generator.render(generator.person(seed), Control(yaw=yaw, pitch=pitch), EXAMPLE_SIZE_PX)


def _render_anonymization(
    editor: Editor, portrait: Portrait, recorder: RenderRecorder, rng: np.random.Generator
) -> RenderOutput:
    """Record an anonymization of `portrait`, and return a render with its defects whose target is the photo."""
    face = portrait.get_face(0)
    candidate = find_candidate_at(editor.models.landmark_network, portrait.photo.pixels, *face.landmarks[:, :2].mean(0))
    editor.anonymize(Crowd(portrait.photo, (AnonymizationTarget(candidate, face),), ()), int(rng.integers(2**32)))
    # A reconstruction from codes has the defects of a sampled face.
    reconstruction = torch.tensor(np.asarray(editor.edit(portrait, Edit(detail=0), refine=False)))
    return replace(
        recorder.renders[-1],
        frames=reconstruction[None],
        landmarks=torch.tensor(face.landmarks[None, :, :2]),
        has_landmarks=torch.ones(1, dtype=torch.bool),
    )


def _render_transfer(editor: Editor, portrait: Portrait, donor: Photo, recorder: RenderRecorder) -> RenderOutput:
    """Record a transfer from `donor`, and return the render of the reverse transfer, whose target is the photo."""
    transferred = editor.edit(editor.transfer(portrait, editor.analyze(donor.to_rgb())), Edit())
    editor.edit(editor.transfer(editor.analyze(transferred), portrait), Edit())
    return recorder.renders.pop()


def write_render_examples(
    editor: Editor, generator: Generator, photos: list[Photo], name: str, data_directory: Path
) -> None:
    """Write the renders of a random operation, seeded by the hexadecimal `name`. `photos` are a target and a donor."""
    rng, recorder = np.random.default_rng(int(name, 16)), RenderRecorder()
    # Shallow copies, so that the caller's editor and generator keep their refiners.
    editor, generator = copy.copy(editor), copy.copy(generator)
    editor.models = copy.copy(editor.models)
    editor.models.frame_refiner = generator.refine_frames = recorder
    operation = rng.choice(list(_OPERATION_PROBABILITIES), p=list(_OPERATION_PROBABILITIES.values()))
    photo, donor = photos
    if operation == "sample":
        _render_samples(generator, rng)
    elif (portrait := _analyze_photo(editor, photo)) is None:
        return
    # Only whole heads show what a rotation does to the neck and the back of the hair, so all of them are rotated.
    elif operation == "turn" or min(portrait.photo.size) > _MIN_WHOLE_HEAD_PHOTO_SIZE_PX:
        for yaw_range in _ROTATION_YAW_RANGES_DEGREES:
            editor.edit(portrait, Edit(yaw=rng.choice((-1, 1)) * rng.uniform(*yaw_range), absolute=True))
    else:
        if operation == "anonymize":
            paired_render = _render_anonymization(editor, portrait, recorder, rng)
        else:
            paired_render = _render_transfer(editor, portrait, donor, recorder)
        pair_path = get_example_path(data_directory, ExampleGroup.PAIRS, name)
        _write_render(editor, paired_render, pair_path, portrait.photo.pixels)
    for index, render in enumerate(recorder.renders):
        path = get_example_path(data_directory, ExampleGroup.RENDERS, f"{name}-{operation}-{index}")
        _write_render(editor, render, path)
