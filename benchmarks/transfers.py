"""Measure whether a transfer changes the selected attributes, and no others."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from benchmarks.context import BenchmarkContext
from benchmarks.metrics import Metric, compute_color_difference, compute_mean_score
from benchmarks.reconstruction import compute_face_mask
from mostgan import EditError, Editor, Portrait
from mostgan.core.options import TRANSFER_ATTRIBUTES


def _render_transfer(editor: Editor, portrait: Portrait, donor: Portrait, *attributes: str) -> np.ndarray:
    return np.asarray(editor.edit(editor.transfer(portrait, donor, attributes), {}))


def measure_transfers(context: BenchmarkContext) -> Iterator[Metric]:
    """Transfer to each photo from the one before it."""
    editor, evaluators, scores = context.editor, context.evaluators, defaultdict(list)
    portraits = [editor.analyze(path) for path in context.list_photos("ffhq", "casual", max_count=60)]
    estimates = [evaluators.estimate_identity_and_pose(portrait.photo.to_rgb()) for portrait in portraits]
    for index, (portrait, original) in enumerate(zip(portraits, estimates, strict=True)):
        donor, image = portraits[index - 1], portrait.photo.to_rgb()

        embedding = evaluators.embed_largest_face(_render_transfer(editor, portrait, donor, "shape", "albedo"))
        donor_cosine = embedding @ estimates[index - 1].embedding
        original_cosine = embedding @ original.embedding
        scores["Shape and albedo: closer to the donor (%)", ">= 90"].append(100 * (donor_cosine > original_cosine))
        scores["Shape and albedo: identity against the donor", ""].append(donor_cosine)
        scores["Shape and albedo: identity against the original", ""].append(original_cosine)

        reshaped = _render_transfer(editor, portrait, donor, "shape")
        pose_change = abs(evaluators.estimate_identity_and_pose(reshaped).angles - original.angles).mean()
        scores["Shape: change of pose, mean of three angles (°)", "< 2"].append(pose_change)
        original_skin = image[compute_face_mask(editor, portrait)]
        reshaped_skin = reshaped[compute_face_mask(editor, editor.analyze(reshaped))]
        scores["Shape: change of skin color (ΔE)", "< 2"].append(compute_color_difference(original_skin, reshaped_skin))

        relit = _render_transfer(editor, portrait, donor, "lighting")
        scores["Lighting: identity", ">= 0.85"].append(evaluators.embed_largest_face(relit) @ original.embedding)

        try:
            self_transfer = _render_transfer(editor, portrait, portrait, *TRANSFER_ATTRIBUTES)
        except EditError:  # a bald donor has no hair to give
            attributes = [name for name in TRANSFER_ATTRIBUTES if name != "hair"]
            self_transfer = _render_transfer(editor, portrait, portrait, *attributes)
        scores["From itself: values changed", "0"].append((self_transfer != image).sum())
    for (name, target), values in scores.items():
        yield Metric(name, compute_mean_score(values), target)
