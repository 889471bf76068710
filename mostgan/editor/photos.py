"""The methods of `Editor` that edit one photo."""

import functools
from collections.abc import Collection, Mapping
from dataclasses import replace

import torch
from PIL import Image

from mostgan.bust.reference_photo import analyze_reference
from mostgan.core.edit import Edit
from mostgan.core.errors import EditError, NoFaceError
from mostgan.core.look import Look, create_look
from mostgan.core.options import (
    MAX_REFERENCE_COUNT,
    TRANSFER_ATTRIBUTES,
    ViewName,
)
from mostgan.core.validation import validate_name, validate_number
from mostgan.editing.face_labels import draw_face_labels
from mostgan.editing.feature_transfer import TRANSFERABLE_FEATURES, transfer_features
from mostgan.editing.geometry.posed_face import pose_face
from mostgan.editing.texture.hair_color import compute_hair_color_transform
from mostgan.editing.transfer import compute_transfer_overrides
from mostgan.editing.visualization import render_view
from mostgan.editor.base import EditorBase, validate_max_side
from mostgan.portrait import Portrait, PortraitCache


class PhotoEditor(EditorBase):
    """Edits, transfers and visualizes the faces of a `Portrait`."""

    def edit(
        self,
        portrait: Portrait,
        edit: Edit | Mapping[int, Edit] | Look,
        face: int = 0,
        max_side: int | None = None,
        refine: bool = True,
    ) -> Image.Image:
        """Return the photo with one face edited, or with several if `edit` is a `Look` or maps face indices to edits.

        The result has the photo's size, or is downscaled to `max_side`. `refine=False` skips the frame refiner, for a
        live preview.
        """
        edits = create_look(edit, face).resolve_edits(len(portrait.faces))
        for index in edits:
            portrait, edits[index] = self._open_closed_eyes(portrait, index, edits[index])
        frames = self._render_frames(portrait, {index: [edits[index]] for index in edits}, max_side, refine)
        return portrait.photo.create_result_image(frames[0].cpu().numpy())

    @torch.no_grad()
    def view(
        self, portrait: Portrait, view: ViewName, edit: Edit | None = None, face: int = 0, max_side: int | None = None
    ) -> Image.Image:
        """Return the photo with one part of its decomposition over it: "mesh", "albedo", "shading" or "masks"."""
        portrait, edit = self._open_closed_eyes(portrait, face, edit)
        renderer, edits = self._create_renderer(portrait, max_side, refine=False), [edit]
        pixels, detail = renderer.edit_face_texture(renderer.photo.to_rgb(), face, edits)
        posed = pose_face(self.prior, portrait.faces[face], portrait.get_overrides(face), detail, edits)
        pixels = render_view(view, pixels, portrait.faces[face], posed, renderer.create_context())
        return portrait.photo.create_result_image(pixels)

    def label_faces(self, portrait: Portrait, max_side: int | None = None) -> Image.Image:
        """Return the photo with each face's box and index drawn on it."""
        return draw_face_labels(portrait.photo, portrait.faces, validate_max_side(max_side))

    @torch.no_grad()
    def transfer(
        self,
        portrait: Portrait,
        donor: Portrait,
        take: Collection[str] = ("shape", "albedo"),
        amount: float = 1.0,
        face: int = 0,
        donor_face: int = 0,
    ) -> Portrait:
        """Return a portrait in which the attributes `take` of one face are interpolated by `amount` to the donor's.

        Render it with `edit`. Transfers from different donors stack; one of the same attribute replaces the previous.
        """
        take = [take] if isinstance(take, str) else take
        for name in take:
            validate_name("attribute", name, TRANSFER_ATTRIBUTES)
        amount, detail = validate_number("amount", amount, 0, 1), self.detail(portrait, face)
        try:
            self.detail(donor, donor_face)
        except NoFaceError as error:
            raise NoFaceError(f"in the donor's photo, {error}") from None
        if features := [name for name in TRANSFERABLE_FEATURES if name in take]:
            graft = functools.partial(transfer_features, self.models, replace(portrait, overrides={}), face)
            arguments = donor.photo, donor.faces[donor_face], features, amount
            grafted = portrait.cache.results.get_or_compute(graft, *arguments, key=face)
            portrait = replace(grafted, overrides=portrait.overrides)
            detail = self.detail(portrait, face)
        target = portrait.faces[face], portrait.get_overrides(face), detail
        overrides = compute_transfer_overrides(
            self.models.face_encoder, *target, donor, donor_face, take, amount, portrait.cache.results
        )
        if "hair" in take:
            transform = compute_hair_color_transform(
                self.prior, self.models.hair_generator, portrait, face, donor, donor_face, amount
            )
            overrides = replace(overrides, hair_color_transform=transform)
        return replace(portrait, overrides={**portrait.overrides, face: overrides})

    @torch.no_grad()
    def add_reference(
        self, portrait: Portrait, reference: Portrait, face: int = 0, reference_face: int = 0
    ) -> Portrait:
        """Return a portrait whose wide turns and 3D head also use `reference`, a side view of the same person."""
        portrait.get_face(face)
        photo = analyze_reference(self.models.segmentation_network, reference.photo, reference.get_face(reference_face))
        references = {**portrait.references, face: (*portrait.references.get(face, ()), photo)}
        if len(references[face]) > MAX_REFERENCE_COUNT:
            raise EditError(f"a face takes at most {MAX_REFERENCE_COUNT} references")
        return replace(portrait, references=references, cache=PortraitCache(portrait.cache.details))
