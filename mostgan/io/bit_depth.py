"""Convert between 8-bit and 16-bit pixels, and merge an 8-bit result into its 16-bit source."""

from collections.abc import Iterable, Sequence

import cv2
import numpy as np
from PIL import Image

from mostgan.core.errors import PhotoError

_LEVELS_PER_8_BIT_STEP = 257
_MAX_UINT16 = 65535
_INFO_KEY = "mostgan_pixels_16"  # in a PIL image's `info`
_CLOSING_KERNEL_PX = 9  # narrower gaps between changed pixels are coincidences


def convert_to_uint8(array: np.ndarray) -> np.ndarray:
    """Round uint16, or floats from 0 to 1, to uint8."""
    if array.dtype == np.uint8:
        return array
    is_float = array.dtype.kind == "f"
    if not is_float and not is_uint16(array):
        raise PhotoError(f"expected 8-bit, 16-bit or floating-point pixels, got {array.dtype}")
    if is_float and not (array.min() >= 0 and array.max() <= 1):
        raise PhotoError(f"floating-point pixels must lie between 0 and 1, got {array.min()} to {array.max()}")
    return np.rint(array * np.float32(255 if is_float else 1 / _LEVELS_PER_8_BIT_STEP)).astype(np.uint8)


def is_uint16(array: np.ndarray) -> bool:
    """Return whether `array` is uint16, in either byte order."""
    return (array.dtype.kind, array.dtype.itemsize) == ("u", 2)


def scale_to_uint16(array: np.ndarray, bit_depth: int = 8) -> np.ndarray:
    """Scale unsigned values of `bit_depth` bits, from 8 to 16, to the full range of uint16 by bit replication."""
    array = array.astype(np.uint16)
    return array << (16 - bit_depth) | array >> (2 * bit_depth - 16)


def transfer_low_bits(source_16: np.ndarray, pixels: np.ndarray) -> np.ndarray:
    """Return uint16 that rounds to the uint8 `pixels` (H, W, C), with the rounding error of `source_16`."""
    offsets = (pixels.astype(np.int32) - convert_to_uint8(source_16)) * _LEVELS_PER_8_BIT_STEP
    return np.clip(source_16 + offsets, 0, _MAX_UINT16).astype(np.uint16)


def find_changed_pixels(source_16: np.ndarray, pixels: np.ndarray) -> np.ndarray:
    """Return (H, W) bool: where `source_16` does not round to the uint8 `pixels` (H, W, C)."""
    return np.asarray((convert_to_uint8(source_16) != pixels).any(axis=2))


def expand_to_whole_faces(changed: np.ndarray, face_boxes: Iterable[Sequence[float]]) -> np.ndarray:
    """Return the mask `changed` (H, W) with its gaps and holes filled, and with each (x, y, width, height) box added.

    The low bits of a pixel whose 8-bit value is unchanged by coincidence would still be a sample of the original face.
    """
    kernel = np.ones((_CLOSING_KERNEL_PX, _CLOSING_KERNEL_PX), np.uint8)
    mask = cv2.morphologyEx(changed.astype(np.uint8), cv2.MORPH_CLOSE, kernel)
    contours, _ = cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    cv2.drawContours(mask, contours, -1, 1, cv2.FILLED)
    for x, y, width, height in face_boxes:
        center = np.array([x + width / 2, y + height / 2])
        radius = max(width, height) / 2  # a square contains the face at any roll
        left, top = np.floor(center - radius).clip(0).astype(int)
        right, bottom = np.ceil(center + radius).clip(0).astype(int)
        mask[top:bottom, left:right] = 1
    return mask.astype(bool)


def merge_pixels(source_16: np.ndarray, pixels: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Return uint16 (H, W, C): the uint8 `pixels` inside `mask` (H, W), and `source_16` outside it."""
    merged = source_16.copy()
    merged[mask] = scale_to_uint16(pixels[mask])
    return merged


def attach_pixels_16(image: Image.Image, pixels_16: np.ndarray) -> None:
    """Store `pixels_16` in `image.info`, as bytes, because Pillow compares `info` when it compares images."""
    image.info[_INFO_KEY] = pixels_16.shape, pixels_16.tobytes()


def restore_pixels_16(image: Image.Image) -> np.ndarray | None:
    """Return the attached uint16 (H, W, C), updated where `image` was modified; None if there are none of its shape."""
    shape, content = image.info.get(_INFO_KEY, (None, b""))
    if shape != (image.height, image.width, len(image.getbands())):
        return None
    pixels_16, pixels = np.frombuffer(content, np.uint16).reshape(shape), np.asarray(image)
    return merge_pixels(pixels_16, pixels, find_changed_pixels(pixels_16, pixels))
