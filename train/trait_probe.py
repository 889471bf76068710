"""Fit the linear probe that labels the faces of the traits stage.

python -m train.trait_probe PHOTOS/train/ffhq

The labels in trait_probe_labels.csv are model-labelled: a vision-language model's impression of each photo.
"""

import argparse
import csv
from pathlib import Path

import numpy as np

from mostgan import Editor
from mostgan.io.image import load_photo
from train.datasets.frame_photos import locate_landmarks
from train.datasets.trait_labels import TRAIT_PROBE_PATH, compute_probe_features

_LABELS_PATH = Path(__file__).with_name("trait_probe_labels.csv")
_RIDGE = 0.6  # per example and standardized feature; chosen by leave-one-out correlation


def fit_ridge(features: np.ndarray, targets: np.ndarray, ridge: float) -> tuple[np.ndarray, np.ndarray]:
    """Return weights (D, T) and leave-one-out predictions of `targets` (N, T). `features` (N, D) end with a 1."""
    projection = np.linalg.pinv(features.T @ features + np.diag(ridge * len(features) * features.var(0))) @ features.T
    weights, leverage = projection @ targets, (features * projection.T).sum(1, keepdims=True)
    return weights, targets - (targets - features @ weights) / (1 - leverage)


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("photos", type=Path, help="the directory of FFHQ's training photos")
    parser.add_argument("--labels", type=Path, default=_LABELS_PATH, help="rows of file, age, masculinity and glasses")
    parser.add_argument("--out", type=Path, default=TRAIT_PROBE_PATH)
    args, editor = parser.parse_args(argv), Editor.load(finder="bundled")
    rows = list(csv.DictReader(args.labels.read_text("utf-8").splitlines()))
    images = (load_photo(args.photos / row["file"]).to_rgb() for row in rows)
    features = compute_probe_features((image, locate_landmarks(editor, image)[0]) for image in images)
    targets = np.array(
        [(int(row["age"]) ** 0.5, float(row["masculinity"]), 2 * int(row["glasses"]) - 1) for row in rows]
    )
    weights, predictions = fit_ridge(features, targets, _RIDGE)
    print("leave-one-out correlations:", np.corrcoef(predictions.T, targets.T).diagonal(targets.shape[1]).round(2))
    np.savetxt(args.out, weights, "%.5f", ",")


if __name__ == "__main__":
    main()
