"""The frame refiner's examples on disk: `frames/GROUP/NAME.npz`, each a 256 px crop with its annotations."""

from concurrent.futures import ThreadPoolExecutor
from enum import IntEnum
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from mostgan.core import landmark_indices
from mostgan.imaging.crop import rasterize_convex_hull
from mostgan.imaging.masks import compute_distance_transform
from mostgan.perception.segmentation import HAIR_MASK_CHANNEL, PERSON_MASK_CHANNEL, SKIN_MASK_CHANNEL
from mostgan.refinement.conditioning import MAX_BLUR_LEVEL
from mostgan.render.landmark_sketch import draw_landmark_sketch
from train.datasets.prepared import write_labels
from train.objectives.identity import ARCFACE_LANDMARK_INDICES, estimate_arcface_transform

EXAMPLE_SIZE_PX = 256
_MAP_SIZE_PX = 128
_MAX_STORED_MAP_VALUE = 252  # a multiple of `MAX_BLUR_LEVEL`, so that whole levels are stored exactly
_MAX_DISTANCE_PX = 64
_LOADER_THREAD_COUNT = 4


class ExampleGroup(IntEnum):
    """The types of example. Each one's lowercase name is its directory."""

    PHOTOS = 0  # at about 1 pixel per millimeter
    PAIRS = 1  # a photo with an aligned render of it
    RENDERS = 2  # without a photo to compare with
    CLOSEUPS = 3  # tiles of photos at about 2 pixels per millimeter


class AnnotationMaps(NamedTuple):
    """Maps of shape (B, 1, H, W). Distances are signed, in pixels, and negative inside the region."""

    skin_mask: Tensor
    hair_mask: Tensor
    blur_level: Tensor  # what the renderer requested; 0 outside `ExampleGroup.RENDERS`
    face_distance: Tensor
    core_distance: Tensor  # to the convex hull of brows, eyes and lips
    feature_distance: Tensor  # to eyes and lips
    mouth_distance: Tensor  # to the opening between the lips
    person_distance: Tensor


#: The lowest and highest value of each field of `AnnotationMaps`.
_MAP_RANGES = np.array([(0, 1)] * 2 + [(0, MAX_BLUR_LEVEL)] + [(-_MAX_DISTANCE_PX, _MAX_DISTANCE_PX)] * 5, np.float32)


class ExampleBatch(NamedTuple):
    target: Tensor  # (B, 3, H, W) from -1 to 1; the render itself in `ExampleGroup.RENDERS`
    source: Tensor  # (B, 3, H, W) the render in `ExampleGroup.PAIRS`, and otherwise `target`
    sketch: Tensor  # (B, 3, H, W) from 0 to 1
    maps: AnnotationMaps
    arcface_transform: Tensor  # (B, 2, 3)
    group: Tensor  # (B, 1, 1, 1)
    yaw: Tensor  # (B,) absolute degrees


def get_example_path(data_directory: Path, group: ExampleGroup, name: str) -> Path:
    return data_directory / "frames" / group.name.lower() / f"{name}.npz"


def _rasterize_regions(landmarks: np.ndarray, person_mask: np.ndarray) -> list[np.ndarray]:
    """Return the (256, 256) bool regions of the distances in `AnnotationMaps`, in order."""

    def rasterize_hull(indices: list[int]) -> np.ndarray:
        return rasterize_convex_hull(landmarks[indices] / EXAMPLE_SIZE_PX, EXAMPLE_SIZE_PX)

    right_eye, left_eye = (contour.loop for contour in landmark_indices.EYE_CONTOURS)
    right_brow, left_brow = landmark_indices.BROW_INDICES
    lips = landmark_indices.OUTER_LIP_CONTOUR.loop
    face = rasterize_hull(list(range(landmark_indices.LANDMARK_COUNT)))
    core = rasterize_hull([*right_eye, *left_eye, *lips, *right_brow, *left_brow, landmark_indices.NOSE_TIP_INDEX])
    features = rasterize_hull(right_eye) | rasterize_hull(left_eye) | rasterize_hull(lips)
    mouth = rasterize_hull(landmark_indices.INNER_LIP_CONTOUR.loop)
    return [face, core, features, mouth, face | (person_mask > 0.5)]


def _encode_annotation_maps(landmarks: np.ndarray, masks: np.ndarray, blur_level: np.ndarray) -> np.ndarray:
    """Return the fields of `AnnotationMaps` as (8, 128, 128) uint8."""
    planes = [masks[..., SKIN_MASK_CHANNEL], masks[..., HAIR_MASK_CHANNEL], blur_level]
    for region in _rasterize_regions(landmarks, masks[..., PERSON_MASK_CHANNEL]):
        planes.append(compute_distance_transform(region) - compute_distance_transform(~region))
    maps = np.stack([cv2.resize(plane.copy(), (_MAP_SIZE_PX,) * 2, interpolation=cv2.INTER_AREA) for plane in planes])
    low, high = _MAP_RANGES.T[..., None, None]
    return np.rint(_MAX_STORED_MAP_VALUE * ((maps - low) / (high - low)).clip(0, 1)).astype(np.uint8)


