"""Convert pixels to sRGB from an ICC profile or from HEIF's nclx code points (ITU-T H.273)."""

import functools
import io
import math
import threading
from collections.abc import Callable, Mapping
from fractions import Fraction

import numpy as np
from PIL import Image, ImageCms

from mostgan.io.bit_depth import convert_to_uint8, is_uint16, scale_to_uint16

_UNDEFINED_CODE_POINTS = (0, 2, 3)  # reserved or unspecified
_SRGB_PRIMARIES = 1
_SRGB_TRANSFER = 13
#: BT.709, BT.601 and BT.2020, which image viewers display with the sRGB curve.
_SRGB_LIKE_TRANSFERS = (1, 6, 14, 15)
_PIXEL_FORMAT = "rgb48le"
_TILE_SHAPE = (512, 512, 3)
_MAX_CACHED_CONVERTERS = 4
_CONVERTER_LOCK = threading.Lock()  # a filter graph is not thread-safe


def get_icc_color_space(profile: bytes) -> str:
    """Return the color space in the header of the ICC `profile`, such as "RGB", "GRAY" or "CMYK"."""
    return profile[16:20].decode("latin-1").strip()


def convert_icc_to_srgb(image: Image.Image, profile: bytes, mode: str | None = None) -> Image.Image:
    """Convert `image` from the ICC `profile` to sRGB, in the PIL `mode`, which defaults to the image's."""
    converted = ImageCms.profileToProfile(image, io.BytesIO(profile), ImageCms.createProfile("sRGB"), outputMode=mode)
    assert converted is not None
    return converted


def convert_nclx_to_srgb(pixels: np.ndarray, nclx: Mapping[str, int]) -> np.ndarray:
    """Convert `pixels` (H, W, 3 or 4), uint8 or uint16, from the color space `nclx` to sRGB.

    HDR's reference white, 203 cd/m², becomes white, and brighter highlights are clipped.
    """
    primaries, transfer = nclx["color_primaries"], nclx["transfer_characteristics"]
    primaries = _SRGB_PRIMARIES if primaries in _UNDEFINED_CODE_POINTS else primaries
    transfer = _SRGB_TRANSFER if transfer in _SRGB_LIKE_TRANSFERS + _UNDEFINED_CODE_POINTS else transfer
    if (primaries, transfer) == (_SRGB_PRIMARIES, _SRGB_TRANSFER):
        return pixels
    rgb = pixels[..., :3] if is_uint16(pixels) else scale_to_uint16(pixels[..., :3])
    tile_count = math.ceil(rgb.size / math.prod(_TILE_SHAPE))
    tiles = np.resize(rgb, (tile_count, *_TILE_SHAPE))
    with _CONVERTER_LOCK:
        convert_tile = _create_tile_converter(primaries, transfer)
        for tile in tiles:
            tile[:] = convert_tile(tile)
    rgb = tiles.ravel()[: rgb.size].reshape(rgb.shape)
    return np.dstack([rgb if is_uint16(pixels) else convert_to_uint8(rgb), pixels[..., 3:]])


@functools.lru_cache(maxsize=_MAX_CACHED_CONVERTERS)
def _create_tile_converter(primaries: int, transfer: int) -> Callable[[np.ndarray], np.ndarray]:
    """Return a function that converts uint16 pixels of _TILE_SHAPE to sRGB.

    FFmpeg takes seconds to build its lookup table, and does so for each frame size, so all photos share one size.
    """
    import av.filter  # slow to load

    graph = av.filter.Graph()
    height, width, _ = _TILE_SHAPE
    source_space = f"in_primaries={primaries}:in_transfer={transfer}"
    graph.link_nodes(
        graph.add_buffer(width=width, height=height, format=av.VideoFormat(_PIXEL_FORMAT), time_base=Fraction(1)),
        graph.add("scale", f"{source_space}:out_primaries={_SRGB_PRIMARIES}:out_transfer={_SRGB_TRANSFER}"),
        graph.add("format", _PIXEL_FORMAT),
        graph.add("buffersink"),
    ).configure()

    def convert_tile(tile: np.ndarray) -> np.ndarray:
        graph.vpush(av.VideoFrame.from_ndarray(tile, _PIXEL_FORMAT))
        return graph.vpull().to_ndarray()

    return convert_tile
