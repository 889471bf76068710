"""Photographic detail for a sampled albedo, mixed from synthetic exemplar faces. `train.face_bank` bakes them."""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor

from mostgan.core.actions import ACTIONS
from mostgan.exemplars.image_bank import ImageBank, decode_log_values
from mostgan.head.shell import (
    GAP_FEATURE_UNIT_MM,
    ISLAND_HEIGHT_UV,
    ISLAND_UV_PER_MM,
    MOUTH_ANCHOR_FRACTION,
    MOUTH_ISLAND_HALF_WIDTH_UV,
)
from mostgan.imaging.arrays import smoothstep, to_float32
from mostgan.imaging.filters import blur_array
from mostgan.imaging.sampling import make_pixel_centers
from mostgan.networks.model import EXPRESSION_FEATURE_COUNT, SHAPE_CODE_SIZE
from mostgan.perception.traits import MEAN_TRAITS

FACE_BANK_ATLAS_SIZE_PX = 384
ISLAND_ROW_COUNT = round(ISLAND_HEIGHT_UV * FACE_BANK_ATLAS_SIZE_PX)
ALBEDO_LOG_OFFSET = 0.05  # added to an albedo before its log
FACE_THUMBNAIL_SHAPE = (20, 10, 3)  # the left half of the face
TEETH_SIZE_PX = 144
TEETH_SPAN_MM = 72.0
_DETAIL_SIGMA_TEXELS = 12.0  # coarser features come from the albedo
_FINE_DETAIL_SIGMA_TEXELS = 4.0

# Regions of the atlas. Ellipses are (center u, center v, radius u, radius v), with u measured from the midline.
_FACE_TEXELS = np.s_[96:356, 62:322]
_CHEEK_TEXELS = np.s_[195:255, 105:279]
_EYE_ELLIPSE_UV = (0.16, 0.385, 0.16, 0.1)
_MOUTH_ELLIPSE_UV = (0, 0.76, 0.2, 0.11)
_REGION_FADE_RADII = (1.15, 0.85)
_FACE_RADII_UV = (0.36, 0.4)
_FACE_FADE_RADII = (1.05, 0.8)

_ISLAND_CENTER_TEXELS = ((48, 36), (192, 20), (336, 36))  # an iris, the upper teeth and the other iris
_ISLAND_TEXELS_PER_MM = ISLAND_UV_PER_MM * FACE_BANK_ATLAS_SIZE_PX
_MOUTH_ISLAND_FADE_MM = (3, 0)  # below the exemplar's lower lip
_WHITE_PATCH_RADII_TEXELS = (26, 8)
_UPPER_TEETH_TEXELS = np.s_[15:28, 156:228]
_WHITE_PERCENTILE = 75
_WHITE_LOG_GAIN = 0.08  # the generator blurs whites with their neighbors

# Cells of a thumbnail.
_TONE_CELLS = np.s_[:, 8:13, 2:]
_BEARD_CELLS = np.s_[7:11, 3:7], np.s_[12:13, 6:10], np.s_[16:19, 5:10]  # cheek, lip and chin
_BEARD_RGB_WEIGHTS = to_float32([4 / 3, -2 / 3, 1 / 3])
_MAX_SHAVEN_BEARD_SCORE = 0.06  # the maximum of `measure_beard` without stubble

_CANDIDATE_COUNT = 4
_TONE_COST_WEIGHT = 3
_ROUGHNESS_COST_WEIGHT = 0.5
_BEARD_COST_WEIGHT = 8
_REGION_COST_WEIGHT = 12
_IS_EYE_FEATURE = to_float32([name.startswith(("eye", "brow")) for name in ACTIONS] + [1, 1, 0])
#: The weights of the expression features for the eyes, the mouth and the other skin.
_EXPRESSION_COST_WEIGHTS = (0.02 * _IS_EYE_FEATURE, 0.03 * (1 - _IS_EYE_FEATURE), 0.01 * (1 - _IS_EYE_FEATURE))
MOUTH_GAP_INDEX = EXPRESSION_FEATURE_COUNT - 1  # this feature is the gap in units of GAP_FEATURE_UNIT_MM, minus 1
SMILE_FEATURE_INDICES = [ACTIONS.index("mouth_smile_left"), ACTIONS.index("mouth_smile_right")]
_MIN_TEETH_GAP_FEATURE = 0.3
_SMILE_GAP_FEATURE = 3
_GAP_COST_WEIGHT = 0.05
_REDNESS_DIRECTION = to_float32([2 / 3, -1 / 3, -1 / 3])  # adds 1 to log red over green, at constant mean


