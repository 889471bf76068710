"""Derive the masks of one head's skin, hair, headwear and clothes from its segmentation, without other people."""

import cv2
import numpy as np
import torch

from mostgan.core.landmark_indices import BROW_INDICES, CHIN_INDEX, FACE_OVAL_INDICES
from mostgan.detail.layer import Detail
from mostgan.face import Face
from mostgan.hair.generator import HAIR_CROP_SIZE_PX
from mostgan.head.prior import HeadPrior
from mostgan.imaging.arrays import smoothstep, to_float32
from mostgan.imaging.masks import compute_distance_transform, rasterize_polygon
from mostgan.imaging.sampling import sample_array
from mostgan.io.image import Photo
from mostgan.perception.segmentation import HAIR_MASK_CHANNEL, PERSON_MASK_CHANNEL, SKIN_MASK_CHANNEL

_NECK_CENTER_MM = (0, -100, -8)  # in head space
_MIRRORING_YAW_DEGREES = (9, 18)
_OPENING_KERNEL = np.ones((5, 5))
_BROW_TO_CHIN_LANDMARKS = [*BROW_INDICES[0], *BROW_INDICES[1], *FACE_OVAL_INDICES[11:26]]

# Other people. A band is a set of rows: the height of its center above the chin, and its half height.
_MIN_SKULL_SKINNING_WEIGHT = 0.4
_OTHER_SKIN_THRESHOLD = 0.6
_MIN_OTHER_SKIN_DISTANCE_MM = 26  # from the skull
_OTHER_SKIN_BAND_MM = (75, 70)
_OTHER_SKIN_MARGIN_MM = (24, 36)
_OTHER_FACE_DISTANCE_RANGE = (0.7, 0.85)
_TARGET_FACE_MARGIN_MM = (7, 2)

# Headwear and clothes.
_FABRIC_MASK_RANGE = (0.3, 0.7)
_FACE_BORDER_MM = (3, 14)  # the distances from the face between which a hood or a veil is detected
_HOOD_BAND_MM = (105, 20)
_HOOD_FRACTION_RANGE = (0.5, 0.75)
_HAT_BELOW_CHIN_MM = (-95, -125)
_HOOD_BELOW_CHIN_MM = (60, 20)
_CLOTHES_FACE_MARGIN_MM = (0, 3)
_MISSED_HAIR_AREA_MM2 = (2400, 1200)  # headwear smaller than this is hair that the segmentation missed

# A veil is a scarf or a hood that surrounds the face.
_VEIL_SIDE_BAND_MM = (75, 45)
_NECK_TOP_BELOW_CHIN_MM = -25
_HEAD_COVER_BOTTOM_BELOW_CHIN_MM = -60
_MIN_VEIL_SIDE_COVERAGE = 0.65
_MAX_VEIL_NECK_SKIN = 0.25
_MIN_VEIL_FRACTION = 0.06  # of what covers the head, that the segmentation must distinguish from hair
_VEIL_BELOW_CHIN_MM = (70, 40)
_VEIL_CLOTHES_BELOW_CHIN_MM = (10, 40)


