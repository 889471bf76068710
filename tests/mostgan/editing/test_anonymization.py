import io
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image, ImageCms, ImageDraw
from PIL.ExifTags import Base as ExifTag

from mostgan import Crowd, EditError, NoFaceError, save_image
from mostgan.core.landmark_indices import (
    BROW_INDICES,
    CHIN_INDEX,
    EYE_CONTOURS,
    INNER_LIP_CONTOUR,
    IRIS_INDICES,
    NOSE_TIP_INDEX,
    OUTER_LIP_CONTOUR,
)
from mostgan.editing.anonymization.anonymize import choose_replacements
from mostgan.editing.anonymization.leak_check import cover_exposed_faces
from mostgan.editing.anonymization.targets import classify_candidate
from mostgan.imaging.crop import rasterize_convex_hull
from mostgan.imaging.masks import compute_distance_transform
from mostgan.io.image import Photo
from mostgan.io.provenance import build_xmp_packet
from mostgan.perception.box_overlap import compute_box_centers, compute_iou
from tests.mostgan.helpers import compute_abs_difference


@pytest.fixture(scope="module")
def crowd(editor, closeup):
    return editor.search(closeup)


def crop_box_center(box, image):
    x, y, width, height = box
    return np.asarray(image)[y + height // 4 : y + 3 * height // 4, x + width // 4 : x + 3 * width // 4].astype(int)


def is_uniform(pixels):
    return (pixels == pixels[0, 0]).all()


def test_replacement_preserves_pose_expression_and_background(editor, crowd, portrait, stranger):
    (replacement,) = editor.analyze(stranger).faces
    (original,) = portrait.faces
    assert crowd.summary() == "1 face: 1 replaced"
    assert replacement.head.angles == pytest.approx(original.head.angles, abs=6)
    lip_indices = INNER_LIP_CONTOUR.loop
    assert np.ptp(replacement.landmarks[lip_indices, 1]) > 0.6 * np.ptp(original.landmarks[lip_indices, 1])
    difference = compute_abs_difference(stranger, portrait.photo.pixels)
    assert difference[:, :40].max() == 0 and crop_box_center(original.box, difference).mean() > 8


def test_rimless_sunglasses_are_removed(editor, closeup, portrait, monkeypatch):
    monkeypatch.setattr("mostgan.editing.anonymization.anonymize.draw_glasses", lambda *_: None)  # new ones hide a leak
    lens_mask = Image.new("1", closeup.size)
    for x, y in portrait.faces[0].landmarks[[iris[0] for iris in IRIS_INDICES], :2]:
        ImageDraw.Draw(lens_mask).ellipse((x - 35, y - 20, x + 35, y + 34), 1)
    result = editor.anonymize(Image.composite(Image.new("RGB", closeup.size, (10, 40, 20)), closeup, lens_mask), 1)
    landmarks = editor.analyze(result).faces[0].landmarks / 512
    # The sampled irises may be green.
    is_eye = np.logical_or(*(rasterize_convex_hull(landmarks[eye.loop], 512) for eye in EYE_CONTOURS))
    red, green, _ = np.asarray(result)[np.asarray(lens_mask) & ~is_eye].T.astype(int)
    assert (green > red + 8).mean() < 0.005 and np.median(red) > 110


def test_result_is_deterministic_only_with_seed(editor, crowd, stranger):
    assert np.array_equal(editor.anonymize(crowd, 1), stranger)
    results = [editor.anonymize(crowd), editor.anonymize(crowd), editor.anonymize(crowd, 1, new_light=True)]
    assert len({image.tobytes() for image in [stranger, *results]}) == 4
    with pytest.raises(EditError, match="seed"):
        editor.anonymize(crowd, -1)


@pytest.mark.parametrize("mask_values", [None, (0, 1, 1), (0, 0, 0)], ids=["predicted", "all hair", "all background"])
def test_no_detail_leaks_for_any_segmentation(editor, crowd, monkeypatch, mask_values):
    """A high-frequency pattern that is added to the face after detection must not reach the result."""
    # The pattern could change which identity is selected, and the results would then differ without any leak.
    with torch.no_grad():
        pseudonym = choose_replacements(crowd, editor.models, 3, {}, ())[0].pseudonym
    monkeypatch.setattr("mostgan.editing.anonymization.anonymize.choose_pseudonym", lambda *_: pseudonym)
    landmarks = crowd.faces[0].face.landmarks
    if mask_values:
        masks = np.tile(np.float32(mask_values), (320, 320, 1))
        monkeypatch.setattr(editor.models.segmentation_network, "predict_masks", lambda *_: masks.copy())
    else:
        landmarks = landmarks[[*OUTER_LIP_CONTOUR.loop, *BROW_INDICES[0], *BROW_INDICES[1], CHIN_INDEX]]
    is_face = rasterize_convex_hull(landmarks / 512, 512)
    pattern = np.random.default_rng(0).choice([-12, 12], (512, 512, 1)) * is_face[..., None]

    def anonymize_with_offsets(offsets):
        photo = Photo(np.uint8((crowd.photo.pixels + offsets).clip(0, 255)))
        return np.asarray(editor.anonymize(Crowd(photo, crowd.faces, ()), 3), float)

    difference = anonymize_with_offsets(pattern) - anonymize_with_offsets(-pattern)
    gradient = np.abs(np.diff(difference, axis=1)).mean(2)
    assert np.percentile(gradient[is_face[:, 1:]], 99.5) < 4  # the pattern's gradient is 48


def test_faces_are_anonymized_at_any_scale_and_rotation(editor, astronaut):
    head = astronaut.crop((140, 20, 310, 220))
    photo = Image.new("RGB", (2600, 1400), (170, 165, 150))
    boxes = []
    for left, top, scale, degrees in [
        (100, 100, 3, 0),
        (1000, 890, 0.19, 0),
        (2400, 60, 0.4, 0),
        (1300, 200, 3, 90),
        (2000, 700, 3, 180),
    ]:
        patch = head.resize((round(170 * scale), round(200 * scale)), Image.Resampling.LANCZOS)
        patch = patch.rotate(degrees, expand=True)
        photo.paste(patch, (left, top))
        radius, side = round(40 * scale), round(80 * scale)
        boxes.append((left + patch.width // 2 - radius, top + patch.height // 2 - radius, side, side))
    result = editor.anonymize(photo, 0)
    assert all(np.abs(crop_box_center(box, result) - crop_box_center(box, photo)).mean() > 6 for box in boxes)


@pytest.mark.parametrize("column_step", [1, -1])
def test_face_that_the_border_cuts_in_half_is_anonymized(editor, portrait, column_step):
    nose, eye = portrait.faces[0].landmarks[[NOSE_TIP_INDEX, IRIS_INDICES[1][0]], :2].round().astype(int)
    photo = np.full((600, 900, 3), 170, np.uint8)
    photo[:512, : 512 - nose[0]] = portrait.photo.pixels[:, nose[0] :]
    result = np.asarray(editor.anonymize(photo[:, ::column_step], 0))[:, ::column_step]
    difference = compute_abs_difference(result, photo)[eye[1] : nose[1], : abs(eye[0] - nose[0]) + 10]
    assert difference.any(2).mean() > 0.98 and difference.mean() > 8


def test_faces_can_be_excluded_and_added(editor, pair):
    crowd = editor.search(pair)
    assert crowd.summary([1]) == "2 faces: 1 replaced, 1 spared"
    result = np.asarray(editor.anonymize(crowd, 0, spare=[1]))
    assert np.array_equal(result[:, 600:], np.asarray(pair)[:, 600:])
    added_target = editor.add_face(Crowd(crowd.photo, (), ()), 790, 300).faces[0]
    assert added_target.face is not None and np.abs(np.subtract(added_target.box, crowd.faces[1].box)).max() < 35
    result = np.asarray(editor.anonymize(editor.add_face(crowd, 512, 50), 0))
    assert is_uniform(result[40:60, 502:522]) and not is_uniform(np.asarray(pair)[40:60, 502:522])
    with pytest.raises(NoFaceError, match="no face 5"):
        editor.anonymize(crowd, spare=[5])


@pytest.mark.parametrize(("mode", "action"), [("cover", "covered"), ("blur", "blurred")])
def test_redaction_modes_remove_detail_around_every_feature(editor, crowd, mode, action):
    assert crowd.summary(mode=mode) == f"1 face: 1 {action}"
    result = np.asarray(editor.anonymize(crowd, mode=mode), int)
    feature_indices = [*OUTER_LIP_CONTOUR.loop, *BROW_INDICES[0], *BROW_INDICES[1]]
    is_feature = rasterize_convex_hull(crowd.faces[0].face.landmarks[feature_indices] / 512, 512)
    assert np.abs(np.diff(result, axis=1))[is_feature[:, 1:]].max() <= (3 if mode == "blur" else 0)
    assert np.array_equal(result[:, :80], crowd.photo.pixels[:, :80])
    assert np.array_equal(editor.anonymize(crowd, spare=[0], mode=mode), crowd.photo.pixels)


def test_unknown_mode_raises_error(editor, crowd):
    with pytest.raises(EditError, match="unknown mode 'pixelate'"):
        editor.anonymize(crowd, mode="pixelate")


def test_added_boxes_become_targets_unless_already_detected(editor, crowd):
    face_box = crowd.faces[0].box
    extended = editor.add_boxes(crowd, [face_box, (-10, 400, 60, 60)])
    assert extended.list_actions() == ["replaced", "covered"]
    assert extended.faces[1].box == (-10, 400, 60, 60)
    assert editor.add_boxes(Crowd(crowd.photo, (), ()), [face_box]).list_actions() == ["replaced"]


@pytest.mark.parametrize("box", [(600, 0, 9, 9), (5, 5, 0, 9), (5, 5, 9), (5, 5, 9, float("nan")), (0, 0, 1e9, 1e9)])
def test_invalid_box_raises_error(editor, crowd, box):
    with pytest.raises(EditError, match="box"):
        editor.add_boxes(crowd, [box])


def test_image_without_faces_raises_error(editor):
    with pytest.raises(NoFaceError, match="NOT anonymized"):
        editor.anonymize(Image.linear_gradient("L"))


def test_metadata_and_transparent_pixels_are_erased(editor, closeup, tmp_path):
    photo = Image.new("RGBA", (1024, 512))
    photo.paste(closeup, (0, 0))
    photo.paste(closeup, (512, 0))
    photo.putalpha(Image.fromarray(np.uint8(255 * (np.arange(1024) < 512)) * np.ones((512, 1), np.uint8)))
    exif = Image.Exif()
    exif[ExifTag.Make] = "SecretCam"
    icc_profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    photo.save(tmp_path / "in.png", exif=exif.tobytes(), icc_profile=icc_profile)
    save_image(editor.anonymize(tmp_path / "in.png", 0), tmp_path / "out.png")
    content = (tmp_path / "out.png").read_bytes()
    result = Image.open(io.BytesIO(content))
    xmp_packet = build_xmp_packet(result)
    assert b"SecretCam" not in content and set(result.info.values()) == {xmp_packet, xmp_packet.decode()}
    assert not np.asarray(result)[:, 520:].any()


def test_one_seed_gives_different_identities_in_different_photos(editor, closeup):
    other_photo = closeup.copy()
    other_photo.putpixel((0, 0), (0, 0, 0))
    first, repeated, other = (
        np.asarray(editor.anonymize(photo, 5), float) for photo in (closeup, closeup, other_photo)
    )
    assert np.array_equal(first, repeated) and np.abs(first - other)[170:320, 180:320].mean() > 5


@torch.no_grad()
def test_inconsistent_fit_is_covered_instead_of_replaced(editor, closeup):
    candidate, encoder = editor.search(closeup).faces[0].candidate, editor.models.face_encoder
    assert classify_candidate(encoder, np.asarray(closeup), candidate).face
    assert not classify_candidate(encoder, np.asarray(closeup), replace(candidate, mirror_error=0.05)).face


def test_small_face_at_the_lowest_alpha_is_anonymized(editor, closeup):
    photo = Image.new("RGBA", (1400, 1000), (90, 120, 60, 255))
    face = closeup.resize((52, 52))
    face.putalpha(1)
    photo.paste(face, (600, 400))
    result, center = np.asarray(editor.anonymize(photo, 0)), np.s_[419:431, 620:630, :3]
    assert (result[center] != np.asarray(photo)[center]).any(2).mean() > 0.9


def test_face_in_a_dark_photo_is_found(editor, astronaut):
    photo = astronaut.resize((256, 256))
    dark_photo = (0.02 * np.asarray(photo)).round().astype(np.uint8)
    boxes = np.array([target.box for target in editor.search(dark_photo).faces], float)
    assert compute_iou(boxes, np.array([editor.analyze(photo).faces[0].box], float)).max() > 0.5


def test_example_photo_has_one_target(editor, astronaut):
    assert editor.search(astronaut).summary() == "1 face: 1 replaced"


@pytest.mark.parametrize("box", [(195, 175, 315, 335), (100, 262, 412, 512)], ids=["close-up", "lower half"])
def test_cropped_face_is_replaced(editor, closeup, box):
    photo = closeup.crop(box)
    assert editor.search(photo.resize((3 * photo.width, 3 * photo.height))).summary() == "1 face: 1 replaced"


@pytest.mark.parametrize("gain, opacity", [(0.035, 1), (1, 0.25)], ids=["dark", "reflection"])
def test_faint_face_in_a_bright_photo_is_found(editor, closeup, gain, opacity):
    photo = np.tile(np.linspace(90, 230, 700)[:, None], (500, 1, 3))
    photo[100:356, 200:456] += opacity * (gain * np.asarray(closeup.resize((256, 256))) - photo[100:356, 200:456])
    (target,) = editor.search(photo.round().astype(np.uint8)).faces
    assert compute_box_centers(np.array(target.box)) == pytest.approx((324, 220), abs=14)


def test_face_that_keeps_its_mouth_is_covered(editor, crowd, stranger):
    is_mouth = (
        compute_distance_transform(
            rasterize_convex_hull(crowd.faces[0].face.landmarks[OUTER_LIP_CONTOUR.loop] / 512, 512)
        )
        < 25
    )
    pixels = np.where(is_mouth[..., None], crowd.photo.pixels, stranger)
    leaked = pixels.copy()
    cover_exposed_faces(pixels, crowd, [0], editor.detector, editor.models)
    assert np.array_equal(pixels, leaked)
    cover_exposed_faces(pixels, crowd, [], editor.detector, editor.models)
    assert is_uniform(crop_box_center(crowd.faces[0].box, pixels)) and not is_uniform(
        crop_box_center(crowd.faces[0].box, leaked)
    )


def test_bangs_over_the_brows_are_kept(editor, crowd, monkeypatch):
    face, pixels = crowd.faces[0].face, crowd.photo.pixels.copy()
    brow_y = int(face.landmarks[BROW_INDICES[0] + BROW_INDICES[1], 1].mean())
    pixels[: brow_y + 2] = 20

    def predict_masks(image, crop_transform):
        is_hair = crop_transform.crop_image(image, 320).max(2) < 25
        return np.dstack([~is_hair, is_hair, np.ones_like(is_hair)]).astype(np.float32)

    monkeypatch.setattr(editor.models.segmentation_network, "predict_masks", predict_masks)
    monkeypatch.setattr("mostgan.editing.anonymization.face_observation.find_occluders", lambda *_: None)
    result = np.asarray(editor.anonymize(Crowd(Photo(pixels), crowd.faces, ()), 3, refine=False))
    x = int(face.landmarks[NOSE_TIP_INDEX, 0])
    assert np.median(result[brow_y - 16 : brow_y - 8, x - 40 : x + 40]) < 40


def test_face_that_the_second_search_covers_is_reported_as_covered(editor, crowd, stranger, monkeypatch, tmp_path):
    monkeypatch.setattr("mostgan.editor.anonymization.replace_faces", lambda *_: crowd.photo.pixels.copy())
    result = editor.anonymize(crowd, 0)
    assert crowd.summary(result=result) == "1 face: 1 covered" and crowd.list_actions(result=stranger) == ["replaced"]
    save_image(result, tmp_path / "out.png")
    assert b"covered" not in (tmp_path / "out.png").read_bytes()
