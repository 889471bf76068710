"""Fit the prior's pose, shape and expression to 3D landmarks, by Gauss-Newton."""

import functools
from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch import Tensor

from mostgan.core import landmark_indices
from mostgan.core.actions import ACTIONS
from mostgan.head.prior import HeadPart, HeadPrior
from mostgan.render.camera import CAMERA_DISTANCE_MM, Camera
from mostgan.render.interpolate import vertex_normals
from mostgan.render.rotation import euler_angles_to_matrix, matrix_to_euler_angles

_GAUSS_NEWTON_ITERATIONS = 4
_RIGID_PARAMETER_COUNT = 7  # a rotation vector, a translation and a log scale
_LANDMARK_SIGMA_MM = 2.0  # large, since the errors of adjacent landmarks are correlated
_DEPTH_WEIGHT = 0.2  # the landmarks' depth is inferred, and x and y are measured
_FACE_OVAL_WEIGHT = 0.7
_OPENING_CONTOUR_WEIGHT = 1.3
_BACK_FACING_WEIGHT = 0.25
_FACING_SHARPNESS = 6  # scales the z of a normal before a sigmoid
_ROBUST_LOSS_SCALE_MM = 8

_ACTIVE_SET_ITERATIONS = 3
_ACTIVE_SET_PENALTY = 1e7
_SQUINT_AND_BROW_BASELINE = 0.45  # the scores of a neutral face
_DEFAULT_BASELINE = 0.12
_SCORE_GAIN = 0.65
_MIN_ACTION_SIGMA = 0.02
_RELATIVE_ACTION_SIGMA = 0.15
_OBSERVABLE_ACTION_SIGMA = 0.08  # added for the actions that landmarks determine

_SNAP_RADIUS_MM = 7.0
_SNAP_DEPTH_WEIGHT = 0.8
_SNAP_FACING_BIAS = 2
_SNAP_REGULARIZATION = 0.02

# The landmarks' teacher underestimates yaw in side views. The true yaws are those of the London training views.
_ESTIMATED_YAW_DEGREES = (0, 12, 38, 50, 65, 90)
_TRUE_YAW_DEGREES = (0, 12, 44, 62, 85, 100)
_FAR_SIDE_BLEND_DEGREES = 6  # the range of the yaw correction over which the mesh replaces the far landmarks
_NEAR_SIDE_FADE_MM = 4
_NEAR_SIDE_BIAS = 1.5


@dataclass(frozen=True, eq=False)
class Head:
    """A fitted head. Its mesh is `neutral_vertices` plus the prior's offsets for `expression`."""

    shape: Tensor  # the shape generator's code (150,), or from `LandmarkFitter` alone, the linear coefficients (S,)
    expression: Tensor  # (52,) non-negative
    rotation: Tensor  # (3, 3) from head space to camera space
    camera: Camera
    neutral_vertices: Tensor  # (V, 3) in head space, with the correction that snaps the mesh to the landmarks
    landmark_error_mm: float = 0.0  # the median distance to the landmarks before that correction

    @functools.cached_property
    def angles(self) -> tuple[float, float, float]:
        """Yaw, pitch and roll in degrees."""
        yaw, pitch, roll = matrix_to_euler_angles(self.rotation).tolist()
        return yaw, pitch, roll

    def compute_expressed_vertices(self, prior: HeadPrior) -> Tensor:
        """Return the (V, 3) vertices in head space: `neutral_vertices` plus the offsets for `expression`."""
        return self.neutral_vertices + prior.compute_expression_offsets(self.expression)

    def compute_posed_vertices(self, prior: HeadPrior) -> Tensor:
        """Return the (V, 3) expressed vertices in camera space."""
        return self.compute_expressed_vertices(prior) @ self.rotation.T


