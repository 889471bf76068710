"""Masks of drawn occluders, in the 512 px close-up."""

import cv2
import numpy as np

from mostgan.core import landmark_indices
from mostgan.imaging.crop import rasterize_convex_hull
from mostgan.imaging.masks import compute_distance_transform


def erode_mask(mask, radius_px):
    return compute_distance_transform(~mask) > radius_px


def rasterize_landmarks(landmarks):
    return rasterize_convex_hull(landmarks / 512, 512)


def draw_occluder(name, landmarks):
    """Return the occluder's mask (512, 512) and its color."""
    if name == "face mask":
        return rasterize_landmarks(landmarks[[195, *landmark_indices.FACE_OVAL_INDICES[10:27]]]), (120, 175, 220)
    mask = np.zeros((512, 512), np.uint8)
    x, y = landmarks[landmark_indices.OUTER_LIP_CONTOUR.loop, :2].mean(0).astype(int).tolist()
    cv2.circle(mask, (x + 25, y + 15), 34, 1, -1)
    cv2.line(mask, (x + 25, y + 15), (x + 110, y + 200), 1, 30)
    return mask > 0, (35, 35, 40)
