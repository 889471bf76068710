"""The GPU code path, run on the fake device and, where there is one, on a GPU."""

import contextlib
from dataclasses import replace

import numpy as np
import pytest
import torch

import cgof
from mostgan import Edit, Editor
from mostgan.editing.portrait_renderer import PortraitRenderer
from mostgan.render.backends import scatter
from mostgan.render.rasterize import rasterize_mesh
from tests.fake_device import FAKE_DEVICE, use_fake_device
from tests.mostgan.helpers import compute_abs_difference, make_random_triangles, rasterize_brute_force

EDITS = [
    Edit(yaw=20, expression={"grin": 0.8, "wink": 1}, light_azimuth=50, light_specular=0.5),
    Edit(yaw=33, detail=0.5),
    Edit(yaw=-80, expression={"jaw_open": 0.4}),
]


@pytest.fixture(params=["meta", "cuda"])
def device(request):
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("CUDA is not available")
    with use_fake_device() if request.param == "meta" else contextlib.nullcontext():
        yield request.param


@pytest.mark.parametrize("chunk_size", [500, 1 << 22])
def test_scatter_rasterizer_matches_reference(device, chunk_size, monkeypatch):
    monkeypatch.setattr(scatter, "_CHUNK_FRAGMENT_COUNT", chunk_size)
    points, triangles = make_random_triangles(chunk_size)
    points[::16, 2] = -1
    points[5, 0] = np.nan
    triangle_indices = rasterize_mesh(points, triangles, (31, 47), device=torch.device(device)).cpu()
    assert torch.equal(triangle_indices, rasterize_mesh(points, triangles, (31, 47)))
    triangle_indices = rasterize_mesh(*make_random_triangles(1), (31, 47), device=torch.device(device)).cpu()
    assert np.array_equal(triangle_indices.numpy(), rasterize_brute_force(*make_random_triangles(1), (31, 47)))
    assert (rasterize_mesh(points, triangles[:0], (4, 4), device=torch.device(device)).cpu() == -1).all()


@pytest.mark.parametrize("alpha", [None, 200])
def test_edits_match_cpu(device, editor, closeup, alpha):
    device_editor = Editor.load(finder="bundled", device=device)
    photo = closeup.resize((256, 256))
    if alpha:
        photo.putalpha(alpha)
    portrait = editor.analyze(photo)
    assert np.array_equal(device_editor.edit(portrait, Edit()), photo)
    for edit in EDITS:
        assert compute_abs_difference(device_editor.edit(portrait, edit), editor.edit(portrait, edit)).mean() < 0.05


def test_analysis_transfer_and_anonymization_match_cpu(device, editor, closeup, stranger):
    def render_results(editor):
        portrait = editor.analyze(closeup)
        transferred = editor.transfer(portrait, editor.analyze(stranger), ["shape", "albedo", "hair"])
        return editor.edit(transferred, Edit(yaw=10)), editor.anonymize(closeup, 3)

    device_editor = Editor.load(finder="bundled", device=device)
    for actual, expected in zip(render_results(device_editor), render_results(editor), strict=True):
        assert compute_abs_difference(actual, expected).mean() < 1


def test_samples_match_cpu(device, generator):
    device_generator = cgof.Generator.load(device=device)
    control = cgof.Control(yaw=25)
    actual = device_generator.render(device_generator.person(4), control)
    expected = generator.render(generator.person(4), control)
    assert compute_abs_difference(actual.image, expected.image).mean() < 1
    assert np.nanmedian(abs(actual.depth - expected.depth)) < 0.5


def test_host_synchronizes_once_per_edit_or_clip(editor, portrait):
    editor.bust(portrait)
    with use_fake_device() as mode:
        device_editor = Editor.load(finder="bundled", device=FAKE_DEVICE.type)
        generator = cgof.Generator.load(device=FAKE_DEVICE.type)
        person = generator.person(0)
        generator.render(person)
        for render_frames in (
            lambda: device_editor.edit(portrait, EDITS[0], max_side=128),
            lambda: list(device_editor.animate(portrait, frames=16, edit=EDITS[0], max_side=128)),
            lambda: list(generator.turntable(person, frames=3)),
        ):
            mode.sync_counts.clear()
            render_frames()
            assert mode.sync_counts.total() == 1


@pytest.mark.parametrize("edit", EDITS[::2], ids=["image_mesh", "bust"])
def test_batch_has_one_download_and_as_many_uploads_as_one_frame(editor, portrait, edit):
    editor.bust(portrait)
    with use_fake_device() as mode:
        device_editor = Editor.load(finder="bundled", device=FAKE_DEVICE.type)
        renderer = PortraitRenderer(portrait, 128, device_editor.models, lambda _: editor.bust(portrait), "numba", True)
        upload_counts = []
        for frame_count in (2, 2, 8):  # the first batch can also upload the photo and its textures
            mode.uploads.clear()
            mode.downloads.clear()
            edits = [replace(edit, yaw=edit.yaw + index / 4) for index in range(frame_count)]
            with torch.no_grad():
                renderer.render_frames({0: edits}).cpu()
            upload_counts.append(len(mode.uploads))
            assert mode.downloads == [(frame_count, 128, 128, 3)]
        assert upload_counts[1] == upload_counts[2]
