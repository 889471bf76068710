"""Upsample the compact field's rendering to portrait layers of twice its size."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from cgof.compact import COLOR_CODE_SIZE, MEAN_LOG_COLOR
from cgof.conditioning import FACE_MAP_CHANNEL_COUNT, MeshConditioning, split_face_maps
from cgof.convolution import apply_leaky_relu, make_scaled_conv
from cgof.filters import resize_maps
from cgof.kernels.triplane import TRIPLANE_CHANNEL_COUNT
from cgof.space import FieldCamera, make_normalized_pixel_grid
from cgof.volume import VolumeRendering, rays_to_image
from mostgan.head.light import compute_shading
from mostgan.imaging.color import LOG_COLOR_OFFSET
from mostgan.render.filters import blur_binomial
from mostgan.render.shading import DISPLAY_GAMMA
from mostgan.runtime.devices import make_constant_like

_LAYER_CHANNEL_COUNTS = [1, 3, 9, 2, 1]  # of the fields of `PortraitLayers`
_VOLUME_CHANNEL_COUNT = TRIPLANE_CHANNEL_COUNT + 1 + 3 + 3  # features, matte, points and shading
_CLASS_FEATURE_CHANNELS = slice(2, 5)  # the tri-plane features that are coarse class logits
_EMPTY_RAY_WEIGHT = 0.05  # of a prior depth of 1, which a transparent ray gets

_RESIDUAL_INIT_GAIN = 0.5
_OUTPUT_INIT_GAIN = 0.1
_BILINEAR_KERNEL = (0.25, 0.75, 0.75, 0.25)

# Hair is shaded as an ellipsoid, and with less contrast than skin.
_ELLIPSOID_NORMAL_SCALE = (1, 0.6, 0.5)
_ELLIPSOID_NORMAL_BIAS = (0, 0, 0.06)
_MESH_NORMAL_WEIGHT = 1.5
_SHADING_CONTRAST = 0.5

# The scales of the network's inputs and outputs, on which the trained weights depend.
_INPUT_GAIN = 2
_POINT_INPUT_GAIN = 8
_MATTE_LOGIT_GAIN = 5
_MAX_MATTE_LOGIT_RESIDUAL = 6
_CLASS_LOGIT_GAIN = 2
_SKIN_LOG_COLOR_BIAS = -0.1
_MAX_LOG_COLOR = 6
_FACE_LOG_GAIN_SCALE = 0.1


class ClassMaps(NamedTuple):
    """The (..., C, S, S) maps of each class, in their packed order."""

    hair: Tensor
    skin: Tensor
    clothes: Tensor


def split_class_maps(maps: Tensor) -> ClassMaps:
    """Return named views of the packed `maps` (..., 3 C, S, S), such as class weights or colors."""
    return ClassMaps(*maps.chunk(3, -3))


class PortraitLayers(NamedTuple):
    """A portrait before compositing, as (B, C, S, S) maps."""

    matte_logits: Tensor  # 1: of the person against the background
    class_logits: Tensor  # 3: packed `ClassMaps`
    log_colors: Tensor  # 9: packed `ClassMaps`
    orientation: Tensor  # 2: the strands' orientation, whose length is its confidence
    face_log_gain: Tensor  # 1: the shadow on the textured face

    def compute_masks(self, face: Tensor) -> tuple[Tensor, Tensor]:
        """Return the matte (B, 1, S, S) and the class weights (B, 3, S, S). Only hair may occlude `face`."""
        face_weight = split_face_maps(face).weight
        hair, skin, clothes = split_class_maps(self.class_logits.softmax(1))
        matte = self.matte_logits.sigmoid()
        clothes_on_face = clothes * face_weight
        matte = matte + face_weight * (1 - matte)
        return matte, torch.cat([hair, skin + clothes_on_face, clothes - clothes_on_face], 1)

    def composite_image(self, face: Tensor, backdrop: Tensor) -> Tensor:
        """Return the image (B, 3, S, S), from about 0 to 1, with the maps `face` and over `backdrop` (B, 3, s, s)."""
        face_maps = split_face_maps(face)
        matte, class_weights = self.compute_masks(face)
        weights = split_class_maps(class_weights)
        hair, skin, clothes = split_class_maps((self.log_colors.exp() - LOG_COLOR_OFFSET) / 255)
        skin = skin.lerp(face_maps.color * self.face_log_gain.exp(), face_maps.weight)
        foreground = hair * weights.hair + skin * weights.skin + clothes * weights.clothes
        return functional.interpolate(backdrop, matte.shape[2:], mode="bicubic").lerp(foreground, matte)


def compute_surface_points(rendering: VolumeRendering, camera: FieldCamera, rotation: Tensor) -> tuple[Tensor, Tensor]:
    """Return the volume's matte (B, 1, R, R) and each ray's expected surface point (B, 3, R, R) in camera axes."""
    weights, device = rendering.foreground_weights, rotation.device
    matte = weights.sum(2, keepdim=True)
    depth = ((weights * rendering.depths).sum(2, keepdim=True) + _EMPTY_RAY_WEIGHT) / (matte + _EMPTY_RAY_WEIGHT)
    positions = make_normalized_pixel_grid(round(matte.shape[1] ** 0.5), device)
    origins, directions = camera.generate_rays(positions, torch.eye(3, device=device)[None])
    return rays_to_image(matte), rays_to_image(origins + depth * directions)


class Upsampler(nn.Module):
    """A network from the rendered volume and the finer face maps to the residuals of `upsample_to_layers`."""

    def __init__(self, widths: Sequence[int]) -> None:
        super().__init__()
        coarse_width, fine_width = widths
        self.input_conv = make_scaled_conv(_VOLUME_CHANNEL_COUNT + FACE_MAP_CHANNEL_COUNT, coarse_width)
        self.coarse_residual_conv = make_scaled_conv(coarse_width, coarse_width, gain=_RESIDUAL_INIT_GAIN)
        self.downsample_conv = make_scaled_conv(coarse_width, coarse_width, kernel_size=4, stride=2)
        self.context_conv = make_scaled_conv(coarse_width, coarse_width, gain=_RESIDUAL_INIT_GAIN)
        self.upsample_conv = nn.ConvTranspose2d(coarse_width, fine_width, kernel_size=4, stride=2, padding=1)
        self.face_conv = make_scaled_conv(FACE_MAP_CHANNEL_COUNT, fine_width, kernel_size=1)
        self.fine_residual_conv = make_scaled_conv(fine_width, fine_width)
        self.output_conv = make_scaled_conv(fine_width, sum(_LAYER_CHANNEL_COUNTS), gain=_OUTPUT_INIT_GAIN)
        # The initial upsampling is bilinear, which avoids checkerboard artifacts.
        kernel = torch.tensor(_BILINEAR_KERNEL)
        channel_weights = torch.randn(coarse_width, fine_width, 1, 1) * coarse_width**-0.5
        self.upsample_conv.weight.data = channel_weights * kernel * kernel[:, None]

    def forward(self, volume: Tensor, face: Tensor) -> Tensor:
        """Return packed `PortraitLayers` (B, 16, 2R, 2R) from `volume` (B, 23, R, R) and `face` (B, 9, 2R, 2R)."""
        volume, face = (maps.contiguous(memory_format=torch.channels_last) for maps in (volume, face))
        x = apply_leaky_relu(self.input_conv(torch.cat([volume, functional.avg_pool2d(face, 2)], 1)))
        x = x + resize_maps(self.context_conv(apply_leaky_relu(self.downsample_conv(x))), x.shape[-1])
        x = apply_leaky_relu(x + self.coarse_residual_conv(apply_leaky_relu(x)))
        x = apply_leaky_relu(self.upsample_conv(x) + self.face_conv(face))
        return self.output_conv(apply_leaky_relu(x + self.fine_residual_conv(x))).float()


def _estimate_normals(points: Tensor, mesh_normals: Tensor) -> Tensor:
    """Return normals (B, 3, R, R) that blend those of an ellipsoid through `points` with `mesh_normals`."""
    scale = make_constant_like(_ELLIPSOID_NORMAL_SCALE, points)[:, None, None]
    bias = make_constant_like(_ELLIPSOID_NORMAL_BIAS, points)[:, None, None]
    ellipsoid_normals = functional.normalize(points.detach() * scale + bias)
    return functional.normalize(ellipsoid_normals + _MESH_NORMAL_WEIGHT * resize_maps(mesh_normals, points.shape[-1]))


def upsample_to_layers(
    upsampler: nn.Module,
    rendering: VolumeRendering,
    camera: FieldCamera,
    conditioning: MeshConditioning,
    hair_codes: Tensor,
) -> PortraitLayers:
    """Return layers at twice the size of `rendering`.

    The network's colors are residuals to the colors in `hair_codes` (B, 128), the skin tone and the shading.
    """
    matte, points = compute_surface_points(rendering, camera, conditioning.rotation)
    size = 2 * matte.shape[-1]
    face_maps = split_face_maps(resize_maps(conditioning.face, size))
    log_light = (conditioning.light[:, :3] / DISPLAY_GAMMA)[..., None, None]
    log_tone = (255 * conditioning.tone[..., None, None] + LOG_COLOR_OFFSET).log()
    log_shading = compute_shading(conditioning.light, _estimate_normals(points, face_maps.normals)).log() - log_light
    log_face = ((255 * face_maps.color + LOG_COLOR_OFFSET).log() - log_tone - log_light) * face_maps.weight.sqrt()
    features = rays_to_image(rendering.integrate_features(rendering.foreground_weights)) - matte

    volume_input = [_INPUT_GAIN * features, matte, _POINT_INPUT_GAIN * points * matte, _INPUT_GAIN * log_shading]
    face_input = face_maps._replace(color=_INPUT_GAIN * log_face)
    output = upsampler(torch.cat(volume_input, 1), torch.cat(face_input, 1)).contiguous()
    residuals = PortraitLayers(*output.split(_LAYER_CHANNEL_COUNTS, 1))
    hair, skin, clothes = split_class_maps(residuals.log_colors)
    color_residuals = torch.cat([blur_binomial(hair), skin, clothes], 1)  # the strands add the finer hair detail

    log_hair, log_clothes = (MEAN_LOG_COLOR + 0.5 * hair_codes[:, -COLOR_CODE_SIZE:, None, None]).chunk(2, 1)
    base_colors = torch.cat([log_hair, log_tone + _SKIN_LOG_COLOR_BIAS, log_clothes], 1) + log_light.repeat(1, 3, 1, 1)
    coarse = torch.cat([matte, features[:, _CLASS_FEATURE_CHANNELS], _SHADING_CONTRAST * log_shading], 1)
    coarse_matte, coarse_class_logits, coarse_shading = resize_maps(coarse, size).contiguous().split([1, 3, 3], 1)
    coarse_matte_logits = _MATTE_LOGIT_GAIN * coarse_matte - _MATTE_LOGIT_GAIN / 2
    return PortraitLayers(
        matte_logits=coarse_matte_logits + _MAX_MATTE_LOGIT_RESIDUAL * (0.5 * residuals.matte_logits).tanh(),
        class_logits=_CLASS_LOGIT_GAIN * (residuals.class_logits + coarse_class_logits),
        log_colors=(base_colors + coarse_shading.repeat(1, 3, 1, 1) + 0.5 * color_residuals).clamp(max=_MAX_LOG_COLOR),
        orientation=residuals.orientation,
        face_log_gain=_FACE_LOG_GAIN_SCALE * residuals.face_log_gain,
    )
