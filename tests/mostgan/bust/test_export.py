"""The rigged head, as its GLB file stores it."""

import io
import json
import struct

import numpy as np
import pytest
import torch
import trimesh
from PIL import Image
from scipy.spatial.transform import Rotation

from mostgan import Edit
from mostgan.core.actions import ARKIT_NAMES
from mostgan.editing.head_export import export_head
from mostgan.render.rasterize import rasterize_mesh

PIXELS_PER_METER = 4000


class GlbFile:
    def __init__(self, content):
        (json_length,) = struct.unpack_from("<I", content, 12)
        self.document, self.binary = json.loads(content[20 : 20 + json_length]), content[28 + json_length :]
        self.meshes = {mesh["name"]: mesh for mesh in self.document["meshes"]}
        self.nodes = {node["name"]: node for node in self.document["nodes"]}

    def read_view(self, index, dtype):
        view = self.document["bufferViews"][index]
        return np.frombuffer(self.binary[view["byteOffset"] :][: view["byteLength"]], dtype)

    def read_accessor(self, index):
        accessor = self.document["accessors"][index]
        dtype = {5126: "<f4", 5125: "<u4", 5121: "u1"}[accessor["componentType"]]
        if "sparse" not in accessor:
            return self.read_view(accessor["bufferView"], dtype).reshape(accessor["count"], -1)
        values, sparse = np.zeros((accessor["count"], 3), dtype), accessor["sparse"]
        indices = self.read_view(sparse["indices"]["bufferView"], "<u4")
        values[indices] = self.read_view(sparse["values"]["bufferView"], dtype).reshape(-1, 3)
        return values

    def read_attribute(self, mesh_name, key, **weights):
        (primitive,) = self.meshes[mesh_name]["primitives"]
        values = self.read_accessor(primitive["attributes"][key])
        for name, weight in weights.items():
            values = values + weight * self.read_accessor(primitive["targets"][ARKIT_NAMES.index(name)][key])
        return values

    def read_texture(self):
        return np.asarray(Image.open(io.BytesIO(self.read_view(self.document["images"][0]["bufferView"], "u1"))), float)

    def measure_visible_areas(self, **weights):
        """Return the area in mm² that each mesh covers from the front."""
        points, triangles, labels = np.zeros((0, 3)), [], []
        for index, (name, mesh) in enumerate(self.meshes.items()):
            triangles.append(self.read_accessor(mesh["primitives"][0]["indices"]).reshape(-1, 3) + len(points))
            labels += [index] * len(triangles[-1])
            points = np.vstack([points, self.read_attribute(name, "POSITION", **weights)])
        screen_points = torch.tensor(PIXELS_PER_METER * (points * (1, -1, -1) + (0.1, 0.1, 1)))
        visible = rasterize_mesh(screen_points, torch.tensor(np.vstack(triangles).astype(int)), (800, 800)).numpy()
        pixel_counts = np.bincount(np.array(labels)[visible[visible >= 0]], minlength=len(self.meshes))
        return dict(zip(self.meshes, pixel_counts * (1000 / PIXELS_PER_METER) ** 2, strict=True))


def export_file(editor, portrait, edit=None):
    return GlbFile(editor.export(portrait, edit=edit))


@pytest.fixture(scope="module")
def glb(editor, portrait):
    return export_file(editor, portrait)


def test_exported_head_has_metric_scale_and_a_lit_texture(editor, portrait):
    content = editor.export(portrait)
    mesh = trimesh.load_scene(io.BytesIO(content), "glb", process=False).geometry["Skin"]
    assert 0.2 < mesh.extents[1] < 0.4 and 0.18 < mesh.extents[2] < 0.32
    assert (np.einsum("ij,ij->i", mesh.face_normals, mesh.triangles_center - mesh.centroid) > 0).mean() > 0.8
    nose_index = mesh.vertices[:, 2].argmax()
    nose_color = mesh.visual.material.to_color(mesh.visual.uv[[nose_index]])[0, :3]
    assert nose_color == pytest.approx(editor.detail(portrait).skin_color.numpy(), abs=45)
    assert "extensionsUsed" not in GlbFile(content).document


def test_every_mesh_has_arkit_target_names(glb):
    assert list(glb.meshes) == ["Skin", "Eyes", "Teeth", "Tongue", "MouthInterior"]
    assert {"jawOpen", "eyeBlinkLeft", "mouthLowerDownRight", "browInnerUp", "tongueOut"} < set(ARKIT_NAMES)
    assert all(mesh["extras"]["targetNames"] == list(ARKIT_NAMES) for mesh in glb.meshes.values())


