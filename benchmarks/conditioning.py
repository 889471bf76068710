"""Measure how accurately cGOF's samples follow their meshes, with the metrics of the supplement's Table 2."""

from collections.abc import Iterator

import cv2
import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor

from benchmarks.context import BenchmarkContext
from benchmarks.metrics import Metric
from cgof import Control, Generator, Person, Sample
from cgof.compact import RAY_GRID_SIZE
from cgof.conditioning import split_face_maps
from cgof.space import FIELD_CENTER_MM, FIELD_IMAGE_SIZE_PX, PORTRAIT_CAMERA
from mostgan.head.light import compute_shading
from mostgan.imaging.crop import CropTransform, rasterize_convex_hull
from mostgan.imaging.sampling import sample_array
from mostgan.io.image import load_photo
from mostgan.render.camera import CAMERA_DISTANCE_MM
from mostgan.render.rotation import euler_angles_to_matrix

_CAMERA = PORTRAIT_CAMERA.scale_intrinsics(FIELD_IMAGE_SIZE_PX)
_PAPER_TRUNCATION = 0.7
_INNER_LANDMARKS = slice(17, None)  # dlib's landmarks without the jaw
_NEIGHBOR_COUNT = 4  # MediaPipe landmarks that interpolate each of dlib's

# Chamfer distance
_CHAMFER_SAMPLE_COUNT = 10
_SURFACE_CELL_COUNT = 256
_FACE_EROSION_SIZE_PX = 9
_MIN_FACE_Z_MM = 40

# Disentanglement
_PAPER_DISENTANGLEMENT_SCORES = {"shape": 23.2, "expression": 29.1, "pose": 23.5}
_VARIATION_COUNT = 10
_SHAPE_COMPONENT_COUNT = 64
_MAX_POSE_DEGREES = 28.6


def _fit_landmark_mapping(context: BenchmarkContext) -> tuple[np.ndarray, float]:
    """Fit a (68, 478) linear map from MediaPipe's landmarks to dlib's on real photos. Also return its error in px."""
    evaluators = context.evaluators
    mediapipe_rows, dlib_rows = [], []
    for path in context.list_photos("ffhq", max_count=120):
        image = load_photo(path).to_rgb()
        if (detection := evaluators.detect_largest_face(image)) is not None:
            prediction = evaluators.teachers.predict_landmarks(image, CropTransform.from_box(detection))
            mediapipe_rows.append(prediction.landmarks[:, :2])
            dlib_rows.append(evaluators.detect_dlib_landmarks(image, detection))
    sources, targets = np.array(mediapipe_rows), np.array(dlib_rows)
    mapping = np.zeros((targets.shape[1], sources.shape[1]))
    for index, row in enumerate(mapping):
        neighbors = np.linalg.norm(sources - targets[:, index, None], axis=2).mean(0).argsort()[:_NEIGHBOR_COUNT]
        centroids = sources[:, neighbors].mean(1)
        offsets = (sources[:, neighbors] - centroids[:, None]).transpose(0, 2, 1).reshape(-1, _NEIGHBOR_COUNT)
        ridge_matrix = offsets.T @ offsets + len(sources) * np.eye(_NEIGHBOR_COUNT)
        correction = np.linalg.solve(ridge_matrix, offsets.T @ (targets[:, index] - centroids).ravel())
        row[neighbors] = 1 / _NEIGHBOR_COUNT + correction
    return mapping, float(np.linalg.norm(mapping @ sources - targets, axis=2).mean())


def _unproject_pixels(pixels: np.ndarray, depth: np.ndarray) -> np.ndarray:
    z = torch.from_numpy(CAMERA_DISTANCE_MM - depth).float()
    return _CAMERA.unproject_pixels(torch.from_numpy(pixels).float(), z).numpy()


def _unproject_inner_landmarks(landmarks: np.ndarray, depth_map: np.ndarray) -> np.ndarray:
    """Return (51, 3): the inner ones of `landmarks` (68, 2), on the surface that `depth_map` gives."""
    return _unproject_pixels(landmarks[_INNER_LANDMARKS], sample_array(depth_map, landmarks[_INNER_LANDMARKS]))


