"""Write and read `views.npy`: a row for each prepared face, with its fitted head and its face crop."""

import functools
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import cv2
import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from mostgan.core import landmark_indices
from mostgan.core.actions import MIRRORED_ACTION_INDICES
from mostgan.detail.build import estimate_glasses_score
from mostgan.head.fit import LandmarkFitter
from mostgan.head.pose import encode_pose
from mostgan.head.prior import HeadPrior
from mostgan.head.shell import GeometryBuffer, HeadShell, compute_expression_features
from mostgan.head.texture import stack_geometry_buffers
from mostgan.imaging.crop import CropTransform, rasterize_convex_hull
from mostgan.imaging.filters import blur_array
from mostgan.imaging.masks import compute_distance_transform
from mostgan.io.image import BACKGROUND_GRAY_LEVEL
from mostgan.io.weights import load_network
from mostgan.networks.appearance import FACE_CROP_SIZE_PX, FaceCropBatch
from mostgan.networks.model import compute_fit_features
from mostgan.perception.regions import center_crop_masks, compute_face_mask, compute_hair_context
from train.datasets.prepared import FaceRecord, PreparedDataset, read_image
from train.datasets.table import MemoryMappedTable, to_structured_row, write_table

FACE_CROP_TABLE_FILE_NAME = "views.npy"
_MAX_GLASSES_SCORE = 0.5
_MAX_LANDMARK_ERROR_MM = 2.5
_MIN_VISIBLE_FRACTION = 0.6
_PADDING_TOLERANCE = 2  # gray levels, for the JPEG error in the padding beyond the photo
_MAX_PADDING_FRACTION = 0.05  # of a crop that counts as whole
_MASK_MARGIN_PX = 3
_FOREHEAD_HEIGHT_FRACTION = 0.05  # of the crop: how far above the brows a face without masks counts as skin
_HAIR_CONTEXT_SIZE = 64
_LOG_GRAY_OFFSET = 20
_SHARPNESS_SIGMAS_PX = (0.5, 2)  # of the fine and the coarse frequency band
_SHARPNESS_MIDPOINT_PERCENTILE, _SHARPNESS_STEEPNESS = 30, 8
_BLURRED_FACE_WEIGHT, _PARTIAL_FACE_WEIGHT = 0.25, 0.6  # sampling weights, relative to a sharp and whole face
_MIRRORED_GAP_INDICES = [1, 0, 2]  # swaps the eyes, and keeps the mouth


@functools.cache
def _load_fitter_and_shell(weights_directory: Path) -> tuple[LandmarkFitter, HeadShell]:
    prior = load_network(HeadPrior, weights_directory)
    return LandmarkFitter(prior), HeadShell(prior)


def is_well_fitted(rows: np.ndarray) -> np.ndarray:
    """Return (N,) bool: the `rows` whose head fits the landmarks, and whose face is mostly visible."""
    return (rows["error"] < _MAX_LANDMARK_ERROR_MM) & (rows["seen"] > _MIN_VISIBLE_FRACTION)


def _detect_padding(crop: np.ndarray) -> np.ndarray:
    """Return (S, S) bool: where the uint8 `crop` (S, S, 3) has the gray that lies beyond the photo."""
    low, high = BACKGROUND_GRAY_LEVEL - _PADDING_TOLERANCE, BACKGROUND_GRAY_LEVEL + _PADDING_TOLERANCE
    return cv2.morphologyEx(cv2.inRange(crop, (low,) * 3, (high,) * 3), cv2.MORPH_OPEN, np.ones((5, 5))) > 0


