"""Write `portraits.npy`: prepared faces in cGOF's framing, a fraction of them followed by rendered side views."""

import functools
import itertools
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from cgof.compact import RAY_GRID_SIZE
from cgof.conditioning import FACE_COLOR_CHANNELS, FACE_WEIGHT_CHANNEL, ConditioningRenderer
from cgof.latent import BACKDROP_SIZE_PX
from cgof.space import FIELD_IMAGE_SIZE_PX, PORTRAIT_FOV_DEGREES, FieldCamera, fit_field_alignment
from mostgan.analysis.models import Models
from mostgan.bust.build import BustModels, build_bust
from mostgan.hair.orientation import estimate_orientation
from mostgan.hair.style import estimate_hair_style
from mostgan.imaging.arrays import smoothstep
from mostgan.imaging.color import to_log_color
from mostgan.imaging.filters import blur_array
from mostgan.imaging.inpainting import inpaint_pull_push
from mostgan.io.image import Photo
from mostgan.networks.sampler import compute_skin_tone
from mostgan.perception.segmentation import HAIR_MASK_CHANNEL
from mostgan.render.rotation import euler_angles_to_matrix
from mostgan.render.shading import DISPLAY_GAMMA
from train.datasets.face_crops import FACE_CROP_TABLE_FILE_NAME, is_well_fitted
from train.datasets.portrait_table import (
    PORTRAIT_TABLE_FILE_NAME,
    STORED_PORTRAIT_SIZE_PX,
    quantize_portrait_maps,
    split_portrait_maps,
)
from train.datasets.portrait_views import PortraitView, crop_photo_view, render_side_view
from train.datasets.prepared import FaceRecord, PreparedDataset, read_image
from train.datasets.prepared_faces import build_prepared_detail, fit_prepared_face
from train.datasets.table import to_structured_row, write_table

SIDE_VIEWS_PER_PORTRAIT = 4
_MIN_SIDE_YAWS_DEGREES, _MAX_SIDE_YAWS_DEGREES = (40, 65, 40, 65), (65, 95, 65, 95)
_SIDE_YAW_SIGNS = (1, 1, -1, -1)
_SIDE_PITCH_STD_DEGREES = 7
_MAX_FRONTAL_YAW_RADIANS = 0.3
_MIN_SHARPNESS_PERCENTILE = 25  # for frontal faces only, as rotated ones are rare

_BACKDROP_INPAINTING_SIZE_PX = 64
_BACKDROP_BLUR_SIGMA_PX = 2
_MIN_BACKGROUND_PROBABILITY = 0.95
_PERSON_ALPHA_RANGE = (0.1, 0.6)
_HAIR_CONFIDENCE_RANGE = (0.4, 0.8)
_ORIENTATION_SIGMA_PX = 4
_DEFAULT_LOG_COLOR, _DEFAULT_COLOR_WEIGHT_PX = 4.2, 30  # the prior that colors a bald head or a bare neck


class _PortraitModels(NamedTuple):
    bust_models: BustModels
    conditioning_renderer: ConditioningRenderer


class _PortraitTask(NamedTuple):
    face_index: int  # in `PreparedDataset.faces`
    record: FaceRecord
    has_side_views: bool


@functools.cache
def _load_portrait_models(weights_directory: Path) -> _PortraitModels:
    models = Models(weights_directory)
    camera = FieldCamera(PORTRAIT_FOV_DEGREES, 0, 2)
    alignment = fit_field_alignment(models.prior.interpolate_at_landmarks(models.prior.mean), camera)
    renderer = ConditioningRenderer(models.face_encoder.shell, camera, alignment)
    return _PortraitModels(BustModels.from_models(models), renderer)


