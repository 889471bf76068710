"""Gray ICC profiles, and HEIC color that is given as nclx code points."""

import struct

import numpy as np
import pillow_heif
import pytest
from PIL import Image

from mostgan.io.image import load_photo


@pytest.mark.parametrize(
    ("primaries", "transfer", "stored", "expected"),
    [
        pytest.param(1, 13, (200, 150, 120), (200, 150, 120), id="srgb"),
        pytest.param(2, 2, (200, 150, 120), (200, 150, 120), id="unspecified"),
        pytest.param(12, 13, (200, 150, 120), (209, 147, 115), id="display-p3"),
        pytest.param(9, 16, (109.1, 109.1, 109.1), (128, 128, 128), id="pq-at-44-nits"),
    ],
)
def test_nclx_color_is_converted_to_srgb(primaries, transfer, stored, expected, tmp_path):
    pixels = np.full((64, 64, 3), np.multiply(stored, 257), np.uint16)
    nclx = {"color_primaries": primaries, "transfer_characteristics": transfer, "matrix_coefficients": 0}
    heif_file = pillow_heif.from_bytes("RGB;16", (64, 64), pixels.tobytes())
    heif_file.save(tmp_path / "in.heic", quality=-1, chroma=444, **nclx)
    assert np.abs(load_photo(tmp_path / "in.heic").pixels.astype(int) - expected).max() <= 2


def build_linear_gray_profile():
    """Return a gray ICC profile whose only tag is a curve with gamma 1."""
    body = struct.pack(">I4sII", 1, b"kTRC", 144, 12) + b"curv" + bytes(8)
    header = struct.pack(">I4xI12s12x4s", 128 + len(body), 0x02100000, b"mntrGRAYXYZ ", b"acsp")
    return header.ljust(128, b"\0") + body


@pytest.mark.parametrize("pixels", [np.uint8([[55]]), np.uint8([[[55, 200]]]), np.uint16([[55 * 257]])])
def test_gray_profile_is_applied(pixels, tmp_path):
    Image.fromarray(pixels).save(tmp_path / "in.png", icc_profile=build_linear_gray_profile())
    photo = load_photo(tmp_path / "in.png")
    assert np.abs(photo.pixels[..., :3].astype(int) - 128).max() <= 1 and photo.icc_profile is None