def _compute_mask_and_hair_context(
    face: FaceRecord, landmarks: np.ndarray, hull_mask: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the face mask (S, S) and the hair context (64,). `landmarks` (478, 2) are in crop sides."""
    if face.has_masks:
        masks = face.read_masks() / np.float32(255)
        face_mask = compute_face_mask(landmarks, center_crop_masks(masks, FACE_CROP_SIZE_PX))
        return face_mask, compute_hair_context(landmarks, masks)
    # Without masks, stay well inside the hull and below the hairline.
    brow_top = landmarks[landmark_indices.BROW_INDICES[0] + landmark_indices.BROW_INDICES[1], 1].min()
    hairline_row = FACE_CROP_SIZE_PX * (brow_top - _FOREHEAD_HEIGHT_FRACTION)
    is_below_hairline = np.arange(FACE_CROP_SIZE_PX)[:, None] > hairline_row
    skin_mask = np.float32((compute_distance_transform(~hull_mask) > _MASK_MARGIN_PX) & is_below_hairline)
    masks = np.dstack([skin_mask, np.zeros_like(skin_mask)])
    return compute_face_mask(landmarks, masks), np.zeros(_HAIR_CONTEXT_SIZE)


def _measure_sharpness(crop: np.ndarray, hull_mask: np.ndarray) -> np.float32:
    """Return the log ratio of fine to coarse contrast of `crop` (S, S, 3) within `hull_mask` (S, S)."""
    log_gray = np.log(crop.mean(2, dtype=np.float32) + _LOG_GRAY_OFFSET)
    fine, coarse = (
        abs(blur_array(log_gray, sigma) - blur_array(log_gray, 2 * sigma))[hull_mask].mean() + 1e-4
        for sigma in _SHARPNESS_SIGMAS_PX
    )
    return np.float32(np.log(fine / coarse))


def build_face_crop_row(face: FaceRecord, weights_directory: Path) -> np.ndarray | None:
    """Return the structured row of `face`, or None if it wears glasses, which the paper also excludes."""
    fitter, shell = _load_fitter_and_shell(weights_directory)
    image = read_image(face.path)
    if estimate_glasses_score(image, face.landmarks) > _MAX_GLASSES_SCORE:
        return None
    head = fitter(face.landmarks, face.actions)
    crop_transform = CropTransform.from_landmarks(face.landmarks)
    pose = encode_pose(head, crop_transform)
    landmarks = crop_transform.map_to_crop(face.landmarks[:, :2], 1)
    vertices = head.compute_expressed_vertices(fitter.prior)
    shell_attributes, gaps = shell.compute_attributes(vertices, pose, torch.from_numpy(landmarks))
    crop = crop_transform.crop_image(image, FACE_CROP_SIZE_PX)
    hull_mask = rasterize_convex_hull(landmarks, FACE_CROP_SIZE_PX)
    is_padding = _detect_padding(crop)
    face_mask, hair_context = _compute_mask_and_hair_context(face, landmarks, hull_mask)
    face_mask *= compute_distance_transform(is_padding) > _MASK_MARGIN_PX
    columns = {
        "image": np.dstack([crop, np.uint8(255 * face_mask)]),
        "surface": shell_attributes.numpy(),
        "gaps": gaps.numpy(),
        "landmarks": landmarks,
        "linear": head.shape.numpy(),
        "expression": head.expression.numpy(),
        "pose": pose.numpy(),
        "evidence": compute_fit_features(fitter.prior, head, pose).numpy(),
        "correction": (head.neutral_vertices - fitter.prior(head.shape)).half().numpy(),
        "surroundings": np.float32(hair_context),
        "error": np.float32(head.landmark_error_mm),
        "sharpness": _measure_sharpness(crop, hull_mask),
        "whole": np.float32(face.has_masks and is_padding.mean() < _MAX_PADDING_FRACTION),
        "seen": np.float32(face_mask[hull_mask].mean()),
    }
    return to_structured_row(columns)


def write_face_crop_table(
    data_directory: Path, weights_directory: Path, map_function: Callable[..., Iterable[np.ndarray | None]] = map
) -> None:
    """Write a row for each face in `data_directory`. `map_function` is `map`, or an ordered parallel equivalent."""
    faces = PreparedDataset(data_directory).faces
    rows = map_function(functools.partial(build_face_crop_row, weights_directory=weights_directory), faces)
    write_table(
        data_directory / FACE_CROP_TABLE_FILE_NAME,
        tqdm(rows, "fitting", len(faces), mininterval=2),
        len(faces),
        f"the face model needs faces without glasses, and {data_directory} has none",
    )


class FaceCropTable(MemoryMappedTable):
    """The face model's training rows. `sampling_probabilities` favors sharp, whole faces."""

    def __init__(self, data_directory: Path, shell: HeadShell) -> None:
        super().__init__(
            data_directory / FACE_CROP_TABLE_FILE_NAME,
            f"{data_directory} has no fitted heads: run train.prepare to completion",
        )
        self.shell = shell
        is_usable = is_well_fitted(self.rows)
        if not is_usable.any():
            raise SystemExit(f"{data_directory} holds no unoccluded face without glasses")
        self.usable_indices = np.flatnonzero(is_usable)

        sharpness = self.rows["sharpness"]
        midpoint = np.percentile(sharpness[is_usable], _SHARPNESS_MIDPOINT_PERCENTILE)
        is_sharp = 1 / (1 + np.exp(-_SHARPNESS_STEEPNESS * (sharpness.astype(float) - midpoint)))
        weights = is_usable * (_BLURRED_FACE_WEIGHT + (1 - _BLURRED_FACE_WEIGHT) * is_sharp)
        weights *= _PARTIAL_FACE_WEIGHT + (1 - _PARTIAL_FACE_WEIGHT) * self.rows["whole"]
        self.sampling_probabilities = weights / weights.sum()

    def read_batch(
        self, indices: Sequence[int] | np.ndarray, is_mirrored: np.ndarray | None = None
    ) -> tuple[FaceCropBatch, Tensor]:
        """Return the rows `indices` (B,), mirrored where `is_mirrored` (B,), and their expression features (B, 55)."""
        pixels, shell_attributes, gaps, expressions = (
            self.read_column(name, indices) for name in ("image", "surface", "gaps", "expression")
        )
        buffers = [self.shell.render_geometry_buffer(attributes, FACE_CROP_SIZE_PX) for attributes in shell_attributes]
        if is_mirrored is not None:
            for index in np.flatnonzero(is_mirrored):
                buffers[index] = _mirror_geometry_buffer(buffers[index])
                pixels[index] = pixels[index].flip(1)
                expressions[index] = expressions[index, MIRRORED_ACTION_INDICES]
                gaps[index] = gaps[index, _MIRRORED_GAP_INDICES]
        geometry_buffer = stack_geometry_buffers(buffers)
        images, masks = (pixels.permute(0, 3, 1, 2).contiguous() / 255).split([3, 1], 1)
        batch = FaceCropBatch(images, masks * geometry_buffer.coverage, geometry_buffer)
        return batch, compute_expression_features(expressions, gaps)


def _mirror_geometry_buffer(geometry_buffer: GeometryBuffer) -> GeometryBuffer:
    mirrored = GeometryBuffer(*(maps.flip(2) for maps in geometry_buffer))
    mirrored.uv[0] = 1 - mirrored.uv[0]
    mirrored.island_uv[0] = 1 - mirrored.island_uv[0]
    mirrored.normals[0] = -mirrored.normals[0]
    return mirrored
