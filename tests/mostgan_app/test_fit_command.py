"""`mostgan fit`."""

import cv2
import numpy as np
import pytest
import trimesh

from mostgan.imaging.sampling import sample_array
from mostgan_app.cli import main


def run_fit(*arguments):
    return main(["fit", "--finder", "bundled", "--device", "cpu", *map(str, arguments)])


def project_points(fit, points):
    projected = (points @ fit["extrinsics"][:3, :3].T + fit["extrinsics"][:3, 3]) @ fit["intrinsics"].T
    return projected[:, :2] / projected[:, 2:]


def test_each_face_gets_arrays_and_a_mesh_that_match_the_photo(editor, pair, tmp_path, capsys):
    pair.save(tmp_path / "two people.png")
    assert run_fit(tmp_path / "two people.png", "-o", tmp_path / "out") == 0
    portrait, pixels = editor.analyze(pair), np.asarray(pair, np.float32)
    for index, stem in enumerate(["two people", "two people-face1"]):
        fit, face, detail = (
            dict(np.load(tmp_path / f"out/{stem}.npz")),
            portrait.faces[index],
            editor.detail(portrait, index),
        )
        assert np.allclose(fit["shape"], face.head.shape, atol=1e-4) and fit["yaw"] == pytest.approx(face.yaw)
        assert np.corrcoef(fit["albedo"], detail.appearance.code)[0, 1] > 0.99
        assert np.allclose(fit["light"], detail.light, atol=0.1)
        assert np.median(np.linalg.norm(project_points(fit, fit["landmarks_3d"]) - fit["landmarks"], axis=1)) < 1
        to_masks = cv2.invertAffineTransform(fit["mask_transform"])
        nose, corner = sample_array(fit["masks"], np.array([[*fit["landmarks"][1], 1], [550, 5, 1]]) @ to_masks.T)
        assert nose[0] > 240 and nose[1] < 15 and corner.max() < 15

        mesh = trimesh.load_mesh(tmp_path / f"out/{stem}.obj", process=False)
        assert np.allclose(mesh.triangles, fit["vertices"][fit["triangles"]], atol=1e-3)
        is_front = mesh.triangles_center[:, 2] > 85
        colors = mesh.visual.material.to_color(mesh.visual.uv[mesh.faces[is_front]].mean(1))[:, :3]
        expected = sample_array(pixels, project_points(fit, mesh.triangles_center[is_front]))
        assert np.median(abs(colors - expected)) < 6
    assert run_fit(tmp_path / "two people.png", "-o", tmp_path / "out") == 0
    assert "already done" in capsys.readouterr().out


def test_texture_never_replaces_an_input(closeup, tmp_path, capsys):
    for name in ("a.png", "a-texture.jpg"):
        closeup.save(tmp_path / name)
    original = (tmp_path / "a-texture.jpg").read_bytes()
    assert run_fit(tmp_path / "a.png", tmp_path / "a-texture.jpg", "-o", tmp_path, "--overwrite") == 1
    assert "another input" in capsys.readouterr().err
    assert (tmp_path / "a-texture.jpg").read_bytes() == original and not (tmp_path / "a.npz").exists()
