"""The networks of an `Editor`, and the analysis and rendering that its other parts share."""

import functools
import numbers
from collections.abc import Mapping, Sequence
from pathlib import Path

import torch
from torch import Tensor

from mostgan.analysis.detect_faces import detect_faces
from mostgan.analysis.models import Models
from mostgan.bust.build import BustModels, build_bust
from mostgan.bust.model import Bust
from mostgan.core.edit import Edit
from mostgan.core.errors import EditError, MostGanError
from mostgan.core.options import (
    RASTERIZER_NAMES,
    DetectorName,
    RasterizerName,
)
from mostgan.detail.build import analyze_detail
from mostgan.detail.face_fit import FaceFit, fit_face
from mostgan.detail.layer import Detail
from mostgan.editing.eye_opening import open_closed_eyes
from mostgan.editing.portrait_renderer import PortraitRenderer
from mostgan.io.image import ImageSource, load_photo
from mostgan.perception.detector import FaceDetector, load_available_detectors
from mostgan.portrait import Portrait
from mostgan.runtime.devices import resolve_device
from mostgan.video.clip_processor import ClipProcessor
from mostgan.video.progress import ProgressCallback

MIN_IMAGE_SIDE_PX = 16


class EditorBase:
    """Holds the networks, and analyzes photos."""

    def __init__(
        self, weights_directory: Path, finder: DetectorName, rasterizer: RasterizerName, device: str = "auto"
    ) -> None:
        if rasterizer not in RASTERIZER_NAMES:
            raise MostGanError(f"unknown rasterizer {rasterizer!r}: choose from {', '.join(RASTERIZER_NAMES)}")
        self.weights_directory, self.requested_detector_name, self.rasterizer = weights_directory, finder, rasterizer
        self.device = resolve_device(device)
        self.models = Models(weights_directory, self.device)
        self.prior = self.models.prior
        self.models.preload(
            "landmark_network", "segmentation_network", "face_encoder", "sampler", "hair_generator", "side_refiner"
        )
        self.detector = FaceDetector(finder, weights_directory, self.device)
        load_detectors = functools.partial(load_available_detectors, self.detector, finder, weights_directory)
        self.get_detectors = functools.cache(load_detectors)

    @torch.no_grad()
    def analyze(self, photo: ImageSource) -> Portrait:
        """Detect and fit every face in `photo`, which is a path, a PIL image or an array. There may be none."""
        loaded = load_photo(photo)
        faces = detect_faces(loaded.to_rgb(), self.detector, self.models)
        if not (faces or self.detector.detects_any_roll):
            faces = detect_faces(loaded.to_rgb(), self.get_detectors()[0], self.models)
        return Portrait(loaded, faces, self.detector.name)

    def fit(self, portrait: Portrait, face: int = 0) -> FaceFit:
        """Return a face's codes, camera, masks and textured mesh, without building its detail layer."""
        portrait.get_face(face)
        return fit_face(self.models, portrait.photo, portrait.faces, face)

    @torch.no_grad()
    def detail(self, portrait: Portrait, face: int = 0) -> Detail:
        """Return a face's masks, light and detail layer. They are computed on first use and cached in `portrait`."""
        target, details = portrait.get_face(face), portrait.cache.details
        if face not in details:
            others = [other for other in portrait.faces if other is not target]
            details[face] = analyze_detail(self.models, portrait.photo, target, others)
        return details[face]

    @functools.cached_property
    def bust_models(self) -> BustModels:
        return BustModels.from_models(self.models)

    @torch.no_grad()
    def bust(self, portrait: Portrait, face: int = 0) -> Bust:
        """Return a face's whole head, for wide turns. It is built on first use and cached in `portrait`."""
        detail, busts = self.detail(portrait, face), portrait.cache.busts
        if face not in busts:
            busts[face] = build_bust(
                self.bust_models, portrait.photo, portrait.faces[face], detail, portrait.references.get(face, ())
            )
        return busts[face]

    @torch.no_grad()
    def _open_closed_eyes(self, portrait: Portrait, face: int, edit: Edit | None) -> tuple[Portrait, Edit]:
        """Return the portrait to render, with the detail of `face` cached, and what remains of `edit`."""
        self.detail(portrait, face)
        portrait, edit = open_closed_eyes(self.models, portrait, face, edit or Edit())
        self.detail(portrait, face)
        return portrait, edit

    @torch.no_grad()
    def _render_frames(
        self, portrait: Portrait, edits: Mapping[int, Sequence[Edit]], max_side: int | None, refine: bool
    ) -> Tensor:
        """Return (B, H, W, C). A face with overrides is rendered even without edits."""
        frame_count = max(map(len, edits.values()), default=1)
        edits = {**dict.fromkeys(portrait.overrides, [Edit()] * frame_count), **edits}
        for index in edits:
            self.detail(portrait, index)
        return self._create_renderer(portrait, max_side, refine).render_frames(edits)

    def _create_clip_processor(self, progress: ProgressCallback | None) -> ClipProcessor:
        return ClipProcessor(self.models, self.detector, self.get_detectors, progress)

    def _create_renderer(self, portrait: Portrait, max_side: int | None, refine: bool) -> PortraitRenderer:
        get_bust = functools.partial(self.bust, portrait)
        return PortraitRenderer(portrait, validate_max_side(max_side), self.models, get_bust, self.rasterizer, refine)


def validate_max_side(max_side: int | None) -> int | None:
    if max_side is not None and (not isinstance(max_side, numbers.Integral) or max_side < MIN_IMAGE_SIDE_PX):
        raise EditError(f"max_side must be a whole number of {MIN_IMAGE_SIDE_PX} or more, not {max_side!r}")
    return max_side
