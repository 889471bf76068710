"""The field's coordinate system. As in pi-GAN, the camera lies on the unit sphere and looks at the origin."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from scipy.optimize import least_squares
from torch import Tensor

from mostgan.render.camera import CAMERA_DISTANCE_MM, Camera
from mostgan.render.rotation import euler_angles_to_matrix

FIELD_IMAGE_SIZE_PX = 256
FIELD_IMAGE_WIDTH_MM = 288.0  # at the depth of the ears
FIELD_CENTER_MM = (0.0, 16.0, 0.0)  # the head-space point at the center of the image
#: The photos' camera, for an image one unit wide.
PORTRAIT_CAMERA = Camera(0.5, 0.5, 1 / FIELD_IMAGE_WIDTH_MM)
PORTRAIT_FOV_DEGREES = math.degrees(2 * math.atan(FIELD_IMAGE_WIDTH_MM / 2 / CAMERA_DISTANCE_MM))

_ALIGNMENT_YAWS_DEGREES = (-25.0, 0.0, 25.0)
_ALIGNMENT_PITCHES_DEGREES = (-10.0, 10.0)
_ALIGNMENT_LOSS_SCALE_PX = 0.1


@dataclass(frozen=True)
class FieldCamera:
    """A perspective camera. `near`, `far` and all depths are in field units along the optical axis."""

    fov_degrees: float
    near: float
    far: float

    @property
    def image_plane_width(self) -> float:
        """The width of the image at depth 1."""
        return 2 * math.tan(math.radians(self.fov_degrees) / 2)

    def project_points(self, points: Tensor, rotation: Tensor) -> Tensor:
        """Project field-space `points` (..., N, 3) under `rotation` (..., 3, 3) to x and y from 0 to 1, and depth."""
        x, y, z = (points @ rotation.mT).unbind(-1)
        scale = 1 / (self.image_plane_width * (1 - z))
        return torch.stack([0.5 + x * scale, 0.5 - y * scale, 1 - z], -1)

    def generate_rays(self, positions: Tensor, rotation: Tensor) -> tuple[Tensor, Tensor]:
        """Return origins (B, 1, 3) and directions of unit depth (B, N, 3) through image `positions` (..., N, 2)."""
        x, y = ((positions - 0.5) * self.image_plane_width).unbind(-1)
        camera_directions = torch.stack([x, -y, -torch.ones_like(x)], -1)
        return rotation[:, None, 2], (camera_directions[..., None] * rotation[:, None]).sum(-2)


def make_normalized_pixel_grid(size: int, device: torch.device) -> Tensor:
    """Return pixel centers (`size`², 2) as x and y from 0 to 1, in row-major order."""
    coordinates = (torch.arange(size, device=device) + 0.5) / size
    return torch.cartesian_prod(coordinates, coordinates).flip(1)


def fit_field_alignment(landmarks: Tensor, camera: FieldCamera) -> Tensor:
    """Fit the similarity under which `camera` projects head-space `landmarks` (L, 3) as `PORTRAIT_CAMERA` does.

    This is the supplement's equation 1. The result (4,) is the field's origin in head space, and mm per field unit.
    """
    yaws, pitches = torch.tensor(_ALIGNMENT_YAWS_DEGREES), torch.tensor(_ALIGNMENT_PITCHES_DEGREES)
    rotations = euler_angles_to_matrix(torch.cartesian_prod(yaws, pitches, torch.zeros(1)).double())
    points = landmarks.double()
    expected = PORTRAIT_CAMERA.project((points - points.new_tensor(FIELD_CENTER_MM)) @ rotations.mT)[..., :2]

    def compute_residuals(alignment: np.ndarray) -> np.ndarray:
        projected = camera.project_points(to_field_space(points, torch.from_numpy(alignment)), rotations)[..., :2]
        return FIELD_IMAGE_SIZE_PX * (projected - expected).flatten().numpy()

    initial_alignment = [*FIELD_CENTER_MM, FIELD_IMAGE_WIDTH_MM / camera.image_plane_width]
    solution = least_squares(compute_residuals, initial_alignment, loss="soft_l1", f_scale=_ALIGNMENT_LOSS_SCALE_PX)
    return torch.from_numpy(solution.x).float()


def to_field_space(points: Tensor, alignment: Tensor) -> Tensor:
    return (points - alignment[:3]) / alignment[3]


def to_head_space(points: Tensor, alignment: Tensor) -> Tensor:
    return points * alignment[3] + alignment[:3]
