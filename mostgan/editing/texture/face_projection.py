"""Render a face from its codes, in a region of its photo."""

import cv2
import numpy as np
import torch
from torch import Tensor

from mostgan.head.light import compute_shading
from mostgan.head.shell import MOUTH_ISLAND_HALF_WIDTH_UV, GeometryBuffer, HeadShell, split_shell_attributes
from mostgan.head.texture import render_texture
from mostgan.imaging.color import to_log_color
from mostgan.imaging.crop import FACE_CROP_SPAN_RADII, HEAD_CROP_SPAN_RADII, warp_array
from mostgan.imaging.inpainting import inpaint_pull_push
from mostgan.imaging.masks import compute_distance_transform
from mostgan.imaging.region import ImageRegion
from mostgan.imaging.sampling import make_pixel_centers
from mostgan.networks.appearance import Appearance
from mostgan.runtime.cache import LastResultCache

SKIN_LOG_COLOR_OFFSET = 24.0  # added before the logarithm, so that noise in dark pixels is not amplified
FACE_CROP_SIDE_MM = 230  # for the mean face
FACE_MASK_THRESHOLD = 0.3
_WORKING_CROP_SIZE_RANGE_PX = (200, 640)  # the atlas holds no detail beyond the maximum
_REGION_MARGIN_FRACTION = 0.08  # of the face crop's side


def to_log_skin_color(colors: np.ndarray) -> np.ndarray:
    return to_log_color(colors, SKIN_LOG_COLOR_OFFSET)


class FaceProjection:
    """A shell rasterized over the `region` of an image that it covers. Maps are (h, w[, C]), at a working size.

    `scale` is the ratio of `image_shape` to the analyzed photo's, in x and y. `vertex_attributes` (M, C) are
    interpolated into `extra_attributes`.
    """

    def __init__(
        self,
        shell: HeadShell,
        appearance: Appearance,
        image_shape: tuple[int, ...],
        scale: tuple[float, float],
        vertex_attributes: Tensor | None = None,
    ) -> None:
        self.crop_to_image = appearance.crop_transform.get_matrix(1) * np.array(scale)[:, None]
        self.crop_size_px = appearance.crop_transform.side_length * scale[0]  # in image pixels
        attributes = split_shell_attributes(appearance.shell_attributes)
        image_points = self.map_crop_to_image(attributes.xy)
        margin_px = round(_REGION_MARGIN_FRACTION * self.crop_size_px) + 2
        self.region = ImageRegion.from_points(image_points, margin_px, image_shape)

        working_scale = float(np.clip(self.crop_size_px, *_WORKING_CROP_SIZE_RANGE_PX)) / self.crop_size_px
        height, width = (max(2, round(side * working_scale)) for side in self.region.shape)
        self.shape = height, width
        self.pixel_stride = np.maximum(self.region.shape[::-1], 1) / np.array([width, height])
        self.working_to_image = np.column_stack([np.diag(self.pixel_stride), self.region[:2]])  # (2, 3)
        self.pixels_per_mm = self.crop_size_px * working_scale / FACE_CROP_SIDE_MM  # at the working size

        working_points = (image_points - self.region.origin) / torch.from_numpy(self.pixel_stride).float()
        shell_attributes = attributes._replace(xy=working_points).pack_channels()
        geometry = shell.render_geometry_buffer(shell_attributes, self.shape, vertex_attributes)
        self.geometry_buffer = buffer = GeometryBuffer(*(maps[None] for maps in geometry))
        self._cache = LastResultCache()
        self.coverage = buffer.coverage[0, 0].numpy()
        self.opening_mask = buffer.opening_mask[0, 0].numpy()
        self.uv = buffer.uv[0].permute(1, 2, 0).numpy()
        self.island_u = buffer.island_uv[0, 0].numpy()  # from 0 to 1 across the islands: eye, mouth, eye
        self.extra_attributes = buffer.extra_attributes[0].permute(1, 2, 0).numpy()
        self.mouth_mask = self.opening_mask * (abs(self.island_u - 0.5) < MOUTH_ISLAND_HALF_WIDTH_UV)

    def map_crop_to_image(self, points: Tensor) -> Tensor:
        """Convert `points` (N, 2) from crop side lengths to image pixels."""
        matrix = torch.from_numpy(self.crop_to_image).float()
        return points @ matrix[:, :2].T + matrix[:, 2]

    def compute_pixel_positions(self) -> np.ndarray:
        """Return (h, w, 2): the image position of each working pixel."""
        return cv2.transform(make_pixel_centers(*self.shape), self.working_to_image)

    def compute_distance_mm(self, mask: np.ndarray) -> np.ndarray:
        """Return (h, w): the distance to the nearest true pixel of `mask` (h, w)."""
        return compute_distance_transform(mask) / self.pixels_per_mm

    def render_albedo(self, albedo: Tensor, light: Tensor | None, colorfulness: float = 1.0) -> np.ndarray:
        """Render `albedo` (3, 256, 256) under `light` (27,) as (h, w, 3) from 0 to 255, inpainted outside the shell."""
        image = render_texture(albedo[None], self.geometry_buffer, "bicubic")
        if light is not None:
            image = image * self._cache.get_or_compute(_shade_normals, light, self.geometry_buffer.normals)
        if colorfulness != 1:
            image = image.mean(1, keepdim=True).lerp(image, colorfulness)
        return inpaint_pull_push(cv2.merge(list(image[0].clamp_(0, 1).mul_(255).numpy())), self.coverage)

    def warp_from_crop(self, image: np.ndarray, span: float = 1.0) -> np.ndarray:
        """Resample a square `image` that is centered on the face crop, and `span` times as wide, to (h, w[, C])."""
        matrix = cv2.invertAffineTransform(self.crop_to_image) @ np.vstack([self.working_to_image, (0, 0, 1)]) / span
        matrix[:, 2] += 0.5 - 0.5 / span
        return warp_array(image, matrix * len(image), self.shape[::-1])

    def warp_from_head_crop(self, image: np.ndarray) -> np.ndarray:
        return self.warp_from_crop(image, HEAD_CROP_SPAN_RADII / FACE_CROP_SPAN_RADII)

    def warp_face_mask(self, appearance: Appearance) -> np.ndarray:
        """Return (h, w): the mask of `appearance`, limited to the shell."""
        return self.warp_from_crop(appearance.mask) * self.coverage

    def resize_to_working_size(self, image: np.ndarray) -> np.ndarray:
        return _resize_image(image, self.shape)

    def resize_to_region(self, image: np.ndarray) -> np.ndarray:
        return _resize_image(image, self.region.shape)


def _shade_normals(light: Tensor, normals: Tensor) -> Tensor:
    return compute_shading(light[None], normals)


def _resize_image(image: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    interpolation = cv2.INTER_AREA if shape[0] < len(image) else cv2.INTER_LINEAR
    return cv2.resize(image, shape[::-1], interpolation=interpolation).reshape(*shape, *image.shape[2:])
