"""Decode the pixels of an image, upright and at full bit depth."""

import io
import os
from pathlib import Path

import cv2
import numpy as np
import pillow_heif
import tifffile
from PIL import Image, JpegImagePlugin, PngImagePlugin, TiffImagePlugin
from PIL.ExifTags import Base as ExifTag

from mostgan.io.bit_depth import convert_to_uint8, is_uint16, restore_pixels_16, scale_to_uint16, transfer_low_bits
from mostgan.io.color_profiles import convert_icc_to_srgb, get_icc_color_space

ImagePath = str | os.PathLike[str]

#: For each EXIF orientation: whether to transpose, then the step along rows and along columns.
_ORIENTATION_STEPS = {
    2: (False, 1, -1),
    3: (False, -1, -1),
    4: (False, -1, 1),
    5: (True, 1, 1),
    6: (True, 1, -1),
    7: (True, -1, -1),
    8: (True, -1, 1),
}
_JPEG_END_MARKER = b"\xff\xd9"
_JPEG_PADDINGS = (b"\x00" * 16, b"\xa5" * 16)  # longer than the lookahead of libjpeg's entropy decoder


def decode_pixels(image: Image.Image, orientation: object, path: ImagePath | None) -> np.ndarray:
    """Return the current page of `image` upright, as (H, W, 3 or 4) uint8 or uint16 with straight alpha.

    Pillow has no 16-bit color mode, so other libraries decode such pixels from `path`, the file of `image`.
    """
    if isinstance(image, TiffImagePlugin.TiffImageFile):
        pixels = _decode_tiff_16(image, orientation, path) if path else None
        return _decode_with_pillow(image) if pixels is None else pixels  # Pillow applies a TIFF's orientation
    if path and isinstance(image, PngImagePlugin.PngImageFile) and _has_16_bit_color(path):
        pixels = _decode_with_opencv(path, 0)
    elif path and image.format == "HEIF" and image.info["bit_depth"] > 8:
        heif_file = pillow_heif.open_heif(path, convert_hdr_to_8bit=False, hdr_to_16bit=False)
        pixels = expand_gray_to_rgb(scale_to_uint16(np.asarray(heif_file), image.info["bit_depth"]))
    elif path and isinstance(image, JpegImagePlugin.JpegImageFile):
        pixels = _decode_with_pillow(_load_jpeg(image, path))
    else:
        pixels = _decode_with_pillow(image)
    return _apply_orientation(pixels, orientation)


def expand_gray_to_rgb(array: np.ndarray) -> np.ndarray:
    """Return `array`, (H, W) or (H, W, 1 to 4), as (H, W, 3 or 4)."""
    array = np.atleast_3d(array)
    return array if array.shape[2] >= 3 else array[..., [0, 0, *range(array.shape[2])]]


def _apply_orientation(pixels: np.ndarray, orientation: object) -> np.ndarray:
    """Replace `ImageOps.exif_transpose`, which takes no 16-bit color, and fails to rewrite a tag of the wrong type."""
    if not isinstance(orientation, int) or orientation not in _ORIENTATION_STEPS:
        return pixels
    is_transposed, row_step, column_step = _ORIENTATION_STEPS[orientation]
    return (pixels.swapaxes(0, 1) if is_transposed else pixels)[::row_step, ::column_step]


def _decode_with_pillow(image: Image.Image) -> np.ndarray:
    if (pixels_16 := restore_pixels_16(image)) is not None:
        return pixels_16
    if image.mode.startswith(("I", "F")):  # Pillow's conversion clips these instead of scaling
        pixels = _decode_deep_gray(image)
    else:
        pixels = np.array(image.convert("RGBA" if image.has_transparency_data else "RGB"))
    # A CMYK or gray profile cannot describe an RGB result, so it is applied instead of kept.
    profile = image.info.get("icc_profile") or b""
    color_space = get_icc_color_space(profile)
    if color_space == image.mode == "CMYK":
        return np.array(convert_icc_to_srgb(image, profile, "RGB"))
    if color_space == "GRAY" and image.mode != "1" and Image.getmodebase(image.mode) == "L":
        gray = Image.fromarray(convert_to_uint8(pixels[..., 0]))
        srgb = np.asarray(convert_icc_to_srgb(gray, profile, "RGB"))
        pixels[..., :3] = transfer_low_bits(pixels[..., :3], srgb) if is_uint16(pixels) else srgb
    return pixels


