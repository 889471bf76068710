"""Distill MediaPipe's landmarks and expression scores into `LandmarkNetwork`."""

from typing import ClassVar, NamedTuple

import cv2
import numpy as np
import scipy.linalg
import scipy.optimize
import scipy.spatial
import torch
from torch.nn import functional

from mostgan.core import landmark_indices
from mostgan.core.actions import MIRRORED_ACTION_INDICES
from mostgan.imaging.crop import CropTransform
from mostgan.perception.landmarks import LandmarkNetwork
from mostgan.perception.preprocessing import preprocess_images
from train.batch import Batch, denormalize_images
from train.datasets.augmentation import (
    add_hard_light,
    augment_colors,
    darken_image,
    jitter_crop_transform,
    mask_random_borders,
    reduce_resolution,
)
from train.datasets.face_candidates import CandidateCrop, list_faces, mine_hard_negatives
from train.datasets.occluders import OccluderSampler
from train.datasets.prepared import PreparedDataset, read_image
from train.stage import Preset, Stage, StageContext, StageOutput

EYE_AND_LIP_INDICES = [
    index
    for contour in (*landmark_indices.OPENING_CONTOURS, landmark_indices.OUTER_LIP_CONTOUR)
    for index in contour.loop
]
_FINE_LANDMARK_INDICES = EYE_AND_LIP_INDICES + sum(landmark_indices.IRIS_INDICES, [])
_FINE_LANDMARK_WEIGHT = 2.5
_CROP_CENTER = np.array([0.5, 0.5, 0], np.float32)

# Rotated heads and strong expressions are rare, so they are oversampled.
_EYE_CORNER_DISTANCE = 0.45  # in crop sides
_YAW_SAMPLING_WEIGHT = 1.5
_EXPRESSION_SAMPLING_WEIGHT = 0.5
_MAX_EXPRESSION_RARITY = 4  # relative to the mean

_MAX_ANCHOR_FIT_FACE_COUNT = 3000
_ANCHOR_NOISE_STD = 0.0015  # in crop sides

_CANDIDATE_PROBABILITY = 0.3  # of an example without landmarks: a hard negative or a small face
_HARD_NEGATIVE_PROBABILITY = 0.28  # the part of that which is a hard negative
_FIRST_PASS_PROBABILITY = 0.3
# Standard deviations of the shift in sides, the log scale and the angle in degrees.
_CANDIDATE_JITTER_STDS = (0.05, 0.12, 14)
_FIRST_PASS_JITTER_STDS = (0.06, 0.13, 18)  # the crop comes from a detector's box
_SECOND_PASS_JITTER_STDS = (0.02, 0.04, 4)  # the crop comes from the first pass's landmarks
_MIN_CONFIDENT_TEACHER_SCORE = 0.5
_UNCERTAIN_LABEL_CONFIDENCE = 0.4
_LOW_RESOLUTION_PROBABILITY = 0.16  # most hard negatives are small, and blur must not identify them
_LOW_RESOLUTION_RANGE_PX = (20, 56)
_LOW_RESOLUTION_CONFIDENCE = 0.4
_MAX_MASKED_BORDER_FRACTION = 0.3
_OCCLUSION_PROBABILITY, _OCCLUDED_CONFIDENCE = 0.2, 0.5
_SKIN_TINT_PROBABILITY = 0.25  # of a hard negative
_HARD_LIGHT_PROBABILITY, _DARK_PROBABILITY = 0.12, 0.04

_POSITION_LOSS_WEIGHT = 100
_AXIS_WEIGHTS = (1, 1, 0.4)  # of x, y and depth
_ACTION_LOSS_WEIGHT = 5
_PRESENCE_LOSS_WEIGHT = 2
_PREVIEW_SIZE_PX = 256


class LandmarkExample(NamedTuple):
    image: np.ndarray  # (S, S, 3) uint8
    landmarks: np.ndarray  # (478, 3) in crop sides, from the crop's center
    actions: np.ndarray  # (52,)
    confidence: float  # the loss weight of `landmarks` and `actions`
    presence: float  # 1 if `image` shows a face, else 0


