"""Decompose a region of the frames as `foreground + (1 - alpha) * background`.

The premultiplied foreground is defined so that this sum is exact, and a zero edit therefore returns the photo.
"""

import numpy as np
import torch
from torch import Tensor

from mostgan.detail.matting import (
    MATTE_ALPHA_CHANNEL,
    MATTE_HOLE_CHANNEL,
    MATTE_RELIGHT_CHANNEL,
    MATTE_SIZE_PX,
    MatteLayers,
)
from mostgan.imaging.alpha import load_premultiplied
from mostgan.imaging.arrays import smoothstep
from mostgan.imaging.lanczos import LANCZOS_RADIUS_PX
from mostgan.imaging.region import ImageRegion
from mostgan.render.filters import apply_affine_transform, sample_image, upsample_lanczos, warp_image
from mostgan.render.selection import PixelSelection
from mostgan.runtime.devices import copy_to_device, get_device_copy

_SAMPLING_MARGIN_PX = LANCZOS_RADIUS_PX + 2
_OUTLINE_ALPHA_RANGE = (1, 0.6)


def compute_source_region(tile: ImageRegion, sample_positions: Tensor, image_shape: tuple[int, ...]) -> ImageRegion:
    """Return the region of an image that holds `tile` and the `sample_positions` (N, 2)."""
    reflected = _reflect_coordinates(sample_positions, torch.tensor(image_shape[1::-1]))
    points = torch.cat([sample_positions, reflected, torch.tensor(tile).view(2, 2)])
    return ImageRegion.from_points(points, _SAMPLING_MARGIN_PX, image_shape)


class ForegroundLayer:
    """A `region` of `frames` (B or 1, H, W, C), on their device. They are `image_scale` times the analyzed photo.

    With `is_oversampled`, the foreground is sampled at twice its resolution, which preserves the photo's grain.
    """

    def __init__(
        self,
        frames: Tensor,
        matte_layers: MatteLayers,
        image_scale: tuple[float, float],
        region: ImageRegion,
        is_oversampled: bool = False,
    ) -> None:
        self.region, self.device = region, frames.device
        height, width = frames.shape[1:3]
        self.touches_border = min(region.left, region.top, width - region.right, height - region.bottom) == 0
        origin_and_size = torch.tensor([region[:2], (width, height)]).float()
        self.origin, self.image_size = copy_to_device(origin_and_size, self.device)[..., None]
        matte_to_image = matte_layers.crop_transform.get_matrix(MATTE_SIZE_PX) * np.array(image_scale)[:, None]
        self.region_to_matte = region.get_matrix_to_crop(matte_to_image)
        inpainted, masks = (
            warp_image(get_device_copy(layer, self.device), self.region_to_matte, region.shape)
            for layer in (matte_layers.background, matte_layers.masks)
        )
        images, alpha = load_premultiplied(region.crop_frames(frames)), masks[MATTE_ALPHA_CHANNEL]
        self.background = images.lerp(inpainted, masks[MATTE_HOLE_CHANNEL])
        self.foreground = images.new_empty(len(frames), images.shape[1] + 1, *region.shape)
        self.foreground[:, -1] = alpha
        torch.addcmul(images, alpha.sub_(1), self.background, out=self.foreground[:, :-1])
        self.oversampled_foreground = upsample_lanczos(self.foreground) if is_oversampled else None
        self.straight_color = get_device_copy(matte_layers.foreground, self.device)
        self.relighting_weight = masks[MATTE_RELIGHT_CHANNEL, None].clone()

    def crop_background(self, tile: ImageRegion) -> Tensor:
        """Return (B or 1, C, h, w)."""
        return tile.relative_to(self.region).crop_maps(self.background)

    def sample_foreground(
        self, pixels: PixelSelection, positions: Tensor, displacement: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """Return premultiplied color and alpha (C + 1, P), and the relighting weight (1, P), at `positions` (2, P).

        On the outline, the foreground contains the error of the inpainted background. As `displacement` (1, P) rises
        from 0 to 1, that is replaced by the person's nearby color.
        """
        reflected = _reflect_coordinates(positions, self.image_size) if self.touches_border else positions
        local = reflected - self.origin
        if self.oversampled_foreground is None:
            values = pixels.sample_frames(self.foreground, local, cubic=True)
        else:
            values = pixels.sample_frames(self.oversampled_foreground, 2 * local - 0.5, cubic=True)
        if displacement is not None:
            color, alpha = (
                sample_image(self.straight_color, apply_affine_transform(self.region_to_matte, local)),
                values[-1:],
            )
            values[:-1].lerp_(color * alpha, displacement * smoothstep(alpha, *_OUTLINE_ALPHA_RANGE))
        if self.touches_border:  # beyond it the person is mirrored, but only where they reach it
            reflection_x, reflection_y = reflected.sub_(positions).abs_()
            outside = pixels.select_subset(reflection_x + reflection_y > 0.5)
            border = outside.gather_values(positions).clamp(min=0).minimum(self.image_size) - self.origin
            border_alpha = sample_image(self.foreground[0, -1:], border)
            outside.scatter_values(values, outside.gather_values(values) * smoothstep(border_alpha, 0.5, 1))
        return values, sample_image(self.relighting_weight, local)


def _reflect_coordinates(points: Tensor, size: Tensor) -> Tensor:
    return size - (size - points.abs()).abs_()
