"""The state of a face in one frame, as one vector of its pose and its expression."""

import torch
from torch import Tensor

from mostgan.core.landmark_indices import EYE_CONTOURS, IRIS_CENTER_INDICES, OPENING_CONTOURS
from mostgan.face import Face
from mostgan.head.prior import HeadPrior

#: The columns of a face state: yaw, pitch and roll in degrees; the 52 actions; and the features, in millimeters.
ANGLES, ACTION_WEIGHTS, FEATURES = slice(0, 3), slice(3, 55), slice(55, 60)
#: The features: the gaps between each pair of lids and between the lips, and the irises' offset to the right and up.
EYE_GAPS, MOUTH_GAP, GAZE_OFFSETS = slice(0, 2), 2, slice(3, 5)


def measure_features(landmarks: Tensor) -> Tensor:
    """Return the features (..., 5) of `landmarks` (..., 478, 3) in head space. They are linear in the landmarks."""
    features = []
    for upper, lower in OPENING_CONTOURS:
        middle = slice(len(upper) // 2 - 1, len(upper) // 2 + 2)
        features.append((landmarks[..., upper[middle], 1] - landmarks[..., lower[middle], 1]).mean(-1))
    corners = landmarks[..., [eye.upper[end] for eye in EYE_CONTOURS for end in (0, -1)], :2].mean(-2)
    irises = landmarks[..., IRIS_CENTER_INDICES, :2].mean(-2)
    return torch.cat([torch.stack(features, -1), irises - corners], -1)


def measure_face_state(face: Face) -> Tensor:
    """Return (60,). The features come from the landmarks, since the fitted actions underestimate them."""
    landmarks_mm = torch.from_numpy(face.landmarks).float() * torch.tensor([1, -1, -1]) / face.head.camera.scale
    features = measure_features(landmarks_mm @ face.head.rotation)
    return torch.cat([torch.tensor(face.head.angles), face.head.expression, features])


def compute_mean_face_state(prior: HeadPrior) -> Tensor:
    """Return the state (60,) of the mean head, facing the camera."""
    return torch.cat([torch.zeros(FEATURES.start), measure_features(prior.interpolate_at_landmarks(prior.mean))])
