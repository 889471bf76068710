from dataclasses import replace

import cv2
import numpy as np
import pytest
import torch
from PIL import Image

from mostgan import Edit, EditError, NoFaceError
from mostgan.core.landmark_indices import INNER_LIP_CONTOUR, IRIS_INDICES
from mostgan.core.options import TRANSFER_ATTRIBUTES
from mostgan.imaging.crop import warp_array
from mostgan.perception.segmentation import HAIR_MASK_CHANNEL, PERSON_MASK_CHANNEL, SKIN_MASK_CHANNEL


def render_transfer(editor, portrait, donor, attributes, amount=1.0, max_side=None):
    transferred = editor.transfer(portrait, donor, attributes, amount)
    return np.asarray(editor.edit(transferred, Edit(), max_side=max_side)).astype(int)


def crop_cheeks(portrait, image):
    x, y, width, height = portrait.faces[0].box
    return np.asarray(image)[y + height // 2 : y + 2 * height // 3, x + width // 5 : x + 4 * width // 5].astype(float)


@pytest.fixture(scope="module")
def donor(editor, stranger):
    return editor.analyze(stranger)


@pytest.mark.parametrize("max_side", [None, 200])
def test_transfer_from_same_photo_returns_input_pixels(editor, portrait, closeup, max_side):
    result = render_transfer(editor, portrait, editor.analyze(closeup), TRANSFER_ATTRIBUTES, max_side=max_side)
    assert np.array_equal(result, portrait.get_preview(max_side).pixels)


def test_difference_increases_with_amount(editor, portrait, donor):
    differences = [
        np.abs(render_transfer(editor, portrait, donor, ["albedo", "shape"], amount) - portrait.photo.pixels).mean()
        for amount in (0, 0.3, 0.6, 1)
    ]
    assert differences[0] == 0 and differences == sorted(set(differences))


def test_shape_transfer_approaches_donor_and_preserves_pose_and_color(editor, portrait, stranger):
    donor = editor.analyze(stranger.resize((512, 590)))  # a longer face
    result = render_transfer(editor, portrait, donor, ["shape"]).astype(np.uint8)
    (result_face,) = editor.analyze(result).faces
    (target_face,) = portrait.faces
    (donor_face,) = donor.faces

    def normalize_landmarks(face):
        landmarks = editor.prior.interpolate_at_landmarks(face.head.neutral_vertices)[:, :2]
        centered = landmarks - landmarks.mean(0)
        return centered / centered.norm()

    def measure_distance_to_donor(face):
        return torch.dist(normalize_landmarks(face), normalize_landmarks(donor_face))

    assert measure_distance_to_donor(result_face) < 0.7 * measure_distance_to_donor(target_face)
    assert abs(result_face.yaw - target_face.yaw) < 2 and abs(result_face.roll - target_face.roll) < 2
    color_shift = (crop_cheeks(portrait, result) - crop_cheeks(portrait, portrait.photo.pixels)).mean((0, 1))
    assert np.abs(color_shift).max() < 5


def test_albedo_transfer_copies_detail_and_preserves_landmarks(editor, portrait):
    pixels = portrait.photo.pixels.copy()
    x, y = portrait.faces[0].landmarks[50, :2].astype(int)  # on a cheek
    pixels[y - 2 : y + 3, x - 2 : x + 3] //= 3
    donor_image = Image.fromarray(pixels).resize((700, 700), Image.Resampling.LANCZOS)
    donor = editor.analyze(donor_image.rotate(12, Image.Resampling.BICUBIC))
    result = render_transfer(editor, portrait, donor, ["albedo"])
    darkening = (portrait.photo.pixels - result)[y - 20 : y + 21, x - 20 : x + 21].mean(2)
    assert darkening.max() > 60 and np.hypot(*np.subtract(np.unravel_index(darkening.argmax(), (41, 41)), 20)) < 5
    displacements = editor.analyze(result.astype(np.uint8)).faces[0].landmarks - portrait.faces[0].landmarks
    assert np.abs(displacements[:, :2]).mean() < 1.5


def test_albedo_transfer_rejects_donor_overexposure_and_color_cast(editor, portrait, stranger):
    target_red, _, target_blue = crop_cheeks(portrait, portrait.photo.pixels).mean((0, 1))
    for gains in ((1.5, 1.6, 1.8), (1.1, 0.8, 0.4)):
        donor = editor.analyze(np.uint8((np.asarray(stranger) * gains).clip(0, 255)))
        skin = crop_cheeks(portrait, render_transfer(editor, portrait, donor, ["albedo"]))
        red, _, blue = skin.mean((0, 1))
        assert (skin.min(2) > 245).mean() < 0.01 and abs(np.log(red / blue * target_blue / target_red)) < 0.2


def test_albedo_transfer_attenuates_donor_shadow_and_color_patch(editor, portrait):
    pixels = portrait.photo.pixels
    x, y = portrait.faces[0].landmarks[205, :2]  # on a cheek
    rows, columns = np.indices(pixels.shape[:2])
    is_patch = np.hypot(columns - x, rows - y) < 14

    def measure_log_contrast(image):
        return np.log(image[is_patch].mean(0) / crop_cheeks(portrait, image)[:, -30:].mean((0, 1)))

    for mask, gains in ((columns < x + 20, 0.55), (is_patch, (0.9, 0.9, 1.4))):
        gain_map = 1 + cv2.blur(np.float32(mask), (9, 9))[..., None] * np.subtract(gains, 1)
        donor_pixels = np.uint8((pixels * gain_map).clip(0, 255))
        result = render_transfer(editor, portrait, editor.analyze(donor_pixels), ["albedo"])
        target_contrast, donor_contrast, result_contrast = map(measure_log_contrast, (pixels, donor_pixels, result))
        assert abs(result_contrast - target_contrast).max() < 0.5 * abs(donor_contrast - target_contrast).max()


def test_grayscale_input_gives_grayscale_output(editor, closeup, donor):
    assert np.ptp(render_transfer(editor, editor.analyze(closeup.convert("L")), donor, ["albedo"]), axis=2).max() <= 1


def test_lighting_pose_and_expression_approach_donor(editor, portrait):
    def make_donor(**settings):
        return editor.analyze(editor.edit(portrait, Edit(**settings)))

    def analyze_transfer(donor, attribute):
        return editor.analyze(render_transfer(editor, portrait, donor, [attribute]).astype(np.uint8))

    def measure_log_cheek_ratio(source):
        left, right = np.array_split(crop_cheeks(portrait, source.photo.pixels), 2, 1)
        return np.log(right.mean() / left.mean())

    def measure_mouth_opening(source):
        return np.ptp(source.faces[0].landmarks[[INNER_LIP_CONTOUR.upper[5], INNER_LIP_CONTOUR.lower[5]], 1])

    donor = make_donor(light_azimuth=70, absolute=True)
    original, expected, actual = map(measure_log_cheek_ratio, (portrait, donor, analyze_transfer(donor, "lighting")))
    assert actual - original > 0.6 * (expected - original) > 0

    donor = make_donor(yaw=20, roll=10)
    assert analyze_transfer(donor, "pose").faces[0].head.angles == pytest.approx(donor.faces[0].head.angles, abs=5)

    donor = make_donor(expression={"neutral": 1})
    original, expected, actual = map(measure_mouth_opening, (portrait, donor, analyze_transfer(donor, "expression")))
    assert abs(actual - expected) < 0.3 * (original - expected)


def test_hair_transfer_matches_donor_color_and_preserves_face(editor, portrait):
    detail = editor.detail(portrait)
    matrix = cv2.invertAffineTransform(detail.matte_layers.crop_transform.get_matrix(len(detail.masks)))
    hair_mask = warp_array(detail.masks[..., HAIR_MASK_CHANNEL].copy(), matrix, portrait.photo.size)
    pixels = portrait.photo.pixels
    donor_pixels = np.uint8(pixels * (1 - hair_mask[..., None] * (0.6, 0.65, 0.55)))
    result = render_transfer(editor, portrait, editor.analyze(donor_pixels), ["hair"])
    assert result[hair_mask > 0.95].mean(0) == pytest.approx(donor_pixels[hair_mask > 0.95].mean(0), abs=10)
    assert np.array_equal(crop_cheeks(portrait, result), crop_cheeks(portrait, pixels))


def test_hair_transfer_refuses_donor_with_little_hair(editor, portrait, donor):
    detail = editor.detail(donor)
    masks = detail.masks.copy()
    hair_mask = masks[..., HAIR_MASK_CHANNEL]
    row_areas = np.cumsum(hair_mask.sum(1))
    masks[row_areas > 0.004 * hair_mask.size, :, HAIR_MASK_CHANNEL] = 0  # about 700 px of the hair crop remain
    masks[..., PERSON_MASK_CHANNEL] = np.maximum(masks[..., HAIR_MASK_CHANNEL], masks[..., SKIN_MASK_CHANNEL])
    bald_donor = replace(donor, cache=replace(donor.cache, details={0: replace(detail, masks=masks)}))
    with pytest.raises(EditError, match="no hair to take"):
        editor.transfer(portrait, bald_donor, ["hair"])


def test_edited_transfer_preserves_input_portrait_and_other_faces(editor, pair, donor):
    portrait = editor.analyze(pair)
    result = np.asarray(editor.edit(editor.transfer(portrait, donor, face=1), Edit(yaw=10), face=1))
    assert np.array_equal(result[:, :500], np.asarray(pair)[:, :500]) and (result != np.asarray(pair)).any()
    assert np.array_equal(editor.edit(portrait, Edit()), pair)


def test_invalid_arguments_raise_descriptive_errors(editor, portrait, donor, no_face):
    with pytest.raises(EditError, match="did you mean 'lighting'"):
        editor.transfer(portrait, donor, ["light"])
    with pytest.raises(EditError, match="amount"):
        editor.transfer(portrait, donor, amount=float("nan"))
    with pytest.raises(NoFaceError, match="donor"):
        editor.transfer(portrait, editor.analyze(no_face))


def test_albedo_transfer_keeps_the_target_contrast(editor, portrait):
    pixels = portrait.photo.pixels.astype(np.float32)
    harsh_pixels = np.uint8((pixels + 0.5 * (pixels - cv2.GaussianBlur(pixels, (0, 0), 12))).clip(0, 255))
    result = render_transfer(editor, portrait, editor.analyze(harsh_pixels), ["albedo"])
    target_std, donor_std, result_std = (
        crop_cheeks(portrait, image - cv2.GaussianBlur(np.float32(image), (0, 0), 6)).std()
        for image in (pixels, harsh_pixels, result)
    )
    assert abs(result_std - target_std) < 0.5 * (donor_std - target_std)


def test_closed_donor_eyes_are_not_transferred(editor, portrait):
    donor = editor.analyze(editor.edit(portrait, Edit(expression={"blink": 1})))
    result = np.asarray(editor.edit(editor.transfer(portrait, donor, ["albedo"]), Edit(), refine=False), int)
    x, y = portrait.faces[0].landmarks[[iris[0] for iris in IRIS_INDICES], :2].astype(int).T
    assert np.abs(result[y, x] - portrait.photo.pixels[y, x]).max() < 30
