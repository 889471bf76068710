"""Estimate a generated image's coefficients with MOST-GAN's networks, where the cGOF paper uses Deep3DFaceRecon."""

from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional

from cgof.scene import Scene, SceneBuilder
from cgof.space import FIELD_IMAGE_WIDTH_MM
from mostgan.head.prior import HeadPrior
from mostgan.head.shell import GeometryBuffer
from mostgan.head.texture import render_texture
from mostgan.imaging.crop import CropTransform, rasterize_convex_hull
from mostgan.io.weights import load_network
from mostgan.networks.appearance import FACE_CROP_SIZE_PX, FaceCropBatch, encode_albedo, encode_light
from mostgan.networks.model import POSE_CODE_SIZE, FaceModel
from mostgan.perception.landmarks import LandmarkNetwork

_LANDMARK_NOISE_STD_MM = 2.0
_ACTION_ERROR_STD = 0.15  # the expected difference between an image's action and its conditioning mesh's


def build_reconstructor_inputs(scene_builder: SceneBuilder, scene: Scene) -> dict[str, Tensor]:
    """Return the inputs of `Reconstructor` for `scene`: its face crop, and its conditioning mesh in that crop."""
    renderer = scene_builder.conditioning_renderer
    person = scene.decoded_person
    rotation = scene.conditioning.rotation[0]
    axis_scales = torch.tensor([1, 1, renderer.alignment[3] / FIELD_IMAGE_WIDTH_MM])
    landmarks = renderer.camera.project_points(person.landmarks, rotation) * axis_scales
    crop = CropTransform.from_landmarks(landmarks.numpy())
    crop_corner = torch.tensor([crop.x, crop.y]) - crop.side_length / 2
    surface = renderer.project_surface(person.mesh, rotation)[0]
    surface[:, :2] = (surface[:, :2] - crop_corner) / crop.side_length
    geometry_buffer = scene_builder.shell.render_geometry_buffer(surface, FACE_CROP_SIZE_PX)
    crop_landmarks = (landmarks[:, :2] - crop_corner) / crop.side_length
    hull_mask = torch.from_numpy(rasterize_convex_hull(crop_landmarks.numpy(), FACE_CROP_SIZE_PX))
    return geometry_buffer._asdict() | {
        "crop_transform": torch.tensor([[crop.side_length, 0, 2 * crop.x - 1], [0, crop.side_length, 2 * crop.y - 1]]),
        "landmarks": landmarks[:, :2],
        "face_mask": geometry_buffer.coverage * hull_mask,
        "albedo": person.albedo,
        "identity": person.codes.identity[0],
        "expression": person.codes.expression[0],
    }


def _crop_images(images: Tensor, transforms: Tensor, size: int) -> Tensor:
    grid = functional.affine_grid(transforms, [len(transforms), 3, size, size], False)
    return functional.grid_sample(images, grid, "bilinear", "border", False)


class Reconstructor(nn.Module):
    """A differentiable face analysis, whose landmark fit is one Gauss-Newton step from the conditioning mesh."""

    shapes: Tensor  # (S, 478, 3) the shape basis at the landmarks
    actions: Tensor  # (52, 478, 3) the blendshapes at the landmarks, times `_ACTION_ERROR_STD`

    def __init__(self, weights_directory: Path) -> None:
        super().__init__()
        self.landmarker = load_network(LandmarkNetwork, weights_directory)
        self.face = load_network(FaceModel, weights_directory)
        prior = load_network(HeadPrior, weights_directory)
        self.register_buffer("shapes", prior.interpolate_at_landmarks(prior.shape_basis))
        self.register_buffer("actions", _ACTION_ERROR_STD * prior.interpolate_at_landmarks(prior.blendshapes))

    def _fit_landmarks(self, residuals: Tensor, rotation: Tensor, identity_basis: Tensor) -> list[Tensor]:
        """Return the whitened identity and action updates that explain the normalized `residuals` (B, 478, 2)."""
        residuals_mm = residuals * residuals.new_tensor([FIELD_IMAGE_WIDTH_MM, -FIELD_IMAGE_WIDTH_MM])
        basis = torch.cat([torch.tensordot(identity_basis[:, : len(self.shapes)], self.shapes, 1), self.actions])
        jacobian = (basis @ rotation[:, None, :2].mT).flatten(2)
        normal_matrix = jacobian @ jacobian.mT + _LANDMARK_NOISE_STD_MM**2 * torch.eye(len(basis)).to(basis)
        update = torch.linalg.solve(normal_matrix, jacobian @ residuals_mm.flatten(1)[..., None])[..., 0]
        return update.tensor_split([len(identity_basis)], 1)

    def forward(
        self, images: Tensor, inputs: dict[str, Tensor], identity_basis: Tensor
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """Return the landmarks (B, 478, 2) of `images` (B, 3, S, S), and the coefficients of four latent parts.

        `inputs` holds stacked results of `build_reconstructor_inputs`, and the "rotation" (B, 3, 3).
        `identity_basis` (80, 150) is the basis of the latent's identity part, which is the prior of the fit.
        """
        with torch.autocast(images.device.type, enabled=False):
            transforms = inputs["crop_transform"]
            landmark_crops = _crop_images(images, transforms, self.landmarker.input_size)
            face_crops = _crop_images(images, transforms, FACE_CROP_SIZE_PX)
            crop_landmarks = self.landmarker((255 * landmark_crops - 114) / 58)[0][..., :2]
            landmarks = crop_landmarks * transforms[:, :1, :1] + (transforms[:, None, :, 2] + 1) / 2
            identity_update, action_update = self._fit_landmarks(
                landmarks - inputs["landmarks"], inputs["rotation"], identity_basis
            )
            initial_code = inputs["identity"] + identity_update @ identity_basis
            initial_pose = initial_code.new_zeros(len(initial_code), POSE_CODE_SIZE)
            geometry_buffer = GeometryBuffer(*(inputs[key] for key in GeometryBuffer._fields))
            crops = FaceCropBatch(face_crops.clamp(0, 1), inputs["face_mask"], geometry_buffer)
            return landmarks, {
                "identity": self.face.encode_geometry(crops.masked_images, initial_code, initial_pose)[0],
                "expression": inputs["expression"] + _ACTION_ERROR_STD * action_update,
                "texture": encode_albedo(self.face, crops),
                "lighting": encode_light(self.face, crops, render_texture(inputs["albedo"], geometry_buffer))[0],
            }
