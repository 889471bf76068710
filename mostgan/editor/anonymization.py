"""The methods of `Editor` that anonymize photos and clips."""

import secrets
import zlib
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np
import torch
from PIL import Image

from mostgan.core.anonymization_modes import ANONYMIZATION_MODES, AnonymizationMode
from mostgan.core.errors import NoFaceError
from mostgan.core.validation import validate_identity_keys, validate_name, validate_number, validate_seed
from mostgan.editing.anonymization.anonymize import choose_replacements, redact_faces, replace_faces
from mostgan.editing.anonymization.leak_check import cover_exposed_faces
from mostgan.editing.anonymization.targets import COVERED_INDICES_KEY, Crowd, add_box_targets, classify_candidate
from mostgan.editor.base import EditorBase
from mostgan.io.clip_loading import ClipSource
from mostgan.io.image import ImageSource, load_photo
from mostgan.perception.enhancement import make_search_images
from mostgan.perception.exhaustive_search import find_candidate_at, find_face_candidates
from mostgan.portrait import Portrait
from mostgan.video.clip_anonymization import AnonymizationSettings, AnonymizedFrames
from mostgan.video.progress import ProgressCallback
from mostgan.video.tracks import TrackedClip


class Anonymizer(EditorBase):
    """Finds every face, and replaces or redacts it."""

    @torch.no_grad()
    def search(self, photo: ImageSource | Portrait) -> Crowd:
        """Return all face candidates, for `anonymize`. It trades the precision of `analyze` for recall."""
        stripped = (photo.photo if isinstance(photo, Portrait) else load_photo(photo)).strip_private_data()
        images, detectors = make_search_images(stripped), self.get_detectors()
        candidates = find_face_candidates(detectors, self.models.verifier, self.models.landmark_network, images)
        targets = tuple(classify_candidate(self.models.face_encoder, images[0], candidate) for candidate in candidates)
        detector_names = tuple(dict.fromkeys(detector.name for detector in detectors))
        return Crowd(stripped, targets, detector_names, zlib.crc32(np.ascontiguousarray(images[0]).data))

    @torch.no_grad()
    def add_face(self, crowd: Crowd, x: float, y: float) -> Crowd:
        """Return `crowd` with one more face, which lies around pixel (`x`, `y`)."""
        (width, height), image = crowd.photo.size, crowd.photo.to_rgb()
        x, y = validate_number("x", x, 0, width), validate_number("y", y, 0, height)
        candidate = find_candidate_at(self.models.landmark_network, image, x, y)
        return replace(crowd, faces=(*crowd.faces, classify_candidate(self.models.face_encoder, image, candidate)))

    @torch.no_grad()
    def add_boxes(self, crowd: Crowd, boxes: Iterable[Sequence[float]]) -> Crowd:
        """Return `crowd` with a face for each of `boxes` (x, y, width, height in pixels) that the search missed."""
        return add_box_targets(crowd, boxes, self.models)

    @torch.no_grad()
    def anonymize(
        self,
        photo: ImageSource | Portrait | Crowd,
        seed: int | None = None,
        spare: Collection[int] = (),
        new_light: bool = False,
        refine: bool = True,
        mode: AnonymizationMode = "replace",
        identities: Mapping[int, str] | None = None,
    ) -> Image.Image:
        """Return the photo with every face anonymized, except those of a `Crowd` at the indices `spare`.

        `mode` is "replace", which covers the faces that cannot be reconstructed, "cover" or "blur".
        `identities` maps face indices to keys. One key and one `seed` give the same new face in every photo.
        """
        validate_name("mode", mode, ANONYMIZATION_MODES)
        keys = validate_identity_keys(identities, seed, mode)
        seed = secrets.randbits(64) if seed is None else validate_seed(seed)
        crowd = photo if isinstance(photo, Crowd) else self.search(photo)
        if not crowd.faces:
            raise NoFaceError("no face found, so the photo is NOT anonymized")
        for indices, purpose in ((spare, "to spare"), (keys, "for an identity key")):
            if unknown := set(indices) - set(range(len(crowd.faces))):
                count = len(crowd.faces)
                raise NoFaceError(f"no face {unknown.pop()!r} {purpose}: the photo has {count}, numbered from 0")
        if mode == "replace":
            replacements = choose_replacements(crowd, self.models, seed, keys, spare)
            pixels = replace_faces(crowd, self.models, replacements, spare, new_light, self.rasterizer, refine)
            covered_indices = cover_exposed_faces(pixels, crowd, spare, self.get_detectors()[0], self.models)
        else:
            pixels, covered_indices = redact_faces(crowd, spare, mode), set()
        boxes = [target.candidate.box.tolist() for index, target in enumerate(crowd.faces) if index not in spare]
        image = crowd.photo.create_anonymized_image(pixels, boxes)
        if covered_indices:
            image.info[COVERED_INDICES_KEY] = covered_indices
        return image

    @torch.no_grad()
    def track(
        self, clip: ClipSource, every_frame: bool = False, progress: ProgressCallback | None = None
    ) -> TrackedClip:
        """Return every face track of `clip`, for `anonymize_clip`. `every_frame` runs the detectors on all frames."""
        return self._create_clip_processor(progress).track_all_faces(clip, every_frame)

    @torch.no_grad()
    def anonymize_clip(
        self,
        clip: ClipSource | TrackedClip,
        seed: int | None = None,
        spare: Collection[int] = (),
        new_light: bool = False,
        mode: AnonymizationMode = "replace",
        identities: Mapping[int, str] | None = None,
        progress: ProgressCallback | None = None,
    ) -> AnonymizedFrames:
        """Return the frames of `clip` as `anonymize` would, with one pseudonym per track. Indices are of tracks."""
        validate_name("mode", mode, ANONYMIZATION_MODES)
        keys = validate_identity_keys(identities, seed, mode)
        seed = secrets.randbits(64) if seed is None else validate_seed(seed)
        settings = AnonymizationSettings(mode, seed, keys, frozenset(spare), new_light, self.rasterizer)
        return self._create_clip_processor(progress).anonymize_clip(clip, settings)
