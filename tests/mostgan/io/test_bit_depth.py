"""16-bit sources: decoding, exact output outside an edit, and no low bits inside an anonymized face."""

import struct

import cv2
import numpy as np
import pillow_heif
import pytest
import tifffile
from PIL import Image, ImageCms, ImageOps
from PIL.ExifTags import Base as ExifTag

from mostgan import save_image
from mostgan.io.image import load_photo

SRGB_PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()


def create_pixels(channel_count=3):
    return np.random.default_rng(0).integers(300, 65536, (60, 80, channel_count), np.uint16)


def swap_red_and_blue(pixels):
    return pixels[..., [2, 1, 0, 3][: pixels.shape[2]]]


def save_and_read(image, path):
    save_image(image, path, overwrite=True)
    return swap_red_and_blue(cv2.imread(str(path), cv2.IMREAD_UNCHANGED))


@pytest.mark.parametrize("input_suffix", ["png", "tif"])
@pytest.mark.parametrize("output_suffix", ["png", "tif"])
@pytest.mark.parametrize("channel_count", [1, 3, 4])
def test_output_is_exact_outside_the_edit(input_suffix, output_suffix, channel_count, tmp_path):
    source, path = create_pixels(channel_count), tmp_path / f"in.{input_suffix}"
    cv2.imwrite(str(path), source if channel_count == 1 else swap_red_and_blue(source))
    photo = load_photo(path)
    edited = photo.pixels.copy()
    edited[10:20, 30:40] = 0
    expected = source.repeat(3, 2) if channel_count == 1 else source.copy()
    expected[10:20, 30:40] = 0
    result = photo.create_result_image(edited)
    assert np.array_equal(result, edited) and result == result.copy()
    assert np.array_equal(save_and_read(result, tmp_path / f"out.{output_suffix}"), expected)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("layout", ["contig", "separate"])
def test_tiff_layouts_load_upright(orientation, layout, tmp_path):
    source, path = create_pixels(), tmp_path / "in.tif"
    stored = source if layout == "contig" else source.transpose(2, 0, 1)
    tags = [(ExifTag.Orientation, "H", 1, orientation)]
    tifffile.imwrite(path, stored, photometric="rgb", planarconfig=layout, byteorder=">", extratags=tags)
    expected = Image.fromarray(source[..., 0])
    expected.getexif()[ExifTag.Orientation] = orientation
    assert np.array_equal(load_photo(path).pixels_16[..., 0], ImageOps.exif_transpose(expected))


def test_premultiplied_tiff_gets_straight_alpha(tmp_path):
    source = np.full((4, 4, 4), (1000, 2000, 3000, 13107), np.uint16)
    tifffile.imwrite(tmp_path / "in.tif", source, photometric="rgb", extrasamples=["assocalpha"])
    assert load_photo(tmp_path / "in.tif").pixels_16[0, 0].tolist() == [5000, 10000, 15000, 13107]


def test_white_is_zero_tiff_is_inverted(tmp_path):
    tifffile.imwrite(tmp_path / "in.tif", np.full((4, 4), 535, np.uint16), photometric="miniswhite")
    assert (load_photo(tmp_path / "in.tif").pixels_16 == 65000).all()


def test_12_bit_tiff_spans_the_full_range(tmp_path):
    path = tmp_path / "in.tif"
    tifffile.imwrite(path, np.uint8([[0xFF, 0xF8, 0x00]]))  # the packed samples 4095 and 2048
    content = bytearray(path.read_bytes())
    with tifffile.TiffFile(path) as tiff_file:
        for name, value in ("ImageWidth", 2), ("BitsPerSample", 12):
            struct.pack_into("<H", content, tiff_file.pages[0].tags[name].valueoffset, value)
    path.write_bytes(content)
    photo = load_photo(path)
    assert photo.pixels[0, :, 0].tolist() == [255, 128] and photo.pixels_16[0, :, 0].tolist() == [65535, 32776]


def test_10_bit_heic_keeps_its_depth(tmp_path):
    source = np.full((64, 64, 3), 513 << 6, np.uint16)
    pillow_heif.from_bytes("RGB;16", (64, 64), source.tobytes()).save(tmp_path / "in.heic", quality=-1)
    assert (load_photo(tmp_path / "in.heic").pixels_16 >> 6 == 513).all()


@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_anonymized_face_keeps_no_low_bits(suffix, tmp_path):
    source = create_pixels()
    tifffile.imwrite(tmp_path / "in.tif", source, iccprofile=SRGB_PROFILE)
    photo = load_photo(tmp_path / "in.tif").strip_private_data()
    pixels = photo.pixels.copy()
    pixels[10:40, 10:40] = 0
    for unchanged in np.s_[15:35, 15:35], np.s_[10:15, 20:23]:  # a hole, and a gap that connects it to the outside
        pixels[unchanged] = photo.pixels[unchanged]
    expected = source.copy()
    for face in np.s_[10:40, 10:40], np.s_[0:15, 60:80]:  # no 8-bit value changes in the second face
        expected[face] = pixels[face].astype(np.uint16) * 257
    result = photo.create_anonymized_image(pixels, [(60, -5, 20, 20)])
    assert np.array_equal(save_and_read(result, tmp_path / f"out.{suffix}"), expected)
    assert np.array_equal(load_photo(result).pixels_16, expected)


def test_stripping_erases_low_bits_under_transparent_pixels():
    source = create_pixels(4)
    source[:10, :, 3] = 100  # rounds to 0
    stripped = load_photo(source).strip_private_data().pixels_16
    assert not stripped[:10].any() and np.array_equal(stripped[10:], source[10:])


def test_later_changes_to_a_result_are_saved(tmp_path):
    photo = load_photo(create_pixels())
    result = photo.create_result_image(photo.pixels.copy()).copy()
    result.paste((0, 0, 0), (0, 0, 80, 10))
    saved = save_and_read(result, tmp_path / "out.png")
    assert not saved[:10].any() and np.array_equal(saved[10:], photo.pixels_16[10:])
    cropped = result.crop((0, 0, 30, 30))
    assert np.array_equal(save_and_read(cropped, tmp_path / "out.png"), cropped)
