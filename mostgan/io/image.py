"""`Photo`, and the functions that load and save images."""

import contextlib
import functools
import itertools
import os
import struct
import warnings
import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
import pillow_heif
import tifffile
from PIL import Image, ImageCms, UnidentifiedImageError
from PIL.ExifTags import Base as ExifTag

from mostgan.core.errors import PhotoError
from mostgan.core.files import save_bytes
from mostgan.core.options import IMAGE_FORMATS, get_file_format
from mostgan.io import bit_depth
from mostgan.io.color_profiles import convert_icc_to_srgb, convert_nclx_to_srgb, get_icc_color_space
from mostgan.io.decoding import ImagePath, decode_pixels, expand_gray_to_rgb
from mostgan.io.encoding import WRITABLE_FORMATS, encode_pages
from mostgan.io.metadata import METADATA_KEY, Metadata, read_exif_tags, read_metadata
from mostgan.io.provenance import SOURCE_TYPE_KEY

pillow_heif.register_heif_opener()

MAX_PHOTO_PIXELS = 120_000_000
READABLE_IMAGE_FORMATS = ("JPEG", "PNG", "WEBP", "HEIF", "AVIF", "TIFF", "BMP", "GIF")
BACKGROUND_GRAY_LEVEL = 128  # fills transparent and out-of-bounds pixels in network inputs
_AUXILIARY_SUBFILE_BITS = 0b101  # of TIFF's NewSubfileType: a thumbnail or a mask of another page
_DECODER_ERRORS = (
    OSError, ValueError, SyntaxError, EOFError, RuntimeError, TypeError, LookupError, ArithmeticError,
    struct.error, zlib.error, cv2.error, ImageCms.PyCMSError, tifffile.TiffFileError,
)  # fmt: skip


