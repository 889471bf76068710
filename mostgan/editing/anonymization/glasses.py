"""Give a wearer's pseudonym other glasses. The original's arms stay beyond the temples, and need a frame to join."""

from typing import NamedTuple

import cv2
import numpy as np
import torch

from mostgan.core.landmark_indices import EYE_CONTOURS, NOSE_BRIDGE_INDEX
from mostgan.face import Face
from mostgan.head.fit import Head
from mostgan.head.prior import HeadPrior
from mostgan.imaging.arrays import smoothstep, to_float32
from mostgan.imaging.crop import CropTransform
from mostgan.imaging.filters import blur_array
from mostgan.imaging.region import ImageRegion

# Measurement
_PATCH_SIZE_PX = 12
_BRIDGE_PATCH_MM, _SKIN_PATCH_MM = 24, 10
_BRIDGE_COLUMNS = slice(4, 8)
_LENS_INDICES, _CHEEK_INDICES = (230, 450, 223, 443), (205, 425)
_THICK_FRAME_RATIO_RANGE = (0.6, 0.35)  # of the darkest row on the nose bridge to the median row
_DARK_LENS_RATIO_RANGE = (0.45, 0.35)  # of the red level around the eyes to that of the cheeks

# Geometry, in head space
_RIM_POINT_COUNT = 48
_HALF_HEIGHT_RANGE_MM, _EXPONENT_RANGE, _TAPER_RANGE = (14, 19), (2.4, 3.5), (0.05, 0.16)
_SUNGLASSES_EXTRA_HEIGHT_MM = 3
_RIM_WIDTHS_MM = (1.1, 3.4)  # of wire and of plastic
_HALF_BRIDGE_MM, _LENS_DROP_MM, _NOSE_CLEARANCE_MM = 7.5, 3, 3
_WRAP_PER_MM = 0.0022  # the frame recedes by this times the squared distance from the midline
_TEMPLE_INDICES = (127, 356)
_ARM_TIP_OFFSET_MM, _MIN_ARM_FACING = (0, 1, -10), -0.05

# Shading
_CANVAS_PIXELS_PER_MM, _MARGIN_MM, _SUBPIXEL_BITS = 4, 10, 4
_FRAME_COLORS = to_float32([(0.42, 0.38, 0.35), (0.1, 0.085, 0.08)])  # of wire and of plastic, relative to white
_WHITE_PER_SKIN_LEVEL, _WHITE_LEVEL_RANGE = 1.25, (30, 255)
_EDGE_SIGMA_MM, _HIGHLIGHT_WIDTH_MM, _HIGHLIGHT_GAINS = 0.35, 0.7, (1.2, 0.6)
_SHADOW_DROP_MM, _SHADOW_SIGMA_MM, _SHADOW_DEPTH = 3, 1.6, 0.4
_LENS_OPACITIES, _LENS_REFLECTANCES = (0.07, 0.9), (0.55, 0.04)  # of clear and of dark lenses
_SKY_REFLECTANCE, _SKY_HEIGHT_MM, _SKY_SIGMA_PX = 0.16, 12, 20  # at the top of a lens


class GlassesObservation(NamedTuple):
    """All that new glasses inherit. Both values are from 0 to 1."""

    thickness: float
    lens_darkness: float


class GlassesStyle(NamedTuple):
    thickness: float  # 0 is wire and 1 is plastic
    lens_darkness: float
    half_height_mm: float
    exponent: float  # of the rim's superellipse
    taper: float  # by how much a lens narrows from its top to its bottom


def _crop_patch(image: np.ndarray, face: Face, landmark_index: int, side_mm: float) -> np.ndarray:
    """Return (12, 12, 3): the upright square of `image` around a landmark."""
    x, y = face.landmarks[landmark_index, :2].tolist()
    transform = CropTransform(
        x, y, side_mm * face.head.camera.scale, CropTransform.from_landmarks(face.landmarks).angle
    )
    return to_float32(transform.crop_image(image, _PATCH_SIZE_PX, border=cv2.BORDER_REPLICATE)[..., :3])


