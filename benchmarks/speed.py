"""Measure the median latency of analysis and edits, after a warm-up."""

import functools
import statistics
from collections.abc import Callable, Iterator
from dataclasses import replace

import torch
from PIL import Image

from benchmarks.context import BenchmarkContext
from benchmarks.metrics import Metric
from benchmarks.pytorch3d_reference import rasterize_with_pytorch3d
from benchmarks.timing import measure_slider_latency_ms, measure_warm_median_ms, time_call_ms
from mostgan import Edit, Editor, Portrait
from mostgan.bust.build import build_bust
from mostgan.editing.geometry.posed_face import pose_face
from mostgan.head.light import compute_shading
from mostgan.head.pose import encode_pose
from mostgan.head.texture import render_texture, stack_geometry_buffers
from mostgan.networks.albedo import get_fixed_noise
from mostgan.networks.model import FACE_MODEL_CONFIGS, SHAPE_CODE_SIZE, FaceModel
from mostgan.networks.side_refiner import SideRefiner
from mostgan.render.camera import Camera
from mostgan.render.rasterize import rasterize_mesh
from mostgan.runtime.cache import LastResultCache
from mostgan.runtime.fusion import fuse_batch_norms
from mostgan_app.limits import PREVIEW_MAX_SIDE_PX
from train.stages.side_refiner import SideRefinerStage

SIDE_1_MP_PX = 1024
SIDE_12_MP_PX = 3464
_UPDATE_SIDE_PX = 512
_PAPER_IMAGE_SIZE_PX = 256
_TURNTABLE_FRAME_COUNT = 48

#: Functions from a slider's value, between 0 and 1, to an edit.
SLIDER_EDITS: dict[str, Callable[[float], Edit]] = {
    "yaw": lambda value: Edit(yaw=20 * value),
    "profile": lambda value: Edit(yaw=75 * value),
    "smile": lambda value: Edit(expression={"smile": 0.8 * value}),
    "light": lambda value: Edit(light_azimuth=50 * value),
    "detail": lambda value: Edit(detail=0.5 * value),
    "all three": lambda value: Edit(yaw=20 * value, expression={"grin": 0.8 * value}, light_azimuth=50 * value),
    "all three in profile": lambda value: Edit(
        yaw=75 * value, expression={"grin": 0.8 * value}, light_azimuth=50 * value
    ),
}


@torch.no_grad()
def measure_editing_speed(context: BenchmarkContext) -> Iterator[Metric]:
    editor = context.editor
    yield from _measure_rasterizer(context)
    images = [Image.open(path).convert("RGB") for path in context.list_photos("ffhq_1024", max_count=8)]
    large_images = [image.resize((SIDE_12_MP_PX, SIDE_12_MP_PX)) for image in images[:2]]
    yield Metric(f"Threads, with the {editor.detector.name} finder, on {editor.device}", torch.get_num_threads())

    analysis_ms = _measure_analysis_ms(editor, images)
    yield Metric("Analysis with codes and detail layer, 1 MP (ms)", analysis_ms, "about 250")
    portraits = [editor.analyze(image) for image in images]
    run_paper_model = _build_paper_forward_pass(editor, portraits[0])
    run_paper_model()  # a warm-up
    yield from _compare_with_paper(run_paper_model, analysis_ms, ">= 2")
    yield from _measure_previews(editor, portraits, run_paper_model)
    yield from _measure_finished_images(editor, portraits)
    yield from _measure_geometry_and_clips(editor, portraits)
    yield from _measure_bust(editor, portraits)
    yield from _measure_full_size(editor, "1 MP", portraits[:4], images[:4])

    yield Metric("Analysis with codes and detail layer, 12 MP (ms)", _measure_analysis_ms(editor, large_images))
    portraits = [editor.analyze(image) for image in large_images]
    yield from _measure_full_size(editor, "12 MP", portraits, large_images[:1])


def _measure_rasterizer(context: BenchmarkContext) -> Iterator[Metric]:
    prior, shape = context.editor.prior, (256, 256)
    points, triangles = Camera(128, 128, 0.9).project(prior.mean), prior.triangles.long()
    latency_ms = measure_warm_median_ms([functools.partial(rasterize_mesh, points, triangles, shape)] * 20)
    yield Metric(f"Rasterizer, 256 px, {len(triangles):,} triangles (ms)", latency_ms)
    if context.pytorch3d_python:
        _, pytorch3d_seconds = rasterize_with_pytorch3d(context.pytorch3d_python, points, triangles, shape)
        yield Metric("PyTorch3D's time over ours", 1000 * pytorch3d_seconds / latency_ms, ">= 200")


def _measure_analysis_ms(editor: Editor, images: list[Image.Image]) -> float:
    def analyze_image(image: Image.Image) -> None:
        editor.detail(editor.analyze(image))

    return measure_warm_median_ms(functools.partial(analyze_image, image) for image in images)


def _build_paper_forward_pass(editor: Editor, portrait: Portrait) -> Callable[[], object]:
    """Return a call of the paper's encoders, generators, renderer and refiner, with random weights and no MichiGAN."""
    model = fuse_batch_norms(FaceModel(**FACE_MODEL_CONFIGS["paper"]).eval())
    refiner = SideRefiner(**SideRefinerStage.presets["paper"].network)
    appearance, shell = editor.detail(portrait).appearance, editor.models.face_encoder.shell
    crop = torch.rand(1, 3, _PAPER_IMAGE_SIZE_PX, _PAPER_IMAGE_SIZE_PX)
    pose = encode_pose(portrait.faces[0].head, appearance.crop_transform)

    @torch.no_grad()
    def run_paper_model() -> torch.Tensor:
        shape_codes, _ = model.encode_geometry(crop, torch.zeros(1, SHAPE_CODE_SIZE), pose[None])
        mesh = model.generate_neutral_mesh(editor.prior, shape_codes)[0]
        shell_attributes, _ = shell.compute_attributes(mesh, pose)
        buffer = stack_geometry_buffers([shell.render_geometry_buffer(shell_attributes, _PAPER_IMAGE_SIZE_PX)])
        albedo_codes = model.encode_albedo(crop)
        albedo = model.generate_albedo(albedo_codes, appearance.expression_features[None], get_fixed_noise())
        image = render_texture(albedo, buffer) * compute_shading(model.encode_light(crop), buffer.normals)
        return refiner(image.repeat(1, 2, 1, 1))

    return run_paper_model


