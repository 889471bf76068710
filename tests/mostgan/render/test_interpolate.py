import torch

from mostgan.render.camera import Camera
from mostgan.render.interpolate import fragments
from tests.mostgan.helpers import make_random_triangles


def test_interpolated_points_project_to_pixel_centers():
    camera = Camera(20, 20, 0.2)
    vertices = torch.tensor([[-90.0, -90, 400], [90, -90, -300], [0, 90, 0]])
    visible = fragments(camera.project(vertices), torch.tensor([[0, 1, 2]]), (40, 40))
    pixel_centers = torch.stack([visible.pixel_indices % 40, visible.pixel_indices // 40], 1) + 0.5
    assert len(pixel_centers) > 300
    assert torch.allclose(camera.project(visible.interpolate(vertices))[:, :2], pixel_centers, atol=1e-3)


def test_point_and_attribute_gradients_match_finite_differences():
    points, triangles = make_random_triangles(1, 3)
    attributes = torch.rand(9, 2, dtype=torch.float64, requires_grad=True)

    def interpolate_attributes(points, attributes):
        return fragments(points, triangles, (20, 20)).interpolate(attributes)

    assert torch.autograd.gradcheck(interpolate_attributes, (points.double().requires_grad_(), attributes))
