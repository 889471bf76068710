"""Encode results with their color profile, inherited metadata and synthetic source type, and no other metadata."""

import io
from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
import tifffile
from PIL import Image, PngImagePlugin, TiffImagePlugin

from mostgan.core.errors import PhotoError
from mostgan.io.bit_depth import restore_pixels_16
from mostgan.io.metadata import METADATA_KEY, Metadata
from mostgan.io.provenance import build_xmp_packet

_ZLIB_LEVEL = 1
_PILLOW_OPTIONS: dict[str, dict[str, Any]] = {
    "png": {"compress_level": _ZLIB_LEVEL},
    "jpeg": {"quality": 95, "subsampling": 0},
    "webp": {"lossless": True, "exact": True, "method": 0, "quality": 25},
    "heif": {"quality": 95, "chroma": 444},
    "avif": {"quality": 95, "subsampling": "4:4:4"},
    "bmp": {},
    "gif": {},
}
WRITABLE_FORMATS = ("tiff", *_PILLOW_OPTIONS)
_OPAQUE_FORMATS = ("jpeg", "bmp")
_FORMATS_WITH_DPI_FIELD = ("png", "jpeg", "bmp")
_PNG_HEADER_BYTES = 33  # the signature and the IHDR chunk
_PNG_CRITICAL_CHUNKS = (b"IHDR", b"IDAT", b"IEND")


def encode_pages(pages: Sequence[Image.Image], file_format: str) -> bytes:
    """Return the file content of `pages` in `file_format`, one of WRITABLE_FORMATS. PNG and TIFF keep 16 bits."""
    if file_format == "tiff":
        return _encode_tiff(pages)
    if len(pages) > 1:
        raise PhotoError(f"{file_format.upper()} cannot hold this photo's {len(pages)} pages: use tiff")
    image = pages[0]
    options = _build_metadata_options(image, file_format)
    if file_format == "png" and (pixels_16 := restore_pixels_16(image)) is not None:
        return _encode_png_16(pixels_16, options)
    stripped = Image.frombytes(image.mode, image.size, image.tobytes())  # without the metadata in `info`
    if file_format in _OPAQUE_FORMATS and stripped.mode == "RGBA":
        if stripped.getchannel("A").getextrema() != (255, 255):
            raise PhotoError(f"{file_format.upper()} cannot hold this photo's transparency: use png or webp")
        stripped = stripped.convert("RGB")
    buffer = io.BytesIO()
    stripped.save(buffer, file_format, **options, **_PILLOW_OPTIONS[file_format])
    return buffer.getvalue()


def _build_metadata_options(image: Image.Image, file_format: str) -> dict[str, Any]:
    """Return the arguments of Pillow's `save` that write the metadata of `image`."""
    metadata, packet = image.info.get(METADATA_KEY, Metadata()), build_xmp_packet(image)
    png_info = PngImagePlugin.PngInfo()
    if packet:
        png_info.add_itxt("XML:com.adobe.xmp", packet)
    options = {
        "icc_profile": image.info.get("icc_profile"),
        "xmp": packet,
        "pnginfo": png_info,
        "dpi": metadata.dpi,
        "exif": metadata.encode_exif(include_dpi=file_format not in _FORMATS_WITH_DPI_FIELD),
    }
    return {name: value for name, value in options.items() if value}


def _encode_png_16(pixels: np.ndarray, options: dict[str, Any]) -> bytes:
    """Encode uint16 `pixels` (H, W, 3 or 4) with OpenCV, and insert the chunks that Pillow writes for `options`."""
    bgr = cv2.cvtColor(pixels, cv2.COLOR_RGBA2BGRA if pixels.shape[2] == 4 else cv2.COLOR_RGB2BGR)
    is_encoded, content = cv2.imencode(".png", bgr, [cv2.IMWRITE_PNG_COMPRESSION, _ZLIB_LEVEL])
    if not is_encoded:
        raise ValueError(f"a 16-bit PNG cannot hold pixels of shape {pixels.shape}")
    buffer = io.BytesIO()
    buffer.write(content[:_PNG_HEADER_BYTES])
    for name, body, _ in PngImagePlugin.getchunks(Image.new("RGB", (1, 1)), **options):
        if name not in _PNG_CRITICAL_CHUNKS:
            PngImagePlugin.putchunk(buffer, name, body)
    buffer.write(content[_PNG_HEADER_BYTES:])
    return buffer.getvalue()


def _encode_tiff(pages: Sequence[Image.Image]) -> bytes:
    """Encode `pages` losslessly. The capture date goes in each page's main directory, as in TIFF/EP."""
    buffer = io.BytesIO()
    with tifffile.TiffWriter(buffer) as writer:
        for page in pages:
            if (pixels := restore_pixels_16(page)) is None:
                pixels = np.asarray(page.convert("RGBA" if page.has_transparency_data else "RGB"))
            metadata = page.info.get(METADATA_KEY, Metadata())
            tags = {
                TiffImagePlugin.XMP: (tifffile.DATATYPE.BYTE, build_xmp_packet(page)),
                TiffImagePlugin.ICCPROFILE: (tifffile.DATATYPE.UNDEFINED, page.info.get("icc_profile")),
            }
            tags |= {tag: (tifffile.DATATYPE.ASCII, text) for tag, text in metadata.get_text_tags().items()}
            writer.write(
                pixels,
                photometric="rgb",
                planarconfig="contig",
                extrasamples=["unassalpha"] if pixels.shape[2] == 4 else None,
                compression="zlib",
                compressionargs={"level": _ZLIB_LEVEL},
                predictor=True,
                resolution=metadata.dpi,
                software=False,
                metadata=None,
                extratags=[(tag, dtype, len(value), value, False) for tag, (dtype, value) in tags.items() if value],
            )
    return buffer.getvalue()
