"""The models, photos and options that every benchmark section receives."""

import csv
import functools
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.evaluators import Evaluators
from cgof import Generator
from mostgan import Editor
from mostgan.core.files import list_image_files
from mostgan.io.image import load_photo
from train.contact_sheet import make_contact_sheet
from train.objectives.identity import ARCFACE_LANDMARK_INDICES


@dataclass(frozen=True)
class BenchmarkContext:
    editor: Editor
    evaluators: Evaluators
    photo_directory: Path  # the test photos
    max_photo_count: int | None  # per group
    output_directory: Path
    pytorch3d_python: Path | None  # an interpreter that has PyTorch3D
    data_directory: Path | None  # the prepared training photos
    baseline_checkout: Path | None = None  # a checkout of an earlier release
    generated_directories: Sequence[Path] = ()  # the directories from which the banks were baked

    @functools.cached_property
    def generator(self) -> Generator:
        return Generator.load(self.editor.weights_directory, str(self.editor.device))

    @functools.cached_property
    def training_embeddings(self) -> np.ndarray:
        """Return (N, 128): the embedding of each training face."""
        assert self.data_directory is not None
        rows = np.load(self.data_directory / "views.npy", "r")
        embeddings = []
        for index in np.flatnonzero(rows["seen"] > 0):
            image = rows[index]["image"]
            landmarks = rows[index]["landmarks"][ARCFACE_LANDMARK_INDICES] * len(image)
            embeddings.append(self.evaluators.embed_from_landmarks(image[..., :3].copy(), landmarks))
        return np.array(embeddings)

    @functools.cached_property
    def generated_embeddings(self) -> np.ndarray:
        """Return (N, 128): the embedding of each generated photo in which a face is detected."""
        paths = [path for directory in self.generated_directories for path in list_image_files(directory, True)]
        embeddings = np.array([self.evaluators.embed_largest_face(load_photo(path).to_rgb()) for path in paths])
        return embeddings[np.isfinite(embeddings[:, 0])]

    def limit_count(self, default_count: int) -> int:
        """Return `default_count`, limited to `max_photo_count`, and at least 2."""
        return max(2, min(default_count, self.max_photo_count or default_count))

    def load_fairface_labels(self, column: str) -> dict[Path, str]:
        """Return FairFace's label in `column` for each of its photos."""
        with open(self.photo_directory.parent / "fairface_labels.csv", encoding="utf-8", newline="") as file:
            return {self.photo_directory.parent / row["file"]: row[column] for row in csv.DictReader(file)}

    def list_photos(self, *groups: str, max_count: int | None = None) -> list[Path]:
        """Return the photos of each of `groups`, subsampled evenly to `max_count` and to `max_photo_count`."""
        selected_paths = []
        for group in groups:
            paths = list_image_files(self.photo_directory / group, recursive=True)
            count = min(len(paths), max_count or len(paths), self.max_photo_count or len(paths))
            selected_paths += [paths[index * len(paths) // count] for index in range(count)]
        return selected_paths

    def save_contact_sheet(self, file_name: str, tiles: list[np.ndarray], column_count: int, quality: int) -> None:
        self.output_directory.mkdir(parents=True, exist_ok=True)
        sheet = Image.fromarray(make_contact_sheet(tiles, column_count))
        sheet.save(self.output_directory / file_name, quality=quality)
