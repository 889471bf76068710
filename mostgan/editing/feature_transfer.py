"""Return a portrait with other eyes or another mouth. They change its photo and its fit, so any edit applies on top."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mostgan.analysis.models import Models
from mostgan.core.errors import EditError
from mostgan.detail.occluder_layer import hide_occluders
from mostgan.editing.texture.accessories import segment_accessories
from mostgan.editing.texture.feature_graft import (
    EYE_FEATURES,
    MOUTH_FEATURE,
    FacialFeature,
    FeatureSource,
    KeptMask,
    graft_feature,
    project_to_pose,
)
from mostgan.face import Face
from mostgan.imaging.crop import CropTransform
from mostgan.io.image import Photo
from mostgan.portrait import Portrait, PortraitCache

TRANSFERABLE_FEATURES = {"eyes": EYE_FEATURES, "mouth": (MOUTH_FEATURE,)}
MAX_VIEW_DIFFERENCE_DEGREES = 30


def transfer_features(
    models: Models, portrait: Portrait, face_index: int, donor_photo: Photo, donor_face: Face, names: Sequence[str],
    amount: float,
) -> Portrait:  # fmt: skip
    """`names` are keys of `TRANSFERABLE_FEATURES`. The cache of `portrait` must hold the face's detail."""
    face = portrait.faces[face_index]
    degrees = float((face.head.rotation[2] @ donor_face.head.rotation[2]).clamp(-1, 1).arccos().rad2deg())
    if degrees > MAX_VIEW_DIFFERENCE_DEGREES:
        raise EditError(
            f"the donor is seen from {degrees:.0f} degrees away, and {' and '.join(names)} can be taken from at most "
            f"{MAX_VIEW_DIFFERENCE_DEGREES}: choose a photo with a more similar pose"
        )
    posed_landmarks = project_to_pose(models.prior, donor_face, face.head.rotation)
    source = FeatureSource(donor_photo.to_rgb(), donor_face.landmarks[:, :2], posed_landmarks)
    grafts = [(feature, source) for name in names for feature in TRANSFERABLE_FEATURES[name]]
    return apply_grafts(models, portrait, face_index, grafts, amount)


def apply_grafts(
    models: Models, portrait: Portrait, face_index: int, grafts: Sequence[tuple[FacialFeature, FeatureSource]],
    amount: float = 1.0,
) -> Portrait:  # fmt: skip
    """Return `portrait` with `grafts` on one face, which is fitted again."""
    face, pixels = portrait.faces[face_index], portrait.photo.pixels.copy()
    landmarks = face.landmarks[:, :2]
    detail = portrait.cache.details[face_index]
    frame_mask = segment_accessories(models, pixels, 1, face.landmarks, detail).frames
    kept = KeptMask(detail.appearance.crop_transform, frame_mask)
    with hide_occluders(pixels, detail.front_layer):
        for feature, source in grafts:
            landmarks = graft_feature(pixels, landmarks, face.head.camera.scale, feature, source, amount, kept)
    if np.array_equal(pixels, portrait.photo.pixels):
        return portrait
    photo = replace(portrait.photo, pixels=pixels)
    crop_transform = CropTransform.from_landmarks(np.c_[landmarks, face.landmarks[:, 2]])
    (prediction,) = models.landmark_network.predict_in_crops([photo.to_rgb()], [crop_transform])
    head = models.face_encoder.encode_head(photo.to_rgb(), prediction.landmarks, prediction.actions)
    faces = list(portrait.faces)
    faces[face_index] = replace(face, landmarks=prediction.landmarks, head=head)
    details = {index: other for index, other in portrait.cache.details.items() if index != face_index}
    return replace(portrait, photo=photo, faces=tuple(faces), cache=PortraitCache(details))