class HeadMasks:
    """The (S, S) masks and distance maps of one head's crop, which can be sampled at points in head space."""

    def __init__(self, prior: HeadPrior, face: Face, detail: Detail, photo_shape: tuple[int, ...]) -> None:
        self.head = face.head
        self.crop_transform = detail.matte_layers.crop_transform
        self.size_px = len(detail.masks)
        self.mm_per_pixel = self.crop_transform.side_length / self.size_px / face.head.camera.scale
        self.landmarks = self.crop_transform.map_to_crop(face.landmarks[:, :2], self.size_px)
        self.neck_x = float(self.project_points(to_float32([_NECK_CENTER_MM]))[0, 0])
        #: 1 if the yaw hides one side, which is then mirrored from the other.
        self.mirroring_weight = float(smoothstep(np.abs(self.head.angles[0]), *_MIRRORING_YAW_DEGREES))

        self.valid_mask = self.crop_transform.compute_valid_mask(photo_shape, self.size_px)
        self.face_mask = self._rasterize_hull(self.landmarks)
        self.face_distance_mm = self.measure_distance(self.face_mask)
        self.below_chin_mm = self._measure_distance_below_chin()
        self.target_mask = self._compute_target_mask(prior, detail)

        self.skin_mask = detail.masks[..., SKIN_MASK_CHANNEL] * self.target_mask
        self.person_mask = detail.masks[..., PERSON_MASK_CHANNEL] * self.target_mask
        segmented_hair = detail.masks[..., HAIR_MASK_CHANNEL] * self.target_mask
        self.hair_mask, self.headwear_mask, self.clothes_mask = self._separate_headwear(segmented_hair)
        self.is_veiled = self._detect_veil()
        if self.is_veiled:
            self.hair_mask, self.headwear_mask, self.clothes_mask = self._separate_veil()
        is_beard_region = self._rasterize_hull(self.landmarks[_BROW_TO_CHIN_LANDMARKS])
        self.hair_or_headwear_mask = (self.hair_mask + self.headwear_mask).clip(max=1) * ~is_beard_region

    def crop_head(self, photo: Photo) -> np.ndarray:
        """Return (416, 416, 3) float32: the region of `photo` that the masks cover, at the hair generator's scale."""
        crop = self.crop_transform.crop_image(photo.to_rgb(), HAIR_CROP_SIZE_PX, border=cv2.BORDER_REPLICATE)
        return crop.astype(np.float32)

    def project_points(self, points: np.ndarray) -> np.ndarray:
        """Project `points` (..., 3) in head space to (..., 2) pixel positions in the masks."""
        photo_positions = self.head.camera.project(torch.from_numpy(points).float() @ self.head.rotation.T)[..., :2]
        positions = self.crop_transform.map_to_crop(photo_positions.reshape(-1, 2).numpy(), self.size_px)
        return positions.reshape(*points.shape[:-1], 2)

    def sample_maps(self, points: np.ndarray, *maps: np.ndarray) -> np.ndarray:
        """Sample `maps` (S, S[, C]) at `points` (M, N, 3) or (N, 3), and return their channels on the first axis."""
        values = sample_array(np.dstack(maps).astype(np.float32), self.project_points(points))
        return np.moveaxis(values.reshape(*points.shape[:-1], -1), -1, 0)

    def compute_camera_z(self, vectors: np.ndarray) -> np.ndarray:
        """Return the component of `vectors` (..., 3) in head space that points toward the camera."""
        return vectors @ self.head.rotation[2].numpy()

    def measure_distance(self, mask: np.ndarray) -> np.ndarray:
        """Return (S, S): the distance in mm to the nearest true pixel of `mask` (S, S)."""
        return compute_distance_transform(mask) * self.mm_per_pixel

    def select_band(self, above_chin_mm: float, half_height_mm: float) -> np.ndarray:
        """Return (S, S) bool: the rows within `half_height_mm` of the height `above_chin_mm`."""
        return abs(self.below_chin_mm + above_chin_mm) < half_height_mm

    def select_face_border(self, min_distance_mm: float, max_distance_mm: float) -> np.ndarray:
        """Return (S, S) bool: the pixels between `min_distance_mm` and `max_distance_mm` outside the face."""
        return (self.face_distance_mm > min_distance_mm) & (self.face_distance_mm < max_distance_mm)

    def _rasterize_hull(self, positions: np.ndarray) -> np.ndarray:
        return rasterize_polygon(cv2.convexHull(positions)[:, 0], (self.size_px, self.size_px))

    def _measure_distance_below_chin(self) -> np.ndarray:
        rows = np.arange(self.size_px, dtype=np.float32)[:, None]
        return np.tile((rows - self.landmarks[CHIN_INDEX, 1]) * self.mm_per_pixel, self.size_px)

    def _compute_target_mask(self, prior: HeadPrior, detail: Detail) -> np.ndarray:
        """Return (S, S): 0 near other faces, and near skin far beside this one, which may be an undetected face."""
        skull_vertices = self.head.neutral_vertices[prior.skinning_weights > _MIN_SKULL_SKINNING_WEIGHT]
        skull_distance = self.measure_distance(self._rasterize_hull(self.project_points(skull_vertices.numpy())))
        is_other_skin = (
            (detail.masks[..., SKIN_MASK_CHANNEL] > _OTHER_SKIN_THRESHOLD)
            & (skull_distance > _MIN_OTHER_SKIN_DISTANCE_MM)
            & self.select_band(*_OTHER_SKIN_BAND_MM)
        )
        is_other_skin = cv2.morphologyEx(np.uint8(is_other_skin), cv2.MORPH_OPEN, _OPENING_KERNEL) > 0
        outside_faces = smoothstep(detail.other_face_distance, *_OTHER_FACE_DISTANCE_RANGE)
        outside_skin = smoothstep(self.measure_distance(is_other_skin), *_OTHER_SKIN_MARGIN_MM)
        return np.maximum(outside_faces * outside_skin, smoothstep(self.face_distance_mm, *_TARGET_FACE_MARGIN_MM))

    def _separate_headwear(self, segmented_hair: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the hair, headwear and clothes masks, by dividing what is neither skin nor `segmented_hair`."""
        fabric = smoothstep(self.person_mask - self.skin_mask - segmented_hair, *_FABRIC_MASK_RANGE)
        fabric = cv2.morphologyEx(fabric, cv2.MORPH_OPEN, _OPENING_KERNEL)
        # Fabric on top of the head is a hat; if it continues down both sides, it is a scarf or a hood.
        is_beside_face = self.select_band(*_HOOD_BAND_MM) & self.select_face_border(*_FACE_BORDER_MM)
        hood_fraction = to_float32(fabric[is_beside_face].mean() if is_beside_face.any() else 0)
        hood = smoothstep(hood_fraction, *_HOOD_FRACTION_RANGE) * smoothstep(self.below_chin_mm, *_HOOD_BELOW_CHIN_MM)
        headwear = fabric * np.maximum(smoothstep(self.below_chin_mm, *_HAT_BELOW_CHIN_MM), hood)
        clothes = (fabric - headwear) * smoothstep(self.face_distance_mm, *_CLOTHES_FACE_MARGIN_MM)
        headwear_area_mm2 = (headwear * self.valid_mask).sum() * self.mm_per_pixel**2
        missed_hair = headwear * smoothstep(headwear_area_mm2, *_MISSED_HAIR_AREA_MM2)
        return segmented_hair + missed_hair, headwear - missed_hair, clothes

    def _detect_veil(self) -> bool:
        """Return whether a scarf or a hood surrounds the face."""
        is_border = self.select_face_border(*_FACE_BORDER_MM) & self.valid_mask
        is_neck = is_border & (self.below_chin_mm > _NECK_TOP_BELOW_CHIN_MM)
        is_side = is_border & self.select_band(*_VEIL_SIDE_BAND_MM)
        if not (is_neck.any() and is_side.any()):
            return False
        side_coverage = (self.person_mask - self.skin_mask)[is_side].mean()
        is_surrounded = side_coverage > _MIN_VEIL_SIDE_COVERAGE and self.skin_mask[is_neck].mean() < _MAX_VEIL_NECK_SKIN
        is_upper_head = self.below_chin_mm < _HEAD_COVER_BOTTOM_BELOW_CHIN_MM
        headwear_area = (self.headwear_mask * self.valid_mask)[is_upper_head].sum()
        hair_area = (self.hair_mask * self.valid_mask)[is_upper_head].sum()
        return bool(is_surrounded and headwear_area > _MIN_VEIL_FRACTION * (headwear_area + hair_area))

    def _separate_veil(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the hair, headwear and clothes masks of a veiled head, much of whose scarf is segmented as hair."""
        fabric = (self.person_mask - self.skin_mask).clip(min=0)
        headwear = fabric * smoothstep(self.below_chin_mm, *_VEIL_BELOW_CHIN_MM)
        clothes = fabric * smoothstep(self.below_chin_mm, *_VEIL_CLOTHES_BELOW_CHIN_MM)
        return np.zeros_like(fabric), headwear, clothes
