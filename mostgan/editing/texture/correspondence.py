"""Per-pixel correspondence between a target face, its mirror image and a donor face, through their shared shell."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from mostgan.head.shell import HeadShell, split_shell_attributes
from mostgan.networks.appearance import Appearance


class SurfaceObservation(NamedTuple):
    """The position at which a face crop shows each surface point, and the angle of view."""

    crop_position: np.ndarray  # (h, w, 2) in crop side lengths
    view_cosine: np.ndarray  # (h, w) between the normal and the direction to the camera


class CorrespondenceMaps(NamedTuple):
    """Named views of the `extra_attributes` that a `FaceProjection` of the target rendered."""

    donor: SurfaceObservation
    mirrored_donor: SurfaceObservation
    target_view_cosine: np.ndarray  # (h, w)
    mean_head_x_mm: np.ndarray  # (h, w)
    mean_head_y_mm: np.ndarray  # (h, w)
    mirrored_target: SurfaceObservation


def _pack_observation(appearance: Appearance) -> Tensor:
    """Return (M, 3) vertex attributes, in the order of the fields of `SurfaceObservation`."""
    attributes = split_shell_attributes(appearance.shell_attributes)
    return torch.cat([attributes.xy, attributes.normals[:, 2:]], 1)


def pack_correspondence(shell: HeadShell, target: Appearance, donor: Appearance) -> Tensor:
    """Return (M, 12) vertex attributes, in the order of the fields of `CorrespondenceMaps`."""
    target_observation = _pack_observation(target)
    donor_observation = _pack_observation(donor)
    columns = [
        donor_observation,
        donor_observation[shell.mirror_indices],
        target_observation[:, -1:],
        shell.compute_vertices(shell.prior.mean)[:, :2],
        target_observation[shell.mirror_indices],
    ]
    return torch.cat(columns, 1)


def unpack_correspondence(maps: np.ndarray) -> CorrespondenceMaps:
    """Return named views of `maps` (h, w, 12), which are the rendered result of `pack_correspondence`."""
    return CorrespondenceMaps(
        donor=SurfaceObservation(maps[..., 0:2], maps[..., 2]),
        mirrored_donor=SurfaceObservation(maps[..., 3:5], maps[..., 5]),
        target_view_cosine=maps[..., 6],
        mean_head_x_mm=maps[..., 7],
        mean_head_y_mm=maps[..., 8],
        mirrored_target=SurfaceObservation(maps[..., 9:11], maps[..., 11]),
    )
