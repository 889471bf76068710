"""The metadata that edits and anonymization keep and drop."""

import struct

import numpy as np
import pytest
from PIL import Image, ImageCms
from PIL.ExifTags import GPS, IFD
from PIL.ExifTags import Base as ExifTag

from mostgan import save_image
from mostgan.io.image import Photo, load_photo
from mostgan.io.metadata import Metadata

SRGB_PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
COPYRIGHT = "© Zoë".encode()
CAPTURE_DATE = b"2020:01:02 03:04:05"
OUTPUTS = [("jpg", 8), ("webp", 8), ("png", 8), ("png", 16), ("tif", 8), ("tif", 16)]


@pytest.fixture
def image(astronaut):
    return astronaut.resize((48, 32))


def load_tagged_photo(image, path, bit_depth):
    exif = Image.Exif()
    exif.update({ExifTag.Make: "SecretCam", ExifTag.Copyright: COPYRIGHT})
    exif[IFD.Exif] = {ExifTag.DateTimeOriginal: CAPTURE_DATE, ExifTag.BodySerialNumber: "SecretSerial"}
    exif[IFD.GPSInfo] = {GPS.GPSMapDatum: "SecretLocation"}
    image.save(path, exif=exif, dpi=(300, 150), icc_profile=SRGB_PROFILE, xmp=b"SecretXmp")
    photo = load_photo(path)
    pixels_16 = photo.pixels.astype(np.uint16) * 257 if bit_depth == 16 else None
    return Photo(photo.pixels, photo.icc_profile, photo.metadata, pixels_16)


@pytest.mark.parametrize(("suffix", "bit_depth"), OUTPUTS)
def test_edit_keeps_density_copyright_and_capture_date(suffix, bit_depth, image, tmp_path):
    photo, path = load_tagged_photo(image, tmp_path / "in.jpg", bit_depth), tmp_path / f"out.{suffix}"
    save_image(photo.create_result_image(photo.pixels), path)
    saved = load_photo(path)
    assert saved.metadata.dpi == pytest.approx((300, 150), abs=0.02) and saved.icc_profile == SRGB_PROFILE
    assert (saved.metadata.copyright, saved.metadata.capture_date) == (COPYRIGHT, CAPTURE_DATE)
    assert (saved.pixels_16 is not None) == (bit_depth == 16)
    assert b"Secret" not in path.read_bytes() and b"digitalsourcetype" in Image.open(path).info["xmp"]


@pytest.mark.parametrize(("suffix", "bit_depth"), OUTPUTS)
def test_anonymization_keeps_only_density(suffix, bit_depth, image, tmp_path):
    photo = load_tagged_photo(image, tmp_path / "in.jpg", bit_depth).strip_private_data()
    path = tmp_path / f"out.{suffix}"
    save_image(photo.create_anonymized_image(photo.pixels, []), path)
    saved = load_photo(path)
    assert saved.metadata.dpi == pytest.approx((300, 150), abs=0.02) and saved.icc_profile is None
    assert not any(text in path.read_bytes() for text in (b"Secret", COPYRIGHT, CAPTURE_DATE))


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif"])
def test_missing_density_is_not_invented(suffix, image, tmp_path):
    exif = Image.Exif()
    exif[ExifTag.Make] = "Camera"
    image.save(tmp_path / f"in.{suffix}", exif=exif)
    photo = load_photo(tmp_path / f"in.{suffix}")
    save_image(photo.create_result_image(photo.pixels), tmp_path / f"out.{suffix}")
    assert photo.metadata == load_photo(tmp_path / f"out.{suffix}").metadata == Metadata()


@pytest.mark.parametrize("tag", [ExifTag.XResolution, ExifTag.ResolutionUnit, ExifTag.Copyright, IFD.Exif, IFD.GPSInfo])
@pytest.mark.parametrize(("tag_type", "value"), [(2, b"72\0"), (2, b"xy\0"), (1, b"\xff\xff\xff"), (7, b"\0\0\0")])
@pytest.mark.parametrize("suffix", ["jpg", "png", "webp"])
def test_exif_tag_of_the_wrong_type_loads_upright(tag, tag_type, value, suffix, image, tmp_path):
    entries = struct.pack("<HHII", ExifTag.Orientation, 3, 1, 6) + struct.pack("<HHI4s", tag, tag_type, 3, value)
    image.save(tmp_path / f"in.{suffix}", exif=b"Exif\0\0II*\0\x08\0\0\0\x02\0" + entries + bytes(4))
    photo = load_photo(tmp_path / f"in.{suffix}")
    assert photo.size == image.size[::-1]
    save_image(photo.create_result_image(photo.pixels), tmp_path / "out.jpg")


def test_density_rotates_with_the_pixels(image, tmp_path):
    exif = Image.Exif()
    exif[ExifTag.Orientation] = 6
    image.save(tmp_path / "in.jpg", exif=exif, dpi=(300, 150))
    assert load_photo(tmp_path / "in.jpg").metadata.dpi == (150, 300)


def test_copyright_is_read_from_xmp(image, tmp_path):
    rights = b'<x xmlns:dc="http://purl.org/dc/elements/1.1/"><dc:rights><Alt><li>%s</li></Alt></dc:rights></x>'
    image.save(tmp_path / "in.jpg", xmp=rights % COPYRIGHT)
    assert load_photo(tmp_path / "in.jpg").metadata.copyright == COPYRIGHT
