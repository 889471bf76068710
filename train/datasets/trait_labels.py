"""Label faces with age, masculinity and glasses, by a linear probe on DINOv2. `train.trait_probe` fits the probe."""

import functools
import itertools
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import torch
from torch.nn import functional
from tqdm import tqdm

from mostgan.imaging.crop import CropTransform
from mostgan.perception.traits import TRAIT_CROP_SPAN_RADII, crop_trait_image
from train.datasets.prepared import PreparedDataset, read_image, write_labels
from train.objectives.frame_losses import DinoFeatures

TRAIT_PROBE_PATH = Path(__file__).with_name("trait_probe.csv")
_CROP_SIZE_PX = 112
_POOLED_SHAPE = (2, 1)  # the upper and the lower face
_BATCH_SIZE = 24


@functools.cache
def _load_dino() -> DinoFeatures:
    return DinoFeatures().eval()


@torch.no_grad()
def compute_probe_features(faces: Iterable[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    """Return (N, 769), with a 1 last. Each of `faces` is an image (H, W, 3) and its landmarks (478, 3)."""
    crops = (
        crop_trait_image(image, CropTransform.from_landmarks(landmarks, TRAIT_CROP_SPAN_RADII), _CROP_SIZE_PX)
        for image, landmarks in faces
    )
    batches = []
    while batch := list(itertools.islice(crops, _BATCH_SIZE)):
        patches = _load_dino()(torch.from_numpy(np.stack(batch)).permute(0, 3, 1, 2) / 127.5 - 1)[-1]
        batches.append(functional.adaptive_avg_pool2d(patches[..., 1:-1, 1:-1], _POOLED_SHAPE).flatten(1))
    return functional.pad(torch.cat(batches), (0, 1), value=1).double().numpy()


def load_trait_labels(dataset: PreparedDataset) -> np.ndarray:
    """Return (N, 3) for `dataset.faces`: age, masculinity, and a score that is about 1 with glasses and -1 without.

    The labels are cached in the dataset's directory, and only new faces are labeled.
    """
    path, labels = dataset.directory / "traits.npz", {}
    if path.exists():
        with np.load(path) as cached:
            labels = dict(zip(cached["names"].tolist(), cached["labels"], strict=True))
    if faces := [face for face in dataset.faces if face.path.stem not in labels]:
        images = ((read_image(face.path), face.landmarks) for face in tqdm(faces, "labeling", mininterval=5))
        rows = compute_probe_features(images) @ np.loadtxt(TRAIT_PROBE_PATH, delimiter=",")
        labels.update(zip((face.path.stem for face in faces), rows, strict=True))
        write_labels(path, names=list(labels), labels=list(labels.values()))
    return np.array([labels[face.path.stem] for face in dataset.faces], np.float32)
