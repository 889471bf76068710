"""Locate the ear in each aligned side view, by template matching."""

import itertools
from dataclasses import replace
from typing import NamedTuple

import cv2
import numpy as np

from mostgan.bust.grid import BustGrid
from mostgan.exemplars.side_bank import SIDE_EXEMPLAR_SCALE
from mostgan.exemplars.side_view import (
    EAR_OFFSETS_ZY_MM,
    SIDE_VIEW_MM_PER_PIXEL,
    from_side_pixels,
    render_side,
    to_side_pixels,
)
from mostgan.head.prior import HeadPrior
from mostgan.imaging.color import to_grayscale, to_log_color
from mostgan.imaging.crop import warp_array
from mostgan.imaging.filters import blur_array
from train.datasets.side_views import SideView

# Pixels are those of `SideView.image`.
_TEMPLATE_SIZE_PX = (60, 88)  # width and height
_SEARCH_RADIUS_PX = 20
_SEARCH_SCALES = (0.85, 0.92, 1.0, 1.08, 1.17)
_SEARCH_ANGLES_DEGREES = (-16, -8, 0, 8, 16)
_BAND_PASS_SIGMAS_PX = (1.2, 7)
_MAX_LOG_CONTRAST = 0.3
_ITERATION_COUNT = 4


class _EarMatch(NamedTuple):
    score: float  # the normalized correlation
    matrix: np.ndarray  # (2, 3) from the template's pixels to the image's


def _apply_band_pass(image: np.ndarray) -> np.ndarray:
    fine_sigma, coarse_sigma = _BAND_PASS_SIGMAS_PX
    return blur_array(image, fine_sigma) - blur_array(image, coarse_sigma)


def _match_ear(image: np.ndarray, center: np.ndarray, template: np.ndarray) -> _EarMatch:
    """Return the best match of `template` in `image` (H, W) near the pixel `center` (2,)."""
    search_size = np.add(_TEMPLATE_SIZE_PX, 2 * _SEARCH_RADIUS_PX)
    best_match = _EarMatch(-np.inf, np.eye(2, 3))
    for scale, degrees in itertools.product(_SEARCH_SCALES, _SEARCH_ANGLES_DEGREES):
        matrix = cv2.getRotationMatrix2D((0, 0), degrees, scale)
        matrix[:, 2] = center - matrix[:, :2] @ search_size / 2
        scores = cv2.matchTemplate(warp_array(image, matrix, tuple(search_size)), template, cv2.TM_CCOEFF_NORMED)
        _, score, _, corner = cv2.minMaxLoc(scores)
        if score > best_match.score:
            matrix[:, 2] += matrix[:, :2] @ corner
            best_match = _EarMatch(score, matrix)
    return best_match


def _render_prior_template(prior: HeadPrior) -> np.ndarray:
    """Return the band-passed depth map of the mean head's ear."""
    grid, vertices = BustGrid(prior), prior.mean.numpy()
    points = grid.gather_vertex_values(grid.mean_points, grid.ear_binding @ vertices)
    position_map, _ = render_side(points, grid.triangles, 1, points)
    depth_map = cv2.resize(position_map[..., 0], None, fx=SIDE_EXEMPLAR_SCALE, fy=SIDE_EXEMPLAR_SCALE)
    corner = SIDE_EXEMPLAR_SCALE * to_side_pixels(grid.locate_ear(vertices)) - np.array(_TEMPLATE_SIZE_PX) / 2
    return warp_array(_apply_band_pass(depth_map), np.c_[np.eye(2), corner], _TEMPLATE_SIZE_PX)


def _average_matches(images: list[np.ndarray], matches: list[_EarMatch], prior_template: np.ndarray) -> np.ndarray:
    """Return the mean of the matched regions of `images`, realigned with `prior_template` so that it cannot drift."""
    padding = 2 * _SEARCH_RADIUS_PX
    padded_size = np.add(_TEMPLATE_SIZE_PX, 2 * padding)
    regions = [
        warp_array(image, np.c_[matrix[:, :2], matrix @ (-padding, -padding, 1)], tuple(padded_size))
        for image, (_, matrix) in zip(images, matches, strict=True)
    ]
    mean_region = np.mean(regions, 0)
    return warp_array(mean_region, _match_ear(mean_region, padded_size / 2, prior_template).matrix, _TEMPLATE_SIZE_PX)


def locate_ears(prior: HeadPrior, views: list[SideView]) -> list[SideView]:
    """Return `views` with their ears located by congealing: each is matched with their mean, starting from `prior`."""
    template = prior_template = _render_prior_template(prior)
    images = [
        _apply_band_pass(to_grayscale(to_log_color(view.image))).clip(-_MAX_LOG_CONTRAST, _MAX_LOG_CONTRAST)
        for view in views
    ]
    centers = [SIDE_EXEMPLAR_SCALE * to_side_pixels(view.ear_keypoints.mean(0)) for view in views]
    for _ in range(_ITERATION_COUNT):
        matches = [_match_ear(image, center, template) for image, center in zip(images, centers, strict=True)]
        template = _average_matches(images, matches, prior_template)
    keypoint_offsets_px = EAR_OFFSETS_ZY_MM * (1, -1) * SIDE_EXEMPLAR_SCALE / SIDE_VIEW_MM_PER_PIXEL
    template_keypoints = np.array(_TEMPLATE_SIZE_PX) / 2 + keypoint_offsets_px
    located_views = []
    for view, (score, matrix) in zip(views, matches, strict=True):
        keypoints = from_side_pixels(cv2.transform(template_keypoints[None], matrix)[0] / SIDE_EXEMPLAR_SCALE)
        located_views.append(replace(view, ear_keypoints=keypoints, ear_score=score))
    return located_views
