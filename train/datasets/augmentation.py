"""Random augmentations that make clean portraits resemble casual photos."""

import cv2
import numpy as np
from numpy.random import Generator

from mostgan.imaging.crop import CropTransform
from mostgan.io.image import BACKGROUND_GRAY_LEVEL

_MAX_JITTER_STDS = 2.5
_STRENGTHS, _STRENGTH_PROBABILITIES = (0.3, 1.0, 1.8), (0.4, 0.45, 0.15)
# These four apply at a strength of 1.
_LOG_EXPOSURE_MEAN_AND_STD = (-0.05, 0.2)
_LOG_WHITE_BALANCE_STD = 0.06
_LOG_GAMMA_STD = 0.2
_MAX_BLACK_LEVEL = 0.08

_GRAYSCALE_PROBABILITY = 0.07
_BLUR_PROBABILITY, _BLUR_SIGMA_RANGE_PX = 0.2, (0.4, 1.4)
_NOISE_PROBABILITY, _NOISE_STD_RANGE = 0.15, (2, 8)
_BORDER_PROBABILITY = 0.12  # for each edge
_JPEG_QUALITY_RANGE = (55, 95)
_UNIFORM_ROLL_PROBABILITY, _UPRIGHT_ROLL_STD_DEGREES = 0.7, 14
_MEAN_LOG_SHADING, _MAX_LOG_SHADING_STD, _MAX_HAZE_LEVEL = -0.35, 0.7, 50
_MIN_DARK_GAIN, _MAX_DARK_GAIN = 0.03, 0.4


def jitter_crop_transform(
    crop_transform: CropTransform, rng: Generator, shift_std: float, log_scale_std: float, angle_std_degrees: float
) -> CropTransform:
    """Randomly shift, scale and rotate `crop_transform`. `shift_std` is a fraction of its side length."""
    x_noise, y_noise, scale_noise, angle_noise = rng.normal(size=4).clip(-_MAX_JITTER_STDS, _MAX_JITTER_STDS)
    return CropTransform(
        crop_transform.x + x_noise * shift_std * crop_transform.side_length,
        crop_transform.y + y_noise * shift_std * crop_transform.side_length,
        crop_transform.side_length * float(np.exp(scale_noise * log_scale_std)),
        crop_transform.angle + float(np.radians(angle_noise * angle_std_degrees)),
    )


def sample_roll(rng: Generator) -> float:
    """Return an angle in radians. Any is possible, and near-upright ones are the most frequent."""
    if rng.random() < _UNIFORM_ROLL_PROBABILITY:
        return rng.uniform(-np.pi, np.pi)
    return float(np.radians(rng.normal(0, _UPRIGHT_ROLL_STD_DEGREES)))


def sample_log_uniform(low: float, high: float, rng: Generator) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def darken_image(image: np.ndarray, rng: Generator) -> np.ndarray:
    """Underexpose the uint8 `image` (H, W, 3) by a random gain."""
    return cv2.convertScaleAbs(image, alpha=sample_log_uniform(_MIN_DARK_GAIN, _MAX_DARK_GAIN, rng))


def add_hard_light(image: np.ndarray, rng: Generator) -> np.ndarray:
    """Multiply the uint8 `image` (S, S, 3) by smooth random shading, and add a veil of haze."""
    grid = rng.standard_normal((rng.integers(2, 7),) * 2, np.float32) * np.float32(rng.uniform(0, _MAX_LOG_SHADING_STD))
    shading = np.exp(cv2.resize(grid, image.shape[:2], interpolation=cv2.INTER_CUBIC) + _MEAN_LOG_SHADING)
    haze = rng.uniform(0, _MAX_HAZE_LEVEL) * rng.uniform(0.6, 1, 3)
    return (image * shading[..., None] + haze).clip(0, 255).astype(np.uint8)


def compress_as_jpeg(image: np.ndarray, rng: Generator) -> np.ndarray:
    """Return the uint8 `image` (H, W, 3) with the artifacts of a random JPEG quality."""
    options = [cv2.IMWRITE_JPEG_QUALITY, int(rng.uniform(*_JPEG_QUALITY_RANGE))]
    return np.asarray(cv2.imdecode(cv2.imencode(".jpg", image, options)[1], cv2.IMREAD_COLOR))


def reduce_resolution(image: np.ndarray, size: int, rng: Generator) -> np.ndarray:
    """Downscale `image` (S, S, 3) to `size`, compress it as a JPEG, and upscale it to its original size."""
    small = cv2.resize(image, (size, size), interpolation=cv2.INTER_AREA)
    return cv2.resize(compress_as_jpeg(small, rng), image.shape[:2])


def augment_colors(image: np.ndarray, rng: Generator) -> np.ndarray:
    """Randomize the exposure, white balance, contrast, saturation, blur and noise of the uint8 `image` (H, W, 3)."""
    strength = rng.choice(_STRENGTHS, p=_STRENGTH_PROBABILITIES)
    gain = np.exp(strength * (rng.normal(*_LOG_EXPOSURE_MEAN_AND_STD) + rng.normal(0, _LOG_WHITE_BALANCE_STD, 3)))
    tone_curve = np.linspace(0, 1, 256)[:, None] ** np.exp(rng.normal(0, _LOG_GAMMA_STD * strength))
    lookup_table = (tone_curve * gain + rng.uniform(0, _MAX_BLACK_LEVEL * strength)) * 255
    image = cv2.LUT(np.ascontiguousarray(image), lookup_table.clip(0, 255).astype(np.uint8)[:, None])
    if rng.random() < _GRAYSCALE_PROBABILITY:
        image = cv2.cvtColor(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB)
    if rng.random() < _BLUR_PROBABILITY:
        image = cv2.GaussianBlur(image, (0, 0), rng.uniform(*_BLUR_SIGMA_RANGE_PX))
    if rng.random() < _NOISE_PROBABILITY:
        noise = rng.standard_normal(image.shape, np.float32) * rng.uniform(*_NOISE_STD_RANGE)
        image = (image + noise).clip(0, 255).astype(np.uint8)
    return image


def mask_random_borders(image: np.ndarray, rng: Generator, max_fraction: float) -> np.ndarray:
    """Fill borders of the square `image` with gray in place, as beyond a photo's edge. Return the (S, S) valid mask."""
    fractions = rng.uniform(0, max_fraction, 4) * (rng.random(4) < _BORDER_PROBABILITY)
    top, bottom, left, right = (fractions * len(image)).astype(int)
    valid_mask = np.zeros(image.shape[:2], bool)
    valid_mask[top : len(image) - bottom, left : len(image) - right] = True
    image[~valid_mask] = BACKGROUND_GRAY_LEVEL
    return valid_mask
