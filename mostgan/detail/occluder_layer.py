"""Keep what lies in front of a face unchanged while the face is analyzed and rendered."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from mostgan.imaging.arrays import smoothstep
from mostgan.imaging.crop import CropTransform
from mostgan.imaging.inpainting import inpaint_pull_push
from mostgan.imaging.masks import compute_distance_transform
from mostgan.imaging.region import ImageRegion
from mostgan.render.filters import warp_image
from mostgan.runtime.devices import copy_to_device

_FILL_FADE_PX = (3, 1)  # beyond the occluder's edge, whose mixed pixels must not count as skin
_MIN_FILLED_OPACITY = 0.2
_FEATURE_PERCENTILE = 40  # of the visible face; eyes, brows and hair are darker, and must not color the fill
_MAP_CHANNEL_COUNTS = [3, 1, 1]


@dataclass(frozen=True, eq=False)
class OccluderLayer:
    """The occluders of one face, in a square crop. All maps are 0 on the crop's border."""

    crop_transform: CropTransform
    opacity: np.ndarray  # (S, S)
    fill_weight: np.ndarray  # (S, S) where `fill_color` replaces the photo; it includes `opacity`
    fill_color: np.ndarray  # (S, S, 3) the face and its surroundings, continued behind the occluders

    @staticmethod
    def from_opacity(
        image: np.ndarray, crop_transform: CropTransform, opacity: np.ndarray, face_mask: np.ndarray
    ) -> "OccluderLayer":
        """Inpaint `image` (H, W, 3) behind `opacity` (S, S). The bool `face_mask` (S, S) is filled only from itself."""
        crop = crop_transform.crop_image(image, len(opacity)).astype(np.float32)
        fill_weight = smoothstep(compute_distance_transform(opacity > _MIN_FILLED_OPACITY), *_FILL_FADE_PX)
        is_visible = (fill_weight == 0) & crop_transform.compute_valid_mask(image.shape, len(opacity))
        brightness = crop.sum(2)
        is_skin = is_visible & face_mask
        if is_skin.any():
            is_skin &= brightness >= np.percentile(brightness[is_skin], _FEATURE_PERCENTILE)
        inside, outside = (inpaint_pull_push(crop, mask) for mask in (is_skin, is_visible & ~face_mask))
        opacity, fill_weight = (np.pad(values[1:-1, 1:-1], 1) for values in (opacity, fill_weight))
        return OccluderLayer(crop_transform, opacity, fill_weight, np.where(face_mask[..., None], inside, outside))


class OccluderPatch:
    """A layer's region of the uint8 `frames` (B, H, W, C). `image_scale` is their size over the analyzed photo's."""

    def __init__(self, layer: OccluderLayer, frames: Tensor, image_scale: tuple[float, float] = (1, 1)) -> None:
        matrix = layer.crop_transform.get_matrix(len(layer.opacity)) * np.array(image_scale)[:, None]
        rows, columns = layer.fill_weight.nonzero()
        points = np.stack([columns + 0.5, rows + 0.5, np.ones(len(rows))], 1) @ matrix.T
        self.region = ImageRegion.from_points(
            torch.from_numpy(points), 1 + int(abs(matrix[0, :2]).sum()), frames.shape[1:]
        )
        maps = copy_to_device(np.dstack([layer.fill_color, layer.fill_weight, layer.opacity]), frames.device)
        maps = warp_image(maps.permute(2, 0, 1).contiguous(), self.region.get_matrix_to_crop(matrix), self.region.shape)
        color, fill_weight, self.opacity = maps.permute(1, 2, 0).split(_MAP_CHANNEL_COUNTS, 2)
        self.original = self._crop_colors(frames).clone()
        self.filled = self.original.float().lerp(color, fill_weight).round().byte()

    def _crop_colors(self, frames: Tensor) -> Tensor:
        return self.region.crop_frames(frames)[..., :3]

    def remove_from(self, frames: Tensor) -> Tensor:
        """Inpaint the occluders in `frames` in place, and return them."""
        self._crop_colors(frames).copy_(self.filled)
        return frames

    def restore_to(self, frames: Tensor) -> Tensor:
        """Put the occluders on `frames` in place, and return them. Fill that nothing has changed is undone too."""
        colors = self._crop_colors(frames)
        weight = torch.maximum(self.opacity, (colors == self.filled).all(-1, keepdim=True))
        colors.copy_(colors.float().lerp(self.original.float(), weight).round())
        return frames


@contextlib.contextmanager
def hide_occluders(pixels: np.ndarray, layer: OccluderLayer | None) -> Iterator[None]:
    """Inpaint `layer` in `pixels` (H, W, C), and on exit put it on top of whatever was drawn meanwhile."""
    if layer is None:
        yield
        return
    frames = torch.from_numpy(pixels)[None]
    patch = OccluderPatch(layer, frames)
    patch.remove_from(frames)
    yield
    patch.restore_to(frames)