def _estimate_backdrop(view: PortraitView) -> np.ndarray:
    """Return the blurred background of `view` at `BACKDROP_SIZE_PX`, inpainted behind the person."""
    masks = view.split_masks()
    maps = np.dstack([view.image, (1 - masks.person) * masks.valid])
    maps = cv2.resize(maps, (_BACKDROP_INPAINTING_SIZE_PX,) * 2, interpolation=cv2.INTER_AREA)
    image, background_mask = maps[..., :3].copy(), maps[..., 3].copy()
    backdrop = inpaint_pull_push(image, cv2.erode(background_mask, None) > _MIN_BACKGROUND_PROBABILITY)
    backdrop = blur_array(backdrop, _BACKDROP_BLUR_SIGMA_PX)
    return cv2.resize(backdrop, (BACKDROP_SIZE_PX,) * 2, interpolation=cv2.INTER_AREA)


def _estimate_log_colors(view: PortraitView) -> np.ndarray:
    """Return (6,): the mean log colors of the hair and of the clothes in `view`, without the light's level."""
    masks = view.split_masks()
    log_image = to_log_color(255 * view.image) - view.light[:3].numpy() / DISPLAY_GAMMA
    log_colors = []
    for mask in (masks.hair, (masks.person - masks.hair - masks.skin).clip(0)):
        weights = (mask * masks.valid) ** 3
        total = (log_image * weights[..., None]).sum((0, 1)) + _DEFAULT_COLOR_WEIGHT_PX * _DEFAULT_LOG_COLOR
        log_colors.append(total / (weights.sum() + _DEFAULT_COLOR_WEIGHT_PX))
    return np.concatenate(log_colors, dtype=np.float32)


def _build_maps(view: PortraitView, backdrop: np.ndarray) -> np.ndarray:
    """Return the (18, 128, 128) channels of `PortraitMaps`, with the person composited over `backdrop`."""
    masks = view.split_masks()
    background = cv2.resize(backdrop, (FIELD_IMAGE_SIZE_PX,) * 2, interpolation=cv2.INTER_CUBIC)
    image = background + smoothstep(masks.person, *_PERSON_ALPHA_RANGE)[..., None] * (view.image - background)
    hair_confidence = smoothstep(masks.hair, *_HAIR_CONFIDENCE_RANGE) * masks.valid
    orientation = estimate_orientation(255 * view.image, hair_confidence, _ORIENTATION_SIGMA_PX)
    # The face's colors are premultiplied by their weight while they are resized.
    face_maps = view.face_maps.permute(1, 2, 0).numpy().copy()
    face_maps[..., FACE_COLOR_CHANNELS] *= face_maps[..., FACE_WEIGHT_CHANNEL]
    maps = np.dstack([image, view.masks, orientation, face_maps])
    maps = cv2.resize(maps, (STORED_PORTRAIT_SIZE_PX,) * 2, interpolation=cv2.INTER_AREA).transpose(2, 0, 1)
    resized_face_maps = split_portrait_maps(maps).face_maps
    resized_face_maps[FACE_COLOR_CHANNELS] /= resized_face_maps[FACE_WEIGHT_CHANNEL] + 1e-6
    return maps


def _build_view_columns(
    renderer: ConditioningRenderer, view: PortraitView, backdrop: np.ndarray
) -> dict[str, np.ndarray]:
    return {
        "maps": quantize_portrait_maps(_build_maps(view, backdrop)),
        "depth": renderer.render_depth(view.vertices, view.rotation, RAY_GRID_SIZE).numpy(),
        "radii": renderer.render_radius_map(view.vertices).half().numpy(),
        "turn": view.rotation.numpy(),
        "light": view.light.numpy(),
        "backdrop": backdrop.transpose(2, 0, 1),
    }


def _sample_side_rotations(seed: int) -> Tensor:
    """Return (4, 3, 3): a three-quarter view and a profile for each side."""
    rng = np.random.default_rng(seed)
    yaws = rng.uniform(_MIN_SIDE_YAWS_DEGREES, _MAX_SIDE_YAWS_DEGREES) * _SIDE_YAW_SIGNS
    pitches = rng.normal(0, _SIDE_PITCH_STD_DEGREES, SIDE_VIEWS_PER_PORTRAIT)
    return euler_angles_to_matrix(torch.tensor(np.column_stack([yaws, pitches, np.zeros_like(yaws)])).float())


