"""Migrate weights and checkpoints from format 1 to format 2, which differs only in the names of keys."""

from collections.abc import Mapping
from typing import Any

from torch import nn

#: Per class name, the format 1 and format 2 names of its constructor's parameters.
_CONFIG_RENAMES = {
    "HeadPrior": {"vertices": "vertex_count", "triangles": "triangle_count", "shapes": "shape_count"},
    "FaceModel": {
        "sides": "input_sizes",
        "style": "style_size",
        "mapping": "mapping_depth",
        "shapes": "linear_shape_count",
    },
    "FaceSampler": {"latent": "latent_size"},
    "LandmarkNetwork": {"anchors": "anchor_count"},
    "HairGenerator": {"code": "code_size", "components": "component_count"},
    "FieldModel": {
        "lens": "camera_parameters",
        "siren": "siren_shape",
        "encoder": "encoder_widths",
        "planes": "triplane_widths",
        "upsampler": "upsampler_widths",
        "clusters": "cluster_count",
    },
}
#: The same for its direct submodules, parameters and buffers. No format 1 name is a format 2 name of the same class.
_ATTRIBUTE_RENAMES = {
    "HeadPrior": {
        "shapes": "shape_basis",
        "actions": "blendshapes",
        "creases": "wrinkle_log_gains",
        "colours": "vertex_colors",
        "follow": "skinning_weights",
        "parts": "part_labels",
        "mirror": "mirror_indices",
        "landmark_corners": "landmark_vertex_indices",
    },
    "FaceModel": {"salience": "texel_weights", "principal": "residual_projection", "tone": "tone_head"},
    "StyledConv": {"style": "modulation", "offsets": "bias_and_noise_scale"},
    "AlbedoGenerator": {
        "grows": "upsample_convs",
        "refines": "convs",
        "to_colour": "to_rgb",
        "from_sketch": "from_linear_albedo",
    },
    "SideRefiner": {"downs": "down_convs", "ups": "up_convs"},
    "FaceSampler": {"centre": "context_mean", "slope": "regression_weights", "root": "cholesky_factor"},
    "FaceBank": {"cues": "expression_features"},
    "FeaturePyramid": {"from_above": "top_down_convs", "from_side": "lateral_convs", "merge": "output_convs"},
    "DetectorNetwork": {"body": "backbone"},
    "LandmarkNetwork": {
        "anchors": "anchor_indices",
        "mix": "anchor_weights",
        "mirror": "mirror_indices",
        "body": "backbone",
        "actions": "action_head",
        "presence": "presence_head",
    },
    "SegmentationNetwork": {"body": "backbone", "place": "position_embedding"},
    "HairGenerator": {
        "masks": "mask_prior",
        "reader": "style_encoder",
        "styles": "modulation",
        "first": "stem",
        "last": "to_rgb",
    },
    "SideBank": {"neck": "neck_parameters", "tied": "tied_hair_labels", "textures": "texture_indices"},
    "HairEncoder": {"linear": "pca_projection", "usual": "code_mean"},
    "TriplaneGenerator": {
        "first": "input_projection",
        "grows": "upsample_convs",
        "refines": "residual_convs",
        "places": "position_embeddings",
        "last": "output_conv",
    },
    "LatentPart": {"root": "basis", "inverse": "inverse_basis"},
    "LatentPrior": {"odds": "cluster_weights", "centres": "cluster_means", "root": "cholesky_factor"},
    "FieldModel": {"latents": "latent_prior", "planes": "triplane_generator", "strands": "strand_code_projection"},
    "Siren": {"tint": "color_layer", "to_colour": "to_color"},
    "Upsampler": {
        "first": "input_conv",
        "second": "coarse_residual_conv",
        "down": "downsample_conv",
        "wide": "context_conv",
        "up": "upsample_conv",
        "from_face": "face_conv",
        "third": "fine_residual_conv",
        "last": "output_conv",
    },
}


def migrate_config(network_class: type[nn.Module], config: Mapping[str, Any]) -> dict[str, Any]:
    """Return `config`, in either format, with the keys of format 2."""
    renames = _CONFIG_RENAMES.get(network_class.__name__, {})
    return {renames.get(key, key): value for key, value in config.items()}


def _rename_state_keys(module: nn.Module, state: dict[str, Any], prefix: str, *_: Any) -> None:
    renames = _ATTRIBUTE_RENAMES[type(module).__name__]
    for key in [key for key in state if key.startswith(prefix)]:
        name, separator, suffix = key.removeprefix(prefix).partition(".")
        if name in renames:
            state[prefix + renames[name] + separator + suffix] = state.pop(key)


def register_key_migration(*networks: nn.Module) -> None:
    """Make `load_state_dict` of `networks` and of their submodules accept the tensor keys of either format."""
    for network in networks:
        for module in network.modules():
            if type(module).__name__ in _ATTRIBUTE_RENAMES:
                module.register_load_state_dict_pre_hook(_rename_state_keys)
