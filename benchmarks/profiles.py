"""Compare large rotations with the pose estimator and with the London Set's real side views."""

import itertools
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from benchmarks.context import BenchmarkContext
from benchmarks.evaluators import DETECTION_BOX, Evaluators
from benchmarks.metrics import Metric, compute_mean_score, compute_mean_yaw_error
from mostgan import Edit, Editor, Portrait
from mostgan.bust.build import build_bust
from mostgan.imaging.crop import CropTransform
from mostgan.perception.segmentation import HAIR_MASK_CHANNEL
from train.objectives.perceptual import VggPairFeatures, compute_perceptual_loss, compute_texture_loss

_VIEW_YAWS_DEGREES = {"left_profile": -90, "left_3quarter": -45, "right_3quarter": 45, "right_profile": 90}
_HEAD_CROP_SIZE_PX = 256
_HEAD_CROP_SPAN = 2.4  # in heights of the detected box


def measure_profile_pose_error(context: BenchmarkContext) -> Iterator[Metric]:
    """Reproduce the paper's Table 1. A result without a detected face counts as an error of 90°."""
    yaw_errors = defaultdict(list)
    for path in context.list_photos("ffhq", "casual", "london/neutral_front", max_count=15):
        portrait = context.editor.analyze(path)
        for yaw in range(-90, 91, 15):
            result = np.asarray(context.editor.edit(portrait, Edit(yaw=yaw, absolute=True), max_side=512))
            yaw_errors[yaw].append(abs(context.evaluators.estimate_identity_and_pose(result).yaw - yaw))
    for yaw, errors in yaw_errors.items():
        target = "<= 5" if abs(yaw) <= 60 else "<= 10" if abs(yaw) == 90 else ""
        yield Metric(f"Pose error at {yaw}° (°)", compute_mean_yaw_error(errors), target)


def crop_head(evaluators: Evaluators, image: np.ndarray) -> tuple[Tensor, np.ndarray]:
    """Return a (1, 3, 256, 256) crop that is aligned on the detected box, and the teacher's hair mask for it."""
    detection = evaluators.detect_largest_face(image)
    x, y, width, height = (0, 0, *image.shape[1::-1]) if detection is None else detection[DETECTION_BOX].tolist()
    crop_transform = CropTransform(x + width / 2, y + height / 2, _HEAD_CROP_SPAN * height)
    masks = evaluators.teachers.predict_masks(image, crop_transform, _HEAD_CROP_SIZE_PX)
    hair_mask = masks[..., HAIR_MASK_CHANNEL] * crop_transform.compute_valid_mask(image.shape, _HEAD_CROP_SIZE_PX)
    crop = crop_transform.crop_image(image, _HEAD_CROP_SIZE_PX, float(image[0, 0, 0]))
    return torch.from_numpy(crop).permute(2, 0, 1)[None] / 255, hair_mask > 0.5


def _build_ablations(editor: Editor, portrait: Portrait) -> dict[str, Portrait]:
    """Return copies of `portrait` whose busts use neither, one or both of the networks. The last is the product's."""
    ablated_models = {
        "neither network": editor.bust_models._replace(use_strands=False, side_refiner=None),
        "the hair generator": editor.bust_models._replace(side_refiner=None),
        "both networks": editor.bust_models,
    }
    ablations = {}
    for name, models in ablated_models.items():
        bust = build_bust(models, portrait.photo, portrait.faces[0], editor.detail(portrait))
        ablations[name] = replace(portrait, cache=replace(portrait.cache, busts={0: bust}))
    return ablations


@torch.no_grad()
def measure_side_views(context: BenchmarkContext) -> Iterator[Metric]:
    editor, evaluators = context.editor, context.evaluators
    vgg_features, scores = VggPairFeatures().eval(), defaultdict(list)
    for path in context.list_photos("london/neutral_front"):
        portrait = editor.analyze(path)
        ablations = _build_ablations(editor, portrait)
        front_embedding = evaluators.embed_largest_face(portrait.photo.to_rgb())
        for view_name, yaw in _VIEW_YAWS_DEGREES.items():
            side_portrait = editor.analyze(path.parent.with_name(f"neutral_{view_name}") / path.name)
            real_crop, real_hair_mask = crop_head(evaluators, side_portrait.photo.to_rgb())
            for name, ablation in ablations.items():
                rotated = np.asarray(editor.edit(ablation, Edit(yaw=yaw, absolute=True)))
                rotated_crop, hair_mask = crop_head(evaluators, rotated)
                features = vgg_features(real_crop, rotated_crop)
                perceptual_distance = compute_perceptual_loss(features).item()
                scores[f"VGG-16 distance to the real view, with {name}", ""].append(perceptual_distance)
                scores[f"VGG-16 texture distance, with {name}", ""].append(compute_texture_loss(features).item())

            # `rotated` and `hair_mask` are those of the last ablation, which uses both networks.
            angle, is_three_quarter = f"±{abs(yaw)}°", abs(yaw) == 45
            hair_iou = (real_hair_mask & hair_mask).sum() / max((real_hair_mask | hair_mask).sum(), 1)
            scores[f"Hair mask at {angle}: IoU", ">= 0.70" if is_three_quarter else ">= 0.55"].append(hair_iou)
            scores[f"Real views at {angle}: yaw that we read (°)", ""].append(abs(side_portrait.faces[0].yaw))
            frontalized = np.asarray(editor.edit(side_portrait, Edit(yaw=0, absolute=True)))
            cosine = evaluators.embed_largest_face(frontalized) @ front_embedding
            scores[f"Real views at {angle}, turned to the front: identity", ""].append(cosine)
            if is_three_quarter:
                side_embedding = evaluators.embed_largest_face(side_portrait.photo.to_rgb())
                cosine = evaluators.embed_largest_face(rotated) @ side_embedding
                scores[f"Turned to {angle}: identity against the real view", ">= 0.58"].append(cosine)
                scores["The front photo: identity against that view", ""].append(front_embedding @ side_embedding)
    for (name, target), values in scores.items():
        yield Metric(name, compute_mean_score(values), target)


def measure_yaw_continuity(context: BenchmarkContext) -> Iterator[Metric]:
    """Sweep the yaw in 1° steps. A discontinuity is a step that changes the image far more than its neighbors do."""
    editor = context.editor
    neighbor_ratios, median_ratios = [], []
    for path in context.list_photos("casual", "london/neutral_front", max_count=3):
        portrait = editor.analyze(path)
        frames = (np.asarray(editor.edit(portrait, Edit(yaw=yaw), max_side=320), float) for yaw in range(-90, 91))
        differences = np.array([abs(current - previous).mean() for previous, current in itertools.pairwise(frames)])
        neighbor_ratios.append((2 * differences[1:-1] / (differences[:-2] + differences[2:])).max())
        median_ratios.append(differences.max() / np.median(differences))
    yield Metric("Sweep in 1° steps: the largest step over its two neighbors", np.max(neighbor_ratios))
    yield Metric("Sweep in 1° steps: the largest step over the median step", np.max(median_ratios))
