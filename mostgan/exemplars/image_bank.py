"""A serializable module that holds compressed images, which are decoded one at a time."""

import io
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from mostgan.io.weights import SerializableModule

_MAX_LOG_VALUE = 2.0  # pixel values from 0 to 1 encode logs from -_MAX_LOG_VALUE to _MAX_LOG_VALUE


def encode_log_values(log_values: np.ndarray) -> np.ndarray:
    return 0.5 + log_values / (2 * _MAX_LOG_VALUE)


def decode_log_values(values: np.ndarray) -> np.ndarray:
    return _MAX_LOG_VALUE * (2 * values - 1)


def compress_image(image: np.ndarray, quality: int) -> bytes:
    """Return `image` (H, W, 3), or gray (H, W), with values from 0 to 1, as JPEG."""
    pixels = Image.fromarray(np.rint(255 * image.clip(0, 1)).astype(np.uint8))
    pixels.save(buffer := io.BytesIO(), "jpeg", quality=quality, optimize=True)
    return buffer.getvalue()


class ImageBank(SerializableModule):
    offsets: Tensor  # (image_count + 1,) where each image starts in `images`
    images: Tensor  # (byte_count,)

    def __init__(self, buffers: dict[str, Tensor], image_count: int, byte_count: int, **config: Any) -> None:
        """Register the subclass's `buffers`, and those that hold the images."""
        super().__init__(image_count=image_count, byte_count=byte_count, **config)
        offsets = torch.zeros(image_count + 1, dtype=torch.int32)
        images = torch.zeros(byte_count, dtype=torch.uint8)
        for key, value in (buffers | {"offsets": offsets, "images": images}).items():
            self.register_buffer(key, value)

    def fill_buffers(self, arrays: dict[str, Any], images: Sequence[bytes]) -> None:
        """Load `arrays`, keyed by buffer name, and the compressed `images`."""
        arrays = arrays | {
            "offsets": np.cumsum([0, *map(len, images)]),
            "images": np.frombuffer(b"".join(images), np.uint8),
        }
        self.load_state_dict({key: torch.tensor(np.asarray(value)) for key, value in arrays.items()})

    def decode_image(self, index: int) -> np.ndarray:
        """Return the image at `index`; the inverse of `compress_image`."""
        encoded = self.images[self.offsets[index] : self.offsets[index + 1]].numpy().tobytes()
        return np.asarray(Image.open(io.BytesIO(encoded), formats=["JPEG"]), np.float32) / 255
