"""Reconstruction from the encoded face, and disentanglement of shape, expression, albedo and light."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from skimage.color import deltaE_cie76, rgb2lab

from mostgan import Edit
from mostgan.core.landmark_indices import EYE_CORNER_INDICES, OPENING_CONTOURS, OUTER_LIP_CONTOUR
from mostgan.editing.texture.face_projection import FaceProjection
from mostgan.imaging.crop import rasterize_convex_hull
from mostgan.imaging.masks import rasterize_polygon
from mostgan.io.image import Photo
from mostgan.networks.sampler import compute_skin_tone
from tests.mostgan.helpers import compute_abs_difference


def rasterize_inner_face(portrait):
    """Return the mask of the convex hull of the eye corners and the lips."""
    size = len(portrait.photo.pixels)
    landmarks = portrait.faces[0].landmarks[[*EYE_CORNER_INDICES, *OUTER_LIP_CONTOUR.loop]]
    return rasterize_convex_hull(landmarks / size, size)


def measure_skin_tone(editor, portrait):
    return compute_skin_tone(editor.detail(portrait).appearance.albedo[None])[0].numpy()


def test_reconstruction_is_independent_of_input_pixels(editor, portrait):
    reconstruction = np.asarray(editor.edit(portrait, Edit(detail=0)))
    black_portrait = replace(portrait, photo=Photo(np.zeros_like(portrait.photo.pixels)))
    is_face = rasterize_inner_face(portrait)
    assert compute_abs_difference(reconstruction, editor.edit(black_portrait, Edit(detail=0)))[is_face].max() <= 1
    mean_squared_error = np.square(reconstruction[is_face].astype(float) - portrait.photo.pixels[is_face]).mean()
    assert 21 < 10 * np.log10(255**2 / mean_squared_error) < 40


def test_albedo_decodes_from_code_and_fits_better_than_mean_albedo(editor, portrait):
    encoder = editor.models.face_encoder
    appearance = editor.detail(portrait).appearance
    projection = FaceProjection(encoder.shell, appearance, portrait.photo.pixels.shape, (1, 1))
    is_face = rasterize_inner_face(portrait)[projection.region.slices]
    pixels = portrait.photo.pixels[projection.region.slices]
    with torch.no_grad():
        assert torch.equal(encoder.replace_albedo_code(appearance, appearance.code).albedo, appearance.albedo)
        mean_albedo = encoder.replace_albedo_code(appearance, 0 * appearance.code).albedo

    def compute_correlation(albedo):
        image = projection.resize_to_region(projection.render_albedo(albedo, appearance.light))
        return np.corrcoef(image[is_face, 1], pixels[is_face, 1])[0, 1]

    assert compute_correlation(appearance.albedo) > compute_correlation(mean_albedo) + 0.02


def test_error_is_linear_in_detail(editor, portrait):
    errors = [
        compute_abs_difference(editor.edit(portrait, Edit(detail=detail)), portrait.photo.pixels).sum()
        for detail in (1, 0.99, 0.5, 0)
    ]
    assert errors[0] == 0 and errors[1] < 0.05 * errors[3] and errors[2] == pytest.approx(errors[3] / 2, rel=0.2)


def test_halved_exposure_changes_light_and_preserves_albedo(editor, portrait):
    dim_portrait = editor.analyze(np.uint8(portrait.photo.pixels * 0.5 ** (1 / 2.2) + 0.5))
    assert deltaE_cie76(*(rgb2lab(measure_skin_tone(editor, source)) for source in (portrait, dim_portrait))) < 2
    light_difference = editor.detail(dim_portrait).appearance.light - editor.detail(portrait).appearance.light
    assert light_difference[:3].mean().exp() == pytest.approx(0.5, abs=0.05)


def test_darker_skin_gives_darker_albedo(editor, portrait):
    """The eyes and teeth keep their brightness, as they would with another skin tone."""
    landmarks, pixels = portrait.faces[0].landmarks[:, :2], portrait.photo.pixels
    opening_mask = sum(rasterize_polygon(landmarks[contour.loop], pixels.shape) for contour in OPENING_CONTOURS)
    darker_portrait = editor.analyze(np.uint8(pixels * np.where(opening_mask[..., None], 1, [0.62, 0.52, 0.46])))
    assert 0.45 < measure_skin_tone(editor, darker_portrait).mean() / measure_skin_tone(editor, portrait).mean() < 0.9


def test_open_jaw_changes_expression_more_than_shape(editor, portrait):
    encoder = editor.models.face_encoder
    before = portrait.faces[0].head
    after = editor.analyze(editor.edit(portrait, Edit(expression={"jaw_open": 0.5}))).faces[0].head
    with torch.no_grad():
        shape_offsets = encoder.decode_neutral_mesh(after.shape) - encoder.decode_neutral_mesh(before.shape)
    expression_offsets = editor.prior.compute_expression_offsets(after.expression - before.expression)

    def measure_lip_displacement(offsets):
        return editor.prior.interpolate_at_landmarks(offsets)[OUTER_LIP_CONTOUR.lower].norm(dim=1).mean()

    assert measure_lip_displacement(shape_offsets) < 0.35 * measure_lip_displacement(expression_offsets)
