"""`Generator`, with the bundled weights."""

import pickle
import shutil

import numpy as np
import pytest
import torch

import cgof
from cgof import Control
from cgof.conditioning import split_face_maps
from cgof.latent import LATENT_PART_INDICES
from cgof.model import FieldModel
from cgof.space import fit_field_alignment
from mostgan import NoFaceError, WeightsError
from mostgan.core import landmark_indices
from mostgan.imaging.crop import rasterize_convex_hull
from mostgan.imaging.masks import compute_distance_transform
from mostgan.imaging.sampling import sample_array
from mostgan.io.weights import BUNDLED_WEIGHTS_DIRECTORY, save_network


def compute_difference_map(first_sample, second_sample):
    """Return the absolute difference (H, W) of two samples' images, averaged over channels."""
    return abs(np.asarray(first_sample.image, float) - np.asarray(second_sample.image)).mean(2)


def measure_landmark_distance(sample, first_index, second_index):
    """Return the distance in pixels between two landmarks of `sample`."""
    return np.linalg.norm((sample.landmarks[first_index] - sample.landmarks[second_index])[:2])


def get_mesh_coverage(sample):
    """Return the coverage (S, S) of the conditioning mesh of `sample`."""
    return split_face_maps(sample.scene.conditioning.face[0]).coverage[0].numpy()


@pytest.mark.parametrize(("seed", "yaw", "pitch"), [(0, 0, 0), (1, 30, 0), (2, -40, 0), (3, 0, 15)])
def test_detected_face_matches_sample_landmarks_pose_and_depth(generator, editor, seed, yaw, pitch):
    sample = generator.render(generator.person(seed), Control(yaw=yaw, pitch=pitch), size=256)
    (face,) = editor.analyze(sample.image).faces
    assert np.median(np.linalg.norm((face.landmarks - sample.landmarks)[:, :2], axis=1)) < 3.5
    assert (face.yaw, face.pitch) == pytest.approx((yaw, pitch), abs=9)
    midline_landmarks = sample.landmarks[[landmark_indices.NOSE_BRIDGE_INDEX, 0, 199]]
    assert abs(sample_array(sample.depth, midline_landmarks[:, :2]) - midline_landmarks[:, 2]).max() < 4
    assert np.isnan(sample.depth).any()


@pytest.mark.parametrize("yaw", [-90, -75, 75, 90])
def test_profile_has_no_holes_inside_mesh(generator, person, yaw):
    sample = generator.render(person, Control(yaw=yaw))
    interior_mask = compute_distance_transform(get_mesh_coverage(sample) == 0) > 16
    assert np.isfinite(sample.depth[interior_mask]).all()
    assert np.asarray(sample.image).max(2)[interior_mask].min() > 0


def test_expression_preserves_hair_and_background(generator, person, sample):
    surprised = generator.render(person, Control(expression={"surprise": 2}))
    head_mask = get_mesh_coverage(surprised) + get_mesh_coverage(sample) > 0
    assert measure_landmark_distance(surprised, 13, 14) > measure_landmark_distance(sample, 13, 14) + 16
    assert compute_difference_map(surprised, sample)[compute_distance_transform(head_mask) > 16].mean() < 0.3


@pytest.mark.parametrize("expression", [{"blink": 1}, {"blink": 3, "kiss": 3}, {"jaw_open": -1, "angry": 3}])
def test_eyelids_and_lips_do_not_intersect(generator, person, expression):
    y_mm = generator.render(person, Control(expression=expression)).scene.decoded_person.landmarks[:, 1] * 900
    gaps_mm = torch.stack([y_mm[159] - y_mm[145], y_mm[386] - y_mm[374], y_mm[13] - y_mm[14]])
    assert gaps_mm.min() > -0.3
    if "blink" in expression:
        assert gaps_mm[:2].max() < 0.3


@pytest.mark.parametrize("part", cgof.PARTS)
def test_redraw_changes_only_requested_part(generator, person, part):
    is_changed = generator.redraw(person, [part], seed=0).latent != person.latent
    assert is_changed[LATENT_PART_INDICES[part]].mean() > 0.9
    assert is_changed.sum() <= len(LATENT_PART_INDICES[part])


