"""Compute the descriptors of a face with which the side bank is queried."""

import numpy as np

from mostgan.bust.head_masks import HeadMasks
from mostgan.detail.layer import Detail
from mostgan.exemplars.side_bank import describe_front_mask, get_mask_plane
from mostgan.face import Face
from mostgan.hair.style import HairStyle


def describe_hair(head_masks: HeadMasks, style: HairStyle) -> np.ndarray:
    """Return (HAIR_DESCRIPTOR_SIZE,), by which the bank chooses an exemplar."""
    front_mask = head_masks.sample_maps(get_mask_plane(), head_masks.hair_or_headwear_mask)[0]
    return describe_front_mask(front_mask, style.mean_log_color.mean(), style.contrast)


def describe_appearance(hair_descriptor: np.ndarray, face: Face, detail: Detail) -> np.ndarray:
    """Return (APPEARANCE_DESCRIPTOR_SIZE,), from which the bank predicts the profile and whether hair is tied."""
    return np.concatenate([hair_descriptor, face.head.shape.numpy(), detail.appearance.code.numpy()])
