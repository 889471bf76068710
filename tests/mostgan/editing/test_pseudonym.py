from dataclasses import replace

import numpy as np
import pytest
import torch

from mostgan import EditError, NoFaceError
from mostgan.core.landmark_indices import EYE_CONTOURS, INNER_LIP_CONTOUR
from mostgan.editing.anonymization.anonymize import FaceReplacement, replace_faces
from mostgan.editing.anonymization.exemplar_selection import choose_exemplars
from mostgan.editing.anonymization.face_geometry import reshape_face
from mostgan.editing.anonymization.face_observation import observe_faces
from mostgan.editing.anonymization.identity_sampling import OPPOSED_COMPONENT_COUNT, sample_shape_code
from mostgan.editing.anonymization.outline_warp import compute_outline_warp
from mostgan.editing.anonymization.pseudonym import choose_pseudonym
from mostgan.exemplars.face_bank import measure_beard
from mostgan.perception.traits import MEAN_TRAITS


@pytest.fixture(autouse=True)
def disable_gradients():
    with torch.no_grad():
        yield


@pytest.fixture(scope="module")
@torch.no_grad()
def observation(editor, portrait):
    return observe_faces(editor.models, portrait.photo.to_rgb(), portrait.faces)[0]


@pytest.fixture(scope="module")
def crowd(editor, closeup):
    return editor.search(closeup.resize((192, 192)))


def test_key_and_seed_determine_the_identity_in_any_photo(editor, crowd):
    first, other_photo, other_key, other_seed = (
        np.asarray(editor.anonymize(replace(crowd, photo_checksum=checksum), seed, identities={0: key}), float)
        for checksum, seed, key in [(0, 1, "ann"), (9, 1, "ann"), (0, 1, "bo"), (0, 2, "ann")]
    )
    assert np.array_equal(first, other_photo)
    assert all(np.abs(first - other)[64:120, 68:120].mean() > 4 for other in (other_key, other_seed))


@pytest.mark.parametrize(
    ("arguments", "error_type", "message"),
    [
        ({"identities": {0: "ann"}}, EditError, "needs a seed"),
        ({"identities": ["ann"], "seed": 0}, EditError, "must map face indices"),
        ({"identities": {0: ""}, "seed": 0}, EditError, "non-empty strings"),
        ({"identities": {0: "ann"}, "seed": 0, "mode": "blur"}, EditError, "needs the mode 'replace'"),
        ({"identities": {7: "ann"}, "seed": 0}, NoFaceError, "no face 7 for an identity key"),
    ],
)
def test_invalid_identities_raise_error(editor, crowd, arguments, error_type, message):
    with pytest.raises(error_type, match=message):
        editor.anonymize(crowd, **arguments)


def test_one_pseudonym_is_painted_deterministically(editor, crowd):
    (observation,) = observe_faces(editor.models, crowd.photo.to_rgb(), [crowd.faces[0].face])
    replacements = {0: FaceReplacement(observation, choose_pseudonym(editor.models, observation, 0, "ann"))}
    first, second = (replace_faces(crowd, editor.models, replacements, (), False, "numba", True) for _ in range(2))
    assert np.array_equal(first, second) and not np.array_equal(first, crowd.photo.pixels)


def test_batched_observations_equal_single_ones(editor, pair):
    image, faces = np.asarray(pair), editor.analyze(pair).faces
    for face, batched in zip(faces, observe_faces(editor.models, image, faces), strict=True):
        (single,) = observe_faces(editor.models, image, [face])
        assert batched.appearance.light == pytest.approx(single.appearance.light, abs=1e-3)
        assert batched.thumbnail == pytest.approx(single.thumbnail, abs=1e-3)