def _compute_landmark_correlation(detected: list[np.ndarray], expected: list[np.ndarray]) -> float:
    """Return the mean cosine between the detected and expected displacements from each sample to the next."""
    detected_deltas = np.diff(detected, axis=0).reshape(len(detected) - 1, -1)
    expected_deltas = np.diff(expected, axis=0).reshape(len(expected) - 1, -1)
    products = (detected_deltas * expected_deltas).sum(1)
    return np.nanmean(products / np.linalg.norm(detected_deltas, axis=1) / np.linalg.norm(expected_deltas, axis=1))


def _select_face_points(points: Tensor, face_mask: np.ndarray) -> np.ndarray:
    """Return those of `points` (N, 3) that lie on the front of the head and project into `face_mask`."""
    pixels = _CAMERA.project(points - torch.tensor(FIELD_CENTER_MM))[:, :2]
    columns, rows = pixels.round().long().clamp(0, FIELD_IMAGE_SIZE_PX - 1).T
    return points.numpy()[(face_mask[rows, columns] > 0) & (points[:, 2] > _MIN_FACE_Z_MM).numpy()]


def _compute_chamfer_distance(generator: Generator, sample: Sample) -> float:
    """Return the mean of the two RMS distances between the field's surface and the mesh over the face, in mm."""
    face_mask = rasterize_convex_hull(sample.landmarks[:, :2] / FIELD_IMAGE_SIZE_PX, FIELD_IMAGE_SIZE_PX)
    face_mask = cv2.erode(np.float32(face_mask), np.ones((_FACE_EROSION_SIZE_PX, _FACE_EROSION_SIZE_PX)))
    renderer, mesh = generator.scene_builder.conditioning_renderer, sample.scene.decoded_person.mesh
    shell_vertices = renderer.shell.compute_vertices(mesh)
    position_map = renderer.render_shell_attributes(mesh, torch.eye(3), 2 * FIELD_IMAGE_SIZE_PX, shell_vertices, True)
    field_points = _select_face_points(generator.surface(sample.person, cells=_SURFACE_CELL_COUNT)[0], face_mask)
    mesh_points = _select_face_points(position_map.flatten(1).T, face_mask)
    distances = KDTree(field_points).query(mesh_points)[0], KDTree(mesh_points).query(field_points)[0]
    return float(np.mean([np.sqrt(np.mean(distance**2)) for distance in distances]))


def measure_conditioning(context: BenchmarkContext) -> Iterator[Metric]:
    generator, evaluators = context.generator, context.evaluators
    mapping, mapping_error = _fit_landmark_mapping(context)
    people = (generator.person(seed, _PAPER_TRUNCATION) for seed in range(context.limit_count(100)))
    samples = [generator.render(person, size=FIELD_IMAGE_SIZE_PX) for person in people]
    dlib_errors, mediapipe_errors, dlib_points, mediapipe_points, expected_points = [], [], [], [], []
    for sample in samples:
        image = np.asarray(sample.image)
        if (detection := evaluators.detect_largest_face(image)) is None:
            continue
        expected_landmarks = mapping @ sample.landmarks
        dlib_landmarks = evaluators.detect_dlib_landmarks(image, detection)
        mediapipe_landmarks = evaluators.teachers.predict_landmarks(image, CropTransform.from_box(detection)).landmarks
        dlib_errors.append(np.linalg.norm(dlib_landmarks - expected_landmarks[:, :2], axis=1))
        mediapipe_errors.append(np.linalg.norm((mediapipe_landmarks - sample.landmarks)[:, :2], axis=1).mean())
        dlib_points.append(_unproject_inner_landmarks(dlib_landmarks, sample.depth))
        mediapipe_points.append(_unproject_inner_landmarks(mapping @ mediapipe_landmarks[:, :2], sample.depth))
        inner_landmarks = expected_landmarks[_INNER_LANDMARKS]
        expected_points.append(_unproject_pixels(inner_landmarks[:, :2], inner_landmarks[:, 2]))

    name = f"Landmark distance by dlib's 68 points, of {len(dlib_errors)} samples (px)"
    yield Metric(name, float(np.mean(dlib_errors)), "<= 2.5")
    yield Metric("The same off the jaw (px)", np.array(dlib_errors)[:, _INNER_LANDMARKS].mean())
    yield Metric("dlib against MediaPipe on real photos (px)", mapping_error)
    name = "Landmark distance by MediaPipe, which labelled the training photos (px)"
    yield Metric(name, float(np.mean(mediapipe_errors)))
    for evaluator_name, points, target in (("dlib", dlib_points, ">= 90"), ("MediaPipe", mediapipe_points, "")):
        correlation = _compute_landmark_correlation(points, expected_points)
        yield Metric(f"Landmark correlation by {evaluator_name} (%)", 100 * correlation, target)
    distances = [_compute_chamfer_distance(generator, sample) for sample in samples[:_CHAMFER_SAMPLE_COUNT]]
    name = f"Chamfer distance over the face, uncarved, of {len(distances)} (mm)"
    yield Metric(name, float(np.mean(distances)), "<= 2")


