"""Classify face candidates as targets for replacement or redaction."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from PIL import Image

from mostgan.analysis.face_encoder import FaceEncoder
from mostgan.analysis.models import Models
from mostgan.core.anonymization_modes import AnonymizationMode
from mostgan.core.errors import EditError
from mostgan.core.validation import validate_number
from mostgan.face import Face
from mostgan.io.image import Photo
from mostgan.perception.box_overlap import BOX_ORIGIN, BOX_SIZE, compute_iou
from mostgan.perception.candidates import FaceCandidate, evaluate_candidate

COVERED_INDICES_KEY = "mostgan_covered_indices"  # in a result's `info`; it is not saved
_MIN_FACE_HEIGHT_PX = 20  # landmarks are unreliable on smaller faces
_MIN_BOX_IOU = 0.35  # between the detected box and the landmarks' bounding box
_MAX_LANDMARK_ERROR_MM = 3
_MAX_ROTATION_DEGREES = 95.0
_MIN_SAME_FACE_IOU = 0.5  # between an added box and a detected one
_ACTIONS = ("replaced", "covered", "blurred", "spared")


@dataclass(frozen=True, eq=False)
class AnonymizationTarget:
    """A candidate to anonymize. It is redacted if `face` is None, as when it is too small or rotated to reconstruct."""

    candidate: FaceCandidate
    face: Face | None

    @property
    def box(self) -> tuple[int, int, int, int]:
        x, y, width, height = self.candidate.box.round().astype(int).tolist()
        return x, y, width, height


@dataclass(frozen=True, eq=False)
class Crowd:
    """A photo without its metadata, and every face candidate in it. `finders` names the detectors that ran."""

    photo: Photo
    faces: tuple[AnonymizationTarget, ...]
    finders: tuple[str, ...]
    #: A checksum of the searched pixels. It joins the seed, so that each photo gets other identities.
    photo_checksum: int = 0

    def list_actions(
        self, spare: Collection[int] = (), mode: AnonymizationMode = "replace", result: Image.Image | None = None
    ) -> list[str]:
        """Return what `Editor.anonymize` does to each face: "replaced", "covered", "blurred" or "spared".

        Its `result` also tells which replaced faces the second search covered.
        """
        redaction = "blurred" if mode == "blur" else "covered"
        covered_indices = () if result is None else result.info.get(COVERED_INDICES_KEY, ())
        is_replaced = [
            mode == "replace" and target.face and index not in covered_indices
            for index, target in enumerate(self.faces)
        ]
        return [
            "spared" if index in spare else "replaced" if flag else redaction for index, flag in enumerate(is_replaced)
        ]

    def summary(
        self, spare: Collection[int] = (), mode: AnonymizationMode = "replace", result: Image.Image | None = None
    ) -> str:
        """Return a line such as "3 faces: 2 replaced, 1 covered". `spare` holds the indices of unchanged faces."""
        if not self.faces:
            return "no face found"
        counts = Counter(self.list_actions(spare, mode, result))
        phrases = [f"{counts[action]} {action}" for action in _ACTIONS if counts[action]]
        return f"{len(self.faces)} face{'s' * (len(self.faces) > 1)}: {', '.join(phrases)}"


def classify_candidate(encoder: FaceEncoder, image: np.ndarray, candidate: FaceCandidate) -> AnonymizationTarget:
    """Return a target that has a face only if the landmarks are confident, fit a head, and agree with the box."""
    target = AnonymizationTarget(candidate, None)
    iou = compute_iou(candidate.box[None], candidate.landmark_box[None]).item()
    is_reliable = iou > _MIN_BOX_IOU and candidate.presence > 0.5 and candidate.is_consistent
    if not (is_reliable and candidate.box[3] >= _MIN_FACE_HEIGHT_PX):
        return target
    head = encoder.encode_head(image, candidate.landmarks, candidate.actions)
    is_too_rotated = head.rotation[2, 2] < np.cos(np.radians(_MAX_ROTATION_DEGREES))
    if head.landmark_error_mm > _MAX_LANDMARK_ERROR_MM or is_too_rotated:
        return target
    return replace(target, face=Face(target.box, candidate.score, candidate.landmarks, head))


def add_box_targets(crowd: Crowd, boxes: Iterable[Sequence[float]], models: Models) -> Crowd:
    """Return `crowd` with a target of score 1 for each of `boxes` that matches none of its faces."""
    image, targets = crowd.photo.to_rgb(), list(crowd.faces)
    detected_boxes = np.array([target.candidate.box for target in crowd.faces]).reshape(-1, 4)
    for values in boxes:
        box = _validate_box(values, crowd.photo.size)
        if not (compute_iou(detected_boxes, box[None]) > _MIN_SAME_FACE_IOU).any():
            candidate = evaluate_candidate(models.landmark_network, image, np.append(box, 1.0))
            targets.append(classify_candidate(models.face_encoder, image, candidate))
    return replace(crowd, faces=tuple(targets))


def _validate_box(values: Sequence[float], photo_size: tuple[int, int]) -> np.ndarray:
    """Return `values` as a box (4,). It must overlap the photo, and be at most twice as long as its longer side."""
    max_side = 2 * max(photo_size)
    if np.shape(values) != (4,):
        raise EditError(f"a box must be x, y, width and height, not {values!r}")
    box = np.array([validate_number("a box's value", value, -max_side, max_side) for value in values])
    origin, size = box[BOX_ORIGIN], box[BOX_SIZE]
    if not ((size > 0) & (origin < photo_size) & (origin + size > 0)).all():
        raise EditError("the box {} has no pixel in the {}x{} photo".format(box.tolist(), *photo_size))
    return box
