"""The compact field: tri-planes for the hair, neck and body around the solid mesh."""

import itertools
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from cgof.conditioning import project_equal_area
from cgof.convolution import apply_leaky_relu, make_scaled_conv
from cgof.kernels.triplane import (
    TRIPLANE_CHANNEL_COUNT,
    sample_feature_difference,
    sample_features,
    sum_weighted_features,
)
from cgof.space import FIELD_CENTER_MM, to_head_space
from cgof.volume import FeatureQuery, RadianceField
from mostgan.runtime.devices import make_constant_like

RAY_GRID_SIZE = 64  # rays per image side
HAIR_CODE_SIZE = 128  # the learned values, followed by the color code
COLOR_CODE_SIZE = 6  # the log colors of the hair and the clothes
MEAN_LOG_COLOR = 4.3
TRIPLANE_HALF_EXTENT_MM = 170.0  # from the center of a plane to its edge

_LEARNED_CODE_SIZE = HAIR_CODE_SIZE - COLOR_CODE_SIZE
_ENCODER_CHANNEL_COUNT = 12
_POOLED_SIZE_PX = 16
_ENCODER_FEATURE_OFFSET = 0.3
_ENCODER_CORRECTION_GAIN = 0.1

_BASE_GRID_SIZE = 8
_POSITION_EMBEDDING_STD = 0.3
_RESIDUAL_INIT_GAIN = 0.3
_OUTPUT_INIT_GAIN = 0.05

# The density of untrained planes is an ellipsoid.
_ELLIPSOID_CENTER_MM = (0.0, 12.0, -20.0)
_ELLIPSOID_RADII_MM = (85.0, 150.0, 95.0)
_ELLIPSOID_PEAK_LOGIT = 2.5
_ELLIPSOID_LOGIT_FALLOFF = 5
_ELLIPSOID_MIN_LOGIT = -8
_FEATURE_LOGIT_GAIN = 6
_MAX_PLANE_DENSITY_PER_MM = 0.5
_MESH_SURFACE_DENSITY_PER_MM = 0.5
_MESH_DENSITY_SLOPE_PER_MM2 = 2
_MAX_MESH_DENSITY_PER_MM = 4


class HairEncoder(nn.Module):
    """An encoder from portrait maps (B, 12, 64, 64) to learned hair code values (B, 122) of unit mean square."""

    pca_projection: Tensor  # (3072, 122) principal components of `pool_maps`, which the network corrects
    code_mean: Tensor  # (122,) the mean of that projection

    def __init__(self, widths: Sequence[int]) -> None:
        super().__init__()
        width_pairs = itertools.pairwise([_ENCODER_CHANNEL_COUNT, *widths])
        self.convs = nn.ModuleList(make_scaled_conv(*pair, kernel_size=4, stride=2) for pair in width_pairs)
        self.head = nn.Linear(widths[-1] * (RAY_GRID_SIZE >> len(widths)) ** 2, _LEARNED_CODE_SIZE)
        for parameter in self.head.parameters():
            nn.init.zeros_(parameter)
        pooled_value_count = _ENCODER_CHANNEL_COUNT * _POOLED_SIZE_PX**2
        self.register_buffer("pca_projection", torch.zeros(pooled_value_count, _LEARNED_CODE_SIZE))
        self.register_buffer("code_mean", torch.zeros(_LEARNED_CODE_SIZE))

    @staticmethod
    def pool_maps(maps: Tensor) -> Tensor:
        return functional.adaptive_avg_pool2d(maps, _POOLED_SIZE_PX).flatten(1)

    def forward(self, maps: Tensor) -> Tensor:
        x = maps.contiguous(memory_format=torch.channels_last)
        for conv in self.convs:
            x = apply_leaky_relu(functional.group_norm(conv(x), 1))
        correction = _ENCODER_CORRECTION_GAIN * self.head(x.flatten(1) - _ENCODER_FEATURE_OFFSET).float()
        codes = correction + (self.pool_maps(maps) @ self.pca_projection).float()
        return functional.rms_norm(codes - self.code_mean, [_LEARNED_CODE_SIZE], eps=1e-6)


