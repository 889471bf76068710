import cv2
import pytest

from mostgan.video.contrast_matching import ContrastMatcher


@pytest.fixture
def image(portrait):
    return portrait.photo.to_rgb()


def measure_detail(image, face):
    x, y, width, height = face.box
    center = image[y + height // 4 :, x + width // 4 :][: height // 2, : width // 2]
    return cv2.Laplacian(center, cv2.CV_32F).std()


def test_new_face_becomes_as_soft_as_the_clip_and_other_pixels_are_kept(image, portrait):
    face, pixels, original = portrait.faces[0], image.copy(), cv2.GaussianBlur(image, None, 4)
    x, y, width, height = face.box
    occluder_slices = slice(y, y + height // 5), slice(None)
    pixels[occluder_slices] = original[occluder_slices]
    ContrastMatcher().match_face(pixels, original, face, 0)
    assert measure_detail(pixels, face) < 0.6 * measure_detail(image, face)
    assert (pixels[occluder_slices][:-4] == original[occluder_slices][:-4]).all()
    assert (pixels[y + height + 10 :] == image[y + height + 10 :]).all()


def test_new_face_is_never_sharpened_towards_the_original(image, portrait):
    expected = cv2.GaussianBlur(image, None, 4)
    pixels = expected.copy()
    ContrastMatcher().match_face(pixels, image, portrait.faces[0], 0)
    assert (pixels == expected).all()
