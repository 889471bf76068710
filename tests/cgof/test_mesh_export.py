"""Isosurface extraction and glTF export."""

import io
import math

import pytest
import torch
import trimesh

from cgof.mesh_export import extract_isosurface
from cgof.space import FIELD_CENTER_MM
from tests.analytic_fields import make_field


def test_sphere_isosurface_has_expected_radius_and_outward_winding():
    alignment = torch.tensor([*FIELD_CENTER_MM, 900.0])
    sphere_field = make_field(lambda points: 20 * (80 - 900 * points.norm(dim=3)).div(4).exp())
    vertices, triangles = extract_isosurface(sphere_field, alignment, 48)
    corner_a, corner_b, corner_c = (vertices - alignment[:3])[triangles].unbind(1)
    assert (corner_a.norm(dim=1) - 80).abs().max() < 0.3
    signed_volume = (corner_a * torch.linalg.cross(corner_b, corner_c)).sum() / 6
    assert signed_volume == pytest.approx(4 / 3 * math.pi * 80**3, rel=0.02)


def test_exported_head_is_aligned_with_conditioning_mesh(generator, person, sample):
    exported_mesh = trimesh.load(io.BytesIO(generator.export(person)), "glb", force="mesh", process=False)
    vertices_mm = 1000 * torch.tensor(exported_mesh.vertices).float()
    landmarks = generator.scene_builder.shell.prior.interpolate_at_landmarks(sample.scene.decoded_person.mesh)
    assert torch.cdist(landmarks[[1, 0, 199, 205, 425]], vertices_mm).amin(1).max() < 3
    assert exported_mesh.volume > 0.003
