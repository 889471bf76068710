"""The render outputs that the editor passes to the frame refiner, and the pixels that the refiner changes."""

from dataclasses import replace

import numpy as np
import pytest

from mostgan import Edit
from mostgan.refinement.output import SynthesizedRegion
from train.datasets.frame_renders import RenderRecorder


@pytest.fixture
def recorder(editor, monkeypatch):
    monkeypatch.setattr(editor.models, "frame_refiner", recorder := RenderRecorder())
    return recorder


def test_edits_without_synthesis_have_zero_blur_levels(editor, portrait, recorder):
    for edit in (Edit(), Edit(light_azimuth=50), Edit(detail=0)):
        editor.edit(portrait, edit)
    editor.edit(editor.transfer(portrait, portrait), {})
    assert len(recorder.renders) == 4
    assert not any(render.merge_levels(SynthesizedRegion).any() for render in recorder.renders)


def test_each_operation_reports_its_synthesized_regions(editor, portrait, stranger, recorder):
    donor = editor.analyze(stranger.resize((256, 256)))
    editor.edit(portrait, Edit(yaw=70))
    editor.edit(portrait, Edit(expression={"jaw_open": 0.7}))
    editor.edit(editor.transfer(portrait, donor), {})
    regions = [
        {region for region, level in render.blur_levels.items() if level.max() > 0.5} for render in recorder.renders
    ]
    assert regions == [
        {SynthesizedRegion.HEAD, SynthesizedRegion.BACKGROUND},
        {SynthesizedRegion.MOUTH},
        {SynthesizedRegion.FACE, SynthesizedRegion.EYES},
    ]


def test_anonymization_passes_no_original_face_pixels_to_refiner(editor, closeup, recorder):
    crowd = editor.search(closeup)
    x, y = editor.analyze(closeup).faces[0].landmarks[205, :2].astype(int)
    pixels = crowd.photo.pixels.copy()
    pixels[y - 3 : y + 3, x - 3 : x + 3] = (0, 255, 0)
    editor.anonymize(replace(crowd, photo=replace(crowd.photo, pixels=pixels)), 1)
    images = np.concatenate([render.frames.numpy().astype(int) for render in recorder.renders])
    patches = images[:, y - 40 : y + 40, x - 40 : x + 40]
    assert (patches[..., 1] - patches[..., 0]).max() < 20


def test_refinement_changes_anonymized_image_only_near_eyes(editor, closeup, portrait):
    crowd = editor.search(closeup)
    crowd = replace(crowd, faces=crowd.faces[:1])
    unrefined, refined = (np.asarray(editor.anonymize(crowd, 1, refine=refine)) for refine in (False, True))
    changed_rows = np.flatnonzero((unrefined != refined).any((1, 2)))
    eye_y = portrait.faces[0].landmarks[[33, 263], 1].mean()
    pixels_per_mm = portrait.faces[0].head.camera.scale
    assert len(changed_rows) and abs(changed_rows - eye_y).max() < 30 * pixels_per_mm


def test_grayscale_input_gives_grayscale_output(editor, closeup, stranger):
    portrait = editor.analyze(closeup.convert("L"))
    result = np.asarray(editor.edit(editor.transfer(portrait, editor.analyze(stranger.resize((256, 256)))), {}))
    assert np.ptp(result, axis=2).max() <= 2