class TriplaneGenerator(nn.Module):
    """A generator from hair codes (B, 128) to planes (B, 3, S, S, 16), where S is 8 × 2 ** len(`widths`)."""

    def __init__(self, widths: Sequence[int]) -> None:
        super().__init__()
        self.input_projection = nn.Linear(HAIR_CODE_SIZE, _BASE_GRID_SIZE**2 * widths[0] // 2)
        width_pairs = itertools.pairwise([widths[0] // 2, *widths])
        self.upsample_convs = nn.ModuleList(make_scaled_conv(*pair) for pair in width_pairs)
        self.residual_convs = nn.ModuleList(
            make_scaled_conv(width, width, gain=_RESIDUAL_INIT_GAIN) for width in widths
        )
        self.styles = nn.ModuleList(nn.Linear(HAIR_CODE_SIZE, 2 * width) for width in widths)
        self.position_embeddings = nn.ParameterList(
            _POSITION_EMBEDDING_STD * torch.randn(1, width, _BASE_GRID_SIZE << level, _BASE_GRID_SIZE << level)
            for level, width in enumerate(widths[:-1])
        )
        cell_channel_count = 3 * TRIPLANE_CHANNEL_COUNT
        self.output_conv = make_scaled_conv(widths[-1], 4 * cell_channel_count, 1, gain=_OUTPUT_INIT_GAIN)
        # The 2 × 2 cells of each pixel get equal weights, so that the initial planes are smooth.
        self.output_conv.weight.data = self.output_conv.weight.data[:cell_channel_count].repeat(4, 1, 1, 1)

    def forward(self, codes: Tensor) -> Tensor:
        x = self.input_projection(codes).view(len(codes), _BASE_GRID_SIZE, _BASE_GRID_SIZE, -1).permute(0, 3, 1, 2)
        blocks = zip(self.upsample_convs, self.residual_convs, self.styles, strict=True)
        for level, (upsample_conv, residual_conv, style) in enumerate(blocks):
            x = upsample_conv(functional.interpolate(x, scale_factor=2, mode="bilinear") if level else x)
            if level < len(self.position_embeddings):
                x = x + self.position_embeddings[level].to(x.dtype)
            scale, shift = 0.5 * style(codes).view(len(x), 2, -1, 1, 1).transpose(0, 1)
            x = apply_leaky_relu(torch.addcmul(shift, x, 1 + scale))
            x = apply_leaky_relu(x + residual_conv(x))
        cells = self.output_conv(x).permute(0, 2, 3, 1).unflatten(3, (2, 2, 3, TRIPLANE_CHANNEL_COUNT))
        return 1 + cells.permute(0, 5, 1, 3, 2, 4, 6).flatten(4, 5).flatten(2, 3).float()


def _compute_ellipsoid_logits(head_points: Tensor) -> Tensor:
    """Return the initial density logits (B, N, K) at `head_points` (B, N, K, 3)."""
    axes = zip(head_points.unbind(3), _ELLIPSOID_CENTER_MM, _ELLIPSOID_RADII_MM, strict=True)
    x, y, z = ((coordinate - center) / radius for coordinate, center, radius in axes)
    logits = _ELLIPSOID_PEAK_LOGIT - _ELLIPSOID_LOGIT_FALLOFF * (x * x + y * y + z * z)
    return logits.clamp(min=_ELLIPSOID_MIN_LOGIT)


def _compute_mesh_density(head_points: Tensor, radii: Tensor) -> Tensor:
    """Return the solid mesh's density per mm (B, N, K) at `head_points` (B, N, K, 3)."""
    disk_positions, point_radii = project_equal_area(head_points)
    inside_distance_mm = functional.grid_sample(radii, disk_positions, align_corners=False)[:, 0] - point_radii
    density = _MESH_DENSITY_SLOPE_PER_MM2 * inside_distance_mm + _MESH_SURFACE_DENSITY_PER_MM
    return density.clamp(0, _MAX_MESH_DENSITY_PER_MM)


def build_triplane_field(planes: Tensor, radii: Tensor, alignment: Tensor) -> RadianceField:
    """Return the field that sums the densities of `planes` and of the mesh, whose `radii` are `MeshConditioning`'s."""
    center = make_constant_like(FIELD_CENTER_MM, planes)
    mm_per_unit = alignment[3]

    def evaluate_field(points: Tensor) -> tuple[Tensor, FeatureQuery]:
        head_points = to_head_space(points, alignment)
        plane_points = (head_points - center) / TRIPLANE_HALF_EXTENT_MM
        learned_logits = _FEATURE_LOGIT_GAIN * sample_feature_difference(planes, plane_points)
        plane_density = _MAX_PLANE_DENSITY_PER_MM * (_compute_ellipsoid_logits(head_points) + learned_logits).sigmoid()

        def query_features(weights: Tensor | None) -> Tensor:
            if weights is None:
                return sample_features(planes, plane_points)
            return sum_weighted_features(planes, plane_points, weights)

        return mm_per_unit * (plane_density + _compute_mesh_density(head_points, radii)), query_features

    return evaluate_field
