"""Make the versions of a photo in which a faint face is detectable."""

import cv2
import numpy as np

from mostgan.io.image import Photo

_FAINT_ALPHA = 128
_WHITE_PERCENTILE, _PERCENTILE_STRIDE_PX = 98, 4
_MAX_DARK_WHITE_LEVEL, _TARGET_WHITE_LEVEL = 80, 230
# The detector finds a face down to about this white level, even in a bright photo.
_MAX_SHADOW_LEVEL, _MIN_SHADOW_CONTRAST = 13, 5
_SHADOW_WINDOW_STRIDES = 10


def make_search_images(photo: Photo) -> list[np.ndarray]:
    """Return (H, W, 3) images: `photo` as displayed, without a faint alpha, and brightened if it or a part is dark."""
    images, alpha = [photo.to_rgb()], photo.pixels[..., 3:]
    if ((alpha > 0) & (alpha < _FAINT_ALPHA)).any():
        images.append(np.ascontiguousarray(photo.pixels[..., :3]))
    image = brighten_if_dark(images[-1])
    if image is not images[-1]:
        images.append(image)
    elif _has_shadow_detail(image[::_PERCENTILE_STRIDE_PX, ::_PERCENTILE_STRIDE_PX]):
        images.append(cv2.convertScaleAbs(image, alpha=_TARGET_WHITE_LEVEL / _MAX_SHADOW_LEVEL))
    return images


def brighten_if_dark(image: np.ndarray) -> np.ndarray:
    """Return `image` (H, W, 3) at a normal exposure if all of it is dark, and otherwise `image` itself."""
    white_level = np.percentile(image[::_PERCENTILE_STRIDE_PX, ::_PERCENTILE_STRIDE_PX], _WHITE_PERCENTILE)
    if white_level >= _MAX_DARK_WHITE_LEVEL:
        return image
    return cv2.convertScaleAbs(image, alpha=_TARGET_WHITE_LEVEL / max(white_level, 1))


def _has_shadow_detail(thumbnail: np.ndarray) -> bool:
    """Return whether some window of `thumbnail` (h, w, 3) is nearly black, but has contrast beyond noise."""
    levels, kernel = thumbnail.max(2), np.ones((_SHADOW_WINDOW_STRIDES,) * 2, np.uint8)
    smoothed = cv2.blur(levels, (2, 2))
    contrast = cv2.morphologyEx(smoothed, cv2.MORPH_GRADIENT, kernel)
    return bool(((cv2.dilate(levels, kernel) <= _MAX_SHADOW_LEVEL) & (contrast >= _MIN_SHADOW_CONTRAST)).any())
