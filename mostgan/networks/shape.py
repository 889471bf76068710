"""The shape generator of the paper's Table 2."""

import itertools
from collections.abc import Sequence

from torch import Tensor, nn
from torch.nn import functional

_MAX_OFFSET_MM = 30.0  # at which the last tanh saturates
_INITIAL_WIDTH = 16
_INITIAL_SIZE_PX = 8


class ShapeGenerator(nn.Module):
    """A generator of vertex offsets in UV space. The map starts at 8 px, and doubles after each of `widths`."""

    def __init__(self, code_size: int, widths: Sequence[int]) -> None:
        super().__init__()
        self.linear = nn.Linear(code_size, _INITIAL_WIDTH * _INITIAL_SIZE_PX**2)
        channel_pairs = itertools.pairwise([_INITIAL_WIDTH, *widths, 3])
        self.convs = nn.ModuleList(nn.Conv2d(*pair, 4, padding=2) for pair in channel_pairs)
        for parameter in self.convs[-1].parameters():
            nn.init.zeros_(parameter)

    def forward(self, codes: Tensor, uv: Tensor) -> Tensor:
        """Decode `codes` (B, code_size) to the offsets (B, V, 3), in mm, of the vertices at `uv` (V, 2)."""
        features = self.linear(codes).view(-1, _INITIAL_WIDTH, _INITIAL_SIZE_PX, _INITIAL_SIZE_PX)
        for index, conv in enumerate(self.convs):
            if index:
                features = functional.interpolate(features, scale_factor=2, mode="bilinear")
            features = conv(features)[..., 1:, 1:].tanh()  # an even kernel adds a row and a column
        grid = (2 * uv - 1).expand(len(features), 1, -1, -1)
        offsets = functional.grid_sample(features.float(), grid, "bicubic", "border", align_corners=False)
        return _MAX_OFFSET_MM * offsets[:, :, 0].transpose(1, 2)
