"""`Generator`: the package's entry point."""

import functools
import math
import os
import zlib
from collections.abc import Collection, Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional

from cgof.compact import RAY_GRID_SIZE
from cgof.compositing import composite_sample
from cgof.conditioning import MeshConditioning
from cgof.control import (
    BORROWABLE_ATTRIBUTES,
    DEFAULT_TRUNCATION,
    PARTS,
    SAMPLE_SIZES_PX,
    TRUNCATION_RANGE,
    Control,
    validate_sample_size,
    validate_seed,
)
from cgof.controls import LatentController
from cgof.exemplars import PersonExemplars, choose_exemplars, compute_front_warp
from cgof.filters import resize_maps
from cgof.labels import compute_sample_labels
from cgof.latent import LATENT_PART_INDICES, LATENT_SIZE
from cgof.mesh_export import encode_colored_glb, extract_isosurface
from cgof.model import FieldModel
from cgof.portrait_bank import PortraitBank
from cgof.refiner_input import build_render_output
from cgof.sample import Person, Sample
from cgof.scene import DecodedPerson, Scene, SceneBuilder
from cgof.space import FIELD_IMAGE_SIZE_PX
from cgof.upsampler import compute_surface_points
from cgof.volume import RadianceField, VolumeRendering, rays_to_image, render_volume
from mostgan.analysis.models import Models
from mostgan.core.options import DEFAULT_FRAME_COUNT, MAX_FRAME_COUNT
from mostgan.core.validation import validate_name, validate_number
from mostgan.exemplars.face_bank import FaceDetail, apply_detail, keep_fine_detail
from mostgan.head.shell import HeadShell
from mostgan.io import provenance
from mostgan.io.weights import load_network, load_network_or_bundled, resolve_weights_directory
from mostgan.render.rotation import euler_angles_to_matrix
from mostgan.runtime.devices import copy_to_device, download_frames, prepare_for_inference, resolve_device

if TYPE_CHECKING:
    from mostgan.portrait import Portrait

_TURNTABLE_MAX_YAW_DEGREES = 75
_EXPORT_YAWS_DEGREES = (0, -45, 45, -90, 90)
_SURFACE_CELL_COUNT_RANGE = (16, 384)
_SKIN_ROUGHNESS = -4.6  # about the median of `FaceBank.roughness`
_DEFAULT_CONTROL = Control()


class _PreparedPerson(NamedTuple):
    """The view-independent data of a person under one control."""

    decoded_person: DecodedPerson
    field: RadianceField
    neutral_landmarks: Tensor  # (478, 3) in head space, without the expression
    ear_zy: np.ndarray  # (2,)


class _RenderedFrame(NamedTuple):
    """One view of a person. All fields but `scene` are on the device."""

    pixels: Tensor  # (size, size, 3) uint8
    matte: Tensor  # (1, 1, S, S)
    class_weights: Tensor | None  # (3, S, S)
    rendering: VolumeRendering
    scene: Scene


