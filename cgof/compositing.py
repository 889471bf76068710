"""Composite a sample from the compact field's rendering: layers, strands, exemplars and the textured face."""

import numpy as np
from torch import Tensor
from torch.nn import functional

from cgof.conditioning import MeshConditioning
from cgof.exemplars import PersonExemplars, add_backdrop_detail, apply_exemplars
from cgof.filters import resize_maps
from cgof.model import FieldModel
from cgof.scene import Scene
from cgof.space import make_normalized_pixel_grid, to_head_space
from cgof.strands import add_hair_strands, compute_log_ambient_occlusion
from cgof.upsampler import PortraitLayers, compute_surface_points
from cgof.volume import VolumeRendering
from mostgan.hair.generator import HairGenerator
from mostgan.render.filters import blur_gaussian
from mostgan.runtime.devices import copy_to_device

_DEPTH_SIGMA_RAYS = 0.8


def _upsample_surface(model: FieldModel, camera_z: Tensor, rotation: Tensor, size: int) -> Tensor:
    """Return head-space points (3, `size`, `size`) from the surface's `camera_z` (1, 1, R, R)."""
    # Only the depth is upsampled, so that each point stays on its pixel's ray.
    depths = resize_maps(blur_gaussian(1 - camera_z[0], _DEPTH_SIGMA_RAYS)[None], size).view(1, -1, 1)
    origins, directions = model.camera.generate_rays(make_normalized_pixel_grid(size, rotation.device), rotation)
    return to_head_space(origins + depths * directions, model.alignment)[0].T.reshape(3, size, size)


def composite_sample(
    model: FieldModel,
    hair_network: HairGenerator,
    scene: Scene,
    conditioning: MeshConditioning,
    rendering: VolumeRendering,
    exemplars: PersonExemplars,
    front_warp: np.ndarray,
    ear_zy: np.ndarray,
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the image (1, 3, S, S), matte (1, 1, S, S) and class weights (1, 3, S, S), as large as the face maps.

    `conditioning` is the device copy of `scene.conditioning`.
    """
    codes, face, rotation = scene.decoded_person.codes, conditioning.face, conditioning.rotation
    device, size = rotation.device, face.shape[-1]
    matte, camera_points = compute_surface_points(rendering, model.camera, rotation)
    camera_z = camera_points[:, 2:]
    head_points = to_head_space(camera_points.movedim(1, 3) @ rotation, model.alignment).movedim(3, 1)
    log_occlusion = compute_log_ambient_occlusion(matte, model.alignment[3] * camera_z)

    hair_code = copy_to_device(codes.hair, device)
    strand_projection = model.strand_code_projection[:, : hair_network.config["code_size"]]
    strand_code = functional.pad(hair_code, (0, 1), value=1) @ strand_projection
    layers = model.predict_layers(rendering, conditioning, hair_code)
    layers = add_hair_strands(layers, head_points, log_occlusion, hair_network, strand_code)
    layers = PortraitLayers(*(resize_maps(maps, size) for maps in layers))

    surface = _upsample_surface(model, camera_z, rotation, size)
    layers = apply_exemplars(layers, face, surface, scene.conditioning.rotation[0], exemplars, front_warp, ear_zy)
    backdrop = add_backdrop_detail(copy_to_device(codes.backdrop, device), exemplars, size)
    return layers.composite_image(face, backdrop), *layers.compute_masks(face)