def _compute_parameter_deviations(context: BenchmarkContext, images: list[np.ndarray]) -> np.ndarray:
    """Return (3,): the mean standard deviation of the shape, expression and angles that analysis estimates."""
    heads = [faces[0].head for image in images if (faces := context.editor.analyze(image).faces)]
    parameters = [(head.shape[:_SHAPE_COMPONENT_COUNT].numpy(), head.expression.numpy(), head.angles) for head in heads]
    return np.array([np.std(values, 0).mean() for values in zip(*parameters, strict=True)])


def _vary_factor(generator: Generator, person: Person, factor: str, seed: int) -> tuple[Person, Control]:
    """Return `person` and a control, with `factor` resampled from `seed`."""
    if factor == "pose":
        yaw, pitch = np.random.default_rng(seed).uniform(-_MAX_POSE_DEGREES, _MAX_POSE_DEGREES, 2)
        return person, Control(yaw=yaw, pitch=pitch)
    parts = ["expression"] if factor == "expression" else ["identity", "texture", "hair", "background"]
    return generator.redraw(person, parts, seed, 1), Control()


def _render_sample(generator: Generator, person: Person, control: Control) -> np.ndarray:
    return np.asarray(generator.render(person, control, FIELD_IMAGE_SIZE_PX).image)


@torch.no_grad()
def _render_exact_mesh(generator: Generator, person: Person, control: Control) -> np.ndarray:
    """Rasterize the conditioning mesh with its albedo and light over gray: no field, exemplar or refiner."""
    rotation = euler_angles_to_matrix(torch.tensor([control.yaw, control.pitch, control.roll]))
    conditioning = generator.scene_builder(torch.tensor(person.latent), rotation, RAY_GRID_SIZE).conditioning
    maps = split_face_maps(conditioning.face)
    skin = conditioning.tone[..., None, None] * compute_shading(conditioning.light, maps.normals)
    image = torch.full_like(skin, 0.5).lerp(skin.lerp(maps.color, maps.weight), maps.coverage)
    return (255 * image[0]).round().clamp(0, 255).byte().permute(1, 2, 0).contiguous().numpy()


def measure_disentanglement(context: BenchmarkContext) -> Iterator[Metric]:
    """Resample one factor ten times per person. Standard deviations are relative to those of the real photos.

    Exact renders of the meshes are scored too. Their other factors are constant, so their score is the reader's limit.
    """
    generator = context.generator
    real_images = [load_photo(path).to_rgb() for path in context.list_photos("ffhq", max_count=100)]
    real_deviations = _compute_parameter_deviations(context, real_images)
    people = [generator.person(seed, 1) for seed in range(context.limit_count(10))]
    for factor_index, (factor, paper_score) in enumerate(_PAPER_DISENTANGLEMENT_SCORES.items()):
        for source, render_image in (("samples", _render_sample), ("exact mesh renders", _render_exact_mesh)):
            person_deviations = []
            for person_index, person in enumerate(people):
                seeds = range(_VARIATION_COUNT * person_index, _VARIATION_COUNT * (person_index + 1))
                images = [render_image(generator, *_vary_factor(generator, person, factor, seed)) for seed in seeds]
                person_deviations.append(_compute_parameter_deviations(context, images))
            deviations = np.mean(person_deviations, 0) / real_deviations
            score = deviations[factor_index] ** 3 / deviations.prod()
            yield Metric(f"Disentanglement of {factor}, in {source}", score, f"the paper: {paper_score}")
            for name, deviation in zip(_PAPER_DISENTANGLEMENT_SCORES, deviations, strict=True):
                yield Metric(f"Its relative spread of {name}", deviation)
