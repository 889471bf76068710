"""Apply a `Control` to a latent, so that it takes effect in both presets."""

import functools

import torch
from torch import Tensor
from torch.nn import functional

from cgof.control import SHAPES, Control
from cgof.latent import LATENT_PART_INDICES
from cgof.scene import SceneBuilder
from mostgan.core import landmark_indices
from mostgan.core.actions import ACTIONS, NEUTRAL_EXPRESSION
from mostgan.head.blendshapes import BLINK_ACTION_INDICES, compute_action_deltas
from mostgan.head.light import encode_light
from mostgan.render.camera import direction
from mostgan.render.shading import directional_light, make_ambient_light

_JAW_OPEN_INDEX = ACTIONS.index("jaw_open")
_AMBIENT_LIGHT_INTENSITY = 0.25
_MIN_LIGHT_STRENGTH = 0.01
# The channels of a light code.
_LOG_INTENSITY_CHANNELS = slice(0, 3)
_DIRECTIONAL_CHANNELS = slice(3, None)


class LatentController:
    def __init__(self, scene_builder: SceneBuilder) -> None:
        self.scene_builder = scene_builder
        self.latent_prior = scene_builder.latent_prior

    @functools.cached_property
    def shape_directions(self) -> dict[str, Tensor]:
        """For each shape control, the unit identity direction (80,) that changes its landmark distances most."""
        head_prior = self.scene_builder.shell.prior
        # The last row is the mean identity, the baseline of the finite differences.
        unit_vectors = functional.pad(torch.eye(len(LATENT_PART_INDICES["identity"])), (0, 0, 0, 1))
        shape_codes = self.latent_prior.parts["identity"](unit_vectors)
        meshes = self.scene_builder.face_model.generate_neutral_mesh(head_prior, shape_codes)
        landmarks = head_prior.interpolate_at_landmarks(meshes)
        directions = {}
        for name, landmark_pairs in SHAPES.items():
            distances = landmarks[:, torch.tensor(landmark_pairs)].diff(dim=2).norm(dim=3).sum((1, 2))
            directions[name] = functional.normalize(distances[:-1] - distances[-1], dim=0)
        return directions

    def _resolve_action_collisions(self, latent: Tensor, base_actions: Tensor, deltas: Tensor) -> Tensor:
        """Add `deltas` to `base_actions` (52,), such that a blink of 1 closes the eye and no lids or lips intersect."""
        head_prior = self.scene_builder.shell.prior
        blink_deltas = deltas[BLINK_ACTION_INDICES]
        actions = base_actions + deltas.index_put((torch.tensor(BLINK_ACTION_INDICES),), blink_deltas.clamp(max=0))
        shape_code = self.latent_prior(latent[None]).identity
        neutral_mesh = self.scene_builder.face_model.generate_neutral_mesh(head_prior, shape_code)[0]
        neutral_y = head_prior.interpolate_at_landmarks(neutral_mesh)[:, 1]
        y_per_action = head_prior.interpolate_at_landmarks(head_prior.blendshapes)[..., 1]
        action_indices = [*BLINK_ACTION_INDICES, _JAW_OPEN_INDEX]
        closures = [*blink_deltas.clamp(0, 1), 0]
        for contour, index, closure in zip(landmark_indices.OPENING_CONTOURS, action_indices, closures, strict=True):
            landmark_y = neutral_y + actions @ y_per_action
            upper_index, lower_index = (edge[len(edge) // 2] for edge in contour)
            gap = landmark_y[upper_index] - landmark_y[lower_index]
            closing_rate = y_per_action[index, lower_index] - y_per_action[index, upper_index]
            actions[index] += (gap * closure if gap > 0 else gap) / closing_rate
        return actions

    def __call__(self, latent: Tensor, control: Control) -> Tensor:
        """Return a copy of `latent` (411,) with the shape, expression and light of `control`."""
        codes = self.latent_prior(latent[None])
        latent = latent.clone()
        for name, amount in control.shape.items():
            latent[LATENT_PART_INDICES["identity"]] += amount * self.shape_directions[name]
        if any(control.expression.values()):
            base_actions = (1 - control.expression.get(NEUTRAL_EXPRESSION, 0)) * codes.expression[0]
            deltas = compute_action_deltas(control.expression, base_actions)
            actions = self._resolve_action_collisions(latent, base_actions, deltas)
            latent[LATENT_PART_INDICES["expression"]] = self.latent_prior.whiten_coefficients("expression", actions)
        light = _apply_light_control(codes.lighting[0], control)
        if not torch.equal(light, codes.lighting[0]):
            latent[LATENT_PART_INDICES["lighting"]] = self.latent_prior.whiten_coefficients("lighting", light)
        return latent


def _apply_light_control(light: Tensor, control: Control) -> Tensor:
    """Return a copy of `light` (27,) with the light direction and strength of `control`."""
    light = light.clone()
    if (control.light_azimuth, control.light_elevation) != (None, None):
        light_direction = direction(control.light_azimuth or 0, control.light_elevation or 0)
        harmonics = make_ambient_light(_AMBIENT_LIGHT_INTENSITY) + directional_light(light_direction)
        light[_DIRECTIONAL_CHANNELS] = encode_light(harmonics[:, None].expand(9, 3))[_DIRECTIONAL_CHANNELS]
    light[_LOG_INTENSITY_CHANNELS] += torch.tensor(control.light_strength).clamp(min=_MIN_LIGHT_STRENGTH).log()
    return light
