"""Bake the bank of facial detail. Give it only synthetic faces, never real people: it stores their eyes, lips and skin.

python -m train.face_bank GENERATED_FACES... [--out weights]
"""

import argparse
import io
import math
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import torch
from PIL import Image

from mostgan import Editor
from mostgan.core import landmark_indices
from mostgan.detail.seams import find_seams
from mostgan.detail.sprites import extract_teeth
from mostgan.exemplars import face_bank
from mostgan.exemplars.face_bank import (
    FACE_BANK_ATLAS_SIZE_PX,
    ISLAND_ROW_COUNT,
    TEETH_SIZE_PX,
    TEETH_SPAN_MM,
    FaceBank,
)
from mostgan.exemplars.image_bank import compress_image, encode_log_values
from mostgan.exemplars.texture_features import measure_roughness, unwrap_face
from mostgan.head.shell import HeadShell
from mostgan.head.texture import stack_geometry_buffers, unwrap_to_atlas
from mostgan.imaging.arrays import smoothstep, to_float32
from mostgan.imaging.crop import HEAD_CROP_SPAN_RADII, CropTransform, warp_array
from mostgan.imaging.filters import blur_array
from mostgan.imaging.inpainting import inpaint_pull_push
from mostgan.imaging.masks import compute_distance_transform
from mostgan.networks.appearance import Appearance
from mostgan.perception.traits import FaceTraits
from train.bank_command import analyze_photos, run_bank_command
from train.datasets.frame_photos import locate_landmarks
from train.datasets.selection import select_diverse_indices

_MAX_YAW_DEGREES = 12.0
_FACE_CORE_REGION = np.s_[118:330, 100:284]  # of the atlas, which hair must not cover
_MIN_CORE_COVERAGE = 0.97
_MIN_COVERAGE_SAMPLE_WEIGHT, _MIN_TEXEL_WEIGHT = 0.1, 0.02
_UPSCALE_FACTOR, _UPSCALED_CROP_SIZE_PX = 3, 576  # so that every texel receives a pixel
_OBSERVED_WEIGHT_RANGE = (0.05, 0.3)
_MIN_SKIN_COVERAGE = 0.8
_DETAIL_INSET_PX = (4, 14)
_JPEG_QUALITY = 88

