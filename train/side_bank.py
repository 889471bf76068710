"""Bake the bank of side views from subjects who were photographed from the front and in profile.

python -m train.side_bank SITTERS --models MODELS [--out weights]

SITTERS holds neutral_front, neutral_left_profile and neutral_right_profile, with one file name for each subject.
"""

import argparse
from pathlib import Path

import cv2
import numpy as np
from tqdm import tqdm

from mostgan import Editor
from mostgan.bust.grid import NECK_RADIUS_MM
from mostgan.core import landmark_indices
from mostgan.core.files import list_image_files
from mostgan.exemplars.image_bank import compress_image
from mostgan.exemplars.side_bank import PROFILE_HEIGHTS_MM, SideBank
from mostgan.exemplars.side_view import (
    ROW_HEIGHTS_MM,
    SIDE_VIEW_MM_PER_PIXEL,
    SIDE_VIEW_SHAPE,
    interpolate_rows,
    locate_keypoints,
    measure_outline,
)
from mostgan.imaging.arrays import to_float32
from mostgan.imaging.masks import compute_distance_transform
from mostgan.perception.segmentation import HAIR_MASK_CHANNEL, SKIN_MASK_CHANNEL
from train.bank_command import run_bank_command
from train.datasets.side_ears import locate_ears
from train.datasets.side_textures import extract_textures, select_skin_planes
from train.datasets.side_views import SideView, align_side_views
from train.datasets.teachers import TeacherModels

FRONT_DIRECTORY_NAME = "neutral_front"
_PROFILE_DIRECTORY_NAMES = ("neutral_left_profile", "neutral_right_profile")
SITTER_DIRECTORY_NAMES = (FRONT_DIRECTORY_NAME, *_PROFILE_DIRECTORY_NAMES)
_JPEG_QUALITY = 92
_MAX_KEYPOINT_DEVIATION_MM = 50
_MIN_LABELED_FRACTION = 0.95  # of the head, inside this inset and above this height:
_HEAD_INSET_PX, _MIN_HEAD_Y_MM = 3, -30
_TIED_HAIR_MARGIN_PX, _MIN_TIED_HAIR_AREA_MM2 = 6, 1800
_NECK_BELOW_CHIN_MM = 24
_PROFILE_OFFSET_RANGE_MM = (-8, 22)
_PROFILE_BLUR_ROW_COUNT = 7
_RIDGE_PENALTY = 0.3
_FEATURE_SCALE_FLOOR = 0.2  # relative to the mean standard deviation of the features


def _to_side_view_mask(probabilities: np.ndarray) -> np.ndarray:
    """Resize `probabilities` from a texture's size to `SIDE_VIEW_SHAPE`, and threshold them."""
    return cv2.resize(probabilities, SIDE_VIEW_SHAPE[::-1]) > 0.5


def _locate_view_keypoints(views: list[SideView]) -> np.ndarray:
    """Return (N, K, 2): the z and y of each view's keypoints."""
    return np.stack([locate_keypoints(view.silhouette, view.landmarks, view.ear_keypoints) for view in views])


def _reject_outliers(views: list[SideView]) -> list[SideView]:
    """Drop `views` whose masks leave part of the head unlabeled, or whose outline is far from the median."""
    keypoints = _locate_view_keypoints(views)
    deviations_mm = np.linalg.norm(keypoints - np.median(keypoints, 0), axis=2).max(1)
    inliers = []
    for view, deviation_mm in zip(views, deviations_mm, strict=True):
        is_labeled = _to_side_view_mask(view.masks[..., SKIN_MASK_CHANNEL] + view.masks[..., HAIR_MASK_CHANNEL])
        is_inside = compute_distance_transform(~view.silhouette) > _HEAD_INSET_PX
        is_head = is_inside & (ROW_HEIGHTS_MM[:, None] > _MIN_HEAD_Y_MM)
        if deviation_mm < _MAX_KEYPOINT_DEVIATION_MM and is_labeled[is_head].mean() > _MIN_LABELED_FRACTION:
            inliers.append(view)
    return inliers or views


