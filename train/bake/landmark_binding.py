"""Locate each landmark on the mesh, by running the landmark teacher on rendered heads."""

import cv2
import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from scipy.spatial import KDTree
from torch import Tensor

from mostgan.core.actions import ACTIONS
from mostgan.core.landmark_indices import INNER_LIP_CONTOUR, IRIS_INDICES, LANDMARK_COUNT
from mostgan.head.prior import HeadPart, HeadPrior
from mostgan.imaging.crop import CropTransform
from mostgan.render.camera import Camera, direction
from mostgan.render.interpolate import fragments, vertex_normals
from mostgan.render.rotation import euler_angles_to_matrix
from train.datasets.teachers import TeacherModels

_RENDER_SIZE_PX = 512
_RENDER_SHAPE = (_RENDER_SIZE_PX, _RENDER_SIZE_PX)
_CAMERA = Camera(_RENDER_SIZE_PX / 2, _RENDER_SIZE_PX / 2, 1.6)
_INITIAL_CROP_SIDE_MM = 210
_RENDER_BLUR_SIGMA_PX = 0.8
_BACKGROUND_LEVEL = 0.35
_AMBIENT_INTENSITY, _DIFFUSE_INTENSITY = 0.45, 0.6
_LIGHT_DIRECTION_DEGREES = (0, 20)
_BROW_APEX_X_MM, _BROW_APEX_Y_MM, _BROW_CURVATURE_PER_MM = 36, 47, 0.012
_BROW_CENTER_X_MM, _BROW_HALF_LENGTH_MM, _BROW_HALF_THICKNESS_MM = 33, 22, 3.5
_MIN_BROW_Z_MM = 50
_BROW_OPACITY = 0.7
_SHAPE_STD = 0.5
_ROTATION_STD_DEGREES = (3, 4, 2)  # yaw, pitch and roll
_JAW_OPEN_INDEX = ACTIONS.index("jaw_open")
_JAW_OPEN_AMOUNT = 0.2  # separates the two lips
_MIN_SKIN_Z_MM = 5  # or a ray through the mouth would hit the nape
_LIP_RADIUS_MM = 10
_BARYCENTRIC_STEP_COUNT = 8
_IRIS_LANDMARK_INDICES = [index for iris in IRIS_INDICES for index in iris]


def _compute_brow_mask(points: Tensor) -> Tensor:
    """Return (N,) from 0 to 1 for `points` (N, 3) on the mean head."""
    x, y, z = points.T
    arch_distance = y - _BROW_APEX_Y_MM + _BROW_CURVATURE_PER_MM * (x.abs() - _BROW_APEX_X_MM) ** 2
    across = arch_distance / _BROW_HALF_THICKNESS_MM
    along = (x.abs() - _BROW_CENTER_X_MM) / _BROW_HALF_LENGTH_MM
    return torch.exp(-(across**4) - along**8) * (z > _MIN_BROW_Z_MM)


def render_head(prior: HeadPrior, vertices: Tensor) -> tuple[np.ndarray, Tensor]:
    """Return an (S, S, 3) uint8 render of posed `vertices` (V, 3) with procedural brows, and their projections."""
    triangles, points = prior.triangles.long(), _CAMERA.project(vertices)
    visible = fragments(points, triangles, _RENDER_SHAPE)
    diffuse = (vertex_normals(vertices, triangles) @ direction(*_LIGHT_DIRECTION_DEGREES)).clamp(min=0)[:, None]
    colors = visible.interpolate(prior.vertex_colors * (_AMBIENT_INTENSITY + _DIFFUSE_INTENSITY * diffuse))
    colors = colors * (1 - _BROW_OPACITY * _compute_brow_mask(visible.interpolate(prior.mean))[:, None])
    image = (visible.image(colors, _BACKGROUND_LEVEL).clamp(0, 1) * 255).byte().numpy()
    return cv2.GaussianBlur(image, (0, 0), _RENDER_BLUR_SIGMA_PX), points


def _find_surface_points(prior: HeadPrior, points: Tensor, triangles: Tensor, pixels: np.ndarray) -> np.ndarray:
    """Return (L, 3): the mean head's point at each of `pixels` (L, 2), or at the nearest that `triangles` cover."""
    visible = fragments(points, triangles, _RENDER_SHAPE)
    position_map = visible.image(visible.interpolate(prior.mean), torch.nan).numpy()
    rows, columns = np.divmod(visible.pixel_indices.numpy(), _RENDER_SIZE_PX)
    _, nearest_indices = KDTree(np.stack([columns, rows], 1), balanced_tree=False).query(pixels - 0.5)
    return position_map[rows[nearest_indices], columns[nearest_indices]]