class FaceDetail(NamedTuple):
    """Log color in the atlas, as (H, 384, C) maps."""

    skin_change: np.ndarray  # 312 rows: the exemplars' detail minus the albedo's
    islands: np.ndarray  # 72 rows: the eyeballs and the mouth interior
    island_mask: np.ndarray  # 72 rows, 1 channel


def to_log_atlas(albedo: Tensor) -> np.ndarray:
    """Convert `albedo` (3, 256, 256) to (384, 384, 3) log color."""
    channels_last = albedo.permute(1, 2, 0).contiguous().numpy()
    resized = cv2.resize(channels_last, (FACE_BANK_ATLAS_SIZE_PX,) * 2, interpolation=cv2.INTER_CUBIC)
    return np.log(resized.clip(min=0) + ALBEDO_LOG_OFFSET)


def measure_tone(log_atlas: np.ndarray) -> np.ndarray:
    """Return the (3,) mean of `log_atlas` over the cheeks and the nose."""
    return log_atlas[_CHEEK_TEXELS].mean((0, 1))


def extract_detail(log_skin: np.ndarray) -> np.ndarray:
    """High-pass filter `log_skin`, the rows of an atlas below the islands."""
    return log_skin - blur_array(log_skin, _DETAIL_SIGMA_TEXELS)


def make_thumbnail(log_atlas: np.ndarray) -> np.ndarray:
    """Return the (20, 10[, C]) mean of the face's left half and its mirrored right half."""
    height, half_width, _ = FACE_THUMBNAIL_SHAPE
    face = cv2.resize(log_atlas[_FACE_TEXELS], (2 * half_width, height), interpolation=cv2.INTER_AREA)
    return (face + face[:, ::-1])[:, :half_width] / 2


def measure_thumbnail_tone(thumbnails: np.ndarray) -> np.ndarray:
    """Return (N, 1, 1, 3): the mean of `thumbnails` (N, 20, 10, 3) over the cheek and the nose."""
    return thumbnails[_TONE_CELLS].mean((1, 2), keepdims=True)


def expand_thumbnail(thumbnail: np.ndarray) -> np.ndarray:
    """Return the (312, 384, 3) skin that `extract_detail` removes from an atlas that has `thumbnail` (20, 10, 3)."""
    (rows, columns), size = _FACE_TEXELS, FACE_BANK_ATLAS_SIZE_PX
    cell_size = (rows.stop - rows.start) / len(thumbnail)
    # The cells' area and the interpolation already contribute a quarter of a squared cell to the variance.
    face = blur_array(
        np.hstack([thumbnail, thumbnail[:, ::-1]]), math.sqrt((_DETAIL_SIGMA_TEXELS / cell_size) ** 2 - 0.25)
    )
    face = cv2.resize(face, (columns.stop - columns.start, rows.stop - rows.start))
    margins = rows.start - ISLAND_ROW_COUNT, size - rows.stop, columns.start, size - columns.stop
    return cv2.copyMakeBorder(face, *margins, cv2.BORDER_REPLICATE)


def measure_beard(thumbnails: np.ndarray) -> np.ndarray:
    """Return (...,): how much darker and grayer lip and chin are than the cheeks, in `thumbnails` (..., 20, 10, 3)."""
    values = thumbnails @ _BEARD_RGB_WEIGHTS
    cheek, lip, chin = (values[..., rows, columns].mean((-2, -1)) for rows, columns in _BEARD_CELLS)
    return cheek - (lip + chin) / 2


