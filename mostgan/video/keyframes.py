"""Share a detail layer between the frames of a track, and cross-fade from each one to the next."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from mostgan.detail.layer import Detail
from mostgan.detail.propagation import HeadCrop
from mostgan.imaging.arrays import to_float32
from mostgan.imaging.filters import compute_cell_means
from mostgan.imaging.flow import DenseFlow

_INTERVAL_SECONDS, _FADE_SECONDS = 0.7, 0.15
#: A keyframe lasts longer while its flow predicts every cell of the head crop to within this many levels.
_MAX_INTERVAL_SECONDS, _MAX_CELL_ERROR_LEVELS, _ERROR_GRID_SIZE = 2.0, 16, 8
_MAX_ROTATION_DEGREES = 12  # out of the image's plane, from the keyframe
_MAX_SHIFT_CROP_SIDES = 0.2  # a head that enters the frame has parts that the keyframe lacks


@dataclass(frozen=True, eq=False)
class Keyframe:
    seconds: float
    head_crop: HeadCrop
    detail: Detail


class KeyframeView(NamedTuple):
    """A keyframe as one frame uses it."""

    keyframe: Keyframe
    flow: DenseFlow  # from the keyframe's head crop to the frame's
    weight: float


class KeyframeSchedule:
    """The keyframes of one run of consecutive frames."""

    def __init__(self) -> None:
        self.keyframes: list[Keyframe] = []  # the latest, after the previous one while that fades out

    def advance_to(
        self, seconds: float, head_crop: HeadCrop, analyze_frame: Callable[[], Detail]
    ) -> list[KeyframeView]:
        """Return the keyframes of the next frame, with weights that sum to 1. It may become a keyframe itself."""
        if self.keyframes and seconds - self.keyframes[-1].seconds >= _FADE_SECONDS:
            del self.keyframes[:-1]
        flows = [DenseFlow(keyframe.head_crop.pixels, head_crop.pixels) for keyframe in self.keyframes]
        if not flows or (len(flows) == 1 and _is_outdated(self.keyframes[0], seconds, head_crop, flows[0])):
            self.keyframes.append(Keyframe(seconds, head_crop, analyze_frame()))
            flows.append(DenseFlow(head_crop.pixels, head_crop.pixels))
        fade = (seconds - self.keyframes[-1].seconds) / _FADE_SECONDS
        weights = [1.0] if len(self.keyframes) == 1 else [1 - fade, fade]
        return [view for view in map(KeyframeView, self.keyframes, flows, weights) if view.weight > 0]


def _is_outdated(keyframe: Keyframe, seconds: float, head_crop: HeadCrop, flow: DenseFlow) -> bool:
    first, second = keyframe.head_crop, head_crop
    rotation_degrees = math.dist(first.face.head.angles[:2], second.face.head.angles[:2])
    shift_px = math.hypot(
        first.crop_transform.x - second.crop_transform.x, first.crop_transform.y - second.crop_transform.y
    )
    return (
        seconds - keyframe.seconds >= _MAX_INTERVAL_SECONDS
        or (seconds - keyframe.seconds >= _INTERVAL_SECONDS and _has_changed(first, second, flow))
        or rotation_degrees > _MAX_ROTATION_DEGREES
        or shift_px > _MAX_SHIFT_CROP_SIDES * second.crop_transform.side_length
    )


def _has_changed(first: HeadCrop, second: HeadCrop, flow: DenseFlow) -> bool:
    errors = abs(to_float32(flow.warp_to_target(first.pixels)) - second.pixels)
    return compute_cell_means(errors, _ERROR_GRID_SIZE).round().max() > _MAX_CELL_ERROR_LEVELS


def blend_frames(first: Tensor, second: Tensor, weight: float) -> Tensor:
    """Interpolate between uint8 frames, by `weight` from `first` to `second`."""
    return second if weight >= 1 else first.float().lerp_(second.float(), weight).round_().to(torch.uint8)