@dataclass(frozen=True, eq=False)
class Photo:
    """A decoded photo."""

    pixels: np.ndarray  # (H, W, 3 or 4) uint8 with straight alpha
    icc_profile: bytes | None = None  # always of an RGB color space
    metadata: Metadata = Metadata()
    pixels_16: np.ndarray | None = None  # of a source with more than 8 bits: uint16 that rounds to `pixels`

    @property
    def size(self) -> tuple[int, int]:
        """Width and height."""
        return self.pixels.shape[1], self.pixels.shape[0]

    def to_rgb(self) -> np.ndarray:
        """Return (H, W, 3) uint8, composited over gray."""
        if self.pixels.shape[2] == 3:
            return self.pixels
        return self._rgb_over_gray

    @functools.cached_property
    def _rgb_over_gray(self) -> np.ndarray:
        image = Image.fromarray(self.pixels)
        composite = Image.new("RGB", image.size, (BACKGROUND_GRAY_LEVEL,) * 3)
        composite.paste(image, mask=image)
        return np.array(composite)

    def downscale_to_fit(self, max_side: int | None) -> "Photo":
        """Return the photo with no side longer than `max_side`. It is never enlarged."""
        if max_side is None or max(self.size) <= max_side:
            return self
        width, height = (max(1, round(side * max_side / max(self.size))) for side in self.size)
        if self.pixels.shape[2] == 4:  # Pillow weights color by alpha; OpenCV would bleed it
            image = Image.fromarray(self.pixels).resize((width, height), Image.Resampling.BOX)
            return Photo(np.array(image), self.icc_profile)
        pixels = cv2.resize(self.pixels, (width, height), interpolation=cv2.INTER_AREA)
        return Photo(pixels, self.icc_profile)

    def strip_private_data(self) -> "Photo":
        """Return the photo with no metadata but density, and with its fully transparent pixels zeroed.

        It is converted to sRGB, since a profile can identify a device.
        """
        image = self.to_pil_image()
        if self.icc_profile:
            with contextlib.suppress(ImageCms.PyCMSError):  # a damaged profile is ignored, as viewers do
                image = convert_icc_to_srgb(image, self.icc_profile)
        pixels = np.array(image)
        pixels_16 = None if self.pixels_16 is None else bit_depth.transfer_low_bits(self.pixels_16, pixels)
        if pixels.shape[2] == 4:
            is_transparent = pixels[..., 3] == 0
            pixels[is_transparent] = 0
            if pixels_16 is not None:
                pixels_16[is_transparent] = 0
        return Photo(pixels, None, Metadata(self.metadata.dpi), pixels_16)

    def to_pil_image(self) -> Image.Image:
        """Return an 8-bit PIL image whose only metadata is the color profile."""
        image = Image.fromarray(self.pixels)
        if self.icc_profile:
            image.info["icc_profile"] = self.icc_profile
        return image

    def create_result_image(self, pixels: np.ndarray) -> Image.Image:
        """Return the edited uint8 `pixels` (H, W, C) as a PIL image that carries what `save_image` keeps of the photo.

        That is its profile, its metadata and, unless `pixels` is resized, its 16-bit values where they are unchanged.
        """
        return self._create_image(pixels, self.metadata, None)

    def create_anonymized_image(self, pixels: np.ndarray, face_boxes: Iterable[Sequence[float]]) -> Image.Image:
        """Return the anonymized uint8 `pixels` (H, W, C) of a photo from `strip_private_data` as a PIL image.

        It carries the density, and the 16-bit values outside the changed regions and the (x, y, width, height)
        `face_boxes`. Inside them, no bit of the photo remains.
        """
        return self._create_image(pixels, Metadata(self.metadata.dpi), face_boxes)

    def create_stripped_copy(self) -> Image.Image:
        """Return the unedited photo as a PIL image with no metadata but density. It is not marked as synthetic."""
        stripped = self.strip_private_data()
        image = stripped.create_result_image(stripped.pixels)
        image.info[SOURCE_TYPE_KEY] = None
        return image

    def _create_image(
        self, pixels: np.ndarray, metadata: Metadata, face_boxes: Iterable[Sequence[float]] | None
    ) -> Image.Image:
        image = Photo(pixels, self.icc_profile).to_pil_image()
        if metadata != Metadata():
            image.info[METADATA_KEY] = metadata
        if self.pixels_16 is not None and self.pixels_16.shape == pixels.shape:
            mask = bit_depth.find_changed_pixels(self.pixels_16, pixels)
            if face_boxes is not None:
                mask = bit_depth.expand_to_whole_faces(mask, face_boxes)
            bit_depth.attach_pixels_16(image, bit_depth.merge_pixels(self.pixels_16, pixels, mask))
        return image


ImageSource = ImagePath | Image.Image | np.ndarray | Photo


def load_photo(source: ImageSource) -> Photo:
    """Read a path, a PIL image, or an array of uint8, uint16 or floats from 0 to 1. A `Photo` is returned as it is."""
    if isinstance(source, Photo):
        return source
    if isinstance(source, np.ndarray):
        return _array_to_photo(source)
    with translate_decoder_errors():
        if isinstance(source, Image.Image):
            return _pil_image_to_photo(source, None)
        with Image.open(source, formats=READABLE_IMAGE_FORMATS) as image:
            return _pil_image_to_photo(image, source if isinstance(source, str | os.PathLike) else None)


def load_pages(path: ImagePath) -> Iterator[Photo]:
    """Yield each page of the TIFF at `path`, without its thumbnails, or the one photo of any other file."""
    with open_image(path) as image:
        for page_index in itertools.count():
            with translate_decoder_errors():
                if page_index:
                    if image.format != "TIFF":
                        return
                    image.info.pop("icc_profile", None)  # Pillow would keep the previous page's
                    try:
                        image.seek(page_index)
                    except EOFError:
                        return
                    if image.getexif().get(ExifTag.NewSubfileType, 0) & _AUXILIARY_SUBFILE_BITS:
                        continue
                photo = _pil_image_to_photo(image, path)
            yield photo


def detect_file_format(path: ImagePath) -> str:
    """Return the format of the content of `path`, as the `file_format` of `save_image`."""
    with open_image(path) as image:
        return "jpeg" if image.format == "MPO" else str(image.format).lower()


