"""Fit a head with one shape to every frame of a track."""

import copy
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from mostgan.analysis.face_encoder import FaceEncoder
from mostgan.face import Face
from mostgan.head.fit import Head, LandmarkFitter
from mostgan.head.pose import encode_pose
from mostgan.imaging.crop import CropTransform
from mostgan.networks.model import compute_fit_features
from mostgan.video.boxes import FaceBox
from mostgan.video.landmark_sequence import LandmarkSequence

_SHAPE_FRAME_COUNT = 6
_YAW_WEIGHT_DEGREES = 20  # a frame at this yaw has half the weight of a frontal one


class TrackFitter(LandmarkFitter):
    """Solves for pose and expression. The shape is the mean of free fits to some frames of `runs`."""

    def __init__(self, encoder: FaceEncoder, sequence: LandmarkSequence, runs: Sequence[range]) -> None:
        fitter = encoder.fitter
        vars(self).update(vars(fitter))
        self.sequence = sequence
        frames = [index for run in runs for index in run]
        positions = np.unique(np.linspace(0, len(frames) - 1, _SHAPE_FRAME_COUNT).astype(int))
        heads = [_fit_head(encoder, *sequence.get_smoothed(frames[position])) for position in positions]
        weights = torch.tensor([1 / (1 + (head.angles[0] / _YAW_WEIGHT_DEGREES) ** 2) for head in heads])
        self.shape = weights @ torch.stack([head.shape for head in heads]) / weights.sum()
        # A prior of this one shape, which shares the other tensors, removes the shape from the unknowns.
        self.prior = copy.deepcopy(fitter.prior, {id(tensor): tensor for tensor in fitter.prior.buffers()})
        self.prior.shape_basis = fitter.prior.shape_basis[:0]
        self.prior.mean = torch.tensordot(
            weights / weights.sum(), torch.stack([head.neutral_vertices for head in heads]), 1
        )
        self.mean_landmarks = self.prior.interpolate_at_landmarks(self.prior.mean).double()
        self.landmark_basis = fitter.landmark_basis[..., len(fitter.prior.shape_basis) :].contiguous()

    def snap_to_landmarks(self, head: Head, landmarks: np.ndarray) -> Head:
        return super().snap_to_landmarks(replace(head, shape=self.shape, neutral_vertices=self.prior.mean), landmarks)

    def fit_face(self, frame_index: int, score: float = 1.0) -> Face:
        landmarks, actions = self.sequence.get_smoothed(frame_index)
        fitted_head = self(landmarks, actions)
        head, corrected_landmarks = self.correct_yaw_bias(fitted_head, landmarks)
        if head is not fitted_head:
            head = self.snap_to_landmarks(head, corrected_landmarks)
        x, y, width, height = map(round, FaceBox.from_landmarks(landmarks).bounds)
        return Face((x, y, width, height), score, landmarks, head)


def _fit_head(encoder: FaceEncoder, landmarks: np.ndarray, actions: np.ndarray) -> Head:
    """Return the linear fit, with the shape generator's code (150,) as its shape, like the head of a photo."""
    head = encoder.fitter(landmarks, actions)
    features = compute_fit_features(encoder.prior, head, encode_pose(head, CropTransform.from_landmarks(landmarks)))
    return replace(head, shape=encoder.model.estimate_shape_code(head.shape[None], features[None])[0])
