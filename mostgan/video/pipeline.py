"""Render a clip in batches of frames."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from mostgan.core.edit import Edit
from mostgan.runtime.devices import GPU_BATCH_FRAME_COUNT, download_frames
from mostgan.video.animation import ClipFrame

_MAX_BATCH_PIXEL_COUNT = 1 << 23


def choose_batch_size(device: torch.device, frame_size: tuple[int, int]) -> int:
    """Return the frames per batch. A CPU renders one at a time, since a batch does not fit its cache."""
    frame_limit = _MAX_BATCH_PIXEL_COUNT // (frame_size[0] * frame_size[1])
    return 1 if device.type == "cpu" else max(1, min(GPU_BATCH_FRAME_COUNT, frame_limit))


def render_clip(
    timeline: Iterable[ClipFrame], render_batch: Callable[[Sequence[Edit], float], Tensor], batch_size: int
) -> Iterator[np.ndarray]:
    """Yield frames (H, W, C) on the host. `render_batch` takes B edits and their common morph amount."""

    def iterate_device_frames() -> Iterator[Tensor]:
        for morph_amount, frames in itertools.groupby(timeline, lambda frame: frame.morph_amount):
            while edits := [frame.edit for frame in itertools.islice(frames, batch_size)]:
                yield from render_batch(edits, morph_amount)

    return download_frames(iterate_device_frames())