def compute_beard_excess(thumbnails: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """Return (N,): how much more beard `thumbnails` (N, 20, 10, 3) have than suits the thumbnail `reference`."""
    max_beard = max(measure_beard(reference) - _MAX_SHAVEN_BEARD_SCORE, _MAX_SHAVEN_BEARD_SCORE)
    return (measure_beard(thumbnails) - max_beard).clip(min=0)


def _measure_white(log_atlas: np.ndarray, x: int, y: int) -> np.ndarray:
    """Return the (3,) mean of the brightest texels around (`x`, `y`)."""
    radius_x, radius_y = _WHITE_PATCH_RADII_TEXELS
    colors = log_atlas[y - radius_y : y + radius_y, x - radius_x : x + radius_x].reshape(-1, 3)
    green = colors[:, 1]
    return colors[green >= np.percentile(green, _WHITE_PERCENTILE)].mean(0)


def measure_island_whites(log_atlas: np.ndarray) -> np.ndarray:
    """Return (3, 3): the log colors of a sclera, the teeth and the other sclera in `log_atlas`."""
    return np.array([_measure_white(log_atlas, x, y) for x, y in _ISLAND_CENTER_TEXELS])


def spread_over_islands(values: np.ndarray) -> np.ndarray:
    """Return (384, C): for each atlas column, its island's row of `values` (3, C). The two eyes share their mean."""
    right_eye, mouth, left_eye = values
    eyes = (right_eye + left_eye) / 2
    return np.repeat([eyes, mouth, mouth, eyes], FACE_BANK_ATLAS_SIZE_PX // 4, 0)


def match_island_whites(islands: np.ndarray, log_atlas: np.ndarray) -> np.ndarray:
    """Shift each of `islands` (72, 384, 3) so that its white has the color that `log_atlas` has there."""
    shifts = measure_island_whites(log_atlas) - measure_island_whites(islands) + _WHITE_LOG_GAIN
    return islands + spread_over_islands(shifts)


def _make_atlas_coordinates() -> tuple[np.ndarray, np.ndarray]:
    """Return two (384, 384) maps: the distance in u from the midline, and v."""
    u, v = cv2.split(make_pixel_centers(FACE_BANK_ATLAS_SIZE_PX, FACE_BANK_ATLAS_SIZE_PX) / FACE_BANK_ATLAS_SIZE_PX)
    return abs(u - 0.5), v


@functools.cache
def get_region_masks() -> np.ndarray:
    """Return (3, 384, 384) masks that sum to 1: eyes and brows, the mouth, and the other skin."""
    u, v = _make_atlas_coordinates()
    eyes, mouth = (
        smoothstep(np.hypot((u - center_u) / radius_u, (v - center_v) / radius_v), *_REGION_FADE_RADII)
        for center_u, center_v, radius_u, radius_v in (_EYE_ELLIPSE_UV, _MOUTH_ELLIPSE_UV)
    )
    return np.stack([eyes, mouth, 1 - eyes - mouth])


@functools.cache
def _get_face_mask() -> np.ndarray:
    """Return a (384, 384, 1) mask that ends inside the jawline, so that no exemplar's outline shows."""
    u, v = _make_atlas_coordinates()
    radius_u, radius_v = _FACE_RADII_UV
    return smoothstep(np.hypot(u / radius_u, (v - 0.5).clip(min=0) / radius_v), *_FACE_FADE_RADII)[..., None]


@functools.cache
def _get_detail_weights() -> np.ndarray:
    """Return (3, 312, 384, 3) weights for the regions' detail. Their squares sum to 1, which preserves the contrast."""
    masks = get_region_masks()[..., None]
    return (masks / np.sqrt(np.square(masks).sum(0)) * _get_face_mask())[:, ISLAND_ROW_COUNT:].repeat(3, 3)


class FaceBank(ImageBank):
    """Exemplar atlases: log detail on the skin, and log color relative to the skin's on the islands."""

    name = "face_bank"
    thumbnails: Tensor  # (N, 20, 10, 3) of each face's albedo as the face model reconstructs it
    expression_features: Tensor  # (N, 55)
    roughness: Tensor  # (N,) the log contrast of the skin's texture, which grows with age
    traits: Tensor  # (N, 2) the age and masculinity, as `FaceTraits` defines them
    trait_directions: Tensor  # (150, 2) the expected change of a shape code per unit of each
    teeth: Tensor  # (144, 144, 4) uint8: an upper row, centered on its biting edge, under white light

    def __init__(self, image_count: int, byte_count: int) -> None:
        buffers = {
            "thumbnails": torch.zeros(image_count, *FACE_THUMBNAIL_SHAPE),
            "expression_features": torch.zeros(image_count, EXPRESSION_FEATURE_COUNT),
            "roughness": torch.zeros(image_count),
            "traits": torch.zeros(image_count, len(MEAN_TRAITS)),
            "trait_directions": torch.zeros(SHAPE_CODE_SIZE, len(MEAN_TRAITS)),
            "teeth": torch.zeros(TEETH_SIZE_PX, TEETH_SIZE_PX, 4, dtype=torch.uint8),
        }
        super().__init__(buffers, image_count, byte_count)
        self._teeth_brightness: dict[int, float] = {}  # by index, measured on first use

    def compute_expression_costs(self, expression_features: np.ndarray) -> list[np.ndarray]:
        """Return, for each region, the (N,) costs of the exemplars' differences from `expression_features` (55,)."""
        errors = np.square(self.expression_features.numpy() - expression_features)
        return [errors @ weights for weights in _EXPRESSION_COST_WEIGHTS]

    def choose_faces(
        self, log_atlas: np.ndarray, expression_features: np.ndarray, roughness: float, rng: np.random.Generator
    ) -> list[int]:
        """Return distinct exemplar indices for the eyes, the mouth and the other skin, each among the best matches."""
        thumbnail = make_thumbnail(log_atlas)
        differences = self.thumbnails.numpy() - thumbnail
        tone_differences = measure_thumbnail_tone(differences)
        cell_errors = np.square(differences - tone_differences).mean(3)
        common_costs = _TONE_COST_WEIGHT * np.square(tone_differences).mean((1, 2, 3))
        common_costs += _ROUGHNESS_COST_WEIGHT * np.square(self.roughness.numpy() - roughness)
        # Stubble is detail too, so a face with more beard than the albedo has must not be chosen.
        common_costs += _BEARD_COST_WEIGHT * compute_beard_excess(self.thumbnails.numpy(), thumbnail)

        indices: list[int] = []
        for mask, expression_costs in zip(
            get_region_masks(), self.compute_expression_costs(expression_features), strict=True
        ):
            cell_weights = make_thumbnail(mask)
            region_costs = _REGION_COST_WEIGHT * (cell_errors * cell_weights).sum((1, 2)) / cell_weights.sum()
            costs = common_costs + region_costs + expression_costs
            costs[indices] = np.inf
            candidate_count = max(1, min(_CANDIDATE_COUNT, len(costs) - len(indices)))
            indices.append(int(rng.choice(costs.argsort()[:candidate_count])))
        return indices

    def choose_teeth(self, thumbnail: np.ndarray, expression_features: np.ndarray, mouth_index: int) -> int:
        """Return `mouth_index` if that face shows teeth, and else the index of the smile with the nearest skin tone."""
        gaps = self.expression_features[:, MOUTH_GAP_INDEX].numpy()
        if min(gaps[mouth_index], expression_features[MOUTH_GAP_INDEX]) > _MIN_TEETH_GAP_FEATURE:
            return mouth_index
        return int(self._rank_smiles(thumbnail)[0])

    def choose_brightest_teeth(self, thumbnail: np.ndarray) -> int:
        """Return the index of the brightest upper teeth among the smiles nearest to `thumbnail` (20, 10, 3)."""
        indices = self._rank_smiles(thumbnail)[:_CANDIDATE_COUNT].tolist()
        return max(indices, key=self._measure_teeth_brightness)

    def _measure_teeth_brightness(self, index: int) -> float:
        if index not in self._teeth_brightness:
            log_teeth = decode_log_values(self.decode_image(index)[_UPPER_TEETH_TEXELS])
            self._teeth_brightness[index] = float(
                log_teeth.mean() + measure_thumbnail_tone(self.thumbnails[[index]].numpy()).mean()
            )
        return self._teeth_brightness[index]

    def _rank_smiles(self, thumbnail: np.ndarray) -> np.ndarray:
        """Return (N,) indices, starting with the faces that show their upper teeth and resemble `thumbnail`."""
        gaps = self.expression_features[:, MOUTH_GAP_INDEX].numpy()
        tone_errors = np.square(self.thumbnails.numpy() - thumbnail).mean((1, 2, 3))
        return (tone_errors + _GAP_COST_WEIGHT * np.square(gaps - _SMILE_GAP_FEATURE)).argsort()

    def mix_detail(
        self, albedo: Tensor, expression_features: Tensor, roughness: float, rng: np.random.Generator
    ) -> FaceDetail:
        """Return exemplar detail for the sampled `albedo` (3, 256, 256), which has `expression_features` (55,)."""
        log_atlas = to_log_atlas(albedo)
        eye_index, mouth_index, skin_index = self.choose_faces(log_atlas, expression_features.numpy(), roughness, rng)
        teeth_index = self.choose_teeth(make_thumbnail(log_atlas), expression_features.numpy(), mouth_index)
        detail, islands, island_mask = self.blend_exemplars([eye_index, mouth_index, skin_index], teeth_index)
        return FaceDetail(
            skin_change=detail - extract_detail(log_atlas[ISLAND_ROW_COUNT:]) * _get_face_mask()[ISLAND_ROW_COUNT:],
            islands=match_island_whites(islands, log_atlas),
            island_mask=island_mask,
        )

    def blend_exemplars(self, indices: Sequence[int], teeth_index: int) -> FaceDetail:
        """Return the detail of the exemplars at `indices`, one per region. The islands are relative to skin tone."""
        atlases = {index: decode_log_values(self.decode_image(index)) for index in {*indices, teeth_index}}
        detail = sum(
            weight * atlases[index][ISLAND_ROW_COUNT:]
            for weight, index in zip(_get_detail_weights(), indices, strict=True)
        )

        x, y = cv2.split(make_pixel_centers(ISLAND_ROW_COUNT, FACE_BANK_ATLAS_SIZE_PX))
        is_mouth = abs(x / FACE_BANK_ATLAS_SIZE_PX - 0.5) < MOUTH_ISLAND_HALF_WIDTH_UV
        islands = np.where(
            is_mouth[..., None], *(atlases[index][:ISLAND_ROW_COUNT] for index in (teeth_index, indices[0]))
        )
        # Below the exemplar's lower lip, the mouth interior comes from the generator.
        gap_mm = GAP_FEATURE_UNIT_MM * (self.expression_features[teeth_index, MOUTH_GAP_INDEX].item() + 1)
        below_upper_lip_mm = (y - MOUTH_ANCHOR_FRACTION * ISLAND_ROW_COUNT) / _ISLAND_TEXELS_PER_MM
        mouth_mask = smoothstep(below_upper_lip_mm - gap_mm, *_MOUTH_ISLAND_FADE_MM)
        return FaceDetail(np.asarray(detail), islands, np.where(is_mouth, mouth_mask, 1)[..., None])


def keep_fine_detail(detail: FaceDetail) -> FaceDetail:
    """Drop the coarse part of `detail.skin_change`, so that brows and lips stay where the albedo has them."""
    return detail._replace(skin_change=detail.skin_change - blur_array(detail.skin_change, _FINE_DETAIL_SIGMA_TEXELS))


def add_skin_change(log_skin: np.ndarray, change: np.ndarray, tone: np.ndarray) -> None:
    """Add `change` to `log_skin` (312, 384, 3) in place. `tone` (3,) is the log color of plain skin.

    Beside a red feature, high-pass detail is greenish. It may not reduce the redness below that of plain skin.
    """
    min_redness = np.minimum(log_skin[..., 0] - log_skin[..., 1], tone[0] - tone[1])
    log_skin += change
    deficit = (min_redness - (log_skin[..., 0] - log_skin[..., 1])).clip(min=0)
    log_skin += cv2.merge([deficit * component for component in _REDNESS_DIRECTION])


def apply_detail(albedo: Tensor, detail: FaceDetail) -> Tensor:
    """Return `albedo` (3, 256, 256) as (3, 384, 384) with `detail`, which may be mixed for another expression."""
    log_atlas = to_log_atlas(albedo)
    add_skin_change(log_atlas[ISLAND_ROW_COUNT:], detail.skin_change, measure_tone(log_atlas))
    log_atlas[:ISLAND_ROW_COUNT] += detail.island_mask * (detail.islands - log_atlas[:ISLAND_ROW_COUNT])
    return torch.from_numpy(np.exp(log_atlas) - ALBEDO_LOG_OFFSET).clamp(min=0).permute(2, 0, 1).contiguous()