def save_image(
    image: Image.Image | Sequence[Image.Image], path: ImagePath, overwrite: bool = False, file_format: str | None = None
) -> None:
    """Save `image`, or a list of TIFF pages, in `file_format` or else by the suffix of `path`, and atomically."""
    path = Path(path)
    file_format = file_format or get_file_format(path)
    if file_format is None:
        raise PhotoError(f"cannot write {path.suffix!r} files: use {', '.join(IMAGE_FORMATS)}")
    if file_format not in WRITABLE_FORMATS:
        raise PhotoError(f"unknown file_format {file_format!r}: choose from {', '.join(WRITABLE_FORMATS)}")
    pages = [image] if isinstance(image, Image.Image) else list(image)
    if not pages:
        raise PhotoError("image is an empty list: a file needs at least one page")
    try:
        content = encode_pages(pages, file_format)
    except (OSError, ValueError, RuntimeError) as error:
        raise PhotoError(f"cannot write {path}: {' '.join(str(error).split())}") from None
    save_bytes(content, path, overwrite)


def open_image(path: ImagePath) -> Image.Image:
    with translate_decoder_errors():
        return Image.open(path, formats=READABLE_IMAGE_FORMATS)


@contextlib.contextmanager
def translate_decoder_errors() -> Iterator[None]:
    """Raise a one-line `PhotoError` for the errors that the imaging libraries raise on a damaged file."""
    try:
        # Pillow warns about damaged EXIF, and about sizes that are within MAX_PHOTO_PIXELS.
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    except Image.DecompressionBombError:
        raise PhotoError(f"the photo is over the limit of {MAX_PHOTO_PIXELS // 10**6} megapixels") from None
    except UnidentifiedImageError:
        raise PhotoError("not a readable JPEG, PNG, WebP, HEIC or TIFF image") from None
    except _DECODER_ERRORS as error:
        cause = getattr(error, "strerror", None) or "the file is damaged: " + " ".join(str(error).split())
        raise PhotoError(f"cannot read the photo: {cause}") from None


def _validate_size(width: int, height: int) -> None:
    if width * height > MAX_PHOTO_PIXELS:
        raise PhotoError(f"{width}x{height} is over the limit of {MAX_PHOTO_PIXELS // 10**6} megapixels")
    if width * height == 0:
        raise PhotoError(f"the photo has no pixels: its size is {width}x{height}")


def _create_photo(pixels: np.ndarray, icc_profile: bytes | None, metadata: Metadata) -> Photo:
    """Return the photo of `pixels` (H, W, 3 or 4), of any type that `load_photo` accepts."""
    pixels_16 = np.ascontiguousarray(pixels, np.uint16) if bit_depth.is_uint16(pixels) else None
    return Photo(np.ascontiguousarray(bit_depth.convert_to_uint8(pixels)), icc_profile, metadata, pixels_16)


def _array_to_photo(array: np.ndarray) -> Photo:
    if array.ndim != 2 and (array.ndim != 3 or not 1 <= array.shape[2] <= 4):
        raise PhotoError(f"expected an array of shape (H, W) or (H, W, 1 to 4), got {array.shape}")
    _validate_size(array.shape[1], array.shape[0])
    return _create_photo(expand_gray_to_rgb(np.array(array)), None, Metadata())


def _pil_image_to_photo(image: Image.Image, path: ImagePath | None) -> Photo:
    _validate_size(*image.size)
    if image.format == "PNG":  # its EXIF may follow the pixels, whose errors `read_exif_tags` must not suppress
        image.load()
    tags = read_exif_tags(image)
    metadata, profile = read_metadata(image, tags), image.info.get("icc_profile") or b""
    pixels = decode_pixels(image, tags.get(ExifTag.Orientation), path)
    if not profile and "nclx_profile" in image.info:
        pixels = convert_nclx_to_srgb(pixels, image.info["nclx_profile"])
    return _create_photo(pixels, profile if get_icc_color_space(profile) == "RGB" else None, metadata)
