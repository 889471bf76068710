"""Intersection over union and non-maximum suppression of bounding boxes."""

import numpy as np

# The columns of a box: x, y, width and height and, for a detection, its score.
BOX_ORIGIN, BOX_SIZE, BOX_BOUNDS = slice(0, 2), slice(2, 4), slice(0, 4)
BOX_WIDTH, BOX_HEIGHT, BOX_SCORE = 2, 3, 4
FACE_BOX_ASPECT_RATIO = 0.77  # the median width over height of the boxes in training photos
_SUPPRESSION_OVERLAP_FRACTION = 0.5  # of the smaller box's area


def compute_box_centers(boxes: np.ndarray) -> np.ndarray:
    """Return the centers (..., 2) of `boxes` (..., 4 or 5)."""
    return boxes[..., BOX_ORIGIN] + boxes[..., BOX_SIZE] / 2


def compute_box_areas(boxes: np.ndarray) -> np.ndarray:
    """Return the areas (...) of `boxes` (..., 4 or 5)."""
    return boxes[..., BOX_SIZE].prod(-1)


def _compute_intersection_areas(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    start = np.maximum(first[..., BOX_ORIGIN], second[..., BOX_ORIGIN])
    end = np.minimum(first[..., BOX_ORIGIN] + first[..., BOX_SIZE], second[..., BOX_ORIGIN] + second[..., BOX_SIZE])
    return (end - start).clip(min=0).prod(-1)


def compute_iou(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the intersection over union (N, M) of the boxes `first` (N, 4+) and `second` (M, 4+)."""
    first, second = first[:, None], second[None]
    intersection = _compute_intersection_areas(first, second)
    return intersection / (compute_box_areas(first) + compute_box_areas(second) - intersection)


def list_distinct_indices(boxes: np.ndarray, keep_nested: bool = False) -> np.ndarray:
    """Return the indices of the `boxes` (N, 5) that do not mostly overlap one with a higher score, largest first.

    With `keep_nested`, the overlap is measured against the larger box, so only near duplicates are dropped.
    """
    areas, kept = compute_box_areas(boxes), np.zeros(0, int)
    for index in np.argsort(-boxes[:, BOX_SCORE]):
        reference_areas = (np.maximum if keep_nested else np.minimum)(areas[kept], areas[index])
        intersections = _compute_intersection_areas(boxes[kept], boxes[index])
        if (intersections < _SUPPRESSION_OVERLAP_FRACTION * reference_areas).all():
            kept = np.append(kept, index)
    return kept[np.argsort(-areas[kept])]


def suppress_overlaps(boxes: np.ndarray) -> np.ndarray:
    """Return the `boxes` (N, 5) at `list_distinct_indices`."""
    return boxes[list_distinct_indices(boxes)]
