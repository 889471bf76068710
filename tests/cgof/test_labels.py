"""The labels of samples, and the ranges from which their controls are drawn."""

import cv2
import numpy as np
import pytest

from cgof import Control, ControlRanges
from cgof.labels import SegmentationClass
from mostgan import EditError
from mostgan.imaging.sampling import sample_array

POSES = [(0, 0, 25), (35, 10, -12), (-30, -12, 0)]


@pytest.fixture(scope="module")
def views(generator):
    person = generator.person(1)
    controls = [Control(yaw=yaw, pitch=pitch, roll=roll, expression={"grin": 1}) for yaw, pitch, roll in POSES]
    samples = [generator.render(person, control) for control in controls]
    return [(sample.image, generator.compute_labels(sample)) for sample in samples]


def project_points(labels, points):
    """Return pixel x, pixel y and depth, by OpenCV."""
    rotation, translation = labels["extrinsics"][:3, :3].astype(float), labels["extrinsics"][:3, 3].astype(float)
    intrinsics = labels["intrinsics"].astype(float)
    pixels, _ = cv2.projectPoints(points.astype(float), cv2.Rodrigues(rotation)[0], translation, intrinsics, None)
    return np.column_stack([pixels[:, 0], points @ rotation[2] + translation[2]])


def unproject_pixels(labels, is_selected):
    """Return the world points (N, 3) of the pixels in `is_selected`."""
    rows, columns = is_selected.nonzero()
    rays = np.column_stack([columns + 0.5, rows + 0.5, np.ones(len(rows))]) @ np.linalg.inv(labels["intrinsics"]).T
    return (rays * labels["depth"][is_selected, None] - labels["extrinsics"][:3, 3]) @ labels["extrinsics"][:3, :3]


def test_camera_reprojects_3d_landmarks_onto_the_face_detected_in_the_final_image(editor, views):
    for pose, (image, labels) in zip(POSES, views, strict=True):
        projected = project_points(labels, labels["landmarks_3d"])
        assert projected == pytest.approx(labels["landmarks"], abs=0.01)
        assert (labels["yaw"], labels["pitch"], labels["roll"]) == pose
        (face,) = editor.analyze(image).faces
        errors_px = np.linalg.norm((face.landmarks - projected)[labels["visibility"], :2], axis=1)
        assert np.median(errors_px) < 5
        assert (face.yaw, face.pitch, face.roll) == pytest.approx(pose, abs=8)


def test_depth_and_normals_agree_between_views(views):
    (_, source), (_, target) = views[:2]
    is_lip = source["segmentation"] == SegmentationClass.LIPS
    projected = project_points(target, unproject_pixels(source, is_lip))
    columns, rows = projected[:, :2].astype(int).T
    assert np.median(abs(target["depth"][rows, columns] - projected[:, 2])) < 0.5
    assert (target["segmentation"][rows, columns] == SegmentationClass.LIPS).mean() > 0.8
    source_normals = source["normals"][is_lip] @ source["extrinsics"][:3, :3]
    target_normals = target["normals"][rows, columns] @ target["extrinsics"][:3, :3]
    assert np.median((source_normals * target_normals).sum(1)) > 0.99


def test_segmentation_matches_the_colors_of_the_image_and_the_other_maps(views):
    for image, labels in views:
        pixels, segmentation = np.asarray(image, float), labels["segmentation"]
        colors = {name: pixels[segmentation == name].mean(0) for name in SegmentationClass if name in segmentation}
        skin, lips = colors[SegmentationClass.SKIN], colors[SegmentationClass.LIPS]
        assert colors[SegmentationClass.HAIR].mean() < 0.5 * skin.mean()
        assert colors[SegmentationClass.BROWS].mean() < 0.85 * skin.mean()
        assert lips[0] / lips[1] > 1.05 * skin[0] / skin[1]
        is_foreground = segmentation != SegmentationClass.BACKGROUND
        assert np.array_equal(np.isfinite(labels["depth"]), is_foreground)
        assert np.allclose(np.linalg.norm(labels["normals"].astype(float), axis=2), is_foreground, atol=0.01)
        assert (labels["normals"][is_foreground, 2] < 0).mean() > 0.97
        visible = labels["landmarks"][labels["visibility"]]
        assert np.nanmedian(abs(sample_array(labels["depth"], visible[:, :2]) - visible[:, 2])) < 0.5


def test_visibility_excludes_the_far_cheek_and_the_iris_of_a_shut_eye(generator, person):
    visibility = generator.compute_labels(generator.render(person, Control(yaw=70), 256))["visibility"]
    assert visibility[[50, 205, 61]].all() and not visibility[[280, 425, 454]].any()
    visibility = generator.compute_labels(generator.render(person, Control(expression={"wink": 1}), 256))["visibility"]
    assert visibility[468] and not visibility[473]


def test_ranges_are_uniform_and_independent_of_each_other():
    ranges = ControlRanges(yaw=(-50, 50), roll=5, expression={"smile": (0, 1)})
    controls = [ranges.draw_controls(seed)[0] for seed in range(1000)]
    yaws, smiles = np.array([(control.yaw, control.expression["smile"]) for control in controls]).T
    assert np.histogram(yaws, 5, (-50, 50))[0] == pytest.approx([200] * 5, abs=45)
    assert abs(np.corrcoef(yaws, smiles)[0, 1]) < 0.1 and controls[7].roll == 5
    assert ControlRanges(yaw=(-50, 50)).draw_controls(7)[0].yaw == controls[7].yaw


def test_views_differ_only_in_pose_and_cover_the_yaw_range():
    controls = ControlRanges(pitch=(-9, 9), light_azimuth=(0, 60), shape={"eye_size": (0, 2)}).draw_controls(3, 3)
    assert [(control.yaw + 45) // 30 for control in controls] == [0, 1, 2]
    assert len({control.pitch for control in controls}) == 3
    assert len({(control.light_azimuth, control.shape["eye_size"]) for control in controls}) == 1


@pytest.mark.parametrize("fields", [{"yaw": (0, 91)}, {"yaw": (5, 1)}, {"yaw": (1, 2, 3)}, {"shape": {"x": (0, 1)}}])
def test_invalid_ranges_are_rejected(fields):
    with pytest.raises(EditError):
        ControlRanges(**fields)
