"""Map textures between the atlas and a geometry buffer. These functions are batched and differentiable."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from mostgan.head.shell import GeometryBuffer
from mostgan.render.filters import sample_image

_BICUBIC_MARGIN_PX = 4


def stack_geometry_buffers(buffers: Sequence[GeometryBuffer]) -> GeometryBuffer:
    """Stack `buffers` along a new batch dimension."""
    return GeometryBuffer(*map(torch.stack, zip(*buffers, strict=True)))


def subsample_geometry_buffer(buffer: GeometryBuffer, stride: int) -> GeometryBuffer:
    """Return the center pixel of each block of `stride` by `stride` pixels."""
    return GeometryBuffer(*(maps[..., stride // 2 :: stride, stride // 2 :: stride] for maps in buffer))


def render_texture(textures: Tensor, buffer: GeometryBuffer, mode: str = "bilinear") -> Tensor:
    """Sample the atlases `textures` (B, C, A, A) at the coordinates in `buffer`, as (B, C, S, S) images."""

    def sample_atlas(uv: Tensor) -> Tensor:
        if mode == "bicubic" and not (textures.requires_grad or uv.requires_grad):
            # OpenCV is several times as fast, except near a border, where all uncovered pixels would sample.
            padded = functional.pad(textures, [_BICUBIC_MARGIN_PX] * 4, "replicate").contiguous()
            return sample_image(padded, uv * textures.shape[-1] + _BICUBIC_MARGIN_PX, cubic=True)
        return functional.grid_sample(textures, 2 * uv.permute(0, 2, 3, 1) - 1, mode, "border", False)

    images = sample_atlas(buffer.uv)
    # Few rows and columns show an island, so only those are sampled again.
    rows, columns = ((buffer.opening_mask > 0).any(axes).nonzero()[:, 0] for axes in ((0, 1, 3), (0, 1, 2)))
    if not len(rows):
        return images
    region = (..., rows[:, None], columns)
    images[region] = images[region].lerp(sample_atlas(buffer.island_uv[region]), buffer.opening_mask[region])
    return images


class _TransposedRender(torch.autograd.Function):
    """The transpose of `render_texture`. Its gradient is explicit: torch 2.8 has no second one for `grid_sample`."""

    @staticmethod
    def forward(context: Any, images: Tensor, buffer: GeometryBuffer, size: int) -> Tensor:
        context.buffer = GeometryBuffer(*(maps.detach() for maps in buffer))
        with torch.enable_grad():
            atlas = images.new_zeros(*images.shape[:2], size, size, requires_grad=True)
            return torch.autograd.grad((render_texture(atlas, context.buffer) * images.detach()).sum(), atlas)[0]

    @staticmethod
    def backward(context: Any, atlas_gradient: Tensor) -> tuple[Tensor, None, None]:
        return render_texture(atlas_gradient, context.buffer), None, None


def unwrap_to_atlas(images: Tensor, masks: Tensor, buffer: GeometryBuffer, size: int) -> tuple[Tensor, Tensor]:
    """Splat `images` (B, C, S, S) under `masks` (B, 1, S, S) into the atlas, by the transpose of `render_texture`.

    Return each texel's mean (B, C, `size`, `size`) and its weight in pixels (B, 1, `size`, `size`).
    """
    sums = _TransposedRender.apply(torch.cat([images * masks, masks], 1), buffer, size)
    value_sums, weight_sums = sums[:, :-1], sums[:, -1:]
    return value_sums / (weight_sums + 1e-3), weight_sums
