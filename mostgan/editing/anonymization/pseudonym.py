"""Choose the new identity of a face from a seed and a key."""

import hashlib
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from mostgan.analysis.models import Models
from mostgan.editing.anonymization.exemplar_selection import choose_exemplars
from mostgan.editing.anonymization.face_observation import FaceObservation
from mostgan.editing.anonymization.glasses import GlassesStyle, sample_glasses_style
from mostgan.editing.anonymization.identity_sampling import sample_shape_code
from mostgan.editing.anonymization.pseudonym_albedo import PseudonymAlbedo, mix_albedo
from mostgan.networks.model import SHAPE_CODE_SIZE

#: The square root of years. Recognizers take any two small children for one, so a child's new face is older.
_MIN_AGE_TRAIT = 4.0
_MAX_CHILD_AGE_TRAIT, _CHILD_MASCULINITY = 3.2, -0.15  # a more masculine teenager can have stubble
#: A person's name, which must give the same pseudonym in other photos, or a tuple of integers for one face or track.
IdentityKey = str | tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Pseudonym:
    """A new identity. It holds every random choice, so painting it on any number of faces is deterministic."""

    shape_code: Tensor  # (150,) at the mean expression
    albedo: PseudonymAlbedo
    light: Tensor  # (27,) in the image's axes, for `new_light`
    noise_seed: int
    glasses: GlassesStyle | None = None


def choose_pseudonym(models: Models, observation: FaceObservation, seed: int, key: IdentityKey) -> Pseudonym:
    """Return the pseudonym of `key` under `seed`, for the apparent age, masculinity and skin tone of `observation`."""
    encoder, sampler, bank = models.face_encoder, models.sampler, models.face_encoder.face_bank
    rng = np.random.default_rng(int.from_bytes(hashlib.sha256(ascii((seed, key)).encode()).digest(), "big"))
    latents = torch.from_numpy(rng.standard_normal(SHAPE_CODE_SIZE + sampler.latent_size, np.float32))
    shape_latents, light_latents = latents.tensor_split([SHAPE_CODE_SIZE])
    noise_seed = int(rng.integers(2**32))

    age, masculinity, _ = observation.traits
    traits = np.array([max(age, _MIN_AGE_TRAIT), masculinity if age > _MAX_CHILD_AGE_TRAIT else _CHILD_MASCULINITY])
    shape_code = sample_shape_code(
        models, traits, float(observation.tone.mean()), shape_latents, observation.face.head.shape
    )
    choice = choose_exemplars(bank, observation, traits, isinstance(key, str), rng)
    albedo = mix_albedo(encoder, choice, observation)
    glasses = sample_glasses_style(observation.glasses, rng) if observation.glasses else None
    return Pseudonym(shape_code, albedo, sampler.decoder(light_latents), noise_seed, glasses)