class Generator:
    """The sampling networks. An instance holds no per-person state, so threads can share it."""

    def __init__(self, weights_directory: Path, device: torch.device) -> None:
        self.weights_directory = weights_directory
        self.model = load_network(FieldModel, weights_directory)
        models = Models(weights_directory, device)
        self.hair_network = models.hair_generator
        self.face_bank = models.face_bank
        self.side_bank = models.side_bank
        self.scene_builder = SceneBuilder(self.model, models.face_model, HeadShell(models.prior))
        for network in (self.model, self.hair_network):
            network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        if self.model.is_compact:
            for module in (self.model.triplane_generator, self.model.upsampler, self.hair_network):
                prepare_for_inference(module, device, low_precision=True)
        self.portrait_bank = load_network_or_bundled(PortraitBank, weights_directory)
        self.latent_controller = LatentController(self.scene_builder)
        self.refine_frames = models.frame_refiner

    @classmethod
    def load(cls, weights: str | os.PathLike[str] | None = None, device: str = "auto") -> "Generator":
        """Load `weights` from a directory or a Hub id such as "user/name", or the bundled weights if it is None."""
        return cls(resolve_weights_directory(weights), resolve_device(device))

    def person(self, seed: int, truncation: float = DEFAULT_TRUNCATION) -> Person:
        """Sample a person deterministically from `seed`. A lower `truncation` gives more typical people."""
        return self._sample_person(np.random.default_rng(validate_seed(seed)), truncation)

    def redraw(
        self, person: Person, parts: Collection[str], seed: int, truncation: float = DEFAULT_TRUNCATION
    ) -> Person:
        """Return `person` with `parts` resampled conditionally on the other parts, which stay exactly the same."""
        parts = [parts] if isinstance(parts, str) else parts
        for name in parts:
            validate_name("part", name, PARTS)
        # The stream differs from that of `person`, or the seed that sampled a person would change nothing.
        rng = np.random.default_rng([validate_seed(seed), 1, 1])
        return self._sample_person(rng, truncation, person.latent, set(PARTS) - set(parts))

    def _sample_person(
        self,
        rng: np.random.Generator,
        truncation: float,
        base_latent: np.ndarray | None = None,
        fixed_parts: Collection[str] = (),
    ) -> Person:
        truncation = validate_number("truncation", truncation, *TRUNCATION_RANGE)
        return Person(self.scene_builder.latent_prior.sample_latent(rng, truncation, base_latent, fixed_parts))

    @torch.no_grad()
    def borrow(
        self, person: Person, portrait: "Portrait", take: Collection[str] = BORROWABLE_ATTRIBUTES, face: int = 0
    ) -> Person:
        """Return `person` with the attributes in `take`, "shape" or "expression", of a `face` in `portrait`."""
        head = portrait.get_face(face).head
        latent, latent_prior = person.latent.copy(), self.scene_builder.latent_prior
        sources = {"shape": ("identity", head.shape), "expression": ("expression", head.expression)}
        for name in [take] if isinstance(take, str) else take:
            validate_name("attribute", name, BORROWABLE_ATTRIBUTES)
            part, coefficients = sources[name]
            latent[LATENT_PART_INDICES[part]] = latent_prior.whiten_coefficients(part, coefficients).numpy()
        return Person(latent)

    @torch.no_grad()
    def render(
        self, person: Person, control: Control = _DEFAULT_CONTROL, size: int = SAMPLE_SIZES_PX[0], refine: bool = True
    ) -> Sample:
        """Render `person` at a `size` of 512 or 256 px. `refine=False` skips the frame refiner, for a live preview."""
        size = validate_sample_size(size)
        pixels, matte, class_weights, rendering, scene = self._render_frame(person, control, size, refine)
        mm_per_unit = self.scene_builder.conditioning_renderer.alignment[3].item()
        depth = _compute_depth_map(rendering, matte, mm_per_unit, size)
        landmarks = self.model.camera.project_points(scene.decoded_person.landmarks, scene.conditioning.rotation[0])
        landmarks = landmarks * torch.tensor([size, size, mm_per_unit])
        image = _to_tagged_image(pixels.cpu().numpy())
        opacity = rays_to_image(rendering.foreground_weights.sum(2, keepdim=True))[0, 0].cpu().numpy()
        return Sample(image, landmarks.numpy(), depth, person, control, scene, opacity, class_weights)

    @torch.no_grad()
    def compute_labels(self, sample: Sample) -> dict[str, np.ndarray]:
        """Return the pose, landmarks, depth, normals, segmentation, camera and codes of `sample`, by name."""
        return compute_sample_labels(sample, self.scene_builder.conditioning_renderer)

    def turntable(
        self,
        person: Person,
        control: Control = _DEFAULT_CONTROL,
        frames: int = DEFAULT_FRAME_COUNT,
        size: int = SAMPLE_SIZES_PX[0],
        refine: bool = True,
    ) -> Iterator[Image.Image]:
        """Render a loop from the front to a yaw of 75° on each side, for `mostgan.save_clip`."""
        frame_count = round(validate_number("frames", frames, 2, MAX_FRAME_COUNT))
        size = validate_sample_size(size)
        phases = (2 * math.pi * index / frame_count for index in range(frame_count))
        controls = (replace(control, yaw=_TURNTABLE_MAX_YAW_DEGREES * math.sin(phase)) for phase in phases)
        device_frames = (self._render_frame(person, frame_control, size, refine).pixels for frame_control in controls)
        return map(_to_tagged_image, download_frames(device_frames))

    @torch.no_grad()
    def surface(self, person: Person, control: Control = _DEFAULT_CONTROL, cells: int = 160) -> tuple[Tensor, Tensor]:
        """Return the field's isosurface on a grid of `cells` per side: vertices (V, 3) in mm and triangles (T, 3)."""
        cell_count = round(validate_number("cells", cells, *_SURFACE_CELL_COUNT_RANGE))
        return extract_isosurface(self._get_prepared_person(person, control).field, self.model.alignment, cell_count)

    def export(self, person: Person, control: Control = _DEFAULT_CONTROL) -> bytes:
        """Return `surface` as a GLB file, with vertex colors from five views."""
        vertices, triangles = self.surface(person, control)
        views = []
        for yaw in _EXPORT_YAWS_DEGREES:
            sample = self.render(person, replace(control, yaw=yaw, pitch=0, roll=0), FIELD_IMAGE_SIZE_PX)
            views.append((sample.scene.conditioning.rotation[0], torch.from_numpy(np.array(sample.image)) / 255))
        return encode_colored_glb(vertices, triangles, self.model.camera, self.model.alignment.cpu(), views)

    @torch.no_grad()
    def _render_frame(self, person: Person, control: Control, size: int, refine: bool) -> _RenderedFrame:
        model = self.model
        decoded_person, field, neutral_landmarks, ear_zy = self._get_prepared_person(person, control)
        rotation = euler_angles_to_matrix(torch.tensor([control.yaw, control.pitch, control.roll]))
        ray_grid_size = RAY_GRID_SIZE if model.is_compact else FIELD_IMAGE_SIZE_PX
        cpu_conditioning = self.scene_builder.render_conditioning(
            decoded_person, rotation, ray_grid_size, size, control.roll
        )
        scene = Scene(decoded_person, cpu_conditioning)
        conditioning = self._upload_conditioning(cpu_conditioning)
        rendering = render_volume(field, model.camera, conditioning.rotation, conditioning.depth)
        if model.is_compact:
            exemplars = person.cache.get_or_compute(Generator._choose_exemplars, self, person.latent)
            front_warp = person.cache.get_or_compute(compute_front_warp, exemplars, neutral_landmarks)
            image, matte, (class_weights,) = composite_sample(
                model, self.hair_network, scene, conditioning, rendering, exemplars, front_warp, ear_zy
            )
        else:
            ray_colors = rays_to_image(rendering.integrate_features(rendering.weights))
            image = functional.interpolate(ray_colors, size, mode="bicubic")
            matte, _ = compute_surface_points(rendering, model.camera, conditioning.rotation)
            class_weights = None
        pixels = (255 * image[0]).round().clamp(0, 255).byte().permute(1, 2, 0)
        if refine:
            landmarks = size * model.camera.project_points(decoded_person.landmarks, rotation)[None, :, :2]
            pixels = self.refine_frames(build_render_output(pixels[None], scene, landmarks))[0]
        return _RenderedFrame(pixels, matte, class_weights, rendering, scene)

    def _upload_conditioning(self, conditioning: MeshConditioning) -> MeshConditioning:
        return MeshConditioning(*(copy_to_device(tensor, self.model.alignment.device) for tensor in conditioning))

    def _get_prepared_person(self, person: Person, control: Control) -> _PreparedPerson:
        detail = person.cache.get_or_compute(Generator._mix_face_detail, self, person.latent)
        frontal_control = replace(control, yaw=0, pitch=0, roll=0)
        return person.cache.get_or_compute(Generator._prepare_person, self, person.latent, frontal_control, detail)

    @functools.cached_property
    def _mean_face_conditioning(self) -> MeshConditioning:
        scene = self.scene_builder(torch.zeros(LATENT_SIZE), torch.eye(3), RAY_GRID_SIZE)
        return self._upload_conditioning(scene.conditioning)

    def _choose_exemplars(self, latent: np.ndarray) -> PersonExemplars:
        """Choose by the hair rendered on the mean face, so that resampling any other part keeps the exemplars."""
        model, conditioning = self.model, self._mean_face_conditioning
        latents, device = torch.tensor(latent)[None], model.alignment.device
        codes = self.scene_builder.latent_prior(latents)
        field = model.build_field(copy_to_device(latents, device), conditioning.radii)
        rendering = render_volume(field, model.camera, conditioning.rotation, conditioning.depth)
        layers = model.predict_layers(rendering, conditioning, copy_to_device(codes.hair, device))
        face = resize_maps(conditioning.face, layers.face_log_gain.shape[-1])
        rng = _make_rng_from_code(codes.hair)
        return choose_exemplars(self.portrait_bank, self.side_bank, layers, face, codes.backdrop[0], rng)

    def _mix_face_detail(self, latent: np.ndarray) -> FaceDetail:
        """Mix exemplars that match the uncontrolled `latent`, so that no control changes them."""
        decoded = self.scene_builder.decode_person(torch.tensor(latent))
        rng = _make_rng_from_code(decoded.codes.texture)
        detail = self.face_bank.mix_detail(decoded.albedo, decoded.expression_features, _SKIN_ROUGHNESS, rng)
        return keep_fine_detail(detail)

    def _prepare_person(self, latent: np.ndarray, control: Control, detail: FaceDetail) -> _PreparedPerson:
        device, head_prior = self.model.alignment.device, self.scene_builder.shell.prior
        decoded = self.scene_builder.decode_person(self.latent_controller(torch.tensor(latent), control))
        decoded = decoded._replace(albedo=apply_detail(decoded.albedo, detail))
        field = self.model.build_field(copy_to_device(decoded.latent, device), copy_to_device(decoded.radii, device))
        # An expression must not move the hair or the clothes.
        neutral_mesh = decoded.mesh - head_prior.compute_expression_offsets(decoded.codes.expression)[0]
        ear_points_zy = neutral_mesh[self.scene_builder.conditioning_renderer.ear_triangles].flatten(0, 1)[:, [2, 1]]
        ear_zy = (ear_points_zy.amin(0) + ear_points_zy.amax(0)).numpy() / 2
        return _PreparedPerson(decoded, field, head_prior.interpolate_at_landmarks(neutral_mesh), ear_zy)


def _compute_depth_map(rendering: VolumeRendering, matte: Tensor, mm_per_unit: float, size: int) -> np.ndarray:
    """Return the foreground depth (`size`, `size`) in mm, and NaN where `matte` is below 0.5."""
    weights = rendering.foreground_weights
    sums = rays_to_image(torch.stack([weights * rendering.depths, weights], 3).sum(2))
    depth_sum, weight_sum = resize_maps(sums + 1e-9, size)[0]
    is_foreground = resize_maps(matte, size)[0, 0] >= 0.5
    return (mm_per_unit * depth_sum / weight_sum).where(is_foreground, torch.nan).cpu().numpy()


def _make_rng_from_code(code: Tensor) -> np.random.Generator:
    """Seed a generator from `code`, rounded so that differences between machines in the last bits do not matter."""
    return np.random.default_rng(zlib.crc32(code[0, :4].round(decimals=1).add(0).numpy().tobytes()))


def _to_tagged_image(pixels: np.ndarray) -> Image.Image:
    image = Image.fromarray(pixels)
    image.info[provenance.SOURCE_TYPE_KEY] = provenance.SOURCE_TYPE_SAMPLED
    return image
