import io
import struct
import zlib

import cv2
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageCms, ImageOps
from PIL.ExifTags import GPS, IFD
from PIL.ExifTags import Base as ExifTag

from mostgan import PhotoError, load_pages, save_image
from mostgan.io.image import detect_file_format, load_photo

SRGB_PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
TRANSPOSE_BY_ORIENTATION = {
    2: "FLIP_LEFT_RIGHT",
    3: "ROTATE_180",
    4: "FLIP_TOP_BOTTOM",
    5: "TRANSPOSE",
    6: "ROTATE_90",
    7: "TRANSVERSE",
    8: "ROTATE_270",
}


@pytest.fixture
def image(astronaut):
    return astronaut.crop((150, 40, 310, 168))


def compute_mean_error(photo, image):
    return np.abs(photo.pixels.astype(int) - np.asarray(image)).mean()


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tiff", "heic"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_format_and_orientation_loads_upright(image, tmp_path, suffix, orientation):
    stored = image.transpose(Image.Transpose[TRANSPOSE_BY_ORIENTATION[orientation]]) if orientation > 1 else image
    exif = Image.Exif()
    exif[ExifTag.Orientation] = orientation
    path = tmp_path / f"été 写真.{suffix}"
    stored.save(path, exif=exif.tobytes(), **({} if suffix == "tiff" else {"quality": 95}))
    assert compute_mean_error(load_photo(path), image) < 4


def test_format_is_detected_from_content(image, tmp_path):
    image.save(tmp_path / "png-content.jpg", "png")
    assert compute_mean_error(load_photo(tmp_path / "png-content.jpg"), image) == 0


@pytest.mark.parametrize(
    ("mode", "suffix"), [("L", "png"), ("P", "png"), ("CMYK", "tiff"), ("CMYK", "jpg"), ("1", "png")]
)
def test_other_modes_convert_to_rgb(image, tmp_path, mode, suffix):
    image.convert(mode).save(tmp_path / f"a.{suffix}")
    tolerance = 5 if suffix == "jpg" else 0.01
    assert compute_mean_error(load_photo(tmp_path / f"a.{suffix}"), image.convert(mode).convert("RGB")) < tolerance


@pytest.mark.parametrize("suffix", ["png", "tiff"])
@pytest.mark.parametrize("mode", ["L", "RGB"])
def test_16_bit_values_are_scaled_without_clipping(image, tmp_path, suffix, mode):
    pixels = np.asarray(image.convert(mode)).astype(np.uint16) * 257
    cv2.imwrite(str(tmp_path / f"a.{suffix}"), pixels[..., ::-1] if mode == "RGB" else pixels)
    assert compute_mean_error(load_photo(tmp_path / f"a.{suffix}"), image.convert(mode).convert("RGB")) == 0


def test_array_dtype_and_layout_do_not_change_pixels(image):
    pixels = np.asarray(image)
    for array in (pixels, pixels / 255, pixels.astype(np.uint16) * 257, np.asfortranarray(pixels)):
        assert compute_mean_error(load_photo(array), image) == 0


@pytest.mark.parametrize(
    "array", [np.zeros((3, 8, 8), "u1"), np.zeros((0, 8, 3), "u1"), np.full((8, 8), 200.0), np.zeros((8, 8), int)]
)
def test_ambiguous_arrays_are_rejected(array):
    with pytest.raises(PhotoError):
        load_photo(array)


def test_palette_transparency_becomes_alpha(image, tmp_path):
    palette = image.convert("P")
    palette.save(tmp_path / "a.png", transparency=palette.getpixel((0, 0)))
    alpha = load_photo(tmp_path / "a.png").pixels[..., 3]
    assert alpha[0, 0] == 0 and alpha.max() == 255


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp"])
def test_saving_keeps_icc_profile_and_strips_other_metadata(image, tmp_path, suffix):
    exif = Image.Exif()
    exif[ExifTag.Make] = "SecretCam"
    exif.get_ifd(IFD.GPSInfo)[GPS.GPSLatitudeRef] = "N"
    image.save(tmp_path / "in.jpg", exif=exif, icc_profile=SRGB_PROFILE, comment="SecretNote", xmp=b"SecretXmp")
    for name, result in (
        ("converted", load_photo(tmp_path / "in.jpg").to_pil_image()),
        ("original", Image.open(tmp_path / "in.jpg")),
    ):
        path = tmp_path / f"{name}.{suffix}"
        save_image(result, path)
        assert b"Secret" not in path.read_bytes()
        with Image.open(path) as saved:
            assert saved.info["icc_profile"] == SRGB_PROFILE and not saved.getexif()