def test_redrawing_hair_or_background_preserves_face(generator, person, sample):
    face_mask = rasterize_convex_hull(sample.landmarks[[33, 263, 291, 17, 61], :2] / 512, 512)
    hair_difference = compute_difference_map(generator.render(generator.redraw(person, "hair", 1)), sample)
    assert hair_difference[face_mask].mean() < 3 < hair_difference[:120].mean()
    background_difference = compute_difference_map(generator.render(generator.redraw(person, "background", 1)), sample)
    assert background_difference[face_mask].max() < 1
    assert background_difference[np.isnan(sample.depth)].mean() > 3


@pytest.mark.parametrize("name", cgof.SHAPES)
def test_shape_control_increases_its_landmark_distance(generator, person, sample, name):
    index_pair = cgof.SHAPES[name][0]
    reshaped = generator.render(person, Control(shape={name: 3}))
    assert measure_landmark_distance(reshaped, *index_pair) > measure_landmark_distance(sample, *index_pair) + 1.4


def test_light_azimuth_brightens_corresponding_cheek(generator, person):
    left_lit, right_lit = (
        np.asarray(generator.render(person, Control(light_azimuth=azimuth)).image, float) for azimuth in (-70, 70)
    )
    difference = right_lit - left_lit
    assert difference[220:340, 300:350].mean() > 15
    assert difference[220:340, 162:212].mean() < -15


def test_truncation_scales_offset_from_cluster_mean(generator):
    cluster_mean, truncated, extrapolated = (generator.person(5, truncation).latent for truncation in (0, 0.5, 1.5))
    assert np.allclose(extrapolated - cluster_mean, 3 * (truncated - cluster_mean), atol=1e-4)
    assert (truncated != cluster_mean).all()


def test_borrow_copies_shape_and_expression_from_photo(generator, editor, person, portrait, no_face):
    head = portrait.faces[0].head
    decode_neutral_mesh = editor.models.face_encoder.decode_neutral_mesh

    def measure_shape_error(codes):
        residuals = decode_neutral_mesh(codes.identity[0]) - decode_neutral_mesh(head.shape)
        return editor.prior.interpolate_at_landmarks(residuals).norm(dim=1).mean()

    original_codes = generator.render(person).scene.decoded_person.codes
    borrowed_codes = generator.render(generator.borrow(person, portrait)).scene.decoded_person.codes
    assert measure_shape_error(borrowed_codes) < 0.3 * measure_shape_error(original_codes)
    assert torch.allclose(borrowed_codes.expression[0], head.expression, atol=0.01)
    assert torch.equal(borrowed_codes.hair, original_codes.hair)
    with pytest.raises(NoFaceError):
        generator.borrow(person, editor.analyze(no_face))


def test_generator_renders_paper_architecture_weights(generator, person, tmp_path):
    shutil.copytree(BUNDLED_WEIGHTS_DIRECTORY, tmp_path, dirs_exist_ok=True)
    prior = generator.scene_builder.shell.prior
    model = FieldModel([12, 0.88, 1.12], [8, 2])
    model.latent_prior.parts = generator.model.latent_prior.parts
    model.alignment.copy_(fit_field_alignment(prior.interpolate_at_landmarks(prior.mean), model.camera))
    save_network(model, tmp_path, {})
    compact_sample = generator.render(person, Control(yaw=20))
    paper_sample = cgof.Generator.load(tmp_path, "cpu").render(person, Control(yaw=20))
    assert paper_sample.image.size == (512, 512)
    assert abs(paper_sample.landmarks - compact_sample.landmarks)[:, :2].mean() < 3


def test_missing_cgof_weights_raise_weights_error(tmp_path):
    with pytest.raises(WeightsError, match="no cgof weights"):
        cgof.Generator.load(tmp_path)


def test_render_is_independent_of_earlier_renders(generator):
    person = generator.person(2)
    for control in (Control(yaw=10), Control(yaw=-30), Control(expression={"smile": 1}), Control(light_azimuth=40)):
        uncached_person = pickle.loads(pickle.dumps(person))
        assert np.array_equal(generator.render(person, control).image, generator.render(uncached_person, control).image)