def _measure_red_level(image: np.ndarray, face: Face, landmark_indices: tuple[int, ...]) -> float:
    return float(np.median([_crop_patch(image, face, index, _SKIN_PATCH_MM)[..., 0] for index in landmark_indices]))


def observe_glasses(image: np.ndarray, face: Face) -> GlassesObservation:
    """Measure the glasses that `face` wears in `image` (H, W, 3)."""
    rows = _crop_patch(image, face, NOSE_BRIDGE_INDEX, _BRIDGE_PATCH_MM)[:, _BRIDGE_COLUMNS].mean((1, 2)) + 1
    lens_ratio = _measure_red_level(image, face, _LENS_INDICES) / (_measure_red_level(image, face, _CHEEK_INDICES) + 1)
    lens_darkness = float(smoothstep(to_float32(lens_ratio), *_DARK_LENS_RATIO_RANGE))
    thickness = float(smoothstep(rows.min() / np.median(rows), *_THICK_FRAME_RATIO_RANGE))
    return GlassesObservation(max(thickness, lens_darkness), lens_darkness)


def sample_glasses_style(observation: GlassesObservation, rng: np.random.Generator) -> GlassesStyle:
    half_height_mm = rng.uniform(*_HALF_HEIGHT_RANGE_MM) + _SUNGLASSES_EXTRA_HEIGHT_MM * observation.lens_darkness
    return GlassesStyle(*observation, half_height_mm, rng.uniform(*_EXPONENT_RANGE), rng.uniform(*_TAPER_RANGE))


def _build_frame(prior: HeadPrior, head: Head, style: GlassesStyle) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """Return the two rims, and the bridge and the visible arms, as polylines (K, 3) in head space."""
    landmarks = prior.interpolate_at_landmarks(head.neutral_vertices).numpy()
    right_eye, left_eye = (landmarks[eye.loop].mean(0) for eye in EYE_CONTOURS)
    center_x, center_y, _ = (right_eye + left_eye) / 2 - (0, _LENS_DROP_MM, 0)
    eye_x = abs(left_eye[0] - right_eye[0]) / 2 + 1
    half_width, hinge_y = eye_x - _HALF_BRIDGE_MM, 0.5 * style.half_height_mm

    def lift_points(x: np.ndarray, y: np.ndarray) -> np.ndarray:
        z = landmarks[NOSE_BRIDGE_INDEX, 2] + _NOSE_CLEARANCE_MM - _WRAP_PER_MM * x**2
        return np.column_stack([center_x + x, center_y + y, z])

    angles = np.linspace(0, 2 * np.pi, _RIM_POINT_COUNT)
    u, v = (np.sign(values) * abs(values) ** (2 / style.exponent) for values in (np.cos(angles), np.sin(angles)))
    rim_x = eye_x + half_width * u * (1 + style.taper * (v - 1) * np.where(u < 0, 1, 0.4))
    rims = [lift_points(sign * rim_x, style.half_height_mm * v) for sign in (-1, 1)]
    bridge_x = np.linspace(-1, 1, 7)
    bars = [lift_points((_HALF_BRIDGE_MM + 1) * bridge_x, hinge_y + 1.5 * (1 - bridge_x**2))]
    for temple in landmarks[list(_TEMPLE_INDICES)]:
        sign = np.sign(temple[0] - center_x)
        bar = lift_points(sign * (eye_x + half_width + np.array([-1, 7])), np.full(2, hinge_y))
        if sign * head.rotation[2, 0].item() > _MIN_ARM_FACING:
            bar = np.vstack([bar, temple + _ARM_TIP_OFFSET_MM])
        bars.append(bar)
    return rims, bars


def _lower_map(values: np.ndarray, down: np.ndarray, distance_mm: float) -> np.ndarray:
    """Translate `values` (h, w) by `distance_mm`. `down` (2,) is the translation per millimeter."""
    return cv2.warpAffine(values, np.c_[np.eye(2), distance_mm * down], values.shape[::-1])


