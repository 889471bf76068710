"""Transfer a donor's detail, which is its photo minus its rendered albedo, to a target face."""

from typing import NamedTuple

import cv2
import numpy as np

from mostgan.core import landmark_indices
from mostgan.detail.layer import Detail
from mostgan.editing.texture.correspondence import SurfaceObservation, unpack_correspondence
from mostgan.editing.texture.face_projection import FACE_MASK_THRESHOLD, FaceProjection, to_log_skin_color
from mostgan.head.shell import HeadShell
from mostgan.imaging.arrays import repeat_channels, smoothstep, to_float32
from mostgan.imaging.filters import blur_downsampled
from mostgan.imaging.inpainting import inpaint_pull_push
from mostgan.imaging.lanczos import LanczosSampler
from mostgan.imaging.sampling import make_pixel_centers, sample_array
from mostgan.perception.segmentation import SKIN_MASK_CHANNEL
from mostgan.portrait import Portrait

_MIN_DONOR_SIDE_PX = 16

# Exposed skin
_BROW_BOTTOM_V = 0.37  # in the atlas
_MIN_SKIN_PROBABILITY = 0.7
_OUTLINE_FADE_MM = (0, 5)
_OCCLUDER_FADE_MM = (1, 8)

# Confidence in a donor pixel. Ratios are the donor's value over the target's, each with its offset added.
_EXPOSURE_OFFSET = 0.05
_EXPOSURE_RATIO_RANGE = (0.5, 0.9)
_VIEW_COSINE_OFFSET = 0.1
_VIEW_COSINE_RATIO_RANGE = (0.35, 0.65)
_UV_ERROR_RANGE = (0.05, 0.025)
_REJECTION_SIGMA_MM = 2.5
_REJECTION_RANGE = (0.5, 0.02)
_OPENING_MISMATCH_RANGE = (0.7, 0.35)


class DetailTransfer(NamedTuple):
    log_gain: np.ndarray  # (H, W, 3)
    occlusion_mask: np.ndarray  # (h, w) where neither the donor's photo nor its mirror image shows the face
    mirrored_weight: np.ndarray  # (h, w) of the mirror image


def compute_detail_transfer(
    projection: FaceProjection,
    shell: HeadShell,
    crop_landmarks: np.ndarray,
    target_detail: Detail,
    donor: Portrait,
    donor_index: int,
    target_residual: np.ndarray,
) -> DetailTransfer:
    """Return the change from `target_residual` (H, W, 3) to the donor's log residual.

    The target's `projection` holds the result of `pack_correspondence`. `crop_landmarks` are in crop side lengths.
    """
    donor_detail = donor.cache.details[donor_index]
    donor_projection, donor_pixels = _project_donor(shell, donor, donor_detail, projection.crop_size_px)
    if not min(donor_projection.region.shape):
        zeros = np.zeros_like(projection.coverage)
        return DetailTransfer(np.zeros_like(target_residual), 1 - zeros, zeros)
    donor_residual = LanczosSampler(_compute_log_residual(donor_projection, donor_pixels, donor_detail))
    donor_landmarks = donor.faces[donor_index].landmarks[:, :2]
    landmark_offsets = donor_detail.appearance.crop_transform.map_to_crop(donor_landmarks, 1) - crop_landmarks

    correspondence = unpack_correspondence(projection.extra_attributes)
    estimator = _ConfidenceEstimator(projection, target_detail, donor_projection, donor_detail)
    positions = projection.compute_pixel_positions()
    log_gain = np.zeros_like(target_residual)
    remaining_weight = estimator.face_mask
    for is_mirrored, observation in ((False, correspondence.donor), (True, correspondence.mirrored_donor)):
        donor_positions = cv2.transform(
            cv2.merge(list(observation.crop_position.transpose(2, 0, 1))), donor_projection.crop_to_image
        )
        if not is_mirrored:
            eye_positions = _map_to_donor_eye(projection, positions, donor_projection, landmark_offsets)
            donor_positions += repeat_channels(projection.opening_mask, 2) * (eye_positions - donor_positions)
        confidence = estimator.estimate_confidence(observation, donor_positions, is_mirrored)
        weight = confidence * remaining_weight
        remaining_weight = (1 - confidence) * remaining_weight
        if is_mirrored:
            mirrored_weight = to_float32(weight)
        if not weight.any():
            continue
        flow = inpaint_pull_push(to_float32(donor_positions - positions), projection.coverage)
        flow = projection.resize_to_region(flow)
        weight = projection.resize_to_region(to_float32(weight))
        origin_offset = np.subtract(projection.region[:2], donor_projection.region[:2])
        for tile in projection.region.relative_to(projection.region).iterate_tiles():
            grid = flow[tile.slices] + make_pixel_centers(*tile.shape, origin_offset + tile[:2])
            warped = donor_residual.sample_pixels(grid, weight[tile.slices] > 0)
            log_gain[tile.slices] += (warped - target_residual[tile.slices]) * repeat_channels(weight[tile.slices])
    return DetailTransfer(log_gain, to_float32(remaining_weight), mirrored_weight)


