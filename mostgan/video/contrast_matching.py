"""Reduce the sharpness and the contrast of a replaced face to those of a soft or hazy clip."""

import numpy as np

from mostgan.face import Face
from mostgan.imaging.crop import CropTransform
from mostgan.imaging.filters import blur_array, blur_weighted
from mostgan.imaging.masks import compute_distance_transform, rasterize_pixel_hull
from mostgan.video.face_observer import compute_filter_gain

#: The standard deviations of the blurs that separate the fine band, the coarse band and the unchanged rest.
_BAND_SIGMAS_MM, _MIN_SIGMA_PX = (2.0, 9.0), 0.8
_MIN_GAINS = np.array([0.25, 0.55], np.float32)  # by band; with less, the new face would lose its own identity
_MAX_NEGLIGIBLE_ATTENUATION = 0.02
_FEATHER_MM, _GAIN_SECONDS = 8.0, 0.4


class ContrastMatcher:
    """Matches the frames of one run. Only the energy of two frequency bands is read from the original face."""

    def __init__(self) -> None:
        self.gains: np.ndarray | None = None  # (2,)

    def match_face(self, pixels: np.ndarray, original: np.ndarray, face: Face, elapsed_seconds: float) -> None:
        """Attenuate, in place, the detail of `pixels` (H, W, 3) where they replace `face` in `original` (H, W, 3)."""
        slices = CropTransform.from_landmarks(face.landmarks).get_bounding_slices(pixels.shape)
        new, old, pixels_per_mm = pixels[slices], original[slices], face.head.camera.scale
        is_face = rasterize_pixel_hull(face.landmarks[:, :2] - [axis.start for axis in slices[::-1]], new.shape)
        weight = (compute_distance_transform(~is_face) / (_FEATHER_MM * pixels_per_mm)).clip(max=1)
        weight *= blur_array((new != old).any(2).astype(np.float32), _MIN_SIGMA_PX)  # an occluder is not replaced
        if not weight.any():
            return
        sigmas_px = [max(sigma_mm * pixels_per_mm, _MIN_SIGMA_PX) for sigma_mm in _BAND_SIGMAS_MM]
        new_bands, old_bands = (_split_bands(image, weight, sigmas_px) for image in (new, old))
        new_energy, old_energy = (np.einsum("bhwc,hw->b", bands**2, weight) for bands in (new_bands, old_bands))
        gains = np.sqrt(old_energy / (new_energy + 1e-6)).clip(_MIN_GAINS, 1)
        if self.gains is not None:
            gains = self.gains + compute_filter_gain(elapsed_seconds, _GAIN_SECONDS) * (gains - self.gains)
        self.gains = gains
        if (1 - gains).max() > _MAX_NEGLIGIBLE_ATTENUATION:
            new[:] = np.rint(new - weight[..., None] * np.tensordot(1 - gains, new_bands, 1)).clip(0, 255)


def _split_bands(image: np.ndarray, weight: np.ndarray, sigmas_px: list[float]) -> np.ndarray:
    """Return the fine and the coarse band (2, h, w, 3) of `image` (h, w, 3), where `weight` (h, w) is positive."""
    values = image.astype(np.float32)
    fine, coarse = (blur_weighted(values, weight, sigma_px) for sigma_px in sigmas_px)
    return np.stack([values - fine, fine - coarse])