def _compare_with_paper(run_paper_model: Callable[[], object], latency_ms: float, target: str) -> Iterator[Metric]:
    """Time the paper preset directly after `latency_ms` was measured, because a shared machine's speed drifts."""
    paper_ms = statistics.median(time_call_ms(run_paper_model) for _ in range(3))
    yield Metric("A forward pass of the paper preset (ms)", paper_ms)
    yield Metric("Its time over ours", paper_ms / latency_ms, target)


def _measure_previews(
    editor: Editor, portraits: list[Portrait], run_paper_model: Callable[[], object]
) -> Iterator[Metric]:
    def render_edit(slider_name: str, portrait: Portrait, value: float) -> None:
        editor.edit(portrait, SLIDER_EDITS[slider_name](value), max_side=_UPDATE_SIDE_PX, refine=False)

    def render_transfer(index: int, amount: float, use_cache: bool = True) -> None:
        portrait = portraits[index]
        if not use_cache:
            portrait = replace(portrait, cache=replace(portrait.cache, results=LastResultCache()))
        portrait = editor.transfer(portrait, portraits[index - 1], amount=amount)
        editor.edit(portrait, {}, max_side=_UPDATE_SIDE_PX, refine=False)

    indices = range(len(portraits))
    sliders = {
        name: [functools.partial(render_edit, name, portrait) for portrait in portraits] for name in SLIDER_EDITS
    }
    sliders["amount of a transfer"] = [functools.partial(render_transfer, index) for index in indices]
    sliders["a new donor"] = [functools.partial(render_transfer, index, use_cache=False) for index in indices[:3]]
    for name, callbacks in sliders.items():
        latency_ms = measure_slider_latency_ms(callbacks)
        target = "" if editor.device.type == "cpu" else "<= 5"
        yield Metric(f"{_UPDATE_SIDE_PX} px update, {name} (ms)", latency_ms, target)
        yield from _compare_with_paper(run_paper_model, latency_ms, ">= 10")


def _measure_finished_images(editor: Editor, portraits: list[Portrait]) -> Iterator[Metric]:
    def render_finished(name: str, index: int, value: float) -> None:
        if name == "transfer":
            editor.edit(editor.transfer(portraits[index], portraits[index - 1]), Edit(), max_side=PREVIEW_MAX_SIDE_PX)
        else:
            editor.edit(portraits[index], SLIDER_EDITS[name](value), max_side=PREVIEW_MAX_SIDE_PX)

    for name in ("yaw", "profile", "all three", "transfer"):
        callbacks = [functools.partial(render_finished, name, index) for index in range(min(4, len(portraits)))]
        latency_ms = measure_slider_latency_ms(callbacks)
        yield Metric(f"Refined image at {PREVIEW_MAX_SIDE_PX} px, {name} (ms)", latency_ms, "<= 1500")


def _measure_geometry_and_clips(editor: Editor, portraits: list[Portrait]) -> Iterator[Metric]:
    def compute_geometry(portrait: Portrait, value: float) -> None:
        edit = SLIDER_EDITS["all three"](value)
        pose_face(editor.prior, portrait.faces[0], portrait.get_overrides(0), portrait.cache.details[0], [edit])

    latency_ms = measure_slider_latency_ms(functools.partial(compute_geometry, portrait) for portrait in portraits)
    yield Metric("The host's geometry for all three (ms)", latency_ms)
    frames = editor.animate(portraits[0], frames=_TURNTABLE_FRAME_COUNT, max_side=_UPDATE_SIDE_PX)
    frame_ms = time_call_ms(lambda: list(frames)) / _TURNTABLE_FRAME_COUNT
    yield Metric(f"A turntable's frame at {_UPDATE_SIDE_PX} px (ms)", frame_ms)


def _measure_bust(editor: Editor, portraits: list[Portrait]) -> Iterator[Metric]:
    calls = [
        functools.partial(build_bust, editor.bust_models, portrait.photo, portrait.faces[0], portrait.cache.details[0])
        for portrait in portraits[:3]
    ]
    yield Metric("Building the bust (ms)", measure_warm_median_ms(calls))
    yield Metric("Exporting it (ms)", measure_warm_median_ms([functools.partial(editor.export, portraits[0])]))


def _measure_full_size(
    editor: Editor, size_name: str, portraits: list[Portrait], images: list[Image.Image]
) -> Iterator[Metric]:
    """Time edits of `portraits` and anonymizations of `images`, without downscaling."""

    def render_full_size(portrait: Portrait, value: float) -> None:
        editor.edit(portrait, SLIDER_EDITS["all three"](value))

    latency_ms = measure_slider_latency_ms(functools.partial(render_full_size, portrait) for portrait in portraits)
    yield Metric(f"Full-size edit, {size_name} (ms)", latency_ms, "<= 1000")
    latency_ms = measure_warm_median_ms(functools.partial(editor.anonymize, image, 0) for image in images)
    yield Metric(f"Anonymizing, with the search, {size_name} (ms)", latency_ms)