_CHEEK_LANDMARK_INDEX = 205
_CHEEK_PATCH_SIDE_MM, _CHEEK_PATCH_SIZE_PX = 12, 8
_BITE_STRIP_HALF_WIDTH_PX = 4
_TEETH_COLOR = (225, 212, 195)
_INCISOR_REGION = np.s_[TEETH_SIZE_PX // 2 - 14 : TEETH_SIZE_PX // 2 - 2, 52:92]
_ENAMEL_PERCENTILE = 70
_UPPER_TEETH_REGION = np.s_[TEETH_SIZE_PX // 2 - 22 : TEETH_SIZE_PX // 2, 28:-28]
_TOOTH_GAP_ROWS = slice(4, 14)  # of that region
_MAX_SCORED_TEETH_BRIGHTNESS, _TOOTH_GAP_WEIGHT, _TEETH_ASYMMETRY_WEIGHT = 0.8, 4, 2

_MAX_GLASSES_PROBABILITY = 0.1
_THUMBNAIL_SCALE, _EXPRESSION_SCALE, _ROUGHNESS_WEIGHT = 4, 3, 3  # in the distance between faces
_AGE_WEIGHT, _MASCULINITY_WEIGHT = 1.2, 1.5
_SHADOW_SIGMA_PX = 3
_EVENLY_LIT_FRACTION, _TONE_GROUP_COUNT = 0.625, 9


class AnalyzedFace(NamedTuple):
    roughness: float
    traits: FaceTraits
    shape_code: np.ndarray
    encoded_atlas: bytes | None  # None for a rotated or occluded face
    thumbnail: np.ndarray
    expression_features: np.ndarray
    teeth: np.ndarray | None  # as `FaceBank.teeth`, if both rows are visible


def _unwrap_coverage(shell: HeadShell, appearance: Appearance) -> np.ndarray:
    """Return the face mask of `appearance` in the bank's atlas, as (S, S) from 0 to 1."""
    mask = torch.from_numpy(to_float32(appearance.mask))[None, None]
    buffer = stack_geometry_buffers([shell.render_geometry_buffer(appearance.shell_attributes, len(appearance.mask))])
    atlases = unwrap_to_atlas(mask, buffer.coverage, buffer, FACE_BANK_ATLAS_SIZE_PX // 4)
    coverage, weight = (atlas[0, 0].numpy() for atlas in atlases)
    coverage = inpaint_pull_push(coverage[..., None], weight > _MIN_COVERAGE_SAMPLE_WEIGHT)
    size = (FACE_BANK_ATLAS_SIZE_PX,) * 2
    return cv2.resize(coverage, size) * (cv2.resize(weight, size) > _MIN_TEXEL_WEIGHT)


def _crop_upscaled_face(image: np.ndarray, crop_transform: CropTransform) -> np.ndarray:
    size = [_UPSCALE_FACTOR * side for side in image.shape[1::-1]]
    upscaled = np.array(Image.fromarray(image).resize(size, Image.Resampling.LANCZOS))
    x, y, side_length = (
        _UPSCALE_FACTOR * value for value in (crop_transform.x, crop_transform.y, crop_transform.side_length)
    )
    return CropTransform(x, y, side_length, crop_transform.angle).crop_image(upscaled, _UPSCALED_CROP_SIZE_PX)


def _bake_atlas(shell: HeadShell, image: np.ndarray, appearance: Appearance) -> bytes | None:
    """Return the JPEG atlas of the face's islands and skin detail, or None if its core is occluded."""
    coverage = _unwrap_coverage(shell, appearance)
    if coverage[_FACE_CORE_REGION].mean() < _MIN_CORE_COVERAGE:
        return None
    crop = _crop_upscaled_face(image, appearance.crop_transform)
    log_atlas, weight = unwrap_face(shell, crop, appearance, FACE_BANK_ATLAS_SIZE_PX)
    valid_mask = smoothstep(weight, *_OBSERVED_WEIGHT_RANGE)
    skin_coverage = coverage[ISLAND_ROW_COUNT:]
    valid_skin_mask = valid_mask[ISLAND_ROW_COUNT:] * (skin_coverage > _MIN_SKIN_COVERAGE)
    log_skin = inpaint_pull_push(log_atlas[ISLAND_ROW_COUNT:], valid_skin_mask)
    log_islands = inpaint_pull_push(log_atlas[:ISLAND_ROW_COUNT], valid_mask[:ISLAND_ROW_COUNT])
    log_islands -= face_bank.measure_tone(np.vstack([log_islands, log_skin]))
    detail_mask = smoothstep(compute_distance_transform(skin_coverage < _MIN_SKIN_COVERAGE), *_DETAIL_INSET_PX)
    log_detail = face_bank.extract_detail(log_skin) * detail_mask[..., None]
    return compress_image(encode_log_values(np.vstack([log_islands, log_detail])), _JPEG_QUALITY)


def _bake_teeth(image: np.ndarray, landmarks: np.ndarray, pixels_per_mm: float, angle: float) -> np.ndarray | None:
    """Return the upper teeth as `FaceBank.teeth`, or None unless both rows are visible to show the biting edge."""
    cheek_x, cheek_y, _ = landmarks[_CHEEK_LANDMARK_INDEX]
    cheek_transform = CropTransform(cheek_x, cheek_y, _CHEEK_PATCH_SIDE_MM * pixels_per_mm)
    skin_color = np.median(cheek_transform.crop_image(image, _CHEEK_PATCH_SIZE_PX), (0, 1))
    seams = find_seams(image, landmarks, angle, pixels_per_mm)
    mouth_seam = next((seam for seam in seams if seam.opening == landmark_indices.INNER_LIP_CONTOUR), None)
    if mouth_seam is None:
        return None
    upper, lower = extract_teeth(image, mouth_seam, skin_color, pixels_per_mm)
    if upper is None or lower is None:
        return None
    sprite_size = len(upper.image)
    scale = TEETH_SPAN_MM / TEETH_SIZE_PX * pixels_per_mm * sprite_size / upper.crop_transform.side_length
    center_columns = slice(sprite_size // 2 - _BITE_STRIP_HALF_WIDTH_PX, sprite_size // 2 + _BITE_STRIP_HALF_WIDTH_PX)
    bite_row = upper.image[:, center_columns, 3].mean(1).sum().item()  # the alpha channel's height
    half_span = scale * TEETH_SIZE_PX / 2
    matrix = np.array([[scale, 0, sprite_size / 2 - half_span], [0, scale, bite_row - half_span]])
    teeth = warp_array(upper.image.numpy(), matrix, (TEETH_SIZE_PX,) * 2, border=cv2.BORDER_REPLICATE)
    enamel_color = np.percentile(teeth[_INCISOR_REGION][..., :3], _ENAMEL_PERCENTILE, (0, 1))
    return np.rint(teeth * (*(to_float32(_TEETH_COLOR) / enamel_color), 255)).clip(0, 255).astype(np.uint8)


@torch.no_grad()
def analyze_face(editor: Editor, image: np.ndarray) -> AnalyzedFace | None:
    """Analyze the largest face in `image` (H, W, 3). Return None if there is none."""
    landmarks, actions, presence = locate_landmarks(editor, image)
    if presence < 0.5:
        return None
    face_encoder = editor.models.face_encoder
    head = face_encoder.encode_head(image, landmarks, actions)
    head_transform = CropTransform.from_landmarks(landmarks, HEAD_CROP_SPAN_RADII)
    masks = editor.models.segmentation_network.predict_masks(image, head_transform)
    appearance = face_encoder.encode_appearance(image, head, landmarks, masks)
    is_frontal = abs(head.angles[0]) < _MAX_YAW_DEGREES
    return AnalyzedFace(
        measure_roughness(face_encoder.shell, image, appearance),
        editor.models.trait_network.estimate_traits(image, landmarks),
        head.shape.numpy(),
        _bake_atlas(face_encoder.shell, image, appearance) if is_frontal else None,
        face_bank.make_thumbnail(face_bank.to_log_atlas(appearance.albedo)),
        appearance.expression_features.numpy(),
        _bake_teeth(image, landmarks, head.camera.scale, appearance.crop_transform.angle) if is_frontal else None,
    )


def _score_shadows(encoded_atlas: bytes) -> float:
    """Return the low-frequency and asymmetric contrast of an atlas: hard shadows, which suit no other face."""
    luminance = np.asarray(Image.open(io.BytesIO(encoded_atlas)).convert("L"), np.float32)
    shading = blur_array(luminance[_FACE_CORE_REGION] - 127.5, _SHADOW_SIGMA_PX)
    return float(shading.std() + (shading - shading[:, ::-1]).std())


def _score_teeth(teeth: np.ndarray) -> float:
    """Return a score that is high if `teeth` (S, S, 4) shows a wide and symmetric row, with gaps between teeth."""
    _, green, _, alpha = teeth.transpose(2, 0, 1)
    brightness = (green / 255 * alpha / 255)[_UPPER_TEETH_REGION]
    area = brightness.clip(max=_MAX_SCORED_TEETH_BRIGHTNESS).mean()
    gap_contrast = abs(np.diff(brightness[_TOOTH_GAP_ROWS])).mean()
    asymmetry = abs(brightness - brightness[:, ::-1]).mean()
    return float(area + _TOOTH_GAP_WEIGHT * gap_contrast - _TEETH_ASYMMETRY_WEIGHT * asymmetry)


def _describe_face(face: AnalyzedFace) -> np.ndarray:
    """Return the vector by which diverse faces are selected."""
    thumbnail = face.thumbnail.ravel() / _THUMBNAIL_SCALE
    traits = _AGE_WEIGHT * face.traits.age, _MASCULINITY_WEIGHT * face.traits.masculinity
    return np.r_[thumbnail, face.expression_features / _EXPRESSION_SCALE, _ROUGHNESS_WEIGHT * face.roughness, traits]


def _stack_traits(faces: list[AnalyzedFace]) -> np.ndarray:
    return np.array([(face.traits.age, face.traits.masculinity) for face in faces])


def _regress_shape_on_traits(faces: list[AnalyzedFace]) -> np.ndarray:
    """Return `FaceBank.trait_directions`, at a constant tone and expression."""
    traits = _stack_traits(faces)
    expression_indices = [*face_bank.SMILE_FEATURE_INDICES, face_bank.MOUTH_GAP_INDEX]
    covariates = [(face.thumbnail.mean(), *face.expression_features[expression_indices], 1) for face in faces]
    weights = np.linalg.lstsq(np.c_[traits, covariates], np.stack([face.shape_code for face in faces]))[0]
    return weights[: traits.shape[1]].T


def _select_evenly_lit(faces: list[AnalyzedFace]) -> list[AnalyzedFace]:
    """Return the `faces` with the weakest shadows among those of a similar skin tone. All must have an atlas."""
    shadow_scores = np.array([_score_shadows(face.encoded_atlas) for face in faces if face.encoded_atlas])
    tones = np.stack([face.thumbnail for face in faces]).mean((1, 2, 3))
    indices = []
    for group in np.array_split(tones.argsort(), _TONE_GROUP_COUNT):
        indices += group[shadow_scores[group].argsort()[: math.ceil(_EVENLY_LIT_FRACTION * len(group))]].tolist()
    return [faces[index] for index in sorted(indices)]


def bake_bank(faces: list[AnalyzedFace], candidate_count: int) -> FaceBank:
    """Return a bank of the evenly lit among `candidate_count` diverse `faces` without glasses, and the best teeth."""
    candidates = [
        face for face in faces if face.traits.glasses_probability < _MAX_GLASSES_PROBABILITY and face.encoded_atlas
    ]
    teeth_images = [face.teeth for face in faces if face.teeth is not None]
    if not candidates or not teeth_images:
        raise SystemExit(
            f"of {len(faces)} faces, {len(candidates)} are frontal and without glasses, and {len(teeth_images)} show "
            "both rows of teeth; expected at least 1 of each"
        )
    indices = select_diverse_indices(np.stack([_describe_face(face) for face in candidates]), candidate_count)
    selected = _select_evenly_lit([candidates[index] for index in indices])
    images = [face.encoded_atlas for face in selected if face.encoded_atlas]
    buffers = {
        "thumbnails": [face.thumbnail for face in selected],
        "expression_features": [face.expression_features for face in selected],
        "roughness": [face.roughness for face in selected],
        "traits": _stack_traits(selected),
        "trait_directions": _regress_shape_on_traits(faces),
        "teeth": max(teeth_images, key=_score_teeth),
    }
    bank = FaceBank(len(images), sum(map(len, images)))
    bank.fill_buffers(buffers, images)
    return bank


def _bake_from_arguments(editor: Editor, args: argparse.Namespace) -> tuple[FaceBank, int]:
    faces = [face for face in analyze_photos(editor, args.faces, analyze_face) if face]
    if not faces:
        raise argparse.ArgumentError(None, f"found no face in {', '.join(map(str, args.faces))}")
    return bake_bank(faces, args.count), len(faces)


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("faces", type=Path, nargs="+", help="directories, searched recursively")
    parser.add_argument("--count", type=int, default=480, help="the number of faces before shadowed ones are dropped")
    run_bank_command(parser, FaceBank.name, _bake_from_arguments, argv)


if __name__ == "__main__":
    main()