def test_blinks_hide_their_own_eyeball(glb):
    open_area = glb.measure_visible_areas()["Eyes"]
    assert 150 < open_area < 600
    assert glb.measure_visible_areas(eyeBlinkLeft=1)["Eyes"] == pytest.approx(open_area / 2, rel=0.25)
    assert glb.measure_visible_areas(eyeBlinkLeft=1, eyeBlinkRight=1)["Eyes"] < 1
    motion = glb.read_attribute("Skin", "POSITION", eyeBlinkLeft=1) - glb.read_attribute("Skin", "POSITION")
    assert glb.read_attribute("Skin", "POSITION")[motion[:, 1].argmin(), 0] > 0  # the subject's left


def test_neutral_look_closes_the_lips_and_the_jaw_opens_them(editor, portrait, glb):
    assert glb.measure_visible_areas()["Teeth"] > 100  # the photo's smile
    neutral = export_file(editor, portrait, Edit(expression={"neutral": 1}))
    closed, opened = neutral.measure_visible_areas(), neutral.measure_visible_areas(jawOpen=0.7)
    assert closed["Teeth"] + closed["Tongue"] + closed["MouthInterior"] < 5
    assert min(opened["Teeth"], opened["Tongue"], opened["MouthInterior"]) > 30


def test_joints_bind_the_face_to_the_head_and_each_eyeball_to_its_center(glb):
    (skin,) = glb.document["skins"]
    assert [glb.document["nodes"][index]["name"] for index in skin["joints"]] == [
        *("Root", "Neck", "Head", "RightEye", "LeftEye")
    ]
    joint_positions = -glb.read_accessor(skin["inverseBindMatrices"])[:, 12:15]
    radii = glb.read_attribute("Eyes", "POSITION") - joint_positions[glb.read_attribute("Eyes", "JOINTS_0")[:, 0]]
    assert np.linalg.norm(radii, axis=1) == pytest.approx(0.016, abs=0.003)
    points, joints, weights = (glb.read_attribute("Skin", key) for key in ("POSITION", "JOINTS_0", "WEIGHTS_0"))
    assert weights.sum(1) == pytest.approx(1, abs=1e-6)
    assert (joints[points[:, 2].argmax(), 0], weights[points[:, 2].argmax(), 0]) == (2, 1)
    assert (joints[:, 0] == 1).sum() > 100


def test_look_and_keyframes_become_weights_rotations_and_a_light(editor, portrait):
    look = Edit(yaw=20, expression={"jaw_open": 0.4}, light_preset="split", look_at_camera=True)
    keyframes = [(0.0, Edit()), (0.5, Edit(pitch=10, expression={"blink": 1}))]
    glb = GlbFile(export_head(editor.models, portrait, 0, editor.bust(portrait), look, keyframes))
    assert glb.meshes["Teeth"]["weights"][ARKIT_NAMES.index("jawOpen")] == pytest.approx(0.4)
    neck, head, light = (Rotation.from_quat(glb.nodes[name]["rotation"]) for name in ("Neck", "Head", "KeyLight"))
    assert (neck * head).as_rotvec(degrees=True) == pytest.approx([0, 20, 0], abs=1e-3)
    weights = dict(zip(ARKIT_NAMES, glb.meshes["Eyes"]["weights"], strict=True))
    gaze = (glb.read_attribute("Eyes", "NORMAL", **weights))[glb.read_attribute("Eyes", "NORMAL")[:, 2] > 0.9999]
    assert (neck * head).apply(gaze)[:, :2] == pytest.approx(0, abs=0.1)
    assert light.apply([0, 0, 1])[0] > 0.95

    (animation,) = glb.document["animations"]
    tracks = {
        glb.document["nodes"][channel["target"]["node"]]["name"]: glb.read_accessor(sampler["output"])
        for channel, sampler in zip(animation["channels"], animation["samplers"], strict=True)
    }
    assert glb.read_accessor(animation["samplers"][0]["input"]).ravel().tolist() == [0, 0.5]
    assert tracks["Skin"].reshape(2, 52)[:, ARKIT_NAMES.index("eyeBlinkLeft")].tolist() == [0, 1]
    skull = Rotation.from_quat(tracks["Neck"][1].copy()) * Rotation.from_quat(tracks["Head"][1].copy())
    assert skull.apply([0, 0, 1])[1] == pytest.approx(np.sin(np.radians(10)), abs=1e-4)


def test_refiner_changes_are_baked_into_the_sides_of_the_texture(editor, portrait, monkeypatch):
    textures = []
    for gains in ([1, 1, 1], [1, 0.5, 1]):
        monkeypatch.setattr(
            editor.models, "frame_refiner", lambda output, gains=gains: (output.frames * torch.tensor(gains)).byte()
        )
        textures.append(export_file(editor, portrait).read_texture())
    for columns, expected_gain in ((slice(200, 300), 0.45), (slice(1236, 1336), 0.45), (slice(760, 776), 1)):
        before, after = (texture[700:900, columns, 1].mean() for texture in textures)
        assert after / before == pytest.approx(expected_gain, abs=0.12)