def draw_glasses(pixels: np.ndarray, prior: HeadPrior, face: Face, style: GlassesStyle, colorfulness: float) -> None:
    """Draw glasses and their shadow on `face` in `pixels` (H, W, 3 or 4), in place."""
    head = face.head
    rims, bars = _build_frame(prior, head, style)
    lines = [head.camera.project(torch.from_numpy(to_float32(line)) @ head.rotation.T)[:, :2] for line in rims + bars]
    region = ImageRegion.from_points(torch.cat(lines), round(_MARGIN_MM * head.camera.scale), pixels.shape)
    if not min(region.shape):
        return
    canvas_size = [max(2, round(side * _CANVAS_PIXELS_PER_MM / head.camera.scale)) for side in region.shape[::-1]]
    scale = np.divide(canvas_size, region.shape[::-1])
    vertices = [np.rint(((line.numpy() - region[:2]) * scale - 0.5) * 2**_SUBPIXEL_BITS).astype("i4") for line in lines]
    frame_canvas, lens_canvas = np.zeros((2, *canvas_size[::-1]), np.uint8)
    width_px = round(_CANVAS_PIXELS_PER_MM * np.interp(style.thickness, (0, 1), _RIM_WIDTHS_MM))
    cv2.polylines(frame_canvas, vertices, False, 255, width_px, cv2.LINE_AA, _SUBPIXEL_BITS)
    for rim in vertices[: len(rims)]:
        cv2.fillPoly(lens_canvas, [rim], 255, cv2.LINE_AA, _SUBPIXEL_BITS)
    frame, lens = (
        blur_array(canvas / np.float32(255), _EDGE_SIGMA_MM * _CANVAS_PIXELS_PER_MM)
        for canvas in (frame_canvas, lens_canvas)
    )

    # The light comes from above the head, whatever its roll.
    down = np.array([-head.rotation[0, 1].item(), head.rotation[1, 1].item()]) * _CANVAS_PIXELS_PER_MM
    lowered, shadow = (_lower_map(frame, down, distance_mm) for distance_mm in (_HIGHLIGHT_WIDTH_MM, _SHADOW_DROP_MM))
    highlight = np.interp(style.thickness, (0, 1), _HIGHLIGHT_GAINS) * (frame - lowered).clip(min=0)
    shadow = _SHADOW_DEPTH * blur_array(shadow, _SHADOW_SIGMA_MM * _CANVAS_PIXELS_PER_MM)
    lens = lens * np.interp(style.lens_darkness, (0, 1), _LENS_OPACITIES)
    opacity = 1 - (1 - frame) * (1 - lens) * (1 - shadow)
    frame_color = _FRAME_COLORS[0] + style.thickness * (_FRAME_COLORS[1] - _FRAME_COLORS[0])
    frame_color = frame_color.mean() + colorfulness * (frame_color - frame_color.mean())
    sky_mask = blur_array(1 - _lower_map(lens_canvas / np.float32(255), down, _SKY_HEIGHT_MM), _SKY_SIGMA_PX)
    reflection = (
        lens * (1 - frame) * (np.interp(style.lens_darkness, (0, 1), _LENS_REFLECTANCES) + _SKY_REFLECTANCE * sky_mask)
    )
    color = frame[..., None] * frame_color + (frame * highlight + reflection)[..., None]
    white_level = np.clip(_WHITE_PER_SKIN_LEVEL * _measure_red_level(pixels, face, _CHEEK_INDICES), *_WHITE_LEVEL_RANGE)

    layer = to_float32(np.dstack([white_level * color, 1 - opacity]))
    layer = cv2.resize(layer, region.shape[::-1], interpolation=cv2.INTER_AREA if scale[0] > 1 else cv2.INTER_LINEAR)
    target = pixels[region.slices][..., :3]
    target[:] = (target * layer[..., 3:] + layer[..., :3] + 0.5).clip(0, 255)
