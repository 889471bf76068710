"""The portrait lens through which a bust is seen."""

from dataclasses import replace

from torch import Tensor

from mostgan.head.fit import Head
from mostgan.render.camera import Camera

#: From the fit's own 900 mm, the face would shrink by a tenth against the neck as it recedes in a wide turn. This lens
#: also needs more depth to give the same photo.
_LENS_DISTANCE_MM, LENS_DEPTH_SCALE = 3000.0, 1.07


def get_lens(head: Head) -> Camera:
    return replace(head.camera, distance=_LENS_DISTANCE_MM)


def to_lens_space(head: Head, head_points: Tensor) -> Tensor:
    """Convert `head_points` (..., 3) in head space to points that the lens projects to the same pixels."""
    points = head_points @ head.rotation.T
    return get_lens(head).unproject_pixels(head.camera.project(points)[..., :2], LENS_DEPTH_SCALE * points[..., 2])
