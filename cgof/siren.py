"""The paper's field: pi-GAN's FiLM-SIREN (Chan et al., 2021)."""

import itertools
import math

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from cgof.convolution import LEAKY_RELU_SLOPE
from mostgan.runtime.devices import make_constant_like

_POSITION_HALF_EXTENT = 0.12  # in field units
_CHUNK_POINT_COUNT = 4096
_INIT_FREQUENCY = 25
_BASE_FREQUENCY = 30
_FREQUENCY_GAIN = 15
_MAPPING_OUTPUT_INIT_GAIN = 0.25


def _make_siren_linear(in_features: int, out_features: int, weight_bound: float | None = None) -> nn.Linear:
    layer = nn.Linear(in_features, out_features)
    weight_bound = weight_bound or math.sqrt(6 / in_features) / _INIT_FREQUENCY
    nn.init.uniform_(layer.weight, -weight_bound, weight_bound)
    return layer


def _make_mapping_network(widths: list[int]) -> nn.Sequential:
    layers = [nn.Linear(*pair) for pair in itertools.pairwise(widths)]
    for layer in layers:
        nn.init.kaiming_normal_(layer.weight, LEAKY_RELU_SLOPE)
    *hidden_layers, output_layer = layers
    output_layer.weight.data *= _MAPPING_OUTPUT_INIT_GAIN
    hidden_blocks = ((layer, nn.LeakyReLU(LEAKY_RELU_SLOPE)) for layer in hidden_layers)
    return nn.Sequential(*itertools.chain(*hidden_blocks), output_layer)


class Siren(nn.Module):
    """A network of `depth` sine layers for the density, and one more for the color."""

    def __init__(self, latent_size: int, width: int, depth: int) -> None:
        super().__init__()
        self.mapping = _make_mapping_network([latent_size, width, width, width, 2 * width * (depth + 1)])
        self.layers = nn.ModuleList(
            [_make_siren_linear(3, width, 1 / 3), *(_make_siren_linear(width, width) for _ in range(depth - 1))]
        )
        self.color_layer = _make_siren_linear(3 + width, width)
        self.to_density = _make_siren_linear(width, 1)
        self.to_color = _make_siren_linear(width, 3)

    def forward(self, latents: Tensor, points: Tensor) -> tuple[Tensor, Tensor]:
        """Return the raw densities (B, ...) and colors (B, ..., 3) of `latents` (B, L) at `points` (B, ..., 3)."""
        with torch.autocast(points.device.type, enabled=False):  # bf16 cannot resolve the points of the surface band
            frequencies, phases = self.mapping(latents).view(len(latents), 2, len(self.layers) + 1, 1, -1).unbind(1)
            # Activations would take 3 GB per image, so the backward pass recomputes them.
            chunk_outputs = [
                checkpoint(self._evaluate_points, chunk, frequencies, phases, use_reentrant=False)
                for chunk in (points.flatten(1, -2) / _POSITION_HALF_EXTENT).split(_CHUNK_POINT_COUNT, 1)
            ]
            density, colors = torch.cat(chunk_outputs, 1).split([1, 3], 2)
            return density.view(points.shape[:-1]), colors.view(points.shape)

    def _evaluate_points(self, x: Tensor, frequencies: Tensor, phases: Tensor) -> Tensor:
        def apply_film_layer(layer: nn.Module, index: int, x: Tensor) -> Tensor:
            frequency = _FREQUENCY_GAIN * frequencies[:, index] + _BASE_FREQUENCY
            return torch.addcmul(phases[:, index], frequency, layer(x)).sin()

        for index, layer in enumerate(self.layers):
            x = apply_film_layer(layer, index, x)
        density = self.to_density(x)
        # The view direction is constant, so a point has the same color in every view.
        view_direction = make_constant_like([0, 0, -1], x).expand(*x.shape[:2], 3)
        color_features = apply_film_layer(self.color_layer, -1, torch.cat([view_direction, x], 2))
        return torch.cat([density, self.to_color(color_features).sigmoid()], 2)
