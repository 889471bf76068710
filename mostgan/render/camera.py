"""The pinhole camera. Camera space is in millimeters: x right, y up, z towards the camera."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

CAMERA_DISTANCE_MM = 900.0  # from the camera to the head's origin; between a selfie's and a studio portrait's


def direction(azimuth: float, elevation: float) -> Tensor:
    """Return the unit vector (3,) at `azimuth` degrees to the image's right and `elevation` degrees upwards."""
    azimuth, elevation = math.radians(azimuth), math.radians(elevation)
    horizontal = math.cos(elevation)
    return torch.tensor([math.sin(azimuth) * horizontal, math.sin(elevation), math.cos(azimuth) * horizontal])


@dataclass(frozen=True)
class Camera:
    """A camera that projects the origin to pixel (`x`, `y`), where a millimeter covers `scale` pixels."""

    x: float
    y: float
    scale: float
    distance: float = CAMERA_DISTANCE_MM

    def project(self, points: Tensor) -> Tensor:
        """Project `points` (..., 3) to (..., 3): pixel x, pixel y, and depth along the camera's axis."""
        depth = self.distance - points[..., 2]
        pixels_per_mm = self.scale * self.distance / depth
        x, y = self.x + points[..., 0] * pixels_per_mm, self.y - points[..., 1] * pixels_per_mm
        return torch.stack([x, y, depth], -1)

    def unproject_pixels(self, pixels: Tensor, z: Tensor) -> Tensor:
        """Return the points (..., 3) with coordinates `z` (...,) that project to `pixels` (..., 2)."""
        mm_per_pixel = (self.distance - z) / (self.scale * self.distance)
        return torch.stack([(pixels[..., 0] - self.x) * mm_per_pixel, (self.y - pixels[..., 1]) * mm_per_pixel, z], -1)

    def scale_intrinsics(self, factor: float) -> "Camera":
        return Camera(self.x * factor, self.y * factor, self.scale * factor, self.distance)
