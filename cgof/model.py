"""cGOF's networks, which share one weights file."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from cgof.compact import HAIR_CODE_SIZE, TRIPLANE_HALF_EXTENT_MM, HairEncoder, TriplaneGenerator, build_triplane_field
from cgof.conditioning import MeshConditioning
from cgof.filters import resize_maps
from cgof.latent import LATENT_SIZE, LatentPrior
from cgof.siren import Siren
from cgof.space import PORTRAIT_FOV_DEGREES, FieldCamera
from cgof.upsampler import PortraitLayers, Upsampler, upsample_to_layers
from cgof.volume import FeatureQuery, RadianceField, VolumeRendering, rays_to_image
from mostgan.io.weights import SerializableModule
from mostgan.render.camera import CAMERA_DISTANCE_MM

_MAX_STRAND_CODE_SIZE = 32
_COMPACT_BASE_CONFIG = {
    "camera_parameters": [
        round(PORTRAIT_FOV_DEGREES, 5),
        round(1 - TRIPLANE_HALF_EXTENT_MM / CAMERA_DISTANCE_MM, 3),
        round(1 + TRIPLANE_HALF_EXTENT_MM / CAMERA_DISTANCE_MM, 3),
    ],
    "siren_shape": [],
}
#: The arguments of `FieldModel` for each preset.
FIELD_MODEL_CONFIGS: dict[str, dict[str, Any]] = {
    "paper": {"camera_parameters": [12, 0.88, 1.12], "siren_shape": [256, 8]},
    "compact": _COMPACT_BASE_CONFIG
    | {
        "encoder_widths": [32, 64, 128, 128],
        "triplane_widths": [256, 192, 96],
        "upsampler_widths": [48, 32],
        "cluster_count": 48,
    },
    "smoke": _COMPACT_BASE_CONFIG
    | {"encoder_widths": [8] * 4, "triplane_widths": [8, 8], "upsampler_widths": [8, 8], "cluster_count": 2},
}


class FieldModel(SerializableModule):
    """The paper's network if `siren_shape` gives a width and a depth, and otherwise the compact network."""

    name = "cgof"
    alignment: Tensor  # (4,) from `fit_field_alignment`
    #: (129, 32) an affine map from a hair code to the hair generator's code, which may be shorter than 32.
    strand_code_projection: Tensor

    def __init__(
        self,
        camera_parameters: Sequence[float],
        siren_shape: Sequence[int],
        encoder_widths: Sequence[int] = (),
        triplane_widths: Sequence[int] = (),
        upsampler_widths: Sequence[int] = (),
        cluster_count: int = 1,
    ) -> None:
        super().__init__(
            camera_parameters=camera_parameters,
            siren_shape=siren_shape,
            encoder_widths=encoder_widths,
            triplane_widths=triplane_widths,
            upsampler_widths=upsampler_widths,
            cluster_count=cluster_count,
        )
        self.camera = FieldCamera(*camera_parameters)
        self.is_compact = not siren_shape
        self.latent_prior = LatentPrior(cluster_count)
        if self.is_compact:
            self.encoder = HairEncoder(encoder_widths)
            self.triplane_generator = TriplaneGenerator(triplane_widths)
            self.upsampler = Upsampler(upsampler_widths)
        else:
            self.siren = Siren(LATENT_SIZE, *siren_shape)
        self.register_buffer("alignment", torch.tensor([0, 0, 0, CAMERA_DISTANCE_MM]))
        self.register_buffer("strand_code_projection", torch.zeros(HAIR_CODE_SIZE + 1, _MAX_STRAND_CODE_SIZE))

    def build_field(self, latents: Tensor, radii: Tensor) -> RadianceField:
        """Return the field of `latents` (B, 411). The paper's network ignores the mesh's `radii`, and learns it."""
        if self.is_compact:
            return build_triplane_field(self.triplane_generator(self.latent_prior(latents).hair), radii, self.alignment)

        def evaluate_field(points: Tensor) -> tuple[Tensor, FeatureQuery]:
            density, colors = self.siren(latents, points)
            return density, lambda weights: colors if weights is None else (weights[..., None] * colors).sum(2)

        return evaluate_field

    def predict_layers(
        self, rendering: VolumeRendering, conditioning: MeshConditioning, hair_codes: Tensor
    ) -> PortraitLayers:
        return upsample_to_layers(self.upsampler, rendering, self.camera, conditioning, hair_codes)

    def render_training_image(
        self, rendering: VolumeRendering, conditioning: MeshConditioning, latents: Tensor
    ) -> Tensor:
        """Render images (B, 3, S, S) for the losses: one pixel per ray, or four from the upsampler."""
        if not self.is_compact:
            return rays_to_image(rendering.integrate_features(rendering.weights))
        codes = self.latent_prior(latents)
        layers = self.predict_layers(rendering, conditioning, codes.hair)
        return layers.composite_image(resize_maps(conditioning.face, layers.face_log_gain.shape[-1]), codes.backdrop)