def _fit_ridge(features: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Return (D + 1, C): the weights and biases from `features` (N, D) to `targets` (N, C)."""
    mean, std = features.mean(0), features.std(0)
    scale = std + _FEATURE_SCALE_FLOOR * std.mean() + 1e-6
    rows = (features - mean) / scale
    gram = rows @ rows.T + _RIDGE_PENALTY * rows.shape[1] * np.eye(len(rows))
    weights = rows.T @ np.linalg.solve(gram, targets - targets.mean(0)) / scale[:, None]
    return np.vstack([weights, targets.mean(0) - mean @ weights])


def _measure_profile_offsets(view: SideView) -> np.ndarray:
    """Return how far the photo's face lies in front of the fitted head's, in mm at `PROFILE_HEIGHTS_MM`."""
    offsets = measure_outline(view.silhouette)[:, 1] - measure_outline(view.fitted_silhouette)[:, 1]
    offsets = np.nan_to_num(offsets).clip(*_PROFILE_OFFSET_RANGE_MM)
    return interpolate_rows(cv2.blur(offsets[:, None], (1, _PROFILE_BLUR_ROW_COUNT))[:, 0], PROFILE_HEIGHTS_MM)


def _measure_neck(view: SideView) -> tuple[float, float]:
    """Return the z of the neck's axis, and its half depth, just below the chin."""
    height_mm = view.landmarks[landmark_indices.CHIN_INDEX, 1:2] - _NECK_BELOW_CHIN_MM
    outline = measure_outline(_to_side_view_mask(view.masks[..., SKIN_MASK_CHANNEL]))
    back_z, front_z = (interpolate_rows(edge, height_mm)[0] for edge in outline.T)
    return (front_z + back_z) / 2, (front_z - back_z) / 2


def _fit_neck_parameters(views: list[SideView]) -> list[np.floating]:
    """Return `SideBank.neck_parameters`."""
    axis_zs, half_depths = np.transpose([_measure_neck(view) for view in views])
    half_widths = to_float32([view.neck_half_width or NECK_RADIUS_MM for view in views])
    jaw_half_widths = [view.jaw_half_width for view in views]
    return [np.median(axis_zs), np.median(half_widths / jaw_half_widths), np.median(half_depths / half_widths)]


def _has_tied_hair(view: SideView) -> bool:
    """Return whether enough hair lies outside the silhouette to be a ponytail or a bun."""
    is_outside = compute_distance_transform(view.silhouette) > _TIED_HAIR_MARGIN_PX
    area_px = (_to_side_view_mask(view.masks[..., HAIR_MASK_CHANNEL]) & is_outside).sum()
    return bool(area_px * SIDE_VIEW_MM_PER_PIXEL**2 > _MIN_TIED_HAIR_AREA_MM2)


def bake_bank(views: list[SideView]) -> SideBank:
    """Return a bank with the hair of every inlier in `views`, each paired with the nearest selected skin texture."""
    views = _reject_outliers(views)
    keypoints = _locate_view_keypoints(views)
    mean_keypoints = keypoints.mean(0)
    textures = [
        extract_textures(view, view_keypoints, mean_keypoints)
        for view, view_keypoints in zip(views, keypoints, strict=True)
    ]
    skin_planes = select_skin_planes(textures, views)
    plane_stacks = [*(texture.hair_planes for texture in textures), *skin_planes.values()]
    images = [compress_image(np.vstack(list(planes)), _JPEG_QUALITY) for planes in plane_stacks]
    skin_indices = np.square(keypoints[:, None] - keypoints[list(skin_planes)]).sum((2, 3)).argmin(1)

    profile_offsets = np.stack([_measure_profile_offsets(view) for view in views])
    appearance_descriptors = np.stack([view.appearance_descriptor for view in views])
    tied_hair_labels = to_float32([_has_tied_hair(view) for view in views])
    buffers = {
        "keypoints": mean_keypoints,
        "profile_regressor": _fit_ridge(appearance_descriptors, profile_offsets),
        "mean_profile": profile_offsets.mean(0),
        "neck_parameters": _fit_neck_parameters(views),
        "descriptors": np.stack([view.hair_descriptor for view in views]),
        "outlines": np.nan_to_num(np.stack([measure_outline(view.silhouette) for view in views])),
        "tied_hair_labels": tied_hair_labels,
        "tied_regressor": _fit_ridge(appearance_descriptors, tied_hair_labels[:, None])[:, 0],
        "texture_indices": np.column_stack([np.arange(len(views)), len(views) + skin_indices]),
    }
    bank = SideBank(len(views), len(images), sum(map(len, images)))
    bank.fill_buffers(buffers, images)
    return bank


def _bake_from_arguments(editor: Editor, args: argparse.Namespace) -> tuple[SideBank, int]:
    if missing_names := [name for name in SITTER_DIRECTORY_NAMES if not (args.sitters / name).is_dir()]:
        raise argparse.ArgumentError(None, f"{args.sitters} has no directory {', '.join(missing_names)}")
    teachers = TeacherModels(args.models)
    views = []
    for front_path in tqdm(list_image_files(args.sitters / FRONT_DIRECTORY_NAME), "aligning", mininterval=5):
        profile_paths = [args.sitters / name / front_path.name for name in _PROFILE_DIRECTORY_NAMES]
        views += align_side_views(editor, teachers, front_path, [path for path in profile_paths if path.is_file()])
    if not views:
        raise argparse.ArgumentError(None, f"no subject in {args.sitters} has a front photo and a profile with a face")
    return bake_bank(locate_ears(editor.prior, views)), len(views)


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("sitters", type=Path)
    parser.add_argument("--models", type=Path, required=True, help="the directory of the labeling networks")
    run_bank_command(parser, SideBank.name, _bake_from_arguments, argv)


if __name__ == "__main__":
    main()