def _compute_sampling_probabilities(landmarks: np.ndarray, actions: np.ndarray) -> np.ndarray:
    """Return the probabilities (N,) of faces with normalized `landmarks` (N, 478, 3) and `actions` (N, 52)."""
    right, left = landmark_indices.EYE_CORNER_INDICES
    yaw_sines = np.abs(landmarks[:, left, 2] - landmarks[:, right, 2]) / _EYE_CORNER_DISTANCE
    squared_distances = ((actions - actions.mean(0)) ** 2).sum(1)
    rarity = (squared_distances / (squared_distances.mean() + 1e-6)).clip(max=_MAX_EXPRESSION_RARITY)
    weights = 1 + _YAW_SAMPLING_WEIGHT * yaw_sines**2 + _EXPRESSION_SAMPLING_WEIGHT * rarity
    return weights.astype(float) / weights.sum(dtype=float)


class LandmarkStage(Stage[LandmarkNetwork]):
    name = "landmarks"
    network_class = LandmarkNetwork
    presets: ClassVar = {
        "compact": Preset(
            {"blocks": [1, 2, 2], "widths": [96, 96], "anchor_count": 112, "size": 128},
            images=290_000,
            batch=32,
            rate=2e-3,
        ),
        "smoke": Preset(
            {"blocks": [1, 1, 1], "widths": [16, 16], "anchor_count": 8, "size": 64},
            images=48,
            batch=4,
            rate=2e-3,
            pretrained=False,
        ),
    }

    def __init__(self, dataset: PreparedDataset, network: LandmarkNetwork, context: StageContext) -> None:
        super().__init__(dataset, network, context)
        faces = dataset.faces
        crop_landmarks = [CropTransform.from_landmarks(face.landmarks).map_to_crop(face.landmarks, 1) for face in faces]
        self.normalized_landmarks = np.stack(crop_landmarks) - _CROP_CENTER
        actions = np.stack([face.actions for face in faces])
        self.probabilities = _compute_sampling_probabilities(self.normalized_landmarks, actions)
        self.occluder_sampler = OccluderSampler(dataset)
        self.small_faces = list_faces(dataset.scenes)
        self.hard_negatives = mine_hard_negatives(dataset, self.weights_directory)
        self.landmark_weights = torch.ones(landmark_indices.LANDMARK_COUNT, 1)
        self.landmark_weights[_FINE_LANDMARK_INDICES] = _FINE_LANDMARK_WEIGHT

    def initialize_network(self) -> None:
        mean = self.normalized_landmarks.mean(0)
        distances = scipy.spatial.distance.cdist(mean, mean * (-1, 1, 1), "sqeuclidean")
        self.network.mirror_indices[:] = torch.from_numpy(scipy.optimize.linear_sum_assignment(distances)[1])
        # Pivoted QR selects the landmarks that best predict the others, and ridge regression gives their weights.
        landmarks = self.normalized_landmarks[:_MAX_ANCHOR_FIT_FACE_COUNT]
        coordinates = landmarks.transpose(0, 2, 1).reshape(-1, landmark_indices.LANDMARK_COUNT).astype(float)
        anchor_count = len(self.network.anchor_indices)
        _, pivots = scipy.linalg.qr(coordinates * self.landmark_weights.numpy().T, mode="r", pivoting=True)
        anchor_indices = pivots[:anchor_count]
        coordinates -= coordinates[:, anchor_indices].mean(1, keepdims=True)
        anchors = coordinates[:, anchor_indices]
        ridge = _ANCHOR_NOISE_STD**2 * len(coordinates) * np.eye(anchor_count)
        anchor_weights = np.linalg.solve(anchors.T @ anchors + ridge, anchors.T @ coordinates).T
        self.network.anchor_indices[:] = torch.from_numpy(anchor_indices)
        self.network.anchor_weights[:] = torch.from_numpy(anchor_weights)

    def _sample_candidate(
        self, candidates: list[CandidateCrop], presence: float, rng: np.random.Generator
    ) -> LandmarkExample:
        """Return an example whose only label is `presence`. Its landmarks and actions are placeholders."""
        candidate = candidates[rng.integers(len(candidates))]
        crop = jitter_crop_transform(candidate.crop_transform, rng, *_CANDIDATE_JITTER_STDS)
        image = crop.crop_image(candidate.photo.read_pixels(), self.network.input_size)
        if not presence and rng.random() < _SKIN_TINT_PROBABILITY:
            image = self.occluder_sampler.tint_as_skin(image, rng)
        if rng.random() < _OCCLUSION_PROBABILITY:
            size = len(image)
            self.occluder_sampler.add_faceless_occluder(image, CropTransform(size / 2, size / 2, size), rng)
        return LandmarkExample(image, self.normalized_landmarks[0], self.dataset.faces[0].actions, 0.0, presence)

    def _sample_example(self, rng: np.random.Generator) -> LandmarkExample:
        selector = rng.random()
        if selector < _HARD_NEGATIVE_PROBABILITY and self.hard_negatives:
            return self._sample_candidate(self.hard_negatives, 0.0, rng)
        if _HARD_NEGATIVE_PROBABILITY <= selector < _CANDIDATE_PROBABILITY and self.small_faces:
            return self._sample_candidate(self.small_faces, 1.0, rng)
        face = self.dataset.faces[rng.choice(len(self.probabilities), p=self.probabilities)]
        jitter_stds = _FIRST_PASS_JITTER_STDS if rng.random() < _FIRST_PASS_PROBABILITY else _SECOND_PASS_JITTER_STDS
        crop = jitter_crop_transform(CropTransform.from_landmarks(face.landmarks), rng, *jitter_stds)
        image = crop.crop_image(read_image(face.path), self.network.input_size)
        confidence = 1.0 if face.score > _MIN_CONFIDENT_TEACHER_SCORE else _UNCERTAIN_LABEL_CONFIDENCE
        if rng.random() < _OCCLUSION_PROBABILITY:
            self.occluder_sampler.add_occluder(image, crop.map_to_crop(face.landmarks, len(image)), rng)
            confidence *= _OCCLUDED_CONFIDENCE
        if rng.random() < _LOW_RESOLUTION_PROBABILITY:
            image = reduce_resolution(image, int(rng.uniform(*_LOW_RESOLUTION_RANGE_PX)), rng)
            confidence *= _LOW_RESOLUTION_CONFIDENCE
        return LandmarkExample(image, crop.map_to_crop(face.landmarks, 1) - _CROP_CENTER, face.actions, confidence, 1.0)

    def _augment_example(self, example: LandmarkExample, rng: np.random.Generator) -> LandmarkExample:
        image = add_hard_light(example.image, rng) if rng.random() < _HARD_LIGHT_PROBABILITY else example.image
        image = augment_colors(image, rng)
        if rng.random() < _DARK_PROBABILITY:
            image = darken_image(image, rng)
        mask_random_borders(image, rng, _MAX_MASKED_BORDER_FRACTION)
        if rng.random() < 0.5:
            return example._replace(
                image=image[:, ::-1],
                landmarks=example.landmarks[self.network.mirror_indices.cpu().numpy()] * (-1, 1, 1),
                actions=example.actions[MIRRORED_ACTION_INDICES],
            )
        return example._replace(image=image)

    def sample_batch(self, rng: np.random.Generator, batch_size: int) -> Batch:
        examples = [self._augment_example(self._sample_example(rng), rng) for _ in range(batch_size)]
        images, *columns = zip(*examples, strict=True)
        labels = (torch.tensor(np.array(column), dtype=torch.float32) for column in columns)
        return {"images": preprocess_images(images), **dict(zip(LandmarkExample._fields[1:], labels, strict=True))}

    def compute_losses(self, network: LandmarkNetwork, batch: Batch) -> StageOutput:
        landmarks, anchors, action_logits, presence_logits = network(batch["images"])
        targets, confidence = batch["landmarks"], batch["confidence"][:, None]
        weights = _POSITION_LOSS_WEIGHT * confidence[..., None] * landmarks.new_tensor(_AXIS_WEIGHTS)
        action_loss = functional.binary_cross_entropy_with_logits(action_logits, batch["actions"], confidence)
        presence_loss = functional.binary_cross_entropy_with_logits(presence_logits, batch["presence"])
        losses = {
            "points": ((landmarks - targets).abs() * weights * self.landmark_weights.to(landmarks)).mean(),
            "anchors": ((anchors - targets[:, self.network.anchor_indices]).abs() * weights).mean() / 2,
            "actions": _ACTION_LOSS_WEIGHT * action_loss,
            "presence": _PRESENCE_LOSS_WEIGHT * presence_loss,
        }
        return StageOutput(losses)

    def render_preview_images(self, network: LandmarkNetwork, batch: Batch) -> list[np.ndarray]:
        tiles = [cv2.resize(image, (_PREVIEW_SIZE_PX,) * 2) for image in denormalize_images(batch["images"])]
        for tile, landmarks in zip(tiles, network(batch["images"])[0].cpu().numpy(), strict=True):
            x, y = ((landmarks[:, :2] + 0.5) * _PREVIEW_SIZE_PX).astype(int).clip(0, _PREVIEW_SIZE_PX - 1).T
            tile[y, x] = 0, 255, 0
        return tiles