def test_new_shape_depends_only_on_a_few_signs_of_the_original(editor):
    mean = editor.models.sampler.mean[:150]
    offsets = torch.randn(60, 150, generator=torch.Generator().manual_seed(0))
    codes, scaled_codes = (
        torch.stack(
            [
                sample_shape_code(editor.models, np.array(MEAN_TRAITS), -0.5, offsets[0], mean + gain * offset)
                for offset in offsets
            ]
        )
        for gain in (1, 0.1)
    )
    assert torch.equal(codes, scaled_codes)
    assert torch.linalg.matrix_rank(codes - codes[0], atol=1e-3) == OPPOSED_COMPONENT_COUNT <= 12


def test_child_shape_has_wider_set_eyes_for_its_height(editor):
    def measure_eye_distance_over_height(age_years):
        code = sample_shape_code(
            editor.models, np.array([age_years**0.5, 0]), -0.5, torch.zeros(150), editor.models.sampler.mean[:150]
        )
        landmarks = editor.prior.interpolate_at_landmarks(editor.models.face_encoder.decode_neutral_mesh(code))
        return (landmarks[263] - landmarks[33]).norm() / (landmarks[168] - landmarks[152]).norm()

    assert measure_eye_distance_over_height(4) > 1.04 * measure_eye_distance_over_height(50)


@pytest.mark.parametrize("is_stable", [False, True])
def test_exemplars_follow_the_traits_and_add_no_beard(editor, observation, is_stable):
    bank = editor.models.face_encoder.face_bank
    bank_traits = bank.traits.numpy()
    child, woman, man = (
        np.array(
            [
                choose_exemplars(bank, observation, np.array(traits), is_stable, np.random.default_rng(seed)).indices
                for seed in range(8)
            ]
        )
        for traits in ((2.5, 0), (5.5, -0.8), (6.5, 0.8))
    )
    assert all(len(set(row)) == 3 for row in woman)
    assert bank_traits[child, 0].mean() < 4.2 < 5.4 < bank_traits[man, 0].mean()
    assert bank_traits[woman, 1].mean() < -0.3 and bank_traits[man, 1].mean() > 0.2
    assert measure_beard(bank.thumbnails.numpy())[woman].max() < 0.15


def test_stable_exemplars_ignore_the_expression(editor, observation):
    neutral = replace(observation, appearance=replace(observation.appearance, expression_features=torch.zeros(55)))
    first, second = (
        choose_exemplars(
            editor.models.face_encoder.face_bank, face, np.array(face.traits[:2]), True, np.random.default_rng(0)
        )
        for face in (observation, neutral)
    )
    assert first.indices == second.indices


def test_new_shape_keeps_closed_eyes_and_the_mouth_opening(editor, observation):
    landmarks, crop_transform = observation.face.landmarks.copy(), observation.appearance.crop_transform
    for eye in EYE_CONTOURS:
        landmarks[eye.upper] = landmarks[eye.lower]
    face = replace(observation.face, landmarks=landmarks)
    reshaped, _ = reshape_face(editor.models.face_encoder, face, crop_transform, editor.models.sampler.mean[:150])
    before, after = (crop_transform.map_to_crop(item.landmarks[:, :2], 200)[:, 1] for item in (face, reshaped))
    for upper, lower in (*EYE_CONTOURS, INNER_LIP_CONTOUR):
        assert after[lower] - after[upper] == pytest.approx((before[lower] - before[upper]).clip(min=0), abs=0.01)


def test_outline_warp_follows_the_landmarks_and_moves_nothing_in_other_boxes(portrait):
    face, pixels = portrait.faces[0], portrait.photo.pixels.copy()
    shifted = replace(face, landmarks=face.landmarks + np.float32([4, 0, 0]))
    warp = compute_outline_warp(face, shifted, np.zeros((0, 4)), pixels.shape)
    assert warp.map_to_source(shifted.landmarks[None, :, :2])[0] == pytest.approx(face.landmarks[:, :2], abs=0.3)

    x, y, width, height = face.box
    compute_outline_warp(face, shifted, np.array([[x + width, y, 80.0, height]]), pixels.shape).warp_pixels(pixels)
    is_changed = (pixels != portrait.photo.pixels).any(2)
    assert not is_changed[y : y + height, x + width : x + width + 80].any() and is_changed[y : y + height, x].any()