@pytest.mark.parametrize("image_format", ["jpeg", "png", "webp", "tiff", "heif"])
def test_truncated_file_raises_error(image, tmp_path, image_format):
    buffer = io.BytesIO()
    image.save(buffer, image_format)
    (tmp_path / "truncated").write_bytes(buffer.getvalue()[: buffer.tell() // 2])
    with pytest.raises(PhotoError, match="damaged|not a readable"):
        load_photo(tmp_path / "truncated")


@pytest.mark.parametrize("side", [11_000, 60_000])
def test_too_many_pixels_are_rejected_from_header(tmp_path, side):
    def pack_chunk(name, body):
        return struct.pack(">I", len(body)) + name + body + struct.pack(">I", zlib.crc32(name + body))

    header = pack_chunk(b"IHDR", struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0))
    (tmp_path / "huge.png").write_bytes(b"\x89PNG\r\n\x1a\n" + header + pack_chunk(b"IDAT", b"junk"))
    with pytest.raises(PhotoError, match="120 megapixels"):
        load_photo(tmp_path / "huge.png")


def test_saving_rejects_overwrite_and_alpha_loss(image, tmp_path):
    (tmp_path / "a.png").write_text("existing")
    with pytest.raises(PhotoError, match="exists"):
        save_image(image, tmp_path / "a.png")
    image.putalpha(100)
    with pytest.raises(PhotoError, match="transparency"):
        save_image(image, tmp_path / "a.jpg")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["existing"]


@pytest.mark.parametrize("seed", range(24))
def test_random_lossless_file_loads_upright(seed, tmp_path):
    rng = np.random.default_rng(seed)
    pixels = rng.integers(1, 256, (*rng.integers(1, 40, 2), rng.choice([1, 3, 4])), np.uint8)
    image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
    exif = Image.Exif()
    exif[ExifTag.Orientation] = int(rng.integers(1, 9))
    image.save(tmp_path / "photo", rng.choice(["png", "webp"]), exif=exif, lossless=True)
    image.getexif()[ExifTag.Orientation] = exif[ExifTag.Orientation]
    expected = ImageOps.exif_transpose(image).convert("RGBA")
    assert np.array_equal(load_photo(tmp_path / "photo").to_pil_image().convert("RGBA"), expected)


@pytest.mark.parametrize("seed", range(24))
def test_corrupted_file_loads_or_raises_one_line_error(seed, astronaut, tmp_path):
    rng = np.random.default_rng(seed)
    path = tmp_path / "photo"
    astronaut.resize((48, 48)).save(path, ["png", "jpeg", "webp", "tiff", "gif", "bmp"][seed % 6])
    content = np.frombuffer(path.read_bytes(), np.uint8).copy()
    content[rng.integers(len(content) // rng.choice([1, 20]), size=3)] = rng.integers(256, size=3)
    path.write_bytes(content[: rng.integers(len(content)) if seed % 4 == 0 else None].tobytes())
    try:
        assert load_photo(path).pixels.shape[2] in (3, 4)
    except PhotoError as error:
        assert "\n" not in str(error)


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"restart_marker_rows": 1}])
def test_jpeg_loads_without_end_marker_but_not_without_pixels(options, image, tmp_path):
    path = tmp_path / "a.jpg"
    image.save(path, **options)
    content, expected = path.read_bytes(), load_photo(path).pixels
    for missing_byte_count in (1, 2):
        path.write_bytes(content[:-missing_byte_count])
        assert np.array_equal(load_photo(path).pixels, expected)
    for missing_byte_count in (8, 40, len(content) // 3):
        path.write_bytes(content[:-missing_byte_count])
        with pytest.raises(PhotoError, match="damaged"):
            load_photo(path)


def test_every_tiff_page_is_kept_and_thumbnails_are_dropped(image, tmp_path):
    first, second = np.asarray(image), np.random.default_rng(0).integers(65536, size=(20, 30, 3), dtype=np.uint16)
    with tifffile.TiffWriter(tmp_path / "in.tif") as writer:
        writer.write(first, iccprofile=SRGB_PROFILE, resolution=(300, 300))
        writer.write(first[::4, ::4], subfiletype=1)
        writer.write(second)
    results = [page.create_result_image(page.pixels) for page in load_pages(tmp_path / "in.tif")]
    save_image(results, tmp_path / "out.tif")
    saved = list(load_pages(tmp_path / "out.tif"))
    assert [(page.icc_profile, page.metadata.dpi) for page in saved] == [(SRGB_PROFILE, (300, 300)), (None, None)]
    assert np.array_equal(saved[0].pixels, first) and np.array_equal(saved[1].pixels_16, second)
    with pytest.raises(PhotoError, match="2 pages"):
        save_image(results, tmp_path / "out.png")
    assert not (tmp_path / "out.png").exists()


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_pages_of_lzw_tiff_load(dtype, tmp_path):
    pages = np.random.default_rng(0).integers(np.iinfo(dtype).max, size=(3, 20, 30, 3), dtype=dtype)
    cv2.imwritemulti(str(tmp_path / "in.tif"), list(pages[..., ::-1]))
    loaded = [page.pixels if dtype is np.uint8 else page.pixels_16 for page in load_pages(tmp_path / "in.tif")]
    assert np.array_equal(loaded, pages)


@pytest.mark.parametrize("file_format", ["png", "jpeg", "webp", "tiff", "heif", "avif", "bmp", "gif"])
def test_every_readable_format_can_be_written(file_format, image, tmp_path):
    save_image([image], tmp_path / "photo", file_format=file_format)
    assert detect_file_format(tmp_path / "photo") == file_format
    (page,) = load_pages(tmp_path / "photo")
    assert compute_mean_error(page, image) < 4 and load_photo(page) is page


@pytest.mark.parametrize("suffix", ["png", "tif"])
@pytest.mark.parametrize("seed", range(12))
def test_corrupted_16_bit_file_loads_or_raises_one_line_error(suffix, seed, tmp_path):
    rng, path = np.random.default_rng(seed), tmp_path / f"a.{suffix}"
    photo = load_photo(rng.integers(65536, size=(8, 8, 3), dtype=np.uint16))
    save_image(photo.create_result_image(photo.pixels), path)
    content = np.frombuffer(path.read_bytes(), np.uint8).copy()
    content[rng.integers(len(content), size=3)] = rng.integers(256, size=3)
    path.write_bytes(content.tobytes())
    try:
        assert all(page.pixels.shape[2] in (3, 4) for page in load_pages(path))
    except PhotoError as error:
        assert "\n" not in str(error)