def _project_donor(
    shell: HeadShell, donor: Portrait, detail: Detail, max_crop_size_px: float
) -> tuple[FaceProjection, np.ndarray]:
    """Return the donor's projection and pixels, downscaled so that its face crop fits `max_crop_size_px`."""
    width, height = donor.photo.size
    max_side = round(max(width, height) * max_crop_size_px / detail.appearance.crop_transform.side_length)
    photo = donor.photo.downscale_to_fit(max(_MIN_DONOR_SIDE_PX, max_side))
    scale = photo.size[0] / width, photo.size[1] / height
    return FaceProjection(shell, detail.appearance, photo.pixels.shape, scale), photo.pixels


def _compute_log_residual(projection: FaceProjection, pixels: np.ndarray, detail: Detail) -> np.ndarray:
    """Return (H, W, 3): the log color of `pixels` in the projection's region, minus that of the rendered albedo."""
    rendered = projection.render_albedo(detail.appearance.albedo, detail.appearance.light, detail.colorfulness.item())
    residual = to_log_skin_color(pixels[projection.region.slices][..., :3])
    residual -= projection.resize_to_region(to_log_skin_color(rendered))
    return residual


class _ConfidenceEstimator:
    """A comparison of how well the donor's photo and the target's show each point of the target's face."""

    def __init__(
        self, projection: FaceProjection, target_detail: Detail, donor_projection: FaceProjection, donor_detail: Detail
    ) -> None:
        self.projection = projection
        self.donor_projection = donor_projection
        self.face_mask = projection.warp_face_mask(target_detail.appearance) > FACE_MASK_THRESHOLD
        self.target_exposure = _compute_exposed_skin_mask(projection, target_detail)
        self.target_view_cosine = unpack_correspondence(projection.extra_attributes).target_view_cosine.clip(min=0)
        donor_exposure = _compute_exposed_skin_mask(donor_projection, donor_detail)
        self.donor_maps = cv2.merge(
            [donor_exposure, donor_projection.opening_mask, *donor_projection.uv.transpose(2, 0, 1)]
        )

    def estimate_confidence(
        self, observation: SurfaceObservation, donor_positions: np.ndarray, is_mirrored: bool
    ) -> np.ndarray:
        """Return (h, w): the confidence, from 0 to 1, in the donor's pixels at `donor_positions` (h, w, 2)."""
        opening_mask = self.projection.opening_mask
        map_positions = cv2.transform(
            donor_positions, cv2.invertAffineTransform(self.donor_projection.working_to_image)
        )
        donor_exposure, donor_opening_mask, donor_u, donor_v = cv2.split(sample_array(self.donor_maps, map_positions))

        exposure_ratio = (donor_exposure + _EXPOSURE_OFFSET) / (self.target_exposure + _EXPOSURE_OFFSET)
        confidence = smoothstep(exposure_ratio, *_EXPOSURE_RATIO_RANGE)
        donor_cosine = observation.view_cosine.clip(min=0)
        cosine_ratio = (donor_cosine + _VIEW_COSINE_OFFSET) / (self.target_view_cosine + _VIEW_COSINE_OFFSET)
        confidence *= smoothstep(cosine_ratio, *_VIEW_COSINE_RATIO_RANGE)
        # Where the donor's nose occludes a point, the pixel shows another part of the atlas.
        u, v = self.projection.uv.transpose(2, 0, 1)
        uv_error = cv2.magnitude(donor_u - abs(u - is_mirrored), donor_v - v)
        confidence *= np.maximum(smoothstep(uv_error, *_UV_ERROR_RANGE), opening_mask * (not is_mirrored))

        sigma = _REJECTION_SIGMA_MM * self.projection.pixels_per_mm
        rejection = blur_downsampled((1 - confidence) * self.face_mask, sigma)
        confidence = smoothstep(rejection, *_REJECTION_RANGE)
        opening_match = smoothstep(opening_mask - donor_opening_mask, *_OPENING_MISMATCH_RANGE)
        confidence *= opening_match * (1 - is_mirrored * opening_mask)
        return confidence


def _compute_exposed_skin_mask(projection: FaceProjection, detail: Detail) -> np.ndarray:
    """Return (h, w): the skin that is away from the face's outline and from the shadow of bangs or a cap."""
    mask = projection.warp_face_mask(detail.appearance)
    mask *= smoothstep(projection.compute_distance_mm(mask < FACE_MASK_THRESHOLD), *_OUTLINE_FADE_MM)
    skin_probability = projection.warp_from_head_crop(detail.masks[..., SKIN_MASK_CHANNEL])
    is_forehead = (projection.uv[..., 1] < _BROW_BOTTOM_V) & (projection.coverage > 0)
    is_occluded = is_forehead & (skin_probability < _MIN_SKIN_PROBABILITY)
    return mask * smoothstep(projection.compute_distance_mm(is_occluded), *_OCCLUDER_FADE_MM)


def _map_to_donor_eye(
    projection: FaceProjection, positions: np.ndarray, donor_projection: FaceProjection, landmark_offsets: np.ndarray
) -> np.ndarray:
    """Return (h, w, 2): the donor's pixel at the same point of the eyeball as `positions`, for any gaze of either face.

    `landmark_offsets` (478, 2) lead from the target's landmarks to the donor's, in crop side lengths.
    """
    eye_index = (projection.island_u > 0.5).astype(int)
    iris_offsets = landmark_offsets[landmark_indices.IRIS_CENTER_INDICES]
    image_to_crop = cv2.invertAffineTransform(projection.crop_to_image)
    crop_positions = cv2.transform(positions, image_to_crop)
    return cv2.transform(crop_positions + iris_offsets.take(eye_index, 0), donor_projection.crop_to_image)
