import numpy as np
import pytest


def estimate_traits(editor, portrait, image):
    return editor.models.trait_network.estimate_traits(image, portrait.faces[0].landmarks)


def test_adult_woman_without_glasses(editor, portrait):
    traits = estimate_traits(editor, portrait, portrait.photo.to_rgb())
    assert 25 < traits.age**2 < 58 and traits.masculinity < 0 and traits.glasses_probability < 0.1


@pytest.mark.parametrize("offset_mm", [-8, 0, 8])
def test_shadow_of_a_brim_is_not_glasses(editor, portrait, offset_mm):
    face, image = portrait.faces[0], portrait.photo.to_rgb()
    edge_row = face.landmarks[168, 1] + offset_mm * face.head.camera.scale
    gains = np.interp(np.arange(len(image)), (edge_row - 2, edge_row + 2), (0.4, 1))
    assert not estimate_traits(editor, portrait, np.uint8(image * gains[:, None, None])).has_glasses
