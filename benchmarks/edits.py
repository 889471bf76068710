"""Measure what edits preserve, and how accurately they reach their targets."""

import itertools
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from benchmarks.context import BenchmarkContext
from benchmarks.metrics import Metric, compute_mean_score, compute_mean_yaw_error, compute_psnr
from mostgan import Edit
from mostgan.imaging.crop import HEAD_CROP_SPAN_RADII, CropTransform

#: Each edit, with the target for its cosine to the original identity.
_IDENTITY_TEST_EDITS = {
    "smile 1": (Edit(expression={"smile": 1}), ">= 0.85"),
    "jaw_open 0.6": (Edit(expression={"jaw_open": 0.6}), ">= 0.85"),
    "light at 60°": (Edit(light_azimuth=60, absolute=True), ">= 0.85"),
    "yaw -30°": (Edit(yaw=-30), ">= 0.75"),
    "yaw +30°": (Edit(yaw=30), ">= 0.75"),
}
_TARGET_YAWS_DEGREES = (-30, -15, 0, 15, 30)
_MAX_YAW_CHANGE_DEGREES = 45
_LARGE_EDIT = Edit(yaw=35, roll=15, expression={"surprise": 2}, light_preset="split")

_SHEET_EDITS = {
    "edits": [
        Edit(),
        Edit(expression={"smile": 1}),
        Edit(expression={"jaw_open": 0.5, "wink": 1}),
        Edit(light_azimuth=60),
        Edit(yaw=-30),
        Edit(yaw=30),
        Edit(pitch=15, roll=10),
    ],
    "turns": [Edit(yaw=yaw) for yaw in (-90, -60, -40, 0, 45, 70, 90)],
}
_SHEET_ROW_COUNT = 4
_SHEET_TILE_SIZE_PX = 384
_SHEET_CROP_SPAN = 1.5  # in sides of the face crop
_SHEET_CROP_Y_OFFSET = -0.06  # in sides of the face crop


def measure_pixel_preservation(context: BenchmarkContext) -> Iterator[Metric]:
    editor = context.editor
    zero_edit_counts, psnrs, outside_counts = [], [], []
    for path in context.list_photos("ffhq_1024", "casual"):
        portrait = editor.analyze(path)
        pixels = portrait.photo.pixels.astype(np.float32)
        zero_edit_counts.append((np.asarray(editor.edit(portrait, Edit())) != pixels).sum())
        if path.parent.name == "ffhq_1024":
            psnrs.append(compute_psnr(pixels, np.asarray(editor.edit(portrait, Edit(yaw=0.01)))))
        else:
            head_crop = CropTransform.from_landmarks(portrait.faces[0].landmarks, HEAD_CROP_SPAN_RADII)
            is_changed = np.asarray(editor.edit(portrait, _LARGE_EDIT)) != pixels
            is_changed[head_crop.get_bounding_slices(pixels.shape)] = False
            outside_counts.append(is_changed.sum())
    yield Metric("Values that a zero edit changes", float(sum(zero_edit_counts)), "0")
    yield Metric("Lowest PSNR at 0.01° of yaw, 1,024 px", min(psnrs), ">= 45")
    yield Metric("Values changed outside the head crop by a large edit", float(sum(outside_counts)), "0")


def measure_edit_accuracy(context: BenchmarkContext) -> Iterator[Metric]:
    editor, evaluators = context.editor, context.evaluators
    cosines, yaw_errors, unedited_yaw_errors = defaultdict(list), defaultdict(list), []
    for path in context.list_photos("ffhq", "casual", "london/neutral_front", max_count=60):
        portrait = editor.analyze(path)
        original = evaluators.estimate_identity_and_pose(portrait.photo.to_rgb())
        for name, (edit, _) in _IDENTITY_TEST_EDITS.items():
            result = np.asarray(editor.edit(portrait, edit, max_side=512))
            cosines[name].append(evaluators.embed_largest_face(result) @ original.embedding)
        for yaw in _TARGET_YAWS_DEGREES:
            if abs(yaw - portrait.faces[0].yaw) <= _MAX_YAW_CHANGE_DEGREES:
                result = np.asarray(editor.edit(portrait, Edit(yaw=yaw, absolute=True), max_side=512))
                yaw_errors[yaw].append(abs(evaluators.estimate_identity_and_pose(result).yaw - yaw))
        unedited_yaw_errors.append(abs(original.yaw - portrait.faces[0].yaw))
    for name, (_, target) in _IDENTITY_TEST_EDITS.items():
        yield Metric(f"Identity, {name}", compute_mean_score(cosines[name]), target)
    yield Metric("Yaw read on the unedited photo, against the judge (°)", float(np.nanmean(unedited_yaw_errors)))
    for yaw, errors in sorted(yaw_errors.items()):
        yield Metric(f"Pose error at {yaw}° of yaw (°)", compute_mean_yaw_error(errors), "<= 4")


def write_contact_sheets(context: BenchmarkContext) -> Iterator[Metric]:
    """Write edits of 20 photos for visual inspection, with one row per photo."""
    paths = context.list_photos("ffhq_1024", "casual", max_count=8)
    paths += context.list_photos("london/smiling_front", max_count=4)
    for start, (name, edits) in itertools.product(range(0, len(paths), _SHEET_ROW_COUNT), _SHEET_EDITS.items()):
        tiles = []
        for path in paths[start : start + _SHEET_ROW_COUNT]:
            portrait = context.editor.analyze(path)
            face_crop = CropTransform.from_landmarks(portrait.faces[0].landmarks)
            side = face_crop.side_length
            tile_crop = CropTransform(face_crop.x, face_crop.y + _SHEET_CROP_Y_OFFSET * side, _SHEET_CROP_SPAN * side)
            results = (np.asarray(context.editor.edit(portrait, edit)) for edit in edits)
            tiles += [tile_crop.crop_image(result, _SHEET_TILE_SIZE_PX) for result in results]
        context.save_contact_sheet(f"{name}-{start // _SHEET_ROW_COUNT}.jpg", tiles, len(edits), quality=92)
    yield Metric(f"Photos on the sheets in {context.output_directory}", len(paths))
