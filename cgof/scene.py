"""Decode a latent to a mesh and render its conditioning, with MOST-GAN's shape and albedo generators."""

import copy
from typing import NamedTuple

import torch
from torch import Tensor

from cgof.conditioning import ConditioningRenderer, MeshConditioning
from cgof.latent import DecodedLatent
from cgof.model import FieldModel
from cgof.space import FIELD_IMAGE_SIZE_PX, to_field_space
from mostgan.head.shell import HeadShell, compute_expression_features
from mostgan.networks.albedo import get_fixed_noise
from mostgan.networks.model import FaceModel
from mostgan.networks.sampler import compute_skin_tone

_NEUTRAL_OPENINGS_MM = torch.tensor([9.0, 9.0, 0.0])  # of the two eyes and the mouth


class DecodedPerson(NamedTuple):
    """The view-independent data of a portrait. A leading dimension of 1 is the batch."""

    latent: Tensor  # (1, 411)
    codes: DecodedLatent
    mesh: Tensor  # (V, 3) in head space
    landmarks: Tensor  # (478, 3) in field space
    albedo: Tensor  # (3, S, S)
    expression_features: Tensor  # (55,) the albedo generator's expression input
    radii: Tensor  # (1, 1, 128, 128)
    skin_tone: Tensor  # (1, 3)


class Scene(NamedTuple):
    """One portrait, ready to render."""

    decoded_person: DecodedPerson
    conditioning: MeshConditioning


class SceneBuilder:
    """A builder of scenes on the CPU, whichever device the field is on."""

    def __init__(self, model: FieldModel, face_model: FaceModel, shell: HeadShell) -> None:
        self.face_model = face_model
        self.shell = shell
        self.is_compact = model.is_compact
        self.latent_prior = copy.deepcopy(model.latent_prior).cpu()
        self.conditioning_renderer = ConditioningRenderer(shell, model.camera, model.alignment)

    def decode_mesh(self, codes: DecodedLatent) -> Tensor:
        """Return the vertices (V, 3) of the first item of `codes`, with its expression."""
        neutral_meshes = self.face_model.generate_neutral_mesh(self.shell.prior, codes.identity)
        return (neutral_meshes + self.shell.prior.compute_expression_offsets(codes.expression))[0]

    @torch.no_grad()
    def decode_person(self, latent: Tensor) -> DecodedPerson:
        """Decode `latent` (411,) to its mesh and albedo."""
        renderer = self.conditioning_renderer
        codes = self.latent_prior(latent[None])
        mesh = self.decode_mesh(codes)
        _, openings_mm = renderer.project_surface(mesh, torch.eye(3))
        expression_features = compute_expression_features(codes.expression[0], openings_mm)
        # The neck's tone comes from the neutral face, so that no expression changes it.
        neutral_features = compute_expression_features(0 * codes.expression[0], _NEUTRAL_OPENINGS_MM)
        albedo, neutral_albedo = self.face_model.generate_albedo(
            codes.texture.expand(2, -1), torch.stack([expression_features, neutral_features]), get_fixed_noise()
        )
        return DecodedPerson(
            latent=latent[None],
            codes=codes,
            mesh=mesh,
            landmarks=to_field_space(self.shell.prior.interpolate_at_landmarks(mesh), renderer.alignment),
            albedo=albedo,
            expression_features=expression_features,
            radii=renderer.render_radius_map(mesh)[None],
            skin_tone=compute_skin_tone(neutral_albedo[None]),
        )

    @torch.no_grad()
    def render_conditioning(
        self,
        person: DecodedPerson,
        rotation: Tensor,
        ray_grid_size: int,
        size: int = FIELD_IMAGE_SIZE_PX,
        roll_degrees: float = 0.0,
    ) -> MeshConditioning:
        """Render `person` under `rotation` (3, 3). The paper's field gets the face's depth, without the skull's."""
        renderer, mesh, light = self.conditioning_renderer, person.mesh, person.codes.lighting
        surface = renderer.project_rolled_surface(mesh, rotation, roll_degrees)
        return MeshConditioning(
            rotation=rotation[None],
            depth=renderer.render_depth(mesh, rotation, ray_grid_size, whole_head=self.is_compact)[None],
            radii=person.radii,
            face=renderer.render_face_maps(mesh, rotation, surface, person.albedo, light[0], size)[None],
            light=light,
            tone=person.skin_tone,
        )

    def __call__(self, latent: Tensor, rotation: Tensor, ray_grid_size: int) -> Scene:
        person = self.decode_person(latent)
        return Scene(person, self.render_conditioning(person, rotation, ray_grid_size))