class LandmarkFitter:
    """The solver that fits a `Head` to L = 478 landmarks."""

    def __init__(self, prior: HeadPrior) -> None:
        self.prior = prior
        self.mean_landmarks = prior.interpolate_at_landmarks(prior.mean).double()  # (L, 3)
        basis = prior.interpolate_at_landmarks(torch.cat([prior.shape_basis, prior.blendshapes]))
        self.landmark_basis = basis.permute(1, 2, 0).contiguous()  # (L, 3, S + 52)
        normals = vertex_normals(prior.mean, prior.triangles.long())
        self.landmark_normals = prior.interpolate_at_landmarks(normals).double()
        self.landmark_weights = torch.ones(landmark_indices.LANDMARK_COUNT, dtype=torch.float64)
        self.landmark_weights[landmark_indices.FACE_OVAL_INDICES] = _FACE_OVAL_WEIGHT
        for opening in landmark_indices.OPENING_CONTOURS:
            self.landmark_weights[opening.loop] = _OPENING_CONTOUR_WEIGHT
        self.rbf_weights = _compute_snap_weights(prior, self.mean_landmarks.float())

    def __call__(self, landmarks: np.ndarray, scores: np.ndarray) -> Head:
        """Fit a head to `landmarks` (478, 3) in pixels. `scores` (52,) are the network's estimate of the actions."""
        shape_count = len(self.prior.shape_basis)
        targets = torch.from_numpy(landmarks).double() * torch.tensor([1, -1, -1])
        rotation, scale, origin = self._estimate_similarity_transform(targets)
        action_mean, action_sigma = _compute_expression_prior(torch.from_numpy(scores).double())
        prior_mean = torch.cat([torch.zeros(shape_count), action_mean])
        prior_precision = torch.cat([torch.ones(shape_count), action_sigma**-2])
        coefficients = prior_mean.clone()
        for _ in range(_GAUSS_NEWTON_ITERATIONS):
            hessian, rhs = self._build_normal_equations((targets - origin) / scale, rotation, coefficients)
            hessian.diagonal()[_RIGID_PARAMETER_COUNT:] += prior_precision
            rhs[_RIGID_PARAMETER_COUNT:] += prior_precision * (prior_mean - coefficients)
            step = _solve_nonnegative_step(hessian, rhs, coefficients[shape_count:])
            rotation_step, origin_step, log_scale_step, coefficient_step = step.split([3, 3, 1, len(coefficients)])
            rotation = torch.from_numpy(Rotation.from_rotvec(rotation_step.numpy()).as_matrix()) @ rotation
            origin = origin + scale * origin_step
            scale = scale * log_scale_step.exp().item()
            coefficients = coefficients + coefficient_step

        camera = Camera(origin[0].item(), -origin[1].item(), scale)
        shape = coefficients[:shape_count].float()
        expression = coefficients[shape_count:].float().clamp(min=0)
        return self.snap_to_landmarks(Head(shape, expression, rotation.float(), camera, self.prior(shape)), landmarks)

    def snap_to_landmarks(self, head: Head, landmarks: np.ndarray) -> Head:
        """Return `head` with a small smooth correction that moves its mesh onto `landmarks` (478, 3)."""
        camera = head.camera
        targets = torch.from_numpy(landmarks)
        posed = self.prior.interpolate_at_landmarks(head.compute_posed_vertices(self.prior))
        error_mm = (camera.unproject_pixels(targets[:, :2], posed[:, 2]) - posed).norm(dim=1).median().item()
        z_residuals = -targets[:, 2] / camera.scale - posed[:, 2]
        target_z = posed[:, 2] + _SNAP_DEPTH_WEIGHT * (z_residuals - z_residuals.median())
        residuals = camera.unproject_pixels(targets[:, :2], target_z) - posed
        facing = self.landmark_normals.float() @ head.rotation[2]
        weights = torch.sigmoid(_FACING_SHARPNESS * facing + _SNAP_FACING_BIAS)[:, None]
        correction = self.rbf_weights @ (residuals * weights) / (self.rbf_weights @ weights + _SNAP_REGULARIZATION)
        neutral_vertices = head.neutral_vertices + correction @ head.rotation
        return replace(head, neutral_vertices=neutral_vertices, landmark_error_mm=error_mm)

    def correct_yaw_bias(self, head: Head, landmarks: np.ndarray) -> tuple[Head, np.ndarray]:
        """Return `head` at its true yaw, aligned to the near `landmarks`, and landmarks whose far side matches it."""
        yaw, pitch, roll = head.angles
        correction = float(np.interp(abs(yaw), _ESTIMATED_YAW_DEGREES, _TRUE_YAW_DEGREES)) - abs(yaw)
        if correction < 1e-3:
            return head, landmarks
        angles = torch.tensor([yaw + np.copysign(correction, yaw), pitch, roll]).float()
        head = replace(head, rotation=euler_angles_to_matrix(angles))
        far_side_mm = float(np.sign(yaw)) * self.mean_landmarks[:, :1].float()
        near_weights = torch.sigmoid(_NEAR_SIDE_BIAS - far_side_mm / _NEAR_SIDE_FADE_MM).numpy()

        posed = self.prior.interpolate_at_landmarks(head.compute_posed_vertices(self.prior))
        projected = head.camera.project(posed).numpy()
        source_center = np.average(projected[:, :2], 0, near_weights[:, 0])
        target_center = np.average(landmarks[:, :2], 0, near_weights[:, 0])
        source_offsets = projected[:, :2] - source_center
        scale = float((near_weights * source_offsets * (landmarks[:, :2] - target_center)).sum())
        scale /= float((near_weights * source_offsets**2).sum())
        x, y = (target_center + scale * ((head.camera.x, head.camera.y) - source_center)).tolist()
        head = replace(head, camera=Camera(x, y, scale * head.camera.scale))

        aligned = np.column_stack([target_center + scale * source_offsets, projected[:, 2] * head.camera.scale])
        aligned[:, 2] += (landmarks - aligned)[:, 2].mean()
        blend = float(np.clip(correction / _FAR_SIDE_BLEND_DEGREES - 0.5, 0, 1))
        return head, (landmarks + blend * (1 - near_weights * (1, 1, 0)) * (aligned - landmarks)).astype(np.float32)

    def _estimate_similarity_transform(self, targets: Tensor) -> tuple[Tensor, float, Tensor]:
        """Return the rotation, scale and origin that best align the mean landmarks to `targets` (L, 3)."""
        source_offsets = self.mean_landmarks - self.mean_landmarks.mean(0)
        target_offsets = targets - targets.mean(0)
        alignment = Rotation.align_vectors(target_offsets.numpy(), source_offsets.numpy())[0]
        rotation = torch.from_numpy(alignment.as_matrix())
        scale = (target_offsets.norm() / source_offsets.norm()).item()
        return rotation, scale, targets.mean(0) - scale * rotation @ self.mean_landmarks.mean(0)

    def _build_normal_equations(
        self, targets_mm: Tensor, rotation: Tensor, coefficients: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the matrix and right-hand side of the data term for `targets_mm` (L, 3), relative to the origin.

        The unknowns are the steps of the rigid parameters, then those of `coefficients` (S + 52,).
        """
        posed = (self.mean_landmarks + self.landmark_basis @ coefficients.float()) @ rotation.T
        perspective_scale = (CAMERA_DISTANCE_MM / (CAMERA_DISTANCE_MM - posed[:, 2:])).expand(-1, 3).clone()
        perspective_scale[:, 2] = 1
        residuals = targets_mm / perspective_scale - posed

        facing = torch.sigmoid(_FACING_SHARPNESS * (self.landmark_normals @ rotation[2]))
        visibility = _BACK_FACING_WEIGHT + (1 - _BACK_FACING_WEIGHT) * facing
        outlier_scale = (1 + (residuals[:, :2].norm(dim=1) / _ROBUST_LOSS_SCALE_MM) ** 2) ** 0.5
        confidence = self.landmark_weights * visibility / outlier_scale
        row_weights = (confidence[:, None] * torch.tensor([1, 1, _DEPTH_WEIGHT]) / _LANDMARK_SIGMA_MM).flatten().float()

        axes = torch.eye(3).double().expand(len(posed), 3, 3)
        rotation_jacobian = torch.linalg.cross(axes, posed[:, :, None].expand(-1, -1, 3), dim=1)
        rigid_jacobian = torch.cat([rotation_jacobian, axes, posed[:, :, None]], 2).float()
        jacobian = torch.cat([rigid_jacobian, rotation.float() @ self.landmark_basis], 2)
        jacobian = jacobian.flatten(0, 1) * row_weights[:, None]
        return (jacobian.T @ jacobian).double(), (jacobian.T @ (residuals.flatten().float() * row_weights)).double()


def _compute_snap_weights(prior: HeadPrior, mean_landmarks: Tensor) -> Tensor:
    """Return the (V, L) influence of each landmark on each vertex.

    Skin moves with the landmarks near it. Tongue and teeth stay rigid, so they move with the whole upper lip.
    """
    distances = torch.cdist(prior.mean, mean_landmarks) / _SNAP_RADIUS_MM
    weights = torch.exp(-0.5 * distances.square().clamp(max=60))
    upper_lip_weights = torch.zeros(landmark_indices.LANDMARK_COUNT)
    upper_lip_weights[landmark_indices.OUTER_LIP_CONTOUR.upper] = 1
    weights[prior.part_labels >= HeadPart.TONGUE] = upper_lip_weights
    return weights


def _compute_expression_prior(scores: Tensor) -> tuple[Tensor, Tensor]:
    """Return each action's mean and standard deviation, given the network's `scores` (52,).

    Landmarks alone cannot distinguish a smile from a wide mouth, but the scores can. On neutral faces they are
    well above zero, most of all around the eyes, and that baseline belongs to the shape.
    """
    baseline = torch.tensor(
        [
            _SQUINT_AND_BROW_BASELINE if name.startswith(("eye_squint", "brow")) else _DEFAULT_BASELINE
            for name in ACTIONS
        ]
    )
    mean = _SCORE_GAIN * (scores - baseline).clamp(min=0) / (1 - baseline)
    is_observable = torch.tensor(
        [name.startswith(("eye_look", "jaw_open", "mouth_upper", "mouth_lower")) for name in ACTIONS]
    )
    return mean, _MIN_ACTION_SIGMA + _RELATIVE_ACTION_SIGMA * mean + _OBSERVABLE_ACTION_SIGMA * is_observable


def _solve_nonnegative_step(hessian: Tensor, rhs: Tensor, actions: Tensor) -> Tensor:
    """Solve the normal equations, constraining to zero the `actions` (the last unknowns) that would be negative."""
    penalties = torch.zeros_like(actions)
    action_count = len(actions)
    for _ in range(_ACTIVE_SET_ITERATIONS):
        penalized_hessian = hessian.clone()
        penalized_hessian.diagonal()[-action_count:] += penalties
        penalized_rhs = rhs.clone()
        penalized_rhs[-action_count:] -= penalties * actions
        step = torch.linalg.solve(penalized_hessian, penalized_rhs)
        penalties = torch.where(actions + step[-action_count:] < 0, _ACTIVE_SET_PENALTY, penalties)
    return step
