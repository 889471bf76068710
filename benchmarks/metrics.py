"""The row that a benchmark reports, and statistics that several sections share."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from skimage.color import deltaE_cie76, rgb2lab

_UNDETECTED_YAW_ERROR_DEGREES = 90


class Metric(NamedTuple):
    name: str
    value: float
    target: str = ""


def print_metrics(metrics: Iterable[Metric]) -> None:
    """Print a Markdown table, each row as soon as it is measured."""
    print("| Measure | Result | Target |\n|---|---|---|")
    for metric in metrics:
        print(f"| {metric.name} | {round(float(metric.value), 3):.4g} | {metric.target} |", flush=True)


def compute_psnr(first: np.ndarray, second: np.ndarray) -> float:
    """Return the peak signal-to-noise ratio of two arrays of 8-bit values, in dB."""
    return float(10 * np.log10(255**2 / max(np.square(first.astype(float) - second).mean(), 1e-6)))


def compute_percentage(flags: Sequence[bool] | np.ndarray) -> float:
    return 100 * float(np.mean(flags))


def compute_mean_score(scores: Sequence[float]) -> float:
    """Return the mean of `scores`. NaN, which stands for an undetected face, counts as 0."""
    return float(np.nan_to_num(scores).mean())


def compute_mean_yaw_error(errors_degrees: Sequence[float]) -> float:
    """Return the mean of `errors_degrees`. NaN, which stands for an undetected face, counts as 90."""
    return float(np.nan_to_num(errors_degrees, nan=_UNDETECTED_YAW_ERROR_DEGREES).mean())


def compute_mean_pairwise_cosine(embeddings: np.ndarray) -> float:
    """Return the mean cosine between distinct rows of `embeddings` (N, D), which are unit vectors."""
    return (embeddings @ embeddings.T)[np.triu_indices(len(embeddings), 1)].mean()


def compute_mean_lab_color(pixels: np.ndarray) -> np.ndarray:
    """Return (3,): the mean of the 8-bit RGB `pixels` (N, 3), in CIELAB."""
    return rgb2lab(pixels.mean(0) / 255)


def compute_color_difference(first: np.ndarray, second: np.ndarray) -> float:
    """Return the CIE76 ΔE between the mean colors of two (N, 3) arrays of 8-bit RGB pixels."""
    return deltaE_cie76(compute_mean_lab_color(first), compute_mean_lab_color(second))
