"""The settings that every renderer shares."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from mostgan.core.options import RasterizerName
from mostgan.head.prior import HeadPrior
from mostgan.imaging.crop import CropTransform
from mostgan.refinement.output import RenderOutput
from mostgan.runtime.cache import LastResultCache

RefineFunction = Callable[[RenderOutput], Tensor]  # `refine_frames` with its models


class RenderContext(NamedTuple):
    prior: HeadPrior
    image_scale: tuple[float, float]  # the width and the height of the frames, over the analyzed photo's
    backend: RasterizerName
    cache: LastResultCache
    refine_frames: RefineFunction | None  # None for a preview

    @property
    def projection_scale(self) -> Tensor:
        """(3,): the factors from points that are projected into the analyzed photo to those in the frames."""
        return torch.tensor([*self.image_scale, 1.0])

    def get_crop_matrix(self, crop_transform: CropTransform, size: int) -> np.ndarray:
        """Return the map (2, 3) from a `size`-pixel crop of the analyzed photo to the frames."""
        return crop_transform.get_matrix(size) * np.array(self.image_scale)[:, None]
