"""Write an animated WebP file one frame at a time. libwebp's encoder holds every frame, and merges equal ones."""

import io
from collections.abc import Iterable
from typing import BinaryIO

from PIL import Image

from mostgan.io.clip import TimedFrame

_QUALITY = 90
_RIFF_HEADER_BYTES = 12
_ANIMATION_FLAG, _XMP_FLAG, _NO_BLENDING_FLAG = 0b10, 0b100, 0b10
_ANIMATION_PARAMETERS = bytes(6)  # the background color, and a loop count of 0, which repeats forever


def encode_animated_webp(frames: Iterable[TimedFrame], file: BinaryIO, xmp_packet: bytes) -> None:
    """Write the opaque `frames`, which have one size, to the empty `file`."""
    for index, (photo, timestamp, duration) in enumerate(frames):
        size_fields = _pack_uint24(*(side - 1 for side in photo.size))
        if index == 0:
            flags = bytes([_ANIMATION_FLAG | _XMP_FLAG * bool(xmp_packet), 0, 0, 0])
            file.write(b"RIFF\0\0\0\0WEBP" + _pack_chunk(b"VP8X", flags + size_fields))
            file.write(_pack_chunk(b"ANIM", _ANIMATION_PARAMETERS))
        still = io.BytesIO()
        Image.fromarray(photo.pixels).save(still, "webp", quality=_QUALITY)
        duration_ms = round(1000 * (timestamp + duration)) - round(1000 * timestamp)
        header = _pack_uint24(0, 0) + size_fields + _pack_uint24(duration_ms) + bytes([_NO_BLENDING_FLAG])
        file.write(_pack_chunk(b"ANMF", header + still.getvalue()[_RIFF_HEADER_BYTES:]))
    if xmp_packet:
        file.write(_pack_chunk(b"XMP ", xmp_packet))
    riff_size = file.tell() - 8
    file.seek(4)
    file.write(riff_size.to_bytes(4, "little"))


def _pack_uint24(*values: int) -> bytes:
    return b"".join(value.to_bytes(3, "little") for value in values)


def _pack_chunk(name: bytes, content: bytes) -> bytes:
    return name + len(content).to_bytes(4, "little") + content + bytes(len(content) % 2)