def _decode_deep_gray(image: Image.Image) -> np.ndarray:
    """Return (H, W, 3 or 4): uint16 for a 12-bit or 16-bit gray `image`, and uint8 for a floating-point one."""
    gray = np.asarray(image)
    if not is_uint16(gray):
        return expand_gray_to_rgb(convert_to_uint8(gray))
    if isinstance(image, TiffImagePlugin.TiffImageFile):  # Pillow neither scales nor inverts these
        gray = scale_to_uint16(gray, image.tag_v2[ExifTag.BitsPerSample][0])
        if image.tag_v2.get(ExifTag.PhotometricInterpretation) == tifffile.PHOTOMETRIC.MINISWHITE:
            gray = ~gray
    elif "transparency" in image.info:
        gray = np.dstack([gray, np.where(gray == image.info["transparency"], 0, np.iinfo(np.uint16).max)])
    return expand_gray_to_rgb(gray.astype(np.uint16))


def _has_16_bit_color(path: ImagePath) -> bool:
    """Return whether the PNG at `path` has 16-bit color. Pillow states it only until the pixels are loaded."""
    with Image.open(path) as image:
        return image.mode in ("RGB", "RGBA") and str(image.tile[0].args).endswith(";16B")


def _decode_with_opencv(path: ImagePath, page_index: int) -> np.ndarray:
    content = np.memmap(path, mode="r")
    is_decoded, pages = cv2.imdecodemulti(content, cv2.IMREAD_UNCHANGED, range=(page_index, page_index + 1))
    if not is_decoded:
        raise ValueError("its 16-bit pixels cannot be decoded")
    return cv2.cvtColor(pages[0], cv2.COLOR_BGRA2RGBA if pages[0].shape[2] == 4 else cv2.COLOR_BGR2RGB)


def _decode_tiff_16(image: TiffImagePlugin.TiffImageFile, orientation: object, path: ImagePath) -> np.ndarray | None:
    """Return the current page upright if it has 16-bit color, or None to leave it to Pillow."""
    if image.mode not in ("RGB", "RGBA") or image.tag_v2[ExifTag.BitsPerSample][0] != 16:
        return None
    is_planar = image.tag_v2.get(ExifTag.PlanarConfiguration) == tifffile.PLANARCONFIG.SEPARATE
    if image.tag_v2.get(ExifTag.Compression, tifffile.COMPRESSION.NONE) in tifffile.TIFF.DECOMPRESSORS:
        with tifffile.TiffFile(path) as tiff_file:
            pixels = tiff_file.pages[image.tell()].asarray()
        pixels = _apply_orientation(np.moveaxis(pixels, 0, 2) if is_planar else pixels, orientation)
    elif is_planar:  # tifffile has no LZW decoder, and OpenCV scrambles 16-bit planes
        return None
    else:
        pixels = _decode_with_opencv(path, image.tell())  # it applies a TIFF's orientation
    pixels = pixels[..., : len(image.mode)]
    if image.tag_v2.get(ExifTag.ExtraSamples) == (tifffile.EXTRASAMPLE.ASSOCALPHA,):
        max_value = np.iinfo(np.uint16).max
        gain = np.float32(max_value) / np.maximum(pixels[..., 3:], 1)
        pixels[..., :3] = np.rint(pixels[..., :3] * gain).clip(0, max_value)
    return pixels


def _load_jpeg(image: Image.Image, path: ImagePath) -> Image.Image:
    """Return the JPEG `image` loaded, even if the file at `path` lacks its end marker.

    Pillow's `LOAD_TRUNCATED_IMAGES` is global, and would accept missing pixels too. No pixel is missing if the result
    is independent of the bytes that follow the file.
    """
    try:
        image.load()
        return image
    except OSError:
        content = Path(path).read_bytes().removesuffix(_JPEG_END_MARKER[:1])
        end_marker = _JPEG_END_MARKER if image.info.get("progressive") else b""  # libjpeg reads all scans up to it
        first, second = (Image.open(io.BytesIO(content + padding + end_marker)) for padding in _JPEG_PADDINGS)
        if first.tobytes() != second.tobytes():
            raise
        return first
