"""Measure how pseudonyms vary between people and between one person's photos, and the match rate of strangers."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import torch
from scipy.spatial import KDTree

from benchmarks.context import BenchmarkContext
from benchmarks.evaluators import DLIB_MATCH_DISTANCE
from benchmarks.metrics import Metric, compute_mean_pairwise_cosine, compute_percentage
from benchmarks.realism import crop_face
from mostgan.editing.anonymization.face_observation import observe_faces

_SEED = 0
_PERSON_VIEWS = ("neutral_front", "smiling_front", "neutral_left_3quarter", "smiling_right_3quarter")
_SHARED_SEED_PHOTO_COUNT = 40
_ALIGNED_SPAN, _ALIGNED_SIZE_PX = 1.7, 256  # in heights of the detected box


def measure_identities(context: BenchmarkContext) -> Iterator[Metric]:
    yield from _measure_keyed_pseudonyms(context)
    results = (
        context.editor.anonymize(path, _SEED)
        for path in context.list_photos("ffhq", max_count=_SHARED_SEED_PHOTO_COUNT)
    )
    embeddings = np.array([context.evaluators.embed_largest_face(np.asarray(result)) for result in results])
    cosine = compute_mean_pairwise_cosine(np.nan_to_num(embeddings))
    yield Metric("One seed: mean cosine between different people's results", cosine, "<= 0.15")
    yield _measure_similar_strangers(context)


def _measure_keyed_pseudonyms(context: BenchmarkContext) -> Iterator[Metric]:
    """Anonymize several views of each London sitter under one key. An undetected face scores 0."""
    embed_face, rows = context.evaluators.embed_largest_face, defaultdict(list)
    for path in context.list_photos(*(f"london/{view}" for view in _PERSON_VIEWS)):
        crowd = context.editor.search(path)
        result = context.editor.anonymize(crowd, _SEED, identities={0: path.stem})
        rows[path.stem].append((embed_face(crowd.photo.to_rgb()), embed_face(np.asarray(result))))
    originals, results = np.nan_to_num(np.array(list(rows.values()))).transpose(2, 0, 1, 3)
    for name, people, target in (("results", results, ">= 0.6"), ("originals", originals, "")):
        cosine = float(np.mean([compute_mean_pairwise_cosine(person) for person in people]))
        yield Metric(f"One key: mean cosine between a person's {name}", cosine, target)
    yield Metric("One key: mean cosine to the original", (originals * results).sum(2).mean())


@torch.no_grad()
def _measure_similar_strangers(context: BenchmarkContext) -> Metric:
    """Pair each portrait with the one that is nearest in what a pseudonym keeps: age, masculinity and skin tone."""
    descriptors, crops = [], []
    for path in context.list_photos("ffhq"):
        portrait = context.editor.analyze(path)
        image = portrait.photo.to_rgb()
        for observation in observe_faces(context.editor.models, image, portrait.faces[:1]):
            descriptors.append([observation.traits.age, observation.traits.masculinity, observation.tone.mean()])
            crops.append(crop_face(context.evaluators, image, _ALIGNED_SPAN, _ALIGNED_SIZE_PX))
    points = np.divide(descriptors, np.std(descriptors, 0))
    neighbors = KDTree(points).query(points, [2])[1].ravel()
    distances = np.array(
        [
            context.evaluators.compute_dlib_distance(crop, crops[index])
            for crop, index in zip(crops, neighbors, strict=True)
        ]
    )
    name = f"Similar-looking strangers, {len(crops)} pairs: matched by dlib at {DLIB_MATCH_DISTANCE} (%)"
    return Metric(name, compute_percentage(distances < DLIB_MATCH_DISTANCE))