@torch.no_grad()
def _build_portrait_rows(task: _PortraitTask, weights_directory: Path) -> list[np.ndarray]:
    """Return the rows of one face: none if it is cluttered, and otherwise its photo's, followed by any side views."""
    bust_models, renderer = _load_portrait_models(weights_directory)
    face_encoder = bust_models.face_encoder
    image = read_image(task.record.path)
    mask_labels = task.record.read_masks() / np.float32(255)
    face = fit_prepared_face(face_encoder, image, task.record)
    appearance = face_encoder.encode_appearance(image, face.head, face.landmarks, mask_labels)
    photo_view = crop_photo_view(face_encoder.prior, renderer, image, mask_labels, face, appearance)
    if photo_view is None:
        return []
    backdrop = _estimate_backdrop(photo_view)
    hair_style = estimate_hair_style(bust_models.hair_generator, image, mask_labels[..., HAIR_MASK_CHANNEL])
    face_columns = {
        "tone": compute_skin_tone(appearance.albedo[None])[0].numpy(),
        "colours": _estimate_log_colors(photo_view),
        "strands": hair_style.code.numpy(),
        "number": np.array(task.face_index + 1),  # 0 marks an empty row
    }
    views = [photo_view]
    if task.has_side_views:
        detail = build_prepared_detail(face_encoder, image, face, mask_labels)
        bust = build_bust(bust_models, Photo(image), face, detail)
        for rotation in _sample_side_rotations(task.face_index):
            views.append(render_side_view(renderer, image, face, appearance, bust, rotation))
    # "back" is the number of rows from the photo's row.
    return [
        to_structured_row(_build_view_columns(renderer, view, backdrop) | face_columns | {"back": np.array(offset)})
        for offset, view in enumerate(views)
    ]


def _list_portrait_tasks(data_directory: Path, side_view_fraction: float) -> list[_PortraitTask]:
    """Return a task for each usable face. An evenly spaced `side_view_fraction` of frontal faces gets side views."""
    faces = PreparedDataset(data_directory).faces
    face_crop_rows = np.load(data_directory / FACE_CROP_TABLE_FILE_NAME, "r")
    sharpness, yaws = face_crop_rows["sharpness"], face_crop_rows["pose"][:, 1]
    is_usable = is_well_fitted(face_crop_rows) & [face.has_masks for face in faces]
    is_frontal = is_usable & (abs(yaws) < _MAX_FRONTAL_YAW_RADIANS)
    is_usable &= ~is_frontal | (sharpness >= np.percentile(sharpness[is_usable], _MIN_SHARPNESS_PERCENTILE))
    is_frontal &= is_usable
    counts = is_frontal.cumsum()
    has_side_views = is_frontal & (np.ceil(side_view_fraction * counts) > np.ceil(side_view_fraction * (counts - 1)))
    return [_PortraitTask(int(index), faces[index], bool(has_side_views[index])) for index in np.flatnonzero(is_usable)]


def write_portrait_table(
    data_directory: Path,
    weights_directory: Path,
    side_view_fraction: float,
    map_function: Callable[..., Iterable[list[np.ndarray]]] = map,
) -> None:
    """Write the table for `data_directory`. `map_function` is `map`, or an ordered parallel equivalent."""
    tasks = _list_portrait_tasks(data_directory, side_view_fraction)
    row_groups = map_function(functools.partial(_build_portrait_rows, weights_directory=weights_directory), tasks)
    write_table(
        data_directory / PORTRAIT_TABLE_FILE_NAME,
        itertools.chain.from_iterable(tqdm(row_groups, "cropping portraits", len(tasks), mininterval=2)),
        sum(1 + SIDE_VIEWS_PER_PORTRAIT * task.has_side_views for task in tasks),
        f"cGOF needs whole heads without hats or glasses, and {data_directory} has none",
    )
