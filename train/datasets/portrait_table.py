"""Read `portraits.npy`: whole heads in cGOF's framing, with their rendered meshes. `portraits.py` writes it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Generic

import numpy as np
import torch
from torch import Tensor

from cgof.compact import MEAN_LOG_COLOR, RAY_GRID_SIZE
from cgof.conditioning import MESH_NORMAL_CHANNELS
from mostgan.imaging.arrays import ArrayT, smoothstep
from mostgan.imaging.color import LOG_COLOR_OFFSET
from mostgan.render.shading import DISPLAY_GAMMA
from train.datasets.table import MemoryMappedTable

PORTRAIT_TABLE_FILE_NAME = "portraits.npy"
STORED_PORTRAIT_SIZE_PX = 2 * RAY_GRID_SIZE
_CHANNEL_SPLITS = [3, 7, 9]  # the boundaries between the fields of `PortraitMaps`
_CHANNEL_COUNT = 18
_MAX_FRONTAL_YAW_SINE = 0.5
_SIDE_VIEW_WEIGHT = 1.1  # a sampling weight, relative to a frontal photo
_ROTATED_PHOTO_EXTRA_WEIGHT, _ROTATED_PHOTO_YAW_SINE_RANGE = 1.5, (0.35, 0.75)
_ODD_IN_X_HARMONIC_INDICES = np.array([3, 4, 7])


@dataclass(frozen=True)
class PortraitMasks(Generic[ArrayT]):
    """The four channels of `PortraitMaps.masks`, in order, from 0 to 1."""

    hair: ArrayT
    skin: ArrayT
    person: ArrayT
    valid: ArrayT  # where the other three are reliable


@dataclass(frozen=True)
class PortraitMaps(Generic[ArrayT]):
    """Views (..., C, S, S) of the 18 channels of the column "maps", in order."""

    image: ArrayT  # 3 channels, from 0 to 1
    masks: ArrayT  # 4 channels: the fields of `PortraitMasks`
    orientation: ArrayT  # 2 channels, from -1 to 1, as `estimate_orientation` returns them
    face_maps: ArrayT  # 9 channels, as `MeshConditioning.face`; the normals run from -1 to 1


def split_portrait_maps(maps: ArrayT) -> PortraitMaps[ArrayT]:
    """Return views of the channels of `maps` (..., 18, S, S)."""
    bounds = zip([0, *_CHANNEL_SPLITS], [*_CHANNEL_SPLITS, _CHANNEL_COUNT], strict=True)
    return PortraitMaps(*(maps[..., start:stop, :, :] for start, stop in bounds))


def _build_signed_channel_mask() -> np.ndarray:
    """Return (18, 1, 1): 1 for the channels that run from -1, and 0 for those that run from 0."""
    mask = np.zeros((_CHANNEL_COUNT, 1, 1), np.float32)
    channels = split_portrait_maps(mask)
    channels.orientation[:] = 1
    channels.face_maps[MESH_NORMAL_CHANNELS] = 1
    return mask


_SIGNED_CHANNEL_MASK = _build_signed_channel_mask()


def quantize_portrait_maps(maps: np.ndarray) -> np.ndarray:
    """Convert `maps` (18, S, S) to the stored uint8 values; the inverse of `PortraitTable.read_maps`."""
    return np.rint((maps + _SIGNED_CHANNEL_MASK) / (1 + _SIGNED_CHANNEL_MASK) * 255).clip(0, 255).astype(np.uint8)


class PortraitTable(MemoryMappedTable):
    """cGOF's training rows. `sampling_probabilities` favors large yaws, which are rare in photos."""

    def __init__(self, data_directory: Path) -> None:
        super().__init__(
            data_directory / PORTRAIT_TABLE_FILE_NAME,
            f"{data_directory} has no {PORTRAIT_TABLE_FILE_NAME}: run train.prepare --portraits",
        )
        is_filled = self.rows["number"] > 0
        self.is_side_view = self.rows["back"] > 0
        is_photo = ~self.is_side_view
        yaw_sines = abs(self.rows["turn"][:, 0, 2])
        is_frontal = yaw_sines <= max(_MAX_FRONTAL_YAW_SINE, yaw_sines[is_filled].min())
        self.frontal_indices = np.flatnonzero(is_filled & is_photo & is_frontal)

        photo_weights = 1 + _ROTATED_PHOTO_EXTRA_WEIGHT * smoothstep(yaw_sines, *_ROTATED_PHOTO_YAW_SINE_RANGE)
        weights = is_filled * np.where(self.is_side_view, _SIDE_VIEW_WEIGHT, photo_weights).astype(float)
        self.sampling_probabilities = weights / weights.sum()
        self.photo_sampling_probabilities = weights * is_photo / weights[is_photo].sum()

    def read_maps(self, indices: np.ndarray, is_mirrored: np.ndarray) -> Tensor:
        """Return the (B, 18, 128, 128) maps of the rows `indices` (B,), mirrored where `is_mirrored` (B,)."""
        batch = torch.empty(len(indices), _CHANNEL_COUNT, STORED_PORTRAIT_SIZE_PX, STORED_PORTRAIT_SIZE_PX)
        for index, should_mirror, maps in zip(indices, is_mirrored, batch.numpy(), strict=True):
            stored_maps = self.rows[index]["maps"]
            np.multiply(
                stored_maps[..., ::-1] if should_mirror else stored_maps, (1 + _SIGNED_CHANNEL_MASK) / 255, maps
            )
            maps -= _SIGNED_CHANNEL_MASK
            if should_mirror:
                channels = split_portrait_maps(maps)
                _, orientation_sine = channels.orientation
                normal_x, _, _ = channels.face_maps[MESH_NORMAL_CHANNELS]
                orientation_sine *= -1
                normal_x *= -1
        return batch

    def read_encoder_inputs(self, indices: np.ndarray, is_mirrored: np.ndarray) -> tuple[Tensor, Tensor]:
        """Return the hair encoder's maps (B, 12, 64, 64) and a code's colors (B, 6). A side view uses its photo's."""
        photo_indices = indices - self.read_column("back", indices).long().numpy()
        maps = split_portrait_maps(self.read_maps(photo_indices, is_mirrored)[..., ::2, ::2])
        hair_mask = PortraitMasks(*maps.masks.split(1, 1)).hair
        log_colors = self.read_column("colours", photo_indices)
        log_hair_color, _ = log_colors.split(3, 1)
        log_light_level = self.read_column("light", photo_indices)[:, :3] / DISPLAY_GAMMA
        log_image = (255 * maps.image + LOG_COLOR_OFFSET).log()
        hair_detail = (log_image - (log_hair_color + log_light_level)[..., None, None]) * hair_mask
        normals = maps.face_maps[:, MESH_NORMAL_CHANNELS]
        inputs = torch.cat([2 * maps.masks - 1, 2 * hair_detail, 2 * maps.orientation * hair_mask, normals], 1)
        return inputs, 2 * (log_colors - MEAN_LOG_COLOR)

    def read_targets(self, indices: np.ndarray, is_mirrored: np.ndarray) -> dict[str, Tensor]:
        """Return the fields of `MeshConditioning`, and each image with its masks, orientation and backdrop."""
        maps = split_portrait_maps(self.read_maps(indices, is_mirrored))
        batch = {"image": maps.image, "masks": maps.masks, "grain": maps.orientation, "face": maps.face_maps}
        for name in ("depth", "radii", "backdrop"):
            batch[name] = self.read_column(name, indices)
            batch[name][is_mirrored] = batch[name][is_mirrored].flip(3)
        batch["light"] = self.read_column("light", indices)
        batch["light"].view(-1, 9, 3)[np.ix_(is_mirrored, _ODD_IN_X_HARMONIC_INDICES)] *= -1
        batch["tone"] = self.read_column("tone", indices)
        reflection = torch.tensor([-1, 1, 1])
        batch["rotation"] = self.read_column("turn", indices)
        batch["rotation"][is_mirrored] *= reflection * reflection[:, None]
        return batch