def _predict_random_render(
    prior: HeadPrior, teachers: TeacherModels, rng: np.random.Generator
) -> tuple[np.ndarray, Tensor]:
    """Render a random head, and return the teacher's landmarks (478, 3) and the projected vertices (V, 3)."""
    expression = torch.zeros(len(ACTIONS))
    expression[_JAW_OPEN_INDEX] = _JAW_OPEN_AMOUNT
    shape = torch.tensor(rng.normal(0, _SHAPE_STD, len(prior.shape_basis))).float()
    rotation = euler_angles_to_matrix(torch.tensor(rng.normal(0, _ROTATION_STD_DEGREES)).float())
    image, points = render_head(prior, prior(shape, expression) @ rotation.T)
    crop_transform = CropTransform(_CAMERA.x, _CAMERA.y, _INITIAL_CROP_SIDE_MM * _CAMERA.scale)
    return teachers.predict_landmarks(image, crop_transform).landmarks, points


def _symmetrize_positions(positions: Tensor, mean_landmarks: Tensor) -> Tensor:
    """Average `positions` (478, 3) with their mirror images. The teacher's `mean_landmarks` determine the pairs."""
    centered = mean_landmarks - mean_landmarks.mean(0)
    reflection = torch.tensor([-1, 1, 1])
    _, mirror_indices = linear_sum_assignment(torch.cdist(centered, centered * reflection).square())
    return (positions + positions[mirror_indices] * reflection) / 2


def _find_allowed_triangles(prior: HeadPrior, positions: Tensor, triangles: Tensor) -> Tensor:
    """Return (478, T) bool. A lip's landmarks may bind only to `triangles` of that lip, though the other is as near."""
    is_allowed = torch.ones(LANDMARK_COUNT, len(triangles), dtype=torch.bool)
    jaw_drop = -prior.blendshapes[_JAW_OPEN_INDEX, :, 1][triangles].mean(1)
    lip_center = positions[INNER_LIP_CONTOUR.upper[5]]
    is_near_lips = (prior.mean[triangles].mean(1) - lip_center).norm(dim=1) < _LIP_RADIUS_MM
    mean_jaw_drop = jaw_drop[is_near_lips].mean()
    is_allowed[INNER_LIP_CONTOUR.upper[2:-2]] = jaw_drop < mean_jaw_drop
    is_allowed[INNER_LIP_CONTOUR.lower[2:-2]] = jaw_drop > mean_jaw_drop
    return is_allowed


def _bind_to_triangles(
    prior: HeadPrior, indices: list[int], positions: Tensor, triangles: Tensor, is_allowed: Tensor
) -> None:
    """Bind the landmarks `indices` to the barycentric grid point nearest to `positions`, on their allowed triangles."""
    steps = _BARYCENTRIC_STEP_COUNT
    weights = torch.tensor([(a, b, steps - a - b) for a in range(steps + 1) for b in range(steps + 1 - a)]) / steps
    samples = weights @ prior.mean[triangles]  # (T, 45, 3)
    for index in indices:
        costs = (samples - positions[index]).square().sum(-1) + 1e6 * ~is_allowed[index, :, None]
        triangle_index, sample_index = divmod(int(costs.argmin()), len(weights))
        prior.landmark_vertex_indices[index] = triangles[triangle_index]
        prior.landmark_weights[index] = weights[sample_index]


def bind_landmarks(prior: HeadPrior, teachers: TeacherModels, render_count: int, rng: np.random.Generator) -> None:
    """Fill `landmark_vertex_indices` and `landmark_weights` of `prior`, from the median over `render_count` renders."""
    skin_triangles = prior.get_part_triangles(HeadPart.SKIN)
    skin_triangles = skin_triangles[(prior.mean[skin_triangles][..., 2] > _MIN_SKIN_Z_MM).all(1)]
    eye_triangles = prior.get_part_triangles(HeadPart.EYE)
    surface_point_sets, landmark_sets = [], []
    for _ in range(render_count):
        landmarks, points = _predict_random_render(prior, teachers, rng)
        surface_points = _find_surface_points(prior, points, skin_triangles, landmarks[:, :2])
        iris_pixels = landmarks[_IRIS_LANDMARK_INDICES, :2]
        surface_points[_IRIS_LANDMARK_INDICES] = _find_surface_points(prior, points, eye_triangles, iris_pixels)
        surface_point_sets.append(surface_points)
        landmark_sets.append(landmarks)
    positions = torch.from_numpy(np.median(surface_point_sets, 0))
    positions = _symmetrize_positions(positions, torch.from_numpy(np.mean(landmark_sets, 0)))

    is_skin_allowed = _find_allowed_triangles(prior, positions, skin_triangles)
    _bind_to_triangles(prior, list(range(LANDMARK_COUNT)), positions, skin_triangles, is_skin_allowed)
    is_eye_allowed = torch.ones(LANDMARK_COUNT, len(eye_triangles), dtype=torch.bool)
    _bind_to_triangles(prior, _IRIS_LANDMARK_INDICES, positions, eye_triangles, is_eye_allowed)
