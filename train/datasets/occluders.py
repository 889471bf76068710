"""Paste occluders in front of a face: hands, other skin, face masks, microphones, parts of scenes and heads."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator

from mostgan.core import landmark_indices
from mostgan.imaging.crop import CropTransform, warp_array
from mostgan.imaging.filters import blur_array
from mostgan.imaging.masks import compute_distance_transform
from train.datasets.augmentation import augment_colors, sample_log_uniform
from train.datasets.cutouts import crop_cutout, extract_skin_cutouts
from train.datasets.prepared import PreparedDataset, read_image

# Lengths are in sides of the face crop, which is about 170 mm.
_SUBPIXEL_BITS = 3
_SCENE_CROP_SIDE_RANGE = (0.08, 0.6)  # of the scene's shorter side
_CHEEK_INDICES = [50, 280, 101, 330, 151]  # both cheeks and the forehead
_LOWER_OVAL_INDICES = landmark_indices.FACE_OVAL_INDICES[8:29]  # from ear to ear, through the chin
_FACE_MASK_COLORS = ((150, 195, 225), (120, 175, 215), (235, 235, 235), (30, 30, 34), (160, 210, 200))
_FINGER_LENGTHS = (0.4, 0.5, 0.54, 0.49)
_FINGER_WIDTH = 0.11
_MAX_SHADOW_DEPTH = 0.55
# Of a drawn hand, a cutout of skin, an object, a face mask and a head.
_TYPE_PROBABILITIES, _FACELESS_TYPE_PROBABILITIES = (0.28, 0.2, 0.18, 0.14, 0.2), (0.6, 0.22, 0.18, 0, 0)
_TINT_LEVEL_OFFSET, _TINT_CONTRAST_RANGE = 10, (0.25, 1.0)


class OccluderLayer(NamedTuple):
    color: np.ndarray  # (S, S, 3) float32, from 0 to 255
    opacity: np.ndarray  # (S, S) float32


def _make_direction(angle: float | np.ndarray) -> np.ndarray:
    return np.array([np.cos(angle), np.sin(angle)])


def _draw_stroke(points: np.ndarray, width: float, size: int) -> np.ndarray:
    """Return the opacity (size, size) of a polyline through `points` (N, 2) with round ends."""
    vertices = np.rint(points * 2**_SUBPIXEL_BITS).astype(np.int32)
    canvas = np.zeros((size, size), np.uint8)
    cv2.polylines(canvas, [vertices], False, 255, max(1, round(width)), cv2.LINE_AA, _SUBPIXEL_BITS)
    return canvas / np.float32(255)


def _draw_polygon(points: np.ndarray, size: int, rounding_px: float) -> np.ndarray:
    """Return the opacity (size, size) of the polygon `points` (N, 2), with corners rounded by `rounding_px`."""
    canvas = cv2.fillPoly(np.zeros((size, size), np.float32), [np.rint(points).astype(np.int32)], 1)
    return ((blur_array(canvas, rounding_px) - 0.5) * 2 * rounding_px + 0.5).clip(0, 1)


def _sample_smooth_noise(size: int, rows: int, columns: int, rng: Generator) -> np.ndarray:
    """Return standard normal noise on a `rows` by `columns` grid, interpolated to (size, size)."""
    return cv2.resize(rng.standard_normal((rows, columns), np.float32), (size, size), interpolation=cv2.INTER_CUBIC)


def _shade_rounded(opacity: np.ndarray, radius_px: float, light: np.ndarray, edge_depth: float) -> np.ndarray:
    """Return the shading (S, S) of the shape `opacity`, whose edges curve away over `radius_px`. `light` is (2,)."""
    inset = (compute_distance_transform(opacity < 0.5) / max(radius_px, 1)).clip(max=1)
    height = blur_array(np.sqrt(1 - (1 - inset) ** 2).astype(np.float32), 0.7)
    slope_y, slope_x = np.gradient(height * radius_px)
    return (1 - edge_depth * (1 - height)) * (1 + (light[0] * slope_x + light[1] * slope_y).clip(-0.5, 0.35))


def _sample_skin_color(image: np.ndarray, landmarks: np.ndarray, rng: Generator) -> np.ndarray:
    """Return a color (3,) near that of the cheeks."""
    x, y = landmarks[_CHEEK_INDICES].astype(int).clip(0, len(image) - 1).T
    return np.median(image[y, x], axis=0) * np.exp(rng.normal(0, 0.17) + rng.normal(0, 0.035, 3))


class OccluderSampler:
    """A source of occluders for a face whose landmarks (478, 2) are in the pixels of a square image."""

    def __init__(self, dataset: PreparedDataset) -> None:
        self.scenes, self.faces = dataset.scenes, dataset.faces
        self.faces_with_masks = [face for face in dataset.faces if face.has_masks]
        self.skin_cutouts = extract_skin_cutouts(self.faces_with_masks)

    def sample_scene_crop(self, size: int, rng: Generator) -> np.ndarray:
        """Return a random uint8 crop (size, size, 3) of a scene."""
        photo = self.scenes[rng.integers(len(self.scenes))]
        side_length = photo.size.min() * sample_log_uniform(*_SCENE_CROP_SIDE_RANGE, rng)
        x, y = side_length / 2 + rng.random(2) * (photo.size - side_length)
        crop = CropTransform(x, y, side_length, rng.uniform(-np.pi, np.pi))
        return crop.crop_image(photo.read_pixels(), size, border=cv2.BORDER_REFLECT)

    def add_faceless_occluder(self, image: np.ndarray, face_crop: CropTransform, rng: Generator) -> None:
        """Paste a hand, skin or an object where it would hide a face in `face_crop`, whether or not there is one."""
        landmarks = self.faces[rng.integers(len(self.faces))].landmarks
        landmarks = face_crop.map_to_image(CropTransform.from_landmarks(landmarks).map_to_crop(landmarks, 1), 1)
        self.add_occluder(image, landmarks, rng, _FACELESS_TYPE_PROBABILITIES)

    def tint_as_skin(self, image: np.ndarray, rng: Generator) -> np.ndarray:
        """Return the uint8 `image` (S, S, 3) with a random region in the skin color of a training face."""
        face = self.faces[rng.integers(len(self.faces))]
        color = _sample_skin_color(read_image(face.path), face.landmarks[:, :2], rng)
        shading = image.mean(2, keepdims=True) + _TINT_LEVEL_OFFSET
        tinted = color * (shading / shading.mean()) ** rng.uniform(*_TINT_CONTRAST_RANGE)
        opacity = (rng.uniform(2, 8) * (_sample_smooth_noise(len(image), 3, 3, rng) + 0.6)).clip(0, 1)[..., None]
        return (image + opacity * (tinted - image)).clip(0, 255).astype(np.uint8)

    def add_occluder(
        self,
        image: np.ndarray,
        landmarks: np.ndarray,
        rng: Generator,
        probabilities: Sequence[float] = _TYPE_PROBABILITIES,
    ) -> np.ndarray:
        """Paste a random occluder and its shadow on the uint8 `image` (S, S, 3) in place. Return its opacity (S, S)."""
        samplers = [self._sample_hand, self._sample_skin, self._sample_object, self._sample_face_mask, self.sample_head]
        sample_layer = samplers[rng.choice(len(samplers), p=probabilities)]
        face_crop = CropTransform.from_landmarks(landmarks)
        color, opacity = sample_layer(image, landmarks[:, :2], face_crop, rng)
        shift = np.rint(rng.normal((0, 0.015), 0.015) * face_crop.side_length).astype(int)
        shadow_sigma_px = max(0.5, face_crop.side_length * rng.uniform(0.008, 0.04))
        shadow = np.roll(blur_array(opacity, shadow_sigma_px), tuple(shift), (1, 0))
        shaded = image * (1 - rng.uniform(0, _MAX_SHADOW_DEPTH) * shadow)[..., None]
        opacity = blur_array(opacity, rng.uniform(0.3, 0.9))
        image[:] = (shaded + opacity[..., None] * (color - shaded)).clip(0, 255)
        return opacity

    def _sample_hand(
        self, image: np.ndarray, landmarks: np.ndarray, face_crop: CropTransform, rng: Generator
    ) -> OccluderLayer:
        """Draw a forearm, a palm and five bent fingers in the color of the face's skin, pointing at the face."""
        size, unit = len(image), face_crop.side_length * rng.uniform(0.85, 1.25)
        angle = face_crop.angle + rng.normal(-np.pi / 2, 1.0)  # from the wrist to the fingers
        direction, normal = _make_direction(angle), _make_direction(angle + np.pi / 2)
        knuckles = landmarks[rng.integers(len(landmarks))] - direction * unit * rng.uniform(0.1, 0.55)
        forearm_direction = _make_direction(angle + rng.normal(0, 0.4))
        wrist = knuckles - direction * 0.45 * unit
        strokes = [
            (np.stack([wrist, wrist - forearm_direction * unit]), 0.34 * unit),
            (np.stack([knuckles - direction * 0.15 * unit, wrist + direction * 0.12 * unit]), 0.46 * unit),
        ]
        spread, bend, extension = rng.uniform(0, 0.2), rng.normal(0, 0.3), rng.uniform(0.4, 1)
        for index, length in enumerate(_FINGER_LENGTHS):
            offset = index - 1.5
            length *= rng.choice([extension, 1, 0.35], p=(0.7, 0.15, 0.15))
            angles = angle + offset * spread + rng.normal(0, 0.05) + bend * np.arange(3)
            steps = np.stack([(0, 0), *(_make_direction(value) * length * unit / 3 for value in angles)])
            base = knuckles + (normal * offset * _FINGER_WIDTH - direction * 0.04) * unit
            strokes.append((base + steps.cumsum(0), _FINGER_WIDTH * unit * rng.uniform(0.85, 1.1)))
        thumb_direction = _make_direction(angle + rng.choice([-1, 1]) * rng.uniform(0.5, 1.1))
        strokes.append((wrist + (0.15 * direction + thumb_direction * [[0.1], [0.55]]) * unit, 0.13 * unit))

        light, edge_depth = rng.normal(0, 0.2, 2), rng.uniform(0.1, 0.55)
        shading, opacity = np.ones((size, size), np.float32), np.zeros((size, size), np.float32)
        for points, width in strokes:
            stroke = _draw_stroke(points, width, size)
            shading += stroke * (_shade_rounded(stroke, width / 2, light, edge_depth) - shading)
            opacity = np.maximum(opacity, stroke)
        shading = blur_array(shading, rng.uniform(0.3, 1.5)) * np.exp(0.18 * _sample_smooth_noise(size, 4, 4, rng))
        shading *= (
            1
            + 0.06 * _sample_smooth_noise(size, 9, 9, rng)
            + rng.uniform(0, 0.03) * _sample_smooth_noise(size, 48, 48, rng)
        )
        # Shadows on skin are redder than its lit color.
        color = _sample_skin_color(image, landmarks, rng) * shading.clip(0.05)[..., None] ** np.array([0.8, 1.05, 1.1])
        return OccluderLayer(color.astype(np.float32), opacity)

    def _sample_skin(
        self, image: np.ndarray, landmarks: np.ndarray, face_crop: CropTransform, rng: Generator
    ) -> OccluderLayer:
        """Place a cutout of real skin over the face's edge, in the face's color. Without any, draw a hand."""
        if not self.skin_cutouts:
            return self._sample_hand(image, landmarks, face_crop, rng)
        size, cutout = len(image), self.skin_cutouts[rng.integers(len(self.skin_cutouts))]
        length_px = face_crop.side_length * rng.uniform(0.45, 1.1)
        x, y = landmarks[rng.choice(_LOWER_OVAL_INDICES)] + rng.normal(0, 0.08, 2) * face_crop.side_length
        placement = CropTransform(x, y, length_px, rng.uniform(-np.pi, np.pi))
        cutout_size = max(cutout.opacity.shape)
        matrix = cv2.invertAffineTransform(placement.get_matrix(cutout_size))
        matrix[:, 2] -= (cutout_size - np.array(cutout.opacity.shape[::-1])) / 2
        color = warp_array(cutout.color, matrix, (size, size), border=cv2.BORDER_REPLICATE)
        opacity = warp_array(cutout.opacity, matrix, (size, size))
        return OccluderLayer(color * _sample_skin_color(image, landmarks, rng), opacity)

    def _sample_object(
        self, image: np.ndarray, landmarks: np.ndarray, face_crop: CropTransform, rng: Generator
    ) -> OccluderLayer:
        """Draw a microphone, a rod or a polygon, which a scene or a plain color fills."""
        size, unit = len(image), face_crop.side_length
        angle = face_crop.angle + rng.normal(np.pi / 2, 1.3)  # away from the face
        direction = _make_direction(angle)
        tip = landmarks[rng.integers(len(landmarks))] + direction * unit * rng.uniform(0, 0.3)
        radius_px = unit * rng.uniform(0.07, 0.2)
        if rng.random() < 0.45:
            handle = _draw_stroke(np.stack([tip, tip + direction * unit]), radius_px * rng.uniform(0.4, 2), size)
            opacity = np.maximum(handle, _draw_stroke(np.stack([tip, tip + direction]), 2 * radius_px, size))
        else:
            angles = np.sort(rng.uniform(0, 2 * np.pi, rng.integers(4, 9)))
            corners = _make_direction(angles).T * unit * rng.uniform(0.25, 0.55, (len(angles), 1))
            opacity = _draw_polygon(tip + direction * 0.25 * unit + corners, size, 1 + unit * rng.uniform(0, 0.04))
        color = self.sample_scene_crop(size, rng).astype(np.float32)
        if rng.random() < 0.3:
            color = 0.2 * color + rng.choice([5, 30, 190]) + rng.normal(0, 8, 3).astype(np.float32)
        shading = _shade_rounded(opacity, radius_px, rng.normal(0, 0.15, 2), rng.uniform(0, 0.4))
        return OccluderLayer(color * shading[..., None], opacity)

    def _sample_face_mask(
        self, image: np.ndarray, landmarks: np.ndarray, face_crop: CropTransform, rng: Generator
    ) -> OccluderLayer:
        """Draw a pleated cloth from the nose to below the chin."""
        size, unit = len(image), face_crop.side_length
        bridge, tip = landmarks[[landmark_indices.NOSE_BRIDGE_INDEX, landmark_indices.NOSE_TIP_INDEX]]
        trim = rng.integers(1, 4)
        outline = landmarks[_LOWER_OVAL_INDICES[trim:-trim]]
        outline = tip + (outline - tip) * rng.uniform(0.92, 1.1, 2)
        points = np.vstack([outline, tip, bridge + (tip - bridge) * rng.uniform(0.2, 0.8)])
        hull = cv2.convexHull(points.astype(np.float32))[:, 0]
        opacity = _draw_polygon(hull, size, 1 + unit * rng.uniform(0, 0.03))
        color = np.ones((size, size, 3), np.float32) * _FACE_MASK_COLORS[rng.integers(len(_FACE_MASK_COLORS))]
        if rng.random() < 0.3:
            color = self.sample_scene_crop(size, rng).astype(float)
        shading = _shade_rounded(opacity, 0.2 * unit, rng.normal(0, 0.2, 2), rng.uniform(0, 0.35))
        shading *= np.exp(rng.normal(-0.1, 0.15) + rng.uniform(0, 0.1) * _sample_smooth_noise(size, 28, 4, rng))
        return OccluderLayer((color * shading[..., None]).astype(np.float32), opacity)

    def sample_head(
        self, image: np.ndarray, landmarks: np.ndarray, face_crop: CropTransform, rng: Generator
    ) -> OccluderLayer:
        """Cut out another person, whose face lies beside or below this one. It is empty without segmented faces."""
        size = len(image)
        if not self.faces_with_masks:
            return OccluderLayer(image.astype(np.float32), np.zeros((size, size), np.float32))
        other = self.faces_with_masks[rng.integers(len(self.faces_with_masks))]
        other_crop = CropTransform.from_landmarks(other.landmarks)
        direction = _make_direction(face_crop.angle + np.pi / 2 + rng.choice([-1, 1]) * rng.uniform(0.6, 1.75))
        offset = direction * face_crop.side_length * rng.uniform(0.55, 1.0)
        x, y = np.add((face_crop.x, face_crop.y), offset)
        placement = CropTransform(x, y, face_crop.side_length * rng.uniform(0.85, 1.25), rng.normal(0, 0.25))
        ((x, y),) = other_crop.map_to_image(placement.map_to_crop(np.full((1, 2), size / 2), 1), 1)
        side_length = size * other_crop.side_length / placement.side_length
        color, opacity = crop_cutout(other, CropTransform(float(x), float(y), side_length, -placement.angle), size)
        if rng.random() < 0.4:
            color = augment_colors(color, rng)
        return OccluderLayer(color.astype(np.float32), (2 * opacity - 1).clip(0, 1))
