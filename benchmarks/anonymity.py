"""Measure whether anonymized faces are detected, unrecognizable, diverse, and absent from the training set."""

import itertools
from collections.abc import Iterator

import numpy as np

from benchmarks.context import BenchmarkContext
from benchmarks.evaluators import DLIB_MATCH_DISTANCE
from benchmarks.metrics import Metric, compute_mean_pairwise_cosine, compute_percentage

_MATCH_COSINE = 0.44


def measure_anonymity(context: BenchmarkContext) -> Iterator[Metric]:
    """Anonymize photo N once, with seed N. A result without a detection is embedded at the original's position."""
    editor, evaluators = context.editor, context.evaluators
    original_rows, anonymized_rows, is_detected, is_dlib_match, extra_face_counts = [], [], [], [], []
    for seed, path in enumerate(context.list_photos("ffhq", "casual", "london/neutral_front")):
        crowd = editor.search(path)
        image, result = crowd.photo.to_rgb(), np.asarray(editor.anonymize(crowd, seed))
        original_detection = evaluators.detect_largest_face(image)
        detection = evaluators.detect_largest_face(result)
        original_rows.append(evaluators.embed_face(image, original_detection))
        anonymized_rows.append(evaluators.embed_face(result, original_detection if detection is None else detection))
        is_detected.append(detection is not None)
        is_dlib_match.append(is_detected[-1] and evaluators.compute_dlib_distance(image, result) < DLIB_MATCH_DISTANCE)
        extra_face_counts.append(len(crowd.faces) - 1)
    original_embeddings, anonymized_embeddings = np.array(original_rows), np.array(anonymized_rows)
    cosines = (original_embeddings * anonymized_embeddings).sum(1)
    detected_embeddings = anonymized_embeddings[is_detected]

    name = f"Anonymized, of {len(cosines)}: no match at cosine {_MATCH_COSINE} (%)"
    yield Metric(name, compute_percentage(cosines < _MATCH_COSINE), ">= 99.5")
    yield Metric("Anonymized: mean cosine to the original", cosines.mean(), "<= 0.10")
    yield Metric("Anonymized: highest cosine to the original", cosines.max())
    name = f"Anonymized: matched by dlib at {DLIB_MATCH_DISTANCE} (%)"
    yield Metric(name, compute_percentage(is_dlib_match), "<= 0.5, or the similar-looking strangers' rate")
    yield Metric("Anonymized: still detected as a face (%)", compute_percentage(is_detected), ">= 99")
    pairwise_cosine = compute_mean_pairwise_cosine(detected_embeddings)
    yield Metric("Anonymized: mean cosine between new faces", pairwise_cosine, "<= 0.25")
    yield Metric("Anonymized: other faces found per portrait, true or false", float(np.mean(extra_face_counts)))
    groups = {"new faces": detected_embeddings, "real test faces": original_embeddings}
    yield from measure_training_similarity(context, groups)


def measure_training_similarity(context: BenchmarkContext, groups: dict[str, np.ndarray]) -> Iterator[Metric]:
    """Compare `groups` of (N, 128) embeddings with the training and generated faces that `context` has."""
    references = {}
    if context.data_directory:
        references["training"] = context.training_embeddings
    if context.generated_directories:
        references["generated"] = context.generated_embeddings
    for (name, embeddings), (source, reference) in itertools.product(groups.items(), references.items()):
        nearest_cosines = (embeddings @ reference.T).max(1)
        yield Metric(f"Nearest of {len(reference):,} {source} faces to the {name}: mean cosine", nearest_cosines.mean())
        yield Metric(f"Nearest {source} face to the {name}: highest cosine", nearest_cosines.max())
