"""The metadata that a result inherits. It is an allowlist, so location, device data and thumbnails never pass."""

import contextlib
import struct
from dataclasses import dataclass
from typing import Any
from xml.etree import ElementTree

from PIL import Image
from PIL.ExifTags import IFD
from PIL.ExifTags import Base as ExifTag

METADATA_KEY = "mostgan_metadata"  # in a PIL image's `info`
_UNIT_INCH, _UNIT_CENTIMETER = 2, 3  # values of EXIF's ResolutionUnit
_UNITS_PER_INCH = {_UNIT_INCH: 1, _UNIT_CENTIMETER: 2.54}
_DPI_RANGE = (1, 65535)  # what JFIF can store
_MAX_TEXT_BYTES = 16_000  # JPEG limits all of EXIF to 64 KB
_TRANSPOSING_ORIENTATIONS = (5, 6, 7, 8)
_XMP_RIGHTS_PATH = ".//{http://purl.org/dc/elements/1.1/}rights//{*}li"


@dataclass(frozen=True)
class Metadata:
    """Print density, copyright and dates. Text stays bytes, because EXIF does not declare its encoding."""

    dpi: tuple[float, float] | None = None
    copyright: bytes | None = None
    capture_date: bytes | None = None  # DateTimeOriginal
    file_date: bytes | None = None  # DateTime, the only date that some cameras and scanners write

    def get_text_tags(self) -> dict[int, bytes]:
        """Return the text fields that are set, by EXIF tag."""
        tags = {
            ExifTag.Copyright: self.copyright,
            ExifTag.DateTimeOriginal: self.capture_date,
            ExifTag.DateTime: self.file_date,
        }
        return {int(tag): value for tag, value in tags.items() if value}

    def encode_exif(self, include_dpi: bool) -> bytes:
        """Return an EXIF block, or no bytes if it is empty. `include_dpi` is for formats with no density field."""
        exif = Image.Exif()
        exif.update(self.get_text_tags())
        if self.capture_date:
            exif[IFD.Exif] = {ExifTag.DateTimeOriginal: exif.pop(ExifTag.DateTimeOriginal)}
        if include_dpi and self.dpi:
            exif[ExifTag.XResolution], exif[ExifTag.YResolution] = self.dpi
            exif[ExifTag.ResolutionUnit] = _UNIT_INCH
        return exif.tobytes() if exif else b""


def read_exif_tags(image: Image.Image) -> dict[int, Any]:
    """Return the tags of the main and Exif directories of `image`, as far as they can be parsed."""
    tags: dict[int, Any] = {}
    with contextlib.suppress(SyntaxError, ValueError, TypeError, OverflowError, struct.error):
        exif = image.getexif()
        tags.update(exif)
        tags = exif.get_ifd(IFD.Exif) | tags
    return tags


def read_metadata(image: Image.Image, tags: dict[int, Any]) -> Metadata:
    """Return the metadata of `image`, whose EXIF `tags` are given, as it applies to the upright image."""
    if METADATA_KEY in image.info:
        return image.info[METADATA_KEY]
    dpi = _read_dpi(image, tags)
    # pillow-heif rotates the pixels itself, and moves the orientation to `info`.
    if dpi and (image.info.get("original_orientation") or tags.get(ExifTag.Orientation)) in _TRANSPOSING_ORIENTATIONS:
        dpi = dpi[1], dpi[0]
    copyright_notice = (
        _encode_text(tags.get(ExifTag.Copyright))
        or _encode_text(image.info.get("Copyright"), "utf-8")  # PNG's text keyword
        or _encode_text(_read_xmp_rights(image), "utf-8")
    )
    dates = (_encode_text(tags.get(tag)) for tag in (ExifTag.DateTimeOriginal, ExifTag.DateTime))
    return Metadata(dpi, copyright_notice, *dates)


def _read_dpi(image: Image.Image, tags: dict[int, Any]) -> tuple[float, float] | None:
    # For a JPEG without a JFIF unit, and for a TIFF, Pillow can report a default that the file does not state.
    has_header_dpi = image.format != "TIFF" and (image.format not in ("JPEG", "MPO") or image.info.get("jfif_unit"))
    try:
        if has_header_dpi and "dpi" in image.info:
            values, scale = image.info["dpi"], 1.0
        else:
            values = tags[ExifTag.XResolution], tags.get(ExifTag.YResolution, tags[ExifTag.XResolution])
            scale = _UNITS_PER_INCH[tags.get(ExifTag.ResolutionUnit, _UNIT_INCH)]
        x, y = (round(float(value) * scale, 2) for value in values)
    except (KeyError, TypeError, ValueError, ZeroDivisionError):  # absent, unitless or malformed
        return None
    return (x, y) if all(_DPI_RANGE[0] <= value <= _DPI_RANGE[1] for value in (x, y)) else None


def _read_xmp_rights(image: Image.Image) -> str | None:
    try:
        return ElementTree.fromstring(image.info.get("xmp", b"").rstrip(b"\0")).findtext(_XMP_RIGHTS_PATH)
    except (ElementTree.ParseError, AttributeError, LookupError, TypeError, ValueError):  # absent or malformed
        return None


def _encode_text(value: object, encoding: str = "latin-1") -> bytes | None:
    """Return the bytes of a text field. Pillow decodes EXIF text as Latin-1, so the default restores the file's."""
    if isinstance(value, str):
        value = value.encode(encoding, "replace")
    return value[:_MAX_TEXT_BYTES].strip(b"\0 ") if isinstance(value, bytes) else None