def write_example(
    path: Path,
    images: list[np.ndarray],
    landmarks: np.ndarray,
    masks: np.ndarray,
    yaw_degrees: float,
    blur_level: np.ndarray | None = None,
    has_sketch: bool = True,
) -> None:
    """Write `images` (a (256, 256, 3) target and an optional source) with annotations in their pixels.

    `masks` (256, 256, 3) has the channels of `SegmentationNetwork`, and `blur_level` (256, 256) is a render's.
    """
    if blur_level is None:
        blur_level = np.zeros(masks.shape[:2], masks.dtype)
    write_labels(
        path,
        images=np.ascontiguousarray(np.stack(images).transpose(0, 3, 1, 2)),
        sketch=draw_landmark_sketch(landmarks, EXAMPLE_SIZE_PX, EXAMPLE_SIZE_PX) * has_sketch,
        maps=_encode_annotation_maps(landmarks, masks, blur_level),
        arcface_view=estimate_arcface_transform(landmarks[ARCFACE_LANDMARK_INDICES, :2] / EXAMPLE_SIZE_PX),
        yaw=np.float32(abs(yaw_degrees)),
    )


def _gather_crops(planes: Tensor, corners: Tensor, is_mirrored: Tensor, size: int) -> Tensor:
    """Return the `size` px crops of `planes` (B, C, S, S) at `corners` (B, 2), mirrored where `is_mirrored` (B, 1)."""
    offsets = torch.arange(size, device=planes.device)
    left, top = corners.split(1, 1)
    columns = left + torch.where(is_mirrored, size - 1 - offsets, offsets)
    rows = top + offsets
    planes = planes.gather(2, rows[:, None, :, None].expand(-1, planes.shape[1], -1, planes.shape[3]))
    return planes.gather(3, columns[:, None, None, :].expand(-1, planes.shape[1], size, -1))


class ExampleTable:
    """The examples of `groups`, held on `device` at about 0.7 MB each. The first group must not be empty."""

    def __init__(self, data_directory: Path, groups: list[ExampleGroup], device: torch.device) -> None:
        directories = {group: get_example_path(data_directory, group, "").parent for group in groups}
        groups_by_path = {path: group for group in groups for path in sorted(directories[group].glob("*.npz"))}
        self.groups = np.array(list(groups_by_path.values()))
        if groups[0] not in self.groups:
            raise SystemExit(f"{directories[groups[0]]} holds no examples: run train.frames first")
        row_count = len(groups_by_path)
        self.images = torch.empty(row_count, 2, 3, EXAMPLE_SIZE_PX, EXAMPLE_SIZE_PX, dtype=torch.uint8, device=device)
        self.sketches = torch.empty_like(self.images[:, 0])
        self.maps = self.images.new_empty(row_count, len(AnnotationMaps._fields), _MAP_SIZE_PX, _MAP_SIZE_PX)
        self.yaws = np.empty(row_count, np.float32)
        arcface_transforms = np.empty((row_count, 2, 3), np.float32)

        def load_row(index: int, path: Path) -> None:
            with np.load(path) as example:
                for column, key in ((self.images, "images"), (self.sketches, "sketch"), (self.maps, "maps")):
                    column[index] = torch.from_numpy(example[key]).to(device)
                arcface_transforms[index] = example["arcface_view"]
                self.yaws[index] = example["yaw"]

        with ThreadPoolExecutor(_LOADER_THREAD_COUNT) as pool:
            list(pool.map(load_row, range(row_count), groups_by_path))
        self._device_arcface_transforms = torch.from_numpy(arcface_transforms).to(device)
        self._device_groups = torch.from_numpy(self.groups).to(device)
        self._device_yaws = torch.from_numpy(self.yaws).to(device)
        self._device_map_ranges = torch.from_numpy(_MAP_RANGES).to(device)

    def _decode_planes(self, indices: Tensor) -> Tensor:
        """Return the target, source, sketch and annotation maps of the rows `indices` (B,), as (B, 17, 256, 256)."""
        maps = functional.interpolate(self.maps[indices].float(), scale_factor=2, mode="bilinear")
        low, high = self._device_map_ranges.T[..., None, None]
        images = self.images[indices].flatten(1, 2) / 127.5 - 1
        return torch.cat([images, self.sketches[indices] / 255, low + (high - low) * (maps / _MAX_STORED_MAP_VALUE)], 1)

    def sample_crops(self, indices: Tensor, size: int, generator: torch.Generator) -> ExampleBatch:
        """Return randomly positioned and mirrored `size` px crops of the rows `indices` (B,)."""
        batch_size, device = len(indices), indices.device
        corners = torch.randint(EXAMPLE_SIZE_PX - size + 1, (batch_size, 2), generator=generator, device=device)
        is_mirrored = torch.rand(batch_size, 1, generator=generator, device=device) < 0.5
        planes = _gather_crops(self._decode_planes(indices), corners, is_mirrored, size)
        target, source, sketch, maps = planes.split([3, 3, 3, len(AnnotationMaps._fields)], 1)
        arcface_transform = self._device_arcface_transforms[indices] * (EXAMPLE_SIZE_PX / size)
        arcface_transform[..., 2] += (EXAMPLE_SIZE_PX - size - 2 * corners) / size
        arcface_transform[:, 0] *= 1 - 2 * is_mirrored.float()
        return ExampleBatch(
            target,
            source,
            sketch,
            AnnotationMaps(*maps.split(1, 1)),
            arcface_transform,
            self._device_groups[indices].view(-1, 1, 1, 1),
            self._device_yaws[indices],
        )
